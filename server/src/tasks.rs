//! Stops one request from harming the others on the async runtime: by blocking a worker thread, by panicking,
//! or by running past its deadline.

use std::panic::AssertUnwindSafe;
use std::time::Instant;

use arrayd_tensor::{Code, Error, Result, error};
use futures_util::FutureExt;
use tokio::task::AbortHandle;

/// Up to this many bytes, parsing or printing is quicker than handing a worker's tasks over.
const LIGHT: usize = 64 << 10;

/// Does `work` on about `bytes` of data. If that is much, another thread serves this worker's other
/// requests meanwhile.
pub fn bulk<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes <= LIGHT { work() } else { tokio::task::block_in_place(work) }
}

/// Turns a panic in `work` into an error. The panic hook has logged it by then.
pub async fn contain_panic<T>(work: impl Future<Output = T>) -> Result<T> {
    let finished = AssertUnwindSafe(work).catch_unwind().await;
    finished
        .map_err(|_| error!(Internal, "this request ran into a bug in arrayd; the server's log says where"))
}

/// Logs an error that is the server's own fault. All others are for the client alone.
pub fn log_if_bug(error: &Error) {
    if error.code() == Code::Internal {
        tracing::error!(detail = error.message(), "a request failed");
    }
}

/// An action that happens at a set time, unless this is dropped first.
///
/// A reply's body is not polled while its reader is stalled, so it cannot watch its own deadline.
pub struct Alarm(AbortHandle);

impl Alarm {
    /// Does `action` at `time`.
    pub fn at(time: Instant, action: impl FnOnce() + Send + 'static) -> Self {
        Self(tokio::spawn(tokio::time::sleep_until(time.into()).map(|()| action())).abort_handle())
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_becomes_an_internal_error() {
        let failed: Result<()> = contain_panic(async { panic!("a bug") }).await;
        assert_eq!(failed.unwrap_err().code(), Code::Internal);
    }
}
