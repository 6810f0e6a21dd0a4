// Real circular functions and their inverses, and the length of a vector.
//
// Each series is a minimax polynomial, from Remez's algorithm. A pair is an unevaluated sum.

const PI = 3.141592653589793;
// A quarter turn as a pair.
const QUARTER_float32 = vec2<f32>(1.5707963705062866, -4.371138828673793e-8);
const QUARTER_float64 = vec2<f64>(1.5707963267948966, 6.123233995736766e-17);
// The same in three parts, two so short that their multiples are exact below `2 ** NEAR_ANGLES`.
const QUARTER_PARTS_float32 = vec3<f32>(1.57080078125, -4.453584551811218e-6, -8.705515752716053e-10);
const QUARTER_PARTS_float64 = vec3<f64>(1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21);
const NEAR_ANGLES_float32 = 12;
const NEAR_ANGLES_float64 = 20;
// For each quarter taken off in those parts, this much must be left for the rest to be accurate.
const LEAST_REST_float32 = 0x1p-27;
const LEAST_REST_float64 = 0x1p-64;

// `(sin(s) - s) / s³` of `x = s²`, for `s` up to π/4.
fn sine_series_float32(x: f32) -> f32 {
    return -0.16666655 + x * (0.008332151 + x * -1.9513522e-4);
}

fn sine_series_float64(x: f64) -> f64 {
    let sum = 2.7557313498530387e-6 + x * (-2.505072685370906e-8 + x * 1.5894931242856005e-10);
    return -0.1666666666666663 + x * (0.00833333333332177 + x * (-1.9841269829270182e-4 + x * sum));
}

// `(cos(s) - 1 + s² / 2) / s⁴`, likewise.
fn cosine_series_float32(x: f32) -> f32 {
    return 0.041666646 + x * (-0.0013887332 + x * 2.4434215e-5);
}

fn cosine_series_float64(x: f64) -> f64 {
    let sum = -2.7557314182031757e-7 + x * (2.0875699338484027e-9 + x * -1.1358370932012016e-11);
    return 0.041666666666666595 + x * (-0.0013888888888873253 + x * (2.4801587288914466e-5 + x * sum));
}

// `(arcsin(s) - s) / s³` of `x = s²`, for `s` up to 1/2.
fn arcsin_series_float32(x: f32) -> f32 {
    return 0.16666754 + x * (0.074952416 + x * (0.045477092 + x * (0.02414763 + x * 0.042218514)));
}

fn arcsin_series_float64(x: f64) -> f64 {
    var sum = 0.019573896596067224 + x * (-0.016294055311223136 + x * 0.03195894983963281);
    sum = 0.01388459863022409 + x * (0.012173278500685017 + x * (0.006510856537716309 + x * sum));
    sum = 0.03038195933105039 + x * (0.022371753525944244 + x * (0.0173597710831631 + x * sum));
    return 0.16666666666665383 + x * (0.07500000000343024 + x * (0.0446428568234917 + x * sum));
}

// `(arctan(s) - s) / s³` of `x = s²`, for `s` up to 1.
fn arctan_series_float32(x: f32) -> f32 {
    let sum = 0.10678941 + x * (-0.0758058 + x * (0.043553565 + x * (-0.016581204 + x * 0.0029745966)));
    return -0.33333167 + x * (0.19994137 + x * (-0.14214209 + x * sum));
}

fn arctan_series_float64(x: f64) -> f64 {
    var sum = -0.0011807922549618662 + x * (2.2685434386750264e-4 + x * -2.0662886685481033e-5);
    sum = 0.017084356819642096 + x * (-0.009265510701373221 + x * (0.0039005121819079636 + x * sum));
    sum = -0.04097081133926533 + x * (0.03414549823045593 + x * (-0.02593102694664314 + x * sum));
    sum = 0.05877475688255214 + x * (-0.052398908952630927 + x * (0.04675903316573723 + x * sum));
    sum = -0.09090901659649464 + x * (0.07692217335595922 + x * (-0.06665892290202179 + x * sum));
    sum = 0.19999999999774903 + x * (-0.142857142723594 + x * (0.1111111070565675 + x * sum));
    return -0.33333333333331994 + x * sum;
}

