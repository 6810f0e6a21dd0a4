//! The indices that order a line, stably.
//!
//! Each key holds an index, below as many leading bits of that element's rank as fit. Where those
//! bits tie and more remain, the tied run is keyed by the next bits and ordered again.

use std::ops::Range;

use arrayd_tensor::{DType, Kind, Result};

use super::partition::partition;
use super::{BLOCK, Checkpoint, Coding, Wanted, in_blocks};
use crate::Level;

/// Orders keys as [`order`](super::order) does. The caller may share that work, or give it up.
pub type OrderKeys<'a> = &'a dyn Fn(&mut [i64], Wanted<'_>) -> Result<()>;

/// Writes the indices that order `line`, as far as it is `wanted`.
pub fn indices(
    level: Level,
    dtype: DType,
    line: &[u8],
    wanted: Wanted<'_>,
    order: OrderKeys<'_>,
    checkpoint: Checkpoint<'_>,
    out: &mut [i64],
) -> Result<()> {
    let (coding, is_complex) = (Coding::of(dtype), dtype.kind() == Kind::Complex);
    let index_bits = out.len().next_power_of_two().ilog2();
    let line = Line { level, coding, elements: line, is_complex, index_bits, order, checkpoint };
    if is_complex {
        in_blocks(out.len(), checkpoint, |block| {
            out[block.clone()].iter_mut().zip(block).for_each(|(out, index)| *out = index as i64);
        })?;
        line.refine(out, wanted, 0)?;
    } else if out.len() <= BLOCK {
        // The same steps as below in one dispatch, which saves a line of a few elements a fifth of its time.
        coding.ranks(level, line.elements, out);
        let keys = &mut *out;
        let digit = vectorized!(level, {
            let digit = Digit::spanning(keys.iter().copied().fold(NO_EXTREMES, widen), index_bits);
            keys.iter_mut().zip(0..).for_each(|(key, index)| *key = digit.of(*key) | index);
            digit
        });
        line.arrange(out, wanted, (digit.dropped > 0).then_some(0))?;
    } else {
        let mut extremes = NO_EXTREMES;
        in_blocks(out.len(), checkpoint, |block| {
            let ranks = &mut out[block.clone()];
            coding.ranks(level, &line.elements[block.start * coding.width..], ranks);
            let so_far = extremes;
            extremes = vectorized!(level, ranks.iter().copied().fold(so_far, widen));
        })?;
        let digit = Digit::spanning(extremes, index_bits);
        in_blocks(out.len(), checkpoint, |block| {
            let first = block.start as i64;
            let keys = &mut out[block];
            vectorized!(
                level,
                keys.iter_mut().zip(first..).for_each(|(key, index)| *key = digit.of(*key) | index)
            );
        })?;
        line.arrange(out, wanted, (digit.dropped > 0).then_some(0))?;
    }
    let mask = line.index_mask();
    in_blocks(out.len(), checkpoint, |block| {
        let keys = &mut out[block];
        vectorized!(level, keys.iter_mut().for_each(|key| *key &= mask));
    })
}

/// The least and the greatest of some ranks.
type Extremes = (i64, i64);

const NO_EXTREMES: Extremes = (i64::MAX, i64::MIN);

#[inline(always)]
fn widen((least, most): Extremes, rank: i64) -> Extremes {
    (least.min(rank), most.max(rank))
}

/// The leading bits in which some ranks differ.
#[derive(Clone, Copy)]
struct Digit {
    least: i64,
    span: u64,
    /// The low bits for which there is no room.
    dropped: u32,
    index_bits: u32,
}

impl Digit {
    #[inline(always)]
    fn spanning((least, most): Extremes, index_bits: u32) -> Self {
        let span = most.abs_diff(least);
        Self { least, span, dropped: (index_bits + 1).saturating_sub(span.leading_zeros()), index_bits }
    }

    /// The upper part of a key, which is never negative.
    #[inline(always)]
    fn of(self, rank: i64) -> i64 {
        ((rank.wrapping_sub(self.least) as u64 >> self.dropped) << self.index_bits) as i64
    }
}

struct Line<'a> {
    level: Level,
    coding: Coding,
    elements: &'a [u8],
    is_complex: bool,
    index_bits: u32,
    order: OrderKeys<'a>,
    checkpoint: Checkpoint<'a>,
}

impl Line<'_> {
    fn index_mask(&self) -> i64 {
        (1 << self.index_bits) - 1
    }

    /// Orders keys whose digits tie by rank number `word` of their elements, which may have several.
    fn refine(&self, keys: &mut [i64], wanted: Wanted<'_>, word: usize) -> Result<()> {
        let mask = self.index_mask();
        let rank = |key: i64| match self.is_complex {
            true => self.coding.complex_ranks(self.elements, (key & mask) as usize)[word],
            false => self.coding.rank(self.elements, (key & mask) as usize),
        };
        let mut extremes = NO_EXTREMES;
        in_blocks(keys.len(), self.checkpoint, |block| {
            extremes = keys[block].iter().map(|&key| rank(key)).fold(extremes, widen);
        })?;
        let digit = Digit::spanning(extremes, self.index_bits);
        let next = (self.is_complex && word < 2).then_some(word + 1);
        match (digit.span, next) {
            (0, Some(next)) => self.refine(keys, wanted, next),
            (0, None) if wanted.positions.is_none() => Ok(()),
            _ => {
                in_blocks(keys.len(), self.checkpoint, |block| {
                    keys[block].iter_mut().for_each(|key| *key = digit.of(rank(*key)) | *key & mask);
                })?;
                self.arrange(keys, wanted, if digit.dropped > 0 { Some(word) } else { next })
            }
        }
    }

    /// Orders the keys, and then their tied runs by rank number `word`, if that can tell them apart.
    fn arrange(&self, keys: &mut [i64], wanted: Wanted<'_>, word: Option<usize>) -> Result<()> {
        (self.order)(keys, wanted)?;
        let Some(word) = word else { return Ok(()) };
        let mask = self.index_mask();
        let Some(mut positions) = wanted.positions else {
            let mut since_checkpoint = 0;
            for run in keys.chunk_by_mut(|a, b| a ^ b <= mask) {
                since_checkpoint += run.len();
                if since_checkpoint > BLOCK {
                    since_checkpoint = 0;
                    (self.checkpoint)()?;
                }
                if run.len() > 1 {
                    self.refine(run, wanted, word)?;
                }
            }
            return Ok(());
        };
        // A selection leaves the ties of a wanted key anywhere between its wanted neighbours.
        let mut done = 0;
        while let Some(first) = positions.first().map(|at| at - wanted.first) {
            let greatest = keys[first] | mask;
            let tied = positions.iter().take_while(|&at| keys[at - wanted.first] <= greatest).count();
            let after = positions[tied - 1] - wanted.first + 1;
            positions = &positions[tied..];
            let next = positions.first().map_or(keys.len(), |at| at - wanted.first);
            let mut cut =
                |part: Range<usize>, pivot| part.start + partition(self.level, &mut keys[part], pivot);
            let run = cut(done..first, greatest - mask - 1)..cut(after..next, greatest);
            done = run.end;
            if run.len() > 1 {
                self.refine(&mut keys[run.clone()], wanted.within(run), word)?;
            }
        }
        Ok(())
    }
}
