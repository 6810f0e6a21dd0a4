//! What is known about a mounted array without reading its elements.

use arrayd_source::{Grid, Packing};
use arrayd_tensor::Shape;

/// What an array's own metadata says: its npy header, or its Zarr documents.
#[derive(Clone, Debug)]
pub struct Header {
    /// Its full name.
    pub name: String,
    /// Its stored dtype, its shape, and the chunks in which it is read: those inside a shard, if it has shards.
    pub grid: Grid,
    /// How its stored numbers become values, unless they are the values.
    pub packing: Option<Packing>,
    /// What only a Zarr array has.
    pub zarr: Option<ZarrDetails>,
}

/// A mounted array as clients see it.
#[derive(Clone, Debug)]
pub struct Description {
    /// Its full name.
    pub name: String,
    /// Its stored dtype, its shape, and the chunks in which it is read: those inside a shard, if it has shards.
    pub grid: Grid,
    /// How its stored numbers become values, unless they are the values.
    pub packing: Option<Packing>,
    /// The version that clients are given and can pin. It covers the chunks as well as the metadata, and is
    /// from 1 to below 2⁵³.
    pub version: u64,
    /// What only a Zarr array has.
    pub zarr: Option<ZarrDetails>,
}

/// The metadata of a Zarr array that reading does not need.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZarrDetails {
    /// The names of the axes.
    pub dims: Option<Vec<Option<String>>>,
    /// The shape of a chunk.
    pub chunks: Shape,
    /// The attributes, as the text of a JSON object.
    pub attrs: String,
}

impl ZarrDetails {
    /// The bytes of its names and attributes, which only its source bounds.
    pub fn text_len(&self) -> usize {
        self.attrs.len() + self.dims.iter().flatten().flatten().map(String::len).sum::<usize>()
    }
}
