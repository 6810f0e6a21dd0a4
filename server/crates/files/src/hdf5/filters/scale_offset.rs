//! The scale-offset filter, which stores each number's distance from the least in its chunk, in few bits.

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};

use super::bad_settings;
use crate::codecs::{Codec, damaged, filled, too_long};
use crate::hdf5::bits::{Bits, load, store, take};

/// The bytes before a chunk's numbers, which give their width and the least of them.
const HEADER: usize = 21;

#[derive(Debug)]
pub struct ScaleOffset {
    count: usize,
    size: usize,
    big_endian: bool,
    /// For floats, the number of decimal places that were kept.
    places: Option<i32>,
    /// The bits of the fill value, for which the largest distance stands.
    fill: Option<u64>,
    /// Whether the writer asked for all the bits of an integer, so that the filter does nothing.
    is_idle: bool,
}

impl ScaleOffset {
    pub fn new(values: &[u32]) -> Result<Self> {
        const DECIMAL: u32 = 0;
        const INTEGER: u32 = 2;
        let &[method, factor, count, class, size, _, order, has_fill, low, high, ..] = values else {
            return Err(bad_settings("scale-offset"));
        };
        let places = match (method, class, size) {
            (INTEGER, 0, 1 | 2 | 4 | 8) => None,
            (DECIMAL, 1, 4 | 8) => Some(factor as i32),
            _ => return Err(bad_settings("scale-offset")),
        };
        Ok(Self {
            count: count as usize,
            size: size as usize,
            big_endian: order == 1,
            places,
            fill: (has_fill == 1).then_some(u64::from(high) << 32 | u64::from(low)),
            is_idle: method == INTEGER && factor == 8 * size,
        })
    }

    fn unpack(&self, mut rest: &[u8], out: &mut [u8]) -> Result<()> {
        let header = take(&mut rest, HEADER)?;
        let width = load(&header[..4], false) as u32;
        let least = load(&header[5..][..usize::from(header[4].min(8))], false);
        if width as usize > 8 * self.size {
            return Err(damaged("scale-offset gives a number more bits than it has"));
        }
        let numbers = out.chunks_exact_mut(self.size);
        if width as usize == 8 * self.size {
            for number in numbers {
                store(load(take(&mut rest, self.size)?, false), number, self.big_endian);
            }
            return Ok(());
        }
        let places = self.places.unwrap_or(0);
        let (single, double) = (10_f32.powf(places as f32), 10_f64.powf(places.into()));
        let mut packed = Bits::new(rest);
        for number in numbers {
            let distance = packed.take(width)?;
            let bits = match (self.fill, self.places, self.size) {
                (Some(fill), ..) if distance == (1 << width) - 1 => fill,
                (_, None, _) => distance.wrapping_add(least),
                (_, _, 4) => (distance as f32 / single + f32::from_bits(least as u32)).to_bits().into(),
                _ => (distance as f64 / double + f64::from_bits(least)).to_bits(),
            };
            store(bits, number, self.big_endian);
        }
        Ok(())
    }
}

impl Codec for ScaleOffset {
    fn most_encoded(&self, len: usize) -> usize {
        len.saturating_add(HEADER + 1)
    }

    fn is_in_place(&self) -> bool {
        self.is_idle
    }

    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, _: &Cancel) -> Result<BufferMut> {
        let len = self.count * self.size;
        if self.is_idle {
            Ok(bytes)
        } else if len > room {
            Err(too_long(room))
        } else {
            filled(len, memory, |out| self.unpack(&bytes, out).map(|()| len))
        }
    }
}
