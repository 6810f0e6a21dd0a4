//! Steps that go a tile at a time.

use arrayd_memory::Memory;
use arrayd_tensor::Result;

use super::{Existing, Scheduler, Sink, host_bytes};
use crate::buffers::BufferId;
use crate::cost::{LIGHT, LONG_PART};
use crate::device::Program;
use crate::plan::Plan;
use crate::step::{Limits, Method, Output, Reads, Tiles};
use crate::template::Template;

/// With fewer tiles than this, looking for a template takes as long as planning them all.
const LEAST_FOR_TEMPLATE: usize = 6;

impl Scheduler<'_> {
    /// Adds the step that computes `plan` in tiles of `rows` along `axis`, the first of which has the plan `first`.
    pub(super) fn add_tiles(
        &mut self,
        plan: &Plan,
        caller: Option<usize>,
        (axis, rows): (usize, usize),
        threads: usize,
        first: Plan,
    ) -> Result<Output> {
        if !self.runs_as_tile(&first) {
            let is_long =
                first.peak_work() > LONG_PART || plan.last().region.0[axis].len.div_ceil(rows) < threads;
            let in_turn = is_long && first.last().batch_axes(LIGHT).is_none();
            return self.add_parts(plan, caller, (axis, rows), if in_turn { 1 } else { threads });
        }
        let (output, mut reads) = (self.output(plan, caller, false)?, self.buffers_read(plan)?);
        let limits = Limits { threads: 1, ..self.spare(&reads, host_bytes([&output])) };
        let mut tiles = cut(&output, axis, rows, limits);
        let len = output.region.0[axis].len;
        let tile = |number: usize| output.region.part(axis, number * rows..len.min((number + 1) * rows));

        // The tiles at the two ends often differ from the rest, as those of a padded array do.
        let mut program = self.cx.device.compile(first, 1)?;
        for (start, end) in [(0, len / rows - 1), (1, (len / rows).saturating_sub(2))] {
            if tiles.count < LEAST_FOR_TEMPLATE || program.plan.branches.is_none() {
                break;
            }
            if start > 0 {
                let second = self.plan(&output.node, &tile(start))?;
                if !self.runs_as_tile(&second) {
                    break;
                }
                tiles.fit(&program);
                program = self.cx.device.compile(second, 1)?;
            }
            match Template::new(start..=end, program, &self.plan(&output.node, &tile(end))?) {
                Ok(template) => {
                    reads.extend(template.program.plan.operands().filter_map(|operand| operand.buffer_id()));
                    tiles.fit(&template.program);
                    tiles.template = Some(template);
                    return Ok(self.finish_tiles(plan, output, tiles, reads, threads));
                }
                Err(unused) => program = *unused,
            }
        }
        tiles.fit(&program);
        if tiles.count > 1 && !program.plan.branches.as_ref().is_some_and(Vec::is_empty) {
            for number in [tiles.count / 2, tiles.count - 1] {
                let sample = self.plan(&output.node, &tile(number))?;
                if self.runs_as_tile(&sample) {
                    tiles.fit(&self.cx.device.compile(sample, 1)?);
                }
            }
        }
        Ok(self.finish_tiles(plan, output, tiles, reads, threads))
    }

    fn runs_as_tile(&self, plan: &Plan) -> bool {
        self.cx.device.accepts(plan, &self.buffers) && !self.must_read(plan)
    }

    fn finish_tiles(
        &mut self,
        plan: &Plan,
        output: Output,
        mut tiles: Tiles,
        reads: Vec<BufferId>,
        threads: usize,
    ) -> Output {
        if tiles.template.is_none() {
            // Tiles that were not sampled may be a little larger. One that is much larger is halved when it runs.
            tiles.scratch += tiles.scratch / 4;
        }
        let each = Memory::footprint(tiles.scratch).saturating_add(tiles.workspace);
        tiles.threads = self.threads_for(threads.min(tiles.count), each, tiles.limits);
        let workspace = each.saturating_mul(tiles.threads);
        self.add_job(&output, Method::Tiles(Box::new(tiles)), plan.total_work(), reads, workspace);
        output
    }

    /// As many of `threads` as can each have `bytes` in half of the memory.
    fn threads_for(&self, threads: usize, bytes: usize, limits: Limits) -> usize {
        let most = (limits.memory / 2 / self.economy / bytes.max(1)).max(1);
        if self.cx.device.memory().is_some() { 1 } else { threads.min(most) }
    }

    /// Adds the step that computes `plan` in parts of `rows` along `axis`, each with a schedule of its own. Either up
    /// to `threads` parts run side by side, or one runs on all the threads.
    pub(super) fn add_parts(
        &mut self,
        plan: &Plan,
        caller: Option<usize>,
        (axis, rows): (usize, usize),
        threads: usize,
    ) -> Result<Output> {
        let (output, reads) = (self.output(plan, caller, false)?, self.buffers_read(plan)?);
        let mut limits = self.spare(&reads, host_bytes([&output]));
        if threads > 1 {
            limits.threads = 1;
        }
        let mut tiles = Tiles { are_parts: true, ..cut(&output, axis, rows, limits) };
        let len = output.region.0[axis].len;
        let sink = if self.cx.device.memory().is_some() { Sink::Whole } else { Sink::Caller(0) };
        let numbers = self.samples(tiles.count);
        let mut part_reads = Reads::default();
        for &number in &numbers {
            let region = output.region.part(axis, tiles.rows_of(number, len));
            let share = region.size() as f64 / output.region.size() as f64;
            let sample = self.sample(&output.node, region, sink.clone(), limits)?;
            tiles.workspace = tiles.workspace.max(sample.peak);
            part_reads.add(sample.reads, 1.0 / share / numbers.len() as f64);
        }
        self.reads.add(part_reads, 1.0);
        tiles.threads = self.threads_for(threads.min(tiles.count), tiles.workspace, limits);
        let workspace = tiles.workspace.saturating_mul(tiles.threads);
        self.add_job(&output, Method::Tiles(Box::new(tiles)), plan.total_work(), reads, workspace);
        Ok(output)
    }

    /// The numbers of those of `count` parts that stand for all. Within a part it is only one, so that the samples do
    /// not multiply with each level.
    fn samples(&self, count: usize) -> Vec<usize> {
        let mut numbers = if matches!(self.existing, Existing::Shared) {
            vec![(count - 1) / 2]
        } else {
            vec![0, count / 2, count - 1]
        };
        numbers.dedup();
        numbers
    }
}

fn cut(output: &Output, axis: usize, rows: usize, limits: Limits) -> Tiles {
    let count = output.region.0[axis].len.div_ceil(rows);
    Tiles {
        axis,
        rows,
        count,
        threads: 1,
        template: None,
        are_parts: false,
        scratch: 0,
        workspace: 0,
        limits,
    }
}

impl Tiles {
    /// Gives each thread enough memory for `program`.
    fn fit(&mut self, program: &Program) {
        self.scratch = self.scratch.max(program.scratch);
        self.workspace = self.workspace.max(program.workspace);
    }
}
