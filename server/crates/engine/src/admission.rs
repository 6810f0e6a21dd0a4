//! Admission: the one place where work waits for memory, in a bounded queue and for a bounded time.
//!
//! A request asks for the total that it will hold, and gets a [`Reservation`], within which its charges never fail.
//! One that has no other reservation beside it is always granted, since waiting would free nothing.
//!
//! Small work passes large work that is waiting. So that a steady flow of it cannot starve the first large waiter,
//! that one closes the queue once only those who passed it are in its way. It opens the queue again after [`DRAIN`],
//! so that one slow reader among them cannot stop all small work.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use arrayd_memory::Memory;
use arrayd_tensor::{ByteCount, Cancel, Result, bail, error};
use parking_lot::Mutex;
use tokio::time::{Sleep, sleep, sleep_until};

/// The longest that new work waits in all, before it is told to come back.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

/// The most that may wait.
const MOST_QUEUED: usize = 1024;

/// Work is small if it needs no more than one of this many parts of the budget, beyond what it holds.
const SMALL_PARTS: usize = 16;

/// Reservations together leave one of this many parts of the budget to what is charged without one, such as
/// connections and streamed uploads.
const HEADROOM_PARTS: usize = 32;

/// A request that holds this many bytes counts as begun.
const BEGUN: usize = 1 << 20;

/// The longest that the queue stays closed at a time.
const DRAIN: Duration = Duration::from_secs(1);

/// Each lane is first come, first served, and gives way to those before it.
///
/// Begun work goes before new work of its size. Behind new uploads, a request would wait for the very memory that
/// its own inputs keep from them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    BegunSmall,
    Small,
    BegunLarge,
    Large,
}

impl Lane {
    fn of(memory: &Memory, bytes: usize) -> Self {
        let has_begun = memory.held() >= BEGUN;
        let is_small = bytes.saturating_sub(memory.held()) <= memory.limit() / SMALL_PARTS;
        match (has_begun, is_small) {
            (true, true) => Self::BegunSmall,
            (false, true) => Self::Small,
            (true, false) => Self::BegunLarge,
            (false, false) => Self::Large,
        }
    }
}

/// A waiter's lane and serial number, which sort in the order of service.
type Place = (Lane, u64);

#[derive(Default)]
struct Queue {
    /// The account of each live reservation, by its serial number.
    granted: BTreeMap<u64, Memory>,
    waiting: BTreeMap<Place, Waker>,
    /// The large waiter that lets nobody pass for now.
    closed_by: Option<Place>,
    last_serial: u64,
}

impl Queue {
    fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    /// The waiter whose turn it is.
    fn front(&self) -> Option<Place> {
        self.closed_by.or_else(|| self.waiting.keys().next().copied())
    }

    fn first_large(&self) -> Option<Place> {
        self.waiting.range((Lane::BegunLarge, 0)..).next().map(|(&place, _)| place)
    }

    /// Whether work in `lane` may take memory without joining the queue.
    fn lets_pass(&self, lane: Lane) -> bool {
        self.closed_by.is_none() && self.front().is_none_or(|(waiting, _)| lane < waiting)
    }

    /// Wakes the only two waiters that a change to the queue can concern.
    fn wake(&self) {
        for place in [self.front(), self.first_large()].into_iter().flatten() {
            self.waiting[&place].wake_by_ref();
        }
    }

    /// Whether `bytes` could be reserved if all reservations after number `serial` ended.
    fn would_fit_without_later(&self, serial: u64, memory: &Memory, bytes: usize) -> bool {
        let later = self.granted.range(serial + 1..).map(|(_, other)| other.reserved().max(other.held()));
        let room = later.fold(memory.held() + memory.available(), usize::saturating_add);
        self.granted.range(..=serial).next().is_none() || bytes.saturating_add(headroom(memory)) <= room
    }
}

fn headroom(memory: &Memory) -> usize {
    memory.limit() / HEADROOM_PARTS
}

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
        let Grant { queue, memory, .. } = &*self.0;
        if bytes <= self.bytes() && memory.try_reserve(bytes, memory.limit()) {
            return true;
        }
        let queue = queue.lock();
        if queue.granted.len() == 1 {
            reserve_alone(memory, bytes);
            return true;
        }
        let takes_nothing = bytes <= memory.held();
        (takes_nothing || queue.lets_pass(Lane::of(memory, bytes)))
            && memory.try_reserve(bytes, headroom(memory))
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        let mut queue = self.queue.lock();
        self.memory.try_reserve(0, 0);
        queue.granted.remove(&self.serial);
        queue.wake();
    }
}

