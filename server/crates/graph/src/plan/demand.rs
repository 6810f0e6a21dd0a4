//! Walks a graph from a result back to its sources, finding which regions of each node are needed.
//!
//! Nodes are visited in falling order of id, so all of a node's readers are known before it is
//! planned, and nothing recurses.

use std::collections::BTreeMap;

use arrayd_tensor::{Layout, Tensor};
use smallvec::SmallVec;

use super::push_down::{is_sparse, narrow_extent, push_down, widen};
use super::{Cache, Kernel, Operand, Place, Stage};
use crate::primitive::Primitive;
use crate::view::{Axis, View};
use crate::{Node, Region, Span};

/// The separate regions that a node may have, which are fewer once the plan is large.
const MOST_REGIONS: usize = 1024;
const FEW_REGIONS: usize = 4;
const LARGE_PLAN: usize = 4096;

/// Whether a map is computed once for each of its footprints, given the first of them and their number.
type Repeats = fn(&Node, &Region, usize) -> bool;

/// A stage's need for a view of a node.
struct Demand {
    stage: usize,
    operand: usize,
    view: View,
    footprint: Region,
}

pub(super) struct Planner<'g, 'c> {
    cache: &'c dyn Cache,
    /// Whether a map with a few footprints is computed for each.
    repeats: Repeats,
    /// Each stage comes before those that it reads.
    stages: Vec<Stage<'g>>,
    pending: BTreeMap<usize, (&'g Node, Vec<Demand>)>,
}

impl<'g, 'c> Planner<'g, 'c> {
    pub fn new(cache: &'c dyn Cache, repeats: Repeats) -> Self {
        Self { cache, repeats, stages: Vec::new(), pending: BTreeMap::new() }
    }

    /// Adds a stage that reads these views.
    pub fn add(
        &mut self,
        node: &'g Node,
        region: Region,
        mut kernel: Kernel,
        reads: impl IntoIterator<Item = (&'g Node, View), IntoIter: DoubleEndedIterator + ExactSizeIterator>,
    ) {
        let stage = self.stages.len();
        let mut operands: Vec<Operand<'g>> = Vec::new();
        // Backwards, because a gather's indices say how much of a lazy table it needs.
        for (operand, (input, mut view)) in reads.into_iter().enumerate().rev() {
            if let (Kernel::Gather { axis, len, first }, [indices], None) =
                (&mut kernel, &operands[..], &input.resident)
                && self.cache.find(input, &view.footprint()).is_none()
                && let Some(span) = narrow_extent(indices, input, *len)
            {
                (*first, view.start[*axis], view.axes[*axis]) =
                    (span.start, span.start, Axis::new(span.len, *axis, 1));
            }
            operands.push(self.read(stage, operand, input, view));
        }
        operands.reverse();
        self.stages.push(Stage { node, region, kernel, operands });
    }

    /// Plans everything that the stages so far read. Returns all stages, readers first.
    pub fn finish(mut self) -> Vec<Stage<'g>> {
        while let Some((_, (node, mut demands))) = self.pending.pop_last() {
            demands.sort_by(|a, b| a.footprint.cmp(&b.footprint));
            let limit = if self.stages.len() < LARGE_PLAN { MOST_REGIONS } else { FEW_REGIONS };
            let mut rest = &demands[..];
            let alike = || demands.chunk_by(|a, b| a.footprint == b.footprint);
            let regions = match node.primitive {
                Primitive::Map(_) if self.repeats(node, &demands, alike().count()) => {
                    alike().map(|alike| (alike.len(), alike[0].footprint.clone())).collect()
                }
                _ => regions(node, &demands, limit),
            };
            for (count, region) in regions {
                for demand in &rest[..count] {
                    let place = Place::Stage(self.stages.len());
                    let operand = &mut self.stages[demand.stage].operands[demand.operand];
                    (operand.place, operand.layout) = (place, demand.view.within(&region));
                }
                let (kernel, reads) = push_down(node, &region);
                self.add(node, region, kernel, reads);
                rest = &rest[count..];
            }
        }
        self.stages
    }

