//! Builds a graph, and asks its host for the values that shapes depend on.
//!
//! The builder trusts its callers on what NumPy would refuse: ops check axes, bounds and dtypes.
//! It refuses only a shape that overflows and what the host refuses.

mod arithmetic;
mod chunked;
mod gradient;
mod host;
mod points;
mod routines;
mod selection;
mod statistics;
mod times;
mod views;

use std::cell::Cell;
use std::collections::VecDeque;

use arrayd_memory::{Charge, Memory};
use arrayd_tensor::{Cancel, Code, DType, Result, Scalar, Shape, Tensor, byte_size, error};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

pub use self::host::{Handles, Host};
pub use self::statistics::Groups;
use crate::function::Function;
use crate::mask::Mask;
use crate::node::{Value, WeakValue};
use crate::primitive::{Origin, Primitive, Reducer, Window};
use crate::view::View;

/// What a node costs: itself, its entry among the shared nodes, and its stage in a plan.
const NODE_BYTES: usize = 1024;

/// Dropped nodes are not searched for among fewer new ones than this.
const LEAST_GARBAGE: usize = 256;

/// Tensors up to this many elements are read by lowerings directly, without a plan.
const SMALL: usize = 4096;

/// What stays fixed while one graph is built.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// False while a request is only planned. Checks that depend on data are then skipped, and building fails
    /// where a shape depends on data.
    pub reads_data: bool,
    /// The most bytes of chunks that a reduction in C order may need at once. One that would need more goes axis by
    /// axis, which adds in another order.
    pub most_chunk_row_bytes: usize,
}

/// Identifies the nodes that are built only once, however often they are asked for.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Scalar(DType, [u8; 16]),
    View(usize, Box<View>),
    Merge(usize, usize, usize),
    Map(Function, SmallVec<[usize; 3]>),
    Reduce(usize, Reducer, usize, usize),
    /// By the address of its source.
    Read(usize),
}

/// Makes [`Value`]s.
pub struct Builder<'h> {
    host: &'h mut dyn Host,
    memory: Memory,
    cancel: Cancel,
    options: Options,
    wanted_data: bool,
    wanted_input: Cell<bool>,
    step: usize,
    /// The id of the latest node.
    nodes: usize,
    /// The nodes that are charged for, and how many of them the last search for dead ones left.
    charged: Vec<WeakValue>,
    alive: usize,
    other_bytes: usize,
    /// Weak, so that a node which the program has dropped no longer counts as a reader of its inputs.
    shared: FxHashMap<Key, WeakValue>,
    handles: Handles,
    /// The latest masks, each with the id of the value that it was made from.
    masks: VecDeque<(usize, Mask)>,
    /// Values that were read as plain numbers, each with the number of nodes at the time.
    escapes: Vec<(usize, Value)>,
    has_variables: bool,
    /// Last, so that it outlives what it covers.
    charge: Charge,
}

impl<'h> Builder<'h> {
    /// A builder for one request.
    pub fn new(host: &'h mut dyn Host, memory: &Memory, cancel: &Cancel, options: Options) -> Result<Self> {
        Ok(Self {
            host,
            memory: memory.clone(),
            cancel: cancel.clone(),
            options,
            wanted_data: false,
            wanted_input: false.into(),
            step: 0,
            nodes: 0,
            charged: Vec::new(),
            alive: 0,
            other_bytes: 0,
            charge: memory.charge(0)?,
            shared: FxHashMap::default(),
            handles: Handles::default(),
            masks: VecDeque::new(),
            escapes: Vec::new(),
            has_variables: false,
        })
    }

    /// Has it add to a finished graph. Its nodes get greater ids than any there, and than those of additions with a lower
    /// `number`, each of which may have a few thousand nodes.
    #[must_use]
    pub fn adding(mut self, number: usize) -> Self {
        self.nodes = usize::MAX / 2 + (number << 12);
        self
    }

    /// Ends the building. The charge covers the graph, and should live as long.
    pub fn finish(self) -> Charge {
        self.charge
    }

    /// Notes the index of the program's step that the next nodes belong to.
    #[inline]
    pub fn begin_step(&mut self, step: usize) {
        self.step = step;
    }

    /// The request's host.
    pub fn host(&mut self) -> &mut dyn Host {
        self.host
    }

    /// The budget for literals.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Whether values may be computed, so that checks of data can be made.
    pub fn reads_data(&self) -> bool {
        self.options.reads_data
    }

    /// Whether building failed only because it may not read data.
    pub fn wanted_data(&self) -> bool {
        self.wanted_data
    }

