//! Makes bitmasks, and finds or copies what their set bits choose. Bit 0 is a word's lowest.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fearless_simd::{Simd, dispatch, prelude::*, u8x64};

use crate::prefetch::{AHEAD, fetch_ahead};
use crate::{Level, Stores, Writer};

/// A word with more set bits than this is decoded by vectors.
pub(crate) const DENSE: usize = 8;

/// Sets one bit for each flag that is not zero, padding the last word with zeros.
pub fn pack(level: Level, flags: &[u8], words: &mut [u64]) {
    #[inline(always)]
    fn whole_words<S: Simd>(simd: S, flags: &[[u8; 64]], words: &mut [u64]) {
        for (word, flags) in words.iter_mut().zip(flags) {
            *word = !u8x64::from_slice(simd, flags).simd_eq(0).to_bitmask();
        }
    }
    let (whole, rest) = flags.as_chunks::<64>();
    dispatch!(level.0, simd => whole_words(simd, whole, words));
    if !rest.is_empty() {
        words[whole.len()] = rest.iter().rev().fold(0, |word, &flag| word << 1 | u64::from(flag != 0));
    }
}

/// Sets the first `len` bits, and clears the rest of the last word.
pub fn fill(len: usize, words: &mut [u64]) {
    words.fill(u64::MAX);
    if !len.is_multiple_of(64) {
        words[len / 64] = (1 << (len % 64)) - 1;
    }
}

/// Clears the bits at `int64` `indices`, to which `len` is added if they are negative. The `words` begin with bit
/// `first`, and indices beyond them are passed over.
pub fn clear(level: Level, indices: &[u8], len: usize, first: usize, words: &mut [u64]) {
    const BATCH: usize = 512;
    const WORDS_AHEAD: usize = 24;
    #[inline(always)]
    fn run<S: Simd>(simd: S, indices: &[i64], len: i64, first: i64, words: &mut [u64]) {
        let (end, mut inside) = (64 * words.len() as u64, [0; BATCH + WORDS_AHEAD]);
        let bit = |index: i64| (index + (index >> 63 & len) - first) as u64;
        let clear = |words: &mut [u64], bit: u64| words[bit as usize / 64] &= !(1 << (bit % 64));
        let (batches, rest) = indices.as_chunks::<BATCH>();
        for batch in batches {
            let mut count = 0;
            for part in batch.chunks_exact(S::i64s::LEN) {
                fetch_ahead(part, AHEAD / size_of::<i64>(), 1);
                let indices = S::i64s::from_slice(simd, part);
                let bits: S::u64s = (indices + (indices >> 63 & len) - first).bitcast();
                let is_inside = bits.simd_lt(end);
                bits.compress(is_inside).store_slice(&mut inside[count..][..S::u64s::LEN]);
                count += is_inside.to_bitmask().count_ones() as usize;
            }
            for (&bit, &later) in inside[..count].iter().zip(&inside[WORDS_AHEAD..]) {
                fetch_ahead(words, later as usize / 64, 1);
                clear(words, bit);
            }
        }
        rest.iter().map(|&index| bit(index)).filter(|&bit| bit < end).for_each(|bit| clear(words, bit));
    }
    dispatch!(level.0, simd => run(simd, cast_slice(indices), len as i64, first as i64, words));
}

/// Appends `source` with only the bits that a repeated `pattern` has, which is at most [`Writer::ROOM`] long.
pub fn masked(level: Level, source: &[u8], pattern: &[u8], out: &mut Writer<'_>) {
    vectorized!(level, {
        for part in source.chunks(pattern.len()) {
            fetch_ahead(part, AHEAD, part.len());
            for ((out, byte), mask) in out.room::<u8>(part.len()).iter_mut().zip(part).zip(pattern) {
                *out = byte & mask;
            }
            out.advance(part.len());
        }
    });
}

