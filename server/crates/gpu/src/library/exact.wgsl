// What a driver cannot change: the bits of floats, scaling, and the errors of sums and products.
//
// A driver may fuse and reorder float operations, assume that there is no NaN, and take a subnormal
// for zero. So floats are classified by their bits, and `hold` marks each rounding that must happen.

// The bits of the fraction, in all and in the high word.
const DIGITS_float32 = 23;
const DIGITS_float64 = 52;
const HIGH_DIGITS_float32 = 23u;
const HIGH_DIGITS_float64 = 20u;
const BIAS_float32 = 127;
const BIAS_float64 = 1023;
const EPSILON_float32 = 0x1p-23;
const EPSILON_float64 = 0x1p-52;
const SPLITTER_float32 = 4097.0;
const SPLITTER_float64 = 134217729.0;
// `quotient` serves values with exponents of less than this magnitude.
const MODERATE_float32 = 62;
const MODERATE_float64 = 400;

const SIGN_BIT = 0x80000000u;

fn high_float32(a: f32) -> u32 { return encode_float32(a); }

fn high_float64(a: f64) -> u32 { return encode_float64(a).y; }

// Taking `float32` to have an empty low word lets both widths share their code.
fn low_float32(a: f32) -> u32 { return 0u; }

fn low_float64(a: f64) -> u32 { return encode_float64(a).x; }

fn assemble_float32(high: u32, low: u32) -> f32 { return decode_float32(high); }

fn assemble_float64(high: u32, low: u32) -> f64 { return decode_float64(vec2(low, high)); }

fn last_word_float32(a: f32) -> u32 { return high_float32(a); }

fn last_word_float64(a: f64) -> u32 { return low_float64(a); }

#for float32 float64

// The `size` of the least normal value, and of infinity.
const NORMAL_$T = 1u << HIGH_DIGITS_$T;
const INFINITE_$T = SIGN_BIT - NORMAL_$T;

// `fraction * 2 ** exponent`.
struct Scaled_$T { fraction: $T, exponent: i32 }

// A whole number in both forms.
struct Whole_$T { value: $T, count: i32 }

fn with_high_$T(a: $T, high: u32) -> $T { return assemble_$T(high, low_$T(a)); }

// `a`, with no trace of how it was computed.
fn hold_$T(a: $T) -> $T { return with_high_$T(a, high_$T(a) ^ opaque_zero()); }

fn infinity_$T() -> $T { return assemble_$T(INFINITE_$T | opaque_zero(), 0u); }

fn nan_$T() -> $T { return assemble_$T(INFINITE_$T | (NORMAL_$T >> 1u) | opaque_zero(), 0u); }

// One word that compares with that of a power of two, zero or infinity as `abs(a)` does.
fn size_$T(a: $T) -> u32 { return (high_$T(a) & ~SIGN_BIT) | min(low_$T(a), 1u); }

fn size_of_power_$T(exponent: i32) -> u32 { return u32(exponent + BIAS_$T) << HIGH_DIGITS_$T; }

// `2 ** exponent`, or zero for `-BIAS`.
fn two_to_$T(exponent: i32) -> $T { return assemble_$T(size_of_power_$T(exponent), 0u); }

fn exponent_$T(a: $T) -> i32 { return i32((high_$T(a) & ~SIGN_BIT) >> HIGH_DIGITS_$T) - BIAS_$T; }

// Whether `abs(a) < 2 ** exponent`.
fn is_below_$T(a: $T, exponent: i32) -> bool { return (high_$T(a) & ~SIGN_BIT) < size_of_power_$T(exponent); }

// Whether the square of `a` is lost beside 1.
fn is_tiny_$T(a: $T) -> bool { return is_below_$T(a, -DIGITS_$T / 2 - 2); }

fn is_nan_$T(a: $T) -> bool { return size_$T(a) > INFINITE_$T; }

fn is_infinite_$T(a: $T) -> bool { return size_$T(a) == INFINITE_$T; }

fn is_finite_$T(a: $T) -> bool { return (high_$T(a) & ~SIGN_BIT) < INFINITE_$T; }

fn is_zero_$T(a: $T) -> bool { return size_$T(a) == 0u; }

fn is_subnormal_$T(a: $T) -> bool { return size_$T(a) - 1u < NORMAL_$T - 1u; }

