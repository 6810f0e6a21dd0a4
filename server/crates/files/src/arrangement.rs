//! Turns the decoded bytes of a chunk into a tensor.

use arrayd_formats::to_little_endian;
use arrayd_tensor::{BufferMut, DType, Layout, Result, Shape, Tensor};

/// How the elements of a chunk lie in its bytes.
#[derive(Clone, Debug)]
pub struct Arrangement {
    /// The axes, from the slowest to the fastest.
    pub order: Shape,
    /// Whether the most significant byte of a number comes first.
    pub big_endian: bool,
}

impl Arrangement {
    /// That of C or Fortran order.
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
