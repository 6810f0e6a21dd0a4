//! Quicksort, which is quickselect when it leaves out the parts that nobody wants.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::partition::partition;
use super::{Key, Wanted, network};
use crate::Level;

/// Orders each line of `len` keys of `width` bytes, as far as it is `wanted`.
pub fn order(level: Level, width: usize, keys: &mut [u8], len: usize, wanted: Wanted<'_>) {
    by_width!(
        width,
        for line in cast_slice_mut::<u8, T>(keys).chunks_exact_mut(len) {
            quicksort(level, line, 0..len, wanted, 2 * len.ilog2() + 4);
        },
        4 => i32,
        8 => i64
    );
}

/// Groups keys of `width` bytes into a bucket up to and including each of the ascending `splitters`,
/// and one beyond. The keys of bucket `i` are then those from `bounds[i]` to `bounds[i + 1]`.
pub fn split(level: Level, width: usize, keys: &mut [u8], splitters: &[u8], bounds: &mut [usize]) {
    (bounds[0], bounds[bounds.len() - 1]) = (0, keys.len() / width);
    by_width!(width, bisect::<T>(level, cast_slice_mut(keys), cast_slice(splitters), bounds), 4 => i32, 8 => i64);
}

fn bisect<K: Key>(level: Level, keys: &mut [K], splitters: &[K], bounds: &mut [usize]) {
    let middle = splitters.len() / 2;
    if let Some(&splitter) = splitters.get(middle) {
        let (start, end) = (bounds[0], bounds[bounds.len() - 1]);
        bounds[middle + 1] = start + partition(level, &mut keys[start..end], splitter);
        bisect(level, keys, &splitters[..middle], &mut bounds[..middle + 2]);
        bisect(level, keys, &splitters[middle + 1..], &mut bounds[middle + 1..]);
    }
}

/// `wanted` counts from the start of `part`. After `depth` more cuts the pivots are taken to be bad.
fn quicksort<K: Key>(level: Level, keys: &mut [K], part: Range<usize>, wanted: Wanted<'_>, depth: u32) {
    let (start, len) = (part.start, part.len());
    if wanted.is_empty() {
        return;
    } else if len <= network::REGISTERS * K::LANES {
        return network::sort(level, keys, part);
    } else if depth == 0 {
        return keys[part].sort_unstable();
    }
    let pivot = pivot(&keys[part.clone()]);
    let mut low = partition(level, &mut keys[part.clone()], pivot);
    if low < len {
        quicksort(level, keys, start..start + low, wanted.within(0..low), depth - 1);
        quicksort(level, keys, start + low..part.end, wanted.within(low..len), depth - 1);
    } else if pivot > K::min_value() {
        // The pivot is the greatest key, so its equals are done once they are at the end.
        low = partition(level, &mut keys[part], pivot - K::one());
        quicksort(level, keys, start..start + low, wanted.within(0..low), depth - 1);
    }
}

/// Tukey's ninther, and for many keys the median of three of those.
fn pivot<K: Key>(keys: &[K]) -> K {
    let median = |[a, b, c]: [K; 3]| a.max(b).min(a.min(b).max(c));
    let ninther = |keys: &[K]| {
        let step = (keys.len() / 9 - 1) | 1;
        median([0, 1, 2].map(|first| median([0, 3, 6].map(|at| keys[(first + at) * step + step / 2]))))
    };
    match keys.len() / 3 {
        ..512 => ninther(keys),
        third => median([0, 1, 2].map(|index| ninther(&keys[index * third..][..third]))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scrambled<K: From<i32>>(len: usize) -> Vec<K> {
        (0..len as i32).map(|index| K::from(index.wrapping_mul(0x61c8_8647) >> 20)).collect()
    }

    fn assert_sorts<K: Key + From<i32>>(level: Level, len: usize, depth: u32) {
        let (mut keys, mut expected) = (scrambled::<K>(len), scrambled::<K>(len));
        expected.sort_unstable();
        quicksort(level, &mut keys, 0..len, Wanted::new(None), depth);
        assert_eq!(keys, expected, "{level:?}");
    }

    #[test]
    fn every_level_sorts_even_when_the_cuts_run_out() {
        for level in Level::all() {
            for (len, depth) in (1..300).chain([5000]).flat_map(|len| [(len, 0), (len, 2), (len, 30)]) {
                assert_sorts::<i32>(level, len, depth);
                assert_sorts::<i64>(level, len, depth);
            }
        }
    }

    #[test]
    fn every_level_selects_without_sorting() {
        let mut sorted = scrambled::<i32>(5000);
        sorted.sort_unstable();
        for level in Level::all() {
            let mut keys = scrambled::<i32>(5000);
            quicksort(level, &mut keys, 0..5000, Wanted::new(Some(&[1234])), 30);
            assert!(keys[1234] == sorted[1234] && !keys.is_sorted());
            keys[..1234].sort_unstable();
            keys[1235..].sort_unstable();
            assert_eq!(keys, sorted, "{level:?}");
        }
    }
}
