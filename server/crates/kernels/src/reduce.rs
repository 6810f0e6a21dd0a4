//! Sums, products, minima and maxima: along runs of neighbours, down rows, and running.

use arrayd_tensor::DType;
use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::Level;
use crate::dispatch::prefetch;
use crate::map::Extremes;

/// The longest run that [`Loops::runs`] sums pairwise throughout.
const LONGEST_RUN: usize = LEAF * 128;

/// The elements that eight running sums share, as in NumPy, whose sums up to this length are ours.
const LEAF: usize = 128;

/// The loops of one reduction of one dtype.
#[derive(Clone, Copy)]
pub struct Loops {
    /// `runs(level, source, len, out)` reduces each `len` neighbours, of which the last may be
    /// fewer, to one element.
    pub runs: fn(Level, &[u8], usize, &mut [u8]),
    /// `rows(level, source, start, stride, count, out)` combines `count` rows of the length of
    /// `out` in turn. `start` and `stride` count elements.
    pub rows: fn(Level, &[u8], usize, isize, usize, &mut [u8]),
    /// `scan(level, part, place, out)` writes the running totals for a part of the input to its
    /// place in the whole output, which holds those of all earlier parts.
    pub scan: fn(Level, &[u8], Place, &mut [u8]),
}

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

macro_rules! loops {
    ($run:ident, $combine:expr) => {
        Loops {
            runs: |level, source, len, out| {
                let (source, out) = (cast_slice::<u8, T>(source), cast_slice_mut::<u8, T>(out));
                vectorized!(level, {
                    for (out, run) in out.iter_mut().zip(source.chunks(len)) {
                        *out = $run(run, $combine);
                    }
                });
            },
            rows: |level, source, start, stride, count, out| {
                let (source, out) = (cast_slice::<u8, T>(source), cast_slice_mut::<u8, T>(out));
                vectorized!(level, rows(source, start, stride, count, out, $combine));
            },
            scan: |level, part, place, out| {
                let (part, out) = (cast_slice::<u8, T>(part), cast_slice_mut::<u8, T>(out));
                match place.row {
                    1 => scan_lines(part, place, out, $combine),
                    _ => vectorized!(level, scan_rows(part, place, out, $combine)),
                }
            },
        }
    };
}

/// Sums, which wrap for integers.
pub fn sum(dtype: DType) -> Option<Loops> {
    by_dtype!(dtype, words => loops!(in_turn, T::wrapping_add), floats | complex => loops!(pairwise, std::ops::Add::add))
}

/// Products, which wrap for integers.
pub fn product(dtype: DType) -> Option<Loops> {
    by_dtype!(dtype, words => loops!(in_turn, T::wrapping_mul), floats | complex => loops!(in_turn, std::ops::Mul::mul))
}

/// Minima, which are NaN if any element is.
pub fn min(dtype: DType) -> Option<Loops> {
    by_dtype!(dtype, bool | signed | unsigned | complex => loops!(in_turn, T::lesser), floats => loops!(in_lanes, T::lesser))
}

/// Maxima, which are NaN if any element is.
pub fn max(dtype: DType) -> Option<Loops> {
    by_dtype!(dtype, bool | signed | unsigned | complex => loops!(in_turn, T::greater), floats => loops!(in_lanes, T::greater))
}

/// The compiler vectorises this for integers, whose order does not matter.
#[inline(always)]
fn in_turn<T: Pod>(run: &[T], combine: impl Fn(T, T) -> T) -> T {
    let mut total = run[0];
    for &next in &run[1..] {
        total = combine(total, next);
    }
    total
}

#[inline(always)]
fn in_lanes<T: Pod>(run: &[T], combine: impl Fn(T, T) -> T + Copy) -> T {
    lanes::<T, 32>(run, combine)
}

