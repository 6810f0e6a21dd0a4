//! Takes numbers from a stream of bytes or of bits, most significant first.

use arrayd_tensor::{Error, Result};

use crate::codecs::damaged;

pub fn cut_short() -> Error {
    damaged("a chunk ends before its last element")
}

pub fn take<'a>(rest: &mut &'a [u8], len: usize) -> Result<&'a [u8]> {
    rest.split_off(..len).ok_or_else(cut_short)
}

/// Takes a big-endian number of `len` bytes.
pub fn take_count(rest: &mut &[u8], len: usize) -> Result<usize> {
    Ok(load(take(rest, len)?, true) as usize)
}

/// The unsigned number in at most eight bytes.
pub fn load(bytes: &[u8], big_endian: bool) -> u64 {
    let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
    if big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rev().fold(0, append) }
}

/// Writes the low bytes of `number` to at most eight bytes.
pub fn store(number: u64, out: &mut [u8], big_endian: bool) {
    out.copy_from_slice(&number.to_le_bytes()[..out.len()]);
    if big_endian {
        out.reverse();
    }
}

pub struct Bits<'a> {
    rest: &'a [u8],
    /// The next `count` bits, at the top, with zeros below them.
    window: u128,
    count: u32,
}

impl<'a> Bits<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, window: 0, count: 0 }
    }

    /// Adds up to 64 bits to a window that has fewer.
    fn refill(&mut self) -> Result<()> {
        let len = self.rest.len().clamp(1, 8);
        let bytes = take(&mut self.rest, len)?;
        self.count += 8 * len as u32;
        self.window |= u128::from(load(bytes, true)) << (128 - self.count);
        Ok(())
    }

    /// Takes a number of at most 64 bits.
    pub fn take(&mut self, width: u32) -> Result<u64> {
        while self.count < width {
            self.refill()?;
        }
        let number = self.window.unbounded_shr(128 - width) as u64;
        self.window <<= width;
        self.count -= width;
        Ok(number)
    }

    /// Takes zeros and the one that ends them, and returns how many zeros there were.
    pub fn take_unary(&mut self) -> Result<u64> {
        let mut zeros = 0;
        while self.window == 0 {
            zeros += u64::from(std::mem::take(&mut self.count));
            self.refill()?;
        }
        let more = self.window.leading_zeros();
        self.window <<= more + 1;
        self.count -= more + 1;
        Ok(zeros + u64::from(more))
    }
}
