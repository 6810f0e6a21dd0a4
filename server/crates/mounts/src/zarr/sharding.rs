//! The layout of a shard: many chunks, and an index of where each lies.

use std::ops::Range;

use arrayd_files::codecs::damaged;
use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, DType, Result, Shape, Tuple, bail, error};
use bytes::Bytes;
use zarrs_metadata::v3::MetadataV3;
use zarrs_metadata_ext::codec::sharding::{ShardingCodecConfigurationV1, ShardingIndexLocation};

use super::codecs::{Block, Codecs};
use super::json;
use super::metadata::lengths;
use super::numcodecs::unsupported;

/// The bytes of an offset and a length.
const ENTRY: usize = 16;

#[derive(Debug)]
pub struct Sharding {
    /// How many chunks a shard has along each axis.
    pub chunks: Shape,
    pub index_first: bool,
    /// The axes of the index, from the slowest to the fastest.
    order: Shape,
    index_codecs: Codecs,
}

impl Sharding {
    /// Reads the `codec` of a shard whose axes were transposed into `order`. It makes `block` a chunk of the shard, and
    /// gives the codecs of that too.
    pub fn parse(codec: &MetadataV3, order: Shape, block: &mut Block) -> Result<(Self, Codecs)> {
        let settings: ShardingCodecConfigurationV1 = json::settings(codec)?;
        let shard: Shape = order.iter().map(|&axis| block.shape[axis]).collect();
        let chunk = lengths(&settings.chunk_shape);
        if chunk.len() != shard.len()
            || shard.iter().zip(&chunk).any(|(shard, &len)| !shard.is_multiple_of(len))
        {
            bail!(InvalidArgument, "its chunks {} do not divide its shards {}", Tuple(&chunk), Tuple(&shard));
        }
        let mut chunks = shard.clone();
        for ((&axis, shard), &len) in order.iter().zip(&shard).zip(&chunk) {
            (block.shape[axis], chunks[axis]) = (len, shard / len);
        }
        if chunks.iter().product::<usize>() > isize::MAX as usize / ENTRY {
            bail!(
                TooLarge,
                "the index of a shard of {} chunks is past the limit of 2**63 bytes",
                Tuple(&chunks)
            );
        }

        let shape = order.iter().map(|&axis| chunks[axis]).chain([2]).collect();
        let index_codecs =
            Codecs::v3(&settings.index_codecs, &Block { dtype: DType::UInt64, shape, fill: [0; 16] })?;
        if !index_codecs.arrangement.order.is_sorted()
            || index_codecs.chain.0.iter().any(|codec| !codec.is_in_place())
        {
            return Err(unsupported("of a shard's index, other than bytes and checksums,"));
        }
        let mut codecs = Codecs::v3(&settings.codecs, &Block { shape: chunk, ..*block })?;
        codecs.arrangement.order.iter_mut().for_each(|axis| *axis = order[*axis]);
        let index_first = settings.index_location == ShardingIndexLocation::Start;
        Ok((Self { chunks, index_first, order, index_codecs }, codecs))
    }

    /// How many chunks a shard has.
    pub fn count(&self) -> usize {
        self.chunks.iter().product()
    }

    /// The bytes of the index in a shard.
    pub fn index_len(&self) -> usize {
        self.index_codecs.chain.most_encoded(ENTRY * self.count())
    }

    /// The most that reading one index takes.
    pub fn open_bytes(&self) -> usize {
        let len = ENTRY * self.count();
        Memory::footprint(len).saturating_add(self.index_codecs.chain.decode_bytes(len))
    }

    pub fn decode_index(&self, bytes: BufferMut, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        let index = self.index_codecs.chain.decode(bytes, ENTRY * self.count(), memory, cancel);
        index.map_err(|error| error.about("the shard's index"))
    }

    /// The decoded index of a whole `shard`.
    pub fn index_of(&self, shard: &[u8], memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        let rest = shard.len().checked_sub(self.index_len());
        let rest = rest.ok_or_else(|| damaged("the shard is shorter than its index"))?;
        let index = if self.index_first { &shard[..self.index_len()] } else { &shard[rest..] };
        self.decode_index(memory.copy(index)?, memory, cancel)
    }

    /// The index of a shard that has no chunks.
    pub fn empty_index(&self, memory: &Memory) -> Result<BufferMut> {
        let mut index = memory.alloc(ENTRY * self.count())?;
        index.fill(u8::MAX);
        Ok(index)
    }

    /// Enters in `index` that the chunk at `chunk` lies at these `bytes` of its shard.
    pub fn enter(&self, index: &mut [u8], chunk: &[usize], bytes: Range<usize>) {
        let spell =
            if self.index_codecs.arrangement.big_endian { u64::to_be_bytes } else { u64::to_le_bytes };
        let entry = [bytes.start, bytes.len()].map(|number| spell(number as u64));
        index[ENTRY * self.position(chunk)..][..ENTRY].copy_from_slice(entry.as_flattened());
    }

    pub fn encode_index(&self, index: BufferMut, memory: &Memory, cancel: &Cancel) -> Result<Bytes> {
        self.index_codecs.chain.encode(index.freeze().into_bytes(), memory, cancel)
    }

    /// The number of the entry in the index for the array's chunk at `chunk`.
    fn position(&self, chunk: &[usize]) -> usize {
        self.order
            .iter()
            .fold(0, |position, &axis| position * self.chunks[axis] + chunk[axis] % self.chunks[axis])
    }

    /// Where the array's chunk at `chunk` lies in its shard of `size` bytes, by the decoded `index`. It takes at most
    /// `most` bytes, and `None` means that it is missing.
    pub fn locate(
        &self,
        index: &[u8],
        chunk: &[usize],
        size: u64,
        most: usize,
    ) -> Result<Option<Range<u64>>> {
        let position = self.position(chunk);
        let number =
            if self.index_codecs.arrangement.big_endian { u64::from_be_bytes } else { u64::from_le_bytes };
        let [start, len] = [0, 1].map(|field| number(index.as_chunks().0[2 * position + field]));
        if (start, len) == (u64::MAX, u64::MAX) {
            return Ok(None);
        }
        let end = start.checked_add(len).filter(|&end| end <= size);
        let end = end.ok_or_else(|| error!(Unavailable, "the shard's index points past its end"))?;
        if len > most as u64 {
            bail!(Unavailable, "the shard's index gives {len} bytes to a chunk that needs at most {most}");
        }
        Ok(Some(start..end))
    }
}
