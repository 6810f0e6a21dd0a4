//! HDF5's LZ4 filter, whose framing bitshuffle shares.

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};

use crate::codecs::{Codec, damaged, filled, most_compressed, too_long};
use crate::hdf5::bits::{take, take_count};

/// The decoded length and the length of a block, and then each LZ4 block after its own length.
#[derive(Debug)]
pub struct Lz4 {
    /// The bytes in a block that the writer asked for, or zero for the default.
    block: usize,
}

impl Lz4 {
    pub fn new(values: &[u32]) -> Self {
        Self { block: values.first().map_or(0, |&block| block as usize) }
    }
}

impl Codec for Lz4 {
    fn most_encoded(&self, len: usize) -> usize {
        most_compressed(len).saturating_add(len.checked_div(self.block).unwrap_or(0).saturating_mul(4))
    }

    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, _: &Cancel) -> Result<BufferMut> {
        let mut rest = &bytes[..];
        let (len, block) = take_lengths(&mut rest, room)?;
        filled(len, memory, |out| {
            for out in out.chunks_mut(block.max(1)) {
                match take_block(&mut rest)? {
                    stored if stored.len() == out.len() => out.copy_from_slice(stored),
                    stored => inflate(stored, out)?,
                }
            }
            Ok(len)
        })
    }
}

/// Takes the decoded length of a chunk, and that of each of its blocks.
pub fn take_lengths(rest: &mut &[u8], room: usize) -> Result<(usize, usize)> {
    let len = take_count(rest, 8)?;
    if len > room {
        return Err(too_long(room));
    }
    Ok((len, take_count(rest, 4)?))
}

pub fn take_block<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8]> {
    let len = take_count(rest, 4)?;
    take(rest, len)
}

/// Decodes a block that must fill `out`.
pub fn inflate(block: &[u8], out: &mut [u8]) -> Result<()> {
    match lz4_flex::block::decompress_into(block, out) {
        Ok(len) if len == out.len() => Ok(()),
        _ => Err(damaged("an LZ4 block does not decode to its stated length")),
    }
}
