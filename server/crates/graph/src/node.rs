//! The nodes of a graph: lazy tensors whose shapes are always concrete.

use std::ops::Deref;
use std::sync::Arc;

use arrayd_source::Source;
use arrayd_tensor::{DType, Kind, Layout, Shape, Tensor};
use smallvec::SmallVec;

use crate::grain::Grain;
use crate::primitive::{Primitive, Reducer, Window};
use crate::routine::{Routine, Sort};

/// Where a tensor in memory came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Written in the program.
    Literal,
    /// The request's input of this name.
    Input(String),
    /// The stored array of this name.
    Stored(String),
    /// Computed while the program was lowered.
    Computed,
}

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
    /// Only a node that reads chunks has one.
    pub(crate) grain: Option<Grain>,
}

impl Node {
    /// Tells the nodes of one graph apart.
    pub fn id(&self) -> usize {
        self.id
    }

    /// The index of the program's step that made it.
    pub fn step(&self) -> usize {
        self.step
    }

    /// How its elements come about.
    pub fn primitive(&self) -> &Primitive {
        &self.primitive
    }

    /// What the primitive is applied to.
    pub fn inputs(&self) -> &[Value] {
        &self.inputs
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// The bytes that it takes when computed whole.
    pub fn bytes(&self) -> usize {
        self.size().saturating_mul(self.dtype.size())
    }

    /// The elements, if they need no computing: this is a source, or a view of one. Every empty
    /// node is resident, so plans never meet one.
    pub fn resident(&self) -> Option<&Tensor> {
        self.resident.as_ref()
    }

    /// The node that has just these elements, in this order, if it only gives that one another shape.
    pub fn reshaped(&self) -> Option<&Node> {
        let input = self.inputs.first().filter(|input| input.size() == self.size())?;
        match &self.primitive {
            Primitive::View(view) => view.over(&Layout::dense(&input.shape)).is_dense().then_some(input),
            Primitive::Merge { .. } => Some(input),
            _ => None,
        }
    }

    /// Whether its elements come from chunks in storage, through any number of steps.
    pub fn reads_chunks(&self) -> bool {
        self.grain.is_some()
    }

    /// The array in storage that it is, and its name.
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
            | Primitive::MatMul => dtype.kind() < Kind::Float,
            Primitive::Routine { routine, .. } => matches!(routine, Routine::Sort(Sort { kth: None, .. })),
            _ => true,
        }
    }

    /// Whether it is one of the request's inputs, as given.
    pub fn is_input(&self) -> bool {
        matches!(self.primitive, Primitive::Source(Origin::Input(_)))
    }

    /// Whether a gradient can be taken with respect to it.
    pub fn is_variable(&self) -> bool {
        matches!(self.primitive, Primitive::Variable)
    }

    /// The source that a resident node shows, and where that came from.
    pub(crate) fn source(&self) -> Option<(&Node, &Origin)> {
        self.resident.as_ref()?;
        std::iter::successors(Some(self), |node| node.inputs.first().map(Deref::deref)).find_map(|node| {
            match &node.primitive {
                Primitive::Source(origin) => Some((node, origin)),
                _ => None,
            }
        })
    }
}

impl Drop for Node {
    /// Unlinks in a loop, since recursing down a chain of 100,000 steps would overflow the stack.
    fn drop(&mut self) {
        let mut orphans = std::mem::take(&mut self.inputs);
        while let Some(value) = orphans.pop() {
            if let Some(mut node) = Arc::into_inner(value.0) {
                orphans.append(&mut node.inputs);
            }
        }
    }
}

/// A shared handle to a [`Node`].
#[derive(Clone, Debug)]
pub struct Value(pub(crate) Arc<Node>);

impl Value {
    pub(crate) fn new(mut node: Node) -> Self {
        node.grain = Grain::of(&node);
        Self(Arc::new(node))
    }
}

impl Deref for Value {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}
