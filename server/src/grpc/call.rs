//! Watches a call's incoming bytes on their way to tonic: for the deadline, for the size of each
//! message, and for a clean end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayd_engine::Engine;
use arrayd_memory::Charge;
use arrayd_proto::from_status;
use arrayd_tensor::{ByteCount, Cancel, Result, bail, error};
use axum::body::Body;
use futures_util::{TryStreamExt, stream};
use hyper::Request;
use parking_lot::Mutex;
use tonic::Streaming;

use super::client_timeout;
use super::errors::status;
use crate::access::{Right, caller};
use crate::incoming::Incoming;

/// The largest message that is read. It is held whole, so larger inputs must come in pieces.
const MAX_MESSAGE: usize = 256 << 20;

/// The most bytes of the next message that can arrive before tonic takes the current one: a stream's window.
const OVERRUN: usize = 4 << 20;

/// A message opens with a flag and its length.
const PREFIX: usize = 5;

/// What a handler knows about its call beyond the messages.
#[derive(Clone)]
pub struct Call {
    /// When the call's headers arrived.
    pub received: Instant,
    /// The client's deadline.
    pub timeout: Option<Duration>,
    /// The engine, which acts for the caller.
    pub engine: Engine,
    /// What the caller may do.
    pub right: Right,
    /// Covers tonic's buffer, which grows to the longest message and which decoded messages share.
    buffer: Arc<Mutex<Charge>>,
}

impl Call {
    /// Splits what a handler is given.
    pub fn of<T>(request: tonic::Request<T>) -> Result<(Self, T)> {
        let (_, mut extensions, message) = request.into_parts();
        Ok((extensions.remove().ok_or_else(|| error!(Internal, "a call was never begun"))?, message))
    }

    /// At least the length of the longest message so far.
    pub fn longest_message(&self) -> usize {
        self.buffer.lock().bytes()
    }
}

/// Adds a [`Call`] to the extensions of `request`, and wraps its body to enforce the deadline and the size of
/// messages.
///
/// tonic treats a stream that fails with the code `Cancelled` as one that ended cleanly. The wrapped body
/// never fails with that code, so a cancelled upload is never mistaken for a whole one.
pub fn begin(request: Request<Body>, engine: &Engine) -> Result<Request<Body>> {
    let (received, (mut head, body)) = (Instant::now(), request.into_parts());
    let timeout = client_timeout(&head.headers)?;
    let engine = engine.for_caller(caller(&head.extensions));
    let cancel = match head.uri.path() {
        super::backup::RESTORE => Cancel::after(received, timeout.unwrap_or(Duration::MAX)),
        _ => engine.deadline(received, timeout),
    };
    let buffer = Arc::new(Mutex::new(engine.memory().charge(0)?));
    let frames = Frames { prefix: Vec::new(), unread: 0, buffer: buffer.clone() };
    let pieces = stream::try_unfold(
        (Incoming::new(&head, body, &engine, cancel), frames),
        async |(mut body, mut frames)| {
            let Some(piece) = body.next().await? else { return frames.end().map(|()| None) };
            frames.scan(&piece)?;
            Ok(Some((piece, (body, frames))))
        },
    );
    let right = Right::of(&head.extensions);
    head.extensions.insert(Call { received, timeout, engine, right, buffer });
    Ok(Request::from_parts(head, Body::from_stream(pieces.map_err(status))))
}

/// The next message of a client's stream, or `None` after a clean end.
pub async fn next_message<T>(messages: &mut Streaming<T>) -> Result<Option<T>> {
    messages.message().await.map_err(from_status)
}

/// Follows the lengths of the messages in a stream of bytes.
struct Frames {
    /// As much of the next prefix as has come.
    prefix: Vec<u8>,
    /// What remains of the current message.
    unread: usize,
    buffer: Arc<Mutex<Charge>>,
}

impl Frames {
    fn scan(&mut self, mut bytes: &[u8]) -> Result<()> {
        while self.unread < bytes.len() {
            bytes = &bytes[std::mem::take(&mut self.unread)..];
            let (prefix, rest) = bytes.split_at(bytes.len().min(PREFIX - self.prefix.len()));
            self.prefix.extend_from_slice(prefix);
            bytes = rest;
            if let [_, a, b, c, d] = self.prefix[..] {
                self.prefix.clear();
                self.expect(u32::from_be_bytes([a, b, c, d]) as usize)?;
            }
        }
        self.unread -= bytes.len();
        Ok(())
    }

    fn expect(&mut self, len: usize) -> Result<()> {
        if len > MAX_MESSAGE {
            let (len, limit) = (ByteCount(len), ByteCount(MAX_MESSAGE));
            bail!(
                TooLarge,
                "a message of {len} is past the limit of {limit}; Exchange and Put take tensors in pieces"
            );
        }
        self.unread = len;
        let mut buffer = self.buffer.lock();
        // The buffer also holds the start of the next message, and is copied as it grows.
        let most = (len + len.min(OVERRUN)).max(buffer.bytes());
        buffer.resize(most)
    }

    fn end(&self) -> Result<()> {
        if self.unread > 0 || !self.prefix.is_empty() {
            bail!(InvalidArgument, "the call ended in the middle of a message");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use arrayd_memory::Memory;

    use super::*;

    #[test]
    fn the_longest_message_is_charged_wherever_the_bytes_are_cut() {
        let message = |len: u8| [&[0, 0, 0, 0, len][..], &vec![0xFF; len.into()]].concat();
        let bytes = [3, 0, 20, 7].map(message).concat();
        for size in 1..=bytes.len() {
            let memory = Memory::new(100);
            let buffer = Arc::new(Mutex::new(memory.charge(0).unwrap()));
            let mut frames = Frames { prefix: Vec::new(), unread: 0, buffer };
            bytes.chunks(size).try_for_each(|piece| frames.scan(piece)).unwrap();
            assert_eq!((frames.end(), memory.used()), (Ok(()), 40));
            frames.scan(&[0]).unwrap();
            assert!(frames.end().is_err());
        }
    }
}
