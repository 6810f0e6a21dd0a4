//! Decodes a Blosc frame with c-blosc, once the sizes that it declares have been checked and charged.

use arrayd_memory::Memory;
use arrayd_tensor::Result;
use blosc_src::{BLOSC_MAX_BUFFERSIZE, blosc_decompress_ctx};

use super::errors::{damaged, too_long};

const HEADER: usize = 16;

/// More than the state of any decoder that c-blosc makes, which is largest for zstd.
const DECODER: usize = 256 << 10;

/// What c-blosc allocates for blocks of `block_len` bytes: two of them, and a decoder.
pub fn scratch_bytes(block_len: usize) -> usize {
    block_len.saturating_mul(2).saturating_add(DECODER)
}

/// Returns how much of `out` it has filled.
pub fn inflate(frame: &[u8], out: &mut [u8], memory: &Memory) -> Result<usize> {
    let cut_short = || damaged("it is not a whole blosc frame");
    let words = frame.first_chunk::<HEADER>().ok_or_else(cut_short)?.as_chunks().0;
    let [len, block_len, frame_len] = [1, 2, 3].map(|at| u32::from_le_bytes(words[at]) as usize);
    if frame_len != frame.len() || frame_len > i32::MAX as usize || len > BLOSC_MAX_BUFFERSIZE as usize {
        return Err(cut_short());
    }
    let room = out.len();
    let out = out.get_mut(..len).ok_or_else(|| too_long(room))?;
    // c-blosc refuses a block that is longer than `out`.
    let _scratch = memory.charge(scratch_bytes(block_len.min(len)))?;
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
