//! Walks a graph from a result back to its sources, finding which regions of each node are needed.
//!
//! Nodes are visited in falling order of id, so all of a node's readers are known before it is
//! planned, and nothing recurses.

use std::collections::BTreeMap;

use arrayd_tensor::Layout;

use super::push_down::{push_down, scattered_rows, widen};
use super::{Cache, Kernel, Operand, Place, Stage};
use crate::primitive::Primitive;
use crate::view::View;
use crate::{Node, Region};

/// A stage's need for a view of a node.
struct Demand {
    stage: usize,
    operand: usize,
    view: View,
    footprint: Region,
}

pub(super) struct Planner<'g, 'c> {
    cache: &'c dyn Cache,
    /// Each stage comes before those that it reads.
    stages: Vec<Stage<'g>>,
    pending: BTreeMap<usize, (&'g Node, Vec<Demand>)>,
}

impl<'g, 'c> Planner<'g, 'c> {
    pub fn new(cache: &'c dyn Cache) -> Self {
        Self { cache, stages: Vec::new(), pending: BTreeMap::new() }
    }

    /// Adds a stage that reads these views.
    pub fn add(
        &mut self,
        node: &'g Node,
        region: Region,
        kernel: Kernel,
        reads: impl IntoIterator<Item = (&'g Node, View)>,
    ) {
        let stage = self.stages.len();
        let operands = (reads.into_iter().enumerate())
            .map(|(operand, (input, view))| self.read(stage, operand, input, view))
            .collect();
        self.stages.push(Stage { node, region, kernel, operands });
    }

    /// Plans everything that the stages so far read. Returns all stages, readers first.
    pub fn finish(mut self) -> Vec<Stage<'g>> {
        while let Some((_, (node, mut demands))) = self.pending.pop_last() {
            demands.sort_by(|a, b| a.footprint.cmp(&b.footprint));
            let mut rest = &demands[..];
            while !rest.is_empty() {
                let (count, region) = shared_region(node, rest);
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
                // A few distant rows of a long axis are assembled, as a stage of the view itself.
                if scattered_rows(input, &through).is_none()
                    || self.cache.find(input, &through.footprint()).is_some()
                {
                    (node, view) = (input, through);
                    continue;
                }
            }
            if let Primitive::Variable = node.primitive {
                node = &node.inputs[0];
                continue;
            }
            let footprint = view.footprint();
            if let Some((region, tensor)) = self.cache.find(node, &footprint) {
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

/// How many of the sorted `demands`, from the first, one stage should serve, and its region.
///
/// Demands share a stage when that is no more work than computing each alone. So a chain of
/// stencils such as `x[1:] - x[:-1]` computes each link once, while distant slices stay apart.
fn shared_region(node: &Node, demands: &[Demand]) -> (usize, Region) {
    let mut shared = demands[0].footprint.clone();
    for (count, Demand { footprint, .. }) in demands.iter().enumerate().skip(1) {
        let hull = widen(node, shared.hull(footprint));
        if hull.size() > shared.size().saturating_add(footprint.size()) {
            return (count, shared);
        }
        shared = hull;
    }
    (demands.len(), shared)
}
