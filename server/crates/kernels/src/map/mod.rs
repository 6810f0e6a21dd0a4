//! Scalar functions over slices. Each function here picks the loop for a dtype, if it has one.

use std::ops::Index;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::pattern::MAX_ARRAYS;
use crate::prefetch::Fetcher;
use crate::{Level, Stores};

/// A loop that writes one result for each element of its arguments.
pub type MapFn = fn(Level, &Args<'_>, &mut [u8]);

/// The elements that a loop computes between prefetches, and streams together. The number is fixed so that the
/// compiler can unroll the loop without bounds checks.
pub const RUN: usize = 64;

/// What a loop reads, and how it writes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Args<'a> {
    /// The arguments, as many as the function has.
    pub values: [&'a [u8]; MAX_ARRAYS],
    /// Memory that will be read later. Most loops fetch it bit by bit, so that memory is busy while they compute.
    pub later: [&'a [u8]; 2],
    /// The stores for whole runs. Loops that are too slow to gain by them ignore them.
    pub stores: Stores<'a>,
}

impl Index<usize> for Args<'_> {
    type Output = [u8];

    fn index(&self, index: usize) -> &[u8] {
        self.values[index]
    }
}

impl Args<'_> {
    /// Fills `out` by calls of `write(first, part)`, where `first` is the index of the part's first element. If
    /// there is something to prefetch or to stream, the parts are single [`RUN`]s and then a remainder. Otherwise
    /// there is one part. `level` must be the constant that [`Level::vectorize`] gives.
    #[inline(always)]
    fn by_runs<R: Pod>(&self, level: Level, out: &mut [u8], write: impl Fn(usize, &mut [R])) {
        let (out, stores) = (cast_slice_mut::<u8, R>(out), self.stores);
        let runs = if self.later[0].is_empty() && !stores.streams() { 0 } else { out.len() / RUN };
        let mut fetchers = self.later.map(|later| Fetcher::new(later, runs));
        for (index, out) in out.as_chunks_mut::<RUN>().0[..runs].iter_mut().enumerate() {
            fetchers.iter_mut().for_each(Fetcher::advance);
            stores.put(level, out, inlined!(|run: &mut [R]| write(index * RUN, run)));
        }
        write(runs * RUN, &mut out[runs * RUN..]);
    }
}

macro_rules! unary {
    (|$a:ident| $body:expr) => {
        unary!(|$a: T| $body)
    };
    (|$a:ident: $from:ty| $body:expr) => {
        (|level, args, out| {
            $crate::map::unary_loop(
                level,
                args,
                out,
                #[inline(always)]
                |$a: $from| $body,
            )
        }) as $crate::map::MapFn
    };
}

macro_rules! binary {
    (|$a:ident, $b:ident| $body:expr) => {
        (|level, args, out| {
            $crate::map::binary_loop(
                level,
                args,
                out,
                #[inline(always)]
                |$a: T, $b: T| $body,
            )
        }) as $crate::map::MapFn
    };
}

mod analytic;
mod arithmetic;
mod bitwise;
mod cast;
mod comparison;
mod complex;
mod compound;
mod elementary;
mod rounding;
mod vector;

pub use arithmetic::*;
pub use bitwise::*;
pub use cast::*;
pub(crate) use comparison::Extremes;
pub use comparison::*;
pub use compound::{COMPOUNDS, Compound};
pub use elementary::*;
pub use rounding::*;

#[inline(always)]
fn unary_loop<A: Pod, R: Pod>(level: Level, args: &Args<'_>, out: &mut [u8], f: impl Fn(A) -> R) {
    map_loop(level, args, out, inlined!(|[a]: [A; 1]| f(a)));
}

#[inline(always)]
fn binary_loop<A: Pod, R: Pod>(level: Level, args: &Args<'_>, out: &mut [u8], f: impl Fn(A, A) -> R) {
    map_loop(level, args, out, inlined!(|[a, b]: [A; 2]| f(a, b)));
}

/// The loop of a function of `N` arguments of one type.
#[inline(always)]
fn map_loop<A: Pod, R: Pod, const N: usize>(
    level: Level,
    args: &Args<'_>,
    out: &mut [u8],
    f: impl Fn([A; N]) -> R,
) {
    vectorized!(level, {
        let values: [&[A]; N] = std::array::from_fn(|index| cast_slice(&args[index]));
        args.by_runs(level, out, inlined!(|first, out: &mut [R]| map_from(values, first, out, &f)));
    });
}

/// Fills `out` with `f` of the `values` from position `first` on. Because `out` is a parameter of its own, the
/// compiler knows that it does not overlap them.
#[inline(always)]
#[allow(unsafe_code)]
pub(crate) fn map_from<A: Pod, R, const N: usize>(
    mut values: [&[A]; N],
    first: usize,
    out: &mut [R],
    f: &impl Fn([A; N]) -> R,
) {
    for values in &mut values {
        *values = &values[first..][..out.len()];
    }
    for (at, out) in out.iter_mut().enumerate() {
        let mut args = [A::zeroed(); N];
        for (arg, values) in args.iter_mut().zip(values) {
            // SAFETY: each is as long as `out`. A check here would leave the last 64 elements to a scalar loop.
            *arg = unsafe { *values.get_unchecked(at) };
        }
        *out = f(args);
    }
}

/// Writes `start + i * step` as `int64`, wrapping.
pub fn iota(level: Level, start: i64, step: i64, out: &mut [u8]) {
    vectorized!(level, {
        let mut value = start;
        for out in cast_slice_mut::<u8, i64>(out) {
            *out = value;
            value = value.wrapping_add(step);
        }
    });
}
