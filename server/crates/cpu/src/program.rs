//! Compiles a plan for the CPU, and runs it: each stage's code, and a fixed place in scratch memory for its result.

use std::collections::BTreeMap;
use std::ops::Range;

use arrayd_graph::{Order, Routine};
use arrayd_kernels::{Level, Stores};
use arrayd_memory::Memory;
use arrayd_schedule::cost::LIGHT;
use arrayd_schedule::{Buffers, Kernel, Operand, Place, Plan, Program, Stage};
use arrayd_tensor::{Cancel, Result, error, poison};
use smallvec::SmallVec;

use crate::fourier::fourier_workspace;
use crate::fused::{Formula, FusedReduction};
use crate::linalg::{factor_workspace, matmul_workspace};
use crate::movement;
use crate::operand::OperandShape;
use crate::order::{search_workspace, sort_workspace};
use crate::reduce::{Reduction, scan_scratch_bytes};
use crate::scratch::{ALIGNMENT, Scratch};
use crate::statistics::moving_scratch_bytes;
use crate::worker::{Input, Worker};

/// A compiled plan.
struct Code {
    calls: Vec<Call>,
    /// Where each stage's result lies among the results. The last stage writes the output instead.
    places: Vec<Range<usize>>,
    result_bytes: usize,
    /// Whether the last stage can write past the caches only through a copy, which there is room for.
    streams_a_copy: bool,
}

/// One run of a kernel.
struct Call {
    /// The stage whose result it writes.
    stage: usize,
    /// The stage whose operands it reads: the same, or the map that is fused into a reduction.
    reads: usize,
    code: CallCode,
}

enum CallCode {
    Formula(Formula),
    FusedReduction(FusedReduction),
    /// The kernel needs nothing prepared.
    Plain,
}

/// What a thread runs programs with.
#[derive(Clone, Copy)]
pub struct Thread<'a> {
    /// The SIMD level.
    pub level: Level,
    /// Stops a run between stages, and within long ones.
    pub cancel: &'a Cancel,
    /// What plans read.
    pub buffers: &'a Buffers<'a>,
    /// The thread's scratch memory.
    pub scratch: &'a Scratch<'a>,
}

/// How a run writes its output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// With ordinary stores.
    Cached,
    /// With stores that bypass the caches.
    Streaming,
    /// With ordinary stores, and kernels that share their work with the pool.
    Parallel,
    /// Over the first operand of the only stage, whose elements the output holds already.
    InPlace,
}

fn shapes(stage: &Stage) -> SmallVec<[OperandShape<'_>; 4]> {
    stage
        .operands
        .iter()
        .map(|Operand { dtype, layout, .. }| OperandShape { dtype: *dtype, layout })
        .collect()
}

fn reduction(stage: &Stage) -> Option<Reduction> {
    let Kernel::Reduce { reducer, axis, block, order } = stage.kernel else { return None };
    Some(Reduction { reducer, axis, block, order })
}

/// Whether `stage` is a reduction inside which `map`, its first operand, can run.
pub(crate) fn can_fuse(map: &Stage, stage: &Stage) -> bool {
    let Some(terms) = stage.operands.first().filter(|_| reduction(stage).is_some()) else { return false };
    let is_whole_map = matches!(map.kernel, Kernel::Fused(_)) && terms.is_all_of(map);
    is_whole_map && FusedReduction::can_fuse(&shapes(map), &terms.layout)
}

/// Compiles a plan whose kernels may share their work among `threads`, on a server with `memory_limit` bytes.
pub(crate) fn compile(plan: Plan, threads: usize, memory_limit: usize) -> Result<Program> {
    let stages = &plan.stages;
    let mut readers = SmallVec::<[usize; 8]>::from_elem(0, stages.len());
    stages.iter().flat_map(Stage::producers).for_each(|read| readers[read] += 1);
    // A map that only a reduction reads runs inside that reduction, and has no result of its own.
    let fused_map = |stage: &Stage| {
        let read = stage.operands.first()?.stage().filter(|&read| readers[read] == 1)?;
        can_fuse(&stages[read], stage).then_some(read)
    };
    let mut reads: SmallVec<[Option<usize>; 8]> = (0..stages.len()).map(Some).collect();
    for (at, stage) in stages.iter().enumerate() {
        if let Some(map) = fused_map(stage) {
            (reads[at], reads[map]) = (Some(map), None);
        }
    }

    let (mut calls, mut temporaries, mut workspace) = (Vec::with_capacity(stages.len()), 0, 0);
    for (at, reads) in reads.into_iter().enumerate().filter_map(|(at, reads)| Some((at, reads?))) {
        let (stage, operands) = (&stages[at], shapes(&stages[reads]));
        let (code, scratch) = match (&stages[reads].kernel, reduction(stage)) {
            (Kernel::Fused(program), Some(reduction)) => {
                let code = FusedReduction::compile(program, &operands, &stage.operands[0].layout, reduction)?;
                let scratch = code.scratch_bytes();
                (CallCode::FusedReduction(code), scratch)
            }
            (Kernel::Fused(program), None) => {
                let code = Formula::compile(program, &operands)?;
                let scratch = code.scratch_bytes();
                (CallCode::Formula(code), scratch)
            }
            (_, _) => {
                let (scratch, allocated) = memory_for(stage, threads, memory_limit);
                workspace = allocated.max(workspace);
                (CallCode::Plain, scratch)
            }
        };
        temporaries = scratch.max(temporaries);
        calls.push(Call { stage: at, reads, code });
    }

    let (places, result_bytes) = place_results(stages, &calls);
    let streams_a_copy = !writes_past_caches(plan.last()) && plan.last().bytes() <= LIGHT;
    let copy = if streams_a_copy { plan.last().bytes().next_multiple_of(ALIGNMENT) } else { 0 };
    let scratch = result_bytes.saturating_add(temporaries).saturating_add(copy);
    Ok(Program {
        plan,
        code: Box::new(Code { calls, places, result_bytes, streams_a_copy }),
        scratch,
        workspace,
    })
}

