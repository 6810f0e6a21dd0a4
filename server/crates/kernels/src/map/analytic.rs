//! Elementary functions of a complex value, with the special cases of C99 and the Array API.
//!
//! The sign of a zero chooses the side of a branch cut. The inverse functions follow the formulas of
//! Kahan's "Branch Cuts for Complex Elementary Functions".

use std::f64::consts::{FRAC_PI_2, LN_2, LOG2_E, LOG10_E};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_complex::Complex64;
use num_traits::AsPrimitive;

const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;

/// `exp` of this is still finite.
const EXP_LIMIT: f64 = 709.0;

/// Applies `function` in double precision to values whose parts are `F`.
#[inline(never)]
pub(super) fn apply<F: Pod + AsPrimitive<f64>>(a: &[u8], out: &mut [u8], function: fn(Complex64) -> Complex64)
where
    f64: AsPrimitive<F>,
{
    // A NaN is made quiet, since the C library lets a signalling one outrank an infinity.
    let wide = |part: F| if part.as_().is_nan() { NAN.copysign(part.as_()) } else { part.as_() };
    for (out, &[re, im]) in cast_slice_mut::<u8, [F; 2]>(out).iter_mut().zip(cast_slice::<u8, [F; 2]>(a)) {
        let result = function(complex(wide(re), wide(im)));
        *out = [result.re.as_(), result.im.as_()];
    }
}

fn complex(re: f64, im: f64) -> Complex64 {
    Complex64::new(re, im)
}

/// The mirror image in the diagonal, which turns an odd circular function into its hyperbolic counterpart.
fn swap(z: Complex64) -> Complex64 {
    complex(z.im, z.re)
}

/// `z` times an even power of two that keeps its magnitude normal and finite, and that power.
fn rescaled(z: Complex64) -> (Complex64, i32) {
    match z.re.abs().max(z.im.abs()) {
        1e300.. => (z * 0.25, -2),
        ..1e-300 => (z * 2f64.powi(108), 108),
        _ => (z, 0),
    }
}

pub(super) fn sign(z: Complex64) -> Complex64 {
    match (z.re.is_infinite(), z.im.is_infinite()) {
        _ if z.is_nan() => complex(NAN, NAN),
        _ if z == Complex64::ZERO => Complex64::ZERO,
        (true, true) => complex(NAN, NAN),
        (true, false) => complex(z.re.signum(), 0.0),
        (false, true) => complex(0.0, z.im.signum()),
        (false, false) => {
            let (z, _) = rescaled(z);
            z / z.norm()
        }
    }
}

pub(super) fn sqrt(z: Complex64) -> Complex64 {
    if z.im.is_infinite() {
        return complex(INFINITY, z.im);
    } else if z == Complex64::ZERO {
        return complex(0.0, z.im);
    }
    let (scaled, power) = rescaled(z);
    let larger = (0.5 * (scaled.re.abs() + scaled.norm())).sqrt() * 2f64.powi(-power / 2);
    let smaller = z.im.abs() / (2.0 * larger);
    let (re, im) = if z.re < 0.0 { (smaller, larger) } else { (larger, smaller) };
    complex(re, im.copysign(z.im))
}

/// `z * share * exp(x)`, in which a part overflows only if its result does.
fn times_exp(z: Complex64, share: f64, x: f64) -> Complex64 {
    if x > EXP_LIMIT {
        // Three such factors take even the least float out of range.
        return times_exp(z * (share * EXP_LIMIT.exp()), 1.0, x.min(3.0 * EXP_LIMIT) - EXP_LIMIT);
    }
    z * (share * x.exp())
}

pub(super) fn exp(z: Complex64) -> Complex64 {
    match z.re {
        _ if z.im == 0.0 => complex(z.re.exp(), z.im),
        INFINITY if !z.im.is_finite() => complex(INFINITY, NAN),
        f64::NEG_INFINITY if !z.im.is_finite() => complex(0.0, 0f64.copysign(z.im)),
        x => times_exp(Complex64::cis(z.im), 1.0, x),
    }
}

pub(super) fn expm1(z: Complex64) -> Complex64 {
    if z.re.abs() < 1.0 {
        let ((sin, cos), half) = (z.im.sin_cos(), (0.5 * z.im).sin());
        return complex(z.re.exp_m1() * cos - 2.0 * half * half, z.re.exp() * sin);
    }
    exp(z) - 1.0
}

/// `first + |z|²` in twice the precision, since near the unit circle nearly all of it cancels.
fn plus_square(first: f64, z: Complex64) -> f64 {
    let (mut sum, mut error) = (first, 0.0);
    for part in [z.re, z.im] {
        let square = part * part;
        let next = sum + square;
        let added = next - sum;
        error += (sum - (next - added)) + (square - added) + part.mul_add(part, -square);
        sum = next;
    }
    sum + error
}

fn is_near_unit_circle(z: Complex64) -> bool {
    (0.5..2.0).contains(&z.norm_sqr())
}

fn log_magnitude(z: Complex64) -> f64 {
    if is_near_unit_circle(z) {
        return 0.5 * plus_square(-1.0, z).ln_1p();
    }
    let (scaled, power) = rescaled(z);
    scaled.norm().ln() - f64::from(power) * LN_2
}

pub(super) fn log(z: Complex64) -> Complex64 {
    complex(log_magnitude(z), z.arg())
}

pub(super) fn log2(z: Complex64) -> Complex64 {
    log(z) * LOG2_E
}

pub(super) fn log10(z: Complex64) -> Complex64 {
    log(z) * LOG10_E
}

