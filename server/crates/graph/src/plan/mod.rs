//! Plans: the stages that compute one region of one value.
//!
//! Slicing, streaming and tiling are all the same thing here: a plan for a smaller region.

mod by_products;
mod computed;
mod demand;
mod describe;
mod fuse;
mod pins;
mod push_down;
mod recompute;

use arrayd_tensor::{Buffer, DType, Layout, Shape, Tensor};
use smallvec::SmallVec;

pub use by_products::ByProducts;
pub use computed::Computed;
pub use describe::{Entry, describe};
pub use pins::{Pin, PinPolicy};

use crate::function::Function;
use crate::primitive::{Order, Reducer, Window};
use crate::view::View;
use crate::{Node, Region, Routine, Span};

/// Reading and writing a stage's memory takes as long as this many additions.
const TRAFFIC: usize = 3;

/// Regions of nodes that have been computed already, at which planning can stop.
pub trait Cache {
    /// A computed region of `node` that covers `region`, and its dense elements.
    fn find(&self, node: &Node, region: &Region) -> Option<(Region, Tensor)>;
}

/// Stages in an order in which they can run. The last one yields the region that was asked for.
#[derive(Debug)]
pub struct Plan<'g> {
    /// The stages; there is at least one.
    pub stages: Vec<Stage<'g>>,
}

impl<'g> Plan<'g> {
    /// Plans a non-empty `region` of `node`.
    pub fn new(node: &'g Node, region: &Region, cache: &dyn Cache) -> Self {
        Self::with(demand::Planner::new(cache, recompute::is_cheaper), node, region)
    }

    /// As [`new`](Self::new), for a device on which arithmetic is cheaper than memory: any map that is
    /// read at a few offsets is computed for each of them, so that it can be fused. Otherwise only cheap maps are.
    pub fn recomputing(node: &'g Node, region: &Region, cache: &dyn Cache) -> Self {
        Self::with(
            demand::Planner::new(cache, |_, _, count| count <= recompute::MOST_ON_DEVICE),
            node,
            region,
        )
    }

    fn with(mut planner: demand::Planner<'g, '_>, node: &'g Node, region: &Region) -> Self {
        let copy = Kernel::Assemble(vec![Layout::dense(&region.shape())]);
        planner.add(node, region.clone(), copy, [(node, View::of(region))]);
        Self { stages: fuse::stages(planner.finish()) }
    }

    /// The work of the largest stage, by which tiles are sized. A reduction of what is in memory
    /// needs no room in a cache, and reads faster in longer runs, so it counts for less.
    pub fn peak_work(&self) -> usize {
        let work = |stage: &Stage<'_>| match (&stage.kernel, stage.operands.first().map(Operand::stage)) {
            (Kernel::Reduce { .. }, Some(None)) => stage.bytes().max(stage.work() / 8),
            _ => stage.work(),
        };
        self.stages.iter().map(work).max().unwrap_or(0)
    }

    /// The bytes that pass through all the kernels and fused functions together, the slow ones counting for more.
    pub fn total_work(&self) -> usize {
        let work = self.stages.iter().map(|stage| stage.work().saturating_mul(TRAFFIC + stage.cost()));
        work.fold(0, usize::saturating_add)
    }

    /// The buffers that it reads, each as often as it does.
    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.stages.iter().flat_map(|stage| &stage.operands).filter_map(|operand| match &operand.place {
            Place::Memory(buffer, _) => Some(buffer),
            Place::Stage(_) => None,
        })
    }

    /// The stages that read chunks.
    pub fn reads(&self) -> impl Iterator<Item = &Stage<'g>> {
        self.stages.iter().filter(|stage| matches!(stage.kernel, Kernel::Read))
    }

    /// The stage that yields the result. Its node and region stand for those that were asked for.
    pub fn last(&self) -> &Stage<'g> {
        &self.stages[self.stages.len() - 1]
    }
}

/// One kernel, which writes one region of one node, densely.
#[derive(Debug)]
pub struct Stage<'g> {
    /// The node.
    pub node: &'g Node,
    /// The part of it.
    pub region: Region,
    /// How it is computed.
    pub kernel: Kernel,
    /// What the kernel reads.
    pub operands: Vec<Operand<'g>>,
}

