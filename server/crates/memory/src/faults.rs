//! Failures on demand, with which tests reach the error path of every charge and every read.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrayd_tensor::{Result, bail};

/// The failures that a budget's users are to pretend. A server arms none.
#[derive(Debug, Default)]
pub struct Faults {
    /// Refuses a charge, as if other requests held the room.
    pub charge: Fault,
    /// Fails a read of a durable array or of a mounted chunk.
    pub read: Fault,
}

impl Faults {
    /// Counts a read from storage, and fails if it is the one to fail.
    pub fn check_read(&self) -> Result<()> {
        if self.read.strikes() {
            bail!(Unavailable, "a read failed, as a test asked");
        }
        Ok(())
    }
}

/// A countdown to one failure.
#[derive(Debug, Default)]
pub struct Fault(AtomicUsize);

impl Fault {
    /// Makes the `n`-th operation from now fail, counting from 1.
    pub fn arm(&self, n: usize) {
        self.0.store(n, Relaxed);
    }

    /// Ends the countdown, and says whether it had yet to strike.
    pub fn disarm(&self) -> bool {
        self.0.swap(0, Relaxed) > 0
    }

    /// Counts an operation, and says whether it is the one to fail.
    #[inline]
    pub(crate) fn strikes(&self) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) == Ok(1)
    }
}
