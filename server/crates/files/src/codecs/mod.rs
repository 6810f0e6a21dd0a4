//! Decodes a chunk into a buffer of the size that its metadata gives, and never a larger one. Most of Zarr's codecs
//! encode too.

mod bit_array;
mod blosc;
mod checksum;
mod compression;
mod deflate;
mod lz4;
mod lzma;
mod numeric;
mod shuffle;
mod zstd;

use std::fmt::{Debug, Display};
use std::io::Read;
use std::sync::Arc;

use arrayd_memory::Memory;
use arrayd_tensor::{BLOCK_UNIT, BufferMut, Cancel, Error, Result, error};
use bytes::Bytes;

pub use self::bit_array::BitArray;
pub use self::blosc::{Blosc, BloscSettings};
pub use self::checksum::Checksum;
pub use self::compression::Compression;
pub use self::deflate::{Gzip, Zlib};
pub use self::lz4::Lz4;
pub use self::lzma::{Lzma, LzmaFilter, RawLzma, Xz};
pub use self::numeric::{Element, Numeric, Operation};
pub use self::shuffle::Shuffle;
pub use self::zstd::Zstd;

/// How much is inflated between looks at the deadline.
const PIECE: usize = 4 << 20;

/// One step of a chunk's encoding, from bytes to bytes.
pub trait Codec: Debug + Send + Sync {
    /// The most that `len` bytes take once encoded.
    fn most_encoded(&self, len: usize) -> usize {
        most_compressed(len)
    }

    /// Whether decoding gives back the buffer that it was given.
    fn is_in_place(&self) -> bool {
        false
    }

    /// The most that decoding to `len` bytes charges, beside its input and its output.
    fn scratch_bytes(&self, _len: usize) -> usize {
        0
    }

    /// Decodes `bytes`. The result has at most `room` bytes, or the chunk is damaged.
    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, cancel: &Cancel) -> Result<BufferMut>;

    /// The most that encoding `len` bytes charges, beside its input and its output.
    fn encode_scratch_bytes(&self, _len: usize) -> usize {
        0
    }

    /// Encodes `bytes`, so that decoding gives exactly those again, or says why it cannot.
    fn encode(&self, _bytes: &[u8], _memory: &Memory, _cancel: &Cancel) -> Result<BufferMut> {
        Err(unwritable("one of its codecs"))
    }
}

/// The codecs of a chunk, in the order of encoding.
#[derive(Clone, Debug, Default)]
pub struct Chain(pub Vec<Arc<dyn Codec>>);

impl Chain {
    /// The most that `len` bytes take once encoded: exactly that, if nothing compresses them.
    pub fn most_encoded(&self, len: usize) -> usize {
        most_after(&self.0, len)
    }

    /// The most that reading and decoding `len` bytes holds at once, beyond the footprint of those.
    pub fn decode_bytes(&self, len: usize) -> usize {
        let most = (0..=self.0.len()).map(|count| most_after(&self.0[..count], len)).max().unwrap_or(len);
        let buffer = Memory::footprint(most);
        let buffers = match self.0.iter().rposition(|codec| !codec.is_in_place()) {
            None => buffer - Memory::footprint(len),
            // One codec, which decodes straight into the result.
            Some(0) => buffer,
            // A codec's input and output, and a copy if that output proves short enough for the heap.
            Some(_) => buffer.saturating_mul(2).saturating_add(BLOCK_UNIT),
        };
        buffers.saturating_add(self.0.iter().map(|codec| codec.scratch_bytes(most)).max().unwrap_or(0))
    }

    /// The most that encoding `len` bytes holds at once, beyond those.
    pub fn encode_bytes(&self, len: usize) -> usize {
        let most = (0..=self.0.len()).map(|count| most_after(&self.0[..count], len)).max().unwrap_or(len);
        let scratch = self.0.iter().map(|codec| codec.encode_scratch_bytes(most)).max().unwrap_or(0);
        Memory::footprint(most).saturating_mul(self.0.len().min(2)).saturating_add(scratch)
    }

    /// Encodes a chunk.
    pub fn encode(&self, bytes: Bytes, memory: &Memory, cancel: &Cancel) -> Result<Bytes> {
        self.0
            .iter()
            .try_fold(bytes, |bytes, codec| Ok(codec.encode(&bytes, memory, cancel)?.freeze().into_bytes()))
    }

    /// Decodes a chunk to at most `room` bytes. Bit `i` of `skipped` says that codec `i` was not applied to it.
    pub fn decode_at_most(
        &self,
        mut bytes: BufferMut,
        room: usize,
        skipped: u32,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<BufferMut> {
        for (at, codec) in self.0.iter().enumerate().rev() {
            if skipped.unbounded_shr(at as u32) & 1 == 0 {
                bytes = codec.decode(bytes, most_after(&self.0[..at], room), memory, cancel)?;
            }
        }
        Ok(bytes)
    }

    /// Decodes a chunk of exactly `len` bytes.
    pub fn decode(
        &self,
        bytes: BufferMut,
        len: usize,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<BufferMut> {
        let bytes = self.decode_at_most(bytes, len, 0, memory, cancel)?;
        if bytes.len() == len { Ok(bytes) } else { Err(wrong_length(bytes.len(), len)) }
    }
}

fn most_after(codecs: &[Arc<dyn Codec>], len: usize) -> usize {
    codecs.iter().fold(len, |len, codec| codec.most_encoded(len))
}

/// An upper bound on the compressed size of `len` bytes, for the usual compressors.
pub fn most_compressed(len: usize) -> usize {
    len.saturating_add(len / 4).saturating_add(4096)
}

/// The error for a `codec` that only decodes.
pub fn unwritable(codec: &str) -> Error {
    error!(InvalidArgument, "arrayd reads {codec}, but does not write it")
}

/// The error for a chunk that cannot be decoded.
pub fn damaged(fault: impl Display) -> Error {
    error!(Unavailable, "it is damaged: {fault}")
}

/// The error for a chunk that decodes to more than `len` bytes.
pub fn too_long(len: usize) -> Error {
    damaged(format_args!("it inflates past its declared size of {len} bytes"))
}

pub(crate) fn wrong_length(found: usize, len: usize) -> Error {
    damaged(format_args!("it holds {found} bytes, not {len}"))
}

/// A buffer of `room` bytes, cut to as many as `fill` says that it has written.
pub fn filled(
    room: usize,
    memory: &Memory,
    fill: impl FnOnce(&mut [u8]) -> Result<usize>,
) -> Result<BufferMut> {
    let mut out = memory.alloc(room)?;
    let len = fill(&mut out)?;
    out.resize(len)?;
    Ok(out)
}

/// Reads all that `decoder` gives into `out`, and returns its length.
pub fn drain(mut decoder: impl Read, out: &mut [u8], cancel: &Cancel) -> Result<usize> {
    let mut len = 0;
    while len < out.len() {
        cancel.check()?;
        let end = out.len().min(len + PIECE);
        match decoder.read(&mut out[len..end]).map_err(damaged)? {
            0 => return Ok(len),
            more => len += more,
        }
    }
    // Reading on finds any excess, and checks the checksum.
    if decoder.read(&mut [0]).map_err(damaged)? == 0 { Ok(len) } else { Err(too_long(len)) }
}
