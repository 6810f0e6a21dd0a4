//! Sample sort for a long line: two passes over memory, each in parts that fit a core's cache.
//!
//! First each chunk of the line is split by the same splitters. Then each bucket is collected from
//! all the chunks and ordered. No size depends on the number of threads, so no result does.

use arrayd_kernels::sort::{self, Coding, Wanted};
use arrayd_tensor::{BufferMut, Result};
use bytemuck::{cast_slice, cast_slice_mut};
use rayon::prelude::*;

use crate::scratch::Scratch;
use crate::stages::Worker;

/// The elements in a chunk, and about those in a bucket.
const CHUNK: usize = 1 << 15;

/// The shortest line that is worth splitting.
pub(crate) const LONG: usize = 4 * CHUNK;

/// With more buckets than this, a chunk's share of each would be too short for vectors.
const MOST_BUCKETS: usize = 128;

/// The samples for each bucket.
const OVERSAMPLING: usize = 32;

/// The keys of a line, grouped by bucket within each chunk.
pub(crate) struct Buckets {
    coding: Coding,
    keys: BufferMut,
    count: usize,
    /// For each chunk, the `count + 1` bounds of its buckets.
    bounds: BufferMut,
}

impl Buckets {
    pub fn split(worker: Worker<'_>, coding: Coding, line: &[u8], wanted: Wanted<'_>) -> Result<Self> {
        let (level, memory, Coding { width, key_width, .. }) = (worker.level, worker.scratch.memory, coding);
        let (len, splitters) = (line.len() / width, splitters(worker, coding, line, wanted)?);
        let count = splitters.len() / key_width + 1;
        let mut keys = memory.alloc(len * key_width)?;
        let mut bounds = memory.alloc(len.div_ceil(CHUNK) * (count + 1) * size_of::<usize>())?;
        let chunks = (line.chunks(CHUNK * width).zip(keys.chunks_mut(CHUNK * key_width)))
            .zip(cast_slice_mut(&mut bounds).chunks_mut(count + 1));
        for_each(worker, chunks.collect(), |_, ((elements, keys), bounds)| {
            coding.encode(level, elements, keys);
            sort::split(level, key_width, keys, &splitters, bounds);
            Ok(())
        })?;
        Ok(Self { coding, keys, count, bounds })
    }

    /// Writes the line's elements, in order as far as that is `wanted`.
    pub fn order(&self, worker: Worker<'_>, wanted: Wanted<'_>, mut out: &mut [u8]) -> Result<()> {
        let (level, Coding { width, key_width, .. }) = (worker.level, self.coding);
        let (mut buckets, mut start) = (Vec::new(), 0);
        for bucket in 0..self.count {
            let len = self.pieces(bucket).map(<[u8]>::len).sum::<usize>() / key_width;
            let part = out.split_off_mut(..len * width).filter(|part| !part.is_empty());
            buckets.extend(part.map(|part| (bucket, wanted.within(start..start + len), part)));
            start += len;
        }
        for_each(worker, buckets, |scratch, (bucket, wanted, out)| {
            let (len, mut done) = (out.len() / width, 0);
            if wanted.is_empty() {
                for piece in self.pieces(bucket) {
                    self.coding.decode(level, piece, &mut out[done * width..]);
                    done += piece.len() / key_width;
                }
                return Ok(());
            }
            let mut keys = scratch.lease(len * key_width)?;
            for piece in self.pieces(bucket) {
                keys[done..][..piece.len()].copy_from_slice(piece);
                done += piece.len();
            }
            sort::order(level, key_width, &mut keys, len, wanted);
            self.coding.decode(level, &keys, out);
            Ok(())
        })
    }

    /// Each chunk's keys of one bucket.
    fn pieces(&self, bucket: usize) -> impl Iterator<Item = &[u8]> {
        let (width, bounds) = (self.coding.key_width, cast_slice::<u8, usize>(&self.bounds));
        (self.keys.chunks(CHUNK * width).zip(bounds.chunks(self.count + 1)))
            .map(move |(keys, bounds)| &keys[bounds[bucket] * width..bounds[bucket + 1] * width])
    }
}

/// Ascending keys that cut the line into buckets of about equal size, around the `wanted` positions.
fn splitters(worker: Worker<'_>, coding: Coding, line: &[u8], wanted: Wanted<'_>) -> Result<BufferMut> {
    let (Coding { width, key_width, .. }, memory) = (coding, worker.scratch.memory);
    let len = line.len() / width;
    let buckets = (len / CHUNK).clamp(16, MOST_BUCKETS);
    let (samples, size) = (buckets * OVERSAMPLING, len / buckets);
    let (mut sample, mut keys) = (memory.alloc(samples * width)?, memory.alloc(samples * key_width)?);
    for (index, out) in sample.chunks_exact_mut(width).enumerate() {
        // One from each stretch, at a scrambled place, so that no period in the data fools it.
        let scrambled = ((index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
        let at = index * (len / samples) + scrambled % (len / samples);
        out.copy_from_slice(&line[at * width..][..width]);
    }
    coding.encode(worker.level, &sample, &mut keys);
    sort::order(worker.level, key_width, &mut keys, samples, Wanted::new(None));
    let is_useful = |&cut: &usize| !wanted.within(cut.saturating_sub(2) * size..(cut + 2) * size).is_empty();
    let mut splitters: Vec<&[u8]> = (1..buckets)
        .filter(is_useful)
        .map(|cut| &keys[cut * OVERSAMPLING * key_width..][..key_width])
        .collect();
    // A key that fills several buckets gets one, which quicksort is done with in a few passes.
    splitters.dedup();
    memory.copy(&splitters.concat())
}

/// Runs `each` on every part, on the pool if the worker may, until the request is cancelled.
fn for_each<T: Send>(
    worker: Worker<'_>,
    parts: Vec<T>,
    each: impl Fn(&Scratch<'_>, T) -> Result<()> + Sync,
) -> Result<()> {
    let (cancel, memory) = (worker.cancel, worker.scratch.memory);
    let run = |scratch: &Scratch<'_>, part| cancel.check().and_then(|()| each(scratch, part));
    if worker.parallel {
        parts.into_par_iter().try_for_each_init(|| Scratch::new(memory), |scratch, part| run(scratch, part))
    } else {
        parts.into_iter().try_for_each(|part| run(worker.scratch, part))
    }
}