/// Keeps `N` running totals, combines them pairwise, and then takes in what is left over.
#[inline(always)]
fn lanes<T: Pod, const N: usize>(run: &[T], combine: impl Fn(T, T) -> T + Copy) -> T {
    let ([first, groups @ ..], rest) = run.as_chunks::<N>() else { return in_turn(run, combine) };
    let mut totals = *first;
    for group in groups {
        for lane in 0..N {
            totals[lane] = combine(totals[lane], group[lane]);
        }
    }
    // Hidden from the optimiser, which would otherwise bend the loop above to suit the tree.
    let mut total = tree(&mut std::hint::black_box(totals), combine);
    for &next in rest {
        total = combine(total, next);
    }
    total
}

#[inline(always)]
fn pairwise<T: Pod>(run: &[T], add: impl Fn(T, T) -> T + Copy) -> T {
    if run.len() <= LEAF {
        return lanes::<T, 8>(run, add);
    }
    let mut leaves = [T::zeroed(); LONGEST_RUN / LEAF];
    let leaves = &mut leaves[..run.len().div_ceil(LEAF)];
    for (total, leaf) in leaves.iter_mut().zip(run.chunks(LEAF)) {
        // The chain of additions keeps the CPU from looking far enough ahead by itself.
        (0..size_of_val(leaf)).step_by(64).for_each(|line| prefetch(cast_slice(leaf), line + 4096));
        *total = lanes::<T, 8>(leaf, add);
    }
    tree(leaves, add)
}

/// Combines neighbours, then neighbouring pairs, and so on.
#[inline(always)]
fn tree<T: Pod>(totals: &mut [T], combine: impl Fn(T, T) -> T) -> T {
    let mut len = totals.len();
    while len > 1 {
        for pair in 0..len / 2 {
            totals[pair] = combine(totals[2 * pair], totals[2 * pair + 1]);
        }
        if len % 2 == 1 {
            totals[len / 2] = totals[len - 1];
        }
        len = len.div_ceil(2);
    }
    totals[0]
}

#[inline(always)]
fn rows<T: Pod>(
    source: &[T],
    start: usize,
    stride: isize,
    count: usize,
    out: &mut [T],
    combine: impl Fn(T, T) -> T,
) {
    let len = out.len();
    let row = |index: usize| &source[start.wrapping_add_signed(index as isize * stride)..][..len];
    out.copy_from_slice(row(0));
    let mut next = 1;
    // Four rows at once spare three of every four loads and stores of the totals.
    while next + 4 <= count {
        let (a, b, c, d) = (row(next), row(next + 1), row(next + 2), row(next + 3));
        for i in 0..len {
            out[i] = combine(combine(combine(combine(out[i], a[i]), b[i]), c[i]), d[i]);
        }
        next += 4;
    }
    for index in next..count {
        for (total, &value) in out.iter_mut().zip(row(index)) {
            *total = combine(*total, value);
        }
    }
}

/// Each total waits for the one before it, so several lines are taken together to fill the wait.
#[inline(always)]
fn scan_lines<T: Pod>(
    part: &[T],
    Place { position, len, .. }: Place,
    out: &mut [T],
    combine: impl Fn(T, T) -> T,
) {
    const LINES: usize = 4;
    let mut carry = (!position.is_multiple_of(len)).then(|| out[position - 1]);
    let mut groups = out[position..][..part.len()].chunks_exact_mut(LINES * len);
    let mut sources = part.chunks_exact(LINES * len);
    for (out, source) in (&mut groups).zip(&mut sources) {
        let (mut outs, mut sources) = (out.chunks_exact_mut(len), source.chunks_exact(len));
        let outs: [&mut [T]; LINES] = std::array::from_fn(|_| &mut outs.next().unwrap_or_default()[..len]);
        let sources: [&[T]; LINES] = std::array::from_fn(|_| &sources.next().unwrap_or_default()[..len]);
        let mut totals = sources.map(|source| source[0]);
        (0..LINES).for_each(|line| outs[line][0] = totals[line]);
        for i in 1..len {
            for line in 0..LINES {
                totals[line] = combine(totals[line], sources[line][i]);
                outs[line][i] = totals[line];
            }
        }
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

#[inline(always)]
fn scan_rows<T: Pod>(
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