/// Makes an element for each of the next `total` set bits from position `start` on. `each(first, word, count,
/// room)` writes those for the lowest `count` set bits of a word whose bit 0 is at `first`. It may spoil the rest
/// of the room, which has 64 elements except near the end.
#[inline(always)]
fn by_words<T: Pod>(
    words: &[u64],
    start: usize,
    mut total: usize,
    out: &mut Writer<'_>,
    mut each: impl FnMut(usize, u64, usize, &mut [T]),
) {
    let (mut index, mut keep) = (start / 64, u64::MAX << (start % 64));
    while total > 0 {
        let (room, mut done) = (out.room::<T>(total.min(Writer::PART / size_of::<T>() + 63)), 0);
        let end = if room.len() == total { total } else { room.len() - 63 };
        while done < end {
            let word = words[index] & keep;
            let count = (word.count_ones() as usize).min(total - done);
            each(64 * index, word, count, &mut room[done..]);
            (index, keep, done) = (index + 1, u64::MAX, done + count);
        }
        out.advance(done * size_of::<T>());
        total -= done;
    }
}

/// Gives each item of `out` the `value` of the next set bit of `word`, or else of 64. Returns the bits left.
#[inline(always)]
pub(crate) fn by_bits<T>(mut word: u64, out: &mut [T], mut value: impl FnMut(usize) -> T) -> u64 {
    for out in out {
        *out = value(word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
    }
    word
}

/// Writes `base + scale * position` for the set bits from position `start` on.
pub fn positions(level: Level, words: &[u64], start: usize, base: i64, scale: i64, out: &mut [i64]) {
    vectorized!(
        level,
        by_words(
            words,
            start,
            out.len(),
            &mut Writer::new(Stores::CACHED, cast_slice_mut(out)),
            #[inline(always)]
            |first, word, count, room| {
                by_bits(word, &mut room[..count], |bit| base + scale * (first + bit) as i64);
            },
        )
    );
}

/// Appends the `count` elements of `width` bytes that the set bits from position `start` on choose. `source`
/// begins with the element of that position.
pub fn compress(
    level: Level,
    width: usize,
    words: &[u64],
    start: usize,
    source: &[u8],
    count: usize,
    out: &mut Writer<'_>,
) {
    macro_rules! with_vector {
        ($vector:ident) => {{
            #[inline(always)]
            fn run<S: Simd>(simd: S, words: &[u64], start: usize, source: &[u8], count: usize, out: &mut Writer<'_>) {
                compress_words(words, start, cast_slice(source), count, out, #[inline(always)] |word, source, out| {
                    compress_vectors::<S, S::$vector>(simd, word, source, out)
                });
            }
            dispatch!(level.0, simd => run(simd, words, start, source, count, out))
        }};
    }
    match width {
        1 => with_vector!(u8s),
        2 => with_vector!(u16s),
        4 => with_vector!(u32s),
        8 => with_vector!(u64s),
        _ => compress_words::<[u64; 2]>(words, start, cast_slice(source), count, out, |word, source, out| {
            by_bits(word, &mut out[..word.count_ones() as usize], |bit| source[bit]);
        }),
    }
}

/// Hands `dense` each word with many set bits that has 64 elements to read and room to write.
#[inline(always)]
fn compress_words<T: Pod>(
    words: &[u64],
    start: usize,
    source: &[T],
    total: usize,
    out: &mut Writer<'_>,
    dense: impl Fn(u64, &[T; 64], &mut [T; 64]),
) {
    by_words(
        words,
        start,
        total,
        out,
        #[inline(always)]
        |first, word, count, room| {
            let first = first.wrapping_sub(start);
            match (source.get(first..).and_then(<[T]>::first_chunk), room.first_chunk_mut()) {
                (Some(source), Some(room)) if count == 64 => *room = *source,
                (Some(source), Some(room)) if count > DENSE => {
                    fetch_ahead(source, AHEAD / size_of::<T>(), 64);
                    dense(word, source, room);
                }
                _ => _ = by_bits(word, &mut room[..count], |bit| source[first.wrapping_add(bit)]),
            }
        },
    );
}

#[inline(always)]
fn compress_vectors<S: Simd, V: SimdBase<S>>(
    simd: S,
    word: u64,
    source: &[V::Element; 64],
    out: &mut [V::Element; 64],
) {
    let mut done = 0;
    for first in (0..64).step_by(V::LEN) {
        let bits = word >> first & u64::MAX >> (64 - V::LEN);
        let chosen =
            V::from_slice(simd, &source[first..first + V::LEN]).compress(V::Mask::from_bitmask(simd, bits));
        chosen.store_slice(&mut out[done..done + V::LEN]);
        done += bits.count_ones() as usize;
    }
}
