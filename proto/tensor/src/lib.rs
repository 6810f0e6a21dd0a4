//! The vocabulary that every other crate shares: dtypes, layouts, buffers and errors.

#[cfg(target_endian = "big")]
compile_error!("tensors are stored as little-endian bytes and read in place");

mod allocator;
mod buffer;
mod byte_count;
mod cancel;
mod dtype;
mod error;
mod layout;
pub mod poison;
mod scalar;
mod shared;
mod tensor;
pub mod time;

pub use allocator::{Allocate, Allocator, Charge};
pub use buffer::{BLOCK_UNIT, BufferMut};
pub use byte_count::ByteCount;
pub use cancel::Cancel;
pub use dtype::{DType, Kind};
pub use error::{Code, Error, Position, Result};
pub use layout::{Layout, MAX_RANK, Shape, Strides, Tuple, byte_size, per_axis, per_axis_of};
pub use scalar::{Scalar, f16_from_f64};
pub use shared::{Buffer, Watcher, WeakBuffer};
pub use tensor::Tensor;
pub use time::{NAT, TimeUnit};
