//! Ends a task from outside, which frees whatever it waits to write.

use futures_util::future::{AbortHandle, Abortable};

tokio::task_local! {
    static CURRENT: Hangup;
}

/// Ends one connection, or resets one HTTP/2 stream.
///
/// hyper does not poll a reply whose reader stands still, so the reply cannot fail by itself. Only
/// dropping the task that sends it will do.
#[derive(Clone)]
pub struct Hangup(AbortHandle);

impl Hangup {
    /// Spawns the task that `make` gives, which the hangup that it is handed will end.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(make: impl FnOnce(Self) -> F) {
        let (handle, registration) = AbortHandle::new_pair();
        let hangup = Self(handle);
        tokio::spawn(CURRENT.scope(hangup.clone(), Abortable::new(make(hangup), registration)));
    }

    /// What ends the request that is being answered: its stream, or in HTTP/1 its connection.
    pub fn current() -> Self {
        CURRENT.get()
    }

    /// Ends the task as soon as it waits.
    pub fn now(&self) {
        self.0.abort();
    }

    /// Whether that has been asked for.
    pub fn is_wanted(&self) -> bool {
        self.0.is_aborted()
    }
}

/// Runs each HTTP/2 stream as a task with a [`Hangup`] of its own.
#[derive(Clone)]
pub struct Streams;

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        Hangup::spawn(|_| stream);
    }
}
