//! Scalar functions over slices. Each function here picks the loop for a dtype, if it has one.

use std::ops::{Index, Range};

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::Level;
use crate::prefetch::{LINE, expect};

/// A loop that writes one result for each element of its arguments.
pub type MapFn = fn(Level, &Args<'_>, &mut [u8]);

/// The bytes that a loop takes between two prefetches: few enough that the core need not wait for those.
const RUN: usize = 512;

/// What a loop reads.
#[derive(Clone, Copy, Debug, Default)]
pub struct Args<'a> {
    /// The arguments, as many as the function has.
    pub values: [&'a [u8]; 3],
    /// Memory that will be read later. A loop fetches it bit by bit, so that memory is busy while it computes.
    pub later: [&'a [u8]; 2],
}

impl Index<usize> for Args<'_> {
    type Output = [u8];

    fn index(&self, index: usize) -> &[u8] {
        self.values[index]
    }
}

impl Args<'_> {
    /// Has `body` go through `len` elements, of which the widest has `width` bytes, by ranges.
    #[inline(always)]
    fn in_runs(&self, len: usize, width: usize, mut body: impl FnMut(Range<usize>)) {
        let ([first, second], mut done) = (self.later, 0);
        let run = if first.is_empty() { len } else { RUN / width };
        let share = if first.is_empty() {
            0
        } else {
            first.len().max(second.len()).div_ceil(len.div_ceil(run) * LINE) * LINE
        };
        let mut fetched = 0;
        while done < len {
            expect(first, fetched, share.min(first.len().saturating_sub(fetched)));
            expect(second, fetched, share.min(second.len().saturating_sub(fetched)));
            body(done..len.min(done + run));
            (done, fetched) = (done + run, fetched + share);
        }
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
    let (a, out) = (cast_slice::<u8, A>(&args[0]), cast_slice_mut::<u8, R>(out));
    vectorized!(
        level,
        args.in_runs(
            out.len(),
            size_of::<A>().max(size_of::<R>()),
            #[inline(always)]
            |run| {
                for (out, &a) in out[run.clone()].iter_mut().zip(&a[run]) {
                    *out = f(a);
                }
            }
        )
    );
}

#[inline(always)]
fn binary_loop<A: Pod, R: Pod>(level: Level, args: &Args<'_>, out: &mut [u8], f: impl Fn(A, A) -> R) {
    let (a, b) = (cast_slice::<u8, A>(&args[0]), cast_slice::<u8, A>(&args[1]));
    let out = cast_slice_mut::<u8, R>(out);
    vectorized!(
        level,
        args.in_runs(
            out.len(),
            size_of::<A>().max(size_of::<R>()),
            #[inline(always)]
            |run| {
                for ((out, &a), &b) in out[run.clone()].iter_mut().zip(&a[run.clone()]).zip(&b[run]) {
                    *out = f(a, b);
                }
            }
        )
    );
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
