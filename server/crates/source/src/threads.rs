//! The threads that wait for disks and networks, so that the CPU's workers never do.

use std::panic::resume_unwind;
use std::sync::{Arc, OnceLock};

use arrayd_tensor::{Result, error};
use rayon::prelude::*;

/// The fewest requests to a remote store that can be under way at once.
const LEAST_REMOTE: usize = 16;

/// A server's two sets of I/O threads. They are separate so that a remote store that is down holds up no
/// local one. Each starts when it is first needed, and clones share them.
#[derive(Clone, Debug)]
pub struct Io(Arc<Sets>);

#[derive(Debug)]
struct Sets {
    workers: usize,
    local: OnceLock<Result<IoThreads>>,
    remote: OnceLock<Result<IoThreads>>,
}

impl Io {
    /// The threads for a server that computes on this many `workers`.
    pub fn new(workers: usize) -> Self {
        Self(Arc::new(Sets { workers, local: OnceLock::new(), remote: OnceLock::new() }))
    }

    /// The threads for remote storage, or those for local storage.
    pub fn threads(&self, is_remote: bool) -> Result<&IoThreads> {
        let Sets { workers, local, remote } = &*self.0;
        let started = if is_remote {
            remote.get_or_init(|| IoThreads::start("net", LEAST_REMOTE.max(2 * workers)))
        } else {
            local.get_or_init(|| IoThreads::start("disk", *workers))
        };
        started.as_ref().map_err(Clone::clone)
    }
}

/// Threads whose jobs may block on storage.
#[derive(Debug)]
pub struct IoThreads(rayon::ThreadPool);

impl IoThreads {
    fn start(name: &'static str, count: usize) -> Result<Self> {
        let builder = rayon::ThreadPoolBuilder::new()
            .num_threads(count)
            .thread_name(move |index| format!("arrayd-{name}-{index}"))
            // Nothing waits for a spawned job, so a panic there would otherwise end the process.
            .panic_handler(drop);
        builder
            .build()
            .map(Self)
            .map_err(|cause| error!(Internal, "cannot start {count} I/O threads: {cause}"))
    }

    /// The number of jobs that can run at once.
    pub fn count(&self) -> usize {
        self.0.current_num_threads()
    }

    /// Queues `job`. Jobs start in the order in which they were queued.
    pub fn spawn(&self, job: impl FnOnce() + Send + 'static) {
        self.0.spawn_fifo(job);
    }

    /// Runs `work` for each of `items`, until one fails. The caller runs no other job while it waits, so it
    /// may hold a lock.
    pub fn for_each<T: Send>(
        &self,
        mut items: impl Iterator<Item = T> + Send,
        work: impl Fn(T) -> Result<()> + Send + Sync,
    ) -> Result<()> {
        if self.0.current_thread_index().is_some() {
            return items.try_for_each(work);
        }
        let run = || self.0.install(|| items.par_bridge().try_for_each(work));
        if rayon::current_thread_index().is_none() {
            return run();
        }
        // A worker of another pool would take up that pool's jobs inside `install`, so a plain thread waits for it.
        std::thread::scope(|scope| scope.spawn(run).join().unwrap_or_else(|panic| resume_unwind(panic)))
    }
}
