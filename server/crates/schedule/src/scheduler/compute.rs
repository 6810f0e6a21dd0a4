//! Chooses how one region is computed.

use std::ops::Range;

use arrayd_graph::{Primitive, Region, Value};
use arrayd_tensor::{Result, error};

use super::{Existing, Scheduler};
use crate::buffers::BufferId;
use crate::cost::{INLINE, STAGE};
use crate::cut::Cut;
use crate::plan::{Plan, Stage};
use crate::select::{overwrites, repeated_by};
use crate::step::{Action, Job, Method, Output};

/// The most jobs that go through their tiles together.
const MOST_TOGETHER: usize = 4;

/// What to do about a plan.
pub(super) enum Next {
    /// Materialise these regions, and plan again.
    Materialise(Vec<(Value, Region)>),
    /// A step has been added, with this output.
    Done(Output),
}

/// Stages that are about to be materialised for one step. None is offered twice, so that planning again ends.
#[derive(Default)]
pub(super) struct Offered(Vec<(usize, Region)>);

impl Offered {
    pub fn is_new(&self, stage: &Stage) -> bool {
        !self.0.iter().any(|(id, region)| *id == stage.node.id() && *region == stage.region)
    }

    pub fn add(&mut self, node: &Value, region: &Region) {
        self.0.push((node.id(), region.clone()));
    }

    /// Those of `stages` that are new, if there are any.
    pub fn offer<'p>(&self, stages: impl IntoIterator<Item = &'p Stage>) -> Option<Next> {
        let new = stages.into_iter().filter(|stage| self.is_new(stage));
        let mut regions: Vec<_> = new.map(|stage| (stage.node.clone(), stage.region.clone())).collect();
        regions.sort_by(|a, b| (a.0.id(), &a.1).cmp(&(b.0.id(), &b.1)));
        regions.dedup_by(|a, b| (a.0.id(), &a.1) == (b.0.id(), &b.1));
        (!regions.is_empty()).then_some(Next::Materialise(regions))
    }
}

