//! What every format needs to read a chunk.

use std::ops::Range;

use arrayd_source::Grid;
use arrayd_tensor::{Layout, Result, Shape, Tensor, Tuple, bail};

use crate::storage::VersionToken;

/// The answer to a request for a chunk.
#[derive(Debug)]
pub enum Fetched {
    /// The file still has the version token that the caller knows, so the cached chunk is valid.
    Unchanged,
    /// The elements, and the version token to cache them under. Without a token they must not be cached.
    Fresh(Tensor, Option<VersionToken>),
}

pub fn check_index(grid: &Grid, index: &[usize]) -> Result<()> {
    if index.len() != grid.shape.len() || index.iter().enumerate().any(|(axis, &at)| at >= grid.count(axis)) {
        bail!(Internal, "an array of shape {} has no chunk {}", Tuple(&grid.shape), Tuple(index));
    }
    Ok(())
}

/// Each index in the box that has these `ranges` along its axes, in C order.
pub fn indices(ranges: Vec<Range<usize>>) -> impl Iterator<Item = Shape> {
    let first = ranges.iter().map(|range| (!range.is_empty()).then_some(range.start)).collect();
    std::iter::successors(first, move |last: &Shape| {
        let axis = (0..last.len()).rfind(|&axis| last[axis] + 1 < ranges[axis].end)?;
        let inner = ranges[axis + 1..].iter().map(|range| range.start);
        Some(last[..axis].iter().copied().chain([last[axis] + 1]).chain(inner).collect())
    })
}

/// Copies elements of `size` bytes between layouts of one shape. The last axis of `to` has no gaps.
pub fn copy_elements(size: usize, bytes: &[u8], from: &Layout, out: &mut [u8], to: &Layout) {
    let (len, stride) = from.axes().next_back().unwrap_or((1, 1));
    for row in (0..from.size()).step_by(len) {
        let (start, out) = (from.place(row), &mut out[to.place(row) * size..][..len * size]);
        if stride == 1 {
            out.copy_from_slice(&bytes[start * size..][..len * size]);
            continue;
        }
        for (at, element) in out.chunks_exact_mut(size).enumerate() {
            element.copy_from_slice(&bytes[start.wrapping_add_signed(at as isize * stride) * size..][..size]);
        }
    }
}