    /// Whether a map is computed for each of its `count` footprints. That saves a buffer only if maps alone read it.
    fn repeats(&self, node: &Node, demands: &[Demand], count: usize) -> bool {
        count > 1
            && demands.iter().all(|demand| matches!(self.stages[demand.stage].kernel, Kernel::Fused(_)))
            && (self.repeats)(node, &demands[0].footprint, count)
    }

    /// If `node` merges the axes of a chunk that is at hand and holds the `footprint`, that chunk as a region of it.
    fn merged(&self, node: &Node, footprint: &Region) -> Option<(Region, Tensor)> {
        let Primitive::Merge { axis, count } = node.primitive else { return None };
        let input = Some(&node.inputs[0]).filter(|input| input.chunked().is_some())?;
        let inner = &input.shape[axis + 1..axis + count];
        let (row, span) = (inner.iter().product::<usize>(), footprint.0[axis]);
        let mut rows = footprint.with(axis, Span::between(span.start / row, span.last() / row, 1));
        rows.0.insert_many(axis + 1, inner.iter().map(|&len| (0..len).into()));
        let (mut region, tensor) = self.cache.find(input, &rows)?;
        let found = Some(region.0[axis]).filter(|found| found.step == 1)?;
        region.0.drain(axis + 1..axis + count);
        region.0[axis] = (found.start * row..(found.last() + 1) * row).into();
        Some((region, tensor))
    }

    /// The operand for a view of `node`: final if it is in memory, else to be filled in.
    fn read(&mut self, stage: usize, operand: usize, mut node: &'g Node, mut view: View) -> Operand<'g> {
        let dtype = node.dtype;
        loop {
            if let Some(tensor) = &node.resident {
                let place = Place::Memory(tensor.buffer().clone(), node);
                return Operand { place, dtype, layout: view.over(tensor.layout()) };
            }
            if let Primitive::View(inner) = &node.primitive {
                let (input, through) = (&*node.inputs[0], view.through(inner));
                if !is_sparse(input, &through) || self.cache.find(input, &through.footprint()).is_some() {
                    (node, view) = (input, through);
                    continue;
                }
            }
            if let Primitive::Variable = node.primitive {
                node = &node.inputs[0];
                continue;
            }
            let footprint = view.footprint();
            if let Some((region, tensor)) =
                self.cache.find(node, &footprint).or_else(|| self.merged(node, &footprint))
            {
                let place = Place::Memory(tensor.buffer().clone(), node);
                return Operand { place, dtype, layout: view.within(&region) };
            }
            // What lies within one part of a join is read from that part, without a copy.
            if let Primitive::Concat { axis, ends } = &node.primitive {
                let part = ends.partition_point(|&end| end <= footprint.0[*axis].start);
                if footprint.0[*axis].last() < ends[part] {
                    node = &node.inputs[part];
                    view.start[*axis] -= ends[part] - node.shape[*axis];
                    continue;
                }
            }
            let demand = Demand { stage, operand, view, footprint: widen(node, footprint) };
            self.pending.entry(node.id).or_insert((node, Vec::new())).1.push(demand);
            return Operand { place: Place::Stage(usize::MAX), dtype, layout: Layout::dense(&[]) };
        }
    }
}

/// The regions that serve the sorted `demands`, each with the number of those that it serves.
///
/// Demands share a region when that is no more work than computing each alone. So a chain of
/// stencils such as `x[1:] * x[:-1]` computes each link once, while distant slices stay apart. But
/// their number could double with each node, so past `limit` they all share one.
fn regions(node: &Node, demands: &[Demand], limit: usize) -> SmallVec<[(usize, Region); 1]> {
    let mut regions = SmallVec::<[(usize, Region); 1]>::new();
    for Demand { footprint, .. } in demands {
        if let Some((count, shared)) = regions.last_mut() {
            let hull = widen(node, shared.hull(footprint));
            if hull.size() <= shared.size().saturating_add(footprint.size()) {
                (*count, *shared) = (*count + 1, hull);
                continue;
            }
        }
        regions.push((1, footprint.clone()));
    }
    if regions.len() <= limit {
        return regions;
    }
    regions.into_iter().reduce(|a, b| (a.0 + b.0, widen(node, a.1.hull(&b.1)))).into_iter().collect()
}
