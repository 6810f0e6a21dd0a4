//! Arrays keep their values on the way from ndarray to the server and back.

use std::fmt::Debug;

use arrayd_client::half::{bf16, f16};
use arrayd_client::ndarray::{Array, Array2, Array3, ShapeBuilder, arr0, array, s};
use arrayd_client::num_complex::Complex;
use arrayd_client::{Client, DType, Element, ErrorCode, Request, Tensor};

use crate::server::Server;

/// The server must agree on what `T`'s bytes mean, in both directions.
async fn check_dtype<T: Element + PartialEq + Debug>(client: &Client, name: &str, from: fn(u8) -> T) {
    let local = array![[0, 1, 1], [1, 0, 1]].mapv(from);
    let made = Request::expr("array([[0, 1, 1], [1, 0, 1]], dtype)").value("dtype", name);
    assert_eq!(client.eval(made).await.unwrap().to_array::<T>().unwrap(), local.clone().into_dyn(), "{name}");

    let read = client.eval(Request::expr("x.T == 1").input("x", &local)).await.unwrap();
    assert_eq!(read.view::<bool>().unwrap(), local.t().mapv(|value| value == from(1)).into_dyn(), "{name}");

    let empty = client.eval(Request::expr("x.T").input("x", local.slice(s![..0, ..]))).await.unwrap();
    assert_eq!(empty.view::<T>().unwrap().shape(), [3, 0], "{name}");

    let sole = client.eval(Request::expr("x").input("x", arr0(from(1)))).await.unwrap();
    assert_eq!(sole.view::<T>().unwrap(), arr0(from(1)).into_dyn(), "{name}");
}

#[tokio::test]
async fn every_dtype_converts_both_ways() {
    let (_server, client) = Server::start(&[]).await;
    check_dtype(&client, "bool", |n| n != 0).await;
    check_dtype(&client, "int8", |n| n as i8).await;
    check_dtype(&client, "int16", i16::from).await;
    check_dtype(&client, "int32", i32::from).await;
    check_dtype(&client, "int64", i64::from).await;
    check_dtype(&client, "uint8", u8::from).await;
    check_dtype(&client, "uint16", u16::from).await;
    check_dtype(&client, "uint32", u32::from).await;
    check_dtype(&client, "uint64", u64::from).await;
    check_dtype(&client, "float16", f16::from).await;
    check_dtype(&client, "bfloat16", bf16::from).await;
    check_dtype(&client, "float32", f32::from).await;
    check_dtype(&client, "float64", f64::from).await;
    check_dtype(&client, "complex64", |n| Complex::from(f32::from(n))).await;
    check_dtype(&client, "complex128", |n| Complex::from(f64::from(n))).await;
}

#[tokio::test]
async fn every_layout_arrives_in_its_logical_order() {
    let (_server, client) = Server::start(&[]).await;
    let cube = Array::from_iter(0..60i32).into_shape_with_order((3, 4, 5)).unwrap();
    let row = array![7, 8, 9];
    let views = [
        cube.view().permuted_axes([2, 0, 1]),
        cube.slice(s![..;-1, 1..;2, ..;-2]),
        cube.slice(s![1..2, .., ..]),
        row.broadcast((2, 2, 3)).unwrap(),
    ];
    let owned = [
        Array3::from_shape_vec((3, 4, 5).f(), (0..60).collect()).unwrap(),
        cube.clone().slice_move(s![1..2, .., ..]),
        cube.clone().slice_move(s![.., ..;-1, 2..]),
        cube.clone().slice_move(s![3.., .., ..]),
    ];
    let cases = views.map(|view| (view.to_owned(), Tensor::from(view))).into_iter();
    for (expected, tensor) in cases.chain(owned.map(|array| (array.clone(), array.into()))) {
        let flat = client.eval(Request::expr("x.ravel()").input("x", tensor)).await.unwrap();
        assert!(flat.view::<i32>().unwrap().iter().eq(&expected), "{expected}");
    }
}

#[test]
fn an_owned_array_is_not_copied() {
    let array = Array2::<f64>::ones((4, 4));
    let address = array.as_ptr();
    assert_eq!(Tensor::from(array).view::<f64>().unwrap().as_ptr(), address);
}

#[test]
fn bytes_are_checked_and_need_no_alignment() {
    let bytes = [[0].as_slice(), &1.5f64.to_le_bytes()].concat();
    let tensor = Tensor::from_bytes(DType::Float64, &[1], &bytes[1..]).unwrap();
    assert_eq!(tensor.view::<f64>().unwrap()[[0]], 1.5);
    assert_eq!(tensor.view::<i64>().unwrap_err().code(), ErrorCode::UnsupportedDtype);

    let code = |dtype, shape: &[usize]| Tensor::from_bytes(dtype, shape, &[2]).unwrap_err().code();
    assert_eq!(code(DType::Int16, &[1]), ErrorCode::InvalidArgument);
    assert_eq!(code(DType::Int8, &[usize::MAX, 2]), ErrorCode::TooLarge);
    assert!(Tensor::from_bytes(DType::Bool, &[1], &[2]).unwrap().view::<bool>().is_err());
}
