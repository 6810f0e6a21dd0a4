//! The checksum of Zarr v3.

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};

use super::{Codec, damaged};

/// A CRC-32C after the bytes.
#[derive(Debug)]
pub struct Crc32c;

impl Codec for Crc32c {
    fn most_encoded(&self, len: usize) -> usize {
        len.saturating_add(4)
    }

    fn is_in_place(&self) -> bool {
        true
    }

    fn decode(&self, mut bytes: BufferMut, _: usize, _: &Memory, _: &Cancel) -> Result<BufferMut> {
        let len = match bytes.split_last_chunk() {
            Some((body, sum)) if crc_fast::crc32_iscsi(body) == u32::from_le_bytes(*sum) => body.len(),
            _ => return Err(damaged("its crc32c checksum is wrong")),
        };
        bytes.resize(len)?;
        Ok(bytes)
    }
}
