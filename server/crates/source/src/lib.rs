//! Arrays that stay in storage and are read a chunk at a time, and the threads that wait for storage.

mod grid;
mod mode;
mod opening;
mod source;
mod threads;

pub use grid::Grid;
pub use mode::{Hyperslab, Mode, Span};
pub use opening::{Decoding, Dimension, Join, Opening};
pub use source::{Factor, Loaded, Packing, Scaling, Source};
pub use threads::{Io, IoThreads};
