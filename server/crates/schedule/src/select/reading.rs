//! How the tiles of a plan would read each of its stages, and which stages they would compute again and again.

use arrayd_tensor::Layout;
use rustc_hash::FxHashMap;

use crate::cost::{REPEATS, TABLE_RATIO};
use crate::plan::{Kernel, Operand, Plan, Stage};

/// How tiles read one stage.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    /// Even the smallest tile needs all of it.
    pub whole: bool,
    /// Many tiles need the same elements, as of a broadcast operand.
    pub repeated: bool,
    /// A tile needs a little of many rows, as through a transpose.
    pub shuffled: bool,
}

/// The reading of each stage, if a tile has `tile` work. `runs_whole` says which stages are not cut at all.
pub(super) fn readings(plan: &Plan, tile: usize, runs_whole: impl Fn(usize) -> bool) -> Vec<Reading> {
    let is_cut = plan.peak_work() > tile;
    let mut readings = vec![Reading::default(); plan.stages.len()];
    for (at, stage) in plan.stages.iter().enumerate().rev() {
        let (is_whole, is_shuffled) = (runs_whole(at), readings[at].shuffled);
        for (index, operand) in stage.operands.iter().enumerate() {
            let Some(read) = operand.stage() else { continue };
            let reading = &mut readings[read];
            reading.shuffled |= is_shuffled || !is_in_order(&operand.layout);
            let needs_operand = is_whole || (index == 0 && matches!(stage.kernel, Kernel::Search { .. }));
            // The stage may be far larger than this operand, for the sake of another reader.
            reading.whole |=
                needs_operand && operand.layout.size() >= plan.stages[read].region.size() / TABLE_RATIO;
            reading.repeated |= is_cut
                && (reading.shuffled && splits_an_axis(operand, &plan.stages[read])
                    || is_read_by_many_tiles(stage, index, tile));
        }
    }
    readings
}

/// The work for one line or matrix of a stage that needs those whole.
pub(super) fn unit_work(stage: &Stage, tile: usize) -> Option<usize> {
    Some(stage.work() / stage.batch_size(stage.batch_axes(tile)?))
}

/// Says for a stage of a plan whether `part`, the plan of one of `count` parts of the same region, does far more than
/// its share of that stage. This trial finds what the rules of [`readings`] do not foresee.
pub(crate) fn repeated_by(part: &Plan, count: usize) -> impl Fn(&Stage) -> bool + use<> {
    let mut shares = FxHashMap::<usize, usize>::default();
    for stage in &part.stages {
        let share = shares.entry(stage.node.id()).or_default();
        *share = stage.work().max(*share);
    }
    move |stage| {
        let (work, share) = (stage.work(), shares.get(&stage.node.id()).copied().unwrap_or(0));
        count > 1 && (share > work / 4 * 3 || share.saturating_mul(count) / REPEATS > work)
    }
}

/// Whether going through `layout` in C order goes through its buffer, and not across it.
fn is_in_order(layout: &Layout) -> bool {
    let moving = layout.axes().filter(|&(len, stride)| len > 1 && stride != 0);
    moving.map(|(_, stride)| stride.unsigned_abs()).is_sorted_by(|a, b| a >= b)
}

/// Whether `operand` splits an axis of `stage`, so that a few of its columns need all that lies between them.
fn splits_an_axis(operand: &Operand, stage: &Stage) -> bool {
    let moving = operand.layout.axes().filter(|&(len, stride)| len > 1 && stride != 0).count();
    moving > stage.region.0.iter().filter(|span| span.len > 1).count()
}

/// Whether different tiles of `stage` would each need the same elements of an operand.
fn is_read_by_many_tiles(stage: &Stage, index: usize, tile: usize) -> bool {
    let Operand { dtype, layout, .. } = &stage.operands[index];
    let outer = stage.region.outer_axis();
    if let (Kernel::Gather { axis, .. }, 0) = (&stage.kernel, index) {
        let table: usize = layout.shape[*axis..].iter().product();
        table > tile / 2 / dtype.size() && layout.size() / TABLE_RATIO <= stage.region.size()
    } else if let (Kernel::Gather { axis, .. } | Kernel::Compress { axis, .. }, 1) = (&stage.kernel, index) {
        outer.is_some_and(|outer| outer < *axis)
    } else if let (Kernel::Search { .. }, 0) = (&stage.kernel, index) {
        true
    } else if matches!((&stage.kernel, index), (Kernel::MatMul, 1))
        && outer.is_some_and(|outer| outer + 2 >= layout.shape.len())
    {
        true
    } else {
        // A repeat inside the last few thousand elements stays within one tile.
        let mut inside = dtype.size();
        layout.axes().rev().any(|(len, stride)| {
            inside = inside.saturating_mul(len);
            stride == 0 && len > 1 && inside > tile / 2
        })
    }
}
