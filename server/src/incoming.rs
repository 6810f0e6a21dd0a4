//! A request's body, read piece by piece within the request's deadline.

use std::time::{Duration, Instant};

use arrayd_engine::{Engine, Reservation};
use arrayd_tensor::{Cancel, Error, Result, bail, error};
use axum::body::{Body, BodyDataStream, HttpBody};
use bytes::Bytes;
use futures_util::StreamExt;
use hyper::header::EXPECT;
use hyper::http::request::Parts;

/// How long the rest of a refused upload is read and thrown away.
const LINGER: Duration = Duration::from_secs(30);

/// While others want memory, an upload must be on course to end within so many laps. One of unknown
/// length must bring so many bytes in each.
const LAP: Duration = Duration::from_secs(1);
const LAPS_TO_FINISH: usize = 5;
const LEAST_LAP: usize = 256 << 10;

/// A body from this length needs to be admitted.
const LONG: usize = 1 << 20;

/// By this many bytes, a decoder has seen its header and taken its memory.
const HEADER: usize = 64 << 10;

/// The body of a request.
///
/// Leaving bytes unread resets the socket or the HTTP/2 stream, and a client that is still sending
/// may then never see why it was refused. So a dropped body is read to its end.
pub struct Incoming {
    /// `None` once the body has ended or broken.
    pieces: Option<BodyDataStream>,
    length: Option<usize>,
    received: usize,
    lap: Lap,
    engine: Engine,
    ticket: Option<Reservation>,
    cancel: Cancel,
    /// The client sends nothing until the body is first read.
    held_back: bool,
}

impl Incoming {
    /// The `body` that follows `head`, which must arrive before `cancel` expires.
    pub fn new(head: &Parts, body: Body, engine: &Engine, cancel: Cancel) -> Self {
        Self {
            length: body.size_hint().exact().and_then(|length| length.try_into().ok()),
            pieces: (!body.is_end_stream()).then(|| body.into_data_stream()),
            received: 0,
            lap: Lap::new(0, engine),
            engine: engine.clone(),
            ticket: None,
            cancel,
            held_back: head.headers.contains_key(EXPECT),
        }
    }

    /// The length that the client declared.
    pub fn length(&self) -> Option<usize> {
        self.length
    }

    /// The next bytes, or `None` after a clean end. A long body first waits for room.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        if self.pieces.is_none() {
            return Ok(None);
        }
        // One that could never fit is left for its decoder to refuse by name.
        let limit = self.engine.memory().limit();
        if let (None, Some(length @ LONG..)) = (&self.ticket, self.length.filter(|&length| length <= limit)) {
            self.ticket = Some(self.engine.admit(length, &self.cancel).await?);
        } else if self.received >= HEADER {
            self.ticket.iter().for_each(|ticket| _ = ticket.try_resize(0));
        }
        self.held_back = false;
        let piece = self.receive().await?;
        match &piece {
            Some(Ok(bytes)) => self.received += bytes.len(),
            _ => (self.pieces, self.ticket) = (None, None),
        }
        piece.transpose().map_err(|cause| error!(InvalidArgument, "the upload was cut short: {cause}"))
    }

    /// Waits for a piece. An upload holds memory for bytes that it has only announced, so one that
    /// stalls is dropped, and so is a slow one if others want memory.
    async fn receive(&mut self) -> Result<Option<Result<Bytes, axum::Error>>> {
        let began = Instant::now();
        loop {
            self.cancel.check()?;
            let Some(pieces) = &mut self.pieces else { return Ok(None) };
            let asked = Instant::now();
            let look = (asked + LAP.saturating_sub(self.lap.waited)).min(began + self.engine.stall());
            let look = self.cancel.deadline().map_or(look, |deadline| deadline.min(look));
            let piece = tokio::time::timeout_at(look.into(), pieces.next()).await;
            self.lap.waited += asked.elapsed();
            match piece {
                Ok(piece) => return Ok(piece),
                Err(_) if began.elapsed() >= self.engine.stall() => {
                    self.pieces = None;
                    bail!(DeadlineExceeded, "the upload stalled: nothing came for {:?}", self.engine.stall());
                }
                Err(_) => self.cancel.check().and_then(|()| self.end_lap())?,
            }
        }
    }

    /// Refuses an upload whose last lap was too slow for the others who want memory.
    fn end_lap(&mut self) -> Result<()> {
        let lap = std::mem::replace(&mut self.lap, Lap::new(self.received, &self.engine));
        let least = match self.length {
            Some(..LONG) => 0,
            Some(length) => length.saturating_sub(lap.received) / LAPS_TO_FINISH,
            None => LEAST_LAP,
        };
        let is_crowded = self.engine.queued() > 0 || self.lap.shortages > lap.shortages;
        if is_crowded && self.received - lap.received < least {
            bail!(Unavailable, "the upload was too slow while other requests were waiting for memory");
        }
        Ok(())
    }
}

/// Gives `cause` as the reason why a program's `x` is unknown, where a body would have been that input.
/// Any other error is returned as it is.
pub fn blame_absent_x(error: Error, cause: &str) -> Error {
    const UNKNOWN_X: &str = "unknown name \"x\"";
    match error.position() {
        Some(position) if error.message().starts_with(UNKNOWN_X) => {
            error!(InvalidArgument, "{UNKNOWN_X}: {cause}, which would be the input x").at(position)
        }
        _ => error,
    }
}

/// A second of waiting for the client, and the counts at its start.
struct Lap {
    waited: Duration,
    received: usize,
    shortages: usize,
}

impl Lap {
    fn new(received: usize, engine: &Engine) -> Self {
        Self { waited: Duration::ZERO, received, shortages: engine.memory().shortages() }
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
