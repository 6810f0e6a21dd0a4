//! Steps for grouped reductions, and for moving windows whose tiles would be mostly halo.

use arrayd_graph::{Moving, Region};
use arrayd_memory::Memory;
use arrayd_tensor::{Result, Shape};

use super::compute::{Next, Offered};
use super::tiles::spread;
use super::{Scheduler, Sink, host_bytes};
use crate::cost::{INLINE, LIGHT, TILE};
use crate::plan::{Plan, Stage};
use crate::step::{Limits, Method};
use crate::strips::Strips;

/// The bytes of a grouped reduction's input that one thread computes at a time. Each window is scheduled alone, and this
/// is enough work to hide that.
const WINDOW: usize = 4 * TILE;

/// The fewest bytes of each row that are worth a thread.
const NARROWEST_STRIP: usize = 2 << 10;

/// The windows or boxes of one step that are sampled, if they may differ.
const SAMPLES: usize = 3;

/// A box is this many windows long if there is room, so that its halo adds a quarter to its work.
const BOX_WINDOWS: usize = 4;

/// The bytes of each row that a box should have at least: a cache line.
const NARROWEST_BOX: usize = 64;

/// A box takes up to this many times its size: its input, its halo, its result, and the states of its suffixes.
const BOX_COPIES: usize = 12;

impl Scheduler<'_> {
    /// Decides about a plan whose last stage is a reduction by groups along `axis`, over these `runs` of rows.
    pub(super) fn grouped(
        &mut self,
        plan: &Plan,
        axis: usize,
        runs: &[std::ops::Range<usize>],
        caller: Option<usize>,
        offered: &Offered,
    ) -> Result<Next> {
        let Stage { node, region, .. } = plan.last();
        let (x, labels) = (&node.inputs()[0], &node.inputs()[1]);
        let width = x.dtype().size();
        let row = region.size() / region.0[axis].len / region.0[x.rank()].len * width;
        // A scan carries its totals only from one window to the next of the same thread.
        let is_serial =
            plan.total_work() <= INLINE || plan.stages.iter().rev().skip(1).any(Stage::is_sequential);
        let most = Strips::cut_axis(region, axis).filter(|_| !is_serial).map_or(1, |across| {
            region.0[across].len.min(if across < axis { usize::MAX } else { row / NARROWEST_STRIP })
        });
        let count = most.clamp(1, self.limits.threads);
        let window = (WINDOW.min(self.room() / 4 / count) / width).max(1 << 8);
        let mut strips = Strips { runs: runs.to_vec(), count, window, limits: self.limits };

        let mut windows = Vec::new();
        if let Some(run) = runs.iter().max_by_key(|run| run.len()) {
            let input = strips.input(region, axis, 0, run.clone());
            let samples = if x.resident().is_some() { 1 } else { SAMPLES };
            let starts = spread(input.shape()[axis], samples)
                .map(|row| row * input.0[axis + 1..].iter().map(|span| span.len).product::<usize>());
            windows.extend(starts.map(|position| strips.window(x, &input, position)));
        }
        if let Some(first) = windows.iter().max_by_key(|window| window.size()) {
            let all = runs.iter().map(|run| run.len()).sum::<usize>().saturating_mul(row / width);
            let repeated =
                self.repeated_stage(plan, &self.plan(x, first)?, all.div_ceil(first.size()), LIGHT);
            if let Some(next) = offered.offer(repeated) {
                self.can_economise = true;
                return Ok(next);
            }
        }

        let (output, reads) = (self.output(plan, caller, true)?, self.buffers_read(plan)?);
        strips.limits = self.spare(&reads, host_bytes([&output]));
        if count > 1 {
            strips.limits.threads = 1;
        }
        let mut each = 0;
        for window in windows {
            let mut peak = 0;
            for (node, region) in [(labels, Region([window.0[axis]][..].into())), (x, window)] {
                // Windows that are not sampled may have to be copied where this one is read in place.
                let copy = Memory::footprint(region.size() * node.dtype().size());
                peak += self.sample(node, region, Sink::Whole, strips.limits)?.peak.max(copy);
            }
            each = peak.max(each);
        }
        self.can_economise |= each > LIGHT;
        self.add_job(&output, Method::Strips(strips), plan.total_work(), reads, each.saturating_mul(count));
        Ok(Next::Done(output))
    }

    /// Decides about a plan whose last stage is a `moving` window with a large halo.
    pub(super) fn moving(
        &mut self,
        plan: Plan,
        moving: Moving,
        caller: Option<usize>,
        offered: &Offered,
    ) -> Result<Next> {
        let Stage { node, region, .. } = plan.last();
        let shape = self.box_shape(plan.last(), moving);
        self.can_economise = true;
        if shape == region.shape() {
            return match offered.offer(plan.last().producers().map(|read| &plan.stages[read])) {
                Some(next) => Ok(next),
                None => self.add_whole(plan, caller, 1, offered),
            };
        }

        let count = region.box_count(&shape);
        let middle = self.plan(node, &region.nth_box(&shape, count / 2))?;
        if let Some(next) = offered.offer(self.repeated_stage(&plan, &middle, count, LIGHT)) {
            return Ok(next);
        }
        let (output, reads) = (self.output(&plan, caller, true)?, self.buffers_read(&plan)?);
        let limits = Limits { threads: 1, ..self.spare(&reads, host_bytes([&output])) };
        let mut each = 0;
        for number in spread(count, SAMPLES) {
            each = self.sample(node, region.nth_box(&shape, number), Sink::Whole, limits)?.peak.max(each);
        }
        // The boxes at the edges, which were sampled, may be smaller than the others.
        each += each / 2;
        let threads = if plan.total_work() <= INLINE { 1 } else { self.limits.threads.min(count) };
        let threads = self.threads_for(threads, each, limits);
        let method = Method::Boxes { shape, threads, limits };
        self.add_job(&output, method, plan.total_work(), reads, each.saturating_mul(threads));
        Ok(Next::Done(output))
    }

    /// The shape of boxes that are several windows long, and narrow enough for a box and its halo to be one tile.
    fn box_shape(&self, stage: &Stage, Moving { axis, window, .. }: Moving) -> Shape {
        let (mut shape, width) = (stage.region.shape(), stage.node.dtype().size());
        let most = self.room() / BOX_COPIES / width;
        let rows = most.clamp(window, window.saturating_mul(BOX_WINDOWS)).min(shape[axis]);
        let with_halo = rows.saturating_add(window - 1);
        let columns = (TILE / width / with_halo).max((NARROWEST_BOX / width).min(most / with_halo));
        let row = Region::run(&shape[axis + 1..], 0, columns).shape();
        shape[..axis].fill(1);
        shape[axis] = rows.max(TILE / 2 / width / row.iter().product::<usize>()).min(shape[axis]);
        shape[axis + 1..].copy_from_slice(&row);
        shape
    }
}
