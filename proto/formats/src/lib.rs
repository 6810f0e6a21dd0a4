//! Tensors as Arrow, npy, JSON, CSV and raw bytes, read and written piece by piece, and as PNG pictures.
//!
//! ```
//! use arrayd_formats::{Decoder, Encoder, Format, Header};
//! use arrayd_tensor::Allocator;
//!
//! let memory = Allocator::heap();
//! let mut decoder = Decoder::new(&memory, None);
//! decoder.push(b"[[1, 2], ")?;
//! decoder.push(b"[3, 4]]")?;
//! let tensor = decoder.finish()?;
//!
//! let header = Header { name: "x".into(), dtype: tensor.dtype(), shape: tensor.shape().into() };
//! let mut encoder = Encoder::new(Format::Npy, &header, false, &memory)?;
//! let mut pieces = Vec::new();
//! encoder.push(tensor.dense_bytes().unwrap(), &mut pieces)?;
//! encoder.finish(&mut pieces)?;
//! assert!(pieces[0].starts_with(b"\x93NUMPY"));
//! # Ok::<(), arrayd_tensor::Error>(())
//! ```

mod arrow;
mod collect;
pub mod csv;
mod decoder;
mod encoder;
mod format;
pub mod json;
mod npy;
mod png;
mod raw;
mod runs;
mod untyped;
pub mod zip;

pub use arrow::{FileIndex, FileMap, arrays, ipc};
pub use decoder::{Decoder, Text};
pub use encoder::{Encoder, Header};
pub use format::{Format, SNIFF_LEN};
pub use json::MAX_JSON;
pub use npy::NpyHeader;
pub use raw::to_little_endian;
pub use runs::{Decoded, Run, Runs};
