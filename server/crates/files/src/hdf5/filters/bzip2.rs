//! bzip2.

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};
use bzip2::bufread::MultiBzDecoder;

use crate::codecs::{Codec, drain, filled};

/// More than the decoder's tables for the largest block, of 900 kB.
const DECODER: usize = 4 << 20;

/// One bzip2 stream or several.
#[derive(Debug)]
pub struct Bzip2;

impl Codec for Bzip2 {
    fn scratch_bytes(&self, _: usize) -> usize {
        DECODER
    }

    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        let _scratch = memory.charge(DECODER)?;
        filled(room, memory, |out| drain(MultiBzDecoder::new(&bytes[..]), out, cancel))
    }
}
