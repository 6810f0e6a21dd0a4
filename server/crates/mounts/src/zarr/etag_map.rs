//! The ETag of each of an array's files that one request has listed or read, and whether those versions are
//! known to have existed at the same time.
//!
//! A request reads files one after another, so a writer can come between two reads. The invariant is that
//! there was one instant at which every file had the contents that were read.
//!
//! A read preserves the invariant if the file matches an earlier listing, or was last written before the
//! request began. After any other read, all the files read so far must be checked again. If none has changed,
//! they all existed together when that check began.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use arrayd_memory::{Charge, Memory};
use arrayd_tensor::Result;

use crate::storage::{changed, stable_hash};

/// The fingerprint of a file that does not exist.
pub const ABSENT: u64 = 0;

/// The bytes of a remembered file, with the slack of a table that is growing.
const ENTRY: usize = 96;

#[derive(Debug)]
pub struct EtagMap {
    files: HashMap<usize, Known>,
    is_listed: bool,
    needs_recheck: bool,
    charge: Charge,
}

#[derive(Debug)]
struct Known {
    fingerprint: u64,
    is_read: bool,
}

impl EtagMap {
    pub fn new(memory: &Memory) -> Result<Self> {
        Ok(Self { files: HashMap::new(), is_listed: false, needs_recheck: false, charge: memory.charge(0)? })
    }

    /// What it is charged while it knows this many files.
    pub fn bytes_for(files: usize) -> usize {
        files.saturating_add(1).saturating_mul(ENTRY)
    }

    /// Whether a listing has been noted. It may have lacked files that exist.
    pub fn is_listed(&self) -> bool {
        self.is_listed
    }

    pub fn knows(&self, file: usize) -> bool {
        self.files.contains_key(&file)
    }

    /// Notes a file that a listing shows.
    pub fn note_listed(&mut self, file: usize, fingerprint: u64) -> Result<()> {
        self.reserve()?;
        let known = self.files.entry(file).or_insert(Known { fingerprint, is_read: false });
        if known.is_read && known.fingerprint != fingerprint { Err(changed()) } else { Ok(()) }
    }

    /// Notes that the listing has ended. What was read before it may have changed during it.
    pub fn end_listing(&mut self) {
        self.is_listed = true;
        self.needs_recheck = self.files.values().any(|known| known.is_read);
    }

    /// Notes a read. `is_old` says that the file was last written before the request began.
    pub fn note_read(&mut self, file: usize, fingerprint: u64, is_old: bool) -> Result<()> {
        self.reserve()?;
        match self.files.entry(file) {
            Entry::Occupied(known) if known.get().fingerprint != fingerprint => return Err(changed()),
            Entry::Occupied(known) => known.into_mut().is_read = true,
            Entry::Vacant(place) => {
                place.insert(Known { fingerprint, is_read: true });
                let is_as_listed = self.is_listed && fingerprint == ABSENT;
                self.needs_recheck |= !is_old && !is_as_listed;
            }
        }
        Ok(())
    }

    /// The files to check again, each with the fingerprint that it must still have. Empty if the invariant is
    /// already known to hold.
    pub fn take_rechecks(&mut self) -> Vec<(usize, u64)> {
        if !std::mem::take(&mut self.needs_recheck) {
            return Vec::new();
        }
        let read = self.files.iter().filter(|(_, known)| known.is_read);
        let read: Vec<_> = read.map(|(&file, known)| (file, known.fingerprint)).collect();
        // One file cannot disagree with itself.
        if read.len() > 1 { read } else { Vec::new() }
    }

    /// A hash of all the files that are known.
    pub fn digest(&self) -> u64 {
        let mut files: Vec<_> =
            self.files.iter().map(|(&file, known)| [file as u64, known.fingerprint]).collect();
        files.sort_unstable();
        stable_hash(files.into_iter().flatten())
    }

    fn reserve(&mut self) -> Result<()> {
        self.charge.resize(Self::bytes_for(self.files.len()))
    }
}
