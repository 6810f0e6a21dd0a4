//! Plans: the stages that compute one region of one value.

use std::ops::Range;

use arrayd_graph::{Function, Moving, Order, Primitive, Reducer, Region, Routine, Span, Value, Window};
use arrayd_tensor::{Buffer, DType, Layout, Shape};
use smallvec::SmallVec;

use crate::buffers::{BufferId, Buffers};
use crate::cost::{LIGHT, TILE};

/// Stages in an order in which they can run. The last one yields the region that was asked for.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The stages; there is at least one.
    pub stages: Vec<Stage>,
    /// For each join and update that the planner met, its node's id and which of its parts the region fell in.
    /// It is `None` if the plan depends on data, or in any other way does not move evenly with its region.
    pub(crate) branches: Option<Vec<(usize, usize)>>,
}

impl Plan {
    /// The stage that yields the result. Its node and region stand for those that were asked for, and may differ
    /// from them by a reshape or a slice.
    pub fn last(&self) -> &Stage {
        &self.stages[self.stages.len() - 1]
    }

    /// Whether all regions of one shape have plans that are alike: it has no join, update or mask, and
    /// [no lines](Self::has_lines).
    pub(crate) fn is_regular(&self) -> bool {
        self.branches.as_ref().is_some_and(Vec::is_empty) && !self.has_lines()
    }

    /// Whether the work for a region depends on where in a line it starts, as that of a scan or a reshape does.
    pub(crate) fn has_lines(&self) -> bool {
        let merges_axes = |operand: &Operand| {
            let long_axes = operand.layout.shape.iter().filter(|&&len| len > 1).count();
            let held = |read: usize| self.stages[read].region.0.iter().filter(|span| span.len > 1).count();
            operand.stage().is_some_and(|read| long_axes < held(read))
        };
        self.stages
            .iter()
            .any(|stage| matches!(stage.node.primitive(), Primitive::Scan { .. } | Primitive::Merge { .. }))
            || self.operands().any(merges_axes)
    }

    /// The operands of all the stages.
    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.stages.iter().flat_map(|stage| &stage.operands)
    }

    /// The buffers that it reads and that exist already, each as often as it reads them.
    pub fn inputs<'a>(&'a self, buffers: &'a Buffers<'_>) -> impl Iterator<Item = &'a Buffer> {
        self.operands().filter_map(|operand| operand.place.buffer(buffers))
    }

    /// The stages that read chunks.
    pub fn reads(&self) -> impl Iterator<Item = &Stage> {
        self.stages.iter().filter(|stage| matches!(stage.kernel, Kernel::Read))
    }

    /// If the result lies in memory already, in C order: its place, and the range of its bytes there.
    pub(crate) fn in_memory(&self) -> Option<(&Place, Range<usize>)> {
        let Operand { place, dtype, layout } = self.copied()?;
        let start = layout.offset * dtype.size();
        layout.is_dense().then(|| (place, start..start + self.last().bytes()))
    }

    /// The operand that is the result, if the plan does nothing but copy that.
    pub fn copied(&self) -> Option<&Operand> {
        let [Stage { kernel: Kernel::Assemble(_), operands, .. }] = &self.stages[..] else { return None };
        if let [only] = &operands[..] { Some(only) } else { None }
    }
}

/// One kernel, which writes one region of one node in C order.
#[derive(Clone, Debug)]
pub struct Stage {
    /// The node.
    pub node: Value,
    /// The part of it.
    pub region: Region,
    /// How it is computed.
    pub kernel: Kernel,
    /// What the kernel reads.
    pub operands: Vec<Operand>,
}

impl Stage {
    /// The bytes that it writes.
    pub fn bytes(&self) -> usize {
        self.region.size().saturating_mul(self.node.dtype().size())
    }

    /// The indices of the stages that it reads.
    pub fn producers(&self) -> impl Iterator<Item = usize> + Clone {
        self.operands.iter().filter_map(Operand::stage)
    }

    /// Whether no device can run it as part of a tile, and the executor goes through it a block at a time.
    pub fn is_sequential(&self) -> bool {
        if let Kernel::Moving(Moving { axis, .. }) = self.kernel {
            // Tiles are whole rows, so they would be mostly halo.
            return self.halo_bytes() > TILE / 4 && self.work() / self.batch_size(axis) > LIGHT;
        }
        matches!(
            self.kernel,
            Kernel::CarriedScan { .. } | Kernel::WindowedGather { .. } | Kernel::Group { .. }
        )
    }

    /// If it is a moving window, the bytes before some rows of its region that those need too.
    pub(crate) fn halo_bytes(&self) -> usize {
        let Kernel::Moving(Moving { axis, window, .. }) = self.kernel else { return 0 };
        (self.bytes() / self.batch_size(axis + 1)).saturating_mul(window - 1)
    }

    /// If the kernel works on whole lines or matrices, the number of axes before those. Cutting a line or a matrix
    /// gives each part the work of the whole. `tile` is the work of one tile.
    pub fn batch_axes(&self, tile: usize) -> Option<usize> {
        match self.kernel {
            Kernel::Omit { .. } => Some(0),
            Kernel::Scatter { axis, .. } | Kernel::Scan { axis, .. } => Some(axis),
            Kernel::Routine { batch, .. } => Some(batch),
            // Each group of rows reads all of the right matrix, which matters only if that is large.
            Kernel::MatMul => {
                let (right, batch) = (&self.operands[1], self.region.0.len() - 2);
                let elements = right.layout.shape[batch].saturating_mul(right.layout.shape[batch + 1]);
                (elements > tile / right.dtype.size()).then_some(batch)
            }
            Kernel::Assemble(_)
            | Kernel::Read
            | Kernel::Iota { .. }
            | Kernel::Window(_)
            | Kernel::Fused(_)
            | Kernel::Reduce { .. }
            | Kernel::Band { .. }
            | Kernel::Gather { .. }
            | Kernel::WindowedGather { .. }
            | Kernel::CarriedScan { .. }
            | Kernel::Group { .. }
            | Kernel::Moving(_)
            | Kernel::Search { .. }
            | Kernel::Pack
            | Kernel::Compress { .. }
            | Kernel::Nonzero { .. } => None,
        }
    }