/// The most that the kernel of a stage which is not a map takes of the thread's scratch memory, and beyond it.
fn memory_for(stage: &Stage, threads: usize, memory_limit: usize) -> (usize, usize) {
    let operands = shapes(stage);
    match &stage.kernel {
        Kernel::Assemble(_) | Kernel::Read | Kernel::Iota { .. } | Kernel::Window(_) | Kernel::Fused(_) => {
            (0, 0)
        }
        Kernel::CarriedScan { .. } | Kernel::WindowedGather { .. } | Kernel::Group { .. } => (0, 0),
        &Kernel::Moving(moving) => {
            (moving_scratch_bytes(moving, operands[0], stage.region.0[moving.axis].len), 0)
        }
        &Kernel::Reduce { reducer, axis, block, order } => {
            (Reduction { reducer, axis, block, order }.scratch_bytes(operands[0]), 0)
        }
        Kernel::Scan { .. } => (scan_scratch_bytes(operands[0]), 0),
        Kernel::Band { .. } => (movement::band_scratch_bytes(operands[0]), 0),
        Kernel::Pack | Kernel::Nonzero { .. } => (operands[0].copy_bytes(), 0),
        Kernel::Omit { .. } => (movement::part_bytes(operands[0]), 0),
        &Kernel::Gather { axis, .. } | &Kernel::Compress { axis, .. } => {
            let offsets = movement::offset_bytes(operands[0], axis, stage.region.0[axis].len);
            (operands[1].copy_bytes().saturating_add(offsets), 0)
        }
        &Kernel::Scatter { axis, .. } => (movement::scatter_scratch_bytes(&operands, axis), 0),
        Kernel::Search { .. } => (0, search_workspace(operands[1].dtype, operands[1].layout)),
        Kernel::MatMul => {
            (0, matmul_workspace(operands[0].dtype, operands[0].layout, operands[1].layout, memory_limit))
        }
        Kernel::Routine { routine, batch } => {
            let OperandShape { dtype, layout } = operands[0];
            let bytes = match *routine {
                Routine::Sort(ref sort) => sort_workspace(sort, dtype, layout, threads),
                Routine::Fourier(kind) => {
                    let bytes =
                        |streams| fourier_workspace(kind, dtype, layout, stage.node.shape()[*batch], streams);
                    bytes(false).max(if stage.bytes() <= LIGHT { bytes(true) } else { 0 })
                }
                Routine::Factor(factor) => factor_workspace(factor, dtype, layout, stage.bytes()),
            };
            (0, bytes)
        }
    }
}

/// Gives the result of each call but the last a range that no live result overlaps. Returns their total size too.
fn place_results(stages: &[Stage], calls: &[Call]) -> (Vec<Range<usize>>, usize) {
    if calls.len() == 1 {
        return (Vec::new(), 0);
    }
    let mut last_reader = vec![0; stages.len()];
    for call in calls {
        stages[call.reads].producers().for_each(|read| last_reader[read] = call.stage);
    }
    let mut places = vec![0..0; stages.len()];
    let mut capacities = vec![0; stages.len()];
    // The starts of the free ranges, by their sizes.
    let mut free = BTreeMap::<usize, Vec<usize>>::new();
    let mut total = 0usize;
    for call in &calls[..calls.len() - 1] {
        let bytes = stages[call.stage].bytes();
        let reused = free.range_mut(bytes..).find_map(|(&size, starts)| Some((starts.pop()?, size)));
        let (start, size) =
            reused.unwrap_or((total, bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(bytes)));
        total = total.max(start.saturating_add(size));
        places[call.stage] = start..start.saturating_add(bytes);
        capacities[call.stage] = size;
        for read in stages[call.reads].producers().filter(|&read| last_reader[read] == call.stage) {
            // A call may read one result twice.
            if capacities[read] > 0 {
                free.entry(std::mem::take(&mut capacities[read])).or_default().push(places[read].start);
            }
        }
    }
    (places, total)
}

