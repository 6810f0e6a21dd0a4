//! Closes requests: this server's own, and those that any server has left unfinished.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use arrayd_tensor::{Cancel, Code, Error, Result, error};
use parking_lot::Mutex;

use super::bucket::BucketStaging;
use super::edit;
use super::folder::FolderStaging;
use super::record::{Outcome, Plan, Record, Records, RequestId, Takeover};
use super::staging::Staging;
use super::turns::Turns;
use crate::storage::Storage;
use crate::{Mounts, name};

/// How long one try at closing a request may take. The next try continues where it stopped.
const CLOSING: Duration = Duration::from_secs(60);

/// How long the start waits for the first search of the mounts.
const STARTING: Duration = Duration::from_secs(3);

/// The pauses between searches of a mount: short while there is work to do, and growing to the longest.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);

/// How often a wait for another request looks at it again.
pub(super) const POLL: Duration = Duration::from_millis(100);

/// Says which requests have committed their stored arrays: the catalogue of a data directory.
pub trait CommitLog: Send + Sync {
    /// Whether the request has committed, if it is one of this log's and that is certain.
    fn has_committed(&self, id: RequestId) -> Option<bool>;

    /// Tells the log that nothing will ask about the request again.
    fn forget(&self, id: RequestId);
}

/// Changes arrays in a server's writable mounts, and removes what failures and crashes leave there.
#[derive(Default)]
pub struct Writer {
    pub(super) mounts: BTreeMap<String, WritableMount>,
    /// All the mounts, through which edits read their arrays.
    pub(super) table: Arc<Mounts>,
    pub(super) turns: Arc<Turns>,
    log: Option<Arc<dyn CommitLog>>,
    requests: Mutex<HashMap<RequestId, State>>,
}

pub(super) struct WritableMount {
    pub records: Records,
    /// Whether every half-published request that was found at start-up has been closed.
    has_caught_up: AtomicBool,
    needs_search: AtomicBool,
}

/// What this server is doing with a request.
#[derive(Clone, Copy)]
enum State {
    Writing,
    Closing,
    /// Closing it failed, and must be tried again. If `failed`, its client was given an error, so its arrays
    /// must be removed even if its record says that it committed.
    Unfinished {
        failed: bool,
    },
}

/// A request's record in one mount, which this server holds.
pub(super) struct Part {
    pub mount: String,
    pub record: Box<dyn Record>,
    pub plan: Plan,
}

/// Where a request stands after a try at recovering it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Closed,
    /// It is running, or only another server can close it.
    NotOurs,
    /// Another thread of this server is closing it.
    Closing,
    /// It is not known yet whether it is running.
    Unknown,
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Writer").field(&self.mounts.keys()).finish()
    }
}

impl Writer {
    /// Starts a thread for each writable mount, which closes unfinished requests for as long as the
    /// writer lasts. It waits a moment for their first searches.
    pub fn start(mounts: &Arc<Mounts>, log: Option<Arc<dyn CommitLog>>) -> Result<Arc<Self>> {
        let mount = |(name, storage): (&str, _)| {
            let (has_caught_up, needs_search) = Default::default();
            (name.to_owned(), WritableMount { records: Records::new(storage), has_caught_up, needs_search })
        };
        let writer = Arc::new(Self {
            mounts: mounts.writable().map(mount).collect(),
            table: mounts.clone(),
            turns: Arc::default(),
            log,
            requests: Mutex::default(),
        });
        let (searching, all_searched) = mpsc::channel::<()>();
        for mount in writer.mounts.keys() {
            let (writer, mount, searching) = (Arc::downgrade(&writer), mount.clone(), searching.clone());
            let thread =
                std::thread::Builder::new().spawn(move || search_regularly(&writer, &mount, searching));
            thread.map_err(|cause| error!(Unavailable, "a thread for a mount cannot be started: {cause}"))?;
        }
        drop(searching);
        all_searched.recv_timeout(STARTING).unwrap_or_default();
        Ok(writer)
    }

    /// Waits until the mount of `name` has no half-published request from before this server started, so that
    /// a reader sees all of a request's arrays or none.
    pub fn catch_up(&self, name: &str, cancel: &Cancel) -> Result<()> {
        let name = name::split(name).0;
        let Some(mount) = self.mounts.get(name).filter(|mount| !mount.has_caught_up.load(Relaxed)) else {
            return Ok(());
        };
        let wait_for = |id| {
            while has_published(&mount.records, id, cancel)?
                && matches!(self.recover(name, id)?, Progress::Closing | Progress::Unknown)
            {
                cancel.check()?;
                std::thread::sleep(POLL);
            }
            Ok(())
        };
        // Only a temporary failure is reported. A permanent one would block readers for ever, so it is left
        // to the background searches, which log it.
        let may_pass = |error: &Error| matches!(error.code(), Code::Unavailable | Code::DeadlineExceeded);
        let ids = mount
            .records
            .list(cancel)
            .or_else(|error| if may_pass(&error) { Err(error) } else { Ok(Vec::new()) })?;
        if let Some(error) = ids.into_iter().filter_map(|id| wait_for(id).err()).find(may_pass) {
            return Err(error);
        }
        mount.has_caught_up.store(true, Relaxed);
        Ok(())
    }

