//! Keeps the threads of one parallel loop on cores of their own.
//!
//! Linux may queue a thread behind the one that woke it although another core is idle, above all in a virtual
//! machine, and leave it there for a millisecond. Pinning would not do, since the cores are not arrayd's alone.

#[cfg(target_os = "linux")]
pub(crate) use linux::Cores;

#[cfg(target_os = "linux")]
mod linux {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

    /// A bit for each core on which a thread has begun the work.
    #[derive(Default)]
    pub(crate) struct Cores([AtomicU64; CpuSet::MAX_CPU / 64]);

    impl Cores {
        /// Takes this thread's core. If another has it, the thread first moves to a free one, where there is one.
        pub fn take(&self) {
            if self.mark(sched_getcpu()) {
                return;
            }
            let Ok(allowed) = sched_getaffinity(None) else { return };
            let mut free = allowed;
            for (index, word) in self.0.iter().enumerate() {
                let mut taken = word.load(Relaxed);
                while taken != 0 {
                    free.unset(64 * index + taken.trailing_zeros() as usize);
                    taken &= taken - 1;
                }
            }
            // An empty set is refused, and the thread stays where it is.
            _ = sched_setaffinity(None, &free).and_then(|()| sched_setaffinity(None, &allowed));
            self.mark(sched_getcpu());
        }

        /// Marks `core` as taken, and returns whether it was free.
        fn mark(&self, core: usize) -> bool {
            let bit = 1 << (core % 64);
            self.0.get(core / 64).is_none_or(|word| word.fetch_or(bit, Relaxed) & bit == 0)
        }
    }
}

#[cfg(not(target_os = "linux"))]
#[derive(Default)]
pub(crate) struct Cores {}

#[cfg(not(target_os = "linux"))]
impl Cores {
    pub fn take(&self) {}
}