    /// Whether it has been asked for elements that [await an input](crate::Node::awaits_input). With those, the graph
    /// might have been another.
    pub fn wanted_input(&self) -> bool {
        self.wanted_input.get()
    }

    /// Charges for the nodes so far and for `bytes` more that live as long as they do, and fails
    /// if the request is cancelled. Call it between steps, and in any loop that a client sizes.
    pub fn account(&mut self, bytes: usize) -> Result<()> {
        self.other_bytes = self.other_bytes.saturating_add(bytes);
        let total = self.other_bytes.saturating_add(self.charged.len() * NODE_BYTES);
        self.charge.resize(total).map_err(|error| error.about("the program is too large to plan"))?;
        self.host.grow(total)?;
        self.cancel.check()
    }

    /// The bytes that have been [accounted](Self::account) for beyond the nodes.
    pub fn accounted(&self) -> usize {
        self.other_bytes
    }

    /// Takes back all but this many of those bytes, because what they stood for has been dropped.
    pub fn take_back(&mut self, accounted: usize) {
        self.other_bytes = accounted;
    }

    /// Stops charging for the nodes that have been dropped, if enough may have gathered to repay the search. Returns
    /// the number that the last search left.
    pub fn collect_garbage(&mut self) -> usize {
        if self.charged.len() > self.alive + self.alive / 2 + LEAST_GARBAGE {
            self.count_live_nodes();
        }
        self.alive
    }

    /// The same, however few may have gathered.
    pub fn count_live_nodes(&mut self) -> usize {
        self.charged.retain(WeakValue::is_alive);
        self.shared.retain(|_, value| value.is_alive());
        self.handles.drop_dead();
        self.alive = self.charged.len();
        self.alive
    }

    /// A tensor in memory.
    pub fn source(&mut self, tensor: Tensor, origin: Origin) -> Value {
        let (dtype, shape) = (tensor.dtype(), tensor.shape().into());
        self.push(Primitive::Source(origin), SmallVec::new(), dtype, shape, Some(tensor))
    }

    /// A 0-d constant, converted as by [`Scalar::write`].
    pub fn scalar(&mut self, number: Scalar, dtype: DType) -> Result<Value> {
        let mut bytes = [0; 16];
        number.write(dtype, &mut bytes)?;
        self.once(Key::Scalar(dtype, bytes), |g| {
            let tensor = Tensor::dense(dtype, &[], g.memory.copy(&bytes[..dtype.size()])?.freeze())?;
            Ok(g.source(tensor, Origin::Literal))
        })
    }

    /// One number everywhere. It takes no memory, being a view.
    pub fn full(&mut self, number: Scalar, dtype: DType, shape: &[usize]) -> Result<Value> {
        let scalar = self.scalar(number, dtype)?;
        self.broadcast(&scalar, shape)
    }

    /// `len` values of `int64` from `start`, `step` apart, wrapping.
    pub fn iota(&mut self, start: i64, step: i64, len: usize) -> Result<Value> {
        self.node(Primitive::Iota { start, step }, [], DType::Int64, [len][..].into())
    }

    /// A symmetric window, to be cast to `dtype`. It is `float64` if the device has that.
    pub fn window(&mut self, window: Window, len: usize, dtype: DType) -> Result<Value> {
        if len == 1 {
            return self.full(Scalar::Int(1), dtype, &[1]);
        }
        let mut node = |dtype| self.node(Primitive::Window(window), [], dtype, [len][..].into());
        match node(DType::Float64) {
            Err(error) if error.code() == Code::UnsupportedOnDevice => node(dtype.real().working()),
            window => window,
        }
    }

    /// `function` of two plain numbers as `dtype`. That is no work for the request's device.
    pub fn plain(&mut self, function: Function, dtype: DType, a: Scalar, b: Scalar) -> Result<Scalar> {
        let inputs = smallvec![self.scalar(a, dtype)?, self.scalar(b, dtype)?];
        let result = self.push(Primitive::Map(function), inputs, dtype, Shape::new(), None);
        Ok(Scalar::read(dtype, self.host.evaluate_on_cpu(&result)?.buffer()))
    }

    /// The elements of `value` if they are few, in memory, and allowed to be read.
    pub fn peek(&self, value: &Value) -> Option<Tensor> {
        self.wanted_input.update(|wanted| {
            wanted || (value.awaits_input() && value.resident.is_some() && value.size() <= SMALL)
        });
        let readable = self.reads_data() || !matches!(value.source()?.1, Origin::Stored(_));
        value.resident().filter(|x| readable && x.size() <= SMALL && x.buffer().resident().is_some()).cloned()
    }

