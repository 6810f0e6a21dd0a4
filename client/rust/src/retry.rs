//! Tries a call again, where it is known to have changed nothing.

use std::time::{Duration, Instant};

use crate::Result;

const RETRIES: u32 = 5;

/// The pause doubles from the first to the longest. Up to half is taken off each at random, so that
/// clients which were refused together do not come back together.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// No retry starts later than this after the first try.
const PATIENCE: Duration = Duration::from_secs(30);

/// How long to keep trying.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Retry {
    retries: u32,
    patience: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self::times(RETRIES)
    }
}

impl Retry {
    pub(crate) fn times(retries: u32) -> Self {
        Self { retries, patience: PATIENCE }
    }

    /// Gives up sooner if `timeout` is shorter.
    pub(crate) fn within(self, timeout: Option<Duration>) -> Self {
        Self { patience: timeout.map_or(self.patience, |timeout| timeout.min(self.patience)), ..self }
    }

    /// Runs `attempt` on `input`, with retries. Each retry needs a `copy` of the input, so an upload that
    /// cannot be read twice is tried once.
    pub(crate) async fn run<I, T, F: Future<Output = Result<T>>>(
        self,
        mut input: I,
        copy: impl Fn(&I) -> Option<I>,
        attempt: impl Fn(I) -> F,
    ) -> Result<T> {
        let (started, mut longest) = (Instant::now(), FIRST_PAUSE);
        for _ in 0..self.retries {
            let spare = copy(&input);
            let error = match attempt(input).await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let pause = longest.mul_f64(1.0 - fastrand::f64() / 2.0);
            let may_retry = error.is_safe_to_retry() && started.elapsed() + pause < self.patience;
            input = spare.filter(|_| may_retry).ok_or(error)?;
            tokio::time::sleep(pause).await;
            longest = LONGEST_PAUSE.min(2 * longest);
        }
        attempt(input).await
    }
}
