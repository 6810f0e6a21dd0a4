//! Steps that go a tile at a time.

use arrayd_memory::Memory;
use arrayd_tensor::Result;

use super::{Scheduler, Sink, host_bytes};
use crate::cost::{LIGHT, LONG_PART};
use crate::cut::Cut;
use crate::plan::{Operand, Plan, Stage};
use crate::step::{Limits, Method, Output, Reads, Tiles};
use crate::template::Template;

/// With fewer tiles than this, looking for a template takes as long as planning them all.
const LEAST_FOR_TEMPLATE: usize = 6;

/// The most stages of a plan that are looked for in its sampled tiles.
const MOST_COMPARED: usize = 64;

/// The most parts that are sampled if they are alike, and if they are not, for a step that lies within 0, 1, 2 or more
/// others. The samples of those levels multiply.
const SAMPLED_PARTS: [(usize, usize); 4] = [(3, 32), (1, 32), (1, 4), (1, 1)];

/// The most tiles that are sampled of a plan that has this many stages.
const SAMPLED_TILES: usize = 32;
const MANY_STAGES: usize = 4;

impl Scheduler<'_> {
    /// Adds the step that computes `plan` in these tiles, the first of which has the plan `first`.
    pub(super) fn add_tiles(
        &mut self,
        plan: &Plan,
        caller: Option<usize>,
        cut: Cut,
        threads: usize,
        first: Plan,
    ) -> Result<Output> {
        let Stage { node, region, .. } = plan.last();
        let count = cut.count();
        let tile = |number: usize| self.plan(node, &region.part(cut.axis, cut.range(number)));

        let mut samples = vec![first];
        if !plan.is_regular() {
            // Few tiles are alike where the edges of joins meet those of chunks, or those of lines.
            let has_many_edges =
                plan.stages.len() >= MANY_STAGES && (self.limits.chunks_are_read || plan.has_lines());
            for number in spread(count, if has_many_edges { SAMPLED_TILES } else { 3 }).skip(1) {
                samples.push(tile(number)?);
            }
        }
        if let Some(heavy) =
            samples.iter().filter(|sample| !self.runs_as_tile(sample)).max_by_key(|sample| sample.peak_work())
        {
            let in_turn = (heavy.peak_work() > LONG_PART || count < threads)
                && heavy.last().batch_axes(LIGHT).is_none();
            return self.add_parts(plan, caller, cut, if in_turn { 1 } else { threads });
        }
        let sampled = |stage: &Stage| {
            samples.iter().flat_map(|sample| &sample.stages).any(|seen| seen.node.id() == stage.node.id())
        };
        let has_unsampled = samples.len() > 1
            && plan.stages.len() > 1
            && !plan.stages.iter().take(MOST_COMPARED).all(sampled);
        let mut programs = samples
            .into_iter()
            .map(|sample| self.cx.device.compile(sample, 1))
            .collect::<Result<Vec<_>>>()?;
        let mut scratch = programs.iter().map(|program| program.scratch).max().unwrap_or(0);
        let workspace = programs.iter().map(|program| program.workspace).max().unwrap_or(0);

        let mut template = None;
        if cut.equal >= LEAST_FOR_TEMPLATE && programs[0].plan.branches.is_some() {
            let between = |first: usize, last: usize, program| {
                let ends = [first, last].map(|number| region.part(cut.axis, cut.range(number)));
                Template::new(self.planner(), node, first..=last, &ends, program)
            };
            template = between(0, cut.equal - 1, programs.swap_remove(0))?;
            // The tiles at the two ends often differ from the rest, as those of a padded array do.
            if let Some(second) =
                template.is_none().then(|| tile(1)).transpose()?.filter(|second| self.runs_as_tile(second))
            {
                template = between(1, cut.equal - 2, self.cx.device.compile(second, 1)?)?;
            }
        }
        match &template {
            Some(template) => scratch = scratch.max(template.program.scratch),
            // Tiles that were not sampled may be larger. One that is much larger is halved when it runs.
            None if has_unsampled && self.cx.device.is_host() => {
                scratch = (scratch + scratch / 4).max(2 * LIGHT)
            }
            None if plan.stages.len() > 1 && !plan.is_regular() => {
                scratch = (scratch + scratch / 4).max(LIGHT / 4)
            }
            None => scratch += scratch / 4,
        }

        let (output, mut reads) = (self.output(plan, caller, false)?, self.buffers_read(plan)?);
        reads.extend(
            template
                .iter()
                .flat_map(|template| template.program.plan.operands())
                .filter_map(Operand::buffer_id),
        );
        let limits = Limits { threads: 1, ..self.spare(&reads, host_bytes([&output])) };
        let each = Memory::footprint(scratch).saturating_add(workspace);
        let threads = self.threads_for(threads.min(count), each, limits);
        let tiles = Tiles { cut, threads, template, are_parts: false, scratch, workspace, limits };
        self.add_job(
            &output,
            Method::Tiles(Box::new(tiles)),
            plan.total_work(),
            reads,
            each.saturating_mul(threads),
        );
        Ok(output)
    }

    fn runs_as_tile(&self, plan: &Plan) -> bool {
        self.cx.device.accepts(plan, &self.buffers) && !self.must_read(plan)
    }

    /// As many of `threads` as can each have `bytes` in half of the memory.
    pub(super) fn threads_for(&self, threads: usize, bytes: usize, limits: Limits) -> usize {
        let most = (limits.memory / 2 / self.economy / bytes.max(1)).max(1);
        if !self.cx.device.is_host() { 1 } else { threads.min(most) }
    }

    /// Adds the step that computes `plan` in these parts, each with a schedule of its own. Either up
    /// to `threads` parts run side by side, or one runs on all the threads.
    pub(super) fn add_parts(
        &mut self,
        plan: &Plan,
        caller: Option<usize>,
        cut: Cut,
        threads: usize,
    ) -> Result<Output> {
        let (output, reads) = (self.output(plan, caller, false)?, self.buffers_read(plan)?);
        let mut limits = self.spare(&reads, host_bytes([&output]));
        if threads > 1 {
            limits.threads = 1;
        }
        let mut tiles =
            Tiles { cut, threads, template: None, are_parts: true, scratch: 0, workspace: 0, limits };
        let sink = if !self.cx.device.is_host() { Sink::Whole } else { Sink::Caller(0) };
        let numbers = self.sampled_parts(plan, tiles.cut.count());
        let mut part_reads = Reads::default();
        for &number in &numbers {
            let region = output.region.part(tiles.cut.axis, tiles.cut.range(number));
            let share = region.size() as f64 / output.region.size() as f64;
            let sample = self.sample(&output.node, region, sink.clone(), limits)?;
            tiles.workspace = tiles.workspace.max(sample.peak);
            part_reads.add(sample.reads.times(1.0 / share / numbers.len() as f64));
        }
        self.reads.add(part_reads);
        tiles.workspace = tiles.workspace.max(self.sample_lines(plan, limits)?.0);
        tiles.threads = self.threads_for(threads.min(tiles.cut.count()), tiles.workspace, limits);
        let workspace = tiles.workspace.saturating_mul(tiles.threads);
        self.add_job(&output, Method::Tiles(Box::new(tiles)), plan.total_work(), reads, workspace);
        Ok(output)
    }

    /// The numbers of those of the `count` parts of `plan` that stand for all.
    fn sampled_parts(&self, plan: &Plan, count: usize) -> Vec<usize> {
        let (alike, unlike) = SAMPLED_PARTS[self.limits.depth.min(SAMPLED_PARTS.len() - 1)];
        spread(count, if plan.is_regular() { alike } else { unlike }).collect()
    }
}

/// Up to `most` of the numbers below `count`, evenly spaced from the first to the last, or else the middle one.
pub(super) fn spread(count: usize, most: usize) -> impl Iterator<Item = usize> {
    let gaps = most.min(count) - 1;
    let nth = move |n: usize| ((count - 1) as u128 * n as u128).div_ceil(gaps as u128) as usize;
    (0..=gaps).map(move |n| if gaps == 0 { (count - 1) / 2 } else { nth(n) })
}
