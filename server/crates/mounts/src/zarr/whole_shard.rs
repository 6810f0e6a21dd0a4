//! Decodes a shard whose chunks cannot be fetched one by one: it is compressed, filtered, or inside another.

use arrayd_files::codecs::{Codec, filled, too_long, unwritable};
use arrayd_files::{copy_elements, indices};
use arrayd_formats::to_little_endian;
use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Layout, Result, Shape, Strides};

use super::codecs::{Block, Codecs};
use super::sharding::Sharding;

/// More than the frame that a codec puts around a small chunk.
pub const FRAME: usize = 256;

/// It decodes to the shard's elements, little-endian and in C order.
#[derive(Debug)]
pub struct WholeShard {
    sharding: Sharding,
    codecs: Codecs,
    chunk: Block,
    chunk_len: usize,
    /// Computed once, since shards within shards would otherwise take exponential time.
    most_encoded: usize,
    scratch_bytes: usize,
}

impl WholeShard {
    /// `codecs` are those of a `chunk`.
    pub fn new(sharding: Sharding, codecs: Codecs, chunk: Block) -> Self {
        let chunk_len = chunk.shape.iter().fold(chunk.dtype.size(), |bytes, &len| bytes.saturating_mul(len));
        let (chain, count) = (&codecs.chain, sharding.count());
        // A compressor's bound allows for a header of kilobytes, which is too much for each of many tiny chunks.
        let (empty, one) = (chain.most_encoded(0), chain.most_encoded(chunk_len));
        let each =
            if empty < one { one.min((one - empty).saturating_add(FRAME * chain.0.len())) } else { one };
        let most_encoded =
            each.saturating_mul(count).saturating_add(empty).saturating_add(sharding.index_len());
        let scratch = [Memory::footprint(chunk_len), chain.decode_bytes(chunk_len), sharding.open_bytes()];
        let scratch_bytes = scratch.into_iter().fold(0, usize::saturating_add);
        Self { sharding, codecs, chunk, chunk_len, most_encoded, scratch_bytes }
    }

    /// The shape of the shard.
    pub fn shape(&self) -> Shape {
        self.chunk.shape.iter().zip(&self.sharding.chunks).map(|(len, count)| len * count).collect()
    }

    fn decode_chunk(&self, stored: &[u8], memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        let mut bytes = self.codecs.chain.decode(memory.copy(stored)?, self.chunk_len, memory, cancel)?;
        if self.codecs.arrangement.big_endian {
            to_little_endian(self.chunk.dtype, &mut bytes);
        }
        Ok(bytes)
    }
}

impl Codec for WholeShard {
    /// The constant part of a codec's bound is not counted for each chunk of a shard around it, so this has none.
    fn most_encoded(&self, len: usize) -> usize {
        if len == 0 { 0 } else { self.most_encoded }
    }

    fn scratch_bytes(&self, _: usize) -> usize {
        self.scratch_bytes
    }

    fn encode(&self, _: &[u8], _: &Memory, _: &Cancel) -> Result<BufferMut> {
        Err(unwritable("a shard that is compressed, filtered or inside another"))
    }

    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        let Self { sharding, codecs, chunk: Block { dtype, shape, fill }, .. } = self;
        let len = self.chunk_len.saturating_mul(sharding.count());
        if len > room {
            return Err(too_long(room));
        }
        let index = sharding.index_of(&bytes, memory, cancel)?;

        let (whole, most) = (Layout::dense(&self.shape()), codecs.chain.most_encoded(self.chunk_len));
        let stored = codecs.arrangement.layout(shape);
        let repeated =
            Layout { shape: shape.clone(), strides: Strides::from_elem(0, shape.len()), offset: 0 };
        filled(len, memory, |out| {
            for at in indices(sharding.chunks.iter().map(|&count| 0..count).collect()) {
                cancel.check()?;
                let offset =
                    (0..at.len()).map(|axis| at[axis] * shape[axis] * whole.strides[axis] as usize).sum();
                let place = Layout { shape: shape.clone(), strides: whole.strides.clone(), offset };
                match sharding.locate(&index, &at, bytes.len() as u64, most)? {
                    Some(range) => {
                        let chunk = self.decode_chunk(
                            &bytes[range.start as usize..range.end as usize],
                            memory,
                            cancel,
                        )?;
                        copy_elements(dtype.size(), &chunk, &stored, out, &place);
                    }
                    None => copy_elements(dtype.size(), fill, &repeated, out, &place),
                }
            }
            Ok(len)
        })
    }
}
