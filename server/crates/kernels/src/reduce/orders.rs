//! The inner loops of reductions, each of which fixes the order in which elements combine.
//!
//! Each applies `term` to an element before it combines it. For a plain reduction that is the identity.

use bytemuck::Pod;

use crate::prefetch::{AHEAD, fetch_ahead};

/// The longest run that [`pairwise`] can sum.
pub(super) const LONGEST_RUN: usize = LEAF * 128;

/// The elements that eight running sums share. NumPy does the same, so sums up to this length have its bits.
pub(super) const LEAF: usize = 128;

/// The running totals of [`in_lanes`].
pub(super) const LANES: usize = 32;

/// The leaves that are summed at once.
const STREAMS: usize = 4;

/// Evenly spaced rows of a source, counted in elements.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    /// Where the first begins.
    pub start: usize,
    /// The distance to the next.
    pub stride: isize,
    /// Their number.
    pub count: usize,
    /// Whether the output holds totals already, with which the rows are combined.
    pub resumes: bool,
}

/// Reduces each whole run of `N` elements, and returns the number of those. Every order takes so few elements in
/// turn. With a constant length the compiler vectorises across runs.
#[inline(always)]
pub(super) fn short_runs<S: Pod, T: Pod, const N: usize>(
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

/// Combines the elements from the first to the last.
#[inline(always)]
pub(super) fn in_turn<S: Pod, T: Pod>(run: &[S], term: impl Fn(S) -> T, combine: impl Fn(T, T) -> T) -> T {
    let mut total = term(run[0]);
    for &next in &run[1..] {
        total = combine(total, term(next));
    }
    total
}

/// For integers, whose total is the same in any order. The compiler knows that, and vectorises the loop.
pub(super) use in_turn as any_order;

/// For the extremes of floats, which the compiler may not reorder, since zeros have signs and NaNs have payloads.
#[inline(always)]
pub(super) fn in_lanes<T: Pod>(
    run: &[T],
    term: impl Fn(T) -> T + Copy,
    combine: impl Fn(T, T) -> T + Copy,
) -> T {
    lanes::<T, LANES>(run, term, combine)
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

/// For sums of floats: each [`LEAF`] is summed in eight lanes, and the leaves are combined as a [`tree`].
#[inline(always)]
pub(super) fn pairwise<T: Pod>(run: &[T], term: impl Fn(T) -> T + Copy, add: impl Fn(T, T) -> T + Copy) -> T {
    if run.len() <= LEAF {
        return lanes::<T, 8>(run, term, add);
    }
    let mut leaves = [T::zeroed(); LONGEST_RUN / LEAF];
    let leaves = &mut leaves[..run.len().div_ceil(LEAF)];
    // Memory serves a few distant streams faster than one, so the leaves that are summed at once lie far apart.
    let (whole, apart) = (run.as_chunks::<LEAF>().0, run.len() / LEAF / STREAMS);
    for first in 0..apart {
        let totals = interleaved(std::array::from_fn(|stream| &whole[stream * apart + first]), term, add);
        (0..STREAMS).for_each(|stream| leaves[stream * apart + first] = totals[stream]);
    }
    for (total, leaf) in leaves.iter_mut().zip(run.chunks(LEAF)).skip(apart * STREAMS) {
        *total = lanes::<T, 8>(leaf, term, add);
    }
    tree(leaves, add)
}

/// Sums several leaves as [`lanes`] would. Their additions are interleaved, so that none waits for the one before it.
#[inline(always)]
fn interleaved<T: Pod>(
    leaves: [&[T; LEAF]; STREAMS],
    term: impl Fn(T) -> T + Copy,
    add: impl Fn(T, T) -> T + Copy,
) -> [T; STREAMS] {
    let groups = leaves.map(|leaf| leaf.as_chunks::<8>().0);
    let mut totals: [[T; 8]; STREAMS] = groups.map(|groups| groups[0]);
    totals.as_flattened_mut().iter_mut().for_each(|total| *total = term(*total));
    // Each step fetches a quarter of a later leaf of one stream.
    let fetch = |step: usize| {
        fetch_ahead(
            leaves[step % STREAMS],
            AHEAD / 2 / size_of::<T>() + step / STREAMS * 8 * STREAMS,
            8 * STREAMS,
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

/// Combines neighbours, then neighbouring pairs, and so on, and leaves the result in `totals[0]`. An odd one at the
/// end moves up unchanged, so five totals combine as `((a + b) + (c + d)) + e`.
#[inline(always)]
pub(super) fn tree<T: Pod>(totals: &mut [T], combine: impl Fn(T, T) -> T) -> T {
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
pub(super) fn short_rows<S: Pod, T: Pod, const N: usize>(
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

/// Combines rows in turn, each element with the total of its column.
#[inline(always)]
pub(super) fn rows<S: Pod, T: Pod>(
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
