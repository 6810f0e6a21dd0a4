//! Exponentials, logarithms, and the circular and hyperbolic functions.
//!
//! Those without a vector form are computed in double precision and rounded once.

use std::f64::consts::{LN_2, LOG2_E, LOG10_E};

use arrayd_tensor::{DType, Kind};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_traits::AsPrimitive;

use super::vector::{double, periodic_loop, single};
use super::{MapFn, analytic};
use crate::window::scaled_bessel;

/// The loop of a function of `Complex64`, for either complex dtype.
macro_rules! complex {
    ($dtype:expr, $function:expr) => {
        by_dtype!($dtype.real(), floats => (|_, args, out| analytic::apply::<T>(&args[0], out, $function)) as MapFn)
            .filter(|_| $dtype.kind() == Kind::Complex)
    };
}

/// Functions with a loop for `float32`, one for `float64`, and a complex form.
macro_rules! vector_functions {
    ($($(#[$doc:meta])* $name:ident: $single:expr, $double:expr;)*) => {$(
        $(#[$doc])*
        pub fn $name(dtype: DType) -> Option<MapFn> {
            match dtype {
                DType::Float32 => Some($single),
                DType::Float64 => Some($double),
                _ => complex!(dtype, analytic::$name),
            }
        }
    )*};
}

macro_rules! periodic {
    ($near:path, $far:path) => {
        |level, args, out| {
            periodic_loop(
                level,
                args,
                out,
                #[inline(always)]
                |a| $near(a),
                $far,
            )
        }
    };
}

vector_functions! {
    /// The principal square root.
    sqrt: unary!(|a: f32| a.sqrt()), unary!(|a: f64| a.sqrt());
    /// `e ** a`.
    exp: unary!(|a: f32| single::exp(a)), unary!(|a: f64| double::exp(a));
    /// The natural logarithm.
    log: unary!(|a: f32| single::log(a)), unary!(|a: f64| double::log(a));
    /// The binary logarithm, exact at powers of two.
    log2: unary!(|a: f32| (double::log(a.into()) * LOG2_E) as f32), unary!(|a: f64| a.log2());
    /// The decimal logarithm, exact at powers of ten.
    log10: unary!(|a: f32| (double::log(a.into()) * LOG10_E) as f32), unary!(|a: f64| a.log10());
    /// The sine.
    sin: periodic!(single::sin, f32::sin), periodic!(double::sin, f64::sin);
    /// The cosine.
    cos: periodic!(single::cos, f32::cos), periodic!(double::cos, f64::cos);
    /// The hyperbolic tangent.
    tanh: unary!(|a: f32| single::tanh(a)), unary!(|a: f64| double::tanh(a));
}

/// Functions with a real form that a library computes, and a complex one.
macro_rules! library_functions {
    ($($(#[$doc:meta])* $name:ident: $real:expr;)*) => {$(
        $(#[$doc])*
        pub fn $name(dtype: DType) -> Option<MapFn> {
            by_dtype!(dtype, floats => (|_, args, out| apply::<T>(&args[0], out, $real)) as MapFn)
                .or(complex!(dtype, analytic::$name))
        }
    )*};
}

library_functions! {
    /// `exp(a) - 1`.
    expm1: f64::exp_m1;
    /// `log(1 + a)`.
    log1p: f64::ln_1p;
    /// The tangent.
    tan: f64::tan;
    /// The inverse sine.
    asin: f64::asin;
    /// The inverse cosine.
    acos: f64::acos;
    /// The inverse tangent.
    atan: f64::atan;
    /// The hyperbolic sine.
    sinh: f64::sinh;
    /// The hyperbolic cosine.
    cosh: f64::cosh;
    /// The inverse hyperbolic sine.
    asinh: libm::asinh;
    /// The inverse hyperbolic cosine.
    acosh: |a| if a < 1.0 { f64::NAN } else { libm::acosh(a) };
    /// The inverse hyperbolic tangent.
    atanh: libm::atanh;
}

/// -1, 0 or 1, or the complex value of magnitude 1 in the direction of `a`.
pub fn sign(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype,
        unsigned => unary!(|a| T::from(a != 0)),
        signed => unary!(|a| a.signum()),
        floats => unary!(|a| if a == 0.0 { 0.0 } else { a.signum() }),
    )
    .or(complex!(dtype, analytic::sign))
}

/// The angle of the point whose ordinate is `a` and whose abscissa is `b`.
pub fn atan2(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, floats => binary!(|a, b| f64::atan2(a.as_(), b.as_()) as T))
}

/// `sqrt(a² + b²)`, without overflow on the way.
pub fn hypot(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, floats => binary!(|a, b| {
        // The C library lets a signalling NaN outrank an infinity.
        if a.is_infinite() || b.is_infinite() { T::INFINITY } else { a.hypot(b) }
    }))
}

/// `log(exp(a) + exp(b))`, without overflow on the way.
pub fn log_add_exp(dtype: DType) -> Option<MapFn> {
    fn wide(a: f64, b: f64) -> f64 {
        // Equal infinities have no difference.
        if a == b { a + LN_2 } else { a.max(b) + (-(a - b).abs()).exp().ln_1p() }
    }
    by_dtype!(dtype, floats => binary!(|a, b| wide(a.as_(), b.as_()) as T))
}

/// The modified Bessel function of the first kind and order 0.
pub fn i0(dtype: DType) -> Option<MapFn> {
    fn wide(x: f64) -> f64 {
        let half = 0.5 * x.abs();
        if half < 20.0 {
            // The power series, from a term too small to count. A rounded `half²` would bias it.
            let terms = 12 + (2.5 * half) as u32;
            return (1..=terms).rev().fold(1.0, |sum, k| 1.0 + sum * half * half / f64::from(k * k));
        }
        scaled_bessel(x.abs()) * half.exp() * half.exp()
    }
    by_dtype!(dtype, floats => (|_, args, out| apply::<T>(&args[0], out, wide)) as MapFn)
}

/// One loop serves every function that is a call anyway.
#[inline(never)]
fn apply<F: Pod + AsPrimitive<f64>>(a: &[u8], out: &mut [u8], function: fn(f64) -> f64)
where
    f64: AsPrimitive<F>,
{
    for (out, a) in cast_slice_mut::<u8, F>(out).iter_mut().zip(cast_slice::<u8, F>(a)) {
        *out = function(a.as_()).as_();
    }
}
