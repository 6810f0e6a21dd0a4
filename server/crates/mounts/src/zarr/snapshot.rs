//! Makes sure that all the files which a request reads belong to one state of the array, and to the pinned
//! version if there is one.
//!
//! A local file's time shows when it last changed, and a folder's when it last lost an entry. S3's times are
//! too coarse for either, so there an [`EtagMap`] compares ETags. A listing saves requests, but never
//! replaces a read: it may lag behind the objects, or be cut short. A zip archive is one file, which has one state.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrayd_memory::Memory;
use arrayd_tensor::{Cancel, Code, Error, Result, bail, error};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::ReadHistory;
use super::changes::Growth;
use super::etag_map::{ABSENT, EtagMap};
use super::files::Files;
use crate::storage::{Bucket, Folder, Got, Object, ReadAhead, SECOND, Span, Storage, changed, now};
use crate::{VersionToken, name};

/// An array on S3 is listed once `FEW` requests for single objects are expected, plus `PER_PAGE` for each
/// further page that its listing may take.
const FEW: usize = 4;
const PER_PAGE: usize = 32;

/// The most folders that are remembered as lacking a chunk, for `verify` to check again.
const MOST_CHECKED_FOLDERS: usize = 64;

/// How many folders that chunks were read from are collected before they are checked for a rename.
const MOST_SOURCE_FOLDERS: usize = 1024;

/// S3 dates an object from the start of its upload. One that is older than this was whole when the array was opened.
const LONGEST_UPLOAD: i128 = 15 * 60 * SECOND;

/// How many objects are looked at again at once.
const AT_ONCE: usize = 32;

#[derive(Debug)]
pub struct Snapshot {
    pub storage: Storage,
    pub files: Files,
    /// When the metadata was read, by the clock of the storage.
    pub opened: i128,
    pub pin: Option<Pin>,
    pub ahead: ReadAhead,
    /// This server's appends to the array, which change no element that is being read.
    pub growth: Option<Growth>,
    folder: String,
    /// The local folders that lacked a chunk, and were unchanged when they were checked.
    checked_folders: Mutex<BTreeSet<String>>,
    /// The local folders that chunks have come from since the last check that none was moved.
    source_folders: Mutex<BTreeSet<String>>,
    etags: Mutex<EtagMap>,
    /// About how many requests for single objects have been made, or are about to be.
    requests: AtomicUsize,
}

/// What the files must be to belong to the version that a client asked for.
#[derive(Debug)]
pub enum Pin {
    /// They must match the listing in the ETag map, from which the version was hashed.
    Hashed,
    /// No newer than `time`.
    Dated { version: u64, time: i128, history: Arc<ReadHistory>, key: u64 },
}

fn changed_since(version: u64) -> Error {
    error!(Conflict, "the array has changed since it had version {version}")
}

impl Snapshot {
    pub fn new(
        storage: &Storage,
        folder: &str,
        files: Files,
        opened: i128,
        ahead: ReadAhead,
        memory: &Memory,
    ) -> Result<Self> {
        Ok(Self {
            storage: storage.clone(),
            files,
            opened,
            pin: None,
            ahead,
            growth: None,
            folder: folder.into(),
            checked_folders: Mutex::default(),
            source_folders: Mutex::default(),
            etags: EtagMap::new(memory)?.into(),
            requests: AtomicUsize::new(0),
        })
    }

    fn is_worth_listing(&self, requests: usize) -> bool {
        let pages = self.files.count() / Bucket::PAGE;
        matches!(self.storage, Storage::Bucket(_)) && requests >= FEW + pages * PER_PAGE
    }

    /// The most that reading `chunks` more chunks leaves charged.
    pub fn retained_bytes(&self, chunks: usize) -> usize {
        let lists = self.is_worth_listing(self.requests.load(Relaxed).saturating_add(chunks));
        let files = match self.storage {
            Storage::Zip(_) => 0,
            _ if lists => self.files.count(),
            _ => chunks.min(self.files.count()),
        };
        EtagMap::bytes_for(files).saturating_add(self.ahead.retained_bytes(chunks))
    }

    /// Announces that `chunks` more will be read, and lists an array on S3 if that has become worthwhile.
    pub fn expect(&self, chunks: usize, cancel: &Cancel) -> Result<()> {
        self.ahead.expect(chunks);
        let requests = self.requests.fetch_add(chunks, Relaxed).saturating_add(chunks);
        if self.is_worth_listing(requests) {
            let mut etags = self.etags.lock();
            if !etags.is_listed() {
                self.list(&mut etags, cancel)?;
            }
        }
        Ok(())
    }

    /// Lists the files, before any is read, and returns a hash of their version tokens. `None` if a file
    /// could change without getting another token.
    pub fn digest(&self, cancel: &Cancel) -> Result<Option<u64>> {
        let mut etags = self.etags.lock();
        Ok(self.list(&mut etags, cancel)?.then(|| etags.digest()))
    }

