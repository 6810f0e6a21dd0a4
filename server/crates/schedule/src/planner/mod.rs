//! Makes plans, by pushing a region of a result down to the sources and fusing the maps on the way.

mod demand;
mod fuse;
mod push_down;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrayd_graph::{Region, Value};
use arrayd_tensor::{Cancel, Result};

pub use self::demand::Recomputes;
pub(crate) use self::push_down::positions;
use crate::buffers::Buffers;
use crate::plan::{Plan, Stage};

/// Plans regions, given what is materialised already.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    /// Planning stops at these.
    pub buffers: &'a Buffers<'a>,
    /// Planning fails soon after this is cancelled.
    pub cancel: &'a Cancel,
    /// Whether a map that is read at a few offsets is computed for each of them, so that it can be fused.
    pub recomputes: Recomputes,
    /// Counts the stages that are planned.
    pub planned: &'a AtomicUsize,
}

impl Planner<'_> {
    /// Plans a non-empty `region` of `node`.
    pub fn plan(self, node: &Value, region: &Region) -> Result<Plan> {
        Ok(self.plan_all(&[(node, region.clone())], |_| false)?.0)
    }

    /// Plans several regions together, so that what they share is planned once. Returns the index of each one's
    /// stage too. A map for which `stays` is true is not fused into its readers.
    pub fn plan_all(
        self,
        roots: &[(&Value, Region)],
        stays: impl Fn(&Stage) -> bool,
    ) -> Result<(Plan, Vec<usize>)> {
        let Plan { stages, branches } = demand::walk(self.buffers, self.cancel, self.recomputes, roots)?;
        self.planned.fetch_add(stages.len(), Relaxed);
        let (stages, roots) = fuse::fuse(stages, roots.len(), stays);
        Ok((Plan { stages, branches }, roots))
    }

    /// The plan of a region before any copy is skipped or any map is fused, with readers first.
    pub(crate) fn unfused(self, node: &Value, region: &Region) -> Result<Plan> {
        demand::walk(self.buffers, self.cancel, self.recomputes, &[(node, region.clone())])
    }

    /// The id of each node that computing `roots` goes through, with a number of its elements, once for each region.
    pub(crate) fn sizes(self, roots: &[(&Value, Region)]) -> Result<Vec<(usize, usize)>> {
        let plan = demand::walk(self.buffers, self.cancel, self.recomputes, roots)?;
        Ok(plan.stages[roots.len()..].iter().map(|stage| (stage.node.id(), stage.region.size())).collect())
    }
}