    /// The number of lines or matrices in a region that has `batch` axes before those.
    pub(crate) fn batch_size(&self, batch: usize) -> usize {
        self.region.0[..batch].iter().map(|span| span.len).product()
    }

    /// The bytes of one line or matrix, if it is computed only whole.
    pub fn unit_bytes(&self) -> Option<usize> {
        Some(self.bytes() / self.batch_size(self.batch_axes(usize::MAX)?))
    }

    /// The axis along which the region can be cut into contiguous parts that are less work.
    pub fn cut_axis(&self, tile: usize) -> Option<usize> {
        self.region.outer_axis().filter(|&axis| self.batch_axes(tile).is_none_or(|batch| axis < batch))
    }

    /// The first value and the step that it writes, if its node holds `start + i * step`.
    pub fn progression(&self, start: i64, step: i64) -> (i64, i64) {
        let span = self.region.0[0];
        (start.wrapping_add(step.wrapping_mul(span.start as i64)), step.wrapping_mul(span.step as i64))
    }

    /// The row numbers and the column numbers that its region has in the matrices of its node.
    pub fn rows_and_columns(&self) -> (Span, Span) {
        let rank = self.region.0.len();
        (self.region.0[rank - 2], self.region.0[rank - 1])
    }
}

/// Strided elements that a stage reads.
#[derive(Clone, Debug)]
pub struct Operand {
    /// The buffer.
    pub place: Place,
    /// The type of the elements.
    pub dtype: DType,
    /// Where they lie in it.
    pub layout: Layout,
}

impl Operand {
    /// Whether it is all that `stage` writes, in the order in which that is written.
    pub fn is_all_of(&self, stage: &Stage) -> bool {
        self.layout.is_dense() && self.layout.size() == stage.region.size()
    }

    /// The index of the stage that writes it, if one does.
    pub fn stage(&self) -> Option<usize> {
        if let Place::Stage(index) = self.place { Some(index) } else { None }
    }

    /// The materialised buffer that holds it, if one does.
    pub fn buffer_id(&self) -> Option<BufferId> {
        if let Place::Buffer(id) = self.place { Some(id) } else { None }
    }

    /// The size of its elements together.
    pub fn bytes(&self) -> usize {
        self.layout.size().saturating_mul(self.dtype.size())
    }
}

/// The buffer of an [`Operand`].
#[derive(Clone, Debug)]
pub enum Place {
    /// That of this node, which is [resident](arrayd_graph::Node::resident).
    Source(Value),
    /// One that an earlier step has materialised.
    Buffer(BufferId),
    /// The stage at this index writes it.
    Stage(usize),
}

impl Place {
    /// The buffer, if it exists already.
    pub fn buffer<'a>(&'a self, buffers: &'a Buffers<'_>) -> Option<&'a Buffer> {
        match self {
            Self::Source(node) => {
                let own = node.resident()?.buffer();
                Some(node.awaits_input().then(|| buffers.input(own)).flatten().unwrap_or(own))
            }
            Self::Buffer(id) => buffers.contents(*id),
            Self::Stage(_) => None,
        }
    }
}

impl PartialEq for Place {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Source(a), Self::Source(b)) => {
                a.resident().zip(b.resident()).is_some_and(|(a, b)| a.buffer().is(b.buffer()))
            }
            (Self::Buffer(a), Self::Buffer(b)) => a == b,
            (Self::Stage(a), Self::Stage(b)) => a == b,
            (Self::Source(_) | Self::Buffer(_) | Self::Stage(_), _) => false,
        }
    }
}

/// What a stage does. Positions are relative to its operands and its region, not to whole nodes.
#[derive(Clone, Debug, PartialEq)]
pub enum Kernel {
    /// Copies each operand in turn to the matching layout in the output. A later one may overwrite an earlier one.
    Assemble(Vec<Layout>),
    /// Copies the stage's region from the chunks of its node.
    Read,
    /// Writes the stage's [part](Stage::progression) of `start + i * step`.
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
    /// A gather from a table that is too large to materialise. The only operand is the indices. The executor sorts
    /// them, and computes the table a window at a time.
    WindowedGather {
        /// The axis.
        axis: usize,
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
    /// A scan whose lines are too long to materialise. The executor goes on from the totals that it has carried over
    /// from the positions before the region.
    CarriedScan {
        /// The axis.
        axis: usize,
    },
    /// Reduces rows by their labels. Its operands are the rows of each run, and then the labels of all those. The
    /// executor computes them a window at a time.
    Group {
        /// The axis.
        axis: usize,
        /// The ranges of rows that hold the members of the region's groups.
        runs: Vec<Range<usize>>,
    },
    /// Writes a statistic of each window that ends in the region. The operand starts where the first of them does.
    Moving(Moving),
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bits {
    /// A position in the whole mask that lies in the operand's first word, and not after the
    /// first bit that is used.
    pub first: usize,
    /// The set bits of the operand that come before the first that is used.
    pub skip: usize,
}

/// One scalar function of a fused stage.
#[derive(Clone, Debug, PartialEq, Eq)]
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
