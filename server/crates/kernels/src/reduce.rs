//! Sums, minima and maxima, along runs of neighbours and down rows.

use arrayd_tensor::DType;
use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::Level;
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
        }
    };
}

/// Sums, which wrap for integers.
pub fn sum(dtype: DType) -> Option<Loops> {
    by_dtype!(dtype, words => loops!(in_turn, T::wrapping_add), floats | complex => loops!(pairwise, std::ops::Add::add))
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
