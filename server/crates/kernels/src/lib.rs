//! Single-threaded loops over slices of bytes, compiled for each SIMD level and chosen at run time.
//!
//! Every level gives the same bits: the loops fuse a multiplication with an addition only where that changes
//! nothing, and never let the vector width decide the order of a sum. The one exception is the order of the
//! elements within each side of a partition, which NumPy leaves unspecified too.
//!
//! Buffers are aligned for their dtype. A kernel panics if a layout leaves its buffer, which is a bug in the caller.

#[macro_use]
mod dispatch;
#[macro_use]
pub mod pattern;

pub mod accumulator;
pub mod bits;
pub mod copy;
pub mod gather;
pub mod map;
pub mod nonzero;
pub mod prefetch;
pub mod reduce;
pub mod scan;
pub mod scatter;
pub mod search;
pub mod sort;
pub mod statistics;
mod stores;
pub mod window;
mod writer;

pub use dispatch::Level;
pub use stores::Stores;
pub use writer::Writer;
