//! Sums, products, minima and maxima: along runs of neighbours, down rows, and running.

use std::ops::{Add, Mul};

use arrayd_tensor::DType;
use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::Level;
use crate::map::Extremes;
use crate::prefetch::{AHEAD, fetch_ahead};
use crate::scan::{self, Scan};

/// The longest run that [`Loops::runs`] sums pairwise throughout.
const LONGEST_RUN: usize = LEAF * 128;

/// The elements that eight running sums share, as in NumPy, whose sums up to this length are ours.
const LEAF: usize = 128;

/// The leaves that are summed at once.
const ABREAST: usize = 4;

/// The loops of one reduction of one dtype.
#[derive(Clone, Copy)]
pub struct Loops {
    /// `runs(level, source, len, out)` reduces each `len` neighbours, of which the last may be
    /// fewer, to one element.
    pub runs: fn(Level, &[u8], usize, &mut [u8]),
    /// `rows(level, source, rows, out)` combines rows of the length of `out` in turn.
    pub rows: fn(Level, &[u8], Rows, &mut [u8]),
}

/// Evenly spaced rows of a source, counted in elements.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    /// Where the first begins.
    pub start: usize,
    /// The distance to the next.
    pub stride: isize,
    /// Their number.
    pub count: usize,
    /// Whether they go on from totals that are in the output.
    pub resumes: bool,
}

/// The loops that combine a `$term` of type `$total` for each element of type `T`. Without one, it is the
/// element itself, and the scan comes too.
macro_rules! loops {
    ($run:ident, $combine:expr) => {
        (loops!($run, $combine, T, |x: T| x), {
            (|level, part, place, out| {
                let (part, out) = (cast_slice::<u8, T>(part), cast_slice_mut::<u8, T>(out));
                match place.row {
                    1 => scan::lines(part, place, out, $combine),
                    _ => vectorized!(level, scan::rows(part, place, out, $combine)),
                }
            }) as Scan
        })
    };
    ($run:ident, $combine:expr, $total:ty, $term:expr) => {
        Loops {
            runs: |level, source, len, out| {
                let (source, out) = (cast_slice::<u8, T>(source), cast_slice_mut::<u8, $total>(out));
                vectorized!(level, {
                    let done = match len {
                        2 => short_runs::<T, $total, 2>(source, out, $term, $combine),
                        3 => short_runs::<T, $total, 3>(source, out, $term, $combine),
                        4 => short_runs::<T, $total, 4>(source, out, $term, $combine),
                        _ => 0,
                    };
                    for (out, run) in out[done..].iter_mut().zip(source[done * len..].chunks(len)) {
                        *out = $run(run, $term, $combine);
                    }
                });
            },
            rows: |level, source, which, out| {
                let (source, out) = (cast_slice::<u8, T>(source), cast_slice_mut::<u8, $total>(out));
                match out.len() {
                    2 => short_rows::<T, $total, 2>(source, which, out, $term, $combine),
                    3 => short_rows::<T, $total, 3>(source, which, out, $term, $combine),
                    4 => short_rows::<T, $total, 4>(source, which, out, $term, $combine),
                    _ => vectorized!(level, rows(source, which, out, $term, $combine)),
                }
            },
        }
    };
}

/// Sums, which wrap for integers.
pub fn sum(dtype: DType) -> Option<(Loops, Scan)> {
    by_dtype!(dtype, words => loops!(in_turn, T::wrapping_add), floats | complex => loops!(pairwise, Add::add))
}

/// Products, which wrap for integers.
pub fn product(dtype: DType) -> Option<(Loops, Scan)> {
    by_dtype!(dtype, words => loops!(in_turn, T::wrapping_mul), floats | complex => loops!(in_turn, Mul::mul))
}

/// Minima, which are NaN if any element is.
pub fn min(dtype: DType) -> Option<(Loops, Scan)> {
    by_dtype!(dtype, bool | signed | unsigned | complex => loops!(in_turn, T::lesser), floats => loops!(in_lanes, T::lesser))
}

