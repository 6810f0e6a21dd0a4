// Real exponentials, logarithms and powers, the hyperbolic functions, and I0.
//
// Each series is a minimax polynomial, from Remez's algorithm. A pair is an unevaluated sum.

// ln 2 as a pair, the first part so short that its product with an exponent is exact.
const LN_2_float32 = vec2<f32>(0.693145751953125, 1.428606765330187e-6);
const LN_2_float64 = vec2<f64>(0.6931471805601177, -1.7239444525614835e-13);
// 2/3 as a pair, the first part of half a float's digits.
const TWO_THIRDS_float32 = vec2<f32>(0.666748046875, -8.138021075865254e-5);
const TWO_THIRDS_float64 = vec2<f64>(0.6666666716337204, -4.967053731282552e-9);
const LOG10_E_float32 = vec2<f32>(0.4342944920063019, -1.0103049952192578e-8);
const LOG10_E_float64 = vec2<f64>(0.4342944819032518, 1.098319650216765e-17);
// `exp(2 ** this)` takes even the least float out of range.
const EXP_LIMIT_float32 = 8;
const EXP_LIMIT_float64 = 11;
const LN_2 = 0.6931471805599453;
const LOG2_E = 1.4426950408889634;

// `(exp(x) - 1 - x) / x²`, within ln(2) / 2 of zero.
fn exp_series_float32(x: f32) -> f32 {
    let sum = 0.16666667 + x * (0.041666362 + x * (0.008333273 + x * (0.001394055 + x * 1.9913979e-4)));
    return 0.5 + x * sum;
}

fn exp_series_float64(x: f64) -> f64 {
    var sum = 2.7557243216611e-7 + x * (2.5108940203182472e-8 + x * 2.092435537920216e-9);
    sum = 1.9841269885529506e-4 + x * (2.4801587359741114e-5 + x * (2.7557244634324095e-6 + x * sum));
    sum = 0.0416666666666667 + x * (0.008333333333321953 + x * (0.0013888888888867463 + x * sum));
    return 0.5 + x * (0.16666666666666677 + x * sum);
}

// `(log((1 + s) / (1 - s)) - 2s) / s³` of `x = s²`, for `s` up to 0.172.
fn log_series_float32(x: f32) -> f32 {
    return 0.66666776 + x * (0.3997742 + x * 0.2987529);
}

fn log_series_float64(x: f64) -> f64 {
    var sum = 0.18183578680705906 + x * (0.1531366029236925 + x * 0.14800073956903706);
    sum = 0.39999999999405145 + x * (0.28571428744711924 + x * (0.2222219831523999 + x * sum));
    return 0.6666666666666736 + x * sum;
}

// That series less 2/3, over `x`.
fn log_tail_series_float32(x: f32) -> f32 {
    return 0.40000153 + x * (0.28547 + x * 0.23421866);
}

fn log_tail_series_float64(x: f64) -> f64 {
    var sum = 0.15386774541343506 + x * (0.13256404080290404 + x * 0.13200279463277198);
    sum = 0.28571428570078383 + x * (0.22222222523882187 + x * (0.18181784006534518 + x * sum));
    return 0.400000000000023 + x * sum;
}

// `(I0(2 sqrt(x)) - 1) / x`, up to 64.
fn bessel_series_float32(x: f32) -> f32 {
    var sum = -2.4056728e-16 + x * (1.7358876e-17 + x * (-9.387215e-20 + x * 6.984576e-22));
    sum = 3.9043144e-8 + x * (6.3849537e-10 + x * (6.4512952e-12 + x * (1.141633e-13 + x * sum)));
    sum = 0.027777663 + x * (0.0017361725 + x * (6.942695e-5 + x * (1.9319978e-6 + x * sum)));
    return 1.0 + x * (0.2500001 + x * sum);
}

fn bessel_series_float64(x: f64) -> f64 {
    var sum = 4.8921691256483883e-32 + x * (-7.22430785714123e-35 + x * 6.10492640659055e-37);
    sum = 5.708577731921917e-25 + x * (2.5152925630197872e-27 + x * (5.077649536796594e-30 + x * sum));
    sum = 4.358984239294601e-18 + x * (2.5767132544143734e-20 + x * (1.32213192625342e-22 + x * sum));
    sum = 7.594056127832132e-12 + x * (7.594077743371672e-14 + x * (6.275958770358394e-16 + x * sum));
    sum = 1.929012346268269e-6 + x * (3.936759876067789e-8 + x * (6.151187530362386e-10 + x * sum));
    sum = 0.02777777777777417 + x * (0.0017361111111144803 + x * (6.944444444266463e-5 + x * sum));
    return 0.9999999999999997 + x * (0.25000000000000183 + x * sum);
}

