//! What a sweep computes, and the parts that it is cut into.

use arrayd_tensor::Layout;
use smallvec::smallvec;

use crate::view::View;
use crate::{Cache, Kernel, Needs, Node, Order, Plan, Primitive, Region, Span, Stage, Value};

/// The nodes that resume a reduction belong to no graph, and take their ids from here.
const SPARE_IDS: usize = usize::MAX / 2;

/// The bytes of rows that are worth a step of their own.
const LARGE_STEP: usize = 1 << 20;

/// A region that is to be computed into a buffer of its own.
#[derive(Clone, Debug)]
pub struct Goal<'g> {
    /// The node.
    pub node: &'g Node,
    /// The part of it.
    pub region: Region,
    /// Whether it is a reduction that takes its rows in turn, and so can stop after any of them.
    resumable: bool,
}

impl<'g> Goal<'g> {
    /// What a stage writes.
    pub fn of(stage: &Stage<'g>) -> Self {
        let resumable = matches!(stage.kernel, Kernel::Reduce { order: Order::InTurn, .. });
        Self { node: stage.node, region: stage.region.clone(), resumable }
    }

    /// The size of its buffer.
    pub fn bytes(&self) -> usize {
        self.region.size().saturating_mul(self.node.dtype.size())
    }

    /// Where a part of its region lies in its buffer.
    pub fn place(&self, part: &Region) -> Layout {
        View::of(part).within(&self.region)
    }

    /// All of it, as a piece of the goal with this number.
    pub fn piece(&self, goal: usize) -> Piece<'g> {
        let (node, region) = (self.node, self.region.clone());
        let Primitive::Reduce { axis, block, .. } = node.primitive else {
            return Piece { goal, node, region, fold: None };
        };
        if !self.resumable {
            return Piece { goal, node, region, fold: None };
        }
        let (input, blocks) = (&*node.inputs[0], region.0[axis]);
        let rows = blocks.start * block..input.shape[axis].min((blocks.last() + 1) * block);
        Piece {
            goal,
            node: input,
            region: region.with(axis, rows.into()),
            fold: Some(Fold { node, axis, block }),
        }
    }
}

/// A part of a goal. Of a resumable reduction, it is a part of the input.
#[derive(Clone, Debug)]
pub struct Piece<'g> {
    /// The number of its goal.
    pub goal: usize,
    node: &'g Node,
    region: Region,
    fold: Option<Fold<'g>>,
}

/// The reduction that a piece is rows of.
#[derive(Clone, Copy, Debug)]
struct Fold<'g> {
    node: &'g Node,
    axis: usize,
    block: usize,
}

impl<'g> Piece<'g> {
    pub(super) fn plan(&self, cache: &dyn Cache) -> Plan<'g> {
        Plan::new(self.node, &self.region, cache)
    }

    pub(super) fn needs(&self, cache: &dyn Cache) -> Needs<'g> {
        Needs::for_region(self.node, &self.region, cache)
    }

    /// Whether `stage`, the last of its plan, is the piece itself and not something that it is made from.
    pub(super) fn is(&self, stage: &Stage<'_>) -> bool {
        self.fold.is_none() && self.node.id == stage.node.id
    }

    /// Its halves along each axis that has any, the best to cut first. They part at the edge of a chunk
    /// where that is known.
    pub(super) fn halves(&self) -> impl Iterator<Item = [Self; 2]> {
        let folded = self.fold.map(|fold| fold.axis);
        let axes = (0..self.node.rank()).filter(move |&axis| Some(axis) != folded).chain(folded);
        axes.filter(|&axis| self.region.0[axis].len > 1).map(|axis| {
            let span = self.region.0[axis];
            let middle = span.at(span.len / 2);
            let edges =
                self.node.beat(axis).into_iter().flat_map(|beat| [beat.start(middle), beat.end(middle)]);
            let edges = edges.map(|edge| span.count_below(edge)).filter(|at| (1..span.len).contains(at));
            self.cut(axis, edges.min_by_key(|at| at.abs_diff(span.len / 2)).unwrap_or(span.len / 2))
        })
    }

    fn cut(&self, axis: usize, at: usize) -> [Self; 2] {
        [0..at, at..self.region.0[axis].len]
            .map(|part| Self { region: self.region.part(axis, part), ..*self })
    }

    /// The piece in parts that either [resume](Self::resumes) one block or begin their own. Rows in
    /// different chunks are parted too, if there are enough in each, so that they can be read where they lie.
    pub fn steps(self) -> impl Iterator<Item = Self> {
        let mut left = Some(self);
        std::iter::from_fn(move || {
            let piece = left.take()?;
            let Some(at) = piece.first_stop() else { return Some(piece) };
            let [step, rest] = piece.cut(piece.fold?.axis, at);
            left = Some(rest);
            Some(step)
        })
    }

    /// The rows in its first step, unless that is all of them.
    fn first_stop(&self) -> Option<usize> {
        let Fold { axis, block, .. } = self.fold?;
        let Span { start, len, .. } = self.region.0[axis];
        let row_bytes = self.region.size() / len * self.node.dtype.size();
        let beat = self.node.beat(axis).filter(|beat| beat.len().saturating_mul(row_bytes) >= LARGE_STEP);
        let stops = [self.resumes().then(|| block - start % block), beat.map(|beat| beat.end(start) - start)];
        stops.into_iter().flatten().min().filter(|&rows| rows < len)
    }

    /// Whether it goes on from totals that earlier rows have left in its [`target`](Self::target).
    pub fn resumes(&self) -> bool {
        self.fold.is_some_and(|Fold { axis, block, .. }| !self.region.0[axis].start.is_multiple_of(block))
    }

    /// The part of its goal's region that it writes.
    pub fn target(&self) -> Region {
        let Some(Fold { axis, block, .. }) = self.fold else { return self.region.clone() };
        let rows = self.region.0[axis];
        self.region.with(axis, Span::between(rows.start / block, rows.last() / block, 1))
    }

    /// The node and region that give the elements of one [step](Self::steps)'s target, into an output that
    /// holds the target so far. A node that is made for this goes in `spare`, and has an id that others have too.
    pub fn lowered<'a>(&'a self, spare: &'a mut Option<Value>) -> (&'a Node, Region) {
        let Some(Fold { node, axis, .. }) = self.fold else { return (self.node, self.region.clone()) };
        let Primitive::Reduce { reducer, block, .. } = node.primitive else { unreachable!("a fold reduces") };
        let make = |id, primitive, inputs, shape| {
            let (step, dtype) = (node.step, node.dtype);
            Value::new(Node { id, step, primitive, inputs, dtype, shape, resident: None, grain: None })
        };
        let view = Primitive::View(View::of(&self.region));
        let rows = make(SPARE_IDS, view, node.inputs.clone(), self.region.shape());
        let order = if self.resumes() { Order::Resumed } else { Order::InTurn };
        let reduce = Primitive::Reduce { reducer, axis, block, order };
        let totals = spare.insert(make(SPARE_IDS + 1, reduce, smallvec![rows], self.target().shape()));
        (totals, Region::whole(&totals.shape))
    }
}
