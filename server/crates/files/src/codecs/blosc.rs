//! Blosc frames, through c-blosc. One is decoded once the sizes that it declares have been checked and charged.

use std::ffi::CString;

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result, bail};
use blosc_src::{BLOSC_MAX_BUFFERSIZE, blosc_compress_ctx, blosc_decompress_ctx};

use super::compression::zstd_context_bytes;
use super::{Codec, damaged, filled, too_long};

const HEADER: usize = 16;

/// More than the state of any decoder that c-blosc makes, which is largest for zstd.
const DECODER: usize = 256 << 10;

/// A frame of Blosc 1.
#[derive(Debug)]
pub struct Blosc;

impl Codec for Blosc {
    /// c-blosc allocates two blocks, which may each be as long as the chunk, and a decoder.
    fn scratch_bytes(&self, len: usize) -> usize {
        len.saturating_mul(2).saturating_add(DECODER)
    }

    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, _: &Cancel) -> Result<BufferMut> {
        filled(room, memory, |out| inflate(&bytes, out, memory))
    }
}

/// Returns how much of `out` it has filled.
fn inflate(frame: &[u8], out: &mut [u8], memory: &Memory) -> Result<usize> {
    let cut_short = || damaged("it is not a whole blosc frame");
    let words = frame.first_chunk::<HEADER>().ok_or_else(cut_short)?.as_chunks().0;
    let [len, block_len, frame_len] = [1, 2, 3].map(|at| u32::from_le_bytes(words[at]) as usize);
    if frame_len != frame.len() || frame_len > i32::MAX as usize || len > BLOSC_MAX_BUFFERSIZE as usize {
        return Err(cut_short());
    }
    let room = out.len();
    let out = out.get_mut(..len).ok_or_else(|| too_long(room))?;
    // c-blosc refuses a block that is longer than `out`.
    let _scratch = memory.charge(Blosc.scratch_bytes(block_len.min(len)))?;
    // SAFETY: c-blosc reads no further than the length in the header, which is that of `frame`, and
    // writes at most `len` bytes. Both lengths fit its 32-bit integers. It shares no state between calls.
    #[allow(unsafe_code)]
    let found = unsafe { blosc_decompress_ctx(frame.as_ptr().cast(), out.as_mut_ptr().cast(), len, 1) };
    // Anything less could leave stale bytes in the middle of `out`.
    if usize::try_from(found) != Ok(len) {
        return Err(damaged("blosc cannot decode it"));
    }
    Ok(len)
}

/// How a frame is made. A frame describes itself, so decoding needs none of this.
#[derive(Debug)]
pub struct BloscSettings {
    /// The name of the compressor, such as `lz4`.
    pub compressor: String,
    /// From 0 to 9.
    pub level: i32,
    /// 0 shuffles nothing, 1 the bytes of elements, and 2 their bits.
    pub shuffle: i32,
    /// The bytes in an element.
    pub element: usize,
    /// The bytes in a block, or 0 for c-blosc's choice.
    pub block: usize,
}

impl BloscSettings {
    /// The longest block that c-blosc chooses.
    const LONGEST_BLOCK: usize = 2 << 20;

    /// c-blosc allocates two blocks and an encoder. Its level `n` is at most zstd's `2n + 4`.
    pub(super) fn scratch_bytes(&self, len: usize) -> usize {
        let block = len.min(self.block.max(Self::LONGEST_BLOCK));
        let is_zstd = self.compressor == "zstd";
        let encoder =
            if is_zstd { zstd_context_bytes(2 * self.level.clamp(0, 9) + 4, block) } else { 1 << 20 };
        block.saturating_mul(2).saturating_add(encoder)
    }

    /// Returns how much of `out` it has filled.
    pub(super) fn compress(&self, bytes: &[u8], out: &mut [u8]) -> Result<usize> {
        let Self { compressor, level, shuffle, element, block } = self;
        let is_known = matches!(compressor.as_str(), "blosclz" | "lz4" | "lz4hc" | "zlib" | "zstd");
        let (true, Ok(name)) = (is_known, CString::new(compressor.as_str())) else {
            bail!(InvalidArgument, "blosc has no compressor {compressor:?}")
        };
        if bytes.len() > BLOSC_MAX_BUFFERSIZE as usize {
            bail!(TooLarge, "blosc cannot hold a chunk of 2 GiB");
        }
        let (level, shuffle) = ((*level).clamp(0, 9), (*shuffle).clamp(0, 2));
        let (element, block) = ((*element).clamp(1, 255), bytes.len().min(*block));
        let (source, room) = (bytes.as_ptr().cast(), out.len().min(bytes.len() + HEADER));
        // SAFETY: c-blosc reads `bytes.len()` bytes, and writes at most `room`. Both fit its 32-bit integers, the
        // settings are within their ranges, and the name ends with a zero. It shares no state between calls.
        #[allow(unsafe_code)]
        let len = unsafe {
            let target = out.as_mut_ptr().cast();
            blosc_compress_ctx(
                level,
                shuffle,
                element,
                bytes.len(),
                source,
                target,
                room,
                name.as_ptr(),
                block,
                1,
            )
        };
        if len <= 0 {
            bail!(Internal, "blosc failed with the code {len}");
        }
        Ok(len as usize)
    }
}
