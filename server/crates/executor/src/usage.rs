//! What requests have cost, in counts that do not depend on the machine.

use std::sync::atomic::{
    AtomicUsize,
    Ordering::{Relaxed, Release},
};

/// The cost of one executor, or the sum over all that have ended.
#[derive(Debug, Default)]
pub struct Usage {
    /// The number of executors.
    pub programs: AtomicUsize,
    /// The stages that were planned.
    pub planned: AtomicUsize,
    /// The [work](arrayd_schedule::Plan::total_work) that kernels did.
    pub work: AtomicUsize,
    /// The most memory that each was expected to hold.
    pub estimated_bytes: AtomicUsize,
    /// The most that each held.
    pub peak_bytes: AtomicUsize,
}

impl Usage {
    /// Adds the figures of `other`, which is one executor's.
    pub(crate) fn add(&self, other: &Self) {
        let Self { planned, work, estimated_bytes, peak_bytes, .. } = other;
        self.planned.fetch_add(planned.load(Relaxed), Relaxed);
        self.work.fetch_add(work.load(Relaxed), Relaxed);
        self.estimated_bytes.fetch_add(estimated_bytes.load(Relaxed), Relaxed);
        self.peak_bytes.fetch_add(peak_bytes.load(Relaxed), Relaxed);
        // Last, so that a reader who sees this count sees the figures too.
        self.programs.fetch_add(1, Release);
    }
}
