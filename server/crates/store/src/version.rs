//! Version numbers that never repeat.

use std::time::{SystemTime, UNIX_EPOCH};

use arrayd_tensor::{Result, bail};

/// How many versions a catalogue sets aside at a time, so that writes to memory need no disk. A
/// restart skips the rest, and the clock makes that up in 18 minutes.
pub(crate) const RESERVE: u64 = 1 << 30;

/// Counts up from the microsecond at which the store was made.
///
/// A write takes longer than a microsecond, so a server that restarts begins past all of its old
/// versions unless its clock was set back. One with a catalogue does so even then. They stay below
/// 2⁵³, and so exact in JavaScript, until the year 2255.
#[derive(Debug)]
pub(crate) struct Versions {
    last: u64,
    /// The highest that may be used, since the next server will start above it.
    pub ceiling: u64,
}

impl Versions {
    /// Versions that rely on the clock alone.
    pub fn by_clock() -> Self {
        Self { ceiling: u64::MAX, ..Self::above(0) }
    }

    /// Versions above an earlier server's ceiling, of which none is reserved yet.
    pub fn above(ceiling: u64) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |age| age.as_micros() as u64);
        Self { last: now.max(ceiling), ceiling }
    }

    /// The next ceiling, if it is time to record one.
    pub fn wanted(&self) -> Option<u64> {
        (self.last + RESERVE / 2 > self.ceiling).then_some(self.last + RESERVE)
    }

    pub fn next(&mut self) -> Result<u64> {
        if self.last >= self.ceiling {
            bail!(Unavailable, "no versions are left until the catalogue can be written again");
        }
        self.last += 1;
        Ok(self.last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_reserved_versions_are_used_whatever_the_clock_says() {
        let future = 1 << 52;
        let mut versions = Versions::above(future);
        assert!(versions.next().is_err());
        versions.ceiling = versions.wanted().unwrap();
        assert_eq!((versions.next(), versions.wanted()), (Ok(future + 1), None));
        versions.last += RESERVE / 2;
        assert!(versions.wanted() > Some(versions.ceiling));
    }
}
