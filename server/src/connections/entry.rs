//! What is known about one open connection, and when it has outstayed its welcome.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::{FAREWELL, Hangup, Transfer};

/// Between requests, a connection may be silent for this many times the limit on a stall. That
/// outlasts the minute after which load balancers close their own side.
const IDLE_STALLS: u32 = 4;

/// A connection in the table.
pub struct Entry {
    pub hangup: Hangup,
    /// Asks it to close in good order.
    pub dismissal: Arc<Notify>,
    pub opened: Instant,
    /// When its last request ended.
    last_used: Option<Instant>,
    requests: Vec<Request>,
}

/// A request that has not ended, or whose reply has not all been written.
struct Request {
    transfer: Arc<Transfer>,
    is_work: bool,
    /// While it waits for its client: the bytes that it has moved, and when that count was first seen.
    waiting: Option<(u64, Instant)>,
}

impl Entry {
    pub fn new(hangup: Hangup) -> Self {
        Self {
            hangup,
            dismissal: Arc::default(),
            opened: Instant::now(),
            last_used: None,
            requests: Vec::new(),
        }
    }

    pub fn begin(&mut self, transfer: Arc<Transfer>) {
        self.requests.push(Request { transfer, is_work: false, waiting: None });
    }

    pub fn mark_as_work(&mut self, transfer: &Arc<Transfer>) {
        let found = self.requests.iter_mut().filter(|request| Arc::ptr_eq(&request.transfer, transfer));
        found.for_each(|request| request.is_work = true);
    }

    pub fn end(&mut self, transfer: &Arc<Transfer>) {
        self.requests.retain(|request| !Arc::ptr_eq(&request.transfer, transfer));
        self.last_used = Some(Instant::now());
    }

    /// Whether it carries work. Probes and refusals are none, so they cannot hold a place.
    pub fn is_busy(&self) -> bool {
        self.work().next().is_some()
    }

    pub fn idle_since(&self) -> Option<Instant> {
        (!self.is_busy()).then(|| self.last_used.unwrap_or(self.opened))
    }

    /// Since when all of its work has waited for the client.
    pub fn stalled_since(&self) -> Option<Instant> {
        let since = self.work().map(|request| request.waiting.map(|(_, since)| since));
        since.reduce(|one, other| Some(one?.max(other?)))?
    }

    /// How long the bytes of its last reply may still be on their way.
    pub fn farewell(&self) -> Duration {
        let unused = if self.requests.is_empty() {
            self.last_used.map(|at| at.elapsed())
        } else {
            Some(Duration::ZERO)
        };
        unused.map_or(Duration::ZERO, |unused| FAREWELL.saturating_sub(unused))
    }

    /// Ends the replies that have stood still for `stall`, and the connection if it is of no more use.
    pub fn patrol(&mut self, now: Instant, stall: Duration) {
        // A stream that was hung up on is still here if its bytes are stuck in the connection itself.
        let is_stuck = |request: &Request| request.transfer.hangup.is_wanted();
        if self.requests.iter().any(is_stuck) && self.work().all(is_stuck) {
            self.hangup.now();
        }
        self.requests.iter_mut().for_each(|request| request.patrol(now, stall));

        let allowed = if self.last_used.is_some() { stall.saturating_mul(IDLE_STALLS) } else { stall };
        if self.requests.is_empty()
            && let Some(overdue) = (now - self.last_used.unwrap_or(self.opened)).checked_sub(allowed)
        {
            if overdue < FAREWELL { self.dismissal.notify_one() } else { self.hangup.now() }
        }
    }

    fn work(&self) -> impl Iterator<Item = &Request> {
        self.requests.iter().filter(|request| request.is_work)
    }
}

impl Request {
    fn patrol(&mut self, now: Instant, stall: Duration) {
        let moved = self.transfer.received() + self.transfer.sent();
        let since = self.waiting.filter(|&(before, _)| before == moved).map_or(now, |(_, since)| since);
        self.waiting = self.transfer.awaits_client().then_some((moved, since));
        if self.transfer.awaits_reader() && now - since >= stall {
            self.transfer.hangup.now();
        }
    }
}
