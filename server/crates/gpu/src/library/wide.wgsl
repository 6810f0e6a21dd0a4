// 64-bit integers as two words, the low one first. Indices are `int64`, so every adapter needs them,
// and those that have the type work on two words too.

fn negated_words(a: vec2<u32>) -> vec2<u32> { return vec2(0u - a.x, ~a.y + u32(a.x == 0u)); }

// `a * b + c + d`, which always fits.
fn wide_product(a: u32, b: u32, c: u32, d: u32) -> vec2<u32> {
    let low = (a & 0xffffu) * (b & 0xffffu) + (c & 0xffffu) + (d & 0xffffu);
    let first = (a >> 16u) * (b & 0xffffu) + (low >> 16u) + (c >> 16u);
    let second = (a & 0xffffu) * (b >> 16u) + (first & 0xffffu) + (d >> 16u);
    return vec2(a * b + c + d, (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u));
}

// `a >> b`, with copies of `fill` coming in from above.
fn shifted_down(a: vec2<u32>, b: vec2<u32>, fill: u32) -> vec2<u32> {
    let words = select(vec3(a, fill), vec3(a.y, fill, fill), b.x >= 32u);
    let shifted = (words.xy >> vec2(b.x % 32u)) | ((words.yz << vec2(1u)) << vec2(31u - b.x % 32u));
    return select(vec2(fill), shifted, (b.y == 0u) & (b.x < 64u));
}

fn leading_zeros_uint64(a: uint64) -> u32 {
    return countLeadingZeros(a.y) + select(0u, countLeadingZeros(a.x), a.y == 0u);
}

// The quotient and then the remainder, or zeros if `b` is zero.
fn long_division(a: uint64, b: uint64) -> vec4<u32> {
    if all(b == vec2(0u)) { return vec4(0u); }
    if (a.y | b.y) == 0u { return vec4(a.x / b.x, 0u, a.x % b.x, 0u); }
    var quotient = vec2(0u);
    var rest = a;
    for (var place = i32(leading_zeros_uint64(b)) - i32(leading_zeros_uint64(a)); place >= 0; place--) {
        let part = left_shift_uint64(b, vec2(u32(place), 0u));
        let fits = !is_less_uint64(rest, part);
        rest = select(rest, subtract_uint64(rest, part), fits);
        quotient = vec2((quotient.x << 1u) | u32(fits), funnel(quotient.y, quotient.x, 1u));
    }
    return vec4(quotient, rest);
}

fn is_less_uint64(a: uint64, b: uint64) -> bool { return (a.y < b.y) | ((a.y == b.y) & (a.x < b.x)); }

fn is_less_int64(a: int64, b: int64) -> bool { return (i32(a.y) < i32(b.y)) | ((a.y == b.y) & (a.x < b.x)); }

fn is_negative_int64(a: int64) -> bool { return a.y >= SIGN_BIT; }

fn right_shift_uint64(a: uint64, b: uint64) -> uint64 { return shifted_down(a, b, 0u); }

fn right_shift_int64(a: int64, b: int64) -> int64 { return shifted_down(a, b, u32(i32(a.y) >> 31u)); }

fn bitwise_count_uint64(a: uint64) -> uint64 { return vec2(countOneBits(a.x) + countOneBits(a.y), 0u); }

fn absolute_int64(a: int64) -> int64 { return select(a, negated_words(a), is_negative_int64(a)); }

fn sign_uint64(a: uint64) -> uint64 { return vec2(min(a.x | a.y, 1u), 0u); }

fn sign_int64(a: int64) -> int64 { return select(sign_uint64(a), vec2(~0u), is_negative_int64(a)); }

fn floor_divide_uint64(a: uint64, b: uint64) -> uint64 { return long_division(a, b).xy; }

fn remainder_uint64(a: uint64, b: uint64) -> uint64 { return long_division(a, b).zw; }

fn floor_divide_int64(a: int64, b: int64) -> int64 {
    let parts = long_division(absolute_int64(a), absolute_int64(b));
    let below_zero = select(~parts.xy, negated_words(parts.xy), all(parts.zw == vec2(0u)));
    return select(parts.xy, below_zero, is_negative_int64(a ^ b));
}

fn remainder_int64(a: int64, b: int64) -> int64 {
    return select(subtract_int64(a, multiply_int64(floor_divide_int64(a, b), b)), b, all(b == vec2(0u)));
}

#for int64 uint64

alias $T = vec2<u32>;

fn decode_$T(raw: vec2<u32>) -> $T { return raw; }

fn encode_$T(a: $T) -> vec2<u32> { return a; }

fn is_equal_$T(a: $T, b: $T) -> bool { return all(a == b); }

fn invert_$T(a: $T) -> $T { return ~a; }

fn negative_$T(a: $T) -> $T { return negated_words(a); }

fn add_$T(a: $T, b: $T) -> $T { return vec2(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x)); }

fn subtract_$T(a: $T, b: $T) -> $T { return vec2(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }

fn multiply_$T(a: $T, b: $T) -> $T { return wide_product(a.x, b.x, 0u, 0u) + vec2(0u, a.x * b.y + a.y * b.x); }

// `b` is not negative.
fn power_$T(a: $T, b: $T) -> $T {
    var result = vec2(1u, 0u);
    var square = a;
    for (var bits = b; any(bits != vec2(0u)); bits = right_shift_uint64(bits, vec2(1u, 0u))) {
        result = select(result, multiply_$T(result, square), (bits.x & 1u) == 1u);
        square = multiply_$T(square, square);
    }
    return result;
}

fn left_shift_$T(a: $T, b: $T) -> $T {
    let words = select(a, vec2(0u, a.x), b.x >= 32u);
    let shifted = vec2(words.x << (b.x % 32u), funnel(words.y, words.x, b.x % 32u));
    return select(vec2(0u), shifted, (b.y == 0u) & (b.x < 64u));
}
