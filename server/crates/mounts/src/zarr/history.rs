//! Remembers, across requests, which chunks on S3 were read under each dated version.
//!
//! An object's time is when its upload began, not when it ended, and a deleted object leaves no time at all.
//! So times cannot show that a chunk has been deleted since an earlier request read it, or replaced by an
//! upload that was under way at the version's time. This history can.

use std::collections::HashMap;

use parking_lot::Mutex;

/// How many entries each generation holds. Both together take about 4 MiB.
const ENTRIES: usize = 56_000;

/// Two generations, the newer first. When that is full, the older is forgotten.
#[derive(Debug, Default)]
pub struct ReadHistory(Mutex<[HashMap<Key, u64>; 2]>);

/// The key of one remembered value. Its first field is a dated version, which includes a hash of the array's
/// metadata and so also identifies the array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Key {
    /// The value is a bitmap of which files exist among 64: `Run(v, 2)` covers the files 128..192.
    Run(u64, usize),
    /// The value is the fingerprint of the file with this number.
    File(u64, usize),
}

impl ReadHistory {
    pub fn insert(&self, version: u64, file: usize) {
        self.update(Key::Run(version, file / 64), |bits| bits.unwrap_or(0) | 1 << (file % 64));
    }

    pub fn contains(&self, version: u64, file: usize) -> bool {
        let has = |entries: &HashMap<Key, u64>| {
            entries.get(&Key::Run(version, file / 64)).is_some_and(|bits| bits >> (file % 64) & 1 == 1)
        };
        self.0.lock().iter().any(has)
    }

    /// Whether the file has the same fingerprint as in the first call for this version and file.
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
