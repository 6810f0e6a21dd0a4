//! The filters of numcodecs that compute on numbers, with the roundings that NumPy makes for it.

use arrayd_formats::to_little_endian;
use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, DType, Kind, Result, bail, f16_from_f64};
use half::f16;

use super::{Codec, damaged, filled, too_long, unwritable};

/// How many numbers are converted at a time. It is even, so that a complex number is never split.
const BLOCK: usize = 512;

/// How a number is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    /// Its type, which is one of NumPy's own numbers.
    pub dtype: DType,
    /// Whether its most significant byte comes first. That is false of a single byte.
    pub big_endian: bool,
}

/// What decoding does to the numbers, beside changing their type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    /// Nothing, for `astype` and `quantize`.
    Cast,
    /// A running total, for `delta`.
    Total,
    /// `x / scale + offset`, for `fixedscaleoffset`.
    Unscale {
        /// The divisor.
        scale: f64,
        /// What is added then.
        offset: f64,
    },
}

/// A filter that gives one number for each that is stored.
#[derive(Debug)]
pub struct Numeric {
    operation: Operation,
    stored: Element,
    decoded: Element,
    /// The real type in which NumPy computes.
    working: DType,
}

impl Numeric {
    /// A filter that makes `decoded` numbers of `stored` ones.
    pub fn new(operation: Operation, stored: Element, decoded: Element) -> Result<Self> {
        let (from, to) = (stored.dtype, decoded.dtype);
        let is_complex = from.kind() == Kind::Complex;
        let is_scaled = matches!(operation, Operation::Unscale { .. });
        if is_complex != (to.kind() == Kind::Complex) || (is_complex && is_scaled) {
            bail!(InvalidArgument, "it is not supported from {to} to {from}");
        }
        let working = match operation {
            Operation::Total => from.promote(to),
            Operation::Unscale { .. } if from.kind() == Kind::Float => from,
            Operation::Cast if from.kind() < Kind::Float && to.kind() < Kind::Float => DType::Int64,
            Operation::Cast | Operation::Unscale { .. } => DType::Float64,
        };
        Ok(Self { operation, stored, decoded, working: working.real() })
    }

    /// Applies `step` to each block of the little-endian numbers in `bytes`, on its way to `out`.
    fn convert<T: Lane>(&self, bytes: &[u8], out: &mut [u8], mut step: impl FnMut(&mut [T])) {
        let (from, to) = (self.stored.dtype.real(), self.decoded.dtype.real());
        let mut block = [T::default(); BLOCK];
        for (bytes, out) in bytes.chunks(BLOCK * from.size()).zip(out.chunks_mut(BLOCK * to.size())) {
            let block = &mut block[..bytes.len() / from.size()];
            T::load(from, bytes, block);
            step(block);
            T::store(to, block, out);
        }
    }

    /// Integers wrap, so a total in 64 bits has the same low bits as one in any narrower type.
    fn decode_integers(&self, bytes: &[u8], out: &mut [u8]) {
        let mut total = 0_i64;
        self.convert(bytes, out, |block: &mut [i64]| {
            if self.operation == Operation::Total {
                for number in block {
                    total = total.wrapping_add(*number);
                    *number = total;
                }
            }
        });
    }

    /// A sum or a quotient in `f64` that is then rounded equals the one computed in the narrower type.
    fn decode_floats(&self, bytes: &[u8], out: &mut [u8], round: impl Fn(f64) -> f64) {
        // Adding to -0.0 changes no number.
        let mut totals = [-0.0; 2];
        let imaginary = usize::from(self.stored.dtype.kind() == Kind::Complex);
        self.convert(bytes, out, |block: &mut [f64]| match self.operation {
            Operation::Cast => {}
            Operation::Total => {
                for (at, number) in block.iter_mut().enumerate() {
                    *number = round(totals[at & imaginary] + *number);
                    totals[at & imaginary] = *number;
                }
            }
            Operation::Unscale { scale, offset } => {
                let (scale, offset) = (round(scale), round(offset));
                block.iter_mut().for_each(|number| *number = round(round(*number / scale) + offset));
            }
        });
    }
}

impl Codec for Numeric {
    fn most_encoded(&self, len: usize) -> usize {
        (len / self.decoded.dtype.size()).saturating_mul(self.stored.dtype.size())
    }

    fn encode_scratch_bytes(&self, len: usize) -> usize {
        Memory::footprint(len).saturating_add(Memory::footprint(self.most_encoded(len)))
    }

    /// The result is decoded again, since a narrower type or a difference of floats may lose a value.
    fn encode(&self, bytes: &[u8], memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        let (from, to) = (self.decoded, self.stored);
        let mut numbers = memory.copy(bytes)?;
        match self.operation {
            Operation::Cast => {}
            Operation::Total if from.dtype.is_integer() => subtract_neighbours(&mut numbers, from),
            Operation::Total => return Err(unwritable("the filter \"delta\" on floats")),
            Operation::Unscale { .. } => return Err(unwritable("the filter \"fixedscaleoffset\"")),
        }
        let cast = Self::new(Operation::Cast, from, to)?;
        let encoded = cast.decode(numbers, self.most_encoded(bytes.len()), memory, cancel)?;
        if *self.decode(memory.copy(&encoded)?, bytes.len(), memory, cancel)? != *bytes {
            bail!(InvalidArgument, "its filter stores {}, which cannot hold these values exactly", to.dtype);
        }
        Ok(encoded)
    }

