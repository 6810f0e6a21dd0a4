//! Versions of Zarr arrays. A version must change when any chunk does, although no single file records that.
//!
//! An array of few files gets a *hashed* version: a hash of its metadata and of all its files' version
//! tokens, which a pinned load computes again. That would cost too much for a large array, which gets a
//! *dated* version: the time at which it was described. A pinned load then refuses each file that it reads
//! and finds newer.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arrayd_tensor::{Cancel, Error, Result, error};

use super::snapshot::Pin;
use super::{ReadHistory, Zarr};
use crate::storage::{SECOND, Storage, stable_hash};

/// The most files of an array whose version is hashed. On S3 they make two pages of a listing.
const MOST_HASHED: usize = 2000;

/// The bit that marks a dated version. From the top down, the bits are this one, 28 of time, 6 of a serial
/// number and 18 of a checksum. So any version is below 2⁵³, and JSON carries it exactly.
const DATED: u64 = 1 << 52;
const TIME_BITS: u32 = 28;
const SERIAL_BITS: u32 = 6;
const CHECK_BITS: u32 = 18;

/// The unit of that time. It wraps after 194 days, and the check then fails, since it covers the whole time.
const UNIT: i128 = SECOND / 16;

/// How far another server's clock may be ahead, in units.
const SKEW: u64 = (86_400 * SECOND / UNIT) as u64;

/// How often a wait looks whether its request has been stopped.
const POLL: i128 = SECOND / 40;

/// The time at which a dated version is taken. Files have coarse times, so a write just before a
/// description and one just after it could otherwise not be told apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dating {
    /// The present. The description waits until any later write is sure to have a later time.
    Exact,
    /// The latest time that needs no wait. A file that has only just been written is too new for it.
    Immediate,
}

impl Zarr {
    /// How many files a hashed version would look at, unless they are too many.
    pub fn hashed_files(&self) -> Option<usize> {
        match self.storage() {
            Storage::Zip(_) => Some(0),
            _ => Some(self.snapshot.files.count()).filter(|&count| count <= MOST_HASHED),
        }
    }

    /// The array's version for clients.
    pub fn version(&self, dating: Dating, cancel: &Cancel) -> Result<u64> {
        self.hashed_version(cancel)?.map_or_else(|| self.dated_version(dating, cancel), Ok)
    }

    /// The hashed version. `None` if the files are too many, or one of them could change without getting
    /// another version token.
    pub fn hashed_version(&self, cancel: &Cancel) -> Result<Option<u64>> {
        let files = if self.hashed_files().is_some() { self.snapshot.digest(cancel)? } else { None };
        Ok(files.map(|files| (stable_hash([self.metadata_version(), files]) % DATED).max(1)))
    }

    /// A version that looks at no chunk. Each call gives another, since a chunk may have changed.
    pub fn dated_version(&self, dating: Dating, cancel: &Cancel) -> Result<u64> {
        self.dated_version_of(self.metadata_version(), dating, cancel)
    }

    /// The same for an array that it is a part of, whose metadata has the version `metadata`.
    pub fn dated_version_of(&self, metadata: u64, dating: Dating, cancel: &Cancel) -> Result<u64> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let opened = self.snapshot.opened;
        let resolution = self.documents.iter().map(|document| document.token.resolution()).max().unwrap_or(0);
        let time = match dating {
            Dating::Exact => (opened + UNIT - 1) / UNIT,
            Dating::Immediate => (opened - resolution) / UNIT,
        };
        let wait = time * UNIT + resolution - opened - self.opened_here.elapsed().as_nanos() as i128;
        for waited in (0..wait).step_by(POLL as usize) {
            cancel.check()?;
            std::thread::sleep(Duration::from_nanos(POLL.min(wait - waited) as u64));
        }
        Ok(encode(metadata, time.max(0) as u64, SERIAL.fetch_add(1, Relaxed) % (1 << SERIAL_BITS)))
    }

    /// When it was opened, by the clock of its storage.
    pub fn opened(&self) -> i128 {
        self.snapshot.opened
    }

    /// Holds all later reads to `version`, or fails if the array is known to have another already.
    pub fn pin(&mut self, version: u64, history: &Arc<ReadHistory>, cancel: &Cancel) -> Result<()> {
        if version >= DATED {
            return self.pin_dated(self.metadata_version(), version, history);
        }
        let pin = (self.hashed_version(cancel)? == Some(version)).then_some(Pin::Hashed);
        self.snapshot.pin = Some(pin.ok_or_else(|| other_version(version))?);
        Ok(())
    }

    /// The same for a version from [`dated_version_of`](Self::dated_version_of).
    pub fn pin_dated(&mut self, metadata: u64, version: u64, history: &Arc<ReadHistory>) -> Result<()> {
        let is_before = |time: &i128| self.documents.iter().all(|document| document.token.time() <= *time);
        let time = self.decode(metadata, version).filter(is_before).ok_or_else(|| other_version(version))?;
        // The parts of a joined array share a version, and each has its own history.
        let key = stable_hash([version, self.metadata_version()]);
        self.snapshot.pin = Some(Pin::Dated { version, time, history: history.clone(), key });
        Ok(())
    }

    /// The time of a dated version in nanoseconds, if it is one of an array whose metadata has that version.
    fn decode(&self, metadata: u64, version: u64) -> Option<i128> {
        let serial = (version >> CHECK_BITS) % (1 << SERIAL_BITS);
        let latest = (self.snapshot.opened / UNIT) as u64 + SKEW;
        let age = latest.wrapping_sub(version >> (CHECK_BITS + SERIAL_BITS)) % (1 << TIME_BITS);
        let time = latest.checked_sub(age)?;
        (encode(metadata, time, serial) == version).then_some(i128::from(time) * UNIT)
    }
}

fn encode(metadata: u64, time: u64, serial: u64) -> u64 {
    let check = stable_hash([metadata, time, serial]) % (1 << CHECK_BITS);
    DATED | ((time % (1 << TIME_BITS)) << SERIAL_BITS | serial) << CHECK_BITS | check
}

fn other_version(version: u64) -> Error {
    error!(Conflict, "it does not have version {version}, or has changed since it had")
}
