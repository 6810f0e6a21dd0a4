//! Shapes to and from the signed lengths of messages.

use arrayd_tensor::{MAX_RANK, Result, Shape, Tuple, bail, error};

/// The shape that a message gives.
pub fn read_shape(lengths: &[i64]) -> Result<Shape> {
    if lengths.len() > MAX_RANK {
        bail!(InvalidArgument, "a tensor can have at most {MAX_RANK} axes, not {}", lengths.len());
    }
    let negative = |_| error!(InvalidArgument, "shape {} has a negative length", Tuple(lengths));
    lengths.iter().map(|&len| usize::try_from(len).map_err(negative)).collect()
}

/// A tensor's shape, for a message. Its lengths always fit.
pub fn write_shape(shape: &[usize]) -> Vec<i64> {
    shape.iter().map(|&len| len as i64).collect()
}
