//! Lends a borrowed closure to other threads, without waiting for those that have not begun.
//!
//! The scopes of std and rayon wait for every job that was spawned, even one that is still queued behind other
//! requests' work. A gate waits only for the threads that are inside its closure, and turns later ones away.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::thread::{self, Thread};

/// The bit of [`Gate::state`] that is set once no thread may enter.
const CLOSED: usize = 1 << (usize::BITS - 1);

type Task<'a> = dyn Fn() -> bool + Sync + 'a;

#[derive(Debug)]
pub(super) struct Gate {
    /// Valid until the gate is closed and empty.
    task: *const Task<'static>,
    /// The number of threads inside, and [`CLOSED`].
    state: AtomicUsize,
    owner: Thread,
}

// SAFETY: the pointer is only used as a shared reference to a closure that is `Sync`.
unsafe impl Send for Gate {}
// SAFETY: as for `Send`.
unsafe impl Sync for Gate {}

impl Gate {
    /// Calls `body` with an open gate to `task`. Then closes it, and waits for the threads inside.
    ///
    /// `task` must not panic, or the wait never ends.
    pub fn scope<'a>(task: &'a Task<'a>, body: impl FnOnce(&Arc<Self>)) {
        /// Does the closing and the waiting, also if `body` panics.
        struct Guard(Arc<Gate>);

        impl Drop for Guard {
            fn drop(&mut self) {
                self.0.close();
                while !self.0.is_empty() {
                    thread::park();
                }
            }
        }

        // SAFETY: only the lifetime changes. `run` relies on the guard, and not on that lifetime.
        let task = unsafe { std::mem::transmute::<*const Task<'a>, *const Task<'static>>(task) };
        let guard = Guard(Arc::new(Self { task, state: 0.into(), owner: thread::current() }));
        body(&guard.0);
    }

    /// Calls the task and returns its result, or returns false if the gate is closed.
    pub fn run(&self) -> bool {
        let enter = |state| (state & CLOSED == 0).then_some(state + 1);
        if self.state.fetch_update(AcqRel, Acquire, enter).is_err() {
            return false;
        }
        // SAFETY: this thread was counted while the gate was open, so `scope` keeps borrowing the task until
        // the count falls below.
        let result = unsafe { (*self.task)() };
        if self.state.fetch_sub(1, AcqRel) == CLOSED + 1 {
            self.owner.unpark();
        }
        result
    }

    pub fn close(&self) {
        self.state.fetch_or(CLOSED, AcqRel);
    }

    pub fn is_closed(&self) -> bool {
        self.state.load(Acquire) & CLOSED != 0
    }

    /// Whether no thread is inside.
    pub fn is_empty(&self) -> bool {
        self.state.load(Acquire) & !CLOSED == 0
    }
}
