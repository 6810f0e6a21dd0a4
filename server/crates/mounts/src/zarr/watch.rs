//! Holds the reads of an array's files to the array as it was opened.
//!
//! A local file tells when it last changed, and a folder when it last lost an entry. S3 tells neither
//! finely enough, so there the keys and ETags are remembered, from a listing if that pays.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};

use arrayd_tensor::{Cancel, Charge, Memory, Result};
use parking_lot::Mutex;

use crate::storage::{Bucket, Folder, Got, Object, Pinned, Span, Storage, changed};
use crate::{Stamp, name};

/// A listing is made for this many chunks, and for so many more with each further page that it may take.
const FEW: usize = 4;
const PER_PAGE: usize = 32;

/// The bytes of a remembered key, with the slack of a table that is growing.
const ENTRY: usize = 64;

/// How many of the folders that lacked a chunk are looked at again by `verify`.
const WITNESSES: usize = 64;

#[derive(Debug)]
pub struct Watch {
    pub storage: Storage,
    folder: String,
    opened: i128,
    witnesses: Mutex<BTreeSet<String>>,
    ledger: Mutex<Ledger>,
}

#[derive(Debug)]
struct Ledger {
    /// Hashes of keys and of their ETags, or `ABSENT`.
    etags: HashMap<u64, u64>,
    hasher: RandomState,
    /// Whether the keys that are not there are absent.
    complete: bool,
    expected: usize,
    charge: Charge,
}

const ABSENT: u64 = 0;

impl Ledger {
    fn tag(&self, etag: Option<&str>) -> u64 {
        self.hasher.hash_one(etag.unwrap_or_default().trim_matches('"')).max(1)
    }

    fn lacks(&self, key: &str) -> bool {
        self.etags.get(&self.hasher.hash_one(key)).map_or(self.complete, |&tag| tag == ABSENT)
    }

    /// Notes what a key was found to be, which must agree with what is known of it.
    fn note(&mut self, key: &str, tag: u64) -> Result<()> {
        let key = self.hasher.hash_one(key);
        match self.etags.get(&key).copied().or(self.complete.then_some(ABSENT)) {
            Some(known) if known != tag => return Err(changed()),
            Some(_) => {}
            None => {
                self.charge.resize(ENTRY * (self.etags.len() + 1))?;
                self.etags.insert(key, tag);
            }
        }
        Ok(())
    }
}

impl Watch {
    pub fn new(storage: &Storage, folder: &str, opened: i128, memory: &Memory) -> Result<Self> {
        let (etags, hasher, complete, expected) = Default::default();
        let ledger = Ledger { etags, hasher, complete, expected, charge: memory.charge(0)? }.into();
        Ok(Self {
            storage: storage.clone(),
            folder: folder.into(),
            opened,
            witnesses: Mutex::default(),
            ledger,
        })
    }

    /// Hears that `chunks` more are to be read, of an array of up to `files`.
    pub fn expect(&self, chunks: usize, files: usize, cancel: &Cancel) -> Result<()> {
        let Storage::Bucket(bucket) = &self.storage else { return Ok(()) };
        let mut ledger = self.ledger.lock();
        ledger.expected = ledger.expected.saturating_add(chunks);
        if ledger.complete || ledger.expected < FEW + files / Bucket::PAGE * PER_PAGE {
            return Ok(());
        }
        bucket.scan(&self.folder, ["", ""], true, cancel, |key, object| {
            let tag = ledger.tag(object.and_then(|object| object.e_tag.as_deref()));
            ledger.note(key, tag).map(|()| true)
        })?;
        ledger.complete = true;
        Ok(())
    }

    /// Reads the file with this key in the array's folder.
    pub fn get(
        &self,
        key: &str,
        span: Span,
        known: Option<&Stamp>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Got> {
        if matches!(self.storage, Storage::Bucket(_)) && self.ledger.lock().lacks(key) {
            return Ok(Got::Absent);
        }
        let got = self.storage.get(&name::join(&self.folder, key), span, known, memory, cancel)?;
        let stamp = match &got {
            Got::Absent => None,
            Got::Unchanged(stamp) | Got::Object(Object { stamp, .. }) => Some(stamp),
        };
        match (&self.storage, stamp) {
            (Storage::Folder(_), Some(stamp)) if stamp.changed_since(self.opened) => return Err(changed()),
            (Storage::Folder(_), Some(_)) => {}
            (Storage::Folder(root), None) => self.check_absence(root, key)?,
            (Storage::Bucket(_), _) => {
                let mut ledger = self.ledger.lock();
                let tag = stamp.map_or(ABSENT, |stamp| ledger.tag(stamp.etag()));
                ledger.note(key, tag)?;
            }
        }
        Ok(got)
    }

    pub fn pin(&self, key: &str, object: &Object) -> Pinned {
        Pinned::new(&self.storage, &name::join(&self.folder, key), object)
    }

    /// A file was missing from the start if the nearest folder above it has not changed since.
    fn check_absence(&self, root: &Folder, key: &str) -> Result<()> {
        for above in name::ancestors(key).rev() {
            let above = name::join(&self.folder, above).trim_end_matches('/').to_owned();
            let Some(stamp) = root.stamp(&above)? else { continue };
            if stamp.changed_since(self.opened) {
                break;
            }
            let mut witnesses = self.witnesses.lock();
            if witnesses.len() < WITNESSES {
                witnesses.insert(above);
            }
            return Ok(());
        }
        Err(changed())
    }

    /// Catches a removal that had begun when the array was opened, and has gone on.
    pub fn verify(&self) -> Result<()> {
        let Storage::Folder(root) = &self.storage else { return Ok(()) };
        for folder in std::mem::take(&mut *self.witnesses.lock()) {
            root.stamp(&folder)?.filter(|stamp| !stamp.changed_since(self.opened)).ok_or_else(changed)?;
        }
        Ok(())
    }
}
