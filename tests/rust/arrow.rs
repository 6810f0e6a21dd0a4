//! Tensors convert to and from arrow-rs arrays, and share their numbers where the layout allows.

use std::sync::Arc;

use arrayd_client::arrow_array::cast::AsArray;
use arrayd_client::arrow_array::types::{Float32Type, Int32Type};
use arrayd_client::arrow_array::{
    Array, ArrayRef, BooleanArray, DictionaryArray, FixedSizeListArray, Float32Array, Int8Array, Int16Array,
    Int32Array, ListArray, RecordBatch, StringArray,
};
use arrayd_client::arrow_schema::{DataType, Field};
use arrayd_client::ndarray::{self, array};
use arrayd_client::{DType, ErrorCode, Request, Tensor};

use crate::server::Server;

fn lists(rows: &[&[i32]]) -> ListArray {
    ListArray::from_iter_primitive::<Int32Type, _, _>(
        rows.iter().map(|row| Some(row.iter().copied().map(Some))),
    )
}

fn fixed(values: ArrayRef, len: i32) -> FixedSizeListArray {
    FixedSizeListArray::new(Field::new_list_field(values.data_type().clone(), true).into(), len, values, None)
}

fn tensor_field(array: &dyn Array, parameters: &str) -> Field {
    let metadata =
        [("ARROW:extension:name", "arrow.fixed_shape_tensor"), ("ARROW:extension:metadata", parameters)];
    Field::new("x", array.data_type().clone(), true).with_metadata(metadata)
}

#[test]
fn every_dtype_and_shape_survives_a_record_batch() {
    let dtypes = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 \
                  complex64 complex128";
    let shapes: [&[usize]; 7] = [&[], &[0], &[11], &[0, 3], &[2, 0], &[2, 0, 3], &[3, 5, 2]];
    for dtype in dtypes.split(' ').map(|name| name.parse::<DType>().unwrap()) {
        for shape in shapes {
            let len = shape.iter().product::<usize>() * dtype.size();
            let modulus = if dtype == DType::Bool { 2 } else { 251 };
            let bytes: Vec<u8> = (0..len).map(|at| (at * at / 3 % modulus) as u8).collect();
            let tensor = Tensor::from_bytes(dtype, shape, &bytes).unwrap();
            let batch = tensor.to_record_batch("x").unwrap();
            batch.column(0).to_data().validate_full().unwrap();
            let back = Tensor::from_record_batch(&batch).unwrap();
            assert_eq!((back.dtype(), back.shape(), back.as_bytes()), (dtype, shape, &bytes[..]));
            if dtype != DType::Bool && len > 0 {
                assert_eq!(back.as_bytes().as_ptr(), tensor.as_bytes().as_ptr(), "{dtype} {shape:?}");
            }
        }
    }
}

