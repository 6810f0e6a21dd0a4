//! Complex division and powers, with NumPy's treatment of zeros and of small integer exponents.

use num_complex::{Complex, Complex64};
use num_traits::Float;

use super::analytic;

/// Smith's algorithm, which does not overflow where the quotient does not.
#[inline(always)]
pub(super) fn divide<F: Float>(a: Complex<F>, b: Complex<F>) -> Complex<F> {
    if b.re == F::zero() && b.im == F::zero() {
        Complex::new(a.re / F::zero(), a.im / F::zero())
    } else if b.re.abs() >= b.im.abs() {
        let ratio = b.im / b.re;
        Complex::new(a.re + a.im * ratio, a.im - a.re * ratio) * (b.re + b.im * ratio).recip()
    } else {
        let ratio = b.re / b.im;
        Complex::new(a.re * ratio + a.im, a.im * ratio - a.re) * (b.im + b.re * ratio).recip()
    }
}

pub(super) fn power<F: Float + Into<f64>>(a: Complex<F>, b: Complex<F>) -> Complex<F> {
    let (zero, one) = (Complex::from(F::zero()), Complex::from(F::one()));
    if b == zero {
        return one;
    }
    if a == zero {
        return if b.re > F::zero() { zero } else { Complex::new(F::nan(), F::nan()) };
    }
    let wide = |z: Complex<F>| Complex64::new(z.re.into(), z.im.into());
    let exponent = wide(b);
    if exponent.im != 0.0 || exponent.re.fract() != 0.0 || exponent.re.abs() >= 100.0 {
        let result = analytic::exp(exponent * analytic::log(wide(a)));
        let narrow = |part: f64| F::from(part).unwrap_or_else(F::nan);
        return Complex::new(narrow(result.re), narrow(result.im));
    }
    match exponent.re as i32 {
        1 => a,
        2 => a * a,
        3 => a * (a * a),
        n => {
            let (mut result, mut square, mut bits) = (one, a, n.unsigned_abs());
            while bits != 0 {
                result = if bits & 1 == 1 { result * square } else { result };
                (square, bits) = (square * square, bits >> 1);
            }
            if n < 0 { divide(one, result) } else { result }
        }
    }
}
