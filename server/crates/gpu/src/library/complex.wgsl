// Complex arithmetic and elementary functions, with the special cases of C99 and the Array API.
//
// The sign of a zero chooses the side of a branch cut. The inverse functions follow the formulas of
// Kahan's "Branch Cuts for Complex Elementary Functions". Swapping the parts turns an odd circular
// function into its hyperbolic twin.

#for float32 float64

fn complex_$T(re: $T, im: $T) -> vec2<$T> { return vec2(re, im); }

// `a * factor * 2 ** by` for a moderate `factor`, which overflows only if the result does.
fn weighted_$T(a: $T, factor: $T, by: i32) -> $T {
    let x = split_$T(a);
    return scale_$T(hold_$T(x.fraction * factor), x.exponent + by);
}

#for complex64 complex128

fn is_zero_$T(z: $T) -> bool { return is_zero_$R(z.x) & is_zero_$R(z.y); }

fn is_below_$T(z: $T, exponent: i32) -> bool {
    return is_below_$R(z.x, exponent) & is_below_$R(z.y, exponent);
}

// Whether the square of `z` underflows.
fn is_minute_$T(z: $T) -> bool { return is_below_$T(z, -BIAS_$R / 2); }

fn has_infinity_$T(z: $T) -> bool { return is_infinite_$R(z.x) | is_infinite_$R(z.y); }

fn real_$T(z: $T) -> $R { return z.x; }

fn imag_$T(z: $T) -> $R { return z.y; }

fn conjugate_$T(z: $T) -> $T { return vec2(z.x, negative_$R(z.y)); }

fn negative_$T(z: $T) -> $T { return vec2(negative_$R(z.x), negative_$R(z.y)); }

fn absolute_$T(z: $T) -> $R { return hypot_$R(z.x, z.y); }

fn add_$T(a: $T, b: $T) -> $T { return vec2(add_$R(a.x, b.x), add_$R(a.y, b.y)); }

fn subtract_$T(a: $T, b: $T) -> $T { return add_$T(a, negative_$T(b)); }

fn times_real_$T(z: $T, factor: $R) -> $T { return vec2(multiply_$R(z.x, factor), multiply_$R(z.y, factor)); }

fn multiply_$T(a: $T, b: $T) -> $T {
    return add_$T(times_real_$T(b, a.x), conjugate_$T(times_real_$T(b, a.y)).yx);
}

// Smith's algorithm, which does not overflow where the quotient does not.
fn divide_$T(a: $T, b: $T) -> $T {
    let is_steep = is_less_$R(absolute_$R(b.x), absolute_$R(b.y));
    let sorted = select(b, b.yx, is_steep);
    let ratio = divide_$R(sorted.y, sorted.x);
    let inverse = divide_$R(hold_$R(1.0), add_$R(sorted.x, multiply_$R(sorted.y, ratio)));
    let turned = conjugate_$T(a.yx);
    let sum = add_$T(select(a, turned, is_steep), times_real_$T(select(turned, a, is_steep), ratio));
    return times_real_$T(select(sum, a, is_zero_$T(b)), select(inverse, infinity_$R(), is_zero_$T(b)));
}

fn whole_power_$T(a: $T, exponent: i32) -> $T {
    let one = vec2(hold_$R(1.0), hold_$R(0.0));
    // NumPy spares the first three powers the factor of one, which turns an infinity into NaN.
    var is_empty = (exponent > 0) & (exponent <= 3);
    var result = one;
    var square = a;
    for (var bits = abs(exponent); bits != 0; bits >>= 1u) {
        if (bits & 1) != 0 {
            result = select(multiply_$T(result, square), square, is_empty);
            is_empty = false;
        }
        square = multiply_$T(square, square);
    }
    if exponent < 0 { return divide_$T(one, result); }
    return result;
}

fn power_$T(a: $T, b: $T) -> $T {
    if is_zero_$T(a) & !is_zero_$T(b) { return vec2(select(nan_$R(), hold_$R(0.0), is_less_$R(0.0, b.x))); }
    if is_zero_$R(b.y) & is_whole_$R(b.x) & is_less_$R(absolute_$R(b.x), 100.0) {
        return whole_power_$T(a, i32(b.x));
    }
    return exp_$T(multiply_$T(b, log_$T(a)));
}

fn sign_$T(z: $T) -> $T {
    let is_infinite = vec2(is_infinite_$R(z.x), is_infinite_$R(z.y));
    if is_nan_$T(z) | all(is_infinite) { return vec2(nan_$R()); }
    if any(is_infinite) | is_zero_$T(z) {
        return select(vec2(hold_$R(0.0)), vec2(sign_$R(z.x), sign_$R(z.y)), is_infinite);
    }
    let size = length_$R(z);
    return vec2(per_length_$T(z.x, size), per_length_$T(z.y, size));
}

fn per_length_$T(part: $R, size: Scaled_$R) -> $R {
    if is_zero_$R(part) { return part; }
    let x = split_$R(part);
    return scale_$R(quotient_$R(x.fraction, size.fraction), x.exponent - size.exponent);
}

