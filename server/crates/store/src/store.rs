//! Reads and changes stored arrays, each change wholly or not at all.
//!
//! Readers take only the table's lock, under which there is no I/O. A change that concerns the disk
//! goes to a blocking thread and writes its files. It then takes the catalogue's lock, passes its
//! checks, and is pending while the catalogue syncs. Only after that do readers see it.

mod listing;
mod mounts;
mod saving;
mod stored;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayd_memory::Memory;
use arrayd_mounts::{Mounts, RequestId, Writer};
use arrayd_source::{Io, Loaded, Opening};
use arrayd_tensor::{Cancel, DType, Result, Shape, bail, error};
use parking_lot::{Mutex, MutexGuard};

pub use self::listing::{MAX_PAGE, Page, UnavailableMount};
pub use self::saving::{Content, Write};
pub use self::stored::Stored;
use crate::Caller;
use crate::cache::Cache;
use crate::chunks::{ChunkCounts, Chunks};
use crate::disk::{Catalogue, Change, Disk, FileSource};
use crate::entry::{Elements, Entry, Usage};
use crate::table::{Pending, Table};
use crate::version::Versions;

/// The entries of durable arrays may take one of this many parts of the memory.
const INDEX_PARTS: usize = 4;

/// Arrays by name. Readers get their own handle on a value, so no write disturbs them. Clones
/// share the arrays.
#[derive(Clone, Debug)]
pub struct Store {
    table: Arc<Mutex<Table>>,
    disk: Option<Arc<Disk>>,
    mounts: Arc<Mounts>,
    writer: Arc<Writer>,
    chunks: Arc<Chunks>,
    memory: Memory,
    io: Io,
    /// Whose temporary arrays this handle sees.
    caller: Caller,
}

/// A name, and the entry that it is to have.
type Edit = (String, Option<Entry>);

impl Store {
    /// An empty store that holds up to `max_stored` bytes, and caches in whatever part of `memory` is free.
    pub fn new(max_stored: usize, memory: &Memory, io: &Io) -> Self {
        let table = Table::new(Usage { stored: max_stored, index: 0 }, Versions::by_clock(), memory);
        let (table, chunks) = (Arc::new(Mutex::new(table)), Chunks::new(Cache::within(memory)));
        let (mounts, writer, caller) = Default::default();
        Self { table, disk: None, mounts, writer, chunks, memory: memory.clone(), io: io.clone(), caller }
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
        let &Entry { ref elements, version, .. } = table.find(name, version, &self.caller)?;
        let loaded = match elements {
            Elements::InMemory(tensor) => Loaded::Whole(tensor.clone()),
            Elements::OnDisk(file) => match file.tensor(name)? {
                Some(tensor) => Loaded::Whole(tensor),
                None => {
                    let source = Arc::new(FileSource::new(file.clone(), self.chunks.of(name, version)));
                    Loaded::Chunked { source, packing: None }
                }
            },
        };
        table.renew(name);
        Ok((loaded, version))
    }

    /// The dtype and the shape of the array that a save to `name` would change, if there is one. It blocks only if
    /// the name is mounted.
    pub fn target(&self, name: &str, memory: &Memory, cancel: &Cancel) -> Result<Option<(DType, Shape)>> {
        self.caller.check_write(name)?;
        if self.is_mounted(name) {
            return self.mounted_target(name, memory, cancel);
        }
        let table = self.table();
        let found = table
            .entry(name)
            .filter(|entry| entry.exists_for(&self.caller))
            .map(|entry| entry.metadata(name));
        Ok(found.map(|array| (array.dtype, array.shape)))
    }

    /// Starts afresh the ttls of the arrays whose names start with `prefix`, and counts them.
    pub fn renew(&self, prefix: &str) -> usize {
        let mut table = self.table();
        let expiring = table.visible_under(prefix, "", &self.caller).filter(|(_, entry)| entry.ttl.is_some());
        let names: Vec<_> = expiring.map(|(name, _)| name.clone()).collect();
        for name in &names {
            table.renew(name);
        }
        names.len()
    }

    /// Drops the array, which must have `if_version` if that is given.
    pub async fn delete(&self, name: &str, if_version: Option<u64>) -> Result<()> {
        self.caller.check_write(name)?;
        if self.is_mounted(name) {
            return self.delete_mounted(name, if_version).await;
        }
        let (name, caller) = (name.to_owned(), self.caller.clone());
        self.remove(move |table| table.find(&name, if_version, &caller).map(|_| vec![name.clone()]))
            .await
            .map(drop)
    }

    /// Drops the stored arrays whose names start with `prefix`, and counts them.
    pub async fn delete_prefix(&self, prefix: &str) -> Result<usize> {
        if prefix.is_empty() {
            bail!(InvalidArgument, "the prefix must not be empty: that would drop every array");
        } else if prefix.contains('/') && self.is_mounted(prefix) {
            return self.delete_mounted_prefix(prefix).await;
        }
        let (prefix, caller) = (prefix.to_owned(), self.caller.clone());
        self.remove(move |table| {
            Ok(table.visible_under(&prefix, "", &caller).map(|(name, _)| name.clone()).collect())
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

    /// Frees the memory of expired arrays, and the files that their last readers have let go of.
    /// It blocks.
    pub fn maintain(&self) {
        drop(self.table());
        self.chunks.cache.collect_unread();
        // The catalogue logs its own failures, and the next call tries again.
        let _ = self.maintain_disk();
    }

    fn maintain_disk(&self) -> Result<()> {
        let Some(disk) = &self.disk else { return Ok(()) };
        disk.remove_unused_files();
        let Some(mut catalogue) = disk.catalogue.try_lock() else { return Ok(()) };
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
            if table.is_free_to_change(names.iter().map(String::as_str), Usage::default()) {
                let count = names.len();
                names.into_iter().for_each(|name| table.set(name, None));
                return Ok(count);
            }
        }
        self.blocking(move |store| {
            let mut catalogue = store.disk()?.catalogue.lock();
            let table = store.table();
            let edits: Vec<_> = select(&table)?.into_iter().map(|name| (name, None)).collect();
            let count = edits.len();
            apply(edits, None, table, &mut catalogue).map(|()| count)
        })
        .await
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

/// Makes edits that have passed their checks: in the catalogue, and then in the table. They commit
/// the saves of `request` to mounts too.
fn apply(
    edits: Vec<Edit>,
    request: Option<RequestId>,
    mut table: MutexGuard<'_, Table>,
    catalogue: &mut Catalogue,
) -> Result<()> {
    let change = |(name, entry): &Edit| Change {
        name: name.clone(),
        old: table.entry(name).and_then(Entry::record),
        new: entry.as_ref().and_then(Entry::record),
    };
    let changes = edits.iter().map(change).collect();
    table.pending = Pending {
        names: edits.iter().map(|(name, _)| name.clone()).collect(),
        usage: edits.iter().filter_map(|(name, entry)| Some(entry.as_ref()?.usage(name))).sum(),
    };
    let committed = MutexGuard::unlocked(&mut table, || catalogue.commit(changes, request));
    table.pending = Pending::default();
    committed.map(|()| edits.into_iter().for_each(|(name, entry)| table.set(name, entry)))
}

#[cfg(test)]
mod chunked_tests;
#[cfg(test)]
mod tests;
