//! The threads that all requests share.
//!
//! A pool of `size` threads has `size` *slots*, and a thread computes only while it holds one. A caller runs its
//! own loop, and idle workers join it as *helpers*. So a loop makes progress whatever the workers are doing, and
//! a request that has the pool to itself wakes one thread fewer.

mod gate;
mod slots;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arrayd_kernels::Level;
use arrayd_tensor::{Cancel, Error, Result};
use parking_lot::Mutex;

use self::gate::Gate;
pub use self::slots::Membership;
use self::slots::Slots;
pub(crate) use self::slots::{TURN, checkpoint, current_size, release_slot, turn_is_over};
use crate::cores::Cores;

/// How long a caller that has run out of indices stays awake for its helpers' last ones.
const SPIN: Duration = Duration::from_micros(200);

thread_local! {
    /// When this thread's last shared loop ended. Helpers that have just run are on cores of their own, and to yield for
    /// them would give a whole time slice to any other process.
    static LAST_SHARED: std::cell::Cell<Option<Instant>> = const { std::cell::Cell::new(None) };
}

/// The worker threads, and the SIMD level of their kernels. Clones share the threads.
#[derive(Clone, Debug)]
pub struct Pool {
    slots: Arc<Slots>,
    level: Level,
}

impl Pool {
    /// Starts `threads` workers.
    pub fn new(threads: usize, level: Level) -> Result<Self> {
        Ok(Self { slots: Slots::start(threads.max(1))?, level })
    }

    /// The SIMD level of the kernels.
    pub fn level(&self) -> Level {
        self.level
    }

    /// The most threads that compute at once.
    pub fn size(&self) -> usize {
        self.slots.size()
    }

    /// Whether this thread is inside [`install`](Self::install) or [`for_each`](Self::for_each).
    pub fn is_worker(&self) -> bool {
        slots::is_inside()
    }

    /// Waits for a slot, and runs `stage` on this thread. Its kernels may share their work with the pool.
    pub fn install<R>(&self, cancel: &Cancel, stage: impl FnOnce() -> Result<R>) -> Result<R> {
        let _membership = self.slots.enter();
        checkpoint(cancel)?;
        stage()
    }

    /// Puts this thread inside the pool until the guard is dropped. It must call [`take_turn`](Self::take_turn)
    /// between its blocks of work, and must not wait for storage meanwhile.
    pub fn enter(&self) -> Membership {
        self.slots.enter()
    }

    /// Fails if the request is cancelled. Otherwise a thread that is inside the pool returns with a slot, after others
    /// have had their turns.
    pub fn take_turn(&self, cancel: &Cancel) -> Result<()> {
        checkpoint(cancel)
    }

    /// Calls `work` for each index below `count`, on up to `threads` threads, until a call fails or `cancel` does.
    ///
    /// Indices are handed out in rising order. A thread makes a `state` when its turn begins and drops it when
    /// the turn ends, so at most `threads` states exist at once. Calls may be nested.
    ///
    /// A nested loop or a long kernel may give up its slot in the middle of `work`. So `work` must not block
    /// on another index that contains one: all the slots could go to threads that wait for it.
    pub fn for_each<S>(
        &self,
        count: usize,
        threads: usize,
        cancel: &Cancel,
        state: impl Fn() -> Result<S> + Sync,
        work: impl Fn(&mut S, usize) -> Result<()> + Sync,
    ) -> Result<()> {
        if self.is_worker() {
            return for_each(count, threads, cancel, state, work);
        }
        let _membership = self.slots.enter();
        Loop::new(count, cancel).run(threads, state, work)
    }
}

/// [`Pool::for_each`] on the pool that this thread is inside. Outside any, this thread does all the work.
pub(crate) fn for_each<S>(
    count: usize,
    threads: usize,
    cancel: &Cancel,
    state: impl Fn() -> Result<S> + Sync,
    work: impl Fn(&mut S, usize) -> Result<()> + Sync,
) -> Result<()> {
    Loop::new(count, cancel).run(threads, state, work)?;
    // The slot may have been given up during the wait for the helpers.
    checkpoint(cancel)
}

