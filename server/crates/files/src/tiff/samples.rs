//! Turns a row of stored samples into little-endian elements.

use arrayd_formats::to_little_endian;
use arrayd_tensor::{DType, Kind, Result, bail};

use super::page::Storage;
use super::unsupported;

/// How samples are stored.
#[derive(Clone, Copy, Debug)]
pub struct Samples {
    pub dtype: DType,
    pub bits: usize,
    packing: Packing,
    predictor: Predictor,
    big_endian: bool,
    /// The samples of a pixel that lie side by side.
    per_pixel: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Packing {
    /// A sample has the bytes of an element.
    None,
    /// Unsigned integers of any width, from the most significant bit on.
    Bits,
    /// Pairs of signed integers, which become complex floats.
    ComplexIntegers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Predictor {
    None,
    /// Each sample is its difference from the pixel before.
    Horizontal,
    /// A row holds the first byte of every float, then the second, and so on, each as a difference.
    FloatingPoint,
}

impl Samples {
    pub fn new(storage: &Storage, big_endian: bool) -> Result<Self> {
        let (Some(format), Some(bits)) = (storage.format, storage.bits) else {
            bail!(
                UnsupportedDtype,
                "it is a TIFF file whose samples differ in size or type, which is not read"
            )
        };
        let bits = bits as usize;
        let whole = |kind| {
            DType::of(kind, bits / 8).filter(|_| bits.is_multiple_of(8)).map(|dtype| (dtype, Packing::None))
        };
        let found = match (format, bits) {
            (1 | 4, 8 | 16 | 32 | 64) => whole(Kind::Unsigned),
            (1 | 4, 1) => Some((DType::Bool, Packing::Bits)),
            // Writers disagree on whether the byte order applies to these.
            (1 | 4, 24) if big_endian => return Err(unsupported("big-endian 24-bit integers")),
            (1 | 4, 2..32) => DType::of(Kind::Unsigned, bits.div_ceil(8).next_power_of_two())
                .map(|dtype| (dtype, Packing::Bits)),
            (2, _) => whole(Kind::Signed),
            (3, _) => whole(Kind::Float),
            (5, 32) => Some((DType::Complex64, Packing::ComplexIntegers)),
            (5, 64) => Some((DType::Complex128, Packing::ComplexIntegers)),
            (6, _) => whole(Kind::Complex),
            _ => None,
        };
        let Some((dtype, packing)) = found else {
            let kind = match format {
                1 | 4 => "unsigned integers",
                2 => "signed integers",
                3 => "floats",
                5 | 6 => "complex numbers",
                _ => "samples of an unknown format",
            };
            bail!(UnsupportedDtype, "it is a TIFF file of {bits}-bit {kind}, which is not read")
        };
        let predictor = match (storage.predictor, dtype.kind()) {
            // These compressions give the samples themselves.
            _ if matches!(storage.compression, 2..=4) || storage.is_jpeg() => Predictor::None,
            (1, _) => Predictor::None,
            (2, Kind::Unsigned | Kind::Signed | Kind::Float) => Predictor::Horizontal,
            (3, Kind::Float) => Predictor::FloatingPoint,
            (code, _) => return Err(unsupported(format_args!("predictor {code} on {dtype}"))),
        };
        Ok(Self { dtype, bits, packing, predictor, big_endian, per_pixel: storage.shape[4] as usize })
    }

    /// Whether [`restore`](Self::restore) alone turns stored samples into elements.
    pub fn is_in_place(self) -> bool {
        self.packing == Packing::None && self.predictor != Predictor::FloatingPoint
    }

    /// Fills `out` from the first samples of `row`, which it may overwrite.
    pub fn decode(self, row: &mut [u8], out: &mut [u8]) {
        let size = self.dtype.size();
        match self.packing {
            Packing::None if self.predictor == Predictor::FloatingPoint => {
                accumulate::<1>(row, self.per_pixel);
                for (byte, plane) in row.chunks_exact(row.len() / size).rev().enumerate() {
                    out.chunks_exact_mut(size).zip(plane).for_each(|(element, &value)| element[byte] = value);
                }
                return;
            }
            Packing::None => out.copy_from_slice(&row[..out.len()]),
            Packing::Bits => unpack(row, self.bits, out, size),
            Packing::ComplexIntegers => {
                let (parts, len) = (out.chunks_exact_mut(size / 2), self.bits / 16);
                if self.big_endian {
                    row.chunks_exact_mut(len).for_each(<[u8]>::reverse);
                }
                for (part, stored) in parts.zip(row.chunks_exact(len)) {
                    match *stored {
                        [a, b] => part.copy_from_slice(&f32::from(i16::from_le_bytes([a, b])).to_le_bytes()),
                        [a, b, c, d] => {
                            part.copy_from_slice(&f64::from(i32::from_le_bytes([a, b, c, d])).to_le_bytes())
                        }
                        _ => {}
                    }
                }
            }
        }
        self.restore(out);
    }

    /// Undoes the byte order and the horizontal predictor of a row of elements.
    pub fn restore(self, row: &mut [u8]) {
        if self.big_endian && self.packing == Packing::None {
            to_little_endian(self.dtype, row);
        }
        if self.predictor == Predictor::Horizontal {
            match self.dtype.size() {
                1 => accumulate::<1>(row, self.per_pixel),
                2 => accumulate::<2>(row, self.per_pixel),
                4 => accumulate::<4>(row, self.per_pixel),
                _ => accumulate::<8>(row, self.per_pixel),
            }
        }
    }
}

/// Adds to each little-endian integer of `N` bytes the sum `stride` places before it.
fn accumulate<const N: usize>(row: &mut [u8], stride: usize) {
    let numbers = row.as_chunks_mut::<N>().0;
    for lane in 0..stride.min(numbers.len()) {
        let mut sum = 0u64;
        for number in numbers[lane..].iter_mut().step_by(stride) {
            let mut wide = [0; 8];
            wide[..N].copy_from_slice(number);
            sum = sum.wrapping_add(u64::from_le_bytes(wide));
            number.copy_from_slice(&sum.to_le_bytes()[..N]);
        }
    }
}

/// Widens integers of `bits` bits to elements of `size` bytes.
fn unpack(row: &[u8], bits: usize, out: &mut [u8], size: usize) {
    let (mut bytes, mut window, mut held) = (row.iter(), 0u64, 0);
    for element in out.chunks_exact_mut(size) {
        while held < bits {
            window = window << 8 | u64::from(bytes.next().copied().unwrap_or(0));
            held += 8;
        }
        held -= bits;
        let value = window >> held & ((1 << bits) - 1);
        element.iter_mut().zip(value.to_le_bytes()).for_each(|(byte, value)| *byte = value);
    }
}
