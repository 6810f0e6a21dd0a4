//! The vocabulary that every other crate shares: dtypes, layouts, budgeted buffers and errors.

#[cfg(target_endian = "big")]
compile_error!("tensors are stored as little-endian bytes and read in place");

mod buffer;
mod cancel;
mod dtype;
mod error;
mod layout;
mod memory;
pub mod poison;
mod scalar;
mod shared;
mod source;
mod tensor;

pub use buffer::BufferMut;
pub use cancel::Cancel;
pub use dtype::{DType, Kind};
pub use error::{Code, Error, Position, Result};
pub use layout::{Layout, MAX_RANK, Shape, Strides, Tuple, byte_size};
pub use memory::{ByteCount, Charge, Memory, Reclaim};
pub use scalar::{Scalar, f16_from_f64};
pub use shared::{Buffer, WeakBuffer};
pub use source::{Grid, Loaded, Packing, Source};
pub use tensor::Tensor;
