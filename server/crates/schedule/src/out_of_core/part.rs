//! The parts that the outputs of an out-of-core step are cut into.

use arrayd_graph::{Grouping, Order, Primitive, Reducer, Region, Span, Value, View};
use arrayd_tensor::Result;

use crate::chunk_set::ChunkSet;
use crate::plan::{Plan, Stage};
use crate::planner::Planner;

/// The rows of a reduction that lie in one chunk are computed apart from the next chunk's if they have this many
/// bytes. They can then be read where they lie.
const LARGE_STEP: usize = 1 << 20;

/// A tile that needs up to this many chunks reads long runs of them.
const CHUNKS_IN_TILE: usize = 4;

/// A part of an output. If the output is a reduction that adds its rows in turn, and so can stop after any of them,
/// it is a part of that reduction's input. A grouped reduction can stop too, and its part is a node of its own that takes
/// in only some rows.
#[derive(Clone, Debug)]
pub struct Part {
    /// The number of its output.
    pub output: usize,
    node: Value,
    region: Region,
    reduction: Option<Reduction>,
}

#[derive(Clone, Copy, Debug)]
struct Reduction {
    reducer: Reducer,
    axis: usize,
    block: usize,
}

/// The index in `span` at which to halve it along `axis` of `node`.
fn middle(node: &Value, axis: usize, span: Span) -> usize {
    let position = span.at(span.len / 2);
    let edges =
        node.boundaries(axis).into_iter().flat_map(|known| [known.start(position), known.end(position)]);
    let edges = edges.map(|edge| span.count_below(edge)).filter(|at| (1..span.len).contains(at));
    edges.min_by_key(|at| at.abs_diff(span.len / 2)).unwrap_or(span.len / 2)
}

impl Part {
    /// All of the output with this number, which is `region` of `node`.
    pub fn whole(output: usize, node: &Value, region: &Region) -> Self {
        let &Primitive::Reduce { reducer, axis, block, order: Order::InTurn } = node.primitive() else {
            return Self { output, node: node.clone(), region: region.clone(), reduction: None };
        };
        let (input, blocks) = (&node.inputs()[0], region.0[axis]);
        let rows = blocks.start * block..input.shape()[axis].min((blocks.last() + 1) * block);
        let reduction = Some(Reduction { reducer, axis, block });
        Self { output, node: input.clone(), region: region.with(axis, rows.into()), reduction }
    }

    pub(super) fn plan(&self, planner: Planner<'_>) -> Result<Plan> {
        planner.plan(&self.node, &self.region)
    }

    pub(crate) fn chunks(&self, planner: Planner<'_>) -> Result<ChunkSet> {
        Ok(ChunkSet::of(self.plan(planner)?.reads()))
    }

    /// Whether `stage`, the last of its plan, is the part itself and not something that it is made from.
    pub(super) fn is(&self, stage: &Stage) -> bool {
        self.reduction.is_none() && self.node.id() == stage.node.id()
    }

    /// Whether its tiles each need only a few of the `count` chunks of its task. Those of a sum over the first axis of
    /// a stack of frames need a strip of every frame.
    pub(super) fn follows_chunks(&self, count: usize) -> bool {
        let Some(axis) = self.region.outer_axis() else { return false };
        let Some(chunks) = self.node.boundaries(axis) else { return false };
        let block =
            self.reduction.filter(|reduction| reduction.axis == axis).map_or(1, |reduction| reduction.block);
        self.region.0[axis].len.div_ceil(chunks.chunk_len().max(block)) >= count.div_ceil(CHUNKS_IN_TILE)
    }

    /// Its halves along each axis that has any, with the reduced axis last. Each cut is at the chunk boundary nearest
    /// the middle, where that is known: with chunks of 100 rows, rows 30..470 become 30..200 and 200..470.
    pub(super) fn halves(&self) -> impl Iterator<Item = [Self; 2]> {
        let reduced = self.reduction.map(|reduction| reduction.axis);
        // The words of a group are computed together.
        let rank = self.node.rank() - usize::from(self.grouping().is_some());
        let axes = (0..rank).filter(move |&axis| Some(axis) != reduced).chain(reduced);
        let cuts = axes.filter(|&axis| self.region.0[axis].len > 1);
        let cuts = cuts.map(|axis| self.cut(axis, middle(&self.node, axis, self.region.0[axis])));
        cuts.chain(std::iter::once_with(|| self.halves_of_rows()).flatten())
    }

