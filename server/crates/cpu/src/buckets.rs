//! Sample sort for a long line: two passes over memory, each in parts that fit a core's cache.
//!
//! First each chunk of the line is split by the same splitters. Then each bucket is collected from all the chunks
//! and sorted. A bucket that turns out too large for one step is split in the same way afterwards. No size depends
//! on the number of threads, so no result does.

use std::ops::Range;

use arrayd_kernels::sort::{self, Coding, Wanted};
use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Result};
use bytemuck::{cast_slice, cast_slice_mut};

use crate::blocks::{take_front, total};
use crate::pool;
use crate::worker::Worker;

/// The elements in a chunk, and about those in a bucket.
const CHUNK: usize = 1 << 15;

/// The shortest line that is worth splitting.
pub(crate) const LONG: usize = 4 * CHUNK;

/// With more buckets than this, a chunk's share of each would be too short for vectors.
const MOST_BUCKETS: usize = 128;

/// The most elements that are sorted between checkpoints: about a tenth of a second.
const LARGEST_BUCKET: usize = 1 << 23;

/// The samples for each bucket.
const OVERSAMPLING: usize = 32;

/// The most bytes that [`sort`] takes at once for a line of `len` elements.
pub(crate) fn workspace(coding: Coding, len: usize, threads: usize) -> usize {
    let keys = Memory::footprint(len.saturating_mul(coding.key_width));
    // Each cut adds at most two splitters.
    let bounds = Memory::footprint(len.div_ceil(CHUNK) * 2 * bucket_count(len) * size_of::<usize>());
    // Each thread holds one bucket. Together those are at most the line, and what each is rounded up by.
    let largest = threads * Memory::footprint(bucket_limit(len) * coding.key_width);
    let all = keys.saturating_add(threads.min(2 * bucket_count(len)) * (64 << 10));
    total([keys, bounds, largest.min(all)])
}

/// Writes the elements of `line` to `out`, in order as far as that is `wanted`. With no `line`, sorts `out` in place.
pub(crate) fn sort(
    worker: Worker<'_>,
    coding: Coding,
    line: Option<&[u8]>,
    wanted: Wanted<'_>,
    out: &mut [u8],
) -> Result<()> {
    let mut unsorted =
        Buckets::split(worker, coding, line.unwrap_or(out), wanted)?.sort(worker, wanted, out)?;
    while let Some(range) = unsorted.pop() {
        let part = &mut out[range.start * coding.width..range.end * coding.width];
        let wanted = wanted.within(range.clone());
        let left = Buckets::split(worker, coding, part, wanted)?.sort(worker, wanted, part)?;
        unsorted.extend(left.into_iter().map(|inner| range.start + inner.start..range.start + inner.end));
    }
    Ok(())
}

/// The number of equal buckets that the splitters aim for.
fn bucket_count(len: usize) -> usize {
    (len / CHUNK).clamp(16, MOST_BUCKETS)
}

/// The most elements in a bucket that is sorted in one step. Sampling seldom misses by a factor of two.
fn bucket_limit(len: usize) -> usize {
    (2 * (len / bucket_count(len))).clamp(LONG, LARGEST_BUCKET)
}

/// The keys of a line, grouped by bucket within each chunk.
struct Buckets {
    coding: Coding,
    keys: BufferMut,
    /// Ascending. Bucket `i` has the keys above splitter `i - 1`, up to and including splitter `i`.
    splitters: Vec<i64>,
    /// For each chunk, where each of its buckets starts, and where the last ends.
    bounds: BufferMut,
}

impl Buckets {
    fn split(worker: Worker<'_>, coding: Coding, line: &[u8], wanted: Wanted<'_>) -> Result<Self> {
        let Coding { width, key_width, .. } = coding;
        let level = worker.level;
        let len = line.len() / width;
        let splitters = splitters(worker, coding, line, wanted)?;
        let narrow: Vec<i32> = splitters.iter().map(|&key| key as i32).collect();
        let splitter_keys: &[u8] = if key_width == 4 { cast_slice(&narrow) } else { cast_slice(&splitters) };
        let bounds_per_chunk = splitters.len() + 2;
        let mut keys = worker.scratch.memory.alloc(len * key_width)?;
        let mut bounds =
            worker.scratch.memory.alloc(len.div_ceil(CHUNK) * bounds_per_chunk * size_of::<usize>())?;
        let chunks = (line.chunks(CHUNK * width).zip(keys.chunks_mut(CHUNK * key_width)))
            .zip(cast_slice_mut(&mut bounds).chunks_mut(bounds_per_chunk));
        worker.for_each_part(chunks, |_, ((elements, keys), bounds)| {
            coding.encode(level, elements, keys);
            sort::split(level, key_width, keys, splitter_keys, bounds);
            Ok(())
        })?;
        Ok(Self { coding, keys, splitters, bounds })
    }

