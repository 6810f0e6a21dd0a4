//! Aborts a reply whose client has stopped reading once the deadline has passed, which frees the buffers that
//! wait to be sent.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::TaskHandle;
use crate::tasks::Alarm;

/// How long after its deadline a reply may still fail by itself, before it is cut off.
const GRACE: Duration = Duration::from_secs(1);

/// A timer that aborts a request's task shortly after its deadline.
///
/// The timer stays set while this value, or any bytes returned by [`watch`](Self::watch), are alive.
pub struct Cutoff(Arc<Option<Alarm>>);

impl Cutoff {
    /// The cutoff of the request that is being answered.
    pub fn after(deadline: Option<Instant>) -> Self {
        let time = deadline.and_then(|deadline| deadline.checked_add(GRACE));
        let task = TaskHandle::current();
        Self(Arc::new(time.map(|time| Alarm::at(time, move || task.abort()))))
    }

    /// Wraps `bytes` so that the timer stays set until they are dropped. A small piece can hold on to a large
    /// buffer, and it may wait for the socket long after the body has ended.
    pub fn watch(&self, bytes: Bytes) -> Bytes {
        Bytes::from_owner(Watched { bytes, _alarm: self.0.clone() })
    }
}

struct Watched {
    bytes: Bytes,
    _alarm: Arc<Option<Alarm>>,
}

impl AsRef<[u8]> for Watched {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
