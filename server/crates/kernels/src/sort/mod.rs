//! Sorting and selection.
//!
//! Every dtype is coded as `i32` or `i64` keys, so that one vector quicksort serves them all. It is
//! not stable and need not be: a key holds either all the bits of its element, or its index.

mod coding;
mod indices;
mod network;
mod partition;
mod quick;

use std::ops::Range;

use arrayd_tensor::Result;
use bytemuck::Pod;
use fearless_simd::{Simd, SimdInt, SimdIntElement, i32x8, i32x16, i64x4, i64x8, u8x32};
use num_traits::PrimInt;

pub use coding::Coding;
pub use indices::{OrderKeys, indices};
pub use quick::{order, split};

/// Called between the blocks of a pass over a long line. An error ends the sort.
pub type Checkpoint<'a> = &'a dyn Fn() -> Result<()>;

/// The elements that a pass takes between checkpoints.
const BLOCK: usize = 1 << 18;

/// Calls `each` with consecutive ranges that make up `0..len`, and `checkpoint` between each two.
#[inline(always)]
fn in_blocks(len: usize, checkpoint: Checkpoint<'_>, mut each: impl FnMut(Range<usize>)) -> Result<()> {
    let mut start = 0;
    loop {
        let end = len.min(start + BLOCK);
        each(start..end);
        if end == len {
            return Ok(());
        }
        checkpoint()?;
        start = end;
    }
}

/// Signed, because AVX2 compares only signed integers.
trait Key: PrimInt + Pod + SimdIntElement {
    type Vector<S: Simd>: SimdInt<S, Element = Self, ByteVector = u8x32<S>>;
    /// Twice as long, for partitioning with AVX-512.
    type Wide<S: Simd>: SimdInt<S, Element = Self>;
    const LANES: usize = 32 / size_of::<Self>();
    /// For each bitmask of lanes, the byte shuffle that moves those lanes to the end.
    const SHUFFLES: &[[u8; 32]];
}

impl Key for i32 {
    type Vector<S: Simd> = i32x8<S>;
    type Wide<S: Simd> = i32x16<S>;
    const SHUFFLES: &[[u8; 32]] = &partition::shuffles::<256>();
}

impl Key for i64 {
    type Vector<S: Simd> = i64x4<S>;
    type Wide<S: Simd> = i64x8<S>;
    const SHUFFLES: &[[u8; 32]] = &partition::shuffles::<16>();
}

/// The positions in a part of a line that must hold what they would if it were sorted.
#[derive(Clone, Copy, Debug)]
pub struct Wanted<'a> {
    /// Ascending positions in the whole line, or `None` for all.
    positions: Option<&'a [usize]>,
    /// Where the part begins in the line.
    first: usize,
}

impl<'a> Wanted<'a> {
    /// These ascending positions of a whole line, or else all of them.
    pub fn new(positions: Option<&'a [usize]>) -> Self {
        Self { positions, first: 0 }
    }

    /// Those in `part`, counted from its start.
    pub fn within(self, part: Range<usize>) -> Self {
        let positions = self.positions.map(|positions| {
            let before = |end: usize| positions.partition_point(|&at| at < self.first + end);
            &positions[before(part.start)..before(part.end)]
        });
        Self { positions, first: self.first + part.start }
    }

    /// Whether any order will do.
    pub fn is_empty(self) -> bool {
        self.positions.is_some_and(<[usize]>::is_empty)
    }
}
