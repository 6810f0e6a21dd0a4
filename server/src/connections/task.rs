//! Aborts the task of a connection or a stream from outside, which frees the bytes that it waits to write.

use futures_util::future::{AbortHandle, Abortable};

tokio::task_local! {
    static CURRENT: TaskHandle;
}

/// A handle on the task that serves one connection or one HTTP/2 stream. Aborting it closes the connection,
/// or resets the stream.
///
/// hyper does not poll a reply whose client has stopped reading, so such a reply cannot fail by itself. The
/// only way to end it is to drop its task.
#[derive(Clone)]
pub struct TaskHandle(AbortHandle);

impl TaskHandle {
    /// Spawns the future that `make` returns. `make` is given the handle of the new task.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(make: impl FnOnce(Self) -> F) {
        let (handle, registration) = AbortHandle::new_pair();
        let task = Self(handle);
        tokio::spawn(CURRENT.scope(task.clone(), Abortable::new(make(task), registration)));
    }

    /// The task of the request that is being answered: its stream's, or in HTTP/1 its connection's.
    pub fn current() -> Self {
        CURRENT.get()
    }

    /// Drops the task at its next `await`.
    pub fn abort(&self) {
        self.0.abort();
    }

    /// Whether [`abort`](Self::abort) has been called.
    pub fn is_aborted(&self) -> bool {
        self.0.is_aborted()
    }
}

/// An executor that runs each HTTP/2 stream as a task with a [`TaskHandle`] of its own.
#[derive(Clone)]
pub struct Streams;

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        TaskHandle::spawn(|_| stream);
    }
}
