//! The token by which a deadline or a departed client stops a request's work.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{Result, bail};

/// Says whether a request's work should go on. Clones share one flag.
#[derive(Clone, Debug, Default)]
pub struct Cancel {
    flag: Arc<Flag>,
    deadline: Option<Instant>,
    timeout: Duration,
}

#[derive(Debug, Default)]
struct Flag {
    is_stopped: AtomicBool,
    /// The tasks that await [`Cancel::stopped`].
    waiting: Mutex<Vec<Waker>>,
}

impl Cancel {
    /// A token that expires `timeout` after `start`. The default token never expires.
    pub fn after(start: Instant, timeout: Duration) -> Self {
        Self { flag: Arc::default(), deadline: start.checked_add(timeout), timeout }
    }

    /// When the token expires.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Makes every later [`check`](Self::check) fail.
    pub fn stop(&self) {
        self.flag.is_stopped.store(true, Ordering::Relaxed);
        let waiting = std::mem::take(&mut *self.flag.waiting.lock());
        waiting.into_iter().for_each(Waker::wake);
    }

    /// Waits until the token is stopped. The deadline does not end this wait, so pair it with a timer.
    pub async fn stopped(&self) {
        poll_fn(|context| {
            // The flag is read under the lock, so a later `stop` finds the waker.
            let mut waiting = self.flag.waiting.lock();
            if self.flag.is_stopped.load(Ordering::Relaxed) {
                return Poll::Ready(());
            }
            if !waiting.iter().any(|waker| waker.will_wake(context.waker())) {
                waiting.push(context.waker().clone());
            }
            Poll::Pending
        })
        .await;
    }

    /// Fails once the token has expired or been stopped. It reads the clock, so call it
    /// between blocks of work, not between elements.
    pub fn check(&self) -> Result<()> {
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            bail!(DeadlineExceeded, "the request ran past its timeout of {:?}", self.timeout);
        }
        if self.flag.is_stopped.load(Ordering::Relaxed) {
            bail!(Unavailable, "the request was cancelled");
        }
        Ok(())
    }
}
