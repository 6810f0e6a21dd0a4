//! Reads and changes stored arrays, each change wholly or not at all.
//!
//! Readers take only the table's lock, under which there is no I/O. A change that concerns the disk
//! goes to a blocking thread and writes its files. It then takes the catalogue's lock, passes its
//! checks, and is pending while the catalogue syncs. Only after that do readers see it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayd_tensor::{Cancel, Memory, Result, Tensor, bail, error};
use parking_lot::{Mutex, MutexGuard};

use crate::disk::{Catalogue, Change, Disk};
use crate::entry::{Elements, Entry, Metadata, Room};
use crate::table::{Claim, Pending, Table};
use crate::version::Versions;

/// The most arrays in one page of a listing.
pub const MAX_PAGE: usize = 1000;

/// The entries of durable arrays may take one of this many parts of the memory.
const INDEX_PARTS: usize = 4;

/// A value to store.
#[derive(Debug)]
pub struct Write {
    /// The name to store it under.
    pub name: String,
    /// The value, which must be compact so that it keeps no larger buffer alive.
    pub tensor: Tensor,
    /// How long to keep it without use.
    pub ttl: Option<Duration>,
    /// The version that it must replace; 0 if the name must be new.
    pub if_version: Option<u64>,
}

/// Part of a listing.
#[derive(Debug)]
pub struct Page {
    /// The arrays, in the order of their names.
    pub arrays: Vec<Metadata>,
    /// The name after which the next page starts, if there is one.
    pub next: Option<String>,
}

/// Arrays by name. Readers get their own handle on a value, so no write disturbs them. Clones
/// share the arrays.
#[derive(Clone, Debug)]
pub struct Store {
    table: Arc<Mutex<Table>>,
    disk: Option<Arc<Disk>>,
}

/// A name, and the entry that it is to have.
type Edit = (String, Option<Entry>);

impl Store {
    /// An empty store that holds up to `max_stored` bytes.
    pub fn new(max_stored: usize) -> Self {
        let table = Table::new(Room { stored: max_stored, index: 0 }, Versions::by_clock());
        Self { table: Arc::new(Mutex::new(table)), disk: None }
    }

    /// The store in the data directory at `path`, which is made if need be. Only arrays with a ttl
    /// count against `max_stored`. The others are cached in whatever part of `memory` is free.
    pub fn open(path: &Path, max_stored: usize, memory: &Memory) -> Result<Self> {
        let (disk, contents) = Disk::open(path, memory)?;
        let limits = Room { stored: max_stored, index: memory.limit() / INDEX_PARTS };
        let mut table = Table::new(limits, Versions::above(contents.ceiling));
        for (name, record) in contents.arrays {
            table.set(name, Some(record.into()));
        }
        let store = Self { table: Arc::new(Mutex::new(table)), disk: Some(Arc::new(disk)) };
        store.tend_disk().map(|()| store)
    }

    /// Whether an array with this ttl would be kept on disk.
    pub fn is_durable(&self, ttl: Option<Duration>) -> bool {
        self.disk.is_some() && ttl.is_none()
    }

    /// The array, which must have `version` if that is given. This is a use: it renews the ttl.
    /// Its buffer may be deferred, and can be fetched whatever becomes of the name meanwhile.
    pub fn get(&self, name: &str, version: Option<u64>) -> Result<(Tensor, Metadata)> {
        let mut table = self.table();
        let entry = table.find(name, version)?;
        let found = (entry.tensor(name)?, entry.metadata(name));
        table.renew(name);
        Ok(found)
    }

    /// What the array is. This is not a use.
    pub fn describe(&self, name: &str) -> Result<Metadata> {
        Ok(self.table().find(name, None)?.metadata(name))
    }

    /// Up to `size` arrays, and at most [`MAX_PAGE`], whose names start with `prefix` and sort
    /// after `after`.
    pub fn list(&self, prefix: &str, after: &str, size: usize) -> Page {
        let table = self.table();
        let mut found = table.under(prefix, after);
        let page = found.by_ref().take(size.clamp(1, MAX_PAGE));
        let arrays: Vec<_> = page.map(|(name, entry)| entry.metadata(name)).collect();
        let next = found.next().and(arrays.last()).map(|last| last.name.clone());
        Page { arrays, next }
    }

