//! The bitshuffle filter of X-ray detectors, alone or with LZ4 or zstd.

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result, bail};
use zstd::zstd_safe::DCtx;

use super::{bad_settings, lz4};
use crate::codecs::{Codec, damaged, filled, most_compressed, too_long};
use crate::hdf5::bits::take;

/// More than the state of zstd's decoder.
const ZSTD_DECODER: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Compression {
    None,
    Lz4,
    Zstd,
}

/// Blocks in which bit 0 of every element comes first, then bit 1, and so on. A block has a multiple of eight
/// elements, and the last few of a chunk follow as they are.
#[derive(Debug)]
pub struct Bitshuffle {
    /// The bytes in an element.
    size: usize,
    /// The elements in a block, or zero for the default. A compressed chunk states its own.
    block: usize,
    compression: Compression,
}

impl Bitshuffle {
    pub fn new(values: &[u32]) -> Result<Self> {
        let value = |at: usize| values.get(at).map_or(0, |&value| value as usize);
        let compression = match value(4) {
            0 => Compression::None,
            2 => Compression::Lz4,
            3 => Compression::Zstd,
            code => bail!(InvalidArgument, "its bitshuffle filter has the unknown compression {code}"),
        };
        if value(2) == 0 {
            return Err(bad_settings("bitshuffle"));
        }
        Ok(Self { size: value(2), block: value(3), compression })
    }

    /// The bytes in a block for which a file gives `elements`.
    fn block_bytes(&self, elements: usize) -> usize {
        self.size * if elements == 0 { (8192 / self.size / 8 * 8).max(128) } else { elements }
    }
}

impl Codec for Bitshuffle {
    fn most_encoded(&self, len: usize) -> usize {
        match self.compression {
            Compression::None => len,
            _ => most_compressed(len).saturating_add((len / self.block_bytes(self.block)).saturating_mul(32)),
        }
    }

    fn scratch_bytes(&self, len: usize) -> usize {
        match self.compression {
            Compression::None => 0,
            Compression::Lz4 => Memory::footprint(len),
            Compression::Zstd => Memory::footprint(len).saturating_add(ZSTD_DECODER),
        }
    }

    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        let mut rest = &bytes[..];
        let (len, block) = match self.compression {
            Compression::None if bytes.len() > room => return Err(too_long(room)),
            Compression::None => (bytes.len(), self.block_bytes(self.block)),
            _ => lz4::take_lengths(&mut rest, room)
                .map(|(len, block)| (len, self.block_bytes(block / self.size)))?,
        };
        let unit = 8 * self.size;
        if block % unit != 0 {
            return Err(damaged("a block of bitshuffle is not a multiple of eight elements"));
        }
        let mut planes =
            memory.alloc(if self.compression == Compression::None { 0 } else { block.min(len) })?;
        let _decoder = memory.charge(if self.compression == Compression::Zstd { ZSTD_DECODER } else { 0 })?;
        let mut zstd = None;
        filled(len, memory, |out| {
            let (blocks, last) = out.split_at_mut(len / unit * unit);
            for out in blocks.chunks_mut(block) {
                cancel.check()?;
                if self.compression == Compression::None {
                    unshuffle(take(&mut rest, out.len())?, out, self.size);
                    continue;
                }
                let (stored, planes) = (lz4::take_block(&mut rest)?, &mut planes[..out.len()]);
                if self.compression == Compression::Lz4 {
                    lz4::inflate(stored, planes)?;
                } else if zstd.get_or_insert_with(DCtx::create).decompress(planes, stored) != Ok(out.len()) {
                    return Err(damaged("a zstd block does not decode to its stated length"));
                }
                unshuffle(planes, out, self.size);
            }
            last.copy_from_slice(take(&mut rest, last.len())?);
            Ok(len)
        })
    }
}

/// Turns the `8 * size` planes of bits in one block into elements.
fn unshuffle(planes: &[u8], out: &mut [u8], size: usize) {
    let plane_len = planes.len() / (8 * size);
    for (byte, planes) in planes.chunks_exact(8 * plane_len).enumerate() {
        let planes: [&[u8]; 8] = std::array::from_fn(|bit| &planes[bit * plane_len..][..plane_len]);
        for (at, elements) in (0..plane_len).zip(out.chunks_exact_mut(8 * size)) {
            let bytes = transpose(u64::from_le_bytes(planes.map(|plane| plane[at]))).to_le_bytes();
            for (element, value) in elements.chunks_exact_mut(size).zip(bytes) {
                element[byte] = value;
            }
        }
    }
}

/// Transposes a square of 8 by 8 bits, by swapping the corners of squares of 2, 4 and 8.
fn transpose(mut square: u64) -> u64 {
    for (shift, corner) in
        [(7, 0x00aa_00aa_00aa_00aa), (14, 0x0000_cccc_0000_cccc), (28, 0x0000_0000_f0f0_f0f0)]
    {
        let differing = (square ^ square >> shift) & corner;
        square ^= differing ^ differing << shift;
    }
    square
}
