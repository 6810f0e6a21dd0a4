//! What clients are told about an array, stored or mounted.

use std::time::Duration;

use arrayd_mounts::{Description, Details, Encoding};
use arrayd_tensor::{DType, Shape};

/// What is known about a named array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metadata {
    /// Its name.
    pub name: String,
    /// The type of its elements, once they are decoded.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Shape,
    /// Changes with every write, and never repeats. In a mount, it follows the array's files.
    pub version: u64,
    /// Whether it would survive a restart.
    pub durable: bool,
    /// How long it is kept without use.
    pub ttl: Option<Duration>,
    /// Its labels, if it has any.
    pub details: Option<Box<Details>>,
    /// How its file holds it, if it is mounted and has labels.
    pub encoding: Option<Box<Encoding>>,
}

impl Metadata {
    /// The name and the length of each axis that has a name.
    pub fn dimensions(&self) -> impl Iterator<Item = (&str, usize)> {
        let dims = self.details.iter().filter_map(|details| details.dims.as_ref()).flatten();
        dims.zip(&self.shape).filter_map(|(dim, &len)| Some((dim.as_deref()?, len)))
    }
}

impl From<Description> for Metadata {
    fn from(Description { name, dtype, shape, version, details, encoding }: Description) -> Self {
        Self {
            name,
            dtype,
            shape,
            version,
            durable: true,
            ttl: None,
            details: details.map(Box::new),
            encoding: encoding.map(Box::new),
        }
    }
}