    /// Refuses a write of `bytes` that could not be committed now, before anyone computes or
    /// uploads its value. It reserves nothing.
    pub fn admit(
        &self,
        name: &str,
        bytes: usize,
        ttl: Option<Duration>,
        if_version: Option<u64>,
    ) -> Result<()> {
        self.table().check([Claim { name, room: self.room(name, bytes, ttl), if_version }])
    }

    /// Makes all of the writes, or none. Each `if_version` is checked against the store as it was
    /// before any of them, and of several writes to one name the last remains.
    ///
    /// Once files are being written it is `cancel` that stops them, not dropping the future.
    pub async fn commit(&self, writes: Vec<Write>, cancel: &Cancel) -> Result<Vec<Metadata>> {
        if let Some(Write { name, .. }) = writes.iter().find(|write| !write.tensor.is_compact()) {
            bail!(Internal, "the value for array {name:?} is not compact");
        }
        if !writes.iter().any(|write| self.is_durable(write.ttl)) {
            let mut table = self.table();
            let room = self.claims(&writes).map(|claim| claim.room).sum();
            if table.is_free_to_change(writes.iter().map(|write| &*write.name), room) {
                let elements = writes.iter().map(|write| Elements::InMemory(write.tensor.clone()));
                let (edits, saved) = self.edits(&mut table, &writes, elements)?;
                edits.into_iter().for_each(|(name, entry)| table.set(name, entry));
                return Ok(saved);
            }
        }
        let cancel = cancel.clone();
        self.on_disk(move |store, disk| store.commit_to(disk, &writes, &cancel)).await
    }

    /// Starts afresh the ttls of the arrays whose names start with `prefix`, and counts them.
    pub fn renew(&self, prefix: &str) -> usize {
        let mut table = self.table();
        let mortal = table.under(prefix, "").filter(|(_, entry)| entry.ttl.is_some());
        let names: Vec<_> = mortal.map(|(name, _)| name.clone()).collect();
        for name in &names {
            table.renew(name);
        }
        names.len()
    }

    /// Drops the array, which must have `if_version` if that is given.
    pub async fn delete(&self, name: &str, if_version: Option<u64>) -> Result<()> {
        let name = name.to_owned();
        self.remove(move |table| table.find(&name, if_version).map(|_| vec![name.clone()])).await.map(drop)
    }

    /// Drops the arrays whose names start with `prefix`, and counts them.
    pub async fn delete_prefix(&self, prefix: &str) -> Result<usize> {
        if prefix.is_empty() {
            bail!(InvalidArgument, "the prefix must not be empty: that would drop every array");
        }
        let prefix = prefix.to_owned();
        self.remove(move |table| Ok(table.under(&prefix, "").map(|(name, _)| name.clone()).collect())).await
    }

    /// The number of arrays.
    pub fn count(&self) -> usize {
        self.table().count()
    }

    /// The bytes that count against the store's limit.
    pub fn bytes(&self) -> usize {
        self.table().taken.stored
    }

    /// Frees the memory of expired arrays, and the files that their last readers have let go of.
    /// It blocks.
    pub fn sweep(&self) {
        drop(self.table());
        // The catalogue logs its own failures, and the next sweep tries again.
        let _ = self.tend_disk();
    }

