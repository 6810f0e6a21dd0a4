//! Writes a float in the fewest digits that read back as the same value of its dtype.

use arrayd_tensor::f16_from_f64;
use half::{bf16, f16};

/// JSON is read as `float64` and narrowed afterwards, so it is rounded twice. This is the one
/// magnitude of `float32` whose shortest digits then land on its neighbour.
const ROUNDS_TWICE: f32 = 7.038531e-26;

pub fn write_f64(value: f64, text: &mut Vec<u8>) {
    let mut digits = zmij::Buffer::new();
    let written = match value {
        _ if value.is_finite() => digits.format_finite(value),
        f64::INFINITY => "\"Infinity\"",
        f64::NEG_INFINITY => "\"-Infinity\"",
        _ => "\"NaN\"",
    };
    text.extend_from_slice(written.as_bytes());
}

pub fn write_f32(value: f32, text: &mut Vec<u8>) {
    if value.is_finite() && value.abs() != ROUNDS_TWICE {
        text.extend_from_slice(zmij::Buffer::new().format_finite(value).as_bytes());
    } else {
        write_f64(value.into(), text);
    }
}

pub fn write_f16(value: f16, text: &mut Vec<u8>) {
    write_f32(shorten(value.to_f32(), |short| f16_from_f64(short.into()) == value), text);
}

pub fn write_bf16(value: bf16, text: &mut Vec<u8>) {
    write_f32(shorten(value.to_f32(), |short| bf16::from_f32(short) == value), text);
}

/// Rounds `value` to the fewest digits that `reads_back`. No 16-bit float needs more than five,
/// and a `float32` prints as the decimal of up to six digits that it was made from.
fn shorten(value: f32, reads_back: impl Fn(f32) -> bool) -> f32 {
    if value == 0.0 || !value.is_finite() {
        return value;
    }
    let wide = f64::from(value);
    let first_digit = wide.abs().log10().floor() as i32;
    let rounded = |digits: i32| {
        let scale = 10f64.powi(digits - 1 - first_digit);
        ((wide * scale).round_ties_even() / scale) as f32
    };
    (1..=5).map(rounded).find(|&short| reads_back(short)).unwrap_or(value)
}
