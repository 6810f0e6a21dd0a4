//! Walks a graph from its results back to its sources, finding which regions of each node are needed.
//!
//! Nodes are visited in falling order of id, so all of a node's readers are known before it is planned, and nothing
//! recurses. Each node gets a bounded number of stages, so a walk takes time in proportion to the graph.

use std::collections::BTreeMap;

use arrayd_graph::{Axis, Node, Primitive, Region, Span, Value, View};
use arrayd_tensor::{Cancel, Layout, Result};
use smallvec::{SmallVec, smallvec};

use super::push_down::{Reads, is_sparse, narrow_extent, positions, push_down, widen};
use crate::buffers::{BufferId, Buffers};
use crate::cost::SMALL_READ;
use crate::plan::{Kernel, Operand, Place, Plan, Stage};

/// The separate regions that a node may have. Their number could double with each node, so a plan that has grown
/// large allows only a few.
const MOST_REGIONS: usize = 1024;
const FEW_REGIONS: usize = 4;
const LARGE_PLAN: usize = 4096;

/// Says whether a map is computed once for each of its footprints, given the first of them and their number.
pub type Recomputes = fn(&Node, &Region, usize) -> bool;

/// The most joins that one operand is followed through. Without a limit, each of n reads of an array that has been
/// appended to n times would go through them all.
const MOST_JOINS: usize = 16;

/// The number of nodes between two looks at the cancel token, which reads the clock.
const CHECK_EVERY: usize = 1024;

/// A stage's need for a view of a node.
struct Demand {
    stage: usize,
    operand: usize,
    view: View,
    footprint: Region,
}

struct Walk<'g, 'b> {
    buffers: &'b Buffers<'b>,
    /// Each stage comes before those that it reads.
    plan: Plan,
    pending: BTreeMap<usize, (&'g Value, Vec<Demand>)>,
}

/// A stage that copies each root, followed by the stages that those need, readers first.
pub(super) fn walk(
    buffers: &Buffers<'_>,
    cancel: &Cancel,
    recomputes: Recomputes,
    roots: &[(&Value, Region)],
) -> Result<Plan> {
    let plan = Plan { stages: Vec::new(), branches: Some(Vec::new()) };
    let mut walk = Walk { buffers, plan, pending: BTreeMap::new() };
    for (node, region) in roots {
        let copy = Kernel::Assemble(vec![Layout::dense(&region.shape())]);
        walk.add(node, region.clone(), copy, smallvec![(*node, View::of(region))]);
    }
    let mut visited = 0;
    while let Some((_, (node, mut demands))) = walk.pending.pop_last() {
        visited += 1;
        if visited % CHECK_EVERY == 0 {
            cancel.check()?;
        }
        demands.sort_by(|a, b| a.footprint.cmp(&b.footprint));
        let alike = || demands.chunk_by(|a, b| a.footprint == b.footprint);
        // Computing a map again saves a buffer only if maps alone read it.
        let is_recomputed = matches!(node.primitive(), Primitive::Map(_))
            && alike().count() > 1
            && demands.iter().all(|demand| matches!(walk.plan.stages[demand.stage].kernel, Kernel::Fused(_)))
            && recomputes(node, &demands[0].footprint, alike().count());
        let regions = if is_recomputed {
            alike().map(|alike| (alike.len(), alike[0].footprint.clone())).collect()
        } else {
            walk.regions(node, &demands)
        };
        let mut rest = &demands[..];
        for (count, region) in regions {
            let index = walk.plan.stages.len();
            for demand in &rest[..count] {
                let operand = &mut walk.plan.stages[demand.stage].operands[demand.operand];
                operand.place = Place::Stage(index);
                operand.layout = demand.view.within(&region);
            }
            walk.note_branches(node, &region);
            let (kernel, reads) = push_down(node, &region, buffers);
            walk.add(node, region, kernel, reads);
            rest = &rest[count..];
        }
    }
    Ok(walk.plan)
}

impl<'g> Walk<'g, '_> {
    /// Adds a stage that reads these views.
    fn add(&mut self, node: &Value, region: Region, mut kernel: Kernel, reads: Reads<'g>) {
        let stage = self.plan.stages.len();
        let mut operands: Vec<Operand> = Vec::with_capacity(reads.len());
        // Backwards, because a gather's indices say how much of a lazy table it needs.
        for (operand, (input, mut view)) in reads.into_iter().enumerate().rev() {
            if let (Kernel::Gather { axis, len, first }, [indices], None) =
                (&mut kernel, &operands[..], input.resident())
                && !self.is_materialised(input, &view)
            {
                self.plan.branches = None;
                let known = positions(indices, *len, self.buffers);
                if let Some(span) = known.and_then(|known| narrow_extent(known, input, *len)) {
                    *first = span.start;
                    view.start[*axis] = span.start;
                    view.axes[*axis] = Axis::new(span.len, *axis, 1);
                }
            }
            operands.push(self.read(stage, operand, input, view));
        }
        operands.reverse();
        self.plan.stages.push(Stage { node: node.clone(), region, kernel, operands });
    }