// `I0(s) exp(-s) sqrt(s)` of `x = 1 / s`, for `s` from 16.
fn far_bessel_series_float32(x: f32) -> f32 {
    return 0.39894226 + x * (0.049871553 + x * (0.027762027 + x * 0.036092397));
}

fn far_bessel_series_float64(x: f64) -> f64 {
    var sum = 2349.980954122311 + x * (-16694.12516081313 + x * 57983.50804264418);
    sum = 0.36333152014807524 + x * (11.922752058833398 + x * (-174.87418306345268 + x * sum));
    sum = 0.04474332503932096 + x * (0.0904884808057205 + x * (0.2359057651459451 + x * sum));
    sum = 0.04986778505015705 + x * (0.02805062910965114 + x * (0.029219398929802336 + x * sum));
    return 0.3989422804014327 + x * sum;
}

#for float32 float64

// `2 ** exponent * (1 + lead + rest)`.
struct Growth_$T { exponent: i32, lead: $T, rest: $T }

// `sinh` and `cosh`, both to be scaled by `2 ** exponent`.
struct Hyperbolic_$T { sine: $T, cosine: $T, exponent: i32 }

// `a`, brought within `2 ** exponent` of zero unless it is NaN.
fn limited_$T(a: $T, exponent: i32) -> $T {
    return select(copysign_$T(two_to_$T(exponent), a), a, is_below_$T(a, exponent) | is_nan_$T(a));
}

// `exp(a + tail)`.
fn growth_$T(a: $T, tail: $T) -> Growth_$T {
    let x = limited_$T(a, EXP_LIMIT_$T);
    let doublings = nearest_$T(x * LOG2_E);
    let lead = hold_$T(x - doublings.value * LN_2_$T.x);
    let small = hold_$T(select($T(0), tail, is_below_$T(a, EXP_LIMIT_$T)) - doublings.value * LN_2_$T.y);
    let reduced = lead + small;
    return Growth_$T(doublings.count, lead, hold_$T(small + reduced * reduced * exp_series_$T(reduced)));
}

// `base + unit * (lead + rest)`, with nearly a single rounding if `unit` is a power of two.
fn grown_$T(base: $T, unit: $T, growth: Growth_$T) -> $T {
    let head = ordered_sum_$T(base, unit * growth.lead);
    return hold_$T(head.x + hold_$T(head.y + unit * growth.rest));
}

// `exp(a + tail)` in a form that cannot overflow.
fn scaled_exp_$T(a: $T, tail: $T) -> Scaled_$T {
    let growth = growth_$T(a, tail);
    return Scaled_$T(grown_$T(1.0, 1.0, growth), growth.exponent);
}

fn exp_$T(a: $T) -> $T {
    let result = scaled_exp_$T(a, 0.0);
    return scale_$T(result.fraction, result.exponent);
}

// `expm1(a)` up to a magnitude of 64, and beyond that `exp(a)` in a form that cannot overflow.
fn scaled_expm1_$T(a: $T) -> Scaled_$T {
    let growth = growth_$T(a, 0.0);
    let is_near = is_below_$T(a, 6);
    let unit = two_to_$T(select(0, growth.exponent, is_near));
    let fraction = grown_$T(hold_$T(select(unit, unit - 1.0, is_near)), unit, growth);
    return Scaled_$T(fraction, select(growth.exponent, 0, is_near));
}

fn expm1_$T(a: $T) -> $T {
    let result = scaled_expm1_$T(a);
    if is_below_$T(a, -DIGITS_$T - 2) { return a; }
    return select(scale_$T(result.fraction, result.exponent), $T(-1), (result.exponent < 0) & !is_nan_$T(a));
}

// A positive normal value times `2 ** by`, as `(1 + fraction) * 2 ** exponent` with the least fraction.
fn near_one_$T(a: $T, by: i32) -> Scaled_$T {
    let exponent = i32(high_$T(a) - high_$T(0.7071067811865476)) >> HIGH_DIGITS_$T;
    return Scaled_$T(hold_$T(shift_$T(a, -exponent) - 1.0), exponent + by);
}

