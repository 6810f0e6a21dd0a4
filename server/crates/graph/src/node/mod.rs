//! The nodes of a graph: lazy tensors whose shapes are always concrete.

mod chunks;

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use arrayd_source::Source;
use arrayd_tensor::{DType, Kind, Layout, Shape, Tensor};
use smallvec::SmallVec;

pub(crate) use self::chunks::WIDE;
use self::chunks::{ChunkGrid, chunk_grid};
use crate::primitive::{Origin, Primitive, Reducer, Window};
use crate::routine::{Routine, Sort};

/// The next id for a node that belongs to no builder. These are greater than all ids that builders give.
static NEXT_DERIVED: AtomicUsize = AtomicUsize::new(usize::MAX / 2);

/// A primitive applied to earlier nodes.
#[derive(Debug)]
pub struct Node {
    /// Greater than the id of each input.
    pub(crate) id: usize,
    pub(crate) step: usize,
    pub(crate) primitive: Primitive,
    pub(crate) inputs: SmallVec<[Value; 2]>,
    pub(crate) dtype: DType,
    pub(crate) shape: Shape,
    pub(crate) resident: Option<Tensor>,
    chunk_grid: Option<ChunkGrid>,
    /// How often it occurs among the inputs of nodes that exist.
    readers: AtomicUsize,
    is_overwritten: AtomicBool,
    awaits_input: bool,
}

impl Node {
    /// Tells the nodes of one graph apart.
    #[inline]
    pub fn id(&self) -> usize {
        self.id
    }

    /// The index of the program's step that made it.
    #[inline]
    pub fn step(&self) -> usize {
        self.step
    }

    /// How its elements come about.
    #[inline]
    pub fn primitive(&self) -> &Primitive {
        &self.primitive
    }

    /// What the primitive is applied to.
    #[inline]
    pub fn inputs(&self) -> &[Value] {
        &self.inputs
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// The bytes that it takes when computed whole.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.size().saturating_mul(self.dtype.size())
    }

    /// The elements, if they need no computing: this is a source, or a view of one. Every empty
    /// node is resident, so plans never meet one.
    #[inline]
    pub fn resident(&self) -> Option<&Tensor> {
        self.resident.as_ref()
    }

    /// The node that has just these elements, in this order, if it only gives that one another shape.
    pub fn reshaped(&self) -> Option<&Value> {
        let input = self.inputs.first().filter(|input| input.size() == self.size())?;
        let keeps_order = matches!(self.primitive, Primitive::Merge { .. } | Primitive::Variable)
            || matches!(&self.primitive, Primitive::View(view) if view.over(&Layout::dense(&input.shape)).is_dense());
        keeps_order.then_some(input)
    }

    /// Whether it only shows its input's elements under another indexing or identity.
    pub fn is_alias(&self) -> bool {
        matches!(self.primitive, Primitive::View(_) | Primitive::Merge { .. } | Primitive::Variable)
    }

    /// How often it occurs among the inputs of other nodes.
    pub fn readers(&self) -> usize {
        self.readers.load(Relaxed)
    }

    /// Whether an update or a scatter has been made of it, which may come to reuse its buffer.
    pub fn is_overwritten(&self) -> bool {
        self.is_overwritten.load(Relaxed)
    }

    /// The array in storage that it is, and its name.
    #[inline]
    pub fn chunked(&self) -> Option<(&Arc<dyn Source>, &str)> {
        if let Primitive::Read { source, name } = &self.primitive { Some((source, name)) } else { None }
    }

    /// Whether every device computes the same elements from the same inputs.
    pub fn is_exact(&self) -> bool {
        let dtype = self.inputs.last().map_or(self.dtype, |input| input.dtype);
        match &self.primitive {
            Primitive::Window(window) => *window == Window::Bartlett && dtype == DType::Float64,
            Primitive::Map(function) => function.is_exact(dtype),
            Primitive::Reduce { reducer: Reducer::Sum | Reducer::Product, .. }
            | Primitive::Scan { reducer: Reducer::Sum | Reducer::Product, .. }
            | Primitive::Scatter { add: true, .. }
            | Primitive::Group(_)
            | Primitive::Moving(_)
            | Primitive::MatMul => dtype.kind() < Kind::Float,
            Primitive::Routine { routine, .. } => matches!(routine, Routine::Sort(Sort { kth: None, .. })),
            Primitive::Reduce { reducer: Reducer::Min | Reducer::Max, .. }
            | Primitive::Scan { reducer: Reducer::Min | Reducer::Max, .. }
            | Primitive::Scatter { add: false, .. }
            | Primitive::Source(_)
            | Primitive::Read { .. }
            | Primitive::Variable
            | Primitive::Iota { .. }
            | Primitive::View(_)
            | Primitive::Merge { .. }
            | Primitive::Concat { .. }
            | Primitive::Update(_)
            | Primitive::Band { .. }
            | Primitive::Gather { .. }
            | Primitive::Search { .. }
            | Primitive::Pack
            | Primitive::Omit { .. }
            | Primitive::Compress { .. }
            | Primitive::Nonzero { .. } => true,
        }
    }

