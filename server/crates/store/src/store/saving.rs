//! Saves arrays, all of a request's or none.
//!
//! Whatever is slow and may fail comes first: files and chunks are written where no reader sees them.
//! Zarr arrays are then published, since they can be taken back, and the table's change is the last step.
//! With a data directory, one transaction of the catalogue commits both, so that no crash can part them.

use std::sync::Arc;
use std::time::Duration;

use arrayd_mounts::RequestId;
use arrayd_source::Mode;
use arrayd_tensor::{Cancel, DType, Result, Tensor, bail};

use super::{Edit, Store, apply};
use crate::disk::Disk;
use crate::entry::{Elements, Entry, Usage};
use crate::table::{Claim, Table};
use crate::{Caller, FileDraft, Labels, Metadata, ZarrBatch, temporary};

/// A value to store.
#[derive(Debug)]
pub struct Write {
    /// The name to store it under.
    pub name: String,
    /// The value.
    pub content: Content,
    /// What it does with the array that is there.
    pub mode: Mode,
    /// Its labels, unless it goes to a mount, whose batch has them.
    pub labels: Option<Arc<Labels>>,
    /// How long it lasts without being used.
    pub ttl: Option<Duration>,
    /// The version that it must replace; 0 if the name must be new.
    pub if_version: Option<u64>,
}

/// The elements of a [`Write`].
#[derive(Debug)]
pub enum Content {
    /// A tensor for a name outside the mounts. It must be compact, so that it keeps no larger buffer alive.
    Whole(Tensor),
    /// The files of a durable array, or of what is appended to one, with consecutive runs of rows.
    Files(Vec<FileDraft>),
    /// The next array of the request's [`ZarrBatch`], with all of its chunks.
    Zarr,
}

/// A write to the table whose elements are in place.
struct Placed {
    name: String,
    elements: Elements,
    labels: Option<Arc<Labels>>,
    ttl: Option<Duration>,
    if_version: Option<u64>,
}

impl Store {
    /// Refuses a write of `bytes` that could not be committed now, before anyone computes or
    /// uploads its value. It reserves nothing, and does not look whether a mounted name is taken.
    pub fn admit(
        &self,
        name: &str,
        bytes: usize,
        ttl: Option<Duration>,
        if_version: Option<u64>,
        mode: &Mode,
    ) -> Result<()> {
        self.caller.check_write(name)?;
        if !self.is_mounted(name) {
            if !mode.is_whole() {
                bail!(InvalidArgument, "a stored array can only be replaced as a whole");
            }
            let usage =
                if self.is_durable(ttl) { Usage::on_disk(name) } else { Usage::in_memory(name, bytes) };
            return self.table().check([Claim { name, usage, if_version }], &self.caller);
        }
        self.admit_mounted(name, ttl, if_version, mode)
    }

    /// Begins the file of a durable array. It blocks.
    pub fn begin_file(
        &self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        cancel: &Cancel,
    ) -> Result<FileDraft> {
        self.admit(name, 0, None, None, &Mode::Replace)?;
        cancel.check()?;
        let disk = self.disk()?;
        // An abandoned draft may hold the room that this one needs.
        disk.remove_unused_files();
        disk.catalogue.lock().prepare()?;
        disk.begin(self.file_id()?, name, dtype, shape)
    }

    /// Makes all of the writes, or none. Each `if_version` is checked against the store as it was
    /// before any of them, and of several writes to one stored name the last remains.
    ///
    /// Once files are being written it is `cancel` that stops them, not dropping the future.
    pub async fn commit(
        &self,
        writes: Vec<Write>,
        batch: Option<ZarrBatch>,
        cancel: &Cancel,
    ) -> Result<Vec<Metadata>> {
        let in_memory = |Write { name, content, labels, ttl, if_version, .. }: &Write| match content {
            Content::Whole(tensor) if tensor.is_compact() && !self.is_durable(*ttl) => {
                let elements = Elements::InMemory(tensor.clone());
                Some(Placed {
                    name: name.clone(),
                    elements,
                    labels: labels.clone(),
                    ttl: *ttl,
                    if_version: *if_version,
                })
            }
            _ => None,
        };
        if let Some(placed) = writes.iter().map(in_memory).collect::<Option<Vec<_>>>() {
            let mut table = self.table();
            let usage = placed.iter().map(|write| write.claim().usage).sum();
            if table.is_free_to_change(placed.iter().map(|write| &*write.name), usage) {
                return set_in_memory(&mut table, placed, &self.caller);
            }
        }
        let cancel = cancel.clone();
        self.blocking(move |store| store.commit_blocking(writes, batch, &cancel)).await
    }

