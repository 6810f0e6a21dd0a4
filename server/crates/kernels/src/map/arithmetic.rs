//! Arithmetic. Integers wrap, and an integer divided by zero is zero, as in NumPy.

use arrayd_tensor::DType;
use num_traits::Float;

use super::{MapFn, complex};

/// `a + b`.
pub fn add(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, words => binary!(|a, b| a.wrapping_add(b)), floats | complex => binary!(|a, b| a + b))
}

/// `a - b`.
pub fn subtract(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, words => binary!(|a, b| a.wrapping_sub(b)), floats | complex => binary!(|a, b| a - b))
}

/// `a * b`.
pub fn multiply(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, words => binary!(|a, b| a.wrapping_mul(b)), floats | complex => binary!(|a, b| a * b))
}

/// `a / b`.
pub fn divide(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, floats => binary!(|a, b| a / b), complex => binary!(|a, b| complex::divide(a, b)))
}

/// `a // b`.
pub fn floor_divide(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype,
        unsigned => binary!(|a, b| a.checked_div(b).unwrap_or(0)),
        signed => binary!(|a, b| match b {
            0 => 0,
            _ => a.wrapping_div(b) - T::from(a.wrapping_rem(b) != 0 && (a < 0) != (b < 0)),
        }),
        floats => binary!(|a, b| floored_division(a, b).0),
    )
}

/// `a % b`, with the sign of `b`.
pub fn remainder(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype,
        unsigned => binary!(|a, b| a.checked_rem(b).unwrap_or(0)),
        signed => binary!(|a, b| {
            let rest = a.checked_rem(b).unwrap_or(0);
            if rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest }
        }),
        floats => binary!(|a, b| floored_division(a, b).1),
    )
}

/// `a ** b`. An integer `b` is not negative.
pub fn power(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype,
        words => binary!(|a, b| {
            let (mut result, mut square, mut bits): (T, T, T) = (1, a, b);
            while bits != 0 {
                result = if bits & 1 == 1 { result.wrapping_mul(square) } else { result };
                (square, bits) = (square.wrapping_mul(square), bits >> 1);
            }
            result
        }),
        floats => binary!(|a, b| a.powf(b)),
        complex => binary!(|a, b| complex::power(a, b)),
    )
}

/// `-a`.
pub fn negative(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, words => unary!(|a| a.wrapping_neg()), floats | complex => unary!(|a| -a))
}

/// `abs(a)`, for dtypes that have a sign.
pub fn absolute(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype,
        signed => unary!(|a| a.wrapping_abs()),
        floats => unary!(|a| a.abs()),
        complex => unary!(|a| magnitude(a.re.abs(), a.im.abs())),
    )
}

/// The length of a vector with these parts, which are not negative. It is scaled by the larger, as in NumPy, so that no
/// square overflows, and it has no branch, so that it is vectorised.
#[inline(always)]
fn magnitude<F: Float>(a: F, b: F) -> F {
    let (larger, smaller) = if a < b { (b, a) } else { (a, b) };
    let ratio = smaller / larger;
    let length = ratio.mul_add(ratio, F::one()).sqrt() * larger;
    let length = if smaller == F::zero() { larger } else { length };
    if (a == F::infinity()) | (b == F::infinity()) { F::infinity() } else { length }
}

/// The real part of a complex value.
pub fn real(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, complex => unary!(|a| a.re))
}

/// The imaginary part of a complex value.
pub fn imag(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, complex => unary!(|a| a.im))
}

/// The conjugate of a complex value.
pub fn conjugate(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, complex => unary!(|a| a.conj()))
}

/// The complex value whose parts are `a` and `b`.
pub fn join(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, floats => binary!(|a, b| [a, b]))
}

/// Python's `divmod`. The quotient comes from the exact remainder, so `1 // 0.1` is 9, not 10.
#[inline(always)]
fn floored_division<F: Float>(a: F, b: F) -> (F, F) {
    let (zero, one, mut rest) = (F::zero(), F::one(), a % b);
    if b == zero {
        return (a / b, rest);
    }
    let mut quotient = (a - rest) / b;
    if rest == zero {
        rest = zero.copysign(b);
    } else if (b < zero) != (rest < zero) {
        (quotient, rest) = (quotient - one, rest + b);
    }
    if quotient == zero {
        return (zero.copysign(a / b), rest);
    }
    let floor = quotient.floor();
    (if quotient - floor > one / (one + one) { floor + one } else { floor }, rest)
}
