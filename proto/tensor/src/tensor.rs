//! An immutable strided array in memory.

use bytes::Bytes;

use crate::{Allocator, Buffer, DType, Layout, Result, Scalar, Tuple, bail, byte_size};

/// A dtype and a layout over a shared buffer of little-endian elements.
///
/// Every element of the layout lies inside the buffer. Whoever fills a `bool` buffer makes each
/// byte 0 or 1, which the kernels rely on for right answers (never for memory safety).
#[derive(Clone, Debug)]
pub struct Tensor {
    dtype: DType,
    layout: Layout,
    buffer: Buffer,
}

impl Tensor {
    /// A C-order tensor over the whole of `buffer`.
    pub fn dense(dtype: DType, shape: &[usize], buffer: Buffer) -> Result<Self> {
        let (needed, found) = (byte_size(dtype, shape)?, buffer.len());
        if needed != found {
            bail!(InvalidArgument, "{dtype} of shape {} takes {needed} bytes, not {found}", Tuple(shape));
        }
        Ok(Self { dtype, layout: Layout::dense(shape), buffer })
    }

    /// A tensor with any layout that stays inside `buffer`.
    pub fn strided(dtype: DType, layout: Layout, buffer: Buffer) -> Result<Self> {
        if byte_size(dtype, &layout.shape)? == 0 {
            return Ok(Self { dtype, layout: Layout::dense(&layout.shape), buffer });
        }
        if !layout.fits(buffer.len() / dtype.size()) {
            let (shape, strides) = (Tuple(&layout.shape), Tuple(&layout.strides));
            let len = buffer.len();
            bail!(
                InvalidArgument,
                "{dtype} of shape {shape} and strides {strides} reaches outside its {len} bytes"
            );
        }
        Ok(Self { dtype, layout, buffer })
    }

    /// A tensor of `numbers` in C order, each converted as by [`Scalar::write`].
    pub fn from_scalars(
        dtype: DType,
        shape: &[usize],
        numbers: &[Scalar],
        memory: &Allocator,
    ) -> Result<Self> {
        let mut buffer = memory.alloc(numbers.len() * dtype.size())?;
        for (number, element) in numbers.iter().zip(buffer.chunks_exact_mut(dtype.size())) {
            number.write(dtype, element)?;
        }
        Self::dense(dtype, shape, buffer.freeze())
    }

    /// The same bytes as elements of `dtype`, which must be of the same size. This makes counts of times, and back.
    #[must_use]
    pub fn reinterpreted(self, dtype: DType) -> Self {
        assert_eq!(dtype.size(), self.dtype.size(), "{} cannot be read as {dtype}", self.dtype);
        Self { dtype, ..self }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The number of elements.
    pub fn size(&self) -> usize {
        self.layout.size()
    }

    /// Where each element lies in the buffer.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The buffer, of which the tensor may use only a part.
    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    /// The elements' bytes in C order, without a copy, if that is how they lie and they are resident.
    pub fn dense_bytes(&self) -> Option<Bytes> {
        let start = self.layout.offset * self.dtype.size();
        let range = start..start + self.size() * self.dtype.size();
        (self.layout.is_dense() && self.buffer.resident().is_some())
            .then(|| self.buffer.clone().into_bytes().slice(range))
    }

    /// Whether the tensor is in C order and uses all of its buffer.
    pub fn is_compact(&self) -> bool {
        self.layout.is_dense() && self.size() * self.dtype.size() == self.buffer.len()
    }

    /// The bytes of each element, in C order. Too slow for bulk work, which belongs to kernels.
    pub fn elements(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let (layout, size) = (self.layout.coalesced(), self.dtype.size());
        (0..self.size()).map(move |position| &self.buffer[layout.place(position) * size..][..size])
    }

    /// Each of the [`elements`](Self::elements) as a number.
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> {
        self.elements().map(|bytes| Scalar::read(self.dtype, bytes))
    }
}
