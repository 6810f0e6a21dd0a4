//! A request's body, read piece by piece within the request's deadline.

use std::time::Duration;

use arrayd_tensor::{Cancel, Result, error};
use axum::body::{Body, BodyDataStream, HttpBody};
use bytes::Bytes;
use futures_util::StreamExt;
use hyper::header::EXPECT;
use hyper::http::request::Parts;

/// How long the rest of a refused upload is read and thrown away.
const LINGER: Duration = Duration::from_secs(30);

/// The body of a request.
///
/// Leaving bytes unread resets the socket or the HTTP/2 stream, and a client that is still sending
/// may then never see why it was refused. So a dropped body is read to its end.
pub struct Incoming {
    /// `None` once the body has ended or broken.
    pieces: Option<BodyDataStream>,
    length: Option<usize>,
    cancel: Cancel,
    /// The client sends nothing until the body is first read.
    held_back: bool,
}

impl Incoming {
    /// The `body` that follows `head`, which must arrive before `cancel` expires.
    pub fn new(head: &Parts, body: Body, cancel: Cancel) -> Self {
        Self {
            length: body.size_hint().exact().and_then(|length| length.try_into().ok()),
            pieces: (!body.is_end_stream()).then(|| body.into_data_stream()),
            cancel,
            held_back: head.headers.contains_key(EXPECT),
        }
    }

    /// The length that the client declared.
    pub fn length(&self) -> Option<usize> {
        self.length
    }

    /// The next bytes, or `None` after a clean end.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let Some(pieces) = &mut self.pieces else { return Ok(None) };
        self.held_back = false;
        let piece = loop {
            self.cancel.check()?;
            let Some(deadline) = self.cancel.deadline() else { break pieces.next().await };
            if let Ok(piece) = tokio::time::timeout_at(deadline.into(), pieces.next()).await {
                break piece;
            }
        };
        if !matches!(piece, Some(Ok(_))) {
            self.pieces = None;
        }
        piece.transpose().map_err(|cause| error!(InvalidArgument, "the upload was cut short: {cause}"))
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        if let Some(mut pieces) = self.pieces.take().filter(|_| !self.held_back) {
            let discard = async move { while let Some(Ok(_)) = pieces.next().await {} };
            tokio::spawn(tokio::time::timeout(LINGER, discard));
        }
    }
}
