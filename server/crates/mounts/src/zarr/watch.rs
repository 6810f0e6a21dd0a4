//! Holds the reads of an array's files to one state of the array, and to its version if that is pinned.
//!
//! A local file tells when it last changed, and a folder when it last lost an entry. S3 tells neither finely
//! enough, so there a [`Ledger`] compares ETags. A listing saves it work, but never stands in for a read: it may
//! lag behind the objects, or be cut short.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrayd_memory::Memory;
use arrayd_tensor::{Cancel, Code, Error, Result, bail, error};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::Seen;
use super::files::Files;
use super::ledger::{ABSENT, Ledger};
use crate::storage::{Bucket, Folder, Got, Object, SECOND, Span, Storage, changed, now};
use crate::{Stamp, name};

/// A listing is made for this many requests, and for so many more with each further page that it may take.
const FEW: usize = 4;
const PER_PAGE: usize = 32;

/// How many of the folders that lacked a chunk are looked at again by `verify`.
const WITNESSES: usize = 64;

/// How many folders that chunks were read from may wait to be checked.
const UNCHECKED: usize = 1024;

/// S3 dates an object from the start of its upload. One that is older than this was whole when the array was opened.
const LONGEST_UPLOAD: i128 = 15 * 60 * SECOND;

/// How many objects are looked at again at once.
const AT_ONCE: usize = 32;

#[derive(Debug)]
pub struct Watch {
    pub storage: Storage,
    pub files: Files,
    /// When the metadata was read, by the clock of the storage.
    pub opened: i128,
    pub pin: Option<Pin>,
    folder: String,
    witnesses: Mutex<BTreeSet<String>>,
    /// The local folders that chunks have come from since the last check that none was moved.
    unchecked: Mutex<BTreeSet<String>>,
    ledger: Mutex<Ledger>,
    /// About how many requests for single objects have been made, or are about to be.
    requests: AtomicUsize,
}

/// What the files must be to belong to the version that a client asked for.
#[derive(Debug)]
pub enum Pin {
    /// As the ledger has them listed.
    Hashed,
    /// No newer than `time`.
    Dated { version: u64, time: i128, seen: Arc<Seen> },
}

fn changed_since(version: u64) -> Error {
    error!(Conflict, "the array has changed since it had version {version}")
}

impl Watch {
    pub fn new(storage: &Storage, folder: &str, files: Files, opened: i128, memory: &Memory) -> Result<Self> {
        Ok(Self {
            storage: storage.clone(),
            files,
            opened,
            pin: None,
            folder: folder.into(),
            witnesses: Mutex::default(),
            unchecked: Mutex::default(),
            ledger: Ledger::new(memory)?.into(),
            requests: AtomicUsize::new(0),
        })
    }

    fn is_worth_listing(&self, requests: usize) -> bool {
        let pages = self.files.count() / Bucket::PAGE;
        matches!(self.storage, Storage::Bucket(_)) && requests >= FEW + pages * PER_PAGE
    }

    /// The most that noting the files of `chunks` more chunks is charged.
    pub fn retained_bytes(&self, chunks: usize) -> usize {
        let lists = self.is_worth_listing(self.requests.load(Relaxed).saturating_add(chunks));
        Ledger::bytes_for(if lists { self.files.count() } else { chunks.min(self.files.count()) })
    }

    /// Hears that `chunks` more are to be read.
    pub fn expect(&self, chunks: usize, cancel: &Cancel) -> Result<()> {
        let requests = self.requests.fetch_add(chunks, Relaxed).saturating_add(chunks);
        if self.is_worth_listing(requests) {
            let mut ledger = self.ledger.lock();
            if !ledger.is_listed() {
                self.list(&mut ledger, cancel)?;
            }
        }
        Ok(())
    }

    /// Lists the files, before any is read. Gives a hash of them, unless one could change and keep its stamp.
    pub fn digest(&self, cancel: &Cancel) -> Result<Option<u64>> {
        let mut ledger = self.ledger.lock();
        Ok(self.list(&mut ledger, cancel)?.then(|| ledger.digest()))
    }

