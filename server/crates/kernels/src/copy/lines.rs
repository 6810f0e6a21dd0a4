//! Copies rows that are long enough for a loop each.

use bytemuck::{Pod, cast_slice};

use super::{Axis, MANY_ROWS, UNIT, scatter_line, shuffle};
use crate::map::RUN;
use crate::prefetch::{AHEAD, LINE, fetch_ahead};
use crate::{Level, Writer};

/// Appends the rows.
pub(super) fn lines<T: Pod>(
    level: Level,
    source: &[T],
    start: usize,
    rows: Axis,
    columns: Axis,
    out: &mut Writer<'_>,
) {
    let at = move |row: usize, column: usize| {
        start.wrapping_add_signed(row as isize * rows.from + column as isize * columns.from)
    };
    let (len, pitch) = (columns.len, columns.from.unsigned_abs() * size_of::<T>());
    if columns.from == 1 {
        return (0..rows.len).for_each(|row| out.extend(cast_slice(&source[at(row, 0)..][..len])));
    }
    if size_of::<T>() <= 2 && (3..=16).contains(&pitch) && len >= 8 * MANY_ROWS {
        return shuffle::append(level, size_of::<T>(), cast_slice(source), start, [rows, columns, UNIT], out);
    }
    // The elements by which reads are fetched ahead, if they are.
    let lead = (out.streams() && (1..=LINE).contains(&pitch)).then(|| AHEAD / pitch);
    match columns.from {
        0 => by_runs::<T, 0>(level, source, at, (rows.len, len), lead, out),
        -1 => by_runs::<T, -1>(level, source, at, (rows.len, len), lead, out),
        2 => by_runs::<T, 2>(level, source, at, (rows.len, len), lead, out),
        3 => by_runs::<T, 3>(level, source, at, (rows.len, len), lead, out),
        4 => by_runs::<T, 4>(level, source, at, (rows.len, len), lead, out),
        stride => (0..rows.len).for_each(|row| {
            out.produce(len, |first, part: &mut [T]| {
                if let Some(lead) = lead {
                    fetch_run(source, at(row, first + lead.max(part.len())), lead.min(part.len()), stride);
                }
                scatter_line(source, at(row, first), part, part.len(), columns);
            })
        }),
    }
}

/// Appends rows with a constant `STRIDE`, given the place of the element `at` a row and a column.
fn by_runs<T: Pod, const STRIDE: isize>(
    level: Level,
    source: &[T],
    at: impl Fn(usize, usize) -> usize,
    (rows, len): (usize, usize),
    lead: Option<usize>,
    out: &mut Writer<'_>,
) {
    let ahead = lead.map(|lead| (lead / len, lead % len));
    vectorized!(level, {
        for row in 0..rows {
            let write = inlined!(|first: usize, run: &mut [T]| {
                if let Some((rows, columns)) = ahead {
                    let later = match (first + columns).checked_sub(len) {
                        Some(column) => at(row + rows + 1, column),
                        None => at(row + rows, first + columns),
                    };
                    fetch_run(source, later, run.len(), STRIDE);
                }
                let from = at(row, first);
                match STRIDE {
                    0 => run.fill(source[from]),
                    -1 => reversed(&source[from + 1 - run.len()..=from], run),
                    2 => every::<T, 2>(&source[from..], run),
                    3 => every::<T, 3>(&source[from..], run),
                    4 => every::<T, 4>(&source[from..], run),
                    _ => unreachable!("no loop has the stride {STRIDE}"),
                }
            });
            out.produce_runs::<T, RUN>(level, len, write);
        }
    });
}

/// Prefetches all that `count` elements span, which lie `stride` apart from `start`.
#[inline(always)]
fn fetch_run<T>(source: &[T], start: usize, count: usize, stride: isize) {
    let reach = count as isize * stride;
    fetch_ahead(source, start.wrapping_add_signed(reach.min(0)), reach.unsigned_abs());
}

#[inline(always)]
pub(super) fn reversed<T: Pod>(source: &[T], out: &mut [T]) {
    for (out, &value) in out.iter_mut().zip(source.iter().rev()) {
        *out = value;
    }
}

/// A constant stride, which the compiler turns into shuffles.
#[inline(always)]
fn every<T: Pod, const N: usize>(source: &[T], out: &mut [T]) {
    const SHUFFLED: usize = 16;
    // The last element of all may be the last of the source.
    let Some(groups) = source.as_chunks::<N>().0.get(..out.len()) else {
        return out.iter_mut().enumerate().for_each(|(index, out)| *out = source[index * N]);
    };
    // The loop is given runs of a fixed length, or it would leave a long tail to single moves.
    let ((runs, rest), (groups, last)) = (out.as_chunks_mut::<SHUFFLED>(), groups.as_chunks::<SHUFFLED>());
    for (run, groups) in runs.iter_mut().zip(groups) {
        *run = groups.map(|group| group[0]);
    }
    rest.iter_mut().zip(last).for_each(|(out, group)| *out = group[0]);
}
