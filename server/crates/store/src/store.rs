//! Reads and changes stored arrays, each change wholly or not at all.
//!
//! Readers take only the table's lock, under which there is no I/O. A change that concerns the disk
//! goes to a blocking thread and writes its files. It then takes the journal's lock, passes its
//! checks, and is staged while the disk syncs. Only after that do readers see it.

mod change;
mod compacting;
mod documents;
mod group_commit;
mod listing;
mod mounts;
mod saving;
mod snapshot;
mod watching;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayd_memory::Memory;
use arrayd_mounts::{Mounts, Writer};
use arrayd_source::{Io, Loaded, Opening};
use arrayd_tensor::{Cancel, DType, Result, Shape, Tensor, bail, error};
use parking_lot::{Mutex, MutexGuard};

pub use self::documents::Document;
use self::group_commit::{Queue, flush};
pub use self::listing::{MAX_PAGE, Page, UnavailableMount};
pub use self::saving::{Content, Write};
pub use self::snapshot::Snapshot;
use crate::cache::Cache;
use crate::chunks::{ChunkCounts, Chunks};
use crate::disk::{Disk, Transaction};
use crate::entry::Usage;
use crate::manifest::Manifest;
use crate::segment::Segment;
use crate::segmented::SegmentedSource;
use crate::table::Table;
use crate::version::Versions;
use crate::{Caller, Stored};

/// The entries of durable arrays may take one of this many parts of the memory.
const INDEX_PARTS: usize = 4;

/// How long maintenance waits for its turn among commits.
const JOURNAL_WAIT: Duration = Duration::from_millis(100);

/// Arrays by name. Readers get their own handle on a value, so no write disturbs them. Clones
/// share the arrays.
#[derive(Clone, Debug)]
pub struct Store {
    table: Arc<Mutex<Table>>,
    disk: Option<Arc<Disk>>,
    queue: Arc<Queue>,
    mounts: Arc<Mounts>,
    writer: Arc<Writer>,
    chunks: Arc<Chunks>,
    memory: Memory,
    io: Io,
    /// Whose temporary arrays this handle sees.
    caller: Caller,
}

impl Store {
    /// An empty store that holds up to `max_stored` bytes, and caches in whatever part of `memory` is free.
    pub fn new(max_stored: usize, memory: &Memory, io: &Io) -> Self {
        let table = Table::new(Usage { stored: max_stored, index: 0 }, Versions::by_clock(), memory);
        let (table, chunks) = (Arc::new(Mutex::new(table)), Chunks::new(Cache::within(memory)));
        let (queue, mounts, writer, caller) = Default::default();
        Self {
            table,
            disk: None,
            queue,
            mounts,
            writer,
            chunks,
            memory: memory.clone(),
            io: io.clone(),
            caller,
        }
    }

    /// The store in the data directory at `path`, which is made if need be. Only arrays with a ttl
    /// count against `max_stored`.
    pub fn open(path: &Path, max_stored: usize, memory: &Memory, io: &Io) -> Result<Self> {
        let empty = Self::new(max_stored, memory, io);
        let (disk, contents) = Disk::open(path, empty.chunks.cache.clone(), memory, io)?;
        let limits = Usage { stored: max_stored, index: memory.limit() / INDEX_PARTS };
        let mut table = Table::new(limits, Versions::above(contents.ceiling), memory);
        for (name, record) in contents.arrays {
            table.set(name, Some(record.into()));
        }
        contents.documents.into_iter().for_each(|(key, text)| table.set_document(key, Some(text)));
        let store = Self { table: Arc::new(Mutex::new(table)), disk: Some(Arc::new(disk)), ..empty };
        store.maintain_disk().map(|()| store)
    }

    /// A handle on the same arrays that acts for `caller`.
    #[must_use]
    pub fn for_caller(&self, caller: Caller) -> Self {
        Self { caller, ..self.clone() }
    }

    /// Whether `name` is under a mount, be there an array or not.
    pub fn is_mounted(&self, name: &str) -> bool {
        self.mounts.covers(name)
    }

    /// Whether an array with this ttl would be stored on disk.
    pub fn is_durable(&self, ttl: Option<Duration>) -> bool {
        self.disk.is_some() && ttl.is_none()
    }