    /// Notes every file in the ledger, and says whether a change to any of them would give it another stamp.
    fn list(&self, ledger: &mut Ledger, cancel: &Cancel) -> Result<bool> {
        let mut are_lasting = true;
        let mut note = |file, stamp: Stamp| {
            stamp.settle();
            // A time in the future is from another machine's clock, which has moved on as well.
            are_lasting &= stamp.is_lasting() || stamp.time() > now() + SECOND;
            ledger.note_listed(file, stamp.fingerprint())
        };
        match &self.storage {
            Storage::Bucket(bucket) => bucket.scan(&self.folder, ["", ""], true, cancel, |key, object| {
                if let (Some(file), Some(object)) = (self.files.number_of(key), object) {
                    note(file, Stamp::of_object(object))?;
                }
                Ok(true)
            })?,
            Storage::Folder(root) => {
                for file in 0..self.files.count() {
                    cancel.check()?;
                    match self.keys(file).find_map(|key| root.stamp(&key).transpose()) {
                        Some(Ok(stamp)) => note(file, stamp)?,
                        Some(Err(error)) if error.code() == Code::Unavailable => return Err(error),
                        // A file that may not be opened fails only the requests that need it.
                        Some(Err(_)) | None => {}
                    }
                }
            }
        }
        ledger.end_listing();
        Ok(are_lasting)
    }

    /// The keys in the mount that a file may have.
    fn keys(&self, file: usize) -> impl Iterator<Item = String> {
        self.files.keys(file).map(|key| name::join(&self.folder, &key))
    }

