//! Keeps the threads of one piece of work on cores of their own.
//!
//! Linux may queue a thread behind the one that woke it although another core is idle, above all in a virtual
//! machine, and leave it there for a millisecond. Pinning would not do, since the cores are not arrayd's alone.

#[cfg(target_os = "linux")]
pub(crate) use linux::Cores;

#[cfg(target_os = "linux")]
mod linux {
    use parking_lot::Mutex;
    use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

    /// The cores on which threads have begun the work.
    #[derive(Default)]
    pub(crate) struct Cores(Mutex<Vec<usize>>);

    impl Cores {
        /// Takes this thread's core. If another has it, the thread first moves to a free one, where there is one.
        pub fn take(&self) {
            let mut taken = self.0.lock();
            if taken.contains(&sched_getcpu())
                && let Ok(allowed) = sched_getaffinity(None)
            {
                let mut free = allowed;
                taken.iter().filter(|&&core| core < CpuSet::MAX_CPU).for_each(|&core| free.unset(core));
                drop(taken);
                // An empty set is refused, and the thread stays where it is.
                _ = sched_setaffinity(None, &free).and_then(|()| sched_setaffinity(None, &allowed));
                taken = self.0.lock();
            }
            taken.push(sched_getcpu());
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
