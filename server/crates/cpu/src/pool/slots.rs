//! Shares a fixed number of slots among the threads that want to compute. Tenants take turns, and each
//! tenant's threads are served first come first served.
//!
//! A thread keeps its slot while nobody waits, which it learns from one atomic load. Otherwise it goes to the
//! back of the queue at its first checkpoint after a [`TURN`]. So the queue is locked once a turn, not once a tile.
//!
//! The free functions act on the pool that the calling thread is inside, and do nothing outside any.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use arrayd_fair::{RoundRobin, TenantId};
use arrayd_tensor::{Cancel, Result, error};
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::gate::Gate;

/// How long a thread keeps its slot while others wait.
pub(crate) const TURN: Duration = Duration::from_millis(20);

/// How often a thread that waits for a slot checks its cancel token.
const CANCEL_POLL: Duration = Duration::from_millis(50);

/// How long an idle worker stays awake. A request's next loop often follows at once.
const IDLE_SPIN: Duration = Duration::from_micros(50);

thread_local! {
    /// The pool that this thread is inside.
    static CURRENT: RefCell<Option<Arc<Slots>>> = const { RefCell::new(None) };
    /// When this thread's turn ends, if it holds a slot.
    static TURN_END: Cell<Option<Instant>> = const { Cell::new(None) };
    /// On a worker, the tenant whose loop it is helping with.
    static HELPED: Cell<Option<TenantId>> = const { Cell::new(None) };
}

#[derive(Debug)]
pub(super) struct Slots {
    queue: Mutex<Queue>,
    /// Whether the queue has claims, for reading without its lock.
    has_claims: AtomicBool,
    /// The threads inside the pool, other than workers.
    callers: AtomicUsize,
    /// One for each worker, which ends when its sender is dropped.
    workers: Vec<Sender<Assignment>>,
}

/// While it is unlocked, a slot is free only if no claim could use it.
#[derive(Debug)]
struct Queue {
    free_slots: usize,
    /// The latest to finish comes last and is used first, since its cache is warm.
    idle_workers: Vec<usize>,
    claims: RoundRobin<Claim>,
}

/// A request for one slot.
#[derive(Debug)]
enum Claim {
    /// For a thread that is parked until it has one.
    Thread(Arc<Waiter>),
    /// For any idle worker, to take one turn at a loop.
    Helper(Arc<Gate>),
}

#[derive(Debug)]
struct Waiter {
    thread: Thread,
    is_granted: AtomicBool,
}

/// A slot for a worker, and the loop to spend it on.
struct Assignment {
    slots: Arc<Slots>,
    gate: Arc<Gate>,
    tenant: TenantId,
}

/// Keeps a caller inside a pool. Dropping the outermost gives back the caller's slot.
pub struct Membership {
    is_outermost: bool,
}

impl Drop for Membership {
    fn drop(&mut self) {
        if self.is_outermost {
            release_slot();
            if let Some(slots) = CURRENT.take() {
                slots.callers.fetch_sub(1, Relaxed);
            }
        }
    }
}

impl Slots {
    /// Starts a worker for each of `size` slots.
    pub fn start(size: usize) -> Result<Arc<Self>> {
        let start_worker = |index| {
            let (sender, receiver) = channel();
            let builder = thread::Builder::new().name(format!("arrayd-cpu-{index}"));
            builder.spawn(move || work(index, &receiver)).map(|_| sender)
        };
        let workers = (0..size).map(start_worker).collect::<std::io::Result<_>>();
        let workers =
            workers.map_err(|cause| error!(Internal, "cannot start {size} worker threads: {cause}"))?;
        let queue =
            Queue { free_slots: size, idle_workers: (0..size).collect(), claims: RoundRobin::default() };
        Ok(Arc::new(Self { queue: queue.into(), has_claims: false.into(), callers: 0.into(), workers }))
    }

    pub fn size(&self) -> usize {
        self.workers.len()
    }

    #[cfg(test)]
    pub fn claims(&self) -> usize {
        self.queue.lock().claims.len()
    }

    /// Puts this thread inside the pool, unless it is inside one already. It takes a slot at its next [`checkpoint`].
    pub fn enter(self: &Arc<Self>) -> Membership {
        let is_outermost = !is_inside();
        if is_outermost {
            self.callers.fetch_add(1, Relaxed);
            CURRENT.set(Some(self.clone()));
        }
        Membership { is_outermost }
    }

    /// Takes a slot for this thread, unless `cancel` fails first.
    fn acquire(self: &Arc<Self>, cancel: &Cancel) -> Result<()> {
        let mut queue = self.queue.lock();
        if queue.free_slots > 0 {
            queue.free_slots -= 1;
            return Ok(());
        }
        let waiter = Arc::new(Waiter { thread: thread::current(), is_granted: false.into() });
        queue.claims.push(current_tenant(), Claim::Thread(waiter.clone()));
        self.dispatch(queue);
        while !waiter.is_granted.load(Relaxed) {
            thread::park_timeout(CANCEL_POLL);
            if let Err(error) = cancel.check() {
                let mut queue = self.queue.lock();
                // Slots are granted under the lock, so the claim is either granted or still queued.
                queue.free_slots += usize::from(waiter.is_granted.load(Relaxed));
                queue
                    .claims
                    .retain(|claim| !matches!(claim, Claim::Thread(other) if Arc::ptr_eq(other, &waiter)));
                self.dispatch(queue);
                return Err(error);
            }
        }
        Ok(())
    }

