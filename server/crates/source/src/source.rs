//! Arrays that stay in storage, and are read a chunk at a time.

use std::fmt::Debug;
use std::sync::Arc;

use arrayd_memory::Memory;
use arrayd_tensor::{Cancel, DType, Result, Scalar, Tensor};

use crate::{Grid, IoThreads};

/// One request's handle on an array in storage. Its methods block.
pub trait Source: Debug + Send + Sync {
    /// The array and its chunks.
    fn grid(&self) -> &Grid;

    /// Whether a read waits on a network, so that many should be under way at once.
    fn is_remote(&self) -> bool;

    /// Whether its chunks are in memory, or are likely to stay in the cache, so that holding many at once costs little.
    fn is_resident(&self) -> bool {
        false
    }

    /// Whether getting a chunk takes less time than asking another thread for it would.
    fn is_immediate(&self) -> bool {
        false
    }

    /// The threads on which its chunks are to be read.
    fn threads(&self) -> Result<&IoThreads>;

    /// The most that one call of [`chunk`](Self::chunk) charges to the request while it runs, beyond the
    /// [`footprint`](Memory::footprint) of [`Grid::chunk_bytes`]: compressed bytes, a decoder's scratch, an index.
    fn read_bytes(&self) -> usize;

    /// The most that reading `chunks` chunks leaves charged to the request until this handle is dropped, however
    /// many reads run at once: checksums, the indexes of shards, and what shows whether a file has changed.
    fn retained_bytes(&self, chunks: usize) -> usize;

    /// Whether its attributes have a scale or an offset.
    fn scaling(&self) -> Scaling {
        Scaling::None
    }

    /// Hears that about this many chunks are to be read.
    fn expect(&self, chunks: usize, cancel: &Cancel) -> Result<()>;

    /// The elements [`inside`](Grid::inside) the chunk at `index`, in any layout. If it is `worth_caching`,
    /// a cache may hold it for later. Cached or not, it is charged to `memory` until it is dropped.
    fn chunk(&self, index: &[usize], worth_caching: bool, memory: &Memory, cancel: &Cancel)
    -> Result<Tensor>;

    /// Fails if the chunks so far may not all be of the array as it was opened.
    fn verify(&self, cancel: &Cancel) -> Result<()>;
}

/// A stored array, as a request sees it.
#[derive(Clone, Debug)]
pub enum Loaded {
    /// It is in memory, or is read whole when its buffer is fetched.
    Whole(Tensor),
    /// It is read a chunk at a time.
    Chunked {
        /// Its stored numbers.
        source: Arc<dyn Source>,
        /// How those become its values, unless they are the values.
        packing: Option<Packing>,
    },
}

/// How stored numbers become values, by the CF conventions as xarray applies them.
#[derive(Clone, Debug, PartialEq)]
pub struct Packing {
    /// What the stored numbers are cast to first: their own type, or the other sign's under `_Unsigned`.
    pub stored: DType,
    /// The type of the values.
    pub dtype: DType,
    /// The numbers that stand for NaN, compared after the cast to `dtype`.
    pub missing: Vec<Scalar>,
    /// What is multiplied in.
    pub scale: Option<Factor>,
    /// What is added then.
    pub offset: Option<Factor>,
}

impl Packing {
    /// Whether it has a scale or an offset.
    pub fn is_scaled(&self) -> bool {
        self.scale.or(self.offset).is_some()
    }
}

/// A scale or an offset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Factor {
    /// Its value.
    pub number: f64,
    /// The dtype in which it is applied. The result is rounded to that of the values.
    pub working: DType,
}

/// Whether the numbers of a [`Source`] are meant to be scaled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scaling {
    /// They have no scale and no offset.
    None,
    /// Its chunks hold the packed numbers.
    Pending,
    /// Its chunks have been unpacked.
    Applied,
}
