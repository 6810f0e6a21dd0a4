//! Builds a graph, and asks its host for the values that shapes depend on.
//!
//! The builder trusts its callers on what NumPy would refuse: ops check axes, bounds and dtypes.
//! It refuses only a shape that overflows and what the host refuses.

mod arithmetic;
mod chunked;
mod gradient;
mod routines;
mod selection;
mod views;

use std::sync::Arc;
use std::time::Duration;

use arrayd_memory::{Charge, Memory};
use arrayd_source::Loaded;
use arrayd_tensor::{Cancel, Code, DType, Result, Scalar, Shape, Tensor, byte_size, error};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::function::Function;
use crate::node::{Node, Origin, Value};
use crate::primitive::{Primitive, Reducer, Window};
use crate::view::View;

/// What a node costs: itself, its entry among the shared nodes, and its stage in a plan.
const NODE_BYTES: usize = 1024;

/// Tensors up to this many elements are read by lowerings directly, without a plan.
const SMALL: usize = 4096;

/// What a builder needs from whoever runs the graph.
pub trait Host {
    /// Computes all of `value`, as a compact tensor whose buffer may be deferred.
    fn evaluate(&mut self, value: &Value) -> Result<Tensor>;

    /// Computes all of `value` on the CPU, wherever the request runs.
    fn evaluate_here(&mut self, value: &Value) -> Result<Tensor>;

    /// Hears of a node that may have to be computed, and refuses it if the request's device cannot.
    fn admit(&mut self, node: &Node) -> Result<()>;

    /// The memory that is free for values on that device.
    fn room(&self) -> usize;

    /// Hears that the program now takes `bytes`, and may refuse to let it grow.
    fn grow(&mut self, bytes: usize) -> Result<()>;

    /// The stored array of this name, at this version if one is given.
    fn load(&mut self, name: &str, version: Option<u64>) -> Result<Loaded>;

    /// Notes that a value is to be stored when the request succeeds.
    fn save(&mut self, save: Save) -> Result<()>;

    /// As [`save`](Self::save), if the request may and there is plenty of room. Says whether it did.
    fn offer(&mut self, save: Save) -> Result<bool>;

    /// The value that this request is about to store under `name`.
    fn saved(&self, name: &str) -> Option<Value>;
}

/// What only a save to a mount may say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ZarrOptions {
    /// The shape of a chunk.
    pub chunks: Option<Shape>,
    /// The names of the axes.
    pub dims: Option<Vec<String>>,
    /// The text of a JSON object.
    pub attrs: Option<Arc<str>>,
    /// Whether the values are packed numbers, which readers are meant to scale, if that is known.
    pub packed: Option<bool>,
}

/// A value to store.
#[derive(Clone, Debug)]
pub struct Save {
    /// Its name in the store.
    pub name: String,
    /// The value.
    pub value: Value,
    /// How long it may go unused.
    pub ttl: Option<Duration>,
    /// The version that it must replace; 0 if it must be new.
    pub if_version: Option<u64>,
    /// How it is to be written, if to a mount.
    pub zarr: ZarrOptions,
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
    /// False while a request is only planned.
    reads_data: bool,
    wanted_data: bool,
    step: usize,
    nodes: usize,
    other_bytes: usize,
    shared: FxHashMap<Key, Value>,
    masks: FxHashMap<usize, crate::Mask>,
    /// Values that were read as plain numbers, each with the number of nodes at the time.
    escapes: Vec<(usize, Value)>,
    has_variables: bool,
    /// Last, so that it outlives what it covers.
    charge: Charge,
}

impl<'h> Builder<'h> {
    /// A builder for one request. Unless it `reads_data`, it skips checks that depend on data,
    /// and fails where a shape does.
    pub fn new(host: &'h mut dyn Host, memory: &Memory, cancel: &Cancel, reads_data: bool) -> Result<Self> {
        Ok(Self {
            host,
            memory: memory.clone(),
            cancel: cancel.clone(),
            reads_data,
            wanted_data: false,
            step: 0,
            nodes: 0,
            other_bytes: 0,
            charge: memory.charge(0)?,
            shared: FxHashMap::default(),
            masks: FxHashMap::default(),
            escapes: Vec::new(),
            has_variables: false,
        })
    }

