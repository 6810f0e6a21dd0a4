//! Counted bitmasks, which give data-dependent results a shape and let any part be computed alone.

use std::sync::Arc;

use crate::node::Value;
use crate::primitive::Ranks;

/// The words of a bitmask that share one entry in its [`Ranks`].
pub const BLOCK_WORDS: usize = 64;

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