/// Maxima, which are NaN if any element is.
pub fn max(dtype: DType) -> Option<(Loops, Scan)> {
    by_dtype!(dtype, bool | signed | unsigned | complex => loops!(in_turn, T::greater), floats => loops!(in_lanes, T::greater))
}

/// Sums in which a NaN counts as zero.
pub fn sum_of_numbers(dtype: DType) -> Option<Loops> {
    by_dtype!(dtype, floats => loops!(pairwise, Add::add, T, |x: T| if x.is_nan() { 0.0 } else { x }))
}

/// Counts, as `total`, the elements that are not NaN.
pub fn count_of_numbers(dtype: DType, total: DType) -> Option<Loops> {
    macro_rules! counts {
        ($total:ty) => {
            by_dtype!(dtype, floats => loops!(in_turn, <$total>::wrapping_add, $total, |x: T| <$total>::from(!x.is_nan())))
        };
    }
    match total {
        DType::UInt8 => counts!(u8),
        DType::UInt16 => counts!(u16),
        DType::UInt32 => counts!(u32),
        DType::Int64 => counts!(i64),
        _ => None,
    }
}

/// The greatest distance of an `int64` index from the end that it counts from.
pub fn reach() -> Loops {
    type T = i64;
    loops!(in_turn, T::max, T, |index: T| index ^ index >> 63)
}

/// Reduces the whole runs of `N` in turn, as every order does with so few, and counts them. With a constant
/// length the compiler vectorises across runs.
#[inline(always)]
fn short_runs<S: Pod, T: Pod, const N: usize>(
    source: &[S],
    out: &mut [T],
    term: impl Fn(S) -> T + Copy,
    combine: impl Fn(T, T) -> T + Copy,
) -> usize {
    let runs = source.as_chunks::<N>().0;
    for (out, run) in out.iter_mut().zip(runs) {
        *out = in_turn(run, term, combine);
    }
    runs.len().min(out.len())
}

/// The compiler vectorises this for integers, whose order does not matter.
#[inline(always)]
fn in_turn<S: Pod, T: Pod>(run: &[S], term: impl Fn(S) -> T, combine: impl Fn(T, T) -> T) -> T {
    let mut total = term(run[0]);
    for &next in &run[1..] {
        total = combine(total, term(next));
    }
    total
}

#[inline(always)]
fn in_lanes<T: Pod>(run: &[T], term: impl Fn(T) -> T + Copy, combine: impl Fn(T, T) -> T + Copy) -> T {
    lanes::<T, 32>(run, term, combine)
}

/// Keeps `N` running totals, combines them pairwise, and then takes in what is left over.
#[inline(always)]
fn lanes<T: Pod, const N: usize>(
    run: &[T],
    term: impl Fn(T) -> T + Copy,
    combine: impl Fn(T, T) -> T + Copy,
) -> T {
    let ([first, groups @ ..], rest) = run.as_chunks::<N>() else { return in_turn(run, term, combine) };
    let mut totals = *first;
    totals.iter_mut().for_each(|total| *total = term(*total));
    for group in groups {
        for lane in 0..N {
            totals[lane] = combine(totals[lane], term(group[lane]));
        }
    }
    // Hidden from the optimiser, which would otherwise bend the loop above to suit the tree.
    let mut total = tree(&mut std::hint::black_box(totals), combine);
    for &next in rest {
        total = combine(total, term(next));
    }
    total
}

