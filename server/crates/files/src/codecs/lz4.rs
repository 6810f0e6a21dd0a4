//! LZ4, as numcodecs frames it.

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};

use super::{Codec, damaged, filled, too_long};

/// The decoded length, and one LZ4 block.
#[derive(Debug)]
pub struct Lz4;

impl Codec for Lz4 {
    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, _: &Cancel) -> Result<BufferMut> {
        let (len, block) = bytes.split_first_chunk().ok_or_else(|| damaged("its LZ4 header is cut short"))?;
        let len = u32::from_le_bytes(*len) as usize;
        if len > room {
            return Err(too_long(room));
        }
        filled(len, memory, |out| match lz4_flex::block::decompress_into(block, out) {
            Ok(found) if found == len => Ok(len),
            _ => Err(damaged("its LZ4 block does not decode to its stated length")),
        })
    }
}
