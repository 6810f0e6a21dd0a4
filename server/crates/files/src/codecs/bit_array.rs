//! The `packbits` filter of numcodecs, which has nothing to do with TIFF's run lengths of that name.

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};

use super::{Codec, damaged, filled, too_long};

/// The number of unused bits at the end, and then eight booleans in each byte, from its highest bit down.
#[derive(Debug)]
pub struct BitArray;

impl Codec for BitArray {
    fn most_encoded(&self, len: usize) -> usize {
        len.div_ceil(8) + 1
    }

    fn encode(&self, bytes: &[u8], memory: &Memory, _: &Cancel) -> Result<BufferMut> {
        let mut out = memory.alloc(self.most_encoded(bytes.len()))?;
        out[0] = (bytes.len().next_multiple_of(8) - bytes.len()) as u8;
        for (byte, booleans) in out[1..].iter_mut().zip(bytes.chunks(8)) {
            *byte = booleans.iter().enumerate().map(|(at, &boolean)| boolean.min(1) << (7 - at)).sum();
        }
        Ok(out)
    }

    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, _: &Cancel) -> Result<BufferMut> {
        let (&unused, bits) = bytes.split_first().ok_or_else(|| damaged("its packed bits are cut short"))?;
        let len = (8 * bits.len()).saturating_sub(unused.into());
        if len > room {
            return Err(too_long(room));
        }
        filled(len, memory, |out| {
            for (booleans, byte) in out.chunks_mut(8).zip(bits) {
                booleans.iter_mut().enumerate().for_each(|(at, boolean)| *boolean = byte >> (7 - at) & 1);
            }
            Ok(len)
        })
    }
}