    /// Notes that this server is running the request, unless it is busy with it already.
    pub(super) fn enter(&self, id: RequestId) -> bool {
        let mut requests = self.requests.lock();
        !requests.contains_key(&id) && requests.insert(id, State::Writing).is_none()
    }

    /// Notes that one of this server's requests is about to be closed.
    pub(super) fn begin_closing(&self, id: RequestId) {
        self.requests.lock().insert(id, State::Closing);
    }

    /// Closes one of this server's requests. `revokes` means that the request failed after its record may
    /// have been marked as committed, so the mark is undone first. If closing fails, the background searches
    /// retry it.
    pub(super) fn close_own(&self, id: RequestId, parts: Vec<Part>, outcome: Outcome, revokes: bool) {
        let cancel = Cancel::after(Instant::now(), CLOSING);
        let revoked = parts.first().filter(|_| revokes).map_or(Ok(()), |first| first.record.abort(&cancel));
        let closed = revoked.and_then(|()| self.close(id, &parts, outcome, &cancel));
        if let Err(error) = &closed {
            tracing::warn!(
                "the save of {} is not cleaned up yet, which will be tried again: {error}",
                Names(&parts)
            );
        }
        drop(parts);
        self.leave(id, matches!(closed, Ok(Some(_))), outcome == Outcome::Aborted);
    }

    /// Notes that this server no longer holds a request's records.
    pub(super) fn leave(&self, id: RequestId, is_closed: bool, failed: bool) {
        let mut requests = self.requests.lock();
        if is_closed {
            requests.remove(&id);
        } else {
            requests.insert(id, State::Unfinished { failed });
            self.mounts.values().for_each(|mount| mount.needs_search.store(true, Relaxed));
        }
    }

    /// Closes a request that has a record in `mount`, unless it is running.
    pub(super) fn recover(&self, mount: &str, id: RequestId) -> Result<Progress> {
        let failed = {
            let mut requests = self.requests.lock();
            let failed = match requests.get(&id) {
                Some(State::Writing) => return Ok(Progress::NotOurs),
                Some(State::Closing) => return Ok(Progress::Closing),
                state => matches!(state, Some(State::Unfinished { failed: true })),
            };
            requests.insert(id, State::Closing);
            failed
        };
        let progress = self.take_over_and_close(mount, id, failed);
        let mut requests = self.requests.lock();
        if failed && progress != Ok(Progress::Closed) {
            requests.insert(id, State::Unfinished { failed });
        } else {
            requests.remove(&id);
        }
        progress
    }

    fn take_over_and_close(&self, mount: &str, id: RequestId, failed: bool) -> Result<Progress> {
        let cancel = &Cancel::after(Instant::now(), CLOSING);
        let mounts = match self.mounts[mount].records.plan(id, cancel)? {
            Some(Plan { mounts, part, .. }) if mounts.len() > 1 => {
                if mounts[part] != mount || !mounts.iter().all(|mount| self.mounts.contains_key(mount)) {
                    return Ok(Progress::NotOurs);
                }
                mounts
            }
            _ => vec![mount.to_owned()],
        };
        let mut parts = Vec::new();
        for mount in mounts {
            match self.mounts[&mount].records.take_over(id, cancel)? {
                Takeover::Taken(record, plan) => parts.push(Part { mount, record, plan }),
                Takeover::Gone => {}
                Takeover::Held => return Ok(Progress::NotOurs),
                Takeover::Unknown => return Ok(Progress::Unknown),
            }
        }
        let outcome = match parts.first() {
            None => return Ok(Progress::Closed),
            // The first record is created first and removed last, so it still exists. It must be in another
            // server's mount of the same name, and only that server knows the outcome.
            Some(first) if first.plan.part > 0 => return Ok(Progress::NotOurs),
            Some(first) if failed => first.record.abort(cancel).map(|()| Outcome::Aborted)?,
            Some(first) => first.record.outcome(cancel)?,
        };
        match self.close(id, &parts, outcome, cancel)? {
            Some(true) => tracing::info!("kept {}: the interrupted request had committed", Names(&parts)),
            Some(false) => {
                tracing::warn!("removed the draft of {}: the request did not commit", Names(&parts))
            }
            None => return Ok(Progress::NotOurs),
        }
        Ok(Progress::Closed)
    }

