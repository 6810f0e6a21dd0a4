//! The n-bit filter, which stores only the bits that a number's type uses.

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};

use super::bad_settings;
use crate::codecs::{Codec, filled, too_long};
use crate::hdf5::bits::{Bits, store};
use crate::hdf5::conversion::BitField;

/// The significant bits of each number, packed without gaps.
#[derive(Debug)]
pub struct NBit(Option<Packing>);

#[derive(Debug)]
struct Packing {
    /// The bytes in a decoded chunk, and in one of its numbers.
    len: usize,
    size: usize,
    big_endian: bool,
    bits: BitField,
}

impl NBit {
    pub fn new(values: &[u32]) -> Result<Self> {
        const NUMBER: u32 = 1;
        const ARRAY: u32 = 2;
        let (count, mut element) = match values {
            // The type uses all its bits, so the filter does nothing.
            [_, 1, ..] => return Ok(Self(None)),
            [_, _, count, element @ ..] => (*count as usize, element),
            _ => return Err(bad_settings("n-bit")),
        };
        let len = count * element.get(1).map_or(0, |&size| size as usize);
        while let [ARRAY, _, base @ ..] = element {
            element = base;
        }
        match *element {
            [NUMBER, size @ 1..=8, order, precision @ 1..=64, offset @ 0..64, ..]
                if precision + offset <= 8 * size =>
            {
                let bits = BitField { offset, width: precision };
                Ok(Self(Some(Packing { len, size: size as usize, big_endian: order == 1, bits })))
            }
            _ => Err(bad_settings("n-bit")),
        }
    }
}

impl Codec for NBit {
    fn most_encoded(&self, len: usize) -> usize {
        len.saturating_add(1)
    }

    fn is_in_place(&self) -> bool {
        self.0.is_none()
    }

    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, _: &Cancel) -> Result<BufferMut> {
        let Some(Packing { len, size, big_endian, bits }) = self.0 else { return Ok(bytes) };
        if len > room {
            return Err(too_long(room));
        }
        let mut packed = Bits::new(&bytes);
        filled(len / size * size, memory, |out| {
            for number in out.chunks_exact_mut(size) {
                store(packed.take(bits.width)? << bits.offset, number, big_endian);
            }
            Ok(out.len())
        })
    }
}
