//! The bodies of a request and its reply, counted as they pass.

use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use arrayd_tensor::Code;
use axum::body::Body;
use axum::response::Response;
use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::HeaderMap;
use hyper::body::{Body as HttpBody, Frame, Incoming, SizeHint};
use hyper::header::CONTENT_LENGTH;

use super::record::{Record, failure};
use crate::connections::Transfer;
use crate::grpc;

/// A reply of up to this many bytes ends without waiting for them to be written.
const SMALL: u64 = 64 << 10;

/// The body of a request.
pub struct Inbound {
    /// The bytes.
    pub body: Incoming,
    /// Where they are counted.
    pub transfer: Arc<Transfer>,
}

impl HttpBody for Inbound {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let polled = Pin::new(&mut self.body).poll_frame(context);
        self.transfer.set_awaits_upload(polled.is_pending());
        if let Poll::Ready(Some(Ok(frame))) = &polled {
            self.transfer.receive(frame.data_ref().map_or(0, Bytes::len));
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// The body of a reply.
///
/// Once hyper has seen the end of an HTTP/2 stream, nothing can reset that stream and free the bytes
/// that it has yet to write. So the end of a large reply is held back until they have left.
pub struct Outbound {
    /// `None` once only the trailers are left.
    body: Option<Body>,
    trailers: Option<HeaderMap>,
    /// The reply's `Content-Length`. hyper stops polling a body once it has that many bytes, so the end must
    /// be recognised by counting.
    declared: Option<u64>,
    /// Wakes a body that is waiting, such as a stream of changes, when its token is revoked.
    revoked: Option<BoxFuture<'static, arrayd_tensor::Error>>,
    record: Arc<Record>,
}

impl Outbound {
    /// `response`, which closes `record` when it has been sent or given up.
    pub fn wrap(response: Response, record: Record) -> Response<Self> {
        let declared =
            response.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        if response.body().is_end_stream() {
            record.end(None);
        }
        response.map(|body| Self {
            body: Some(body),
            trailers: None,
            declared,
            revoked: None,
            record: Arc::new(record),
        })
    }

    fn transfer(&self) -> &Transfer {
        &self.record.guard.transfer
    }

    /// Polls the body for the request's token, and ends it once that is revoked.
    fn poll_body(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        // A short reply that is ready still goes out. It may acknowledge a change, or be the refusal itself.
        let is_prompt = self.revoked.is_none() && self.transfer().queued() <= SMALL;
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let mut poll = || Pin::new(&mut *body).poll_frame(context);
        let Some(token) = self.record.token() else { return poll() };
        let reason = match token.revocation.reason().filter(|_| !is_prompt) {
            Some(reason) => reason,
            None => match token.tenant.run(poll) {
                Poll::Pending => {
                    let revoked = self.revoked.get_or_insert_with(|| token.revocation.clone().wait().boxed());
                    ready!(revoked.poll_unpin(context))
                }
                frame => return frame,
            },
        };
        if !self.record.is_call() {
            return Poll::Ready(Some(Err(axum::Error::new(reason))));
        }
        let mut trailers = HeaderMap::new();
        let written = grpc::status(reason).add_header(&mut trailers).map_err(axum::Error::new);
        Poll::Ready(Some(written.map(|()| Frame::trailers(trailers))))
    }

    fn piece(&self, bytes: Bytes) -> Piece {
        self.transfer().queue(bytes.len());
        if self.declared == Some(self.transfer().queued()) || self.is_exhausted() {
            self.record.end(None);
        }
        Piece { bytes, record: self.record.clone() }
    }

    fn is_exhausted(&self) -> bool {
        self.trailers.is_none() && self.body.as_ref().is_none_or(Body::is_end_stream)
    }
}

impl HttpBody for Outbound {
    type Data = Piece;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Piece>, axum::Error>>> {
        if self.body.is_some() {
            let frame = ready!(self.poll_body(context)).transpose();
            let frame = frame.inspect_err(|cause| self.record.end(Some(code_of(cause))))?;
            self.trailers = match frame.map(Frame::into_data) {
                Some(Ok(bytes)) => return Poll::Ready(Some(Ok(Frame::data(self.piece(bytes))))),
                Some(Err(frame)) => frame.into_trailers().ok(),
                None => None,
            };
            self.record.end(self.trailers.as_ref().and_then(failure));
            self.body = None;
        }
        if self.transfer().queued() > SMALL {
            ready!(self.transfer().poll_flushed(context));
        }
        Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.is_exhausted() && self.transfer().queued() <= SMALL
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}

fn code_of(failure: &axum::Error) -> Code {
    let mut causes = std::iter::successors(failure.source(), |&cause| cause.source());
    causes.find_map(|cause| cause.downcast_ref()).map_or(Code::Internal, arrayd_tensor::Error::code)
}

/// Bytes of a reply. hyper advances them as it writes, which shows how far even a slow reader has got.
pub struct Piece {
    bytes: Bytes,
    record: Arc<Record>,
}

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.record.guard.transfer.send(count);
    }
}