    /// The array and its version, which must be `version` if that is given. This is a use: it renews
    /// the ttl. It blocks only if the name is mounted.
    pub fn load(
        &self,
        name: &str,
        opening: &Opening,
        version: Option<u64>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<(Loaded, u64)> {
        self.caller.check_read(name)?;
        self.writer.catch_up(name, cancel)?;
        if self.is_mounted(name) {
            return self.load_mounted(name, opening, version, memory, cancel);
        }
        refuse_join(name, opening)?;
        let mut table = self.table();
        let entry = table.find(name, version, &self.caller)?;
        let (manifest, version) = (&entry.manifest, entry.version);
        let dense = |buffer| Tensor::dense(manifest.dtype, &manifest.shape, buffer).map(Some);
        let whole = match manifest.only_segment() {
            Some(Segment::Memory(buffer)) => dense(buffer.clone())?,
            Some(Segment::File(file)) => file.tensor(name)?,
            _ if manifest.bytes() == 0 => dense(memory.alloc(0)?.freeze())?,
            _ => None,
        };
        let loaded = whole.ok_or_else(|| manifest.clone());
        table.renew(name);
        drop(table);
        let chunked =
            |manifest| Loaded::Chunked { source: Arc::new(self.source(name, &manifest)), packing: None };
        Ok((loaded.map_or_else(chunked, Loaded::Whole), version))
    }

    fn source(&self, name: &str, manifest: &Manifest) -> SegmentedSource {
        SegmentedSource::new(
            manifest.clone(),
            self.chunks.of(name, manifest.generation),
            &self.io,
            &self.memory,
        )
    }

    /// The version of the stored array `name`, if there is one. Asking does not count as a use of it.
    pub fn version(&self, name: &str) -> Option<u64> {
        self.table().find(name, None, &self.caller).ok().map(|entry| entry.version)
    }

    /// The dtype and the shape of the array that a save to `name` would change, if there is one. It blocks only if
    /// the name is mounted.
    pub fn target(&self, name: &str, memory: &Memory, cancel: &Cancel) -> Result<Option<(DType, Shape)>> {
        self.caller.check_write(name)?;
        if self.is_mounted(name) {
            return self.mounted_target(name, memory, cancel);
        }
        let table = self.table();
        let found = table.entry(name).filter(|entry| self.caller.sees(name, entry.owner));
        Ok(found.map(|entry| (entry.manifest.dtype, entry.manifest.shape.clone())))
    }

    /// Starts afresh the ttls of the arrays whose names start with `prefix`, and counts them.
    pub fn renew(&self, prefix: &str) -> Result<usize> {
        self.caller.check_write_under(prefix)?;
        let mut table = self.table();
        let expiring = (table.visible_under(prefix, "", &self.caller))
            .filter(|(name, entry)| entry.ttl.is_some() && self.caller.controls(name, entry.owner));
        let names: Vec<_> = expiring.map(|(name, _)| name.clone()).collect();
        for name in &names {
            table.renew(name);
        }
        Ok(names.len())
    }

    /// Drops the array, which must have `if_version` if that is given. In a mount, `cancel` can stop that until it commits.
    pub async fn delete(&self, name: &str, if_version: Option<u64>, cancel: Cancel) -> Result<()> {
        self.caller.check_write(name)?;
        if self.is_mounted(name) {
            return self.delete_mounted(name, if_version, cancel).await;
        }
        let (name, caller) = (name.to_owned(), self.caller.clone());
        let select = move |table: &Table| {
            table.find(&name, if_version, &caller)?;
            table.check_write(&name, None, &caller).map(|()| vec![name.clone()])
        };
        self.remove(select).await.map(drop)
    }

    /// Drops the stored arrays whose names start with `prefix`, and counts them.
    pub async fn delete_prefix(&self, prefix: &str, cancel: Cancel) -> Result<usize> {
        if prefix.is_empty() {
            bail!(InvalidArgument, "the prefix must not be empty: that would drop every array");
        }
        self.caller.check_write_under(prefix)?;
        if prefix.contains('/') && self.is_mounted(prefix) {
            return self.delete_mounted_prefix(prefix, cancel).await;
        }
        let (prefix, caller) = (prefix.to_owned(), self.caller.clone());
        self.remove(move |table| {
            let arrays = table.visible_under(&prefix, "", &caller);
            Ok(arrays
                .filter(|(name, entry)| caller.controls(name, entry.owner))
                .map(|(name, _)| name.clone())
                .collect())
        })
        .await
    }

    /// How often chunks have been needed.
    pub fn chunk_counts(&self) -> ChunkCounts {
        self.chunks.counts()
    }

    /// The number of stored arrays.
    pub fn count(&self) -> usize {
        self.table().count()
    }

    /// The bytes that count against the store's limit.
    pub fn bytes(&self) -> usize {
        self.table().taken.stored
    }

    /// What counts towards the quota of `caller`.
    pub fn stored_by(&self, caller: &Caller) -> Stored {
        self.table().stored_by(caller)
    }

    /// Brings the catalogue up to the log, so that the next start has nothing to replay. It blocks.
    pub fn close(&self) {
        // The catalogue logs its own failures, and the log loses nothing by them.
        self.disk.iter().for_each(|disk| drop(disk.journal.lock().close_log()));
    }

    /// Frees the memory of expired arrays, and the files that their last readers have let go of. It makes a
    /// checkpoint too, and blocks.
    pub fn maintain(&self) {
        self.table().forget_unwatched();
        self.chunks.cache.collect_unread();
        // The catalogue logs its own failures, and the next call tries again.
        let _ = self.maintain_disk();
    }

    fn maintain_disk(&self) -> Result<()> {
        let Some(disk) = &self.disk else { return Ok(()) };
        disk.remove_unused_files();
        let Some(mut journal) = disk.journal.try_lock_for(JOURNAL_WAIT) else { return Ok(()) };
        journal.checkpoint()?;
        let catalogue = &mut journal.catalogue;
        catalogue.undo_failed_commit()?;
        catalogue.remove_forgotten_requests()?;
        let Some(ceiling) = self.table().versions.wanted() else { return Ok(()) };
        catalogue.reserve_versions(ceiling)?;
        self.table().versions.ceiling = ceiling;
        Ok(())
    }

    /// The table, without the arrays whose ttls have run out.
    fn table(&self) -> MutexGuard<'_, Table> {
        let mut table = self.table.lock();
        table.expire(Instant::now());
        table
    }

