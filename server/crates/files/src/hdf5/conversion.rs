//! Converts numbers in unusual formats to the dtype that h5py chooses for them. Every such conversion is exact.

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, DType, Kind, Result};
use half::f16;

use super::bits::{load, store};
use crate::codecs::{Codec, filled, too_long};

/// Some neighbouring bits of a number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BitField {
    /// The number of the lowest.
    pub offset: u32,
    pub width: u32,
}

impl BitField {
    pub fn fits(self, size: usize) -> bool {
        self.width > 0 && u64::from(self.offset) + u64::from(self.width) <= 8 * size.min(8) as u64
    }

    fn all_ones(self) -> u64 {
        u64::MAX >> (64 - self.width)
    }

    fn of(self, number: u64) -> u64 {
        number >> self.offset & self.all_ones()
    }
}

/// A float that is built as IEEE's are, from fields of any size and place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FloatFormat {
    pub sign: BitField,
    pub exponent: BitField,
    pub mantissa: BitField,
    pub bias: i64,
}

impl FloatFormat {
    /// The narrowest dtype of at least `size` bytes that has all its values.
    pub fn dtype(self, size: usize) -> Option<DType> {
        if ![self.sign, self.exponent, self.mantissa].iter().all(|field| field.fits(size)) {
            return None;
        }
        let highest = i128::from(self.exponent.all_ones()) - 1 - i128::from(self.bias);
        let holds = |dtype: &DType| {
            let Self { mantissa, bias, .. } = Self::of(*dtype);
            dtype.size() >= size
                && self.mantissa.width <= mantissa.width
                && highest <= bias.into()
                && self.bias <= bias
        };
        [DType::Float16, DType::Float32, DType::Float64].into_iter().find(holds)
    }

    /// The format of `float16`, `float32` or `float64`.
    pub fn of(dtype: DType) -> Self {
        let last = 8 * dtype.size() as u32 - 1;
        let width = match dtype {
            DType::Float16 => 5,
            DType::Float32 => 8,
            _ => 11,
        };
        Self {
            sign: BitField { offset: last, width: 1 },
            exponent: BitField { offset: last - width, width },
            mantissa: BitField { offset: 0, width: last - width },
            bias: (1 << (width - 1)) - 1,
        }
    }

    fn value(self, number: u64) -> f64 {
        let power = |exponent: i64| f64::from_bits(((exponent + 1023) as u64) << 52);
        let fraction = self.mantissa.of(number) as f64 * power(-i64::from(self.mantissa.width));
        let magnitude = match self.exponent.of(number) {
            0 => fraction * power(1 - self.bias),
            exponent if exponent < self.exponent.all_ones() => {
                (1.0 + fraction) * power(exponent as i64 - self.bias)
            }
            _ if fraction == 0.0 => f64::INFINITY,
            _ => f64::NAN,
        };
        if self.sign.of(number) == 1 { -magnitude } else { magnitude }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NumberFormat {
    /// An integer that uses only these of its bits.
    Integer(BitField),
    Float(FloatFormat),
}

/// From stored numbers of `size` bytes to those of `dtype`, in the same byte order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Conversion {
    pub format: NumberFormat,
    pub size: usize,
    pub dtype: DType,
    pub big_endian: bool,
}

impl Conversion {
    pub fn apply(&self, stored: &[u8], out: &mut [u8]) {
        for (stored, out) in stored.chunks_exact(self.size).zip(out.chunks_exact_mut(self.dtype.size())) {
            let number = load(stored, self.big_endian);
            let bits = match (self.format, self.dtype) {
                (NumberFormat::Integer(field), dtype) if dtype.kind() == Kind::Signed => {
                    let unused = 64 - field.width;
                    ((field.of(number) << unused) as i64 >> unused) as u64
                }
                (NumberFormat::Integer(field), _) => field.of(number),
                (NumberFormat::Float(format), DType::Float16) => {
                    f16::from_f64(format.value(number)).to_bits().into()
                }
                (NumberFormat::Float(format), DType::Float32) => {
                    (format.value(number) as f32).to_bits().into()
                }
                (NumberFormat::Float(format), _) => format.value(number).to_bits(),
            };
            store(bits, out, self.big_endian);
        }
    }
}

impl Codec for Conversion {
    fn most_encoded(&self, len: usize) -> usize {
        len / self.dtype.size() * self.size
    }

    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, _: &Cancel) -> Result<BufferMut> {
        let len = bytes.len() / self.size * self.dtype.size();
        if len > room {
            return Err(too_long(room));
        }
        filled(len, memory, |out| {
            self.apply(&bytes, out);
            Ok(len)
        })
    }
}
