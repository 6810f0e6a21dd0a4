//! Copies short rows that lie close together, such as pixels or points, several to a vector.

use fearless_simd::{Simd, dispatch, prelude::*};

use super::Axis;
use crate::prefetch::{AHEAD, LINE, fetch_ahead};
use crate::{Level, Writer};

/// Whether a row of `columns`, of elements of `width` bytes, lies within one of the level's vectors.
pub(super) fn fits(level: Level, width: usize, columns: Axis) -> bool {
    fn vector_bytes<S: Simd>(_: S) -> usize {
        S::u8s::LEN
    }
    let elements = columns.len.max((columns.len - 1) * columns.from.unsigned_abs() + 1);
    elements * width <= dispatch!(level.0, simd => vector_bytes(simd))
}

/// Appends planes of rows, which must [fit](fits), of elements of `width` bytes.
pub(super) fn append(
    level: Level,
    width: usize,
    source: &[u8],
    start: usize,
    axes: [Axis; 3],
    out: &mut Writer<'_>,
) {
    let axes = axes.map(|axis| Axis { from: axis.from * width as isize, ..axis });
    dispatch!(level.0, simd => by_vectors(simd, width, source, start * width, axes, out));
}

/// All strides count bytes. Each vector that is stored runs on into the next one's place. At the ends of the
/// buffers, bytes are copied singly.
#[inline(always)]
fn by_vectors<S: Simd>(
    simd: S,
    width: usize,
    source: &[u8],
    start: usize,
    [planes, rows, columns]: [Axis; 3],
    out: &mut Writer<'_>,
) {
    let (vector, row_bytes) = (S::u8s::LEN, columns.len * width);
    let reach = (columns.len - 1) as isize * columns.from;
    let spare = vector - reach.unsigned_abs() - width;
    let group =
        (vector / row_bytes).min(spare.checked_div(rows.from.unsigned_abs()).map_or(vector, |more| more + 1));
    let (step, group_bytes) = (group as isize * rows.from, group * row_bytes);
    // From the group's first element to its lowest byte, from which the pattern counts.
    let lowest = reach.min(0) + (step - rows.from).min(0);
    let mut pattern = [0; LINE];
    for (row, bytes) in pattern[..group_bytes].chunks_exact_mut(row_bytes).enumerate() {
        for (column, bytes) in bytes.chunks_exact_mut(width).enumerate() {
            let first = row as isize * rows.from + column as isize * columns.from - lowest;
            bytes.iter_mut().zip(first..).for_each(|(byte, at)| *byte = at as u8);
        }
    }
    let shuffle = S::u8s::from_slice(simd, &pattern[..vector]);
    let lead = AHEAD / step.unsigned_abs().clamp(1, AHEAD / 16);
    let to_next_plane = planes.from - rows.len as isize * rows.from;
    for plane in 0..planes.len {
        let mut from = start.wrapping_add_signed(plane as isize * planes.from + lowest);
        let mut left = rows.len * row_bytes;
        while left > 0 {
            let (room, mut done) = (out.room::<u8>(Writer::PART + vector), 0);
            while let Some(bytes) = source.get(from..).and_then(|rest| rest.get(..vector))
                && let Some(place) = room.get_mut(done..done + vector)
                && done < left
            {
                let later =
                    lead as isize * step + if done + lead * group_bytes < left { 0 } else { to_next_plane };
                fetch_ahead(source, from.wrapping_add_signed(later), 1);
                S::u8s::from_slice(simd, bytes).swizzle_dyn(shuffle).store_slice(place);
                (from, done) = (from.wrapping_add_signed(step), done + group_bytes);
            }
            if done == 0 {
                done = group_bytes.min(left);
                let bytes = pattern.iter().map(|&at| source[from.wrapping_add(at.into())]);
                room[..done].iter_mut().zip(bytes).for_each(|(out, byte)| *out = byte);
                from = from.wrapping_add_signed(step);
            }
            out.advance(done.min(left));
            left -= done.min(left);
        }
    }
}
