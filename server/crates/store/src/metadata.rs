//! What clients are told about an array, stored or mounted.

use std::time::Duration;

use arrayd_mounts::{Description, ZarrDetails};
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
    /// What only a Zarr array has.
    pub zarr: Option<Box<ZarrDetails>>,
}

impl From<Description> for Metadata {
    fn from(Description { name, grid, packing, version, zarr }: Description) -> Self {
        let zarr = zarr.map(Box::new);
        let dtype = packing.map_or(grid.dtype, |packing| packing.dtype);
        Self { name, dtype, shape: grid.shape, version, durable: true, ttl: None, zarr }
    }
}