fn sqrt_$T(z: $T) -> $T {
    if is_infinite_$R(z.y) | is_zero_$T(z) { return vec2(absolute_$R(z.y), z.y); }
    let size = length_$R(z);
    let across = select(absolute_$R(rescaled_$R(z).parts.x), $R(0), is_infinite_$R(z.x));
    let sum = hold_$R(across + size.fraction);
    let larger = hold_$R(sqrt_$R(sum * two_to_$R((size.exponent & 1) - 1)) * two_to_$R(size.exponent >> 1u));
    let smaller = divide_$R(absolute_$R(z.y), hold_$R(2.0 * larger));
    let parts = select(vec2(larger, smaller), vec2(smaller, larger), has_minus_$R(z.x));
    return vec2(parts.x, copysign_$R(parts.y, z.y));
}

// `exp(z)`, given the cosine and sine of its imaginary part.
fn exp_toward_$T(z: $T, point: $T) -> $T {
    let size = scaled_exp_$R(z.x, 0.0);
    let re = scale_$R(hold_$R(point.x * size.fraction), size.exponent);
    if is_infinite_$R(z.x) & !is_finite_$R(z.y) {
        return select(vec2(z.x, nan_$R()), vec2(0.0, copysign_$R(0.0, z.y)), has_minus_$R(z.x));
    }
    return vec2(re, select(weighted_$R(point.y, size.fraction, size.exponent), z.y, is_zero_$R(z.y)));
}

fn exp_$T(z: $T) -> $T { return exp_toward_$T(z, circle_$R(z.y)); }

fn expm1_$T(z: $T) -> $T {
    let point = circle_$R(z.y);
    let whole = exp_toward_$T(z, point);
    let versine = select(divide_$R(point.y * point.y, 1.0 + point.x), 1.0 - point.x, has_minus_$R(point.x));
    let re = select(whole.x - 1.0, expm1_$R(z.x) * point.x - hold_$R(versine), is_below_$R(z.x, 0));
    return vec2(select(hold_$R(re), z.x, is_zero_$R(versine) & is_minute_$T(z)), whole.y);
}

// `log(abs(z + tail))`, from a square in twice the precision, since near 1 most of it cancels.
fn log_length_$T(z: $T, tail: $R) -> $R {
    let scaled = rescaled_$R(z);
    let x = exact_product_$R(scaled.parts.x, scaled.parts.x);
    let y = exact_product_$R(scaled.parts.y, scaled.parts.y);
    let square = exact_sum_$R(x.x, y.x);
    let moved = 2.0 * scaled.parts.x * hold_$R(tail * two_to_$R(clamp(-scaled.exponent, -BIAS_$R, 1)));
    let error = hold_$R(square.y + x.y + y.y + moved) / square.x;
    let result = 0.5 * log_scaled_$R(near_one_$R(square.x, 2 * scaled.exponent), error);
    return select(or_special_log_$R(result, absolute_$R(square.x)), infinity_$R(), has_infinity_$T(z));
}

fn log_$T(z: $T) -> $T { return vec2(log_length_$T(z, 0.0), arctan2_$R(z.y, z.x)); }

fn log2_$T(z: $T) -> $T { return times_real_$T(log_$T(z), LOG2_E); }

fn log10_$T(z: $T) -> $T { return times_real_$T(log_$T(z), LOG10_E_$R.x); }

fn log1p_$T(z: $T) -> $T {
    let moved = exact_sum_$R(1.0, z.x);
    let re = select(log_length_$T(vec2(moved.x, z.y), moved.y), z.x, is_minute_$T(z) & !is_zero_$R(z.x));
    return vec2(re, arctan2_$R(z.y, moved.x));
}

fn sinh_$T(z: $T) -> $T {
    let point = circle_$R(z.y);
    let both = hyperbolic_$R(z.x);
    if !is_finite_$R(z.y) & (is_zero_$R(z.x) | is_infinite_$R(z.x)) {
        return vec2(select(infinity_$R(), z.x, is_zero_$R(z.x)), nan_$R());
    }
    let im = select(weighted_$R(point.y, both.cosine, both.exponent), z.y, is_zero_$R(z.y));
    return vec2(weighted_$R(both.sine, point.x, both.exponent), im);
}

fn cosh_$T(z: $T) -> $T {
    let point = circle_$R(z.y);
    let both = hyperbolic_$R(z.x);
    if !is_finite_$R(z.y) & is_zero_$R(z.x) { return vec2(nan_$R(), hold_$R(0.0)); }
    if !is_finite_$R(z.y) & is_infinite_$R(z.x) { return vec2(infinity_$R(), nan_$R()); }
    let sine = split_$R(both.sine);
    let im = weighted_$R(point.y, sine.fraction, sine.exponent + both.exponent);
    let re = scale_$R(hold_$R(both.cosine * point.x), both.exponent);
    return vec2(re, select(im, negate_if_$R(has_minus_$R(z.x), z.y), is_zero_$R(z.y)));
}

