//! Version numbers that never repeat.

use std::time::{SystemTime, UNIX_EPOCH};

/// Counts up from the microsecond at which the store was made.
///
/// A write takes longer than a microsecond, so the count never overtakes the clock, and a server
/// that restarts begins past all of its old versions. They stay below 2⁵³, and so exact in
/// JavaScript, until the year 2255.
#[derive(Debug)]
pub(crate) struct Versions {
    last: u64,
}

impl Versions {
    pub(crate) fn new() -> Self {
        Self { last: SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |age| age.as_micros() as u64) }
    }

    pub(crate) fn next(&mut self) -> u64 {
        self.last += 1;
        self.last
    }
}
