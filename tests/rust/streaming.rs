//! Transfers of many messages, and those that break off.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use arrayd_client::ndarray::{Array1, arr0};
use arrayd_client::{DType, ErrorCode, Request, Upload};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadBuf};

use crate::server::Server;

const MIB: usize = 1 << 20;

/// A reader whose disk has failed.
struct Failing;

impl AsyncRead for Failing {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, _: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Err(io::Error::other("the disk is on fire")))
    }
}

fn ones(len: usize) -> impl AsyncRead + Send + 'static {
    tokio::io::repeat(1).take(len as u64)
}

#[tokio::test]
async fn tensors_larger_than_any_message_go_up_and_come_back() {
    let (_server, client) = Server::start(&[]).await;
    let len = 20 * MIB + 3;
    let ramp = Array1::from_iter(0..len as u32);
    let request = Request::expr("x + y + z")
        .input("x", &ramp)
        .input("y", Upload::raw(DType::UInt8, &[len], ones(len)))
        .input("z", arr0(2u8));
    assert!(client.eval(request).await.unwrap().view::<u32>().unwrap().iter().copied().eq(3..len as u32 + 3));
}

#[tokio::test]
async fn a_result_larger_than_the_servers_memory_streams() {
    let (_server, client) = Server::start(&["--memory", "64MiB"]).await;
    let mut download = client.stream(Request::expr("full(n, 7, uint8)").value("n", 256 * MIB)).await.unwrap();
    assert_eq!(download.next_output().await.unwrap().unwrap().shape, [256 * MIB]);
    let (sevens, mut len) = (vec![7; 4 * MIB], 0);
    while let Some(bytes) = download.next_chunk().await.unwrap() {
        assert!(bytes == sevens[..bytes.len()]);
        len += bytes.len();
    }
    assert_eq!((len, download.next_output().await.unwrap()), (256 * MIB, None));
}

#[tokio::test]
async fn an_output_can_be_skipped() {
    let (_server, client) = Server::start(&[]).await;
    let mut download = client.stream(Request::expr("arange(10**6), uint8([4, 2])")).await.unwrap();
    download.next_output().await.unwrap();
    download.next_chunk().await.unwrap();
    assert_eq!(download.next_output().await.unwrap().unwrap().name, "result.1");
    assert_eq!(download.next_chunk().await.unwrap().unwrap()[..], [4, 2]);
    assert_eq!(download.finish().await.unwrap().device, "cpu");
}

#[tokio::test]
async fn downloads_that_nobody_reads_stall_no_other_call() {
    let (_server, client) = Server::start(&[]).await;
    let mut unread = Vec::new();
    for _ in 0..4 {
        unread.push(client.stream(Request::expr("zeros(10**9)")).await.unwrap());
    }
    assert_eq!(client.eval(Request::expr("zeros(10**7)")).await.unwrap().shape(), [10_000_000]);
}

#[tokio::test]
async fn a_download_that_breaks_off_is_an_error() {
    let (server, client) = Server::start(&[]).await;
    let download = client.stream(Request::expr("zeros(10**9)")).await.unwrap();
    drop(server);
    assert_eq!(download.finish().await.unwrap_err().code(), ErrorCode::Unavailable);
}

#[tokio::test]
async fn a_reader_that_fails_stores_nothing_even_after_its_last_byte() {
    let (_server, client) = Server::start(&[]).await;
    let upload = || Upload::raw(DType::UInt8, &[32 * MIB], ones(32 * MIB).chain(Failing));
    let put = client.put("a", upload()).await.unwrap_err();
    let run = client.run(Request::expr("save('b', x)").input("x", upload())).await.unwrap_err();
    for error in [put, run] {
        assert_eq!(error.code(), ErrorCode::Io);
        assert!(error.to_string().contains("the disk is on fire"), "{error}");
    }
    client.put("after", Upload::raw(DType::UInt8, &[32 * MIB], ones(32 * MIB))).await.unwrap();
    assert!(client.list("").await.unwrap().iter().map(|array| &array.name).eq(["after"]));
}

#[tokio::test]
async fn dropping_an_upload_lets_go_of_its_reader_and_stores_nothing() {
    let (_server, client) = Server::start(&[]).await;
    let (mut writer, reader) = tokio::io::duplex(MIB);
    let bytes = vec![0; 8 * MIB];
    tokio::select! {
        stored = client.put("a", Upload::raw(DType::UInt8, &[bytes.len()], reader)) => panic!("{stored:?}"),
        written = writer.write_all(&bytes) => written.unwrap(),
    }
    assert_eq!(writer.read(&mut [0]).await.unwrap(), 0);
    assert_eq!(client.list("").await.unwrap(), []);
}

#[tokio::test]
async fn a_refusal_reaches_a_client_that_is_still_uploading() {
    let (_server, client) = Server::start(&["--memory", "64MiB"]).await;
    let upload = || Upload::raw(DType::UInt8, &[1024 * MIB], ones(1024 * MIB));
    assert_eq!(client.put("../a", upload()).await.unwrap_err().code(), ErrorCode::InvalidArgument);
    assert_eq!(
        client.run(Request::expr("x").input("x", upload())).await.unwrap_err().code(),
        ErrorCode::TooLarge
    );

    let short = Upload::raw(DType::UInt8, &[10], ones(9));
    assert_eq!(client.put("a", short).await.unwrap_err().code(), ErrorCode::InvalidArgument);
}
