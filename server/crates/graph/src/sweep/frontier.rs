//! Finds the stages of a plan that are worth computing first, because the rest then reads no chunks through them.

use super::Goal;
use crate::{Needs, Operand, Plan, Primitive, Stage};

/// A stage is a funnel if it is this many times smaller than the chunks behind it.
const FUNNEL: usize = 8;

/// A plan, with the bytes of the chunks that each stage depends on.
pub(super) struct Frontier<'p, 'g> {
    stages: &'p [Stage<'g>],
    behind: Vec<usize>,
}

impl<'p, 'g> Frontier<'p, 'g> {
    pub fn new(plan: &'p Plan<'g>) -> Self {
        let (all, mut behind) = (Needs::of(plan.reads()).bytes(), Vec::<usize>::new());
        for stage in &plan.stages {
            let reads = stage.operands.iter().filter_map(Operand::stage).map(|read| behind[read]);
            behind.push(reads.fold(Needs::of([stage]).bytes(), usize::saturating_add).min(all));
        }
        Self { stages: &plan.stages, behind }
    }

    pub fn is_funnel(&self, at: usize) -> bool {
        self.stages[at].bytes() <= self.behind[at] / FUNNEL
    }

    /// Adds to `goals` the stages nearest the result that are `wanted`, as far as they fit the `room`.
    ///
    /// The last stage is left out if it is `own`. A run of small stages that leads to the result is passed
    /// over for the funnels beneath it, of up to `small` bytes, which are closer to the chunks.
    pub fn choose(
        &self,
        own: bool,
        small: usize,
        room: &mut usize,
        goals: &mut Vec<Goal<'g>>,
        wanted: impl Fn(usize) -> bool,
    ) {
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        enum Reached {
            Not,
            FromTheResult,
            FromALargeStage,
        }
        let last = self.stages.len() - 1;
        let mut reached = vec![Reached::Not; last + 1];
        reached[last] = Reached::FromTheResult;
        for (at, stage) in self.stages.iter().enumerate().rev() {
            if reached[at] == Reached::Not || self.behind[at] == 0 {
                continue;
            }
            let reads =
                || stage.operands.iter().filter_map(Operand::stage).filter(|&read| self.behind[read] > 0);
            // The planner looks through these, and would not find them computed.
            let is_transparent = matches!(stage.node.primitive, Primitive::View(_) | Primitive::Variable);
            let is_passed = (own && at == last)
                || is_transparent
                || (reached[at] == Reached::FromTheResult
                    && stage.bytes() <= small
                    && reads().next().is_some()
                    && reads()
                        .all(|read| self.is_funnel(read) && self.stages[read].bytes() <= small.min(*room)));
            if !is_passed
                && goals.iter().any(|goal| goal.node.id == stage.node.id && goal.region.covers(&stage.region))
            {
                continue;
            }
            if !is_passed && stage.bytes() <= *room && wanted(at) {
                *room -= stage.bytes();
                goals.push(Goal::of(stage));
                continue;
            }
            let next = if is_passed { reached[at] } else { Reached::FromALargeStage };
            reads().for_each(|read| reached[read] = reached[read].max(next));
        }
    }
}
