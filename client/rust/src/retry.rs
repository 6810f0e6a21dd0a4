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

    /// The pause after a try that follows this many `failures`, or `None` if that try is the last.
    pub(crate) fn pause(self, failures: u32) -> Option<Duration> {
        let longest = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(failures)).min(LONGEST_PAUSE);
        (failures < self.retries).then(|| longest.mul_f64(1.0 - fastrand::f64() / 2.0))
    }

    /// Runs `attempt` on `input`, with retries. Each retry needs a `copy` of the input, so an upload that
    /// cannot be read twice is tried once.
    pub(crate) async fn run<I, T, F: Future<Output = Result<T>>>(
        self,
        mut input: I,
        copy: impl Fn(&I) -> Option<I>,
        attempt: impl Fn(I) -> F,
    ) -> Result<T> {
        let started = Instant::now();
        for pause in (0..).map_while(|failures| self.pause(failures)) {
            let spare = copy(&input);
            let error = match attempt(input).await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let may_retry = error.is_safe_to_retry() && started.elapsed() + pause < self.patience;
            input = spare.filter(|_| may_retry).ok_or(error)?;
            tokio::time::sleep(pause).await;
        }
        attempt(input).await
    }
}
