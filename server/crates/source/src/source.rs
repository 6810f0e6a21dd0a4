//! Arrays that stay in storage, and are read a chunk at a time.

use std::fmt::Debug;
use std::sync::Arc;

use arrayd_memory::Memory;
use arrayd_tensor::{Cancel, DType, Result, Scalar, Shape, Tensor};

use crate::IoThreads;

/// An array that is cut into chunks of one shape, of which the last along an axis may stick out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grid {
    /// The type of the elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Shape,
    /// The length of a chunk along each axis: at least 1.
    pub chunk: Shape,
}

impl Grid {
    /// Chunks of at most `bytes`, and at least one element, each of which is contiguous in C order.
    pub fn runs(dtype: DType, shape: &[usize], bytes: usize) -> Self {
        let (mut chunk, mut left) = (Shape::from(shape), bytes / dtype.size());
        for len in chunk.iter_mut().rev() {
            let whole = (*len).max(1);
            *len = whole.div_ceil(whole.div_ceil(left.max(1)));
            left = if *len == whole { left / whole } else { 1 };
        }
        Self { dtype, shape: shape.into(), chunk }
    }

    /// The bytes of a whole chunk.
    pub fn chunk_bytes(&self) -> usize {
        self.chunk.iter().fold(self.dtype.size(), |bytes, &len| bytes.saturating_mul(len))
    }

    /// The shape of the part of the chunk at `index` that lies inside the array.
    pub fn inside(&self, index: &[usize]) -> Shape {
        let axes = self.shape.iter().zip(&self.chunk).zip(index);
        axes.map(|((&len, &chunk), &at)| chunk.min(len - at * chunk)).collect()
    }
}

/// One request's handle on an array in storage. Its methods block.
pub trait Source: Debug + Send + Sync {
    /// The array and its chunks.
    fn grid(&self) -> &Grid;

    /// Whether a read waits on a network, so that many should be under way at once.
    fn is_remote(&self) -> bool;

    /// The threads on which its chunks are to be read.
    fn threads(&self) -> Result<&IoThreads>;

    /// The most that one call of [`chunk`](Self::chunk) charges to the request while it runs, beyond the
    /// [`footprint`](Memory::footprint) of [`Grid::chunk_bytes`]: compressed bytes, a decoder's scratch, an index.
    fn read_bytes(&self) -> usize;

    /// The most that reading `chunks` chunks leaves charged to the request until this handle is dropped, however
    /// many reads run at once: checksums, the indexes of shards, and what shows whether a file has changed.
    fn retained_bytes(&self, chunks: usize) -> usize;

    /// Fails if the stored numbers are packed in a way that is not understood, so that they give no values.
    fn check_packing(&self) -> Result<()> {
        Ok(())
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
    /// What is multiplied in, as `dtype`.
    pub scale: Option<f64>,
    /// What is added then, as `dtype`.
    pub offset: Option<f64>,
}
