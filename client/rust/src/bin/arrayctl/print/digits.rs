//! The decimal digits of a finite float's magnitude, as NumPy's Dragon4 finds them.

use arrayd_tensor::{DType, f16_from_f64};

/// One of the float types that NumPy prints. `bfloat16` is printed as the `float32` that it equals.
#[derive(Clone, Copy)]
pub enum Width {
    Half,
    Single,
    Double,
}

/// The value `digits[0].digits[1..] * 10**exponent`.
pub struct Digits {
    digits: String,
    pub exponent: i32,
}

impl Width {
    /// The width of a float dtype, or of a complex dtype's parts.
    pub fn of(dtype: DType) -> Self {
        match dtype.real() {
            DType::Float16 => Self::Half,
            DType::Float64 => Self::Double,
            _ => Self::Single,
        }
    }

    /// The nearest value of this width.
    pub fn round(self, value: f64) -> f64 {
        match self {
            Self::Half => f16_from_f64(value).into(),
            Self::Single => (value as f32).into(),
            Self::Double => value,
        }
    }

    /// The fewest digits that read back as `value` at this width, and of those the nearest.
    pub fn shortest(self, value: f64) -> Digits {
        let reads_back = |candidate: &Digits| {
            let text = format!("0.{}e{}", candidate.digits, candidate.exponent + 1);
            let read = match self {
                Self::Single => text.parse::<f32>().map(f64::from),
                _ => text.parse().map(|read| self.round(read)),
            };
            read == Ok(value.abs())
        };
        // Above a power of two the floats lie further apart, so the next decimal up may read back
        // where the nearest does not.
        let mut candidates = (0..16).map(|decimals| Digits::rounded(value, decimals)).flat_map(|nearest| {
            let above = nearest.next_up();
            [nearest, above]
        });
        candidates.find(reads_back).unwrap_or_else(|| Digits::rounded(value, 16))
    }
}

impl Digits {
    /// The exact value, rounded to `decimals` digits after the first.
    pub fn rounded(value: f64, decimals: usize) -> Self {
        let text = format!("{:.decimals$e}", value.abs());
        let (mantissa, exponent) = text.split_once('e').expect("a finite float has an exponent");
        Self { digits: mantissa.replace('.', ""), exponent: exponent.parse().expect("it is an integer") }
    }

    fn next_up(&self) -> Self {
        match self.digits.trim_end_matches('9').as_bytes() {
            [] => Self { digits: "1".to_owned(), exponent: self.exponent + 1 },
            [kept @ .., last] => {
                let digits = kept.iter().copied().chain([last + 1]).map(char::from).collect();
                Self { digits, exponent: self.exponent }
            }
        }
    }

    /// The first digit, and the rest.
    pub fn scientific(&self) -> (&str, &str) {
        self.digits.split_at(1)
    }

    /// The digits before the point and after it, with the zeros that the exponent calls for.
    pub fn positional(&self) -> (String, String) {
        let Ok(exponent) = usize::try_from(self.exponent) else {
            return ("0".to_owned(), "0".repeat(self.exponent.unsigned_abs() as usize - 1) + &self.digits);
        };
        let mut whole = format!("{:0<1$}", self.digits, exponent + 1);
        let fraction = whole.split_off(exponent + 1);
        (whole, fraction)
    }
}
