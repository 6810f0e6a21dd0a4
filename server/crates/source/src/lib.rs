//! Arrays that stay in storage and are read a chunk at a time, and the threads that wait for storage.

mod source;
mod threads;

pub use source::{Grid, Loaded, Packing, Source};
pub use threads::{Io, IoThreads};