impl Stage<'_> {
    /// The bytes that it writes.
    pub fn bytes(&self) -> usize {
        self.region.size().saturating_mul(self.node.dtype.size())
    }

    /// The bytes that it writes, or that it reads of one operand if those are more.
    pub fn work(&self) -> usize {
        // These kernels only sample their first operand.
        let sampled =
            matches!(self.kernel, Kernel::Gather { .. } | Kernel::Compress { .. } | Kernel::Search { .. });
        let read = self.operands.iter().skip(sampled.into());
        let read = read.map(|operand| operand.layout.size().saturating_mul(operand.dtype.size()));
        read.fold(self.bytes(), usize::max)
    }

    /// About how many times its [`work`](Self::work) passes through the processor.
    pub fn passes(&self) -> usize {
        let shape = || &self.operands[0].layout.shape;
        match &self.kernel {
            Kernel::Fused(program) => program.len(),
            Kernel::MatMul => 1 + shape()[shape().len() - 1] / 16,
            Kernel::Routine { routine, batch } => routine.passes(&shape()[*batch..]),
            Kernel::Search { .. } => 32,
            _ => 1,
        }
    }

    /// As [`passes`](Self::passes), but a pass counts by its time on the CPU.
    pub fn cost(&self) -> usize {
        match &self.kernel {
            Kernel::Fused(program) => program.iter().map(|step| step.function.cost(step.dtype)).sum(),
            Kernel::Window(Window::Kaiser { beta }) => 4 + beta.abs().min(200.0) as usize / 2,
            // Each read of a table that no cache holds waits for memory.
            Kernel::Gather { .. }
                if self.operands[0].layout.size() > 1 << 20
                    && self.bytes() <= 32 * self.operands[1].layout.size() =>
            {
                32
            }
            Kernel::Window(Window::Cosine(_)) | Kernel::Gather { .. } | Kernel::Scatter { .. } => 2,
            _ => self.passes(),
        }
    }

    /// If the kernel works on whole lines or matrices, the number of axes before those. Cutting
    /// such a unit gives each part the whole unit's work, given that a tile does `tile` of it.
    pub fn batch_axes(&self, tile: usize) -> Option<usize> {
        match self.kernel {
            Kernel::Omit { .. } => Some(0),
            Kernel::Scatter { axis, .. } | Kernel::Scan { axis, .. } => Some(axis),
            Kernel::Routine { batch, .. } => Some(batch),
            // Each part reads all of the right matrix, which matters only if that is large.
            Kernel::MatMul => {
                let (right, batch) = (&self.operands[1], self.region.0.len() - 2);
                let elements = right.layout.shape[batch] * right.layout.shape[batch + 1];
                (elements > tile / right.dtype.size()).then_some(batch)
            }
            _ => None,
        }
    }

    /// The bytes of one line or matrix, if it is computed only whole.
    pub fn unit_bytes(&self) -> Option<usize> {
        let batch = self.batch_axes(usize::MAX)?;
        Some(self.bytes() / self.region.0[..batch].iter().map(|span| span.len).product::<usize>())
    }

    /// The axis along which the region can be cut into contiguous parts that are less work.
    pub fn cut_axis(&self, tile: usize) -> Option<usize> {
        self.region.outer_axis().filter(|&axis| self.batch_axes(tile).is_none_or(|batch| axis < batch))
    }
}

/// Strided elements that a stage reads.
#[derive(Clone, Debug)]
pub struct Operand<'g> {
    /// The buffer.
    pub place: Place<'g>,
    /// The type of the elements.
    pub dtype: DType,
    /// Where they lie in it.
    pub layout: Layout,
}

impl Operand<'_> {
    /// Whether it is all that `stage` writes, in the order in which that is written.
    pub fn is_all_of(&self, stage: &Stage<'_>) -> bool {
        self.layout.is_dense() && self.layout.size() == stage.region.size()
    }

    /// The index of the stage that writes it, if one does.
    pub fn stage(&self) -> Option<usize> {
        match self.place {
            Place::Stage(index) => Some(index),
            Place::Memory(..) => None,
        }
    }
}

