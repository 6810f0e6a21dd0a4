//! Admission: the one place where work waits for memory, in a bounded queue and for a bounded time.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::time::{Duration, Instant};

use arrayd_memory::Memory;
use arrayd_tensor::{ByteCount, Cancel, Result, bail, error};

/// The longest that new work waits in all, before it is told to come back.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

/// The most that may wait.
const MOST_QUEUED: usize = 1024;

/// Up to this share of the budget is a modest amount.
const MODEST: usize = 16;

/// A request that holds this many bytes of inputs counts as begun.
const UPLOADED: usize = 1 << 20;

/// Each lane is first come, first served, and gives way to those before it. Replies that have begun
/// can no longer be refused, and so go before new work of their size.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lane {
    BegunModest,
    Modest,
    BegunLarge,
    Large,
}

impl Lane {
    fn of(memory: &Memory, bytes: usize, has_begun: bool) -> Self {
        match (has_begun, bytes.saturating_sub(memory.held()) <= memory.limit() / MODEST) {
            (true, true) => Self::BegunModest,
            (false, true) => Self::Modest,
            (true, false) => Self::BegunLarge,
            (false, false) => Self::Large,
        }
    }
}

#[derive(Default)]
pub(crate) struct Admission(Arc<State>);

#[derive(Default)]
struct State {
    live: AtomicUsize,
    turns: [tokio::sync::Mutex<()>; 4],
    queued: [AtomicUsize; 4],
}

/// Bytes that one request can hold whatever others do. It ends when its last clone is dropped.
#[derive(Clone)]
pub struct Reservation(Arc<Grant>);

struct Grant {
    state: Arc<State>,
    memory: Memory,
}

impl Reservation {
    /// The total that the request can hold.
    pub fn bytes(&self) -> usize {
        self.0.memory.reserved()
    }

    /// Changes that total, if there is room.
    pub fn try_resize(&self, bytes: usize) -> bool {
        let Grant { state, memory } = &*self.0;
        if state.live.load(Relaxed) == 1 {
            while !memory.try_reserve(bytes.min(memory.held() + memory.available()), 0) {}
            return true;
        }
        memory.try_reserve(bytes, 0)
    }

    /// Whether there is no other, so that waiting longer would free nothing.
    pub fn is_alone(&self) -> bool {
        self.0.state.live.load(Relaxed) == 1
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.state.live.fetch_sub(1, Relaxed);
        self.memory.try_reserve(0, 0);
    }
}

impl Admission {
    /// The number that are waiting.
    pub fn queued(&self) -> usize {
        self.0.queued.iter().map(|count| count.load(Relaxed)).sum()
    }

    /// A reservation of `bytes` in all for the request that `memory` serves, if there is room now.
    pub fn try_reserve(&self, memory: &Memory, bytes: usize) -> Option<Reservation> {
        self.0.live.fetch_add(1, Relaxed);
        let reservation = Reservation(Arc::new(Grant { state: self.0.clone(), memory: memory.clone() }));
        reservation.try_resize(bytes).then_some(reservation)
    }

    /// The same, after a wait that ends at `until`.
    pub async fn reserve(
        &self,
        memory: &Memory,
        bytes: usize,
        until: Instant,
        cancel: &Cancel,
    ) -> Result<Reservation> {
        if self.queued() >= MOST_QUEUED {
            bail!(Unavailable, "the server is overloaded: {MOST_QUEUED} requests are waiting for memory");
        }
        let _turn = self.0.turns[Lane::of(memory, bytes, memory.held() >= UPLOADED) as usize].lock().await;
        let wait = poll_fn(|context| {
            memory.wake_on_release(context.waker());
            self.try_reserve(memory, bytes).map_or(Poll::Pending, Poll::Ready)
        });
        let until = cancel.deadline().map_or(until, |deadline| deadline.min(until));
        let reservation = tokio::time::timeout_at(until.into(), wait).await;
        cancel.check()?;
        reservation.map_err(|_| {
            let (bytes, limit) = (ByteCount(bytes), ByteCount(memory.limit()));
            error!(
                Unavailable,
                "the server is busy: {bytes} of its {limit} (--memory) did not come free in time"
            )
        })
    }
}
