//! The worker threads that all requests share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arrayd_kernels::Level;
use arrayd_tensor::{Result, error};
use parking_lot::Mutex;

use crate::cores::Cores;

/// How long a worker keeps to one request while others may be waiting.
const TURN: Duration = Duration::from_millis(20);

/// How long a caller that has run out of items stays awake for the workers' last ones.
const SPIN: Duration = Duration::from_micros(200);

/// A worker that waits for a tile's pins takes up other tiles meanwhile, on the same stack.
const STACK_BYTES: usize = 16 << 20;

/// The rayon pool, and the SIMD level of its kernels. Clones share the threads.
#[derive(Clone, Debug)]
pub struct Pool(Arc<Threads>);

#[derive(Debug)]
struct Threads {
    workers: rayon::ThreadPool,
    /// As many again, for long stages that cannot stop after a turn. The system takes turns for them.
    long: rayon::ThreadPool,
    /// The number of calls of [`Pool::share`] that are under way.
    sharing: AtomicUsize,
    level: Level,
}

impl Pool {
    /// Starts `threads` workers.
    pub fn new(threads: usize, level: Level) -> Result<Self> {
        let (workers, long) = (start("cpu", threads)?, start("long", threads)?);
        Ok(Self(Arc::new(Threads { workers, long, sharing: 0.into(), level })))
    }

    pub(crate) fn level(&self) -> Level {
        self.0.level
    }

    /// Runs a stage that shares out its own work, on the threads for one that is long or for one that is not.
    pub(crate) fn install<R: Send>(&self, is_long: bool, stage: impl FnOnce() -> R + Send) -> R {
        if is_long { &self.0.long } else { &self.0.workers }.install(stage)
    }

    /// The number of workers.
    pub fn size(&self) -> usize {
        self.0.workers.current_num_threads()
    }

    /// Whether the current thread is one of the workers.
    pub(crate) fn is_worker(&self) -> bool {
        self.0.workers.current_thread_index().is_some()
    }

    /// Runs `work` for each of `items`, giving each worker a `state` of its own.
    ///
    /// Rayon starts a new job only when it has nothing else to do, so one long request would hold
    /// up all others. Workers therefore stop after a turn, and the rest goes to the back of the queue.
    ///
    /// A caller that has the pool to itself stands in for one worker, which spares two waits for a thread to wake.
    pub(crate) fn share<T: Send, S>(
        &self,
        items: impl ExactSizeIterator<Item = T> + Send,
        state: impl Fn() -> S + Sync,
        work: impl Fn(&S, T) -> Result<()> + Sync,
    ) -> Result<()> {
        let (mut left, queue) = (items.len(), Mutex::new(Ok(items)));
        while left > 0 {
            let turn = || {
                let (state, end) = (state(), Instant::now() + TURN);
                let next = || queue.lock().as_mut().ok()?.next();
                while let Some(item) = next() {
                    if let Err(error) = work(&state, item) {
                        *queue.lock() = Err(error);
                    } else if Instant::now() >= end {
                        break;
                    }
                }
            };
            let workers = left.min(self.size());
            let (sharing, running) = (Counted::new(&self.0.sharing), AtomicUsize::new(0));
            let joins = sharing.before == 0 && !self.is_worker();
            let cores = joins.then(Cores::default);
            let take_core = || cores.iter().for_each(Cores::take);
            take_core();
            self.0.workers.in_place_scope(|scope| {
                for _ in usize::from(joins)..workers {
                    let running = Counted::new(&running);
                    scope.spawn(|_| {
                        let _running = running;
                        take_core();
                        turn();
                    });
                }
                if joins {
                    // A worker that has been queued behind this thread gets its chance to move.
                    std::thread::yield_now();
                    turn();
                    let end = Instant::now() + SPIN;
                    while running.load(Relaxed) > 0 && Instant::now() < end {
                        std::thread::yield_now();
                    }
                }
            });
            left = queue.lock().as_ref().map_err(Clone::clone)?.len();
        }
        Ok(())
    }
}

/// Adds one to a count for as long as it lives.
struct Counted<'a> {
    count: &'a AtomicUsize,
    before: usize,
}

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        Self { count, before: count.fetch_add(1, Relaxed) }
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Relaxed);
    }
}

fn start(name: &'static str, threads: usize) -> Result<rayon::ThreadPool> {
    let builder = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES);
    let builder = builder.thread_name(move |index| format!("arrayd-{name}-{index}"));
    builder.build().map_err(|cause| error!(Internal, "cannot start {threads} worker threads: {cause}"))
}
