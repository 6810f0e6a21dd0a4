//! Copies a plane whose rows lie closer together in the source than its columns do.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fearless_simd::{Simd, dispatch, prelude::*, u8x16, u16x8, u32x4, u64x2};

use super::{Axis, scatter_line};
use crate::prefetch::{LINE, fetch_ahead};
use crate::{Level, Stores};

/// A plane of up to this many bytes stays in the L1 cache, whatever its strides.
const SMALL: usize = 16 << 10;

/// The most rows in a block, the bytes of each that are used, and the distance between them.
const HEIGHT: usize = 64;
const RUN: usize = 1024;
const PITCH: usize = RUN + LINE;

/// How many of the source's rows are fetched ahead. Hardware does not follow strides this long.
const ROWS_AHEAD: isize = 16;

/// A large plane goes through a block, so that each side is touched several whole cache lines at a time.
/// Strides that are powers of two would otherwise evict each line before its next use.
pub(super) fn transpose<T: Pod>(
    level: Level,
    stores: Stores<'_>,
    source: &[T],
    start: usize,
    target: &mut [T],
    rows: Axis,
    columns: Axis,
) {
    if rows.len * columns.len * size_of::<T>() <= SMALL {
        return dispatch!(level.0, simd => turn(simd, source, start, target, rows, columns));
    }
    let mut block = [0u128; HEIGHT * PITCH / 16];
    let block = cast_slice_mut::<u8, T>(cast_slice_mut(&mut block));
    let (run, pitch) = (RUN / size_of::<T>(), PITCH / size_of::<T>());
    for row in (0..rows.len).step_by(HEIGHT) {
        for column in (0..columns.len).step_by(run) {
            let down = Axis { len: HEIGHT.min(rows.len - row), to: pitch, ..rows };
            let across = Axis { len: run.min(columns.len - column), ..columns };
            let from = start.wrapping_add_signed(row as isize * rows.from + column as isize * columns.from);
            dispatch!(level.0, simd => turn(simd, source, from, block, down, across));
            for (index, line) in block.chunks(pitch).take(down.len).enumerate() {
                let out = &mut target[(row + index) * rows.to + column..][..across.len];
                // The lines that a run shares with its neighbours cannot be streamed.
                if stores.streams()
                    && !(out.as_ptr().addr() | (rows.to * size_of::<T>())).is_multiple_of(LINE)
                {
                    fetch_ahead(out, 4 * rows.to + across.len - 1, 1);
                    fetch_ahead(out, 4 * rows.to, 1);
                }
                stores.copy(cast_slice(&line[..across.len]), cast_slice_mut(out));
            }
        }
    }
}

/// Copies squares of vectors where the source's rows are contiguous, and single elements elsewhere.
#[inline(always)]
fn turn<S: Simd, T: Pod>(simd: S, source: &[T], start: usize, target: &mut [T], rows: Axis, columns: Axis) {
    macro_rules! with_vector {
        ($vector:ident, $side:literal) => {
            squares::<S, $vector<S>, $side>(
                simd,
                cast_slice(source),
                start,
                cast_slice_mut(target),
                rows,
                columns,
            )
        };
    }
    let (height, width) = match (rows.from, size_of::<T>()) {
        (1, 1) => with_vector!(u8x16, 16),
        (1, 2) => with_vector!(u16x8, 8),
        (1, 4) => with_vector!(u32x4, 4),
        (1, 8) => with_vector!(u64x2, 2),
        _ => (0, 0),
    };
    for column in if height == rows.len { width } else { 0 }..columns.len {
        let row = if column < width { height } else { 0 };
        let from = start.wrapping_add_signed(row as isize * rows.from + column as isize * columns.from);
        if column >= width {
            fetch_column(source, from, rows, columns);
        }
        scatter_line(source, from, &mut target[row * rows.to + column..], rows.len - row, rows);
    }
}

/// Copies all the whole squares of `SIDE` elements, and gives the rows and the columns that those cover.
#[inline(always)]
fn squares<S: Simd, V: SimdBase<S, Element: Pod>, const SIDE: usize>(
    simd: S,
    source: &[V::Element],
    start: usize,
    target: &mut [V::Element],
    rows: Axis,
    columns: Axis,
) -> (usize, usize) {
    let (height, width) = (rows.len / SIDE * SIDE, columns.len / SIDE * SIDE);
    for column in (0..width).step_by(SIDE) {
        let mut lines = [&[][..]; SIDE];
        for (index, line) in lines.iter_mut().enumerate() {
            let from = start.wrapping_add_signed((column + index) as isize * columns.from);
            fetch_column(source, from, rows, columns);
            *line = source[from..][..height].as_chunks::<SIDE>().0;
        }
        for square in 0..height / SIDE {
            let mut vectors = [V::from_slice(simd, &lines[0][square]); SIDE];
            for (vector, line) in vectors.iter_mut().zip(lines) {
                *vector = V::from_slice(simd, &line[square]);
            }
            // Each perfect shuffle swaps one bit of a vector's number with one of a lane's.
            for _ in 0..SIDE.ilog2() {
                let before = vectors;
                for index in 0..SIDE / 2 {
                    (vectors[2 * index], vectors[2 * index + 1]) =
                        before[index].interleave(before[index + SIDE / 2]);
                }
            }
            for (index, vector) in vectors.iter().enumerate() {
                vector.store_slice(&mut target[(square * SIDE + index) * rows.to + column..][..SIDE]);
            }
        }
    }
    (height, width)
}

/// Prefetches the part of the source that a later column will need.
#[inline(always)]
fn fetch_column<T: Pod>(source: &[T], from: usize, rows: Axis, columns: Axis) {
    let (first, reach) =
        (from.wrapping_add_signed(ROWS_AHEAD * columns.from), (rows.len - 1) as isize * rows.from);
    let lowest = first.wrapping_add_signed(reach.min(0)).wrapping_mul(size_of::<T>());
    let bytes = (reach.unsigned_abs() + 1) * size_of::<T>();
    if bytes <= 2 * RUN {
        let skew = source.as_ptr().addr().wrapping_add(lowest) % LINE;
        fetch_ahead(cast_slice::<T, u8>(source), lowest, bytes + skew);
    }
}
