//! Deflate, in its two framings.

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};
use flate2::bufread::MultiGzDecoder;
use libdeflater::{DecompressionError, Decompressor};

use super::{Codec, damaged, drain, filled, too_long};

/// One gzip member or several.
#[derive(Debug)]
pub struct Gzip;

impl Codec for Gzip {
    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        filled(room, memory, |out| drain(MultiGzDecoder::new(&bytes[..]), out, cancel))
    }
}

/// A zlib stream, which HDF5 and TIFF call deflate. libdeflate takes it in one call, which is quicker than streaming.
#[derive(Debug)]
pub struct Zlib;

impl Codec for Zlib {
    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, _: &Cancel) -> Result<BufferMut> {
        filled(room, memory, |out| {
            Decompressor::new().zlib_decompress(&bytes, out).map_err(|fault| match fault {
                DecompressionError::InsufficientSpace => too_long(room),
                DecompressionError::BadData => damaged("its zlib stream is cut short or corrupt"),
            })
        })
    }
}