    /// Ends the building. The charge covers the graph, and should live as long.
    pub fn finish(self) -> Charge {
        self.charge
    }

    /// Notes the index of the program's step that the next nodes belong to.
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
        self.reads_data
    }

    /// Whether building failed only because it may not read data.
    pub fn wanted_data(&self) -> bool {
        self.wanted_data
    }

    /// Charges for the nodes so far and for `bytes` more that live as long as they do, and fails
    /// if the request is cancelled. Call it between steps, and in any loop that a client sizes.
    pub fn account(&mut self, bytes: usize) -> Result<()> {
        self.other_bytes = self.other_bytes.saturating_add(bytes);
        let total = self.other_bytes.saturating_add(self.nodes * NODE_BYTES);
        self.charge.resize(total).map_err(|error| error.about("the program is too large to plan"))?;
        self.host.grow(total)?;
        self.cancel.check()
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
        Ok(Scalar::read(dtype, self.host.evaluate_here(&result)?.buffer()))
    }

    /// The elements of `value` if they are few, at hand, and allowed to be read.
    pub fn peek(&self, value: &Value) -> Option<Tensor> {
        let readable = self.reads_data || !matches!(value.source()?.1, Origin::Stored(_));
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

    /// `value`, computed now and kept if there is ample room, for a lowering that reads it twice.
    pub fn settle(&mut self, value: &Value) -> Result<Value> {
        if value.bytes() > self.host.room() / 4 {
            return Ok(value.clone());
        }
        self.keep(value)
    }

    /// `value`, computed now and kept, so that its failure is this step's. While a request is only
    /// planned, `value` as it is.
    pub fn keep(&mut self, value: &Value) -> Result<Value> {
        if value.resident.is_some() || !self.reads_data {
            return Ok(value.clone());
        }
        let (tensor, inputs) = (self.host.evaluate(value)?, smallvec![value.clone()]);
        Ok(self.push(
            Primitive::Source(Origin::Computed),
            inputs,
            value.dtype,
            value.shape.clone(),
            Some(tensor),
        ))
    }

    /// `x` as something that a gradient can be taken with respect to.
    pub fn variable(&mut self, x: &Value) -> Value {
        self.has_variables = true;
        self.push(Primitive::Variable, smallvec![x.clone()], x.dtype, x.shape.clone(), x.resident.clone())
    }

    /// Whether there is a variable so far, so that what is built next may be differentiated.
    pub fn has_variables(&self) -> bool {
        self.has_variables
    }

    /// All of `value`, at hand.
    fn read(&mut self, value: &Value) -> Result<Tensor> {
        let tensor = self.host.evaluate(value)?;
        tensor.buffer().fetch().map(|()| tensor)
    }

    fn need_data(&mut self) -> Result<()> {
        self.wanted_data = !self.reads_data;
        if self.reads_data { Ok(()) } else { Err(error!(InvalidArgument, "the result depends on data")) }
    }

    fn once(&mut self, key: Key, build: impl FnOnce(&mut Self) -> Result<Value>) -> Result<Value> {
        if let Some(value) = self.shared.get(&key) {
            return Ok(value.clone());
        }
        let value = build(self)?;
        self.shared.insert(key, value.clone());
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
        if byte_size(dtype, &shape)? == 0 {
            return self.empty(dtype, &shape);
        }
        let value = self.push(primitive, inputs.into_iter().cloned().collect(), dtype, shape, None);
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
        Value::new(Node {
            id: self.nodes,
            step: self.step,
            primitive,
            inputs,
            dtype,
            shape,
            resident,
            grain: None,
        })
    }
}
