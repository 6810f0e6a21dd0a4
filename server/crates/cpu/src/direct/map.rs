//! Runs a program of scalar functions into any strided target.

use arrayd_kernels::accumulator::Program;
use arrayd_kernels::prefetch::LINE;
use arrayd_kernels::{Stores, copy};
use arrayd_schedule::Instruction;
use arrayd_schedule::cost::{LONG_ROW, of_function};
use arrayd_tensor::{DType, Layout, Result};
use smallvec::SmallVec;

use super::line::SHORT_LINE;
use super::{Direct, Line, steps};
use crate::fused::Formula;
use crate::operand::OperandShape;
use crate::worker::{Input, Worker};

/// The most bytes of a result that are computed at once. They stay in the L2 cache until they are copied to the target.
const TILE_BYTES: usize = 128 << 10;

/// The same for the accumulator machine, which writes the target itself. This only bounds the time between checkpoints.
const STEPS_TILE_BYTES: usize = 1 << 20;

/// From this many bytes times their cost on, about 30 µs, a second thread gains more than it costs to call.
const SHARED_WORK: usize = 2 << 20;

/// The cost of reading an element that has a cache line to itself.
const SCATTERED_COST: usize = 9;

/// Elements that a program reads, laid out in the shape of its result.
#[derive(Clone)]
pub struct Operand<'a> {
    /// Their buffer, or `None` if they are the elements that the target holds so far.
    pub bytes: Option<&'a [u8]>,
    /// Their type.
    pub dtype: DType,
    /// Where they lie.
    pub layout: Layout,
}

type Operands<'a> = SmallVec<[Operand<'a>; 4]>;

/// A program with the size of its result's elements.
#[derive(Clone, Copy)]
struct Job<'a> {
    program: &'a [Instruction],
    /// The same for the accumulator machine, if that runs it.
    steps: Option<&'a Program>,
    width: usize,
}

impl Direct<'_> {
    /// Writes the result of the last instruction of `program` to the elements of `target` that `layout` shows, which
    /// are all distinct. Without instructions, the result is the first operand.
    pub fn map(
        &self,
        program: &[Instruction],
        operands: &mut [Operand<'_>],
        target: &mut [u8],
        mut layout: Layout,
    ) -> Result<()> {
        if layout.shape.contains(&0) {
            return Ok(());
        }
        let dtype = program.last().map_or(operands[0].dtype, |last| last.function.result(last.dtype));
        if !matches!(layout.strides[..], [stride] if stride > 0) {
            follow_memory(&mut layout, operands);
        }
        if let [len] = layout.shape[..]
            && Self::is_short(program, operands.len(), len)
        {
            return self.in_short_lines(program, operands, target, line(None, dtype, &layout, 0), len);
        }
        let (steps, width) = (steps::compile(program, operands, &layout), dtype.size());
        let (job, bytes) = (Job { program, steps: steps.as_ref(), width }, layout.size() * width);
        let worker = self.worker(job.work(operands, layout.size()) >= SHARED_WORK);
        // A long line that the machine cannot read in place, such as a column, goes in short pieces too.
        if let [len] = layout.shape[..]
            && steps.is_none()
            && !worker.parallel
            && !program.is_empty()
            && Self::is_short(program, operands.len(), SHORT_LINE)
        {
            return self.in_short_lines(program, operands, target, line(None, dtype, &layout, 0), len);
        }
        let most = if job.steps.is_some() { STEPS_TILE_BYTES } else { TILE_BYTES };
        let tile_bytes = bytes.div_ceil(worker.threads()).min(most);
        job.in_tiles(worker, tile_bytes, operands, target, &layout)
    }

    /// Computes a line of any `len` a short piece at a time.
    fn in_short_lines(
        &self,
        program: &[Instruction],
        operands: &[Operand<'_>],
        target: &mut [u8],
        to: Line<'_>,
        len: usize,
    ) -> Result<()> {
        (0..len).step_by(SHORT_LINE).try_for_each(|first| {
            let lines: SmallVec<[_; 8]> =
                operands.iter().map(|x| line(x.bytes, x.dtype, &x.layout, first)).collect();
            let to = Line { start: to.start.wrapping_add_signed(first as isize * to.stride), ..to };
            self.map_line(program, &lines, target, to, SHORT_LINE.min(len - first))
        })
    }
}

/// The elements of a `layout` of one axis from number `first` on.
fn line<'a>(bytes: Option<&'a [u8]>, dtype: DType, layout: &Layout, first: usize) -> Line<'a> {
    let stride = layout.strides[0];
    Line { bytes, dtype, start: layout.offset.wrapping_add_signed(first as isize * stride), stride }
}