#[inline(always)]
fn pairwise<T: Pod>(run: &[T], term: impl Fn(T) -> T + Copy, add: impl Fn(T, T) -> T + Copy) -> T {
    if run.len() <= LEAF {
        return lanes::<T, 8>(run, term, add);
    }
    let mut leaves = [T::zeroed(); LONGEST_RUN / LEAF];
    let leaves = &mut leaves[..run.len().div_ceil(LEAF)];
    // Memory serves a few distant streams faster than one, so the leaves that are summed at once lie far apart.
    let (whole, apart) = (run.as_chunks::<LEAF>().0, run.len() / LEAF / ABREAST);
    for first in 0..apart {
        let totals = abreast(std::array::from_fn(|stream| &whole[stream * apart + first]), term, add);
        (0..ABREAST).for_each(|stream| leaves[stream * apart + first] = totals[stream]);
    }
    for (total, leaf) in leaves.iter_mut().zip(run.chunks(LEAF)).skip(apart * ABREAST) {
        *total = lanes::<T, 8>(leaf, term, add);
    }
    tree(leaves, add)
}

/// What [`lanes`] gives for each of several leaves. Together, no addition waits for the one before it.
#[inline(always)]
fn abreast<T: Pod>(
    leaves: [&[T; LEAF]; ABREAST],
    term: impl Fn(T) -> T + Copy,
    add: impl Fn(T, T) -> T + Copy,
) -> [T; ABREAST] {
    let groups = leaves.map(|leaf| leaf.as_chunks::<8>().0);
    let mut totals: [[T; 8]; ABREAST] = groups.map(|groups| groups[0]);
    totals.as_flattened_mut().iter_mut().for_each(|total| *total = term(*total));
    // Each step fetches a quarter of a later leaf of one stream.
    let fetch = |step: usize| {
        fetch_ahead(
            leaves[step % ABREAST],
            AHEAD / 2 / size_of::<T>() + step / ABREAST * 8 * ABREAST,
            8 * ABREAST,
        )
    };
    fetch(0);
    for step in 1..LEAF / 8 {
        fetch(step);
        for (totals, groups) in totals.iter_mut().zip(groups) {
            let group = &groups[step];
            for lane in 0..8 {
                totals[lane] = add(totals[lane], term(group[lane]));
            }
        }
    }
    std::hint::black_box(totals)
        .map(|[a, b, c, d, e, f, g, h]| add(add(add(a, b), add(c, d)), add(add(e, f), add(g, h))))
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

/// As [`rows`], with totals so few that they stay in registers.
#[inline(always)]
fn short_rows<S: Pod, T: Pod, const N: usize>(
    source: &[S],
    Rows { start, stride, count, resumes }: Rows,
    out: &mut [T],
    term: impl Fn(S) -> T,
    combine: impl Fn(T, T) -> T,
) {
    let row = |index: usize| &source[start.wrapping_add_signed(index as isize * stride)..][..N];
    let mut totals: [T; N] = std::array::from_fn(|at| if resumes { out[at] } else { term(row(0)[at]) });
    for index in usize::from(!resumes)..count {
        totals.iter_mut().zip(row(index)).for_each(|(total, &value)| *total = combine(*total, term(value)));
    }
    out.copy_from_slice(&totals);
}

#[inline(always)]
fn rows<S: Pod, T: Pod>(
    source: &[S],
    Rows { start, stride, count, resumes }: Rows,
    out: &mut [T],
    term: impl Fn(S) -> T,
    combine: impl Fn(T, T) -> T,
) {
    let len = out.len();
    let row = |index: usize| &source[start.wrapping_add_signed(index as isize * stride)..][..len];
    if !resumes {
        for (total, &value) in out.iter_mut().zip(row(0)) {
            *total = term(value);
        }
    }
    let mut next = usize::from(!resumes);
    // Four rows at once spare three of every four loads and stores of the totals.
    while next + 4 <= count {
        let (a, b, c, d) = (row(next), row(next + 1), row(next + 2), row(next + 3));
        for i in 0..len {
            out[i] =
                combine(combine(combine(combine(out[i], term(a[i])), term(b[i])), term(c[i])), term(d[i]));
        }
        next += 4;
    }
    for index in next..count {
        for (total, &value) in out.iter_mut().zip(row(index)) {
            *total = combine(*total, term(value));
        }
    }
}
