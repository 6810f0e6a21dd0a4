//! Steps for the scans and gathers that can be neither tiled nor materialised.
//!
//! A tile of a scan needs all of its line up to there, and a tile of a gather may need any part of its table. When
//! that is too large to keep, the region is cut into parts that are taken in turn. A scan carries its totals from each
//! part to the next, and a gather goes through its table once for each part.

use arrayd_graph::{Node, Region};
use arrayd_memory::Memory;
use arrayd_tensor::{Result, bail};

use super::compute::{Next, Offered};
use super::{Scheduler, Sink, host_bytes};
use crate::cost::{BLOCK, LIGHT, MOST_SORTED};
use crate::cut::Cut;
use crate::plan::{Kernel, Plan, Stage};
use crate::planner::positions;
use crate::step::{Limits, Method};

/// The bytes that a windowed gather takes for each index: the index, and its position and place while those are sorted.
const INDEX_BYTES: usize = 24;

/// The room that a scan has for totals beyond its latest ones, from which a reader that goes backwards can start.
const CHECKPOINT_BYTES: usize = 256 << 10;

/// The bytes of one position along `axis` of a region of `node`.
fn row_bytes(node: &Node, region: &Region, axis: usize) -> usize {
    (region.size() / region.0[axis].len).saturating_mul(node.dtype().size())
}

/// For each stage, whether the result reads it other than through a grouped reduction, which schedules its own input.
fn outside_groups(plan: &Plan) -> Vec<bool> {
    let mut is_read = vec![false; plan.stages.len()];
    is_read[plan.stages.len() - 1] = true;
    for (at, stage) in plan.stages.iter().enumerate().rev() {
        if is_read[at] && !matches!(stage.kernel, Kernel::Group { .. }) {
            stage.producers().for_each(|read| is_read[read] = true);
        }
    }
    is_read
}

