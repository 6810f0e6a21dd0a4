//! The worker threads that all requests share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayd_kernels::Level;
use arrayd_tensor::{Result, error};
use parking_lot::Mutex;

/// How long a worker keeps to one request while others may be waiting.
const TURN: Duration = Duration::from_millis(20);

/// A worker that waits for a tile's pins takes up other tiles meanwhile, on the same stack.
const STACK_BYTES: usize = 16 << 20;

/// The rayon pool, and the SIMD level of its kernels. Clones share the threads.
#[derive(Clone, Debug)]
pub struct Pool {
    pub(crate) threads: Arc<rayon::ThreadPool>,
    /// As many again, for long stages that cannot stop after a turn. The system takes turns for them.
    pub(crate) long: Arc<rayon::ThreadPool>,
    pub(crate) level: Level,
}

impl Pool {
    /// Starts `threads` workers.
    pub fn new(threads: usize, level: Level) -> Result<Self> {
        let start = |name: &'static str| {
            let builder = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES);
            let pool = builder.thread_name(move |index| format!("arrayd-{name}-{index}")).build();
            pool.map(Arc::new)
                .map_err(|cause| error!(Internal, "cannot start {threads} worker threads: {cause}"))
        };
        Ok(Self { threads: start("cpu")?, long: start("long")?, level })
    }

    /// Whether the current thread is one of the workers.
    pub(crate) fn is_worker(&self) -> bool {
        self.threads.current_thread_index().is_some()
    }

    /// Runs `work` for each of `items`, giving each worker a `state` of its own.
    ///
    /// Rayon starts a new job only when it has nothing else to do, so one long request would hold
    /// up all others. Workers therefore stop after a turn, and the rest goes to the back of the queue.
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
            let workers = left.min(self.threads.current_num_threads());
            self.threads.in_place_scope(|scope| (0..workers).for_each(|_| scope.spawn(|_| turn())));
            left = queue.lock().as_ref().map_err(Clone::clone)?.len();
        }
        Ok(())
    }
}
