//! Admission: the one place where work waits for memory, in a bounded queue and for a bounded time.
//!
//! A ticket is a promise of bytes that its holder has yet to charge. Work is let in once free memory
//! covers its bytes beside all other promises. What a program needs is known only once it has run, so
//! it first asks for little. If it then runs short, it lets go of everything and asks again for more.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arrayd_tensor::{ByteCount, Cancel, Memory, Result, bail, error};
use parking_lot::Mutex;

/// The longest that new work waits in all, before it is told to come back.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

/// The most that may wait.
const MOST_QUEUED: usize = 1024;

/// The most promises at once. Each program that is being prepared holds one, and a thread.
const MOST_PROMISES: usize = 256;

/// Freeing memory wakes no one, so the first in each lane looks this often.
const LOOK: Duration = Duration::from_millis(2);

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
pub(crate) struct Admission {
    tickets: Mutex<Vec<Weak<Promise>>>,
    turns: [tokio::sync::Mutex<()>; 4],
    queued: [AtomicUsize; 4],
}

struct Promise {
    /// Counts what its holder has charged.
    memory: Memory,
    bytes: AtomicUsize,
}

/// Marks work that holds memory and will give it back.
pub struct Ticket {
    promise: Arc<Promise>,
    /// Whether there was no other, so that waiting longer would free nothing.
    pub(crate) is_alone: bool,
}

impl Ticket {
    /// Ends the promise, once its holder has charged what it needs.
    pub fn redeem(&self) {
        self.promise.bytes.store(0, Relaxed);
    }
}

/// Counts one in a lane, also if its future is dropped.
struct Queued<'a>(&'a AtomicUsize);

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Admission {
    /// The number that are waiting.
    pub fn queued(&self) -> usize {
        self.queued.iter().map(|count| count.load(Relaxed)).sum()
    }

    /// Waits, at most `until` then, for room in which new work can hold `bytes` through `memory`.
    pub async fn admit(
        &self,
        memory: &Memory,
        bytes: usize,
        until: Instant,
        cancel: &Cancel,
    ) -> Result<Ticket> {
        // Behind new uploads, a request would wait for the very memory that its own inputs keep from them.
        let lane = Lane::of(memory, bytes, memory.held() >= UPLOADED);
        if self.queued() == 0
            && let Some(ticket) = self.grant(memory, bytes, lane)
        {
            return Ok(ticket);
        } else if self.queued() >= MOST_QUEUED {
            bail!(Unavailable, "the server is overloaded: {MOST_QUEUED} requests are waiting for memory");
        }
        self.queue(memory, bytes, lane, until, cancel).await
    }

    /// The same for a reply that has begun.
    pub async fn readmit(
        &self,
        memory: &Memory,
        bytes: usize,
        until: Instant,
        cancel: &Cancel,
    ) -> Result<Ticket> {
        tokio::time::sleep(LOOK).await;
        self.queue(memory, bytes, Lane::of(memory, bytes, true), until, cancel).await
    }

    async fn queue(
        &self,
        memory: &Memory,
        bytes: usize,
        lane: Lane,
        until: Instant,
        cancel: &Cancel,
    ) -> Result<Ticket> {
        self.queued[lane as usize].fetch_add(1, Relaxed);
        let _queued = Queued(&self.queued[lane as usize]);
        let wait = async {
            let _turn = self.turns[lane as usize].lock().await;
            loop {
                let gives_way = self.queued[..lane as usize].iter().any(|count| count.load(Relaxed) > 0);
                match (!gives_way).then(|| self.grant(memory, bytes, lane)).flatten() {
                    Some(ticket) => return ticket,
                    None => tokio::time::sleep(LOOK).await,
                }
            }
        };
        let until = cancel.deadline().map_or(until, |deadline| deadline.min(until));
        let ticket = tokio::time::timeout_at(until.into(), wait).await;
        cancel.check()?;
        ticket.map_err(|_| {
            let (bytes, limit) = (ByteCount(bytes), ByteCount(memory.limit()));
            error!(
                Unavailable,
                "the server is busy: {bytes} of its {limit} (--memory) did not come free in time"
            )
        })
    }

    fn grant(&self, memory: &Memory, bytes: usize, lane: Lane) -> Option<Ticket> {
        let mut tickets = self.tickets.lock();
        tickets.retain(|ticket| ticket.strong_count() > 0);
        let (mut promises, mut owed) = (0, bytes.saturating_sub(memory.held()));
        for promise in tickets.iter().filter_map(Weak::upgrade) {
            let bytes = promise.bytes.load(Relaxed);
            promises += usize::from(bytes > 0);
            owed = owed.saturating_add(bytes.saturating_sub(promise.memory.held()));
        }
        let (is_alone, has_place) =
            (tickets.is_empty(), promises < MOST_PROMISES || lane == Lane::BegunModest);
        (is_alone || (has_place && owed <= memory.available())).then(|| {
            let promise = Arc::new(Promise { memory: memory.clone(), bytes: bytes.into() });
            tickets.push(Arc::downgrade(&promise));
            Ticket { promise, is_alone }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use arrayd_tensor::Code;
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn modest_work_passes_large_work_that_waits_for_a_promise() {
        let (admission, budget, cancel) = (Admission::default(), Memory::new(1600), Cancel::default());
        let ([a, b, c], until) = ([0; 3].map(|held| budget.for_request(held)), Instant::now() + PATIENCE);
        let first = admission.admit(&a, 1000, until, &cancel).await.unwrap();
        let mut second = pin!(admission.admit(&b, 1000, until, &cancel));
        assert!(second.as_mut().now_or_never().is_none());
        let modest = admission.admit(&c, 100, until, &cancel).await.unwrap();
        assert_eq!((admission.queued(), modest.is_alone), (1, false));
        drop(first);
        assert!(second.await.is_ok());
        assert_eq!(admission.queued(), 0);
    }

    #[tokio::test]
    async fn a_full_queue_refuses_at_once() {
        let (admission, memory, cancel) = (Admission::default(), Memory::new(10), Cancel::default());
        let until = Instant::now() + PATIENCE;
        let _all = admission.admit(&memory, 10, until, &cancel).await.unwrap();
        let admit = || Box::pin(tokio::task::unconstrained(admission.admit(&memory, 1, until, &cancel)));
        let mut waiting: Vec<_> = (0..MOST_QUEUED).map(|_| admit()).collect();
        assert!(waiting.iter_mut().all(|wait| wait.now_or_never().is_none()));
        assert_eq!(
            admit().now_or_never().and_then(Result::err).map(|error| error.code()),
            Some(Code::Unavailable)
        );
    }
}
