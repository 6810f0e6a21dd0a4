//! What a save does with the array that has its name.

use arrayd_tensor::Shape;

/// What a save does with the array that has its name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// It replaces a stored array, and must be new in a mount.
    #[default]
    Replace,
    /// It replaces an array in a mount too.
    Overwrite,
    /// It adds rows along the first axis, and creates the array if need be.
    Append,
    /// It replaces these elements.
    At(Hyperslab),
}

impl Mode {
    /// Whether the save's value becomes the whole array, whatever was there.
    pub fn is_whole(&self) -> bool {
        matches!(self, Self::Replace | Self::Overwrite)
    }
}

/// Evenly spaced positions along each axis of an array, as in HDF5.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hyperslab {
    /// The shape that the array had when the positions were worked out. It may have gained rows since.
    pub array: Shape,
    /// The positions along each axis.
    pub spans: Vec<Span>,
}

/// Rising positions along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The first.
    pub start: usize,
    /// The distance to the next: at least 1.
    pub step: usize,
    /// How many there are.
    pub len: usize,
}
