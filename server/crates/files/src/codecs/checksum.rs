//! The 32-bit checksums of Zarr and numcodecs.

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};

use super::{Codec, damaged};

const LEN: usize = 4;

/// A little-endian checksum before or after the bytes.
#[derive(Debug)]
pub struct Checksum {
    name: &'static str,
    compute: fn(&[u8]) -> u32,
    is_first: bool,
}

impl Checksum {
    /// zlib's Adler-32.
    pub fn adler32(is_first: bool) -> Self {
        Self { name: "adler32", compute: adler2::adler32_slice, is_first }
    }

    /// zlib's CRC-32.
    pub fn crc32(is_first: bool) -> Self {
        Self { name: "crc32", compute: crc_fast::crc32_iso_hdlc, is_first }
    }

    /// Castagnoli's CRC-32.
    pub fn crc32c(is_first: bool) -> Self {
        Self { name: "crc32c", compute: crc_fast::crc32_iscsi, is_first }
    }
}

impl Codec for Checksum {
    fn most_encoded(&self, len: usize) -> usize {
        len.saturating_add(LEN)
    }

    fn is_in_place(&self) -> bool {
        true
    }

    fn encode(&self, bytes: &[u8], memory: &Memory, _: &Cancel) -> Result<BufferMut> {
        let mut out = memory.alloc(bytes.len() + LEN)?;
        let (body, sum) = if self.is_first { (LEN, 0) } else { (0, bytes.len()) };
        out[body..][..bytes.len()].copy_from_slice(bytes);
        out[sum..][..LEN].copy_from_slice(&(self.compute)(bytes).to_le_bytes());
        Ok(out)
    }

    fn decode(&self, mut bytes: BufferMut, _: usize, _: &Memory, _: &Cancel) -> Result<BufferMut> {
        let parts = if self.is_first {
            bytes.split_first_chunk::<LEN>()
        } else {
            bytes.split_last_chunk().map(|(body, sum)| (sum, body))
        };
        let len = match parts {
            Some((sum, body)) if (self.compute)(body) == u32::from_le_bytes(*sum) => body.len(),
            _ => return Err(damaged(format_args!("its {} checksum is wrong", self.name))),
        };
        if self.is_first {
            bytes.copy_within(LEN.., 0);
        }
        bytes.resize(len)?;
        Ok(bytes)
    }
}
