//! Copies between strided layouts: what makes views, transposes, broadcasts and joins dense.

mod transpose;

use arrayd_tensor::Layout;
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use self::transpose::transpose;
use crate::prefetch::LINE;
use crate::{Ahead, Level, Stores, Writer};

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

/// Appends the `len` elements of `width` bytes that lie `stride` apart from element `start`.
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
    let (len, row_start) = (columns.len, |row: usize| start.wrapping_add_signed(row as isize * rows.from));
    let is_short =
        rows.len > len && len <= 8 || rows.len > 1 && columns.from == 1 && len * size_of::<T>() <= LINE;
    let is_turned = rows.from != 0 && rows.from.abs() < columns.from.abs() && columns.from.abs() > 4;
    if rows.len > 1 && is_turned && !is_short {
        return transpose(level, stores, source, start, target, rows, columns);
    }
    let is_repeated = rows.len > 1 && rows.from == 0 && len * size_of::<T>() < 1024;
    let group = (Writer::PART / (len * size_of::<T>())).max(1);
    let groups =
        (0..rows.len).step_by(group).map(|first| (first, Axis { len: group.min(rows.len - first), ..rows }));
    if rows.len > 1 && rows.to != len {
        // The target has gaps, as one part of a join does.
        if is_short {
            for (first, rows) in groups {
                down_columns(source, row_start(first), &mut target[first * rows.to..], rows, columns);
            }
            return;
        }
        for row in 0..rows.len {
            let out = cast_slice_mut(&mut target[row * rows.to..][..len]);
            match columns.from {
                1 => stores.copy(cast_slice(&source[row_start(row)..][..len]), out),
                _ => lines(level, source, row_start(row), UNIT, columns, &mut Writer::new(stores, out)),
            }
        }
        return;
    }
    let writer = &mut Writer::new(stores, cast_slice_mut(&mut target[..rows.len * len]));
    if !is_short && !is_repeated {
        return lines(level, source, start, rows, columns, writer);
    }
    for (first, rows) in groups {
        let (from, part) = (row_start(first), writer.room(rows.len * len));
        if is_repeated {
            scatter_line(source, from, part, len, columns);
            repeat(part, len);
        } else if columns.from == 1 && len * size_of::<T>() <= LINE {
            overlapping(source, from, part, rows);
        } else {
            down_columns(source, from, part, rows, columns);
        }
        if rows.from.unsigned_abs() * size_of::<T>() <= LINE {
            expect(&mut writer.ahead, source, row_start(first + group), rows);
        }
        writer.advance(rows.len * len * size_of::<T>());
    }
}

/// Appends rows that are long enough for a loop each.
fn lines<T: Pod>(level: Level, source: &[T], start: usize, rows: Axis, columns: Axis, out: &mut Writer<'_>) {
    let at = move |row: usize, column: usize| {
        start.wrapping_add_signed(row as isize * rows.from + column as isize * columns.from)
    };
    let (len, part_len) = (columns.len, Writer::PART / size_of::<T>());
    if columns.from == 1 {
        return (0..rows.len).for_each(|row| out.extend(cast_slice(&source[at(row, 0)..][..len])));
    }
    let fetches = out.streams() && columns.from != 0 && columns.from.unsigned_abs() * size_of::<T>() <= LINE;
    vectorized!(level, {
        for row in 0..rows.len {
            let mut first = 0;
            while first < len {
                let (from, part) = (at(row, first), out.room::<T>(len - first));
                let count = part.len();
                match columns.from {
                    0 => part.fill(source[from]),
                    -1 => reversed(&source[from + 1 - count..=from], part),
                    2 => every::<T, 2>(&source[from..], part),
                    3 => every::<T, 3>(&source[from..], part),
                    4 => every::<T, 4>(&source[from..], part),
                    _ => scatter_line(source, from, part, count, columns),
                }
                first += count;
                if fetches {
                    let (row, column) =
                        if first < len { (row, first) } else { (row + part_len.div_ceil(len), 0) };
                    let next = Axis { len: part_len.min(len - column), ..columns };
                    expect(&mut out.ahead, source, at(row, column), next);
                }
                out.advance(count * size_of::<T>());
            }
        }
    });
}

/// Notes that the elements along `axis` from `start` will be read.
#[inline(always)]
fn expect<T>(ahead: &mut Ahead, source: &[T], start: usize, axis: Axis) {
    let reach = axis.len as isize * axis.from;
    ahead.expect(source, start.wrapping_add_signed(reach.min(0)), reach.unsigned_abs());
}

/// Copies rows that are too short for a loop each, a column at a time.
fn down_columns<T: Pod>(source: &[T], start: usize, target: &mut [T], rows: Axis, columns: Axis) {
    for column in 0..columns.len {
        let from = start.wrapping_add_signed(column as isize * columns.from);
        scatter_line(source, from, &mut target[column..], rows.len, rows);
    }
}

/// Fills `out` with contiguous rows of at most a line, such as pixels or points. Each is one move of a power of
/// two bytes, whose excess the next overwrites.
fn overlapping<T: Pod>(source: &[T], start: usize, out: &mut [T], rows: Axis) {
    fn moves<const N: usize>(source: &[u8], mut from: usize, step: isize, out: &mut [u8], len: usize) {
        let mut to = 0;
        while to < out.len() {
            match (source.get(from..).and_then(<[u8]>::first_chunk::<N>), out[to..].first_chunk_mut()) {
                (Some(wide), Some(out)) => *out = *wide,
                _ => out[to..][..len].copy_from_slice(&source[from..][..len]),
            }
            (from, to) = (from.wrapping_add_signed(step), to + len);
        }
    }
    let (width, len) = (size_of::<T>(), size_of_val(out) / rows.len);
    let moves = match len {
        ..=4 => moves::<4>,
        5..=8 => moves::<8>,
        9..=16 => moves::<16>,
        17..=32 => moves::<32>,
        _ => moves::<LINE>,
    };
    moves(cast_slice(source), start * width, rows.from * width as isize, cast_slice_mut(out), len);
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
