//! Copies between strided layouts: what makes views, transposes, broadcasts and joins dense.

mod lines;
mod shuffle;
mod transpose;

use arrayd_tensor::Layout;
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use self::lines::lines;
use self::transpose::transpose;
use crate::{Level, Stores, Writer};

/// An axis with its strides in the source and in the target.
#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    from: isize,
    to: usize,
}

/// Fewer rows than this are not worth the making of a shuffle.
const MANY_ROWS: usize = 32;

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
    let is_whole = rows.len == 1 || rows.to == columns.len;
    let shuffles = is_whole && rows.len >= MANY_ROWS && shuffle::fits(level, width, columns);
    let has_planes = shuffles && outer.last().is_some_and(|axis| axis.to == rows.len * columns.len);
    let planes = if has_planes { outer.remove(outer.len() - 1) } else { UNIT };

    for mut index in 0..outer.iter().map(|axis| axis.len).product() {
        let (mut from, mut to) = (from.offset, to.offset);
        for axis in outer.iter().rev() {
            from = from.wrapping_add_signed((index % axis.len) as isize * axis.from);
            to += index % axis.len * axis.to;
            index /= axis.len;
        }
        if shuffles {
            let out = &mut target[to * width..][..planes.len * rows.len * columns.len * width];
            shuffle::append(
                level,
                width,
                source,
                from,
                [planes, rows, columns],
                &mut Writer::new(stores, out),
            );
            continue;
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

/// Appends the `len` elements of `width` bytes that lie `stride` apart from element `start`. The rest of `out` may
/// be overwritten.
pub fn line(
    level: Level,
    width: usize,
    source: &[u8],
    start: usize,
    stride: isize,
    len: usize,
    out: &mut Writer<'_>,
) {
    by_width!(
        width,
        lines::<T>(level, cast_slice(source), start, UNIT, Axis { len, from: stride, to: 1 }, out)
    );
}

/// Copies a few elements of `width` bytes, at least one. Each side is given as its first place and its stride, and the
/// target's stride is not negative.
pub fn spaced(
    level: Level,
    width: usize,
    source: &[u8],
    (start, from): (usize, isize),
    target: &mut [u8],
    (first, to): (usize, isize),
    len: usize,
) {
    by_width!(width, {
        let (source, target) = (cast_slice::<_, T>(source), &mut cast_slice_mut::<_, T>(target)[first..]);
        match (from, to) {
            (1, 1) => target[..len].copy_from_slice(&source[start..][..len]),
            (0, 1) => target[..len].fill(source[start]),
            (-1, 1) => {
                vectorized!(level, lines::reversed(&source[start + 1 - len..=start], &mut target[..len]))
            }
            _ => scatter_line(source, start, target, len, Axis { len, from, to: to.cast_unsigned() }),
        }
    });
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
    let (len, width) = (columns.len, size_of::<T>());
    let row_start = |row: usize| start.wrapping_add_signed(row as isize * rows.from);
    let is_whole = rows.len == 1 || rows.to == len;
    if rows.len > 1 && rows.from == 0 && is_whole && len * width < Writer::PART {
        // Repeat the short row in a small buffer, and then copy that buffer over and over.
        let mut copies = [0u128; 2 * Writer::PART / 16];
        let copies = &mut cast_slice_mut(cast_slice_mut::<_, u8>(&mut copies))
            [..2 * Writer::PART / (len * width) * len];
        let count = copies.len().min(rows.len * len);
        scatter_line(source, start, copies, len, columns);
        repeat(&mut copies[..count], len);
        let out = &mut Writer::new(stores, cast_slice_mut(&mut target[..rows.len * len]));
        while out.left() > 0 {
            out.extend(cast_slice(&copies[..count.min(out.left() / width)]));
        }
    } else if rows.len > len && len <= if columns.from == 1 { 4 } else { 8 } {
        // Too short to be worth a loop each: go down the columns, a few rows at a time.
        for first in (0..rows.len).step_by(256) {
            for column in 0..len {
                let from = row_start(first).wrapping_add_signed(column as isize * columns.from);
                scatter_line(
                    source,
                    from,
                    &mut target[first * rows.to + column..],
                    256.min(rows.len - first),
                    rows,
                );
            }
        }
    } else if rows.len > 1 && rows.from != 0 && rows.from.abs() < columns.from.abs() && columns.from.abs() > 4
    {
        transpose(level, stores, source, start, target, rows, columns);
    } else if is_whole {
        let out = &mut Writer::new(stores, cast_slice_mut(&mut target[..rows.len * len]));
        lines(level, source, start, rows, columns, out);
    } else {
        // The target has gaps, as one part of a join does.
        for row in 0..rows.len {
            let out = cast_slice_mut(&mut target[row * rows.to..][..len]);
            match columns.from {
                1 => stores.copy(cast_slice(&source[row_start(row)..][..len]), out),
                _ => lines(level, source, row_start(row), UNIT, columns, &mut Writer::new(stores, out)),
            }
        }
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
