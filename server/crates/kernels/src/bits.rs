//! Makes bitmasks, and finds or copies what their set bits choose. Bit 0 is a word's lowest.

use std::ops::Range;

use arrayd_tensor::MAX_RANK;
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fearless_simd::{Simd, dispatch, i64x4, prelude::*, u8x64};

use crate::prefetch::{AHEAD, fetch_ahead};
use crate::{Level, Stores, Writer};

/// A word with more set bits than this is decoded by vectors.
const DENSE: usize = 8;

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

/// Clears the bits at `int64` `indices`, to which `len` is added if they are negative.
pub fn clear(indices: &[u8], len: usize, words: &mut [u64]) {
    let (indices, bit) =
        (cast_slice::<u8, i64>(indices), |index: i64| (index + (index >> 63 & len as i64)) as usize);
    for (at, &index) in indices.iter().enumerate() {
        fetch_ahead(words, bit(*indices.get(at + 32).unwrap_or(&index)) / 64, 1);
        words[bit(index) / 64] &= !(1 << (bit(index) % 64));
    }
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
fn by_bits<T>(mut word: u64, out: &mut [T], mut value: impl FnMut(usize) -> T) -> u64 {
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

/// Fills `out` with a row for each set bit from position `start` on: its index along each of `axes`, in a
/// tensor of `shape` in which the first word begins at element `base`.
pub fn indices(
    level: Level,
    words: &[u64],
    start: usize,
    base: usize,
    shape: &[usize],
    axes: &[usize],
    out: &mut Writer<'_>,
) {
    let mut cursor = Cursor { shape, axes, row: 0..0, index: [0; MAX_RANK] };
    match axes.len() {
        1 => dispatch!(level.0, simd => fixed_indices::<_, 1>(simd, words, start, base, cursor, out)),
        2 => dispatch!(level.0, simd => fixed_indices::<_, 2>(simd, words, start, base, cursor, out)),
        3 => dispatch!(level.0, simd => fixed_indices::<_, 3>(simd, words, start, base, cursor, out)),
        4 => dispatch!(level.0, simd => fixed_indices::<_, 4>(simd, words, start, base, cursor, out)),
        rank => {
            let (mut index, mut word) = (start / 64, words[start / 64] & u64::MAX << (start % 64));
            while out.left() > 0 {
                while word == 0 {
                    index += 1;
                    word = words[index];
                }
                cursor.seek(base + 64 * index + word.trailing_zeros() as usize);
                out.extend(cast_slice(&cursor.index[..rank]));
                word &= word - 1;
            }
        }
    }
}

/// The index of the latest position, so that only a new row of the tensor costs divisions.
struct Cursor<'a> {
    shape: &'a [usize],
    axes: &'a [usize],
    /// The positions in the same row.
    row: Range<usize>,
    /// Along each of `axes`.
    index: [i64; MAX_RANK],
}

impl Cursor<'_> {
    #[inline(always)]
    fn seek(&mut self, position: usize) {
        let (mut rest, mut slot) = (position, self.axes.len());
        for (axis, &len) in self.shape.iter().enumerate().rev() {
            let (outer, index) = if axis == 0 { (0, rest) } else { (rest / len, rest % len) };
            if axis + 1 == self.shape.len() {
                self.row = position - index..position - index + len;
            }
            if slot > 0 && self.axes[slot - 1] == axis {
                slot -= 1;
                self.index[slot] = index as i64;
            }
            rest = outer;
        }
    }
}

#[inline(always)]
fn fixed_indices<S: Simd, const N: usize>(
    simd: S,
    words: &[u64],
    start: usize,
    base: usize,
    mut cursor: Cursor<'_>,
    out: &mut Writer<'_>,
) {
    // Within a row only the last axis moves, and only if it is wanted.
    let moves = -i64::from(cursor.axes[N - 1] + 1 == cursor.shape.len());
    let along = |distance: usize| -> [i64; N] {
        std::array::from_fn(|axis| if axis + 1 == N { distance as i64 & moves } else { 0 })
    };
    // For each four bits, how far the indices of the set ones are from that of the first bit.
    let mut nibbles = [[[0; N]; 4]; 16];
    for (nibble, rows) in nibbles.iter_mut().enumerate() {
        by_bits(nibble as u64, &mut rows[..nibble.count_ones() as usize], along);
    }
    let step: [i64x4<S>; N] = vectors(simd, &[along(4); 4]);
    let has_long_rows = cursor.shape[cursor.shape.len() - 1] >= 64;
    let (mut index, mut row_start, mut row_end) = ([0; N], 0, 0);
    // The index of a position, and the end of its row.
    let mut locate = std::convert::identity(
        #[inline(always)]
        |position: usize| {
            if position >= row_end {
                cursor.seek(position);
                index.copy_from_slice(&cursor.index[..N]);
                index[N - 1] &= !moves;
                (row_start, row_end) = (cursor.row.start, cursor.row.end);
            }
            let mut found = index;
            found[N - 1] |= (position - row_start) as i64 & moves;
            (found, row_end)
        },
    );
    by_words(
        words,
        start,
        out.left() / size_of::<[i64; N]>(),
        out,
        #[inline(always)]
        |first, word, count, room: &mut [[i64; N]]| {
            if has_long_rows
                && let Some(room) = room.first_chunk_mut::<64>()
                && let (origin, row_end) = locate(base + first)
                && base + first + 64 <= row_end
            {
                let index = |bit: usize| std::array::from_fn(|axis| origin[axis] + along(bit)[axis]);
                if count <= DENSE {
                    // A few are written whether they are set or not, since a branch on that cannot be foreseen.
                    let rest = by_bits(word, &mut room[..3], index);
                    by_bits(rest, &mut room[3..count.max(3)], index);
                    return;
                }
                let (mut origins, mut done) = (vectors(simd, &[origin; 4]), 0);
                for shift in (0..64).step_by(4) {
                    let (nibble, out) = (word >> shift & 15, room[done..done + 4].as_flattened_mut());
                    let distances = vectors(simd, &nibbles[nibble as usize]);
                    for at in 0..N {
                        (origins[at] + distances[at]).store_slice(&mut out[4 * at..][..4]);
                        origins[at] += step[at];
                    }
                    done += nibble.count_ones() as usize;
                }
                return;
            }
            by_bits(
                word,
                &mut room[..count],
                #[inline(always)]
                |bit| locate(base + first + bit).0,
            );
        },
    );
}

/// Four rows of `N` indices, as `N` vectors.
#[inline(always)]
fn vectors<S: Simd, const N: usize>(simd: S, rows: &[[i64; N]; 4]) -> [i64x4<S>; N] {
    let mut vectors = [i64x4::splat(simd, 0); N];
    for (vector, four) in vectors.iter_mut().zip(rows.as_flattened().chunks_exact(4)) {
        *vector = i64x4::from_slice(simd, four);
    }
    vectors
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