    /// Whether it is one of the request's inputs, as given.
    pub fn is_input(&self) -> bool {
        matches!(self.primitive, Primitive::Source(Origin::Input(_)))
    }

    /// Whether it is computed from a placeholder: an input whose elements come only when a recorded schedule is run.
    #[inline]
    pub fn awaits_input(&self) -> bool {
        self.awaits_input
    }

    /// Whether a gradient can be taken with respect to it.
    pub fn is_variable(&self) -> bool {
        matches!(self.primitive, Primitive::Variable)
    }

    /// The source that a resident node shows, and where that came from.
    pub fn source(&self) -> Option<(&Node, &Origin)> {
        self.resident.as_ref()?;
        let source =
            std::iter::successors(Some(self), |node| node.inputs.first().map(Deref::deref)).last()?;
        if let Primitive::Source(origin) = &source.primitive { Some((source, origin)) } else { None }
    }
}

impl Drop for Node {
    /// Unlinks in a loop, since recursing down a chain of 100,000 steps would overflow the stack.
    fn drop(&mut self) {
        let mut orphans = std::mem::take(&mut self.inputs);
        while let Some(value) = orphans.pop() {
            value.readers.fetch_sub(1, Relaxed);
            if let Some(mut node) = Arc::into_inner(value.0) {
                orphans.append(&mut node.inputs);
            }
        }
    }
}

/// A shared handle to a [`Node`].
#[derive(Clone, Debug)]
pub struct Value(Arc<Node>);

/// A handle that does not keep its node alive.
#[derive(Debug)]
pub(crate) struct WeakValue(Weak<Node>);

impl Value {
    pub(crate) fn new(
        (id, step): (usize, usize),
        primitive: Primitive,
        inputs: SmallVec<[Value; 2]>,
        (dtype, shape): (DType, Shape),
        resident: Option<Tensor>,
    ) -> Self {
        for input in &inputs {
            input.readers.fetch_add(1, Relaxed);
        }
        if matches!(primitive, Primitive::Update(_) | Primitive::Scatter { .. }) {
            inputs[0].is_overwritten.store(true, Relaxed);
        }
        let is_placeholder = matches!(primitive, Primitive::Source(Origin::Input(_)))
            && resident.as_ref().is_some_and(|tensor| tensor.buffer().resident().is_none());
        let awaits_input = is_placeholder || inputs.iter().any(|input| input.awaits_input);
        let mut node = Node {
            id,
            step,
            primitive,
            inputs,
            dtype,
            shape,
            resident,
            chunk_grid: None,
            readers: 0.into(),
            is_overwritten: false.into(),
            awaits_input,
        };
        node.chunk_grid = chunk_grid(&node);
        Self(Arc::new(node))
    }

    /// A node with this one's dtype and step that belongs to no builder. It is how a part of a reduction or a
    /// scan is expressed while a graph runs.
    #[must_use]
    pub fn derive(&self, primitive: Primitive, inputs: &[&Value], shape: Shape) -> Self {
        let id = NEXT_DERIVED.fetch_add(1, Relaxed);
        let inputs = inputs.iter().copied().cloned().collect();
        Self::new((id, self.step), primitive, inputs, (self.dtype, shape), None)
    }

    /// As [`derive`](Self::derive), for elements that are in memory.
    #[must_use]
    pub fn derive_source(&self, tensor: Tensor) -> Self {
        let id = NEXT_DERIVED.fetch_add(1, Relaxed);
        let form = (tensor.dtype(), tensor.shape().into());
        Self::new((id, self.step), Primitive::Source(Origin::Computed), SmallVec::new(), form, Some(tensor))
    }

    /// The number of handles on the node from outside the graph, such as a program's names. While it has one,
    /// later steps may use it.
    pub fn handles(&self) -> usize {
        Arc::strong_count(&self.0).saturating_sub(self.readers())
    }

    pub(crate) fn downgrade(&self) -> WeakValue {
        WeakValue(Arc::downgrade(&self.0))
    }
}

impl WeakValue {
    pub fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }

    pub fn upgrade(&self) -> Option<Value> {
        self.0.upgrade().map(Value)
    }
}

impl Deref for Value {
    type Target = Node;

    #[inline]
    fn deref(&self) -> &Node {
        &self.0
    }
}