#[test]
fn a_tensor_becomes_nested_lists_or_a_tensor_column() {
    let tensor = Tensor::from(ndarray::Array::from_iter(0..12).into_shape_with_order((2, 3, 2)).unwrap());
    let values: ArrayRef = Arc::new(Int32Array::from_iter_values(0..12));
    let nested = fixed(Arc::new(fixed(values.clone(), 2)), 3);
    assert_eq!(tensor.to_arrow().unwrap().as_fixed_size_list(), &nested);

    let (field, column) = tensor.to_arrow_column("cube").unwrap();
    assert_eq!(field.name(), "cube");
    assert_eq!(field.extension_type_name(), Some("arrow.fixed_shape_tensor"));
    assert_eq!(field.extension_type_metadata(), Some(r#"{"shape":[3,2]}"#));
    assert_eq!(column.as_fixed_size_list(), &fixed(values, 6));

    let flags = Tensor::from(array![true, false, true]).to_arrow().unwrap();
    assert_eq!(flags.as_boolean(), &BooleanArray::from(vec![true, false, true]));
    let too_wide = Tensor::from_bytes(DType::UInt8, &[0, 1 << 31], &[]).unwrap();
    assert_eq!(too_wide.to_arrow().unwrap_err().code(), ErrorCode::TooLarge);
}

#[test]
fn a_slice_is_read_in_place() {
    let variable = lists(&[&[9], &[1, 2], &[3, 4], &[]]);
    let address = variable.values().as_primitive::<Int32Type>().values()[1..].as_ptr();
    let tensor = Tensor::from_arrow(&variable.slice(1, 2)).unwrap();
    assert_eq!(tensor.view::<i32>().unwrap(), array![[1, 2], [3, 4]].into_dyn());
    assert_eq!(tensor.view::<i32>().unwrap().as_ptr(), address);

    let pairs = fixed(Arc::new(Int16Array::from(vec![None, Some(1), Some(2), Some(3)])), 2);
    let tensor = Tensor::from_arrow(&pairs.slice(1, 1)).unwrap();
    assert_eq!(tensor.view::<i16>().unwrap(), array![[2, 3]].into_dyn());

    let flags = BooleanArray::from_iter((0..20).map(|at| Some(at % 3 == 0)));
    let tensor = Tensor::from_arrow(&flags.slice(5, 5)).unwrap();
    assert_eq!(tensor.view::<bool>().unwrap(), array![false, true, false, false, true].into_dyn());
}

#[test]
fn a_permutation_gives_the_logical_order() {
    let column = fixed(Arc::new(Int32Array::from_iter_values(0..48)), 24);
    let field = tensor_field(&column, r#"{"shape": [2, 3, 4], "permutation": [2, 0, 1]}"#);
    let stored = ndarray::Array::from_iter(0..48).into_shape_with_order((2, 2, 3, 4)).unwrap();
    let tensor = Tensor::from_arrow_column(&field, &column).unwrap();
    assert_eq!(tensor.view::<i32>().unwrap(), stored.permuted_axes([0, 3, 1, 2]).into_dyn());
}

#[test]
fn what_is_no_tensor_is_refused_with_its_cause() {
    let numbers = fixed(Arc::new(Int32Array::from_iter_values(0..6)), 6);
    let other_type = Field::new("x", DataType::Float32, true);
    let wrong_shape = tensor_field(&numbers, r#"{"shape": [2, 2]}"#);
    for (result, code, words) in [
        (Tensor::from_arrow(&StringArray::from(vec!["a"])), ErrorCode::UnsupportedDtype, "string"),
        (Tensor::from_arrow(&lists(&[&[1, 2], &[3]])), ErrorCode::InvalidArgument, "row 1 is a list of 1"),
        (
            Tensor::from_arrow(&Int8Array::from(vec![Some(1), None])),
            ErrorCode::InvalidArgument,
            "row 1 is null",
        ),
        (Tensor::from_arrow_column(&other_type, &numbers), ErrorCode::InvalidArgument, "Float32"),
        (Tensor::from_arrow_column(&wrong_shape, &numbers), ErrorCode::InvalidArgument, "(2, 2)"),
    ] {
        let error = result.unwrap_err();
        assert!(error.code() == code && error.to_string().contains(words), "{words}: {error}");
    }
}

#[tokio::test]
async fn a_table_goes_to_the_server_and_a_column_comes_back() {
    let (_server, client) = Server::start(&[]).await;
    let categories =
        DictionaryArray::new(Int8Array::from(vec![1, 0, 1]), Arc::new(Int16Array::from(vec![10, 20])));
    let readings = Float32Array::from(vec![Some(0.5), None, Some(2.5)]);
    let columns: [(_, ArrayRef); 2] = [("category", Arc::new(categories)), ("reading", Arc::new(readings))];
    let table = Tensor::from_record_batch(&RecordBatch::try_from_iter(columns).unwrap()).unwrap();
    assert_eq!((table.dtype(), table.shape()), (DType::Float32, &[3, 2][..]));

    let sums = client.eval(Request::expr("nansum(x, axis=1)").input("x", table)).await.unwrap();
    assert_eq!(sums.to_arrow().unwrap().as_primitive::<Float32Type>().values(), &[20.5, 10.0, 22.5]);
}
