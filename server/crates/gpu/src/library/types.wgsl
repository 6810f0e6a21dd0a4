// How each dtype is held in registers, and how it is read from and written to memory.
//
// Integers narrower than 32 bits are extended by their sign, or with zeros, and `wrap` restores that.
// A 16-bit float is held as its bits. In memory a value is one, two or four words, the lowest first.

#for boolean uint8 uint16 uint32 float16 bfloat16

alias $T = u32;

fn decode_$T(raw: u32) -> $T { return raw; }

fn encode_$T(a: $T) -> u32 { return a; }

#for uint8 uint16 uint32

fn wrap_$T(a: u32) -> $T { return a & (0xffffffffu >> (32u - $BITSu)); }

#for int8 int16 int32

alias $T = i32;

fn wrap_$T(a: i32) -> $T { return (a << (32u - $BITSu)) >> (32u - $BITSu); }

fn decode_$T(raw: u32) -> $T { return wrap_$T(i32(raw)); }

fn encode_$T(a: $T) -> u32 { return wrap_$U(u32(a)); }

#once

alias float32 = f32;
alias float64 = f64;
alias complex64 = vec2<f32>;
alias complex128 = vec2<f64>;

fn decode_float32(raw: u32) -> f32 { return bitcast<f32>(raw); }

fn encode_float32(a: f32) -> u32 { return bitcast<u32>(a); }

// WGSL has no bitcast between a scalar and two words, so `float64` needs the adapter's 64-bit integers.
fn decode_float64(raw: vec2<u32>) -> f64 { return bitcast<f64>(u64(raw.x) | (u64(raw.y) << 32u)); }

fn encode_float64(a: f64) -> vec2<u32> {
    let bits = bitcast<u64>(a);
    return vec2(u32(bits), u32(bits >> 32u));
}

fn decode_complex64(raw: vec2<u32>) -> complex64 { return bitcast<vec2<f32>>(raw); }

fn encode_complex64(a: complex64) -> vec2<u32> { return bitcast<vec2<u32>>(a); }

fn decode_complex128(raw: vec4<u32>) -> complex128 {
    return vec2(decode_float64(raw.xy), decode_float64(raw.zw));
}

fn encode_complex128(a: complex128) -> vec4<u32> { return vec4(encode_float64(a.x), encode_float64(a.y)); }