    fn decode(&self, mut bytes: BufferMut, room: usize, memory: &Memory, _: &Cancel) -> Result<BufferMut> {
        let (from, to) = (self.stored.dtype, self.decoded.dtype);
        if !bytes.len().is_multiple_of(from.size()) {
            return Err(damaged(format_args!("its {} bytes are no whole number of {from}", bytes.len())));
        }
        let len = bytes.len() / from.size() * to.size();
        if len > room {
            return Err(too_long(room));
        }
        if self.stored.big_endian {
            to_little_endian(from, &mut bytes);
        }
        filled(len, memory, |out| {
            match self.working {
                DType::Float16 => self.decode_floats(&bytes, out, |number| f16_from_f64(number).to_f64()),
                DType::Float32 => self.decode_floats(&bytes, out, |number| f64::from(number as f32)),
                DType::Float64 => self.decode_floats(&bytes, out, |number| number),
                _ => self.decode_integers(&bytes, out),
            }
            if self.decoded.big_endian {
                // Swapping bytes is its own inverse.
                to_little_endian(to, out);
            }
            Ok(len)
        })
    }
}

/// Replaces each integer but the first by its difference from the one before, which wraps.
fn subtract_neighbours(bytes: &mut [u8], Element { dtype, big_endian }: Element) {
    let swap = |bytes: &mut [u8]| {
        if big_endian {
            to_little_endian(dtype, bytes);
        }
    };
    swap(bytes);
    let (mut block, mut previous) = ([0_i64; BLOCK], 0);
    for bytes in bytes.chunks_mut(BLOCK * dtype.size()) {
        let block = &mut block[..bytes.len() / dtype.size()];
        i64::load(dtype, bytes, block);
        for number in &mut *block {
            (*number, previous) = (number.wrapping_sub(previous), *number);
        }
        i64::store(dtype, block, bytes);
    }
    swap(bytes);
}

/// A type in which numbers are computed on. It converts them as C does.
trait Lane: Copy + Default {
    fn load(dtype: DType, bytes: &[u8], out: &mut [Self]);
    fn store(dtype: DType, numbers: &[Self], out: &mut [u8]);
}

fn load<const N: usize, T>(bytes: &[u8], out: &mut [T], convert: impl Fn([u8; N]) -> T) {
    out.iter_mut().zip(bytes.as_chunks().0).for_each(|(number, bytes)| *number = convert(*bytes));
}

fn store<const N: usize, T: Copy>(numbers: &[T], out: &mut [u8], convert: impl Fn(T) -> [u8; N]) {
    out.as_chunks_mut().0.iter_mut().zip(numbers).for_each(|(bytes, number)| *bytes = convert(*number));
}

macro_rules! lanes {
    ($($lane:ty),*) => {$(
        #[allow(clippy::unnecessary_cast, reason = "one of the types is the lane's own")]
        impl Lane for $lane {
            fn load(dtype: DType, bytes: &[u8], out: &mut [Self]) {
                match dtype {
                    DType::Bool => load(bytes, out, |[byte]| byte.min(1) as Self),
                    DType::Int8 => load(bytes, out, |bytes| i8::from_le_bytes(bytes) as Self),
                    DType::Int16 => load(bytes, out, |bytes| i16::from_le_bytes(bytes) as Self),
                    DType::Int32 => load(bytes, out, |bytes| i32::from_le_bytes(bytes) as Self),
                    DType::Int64 => load(bytes, out, |bytes| i64::from_le_bytes(bytes) as Self),
                    DType::UInt8 => load(bytes, out, |[byte]| byte as Self),
                    DType::UInt16 => load(bytes, out, |bytes| u16::from_le_bytes(bytes) as Self),
                    DType::UInt32 => load(bytes, out, |bytes| u32::from_le_bytes(bytes) as Self),
                    DType::UInt64 => load(bytes, out, |bytes| u64::from_le_bytes(bytes) as Self),
                    DType::Float16 => load(bytes, out, |bytes| f16::from_le_bytes(bytes).to_f64() as Self),
                    DType::Float32 => load(bytes, out, |bytes| f32::from_le_bytes(bytes) as Self),
                    _ => load(bytes, out, |bytes| f64::from_le_bytes(bytes) as Self),
                }
            }

            fn store(dtype: DType, numbers: &[Self], out: &mut [u8]) {
                match dtype {
                    DType::Bool => store(numbers, out, |number| [u8::from(number != Self::default())]),
                    DType::Int8 | DType::UInt8 => store(numbers, out, |number| [number as i64 as u8]),
                    DType::Int16 | DType::UInt16 => store(numbers, out, |number| (number as i64 as u16).to_le_bytes()),
                    DType::Int32 | DType::UInt32 => store(numbers, out, |number| (number as i64 as u32).to_le_bytes()),
                    DType::Int64 => store(numbers, out, |number| (number as i64).to_le_bytes()),
                    DType::UInt64 => store(numbers, out, |number| (number as i128 as u64).to_le_bytes()),
                    DType::Float16 => store(numbers, out, |number| f16_from_f64(number as f64).to_le_bytes()),
                    DType::Float32 => store(numbers, out, |number| (number as f32).to_le_bytes()),
                    _ => store(numbers, out, |number| (number as f64).to_le_bytes()),
                }
            }
        }
    )*};
}

lanes!(i64, f64);
