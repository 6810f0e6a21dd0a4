//! Scalar functions over slices. Each function here picks the loop for a dtype, if it has one.

use std::ops::Index;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::Level;
use crate::prefetch::Fetcher;

/// A loop that writes one result for each element of its arguments.
pub type MapFn = fn(Level, &Args<'_>, &mut [u8]);

/// The elements that a loop takes between prefetches. A fixed number costs no checks.
const RUN: usize = 64;

/// What a loop reads.
#[derive(Clone, Copy, Debug, Default)]
pub struct Args<'a> {
    /// The arguments, as many as the function has.
    pub values: [&'a [u8]; 3],
    /// Memory that will be read later. Most loops fetch it bit by bit, so that memory is busy while they compute.
    pub later: [&'a [u8]; 2],
}

impl Index<usize> for Args<'_> {
    type Output = [u8];

    fn index(&self, index: usize) -> &[u8] {
        self.values[index]
    }
}

impl Args<'_> {
    /// The runs of a loop over `len` elements, which are none if there is nothing to fetch, and a function
    /// that fetches one run's share.
    #[inline(always)]
    fn runs(&self, len: usize) -> (usize, impl FnMut()) {
        let runs = if self.later[0].is_empty() { 0 } else { len / RUN };
        let mut fetchers = self.later.map(|later| Fetcher::new(later, runs));
        (runs, move || fetchers.iter_mut().for_each(Fetcher::advance))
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
mod elementary;
mod rounding;
mod vector;

pub use arithmetic::*;
pub use bitwise::*;
pub use cast::*;
pub(crate) use comparison::Extremes;
pub use comparison::*;
pub use elementary::*;
pub use rounding::*;

#[inline(always)]
fn unary_loop<A: Pod, R: Pod>(level: Level, args: &Args<'_>, out: &mut [u8], f: impl Fn(A) -> R) {
    vectorized!(level, {
        let (a, out) = (cast_slice::<u8, A>(&args[0]), cast_slice_mut::<u8, R>(out));
        let (runs, mut fetch) = args.runs(out.len());
        for (out, a) in out.as_chunks_mut::<RUN>().0[..runs].iter_mut().zip(a.as_chunks::<RUN>().0) {
            fetch();
            map_one(a, out, &f);
        }
        map_one(&a[runs * RUN..], &mut out[runs * RUN..], &f);
    });
}

#[inline(always)]
fn binary_loop<A: Pod, R: Pod>(level: Level, args: &Args<'_>, out: &mut [u8], f: impl Fn(A, A) -> R) {
    vectorized!(level, {
        let (a, b) = (cast_slice::<u8, A>(&args[0]), cast_slice::<u8, A>(&args[1]));
        let out = cast_slice_mut::<u8, R>(out);
        let (runs, mut fetch) = args.runs(out.len());
        let pairs = a.as_chunks::<RUN>().0.iter().zip(b.as_chunks::<RUN>().0);
        for (out, (a, b)) in out.as_chunks_mut::<RUN>().0[..runs].iter_mut().zip(pairs) {
            fetch();
            map_two(a, b, out, &f);
        }
        map_two(&a[runs * RUN..], &b[runs * RUN..], &mut out[runs * RUN..], &f);
    });
}

/// As arguments of a function, the slices are known not to overlap.
#[inline(always)]
fn map_one<A: Pod, R>(a: &[A], out: &mut [R], f: &impl Fn(A) -> R) {
    for (out, &a) in out.iter_mut().zip(a) {
        *out = f(a);
    }
}

#[inline(always)]
fn map_two<A: Pod, R>(a: &[A], b: &[A], out: &mut [R], f: &impl Fn(A, A) -> R) {
    for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
        *out = f(a, b);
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
