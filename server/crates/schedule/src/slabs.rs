//! Sizes the slabs in which a streamed result is computed, so that little is computed or read twice.

use arrayd_graph::{Node, Region, Value};
use arrayd_tensor::{Result, Shape};

use crate::chunk_set::ChunkSet;
use crate::cost::{GAIN, MOST_PASSES};
use crate::out_of_core::refusal;
use crate::planner::Planner;
use crate::step::Slab;

/// The search for the size of one result's slabs.
#[derive(Clone, Copy)]
pub(crate) struct Slabs<'a> {
    pub planner: Planner<'a>,
    pub node: &'a Value,
    /// The bytes of a slab if more would gain nothing.
    pub least: usize,
    /// The most bytes that there is room for.
    pub most: usize,
    /// Whether a slab costs the chunks that it reads, and not the work that it does.
    pub counts_chunks: bool,
}

/// The slab of up to `elements` that continues `node` in C order from `position`. If it holds a chunk boundary along
/// its outermost axis, it ends at the last one, so that the next slab needs other chunks.
pub(crate) fn next_run(node: &Node, position: usize, elements: usize) -> Region {
    let run = Region::run(node.shape(), position, elements);
    let Some(axis) = run.outer_axis() else { return run };
    let (start, end) = (run.0[axis].start, run.0[axis].last() + 1);
    let boundary = node.boundaries(axis).map(|boundaries| boundaries.start(end));
    match boundary.filter(|&boundary| boundary > start && end < node.shape()[axis]) {
        Some(boundary) => run.with(axis, (start..boundary).into()),
        None => run,
    }
}

/// The [runs](next_run) of up to `elements` from the position `first` to the end of `node`.
pub(crate) fn runs(node: &Value, first: usize, elements: usize) -> impl Iterator<Item = Region> + use<> {
    let (node, mut position) = (node.clone(), first);
    std::iter::from_fn(move || {
        let run = (position < node.size()).then(|| next_run(&node, position, elements))?;
        position += run.size();
        Some(run)
    })
}

/// The boxes of this `shape` that cover `node`, in an order in which neighbours along `axis` follow one another.
pub(crate) fn boxes(node: &Node, shape: &[usize], axis: usize) -> impl Iterator<Item = Region> + use<> {
    let (whole, side, len) = (Region::whole(node.shape()), shape[axis], node.shape()[axis]);
    let mut column = Shape::from(shape);
    column[axis] = len;
    (0..whole.box_count(&column)).flat_map(move |number| {
        let column = whole.nth_box(&column, number);
        (0..len).step_by(side).map(move |start| column.part(axis, start..len.min(start + side)))
    })
}

/// The position at which the middle one of the runs of up to `elements` starts.
pub(crate) fn middle(node: &Node, elements: usize) -> usize {
    let first = Region::run(node.shape(), 0, elements);
    let starts = first
        .0
        .iter()
        .zip(node.shape())
        .map(|(span, &len)| ((len / span.len - 1).div_ceil(2) * span.len, len));
    starts.fold(0, |position, (start, len)| position * len + start)
}

impl Slab {
    /// The regions of `node` that are computed, in turn.
    pub fn regions(&self, node: &Value) -> Box<dyn Iterator<Item = Region> + Send + Sync> {
        match *self {
            Self::Runs { first, elements, .. } => Box::new(runs(node, first, elements)),
            Self::Boxes { .. } if node.rank() == 0 => Box::new(std::iter::once(Region::whole(&[]))),
            Self::Boxes { ref shape, axis } => Box::new(boxes(node, shape, axis)),
        }
    }
}

impl Slabs<'_> {
    fn cost(&self, region: &Region) -> Result<f64> {
        let plan = self.planner.plan(self.node, region)?;
        Ok(if self.counts_chunks { ChunkSet::of(plan.reads()).bytes() } else { plan.total_work() } as f64)
    }

    /// The number of elements in a run. It is doubled for as long as that makes each element much cheaper, as it does
    /// while a run is only a part of a line that has to be sorted, or of a row of chunks.
    pub fn run_elements(&self) -> Result<usize> {
        let width = self.node.dtype().size();
        let mut best = self.least;
        for is_middle in [false, true] {
            let position = if is_middle { middle(self.node, best / width) } else { 0 };
            let mut bytes = best;
            let mut run = next_run(self.node, position, bytes / width);
            let mut cost = self.cost(&run)?;
            while bytes < self.most.min(self.node.bytes()) {
                bytes = bytes.saturating_mul(2).min(self.most);
                let larger = next_run(self.node, position, bytes / width);
                if larger.size() <= run.size() {
                    continue;
                }
                let (growth, more) = (larger.size() as f64 / run.size() as f64, self.cost(&larger)?);
                if more >= cost * growth.powf(GAIN.log2()) {
                    break;
                }
                (best, run, cost) = (bytes, larger, more);
            }
        }
        Ok((best / width).clamp(1, self.node.size()))
    }

    /// The shape of the boxes in which to compute the result, each made of whole chunks of the shape `chunk`.
    pub fn box_shape(&self, chunk: &[usize]) -> Result<Shape> {
        let whole = self.node.shape();
        let mut shape: Shape = chunk.iter().zip(whole).map(|(&chunk, &len)| chunk.min(len)).collect();
        let mut cost = self.cost(&Region::whole(&shape))?.max(1.0);
        loop {
            let bytes = shape.iter().product::<usize>().saturating_mul(self.node.dtype().size());
            let mut grown = Vec::new();
            for axis in (0..shape.len()).rev() {
                let most = shape[axis].saturating_mul(self.most) / bytes / chunk[axis] * chunk[axis];
                let mut larger = shape.clone();
                larger[axis] = (2 * shape[axis]).min(most).min(whole[axis]);
                if larger[axis] > shape[axis] {
                    let more = self.cost(&Region::whole(&larger))?.max(1.0);
                    // The power is 0 if the cost stays the same, and 1 if it grows as the box does.
                    grown.push(((more / cost).log(larger[axis] as f64 / shape[axis] as f64), larger, more));
                }
            }
            match grown.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((power, larger, more)) if power < GAIN.log2() || 2 * bytes <= self.least => {
                    (shape, cost) = (larger, more);
                }
                _ => return Ok(shape),
            }
        }
    }

    /// Refuses slabs like this one if they would come back to the same chunks too often. Chunks of up to `cached`
    /// bytes are read once in any case.
    pub fn check_passes(&self, slab: &Region, cached: usize) -> Result<()> {
        let (one, all) = (self.cost(slab)?, self.cost(&Region::whole(self.node.shape()))?);
        let passes = one * (self.node.size() as f64 / slab.size() as f64) / all;
        if all <= cached as f64 || passes <= MOST_PASSES {
            return Ok(());
        }
        // This slab may simply be where all the chunks are. They come back only if a larger one reads few more.
        for (axis, (span, &len)) in slab.0.iter().zip(self.node.shape()).enumerate() {
            let wider = span.start.saturating_sub(span.len)..len.min(span.start + 2 * span.len);
            if wider.len() >= 2 * span.len && self.cost(&slab.with(axis, wider.into()))? < GAIN * one {
                return Err(refusal(&self.planner.plan(self.node, slab)?, self.most));
            }
        }
        Ok(())
    }
}
