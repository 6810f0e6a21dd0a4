//! Scalar functions over slices. Each function here picks the loop for a dtype, if it has one.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::Level;

/// A loop that writes one result for each element of its arguments.
pub type MapFn = fn(Level, &[&[u8]], &mut [u8]);

macro_rules! unary {
    (|$a:ident| $body:expr) => {
        unary!(|$a: T| $body)
    };
    (|$a:ident: $from:ty| $body:expr) => {
        (|level, args, out| {
            $crate::map::unary_loop(
                level,
                args[0],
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
fn unary_loop<A: Pod, R: Pod>(level: Level, a: &[u8], out: &mut [u8], f: impl Fn(A) -> R) {
    let (a, out) = (cast_slice::<u8, A>(a), cast_slice_mut::<u8, R>(out));
    vectorized!(level, {
        for (out, &a) in out.iter_mut().zip(a) {
            *out = f(a);
        }
    });
}

#[inline(always)]
fn binary_loop<A: Pod, R: Pod>(level: Level, args: &[&[u8]], out: &mut [u8], f: impl Fn(A, A) -> R) {
    let (a, b) = (cast_slice::<u8, A>(args[0]), cast_slice::<u8, A>(args[1]));
    let out = cast_slice_mut::<u8, R>(out);
    vectorized!(level, {
        for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
            *out = f(a, b);
        }
    });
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
