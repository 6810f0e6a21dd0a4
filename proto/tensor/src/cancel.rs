//! The token by which a deadline or a departed client stops a request's work.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::{Result, bail};

/// Says whether a request's work should go on. Clones share one flag.
#[derive(Clone, Debug, Default)]
pub struct Cancel {
    stopped: Arc<AtomicBool>,
    deadline: Option<Instant>,
    timeout: Duration,
}

impl Cancel {
    /// A token that expires `timeout` after `start`. The default token never expires.
    pub fn after(start: Instant, timeout: Duration) -> Self {
        Self { stopped: Arc::default(), deadline: start.checked_add(timeout), timeout }
    }

    /// When the token expires.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Makes every later [`check`](Self::check) fail.
    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    /// Fails once the token has expired or been stopped. It reads the clock, so call it
    /// between blocks of work, not between elements.
    pub fn check(&self) -> Result<()> {
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            bail!(DeadlineExceeded, "the request ran past its timeout of {:?}", self.timeout);
        }
        if self.stopped.load(Ordering::Relaxed) {
            bail!(Unavailable, "the request was cancelled");
        }
        Ok(())
    }
}