    /// Adds every file to the ETag map. Returns whether a change to any of them is sure to give it another
    /// version token.
    fn list(&self, etags: &mut EtagMap, cancel: &Cancel) -> Result<bool> {
        let mut are_reliable = true;
        let mut note = |file, token: VersionToken| {
            token.wait_for_next_tick();
            // A time in the future comes from another machine's clock, which will have advanced by the next
            // write too.
            are_reliable &= token.is_reliable() || token.time() > now() + SECOND;
            self.unless_appended(etags.note_listed(file, token.fingerprint()), Some(file), cancel)
        };
        match &self.storage {
            Storage::Bucket(bucket) => bucket.scan(&self.folder, ["", ""], true, cancel, |key, object| {
                if let (Some(file), Some(object)) = (self.files.number_of(key), object) {
                    note(file, VersionToken::of_object(object))?;
                }
                Ok(true)
            })?,
            // The tokens of the metadata are the archive's, and so cover the chunks.
            Storage::Zip(archive) => are_reliable = archive.file.reliable_token().is_some(),
            Storage::Folder(root) => {
                for file in 0..self.files.count() {
                    cancel.check()?;
                    match self.keys(file).find_map(|key| root.version_token(&key).transpose()) {
                        Some(Ok(token)) => note(file, token)?,
                        Some(Err(error)) if error.code() == Code::Unavailable => return Err(error),
                        // A file that may not be opened fails only the requests that need it.
                        Some(Err(_)) | None => {}
                    }
                }
            }
        }
        etags.end_listing();
        Ok(are_reliable)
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
        known: Option<&VersionToken>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<(String, Got)> {
        let (mut key, mut got) = (String::new(), Got::Absent);
        for candidate in self.keys(file) {
            got = match &self.storage {
                Storage::Zip(archive) => {
                    // The neighbours of a shard's index are fetched when its chunks are, if at all.
                    let ahead = matches!(span, Span::AtMost(_)).then_some(&self.ahead);
                    archive.get(&candidate, &span, known, ahead, memory, cancel)?
                }
                storage => storage.get(&candidate, span.clone(), known, memory, cancel)?,
            };
            key = candidate;
            if !matches!(got, Got::Absent) {
                break;
            }
        }
        let token = match &got {
            Got::Absent => None,
            Got::Unchanged(token) | Got::Object(Object { token, .. }) => Some(token),
        };
        self.unless_appended(self.check_pin(file, token), Some(file), cancel)?;
        match (&self.storage, token) {
            (Storage::Folder(_), Some(token)) if token.changed_since(self.opened) => {
                self.unless_appended(Err(changed()), Some(file), cancel)?
            }
            (Storage::Folder(root), Some(_)) => self.note_folders(root, &key)?,
            (Storage::Folder(root), None) => {
                let absent = self.files.keys(file).try_for_each(|key| self.check_absence(root, &key));
                self.unless_appended(absent, None, cancel)?
            }
            (Storage::Bucket(_), _) => {
                self.unless_appended(self.note_read(file, token), Some(file), cancel)?
            }
            (Storage::Zip(_), _) => {}
        }
        Ok((key, got))
    }

    /// Whether this server has rewritten `file` since the array was opened, to add rows to it.
    pub fn has_gained_rows(&self, file: usize, cancel: &Cancel) -> Result<bool> {
        let growth = self.growth.as_ref().filter(|growth| file >= growth.first_open_file);
        growth.map_or(Ok(false), |growth| growth.has_grown(None, cancel))
    }

    /// The outcome of a check that a `file`, or else a folder, is unchanged. A change that this server's appends explain is
    /// no failure.
    fn unless_appended(&self, checked: Result<()>, file: Option<usize>, cancel: &Cancel) -> Result<()> {
        let is_explained = || self.has_gained_rows(file.unwrap_or(usize::MAX), cancel);
        match checked {
            Err(error) if error == changed() && is_explained()? => Ok(()),
            checked => checked,
        }
    }

    /// Checks the files with these `numbers` against a dated version, without reading them.
    pub fn check_dated(&self, numbers: Range<usize>, cancel: &Cancel) -> Result<()> {
        let numbers = numbers.start..numbers.end.min(self.files.count());
        match (&self.pin, &self.storage) {
            (Some(Pin::Dated { .. }), Storage::Bucket(bucket)) if self.is_worth_listing(numbers.len()) => {
                bucket.scan(&self.folder, ["", ""], true, cancel, |key, object| {
                    let file = self.files.number_of(key).filter(|file| numbers.contains(file));
                    let check = |file| self.check_pin(file, object.map(VersionToken::of_object).as_ref());
                    file.map_or(Ok(()), check).map(|()| true)
                })
            }
            (Some(Pin::Dated { .. }), storage) => numbers.into_iter().try_for_each(|file| {
                cancel.check()?;
                let token = self.keys(file).find_map(|key| storage.version_token(&key, cancel).transpose());
                self.check_pin(file, token.transpose()?.as_ref())
            }),
            _ => Ok(()),
        }
    }

    /// Remembers the folders between the array's own and the file at `key`, to check later that none was
    /// renamed.
    fn note_folders(&self, root: &Folder, key: &str) -> Result<()> {
        let mut source_folders = self.source_folders.lock();
        source_folders
            .extend(name::ancestors(key).filter(|above| above.len() > self.folder.len()).map(String::from));
        let is_full = source_folders.len() >= MOST_SOURCE_FOLDERS;
        drop(source_folders);
        if is_full { self.check_unmoved(root) } else { Ok(()) }
    }

    /// Fails if a folder that chunks came from has been renamed since the array was opened. The files in such
    /// a folder still have their old times, so only the folder shows the change.
    fn check_unmoved(&self, root: &Folder) -> Result<()> {
        let folders = std::mem::take(&mut *self.source_folders.lock());
        for folder in folders {
            root.version_token(&folder)?
                .filter(|token| !token.moved_since(self.opened))
                .ok_or_else(changed)?;
        }
        Ok(())
    }

    fn note_read(&self, file: usize, token: Option<&VersionToken>) -> Result<()> {
        let is_old = token.is_some_and(|token| token.time() < self.opened - LONGEST_UPLOAD);
        self.etags.lock().note_read(file, token.map_or(ABSENT, VersionToken::fingerprint), is_old)
    }

    fn check_pin(&self, file: usize, token: Option<&VersionToken>) -> Result<()> {
        match (&self.pin, &self.storage, token) {
            (None, ..) | (_, Storage::Zip(_), _) => Ok(()),
            (Some(Pin::Hashed), _, Some(_)) if !self.etags.lock().knows(file) => {
                bail!(
                    Unavailable,
                    "it is not in the listing that the array's version is a hash of: it is new, or the listing lags"
                )
            }
            (Some(Pin::Hashed), ..) => self.note_read(file, token),
            (Some(Pin::Dated { version, time, .. }), _, Some(token)) if token.time() > *time => {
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
            (Some(Pin::Dated { version, time, history, key }), Storage::Bucket(_), Some(token)) => {
                history.insert(*key, file);
                let was_whole = token.time() < *time - LONGEST_UPLOAD;
                let is_same = was_whole || history.is_unchanged(*key, file, token.fingerprint());
                if is_same { Ok(()) } else { Err(changed_since(*version)) }
            }
            (Some(Pin::Dated { version, history, key, .. }), Storage::Bucket(_), None) => {
                if history.contains(*key, file) { Err(changed_since(*version)) } else { Ok(()) }
            }
        }
    }

    /// Whether a folder above `key` has changed since `time`. That is the only sign that a file was removed,
    /// or arrived with a renamed folder.
    fn has_newer_folder(&self, root: &Folder, key: &str, time: i128) -> Result<bool> {
        let mut below: Option<String> = None;
        for above in self.folders_above(key) {
            let Some(folder) = root.version_token(&above)? else { continue };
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

    /// Fails unless a missing file was already missing when the array was opened. That is so if the nearest
    /// existing folder above it has not changed since.
    fn check_absence(&self, root: &Folder, key: &str) -> Result<()> {
        for above in self.folders_above(key) {
            let Some(token) = root.version_token(&above)? else { continue };
            if token.changed_since(self.opened) {
                break;
            }
            let mut checked_folders = self.checked_folders.lock();
            if checked_folders.len() < MOST_CHECKED_FOLDERS {
                checked_folders.insert(above);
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
                for folder in std::mem::take(&mut *self.checked_folders.lock()) {
                    let unchanged =
                        root.version_token(&folder)?.filter(|token| !token.changed_since(self.opened));
                    self.unless_appended(unchanged.map(drop).ok_or_else(changed), None, cancel)?;
                }
                self.check_unmoved(root)
            }
            Storage::Zip(archive) => archive.file.verify(cancel),
            Storage::Bucket(bucket) => {
                let rechecks = self.etags.lock().take_rechecks();
                // Rechecks count as requests, so a long reply that needs many soon makes a listing, after
                // which it needs none.
                self.requests.fetch_add(rechecks.len(), Relaxed);
                let check = async |(file, fingerprint)| {
                    self.unless_appended(
                        self.check_again(bucket, file, fingerprint).await,
                        Some(file),
                        cancel,
                    )
                };
                bucket.wait(stream::iter(rechecks).map(Ok).try_for_each_concurrent(AT_ONCE, &check), cancel)
            }
        }
    }

    async fn check_again(&self, bucket: &Bucket, file: usize, fingerprint: u64) -> Result<()> {
        let mut found = ABSENT;
        for key in self.keys(file) {
            if let Some(token) = bucket.version_token(&key).await? {
                found = token.fingerprint();
                break;
            }
        }
        if found == fingerprint { Ok(()) } else { Err(changed()) }
    }
}
