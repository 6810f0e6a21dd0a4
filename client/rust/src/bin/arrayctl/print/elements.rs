//! Writes numbers as NumPy does: alone, or in a common notation and width within an array.

use arrayd_tensor::time::Iso;
use arrayd_tensor::{DType, Kind, NAT, Scalar};

use super::digits::{Digits, Width};

/// The most digits after the point within an array.
const PRECISION: usize = 8;

/// Smaller magnitudes call for an exponent.
const SMALL: f64 = 1e-4;

/// The text of a 0-d tensor.
pub fn alone(dtype: DType, value: Scalar) -> String {
    let width = Width::of(dtype);
    match value {
        Scalar::Int(count) if dtype.is_time() && count == NAT.into() => "NaT".to_owned(),
        Scalar::Int(count) if let DType::Datetime(unit) = dtype => Iso(count as i64, unit).to_string(),
        Scalar::Int(count) if let DType::Timedelta(unit) = dtype => format!("{count} {}", unit.plural()),
        Scalar::Bool(_) | Scalar::Int(_) => value.to_string(),
        Scalar::Float(value) => float_alone(width, value, "", ".0"),
        Scalar::Complex(re, im) if re == 0.0 && re.is_sign_positive() => float_alone(width, im, "", "") + "j",
        Scalar::Complex(re, im) => {
            format!("({}{}j)", float_alone(width, re, "", ""), float_alone(width, im, "+", ""))
        }
    }
}

/// `plus` stands before a value that is not negative, and `point` after a whole one.
fn float_alone(width: Width, value: f64, plus: &str, point: &str) -> String {
    if !value.is_finite() {
        return not_finite(value, plus);
    }
    let large = match width {
        Width::Half => 1e3,
        Width::Single => 1e6,
        Width::Double => 1e16,
    };
    let (sign, digits) = (sign(value, plus), width.shortest(value));
    if value == 0.0 || (SMALL..large).contains(&value.abs()) {
        let (whole, fraction) = digits.positional();
        format!("{sign}{whole}{}{fraction}", if fraction.is_empty() { point } else { "." })
    } else {
        let (first, rest) = digits.scientific();
        format!("{sign}{first}{}{rest}e{:+03}", if rest.is_empty() { "" } else { "." }, digits.exponent)
    }
}

/// The texts of an array's `values`, all of one width.
pub fn aligned(dtype: DType, values: &[Scalar]) -> Vec<String> {
    let (real, imaginary): (Vec<_>, Vec<_>) = values.iter().map(|value| value.parts()).unzip();
    let width = Width::of(dtype);
    match dtype.kind() {
        Kind::Bool => values.iter().map(|value| format!("{:>5}", value.to_string())).collect(),
        Kind::Signed | Kind::Unsigned => right_aligned(values.iter().map(Scalar::to_string).collect()),
        Kind::Datetime | Kind::Timedelta => {
            right_aligned(values.iter().map(|&value| time(dtype, value)).collect())
        }
        Kind::Float => floats(width, &real, ""),
        Kind::Complex => {
            let parts = floats(width, &real, "").into_iter().zip(floats(width, &imaginary, "+"));
            parts.map(|(re, im)| format!("{re}{:<1$}", format!("{}j", im.trim_end()), im.len() + 1)).collect()
        }
    }
}

/// A time within an array, where a duration is its bare count and all else is quoted.
fn time(dtype: DType, value: Scalar) -> String {
    match dtype.kind() == Kind::Timedelta && value != Scalar::Int(NAT.into()) {
        true => value.to_string(),
        false => format!("'{}'", alone(dtype, value)),
    }
}

fn floats(width: Width, values: &[f64], plus: &str) -> Vec<String> {
    let finite: Vec<_> = values.iter().copied().filter(|value| value.is_finite()).collect();
    let mut magnitudes = match needs_exponent(width, &finite) {
        true => scientific(width, &finite),
        false => positional(width, &finite),
    }
    .into_iter();
    let text = |&value: &f64| match value.is_finite().then(|| magnitudes.next()).flatten() {
        Some(magnitude) => format!("{}{magnitude}", sign(value, plus)),
        None => not_finite(value, plus),
    };
    right_aligned(values.iter().map(text).collect())
}

/// Whether the values are too large, too small or too far apart, judged at their own width.
fn needs_exponent(width: Width, finite: &[f64]) -> bool {
    let magnitudes = finite.iter().map(|value| value.abs()).filter(|&magnitude| magnitude != 0.0);
    let (Some(min), Some(max)) = (magnitudes.clone().reduce(f64::min), magnitudes.reduce(f64::max)) else {
        return false;
    };
    let large = match width {
        Width::Half => 1e3,
        Width::Single => 1e6,
        Width::Double => 1e8,
    };
    max >= large || min < width.round(SMALL) || width.round(max / min) > 1000.0
}

/// Magnitudes with as many characters after the point each, the spare ones spaces.
fn positional(width: Width, finite: &[f64]) -> Vec<String> {
    let parts = |&value: &f64| match width.shortest(value).positional() {
        (_, fraction) if fraction.len() > PRECISION => {
            let text = format!("{:.PRECISION$}", value.abs());
            let (whole, fraction) = text.trim_end_matches('0').split_once('.').unwrap_or_default();
            (whole.to_owned(), fraction.to_owned())
        }
        parts => parts,
    };
    let parts: Vec<_> = finite.iter().map(parts).collect();
    let decimals = parts.iter().map(|(_, fraction)| fraction.len()).max().unwrap_or(0);
    parts.iter().map(|(whole, fraction)| format!("{whole}.{fraction:<decimals$}")).collect()
}

/// Magnitudes with as many digits after the point each, and as many in the exponent.
fn scientific(width: Width, finite: &[f64]) -> Vec<String> {
    let needed = |&value: &f64| match width.shortest(value) {
        digits if digits.scientific().1.len() > PRECISION => Digits::rounded(value, PRECISION),
        digits => digits,
    };
    let needed: Vec<_> = finite.iter().map(needed).collect();
    let decimals =
        needed.iter().map(|digits| digits.scientific().1.trim_end_matches('0').len()).max().unwrap_or(0);
    let exponent_len = if needed.iter().any(|digits| digits.exponent.abs() >= 100) { 4 } else { 3 };
    let text = |(digits, &value): (Digits, &f64)| {
        // A value that needs fewer digits than the others goes on with its true digits, not zeros.
        let digits =
            if digits.scientific().1.len() == decimals { digits } else { Digits::rounded(value, decimals) };
        let (first, rest) = digits.scientific();
        format!("{first}.{rest}e{:+0exponent_len$}", digits.exponent)
    };
    needed.into_iter().zip(finite).map(text).collect()
}

fn right_aligned(words: Vec<String>) -> Vec<String> {
    let width = words.iter().map(String::len).max().unwrap_or(0);
    words.iter().map(|word| format!("{word:>width$}")).collect()
}

fn not_finite(value: f64, plus: &str) -> String {
    if value.is_nan() { format!("{plus}nan") } else { format!("{}inf", sign(value, plus)) }
}

fn sign(value: f64, plus: &str) -> &str {
    if value.is_sign_negative() { "-" } else { plus }
}
