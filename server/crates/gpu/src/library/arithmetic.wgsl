// Real arithmetic, with NumPy's bits. Integers wrap, and an integer divided by zero is zero.
//
// A float operation is the hardware's, unless a subnormal may be involved. Then it is done on
// values scaled into the normal range, and the result is scaled back with a single rounding.

#for int8 int16 int32 uint8 uint16 uint32

fn add_$T(a: $T, b: $T) -> $T { return wrap_$T(a + b); }

fn subtract_$T(a: $T, b: $T) -> $T { return wrap_$T(a - b); }

fn multiply_$T(a: $T, b: $T) -> $T { return wrap_$T(a * b); }

fn negative_$T(a: $T) -> $T { return wrap_$T($T(0) - a); }

// `b` is not negative.
fn power_$T(a: $T, b: $T) -> $T {
    var result = $T(1);
    var square = a;
    for (var bits = $U(b); bits != 0; bits >>= 1u) {
        result = select(result, result * square, (bits & 1) == 1);
        square *= square;
    }
    return wrap_$T(result);
}

#for uint8 uint16 uint32

fn floor_divide_$T(a: $T, b: $T) -> $T { return select(a / b, $T(0), b == 0); }

fn remainder_$T(a: $T, b: $T) -> $T { return select(a % b, $T(0), b == 0); }

fn sign_$T(a: $T) -> $T { return select($T(1), $T(0), a == 0); }

#for int8 int16 int32

fn magnitude_$T(a: $T) -> $U { return $U(select(a, $T(0) - a, a < 0)); }

fn absolute_$T(a: $T) -> $T { return wrap_$T($T(magnitude_$T(a))); }

fn sign_$T(a: $T) -> $T { return select(select($T(1), $T(-1), a < 0), $T(0), a == 0); }

// Magnitudes are divided, since Vulkan leaves the remainder of a negative value undefined.
fn floor_divide_$T(a: $T, b: $T) -> $T {
    let is_negative = (a != 0) & ((a < 0) != (b < 0));
    let quotient = $T((magnitude_$T(a) - select($U(0), $U(1), is_negative)) / magnitude_$T(b));
    return select(wrap_$T(select(quotient, ~quotient, is_negative)), $T(0), b == 0);
}

fn remainder_$T(a: $T, b: $T) -> $T { return select(wrap_$T(a - floor_divide_$T(a, b) * b), $T(0), b == 0); }

#for float32 float64

fn negative_$T(a: $T) -> $T { return with_high_$T(a, high_$T(a) ^ (SIGN_BIT | opaque_zero())); }

fn absolute_$T(a: $T) -> $T { return with_high_$T(a, high_$T(a) & ~SIGN_BIT); }

fn sign_$T(a: $T) -> $T {
    return hold_$T(select(select(copysign_$T(1.0, a), a, is_nan_$T(a)), $T(0), is_zero_$T(a)));
}

fn add_$T(a: $T, b: $T) -> $T {
    // Beside anything larger than this, a subnormal is lost and none can result.
    if (size_$T(a) | size_$T(b)) - 1u < $BITSu * NORMAL_$T - 1u {
        return scale_$T(hold_$T(lift_$T(a) + lift_$T(b)), -64);
    }
    return hold_$T(a + b);
}

fn subtract_$T(a: $T, b: $T) -> $T { return add_$T(a, negative_$T(b)); }

fn multiply_$T(a: $T, b: $T) -> $T {
    let product = hold_$T(a * b);
    // Flushing can only have left a zero or a NaN.
    if size_$T(product) - NORMAL_$T <= INFINITE_$T - NORMAL_$T { return product; }
    if is_zero_$T(a) | is_zero_$T(b) { return product; }
    let x = split_$T(a);
    let y = split_$T(b);
    let exact = exact_product_$T(x.fraction, y.fraction);
    return round_scaled_$T(exact.x, exact.y, x.exponent + y.exponent);
}

fn is_moderate_$T(a: $T) -> bool {
    return (high_$T(a) & ~SIGN_BIT) - size_of_power_$T(-MODERATE_$T) < u32(2 * MODERATE_$T) * NORMAL_$T;
}

fn divide_$T(a: $T, b: $T) -> $T {
    if is_moderate_$T(a) & is_moderate_$T(b) { return quotient_$T(a, b); }
    let x = split_$T(a);
    let y = split_$T(b);
    if !(is_regular_$T(a) & is_regular_$T(b)) { return hold_$T(x.fraction / hold_$T(y.fraction)); }
    let quotient = quotient_$T(x.fraction, y.fraction);
    let rest = shortfall_$T(x.fraction, quotient, y.fraction);
    return round_scaled_$T(quotient, negate_if_$T(has_minus_$T(b), rest), x.exponent - y.exponent);
}

fn sqrt_$T(a: $T) -> $T {
    let normal = normalised_$T(a);
    let root = select(shift_$T(root_$T(normal.fraction), normal.exponent >> 1u), a, !is_regular_$T(a));
    return select(root, nan_$T(), has_minus_$T(a) & !is_zero_$T(a));
}

// C's `fmod`, by long division with digits so short that each remainder is exact.
fn truncated_remainder_$T(a: $T, b: $T) -> $T {
    if !is_finite_$T(a) | is_nan_$T(b) | is_zero_$T(b) { return nan_$T(); }
    if is_less_$T(absolute_$T(a), absolute_$T(b)) { return a; }
    let x = split_$T(absolute_$T(a));
    let y = split_$T(absolute_$T(b));
    let inverse = 1.0 / y.fraction;
    var rest = x.fraction;
    let stride = DIGITS_$T - 5;
    // The test comes first, or lavapipe lets later rounds overwrite the result of a lane that is done.
    for (var left = x.exponent - y.exponent; left >= 0; left -= stride) {
        rest = hold_$T(rest * two_to_$T(min(left, stride)));
        rest = shortfall_$T(rest, nearest_$T(rest * inverse).value, y.fraction);
    }
    return copysign_$T(scale_$T(select(rest, hold_$T(rest + y.fraction), rest < 0.0), y.exponent), a);
}

fn remainder_$T(a: $T, b: $T) -> $T {
    let rest = truncated_remainder_$T(a, b);
    if is_zero_$T(rest) { return copysign_$T(rest, b); }
    return select(rest, add_$T(rest, b), has_minus_$T(rest) != has_minus_$T(b));
}

// The quotient comes from the exact remainder, so `1 // 0.1` is 9, not 10.
fn floor_divide_$T(a: $T, b: $T) -> $T {
    let rest = truncated_remainder_$T(a, b);
    let truncated = divide_$T(select(subtract_$T(a, rest), a, is_zero_$T(b)), b);
    if !is_finite_$T(truncated) { return truncated; }
    let is_negative = has_minus_$T(a) != has_minus_$T(b);
    let quotient = hold_$T(select(truncated, truncated - 1.0, is_negative & !is_zero_$T(rest)));
    let below = hold_$T(floor(quotient));
    let rounded = select(below, below + 1.0, hold_$T(quotient - below) > 0.5);
    return negate_if_$T(is_negative, absolute_$T(rounded));
}