/// What the threads of one call of [`for_each`] share.
struct Loop<'a> {
    next: Counter,
    count: usize,
    cancel: &'a Cancel,
    has_failed: AtomicBool,
    first_failure: Mutex<Option<Failure>>,
}

/// Every thread writes this for every index, so it has cache lines of its own.
#[repr(align(128))]
struct Counter(AtomicUsize);

enum Failure {
    Error(Error),
    Panic(Box<dyn Any + Send>),
}

impl<'a> Loop<'a> {
    fn new(count: usize, cancel: &'a Cancel) -> Self {
        Self { next: Counter(0.into()), count, cancel, has_failed: false.into(), first_failure: None.into() }
    }

    fn run<S>(
        self,
        threads: usize,
        state: impl Fn() -> Result<S> + Sync,
        work: impl Fn(&mut S, usize) -> Result<()> + Sync,
    ) -> Result<()> {
        checkpoint(self.cancel)?;
        let helpers = threads.min(self.count).min(current_size()).saturating_sub(1);
        self.run_turns(helpers, &|| self.turn(&state, &work));
        match self.first_failure.into_inner() {
            None => Ok(()),
            Some(Failure::Error(error)) => Err(error),
            Some(Failure::Panic(payload)) => resume_unwind(payload),
        }
    }

    /// Runs indices until this thread's turn is over. Returns whether any may be left.
    fn turn<S>(
        &self,
        state: impl Fn() -> Result<S>,
        work: impl Fn(&mut S, usize) -> Result<()>,
    ) -> Result<bool> {
        if self.has_failed.load(Relaxed) || self.next.0.load(Relaxed) >= self.count {
            return Ok(false);
        }
        let mut state = state()?;
        while !self.has_failed.load(Relaxed) {
            self.cancel.check()?;
            let index = self.next.0.fetch_add(1, Relaxed);
            if index >= self.count {
                break;
            }
            work(&mut state, index)?;
            if turn_is_over() {
                return Ok(index + 1 < self.count);
            }
        }
        Ok(false)
    }

    /// Takes turns on this thread and on up to `helpers` others, and returns when all of them have ended.
    fn run_turns(&self, helpers: usize, turn: &(dyn Fn() -> Result<bool> + Sync)) {
        let take_turns = || while self.record(|| checkpoint(self.cancel).and_then(|()| turn())) {};
        if helpers == 0 {
            return take_turns();
        }
        // Among several requests every core is busy, and moving a thread gains nothing.
        let cores = slots::has_one_caller().then(Cores::default);
        let take_core = || cores.iter().for_each(Cores::take);
        let help = || {
            take_core();
            self.record(turn)
        };
        take_core();
        Gate::scope(&help, |gate| {
            slots::request_helpers(gate, helpers);
            if cores.is_some() && LAST_SHARED.get().is_none_or(|end| end.elapsed() > SPIN) {
                // A helper that was woken on this thread's core gets its chance to move.
                std::thread::yield_now();
            }
            take_turns();
            gate.close();
            slots::withdraw_helpers(gate);
            let spin_end = Instant::now() + SPIN;
            while !gate.is_empty() {
                if cores.is_none() || Instant::now() >= spin_end {
                    return release_slot();
                }
                std::thread::yield_now();
            }
        });
        LAST_SHARED.set(Some(Instant::now()));
    }

    /// Runs a turn, and records its error or its panic. Returns whether indices may be left.
    fn record(&self, turn: impl FnOnce() -> Result<bool>) -> bool {
        let failure = match catch_unwind(AssertUnwindSafe(turn)) {
            Ok(Ok(has_more)) => return has_more,
            Ok(Err(error)) => Failure::Error(error),
            Err(payload) => Failure::Panic(payload),
        };
        self.first_failure.lock().get_or_insert(failure);
        self.has_failed.store(true, Relaxed);
        false
    }
}