    /// Whether a buffer holds `view` of `node`, or of the node that it is a view of.
    fn is_materialised(&self, node: &Node, view: &View) -> bool {
        self.find(node, &view.footprint()).is_some()
            || matches!(node.primitive(), Primitive::View(inner)
                if self.find(&node.inputs()[0], &view.through(inner).footprint()).is_some())
    }

    /// A buffer that covers `footprint` of `node`, with the region of `node` that it holds. If `node` merges axes,
    /// that may be a buffer of its input with whole rows.
    fn find(&self, node: &Node, footprint: &Region) -> Option<(BufferId, Region)> {
        if let Some((id, region)) = self.buffers.find(node, footprint) {
            return Some((id, region.clone()));
        }
        let &Primitive::Merge { axis, count } = node.primitive() else { return None };
        let input = &node.inputs()[0];
        let inner = &input.shape()[axis + 1..axis + count];
        let row: usize = inner.iter().product();
        let span = footprint.0[axis];
        let mut rows = footprint.with(axis, Span::between(span.start / row, span.last() / row, 1));
        rows.0.insert_many(axis + 1, inner.iter().map(|&len| (0..len).into()));
        let (id, region) = self.buffers.find(input, &rows)?;
        let held = Some(region.0[axis]).filter(|held| held.step == 1)?;
        let mut region = region.clone();
        region.0.drain(axis + 1..axis + count);
        region.0[axis] = (held.start * row..(held.last() + 1) * row).into();
        Some((id, region))
    }

    /// The operand for a view of `node`. It is final if the elements are in memory, and is otherwise filled in when
    /// `node` gets its stages.
    fn read(&mut self, stage: usize, operand: usize, mut node: &'g Value, mut view: View) -> Operand {
        let dtype = node.dtype();
        let mut joins = 0;
        loop {
            if let Some(tensor) = node.resident() {
                return Operand {
                    place: Place::Source(node.clone()),
                    dtype,
                    layout: view.over(tensor.layout()),
                };
            }
            let footprint = view.footprint();
            if let Some((id, region)) = self.find(node, &footprint) {
                if region.0.iter().any(|span| span.step > 1) {
                    self.plan.branches = None;
                }
                let mut layout = view.within(&region);
                layout.offset += self.buffers.skipped(id);
                return Operand { place: Place::Buffer(id), dtype, layout };
            }
            if let Primitive::Variable = node.primitive() {
                node = &node.inputs()[0];
                continue;
            }
            if let Primitive::View(inner) = node.primitive() {
                let (input, through) = (&node.inputs()[0], view.through(inner));
                let is_copied_out = input.is_overwritten() && node.size() <= input.size() / SMALL_READ;
                let is_direct = !is_sparse(input, &through, self.buffers)
                    || self.find(input, &through.footprint()).is_some();
                if is_direct && !is_copied_out {
                    (node, view) = (input, through);
                    continue;
                }
            }
            // What lies within one part of a join is read from that part, without a copy.
            if let Primitive::Concat { axis, ends } = node.primitive() {
                let part = ends.partition_point(|&end| end <= footprint.0[*axis].start);
                if footprint.0[*axis].last() < ends[part] && joins < MOST_JOINS {
                    self.note_branches(node, &footprint);
                    joins += 1;
                    node = &node.inputs()[part];
                    view.start[*axis] -= ends[part] - node.shape()[*axis];
                    continue;
                }
            }
            let demand = Demand { stage, operand, view, footprint: widen(node, footprint, self.buffers) };
            self.pending.entry(node.id()).or_insert((node, Vec::new())).1.push(demand);
            return Operand { place: Place::Stage(usize::MAX), dtype, layout: Layout::dense(&[]) };
        }
    }

