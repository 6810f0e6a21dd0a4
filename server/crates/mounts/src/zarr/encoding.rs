//! Makes the file of a chunk or a shard, with the array's own codecs.

use arrayd_files::{copy_elements, indices};
use arrayd_formats::to_little_endian;
use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Layout, Result, Shape, Tensor};
use bytes::Bytes;

use super::metadata::Metadata;
use super::sharding::Sharding;
use super::whole_shard::FRAME;

impl Metadata {
    /// The shape of the elements in one file: a shard's if it has shards, and else a chunk's.
    pub fn file_shape(&self) -> Shape {
        let count = |axis: usize| self.sharding.as_ref().map_or(1, |sharding| sharding.chunks[axis]);
        self.grid.chunk.iter().enumerate().map(|(axis, len)| len * count(axis)).collect()
    }

    /// About the most that [`encode_file`](Self::encode_file) holds at once, with an old file.
    pub fn encode_bytes(&self) -> usize {
        let (chain, len) = (&self.codecs.chain, self.grid.chunk_bytes());
        let coding = chain.decode_bytes(len).max(chain.encode_bytes(len));
        // The old shard, and the new one twice while its buffer grows.
        let shards = self.sharding.as_ref().map_or(0, |sharding| {
            let shard = len.saturating_add(len / 8).saturating_add(FRAME).saturating_mul(sharding.count());
            Memory::footprint(shard).saturating_add(sharding.open_bytes()).saturating_mul(3)
        });
        Memory::footprint(len).saturating_mul(2).saturating_add(coding).saturating_add(shards)
    }

    /// A file that has the first `kept` rows of the file `old`, then `elements`, and the fill value elsewhere.
    pub fn encode_file(
        &self,
        old: Option<BufferMut>,
        kept: usize,
        elements: &Tensor,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Bytes> {
        match &self.sharding {
            Some(sharding) => self.encode_shard(sharding, old.as_deref(), kept, elements, memory, cancel),
            None => self.encode_chunk(old, kept, elements, memory, cancel),
        }
    }

    fn encode_chunk(
        &self,
        old: Option<BufferMut>,
        kept: usize,
        elements: &Tensor,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Bytes> {
        let Self { grid, codecs, fill, .. } = self;
        let (size, len, stored) =
            (grid.dtype.size(), grid.chunk_bytes(), codecs.arrangement.layout(&grid.chunk));
        let is_whole = elements.shape() == &grid.chunk[..];
        if is_whole
            && stored.is_dense()
            && !codecs.arrangement.big_endian
            && let Some(bytes) = elements.dense_bytes()
        {
            return codecs.chain.encode(bytes, memory, cancel);
        }
        // Swapping bytes is its own inverse.
        let swap = |bytes: &mut [u8]| {
            if codecs.arrangement.big_endian {
                to_little_endian(grid.dtype, bytes);
            }
        };
        let mut out = memory.alloc(len)?;
        if !is_whole {
            repeat(&fill[..size], &mut out);
        }
        if let Some(old) = old {
            let mut old = codecs.chain.decode(old, len, memory, cancel)?;
            swap(&mut old);
            let mut rows = stored.clone();
            rows.shape[0] = kept;
            copy_elements(size, &old, &rows, &mut out, &rows);
        }
        let offset = stored.strides.first().map_or(0, |&stride| kept * stride as usize);
        let place = Layout { shape: elements.shape().into(), offset, ..stored };
        copy_elements(size, elements.buffer(), elements.layout(), &mut out, &place);
        swap(&mut out);
        codecs.chain.encode(out.freeze().into_bytes(), memory, cancel)
    }

    /// The chunks that gain no rows are copied as they are stored, and those that have none are left out.
    fn encode_shard(
        &self,
        sharding: &Sharding,
        old: Option<&[u8]>,
        kept: usize,
        elements: &Tensor,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Bytes> {
        let (chunk, most) = (&self.grid.chunk, self.codecs.chain.most_encoded(self.grid.chunk_bytes()));
        let old =
            old.map(|old| sharding.index_of(old, memory, cancel).map(|index| (old, index))).transpose()?;
        let old_chunk = |at: &[usize]| -> Result<Option<&[u8]>> {
            let Some((shard, index)) = &old else { return Ok(None) };
            let range = sharding.locate(index, at, shard.len() as u64, most)?;
            Ok(range.map(|range| &shard[range.start as usize..range.end as usize]))
        };
        let mut index = sharding.empty_index(memory)?;
        let mut shard = memory.alloc(if sharding.index_first { sharding.index_len() } else { 0 })?;
        let mut ends = Shape::from(elements.shape());
        ends[0] += kept;
        for at in indices(ends.iter().zip(chunk).map(|(end, &len)| 0..end.div_ceil(len)).collect()) {
            cancel.check()?;
            let (start, kept_here) = (shard.len(), kept.saturating_sub(at[0] * chunk[0]));
            if kept_here >= chunk[0] {
                let Some(stored) = old_chunk(&at)? else { continue };
                shard.extend_from_slice(stored)?;
            } else {
                let mut part = elements.layout().clone();
                for axis in 0..at.len() {
                    let before = if axis == 0 { kept } else { 0 };
                    let first = before.max(at[axis] * chunk[axis]);
                    part.shape[axis] = ends[axis].min((at[axis] + 1) * chunk[axis]) - first;
                    part.offset =
                        part.offset.wrapping_add_signed((first - before) as isize * part.strides[axis]);
                }
                let part = Tensor::strided(elements.dtype(), part, elements.buffer().clone())?;
                let stored = if kept_here > 0 { old_chunk(&at)? } else { None };
                let stored = stored.map(|stored| memory.copy(stored)).transpose()?;
                shard.extend_from_slice(&self.encode_chunk(stored, kept_here, &part, memory, cancel)?)?;
            }
            sharding.enter(&mut index, &at, start..shard.len());
        }
        let index = sharding.encode_index(index, memory, cancel)?;
        if sharding.index_first {
            shard[..index.len()].copy_from_slice(&index);
        } else {
            shard.extend_from_slice(&index)?;
        }
        Ok(shard.freeze().into_bytes())
    }
}

/// Fills `out`, which holds at least one `element`, with copies of that.
fn repeat(element: &[u8], out: &mut [u8]) {
    out[..element.len()].copy_from_slice(element);
    let mut filled = element.len();
    while filled < out.len() {
        let more = filled.min(out.len() - filled);
        out.copy_within(..more, filled);
        filled += more;
    }
}
