//! The state of one open connection, and the rules for closing it when it is idle or stalled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayd_fair::TenantId;
use tokio::sync::Notify;

use super::{TaskHandle, Transfer};

/// Between requests, a connection may be silent for this many times the limit on a stall. That
/// outlasts the minute after which load balancers close their own side.
const IDLE_STALLS: u32 = 4;

/// How long a graceful close may take before the connection is aborted.
pub const CLOSE_GRACE_PERIOD: Duration = Duration::from_secs(1);

/// A connection in the table.
pub struct Entry {
    pub task: TaskHandle,
    /// Notified to ask the connection to close gracefully.
    pub graceful_close: Arc<Notify>,
    pub opened: Instant,
    /// When its last request ended.
    last_used: Option<Instant>,
    requests: Vec<Request>,
}

/// A request that has not ended, or whose reply has not all been written.
struct Request {
    transfer: Arc<Transfer>,
    /// Whose it is, once it has been admitted.
    tenant: Option<TenantId>,
    /// While it waits for its client: the bytes that it has moved, and when that count was first seen.
    waiting: Option<(u64, Instant)>,
}

impl Entry {
    pub fn new(task: TaskHandle) -> Self {
        Self {
            task,
            graceful_close: Arc::default(),
            opened: Instant::now(),
            last_used: None,
            requests: Vec::new(),
        }
    }

    pub fn begin(&mut self, transfer: Arc<Transfer>) {
        self.requests.push(Request { transfer, tenant: None, waiting: None });
    }

    pub fn mark_as_work(&mut self, transfer: &Arc<Transfer>, tenant: TenantId) {
        let found = self.requests.iter_mut().filter(|request| Arc::ptr_eq(&request.transfer, transfer));
        found.for_each(|request| request.tenant = Some(tenant));
    }

    pub fn end(&mut self, transfer: &Arc<Transfer>) {
        self.requests.retain(|request| !Arc::ptr_eq(&request.transfer, transfer));
        self.last_used = Some(Instant::now());
    }

    /// Whether any admitted request runs on it. Health checks and refused requests do not count, so they
    /// cannot protect a connection from being shed.
    pub fn is_busy(&self) -> bool {
        self.work().next().is_some()
    }

    pub fn is_busy_for(&self, tenant: TenantId) -> bool {
        self.requests.iter().any(|request| request.tenant == Some(tenant))
    }

    pub fn idle_since(&self) -> Option<Instant> {
        (!self.is_busy()).then(|| self.last_used.unwrap_or(self.opened))
    }

    /// The time since which every admitted request on it has been waiting for the client. `None` if it has no
    /// such request, or if one of them is making progress.
    pub fn stalled_since(&self) -> Option<Instant> {
        let since = self.work().map(|request| request.waiting.map(|(_, since)| since));
        since.reduce(|one, other| Some(one?.max(other?)))?
    }

    /// How much longer a graceful close should wait for the bytes of its last reply to reach the client.
    pub fn remaining_grace_period(&self) -> Duration {
        let unused = if self.requests.is_empty() {
            self.last_used.map(|at| at.elapsed())
        } else {
            Some(Duration::ZERO)
        };
        unused.map_or(Duration::ZERO, |unused| CLOSE_GRACE_PERIOD.saturating_sub(unused))
    }

    /// Aborts each reply that has made no progress for `stall`, and closes the connection if it has been idle
    /// too long. An idle connection is first asked to close gracefully, and aborted after the grace period.
    pub fn reap(&mut self, now: Instant, stall: Duration) {
        // An aborted stream is still listed if its bytes are stuck in the connection's own buffer. Only
        // aborting the connection frees them, which is done once no healthy request would be lost.
        let is_stuck = |request: &Request| request.transfer.task.is_aborted();
        if self.requests.iter().any(is_stuck) && self.work().all(is_stuck) {
            self.task.abort();
        }
        self.requests.iter_mut().for_each(|request| request.reap(now, stall));

        let allowed = if self.last_used.is_some() { stall.saturating_mul(IDLE_STALLS) } else { stall };
        if self.requests.is_empty()
            && let Some(overdue) = (now - self.last_used.unwrap_or(self.opened)).checked_sub(allowed)
        {
            if overdue < CLOSE_GRACE_PERIOD { self.graceful_close.notify_one() } else { self.task.abort() }
        }
    }

    fn work(&self) -> impl Iterator<Item = &Request> {
        self.requests.iter().filter(|request| request.tenant.is_some())
    }
}

impl Request {
    fn reap(&mut self, now: Instant, stall: Duration) {
        let moved = self.transfer.received() + self.transfer.sent();
        let since = self.waiting.filter(|&(before, _)| before == moved).map_or(now, |(_, since)| since);
        self.waiting = self.transfer.awaits_client().then_some((moved, since));
        if self.transfer.awaits_reader() && now - since >= stall {
            self.transfer.task.abort();
        }
    }
}
