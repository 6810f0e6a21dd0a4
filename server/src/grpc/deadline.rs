//! A call's deadline: reading it, and holding a reply to it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use arrayd_tensor::{Cancel, Result, error};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use hyper::HeaderMap;
use parking_lot::Mutex;
use tonic::Status;

use super::errors::status;
use crate::tasks::Alarm;

type Messages<T> = BoxStream<'static, Result<T, Status>>;

/// Reads `grpc-timeout`: up to eight digits and a unit.
pub fn client_timeout(headers: &HeaderMap) -> Result<Option<Duration>> {
    let Some(value) = headers.get("grpc-timeout") else { return Ok(None) };
    let parse = || {
        let (unit, digits) = value.as_bytes().split_last()?;
        let unit = match unit {
            b'H' => Duration::from_secs(3600),
            b'M' => Duration::from_secs(60),
            b'S' => Duration::from_secs(1),
            b'm' => Duration::from_millis(1),
            b'u' => Duration::from_micros(1),
            b'n' => Duration::from_nanos(1),
            _ => return None,
        };
        unit.checked_mul(str::from_utf8(digits).ok()?.parse().ok()?)
    };
    parse().map(Some).ok_or_else(|| error!(InvalidArgument, "bad grpc-timeout {value:?}"))
}

/// Messages that are dropped at the deadline, and with them the work and its memory, even if the
/// client has stopped reading. Other calls on the connection go on.
pub struct UntilDeadline<T> {
    /// The messages, and the task that last asked for one.
    shared: Arc<Mutex<(Messages<T>, Waker)>>,
    _alarm: Option<Alarm>,
}

impl<T: Send + 'static> UntilDeadline<T> {
    /// `messages`, until `cancel` expires.
    pub fn new(messages: Messages<T>, cancel: Cancel) -> Self {
        let shared = Arc::new(Mutex::new((messages, Waker::noop().clone())));
        let (watched, deadline) = (shared.clone(), cancel.deadline());
        let expire = move || {
            let Err(expired) = cancel.check() else { return };
            let (messages, reader) = &mut *watched.lock();
            *messages = stream::iter([Err(status(expired))]).boxed();
            reader.wake_by_ref();
        };
        Self { shared, _alarm: deadline.map(|deadline| Alarm::at(deadline, expire)) }
    }
}

impl<T> Stream for UntilDeadline<T> {
    type Item = Result<T, Status>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let (messages, reader) = &mut *self.shared.lock();
        reader.clone_from(context.waker());
        messages.poll_next_unpin(context)
    }
}
