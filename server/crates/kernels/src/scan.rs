//! Running totals, along lines and down rows.

use bytemuck::Pod;

use crate::Level;
use crate::prefetch::{AHEAD, fetch_ahead};

/// The lines that are scanned together.
pub const LINES: usize = 4;

/// `scan(level, part, place, out)` writes the running totals for a part of the input to its place
/// in the whole output, which holds those of all earlier parts.
pub type Scan = fn(Level, &[u8], Place, &mut [u8]);

/// Where a part of a scan's input lies. It is whole lines, or else lies within one.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// The position of its first element, in C order.
    pub position: usize,
    /// The length of the scanned axis.
    pub len: usize,
    /// The elements between neighbours along that axis.
    pub row: usize,
}

/// Scans along the last axis. Each total depends on the one before it, so several lines are interleaved to keep
/// the processor busy.
#[inline(always)]
pub(crate) fn lines<T: Pod>(
    part: &[T],
    Place { position, len, .. }: Place,
    out: &mut [T],
    combine: impl Fn(T, T) -> T,
) {
    const STEP: usize = 16;
    let lead = AHEAD / LINES / size_of::<T>();
    let mut carry = (!position.is_multiple_of(len)).then(|| out[position - 1]);
    let mut groups = out[position..][..part.len()].chunks_exact_mut(LINES * len);
    let mut sources = part.chunks_exact(LINES * len);
    for (out, source) in (&mut groups).zip(&mut sources) {
        let mut totals: [T; LINES] = std::array::from_fn(|line| source[line * len]);
        (0..LINES).for_each(|line| out[line * len] = totals[line]);
        let mut first = 1;
        while first + STEP <= len {
            // Near the end of a line, prefetch the start of the matching line of the next group.
            let later = first + lead + if first + lead < len { 0 } else { (LINES - 1) * len };
            (0..LINES).for_each(|line| fetch_ahead(source, line * len + later, STEP));
            interleaved::<T, STEP>(&mut totals, &source[first..], &mut out[first..], len, &combine);
            first += STEP;
        }
        (first..len)
            .for_each(|at| interleaved::<T, 1>(&mut totals, &source[at..], &mut out[at..], len, &combine));
    }
    for (out, source) in groups.into_remainder().chunks_mut(len).zip(sources.remainder().chunks(len)) {
        let mut total = carry.take().map_or(source[0], |carry| combine(carry, source[0]));
        out[0] = total;
        for (out, &value) in out[1..].iter_mut().zip(&source[1..]) {
            total = combine(total, value);
            *out = total;
        }
    }
}

/// Advances the `totals` through `N` elements of each of the lines, which lie `len` apart.
#[inline(always)]
fn interleaved<T: Pod, const N: usize>(
    totals: &mut [T; LINES],
    source: &[T],
    out: &mut [T],
    len: usize,
    combine: impl Fn(T, T) -> T,
) {
    for (line, total) in totals.iter_mut().enumerate() {
        for (out, &value) in out[line * len..][..N].iter_mut().zip(&source[line * len..][..N]) {
            *total = combine(*total, value);
            *out = *total;
        }
    }
}

/// Scans along any other axis, by combining each row with the row of totals before it.
#[inline(always)]
pub(crate) fn rows<T: Pod>(
    part: &[T],
    Place { mut position, len, row }: Place,
    out: &mut [T],
    combine: impl Fn(T, T) -> T,
) {
    let mut index = position / row % len;
    for source in part.chunks(row) {
        let (before, out) = out.split_at_mut(position);
        if index == 0 {
            out[..source.len()].copy_from_slice(source);
        } else {
            for ((out, &total), &value) in out.iter_mut().zip(&before[position - row..]).zip(source) {
                *out = combine(total, value);
            }
        }
        (position, index) = (position + row, if index + 1 == len { 0 } else { index + 1 });
    }
}
