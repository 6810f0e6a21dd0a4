//! Remembers, across requests, which chunks on S3 were found under a dated version.
//!
//! An object tells when it was written, but nothing on S3 tells when one was deleted. So only this can tell
//! a chunk that was deleted since an earlier request read it from one that was always missing.

use std::collections::HashMap;

use parking_lot::Mutex;

/// How many runs of 64 files each generation holds. Both together take about 3 MiB.
const RUNS: usize = 56_000;

/// Two generations, the newer first. When that is full, the older is forgotten.
#[derive(Debug, Default)]
pub struct Seen(Mutex<[HashMap<Run, u64>; 2]>);

/// A version, and the number of a file over 64. A version has a hash of its array's metadata in it.
type Run = (u64, usize);

impl Seen {
    pub fn insert(&self, version: u64, file: usize) {
        let [newer, older] = &mut *self.0.lock();
        if newer.len() == RUNS {
            std::mem::swap(newer, older);
            newer.clear();
        }
        let run = (version, file / 64);
        *newer.entry(run).or_default() |= older.get(&run).copied().unwrap_or(0) | 1 << (file % 64);
    }

    pub fn contains(&self, version: u64, file: usize) -> bool {
        let has = |runs: &HashMap<Run, u64>| {
            runs.get(&(version, file / 64)).is_some_and(|bits| bits >> (file % 64) & 1 == 1)
        };
        self.0.lock().iter().any(has)
    }
}