    /// Computes `value` now, because the program's shape depends on it.
    pub fn evaluate(&mut self, value: &Value) -> Result<Tensor> {
        match self.peek(value) {
            Some(tensor) => Ok(tensor),
            None => self.need_data().and_then(|()| self.read(value)),
        }
    }

    /// The number in a value of one element.
    pub fn item(&mut self, value: &Value) -> Result<Scalar> {
        let item = self.evaluate(value)?.scalars().next();
        item.ok_or_else(|| error!(Internal, "an empty value has no item"))
    }

    /// As [`materialise`](Self::materialise) if there is ample room, for a lowering that reads `value` twice.
    pub fn materialise_if_room(&mut self, value: &Value) -> Result<Value> {
        if value.bytes() > self.host.room() / 4 {
            return Ok(value.clone());
        }
        self.materialise(value)
    }

    /// Has `value` computed now, so that a failure is this step's, and returns it. The host holds its elements for
    /// as long as later steps can use them. While a request is only planned, nothing is computed.
    pub fn materialise(&mut self, value: &Value) -> Result<Value> {
        if value.resident.is_none() && self.reads_data() {
            self.look(value)?;
        }
        Ok(value.clone())
    }

    /// Computes `value` for a caller that will use the elements in its place. They may stay on a GPU.
    pub fn detach(&mut self, value: &Value) -> Result<Tensor> {
        self.need_data()?;
        let tensor = self.look(value)?;
        let mut reshaped = std::iter::successors(Some(value), |x| x.reshaped());
        // The value itself has one handle, and each that it is a reshape of has one reader.
        while let Some(x) = reshaped.next().filter(|x| x.handles() + x.readers() == 1) {
            self.host.forget(x);
        }
        Ok(tensor)
    }

    /// `x` as something that a gradient can be taken with respect to.
    pub fn variable(&mut self, x: &Value) -> Value {
        self.has_variables = true;
        self.push(Primitive::Variable, smallvec![x.clone()], x.dtype, x.shape.clone(), x.resident.clone())
    }

    /// Whether there is a variable so far, so that what is built next may be differentiated.
    #[inline]
    pub fn has_variables(&self) -> bool {
        self.has_variables
    }

    /// Has the host compute `value`, unless that needs an input which has yet to come.
    fn look(&mut self, value: &Value) -> Result<Tensor> {
        if value.awaits_input() {
            self.wanted_input.set(true);
            return Err(error!(InvalidArgument, "the program looks at its inputs"));
        }
        self.host.evaluate(value, &mut self.handles)
    }

    /// All of `value`, in the host's memory.
    fn read(&mut self, value: &Value) -> Result<Tensor> {
        let tensor = self.look(value)?;
        tensor.buffer().fetch_for(&self.memory).map(|()| tensor)
    }

    /// Fails if the request is only being planned.
    pub fn need_data(&mut self) -> Result<()> {
        self.wanted_data = !self.reads_data();
        if self.reads_data() { Ok(()) } else { Err(error!(InvalidArgument, "the result depends on data")) }
    }

    fn once(&mut self, key: Key, build: impl FnOnce(&mut Self) -> Result<Value>) -> Result<Value> {
        if let Some(value) = self.shared.get(&key).and_then(WeakValue::upgrade) {
            return Ok(value);
        }
        let value = build(self)?;
        self.shared.insert(key, value.downgrade());
        Ok(value)
    }

    /// A node that has to be computed, unless it is empty.
    fn node<'v>(
        &mut self,
        primitive: Primitive,
        inputs: impl IntoIterator<Item = &'v Value>,
        dtype: DType,
        shape: Shape,
    ) -> Result<Value> {
        let inputs: SmallVec<[Value; 2]> = inputs.into_iter().cloned().collect();
        times::check_moved(&primitive, &inputs)?;
        if byte_size(dtype, &shape)? == 0 {
            return self.empty(dtype, &shape);
        }
        let value = self.push(primitive, inputs, dtype, shape, None);
        self.host.admit(&value).map(|()| value)
    }

    fn empty(&mut self, dtype: DType, shape: &[usize]) -> Result<Value> {
        let tensor = Tensor::dense(dtype, shape, self.memory.alloc(0)?.freeze())?;
        Ok(self.source(tensor, Origin::Literal))
    }

    fn push(
        &mut self,
        primitive: Primitive,
        inputs: SmallVec<[Value; 2]>,
        dtype: DType,
        shape: Shape,
        resident: Option<Tensor>,
    ) -> Value {
        self.nodes += 1;
        let value = Value::new((self.nodes, self.step), primitive, inputs, (dtype, shape), resident);
        self.charged.push(value.downgrade());
        if value.resident.is_none() {
            self.handles.add(&value);
        }
        value
    }
}