// 2/π in words, the highest first, from two before the point. An array would be copied to local memory.
fn two_over_pi_word(index: u32) -> u32 {
    var words: vec4<u32>;
    switch index / 4u {
        case 0u: { words = vec4(0x00000000u, 0x00000000u, 0xa2f9836eu, 0x4e441529u); }
        case 1u: { words = vec4(0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u); }
        case 2u: { words = vec4(0xfe5163abu, 0xdebbc561u, 0xb7246e3au, 0x424dd2e0u); }
        case 3u: { words = vec4(0x06492eeau, 0x09d1921cu, 0xfe1deb1cu, 0xb129a73eu); }
        case 4u: { words = vec4(0xe88235f5u, 0x2ebb4484u, 0xe99c7026u, 0xb45f7e41u); }
        case 5u: { words = vec4(0x3991d639u, 0x835339f4u, 0x9c845f8bu, 0xbdf9283bu); }
        case 6u: { words = vec4(0x1ff897ffu, 0xde05980fu, 0xef2f118bu, 0x5a0a6d1fu); }
        case 7u: { words = vec4(0x6d367ecfu, 0x27cb09b7u, 0x4f463f66u, 0x9e5fea2du); }
        case 8u: { words = vec4(0x7527bac7u, 0xebe5f17bu, 0x3d0739f7u, 0x8a5292eau); }
        default: { words = vec4(0x6bfb5fb1u, 0x1f8d5d08u, 0x56033046u, 0xfc7b6babu); }
    }
    let pair = select(words.xy, words.zw, (index & 2u) != 0u);
    return select(pair.x, pair.y, (index & 1u) != 0u);
}

#for float32 float64

// A number of quarter turns, and a pair for the radians that are left, within π/4 of zero.
struct Angle_$T { quarters: u32, rest: vec2<$T> }

// `parts * 2 ** exponent`.
struct ScaledVector_$T { parts: vec2<$T>, exponent: i32 }

// Payne and Hanek's reduction of an angle from 1 up. Earlier digits of 2/π would only add whole turns.
fn far_angle_$T(a: $T) -> Angle_$T {
    let leading = (high_$T(a) & (NORMAL_$T - 1u)) | NORMAL_$T;
    let digits = select(vec2(low_$T(a), leading), vec2(leading, 0u), $BITS == 32);
    let first = u32(exponent_$T(a) - DIGITS_$T + 62);
    // The fraction of a turn, the highest word first.
    var turns = vec4(0u);
    var carry = vec2(0u);
    var later = 0u;
    for (var index = 3 * $BITS / 32; index >= 0; index--) {
        let word = two_over_pi_word(first / 32u + u32(index));
        let factor = funnel(word, later, first % 32u);
        let low = wide_product(digits.x, factor, carry.x, 0u);
        carry = wide_product(digits.y, factor, carry.y, low.y);
        turns = vec4(low.x, turns.xyz);
        later = word;
    }
    let is_short = (turns.x & 0x20000000u) != 0u;
    let fraction = (turns << vec4(2u)) | (vec4(turns.yzw, 0u) >> vec4(30u));
    let excess = select(fraction, ~fraction, is_short);
    // No float comes so near to a multiple of π/2 that two words cancel.
    let words = select(excess.xyz, excess.yzw, excess.x == 0u);
    let spare = countLeadingZeros(words.x);
    let upper = funnel(words.x, words.y, spare);
    let lower = hold_$T($T(upper & 0xffu) + $T(funnel(words.y, words.z, spare)) * 0x1p-32);
    let radians = pair_product_$T(ordered_sum_$T($T(upper & ~0xffu), lower), QUARTER_$T);
    let unit = negate_if_$T(is_short, two_to_$T(select(-32, -64, excess.x == 0u) - i32(spare)));
    return Angle_$T((turns.x >> 30u) + u32(is_short), ordered_sum_$T(radians.x, radians.y) * unit);
}

// Cody and Waite's reduction of an angle that is not negative, where that is accurate.
fn angle_$T(a: $T) -> Angle_$T {
    let quarters = nearest_$T(a * (2.0 / PI));
    let taken = quarters.value;
    let most = exact_sum_$T(hold_$T(a - taken * QUARTER_PARTS_$T.x), taken * -QUARTER_PARTS_$T.y);
    let rest = ordered_sum_$T(most.x, hold_$T(most.y - taken * QUARTER_PARTS_$T.z));
    if is_below_$T(a, NEAR_ANGLES_$T) & (abs(rest.x) >= taken * LEAST_REST_$T) {
        return Angle_$T(u32(quarters.count), rest);
    }
    return far_angle_$T(a);
}

// The sine of a pair within π/4 of zero.
fn near_sine_$T(a: vec2<$T>) -> $T {
    let square = a.x * a.x;
    return a.x + hold_$T(a.y + square * (a.x * sine_series_$T(square) - 0.5 * a.y));
}

// Its cosine.
fn near_cosine_$T(a: vec2<$T>) -> $T {
    let square = hold_$T(a.x * a.x);
    let head = ordered_sum_$T(1.0, -0.5 * square);
    return head.x + hold_$T(head.y + square * square * cosine_series_$T(square) - a.x * a.y);
}

