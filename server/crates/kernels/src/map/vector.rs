//! `exp`, `log`, `sin`, `cos` and `tanh` without branches or tables, so that their loops vectorise.
//!
//! Every polynomial is `mpmath.chebyfit` at 80 digits, of the function and over the interval that
//! its comment names, lowest power first. Subnormal arguments and results are within the bounds.

use std::f64::consts::{FRAC_1_PI, FRAC_2_PI};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_traits::Float;

use super::{Args, unary_loop};
use crate::{Level, Stores};

/// The even and the odd powers are summed apart, which halves the chain of dependent operations.
#[inline(always)]
fn polynomial<F: Float, const N: usize>(terms: &[F; N], x: F) -> F {
    let (square, mut sums) = (x * x, [terms[N - 2], terms[N - 1]]);
    for power in (0..N - 2).rev() {
        sums[(N - power) % 2] = sums[(N - power) % 2] * square + terms[power];
    }
    sums[N % 2] + x * sums[1 - N % 2]
}

/// The functions that differ between the two precisions only in their constants.
macro_rules! exponentials {
    ($float:ident, $bits:ident) => {
        const FRACTION_BITS: u32 = $float::MANTISSA_DIGITS - 1;
        const BIAS: $bits = $float::MAX_EXP as $bits - 1;
        /// Adding this rounds to an integer, and leaves that in the lowest bits.
        pub(super) const ROUND: $float = 1.5 / $float::EPSILON;

        /// Within 1 ULP.
        #[inline(always)]
        pub fn exp(x: $float) -> $float {
            // Unlike `min` and `max`, these comparisons let NaN through.
            let x = if x > EXP_LIMIT { EXP_LIMIT } else { x };
            let x = if x < -EXP_LIMIT { -EXP_LIMIT } else { x };
            let rounded = x * std::$float::consts::LOG2_E + ROUND;
            let doublings = rounded - ROUND;
            let (high, low) = (x - doublings * LN_2[0], doublings * LN_2[1]);
            let r = high - low;
            let near_one = 1.0 + (high + (r * r * polynomial(&EXP, r) - low));
            // The power of two comes as two factors, so only the last product can leave the range.
            let both = rounded.to_bits().wrapping_sub(ROUND.to_bits() - 2 * BIAS);
            let factor = |exponent: $bits| $float::from_bits(exponent << FRACTION_BITS);
            near_one * factor(both / 2) * factor(both - both / 2)
        }

        /// Within 1 ULP.
        #[inline(always)]
        pub fn log(x: $float) -> $float {
            const LEAST: $bits = std::$float::consts::FRAC_1_SQRT_2.to_bits();
            const OFFSET: $float = ROUND + BIAS as $float;
            let is_subnormal = x < $float::MIN_POSITIVE;
            let normal = x * if is_subnormal { 1.0 / $float::EPSILON } else { 1.0 };
            let offset = if is_subnormal { OFFSET + FRACTION_BITS as $float } else { OFFSET };
            // `x` is `1 + f`, from √½ up to √2, doubled so many times.
            let bits = normal.to_bits().wrapping_add((BIAS << FRACTION_BITS) - LEAST);
            let doublings = $float::from_bits(ROUND.to_bits() + (bits >> FRACTION_BITS)) - offset;
            let f = $float::from_bits((bits & ((1 << FRACTION_BITS) - 1)) + LEAST) - 1.0;
            // log(1 + f) is 2 atanh(s), arranged so that only small terms carry rounding errors.
            let (s, half_square) = (f / (2.0 + f), 0.5 * f * f);
            let small = s * (half_square + s * s * polynomial(&LOG, s * s)) + doublings * LN_2[1];
            let usual = doublings * LN_2[0] + (f - (half_square - small));
            let above_zero = if x < $float::INFINITY { usual } else { x };
            let otherwise = if x == 0.0 { $float::NEG_INFINITY } else { $float::NAN };
            if x > 0.0 { above_zero } else { otherwise }
        }

        /// Within 1.5 ULP.
        #[inline(always)]
        pub fn tanh(x: $float) -> $float {
            let (size, z) = (x.abs(), x * x);
            let near = size + size * z * polynomial(&TANH, z);
            let far = 1.0 - 2.0 / (exp(2.0 * size) + 1.0);
            (if size < 0.625 { near } else { far }).copysign(x)
        }
    };
}