pub(super) fn log1p(z: Complex64) -> Complex64 {
    let moved = complex(1.0 + z.re, z.im);
    if is_near_unit_circle(moved) {
        return complex(0.5 * plus_square(2.0 * z.re, z).ln_1p(), moved.arg());
    }
    log(moved)
}

pub(super) fn sinh(z: Complex64) -> Complex64 {
    let (x, (sin, cos)) = (z.re, z.im.sin_cos());
    match x.abs() {
        _ if z.im == 0.0 => complex(x.sinh(), z.im),
        size @ (0.0 | INFINITY) if sin.is_nan() => complex(if size == 0.0 { x } else { size }, NAN),
        size @ EXP_LIMIT.. => times_exp(complex(x.signum() * cos, sin), 0.5, size),
        _ => complex(x.sinh() * cos, x.cosh() * sin),
    }
}

pub(super) fn cosh(z: Complex64) -> Complex64 {
    let (x, (sin, cos)) = (z.re, z.im.sin_cos());
    match x.abs() {
        _ if z.im == 0.0 => complex(x.cosh(), 1f64.copysign(x) * z.im),
        0.0 if sin.is_nan() => complex(NAN, 0.0),
        INFINITY if sin.is_nan() => complex(INFINITY, NAN),
        size @ EXP_LIMIT.. => times_exp(complex(cos, x.signum() * sin), 0.5, size),
        _ => complex(x.cosh() * cos, x.sinh() * sin),
    }
}

pub(super) fn tanh(z: Complex64) -> Complex64 {
    let (x, (sin, cos)) = (z.re, z.im.sin_cos());
    match x.abs() {
        _ if z.im == 0.0 => complex(x.tanh(), z.im),
        0.0 if sin.is_nan() => complex(x, NAN),
        INFINITY if sin.is_nan() => complex(x.signum(), 0f64.copysign(z.im)),
        // From here the real part rounds to one.
        size @ 22.0.. if !sin.is_nan() => {
            complex(x.signum(), 4.0 * sin * cos * (-size).exp() * (-size).exp())
        }
        _ => {
            let sinh = x.sinh();
            complex(sinh * x.cosh(), sin * cos) / (sinh * sinh + cos * cos)
        }
    }
}

pub(super) fn sin(z: Complex64) -> Complex64 {
    swap(sinh(swap(z)))
}

pub(super) fn cos(z: Complex64) -> Complex64 {
    // Negating a NaN would flip a zero whose sign C leaves free, away from NumPy's.
    cosh(complex(if z.im.is_nan() { z.im } else { -z.im }, z.re))
}

pub(super) fn tan(z: Complex64) -> Complex64 {
    swap(tanh(swap(z)))
}

/// Past this magnitude, `1 + z²` rounds to `z²`.
fn is_large(z: Complex64) -> bool {
    z.re.abs().max(z.im.abs()) > 1e9
}

/// `sqrt(1 - z)` and `sqrt(1 + z)`, and from them the imaginary part of `asin(z)`.
fn roots(z: Complex64) -> (Complex64, Complex64, f64) {
    let (below, above) = (sqrt(complex(1.0 - z.re, -z.im)), sqrt(complex(1.0 + z.re, z.im)));
    (below, above, libm::asinh(below.re * above.im - below.im * above.re))
}

pub(super) fn asin(z: Complex64) -> Complex64 {
    if z.re == 0.0 {
        return complex(z.re, libm::asinh(z.im));
    } else if is_large(z) {
        return complex(z.re.atan2(z.im.abs()), (log_magnitude(z) + LN_2).copysign(z.im));
    }
    let (below, above, im) = roots(z);
    complex(z.re.atan2(below.re * above.re - below.im * above.im), im)
}

pub(super) fn acos(z: Complex64) -> Complex64 {
    if z.re == 0.0 {
        return complex(FRAC_PI_2, -libm::asinh(z.im));
    } else if is_large(z) {
        return complex(z.im.abs().atan2(z.re), -(log_magnitude(z) + LN_2).copysign(z.im));
    }
    let (below, above, im) = roots(z);
    complex(2.0 * below.re.atan2(above.re), -im)
}

pub(super) fn asinh(z: Complex64) -> Complex64 {
    swap(asin(swap(z)))
}

pub(super) fn acosh(z: Complex64) -> Complex64 {
    let angle = acos(z);
    complex(angle.im.abs(), if z.im.is_nan() { angle.re } else { angle.re.copysign(z.im) })
}

pub(super) fn atanh(z: Complex64) -> Complex64 {
    let (x, y) = (z.re.abs(), z.im);
    if x == 0.0 {
        return complex(z.re, y.atan());
    } else if x.is_nan() && y.is_finite() {
        return complex(NAN, NAN);
    } else if x.max(y.abs()) > 1e150 {
        let size = (z * 0.5).norm();
        let re = if size == INFINITY { 0.0 } else { 0.25 * x / size / size };
        return complex(re.copysign(z.re), FRAC_PI_2 * y.signum());
    }
    let re = if x == 1.0 && y.abs() < 1e-150 {
        // Beside the pole, `y²` underflows.
        0.5 * (LN_2 - y.abs().ln())
    } else {
        0.25 * (4.0 * x / ((1.0 - x) * (1.0 - x) + y * y)).ln_1p()
    };
    complex(re.copysign(z.re), 0.5 * (2.0 * y).atan2((1.0 - x) * (1.0 + x) - y * y))
}

pub(super) fn atan(z: Complex64) -> Complex64 {
    swap(atanh(swap(z)))
}
