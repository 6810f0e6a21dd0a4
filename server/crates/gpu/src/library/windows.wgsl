// Window functions of `n`, which is twice a position's distance from the middle, from 0 to `width`.
//
// What does not depend on `n` is computed outside any branch, so that neighbouring points share it.

#for float32 float64

fn bartlett_$T(n: $T, width: $T) -> $T {
    return hold_$T(select(1.0 - quotient_$T(n, width), $T(1), is_zero_$T(n)));
}

// The cosine of an angle from 0 to 2π. Neighbours nearly always take the same branch.
fn window_cosine_$T(a: $T) -> $T {
    let quarters = nearest_$T(a * (2.0 / PI));
    let small = hold_$T(quarters.value * -(QUARTER_PARTS_$T.y + QUARTER_PARTS_$T.z));
    let rest = ordered_sum_$T(hold_$T(a - quarters.value * QUARTER_PARTS_$T.x), small);
    let is_negative = ((quarters.count + 1) & 2) != 0;
    if (quarters.count & 1) != 0 { return negate_if_$T(is_negative, near_sine_$T(rest)); }
    return negate_if_$T(is_negative, near_cosine_$T(rest));
}

// `a + b cos(t) + c cos(2t)`, rounded step by step as NumPy rounds it.
fn cosines_$T(n: $T, width: $T, a: $T, b: $T, c: $T) -> $T {
    // The divisor seems to depend on `n`, so that no driver multiplies by its reciprocal instead.
    let divisor = with_high_$T(width, high_$T(width) ^ (high_$T(n) & opaque_zero()));
    let angle = hold_$T(hold_$T(PI * hold_$T(n)) / divisor);
    let first = hold_$T(a + hold_$T(b * window_cosine_$T(angle)));
    if is_zero_$T(c) { return first; }
    return hold_$T(first + hold_$T(c * window_cosine_$T(hold_$T(2.0 * angle))));
}

// `peak` is `I0(beta) exp(-beta)`, since `I0(beta)` itself may overflow.
fn kaiser_$T(n: $T, width: $T, beta: $T, peak: $T) -> $T {
    let decay = scaled_exp_$T(-beta, 0.0);
    let least = hold_$T(hold_$T(decay.fraction / peak) * two_to_$T(max(decay.exponent, -BIAS_$T)));
    let per_area = hold_$T(1.0 / hold_$T(width * width));
    let inside = hold_$T(hold_$T(width - n) * hold_$T(width + n) * per_area);
    // The series is in the square of the argument of I0, so it takes no root.
    let square = hold_$T(0.25 * beta * inside) * beta;
    var value: $T;
    if is_below_$T(square, 6) {
        value = hold_$T(1.0 + square * bessel_series_$T(square)) * least;
    } else {
        let root = root_$T(inside);
        let fall = exp_$T(-beta * hold_$T(n * n * per_area) / (1.0 + root));
        value = far_bessel_$T(beta * root) / peak * fall;
    }
    let is_top = is_zero_$T(n) | !is_below_$T(value, 0);
    return select(nan_$T(), hold_$T(select(value, $T(1), is_top)), is_finite_$T(beta));
}
