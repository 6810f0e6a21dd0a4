//! Spreads the prefetching of later blocks over the calls for this one, so that memory is busy while they compute.

use std::ops::Range;

use arrayd_kernels::prefetch::{AHEAD, LINE};
use smallvec::SmallVec;

use super::access::Access;
use super::calls::Call;
use crate::worker::Input;

/// A buffer of this size is *cold*: it is unlikely to be in a core's own cache.
const COLD: usize = 2 << 20;

/// The equal shares into which the prefetching of a block is divided.
const SHARES: usize = 256;

/// The part of a later block of one operand that a call prefetches.
#[derive(Clone, Default)]
pub(super) struct Prefetch {
    pub operand: usize,
    /// The bytes from the current block to the later one.
    distance: usize,
    /// The part, as a range of the [`SHARES`].
    shares: Range<usize>,
}

impl Prefetch {
    /// The bytes to prefetch, given the operand's buffer from its current block on, and the bytes of that block.
    #[inline(always)]
    pub fn bytes<'a>(&self, rest: &'a [u8], block: usize) -> &'a [u8] {
        let at = |share: usize| self.distance + block * share / SHARES / LINE * LINE;
        rest.get(at(self.shares.start)..at(self.shares.end).min(rest.len())).unwrap_or_default()
    }
}

/// What each call prefetches, or nothing at all if no operand is cold.
///
/// A loop can prefetch two operands, so the cold ones are paired, and the pairs take the calls in rotation. Each
/// call's share is in proportion to its time.
pub(super) fn assign(
    calls: &[Call],
    accesses: &[Access],
    inputs: &[Input<'_>],
) -> SmallVec<[[Prefetch; 2]; 4]> {
    let cold = cold_operands(accesses, inputs);
    let count = if cold.is_empty() { 0 } else { calls.len() };
    let mut prefetches = SmallVec::<[[Prefetch; 2]; 4]>::from_elem(Default::default(), count);
    // Compared with an addition whose operands are in the L1 cache, the slower functions take about twice their cost.
    let time = |index: usize| 2 * calls[index].cost - 1;
    let pairs = cold.len().div_ceil(2);
    for (first, pair) in cold.chunks(2).enumerate() {
        let turns = (first..calls.len()).step_by(pairs);
        let total: usize = turns.clone().map(time).sum();
        let mut before = 0;
        for index in turns {
            let after = before + time(index);
            for (prefetch, &operand) in prefetches[index].iter_mut().zip(pair) {
                let distance = distance(&accesses[operand], inputs[operand].width);
                *prefetch =
                    Prefetch { operand, distance, shares: SHARES * before / total..SHARES * after / total };
            }
            before = after;
        }
    }
    prefetches
}

/// The bytes from an element to one that is read about [`AHEAD`] bytes later. If rows are no longer than that and
/// have gaps between them, as in a tile of a few columns, that element is some whole rows on.
fn distance(access: &Access, width: usize) -> usize {
    if let Access::Rows { layout, .. } = access
        && let (&[.., len], &[.., outer @ (1..), _]) = (&layout.shape[..], &layout.strides[..])
        && len * width <= AHEAD
    {
        return AHEAD.div_ceil(len * width) * outer as usize * width;
    }
    AHEAD
}

/// The operands that are read in place from a cold buffer. Of several that follow one another closely through one
/// buffer, as `x[1:]` and `x[:-1]` do, only the one in front counts, since it warms the cache for the others.
fn cold_operands(accesses: &[Access], inputs: &[Input<'_>]) -> SmallVec<[usize; 4]> {
    let is_cold = |&index: &usize| {
        inputs[index].bytes.len() >= COLD
            && matches!(accesses[index], Access::Dense | Access::Rows { register: None, .. })
    };
    let follows = |index: usize, other: usize| {
        let (ours, theirs) = (&inputs[index], &inputs[other]);
        let lead = theirs.layout.offset.wrapping_sub(ours.layout.offset).saturating_mul(ours.width);
        std::ptr::eq(ours.bytes, theirs.bytes) && (1..COLD / 8).contains(&lead)
    };
    let cold = (0..accesses.len()).filter(is_cold);
    cold.clone().filter(|&index| !cold.clone().any(|other| follows(index, other))).collect()
}
