//! Ends a reply whose reader stands still past the deadline, and so frees the buffers that wait for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Hangup;
use crate::tasks::Alarm;

/// How long after its deadline a reply may still fail by itself, before it is cut off.
const GRACE: Duration = Duration::from_secs(1);

/// A hangup that is due soon after a deadline, for as long as this or a piece that it watches lasts.
pub struct Cutoff(Arc<Option<Alarm>>);

impl Cutoff {
    /// The cutoff of the request that is being answered.
    pub fn after(deadline: Option<Instant>) -> Self {
        let (time, hangup) = (deadline.and_then(|deadline| deadline.checked_add(GRACE)), Hangup::current());
        Self(Arc::new(time.map(|time| Alarm::at(time, move || hangup.now()))))
    }

    /// `bytes`, as a piece that keeps the alarm set. One small piece can hold a large buffer, and it
    /// may wait for the socket long after the body has ended.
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
