// Functions of a float's digits and sign, all of them exact.

// The next float away from zero, or toward it.
fn neighbour_float32(a: f32, outward: bool) -> f32 {
    return decode_float32(encode_float32(a) + select(0xffffffffu, 1u, outward));
}

fn neighbour_float64(a: f64, outward: bool) -> f64 {
    let step = select(0xffffffffu, 1u, outward);
    let low = low_float64(a) + step;
    return assemble_float64(high_float64(a) + select(0u, step, low == select(0xffffffffu, 0u, outward)), low);
}

#for float32 float64

fn copysign_$T(a: $T, b: $T) -> $T {
    return with_high_$T(a, (high_$T(a) & ~SIGN_BIT) | (high_$T(b) & SIGN_BIT));
}

// A value that rounds as `a` does, and is not subnormal.
fn unflushable_$T(a: $T) -> $T {
    return with_high_$T(a, high_$T(a) | select(0u, NORMAL_$T, is_subnormal_$T(a)));
}

// A driver need not keep the sign of a zero.
fn floor_$T(a: $T) -> $T { return copysign_$T(floor(unflushable_$T(a)), a); }

fn ceil_$T(a: $T) -> $T { return copysign_$T(ceil(unflushable_$T(a)), a); }

// Lavapipe's own `trunc` and `round` are wrong for `f64`.
fn trunc_$T(a: $T) -> $T { return copysign_$T(floor(absolute_$T(a)), a); }

fn rint_$T(a: $T) -> $T {
    let addend = $T(1.0 / EPSILON_$T);
    return select(a, copysign_$T(hold_$T(absolute_$T(a) + addend) - addend, a), is_below_$T(a, DIGITS_$T));
}

fn nextafter_$T(a: $T, b: $T) -> $T {
    if is_nan_$T(a) | is_nan_$T(b) { return nan_$T(); }
    if is_equal_$T(a, b) { return b; }
    let start = select(a, copysign_$T(a, b), is_zero_$T(a));
    return neighbour_$T(start, is_less_$T(a, b) != has_minus_$T(start));
}

#for complex64 complex128

fn rint_$T(a: $T) -> $T { return vec2(rint_$R(a.x), rint_$R(a.y)); }
