//! Admission: the one place where work waits for memory, in a bounded queue and for a bounded time.
//!
//! A request asks for the total that it will hold, and gets a [`Reservation`], within which its charges never fail.
//! One that has no other reservation beside it is always granted, since waiting would free nothing.
//!
//! Small work passes large work that is waiting. So that a steady flow of it cannot starve the first large waiter,
//! that one closes the queue once only those who passed it are in its way. It opens the queue again after [`DRAIN`],
//! so that one slow reader among them cannot stop all small work.
//!
//! Among tokens, the one that has reserved least goes first, and equals take turns.

mod queue;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use arrayd_fair::TenantId;
use arrayd_memory::Memory;
use arrayd_tensor::{ByteCount, Cancel, Result, bail, error};
use parking_lot::Mutex;
use tokio::time::{Sleep, sleep, sleep_until};

use self::queue::{Lane, Place, Queue};

/// The longest that new work waits in all, before it is told to come back.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

/// The most that may wait.
const MOST_QUEUED: usize = 1024;

/// The longest that the queue stays closed at a time.
const DRAIN: Duration = Duration::from_secs(1);

/// Reserves `bytes`, or all that there is if that is less.
fn reserve_alone(memory: &Memory, bytes: usize) {
    // A try fails only if a charge has taken some of the room since it was measured.
    while !memory.try_reserve(bytes.min(memory.held() + memory.available()), 0) {}
}

/// Bytes that one request can hold whatever others do. It ends when its last clone is dropped.
#[derive(Clone)]
pub struct Reservation(Arc<Grant>);

struct Grant {
    queue: Arc<Mutex<Queue>>,
    serial: u64,
    tenant: TenantId,
    memory: Memory,
}

impl Reservation {
    /// The total that the request can hold. A lone reservation has less than was asked for if no more was free.
    pub fn bytes(&self) -> usize {
        self.0.memory.reserved()
    }

    /// What the request holds now.
    pub(crate) fn held(&self) -> usize {
        self.0.memory.held()
    }

    /// Changes that total, without waiting. Shrinking always works. Growing works if this reservation is alone,
    /// or if there is room and nobody waits who would be served first.
    pub fn try_resize(&self, bytes: usize) -> bool {
        let Grant { ref queue, ref memory, serial, tenant } = *self.0;
        let mut queue = queue.lock();
        let is_resized = if bytes <= self.bytes() && memory.try_reserve(bytes, memory.limit()) {
            true
        } else if queue.reservations() == 1 {
            reserve_alone(memory, bytes);
            true
        } else {
            let takes_nothing = bytes <= memory.held();
            (takes_nothing || queue.lets_pass(tenant, Lane::of(memory, bytes)))
                && memory.try_reserve(bytes, queue.headroom(tenant, memory))
        };
        if is_resized {
            queue.update(serial);
        }
        is_resized
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        let mut queue = self.queue.lock();
        self.memory.try_reserve(0, 0);
        queue.remove(self.serial);
    }
}

/// Grants reservations. Each is for a request's own handle on the budget, which has one at a time.
#[derive(Default)]
pub(crate) struct Admission(Arc<Mutex<Queue>>);

impl Admission {
    /// The number that are waiting.
    pub fn queued(&self) -> usize {
        self.0.lock().waiting()
    }

    /// Reserves `bytes` in all, including what the request holds already, if that takes no wait.
    pub fn try_reserve(&self, memory: &Memory, bytes: usize) -> Option<Reservation> {
        let mut queue = self.0.lock();
        let tenant = TenantId::current();
        queue
            .lets_pass(tenant, Lane::of(memory, bytes))
            .then(|| self.grant(&mut queue, tenant, memory, bytes))?
    }

