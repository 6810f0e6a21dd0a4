//! What every format needs to read a chunk.

use arrayd_source::Grid;
use arrayd_tensor::{Result, Tensor, Tuple, bail};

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