    fn grouping(&self) -> Option<&Grouping> {
        let Primitive::Group(grouping) = self.node.primitive() else { return None };
        self.reduction.is_none().then_some(grouping)
    }

    /// If it is a grouped reduction: the same of its first rows, and then of the others, which resumes that.
    fn halves_of_rows(&self) -> Option<[Self; 2]> {
        let grouping = self.grouping()?;
        let [x, labels] = self.node.inputs() else { return None };
        let runs = grouping.runs(x, self.region.0[grouping.axis]);
        let rows = Some(runs.first()?.start..runs.last()?.end).filter(|rows| rows.len() > 1)?;
        let cut = rows.start + middle(x, grouping.axis, rows.clone().into());
        Some([(rows.start..cut, grouping.resumes), (cut..rows.end, true)].map(|(rows, resumes)| {
            let mut half = grouping.clone();
            (half.rows, half.resumes) = (rows, resumes);
            let node = self.node.derive(Primitive::Group(half), &[x, labels], self.node.shape().into());
            Self { node, ..self.clone() }
        }))
    }

    fn cut(&self, axis: usize, at: usize) -> [Self; 2] {
        [0..at, at..self.region.0[axis].len]
            .map(|part| Self { region: self.region.part(axis, part), ..self.clone() })
    }

    /// The part in rounds, each of which either [resumes](Self::resumes) one block of a reduction or begins its own.
    pub fn rounds(self) -> impl Iterator<Item = Self> {
        let mut left = Some(self);
        std::iter::from_fn(move || {
            let part = left.take()?;
            let Some(at) = part.first_round() else { return Some(part) };
            let [round, rest] = part.cut(part.reduction?.axis, at);
            left = Some(rest);
            Some(round)
        })
    }

    /// The number of rows in its first round, unless that is all of them.
    fn first_round(&self) -> Option<usize> {
        let Reduction { axis, block, .. } = self.reduction?;
        let Span { start, len, .. } = self.region.0[axis];
        let row_bytes = self.region.size() / len * self.node.dtype().size();
        let boundaries = self
            .node
            .boundaries(axis)
            .filter(|known| known.chunk_len().saturating_mul(row_bytes) >= LARGE_STEP);
        let ends =
            [self.resumes().then(|| block - start % block), boundaries.map(|known| known.end(start) - start)];
        ends.into_iter().flatten().min().filter(|&rows| rows < len)
    }

    /// Whether it goes on from totals that earlier rows have left in its [`target`](Self::target).
    pub fn resumes(&self) -> bool {
        self.grouping().is_some_and(|grouping| grouping.resumes)
            || self
                .reduction
                .is_some_and(|Reduction { axis, block, .. }| !self.region.0[axis].start.is_multiple_of(block))
    }

    /// The part of its output's region that it writes.
    pub fn target(&self) -> Region {
        let Some(Reduction { axis, block, .. }) = self.reduction else { return self.region.clone() };
        let rows = self.region.0[axis];
        self.region.with(axis, Span::between(rows.start / block, rows.last() / block, 1))
    }

    /// The node and the region that give the elements of one [round](Self::rounds)'s target, when they are written to
    /// memory that holds the target so far.
    pub fn lowered(&self) -> (Value, Region) {
        let Some(Reduction { reducer, axis, block }) = self.reduction else {
            return (self.node.clone(), self.region.clone());
        };
        let rows =
            self.node.derive(Primitive::View(View::of(&self.region)), &[&self.node], self.region.shape());
        let order = if self.resumes() { Order::Resumed } else { Order::InTurn };
        let totals =
            rows.derive(Primitive::Reduce { reducer, axis, block, order }, &[&rows], self.target().shape());
        let region = Region::whole(totals.shape());
        (totals, region)
    }
}
