//! Tensors to and from arrow-rs arrays in memory, by the same rules as the Arrow format.

use std::sync::Arc;

use arrayd_tensor::{Allocator, DType, Kind, Result, bail, byte_size};
use arrow_array::{ArrayRef, BooleanArray, FixedSizeListArray, RecordBatch, make_array};
use arrow_buffer::BooleanBuffer;
use arrow_data::ArrayData;
use arrow_schema::Field;
use bytes::Bytes;

use super::damaged;
use super::schema::{TensorColumn, value_type};
use super::table::{Table, number_bytes};
use super::times::EncodedTimes;
use crate::Header;

/// The tensor that `batch` holds, and its elements in C order, aligned for their dtype.
///
/// They share the memory of a sole column of numbers that has no nulls and no permutation.
pub fn from_record_batch(batch: &RecordBatch, memory: &Allocator) -> Result<(Header, Bytes)> {
    let mut table = Table::new(batch.schema_ref(), Some(0), None, memory)?;
    let dtype = table.columns.common.dtype;
    let name = table.columns.data[0].name.clone();
    let arrays = batch.columns().iter().zip(&table.columns.fields).filter(|(_, field)| !field.is_index);
    let arrays: Vec<_> = arrays.map(|(array, _)| array).collect();
    for (column, array) in arrays.iter().enumerate() {
        let (_, values) = table.unnest(column, array)?;
        let is_numbers = dtype != DType::Bool && !dtype.is_time() && *values.data_type() == value_type(dtype);
        if arrays.len() == 1 && is_numbers && values.null_count() == 0 {
            let bytes = number_bytes(&values, dtype.real());
            let layout = table.layout(batch.num_rows(), true)?;
            if layout.is_dense() && bytes.as_ptr().addr().is_multiple_of(dtype.real().size()) {
                return Ok((Header { name, dtype, shape: layout.shape }, bytes.into()));
            }
        }
        table.reserve(batch.num_rows(), memory)?;
        table.write_array(column, 0, &values)?;
    }
    table.rows = batch.num_rows();
    let tensor = table.finish(true)?.into_whole()?;
    let header = Header { name, dtype, shape: tensor.shape().into() };
    if let Some(bytes) = tensor.dense_bytes() {
        return Ok((header, bytes));
    }
    let mut dense = memory.alloc(tensor.size() * dtype.size())?;
    dense
        .chunks_exact_mut(dtype.size())
        .zip(tensor.elements())
        .for_each(|(out, element)| out.copy_from_slice(element));
    Ok((header, dense.freeze().into_bytes()))
}

/// The column that an [`Encoder`](crate::Encoder) would write for a tensor with these `elements`.
pub fn to_column(header: &Header, elements: Bytes) -> Result<(Field, ArrayRef)> {
    byte_size(header.dtype, &header.shape)?;
    let TensorColumn { field, rows, lists } = TensorColumn::of(header, false);
    Ok((field, nest(header.dtype, rows, &lists, elements)?))
}

/// An array of `elements` with one level of fixed-size lists for each axis of `shape` after the first.
pub fn to_lists(dtype: DType, shape: &[usize], elements: Bytes) -> Result<ArrayRef> {
    byte_size(dtype, shape)?;
    let parts = (dtype.kind() == Kind::Complex).then_some(2);
    let lists: Vec<_> = shape.iter().skip(1).copied().chain(parts).collect();
    nest(dtype, shape.first().copied().unwrap_or(1), &lists, elements)
}

/// `rows` fixed-size lists, nested with the lengths in `lists`. Numbers share the memory of `elements`.
fn nest(dtype: DType, rows: usize, lists: &[usize], elements: Bytes) -> Result<ArrayRef> {
    if let Some((&len, inner)) = lists.split_first() {
        let Ok(size) = i32::try_from(len) else {
            bail!(TooLarge, "an axis of {len} is too long for a fixed-size list of Arrow")
        };
        let items = nest(dtype, rows * len, inner, elements)?;
        let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        let array = FixedSizeListArray::try_new_with_length(field, size, items, None, rows);
        return Ok(Arc::new(array.map_err(damaged)?));
    }
    if dtype == DType::Bool {
        return Ok(Arc::new(BooleanArray::from(BooleanBuffer::collect_bool(rows, |at| elements[at] != 0))));
    }
    let data = ArrayData::builder(value_type(dtype)).len(rows).align_buffers(true);
    let data = if dtype.is_time() {
        let EncodedTimes { validity, values, .. } = EncodedTimes::new(dtype, &elements, &Allocator::heap())?;
        data.null_bit_buffer(Some(validity.into())).add_buffer(values.into())
    } else {
        data.add_buffer(elements.into())
    };
    Ok(make_array(data.build().map_err(damaged)?))
}
