//! What a parser tells of a file.

use arrayd_tensor::{DType, Result, Shape};

use crate::{Attributes, Index};

/// A file that has been recognised. A path in it is names joined by slashes, and that of its root is empty.
pub trait Container: Send + Sync {
    /// What is at `path`, without the table of its chunks. `NotFound` means that nothing is. Any other error says
    /// what is there and why it cannot be read.
    fn node(&self, path: &str) -> Result<Node>;

    /// How to read the array at `path`.
    fn index(&self, path: &str) -> Result<Index>;

    /// Whether its attributes say how numbers are decoded, by the CF conventions. They do in NetCDF.
    fn follows_cf(&self) -> bool;

    /// The name of its format, such as "NetCDF-4".
    fn format(&self) -> &'static str;
}

/// Something in a file.
#[derive(Clone, Debug)]
pub enum Node {
    /// An array of booleans or numbers.
    Array(Array),
    /// Named arrays and groups.
    Group(Group),
}

/// An array's metadata.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    /// The type of the stored elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Shape,
    /// The shape of a stored chunk, if it is stored in chunks.
    pub chunks: Option<Shape>,
    /// The names of the axes, if any has one.
    pub dims: Option<Vec<Option<String>>>,
    /// Its attributes, as the format's usual library shows them.
    pub attrs: Attributes,
}

/// A group's metadata.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    /// The names of its arrays and groups, those that cannot be read included, in the file's order. A link to a
    /// group that contains this one is left out, so a walk through the members ends.
    pub members: Vec<String>,
    /// Its attributes.
    pub attrs: Attributes,
}
