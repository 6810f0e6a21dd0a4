//! Conversions between a [`Tensor`] and arrow-rs arrays.

use std::sync::Arc;

use arrayd_formats::{Header, arrays};
use arrayd_tensor::Allocator;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{ArrowError, Field, Schema};

use crate::{DType, Error, ErrorCode, Result, Tensor};

/// Arrow arrays are read by the rules that the server applies to an Arrow upload. Numbers are shared and not
/// copied, in both directions, unless they come from several columns, nulls, a dictionary or a permutation.
/// Booleans are copied, since Arrow packs them into bits, and so are times, since it has null for NaT.
///
/// ```
/// use arrayd_client::Tensor;
/// use arrayd_client::arrow_array::{Float64Array, RecordBatch};
/// use arrayd_client::ndarray::array;
///
/// let column = Tensor::from_arrow(&Float64Array::from(vec![Some(1.5), None]))?;
/// assert!(column.view::<f64>()?[[1]].is_nan());
///
/// let batch: RecordBatch = Tensor::from(array![[1, 2, 3], [4, 5, 6]]).to_record_batch("x")?;
/// assert_eq!(batch.num_rows(), 2);
/// assert_eq!(Tensor::from_record_batch(&batch)?.shape(), [2, 3]);
/// # Ok::<(), arrayd_client::Error>(())
/// ```
impl Tensor {
    /// Reads an array of numbers, booleans or times, with one more axis for each level of lists around them.
    pub fn from_arrow(array: &dyn Array) -> Result<Self> {
        Self::from_arrow_column(&Field::new("", array.data_type().clone(), true), array)
    }

    /// Like [`from_arrow`](Self::from_arrow), and applies the metadata of `field`: the shape and the permutation
    /// of an `arrow.fixed_shape_tensor`, `arrayd:shape` and `arrayd:dtype`.
    pub fn from_arrow_column(field: &Field, array: &dyn Array) -> Result<Self> {
        Self::from_record_batch(&batch_of(field.clone(), array.slice(0, array.len()))?)
    }

    /// Reads `n` rows of `c` columns as shape `(n, c)`, followed by the axes of their lists, in the dtype that
    /// holds them all. A sole column has no axis `c`, and a pandas index is left out.
    pub fn from_record_batch(batch: &RecordBatch) -> Result<Self> {
        let (header, bytes) = arrays::from_record_batch(batch, &Allocator::heap()).map_err(Error::inner)?;
        Ok(Self::from_aligned(DType::of(header.dtype), header.shape.to_vec(), bytes))
    }

    /// The elements, in one level of fixed-size lists for each axis after the first.
    ///
    /// A bare array cannot say that it is 0-d, or that its innermost pairs are complex numbers.
    /// [`to_arrow_column`](Self::to_arrow_column) says both.
    pub fn to_arrow(&self) -> Result<ArrayRef> {
        arrays::to_lists(self.dtype().inner(), self.shape(), self.clone().into_bytes()).map_err(Error::inner)
    }

    /// The column that the server would send for this tensor. With two or more axes, the array is a
    /// `FixedSizeListArray`, and the field marks it as an `arrow.fixed_shape_tensor`.
    pub fn to_arrow_column(&self, name: &str) -> Result<(Field, ArrayRef)> {
        let header = Header { name: name.into(), dtype: self.dtype().inner(), shape: self.shape().into() };
        arrays::to_column(&header, self.clone().into_bytes()).map_err(Error::inner)
    }

    /// A batch whose one column is [`to_arrow_column`](Self::to_arrow_column).
    pub fn to_record_batch(&self, name: &str) -> Result<RecordBatch> {
        let (field, array) = self.to_arrow_column(name)?;
        batch_of(field, array)
    }
}

fn batch_of(field: Field, array: ArrayRef) -> Result<RecordBatch> {
    let invalid = |cause: ArrowError| Error::new(ErrorCode::InvalidArgument, cause.to_string());
    RecordBatch::try_new(Arc::new(Schema::new(vec![field])), vec![array]).map_err(invalid)
}
