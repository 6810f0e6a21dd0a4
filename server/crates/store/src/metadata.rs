//! What clients are told about an array, stored or mounted.

use std::time::Duration;

use arrayd_mounts::{Description, ZarrDetails};
use arrayd_tensor::{DType, Shape};
use serde_json::Value;

/// What is known about a named array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metadata {
    /// Its name.
    pub name: String,
    /// The type of its elements, once they are decoded.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Shape,
    /// Changes with every write, and never repeats. In a mount, it follows the file or Zarr's metadata.
    pub version: u64,
    /// Whether it would survive a restart.
    pub durable: bool,
    /// How long it is kept without use.
    pub ttl: Option<Duration>,
    /// What only a Zarr array has.
    pub zarr: Option<Box<ZarrMetadata>>,
}

/// What Zarr says about an array beyond its dtype and shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZarrMetadata {
    /// The names of the axes.
    pub dims: Option<Vec<Option<String>>>,
    /// The shape of a chunk.
    pub chunks: Shape,
    /// The attributes, as the text of a JSON object.
    pub attrs: String,
}

impl ZarrMetadata {
    /// The bytes of its names and attributes, which only its source bounds.
    pub(crate) fn text_len(&self) -> usize {
        self.attrs.len() + self.dims.iter().flatten().flatten().map(String::len).sum::<usize>()
    }
}

impl From<Description> for Metadata {
    fn from(Description { name, grid, packing, version, zarr }: Description) -> Self {
        let zarr = zarr.map(|ZarrDetails { dims, chunks, attrs }| {
            Box::new(ZarrMetadata { dims, chunks, attrs: Value::Object(attrs).to_string() })
        });
        let dtype = packing.map_or(grid.dtype, |packing| packing.dtype);
        Self { name, dtype, shape: grid.shape, version, durable: true, ttl: None, zarr }
    }
}
