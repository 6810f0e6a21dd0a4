//! What every format needs to read a chunk.

use arrayd_formats::to_little_endian;
use arrayd_source::Grid;
use arrayd_tensor::{BufferMut, DType, Layout, Result, Shape, Tensor, Tuple, bail};

use crate::storage::VersionToken;

/// The answer to a request for a chunk.
#[derive(Debug)]
pub enum Fetched {
    /// The file still has the version token that the caller knows, so the cached chunk is valid.
    Unchanged,
    /// The elements, and the version token to cache them under. Without a token they must not be cached.
    Fresh(Tensor, Option<VersionToken>),
}

pub fn check_index(grid: &Grid, index: &[usize]) -> Result<()> {
    let mut axes = grid.shape.iter().zip(&grid.chunk).zip(index);
    if index.len() != grid.shape.len() || axes.any(|((len, &chunk), &at)| at >= len.div_ceil(chunk)) {
        bail!(Internal, "an array of shape {} has no chunk {}", Tuple(&grid.shape), Tuple(index));
    }
    Ok(())
}

/// How the elements of a chunk lie in its bytes.
#[derive(Clone, Debug)]
pub struct Arrangement {
    /// The axes, from the slowest to the fastest.
    pub order: Shape,
    pub big_endian: bool,
}

impl Arrangement {
    pub fn new(rank: usize, fortran_order: bool, big_endian: bool) -> Self {
        Self {
            order: if fortran_order { (0..rank).rev().collect() } else { (0..rank).collect() },
            big_endian,
        }
    }

    /// The layout of a whole block of this shape.
    pub fn layout(&self, shape: &[usize]) -> Layout {
        let (mut layout, mut stride) = (Layout::dense(shape), 1);
        for &axis in self.order.iter().rev() {
            layout.strides[axis] = stride;
            stride *= shape[axis] as isize;
        }
        layout
    }

    /// The corner of shape `inside` of the block of shape `stored` that `bytes` holds.
    pub fn tensor(
        &self,
        dtype: DType,
        stored: &[usize],
        inside: Shape,
        mut bytes: BufferMut,
    ) -> Result<Tensor> {
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
        } else if self.big_endian {
            to_little_endian(dtype, &mut bytes);
        }
        Tensor::strided(dtype, Layout { shape: inside, ..self.layout(stored) }, bytes.freeze())
    }
}
