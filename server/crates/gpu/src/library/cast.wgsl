// Conversions between dtypes, correctly rounded.
//
// Integers meet as two words, the low one first.

#for boolean uint8 uint16 uint32

fn words_$T(a: $T) -> vec2<u32> { return vec2(a, 0u); }

#for int8 int16 int32

fn words_$T(a: $T) -> vec2<u32> { return vec2(u32(a), u32(a >> 31u)); }

#for int64 uint64

fn words_$T(a: $T) -> vec2<u32> { return encode_$T(a); }

#for boolean int8 int16 int32 int64 uint8 uint16 uint32 uint64

fn int8_from_$T(a: $T) -> int8 { return decode_int8(words_$T(a).x); }

fn int16_from_$T(a: $T) -> int16 { return decode_int16(words_$T(a).x); }

fn int32_from_$T(a: $T) -> int32 { return decode_int32(words_$T(a).x); }

fn int64_from_$T(a: $T) -> int64 { return decode_int64(words_$T(a)); }

fn uint8_from_$T(a: $T) -> uint8 { return wrap_uint8(words_$T(a).x); }

fn uint16_from_$T(a: $T) -> uint16 { return wrap_uint16(words_$T(a).x); }

fn uint32_from_$T(a: $T) -> uint32 { return words_$T(a).x; }

fn uint64_from_$T(a: $T) -> uint64 { return decode_uint64(words_$T(a)); }

#for boolean int8 int16 int32 uint8 uint16 uint32

// A driver that saw a flag here would turn `flag * x` into a choice, and lose a NaN.
fn float32_from_$T(a: $T) -> f32 { return hold_float32(f32(a)); }

fn float64_from_$T(a: $T) -> f64 { return hold_float64(f64(a)); }

#for float32 float64

// Floats that are out of range wrap as they do in NumPy on x86, as far as 64 bits reach.
fn int32_from_$T(a: $T) -> int32 { return select(i32(SIGN_BIT), i32(a), is_below_$T(a, 31)); }

fn int8_from_$T(a: $T) -> int8 { return wrap_int8(int32_from_$T(a)); }

fn int16_from_$T(a: $T) -> int16 { return wrap_int16(int32_from_$T(a)); }

fn uint8_from_$T(a: $T) -> uint8 { return uint8_from_int32(int32_from_$T(a)); }

fn uint16_from_$T(a: $T) -> uint16 { return uint16_from_int32(int32_from_$T(a)); }

// The whole part of `a` if that is from `-2 ** 63` up to `2 ** bits`, and otherwise `-2 ** 63`.
fn truncated_words_$T(a: $T, bits: i32) -> vec2<u32> {
    if !is_below_$T(a, select(bits, 63, has_minus_$T(a))) { return vec2(0u, SIGN_BIT); }
    let upper = hold_$T(floor(abs(a) * 0x1p-32));
    let words = vec2(u32(abs(a) - upper * 0x1p32), u32(upper));
    return select(words, negated_words(words), has_minus_$T(a));
}

fn uint32_from_$T(a: $T) -> uint32 { return truncated_words_$T(a, 63).x; }

fn int64_from_$T(a: $T) -> int64 { return decode_int64(truncated_words_$T(a, 63)); }

fn uint64_from_$T(a: $T) -> uint64 { return decode_uint64(truncated_words_$T(a, 64)); }

#for complex64 complex128

fn $T_from_$R(a: $R) -> $T { return vec2(a, hold_$R(0.0)); }

#once

// The leading 32 bits round as all 64 do, once the last of them shows whether any more are set.
fn float32_from_uint64(a: uint64) -> f32 {
    if a.y == 0u { return float32_from_uint32(a.x); }
    let spare = countLeadingZeros(a.y);
    let leading = funnel(a.y, a.x, spare) | min(a.x << spare, 1u);
    return shift_float32(f32(leading), 32 - i32(spare));
}

fn float32_from_int64(a: int64) -> f32 {
    return negate_if_float32(is_negative_int64(a), float32_from_uint64(absolute_int64(a)));
}

fn float64_from_uint64(a: uint64) -> f64 { return hold_float64(f64(a.y) * 0x1p32 + f64(a.x)); }

fn float64_from_int64(a: int64) -> f64 { return hold_float64(f64(i32(a.y)) * 0x1p32 + f64(a.x)); }

fn float64_from_float32(a: f32) -> f64 {
    if is_subnormal_float32(a) { return shift_float64(f64(lift_float32(a)), -64); }
    // Hardware may drop the sign of a NaN.
    let wide = f64(a);
    return with_high_float64(wide, (high_float64(wide) & ~SIGN_BIT) | (high_float32(a) & SIGN_BIT));
}

fn float32_from_float64(a: f64) -> f32 {
    // The last place of the addend is the least subnormal.
    let subnormal = low_float64(absolute_float64(a) + 0x1p-97);
    let size = select(size_float32(f32(a)), subnormal, is_below_float64(a, -126));
    return decode_float32(size | (high_float64(a) & SIGN_BIT));
}

fn complex128_from_complex64(a: complex64) -> complex128 {
    return vec2(float64_from_float32(a.x), float64_from_float32(a.y));
}

fn complex64_from_complex128(a: complex128) -> complex64 {
    return vec2(float32_from_float64(a.x), float32_from_float64(a.y));
}

fn float32_from_bfloat16(a: bfloat16) -> f32 { return decode_float32(a << 16u); }

fn bfloat16_from_float32(a: f32) -> bfloat16 {
    let bits = encode_float32(a);
    return select(bits + 0x7fffu + ((bits >> 16u) & 1u), bits | 0x400000u, is_nan_float32(a)) >> 16u;
}

fn float32_from_float16(a: float16) -> f32 {
    let size = a & 0x7fffu;
    let normal = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
    // The last place of a half is the least subnormal of `float16`.
    let subnormal = encode_float32(decode_float32(0x3f000000u | size) - 0.5);
    return decode_float32(select(normal, subnormal, size < 0x400u) | ((a & 0x8000u) << 16u));
}

fn float16_from_float32(a: f32) -> float16 {
    let size = size_float32(a);
    let normal = min((size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
    let subnormal = encode_float32(absolute_float32(a) + 0.5) - 0x3f000000u;
    let number = select(normal, subnormal, is_below_float32(a, -14));
    let quiet = 0x7e00u | ((size >> 13u) & 0x3ffu);
    return select(number, quiet, is_nan_float32(a)) | ((encode_float32(a) >> 16u) & 0x8000u);
}

// The last bit of a `size` shows whether any later digit is set, so there is only one rounding.
fn float16_from_float64(a: f64) -> float16 {
    let size = clamp(size_float64(a), size_of_power_float64(-30), size_of_power_float64(30));
    let narrow = select((size - size_of_power_float64(-BIAS_float32)) << 3u, 0x7fc00000u, is_nan_float64(a));
    return float16_from_float32(decode_float32(narrow | (high_float64(a) & SIGN_BIT)));
}