    fn commit_blocking(
        &self,
        writes: Vec<Write>,
        batch: Option<ZarrBatch>,
        cancel: &Cancel,
    ) -> Result<Vec<Metadata>> {
        let is_file = |write: &Write| self.is_durable(write.ttl) && !self.is_mounted(&write.name);
        let disk = self.disk.as_deref().filter(|_| writes.iter().any(is_file));
        disk.map_or(Ok(()), |disk| disk.catalogue.lock().prepare())?;

        let (mut placed, mut zarr_positions) = (Vec::new(), Vec::new());
        for (position, Write { name, content, labels, ttl, if_version, .. }) in writes.into_iter().enumerate()
        {
            if let Content::Zarr = content {
                zarr_positions.push(position);
                continue;
            }
            let elements = self.place(&name, content, ttl, cancel);
            let elements = elements.map_err(|error| error.about(format_args!("saving {name:?}")))?;
            placed.push(Placed { name, elements, labels, ttl, if_version });
        }
        disk.map_or(Ok(()), Disk::sync_files)?;
        let Some(batch) = batch else { return self.commit_to_table(placed, None, cancel) };

        // The check is repeated at the commit. Made here too, it spares publishing Zarr arrays only to take them back.
        self.table().check(placed.iter().map(Placed::claim), &self.caller)?;
        let stored = (!placed.is_empty()).then_some(|request| self.commit_to_table(placed, request, cancel));
        let (published, mut saved) = self.commit_with_mounts(batch, stored, cancel)?;
        zarr_positions.into_iter().zip(published).for_each(|(position, array)| saved.insert(position, array));
        Ok(saved)
    }

    fn place(
        &self,
        name: &str,
        content: Content,
        ttl: Option<Duration>,
        cancel: &Cancel,
    ) -> Result<Elements> {
        match (content, self.is_durable(ttl)) {
            (Content::Whole(tensor), _) if !tensor.is_compact() => {
                bail!(Internal, "the value is not compact")
            }
            (Content::Whole(tensor), false) => Ok(Elements::InMemory(tensor)),
            (Content::Whole(tensor), true) => {
                self.disk()?.write(self.file_id()?, name, &tensor, cancel).map(Elements::OnDisk)
            }
            (Content::Files(mut drafts), true) if drafts.len() == 1 => {
                Ok(Elements::OnDisk(Arc::new(drafts.remove(0).finish(cancel)?)))
            }
            _ => bail!(Internal, "its draft was begun for another kind of storage"),
        }
    }

    /// Files draw on the same numbers as versions, so that their names never repeat either.
    fn file_id(&self) -> Result<u64> {
        self.table().versions.next()
    }

    /// Makes the writes in the catalogue, if there is one, and in the table.
    fn commit_to_table(
        &self,
        placed: Vec<Placed>,
        request: Option<RequestId>,
        cancel: &Cancel,
    ) -> Result<Vec<Metadata>> {
        let catalogue = self.disk.as_ref().map(|disk| disk.catalogue.lock());
        cancel.check()?;
        let mut table = self.table();
        let Some(mut catalogue) = catalogue else { return set_in_memory(&mut table, placed, &self.caller) };
        let (edits, saved) = edits(&mut table, placed, &self.caller)?;
        apply(edits, request, table, &mut catalogue).map(|()| saved)
    }
}

impl Placed {
    fn claim(&self) -> Claim<'_> {
        Claim {
            name: &self.name,
            usage: self.elements.usage(&self.name, self.labels.as_deref()),
            if_version: self.if_version,
        }
    }
}

/// Checks the writes, and gives each its version.
fn edits(table: &mut Table, placed: Vec<Placed>, caller: &Caller) -> Result<(Vec<Edit>, Vec<Metadata>)> {
    table.check(placed.iter().map(Placed::claim), caller)?;
    let edit = |Placed { name, elements, labels, ttl, .. }| {
        let owner = ttl.and(temporary::folder_of(&name)).map(|_| caller.id());
        let entry = Entry { elements, labels, version: table.versions.next()?, ttl, expires: None, owner };
        let saved = entry.metadata(&name);
        Ok(((name, Some(entry)), saved))
    };
    placed.into_iter().map(edit).collect()
}

fn set_in_memory(table: &mut Table, placed: Vec<Placed>, caller: &Caller) -> Result<Vec<Metadata>> {
    let (edits, saved) = edits(table, placed, caller)?;
    edits.into_iter().for_each(|(name, entry)| table.set(name, entry));
    Ok(saved)
}
