//! Tells a mount's readers what this server itself does to their arrays.
//!
//! An append rewrites an array's metadata and its last chunks, but keeps every element that the array had. So a request
//! that opened the array earlier may read on, as long as nothing but this server's appends has changed the metadata.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrayd_tensor::{Cancel, Result};
use parking_lot::{Condvar, Mutex};

use crate::storage::stable_hash;

/// How many appends each of two generations remembers. Both together take about 2 MiB.
const REMEMBERED: usize = 28_000;

/// How often a wait looks whether its request has been stopped.
const POLL: Duration = Duration::from_millis(25);

/// The edits that this server makes to one mount.
#[derive(Debug, Default)]
pub struct Changes {
    /// The keys of the arrays whose files are being replaced, and whether that is an append.
    publishing: Mutex<HashMap<String, bool>>,
    published: Condvar,
    /// For the [`state`] of an array before an append, the one after it. The newer generation is first.
    appends: Mutex<[HashMap<u64, u64>; 2]>,
}

/// While this lasts, a reader that finds the array changed or missing waits.
pub struct Publishing {
    changes: Arc<Changes>,
    key: String,
}

/// Identifies the array at `key` while its metadata has this `version`.
fn state(key: &str, version: u64) -> u64 {
    stable_hash(key.bytes().map(u64::from).chain([version]))
}

impl Changes {
    pub fn publish(self: &Arc<Self>, key: &str, is_append: bool) -> Publishing {
        self.publishing.lock().insert(key.into(), is_append);
        Publishing { changes: self.clone(), key: key.into() }
    }

    /// Waits while the array at `key` is being overwritten or deleted, and says whether it was.
    pub fn wait_for_replacement(&self, key: &str, cancel: &Cancel) -> Result<bool> {
        self.wait(key, false, cancel)
    }

    fn wait(&self, key: &str, for_appends: bool, cancel: &Cancel) -> Result<bool> {
        let (mut publishing, mut has_waited) = (self.publishing.lock(), false);
        while publishing.get(key).is_some_and(|&is_append| for_appends || !is_append) {
            has_waited = true;
            cancel.check()?;
            self.published.wait_for(&mut publishing, POLL);
        }
        Ok(has_waited)
    }

    /// Whether appends have led from the metadata with the version `from` to that with `to`, or else to any other.
    pub fn has_grown(&self, key: &str, from: u64, to: Option<u64>, cancel: &Cancel) -> Result<bool> {
        self.wait(key, true, cancel)?;
        let (appends, wanted) = (self.appends.lock(), to.map(|to| state(key, to)));
        let next = |before: &u64| appends.iter().find_map(|generation| generation.get(before)).copied();
        let mut later = std::iter::successors(next(&state(key, from)), next).take(2 * REMEMBERED);
        Ok(later.any(|after| wanted.is_none_or(|wanted| after == wanted)))
    }
}

impl Publishing {
    /// Notes that it was an append, with the versions that the metadata had before and has now.
    pub fn note_append(&self, before: u64, after: u64) {
        let [newer, older] = &mut *self.changes.appends.lock();
        if newer.len() == REMEMBERED {
            std::mem::swap(newer, older);
            newer.clear();
        }
        newer.insert(state(&self.key, before), state(&self.key, after));
    }
}

impl Drop for Publishing {
    fn drop(&mut self) {
        self.changes.publishing.lock().remove(&self.key);
        self.changes.published.notify_all();
    }
}

/// One reader's view of the appends to its array.
#[derive(Debug)]
pub struct Growth {
    pub changes: Arc<Changes>,
    pub key: String,
    /// The version of the metadata that the reader has.
    pub version: u64,
    /// The number of the first file that has room for more rows. An append leaves the files before it alone.
    pub first_open_file: usize,
}

impl Growth {
    /// Whether this server has appended to the array since it was opened. If `to` is given, appends alone must have
    /// led to the metadata with that version.
    pub fn has_grown(&self, to: Option<u64>, cancel: &Cancel) -> Result<bool> {
        self.changes.has_grown(&self.key, self.version, to, cancel)
    }
}