/// Whether a stage's kernel takes streaming stores itself.
fn writes_past_caches(stage: &Stage) -> bool {
    matches!(
        stage.kernel,
        Kernel::Assemble(_)
            | Kernel::Read
            | Kernel::Fused(_)
            | Kernel::Band { .. }
            | Kernel::Gather { .. }
            | Kernel::Compress { .. }
            | Kernel::Nonzero { .. }
            | Kernel::Routine { routine: Routine::Fourier(_), .. }
            | Kernel::Window(_)
    )
}

impl Thread<'_> {
    /// Runs `program` into `out`. `plan` is the program's own, or one that differs from that only in its offsets.
    pub fn run(self, program: &Program, plan: &Plan, mode: Mode, out: &mut [u8]) -> Result<()> {
        let code: &Code = program
            .code
            .downcast_ref()
            .ok_or_else(|| error!(Internal, "the CPU got another device's code"))?;
        let Self { level, cancel, buffers, scratch } = self;
        let worker = Worker {
            level,
            cancel,
            scratch,
            buffers,
            stores: Stores::CACHED,
            parallel: mode == Mode::Parallel,
        };
        let mut lease = if code.result_bytes > 0 { Some(scratch.lease(code.result_bytes)?) } else { None };
        let results = lease.as_deref_mut().unwrap_or_default();

        let (last, earlier) = code.calls.split_last().expect("a plan has a stage");
        for call in earlier {
            cancel.check()?;
            let place = code.places[call.stage].clone();
            let (before, rest) = results.split_at_mut(place.start);
            let (result, after) = rest.split_at_mut(place.len());
            poison::fill(result);
            let earlier_result = |read: usize| match code.places[read].clone() {
                range if range.start < place.start => &before[range],
                range => &after[range.start - place.end..range.end - place.end],
            };
            let inputs = inputs(&plan.stages[call.reads].operands, buffers, scratch.memory, earlier_result)?;
            call.run(worker, plan, &inputs, result)?;
        }

        cancel.check()?;
        let (stage, operands) = (plan.last(), &plan.stages[last.reads].operands);
        let earlier_result = |read: usize| &results[code.places[read].clone()];
        if mode == Mode::InPlace {
            return worker.overwrite(
                stage,
                &inputs(&operands[1..], buffers, scratch.memory, earlier_result)?,
                out,
            );
        }
        let inputs = inputs(operands, buffers, scratch.memory, earlier_result)?;
        // A resumed reduction reads its output, and a long line of an FFT is not written in order.
        let can_stream = !matches!(stage.kernel, Kernel::Reduce { order: Order::Resumed, .. })
            && (!matches!(stage.kernel, Kernel::Routine { .. }) || out.len() <= LIGHT);
        if mode == Mode::Streaming && can_stream && writes_past_caches(stage) {
            Stores::streaming(level, |stores| last.run(Worker { stores, ..worker }, plan, &inputs, out))
        } else if mode == Mode::Streaming && can_stream && code.streams_a_copy {
            let mut tile = scratch.lease(out.len())?;
            last.run(worker, plan, &inputs, &mut tile)?;
            Stores::streaming(level, |stores| stores.copy(&tile, out));
            Ok(())
        } else {
            last.run(worker, plan, &inputs, out)
        }
    }
}

impl Call {
    fn run(&self, worker: Worker<'_>, plan: &Plan, inputs: &[Input<'_>], out: &mut [u8]) -> Result<()> {
        match &self.code {
            CallCode::Formula(formula) => formula.run(worker, inputs, out),
            CallCode::FusedReduction(reduction) => reduction.run(worker, inputs, out),
            CallCode::Plain => worker.stage(&plan.stages[self.stage], inputs, out),
        }
    }
}

/// Operands with their bytes. `earlier_result` gives those of a stage.
fn inputs<'a>(
    operands: &'a [Operand],
    buffers: &'a Buffers<'_>,
    memory: &Memory,
    earlier_result: impl Fn(usize) -> &'a [u8],
) -> Result<SmallVec<[Input<'a>; 4]>> {
    let input = |Operand { place, dtype, layout }: &'a Operand| {
        let bytes = if let Place::Stage(read) = place {
            earlier_result(*read)
        } else {
            let buffer = place
                .buffer(buffers)
                .ok_or_else(|| error!(Internal, "a buffer was read after it was freed"))?;
            buffer.fetch_for(memory).map(|()| &buffer[..])?
        };
        Ok(Input { bytes, dtype: *dtype, width: dtype.size(), layout })
    };
    operands.iter().map(input).collect()
}