    /// Writes the buckets one after another, each in order as far as that is `wanted`.
    ///
    /// Returns the positions of those that were too large, and are still to be sorted.
    fn sort(self, worker: Worker<'_>, wanted: Wanted<'_>, mut out: &mut [u8]) -> Result<Vec<Range<usize>>> {
        let Worker { level, cancel, .. } = worker;
        let Coding { width, key_width, .. } = self.coding;
        let limit = bucket_limit(out.len() / width);
        let mut parts = Vec::new();
        let mut too_large = Vec::new();
        let mut start = 0;
        for bucket in 0..=self.splitters.len() {
            worker.checkpoint()?;
            let len = self.pieces(bucket).map(<[u8]>::len).sum::<usize>() / key_width;
            let range = start..start + len;
            start = range.end;
            let mut wanted = Some(wanted.within(range.clone()))
                .filter(|wanted| len > 1 && !wanted.is_empty() && !self.has_one_key(bucket));
            if wanted.take_if(|_| len > limit).is_some() {
                too_large.push(range);
            }
            if len > 0 {
                parts.push((bucket, wanted, take_front(&mut out, len * width)));
            }
        }
        worker.for_each_part(parts.into_iter(), |scratch, (bucket, wanted, mut out)| {
            let Some(wanted) = wanted else {
                return self.pieces(bucket).enumerate().try_for_each(|(chunk, piece)| {
                    if !piece.is_empty() {
                        self.coding.decode(
                            level,
                            piece,
                            take_front(&mut out, piece.len() / key_width * width),
                        );
                    }
                    if chunk % 64 == 63 { pool::checkpoint(cancel) } else { Ok(()) }
                });
            };
            let len = out.len() / width;
            let mut keys = scratch.lease(len * key_width)?;
            let mut rest = &mut *keys;
            self.pieces(bucket).for_each(|piece| take_front(&mut rest, piece.len()).copy_from_slice(piece));
            sort::order(level, key_width, &mut keys, len, wanted);
            self.coding.decode(level, &keys, out);
            Ok(())
        })?;
        Ok(too_large)
    }

    /// Whether the splitters leave room for only one key in `bucket`, which is then in order as it is.
    fn has_one_key(&self, bucket: usize) -> bool {
        self.splitters.get(bucket).is_some_and(|&greatest| match bucket {
            0 => greatest == least_key(self.coding),
            _ => greatest - 1 == self.splitters[bucket - 1],
        })
    }

    /// Each chunk's keys of one bucket.
    fn pieces(&self, bucket: usize) -> impl Iterator<Item = &[u8]> {
        let width = self.coding.key_width;
        let bounds = cast_slice::<u8, usize>(&self.bounds).chunks(self.splitters.len() + 2);
        (self.keys.chunks(CHUNK * width).zip(bounds))
            .map(move |(keys, bounds)| &keys[bounds[bucket] * width..bounds[bucket + 1] * width])
    }
}

fn least_key(coding: Coding) -> i64 {
    i64::MIN >> (64 - 8 * coding.key_width)
}

/// Ascending keys that cut the line into buckets of about equal size, around the `wanted` positions.
///
/// A frequent key gets a bucket to itself: for 7, the splitters are 6 and 7. Any other splitter has a greater key
/// in the line. So a bucket either holds one key or is smaller than the line, and splitting again comes to an end.
fn splitters(worker: Worker<'_>, coding: Coding, line: &[u8], wanted: Wanted<'_>) -> Result<Vec<i64>> {
    let Coding { width, key_width, .. } = coding;
    let len = line.len() / width;
    let buckets = bucket_count(len);
    let samples = buckets * OVERSAMPLING;
    let mut sample = worker.scratch.memory.alloc(samples * width)?;
    let mut keys = worker.scratch.memory.alloc(samples * key_width)?;
    for (index, out) in sample.chunks_exact_mut(width).enumerate() {
        // One from each stretch, at a scrambled place, so that periodic data cannot bias the sample.
        let scrambled = ((index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
        let at = index * (len / samples) + scrambled % (len / samples);
        out.copy_from_slice(&line[at * width..][..width]);
    }
    coding.encode(worker.level, &sample, &mut keys);
    sort::order(worker.level, key_width, &mut keys, samples, Wanted::new(None));
    let key = |at: usize| match key_width {
        4 => i64::from(cast_slice::<u8, i32>(&keys)[at]),
        _ => cast_slice::<u8, i64>(&keys)[at],
    };
    let size = len / buckets;
    let is_useful = |&cut: &usize| !wanted.within(cut.saturating_sub(2) * size..(cut + 2) * size).is_empty();
    let mut splitters = Vec::new();
    for at in (1..buckets).filter(is_useful).map(|cut| cut * OVERSAMPLING) {
        let is_frequent = key(at) == key(at + OVERSAMPLING - 1);
        splitters.extend((is_frequent && key(at) > least_key(coding)).then(|| key(at) - 1));
        splitters.push(key(at));
    }
    splitters.sort_unstable();
    splitters.dedup();
    Ok(splitters)
}
