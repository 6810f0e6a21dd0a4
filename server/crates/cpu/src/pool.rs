//! The worker threads that all requests share.

use std::sync::Arc;

use arrayd_kernels::Level;
use arrayd_tensor::{Result, error};

/// A worker that waits for a tile's pins takes up other tiles meanwhile, on the same stack.
const STACK_BYTES: usize = 16 << 20;

/// The rayon pool, and the SIMD level of its kernels. Clones share the threads.
#[derive(Clone, Debug)]
pub struct Pool {
    pub(crate) threads: Arc<rayon::ThreadPool>,
    pub(crate) level: Level,
}

impl Pool {
    /// Starts `threads` workers.
    pub fn new(threads: usize, level: Level) -> Result<Self> {
        let threads = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .stack_size(STACK_BYTES)
            .thread_name(|index| format!("arrayd-cpu-{index}"))
            // The panic hook has reported it, and the job's owner finds its channel closed.
            .panic_handler(|_| {})
            .build()
            .map_err(|cause| error!(Internal, "cannot start {threads} worker threads: {cause}"))?;
        Ok(Self { threads: Arc::new(threads), level })
    }

    /// Runs `job` on a worker. It must not wait for a client.
    pub fn spawn(&self, job: impl FnOnce() + Send + 'static) {
        self.threads.spawn(job);
    }
}