/// Below this, `sin` and `cos` take so few quarter turns that a 33-bit multiple of them is exact.
const ANGLE_LIMIT: f32 = 1_048_576.0;

/// π/2 as a sum, all but the last part cut to 33 bits.
const QUARTER: [f64; 4] =
    [1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32];

/// Applies `near` to angles below the limit and `far` to the rest. The choice is made for each element, so a
/// result does not depend on its neighbours.
#[inline(always)]
pub(super) fn periodic_loop<F: Float + Pod + From<f32>>(
    level: Level,
    args: &Args<'_>,
    out: &mut [u8],
    near: impl Fn(F) -> F,
    far: impl Fn(F) -> F,
) {
    let angles = cast_slice::<u8, F>(&args[0]);
    let is_far = |angle: F| angle.abs() >= ANGLE_LIMIT.into();
    let has_far = vectorized!(level, angles.iter().fold(false, |any, &angle| any | is_far(angle)));
    // What has been streamed may not be written again.
    unary_loop(
        level,
        &Args { stores: if has_far { Stores::CACHED } else { args.stores }, ..*args },
        out,
        near,
    );
    if has_far {
        for (out, &angle) in cast_slice_mut(out).iter_mut().zip(angles).filter(|pair| is_far(*pair.1)) {
            *out = far(angle);
        }
    }
}

pub(super) mod single {
    use super::{FRAC_1_PI, QUARTER, double, polynomial};

    /// Past this, `exp` is zero or infinite.
    const EXP_LIMIT: f32 = 105.0;
    /// ln 2 as a sum, the first part so short that its multiples are exact.
    const LN_2: [f32; 2] = [0.69311523, 3.1946183e-5];
    /// `(exp(r) - 1 - r) / r²` for `|r|` up to 0.3467.
    const EXP: [f32; 5] = [0.5, 0.16666576, 0.041666556, 0.008363195, 0.0013926204];
    /// `(2 atanh(s) - 2s) / s³` in `s²`, for `s` up to 0.1716.
    const LOG: [f32; 3] = [0.66666687, 0.39988774, 0.29580277];
    /// `(tanh(x) - x) / x³` in `x²`, for `x` up to 0.625.
    const TANH: [f32; 6] = [-0.33333334, 0.13333304, -0.053959258, 0.021768918, -0.008343945, 0.0022927448];
    /// `(sin(r) - r) / r³` in `r²`, for `r` up to 1.571.
    const SIN: [f64; 5] = [
        -0.16666666663877644,
        0.008333332768171945,
        -0.00019841086420171992,
        2.753645287966073e-6,
        -2.4079943162284802e-8,
    ];

    exponentials!(f32, u32);

    /// Within 0.6 ULP below the limit.
    #[inline(always)]
    pub fn sin(x: f32) -> f32 {
        let rounded = f64::from(x) * FRAC_1_PI + double::ROUND;
        sine_past(x, rounded - double::ROUND, rounded)
    }

    /// Within 0.6 ULP below the limit.
    #[inline(always)]
    pub fn cos(x: f32) -> f32 {
        let rounded = f64::from(x) * FRAC_1_PI + 0.5 + double::ROUND;
        sine_past(x, rounded - double::ROUND - 0.5, rounded)
    }

    /// `sin(x - π halves)`, negated if the lowest bit of `parity` is set. In `f64`, one series does.
    #[inline(always)]
    fn sine_past(x: f32, halves: f64, parity: f64) -> f32 {
        let r = f64::from(x) - halves * (2.0 * QUARTER[0]) - halves * (2.0 * (QUARTER[1] + QUARTER[2]));
        let sine = r * (1.0 + r * r * polynomial(&SIN, r * r));
        f64::from_bits(sine.to_bits() ^ (parity.to_bits() << 63)) as f32
    }
}

