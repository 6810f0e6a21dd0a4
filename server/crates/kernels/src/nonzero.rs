//! The indices of the set bits of a mask, in a tensor of any shape.

use std::ops::Range;

use arrayd_tensor::MAX_RANK;
use bytemuck::cast_slice;
use fearless_simd::{Simd, dispatch, prelude::*};

use crate::bits::{DENSE, by_bits};
use crate::map::RUN;
use crate::{Level, Writer};

/// The set bits that are found before their indices are written.
const BATCH: usize = 2048;

/// The most words that a batch spans, so that a position within it has 32 bits.
const BATCH_WORDS: usize = 1 << 26;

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
        1 => fixed_indices::<1>(level, words, start, base, cursor, out),
        2 => fixed_indices::<2>(level, words, start, base, cursor, out),
        3 => fixed_indices::<3>(level, words, start, base, cursor, out),
        4 => fixed_indices::<4>(level, words, start, base, cursor, out),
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

fn fixed_indices<const N: usize>(
    level: Level,
    words: &[u64],
    start: usize,
    base: usize,
    mut cursor: Cursor<'_>,
    out: &mut Writer<'_>,
) {
    // Within a row only the last axis moves, and only if it is wanted.
    let moves = -i64::from(cursor.axes[N - 1] + 1 == cursor.shape.len());
    let row_len = cursor.shape[cursor.shape.len() - 1];
    let (mut index, mut row_start, mut row_end) = ([0; N], 0, 0);
    // The index of a position, and the end of its row.
    let mut locate = inlined!(|position: usize| {
        if position >= row_end {
            cursor.seek(position);
            index.copy_from_slice(&cursor.index[..N]);
            index[N - 1] &= !moves;
            (row_start, row_end) = (cursor.row.start, cursor.row.end);
        }
        let mut found = index;
        found[N - 1] |= (position - row_start) as i64 & moves;
        (found, row_end)
    });
    let (mut start, mut batch) = (start, [0; BATCH + 64]);
    while out.left() > 0 {
        let (wanted, rest) = (BATCH.min(out.left() / size_of::<[i64; N]>()), &words[start / 64..]);
        let (count, used) = dispatch!(level.0, simd => find(simd, rest, start % 64, wanted, &mut batch));
        let (origin, mut found) =
            (base + start / 64 * 64, &batch[..count.min(out.left() / size_of::<[i64; N]>())]);
        start = (start / 64 + used) * 64;
        if found.len().saturating_mul(row_len) < RUN * 64 * used {
            out.produce(found.len(), |first, rows: &mut [[i64; N]]| {
                rows.iter_mut()
                    .zip(&found[first..])
                    .for_each(|(row, &at)| *row = locate(origin + at as usize).0);
            });
            continue;
        }
        while let &[head, ..] = found {
            let (index, row_end) = locate(origin + head as usize);
            let in_row = found.partition_point(|&at| origin + (at as usize) < row_end);
            along_row(level, index, moves, &found[..in_row], out);
            found = &found[in_row..];
        }
    }
}

/// Lists the set bits from position `start` on, a word at a time, until it has those `wanted`. Gives their
/// number, and that of the words.
#[inline(always)]
fn find<S: Simd>(
    simd: S,
    words: &[u64],
    start: usize,
    wanted: usize,
    out: &mut [u32; BATCH + 64],
) -> (usize, usize) {
    let lanes = S::u32s::from_fn(simd, |lane| lane as u32);
    let (mut count, mut used, mut keep) = (0, 0, u64::MAX << start);
    while count < wanted.min(BATCH) && used < BATCH_WORDS {
        let (word, first, room) = (words[used] & keep, 64 * used as u32, &mut out[count..count + 64]);
        let ones = word.count_ones() as usize;
        if ones <= DENSE {
            // A few are written whether they are set or not, since a branch on that cannot be foreseen.
            let position = |bit: usize| first.wrapping_add(bit as u32);
            let rest = by_bits(word, &mut room[..3], position);
            if rest != 0 {
                by_bits(rest, &mut room[3..DENSE], position);
            }
        } else {
            let mut done = 0;
            for shift in (0..64).step_by(S::u32s::LEN) {
                let bits = word >> shift & u64::MAX >> (64 - S::u32s::LEN);
                let chosen = (lanes + (first + shift as u32)).compress(SimdMask::from_bitmask(simd, bits));
                chosen.store_slice(&mut room[done..done + S::u32s::LEN]);
                done += bits.count_ones() as usize;
            }
        }
        (count, used, keep) = (count + ones, used + 1, u64::MAX);
    }
    (count, used)
}

/// Appends the indices of `positions` in one row, given the `index` of the first.
fn along_row<const N: usize>(
    level: Level,
    index: [i64; N],
    moves: i64,
    positions: &[u32],
    out: &mut Writer<'_>,
) {
    vectorized!(level, {
        let head = positions[0];
        let write = inlined!(|first: usize, rows: &mut [[i64; N]]| {
            let positions = &positions[first..][..rows.len()];
            for (row, &at) in rows.iter_mut().zip(positions) {
                for axis in 0..N {
                    row[axis] = index[axis] + if axis + 1 == N { i64::from(at - head) & moves } else { 0 };
                }
            }
        });
        out.produce_runs::<[i64; N], RUN>(level, positions.len(), write);
    });
}
