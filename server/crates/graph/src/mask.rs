//! Counted bitmasks, which give data-dependent results a shape and let any part be computed alone.

use std::sync::Arc;

use arrayd_memory::Memory;
use arrayd_tensor::{Buffer, Result, Tensor};

use crate::Value;

/// The words of a bitmask that share one entry in its [`Ranks`].
pub(crate) const BLOCK_WORDS: usize = 64;

/// A choice among the positions of an axis, of which the number is known.
#[derive(Clone, Debug)]
pub struct Mask {
    pub(crate) words: Value,
    pub(crate) ranks: Arc<Ranks>,
}

impl Mask {
    /// The number of chosen positions.
    pub fn count(&self) -> usize {
        self.ranks.totals().last().map_or(0, |&total| total as usize)
    }
}

/// For each block of a bitmask, the number of set bits up to its end.
#[derive(Debug)]
pub struct Ranks(Buffer);

impl Ranks {
    /// From a dense `uint64` tensor of each block's own count.
    pub fn from_counts(counts: &Tensor, memory: &Memory) -> Result<Self> {
        let mut totals = memory.copy(&counts.buffer()[..counts.size() * 8])?;
        let mut total = 0;
        for count in bytemuck::cast_slice_mut::<u8, u64>(&mut totals) {
            total += *count;
            *count = total;
        }
        Ok(Self(totals.freeze()))
    }

    fn totals(&self) -> &[u64] {
        bytemuck::cast_slice(&self.0)
    }

    /// The block that holds set bit number `n`, and how many set bits come before it there.
    pub fn locate(&self, n: usize) -> (usize, usize) {
        let block = self.totals().partition_point(|&total| total <= n as u64);
        (block, n - block.checked_sub(1).map_or(0, |before| self.totals()[before] as usize))
    }
}

/// The position of set bit number `n`, counting from 0, or the number of bits if there are fewer.
pub fn nth_set_bit(words: &[u64], mut n: usize) -> usize {
    for (index, &word) in words.iter().enumerate() {
        let count = word.count_ones() as usize;
        if n < count {
            let rest = (0..n).fold(word, |word, _| word & (word - 1));
            return 64 * index + rest.trailing_zeros() as usize;
        }
        n -= count;
    }
    64 * words.len()
}