    /// The same, after a wait if need be. That ends as `unavailable` at `until`, and with the error of `cancel` as
    /// soon as it expires or is stopped.
    pub async fn reserve(
        &self,
        memory: &Memory,
        bytes: usize,
        until: Instant,
        cancel: &Cancel,
    ) -> Result<Reservation> {
        cancel.check()?;
        if let Some(reservation) = self.try_reserve(memory, bytes) {
            return Ok(reservation);
        }
        let mut waiter = self.enqueue(memory, bytes)?;
        let until = cancel.deadline().map_or(until, |deadline| deadline.min(until));
        let mut drain = pin!(sleep(DRAIN));
        tokio::select! {
            biased;
            () = cancel.stopped() => {}
            reservation = poll_fn(|context| waiter.poll(context, drain.as_mut())) => return Ok(reservation),
            () = sleep_until(until.into()) => {}
        }
        cancel.check()?;
        let (bytes, limit) = (ByteCount(bytes), ByteCount(memory.limit()));
        Err(error!(
            Unavailable,
            "the server is busy: {bytes} of its {limit} (--memory) did not come free in time"
        ))
    }

    fn enqueue<'a>(&'a self, memory: &'a Memory, bytes: usize) -> Result<Waiter<'a>> {
        let mut queue = self.0.lock();
        let tenant = TenantId::current();
        let (own, free) = (queue.waiting_of(tenant), MOST_QUEUED - queue.waiting());
        if free == 0 {
            bail!(Unavailable, "the server is overloaded: {MOST_QUEUED} requests are waiting for memory");
        } else if !tenant.may_take(own, free) {
            bail!(
                Unavailable,
                "this token has its share of the queue: {own} of its requests are waiting for memory"
            );
        }
        let place = queue.join(tenant, Lane::of(memory, bytes));
        Ok(Waiter { admission: self, memory, bytes, place, passed_after: None })
    }

    fn grant(
        &self,
        queue: &mut Queue,
        tenant: TenantId,
        memory: &Memory,
        bytes: usize,
    ) -> Option<Reservation> {
        if queue.reservations() == 0 {
            reserve_alone(memory, bytes);
        } else if !memory.try_reserve(bytes, queue.headroom(tenant, memory)) {
            return None;
        }
        let serial = queue.add(tenant, memory);
        Some(Reservation(Arc::new(Grant { queue: self.0.clone(), serial, tenant, memory: memory.clone() })))
    }
}

/// A place in the queue, which is given up when this is dropped.
struct Waiter<'a> {
    admission: &'a Admission,
    memory: &'a Memory,
    bytes: usize,
    place: Place,
    /// Once this is the first large waiter: the reservations with later serial numbers have passed it.
    passed_after: Option<u64>,
}

impl Waiter<'_> {
    /// Takes the reservation if it is this waiter's turn and there is room. `drain` times a closing of the queue.
    fn poll(&mut self, context: &mut Context<'_>, mut drain: Pin<&mut Sleep>) -> Poll<Reservation> {
        let Self { admission, memory, bytes, place, .. } = *self;
        let mut queue = admission.0.lock();
        queue.set_waker(place, context.waker());
        let is_first_large = queue.first_large() == Some(place);
        if !is_first_large && queue.front() != Some(place) {
            return Poll::Pending;
        }
        memory.wake_on_release(context.waker());

        // With no reservation left to wait for, the memory that is missing may be the inputs of another token's request.
        let lacks_room = queue.reservations() == 0 && bytes > memory.held() + memory.available();
        if lacks_room && queue.holds_up_begun(place) {
            queue.skip_turn(place);
            return Poll::Pending;
        }
        if is_first_large && queue.closed_by.is_none() {
            let passed_after = *self.passed_after.get_or_insert(queue.last_serial);
            if queue.would_fit_without_later(passed_after, place.tenant, memory, bytes) {
                queue.closed_by = Some(place);
                drain.as_mut().reset((Instant::now() + DRAIN).into());
            }
        }
        if queue.front() == Some(place)
            && let Some(reservation) = admission.grant(&mut queue, place.tenant, memory, bytes)
        {
            return Poll::Ready(reservation);
        }
        if queue.closed_by == Some(place) && drain.poll(context).is_ready() {
            // Those that are still in the way are slow, and no longer a reason to close the queue.
            self.passed_after = Some(queue.last_serial);
            queue.closed_by = None;
            queue.wake();
        }
        Poll::Pending
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.admission.0.lock().leave(self.place);
    }
}

#[cfg(test)]
mod tests;
