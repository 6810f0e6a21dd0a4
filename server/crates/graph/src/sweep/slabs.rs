//! Sizes the parts in which a value that reads chunks leaves the server, so that few chunks are read twice.

use arrayd_tensor::{Result, Shape};
use rustc_hash::FxHashMap;

use super::frontier::Frontier;
use super::{Goal, MOST_PASSES, Needs, refusal};
use crate::{Cache, Node, Plan, Region};

/// A slab is made twice as large as long as its chunks then grow by less than this.
const GAIN: f64 = 1.6;

/// The sizes that a slab may have, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Slabs {
    /// What it has if more would gain nothing.
    pub least: usize,
    /// What there is room for.
    pub most: usize,
}

impl Slabs {
    /// The [run](Region::run) of `node` to compute next, from `position` on.
    pub fn run(self, node: &Node, position: usize, cache: &dyn Cache) -> Region {
        let run = |bytes: usize| snapped(node, Region::run(&node.shape, position, bytes / node.dtype.size()));
        let (mut bytes, mut best) = (self.least, run(self.least));
        while bytes < self.most {
            bytes = bytes.saturating_mul(2).min(self.most);
            let larger = run(bytes);
            if larger == best {
                continue;
            }
            let growth = larger.size() as f64 / best.size() as f64;
            if cost(node, &larger, cache) >= cost(node, &best, cache) * growth.powf(GAIN.log2()) {
                break;
            }
            best = larger;
        }
        best
    }

    /// Refuses a node that would fail partway, or read its chunks too often, if it were computed in runs.
    /// Chunks of up to `cached` bytes are read once in any case.
    pub fn check(self, node: &Node, cached: usize, cache: &dyn Cache) -> Result<()> {
        let plan = Plan::new(node, &Region::whole(&node.shape), cache);
        let mut units = plan
            .stages
            .iter()
            .filter(|stage| stage.node.reads_chunks())
            .filter_map(|stage| stage.unit_bytes());
        if units.any(|bytes| bytes > 2 * self.most) {
            return Err(refusal(&plan, 2 * self.most));
        }
        let run = middle_run(node, self.most);
        check_passes(node, &run, self.most, cached, cache)
    }
}

/// The shape of the boxes in which to compute `node` so as to write it as chunks of this shape.
pub fn slab_of_chunks(
    node: &Node,
    chunk: &[usize],
    slabs: Slabs,
    cached: usize,
    cache: &dyn Cache,
) -> Result<Shape> {
    let mut shape: Shape = chunk.iter().zip(&node.shape).map(|(&chunk, &len)| chunk.min(len)).collect();
    let mut spent = cost(node, &Region::whole(&shape), cache).max(1.0);
    loop {
        let size = shape.iter().product::<usize>();
        let bytes = size.saturating_mul(node.dtype.size());
        let grown = (0..shape.len()).rev().filter_map(|axis| {
            let most = shape[axis].saturating_mul(slabs.most) / bytes / chunk[axis] * chunk[axis];
            let mut larger = shape.clone();
            larger[axis] = (2 * shape[axis]).min(most).min(node.shape[axis]);
            let growth = Some(larger[axis] as f64 / shape[axis] as f64).filter(|&growth| growth > 1.0)?;
            let more = cost(node, &Region::whole(&larger), cache).max(1.0);
            // 0 if it reads no more chunks, and 1 if they grow as it does.
            Some(((more / spent).log(growth), larger, more))
        });
        match grown.min_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((power, larger, more)) if power < GAIN.log2() || 2 * bytes <= slabs.least => {
                (shape, spent) = (larger, more);
            }
            _ => break,
        }
    }
    check_passes(node, &Region::whole(&shape), slabs.most, cached, cache).map(|()| shape)
}

/// The goals to compute, in one sweep, before `nodes` are computed in slabs: results that are small beside
/// their chunks, and stages that every slab would compute again. They take at most `room` bytes.
pub fn shared_goals<'g>(
    nodes: &[&'g Node],
    slabs: Slabs,
    mut room: usize,
    cache: &dyn Cache,
) -> Vec<Goal<'g>> {
    let mut goals = Vec::new();
    for node in nodes.iter().filter(|node| node.reads_chunks()) {
        let plan = Plan::new(node, &Region::whole(&node.shape), cache);
        let run = middle_run(node, slabs.least);
        let (frontier, count) = (Frontier::new(&plan), node.size() / run.size());
        let mut shares = FxHashMap::<usize, usize>::default();
        for stage in Plan::new(node, &run, cache).stages {
            let share = shares.entry(stage.node.id).or_default();
            *share = share.saturating_add(stage.bytes());
        }
        let wanted = |at: usize| {
            let stage = &plan.stages[at];
            let share = shares.get(&stage.node.id).copied().unwrap_or(0);
            let is_repeated =
                count > 1 && (share >= stage.bytes() || share.saturating_mul(count) / 4 > stage.bytes());
            is_repeated || (frontier.is_funnel(at) && stage.bytes() <= slabs.most / 2)
        };
        frontier.choose(false, 0, &mut room, &mut goals, wanted);
    }
    goals
}

/// A run of up to `bytes` that stands for all of them.
fn middle_run(node: &Node, bytes: usize) -> Region {
    let first = Region::run(&node.shape, 0, bytes / node.dtype.size());
    let middle = first.0.iter().zip(&node.shape).map(|(span, len)| {
        let start = (len / span.len - 1).div_ceil(2) * span.len;
        (start..start + span.len).into()
    });
    Region(middle.collect())
}

fn cost(node: &Node, region: &Region, cache: &dyn Cache) -> f64 {
    Needs::for_region(node, region, cache).bytes() as f64
}

/// Refuses to compute `node` in slabs like this one if they would come back to the same chunks too often.
fn check_passes(node: &Node, slab: &Region, room: usize, cached: usize, cache: &dyn Cache) -> Result<()> {
    let whole = Region::whole(&node.shape);
    let (one, all) = (cost(node, slab, cache), cost(node, &whole, cache));
    // One slab may simply be where the chunks are. They come back only if a larger one reads few more.
    let comes_back = (0..node.rank()).any(|axis| {
        let (span, len) = (slab.0[axis], node.shape[axis]);
        let wider = span.start.saturating_sub(span.len)..len.min(span.start + 2 * span.len);
        wider.len() >= 2 * span.len && cost(node, &slab.with(axis, wider.into()), cache) < GAIN * one
    });
    let passes = one * (node.size() as f64 / slab.size() as f64) / all;
    if all > cached as f64 && passes > MOST_PASSES && comes_back {
        return Err(refusal(&Plan::new(node, slab, cache), room));
    }
    Ok(())
}

/// `run`, ending at the edge of a chunk if it holds one.
fn snapped(node: &Node, run: Region) -> Region {
    let Some(axis) = run.outer_axis() else { return run };
    let (span, end) = (run.0[axis], run.0[axis].last() + 1);
    let edge = node.beat(axis).map(|beat| beat.start(end));
    match edge.filter(|&edge| edge > span.start && end < node.shape[axis]) {
        Some(edge) => run.with(axis, (span.start..edge).into()),
        None => run,
    }
}
