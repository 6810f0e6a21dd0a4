//! The checksum of HDF5 and numcodecs.

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};

use crate::codecs::{Codec, damaged};

/// A Fletcher-32 checksum of big-endian words, after the bytes.
#[derive(Debug)]
pub struct Fletcher32;

impl Codec for Fletcher32 {
    fn most_encoded(&self, len: usize) -> usize {
        len.saturating_add(4)
    }

    fn is_in_place(&self) -> bool {
        true
    }

    fn encode(&self, bytes: &[u8], memory: &Memory, _: &Cancel) -> Result<BufferMut> {
        let mut out = memory.alloc(bytes.len() + 4)?;
        let (body, sum) = out.split_at_mut(bytes.len());
        body.copy_from_slice(bytes);
        sum.copy_from_slice(&checksum(bytes));
        Ok(out)
    }

    fn decode(&self, mut bytes: BufferMut, _: usize, _: &Memory, _: &Cancel) -> Result<BufferMut> {
        let len = match bytes.split_last_chunk() {
            // Before version 1.6.3, HDF5 swapped the bytes of each sum on little-endian machines.
            Some((body, &[a, b, c, d])) if [[a, b, c, d], [b, a, d, c]].contains(&checksum(body)) => {
                body.len()
            }
            _ => return Err(damaged("its fletcher32 checksum is wrong")),
        };
        bytes.resize(len)?;
        Ok(bytes)
    }
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    // The sums are in ones' complement, where a positive multiple of 65535 is 65535 and not zero.
    let reduce = |sum: u64| if sum == 0 { 0 } else { (sum - 1) % 65535 + 1 };
    let (mut low, mut high) = (0_u64, 0_u64);
    for piece in bytes.chunks(1 << 20) {
        let (words, odd) = piece.as_chunks();
        for word in words.iter().copied().chain(odd.first().map(|&byte| [byte, 0])) {
            low = low.wrapping_add(u16::from_be_bytes(word).into());
            high = high.wrapping_add(low);
        }
        (low, high) = (reduce(low), reduce(high));
    }
    ((high << 16 | low) as u32).to_le_bytes()
}
