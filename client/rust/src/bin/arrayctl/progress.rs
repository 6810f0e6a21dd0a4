//! The progress bar, which appears only on a terminal, and only once a transfer proves long.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressBarIter, ProgressDrawTarget, ProgressStyle};
use tokio::io::AsyncRead;

const DELAY: Duration = Duration::from_millis(500);

const TEMPLATE: &str = "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";

/// Counts the bytes of a transfer. Dropping it clears the bar.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(verb: &'static str) -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
        let bar = ProgressBar::with_draw_target(Some(0), ProgressDrawTarget::hidden());
        let bar = bar.with_style(style).with_message(verb);
        let waiting = bar.downgrade();
        tokio::spawn(async move {
            tokio::time::sleep(DELAY).await;
            if let Some(bar) = waiting.upgrade() {
                // This target draws nothing unless it is a terminal. The next bytes draw the bar.
                bar.set_draw_target(ProgressDrawTarget::stderr());
            }
        });
        Self(bar)
    }

    /// Adds `bytes` to what is to be moved.
    pub fn expect(&self, bytes: u64) {
        self.0.inc_length(bytes);
    }

    /// Adds `bytes` to what has been moved.
    pub fn advance(&self, bytes: usize) {
        self.0.inc(bytes as u64);
    }

    /// A reader whose bytes count as moved.
    pub fn counting<R: AsyncRead + Unpin>(&self, reader: R) -> ProgressBarIter<R> {
        self.0.wrap_async_read(reader)
    }

    /// Like [`counting`](Self::counting), for the readers of another try: the count starts afresh.
    pub fn recounting<R: AsyncRead + Unpin>(&self) -> impl Fn(R) -> ProgressBarIter<R> + use<R> {
        let bar = self.0.clone();
        move |reader| bar.clone().with_position(0).wrap_async_read(reader)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