// The same of any positive value.
fn log_argument_$T(a: $T) -> Scaled_$T {
    let normal = normalised_$T(a);
    return near_one_$T(normal.fraction, normal.exponent);
}

// `log(1 + f) + tail`, for a fraction from `near_one`.
fn log_fraction_$T(f: $T, tail: $T) -> $T {
    let s = f / (2.0 + f);
    let half_square = 0.5 * f * f;
    let third_order = hold_$T(s * (half_square + s * s * log_series_$T(s * s)) + tail);
    return hold_$T(f - hold_$T(half_square - third_order));
}

// The logarithm of a result of `near_one`, plus a small `tail`.
fn log_scaled_$T(a: Scaled_$T, tail: $T) -> $T {
    let doublings = $T(a.exponent);
    return hold_$T(doublings * LN_2_$T.x + log_fraction_$T(a.fraction, doublings * LN_2_$T.y + tail));
}

// The logarithm of a result of `near_one` as a pair, good to some ten bits more than a float.
fn precise_log_$T(a: Scaled_$T) -> vec2<$T> {
    // `1 + f = (1 + w) (1 + s) / (1 - s)`, for an `s` so short that products with it are exact.
    let f = halves_$T(a.fraction);
    let s = halves_$T(hold_$T(a.fraction / (2.0 + a.fraction))).x;
    let w = hold_$T(hold_$T(hold_$T(a.fraction - 2.0 * s) - f.x * s) - f.y * s) / (1.0 + s);
    let square = hold_$T(s * s);
    let cubic = exact_product_$T(hold_$T(s * TWO_THIRDS_$T.x), square);
    let rest = s * square * (TWO_THIRDS_$T.y + square * log_tail_series_$T(square)) + (w - 0.5 * w * w);
    let doublings = $T(a.exponent);
    let series = ordered_sum_$T(2.0 * s, cubic.x);
    let head = ordered_sum_$T(doublings * LN_2_$T.x, series.x);
    let errors = hold_$T(head.y + series.y + cubic.y + doublings * LN_2_$T.y);
    return ordered_sum_$T(head.x, hold_$T(rest + errors));
}

// `result` if `a` is positive and finite, and otherwise the logarithm of `a` to any base.
fn or_special_log_$T(result: $T, a: $T) -> $T {
    let special = select(select(a, nan_$T(), has_minus_$T(a)), negative_$T(infinity_$T()), is_zero_$T(a));
    return select(special, hold_$T(result), is_regular_$T(a) & !has_minus_$T(a));
}

fn log_$T(a: $T) -> $T { return or_special_log_$T(log_scaled_$T(log_argument_$T(a), 0.0), a); }

// Exact at powers of two.
fn log2_$T(a: $T) -> $T {
    let x = log_argument_$T(a);
    return or_special_log_$T($T(x.exponent) + log_fraction_$T(x.fraction, 0.0) * LOG2_E, a);
}

// Exact at powers of ten.
fn log10_$T(a: $T) -> $T {
    let product = pair_product_$T(precise_log_$T(log_argument_$T(a)), LOG10_E_$T);
    return or_special_log_$T(product.x + product.y, a);
}

fn log1p_$T(a: $T) -> $T {
    let moved = exact_sum_$T(1.0, a);
    let result = log_scaled_$T(near_one_$T(moved.x, 0), moved.y / moved.x);
    return select(or_special_log_$T(result, moved.x), a, is_below_$T(a, -DIGITS_$T - 2));
}

fn logaddexp_$T(a: $T, b: $T) -> $T {
    // Equal infinities have no difference.
    let gap = select(copysign_$T(a - b, -1.0), $T(0), is_equal_$T(a, b));
    return add_$T(maximum_$T(a, b), log1p_$T(exp_$T(gap)));
}

fn is_whole_$T(a: $T) -> bool { return is_equal_$T(rint_$T(a), a); }

