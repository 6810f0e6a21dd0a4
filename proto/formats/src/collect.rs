//! Collects input that arrives in pieces into charged memory.

use std::ops::{Deref, Range};

use arrayd_tensor::{Allocator, Buffer, BufferMut, ByteCount, Result, bail};
use bytes::Bytes;

/// Takes up to `len` bytes from the front of `input`.
pub fn take<'a>(input: &mut &'a [u8], len: usize) -> &'a [u8] {
    let (front, rest) = input.split_at(len.min(input.len()));
    *input = rest;
    front
}

/// Refuses as `too_large` a tensor of `len` bytes that could never be held beside the `input` that it is
/// read from. If each were only charged, the second charge would fail as `unavailable`, which invites a retry.
pub fn check_fits_beside(input: usize, len: usize, memory: &Allocator) -> Result<()> {
    if input > 0 && input.saturating_add(len) > memory.limit() {
        let (input, len, limit) = (ByteCount(input), ByteCount(len), ByteCount(memory.limit()));
        bail!(
            TooLarge,
            "{input} of input and its tensor of {len} are past the memory limit of {limit} (--memory); \
             npy and Arrow streams need room for the tensor only"
        );
    }
    Ok(())
}

/// A buffer that is filled from the front, and may have room to spare until it is finished.
pub struct Collector {
    buffer: BufferMut,
    len: usize,
}

impl Collector {
    /// Has room for `len` bytes, or is refused.
    pub fn with_capacity(len: usize, memory: &Allocator) -> Result<Self> {
        Ok(Self { buffer: memory.alloc(len)?, len: 0 })
    }

    /// Has room for `guess` bytes if memory allows. A block of the right size can come from the
    /// pool with its pages mapped, whereas one that grows faults every page in.
    pub fn expecting(guess: Option<usize>, memory: &Allocator) -> Result<Self> {
        Self::with_capacity(guess.filter(|&len| len <= memory.available()).unwrap_or(0), memory)
    }

    /// Changes the length. The caller must write every new byte, since they are stale.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        if len > self.buffer.len() {
            self.buffer.resize(len)?;
        }
        self.len = len;
        Ok(())
    }

    pub fn extend(&mut self, bytes: &[u8]) -> Result<()> {
        let start = self.len;
        self.resize(start + bytes.len())?;
        self.bytes_mut()[start..].copy_from_slice(bytes);
        Ok(())
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.len]
    }

    /// Gives back the room that was not used.
    pub fn finish(mut self) -> Result<Buffer> {
        self.buffer.resize(self.len)?;
        Ok(self.buffer.freeze())
    }
}

impl Deref for Collector {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer[..self.len]
    }
}

/// Joins the pieces of a part that can only be read whole, such as a header.
#[derive(Default)]
pub struct Joiner(Option<Collector>);

/// A whole part, which was copied only if it was cut.
pub enum Joined<'a> {
    Borrowed(&'a [u8]),
    Copied(Collector),
}

impl Joiner {
    /// Takes from `input` what a part of `len` bytes still lacks, and returns the part once it is whole.
    pub fn join<'a>(
        &mut self,
        input: &mut &'a [u8],
        len: usize,
        memory: &Allocator,
    ) -> Result<Option<Joined<'a>>> {
        let part = match &mut self.0 {
            None if input.len() >= len => return Ok(Some(Joined::Borrowed(take(input, len)))),
            None if input.is_empty() => return Ok(None),
            None => self.0.insert(Collector::with_capacity(len, memory)?),
            Some(part) => part,
        };
        part.extend(take(input, len - part.len()))?;
        Ok(self.0.take_if(|part| part.len() == len).map(Joined::Copied))
    }

    /// Whether it holds no bytes of an unfinished part.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl Joined<'_> {
    /// The part in a buffer of its own, which is aligned for every dtype.
    pub fn into_bytes(self, memory: &Allocator) -> Result<Bytes> {
        Ok(match self {
            Self::Borrowed(bytes) => memory.copy(bytes)?.freeze().into_bytes(),
            Self::Copied(bytes) => bytes.finish()?.into_bytes(),
        })
    }
}

impl Deref for Joined<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Copied(bytes) => bytes,
        }
    }
}

/// A position in input that arrives in pieces.
#[derive(Default)]
pub struct Cursor {
    /// The bytes that have been skipped or returned.
    pub at: usize,
    joiner: Joiner,
}

impl Cursor {
    /// Drops input up to `place`, and says whether that was reached.
    pub fn skip_to(&mut self, place: usize, input: &mut &[u8]) -> bool {
        self.at += take(input, place.saturating_sub(self.at)).len();
        self.at >= place
    }

    /// Returns the bytes at `place` once they have all arrived.
    pub fn gather<'a>(
        &mut self,
        place: Range<usize>,
        input: &mut &'a [u8],
        memory: &Allocator,
    ) -> Result<Option<Joined<'a>>> {
        if !self.skip_to(place.start, input) {
            return Ok(None);
        }
        let bytes = self.joiner.join(input, place.len(), memory)?;
        self.at += bytes.as_ref().map_or(0, |bytes| bytes.len());
        Ok(bytes)
    }

    /// Whether [`gather`](Self::gather) holds the start of a place whose end has not arrived.
    pub fn is_joining(&self) -> bool {
        !self.joiner.is_empty()
    }
}
