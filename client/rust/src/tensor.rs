//! A tensor in the client's memory, and its conversions to and from ndarray.

use std::fmt;

use arrayd_tensor::{Allocator, BufferMut, Tuple, byte_size};
use bytes::Bytes;
use ndarray::{Array, ArrayBase, ArrayD, ArrayView, ArrayViewD, Data, Dimension};

use crate::{DType, Element, Error, ErrorCode, Result};

/// An immutable array of any dtype and rank, in C order. Clones share their elements.
///
/// ```
/// use arrayd_client::ndarray::array;
/// use arrayd_client::{DType, Tensor};
///
/// let tensor = Tensor::from(array![[1u8, 2, 3], [4, 5, 6]].t());
/// assert_eq!((tensor.dtype(), tensor.shape()), (DType::UInt8, &[3, 2][..]));
/// assert_eq!(tensor.as_bytes(), [1, 4, 2, 5, 3, 6]);
/// assert_eq!(tensor.view::<u8>()?[[2, 0]], 3);
/// assert!(tensor.view::<f32>().is_err());
/// # Ok::<(), arrayd_client::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    /// Aligned for the dtype, unless empty.
    bytes: Bytes,
}

impl Tensor {
    /// A tensor with a copy of `bytes`, which are its elements, little-endian and in C order.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        let needed = byte_size(dtype.inner(), shape).map_err(Error::inner)?;
        if bytes.len() != needed {
            let message =
                format!("{dtype} of shape {} takes {needed} bytes, not {}", Tuple(shape), bytes.len());
            return Err(Error::new(ErrorCode::InvalidArgument, message));
        }
        Ok(Self::from_buffer(dtype, shape.to_vec(), Allocator::heap().copy(bytes).map_err(Error::inner)?))
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, little-endian and in C order.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The same elements as `dtype`, without a copy. This turns counts of `i64` into times, and times into counts.
    ///
    /// ```
    /// use arrayd_client::ndarray::array;
    /// use arrayd_client::{DType, NAT, Tensor, TimeUnit};
    ///
    /// let days = Tensor::from(array![13879, NAT]).reinterpret(DType::Datetime(TimeUnit::Day))?;
    /// assert_eq!(days.dtype().name(), "datetime64[D]");
    /// assert_eq!(days.reinterpret(DType::Int64)?.view::<i64>()?[[0]], 13879);
    /// # Ok::<(), arrayd_client::Error>(())
    /// ```
    pub fn reinterpret(&self, dtype: DType) -> Result<Self> {
        if self.dtype.inner().storage() != dtype.inner().storage() {
            let message =
                format!("{} cannot be read as {dtype}; only times and int64 can trade places", self.dtype);
            return Err(Error::new(ErrorCode::UnsupportedDtype, message));
        }
        Ok(Self { dtype, ..self.clone() })
    }

    /// The elements as an ndarray view, without a copy. Fails unless `T` is the tensor's dtype.
    pub fn view<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        if T::DTYPE != self.dtype {
            let message = format!("the tensor is {}, not {}", self.dtype, T::DTYPE);
            return Err(Error::new(ErrorCode::UnsupportedDtype, message));
        }
        let invalid = |fault: String| Error::new(ErrorCode::InvalidArgument, fault);
        let elements = match &self.bytes[..] {
            [] => &[],
            bytes => bytemuck::checked::try_cast_slice(bytes)
                .map_err(|_| invalid(format!("the tensor holds bytes that are no {}", self.dtype)))?,
        };
        ArrayViewD::from_shape(&self.shape[..], elements).map_err(|fault| invalid(fault.to_string()))
    }

    /// A copy of the elements as an ndarray. Fails unless `T` is the tensor's dtype.
    pub fn to_array<T: Element>(&self) -> Result<ArrayD<T>> {
        self.view().map(|view| view.to_owned())
    }

    /// The caller has filled `buffer` with exactly the elements.
    pub(crate) fn from_buffer(dtype: DType, shape: Vec<usize>, buffer: BufferMut) -> Self {
        Self::from_aligned(dtype, shape, buffer.freeze().into_bytes())
    }

    /// `bytes` must be exactly the elements, aligned for `dtype`.
    pub(crate) fn from_aligned(dtype: DType, shape: Vec<usize>, bytes: Bytes) -> Self {
        Self { dtype, shape, bytes }
    }

    pub(crate) fn into_bytes(self) -> Bytes {
        self.bytes
    }
}

/// Takes the array's memory over if it is in C order, and otherwise copies the elements.
impl<T: Element, D: Dimension> From<Array<T, D>> for Tensor {
    fn from(array: Array<T, D>) -> Self {
        let (shape, len) = (array.shape().to_vec(), array.len());
        let array = if array.is_standard_layout() { array } else { array.as_standard_layout().into_owned() };
        let (elements, first) = array.into_raw_vec_and_offset();
        let (first, size) = (first.unwrap_or(0), T::DTYPE.size());
        let bytes = Bytes::from_owner(Elements(elements)).slice(first * size..(first + len) * size);
        Self { dtype: T::DTYPE, shape, bytes }
    }
}

/// Copies the elements, whatever their layout.
impl<T: Element, D: Dimension> From<ArrayView<'_, T, D>> for Tensor {
    fn from(view: ArrayView<'_, T, D>) -> Self {
        view.as_standard_layout().into_owned().into()
    }
}

/// Copies the elements, whatever their layout.
impl<T: Element, S: Data<Elem = T>, D: Dimension> From<&ArrayBase<S, D>> for Tensor {
    fn from(array: &ArrayBase<S, D>) -> Self {
        array.view().into()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tensor")
            .field("dtype", &self.dtype)
            .field("shape", &self.shape)
            .finish_non_exhaustive()
    }
}

/// Lends a vector's elements as bytes.
struct Elements<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for Elements<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}