    /// Reads a file, and gives its key in the mount too.
    pub fn get(
        &self,
        file: usize,
        span: Span,
        known: Option<&Stamp>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<(String, Got)> {
        let (mut key, mut got) = (String::new(), Got::Absent);
        for candidate in self.keys(file) {
            got = self.storage.get(&candidate, span.clone(), known, memory, cancel)?;
            key = candidate;
            if !matches!(got, Got::Absent) {
                break;
            }
        }
        let stamp = match &got {
            Got::Absent => None,
            Got::Unchanged(stamp) | Got::Object(Object { stamp, .. }) => Some(stamp),
        };
        self.check_pin(file, stamp)?;
        match (&self.storage, stamp) {
            (Storage::Folder(_), Some(stamp)) if stamp.changed_since(self.opened) => return Err(changed()),
            (Storage::Folder(root), Some(_)) => self.note_folders(root, &key)?,
            (Storage::Folder(root), None) => {
                self.files.keys(file).try_for_each(|key| self.check_absence(root, &key))?
            }
            (Storage::Bucket(_), _) => self.note_read(file, stamp)?,
        }
        Ok((key, got))
    }

    /// Notes the folders between the array's own and a file, whose key in the mount this is.
    fn note_folders(&self, root: &Folder, key: &str) -> Result<()> {
        let mut unchecked = self.unchecked.lock();
        unchecked
            .extend(name::ancestors(key).filter(|above| above.len() > self.folder.len()).map(String::from));
        let is_full = unchecked.len() >= UNCHECKED;
        drop(unchecked);
        if is_full { self.check_unmoved(root) } else { Ok(()) }
    }

    /// The files in a folder that is moved into place keep their old times, so only the folder shows the change.
    fn check_unmoved(&self, root: &Folder) -> Result<()> {
        let folders = std::mem::take(&mut *self.unchecked.lock());
        for folder in folders {
            root.stamp(&folder)?.filter(|stamp| !stamp.moved_since(self.opened)).ok_or_else(changed)?;
        }
        Ok(())
    }

    fn note_read(&self, file: usize, stamp: Option<&Stamp>) -> Result<()> {
        let is_old = stamp.is_some_and(|stamp| stamp.time() < self.opened - LONGEST_UPLOAD);
        self.ledger.lock().note_read(file, stamp.map_or(ABSENT, Stamp::fingerprint), is_old)
    }

    fn check_pin(&self, file: usize, stamp: Option<&Stamp>) -> Result<()> {
        match (&self.pin, &self.storage, stamp) {
            (None, ..) => Ok(()),
            (Some(Pin::Hashed), _, Some(_)) if !self.ledger.lock().knows(file) => {
                bail!(
                    Unavailable,
                    "it is not in the listing that the array's version is a hash of: it is new, or the listing lags"
                )
            }
            (Some(Pin::Hashed), ..) => self.note_read(file, stamp),
            (Some(Pin::Dated { version, time, .. }), _, Some(stamp)) if stamp.time() > *time => {
                Err(changed_since(*version))
            }
            (Some(Pin::Dated { version, time, .. }), Storage::Folder(root), _) => {
                for key in self.files.keys(file) {
                    if self.has_newer_folder(root, &key, *time)? {
                        return Err(changed_since(*version));
                    }
                }
                Ok(())
            }
            (Some(Pin::Dated { version, time, seen }), Storage::Bucket(_), Some(stamp)) => {
                seen.insert(*version, file);
                let was_whole = stamp.time() < *time - LONGEST_UPLOAD;
                let is_same = was_whole || seen.is_unchanged(*version, file, stamp.fingerprint());
                if is_same { Ok(()) } else { Err(changed_since(*version)) }
            }
            (Some(Pin::Dated { version, seen, .. }), Storage::Bucket(_), None) => {
                if seen.contains(*version, file) { Err(changed_since(*version)) } else { Ok(()) }
            }
        }
    }

    /// A file that was removed, or came with a folder that was moved in, shows in the folders above it.
    fn has_newer_folder(&self, root: &Folder, key: &str, time: i128) -> Result<bool> {
        let mut below: Option<String> = None;
        for above in self.folders_above(key) {
            let Some(folder) = root.stamp(&above)? else { continue };
            // The array's own folder also holds files that are no chunks, such as the marker of a draft. It
            // need not be looked at if a real folder inside it has been.
            if above == self.folder && below.is_some_and(|below| !root.path(&below).is_symlink()) {
                break;
            }
            if folder.time() > time {
                return Ok(true);
            }
            below = Some(above);
        }
        Ok(false)
    }

    /// The keys in the mount of the folders above a key in the array, from the nearest up to the array's own.
    fn folders_above(&self, key: &str) -> impl Iterator<Item = String> {
        name::ancestors(key)
            .rev()
            .map(|above| name::join(&self.folder, above).trim_end_matches('/').to_owned())
    }

    /// A file was missing from the start if the nearest folder above it has not changed since.
    fn check_absence(&self, root: &Folder, key: &str) -> Result<()> {
        for above in self.folders_above(key) {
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

    /// Fails if the files that have been read may not all be of one state of the array.
    pub fn verify(&self, cancel: &Cancel) -> Result<()> {
        match &self.storage {
            // This catches a removal that had begun when the array was opened, and has gone on.
            Storage::Folder(root) => {
                for folder in std::mem::take(&mut *self.witnesses.lock()) {
                    root.stamp(&folder)?
                        .filter(|stamp| !stamp.changed_since(self.opened))
                        .ok_or_else(changed)?;
                }
                self.check_unmoved(root)
            }
            Storage::Bucket(bucket) => {
                let doubts = self.ledger.lock().take_doubts();
                // So a long reply that keeps raising doubts soon makes a listing, which ends them.
                self.requests.fetch_add(doubts.len(), Relaxed);
                let check = |(file, fingerprint)| self.check_again(bucket, file, fingerprint);
                bucket.wait(stream::iter(doubts).map(Ok).try_for_each_concurrent(AT_ONCE, check), cancel)
            }
        }
    }

    async fn check_again(&self, bucket: &Bucket, file: usize, fingerprint: u64) -> Result<()> {
        let mut found = ABSENT;
        for key in self.keys(file) {
            if let Some(stamp) = bucket.stamp(&key).await? {
                found = stamp.fingerprint();
                break;
            }
        }
        if found == fingerprint { Ok(()) } else { Err(changed()) }
    }
}