    fn disk(&self) -> Result<&Disk> {
        self.disk.as_deref().ok_or_else(|| error!(Internal, "there is no data directory to change"))
    }

    /// Drops the arrays that `select` names, and counts them.
    async fn remove(&self, select: impl Fn(&Table) -> Result<Vec<String>> + Send + 'static) -> Result<usize> {
        {
            let mut table = self.table();
            let names = select(&table)?;
            if names.iter().all(|name| table.is_free_to_change(name)) {
                names.iter().for_each(|name| table.set(name.clone(), None));
                return Ok(self.note_changes(&names));
            }
        }
        self.blocking(move |store| {
            let mut journal = store.disk()?.journal.lock();
            let mut table = store.table();
            let names = select(&table)?;
            names.iter().for_each(|name| table.stage(name.clone(), None));
            flush(table, |arrays| journal.commit(None, Transaction::of(arrays)))?;
            Ok(store.note_changes(&names))
        })
        .await
    }

    fn note_changes(&self, names: &[String]) -> usize {
        names.iter().inspect(|name| self.caller.note_change(name)).count()
    }

    /// Makes a change on a thread that may block, and removes the files that it leaves unused.
    async fn blocking<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        let task = arrayd_fair::spawn_blocking(move || {
            let changed = change(&store);
            store.disk.iter().for_each(|disk| disk.remove_unused_files());
            changed
        });
        // The panic hook has logged why.
        task.await.map_err(|_| error!(Internal, "a change to stored arrays failed unexpectedly"))?
    }
}

/// Refuses to join the stored arrays that `name` would match.
fn refuse_join(name: &str, opening: &Opening) -> Result<()> {
    if opening.join.is_some() {
        bail!(InvalidArgument, "concat and stack join the files of a mount, and {name:?} is not under one");
    }
    Ok(())
}

#[cfg(test)]
mod chunked_tests;
#[cfg(test)]
mod segment_tests;
#[cfg(test)]
mod tests;
