//! Partitions keys around a pivot in place, a vector at a time and without branches.

use std::hint::select_unpredictable;

use fearless_simd::{Simd, dispatch, prelude::*, u8x32};

use super::Key;
use crate::Level;

/// The vectors in a block, which are read together from one end.
const UNROLL: usize = 4;

/// Moves the keys that are at most `pivot` to the front, and counts them.
pub(super) fn partition<K: Key>(level: Level, keys: &mut [K], pivot: K) -> usize {
    if keys.len() >= 3 * UNROLL * K::LANES {
        return dispatch!(level.0, simd => by_vectors(simd, keys, pivot));
    }
    let mut low = 0;
    for at in 0..keys.len() {
        keys.swap(low, at);
        low += usize::from(keys[low] <= pivot);
    }
    low
}

/// Three blocks are held back, which opens a gap at each end. The next block is read from beside the
/// narrower gap, so both always have room. Reading it before the last is written hides the latency.
#[inline(always)]
fn by_vectors<S: Simd, K: Key>(simd: S, keys: &mut [K], pivot: K) -> usize {
    let (block, len) = (UNROLL * K::LANES, keys.len());
    let held = [read::<S, K>(simd, keys, 0), read::<S, K>(simd, keys, len - block)];
    let mut current = read::<S, K>(simd, keys, block);
    let (mut start, mut end) = (2 * block, len - block);
    let mut ends = Ends { keys, low: 0, high: len, pivot };
    while end - start >= block {
        let from_start = start - ends.low <= ends.high - end;
        let next = read::<S, K>(simd, ends.keys, select_unpredictable(from_start, start, end - block));
        let step = usize::from(from_start) * block;
        (start, end) = (start + step, end + step - block);
        for vector in current {
            ends.write(simd, vector);
        }
        current = next;
    }
    // With the rest in hand the gaps are one, which single keys bring to a whole number of vectors.
    let rest = read::<S, K>(simd, ends.keys, start);
    let (vectors, singles) = ((end - start) / K::LANES, (end - start) % K::LANES);
    for &key in &rest[vectors].as_slice()[..singles] {
        (ends.keys[ends.low], ends.keys[ends.high - 1]) = (key, key);
        ends.low += usize::from(key <= pivot);
        ends.high -= usize::from(key > pivot);
    }
    for &vector in &rest[..vectors] {
        ends.write(simd, vector);
    }
    for block in [current, held[0], held[1]] {
        for vector in block {
            ends.write(simd, vector);
        }
    }
    ends.low
}

#[inline(always)]
fn read<S: Simd, K: Key>(simd: S, keys: &[K], start: usize) -> [K::Vector<S>; UNROLL] {
    let keys = &keys[start..][..UNROLL * K::LANES];
    let mut block = [K::Vector::<S>::splat(simd, K::zero()); UNROLL];
    for (index, vector) in block.iter_mut().enumerate() {
        *vector = K::Vector::<S>::from_slice(simd, &keys[index * K::LANES..][..K::LANES]);
    }
    block
}

/// The keys before `low` are at most the pivot, and those from `high` on are greater.
struct Ends<'a, K> {
    keys: &'a mut [K],
    low: usize,
    high: usize,
    pivot: K,
}

impl<K: Key> Ends<'_, K> {
    /// Writes the whole vector at both ends, each of which keeps only its own lanes.
    #[inline(always)]
    fn write<S: Simd>(&mut self, simd: S, vector: K::Vector<S>) {
        let greater = vector.simd_gt(K::Vector::<S>::splat(simd, self.pivot)).to_bitmask() as usize;
        let vector = vector.swizzle_dyn(u8x32::from_slice(simd, &K::SHUFFLES[greater % K::SHUFFLES.len()]));
        let last = self.keys.len() - K::LANES;
        for start in [self.low, self.high - K::LANES] {
            assert!(start <= last);
            vector.store_slice(&mut self.keys[start..start + K::LANES]);
        }
        self.low += K::LANES - greater.count_ones() as usize;
        self.high -= greater.count_ones() as usize;
    }
}

/// [`Key::SHUFFLES`] for vectors whose lanes have `MASKS` bitmasks.
pub(super) const fn shuffles<const MASKS: usize>() -> [[u8; 32]; MASKS] {
    let width = 32 / MASKS.ilog2() as usize;
    let (mut table, mut mask) = ([[0; 32]; MASKS], 0usize);
    while mask < MASKS {
        let (mut next, mut byte) = ([0, 32 - width * mask.count_ones() as usize], 0);
        while byte < 32 {
            let side = mask >> (byte / width) & 1;
            table[mask][next[side]] = byte as u8;
            next[side] += 1;
            byte += 1;
        }
        mask += 1;
    }
    table
}
