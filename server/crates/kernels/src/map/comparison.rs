//! Comparisons, and choices between values. Complex values order by real part, then imaginary.

use arrayd_tensor::DType;
use bytemuck::{Pod, cast_slice};
use num_complex::Complex;
use num_traits::Float;

use super::{Args, MapFn};
use crate::Level;

/// `a == b`.
pub fn equal(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, bool | words | floats | complex => binary!(|a, b| u8::from(a == b)))
}

/// `a != b`.
pub fn not_equal(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, bool | words | floats | complex => binary!(|a, b| u8::from(a != b)))
}

/// `a < b`.
pub fn less(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype,
        bool | signed | unsigned | floats => binary!(|a, b| u8::from(a < b)),
        complex => binary!(|a, b| u8::from(precedes(a, b))),
    )
}

/// `a <= b`.
pub fn less_equal(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype,
        bool | signed | unsigned | floats => binary!(|a, b| u8::from(a <= b)),
        complex => binary!(|a, b| u8::from(precedes(a, b) || a == b)),
    )
}

/// The lesser value, or NaN if either is.
pub fn minimum(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, bool | signed | unsigned | floats | complex => binary!(|a, b| a.lesser(b)))
}

/// The greater value, or NaN if either is.
pub fn maximum(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, bool | signed | unsigned | floats | complex => binary!(|a, b| a.greater(b)))
}

/// The second argument where the first, a `bool`, is true, and the third elsewhere.
pub fn select(dtype: DType) -> Option<MapFn> {
    Some(by_width!(dtype.size(), select_loop::<T> as MapFn))
}

fn select_loop<T: Pod>(level: Level, args: &Args<'_>, out: &mut [u8]) {
    let (flags, yes, no) = (&args[0], cast_slice::<u8, T>(&args[1]), cast_slice::<u8, T>(&args[2]));
    vectorized!(level, {
        args.by_runs(
            level,
            out,
            inlined!(|first, out: &mut [T]| {
                let places = first..first + out.len();
                let choices = yes[places.clone()].iter().zip(&no[places.clone()]);
                for ((out, &flag), (&yes, &no)) in out.iter_mut().zip(&flags[places]).zip(choices) {
                    *out = std::hint::select_unpredictable(flag != 0, yes, no);
                }
            }),
        );
    });
}

#[inline(always)]
fn precedes<F: Float>(a: Complex<F>, b: Complex<F>) -> bool {
    (a.re < b.re && !a.im.is_nan() && !b.im.is_nan()) || (a.re == b.re && a.im < b.im)
}

/// NumPy's `minimum` and `maximum`, which keep the first NaN.
pub(crate) trait Extremes: Copy {
    fn lesser(self, other: Self) -> Self;
    fn greater(self, other: Self) -> Self;
}

macro_rules! extremes {
    ($($element:ty),+: |$a:ident, $b:ident| $lesser:expr, $greater:expr) => {$(
        impl Extremes for $element {
            #[inline(always)]
            fn lesser(self, $b: Self) -> Self {
                let $a = self;
                if $lesser { $a } else { $b }
            }

            #[inline(always)]
            fn greater(self, $b: Self) -> Self {
                let $a = self;
                if $greater { $a } else { $b }
            }
        }
    )+};
}

extremes!(i8, i16, i32, i64, u8, u16, u32, u64: |a, b| a < b, a > b);
extremes!(f32, f64: |a, b| (a < b) | a.is_nan(), (a > b) | a.is_nan());
extremes!(Complex<f32>, Complex<f64>: |a, b|
    a.is_nan() || precedes(a, b) || a == b,
    a.is_nan() || precedes(b, a) || a == b
);