    /// Records which parts of a join or an update `region` lies in, or that its plan depends on data.
    fn note_branches(&mut self, node: &Node, region: &Region) {
        let Some(branches) = &mut self.plan.branches else { return };
        match node.primitive() {
            Primitive::Concat { axis, ends } => {
                let part = |position: usize| (node.id(), ends.partition_point(|&end| end <= position));
                branches.extend([part(region.0[*axis].start), part(region.0[*axis].last())]);
            }
            Primitive::Update(written) if written.0.iter().chain(&region.0).all(|span| span.step == 1) => {
                for (span, written) in region.0.iter().zip(&written.0) {
                    let side = |position: usize| {
                        usize::from(position >= written.start) + usize::from(position > written.last())
                    };
                    branches.extend([(node.id(), side(span.start)), (node.id(), side(span.last()))]);
                }
            }
            Primitive::Update(_)
            | Primitive::Compress { .. }
            | Primitive::Nonzero { .. }
            | Primitive::Group(_) => self.plan.branches = None,
            // The halo is cut short at the start of a line.
            Primitive::Moving(moving) => {
                branches.push((node.id(), region.0[moving.axis].start.min(moving.window - 1)))
            }
            // `add` sees to a gather from a lazy table, and the template to a merge.
            Primitive::Source(_)
            | Primitive::Read { .. }
            | Primitive::Variable
            | Primitive::Iota { .. }
            | Primitive::Window(_)
            | Primitive::View(_)
            | Primitive::Merge { .. }
            | Primitive::Map(_)
            | Primitive::Reduce { .. }
            | Primitive::Band { .. }
            | Primitive::Gather { .. }
            | Primitive::Scatter { .. }
            | Primitive::Scan { .. }
            | Primitive::Search { .. }
            | Primitive::MatMul
            | Primitive::Routine { .. }
            | Primitive::Pack
            | Primitive::Omit { .. } => {}
        }
    }

    /// The regions that serve the sorted `demands`, each with the number of those that it serves.
    ///
    /// Demands share a region when that is no more work than computing each alone. So a chain of stencils such as
    /// `x[1:] * x[:-1]` computes each link once, while distant slices stay apart.
    fn regions(&self, node: &Node, demands: &[Demand]) -> SmallVec<[(usize, Region); 1]> {
        let hull = |a: &Region, b: &Region| widen(node, a.hull(b), self.buffers);
        let mut regions = SmallVec::<[(usize, Region); 1]>::new();
        for Demand { footprint, .. } in demands {
            if let Some((count, shared)) = regions.last_mut() {
                let both = hull(shared, footprint);
                if both.size() <= shared.size().saturating_add(footprint.size()) {
                    *count += 1;
                    *shared = both;
                    continue;
                }
            }
            regions.push((1, footprint.clone()));
        }
        if regions.len() <= if self.plan.stages.len() < LARGE_PLAN { MOST_REGIONS } else { FEW_REGIONS } {
            return regions;
        }
        regions.into_iter().reduce(|a, b| (a.0 + b.0, hull(&a.1, &b.1))).into_iter().collect()
    }
}
