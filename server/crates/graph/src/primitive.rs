//! The closed set of primitives. Devices and passes are written once per primitive, never per op.

use std::sync::Arc;

use arrayd_source::Source;
use arrayd_tensor::Shape;

use crate::function::Function;
use crate::mask::Ranks;
use crate::node::Origin;
use crate::routine::Routine;
use crate::view::View;

/// How a node's elements come about.
#[derive(Debug)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Primitive {
    /// Elements that are already in memory. If they were computed, the input says how.
    Source(Origin),
    /// The stored array of this name, which is read a chunk at a time.
    Read { source: Arc<dyn Source>, name: Arc<str> },
    /// The input under an identity of its own, which nothing folds through or is merged with, so
    /// that a gradient with respect to it finds all of its uses and no others.
    Variable,
    /// `start + i * step` as `int64`, wrapping.
    Iota { start: i64, step: i64 },
    /// A symmetric window of the node's length, which is at least 2. It is `float64` unless the host
    /// has refused that.
    Window(Window),
    /// The input's elements under another indexing.
    View(View),
    /// The input with the axes from `axis` on, `count` of them, made one. The other half of a
    /// reshape, splitting an axis, is a view.
    Merge { axis: usize, count: usize },
    /// A scalar function of inputs that have the node's shape.
    Map(Function),
    /// Each `block` of neighbours along `axis` reduced to one element. A long axis is reduced by
    /// a chain of these, so the order of additions depends on nothing but the shape.
    Reduce { reducer: Reducer, axis: usize, block: usize, order: Order },
    /// The inputs joined along `axis`, where input `i` ends at `ends[i]`.
    Concat { axis: usize, ends: Vec<usize> },
    /// The input where `lower <= column - row <= upper`, and zero elsewhere.
    Band { lower: i64, upper: i64 },
    /// Input 0 along `axis` at the 1-d `int64` input 1, whose negative values count from the end.
    Gather { axis: usize },
    /// Input 0 with input 2 written, or else added, along `axis` at the indices in input 1, in
    /// turn. Those have the axes up to `axis`.
    Scatter { axis: usize, add: bool },
    /// The running total along `axis`, taken in turn.
    Scan { reducer: Reducer, axis: usize },
    /// For each element of input 1, how many elements of the sorted 1-d input 0 are less than it,
    /// or if `right` not greater, as `int64`. NaN sorts last.
    Search { right: bool },
    /// The matrix products of inputs that have the node's leading axes.
    MatMul,
    /// A routine for each index of the `batch` leading axes, which the inputs share. The other axes
    /// are read and written whole.
    Routine { routine: Routine, batch: usize },
    /// A 1-d `bool` input as bits, 64 to a `uint64`, the first lowest.
    Pack,
    /// `len` bits as from `Pack`, all set but those at the indices in the input.
    Omit { len: usize },
    /// Input 0 along `axis` wherever the bits of input 1 are set.
    Compress { axis: usize, ranks: Arc<Ranks> },
    /// One row for each set bit of the input: its index in a tensor of this `shape`.
    Nonzero { shape: Shape, ranks: Arc<Ranks> },
}

/// How the elements of one block of a reduction are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// As a tree.
    Pairwise,
    /// One after another.
    InTurn,
    /// One after another, onto the totals that the output holds already. Only a sweep asks for this,
    /// and only as the last stage of a plan.
    Resumed,
}

/// How [`Builder::reduce`](crate::Builder::reduce) combines elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reducer {
    /// Their sum, wrapping for integers.
    Sum,
    /// Their product, wrapping for integers.
    Product,
    /// The least, or NaN if there is one.
    Min,
    /// The greatest, or NaN if there is one.
    Max,
}

/// A window function.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Window {
    /// A triangle.
    Bartlett,
    /// `a + b cos(t) + c cos(2t)`, as `t` goes from `-π` to `π`.
    Cosine([f64; 3]),
    /// `I0(beta sqrt(1 - t²)) / I0(beta)`, as `t` goes from -1 to 1.
    Kaiser {
        /// The shape parameter.
        beta: f64,
    },
}
