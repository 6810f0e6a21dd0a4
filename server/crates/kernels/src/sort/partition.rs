//! Partitions keys around a pivot in place, a vector at a time and without branches.

use std::hint::select_unpredictable;

use fearless_simd::{Simd, dispatch, prelude::*, u8x32};

use super::Key;
use crate::Level;

/// The vectors in a block, which are read together from one end.
const UNROLL: usize = 4;

/// Moves the keys that are at most `pivot` to the front, and counts them.
pub(super) fn partition<K: Key>(level: Level, keys: &mut [K], pivot: K) -> usize {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = level.0.as_avx512().filter(|_| keys.len() >= 6 * UNROLL * K::LANES) {
        return vectorized!(
            level,
            by_vectors::<_, K, K::Wide<_>>(
                simd,
                keys,
                pivot,
                #[inline(always)]
                |vector| compressed(simd, vector, pivot)
            )
        );
    }
    if keys.len() >= 3 * UNROLL * K::LANES {
        return dispatch!(level.0, simd => by_vectors(simd, keys, pivot, #[inline(always)] |vector| shuffled::<_, K>(simd, vector, pivot)));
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
fn by_vectors<S: Simd, K: Key, V: SimdInt<S, Element = K>>(
    simd: S,
    keys: &mut [K],
    pivot: K,
    split: impl Fn(V) -> Split<V>,
) -> usize {
    let (block, len) = (UNROLL * V::LEN, keys.len());
    let held = [read::<S, V>(simd, keys, 0), read::<S, V>(simd, keys, len - block)];
    let mut current = read::<S, V>(simd, keys, block);
    let (mut start, mut end) = (2 * block, len - block);
    let mut ends = Ends { keys, low: 0, high: len };
    while end - start >= block {
        let from_start = start - ends.low <= ends.high - end;
        let next = read::<S, V>(simd, ends.keys, select_unpredictable(from_start, start, end - block));
        let step = usize::from(from_start) * block;
        (start, end) = (start + step, end + step - block);
        for vector in current {
            ends.write(split(vector));
        }
        current = next;
    }
    // With the rest in hand the gaps are one, which single keys bring to a whole number of vectors.
    let rest = read::<S, V>(simd, ends.keys, start);
    let (vectors, singles) = ((end - start) / V::LEN, (end - start) % V::LEN);
    for &key in &rest[vectors].as_slice()[..singles] {
        (ends.keys[ends.low], ends.keys[ends.high - 1]) = (key, key);
        ends.low += usize::from(key <= pivot);
        ends.high -= usize::from(key > pivot);
    }
    for &vector in &rest[..vectors] {
        ends.write(split(vector));
    }
    for block in [current, held[0], held[1]] {
        for vector in block {
            ends.write(split(vector));
        }
    }
    ends.low
}

#[inline(always)]
fn read<S: Simd, V: SimdInt<S, Element: Key>>(simd: S, keys: &[V::Element], start: usize) -> [V; UNROLL] {
    let keys = &keys[start..][..UNROLL * V::LEN];
    let mut block = [V::from_slice(simd, &keys[..V::LEN]); UNROLL];
    for (index, vector) in block.iter_mut().enumerate() {
        *vector = V::from_slice(simd, &keys[index * V::LEN..][..V::LEN]);
    }
    block
}

/// A vector whose keys beyond a pivot have been moved to its end, and the number of those.
type Split<V> = (V, usize);

#[inline(always)]
fn shuffled<S: Simd, K: Key>(simd: S, vector: K::Vector<S>, pivot: K) -> Split<K::Vector<S>> {
    let greater = vector.simd_gt(K::Vector::<S>::splat(simd, pivot)).to_bitmask() as usize;
    let vector = vector.swizzle_dyn(u8x32::from_slice(simd, &K::SHUFFLES[greater % K::SHUFFLES.len()]));
    (vector, greater.count_ones() as usize)
}

/// AVX-512 needs no table, which for its sixteen lanes would be too large.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn compressed<S: Simd, V: SimdInt<S>>(simd: S, vector: V, pivot: V::Element) -> Split<V> {
    let greater = vector.simd_gt(V::splat(simd, pivot));
    // Both kinds go in one vector, since at the last both ends are written at one place.
    let vector = vector.compress_merge(!greater, vector.compress(greater).reverse());
    (vector, greater.to_bitmask().count_ones() as usize)
}

/// The keys before `low` are at most the pivot, and those from `high` on are greater.
struct Ends<'a, K> {
    keys: &'a mut [K],
    low: usize,
    high: usize,
}

impl<K: Key> Ends<'_, K> {
    /// Writes the whole vector at both ends, each of which keeps only its own lanes.
    #[inline(always)]
    fn write<S: Simd, V: SimdInt<S, Element = K>>(&mut self, (vector, greater): Split<V>) {
        let last = self.keys.len() - V::LEN;
        for start in [self.low, self.high - V::LEN] {
            assert!(start <= last);
            vector.store_slice(&mut self.keys[start..start + V::LEN]);
        }
        self.low += V::LEN - greater;
        self.high -= greater;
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