    /// Grants the free slots to the next claims that can use them, unlocks the queue, and wakes their threads.
    fn dispatch(self: &Arc<Self>, mut queue: MutexGuard<'_, Queue>) {
        let mut waiters = SmallVec::<[Arc<Waiter>; 2]>::new();
        let mut helpers = SmallVec::<[(usize, Arc<Gate>, TenantId); 8]>::new();
        while queue.free_slots > 0 {
            // A worker that waits inside a nested call is not idle, so there may be a slot but no worker.
            let has_worker = !queue.idle_workers.is_empty();
            match queue.claims.pop_where(|claim| has_worker || matches!(claim, Claim::Thread(_))) {
                Some((_, Claim::Thread(waiter))) => {
                    waiter.is_granted.store(true, Relaxed);
                    waiters.push(waiter);
                }
                Some((tenant, Claim::Helper(gate))) => {
                    helpers.extend(queue.idle_workers.pop().map(|worker| (worker, gate, tenant)))
                }
                None => break,
            }
            queue.free_slots -= 1;
        }
        self.has_claims.store(!queue.claims.is_empty(), Relaxed);
        drop(queue);
        waiters.iter().for_each(|waiter| waiter.thread.unpark());
        for (worker, gate, tenant) in helpers {
            let assignment = Assignment { slots: self.clone(), gate, tenant };
            self.workers[worker].send(assignment).expect("a worker lives as long as its pool");
        }
    }
}

/// The life of worker number `index`: one turn for each assignment.
fn work(index: usize, assignments: &Receiver<Assignment>) {
    while let Some(Assignment { slots, gate, tenant }) = next_assignment(assignments) {
        CURRENT.set(Some(slots.clone()));
        TURN_END.set(Some(Instant::now() + TURN));
        HELPED.set(Some(tenant));
        let has_more = gate.run();
        CURRENT.set(None);
        let mut queue = slots.queue.lock();
        queue.free_slots += usize::from(TURN_END.take().is_some());
        queue.idle_workers.push(index);
        if has_more && !gate.is_closed() {
            queue.claims.push(tenant, Claim::Helper(gate));
        }
        slots.dispatch(queue);
    }
}

fn next_assignment(assignments: &Receiver<Assignment>) -> Option<Assignment> {
    let spin_end = Instant::now() + IDLE_SPIN;
    while Instant::now() < spin_end {
        if let Ok(assignment) = assignments.try_recv() {
            return Some(assignment);
        }
        thread::yield_now();
    }
    assignments.recv().ok()
}

fn current_tenant() -> TenantId {
    HELPED.get().unwrap_or_else(TenantId::current)
}

fn with_current<R>(action: impl FnOnce(&Arc<Slots>) -> R) -> Option<R> {
    CURRENT.with_borrow(|slots| slots.as_ref().map(action))
}

pub(super) fn is_inside() -> bool {
    CURRENT.with_borrow(Option::is_some)
}

/// The size of the pool, or 1 outside any.
pub(crate) fn current_size() -> usize {
    with_current(|slots| slots.size()).unwrap_or(1)
}

/// Whether one request has the pool to itself.
pub(super) fn has_one_caller() -> bool {
    with_current(|slots| slots.callers.load(Relaxed) == 1).unwrap_or(false)
}

/// Whether the next [`checkpoint`] will queue for a slot.
pub(crate) fn turn_is_over() -> bool {
    let is_over = |slots: &Arc<Slots>| {
        TURN_END.get().is_none_or(|end| slots.has_claims.load(Relaxed) && Instant::now() >= end)
    };
    with_current(is_over).unwrap_or(false)
}

/// Fails if the request is cancelled. Otherwise returns with a slot, after others have had their turns.
///
/// Work that may take longer than a [`TURN`] calls this between its blocks.
pub(crate) fn checkpoint(cancel: &Cancel) -> Result<()> {
    cancel.check()?;
    if turn_is_over() {
        release_slot();
        with_current(|slots| slots.acquire(cancel)).transpose()?;
        TURN_END.set(Some(Instant::now() + TURN));
    }
    Ok(())
}

/// Gives back this thread's slot, if it holds one.
pub(crate) fn release_slot() {
    if TURN_END.take().is_some() {
        with_current(|slots| {
            let mut queue = slots.queue.lock();
            queue.free_slots += 1;
            slots.dispatch(queue);
        });
    }
}

/// Queues claims for `count` workers, each of which takes turns at `gate` for as long as its task returns true.
pub(super) fn request_helpers(gate: &Arc<Gate>, count: usize) {
    with_current(|slots| {
        let mut queue = slots.queue.lock();
        (0..count).for_each(|_| queue.claims.push(current_tenant(), Claim::Helper(gate.clone())));
        slots.dispatch(queue);
    });
}

/// Removes the claims for a closed `gate` that are still queued.
pub(super) fn withdraw_helpers(gate: &Arc<Gate>) {
    with_current(|slots| {
        let mut queue = slots.queue.lock();
        queue.claims.retain(|claim| !matches!(claim, Claim::Helper(other) if Arc::ptr_eq(other, gate)));
        slots.dispatch(queue);
    });
}