impl Scheduler<'_> {
    /// Adds the steps that compute `region` of `node` into a new buffer. `plan` is its plan, if that is known.
    pub(super) fn materialise(
        &mut self,
        node: &Value,
        region: &Region,
        plan: Option<Plan>,
    ) -> Result<BufferId> {
        let output = self.compute(node, region, None, plan)?;
        output.target.buffer().ok_or_else(|| error!(Internal, "a materialised region has no buffer"))
    }

    /// The same, into the caller's slice with this number if there is one.
    pub(super) fn compute(
        &mut self,
        node: &Value,
        region: &Region,
        caller: Option<usize>,
        mut plan: Option<Plan>,
    ) -> Result<Output> {
        let mut offered = Offered::default();
        loop {
            let plan = plan.take().map_or_else(|| self.plan(node, region), Ok)?;
            match self.next(plan, caller, &offered)? {
                Next::Done(output) => return Ok(output),
                Next::Materialise(regions) => {
                    for (node, region) in regions {
                        self.materialise(&node, &region, None)?;
                        offered.add(&node, &region);
                    }
                    self.buffers.search_at_least(offered.0.len());
                }
            }
        }
    }

    fn next(&mut self, plan: Plan, caller: Option<usize>, offered: &Offered) -> Result<Next> {
        let device = self.cx.device;
        if let Some(next) = offered.offer(self.indices_from_chunks(&plan)) {
            return Ok(next);
        }
        if self.is_out_of_core(&plan) || (self.must_read(&plan) && plan.stages.len() == 1) {
            let output = self.output(&plan, caller, true)?;
            self.add_out_of_core(vec![(output.clone(), plan)])?;
            return Ok(Next::Done(output));
        }
        if plan.stages.iter().any(Stage::is_sequential) {
            return self.sequential(plan, caller, offered);
        }
        if let Some(base) = self.overwritten(&plan).filter(|_| caller.is_none()) {
            if let Some(next) = self.new_elements(&plan, base, offered) {
                return Ok(next);
            }
            if plan.stages.len() == 1 && plan.last().operands[1..].iter().all(|x| x.buffer_id() != Some(base))
            {
                return self.add_overwrite(plan, base);
            }
        }

        let Some(tile) = device.tile(&plan, &self.buffers) else {
            return self.add_whole(plan, caller, 1, offered);
        };
        device.prepare_cut(&plan, &self.buffers)?;
        let threads = if plan.total_work() <= INLINE { 1 } else { self.limits.threads };
        let Some(axis) = plan.last().cut_axis(tile) else {
            // One element of a sum, or one long line to sort: only the kernel itself can share its work.
            let is_inline = plan.total_work() <= INLINE && device.is_host();
            return match offered.offer(heavy_operands(&plan, tile)).filter(|_| !is_inline) {
                Some(next) => Ok(next),
                None => self.add_whole(plan, caller, threads, offered),
            };
        };

        let (last, len) = (plan.last(), plan.last().region.0[axis].len);
        let cut = Cut::new(axis, len, device.rows(&plan, axis, tile, threads), threads);
        let first = self.plan(&last.node, &last.region.part(axis, cut.range(0)))?;
        if let Some(next) = offered.offer(self.repeated_stage(&plan, &first, cut.count(), tile)) {
            self.can_economise = true;
            return Ok(next);
        }
        if device.prefers_whole(&plan, &first, &self.buffers) {
            return self.add_whole(plan, caller, threads, offered);
        }
        let (cut, first) = self.cut_at_chunks(&plan, &cut, threads)?.unwrap_or((cut, first));
        self.add_tiles(&plan, caller, cut, threads, first).map(Next::Done)
    }

    /// A tile for each chunk that `plan` reads, and the plan of the longest, if that needs no room in a cache.
    ///
    /// `plan` copies its chunks together, so the `usual` tiles are sized for that copy. But a tile that lies within one
    /// chunk reads it in place, and each is planned by itself, which takes as long as adding up so small a tile.
    fn cut_at_chunks(&self, plan: &Plan, usual: &Cut, threads: usize) -> Result<Option<(Cut, Plan)>> {
        let Stage { node, region, .. } = plan.last();
        let (axis, span) = (usual.axis, region.0[usual.axis]);
        let has_chunks =
            self.limits.chunks_are_read && self.cx.device.is_host() && plan.reads().next().is_some();
        let Some(chunks) = node.boundaries(axis).filter(|_| has_chunks && span.step == 1) else {
            return Ok(None);
        };
        let next =
            |&end: &usize| (end < span.len).then(|| span.len.min(chunks.end(span.start + end) - span.start));
        let ends: Vec<_> = std::iter::successors(next(&0), next).take(usual.count()).collect();
        if !(2 * threads..usual.count()).contains(&ends.len()) {
            return Ok(None);
        }
        let cut = Cut::at(axis, ends);
        let longest = (0..cut.count()).map(|tile| cut.range(tile)).max_by_key(Range::len).unwrap_or_default();
        let tile = self.plan(node, &region.part(axis, longest))?;
        let is_in_place = tile.reads().next().is_none() && self.cx.device.accepts(&tile, &self.buffers);
        Ok(is_in_place.then_some((cut, tile)))
    }

    /// The last stage before the result of `plan` that is worth materialising, because it has more than `tile` work and
    /// `part`, one of `count`, does far more than its share of that.
    pub(super) fn repeated_stage<'p>(
        &self,
        plan: &'p Plan,
        part: &Plan,
        count: usize,
        tile: usize,
    ) -> Option<&'p Stage> {
        let is_repeated = repeated_by(part, count);
        // Without room, a stage that needs whole lines is refused rather than repeated without end.
        let is_affordable = |stage: &Stage| stage.bytes() <= self.room() || stage.unit_bytes().is_some();
        let mut earlier = plan.stages.iter().rev().skip(1);
        earlier.find(|stage| stage.work() > tile && is_repeated(stage) && is_affordable(stage))
    }

    /// The buffer that the last stage of `plan` would write over, if it could do that in place.
    fn overwritten(&self, plan: &Plan) -> Option<BufferId> {
        let last = Some(plan.last()).filter(|last| self.cx.device.is_host() && overwrites(last))?;
        let base = last.operands[0].buffer_id().filter(|_| last.operands[0].layout.is_dense())?;
        let is_ours = self.buffers.owns(base) || !matches!(self.existing, Existing::Shared);
        (is_ours && self.buffers.len_of(base) == last.bytes()).then_some(base)
    }

    /// Has the elements that are written over `base` materialised first, since they may be computed from it.
    fn new_elements(&self, plan: &Plan, base: BufferId, offered: &Offered) -> Option<Next> {
        let last = plan.last();
        let computed = offered.offer(last.producers().map(|read| &plan.stages[read]));
        computed.or_else(|| {
            // As in `x[:5] = x[3:8]`.
            let (_, view) = last
                .operands
                .iter()
                .zip(last.node.inputs())
                .skip(1)
                .find(|(x, _)| x.buffer_id() == Some(base))?;
            let stage = Stage { node: view.clone(), region: Region::whole(view.shape()), ..last.clone() };
            offered.offer([&stage]).filter(|_| view.bytes() <= last.bytes() / 2)
        })
    }

    fn add_overwrite(&mut self, plan: Plan, base: BufferId) -> Result<Next> {
        let (output, reads) = (self.output(&plan, None, true)?, self.buffers_read(&plan)?);
        let written = plan.last().operands[1..]
            .iter()
            .map(|operand| operand.bytes())
            .fold(STAGE, usize::saturating_add);
        let program = self.cx.device.compile(plan, 1)?;
        let workspace = program.host_bytes();
        self.add_job(
            &output,
            Method::Overwrite { program, base, in_place: false },
            written,
            reads,
            workspace,
        );
        Ok(Next::Done(output))
    }

    pub(super) fn add_whole(
        &mut self,
        plan: Plan,
        caller: Option<usize>,
        threads: usize,
        offered: &Offered,
    ) -> Result<Next> {
        // A GPU gets the chunks that it needs from the host.
        if let Some(next) = offered.offer(plan.reads()).filter(|_| self.must_read(&plan)) {
            return Ok(next);
        }
        let (output, reads) = (self.output(&plan, caller, false)?, self.buffers_read(&plan)?);
        let work = plan.total_work();
        let program = self.cx.device.compile(plan, threads)?;
        let workspace = program.host_bytes();
        self.add_job(&output, Method::Whole { program, threads }, work, reads, workspace);
        Ok(Next::Done(output))
    }

    /// Adds a job as a step of its own, or to the last step if that has the same tiles and both are reductions.
    pub(super) fn add_job(
        &mut self,
        output: &Output,
        method: Method,
        work: usize,
        mut reads: Vec<BufferId>,
        workspace: usize,
    ) {
        self.declare(output);
        self.work = self.work.saturating_add(work);
        let job = Job { output: output.clone(), method, work };
        if let Some(step) = self.steps.last_mut()
            && let Action::Compute(jobs) = &mut step.action
            && jobs.len() < MOST_TOGETHER
            && self.fetches.is_empty()
            && self.cx.device.is_host()
            && jobs.iter().all(|other| {
                go_together(other, &job) && other.output.target.buffer().is_none_or(|id| !reads.contains(&id))
            })
        {
            jobs.push(job);
            step.reads.append(&mut reads);
            step.workspace = step.workspace.saturating_add(workspace);
            return;
        }
        self.push(Action::Compute(vec![job]), reads, workspace);
    }
}

/// Whether two jobs are reductions with the same tiles, as the sum and the count of a mean are.
fn go_together(a: &Job, b: &Job) -> bool {
    let (Method::Tiles(ours), Method::Tiles(theirs)) = (&a.method, &b.method) else { return false };
    let reduces = |job: &Job| matches!(job.output.node.primitive(), Primitive::Reduce { .. });
    (ours.cut.count(), ours.threads, ours.are_parts) == (theirs.cut.count(), theirs.threads, theirs.are_parts)
        && a.output.region.shape() == b.output.region.shape()
        && reduces(a)
        && reduces(b)
}

/// The stages that the last one reads, and that have a stage of more than `tile` work behind them.
pub(super) fn heavy_operands(plan: &Plan, tile: usize) -> impl Iterator<Item = &Stage> {
    let mut is_heavy = Vec::with_capacity(plan.stages.len());
    for stage in &plan.stages {
        is_heavy.push(stage.work() > tile || stage.producers().any(|read| is_heavy[read]));
    }
    plan.last().producers().filter(move |&read| is_heavy[read]).map(|read| &plan.stages[read])
}
