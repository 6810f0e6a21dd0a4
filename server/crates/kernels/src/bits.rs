//! Makes bitmasks, and finds or copies what their set bits choose. Bit 0 is a word's lowest.

use arrayd_tensor::MAX_RANK;
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fearless_simd::{Simd, dispatch, prelude::*, u8x64};

use crate::Level;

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
    for &index in cast_slice::<u8, i64>(indices) {
        let bit = (index + (index >> 63 & len as i64)) as usize;
        words[bit / 64] &= !(1 << (bit % 64));
    }
}

/// Calls `each` with every item of `out` and the position of the next set bit from `start` on.
#[inline(always)]
fn for_each_set<T>(words: &[u64], start: usize, mut out: &mut [T], mut each: impl FnMut(&mut T, usize)) {
    let (mut index, mut word) = (start / 64, words[start / 64] & u64::MAX << (start % 64));
    loop {
        let (now, later) = out.split_at_mut(out.len().min(word.count_ones() as usize));
        for out in now {
            each(out, 64 * index + word.trailing_zeros() as usize);
            word &= word - 1;
        }
        if later.is_empty() {
            return;
        }
        (out, index) = (later, index + 1);
        word = words[index];
    }
}

/// Writes `base + scale * position` for the set bits from position `start` on.
pub fn positions(level: Level, words: &[u64], start: usize, base: i64, scale: i64, out: &mut [i64]) {
    vectorized!(
        level,
        for_each_set(
            words,
            start,
            out,
            #[inline(always)]
            |out, bit| *out = base + scale * bit as i64
        )
    );
}

/// Writes a row for each set bit from position `start` on: its index along each of `axes`, in a
/// tensor of `shape` in which the first word begins at element `base`.
pub fn indices(
    level: Level,
    words: &[u64],
    start: usize,
    base: usize,
    shape: &[usize],
    axes: &[usize],
    out: &mut [i64],
) {
    let cursor = Cursor { shape, axes, row: 0..0, index: [0; MAX_RANK] };
    match axes.len() {
        _ if shape.len() == 1 => positions(level, words, start, base as i64, 1, out),
        1 => fixed_indices::<1>(level, words, start, base, cursor, out),
        2 => fixed_indices::<2>(level, words, start, base, cursor, out),
        3 => fixed_indices::<3>(level, words, start, base, cursor, out),
        4 => fixed_indices::<4>(level, words, start, base, cursor, out),
        _ => {
            let (mut cursor, mut rows) = (cursor, out.chunks_exact_mut(axes.len()));
            for_each_set(words, start, &mut vec![(); rows.len()], |(), bit| {
                cursor.seek(base + bit);
                rows.next().into_iter().flatten().zip(cursor.index).for_each(|(out, index)| *out = index);
            });
        }
    }
}

/// The index of the latest position, so that only a new row of the tensor costs divisions.
struct Cursor<'a> {
    shape: &'a [usize],
    axes: &'a [usize],
    /// The positions in the same row.
    row: std::ops::Range<usize>,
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

fn fixed_indices<const N: usize>(
    level: Level,
    words: &[u64],
    start: usize,
    base: usize,
    mut cursor: Cursor<'_>,
    out: &mut [i64],
) {
    // Within a row only the last axis moves, and only if it is wanted.
    let moves = -i64::from(cursor.axes[N - 1] + 1 == cursor.shape.len());
    vectorized!(level, {
        let (mut index, mut row_start, mut row_end) = ([0; N], 0, 0);
        for_each_set(
            words,
            start,
            out.as_chunks_mut::<N>().0,
            #[inline(always)]
            |out, bit| {
                let position = base + bit;
                if position >= row_end {
                    cursor.seek(position);
                    index.copy_from_slice(&cursor.index[..N]);
                    index[N - 1] &= !moves;
                    (row_start, row_end) = (cursor.row.start, cursor.row.end);
                }
                *out = index;
                out[N - 1] |= (position - row_start) as i64 & moves;
            },
        );
    });
}

/// Fills `out` with the elements of `width` bytes that the set bits from position `start` on
/// choose. `source` begins with the element of that position.
pub fn compress(level: Level, width: usize, words: &[u64], start: usize, source: &[u8], out: &mut [u8]) {
    macro_rules! with_vector {
        ($vector:ident) => {{
            #[inline(always)]
            fn run<S: Simd>(simd: S, words: &[u64], start: usize, source: &[u8], out: &mut [u8]) {
                compress_words(words, start, cast_slice(source), cast_slice_mut(out), #[inline(always)] |word, source, out| {
                    compress_vectors::<S, S::$vector>(simd, word, source, out)
                });
            }
            dispatch!(level.0, simd => run(simd, words, start, source, out))
        }};
    }
    match width {
        1 => with_vector!(u8s),
        2 => with_vector!(u16s),
        4 => with_vector!(u32s),
        8 => with_vector!(u64s),
        _ => {
            let source = cast_slice::<u8, [u64; 2]>(source);
            vectorized!(
                level,
                for_each_set(words, start, cast_slice_mut(out), |out, bit| *out = source[bit - start])
            );
        }
    }
}

/// Hands `dense` each word with many set bits that has 64 elements to read and room to write.
#[inline(always)]
fn compress_words<T: Pod>(
    words: &[u64],
    start: usize,
    source: &[T],
    out: &mut [T],
    dense: impl Fn(u64, &[T; 64], &mut [T; 64]),
) {
    let (mut index, mut done) = (start / 64, 0);
    let mut word = words[index] & u64::MAX << (start % 64);
    loop {
        let count = (out.len() - done).min(word.count_ones() as usize);
        let first = (64 * index).wrapping_sub(start);
        match (source.get(first..).and_then(<[T]>::first_chunk), out[done..].first_chunk_mut()) {
            (Some(source), Some(out)) if count > 8 => dense(word, source, out),
            _ => {
                for out in &mut out[done..done + count] {
                    *out = source[first.wrapping_add(word.trailing_zeros() as usize)];
                    word &= word - 1;
                }
            }
        }
        (index, done) = (index + 1, done + count);
        if done == out.len() {
            return;
        }
        word = words[index];
    }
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
