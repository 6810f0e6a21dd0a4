//! Remembers, across requests, which chunks on S3 were found under a dated version.
//!
//! An object tells when its upload began, but not when that ended, and nothing on S3 tells when one was deleted.
//! So only this can tell that a chunk which an earlier request read has been deleted, or replaced by an upload
//! that was under way at the version's time.

use std::collections::HashMap;

use parking_lot::Mutex;

/// How many entries each generation holds. Both together take about 4 MiB.
const ENTRIES: usize = 56_000;

/// Two generations, the newer first. When that is full, the older is forgotten.
#[derive(Debug, Default)]
pub struct Seen(Mutex<[HashMap<Key, u64>; 2]>);

/// A version, which has a hash of its array's metadata in it, and what is remembered of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Key {
    /// A bit for each of the 64 files whose numbers over 64 are this.
    Run(u64, usize),
    /// The fingerprint of the file with this number.
    File(u64, usize),
}

impl Seen {
    pub fn insert(&self, version: u64, file: usize) {
        self.update(Key::Run(version, file / 64), |bits| bits.unwrap_or(0) | 1 << (file % 64));
    }

    pub fn contains(&self, version: u64, file: usize) -> bool {
        let has = |entries: &HashMap<Key, u64>| {
            entries.get(&Key::Run(version, file / 64)).is_some_and(|bits| bits >> (file % 64) & 1 == 1)
        };
        self.0.lock().iter().any(has)
    }

    /// Whether the file had this fingerprint when it was first shown here.
    pub fn is_unchanged(&self, version: u64, file: usize, fingerprint: u64) -> bool {
        self.update(Key::File(version, file), |first| first.unwrap_or(fingerprint)) == fingerprint
    }

    fn update(&self, key: Key, change: impl FnOnce(Option<u64>) -> u64) -> u64 {
        let [newer, older] = &mut *self.0.lock();
        let value = change(newer.get(&key).or(older.get(&key)).copied());
        if newer.len() == ENTRIES {
            std::mem::swap(newer, older);
            newer.clear();
        }
        newer.insert(key, value);
        value
    }
}
