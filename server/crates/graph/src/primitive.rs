//! The closed set of primitives. Devices and passes are written once per primitive, never per op.

use std::sync::Arc;

use arrayd_memory::Memory;
use arrayd_source::Source;
use arrayd_tensor::{Buffer, Result, Shape, Tensor};

use crate::function::Function;
use crate::region::Region;
use crate::routine::Routine;
use crate::statistics::{Grouping, Moving};
use crate::view::View;

/// How a node's elements come about.
#[derive(Debug)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Primitive {
    /// Elements that are already in memory.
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
    /// Input 0 with input 1 in the place of this region: `x[key] = v` for a key of integers and slices.
    Update(Region),
    /// The input where `lower <= column - row <= upper`, and zero elsewhere.
    Band { lower: i64, upper: i64 },
    /// Input 0 along `axis` at the 1-d `int64` input 1, whose negative values count from the end.
    Gather { axis: usize },
    /// Input 0 with input 2 written, or else added, along `axis` at the indices in input 1, in
    /// turn. Those have the axes up to `axis`.
    Scatter { axis: usize, add: bool },
    /// The running total along `axis`, taken in turn.
    Scan { reducer: Reducer, axis: usize },
    /// Input 0 reduced by the groups that the 1-d `int64` input 1 names. The groups take the place of the axis, and a
    /// new last axis holds the words of each group's accumulator.
    Group(Grouping),
    /// A statistic of the window that ends at each position.
    Moving(Moving),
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

/// Where a tensor in memory came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Written in the program.
    Literal,
    /// The request's input of this name.
    Input(String),
    /// The stored array of this name.
    Stored(String),
    /// Made by a lowering.
    Computed,
}

/// For each block of a bitmask, the number of set bits up to its end.
#[derive(Debug)]
pub struct Ranks(Buffer);

impl Ranks {
    /// From a dense `uint64` tensor of each block's own count.
    pub(crate) fn from_counts(counts: &Tensor, memory: &Memory) -> Result<Self> {
        let mut totals = memory.copy(&counts.buffer()[..counts.size() * 8])?;
        let mut total = 0;
        for count in bytemuck::cast_slice_mut::<u8, u64>(&mut totals) {
            total += *count;
            *count = total;
        }
        Ok(Self(totals.freeze()))
    }

    pub(crate) fn totals(&self) -> &[u64] {
        bytemuck::cast_slice(&self.0)
    }

    /// The block that holds set bit number `n`, and how many set bits come before it there.
    pub fn locate(&self, n: usize) -> (usize, usize) {
        let block = self.totals().partition_point(|&total| total <= n as u64);
        (block, n - block.checked_sub(1).map_or(0, |before| self.totals()[before] as usize))
    }
}

/// How the elements of one block of a reduction are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// As a tree.
    Pairwise,
    /// One after another.
    InTurn,
    /// One after another, onto the totals that the output holds already. This is how a reduction goes on
    /// from one group of chunks to the next, and it is only ever the last stage of a plan.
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