// Whether `a` is finite and not zero.
fn is_regular_$T(a: $T) -> bool { return size_$T(a) - 1u < INFINITE_$T - 1u; }

fn has_minus_$T(a: $T) -> bool { return high_$T(a) >= SIGN_BIT; }

fn negate_if_$T(flag: bool, a: $T) -> $T { return with_high_$T(a, high_$T(a) ^ select(0u, SIGN_BIT, flag)); }

// `a * 2 ** exponent`, where both that and `a` are normal.
fn shift_$T(a: $T, exponent: i32) -> $T {
    return with_high_$T(a, high_$T(a) + (u32(exponent) << HIGH_DIGITS_$T));
}

// `a * 2 ** 64` for a small `a`, which is normal even if `a` is not.
fn lift_$T(a: $T) -> $T {
    let implied = assemble_$T((high_$T(a) & SIGN_BIT) | (65u * NORMAL_$T), 0u);
    return select(shift_$T(a, 64), hold_$T(shift_$T(a, 65) - implied), is_below_$T(a, 1 - BIAS_$T));
}

// `a` with a fraction that is not subnormal.
fn normalised_$T(a: $T) -> Scaled_$T {
    if is_subnormal_$T(a) { return Scaled_$T(lift_$T(a), -64); }
    return Scaled_$T(a, 0);
}

// `a` with a fraction from 1 up to 2 in magnitude. A zero, an infinity or a NaN is its own fraction.
fn split_$T(a: $T) -> Scaled_$T {
    let normal = normalised_$T(a);
    let exponent = select(0, exponent_$T(normal.fraction), is_regular_$T(a));
    return Scaled_$T(shift_$T(normal.fraction, -exponent), normal.exponent + exponent);
}

// `(a + error) * 2 ** by`, rounded once. `a` is not subnormal, and only the sign of `error` counts.
fn round_scaled_$T(a: $T, error: $T, by: i32) -> $T {
    let exponent = exponent_$T(a) + by;
    if !is_regular_$T(a) { return a; }
    if u32(exponent + BIAS_$T - 1) < u32(2 * BIAS_$T) { return shift_$T(a, by); }
    // In units of the least normal value, adding 1 leaves the digits that a subnormal has.
    let part = shift_$T(absolute_$T(a), clamp(exponent + BIAS_$T - 1, -60, 0) - exponent_$T(a));
    let sum = hold_$T(1.0 + part);
    let lost = hold_$T(part - hold_$T(sum - 1.0));
    let is_tie = size_$T(lost) == size_of_power_$T(-DIGITS_$T - 1);
    let leans = !is_zero_$T(error) & (has_minus_$T(lost) == (has_minus_$T(error) != has_minus_$T(a)));
    let rounded = select(sum, sum + 2.0 * lost, is_tie & leans);
    return copysign_$T(select(shift_$T(rounded, -BIAS_$T), infinity_$T(), exponent > 0), a);
}

fn scale_$T(a: $T, by: i32) -> $T { return round_scaled_$T(a, 0.0, by); }

// The whole number nearest to a small `a`, which a large addend leaves in the last digits.
fn nearest_$T(a: $T) -> Whole_$T {
    let addend = $T(1.5 / EPSILON_$T);
    let sum = hold_$T(a + addend);
    return Whole_$T(hold_$T(sum - addend), i32(last_word_$T(sum) - last_word_$T(addend)));
}

// `a + b` and its rounding error, if `abs(a) >= abs(b)` or `a` is zero.
fn ordered_sum_$T(a: $T, b: $T) -> vec2<$T> {
    let sum = hold_$T(a + b);
    return vec2(sum, hold_$T(b - hold_$T(sum - a)));
}

// `a + b` and its rounding error.
fn exact_sum_$T(a: $T, b: $T) -> vec2<$T> {
    let sum = hold_$T(a + b);
    let added = hold_$T(sum - a);
    return vec2(sum, hold_$T(hold_$T(a - hold_$T(sum - added)) + hold_$T(b - added)));
}

// Veltkamp's two halves of `a`, each so short that a product of two is exact.
fn halves_$T(a: $T) -> vec2<$T> {
    let spread = hold_$T(a * SPLITTER_$T);
    let upper = hold_$T(spread - hold_$T(spread - a));
    return vec2(upper, hold_$T(a - upper));
}

