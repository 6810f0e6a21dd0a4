//! The precision and the range of floats.

use arrayd_tensor::DType;

/// The limits of a float dtype, or of a complex one's parts.
pub(crate) struct Limits {
    pub epsilon: f64,
    pub least: f64,
    pub least_normal: f64,
    pub greatest: f64,
}

impl Limits {
    pub fn of(dtype: DType) -> Self {
        let (fraction_bits, max_exponent) = match dtype.real() {
            DType::Float16 => (10, 15),
            DType::BFloat16 => (7, 127),
            DType::Float32 => (23, 127),
            _ => (52, 1023),
        };
        let (epsilon, top) = (0.5f64.powi(fraction_bits), 2f64.powi(max_exponent));
        Self { epsilon, least: 2.0 / top * epsilon, least_normal: 2.0 / top, greatest: top * (2.0 - epsilon) }
    }
}
