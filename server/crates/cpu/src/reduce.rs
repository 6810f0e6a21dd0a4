//! Runs one tile of a reduction or a scan whose operand is in memory.

use arrayd_graph::{Order, Reducer, Region};
use arrayd_kernels::Level;
use arrayd_kernels::reduce::{self, Compound, Loops, Rows, Terms};
use arrayd_kernels::scan::{Place, Scan};
use arrayd_tensor::{DType, Layout, Result, error};

use crate::operand::OperandShape;
use crate::worker::{Input, PART, Worker};

/// A dense scan of up to this many bytes is too quick to need a check for cancellation. It is made in one call,
/// which lets the kernel interleave several lines.
const SCANNED_AT_ONCE: usize = 8 << 20;

/// Reduces each `block` of neighbours along `axis` to one element. The last block may be short.
#[derive(Clone, Copy)]
pub(crate) struct Reduction {
    pub reducer: Reducer,
    pub axis: usize,
    pub block: usize,
    pub order: Order,
}

impl Reduction {
    /// The bytes of scratch space that a run holds, rounded up to a cache line.
    pub fn scratch_bytes(self, operand: OperandShape<'_>) -> usize {
        if self.reads_in_place(operand.layout) { 0 } else { operand.copy_bytes() }
    }

    /// Writes the totals to `out`, with ordinary stores.
    pub fn run(self, worker: Worker<'_>, input: Input<'_>, out: &mut [u8]) -> Result<()> {
        let loops = &loops(self.reducer, input.dtype)?.0;
        if self.reads_in_place(input.layout) {
            self.run_in_place(worker.level, loops, input, &[], input.width, out);
        } else {
            let bytes = &worker.dense(input)?;
            let copy = Input { bytes, layout: &Layout::dense(&input.layout.shape), ..input };
            self.run_in_place(worker.level, loops, copy, &[], input.width, out);
        }
        Ok(())
    }

    /// Whether the loops can read an operand where it lies. They need each run, or else each row, to be contiguous.
    pub fn reads_in_place(self, layout: &Layout) -> bool {
        let first = self.axis + usize::from(self.order != Order::Pairwise);
        layout.select(first..layout.shape.len()).is_dense()
    }

    /// Runs `loops`, which write totals of `total_width` bytes, on an input that they can [read in
    /// place](Self::reads_in_place). `constant` is empty unless they are compound loops that take one.
    pub fn run_in_place(
        self,
        level: Level,
        loops: &Loops,
        Input { bytes, width, layout, .. }: Input<'_>,
        constant: &[u8],
        total_width: usize,
        out: &mut [u8],
    ) {
        let Self { axis, block, order, .. } = self;
        let (len, stride) = (layout.shape[axis], layout.strides[axis]);
        let run =
            |start: usize, len: usize| Terms { elements: &bytes[start * width..][..len * width], constant };
        if order == Order::Pairwise && len <= block && layout.is_dense() {
            return (loops.runs)(level, run(layout.offset, layout.size()), len, out);
        }
        let outer = layout.select(0..axis).coalesced();
        let columns: usize = layout.shape[axis + 1..].iter().product();
        for (index, out) in out.chunks_exact_mut(out.len() / outer.size()).enumerate() {
            let start = outer.place(index);
            if order == Order::Pairwise {
                (loops.runs)(level, run(start, len), block, out);
                continue;
            }
            for (first, out) in (0..len).step_by(block).zip(out.chunks_exact_mut(columns * total_width)) {
                let start = start.wrapping_add_signed(first as isize * stride);
                let rows =
                    Rows { start, stride, count: block.min(len - first), resumes: order == Order::Resumed };
                (loops.rows)(level, Terms { elements: bytes, constant }, rows, out);
            }
        }
    }
}

impl Worker<'_> {
    /// Writes the running totals along `axis` to `out`.
    pub(crate) fn scan(
        self,
        reducer: Reducer,
        dtype: DType,
        input: Input<'_>,
        axis: usize,
        out: &mut [u8],
    ) -> Result<()> {
        let (scan, shape) = (loops(reducer, dtype)?.1, &input.layout.shape);
        let (len, row) = (shape[axis], shape[axis + 1..].iter().product());
        if input.layout.is_dense() && out.len() <= SCANNED_AT_ONCE {
            scan(self.level, &self.dense(input)?, Place { position: 0, len, row }, out);
            return Ok(());
        }
        self.in_parts(input, |position, part| {
            scan(self.level, part, Place { position, len, row }, out);
            Ok(())
        })
    }
}

/// The bytes of scratch space that a [scan](Worker::scan) holds, rounded up to a cache line. It copies an operand
/// that is not dense a part at a time, and the first part is the largest.
pub(crate) fn scan_scratch_bytes(operand: OperandShape<'_>) -> usize {
    let shape = Region::run(&operand.layout.shape, 0, PART).shape();
    let part = Layout { shape, ..operand.layout.clone() };
    if part.is_dense() { 0 } else { OperandShape { layout: &part, ..operand }.copy_bytes() }
}

/// The loops that reduce and scan elements of `dtype` as they are.
pub(crate) fn loops(reducer: Reducer, dtype: DType) -> Result<(Loops, Scan)> {
    let loops = match reducer {
        Reducer::Sum => reduce::sum(dtype),
        Reducer::Product => reduce::product(dtype),
        Reducer::Min => reduce::min(dtype),
        Reducer::Max => reduce::max(dtype),
    };
    loops.ok_or_else(|| error!(Internal, "no {reducer:?} kernel for {dtype}"))
}

/// The expressions that a reduction can apply to each element inside its own loops.
pub(crate) fn compounds(reducer: Reducer) -> &'static [Compound] {
    match reducer {
        Reducer::Sum => reduce::SUMS,
        Reducer::Max => reduce::MAXIMA,
        Reducer::Product | Reducer::Min => &[],
    }
}
