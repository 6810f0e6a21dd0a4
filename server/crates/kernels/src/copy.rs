//! Copies between strided layouts: what makes views, transposes, broadcasts and joins dense.

use arrayd_tensor::Layout;
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use crate::dispatch::prefetch;
use crate::{Level, Stores};

/// An axis with its strides in the source and in the target.
#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    from: isize,
    to: usize,
}

const UNIT: Axis = Axis { len: 1, from: 1, to: 1 };

/// Copies elements of `width` bytes from one layout to another of the same shape. The target's
/// strides fall from axis to axis, as those of a part of a dense tensor do.
pub fn strided(
    level: Level,
    stores: Stores<'_>,
    width: usize,
    source: &[u8],
    from: &Layout,
    target: &mut [u8],
    to: &Layout,
) {
    let mut outer: SmallVec<[Axis; 4]> = SmallVec::new();
    for ((len, from), &to) in from.axes().zip(&to.strides).filter(|((len, _), _)| *len > 1) {
        let axis = Axis { len, from, to: to as usize };
        match outer.last_mut() {
            Some(last) if last.from == from * len as isize && last.to == axis.to * len => {
                *last = Axis { len: last.len * len, ..axis };
            }
            _ => outer.push(axis),
        }
    }
    let columns = if outer.last().is_some_and(|axis| axis.to == 1) { outer.pop() } else { None };
    let columns = columns.unwrap_or(UNIT);
    let rows = row_axis(&outer, columns).map_or(UNIT, |axis| outer.remove(axis));

    for mut index in 0..outer.iter().map(|axis| axis.len).product() {
        let (mut from, mut to) = (from.offset, to.offset);
        for axis in outer.iter().rev() {
            from = from.wrapping_add_signed((index % axis.len) as isize * axis.from);
            to += index % axis.len * axis.to;
            index /= axis.len;
        }
        by_width!(
            width,
            plane::<T>(
                level,
                stores,
                cast_slice(source),
                from,
                &mut cast_slice_mut(target)[to..],
                rows,
                columns
            )
        );
    }
}

/// Fills `out` with the elements of `width` bytes that lie `stride` apart from element `start`.
pub fn line(
    level: Level,
    stores: Stores<'_>,
    width: usize,
    source: &[u8],
    start: usize,
    stride: isize,
    out: &mut [u8],
) {
    let columns = Axis { len: out.len() / width, from: stride, to: 1 };
    by_width!(
        width,
        plane::<T>(level, stores, cast_slice(source), start, cast_slice_mut(out), UNIT, columns)
    );
}

/// The axis to copy together with the columns.
fn row_axis(outer: &[Axis], columns: Axis) -> Option<usize> {
    let innermost = outer.len().checked_sub(1)?;
    let moving = (0..outer.len()).filter(|&axis| outer[axis].from != 0);
    match moving.min_by_key(|&axis| outer[axis].from.unsigned_abs()) {
        // A transpose: the source's own rows must be read together, or each cache line is wasted.
        Some(axis) if outer[axis].from.abs() < columns.from.abs() && outer[axis].len * columns.len >= 64 => {
            Some(axis)
        }
        _ if outer[innermost].len * columns.len >= 64 => Some(innermost),
        _ => (0..outer.len()).max_by_key(|&axis| outer[axis].len),
    }
}