fn power_$T(a: $T, b: $T) -> $T {
    if is_zero_$T(b) | is_equal_$T(a, 1.0) { return hold_$T(1.0); }
    if is_nan_$T(a) | is_nan_$T(b) { return nan_$T(); }
    var is_negative = false;
    if has_minus_$T(a) {
        if is_regular_$T(a) & !is_whole_$T(b) { return nan_$T(); }
        is_negative = is_whole_$T(b) & !is_whole_$T(hold_$T(0.5 * b));
    }
    let logarithm = precise_log_$T(log_argument_$T(absolute_$T(a)));
    let product = pair_product_$T(logarithm, vec2(limited_$T(b, 70), 0.0));
    let result = scaled_exp_$T(product.x, product.y);
    let extreme = select($T(0), infinity_$T(), is_zero_$T(a) == has_minus_$T(b));
    let size = select(extreme, scale_$T(result.fraction, result.exponent), is_regular_$T(a));
    return negate_if_$T(is_negative, size);
}

fn hyperbolic_$T(a: $T) -> Hyperbolic_$T {
    if is_tiny_$T(a) { return Hyperbolic_$T(a, hold_$T(1.0), 0); }
    let grown = scaled_expm1_$T(absolute_$T(a));
    let rise = grown.fraction;
    if !is_below_$T(a, 6) { return Hyperbolic_$T(copysign_$T(rise, a), rise, grown.exponent - 1); }
    let fall = quotient_$T(rise, hold_$T(rise + 1.0));
    return Hyperbolic_$T(copysign_$T(0.5 * (rise + fall), a), hold_$T(0.5 * hold_$T(rise - fall) + 1.0), 0);
}

fn sinh_$T(a: $T) -> $T {
    let both = hyperbolic_$T(a);
    return select(scale_$T(both.sine, both.exponent), a, is_tiny_$T(a));
}

fn cosh_$T(a: $T) -> $T {
    let both = hyperbolic_$T(a);
    return scale_$T(both.cosine, both.exponent);
}

fn tanh_$T(a: $T) -> $T {
    let rise = scaled_expm1_$T(2.0 * absolute_$T(a)).fraction;
    let size = select($T(1), quotient_$T(rise, hold_$T(rise + 2.0)), is_below_$T(a, 5));
    return select(copysign_$T(size, a), a, is_tiny_$T(a) | is_nan_$T(a));
}

// `log1p(near)`, or where the square of `a` might overflow, `log(2 a)`.
fn area_$T(a: $T, near: $T) -> $T {
    let is_near = is_below_$T(a, 60);
    return hold_$T(log1p_$T(hold_$T(select(a, near, is_near))) + select($T(LN_2), $T(0), is_near));
}

fn arcsinh_$T(a: $T) -> $T {
    let x = absolute_$T(a);
    let near = x + quotient_$T(x * x, hold_$T(1.0 + root_$T(1.0 + x * x)));
    return select(copysign_$T(area_$T(x, near), a), a, is_tiny_$T(a));
}

fn arccosh_$T(a: $T) -> $T {
    let excess = hold_$T(a - 1.0);
    return select(area_$T(a, excess + sqrt_$T(2.0 * excess + excess * excess)), nan_$T(), is_less_$T(a, 1.0));
}

fn arctanh_$T(a: $T) -> $T {
    let x = absolute_$T(a);
    let inside = 0.5 * log1p_$T(quotient_$T(2.0 * x, hold_$T(1.0 - x)));
    let size = select(select(nan_$T(), infinity_$T(), is_equal_$T(x, 1.0)), inside, is_below_$T(a, 0));
    return select(copysign_$T(size, a), a, is_tiny_$T(a));
}

// `I0(a) exp(-a)`, from 16.
fn far_bessel_$T(a: $T) -> $T { return quotient_$T(far_bessel_series_$T(1.0 / a), root_$T(a)); }

fn i0_$T(a: $T) -> $T {
    let x = absolute_$T(a);
    if is_below_$T(a, 4) {
        // The rounding error of the square is amplified, so it is put back along the slope.
        let square = exact_product_$T(0.5 * x, 0.5 * x);
        let rise = hold_$T(square.x * bessel_series_$T(square.x));
        return hold_$T(1.0 + hold_$T(rise + rise * square.y / (0.5 + 0.5 * x)));
    }
    let grown = scaled_exp_$T(x, 0.0);
    let fraction = hold_$T(grown.fraction * far_bessel_$T(limited_$T(x, EXP_LIMIT_$T)));
    return select(nan_$T(), scale_$T(fraction, grown.exponent), is_finite_$T(a));
}
