//! Slabs that hold their chunks for the next slab.
//!
//! Neighbouring slabs need the same chunks if a slab ends within a chunk, or if the result has a halo, as a moving
//! window does. Such a result reads each chunk once if all the chunks of a slab fit in memory together.

use arrayd_graph::{Region, Value};
use arrayd_memory::Memory;
use arrayd_tensor::{Code, Result};

use super::out_of_core::reader_bytes;
use super::tiles::spread;
use super::{Scheduler, Sink};
use crate::chunk_set::ChunkSet;
use crate::plan::{Kernel, Plan};
use crate::slabs::{boxes, runs};
use crate::step::{Limits, Reads};

/// Chunks are held only if that divides the reads by more than this.
const LEAST_GAIN: f64 = 1.01;

/// The most runs that are followed from the start of a result, and the most boxes.
const MOST_RUNS: usize = 256;
const MOST_BOXES: usize = 16;

/// The number of those that are scheduled, beside the one with the most chunks.
const SAMPLES: usize = 3;

/// What it takes to read the chunks of each slab before it is computed, and to hold those that the next one needs.
pub(super) struct Held {
    /// The most bytes of chunks that are held.
    pub chunk_bytes: usize,
    /// The memory of the step.
    pub workspace: usize,
    pub reads: Reads,
}

/// The first slabs of a result, each with its chunks.
struct Followed(Vec<(Region, ChunkSet)>);

impl Followed {
    /// The times that they read their chunks, if each `holds` those that it shares with the next.
    fn passes(&self, holds: bool) -> f64 {
        let sets = || self.0.iter().map(|(_, set)| set);
        let shared = |(a, b): (&ChunkSet, &ChunkSet)| {
            a.bytes() as f64 + b.bytes() as f64 - ChunkSet::union([a, b]).bytes() as f64
        };
        let saved = if holds { sets().zip(sets().skip(1)).map(shared).sum() } else { 0.0 };
        let read = sets().map(|set| set.bytes() as f64).sum::<f64>() - saved;
        read / ChunkSet::union(sets()).bytes().max(1) as f64
    }
}

/// Whether a plan reads chunks that its stages do not show.
fn hides_reads(plan: &Plan) -> bool {
    plan.stages
        .iter()
        .any(|stage| matches!(stage.kernel, Kernel::WindowedGather { .. } | Kernel::CarriedScan { .. }))
}

impl Scheduler<'_> {
    /// Runs of at least `least` elements that hold their chunks, with their number of elements, if they read less or
    /// take less memory than runs of `plain` elements that do not. `plan` is that of all of `node`.
    pub(super) fn held_runs(
        &self,
        node: &Value,
        plan: &Plan,
        least: usize,
        plain: usize,
        limits: Limits,
    ) -> Result<Option<(usize, Held)>> {
        let end = plain.saturating_mul(4).min(node.size());
        if hides_reads(plan) || plain >= node.size() || end / least > MOST_RUNS / 2 {
            return Ok(None);
        }
        let follow = |elements: usize| {
            let mut left = end;
            let before_end = |run: &Region| {
                let is_before = left > 0;
                left = left.saturating_sub(run.size());
                is_before
            };
            self.follow(node, runs(node, 0, elements).take_while(before_end).take(MOST_RUNS))
        };
        let plain_passes = follow(plain)?.passes(false);
        if plain_passes <= LEAST_GAIN && plain <= 2 * least {
            return Ok(None);
        }
        // A larger slab computes less of a halo twice.
        for elements in [(2 * least).min(plain), least] {
            let slabs = follow(elements)?;
            let passes = slabs.passes(true);
            if passes > plain_passes * LEAST_GAIN {
                continue;
            }
            let is_better = |held: &Held| {
                passes * LEAST_GAIN < plain_passes || held.workspace / node.dtype().size() < plain
            };
            if let Some(held) = self.held(node, plan, &slabs, 0, limits)?.filter(is_better) {
                return Ok(Some((elements, held)));
            }
        }
        Ok(None)
    }

    /// The axis along which boxes of this `shape` gain most from holding their chunks, if they gain along any. It takes
    /// `writing` bytes to write one.
    pub(super) fn held_boxes(
        &self,
        node: &Value,
        plan: &Plan,
        shape: &[usize],
        writing: usize,
        limits: Limits,
    ) -> Result<Option<(usize, Held)>> {
        if hides_reads(plan) {
            return Ok(None);
        }
        let (mut best, mut most_gain) = (None, LEAST_GAIN);
        for axis in (0..shape.len()).filter(|&axis| shape[axis] < node.shape()[axis]) {
            let count = node.shape()[axis].div_ceil(shape[axis]).min(MOST_BOXES);
            let slabs = self.follow(node, boxes(node, shape, axis).take(count))?;
            let gain = slabs.passes(false) / slabs.passes(true);
            if gain > most_gain {
                (best, most_gain) = (Some((axis, slabs)), gain);
            }
        }
        let Some((axis, slabs)) = best else { return Ok(None) };
        Ok(self.held(node, plan, &slabs, writing, limits)?.map(|held| (axis, held)))
    }

    fn follow(&self, node: &Value, slabs: impl Iterator<Item = Region>) -> Result<Followed> {
        let with_chunks =
            |slab: Region| self.plan(node, &slab).map(|plan| (slab, ChunkSet::of(plan.reads())));
        slabs.map(with_chunks).collect::<Result<_>>().map(Followed)
    }

    /// What it takes for slabs like these to hold their chunks, if that fits. Each needs at least `least` bytes beside.
    fn held(
        &self,
        node: &Value,
        plan: &Plan,
        slabs: &Followed,
        least: usize,
        limits: Limits,
    ) -> Result<Option<Held>> {
        let all = ChunkSet::of(plan.reads());
        let Some(largest) = slabs.0.iter().max_by_key(|(_, set)| set.bytes()) else { return Ok(None) };
        // A later slab may lie across one more boundary.
        let chunk_bytes = largest.1.bytes().saturating_add(all.one_of_each()).min(all.bytes());
        let reading = chunk_bytes.saturating_add(reader_bytes(&all, chunk_bytes)?);
        let room = limits.memory / self.economy / 8 * 7;
        let slab_bytes = slabs.0.iter().map(|(slab, _)| slab.size() * node.dtype().size()).max();
        let mut peak = Memory::footprint(slab_bytes.unwrap_or(0)).max(least);
        if reading.saturating_add(peak) > room {
            return Ok(None);
        }
        let limits = Limits { memory: limits.memory - reading, chunks_are_read: true, ..limits };
        for (slab, _) in spread(slabs.0.len(), SAMPLES).map(|number| &slabs.0[number]).chain([largest]) {
            match self.sample(node, slab.clone(), Sink::Whole, limits) {
                Err(error) if error.code() == Code::TooLarge => return Ok(None),
                sample => peak = sample?.peak.max(peak),
            }
        }
        let once = Reads { chunks: all.count() as f64, bytes: all.decoded_bytes() as f64 };
        Ok(Some(Held { chunk_bytes, workspace: reading + peak, reads: once.times(slabs.passes(true)) }))
    }
}
