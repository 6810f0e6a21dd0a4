//! Decodes a Blosc frame with c-blosc, once the sizes that it declares have been checked and charged.

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};
use blosc_src::{BLOSC_MAX_BUFFERSIZE, blosc_decompress_ctx};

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
