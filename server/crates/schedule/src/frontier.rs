//! Finds the stages of a plan that are worth computing first, because the rest then reads no chunks through them.

use arrayd_graph::{Region, Value};

use crate::chunk_set::ChunkSet;
use crate::cost::REDUCING_CHUNKS;
use crate::plan::{Kernel, Plan, Stage};

/// A plan, with the bytes of the chunks that each stage depends on.
pub(crate) struct Frontier<'p> {
    stages: &'p [Stage],
    behind: Vec<usize>,
}

impl<'p> Frontier<'p> {
    pub fn new(plan: &'p Plan) -> Self {
        let all = ChunkSet::of(plan.reads()).bytes();
        let mut behind = Vec::<usize>::with_capacity(plan.stages.len());
        for stage in &plan.stages {
            let own = ChunkSet::of([stage]).bytes();
            behind.push(stage.producers().map(|read| behind[read]).fold(own, usize::saturating_add).min(all));
        }
        Self { stages: &plan.stages, behind }
    }

    /// Whether the stage at this index depends on chunks.
    pub fn reads_chunks(&self, at: usize) -> bool {
        self.behind[at] > 0
    }

    /// Whether it is far smaller than those chunks.
    pub fn is_reducing(&self, at: usize) -> bool {
        self.stages[at].bytes() <= self.behind[at] / REDUCING_CHUNKS
    }

    /// The stages nearest the result that depend on chunks and are `wanted`, as far as they fit the `room`, which is
    /// reduced by their size. A stage that `is_chosen` already is neither returned nor looked behind.
    ///
    /// The last stage is left out if it `is_own`. Stages of up to `small` bytes that lead to the result are passed
    /// over for the small reducing stages behind them: for `sum(x) / n`, it is the partial sums that can be cut.
    pub fn choose(
        &self,
        is_own: bool,
        small: usize,
        room: &mut usize,
        is_chosen: impl Fn(&Stage) -> bool,
        wanted: impl Fn(usize) -> bool,
    ) -> Vec<&'p Stage> {
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        enum Reached {
            Not,
            FromTheResult,
            FromALargeStage,
        }
        let last = self.stages.len() - 1;
        let mut reached = vec![Reached::Not; last + 1];
        reached[last] = Reached::FromTheResult;
        let mut chosen = Vec::new();
        for (at, stage) in self.stages.iter().enumerate().rev() {
            if reached[at] == Reached::Not || !self.reads_chunks(at) {
                continue;
            }
            let reads = || stage.producers().filter(|&read| self.reads_chunks(read));
            let is_small =
                |read: usize| self.is_reducing(read) && self.stages[read].bytes() <= small.min(*room);
            let leads_to_result = reached[at] == Reached::FromTheResult && stage.bytes() <= small;
            let is_passed = (is_own && at == last)
                || (leads_to_result && reads().next().is_some() && reads().all(is_small));
            if !is_passed && is_chosen(stage) {
                continue;
            }
            if !is_passed && stage.bytes() <= *room && wanted(at) {
                *room -= stage.bytes();
                chosen.push(stage);
                continue;
            }
            let next = if is_passed { reached[at] } else { Reached::FromALargeStage };
            reads().for_each(|read| reached[read] = reached[read].max(next));
        }
        chosen
    }
}

/// The ids of the nodes among `regions` that `plan` computes from another of them, which comes from a reduction.
pub(crate) fn computed_from_totals(plan: &Plan, regions: &[(Value, Region)]) -> Vec<usize> {
    let (mut has_totals, mut needs_totals) = (Vec::<bool>::new(), Vec::<bool>::new());
    let mut ids = Vec::new();
    for stage in &plan.stages {
        let id = stage.node.id();
        let is_listed = regions.iter().any(|(node, region)| node.id() == id && region.covers(&stage.region));
        let reduces = matches!(stage.kernel, Kernel::Reduce { .. } | Kernel::Group { .. })
            || stage.producers().any(|read| has_totals[read]);
        // A stage may only copy a part of its own node.
        let reads_listed =
            stage.producers().any(|read| needs_totals[read] && plan.stages[read].node.id() != id);
        ids.extend((is_listed && reads_listed).then_some(id));
        has_totals.push(reduces);
        needs_totals.push(reads_listed || (is_listed && reduces));
    }
    ids
}
