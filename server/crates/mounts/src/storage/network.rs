//! The runtime under the S3 clients.

use std::time::Duration;

use arrayd_tensor::{Cancel, Result, error};
use tokio::runtime::{Builder, Handle, Runtime};

/// How often a wait looks whether its request has been stopped.
const POLL: Duration = Duration::from_millis(25);

#[derive(Debug)]
pub struct Network {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Network {
    pub fn start() -> Result<Self> {
        // It fails only if the process has chosen a provider already.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but aws-lc takes minutes to build"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let threads = std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 4).clamp(2, 8));
        let runtime =
            Builder::new_multi_thread().worker_threads(threads).thread_name("s3").enable_all().build();
        let runtime =
            runtime.map_err(|cause| error!(Unavailable, "cannot start the threads for S3: {cause}"))?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// Runs `work` on this thread until it ends or `cancel` says to stop.
    pub fn wait<T>(&self, work: impl Future<Output = Result<T>>, cancel: &Cancel) -> Result<T> {
        self.handle.block_on(async {
            let mut work = std::pin::pin!(work);
            loop {
                cancel.check()?;
                if let Ok(outcome) = tokio::time::timeout(POLL, &mut work).await {
                    return outcome;
                }
            }
        })
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // A plain drop would panic in async code.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