// The cosine and the sine.
fn circle_$T(a: $T) -> vec2<$T> {
    let angle = angle_$T(absolute_$T(a));
    let near = vec2(near_cosine_$T(angle.rest), near_sine_$T(angle.rest));
    let sizes = select(near, near.yx, (angle.quarters & 1u) != 0u);
    let cosine = negate_if_$T(((angle.quarters + 1u) & 2u) != 0u, sizes.x);
    let sine = negate_if_$T(((angle.quarters & 2u) != 0u) != has_minus_$T(a), sizes.y);
    return select(vec2(nan_$T()), vec2(cosine, select(sine, a, is_tiny_$T(a))), is_finite_$T(a));
}

fn cos_$T(a: $T) -> $T { return circle_$T(a).x; }

fn sin_$T(a: $T) -> $T { return circle_$T(a).y; }

fn tan_$T(a: $T) -> $T {
    let point = circle_$T(a);
    return select(quotient_$T(point.y, point.x), point.y, is_tiny_$T(a) | !is_finite_$T(a));
}

// `quarters` quarter turns, plus `a`.
fn turned_$T(quarters: $T, a: $T) -> $T {
    return hold_$T(quarters * QUARTER_$T.x + hold_$T(quarters * QUARTER_$T.y + a));
}

// `arcsin(abs(a))` below a half, and from there `arccos(abs(a))`.
fn lesser_arc_$T(a: $T) -> $T {
    let x = absolute_$T(a);
    let is_small = is_below_$T(a, -1);
    let square = hold_$T(select(0.5 - 0.5 * x, x * x, is_small));
    let sine = select(sqrt_$T(square), x, is_small);
    let angle = hold_$T(sine + hold_$T(sine * square * arcsin_series_$T(square)));
    return select(2.0 * angle, angle, is_small);
}

fn arcsin_$T(a: $T) -> $T {
    let arc = lesser_arc_$T(a);
    return select(copysign_$T(select(turned_$T(1.0, -arc), arc, is_below_$T(a, -1)), a), a, is_tiny_$T(a));
}

fn arccos_$T(a: $T) -> $T {
    let is_small = is_below_$T(a, -1);
    let quarters = select(select($T(0), $T(2), has_minus_$T(a)), $T(1), is_small);
    return turned_$T(quarters, negate_if_$T(has_minus_$T(a) != is_small, lesser_arc_$T(a)));
}

fn arctan2_$T(a: $T, b: $T) -> $T {
    if is_nan_$T(a) | is_nan_$T(b) { return nan_$T(); }
    let sides = vec2(absolute_$T(a), absolute_$T(b));
    let is_steep = is_less_$T(sides.y, sides.x);
    let sorted = select(sides, sides.yx, is_steep);
    // Only two zeros or two infinities have no ratio.
    let ratio = divide_$T(sorted.x, sorted.y);
    let slope = select(ratio, select($T(1), $T(0), is_zero_$T(a)), is_nan_$T(ratio));
    let arc = hold_$T(slope + hold_$T(slope * (slope * slope) * arctan_series_$T(slope * slope)));
    let quarters = select(select($T(0), $T(2), has_minus_$T(b)), $T(1), is_steep);
    let angle = turned_$T(quarters, negate_if_$T(has_minus_$T(b) != is_steep, arc));
    return copysign_$T(select(angle, slope, is_tiny_$T(slope) & !is_steep & !has_minus_$T(b)), a);
}

fn arctan_$T(a: $T) -> $T { return arctan2_$T(a, hold_$T(1.0)); }

// A finite vector with its larger part from 1 up to 2 in magnitude, unless that is zero.
fn rescaled_$T(a: vec2<$T>) -> ScaledVector_$T {
    let x = split_$T(a.x);
    let y = split_$T(a.y);
    let has_zero = is_zero_$T(a.x) | is_zero_$T(a.y);
    let exponent = select(max(x.exponent, y.exponent), x.exponent + y.exponent, has_zero);
    let below = clamp(vec2(x.exponent, y.exponent) - exponent, vec2(-BIAS_$T), vec2(0));
    return ScaledVector_$T(vec2(x.fraction * two_to_$T(below.x), y.fraction * two_to_$T(below.y)), exponent);
}

// The length of a vector, in a form that cannot overflow. An infinite part outranks a NaN.
fn length_$T(a: vec2<$T>) -> Scaled_$T {
    let scaled = rescaled_$T(a);
    let root = sqrt_$T(hold_$T(scaled.parts.x * scaled.parts.x) + hold_$T(scaled.parts.y * scaled.parts.y));
    return Scaled_$T(select(root, infinity_$T(), is_infinite_$T(a.x) | is_infinite_$T(a.y)), scaled.exponent);
}

fn hypot_$T(a: $T, b: $T) -> $T {
    let result = length_$T(vec2(a, b));
    return scale_$T(result.fraction, result.exponent);
}