// `a * b` and its rounding error, by Dekker's method, since `fma` need not be fused.
fn exact_product_$T(a: $T, b: $T) -> vec2<$T> {
    let product = hold_$T(a * b);
    let x = halves_$T(a);
    let y = halves_$T(b);
    let most = hold_$T(hold_$T(x.x * y.x - product) + x.x * y.y);
    return vec2(product, hold_$T(hold_$T(most + x.y * y.x) + x.y * y.y));
}

// `a - x * y`, exactly if the product is nearly `a`.
fn shortfall_$T(a: $T, x: $T, y: $T) -> $T {
    let product = exact_product_$T(x, y);
    return hold_$T(hold_$T(a - product.x) - product.y);
}

// The product of two pairs, each a value and its error, as another.
fn pair_product_$T(a: vec2<$T>, b: vec2<$T>) -> vec2<$T> {
    let most = exact_product_$T(a.x, b.x);
    return vec2(most.x, hold_$T(most.y + a.x * b.y + a.y * b.x));
}

#once

// The high word of two, after a shift to the left by less than a word.
fn funnel(high: u32, low: u32, by: u32) -> u32 { return (high << by) | ((low >> 1u) >> (31u - by)); }

// `a / b` correctly rounded, where both are moderate. The exact remainder of the hardware's guess
// is small, so it survives in wrapping arithmetic.
fn quotient_float32(a: f32, b: f32) -> f32 {
    let x = encode_float32(a);
    let y = encode_float32(b);
    let dividend = (x & 0x7fffffu) | 0x800000u;
    let divisor = (y & 0x7fffffu) | 0x800000u;
    let borrow = u32(dividend < divisor);
    let inverse = 1.0 / decode_float32(divisor + 0x3f000000u);
    let reduced = decode_float32(dividend + 0x3f000000u + (borrow << 23u));
    let guess = encode_float32(reduced * inverse) - 0x3f000000u;
    let rest = i32((dividend << (23u + borrow)) - guess * divisor);
    let steps = nearest_float32(hold_float32(f32(rest) * inverse * 0x1p-23 - 0.5)).count;
    let digits = guess + u32(steps) + u32(2 * (rest - steps * i32(divisor)) > i32(divisor));
    return decode_float32((x & 0xff800000u) - (y & 0xff800000u) + 0x3f000000u - (borrow << 23u) + digits);
}

// The hardware's guess is right or, if it multiplies by a reciprocal, next to what is.
fn quotient_float64(a: f64, b: f64) -> f64 {
    let guess = hold_float64(a / b);
    let rest = shortfall_float64(a, guess, b);
    let next = neighbour_float64(guess, has_minus_float64(rest) == has_minus_float64(a));
    return select(guess, next, abs(2.0 * rest) > abs(hold_float64(next - guess) * b));
}

// The correctly rounded square root of a positive normal value, mended as a quotient is.
fn root_float32(a: f32) -> f32 {
    let x = encode_float32(a);
    let odd = u32(exponent_float32(a)) & 1u;
    let digits = (x & 0x7fffffu) | 0x800000u;
    let square = digits << (23u + odd);
    let reduced = decode_float32(digits + 0x3f000000u + (odd << 23u));
    let inverse = inverseSqrt(reduced);
    let guess = encode_float32(reduced * inverse) - 0x3f000000u;
    let rest = f32(i32(square - guess * guess));
    let below = guess + u32(nearest_float32(hold_float32(rest * inverse * 0x1p-24 - 0.5)).count);
    let rounded = below + u32(i32(square - below * below) > i32(below));
    return decode_float32(size_of_power_float32((exponent_float32(a) >> 1u) - 1) + rounded);
}

fn root_float64(a: f64) -> f64 {
    let exponent = exponent_float64(a) >> 1u;
    let reduced = shift_float64(a, -2 * exponent);
    let guess = hold_float64(sqrt(reduced));
    let rest = shortfall_float64(reduced, guess, guess);
    let is_low = !has_minus_float64(rest);
    let next = neighbour_float64(guess, is_low);
    // The square of the midpoint lies just above this.
    let margin = hold_float64(next - guess) * guess;
    return shift_float64(select(guess, next, (rest > margin) == is_low), exponent);
}