pub(super) mod double {
    use super::{FRAC_2_PI, QUARTER, polynomial};

    /// Past this, `exp` is zero or infinite.
    const EXP_LIMIT: f64 = 746.0;
    /// ln 2 as a sum, the first part so short that its multiples are exact.
    const LN_2: [f64; 2] = [0.6931471803691238, 1.9082149292705877e-10];
    /// `(exp(r) - 1 - r) / r²` for `|r|` up to 0.3467.
    const EXP: [f64; 11] = [
        0.5,
        0.1666666666666667,
        0.04166666666666667,
        0.00833333333332612,
        0.0013888888888883867,
        0.00019841269874873975,
        2.4801587325340162e-5,
        2.755725533255441e-6,
        2.7557273799188633e-7,
        2.510524515390137e-8,
        2.0914645236998685e-9,
    ];
    /// `(2 atanh(s) - 2s) / s³` in `s²`, for `s` up to 0.1716.
    const LOG: [f64; 7] = [
        0.666666666666667,
        0.3999999999989931,
        0.2857142862606338,
        0.22222211120449298,
        0.1818289017031397,
        0.15331686868638428,
        0.14616878919029822,
    ];
    /// `(tanh(x) - x) / x³` in `x²`, for `x` up to 0.625.
    const TANH: [f64; 12] = [
        -0.3333333333333333,
        0.13333333333333042,
        -0.05396825396789699,
        0.021869488519008305,
        -0.008863235103240878,
        0.0035921217511549622,
        -0.0014557754120478055,
        0.0005896606577757043,
        -0.0002375906496055562,
        9.257116129556769e-5,
        -3.12011014257974e-5,
        6.485163482793113e-6,
    ];
    /// `(sin(r) - r) / r³` in `r²`, for `r` up to 0.7855.
    const SIN: [f64; 7] = [
        -0.16666666666666666,
        0.008333333333333331,
        -0.0001984126984126506,
        2.755731921933435e-6,
        -2.5052106230775234e-8,
        1.6058531353948204e-10,
        -7.586681496252475e-13,
    ];
    /// `(cos(r) - 1 + r²/2) / r⁴` in `r²`, for `r` up to 0.7855.
    const COS: [f64; 6] = [
        0.041666666666666664,
        -0.0013888888888887395,
        2.4801587298762765e-5,
        -2.755731727021332e-7,
        2.0876145952384525e-9,
        -1.1382609660408365e-11,
    ];

    exponentials!(f64, u64);

    /// Within 1 ULP below the limit.
    #[inline(always)]
    pub fn sin(x: f64) -> f64 {
        f64::from_bits(sine_ahead(x.abs(), 0).to_bits() ^ (x.to_bits() & (1 << 63)))
    }

    /// Within 1 ULP below the limit.
    #[inline(always)]
    pub fn cos(x: f64) -> f64 {
        sine_ahead(x.abs(), 1)
    }

    /// The sine of `x` plus `ahead` quarter turns.
    #[inline(always)]
    fn sine_ahead(x: f64, ahead: u64) -> f64 {
        let rounded = x * FRAC_2_PI + ROUND;
        let quarters = rounded - ROUND;
        // What is left of the angle is `r + error`, which is accurate even beside a multiple of π/2.
        let (mut r, mut error) = (x - quarters * QUARTER[0], -quarters * QUARTER[3]);
        for part in [quarters * QUARTER[1], quarters * QUARTER[2]] {
            (r, error) = (r - part, error + (r - (r - part) - part));
        }
        let (z, half) = (r * r, 0.5 * (r * r));
        let sine = r + (error * (1.0 - half) + r * z * polynomial(&SIN, z));
        let cosine = (1.0 - half) + ((1.0 - (1.0 - half) - half) + (z * z * polynomial(&COS, z) - r * error));
        let quadrant = rounded.to_bits().wrapping_add(ahead);
        let value = if quadrant & 1 == 0 { sine } else { cosine };
        f64::from_bits(value.to_bits() ^ ((quadrant & 2) << 62))
    }
}