    fn tend_disk(&self) -> Result<()> {
        let Some(disk) = &self.disk else { return Ok(()) };
        disk.remove_unused_files();
        let Some(mut catalogue) = disk.catalogue.try_lock() else { return Ok(()) };
        catalogue.settle()?;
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

    fn room(&self, name: &str, bytes: usize, ttl: Option<Duration>) -> Room {
        if self.is_durable(ttl) { Room::on_disk(name) } else { Room::in_memory(name, bytes) }
    }

    fn claims<'a>(&self, writes: &'a [Write]) -> impl Iterator<Item = Claim<'a>> {
        writes.iter().map(|Write { name, tensor, ttl, if_version }| Claim {
            name,
            room: self.room(name, tensor.buffer().len(), *ttl),
            if_version: *if_version,
        })
    }

    /// Checks the writes, and gives each its version.
    fn edits(
        &self,
        table: &mut Table,
        writes: &[Write],
        elements: impl IntoIterator<Item = Elements>,
    ) -> Result<(Vec<Edit>, Vec<Metadata>)> {
        table.check(self.claims(writes))?;
        let edit = |(Write { name, ttl, .. }, elements): (&Write, _)| {
            let entry = Entry { elements, version: table.versions.next()?, ttl: *ttl, expires: None };
            let saved = entry.metadata(name);
            Ok(((name.clone(), Some(entry)), saved))
        };
        writes.iter().zip(elements).map(edit).collect()
    }

    fn commit_to(&self, disk: &Disk, writes: &[Write], cancel: &Cancel) -> Result<Vec<Metadata>> {
        let place = |Write { name, tensor, ttl, .. }: &Write| {
            if !self.is_durable(*ttl) {
                return Ok(Elements::InMemory(tensor.clone()));
            }
            // Files draw on the same numbers as versions, so that their names never repeat either.
            let id = self.table().versions.next()?;
            let written = disk.write(id, name, tensor, cancel);
            written.map(Elements::OnDisk).map_err(|error| error.about(format_args!("saving {name:?}")))
        };
        if writes.iter().any(|write| self.is_durable(write.ttl)) {
            disk.catalogue.lock().prepare()?;
        }
        let elements = writes.iter().map(place).collect::<Result<Vec<_>>>()?;
        disk.sync_files()?;

        let mut catalogue = disk.catalogue.lock();
        cancel.check()?;
        let mut table = self.table();
        let (edits, saved) = self.edits(&mut table, writes, elements)?;
        apply(edits, table, &mut catalogue).map(|()| saved)
    }

    /// Drops the arrays that `select` names, and counts them.
    async fn remove(&self, select: impl Fn(&Table) -> Result<Vec<String>> + Send + 'static) -> Result<usize> {
        {
            let mut table = self.table();
            let names = select(&table)?;
            if table.is_free_to_change(names.iter().map(String::as_str), Room::default()) {
                let count = names.len();
                names.into_iter().for_each(|name| table.set(name, None));
                return Ok(count);
            }
        }
        self.on_disk(move |store, disk| {
            let mut catalogue = disk.catalogue.lock();
            let table = store.table();
            let edits: Vec<_> = select(&table)?.into_iter().map(|name| (name, None)).collect();
            let count = edits.len();
            apply(edits, table, &mut catalogue).map(|()| count)
        })
        .await
    }

    /// Makes a change on a thread that may block, and removes the files that it leaves unused.
    async fn on_disk<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Self, &Disk) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        let task = tokio::task::spawn_blocking(move || {
            let Some(disk) = &store.disk else { bail!(Internal, "there is no data directory to change") };
            let changed = change(&store, disk);
            disk.remove_unused_files();
            changed
        });
        // The panic hook has logged why.
        task.await.map_err(|_| error!(Internal, "a change to the data directory failed unexpectedly"))?
    }
}

/// Makes edits that have passed their checks: in the catalogue, and then in the table.
fn apply(edits: Vec<Edit>, mut table: MutexGuard<'_, Table>, catalogue: &mut Catalogue) -> Result<()> {
    let change = |(name, entry): &Edit| Change {
        name: name.clone(),
        old: table.entry(name).and_then(Entry::record),
        new: entry.as_ref().and_then(Entry::record),
    };
    let changes = edits.iter().map(change).collect();
    table.pending = Pending {
        names: edits.iter().map(|(name, _)| name.clone()).collect(),
        room: edits.iter().filter_map(|(name, entry)| Some(entry.as_ref()?.room(name))).sum(),
    };
    let committed = MutexGuard::unlocked(&mut table, || catalogue.commit(changes));
    table.pending = Pending::default();
    committed.map(|()| edits.into_iter().for_each(|(name, entry)| table.set(name, entry)))
}

#[cfg(test)]
mod tests;