impl Scheduler<'_> {
    /// Marks the scans of `plan` that must carry their totals, and says whether there were any.
    pub(super) fn mark_scans(&mut self, plan: &Plan) -> bool {
        let mut has_marked = false;
        for stage in &plan.stages {
            let Kernel::Scan { axis, .. } = stage.kernel else { continue };
            self.can_economise |= stage.bytes() > LIGHT;
            if let Some(state) =
                self.carried_bytes(stage, axis).filter(|_| self.buffers.sequential(&stage.node).is_none())
            {
                self.buffers.mark_sequential(&stage.node, state);
                self.overhead += state;
                has_marked = true;
            }
        }
        has_marked
    }

    /// The gathers of `plan` that must go through their tables in windows, unless those are materialised after all.
    pub(super) fn scattered_gathers<'p>(&self, plan: &'p Plan) -> Vec<&'p Stage> {
        let is_scattered = |stage: &&Stage| matches!(stage.kernel, Kernel::Gather { axis, len, .. } if self.is_scattered(stage, axis, len));
        plan.stages.iter().filter(is_scattered).collect()
    }

    /// The indices of windowed gathers that are computed from chunks, and that fit. They are materialised first, or each
    /// task over those chunks would go through the whole table.
    pub(super) fn indices_from_chunks<'p>(&self, plan: &'p Plan) -> Vec<&'p Stage> {
        let gathers =
            plan.stages.iter().filter(|stage| matches!(stage.kernel, Kernel::WindowedGather { .. }));
        let indices = gathers.flat_map(Stage::producers).map(|read| &plan.stages[read]);
        indices
            .filter(|stage| self.must_read(plan) && stage.node.reads_chunks() && stage.bytes() <= self.room())
            .collect()
    }

    /// If the lines of a scan are too long to materialise, and its totals are not too many to carry: the room for those.
    fn carried_bytes(&self, stage: &Stage, axis: usize) -> Option<usize> {
        let (unit, room) = (stage.unit_bytes()?, self.room());
        // A part starts from one row of totals, and leaves another.
        let rows = Memory::footprint(unit / stage.region.0[axis].len).saturating_mul(3);
        let all = Memory::footprint(row_bytes(&stage.node, &stage.region, axis)).saturating_mul(3);
        (unit > LIGHT.max(room / 2) && rows <= room / 2)
            .then(|| all.min(room / 2) + CHECKPOINT_BYTES.min(room / 8))
    }

    /// Whether a gather's table is too large to materialise, and neighbouring indices may lie all over it.
    fn is_scattered(&self, stage: &Stage, axis: usize, len: usize) -> bool {
        let (table, indices) = (&stage.operands[0], &stage.operands[1]);
        let unit = table.bytes() / table.layout.shape[..axis].iter().product::<usize>();
        if table.stage().is_none() || unit <= LIGHT.max(self.room()) {
            return false;
        }
        positions(indices, len, &self.buffers).is_none_or(|all| {
            let extent = |count: usize| {
                let some = all.clone().take(count);
                some.clone().max().unwrap_or(0) - some.min().unwrap_or(0)
            };
            let is_in_order = all.clone().is_sorted() || all.clone().is_sorted_by(|a, b| a >= b);
            !is_in_order && extent(all.len() / 4) > extent(all.len()) / 2
        })
    }

    /// Decides about a plan that has a sequential stage.
    pub(super) fn sequential(
        &mut self,
        plan: Plan,
        caller: Option<usize>,
        offered: &Offered,
    ) -> Result<Next> {
        if let Kernel::Group { axis, runs } = &plan.last().kernel {
            return self.grouped(&plan, *axis, runs, caller, offered);
        }
        let (last, is_own) = (plan.stages.len() - 1, outside_groups(&plan));
        let sequential =
            || plan.stages.iter().enumerate().filter(|(at, stage)| is_own[*at] && stage.is_sequential());
        let parts = sequential().map(|(at, stage)| self.parts_for(stage, at == last)).max().unwrap_or(1);
        // Smaller parts of these only repeat some work. Those of a look-up would each go through its whole table.
        let is_statistic = |stage: &Stage| matches!(stage.kernel, Kernel::Group { .. } | Kernel::Moving(_));
        self.can_economise |= sequential().any(|(_, stage)| is_statistic(stage) && stage.bytes() > LIGHT);
        if parts > 1 {
            if let Some(axis) = plan.last().cut_axis(LIGHT) {
                let len = plan.last().region.0[axis].len;
                let rows = len.div_ceil(parts);
                return self.add_parts(&plan, caller, Cut::new(axis, len, rows..=rows, 1), 1).map(Next::Done);
            } else if let Some(next) = offered.offer(plan.last().producers().map(|read| &plan.stages[read])) {
                return Ok(next);
            }
        }
        if let Some(next) = offered.offer(sequential().filter(|(at, _)| *at < last).map(|(_, stage)| stage)) {
            return Ok(next);
        }

        if let Kernel::Moving(moving) = plan.last().kernel {
            return self.moving(plan, moving, caller, offered);
        }

        let (output, reads) = (self.output(&plan, caller, true)?, self.buffers_read(&plan)?);
        let spare = self.spare(&reads, host_bytes([&output]));
        let (method, workspace) = if let Kernel::CarriedScan { axis } = plan.last().kernel {
            self.carried_scan(plan.last(), axis, spare)?
        } else if let Kernel::WindowedGather { axis } = plan.last().kernel {
            self.windowed_gather(plan.last(), axis, spare)?
        } else {
            bail!(Internal, "a sequential stage was not materialised")
        };
        self.add_job(&output, method, plan.total_work(), reads, workspace);
        Ok(Next::Done(output))
    }

    fn block_bytes(&self) -> usize {
        BLOCK.min(self.room() / 4).max(1 << 10)
    }

    /// The number of parts into which a sequential stage must be cut. The last stage has its buffer in any case.
    fn parts_for(&self, stage: &Stage, is_last: bool) -> usize {
        if matches!(stage.kernel, Kernel::Group { .. } | Kernel::Moving(_)) {
            // Each part of a grouped reduction may go through all the rows, and each part of a moving window has a halo.
            let wanted = if matches!(stage.kernel, Kernel::Moving(_)) {
                stage.halo_bytes().saturating_mul(8)
            } else {
                usize::MAX
            };
            return if is_last {
                1
            } else {
                stage.bytes().div_ceil(wanted.min(self.room()).max(self.block_bytes()))
            };
        }
        let Kernel::WindowedGather { axis } = stage.kernel else {
            return stage.bytes().div_ceil(self.block_bytes());
        };
        let indices = stage.region.0[axis].len;
        let bytes =
            indices.saturating_mul(INDEX_BYTES).saturating_add(if is_last { 0 } else { stage.bytes() });
        let row = row_bytes(&stage.node, &stage.region, axis);
        bytes
            .div_ceil(self.room().max(1))
            .max(indices.div_ceil(MOST_SORTED))
            .max(row.div_ceil(self.block_bytes()))
    }

    fn carried_scan(&mut self, stage: &Stage, axis: usize, spare: Limits) -> Result<(Method, usize)> {
        let Stage { node, region, .. } = stage;
        let (input, block, row) = (&node.inputs()[0], self.block_bytes(), row_bytes(node, region, axis));
        let rows = region.0[axis].len.max(region.0[axis].start.min(block / row));
        // The input, the same after the totals so far, and the scan of that.
        let copies = Memory::footprint((rows + 1).saturating_mul(row)).saturating_mul(3);
        // The rows before the region may lie in chunks that nobody has read.
        let limits = Limits { memory: spare.memory.saturating_sub(copies), ..spare };
        let before = Limits { chunks_are_read: false, ..limits };
        let mut peak =
            self.sample(input, region.clone(), Sink::Whole, limits)?.peak.saturating_sub(stage.bytes());
        if region.0[axis].start > 0 {
            let first = region.with(axis, (0..rows.min(region.0[axis].start)).into());
            let sample = self.sample(input, first, Sink::Whole, before)?;
            peak = peak.max(sample.peak);
            // Within a part, the part before it has left its totals.
            if self.limits.depth == 0 {
                self.reads.add(sample.reads.times((region.0[axis].start as f64 / rows as f64).max(1.0)));
            }
        }
        Ok((Method::CarriedScan { axis, block, limits }, peak.saturating_add(copies)))
    }

    fn windowed_gather(&mut self, stage: &Stage, axis: usize, spare: Limits) -> Result<(Method, usize)> {
        let Stage { node, region, .. } = stage;
        let (table, indices) = (&node.inputs()[0], &node.inputs()[1]);
        let len = table.shape()[axis];
        // A window that is less than a row of chunks would have those read again for the next.
        let row = row_bytes(node, region, axis);
        let chunk_row = table.boundaries(axis).map_or(0, |known| known.chunk_len().min(self.room() / row));
        let window = (self.block_bytes() / row).max(chunk_row).clamp(1, len);
        let sorted = Memory::footprint(region.0[axis].len.saturating_mul(INDEX_BYTES - size_of::<i64>()));
        let limits = Limits { memory: spare.memory.saturating_sub(sorted), chunks_are_read: false, ..spare };
        let of_indices = self.sample(indices, Region([region.0[axis]][..].into()), Sink::Whole, limits)?;
        let start = (len - window) / 2;
        let of_window =
            self.sample(table, region.with(axis, (start..start + window).into()), Sink::Whole, limits)?;
        self.reads.add(of_indices.reads);
        self.reads.add(of_window.reads.times(len.div_ceil(window).min(region.0[axis].len) as f64));
        Ok((
            Method::WindowedGather { axis, window, limits },
            sorted.saturating_add(of_indices.peak.max(of_window.peak)),
        ))
    }
}
