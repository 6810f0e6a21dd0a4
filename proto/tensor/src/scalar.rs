//! Single numbers as Python has them, and their conversion to and from elements.

use std::fmt;

use half::{bf16, f16};

use crate::{DType, Kind, Result, bail};

/// A number without a dtype of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// `True` or `False`.
    Bool(bool),
    /// An integer.
    Int(i128),
    /// A real number.
    Float(f64),
    /// A real and an imaginary part.
    Complex(f64, f64),
}

impl Scalar {
    /// The dtype that NumPy gives this number when nothing else decides.
    pub fn dtype(self) -> DType {
        match self {
            Self::Bool(_) => DType::Bool,
            Self::Int(value) if value > i64::MAX.into() => DType::UInt64,
            Self::Int(_) => DType::Int64,
            Self::Float(_) => DType::Float64,
            Self::Complex(..) => DType::Complex128,
        }
    }

    /// The real and the imaginary part.
    pub fn parts(self) -> (f64, f64) {
        match self {
            Self::Bool(value) => (value.into(), 0.0),
            Self::Int(value) => (value as f64, 0.0),
            Self::Float(value) => (value, 0.0),
            Self::Complex(re, im) => (re, im),
        }
    }

    /// Reads the element at the start of `bytes`. A time gives its count.
    pub fn read(dtype: DType, bytes: &[u8]) -> Self {
        let size = dtype.size();
        let mut padded = [0; 16];
        padded[..size].copy_from_slice(&bytes[..size]);
        let bits = i128::from_le_bytes(padded);
        let float = |bits: i128| match dtype.real() {
            DType::Float16 => f16::from_bits(bits as u16).to_f64(),
            DType::BFloat16 => bf16::from_bits(bits as u16).to_f64(),
            DType::Float32 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits as u64),
        };
        match dtype.kind() {
            Kind::Bool => Self::Bool(bits != 0),
            Kind::Unsigned => Self::Int(bits),
            Kind::Signed | Kind::Timedelta | Kind::Datetime => {
                Self::Int(bits << (128 - 8 * size) >> (128 - 8 * size))
            }
            Kind::Float => Self::Float(float(bits)),
            Kind::Complex => Self::Complex(float(bits), float(bits >> (4 * size))),
        }
    }

    /// Writes the number at the start of `out`, as `np.array(number, dtype)` converts it: a
    /// fraction is cut off, and an integer that does not fit is refused. A time takes its count.
    pub fn write(self, dtype: DType, out: &mut [u8]) -> Result<()> {
        let float = |value: f64| match dtype.real() {
            DType::Float16 => i128::from(f16_from_f64(value).to_bits()),
            DType::BFloat16 => bf16::from_f32(value as f32).to_bits().into(),
            DType::Float32 => (value as f32).to_bits().into(),
            _ => value.to_bits().into(),
        };
        let bits = match (dtype.kind(), self) {
            (Kind::Bool, _) => (self.parts() != (0.0, 0.0)).into(),
            (Kind::Complex, _) => float(self.parts().0) | float(self.parts().1) << (4 * dtype.size()),
            (_, Self::Complex(..)) => bail!(UnsupportedDtype, "cannot convert {self} to {dtype}"),
            (Kind::Timedelta | Kind::Datetime, Self::Float(_)) => {
                bail!(UnsupportedDtype, "cannot convert {self} to {dtype}, which counts whole units")
            }
            (Kind::Float, _) => float(self.parts().0),
            (_, Self::Bool(value)) => value.into(),
            (_, Self::Int(value)) => value,
            (_, Self::Float(value)) if value.is_finite() => value as i128,
            (_, Self::Float(_)) => bail!(InvalidArgument, "cannot convert {self} to {dtype}"),
        };
        if dtype.storage().integer_range().is_some_and(|(min, max)| bits < min || bits > max) {
            bail!(InvalidArgument, "{self} is out of bounds for {dtype}");
        }
        out[..dtype.size()].copy_from_slice(&bits.to_le_bytes()[..dtype.size()]);
        Ok(())
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bool(value) => f.write_str(if value { "True" } else { "False" }),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Complex(re, im) => write!(f, "({re}{im:+}j)"),
        }
    }
}

/// The nearest `float16`. Rounding to `f32` on the way could land on a tie and round twice, so
/// an inexact `f32` is moved to its odd neighbour, which is never a tie.
#[inline]
pub fn f16_from_f64(value: f64) -> f16 {
    let near = value as f32;
    let inexact = near.is_finite() && f64::from(near) != value;
    let toward_zero = near.to_bits() - u32::from(inexact && f64::from(near).abs() > value.abs());
    f16::from_f32(f32::from_bits(toward_zero | u32::from(inexact)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn float16_is_rounded_once() {
        let tie = 1.0 + 2f64.powi(-11);
        assert_eq!(f16_from_f64(tie).to_f64(), 1.0);
        assert_eq!(f16_from_f64(tie + 2f64.powi(-40)).to_f64(), 1.0 + 2f64.powi(-10));
    }

    #[test]
    fn every_dtype_reads_back_what_was_written() {
        for dtype in DType::ALL.iter().copied().chain(DType::times()) {
            let number = match dtype.kind() {
                Kind::Bool => Scalar::Bool(true),
                Kind::Unsigned => Scalar::Int(dtype.integer_range().unwrap().1),
                Kind::Signed => Scalar::Int(dtype.integer_range().unwrap().0),
                Kind::Float => Scalar::Float(-1.5),
                Kind::Complex => Scalar::Complex(0.25, -3.0),
                Kind::Timedelta | Kind::Datetime => Scalar::Int(crate::NAT.into()),
            };
            let mut bytes = [0xAA; 16];
            number.write(dtype, &mut bytes).unwrap();
            assert_eq!(Scalar::read(dtype, &bytes), number, "{dtype}");
        }
    }
}
