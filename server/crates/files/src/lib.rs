//! The file formats of mounts and uploads.
//!
//! A format is an index parser, a [`Container`]: it says which arrays a file holds, where their chunks lie and how
//! those are encoded, and never reads an element. One [`Reader`] fetches, charges and decodes for all of them.
//! A parser sees only the bytes of its own file, so nothing in a file can lead to another.

mod arrangement;
mod attributes;
mod boxes;
pub mod codecs;
mod container;
mod hdf5;
mod index;
mod input;
mod netcdf3;
mod npy;
mod npz;
mod reader;
mod safetensors;
mod signature;
mod tiff;

pub use arrangement::Arrangement;
pub use attributes::{Attribute, Attributes};
pub use boxes::{box_in, copy_elements, indices};
pub use container::{Array, Container, Group, Node};
pub use hdf5::filters::{Bzip2, Fletcher32};
pub use index::{ChunkTable, Index, Placement, StoredChunk};
pub use input::{Input, ReadAt};
pub use reader::Reader;
pub use signature::{Format, SIGNATURE_BYTES};
