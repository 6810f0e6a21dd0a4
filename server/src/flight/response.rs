//! The response to a call: the bytes of its messages, and then its status.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use arrayd_memory::Memory;
use arrayd_tensor::{ByteCount, Cancel, Result, bail};
use axum::body::{Body, HttpBody};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use hyper::HeaderMap;
use hyper::body::Frame;
use hyper::header::CONTENT_TYPE;
use prost::Message;
use tonic::Status;

use crate::connections::Cutoff;
use crate::grpc::{UntilDeadline, status};

/// What goes before a message of `len` bytes.
pub fn prefix(len: usize) -> Result<[u8; 5]> {
    let Ok([a, b, c, d]) = u32::try_from(len).map(u32::to_be_bytes) else {
        bail!(TooLarge, "a message of {} is past gRPC's limit of 4 GiB", ByteCount(len))
    };
    Ok([0, a, b, c, d])
}

/// `message` with its prefix, charged until it has been sent.
pub fn framed(message: &impl Message, memory: &Memory) -> Result<Bytes> {
    let len = message.encoded_len();
    let prefix = prefix(len)?;
    let mut bytes = memory.alloc(prefix.len() + len)?;
    let (start, mut rest) = bytes.split_at_mut(prefix.len());
    start.copy_from_slice(&prefix);
    message.encode(&mut rest).expect("there is room for the message");
    Ok(bytes.freeze().into_bytes())
}

/// A response of one message.
pub fn single(message: &impl Message, memory: &Memory) -> Result<Response> {
    Ok(respond(stream::iter([Ok(framed(message, memory)?)]).boxed()))
}

/// A response whose `pieces` are made as the client takes them, until `cancel` expires.
pub fn streamed(pieces: impl Stream<Item = Result<Bytes>> + Send + 'static, cancel: Cancel) -> Response {
    let cutoff = Cutoff::after(cancel.deadline());
    let pieces = pieces.map_ok(move |bytes| cutoff.watch(bytes)).map_err(status);
    respond(UntilDeadline::new(pieces.boxed(), cancel).boxed())
}

fn respond(pieces: Pieces) -> Response {
    ([(CONTENT_TYPE, "application/grpc")], Body::new(WithStatus(Some(pieces)))).into_response()
}

type Pieces = BoxStream<'static, Result<Bytes, Status>>;

/// Pieces up to the first failure, and then the trailers.
struct WithStatus(Option<Pieces>);

impl HttpBody for WithStatus {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let Some(pieces) = &mut self.0 else { return Poll::Ready(None) };
        let status = match ready!(pieces.poll_next_unpin(context)) {
            Some(Ok(bytes)) => return Poll::Ready(Some(Ok(Frame::data(bytes)))),
            Some(Err(failure)) => failure,
            None => Status::ok(""),
        };
        self.0 = None;
        let mut trailers = HeaderMap::new();
        status.add_header(&mut trailers).expect("a status is escaped");
        Poll::Ready(Some(Ok(Frame::trailers(trailers))))
    }
}