fn plane<T: Pod>(
    level: Level,
    stores: Stores<'_>,
    source: &[T],
    start: usize,
    target: &mut [T],
    rows: Axis,
    columns: Axis,
) {
    let at = move |row: usize, column: usize| {
        start.wrapping_add_signed(row as isize * rows.from + column as isize * columns.from)
    };
    let len = columns.len;
    if rows.len > 1 && rows.from == 0 && rows.to == len && len * size_of::<T>() < 1024 {
        plane(level, Stores::CACHED, source, start, target, UNIT, columns);
        return repeat(&mut target[..rows.len * len], len);
    }
    if rows.len > len && len <= if columns.from == 1 { 4 } else { 8 } {
        // Too short to be worth a loop each: go down the columns, a few rows at a time.
        for first in (0..rows.len).step_by(256) {
            let count = 256.min(rows.len - first);
            for column in 0..len {
                scatter_line(source, at(first, column), &mut target[first * rows.to + column..], count, rows);
            }
        }
        return;
    }
    if rows.len > 1 && rows.from != 0 && rows.from.abs() < columns.from.abs() && columns.from.abs() > 4 {
        return transpose(level, source, start, target, rows, columns);
    }
    vectorized!(level, {
        for row in 0..rows.len {
            let out = &mut target[row * rows.to..][..len];
            if columns.from == 1 {
                stores.copy(cast_slice(&source[at(row, 0)..][..len]), cast_slice_mut(out));
                continue;
            }
            stores.produce(
                out,
                #[inline(always)]
                |first, out| {
                    let (from, len) = (at(row, first), out.len());
                    match columns.from {
                        0 => out.fill(source[from]),
                        -1 => reversed(&source[from + 1 - len..=from], out),
                        2 => every::<T, 2>(&source[from..], out),
                        3 => every::<T, 3>(&source[from..], out),
                        4 => every::<T, 4>(&source[from..], out),
                        _ => scatter_line(source, from, out, len, columns),
                    }
                },
            );
        }
    });
}

#[inline(always)]
fn reversed<T: Pod>(source: &[T], out: &mut [T]) {
    for (out, &value) in out.iter_mut().zip(source.iter().rev()) {
        *out = value;
    }
}

/// Fills `target` with copies of its first `len` elements.
fn repeat<T: Pod>(target: &mut [T], mut len: usize) {
    while len < target.len() {
        let count = len.min(target.len() - len);
        target.copy_within(..count, len);
        len += count;
    }
}

/// A constant stride, which the compiler turns into shuffles.
#[inline(always)]
fn every<T: Pod, const N: usize>(source: &[T], out: &mut [T]) {
    let last = out.len() - 1;
    for (out, group) in out.iter_mut().zip(source[..last * N].as_chunks::<N>().0) {
        *out = group[0];
    }
    out[last] = source[last * N];
}

/// Copies `count` elements, at least one, with both strides of `axis`.
#[inline(always)]
#[allow(unsafe_code)]
fn scatter_line<T: Pod>(source: &[T], start: usize, target: &mut [T], count: usize, axis: Axis) {
    let end = axis.from.checked_mul(count as isize - 1).and_then(|reach| start.checked_add_signed(reach));
    assert!(start < source.len() && end.is_some_and(|end| end < source.len()));
    assert!(axis.to.checked_mul(count - 1).is_some_and(|end| end < target.len()));
    for i in 0..count {
        // SAFETY: both indices move evenly between ends that were just checked.
        unsafe {
            let value = *source.get_unchecked(start.wrapping_add_signed(i as isize * axis.from));
            *target.get_unchecked_mut(i * axis.to) = value;
        }
    }
}

/// Copies a plane whose rows lie closer together in the source than its columns do.
///
/// It goes through a small dense block, so that each side is touched a whole cache line at a
/// time. Strides that are powers of two would otherwise evict each line before its next use.
fn transpose<T: Pod>(level: Level, source: &[T], start: usize, target: &mut [T], rows: Axis, columns: Axis) {
    const ROWS: usize = 16;
    const COLUMNS: usize = 64;
    let mut block = [[T::zeroed(); ROWS]; COLUMNS];
    vectorized!(level, {
        for column in (0..columns.len).step_by(COLUMNS) {
            let width = COLUMNS.min(columns.len - column);
            for row in (0..rows.len).step_by(ROWS) {
                let height = ROWS.min(rows.len - row);
                for (i, line) in block[..width].iter_mut().enumerate() {
                    let from = start
                        .wrapping_add_signed(row as isize * rows.from + (column + i) as isize * columns.from);
                    // Hardware does not follow strides this long.
                    prefetch(
                        cast_slice(source),
                        from.wrapping_add_signed(16 * columns.from).wrapping_mul(size_of::<T>()),
                    );
                    if rows.from == 1 && height == ROWS {
                        line.copy_from_slice(&source[from..][..ROWS]);
                    } else {
                        scatter_line(source, from, line, height, Axis { to: 1, ..rows });
                    }
                }
                for i in 0..height {
                    let out = &mut target[(row + i) * rows.to + column..][..width];
                    out.iter_mut().zip(&block).for_each(|(out, line)| *out = line[i]);
                }
            }
        }
    });
}
