//! Where an array's elements lie in its file.

use std::ops::Range;

use arrayd_tensor::Shape;

use crate::codecs::Chain;

/// All that is needed to read an array, beside its dtype and shape. It holds no charge, since it outlives requests.
#[derive(Debug)]
pub struct Index {
    /// Where the elements are.
    pub placement: Placement,
    /// Whether the most significant byte of a decoded number comes first.
    pub big_endian: bool,
    /// The little-endian element that stands wherever nothing is stored.
    pub fill: [u8; 16],
}

/// Where an array's elements are.
#[derive(Debug)]
pub enum Placement {
    /// Nothing has been written, so every element is the fill value.
    Unwritten,
    /// The elements are not encoded, and element `[i, j, …]` is at byte `offset + i * strides[0] + j * strides[1] + …`.
    /// The reader checks that they lie inside the file.
    Strided {
        /// The place of the first element.
        offset: u64,
        /// The bytes between neighbours along each axis.
        strides: Vec<u64>,
    },
    /// The elements, in C order, were part of the metadata.
    Inline(Vec<u8>),
    /// The elements are in chunks that are encoded one by one.
    Chunked(ChunkTable),
}

/// The chunks of an array.
#[derive(Debug)]
pub struct ChunkTable {
    /// The shape of a chunk: at least 1 along each axis.
    pub shape: Shape,
    /// Whether a chunk decodes to its elements in Fortran order, and not in C order.
    pub is_fortran: bool,
    /// Whether a chunk at the array's edge may decode to only the part that lies inside the array, as the last strip
    /// of a TIFF does.
    pub has_short_edges: bool,
    /// How chunks are encoded.
    pub codecs: Chain,
    /// The chunks that are stored, in order of their numbers.
    pub chunks: Vec<StoredChunk>,
}

/// One chunk in a file. The reader checks its range against the file's size and the codecs' bound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredChunk {
    /// Its position in the grid of chunks, counted in C order.
    pub number: u64,
    /// Its bytes.
    pub range: Range<u64>,
    /// Bit `i` is set if codec `i` was not applied to it.
    pub skipped: u32,
}