/// The buffer of an [`Operand`].
#[derive(Clone, Debug)]
pub enum Place<'g> {
    /// It exists already, and holds this node.
    Memory(Buffer, &'g Node),
    /// The stage at this index writes it.
    Stage(usize),
}

/// What a stage does. Positions are relative to its operands and its region, not to whole nodes.
#[derive(Debug)]
pub enum Kernel {
    /// Copies each operand to the matching layout in the output.
    Assemble(Vec<Layout>),
    /// Copies the stage's region from the chunks of its node.
    Read,
    /// Writes `start + i * step`, wrapping.
    Iota {
        /// The first value.
        start: i64,
        /// The step.
        step: i64,
    },
    /// Writes the stage's region of a window that has its node's length.
    Window(Window),
    /// Runs scalar functions over operands of the output's size. The last one is the result.
    Fused(Vec<Instruction>),
    /// Reduces each `block` along `axis` of the operand; the last block may be short.
    Reduce {
        /// How elements combine.
        reducer: Reducer,
        /// The axis.
        axis: usize,
        /// The length of a block.
        block: usize,
        /// How a block is gone through.
        order: Order,
    },
    /// Copies the operand where `lower <= column - row <= upper`, and writes zero elsewhere.
    Band {
        /// The whole matrix's row number of each row.
        rows: Span,
        /// The whole matrix's column number of each column.
        columns: Span,
        /// The lowest diagonal that is kept.
        lower: i64,
        /// The highest.
        upper: i64,
    },
    /// Copies operand 0 along `axis` at the indices in operand 1.
    Gather {
        /// The axis.
        axis: usize,
        /// What is added to a negative index.
        len: usize,
        /// The index at which operand 0 starts.
        first: usize,
    },
    /// Copies operand 0, then writes operand 2 along `axis` at the indices in operand 1, in turn.
    Scatter {
        /// The axis, whose length is added to a negative index.
        axis: usize,
        /// Whether each update is added to what is there.
        add: bool,
    },
    /// Writes the running total of the operand along `axis`.
    Scan {
        /// How elements combine.
        reducer: Reducer,
        /// The axis.
        axis: usize,
    },
    /// Writes where each element of operand 1 would go in the sorted operand 0.
    Search {
        /// Whether it would go after its equals.
        right: bool,
    },
    /// Multiplies the matrices in the last two axes of the operands.
    MatMul,
    /// Runs a routine for each index of the leading axes.
    Routine {
        /// The routine.
        routine: Routine,
        /// The number of those axes.
        batch: usize,
    },
    /// Packs the `bool` operand into words, padding the last with zeros.
    Pack,
    /// Sets `len` bits, then clears those at the operand's indices.
    Omit {
        /// The number of bits, and what is added to a negative index.
        len: usize,
    },
    /// Copies operand 0 along `axis` where the words of operand 1 have set bits.
    Compress {
        /// The axis.
        axis: usize,
        /// The bits, and the position at which operand 0 starts.
        bits: Bits,
    },
    /// Writes indices of the bits that are set in the operand's words.
    Nonzero {
        /// The shape that the bits have in C order.
        shape: Shape,
        /// The axes whose indices are wanted.
        axes: Span,
        /// The bits.
        bits: Bits,
    },
}

/// Says which set bits of an operand, a run of a bitmask's words, a kernel is to use.
#[derive(Clone, Copy, Debug)]
pub struct Bits {
    /// A position in the whole mask that lies in the operand's first word, and not after the
    /// first bit that is used.
    pub first: usize,
    /// The set bits of the operand that come before the first that is used.
    pub skip: usize,
}

/// One scalar function of a fused stage.
#[derive(Clone, Debug)]
pub struct Instruction {
    /// The function.
    pub function: Function,
    /// The dtype of its last argument.
    pub dtype: DType,
    /// Its arguments.
    pub args: SmallVec<[Slot; 3]>,
}

/// An argument of an [`Instruction`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// The stage's operand at this index.
    Operand(usize),
    /// The result of the earlier instruction at this index.
    Result(usize),
}