/// Reorders, reverses and merges the axes of all the layouts alike, until the strides of `target` fall from each axis to
/// the next, and there is at least one.
fn follow_memory(target: &mut Layout, operands: &mut [Operand<'_>]) {
    let mut order: SmallVec<[usize; 4]> =
        (0..target.shape.len()).filter(|&axis| target.shape[axis] > 1).collect();
    order.sort_unstable_by_key(|&axis| std::cmp::Reverse(target.strides[axis].unsigned_abs()));
    let signs: SmallVec<[isize; 4]> = target.strides.iter().map(|stride| stride.signum()).collect();
    let merges = |pair: &[usize]| {
        let follows = |x: &Layout| {
            x.strides[pair[0]] * signs[pair[0]]
                == x.strides[pair[1]] * signs[pair[1]] * x.shape[pair[1]] as isize
        };
        follows(target) && operands.iter().all(|operand| follows(&operand.layout))
    };
    let merged: SmallVec<[bool; 4]> = std::iter::once(false).chain(order.windows(2).map(merges)).collect();
    for x in operands.iter_mut().map(|operand| &mut operand.layout).chain([target]) {
        let mut new = Layout { offset: x.offset, ..Layout::dense(&[]) };
        for (&axis, &is_merged) in order.iter().zip(&merged) {
            let (mut len, stride) = (x.shape[axis], x.strides[axis]);
            if signs[axis] < 0 {
                new.offset = new.offset.wrapping_add_signed((len - 1) as isize * stride);
            }
            if is_merged {
                len *= new.shape.pop().unwrap_or(1);
                new.strides.pop();
            }
            new.shape.push(len);
            new.strides.push(stride * signs[axis]);
        }
        *x = if order.is_empty() { Layout { offset: x.offset, ..Layout::dense(&[1]) } } else { new };
    }
}

/// `count` positions of the first axis from `first` on.
fn rows(layout: &Layout, first: usize, count: usize) -> Layout {
    let mut part = layout.clone();
    part.shape[0] = count;
    part.offset = layout.offset.wrapping_add_signed(first as isize * layout.strides[0]);
    part
}

impl Job<'_> {
    /// The bytes of `size` elements times their cost.
    fn work(self, operands: &[Operand<'_>], size: usize) -> usize {
        let of_reading = |x: &Operand<'_>| {
            let pitch = x.layout.strides[x.layout.strides.len() - 1].unsigned_abs() * x.dtype.size();
            if pitch >= LINE { SCATTERED_COST } else { 1 }
        };
        let of_functions = self.program.iter().map(|step| of_function(step.function, step.dtype));
        let cost: usize = operands.iter().map(of_reading).chain(of_functions).sum();
        let widest = operands.iter().map(|operand| operand.dtype.size()).fold(self.width, usize::max);
        // The machine takes about half as long as the single loops.
        (size * widest).saturating_mul(if self.steps.is_some() { cost.div_ceil(2) } else { cost })
    }

    fn in_tiles(
        self,
        worker: Worker<'_>,
        tile_bytes: usize,
        operands: &[Operand<'_>],
        target: &mut [u8],
        layout: &Layout,
    ) -> Result<()> {
        let (len, bytes) = (layout.shape[0], layout.size() * self.width);
        if bytes <= tile_bytes.max(self.width) {
            return self.tile(worker, operands, target, layout);
        }
        let part = |cut: &dyn Fn(&Layout) -> Layout| -> Operands<'_> {
            operands.iter().map(|x| Operand { layout: cut(&x.layout), ..*x }).collect()
        };
        if bytes / len > tile_bytes && layout.shape.len() > 1 {
            return (0..len).try_for_each(|at| {
                let row = |x: &Layout| rows(x, at, 1).select(1..x.shape.len());
                self.in_tiles(worker, tile_bytes, &part(&row), target, &row(layout))
            });
        }
        // The tiles are equal, and each thread gets as many. Each has a stretch of the target to itself.
        let count = len.div_ceil(bytes.div_ceil(tile_bytes).next_multiple_of(worker.threads()));
        let stretches = target[layout.offset * self.width..]
            .chunks_mut(count * layout.strides[0].unsigned_abs() * self.width);
        let tiles = (0..len).step_by(count).zip(stretches);
        worker.for_each_part(tiles, |scratch, (first, stretch)| {
            let tile = |x: &Layout| rows(x, first, count.min(len - first));
            let operands: Operands<'_> =
                operands.iter().map(|x| Operand { layout: tile(&x.layout), ..*x }).collect();
            let worker = Worker { scratch, parallel: false, stores: Stores::CACHED, ..worker };
            self.tile(worker, &operands, stretch, &Layout { offset: 0, ..tile(layout) })
        })
    }

    fn tile(
        self,
        worker: Worker<'_>,
        operands: &[Operand<'_>],
        target: &mut [u8],
        layout: &Layout,
    ) -> Result<()> {
        let Self { program, steps, width } = self;
        if let Some(steps) = steps {
            steps::run(worker.level, steps, operands, target, layout);
            return Ok(());
        }
        if program.is_empty() {
            if let Operand { bytes: Some(bytes), layout: from, .. } = &operands[0] {
                copy::strided(worker.level, Stores::CACHED, width, bytes, from, target, layout);
            }
            return Ok(());
        }
        let spanned = common_strides(operands);
        if spanned.is_none() && layout.is_dense() && operands.iter().all(|operand| operand.bytes.is_some()) {
            let inputs: SmallVec<[_; 4]> = operands.iter().map(|x| input(x, &[], layout)).collect();
            return self.run(worker, &inputs, &mut target[layout.offset * width..][..layout.size() * width]);
        }

        let held = match spanned {
            Some(strides) => Layout { shape: layout.shape.clone(), strides: strides.into(), offset: 0 },
            None => Layout::dense(&layout.shape),
        };
        let len = if spanned.is_some() { held.extent().len() } else { layout.size() };
        let mut result = worker.scratch.lease(len * width)?;
        let mut lines = SmallVec::<[Layout; 4]>::new();
        let mut inputs: SmallVec<[_; 4]> = operands.iter().map(|x| input(x, target, layout)).collect();
        if spanned.is_some() {
            let line = |x: &Layout| Layout {
                shape: [len][..].into(),
                strides: x.strides[x.strides.len() - 1..].into(),
                offset: x.offset,
            };
            lines.extend(inputs.iter().map(|input| line(input.layout)));
            inputs.iter_mut().zip(&lines).for_each(|(input, line)| input.layout = line);
        }
        self.run(worker, &inputs, &mut result)?;
        drop(inputs);
        copy::strided(worker.level, Stores::CACHED, width, &result, &held, target, layout);
        Ok(())
    }

    fn run(self, worker: Worker<'_>, inputs: &[Input<'_>], out: &mut [u8]) -> Result<()> {
        let shapes: SmallVec<[_; 4]> =
            inputs.iter().map(|x| OperandShape { dtype: x.dtype, layout: x.layout }).collect();
        Formula::compile(self.program, &shapes)?.run(worker, inputs, out)
    }
}