/// Grants reservations. Each is for a request's own handle on the budget, which has one at a time.
#[derive(Default)]
pub(crate) struct Admission(Arc<Mutex<Queue>>);

impl Admission {
    /// The number that are waiting.
    pub fn queued(&self) -> usize {
        self.0.lock().waiting.len()
    }

    /// Reserves `bytes` in all, including what the request holds already, if that takes no wait.
    pub fn try_reserve(&self, memory: &Memory, bytes: usize) -> Option<Reservation> {
        let mut queue = self.0.lock();
        queue.lets_pass(Lane::of(memory, bytes)).then(|| self.grant(&mut queue, memory, bytes))?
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
        if queue.waiting.len() >= MOST_QUEUED {
            bail!(Unavailable, "the server is overloaded: {MOST_QUEUED} requests are waiting for memory");
        }
        let place = (Lane::of(memory, bytes), queue.next_serial());
        queue.waiting.insert(place, Waker::noop().clone());
        Ok(Waiter { admission: self, memory, bytes, place, passed_after: None })
    }

    fn grant(&self, queue: &mut Queue, memory: &Memory, bytes: usize) -> Option<Reservation> {
        if queue.granted.is_empty() {
            reserve_alone(memory, bytes);
        } else if !memory.try_reserve(bytes, headroom(memory)) {
            return None;
        }
        let serial = queue.next_serial();
        queue.granted.insert(serial, memory.clone());
        Some(Reservation(Arc::new(Grant { queue: self.0.clone(), serial, memory: memory.clone() })))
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
        queue.waiting.insert(place, context.waker().clone());
        let is_first_large = queue.first_large() == Some(place);
        if !is_first_large && queue.front() != Some(place) {
            return Poll::Pending;
        }
        memory.wake_on_release(context.waker());

        if is_first_large && queue.closed_by.is_none() {
            let passed_after = *self.passed_after.get_or_insert(queue.last_serial);
            if queue.would_fit_without_later(passed_after, memory, bytes) {
                queue.closed_by = Some(place);
                drain.as_mut().reset((Instant::now() + DRAIN).into());
            }
        }
        if queue.front() == Some(place)
            && let Some(reservation) = admission.grant(&mut queue, memory, bytes)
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
        let mut queue = self.admission.0.lock();
        queue.waiting.remove(&self.place);
        queue.closed_by.take_if(|place| *place == self.place);
        queue.wake();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::task::Wake;

    use arrayd_tensor::Code;
    use futures_util::FutureExt;
    use futures_util::future::BoxFuture;

    use super::*;

    const MIB: usize = 1 << 20;

    /// A budget of 64 MiB, so work of up to 4 MiB is small and 2 MiB are headroom.
    struct Server {
        admission: Admission,
        budget: Memory,
    }

    impl Server {
        fn new() -> Self {
            Self { admission: Admission::default(), budget: Memory::new(64 * MIB) }
        }

        fn now(&self, mib: usize) -> Option<Reservation> {
            self.admission.try_reserve(&self.budget.for_request(0), mib * MIB)
        }

        /// A request for `mib` that has joined the queue.
        fn waiting(&self, mib: usize, cancel: Cancel) -> BoxFuture<'_, Result<Reservation>> {
            let mut wait = self.ask(mib, cancel);
            assert!(wait.as_mut().now_or_never().is_none());
            wait
        }

        fn ask(&self, mib: usize, cancel: Cancel) -> BoxFuture<'_, Result<Reservation>> {
            let memory = self.budget.for_request(0);
            let until = Instant::now() + 100 * PATIENCE;
            let wait = async move { self.admission.reserve(&memory, mib * MIB, until, &cancel).await };
            tokio::task::unconstrained(wait).boxed()
        }
    }

    #[derive(Default)]
    struct Wakes(AtomicUsize);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
        }
    }

    /// Whether `action` wakes `wait`, which nothing has woken before it.
    fn wakes<T>(wait: &mut BoxFuture<'_, T>, action: impl FnOnce()) -> bool {
        let count = Arc::new(Wakes::default());
        assert!(wait.as_mut().poll(&mut Context::from_waker(&count.clone().into())).is_pending());
        assert_eq!(count.0.load(SeqCst), 0);
        action();
        count.0.load(SeqCst) > 0
    }

    #[test]
    fn a_lone_request_is_granted_all_that_there_is() {
        let server = Server::new();
        let _stored = server.budget.charge(10 * MIB).unwrap();
        let lone = server.now(1000).unwrap();
        assert_eq!(lone.bytes(), 54 * MIB);
        assert!(server.now(1).is_none());
        assert!(lone.try_resize(MIB) && lone.try_resize(usize::MAX));
        let clone = lone.clone();
        drop(lone);
        assert_eq!(server.budget.available(), 0);
        drop(clone);
        assert_eq!(server.budget.available(), 54 * MIB);
    }

    #[tokio::test]
    async fn small_work_passes_large_work_but_does_not_grow_past_it() {
        let server = Server::new();
        let first = server.now(40).unwrap();
        let second = server.waiting(40, Cancel::default());
        assert!(server.now(5).is_none());
        let small = server.now(1).unwrap();
        assert!(small.try_resize(4 * MIB) && !small.try_resize(5 * MIB));
        assert_eq!((server.admission.queued(), small.bytes()), (1, 4 * MIB));
        drop(first);
        assert_eq!(second.await.unwrap().bytes(), 40 * MIB);
        assert_eq!(server.admission.queued(), 0);
    }

    #[tokio::test]
    async fn a_flow_of_small_work_does_not_starve_large_work() {
        let server = Server::new();
        let first = server.now(40).unwrap();
        let mut large = server.waiting(60, Cancel::default());
        let passed = server.now(4).unwrap();
        drop(first);
        assert!(large.as_mut().now_or_never().is_none());
        assert!(server.now(1).is_none());
        drop(passed);
        assert!(large.await.is_ok());
    }

    #[tokio::test]
    async fn one_slow_request_that_passed_does_not_stop_small_work_for_good() {
        let server = Server::new();
        let first = server.now(40).unwrap();
        let mut large = server.waiting(60, Cancel::default());
        let _slow = server.now(4).unwrap();
        drop(first);
        assert!(large.as_mut().now_or_never().is_none());
        tokio::select! {
            small = server.waiting(1, Cancel::default()) => assert!(small.is_ok()),
            _ = large => panic!("there is no room for the large request"),
        }
    }

    #[tokio::test]
    async fn a_waiter_is_woken_by_any_release_and_by_its_client_leaving() {
        let server = Server::new();
        let (first, charge) = (server.now(20).unwrap(), server.budget.charge(20 * MIB).unwrap());
        let cancel = Cancel::default();
        let mut large = server.waiting(60, cancel.clone());
        assert!(wakes(&mut large, || drop(charge)));
        assert!(wakes(&mut large, || assert!(first.try_resize(10 * MIB))));
        assert!(wakes(&mut large, || cancel.stop()));
        assert_eq!(large.now_or_never().unwrap().err().unwrap().message(), "the request was cancelled");
        assert_eq!(server.admission.queued(), 0);
    }

    #[tokio::test]
    async fn a_waiter_that_leaves_at_its_deadline_lets_the_next_one_in() {
        let server = Server::new();
        let _first = server.now(40).unwrap();
        let hurried = server.ask(40, Cancel::after(Instant::now(), Duration::from_millis(10)));
        let (hurried, next) = tokio::join!(hurried, server.ask(10, Cancel::default()));
        assert_eq!(hurried.err().unwrap().code(), Code::DeadlineExceeded);
        assert!(next.is_ok());
    }

    #[tokio::test]
    async fn a_full_queue_refuses_at_once() {
        let server = Server::new();
        let _all = server.now(64).unwrap();
        let _waiting: Vec<_> = (0..MOST_QUEUED).map(|_| server.waiting(1, Cancel::default())).collect();
        let refused = server.ask(1, Cancel::default()).now_or_never().unwrap();
        assert_eq!(refused.err().unwrap().code(), Code::Unavailable);
    }
}