    /// Leaves the request's arrays in place if it committed, and otherwise removes them. Returns whether it
    /// committed. If that depends on a catalogue that cannot tell now, this does nothing and returns `None`.
    fn close(
        &self,
        id: RequestId,
        parts: &[Part],
        outcome: Outcome,
        cancel: &Cancel,
    ) -> Result<Option<bool>> {
        let has_committed = match outcome {
            Outcome::InCatalogue => self.log.as_ref().and_then(|log| log.has_committed(id)),
            outcome => Some(outcome == Outcome::Committed),
        };
        let Some(has_committed) = has_committed else { return Ok(None) };
        for Part { mount, record, plan } in parts {
            let records = &self.mounts[mount].records;
            let edited = match plan.edited().next() {
                Some(_) => edit::close(&records.storage, id, has_committed, &**record, cancel)?,
                None => HashSet::new(),
            };
            for (position, array) in plan.arrays.iter().enumerate() {
                record.check()?;
                let staging = staging_area(&records.storage, id, position, array.key());
                if has_committed || edited.contains(&position) {
                    staging.remove_claim(cancel)?;
                } else if staging.remove(&**record, cancel)? {
                    for group in unshared_folders(records, id, array.key(), cancel)? {
                        staging.remove_empty_group(group, cancel)?;
                    }
                }
            }
        }
        parts.iter().rev().try_for_each(|part| part.record.remove(cancel))?;
        self.log.iter().for_each(|log| log.forget(id));
        Ok(Some(has_committed))
    }

    /// Closes what it can in `mount`, and says whether to look again soon.
    fn search(&self, mount: &str) -> bool {
        let cancel = Cancel::after(Instant::now(), CLOSING);
        let Ok(ids) = self.mounts[mount].records.list(&cancel) else { return true };
        let is_pending = |&id: &RequestId| match self.recover(mount, id) {
            Ok(progress) => progress == Progress::Unknown,
            Err(error) => {
                tracing::warn!(
                    "the unfinished save {id} in mount {mount:?} cannot be cleaned up yet: {error}"
                );
                true
            }
        };
        let pending = ids.into_iter().filter(is_pending).count();
        self.catch_up(mount, &cancel).is_err() || pending > 0
    }
}

/// Dropping `searching` says that the first search has ended.
fn search_regularly(writer: &Weak<Writer>, mount: &str, searching: mpsc::Sender<()>) {
    let (mut searching, mut due, mut pause) = (Some(searching), Instant::now(), SHORTEST_PAUSE);
    while let Some(writer) = writer.upgrade() {
        if writer.mounts[mount].needs_search.swap(false, Relaxed) || Instant::now() >= due {
            let is_pending = writer.search(mount);
            due = Instant::now() + if is_pending { pause } else { LONGEST_PAUSE };
            pause = if is_pending { LONGEST_PAUSE.min(2 * pause) } else { SHORTEST_PAUSE };
            searching.take();
        }
        drop(writer);
        std::thread::sleep(SHORTEST_PAUSE);
    }
}

/// Whether any change that the request has planned in this mount may be visible.
fn has_published(records: &Records, id: RequestId, cancel: &Cancel) -> Result<bool> {
    let Some(plan) = records.plan(id, cancel)? else { return Ok(false) };
    if plan.edited().next().is_some() && edit::has_begun(&records.storage, id, cancel)? {
        return Ok(true);
    }
    for array in plan.arrays {
        if records.storage.has(&name::join(array.key(), "zarr.json"), cancel)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The folders above `key`, from the deepest up, in which no request but `id` is saving.
fn unshared_folders<'a>(
    records: &Records,
    id: RequestId,
    key: &'a str,
    cancel: &Cancel,
) -> Result<Vec<&'a str>> {
    let mut folders: Vec<_> = name::ancestors(key).rev().filter(|folder| !folder.is_empty()).collect();
    if !folders.is_empty() {
        for array in records.others(id, cancel)?.into_iter().flat_map(|(_, plan)| plan.arrays) {
            folders.retain(|folder| name::ancestors(array.key()).all(|other| other != *folder));
        }
    }
    Ok(folders)
}

/// The first names of a request's arrays, for the log.
pub(super) struct Names<'a>(pub &'a [Part]);

impl fmt::Display for Names<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let of_part = |part: &Part| {
            part.plan.arrays.iter().map(|array| name::below(&part.mount, array.key())).collect::<Vec<_>>()
        };
        let names: Vec<_> = self.0.iter().flat_map(of_part).collect();
        let (shown, rest) = names.split_at(names.len().min(5));
        write!(f, "{shown:?}")?;
        if rest.is_empty() { Ok(()) } else { write!(f, " and {} more", rest.len()) }
    }
}

/// The staging area of the array at `key`, which has this `position` in the record of request `id`.
pub(super) fn staging_area(storage: &Storage, id: RequestId, position: usize, key: &str) -> Box<dyn Staging> {
    match storage {
        Storage::Folder(root) => Box::new(FolderStaging::new(root, id, position, key)),
        Storage::Bucket(bucket) => Box::new(BucketStaging::new(bucket, id, key)),
        Storage::Zip(_) => unreachable!("no mount is a zip archive"),
    }
}