fn tanh_$T(z: $T) -> $T {
    if !is_finite_$R(z.y) & is_zero_$R(z.x) { return vec2(z.x, nan_$R()); }
    if !is_finite_$R(z.y) & is_infinite_$R(z.x) { return vec2(sign_$R(z.x), copysign_$R(0.0, z.y)); }
    let point = circle_$R(z.y);
    // From 32 the real part rounds to one, and the squares might overflow.
    let is_near = is_below_$R(z.x, 5);
    let both = hyperbolic_$R(z.x);
    let sine = split_$R(both.sine);
    let x = select(sine.fraction, both.sine, is_near);
    let below = hold_$R(x * x + select($R(0), point.x * point.x, is_near));
    let re = select(sign_$R(z.x), divide_$R(multiply_$R(both.sine, both.cosine), below), is_near);
    let exponent = select(-2 * (sine.exponent + both.exponent), 0, is_near);
    let im = weighted_$R(point.y, divide_$R(point.x, below), exponent);
    return vec2(select(nan_$R(), re, is_finite_$R(z.y)), select(im, z.y, is_zero_$R(z.y)));
}

fn sin_$T(z: $T) -> $T { return sinh_$T(z.yx).yx; }

// Negating a NaN would flip a zero whose sign C leaves free, away from NumPy's.
fn cos_$T(z: $T) -> $T { return cosh_$T(vec2(negate_if_$R(!is_nan_$R(z.y), z.y), z.x)); }

fn tan_$T(z: $T) -> $T { return tanh_$T(z.yx).yx; }

// The real parts of `sqrt(1 - z)`, `sqrt(1 + z)` and their product, and the imaginary part of `arcsin(z)`.
struct Roots_$T { below: $R, above: $R, product: $R, height: $R }

// Whether `1 + z²` rounds to `z²`, or `z` has a NaN.
fn is_large_$T(z: $T) -> bool { return !is_below_$T(z, 30); }

fn roots_$T(z: $T) -> Roots_$T {
    if is_large_$T(z) {
        return Roots_$T(0.0, 0.0, absolute_$R(z.y), copysign_$R(log_length_$T(z, 0.0) + LN_2, z.y));
    }
    let below = sqrt_$T(vec2(hold_$R(1.0 - z.x), negative_$R(z.y)));
    let above = sqrt_$T(vec2(hold_$R(1.0 + z.x), z.y));
    let height = select(arcsinh_$R(below.x * above.y - below.y * above.x), z.y, is_minute_$T(z));
    let product = absolute_$R(below.x * above.x - below.y * above.y);
    return Roots_$T(below.x, above.x, product, copysign_$R(height, z.y));
}

fn arcsin_$T(z: $T) -> $T {
    let roots = roots_$T(z);
    return vec2(select(arctan2_$R(z.x, roots.product), z.x, is_zero_$R(z.x)), roots.height);
}

fn arccos_$T(z: $T) -> $T {
    let roots = roots_$T(z);
    let sides = select(vec2(roots.below, roots.above), vec2(roots.product, z.x), is_large_$T(z));
    let angle = arctan2_$R(sides.x, sides.y);
    let re = select(hold_$R(2.0 * angle), angle, is_large_$T(z));
    return vec2(select(re, QUARTER_$R.x, is_zero_$R(z.x)), negative_$R(roots.height));
}

fn arcsinh_$T(z: $T) -> $T { return arcsin_$T(z.yx).yx; }

fn arccosh_$T(z: $T) -> $T {
    let angle = arccos_$T(z);
    return vec2(absolute_$R(angle.y), select(copysign_$R(angle.x, z.y), angle.x, is_nan_$R(z.y)));
}

fn arctanh_$T(z: $T) -> $T {
    if is_minute_$T(z) { return z; }
    if !is_below_$T(z, 60) {
        let size = length_$R(z);
        let re = weighted_$R(z.x, 1.0 / (size.fraction * size.fraction), -2 * size.exponent);
        let im = select(copysign_$R(QUARTER_$R.x, z.y), nan_$R(), is_nan_$T(z) & !is_infinite_$R(z.y));
        return vec2(select(re, copysign_$R(0.0, z.x), has_infinity_$T(z) | is_zero_$R(z.x)), im);
    }
    let x = absolute_$R(z.x);
    let gap = hold_$R(1.0 - x);
    var re = 0.25 * log1p_$R(divide_$R(4.0 * x, gap * gap + z.y * z.y));
    // Beside the pole, the square underflows.
    if is_zero_$R(gap) & is_below_$R(z.y, -60) { re = 0.5 * (LN_2 - log_$R(absolute_$R(z.y))); }
    let across = hold_$R(gap * hold_$R(1.0 + x) - z.y * z.y);
    return vec2(copysign_$R(re, z.x), copysign_$R(0.5 * arctan2_$R(z.y, hold_$R(0.5 * across)), z.y));
}

fn arctan_$T(z: $T) -> $T { return arctanh_$T(z.yx).yx; }
