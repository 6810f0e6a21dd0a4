//! Cuts the body of a call into its messages, and inflates and decodes each.
//!
//! A stream of requests may idle for hours, so each message is an upload of its own, with its own deadline.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use arrayd_tensor::{ByteCount, Result, bail, error};
use axum::body::{Body, HttpBody};
use bytes::Bytes;
use hyper::Request;
use hyper::body::{Frame, SizeHint};
use hyper::http::request::Parts;
use parking_lot::Mutex;
use prost::Message;

use crate::incoming::Incoming;
use crate::inference::compression::{Coding, Inflated};
use crate::inference::model::Call;
use crate::tasks::bulk;

/// A message opens with a flag and its length.
const PREFIX: usize = 5;

/// The most fields in a message, nested ones included. A packed run of elements is one.
const MAX_FIELDS: usize = 1 << 16;

/// The messages that a client sends.
pub struct Messages {
    head: Parts,
    source: Arc<Mutex<Source>>,
    coding: Option<Coding>,
}

/// A body, and the part of a frame that has been taken from it and not used.
struct Source {
    body: Body,
    unread: Bytes,
}

impl Messages {
    /// The messages of `request`, of which those that say so are compressed in `coding`.
    pub fn new(request: Request<Body>, coding: Option<Coding>) -> Self {
        let (head, body) = request.into_parts();
        Self { head, source: Arc::new(Mutex::new(Source { body, unread: Bytes::new() })), coding }
    }

    /// The call's headers and extensions.
    pub fn head(&self) -> &Parts {
        &self.head
    }

    /// Waits without limit for the first byte of another message. Returns false after a clean end.
    pub async fn has_more(&self) -> Result<bool> {
        let filled = std::future::poll_fn(|context| self.source.lock().poll_fill(context)).await;
        filled.map_err(|cause| error!(InvalidArgument, "the call was cut short: {cause}"))
    }

    /// The only message of a call that is no stream.
    pub async fn only<M: Message + Default>(&mut self, limit: usize, call: &Call) -> Result<M> {
        let message = self.next(limit, call).await?;
        match tokio::time::timeout(call.engine.stall(), self.has_more()).await {
            Ok(Ok(false)) => Ok(message),
            Ok(Err(error)) => Err(error),
            Ok(Ok(true)) | Err(_) => bail!(InvalidArgument, "this call must end after its one message"),
        }
    }

    /// The next message, which must arrive by the deadline of `call` and inflate to at most `limit` bytes.
    pub async fn next<M: Message + Default>(&mut self, limit: usize, call: &Call) -> Result<M> {
        let prefix = self.read(PREFIX, None, PREFIX, call).await?;
        let [flag, a, b, c, d] = prefix[..] else { bail!(Internal, "a prefix has five bytes") };
        let coding = match (flag, self.coding) {
            (0, _) => None,
            (1, Some(coding)) => Some(coding),
            _ => bail!(InvalidArgument, "a message is compressed, but the call has no grpc-encoding"),
        };
        let bytes = self.read(u32::from_be_bytes([a, b, c, d]) as usize, coding, limit, call).await?;
        bulk(bytes.len() / 4, || arrayd_proto::decode(bytes, MAX_FIELDS))
    }

    /// What the next `len` bytes hold in `coding`.
    async fn read(&mut self, len: usize, coding: Option<Coding>, limit: usize, call: &Call) -> Result<Bytes> {
        if let mut source = self.source.lock()
            && coding.is_none()
            && len <= source.unread.len().min(limit)
        {
            return Ok(source.unread.split_to(len));
        }
        let (engine, memory) = (&call.engine, call.engine.memory());
        let part = Body::new(Part { source: self.source.clone(), left: len });
        let mut incoming =
            Incoming::new(&self.head, part, engine, engine.deadline(call.received, call.timeout));
        let too_large = || error!(TooLarge, "a message is past the limit of {}", ByteCount(limit));
        if len > limit {
            return Err(too_large());
        }
        if coding.is_some() {
            let bytes = Inflated::new(incoming, coding, memory)?.collect(limit + 1, memory).await?;
            return if bytes.len() > limit { Err(too_large()) } else { Ok(bytes) };
        }
        incoming.hold().await?;
        let mut whole = memory.alloc(len)?;
        // A part gives exactly `len` bytes, or fails.
        let mut filled = 0;
        while let Some(piece) = incoming.next().await? {
            whole[filled..][..piece.len()].copy_from_slice(&piece);
            filled += piece.len();
        }
        Ok(whole.freeze().into_bytes())
    }
}

impl Source {
    /// Waits for unread bytes, and says whether there are any.
    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<Result<bool, axum::Error>> {
        while self.unread.is_empty() {
            let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)) else {
                return Poll::Ready(Ok(false));
            };
            self.unread = frame?.into_data().unwrap_or_default();
        }
        Poll::Ready(Ok(true))
    }
}

/// The next bytes of a body, as a body of their own.
struct Part {
    source: Arc<Mutex<Source>>,
    left: usize,
}

impl HttpBody for Part {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if self.left == 0 {
            return Poll::Ready(None);
        }
        let Self { source, left } = &mut *self;
        let mut source = source.lock();
        if !ready!(source.poll_fill(context))? {
            return Poll::Ready(Some(Err(axum::Error::new("the call ended before its message did"))));
        }
        let len = source.unread.len().min(*left);
        *left -= len;
        Poll::Ready(Some(Ok(Frame::data(source.unread.split_to(len)))))
    }

    fn is_end_stream(&self) -> bool {
        self.left == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left as u64)
    }
}
