//! Deflate, in its two framings.

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};

use super::{Codec, drain, filled};

/// One gzip member or several.
#[derive(Debug)]
pub struct Gzip;

impl Codec for Gzip {
    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        filled(room, memory, |out| drain(MultiGzDecoder::new(&bytes[..]), out, cancel))
    }
}

/// A zlib stream, which HDF5 and TIFF call deflate.
#[derive(Debug)]
pub struct Zlib;

impl Codec for Zlib {
    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        filled(room, memory, |out| drain(ZlibDecoder::new(&bytes[..]), out, cancel))
    }
}
