//! The arrays and programs that one request changes, for its line in the log.

use std::sync::Arc;

use arrayd_store::ChangeLog;
use parking_lot::Mutex;
use tracing::field::{DebugValue, debug};

/// The most names in one line.
const MOST_NAMES: usize = 16;

/// Collects the changes of one request.
#[derive(Debug)]
pub struct Changes {
    request_id: Arc<str>,
    token: Option<String>,
    unlogged: Mutex<Changed>,
}

/// Changes that have yet to be logged.
#[derive(Debug, Default)]
pub struct Changed {
    names: Vec<String>,
    count: u64,
}

impl Changed {
    /// The first names, quoted and escaped.
    pub fn names(&self) -> Option<DebugValue<&[String]>> {
        (!self.names.is_empty()).then(|| debug(&self.names[..]))
    }

    /// The number of changes, those without a name in the line included.
    pub fn count(&self) -> Option<u64> {
        (self.count > 0).then_some(self.count)
    }
}

impl Changes {
    /// The changes of a request from the token with this name.
    pub fn new(request_id: Arc<str>, token: Option<String>) -> Self {
        Self { request_id, token, unlogged: Mutex::default() }
    }

    /// The changes so far, which the caller will log.
    pub fn take(&self) -> Changed {
        std::mem::take(&mut self.unlogged.lock())
    }
}

impl ChangeLog for Changes {
    fn note(&self, name: Option<&str>) {
        let mut changed = self.unlogged.lock();
        changed.count += 1;
        if let Some(name) = name.filter(|_| changed.names.len() < MOST_NAMES) {
            changed.names.push(name.to_owned());
        }
    }
}

impl Drop for Changes {
    /// A commit that is under way when its client leaves ends after the request's line has been written.
    fn drop(&mut self) {
        let changed = self.take();
        if changed.count > 0 {
            tracing::info!(
                request_id = &*self.request_id,
                token = self.token,
                changed = changed.names(),
                changed_count = changed.count,
                "changed after the request ended"
            );
        }
    }
}