fn input<'a>(operand: &'a Operand<'_>, target: &'a [u8], of_target: &'a Layout) -> Input<'a> {
    let (bytes, layout) = operand.bytes.map_or((target, of_target), |bytes| (bytes, &operand.layout));
    Input { bytes, dtype: operand.dtype, width: operand.dtype.size(), layout }
}

/// The strides of all the operands but the constant ones, if those are the same, and leave small gaps between short rows.
///
/// That is so in a stencil, such as `a[1:-1, 2:] - a[1:-1, :-2]`. It is then quickest to compute one line from the first
/// element to the last, gaps included, and to copy only the rows of that.
fn common_strides<'a>(operands: &'a [Operand<'_>]) -> Option<&'a [isize]> {
    let mut moving = operands
        .iter()
        .map(|operand| &operand.layout)
        .filter(|x| x.strides.iter().any(|&stride| stride != 0));
    let first = moving.next()?;
    let (&[.., _, len], &[.., 1]) = (&first.shape[..], &first.strides[..]) else { return None };
    let is_compact = len < 2 * LONG_ROW
        && !first.is_dense()
        && first
            .strides
            .iter()
            .zip(first.axes().skip(1))
            .all(|(&outer, (len, inner))| outer >= len as isize * inner)
        && first.extent().len() <= first.size() + first.size() / 3;
    (is_compact && moving.all(|other| other.strides == first.strides)).then_some(&first.strides)
}
