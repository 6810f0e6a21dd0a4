//! A request's body, read piece by piece within the request's deadline.

use std::time::{Duration, Instant};

use arrayd_engine::{Engine, Reservation};
use arrayd_memory::Memory;
use arrayd_tensor::{Cancel, Error, Result, bail, error};
use axum::body::{Body, BodyDataStream, HttpBody};
use bytes::Bytes;
use futures_util::StreamExt;
use hyper::header::EXPECT;
use hyper::http::request::Parts;

/// How long the rest of a refused upload is read and thrown away.
const LINGER: Duration = Duration::from_secs(30);

/// An upload's rate is measured over each period of this much waiting for the client.
const PERIOD: Duration = Duration::from_secs(1);

/// While others want memory, an upload must be on course to end within this many periods.
const PERIODS_TO_FINISH: usize = 5;

/// The bytes that an upload of unknown length must then bring in each period.
const LEAST_PER_PERIOD: usize = 256 << 10;

/// A body of at least this length waits for a reservation before it is read.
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
    period: Period,
    engine: Engine,
    /// Lasts until the body ends, so that other requests wait for this one's memory and do not count as alone.
    reservation: Option<Reservation>,
    /// Whether it is passed on as it arrives, and so needs no memory for its length.
    streams: bool,
    /// Whether its decoder has had the time to take what was reserved.
    is_past_header: bool,
    cancel: Cancel,
    /// Whether the client waits for `100 Continue`, and so sends nothing until the body is first read.
    held_back: bool,
}

impl Incoming {
    /// The `body` that follows `head`, which must arrive before `cancel` expires.
    pub fn new(head: &Parts, body: Body, engine: &Engine, cancel: Cancel) -> Self {
        Self {
            length: body.size_hint().exact().and_then(|length| length.try_into().ok()),
            pieces: (!body.is_end_stream()).then(|| body.into_data_stream()),
            received: 0,
            period: Period::new(0, engine),
            engine: engine.clone(),
            reservation: None,
            streams: false,
            is_past_header: false,
            cancel,
            held_back: head.headers.contains_key(EXPECT),
        }
    }

    /// The length that the client declared.
    pub fn length(&self) -> Option<usize> {
        self.length
    }

    /// The request's deadline.
    pub fn cancel(&self) -> &Cancel {
        &self.cancel
    }

    /// Lets the body take longer than the request's timeout. It must still not stall.
    pub fn lift_deadline(&mut self) {
        self.cancel = Cancel::default();
    }

    /// Says that the body is passed on as it arrives. It then waits for no room, and may take as long as one of
    /// unknown length.
    pub fn stream_through(&mut self) {
        self.streams = true;
    }

    /// Takes that back, for a body whose first bytes show that it must be held, and waits for room for it.
    pub async fn hold(&mut self) -> Result<()> {
        self.streams = false;
        self.reserve().await
    }

    async fn reserve(&mut self) -> Result<()> {
        if let (None, Some(length @ LONG..), false) = (&self.reservation, self.length, self.streams)
            // A body that could never fit is left for its decoder to refuse, which can say why.
            && length <= self.engine.memory().capacity()
            && self.pieces.is_some()
        {
            self.reservation = Some(self.engine.admit(Memory::footprint(length), &self.cancel).await?);
        }
        Ok(())
    }

    /// The next bytes, or `None` after a clean end. A long body first waits for room.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        if self.pieces.is_none() {
            return Ok(None);
        }
        if self.received < HEADER {
            self.reserve().await?;
        } else if !std::mem::replace(&mut self.is_past_header, true) {
            // The decoder has charged what the header announced, so the rest of the reservation is not needed.
            self.reservation.iter().for_each(|reservation| _ = reservation.try_resize(0));
        }
        self.held_back = false;
        let piece = self.receive().await?;
        match &piece {
            Some(Ok(bytes)) => self.received += bytes.len(),
            _ => (self.pieces, self.reservation) = (None, None),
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
            let wake_at =
                (asked + PERIOD.saturating_sub(self.period.waited)).min(began + self.engine.stall());
            let wake_at = self.cancel.deadline().map_or(wake_at, |deadline| deadline.min(wake_at));
            let piece = tokio::time::timeout_at(wake_at.into(), pieces.next()).await;
            self.period.waited += asked.elapsed();
            match piece {
                Ok(piece) => return Ok(piece),
                Err(_) if began.elapsed() >= self.engine.stall() => {
                    self.pieces = None;
                    bail!(DeadlineExceeded, "the upload stalled: nothing came for {:?}", self.engine.stall());
                }
                Err(_) => self.cancel.check().and_then(|()| self.end_period())?,
            }
        }
    }

    /// Refuses an upload whose last period was too slow for the others who want memory.
    fn end_period(&mut self) -> Result<()> {
        let period = std::mem::replace(&mut self.period, Period::new(self.received, &self.engine));
        let least = match self.length.filter(|_| !self.streams) {
            Some(..LONG) => 0,
            Some(length) => length.saturating_sub(period.received) / PERIODS_TO_FINISH,
            None => LEAST_PER_PERIOD,
        };
        let is_crowded = self.engine.queued() > 0 || self.period.shortages > period.shortages;
        if is_crowded && self.received - period.received < least {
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
struct Period {
    waited: Duration,
    received: usize,
    shortages: usize,
}

impl Period {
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
