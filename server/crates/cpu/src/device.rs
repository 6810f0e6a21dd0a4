//! The CPU as the scheduler sees it: how large its tiles are.

use std::ops::RangeInclusive;

use arrayd_kernels::scan;
use arrayd_schedule::cost::{self, INLINE, LIGHT, LONG_ROW, QUICK, SINGLE_STAGE_TILE, TILE};
use arrayd_schedule::{Buffers, Device, Kernel, Operand, Plan, Program, Recomputes, Stage};
use arrayd_tensor::Result;

use crate::program;

/// The bytes of each source row that a transpose should read together.
const TRANSPOSED_RUN: usize = 256;

/// The bytes of a streamed result that repay waking one thread.
const SLAB_PER_THREAD: usize = 2 << 20;

/// The CPU of a server with this memory limit.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    /// The value of `--memory`, by which a product decides whether to copy an operand.
    pub memory_limit: usize,
}

impl Device for Cpu {
    fn memory(&self) -> Option<usize> {
        None
    }

    fn recomputes(&self) -> Recomputes {
        cost::recomputes_on_cpu
    }

    fn tile(&self, plan: &Plan, _: &Buffers<'_>) -> Option<usize> {
        let runs_uncut = plan.peak_work() <= LIGHT || (plan.total_work() <= INLINE && is_single_stage(plan));
        (!runs_uncut).then_some(LIGHT)
    }

    fn rows(&self, plan: &Plan, axis: usize, _: usize, threads: usize) -> RangeInclusive<usize> {
        let (len, work) = (plan.last().region.0[axis].len, plan.peak_work());
        let rows_for = |tile: usize| len.div_ceil(work.div_ceil(tile).min(len));
        let rows = rows_for(TILE);
        if is_single_stage(plan) {
            rows.max(least_rows(plan.last(), axis).min(len / threads.max(2)))..=rows_for(SINGLE_STAGE_TILE)
        } else if matches!(plan.last().kernel, Kernel::Scan { .. }) && rows > scan::LINES {
            let rows = rows / scan::LINES * scan::LINES;
            rows..=rows
        } else {
            rows..=rows
        }
    }

    fn accepts(&self, tile: &Plan, _: &Buffers<'_>) -> bool {
        let work = tile.peak_work();
        work <= LIGHT
            || (work <= 2 * SINGLE_STAGE_TILE && (is_single_stage(tile) || is_fused_reduction(tile)))
    }

    fn prefers_whole(&self, _: &Plan, _: &Plan, _: &Buffers<'_>) -> bool {
        false
    }

    fn prepare_cut(&self, _: &Plan, _: &Buffers<'_>) -> Result<()> {
        Ok(())
    }

    fn slab_bytes(&self, threads: usize) -> usize {
        SLAB_PER_THREAD * threads
    }

    fn compile(&self, plan: Plan, threads: usize) -> Result<Program> {
        program::compile(plan, threads, self.memory_limit)
    }
}

/// Whether a plan is one quick stage that goes from memory to its result, and so needs no room in a cache.
fn is_single_stage(plan: &Plan) -> bool {
    let [stage] = &plan.stages[..] else { return false };
    let is_read_in_place = |operand: &Operand| {
        let layout = operand.layout.coalesced();
        let is_long =
            |(len, stride): (usize, isize)| (len >= LONG_ROW || layout.shape.len() == 1) && stride.abs() <= 1;
        layout.axes().next_back().is_none_or(is_long)
    };
    match stage.kernel {
        Kernel::Assemble(_) | Kernel::Window(_) | Kernel::Nonzero { .. } => true,
        Kernel::Fused(_) => stage.cost() <= QUICK && stage.operands.iter().all(is_read_in_place),
        Kernel::Band { .. } => is_read_in_place(&stage.operands[0]),
        // Their offsets take little room beside their result.
        Kernel::Gather { .. } | Kernel::Compress { .. } => {
            stage.operands[1].layout.size() <= stage.bytes() / 32
        }
        Kernel::Read
        | Kernel::Iota { .. }
        | Kernel::Reduce { .. }
        | Kernel::WindowedGather { .. }
        | Kernel::Scatter { .. }
        | Kernel::Scan { .. }
        | Kernel::CarriedScan { .. }
        | Kernel::Group { .. }
        | Kernel::Moving(_)
        | Kernel::Search { .. }
        | Kernel::MatMul
        | Kernel::Routine { .. }
        | Kernel::Pack
        | Kernel::Omit { .. } => false,
    }
}

/// Whether a plan reduces a quick map of what is in memory as it computes it, and so needs no room in a cache either.
fn is_fused_reduction(plan: &Plan) -> bool {
    let [map, reduction] = &plan.stages[..] else { return false };
    let is_small = reduction.bytes() <= TILE && map.cost() <= QUICK;
    is_small && program::can_fuse(map, reduction)
}

/// The fewest rows along `axis` with which a tile reads whole cache lines of a source that it transposes.
fn least_rows(stage: &Stage, axis: usize) -> usize {
    let is_turned =
        |Operand { layout, .. }: &Operand| axis + 1 < layout.shape.len() && layout.strides[axis].abs() == 1;
    let transposes = matches!(stage.kernel, Kernel::Assemble(_)) && stage.operands.iter().any(is_turned);
    if transposes { TRANSPOSED_RUN / stage.node.dtype().size().max(2) } else { 1 }
}
