//! Saves arrays, all of a request's or none.
//!
//! Whatever is slow and may fail comes first: files and chunks are written where no reader sees them.
//! The table's change is the last step.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use arrayd_mounts::RequestId;
use arrayd_source::Mode;
use arrayd_tensor::{Cancel, DType, Result, Shape, Tensor, bail, error};

use super::Store;
use super::change::{Elements, Placed, check_lifetime, resolve};
use super::group_commit::Job;
use crate::disk::Disk;
use crate::entry::{Usage, quota_bytes};
use crate::table::{Claim, Table};
use crate::{FileDraft, Labels, Metadata, ZarrBatch};

/// The most bytes that a request puts into the log, while all other changes to the disk wait. It writes the rest to
/// files, beforehand.
const MOST_LOGGED: usize = 16 << 20;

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
        if self.is_mounted(name) {
            self.caller.check_store_mounted(name)?;
            return self.admit_mounted(name, ttl, if_version, mode);
        }
        let mut table = self.table();
        table.check_write(name, if_version, &self.caller)?;
        let base = table.latest(name).filter(|_| !mode.is_whole());
        check_lifetime(name, base, ttl)?;
        self.caller.check_store(name, ttl.or(base.and_then(|base| base.ttl)))?;
        let claim = match base {
            None => {
                let usage =
                    if self.is_durable(ttl) { Usage::on_disk(name) } else { Usage::in_memory(name, bytes) };
                Claim { name, usage, quota_bytes: quota_bytes(name, bytes) }
            }
            Some(base) => {
                let old = Claim::of(name, base);
                let stored = if base.manifest.is_durable { 0 } else { bytes };
                let growth = if *mode == Mode::Append { bytes } else { 0 };
                let usage = old.usage + Usage { stored, index: 0 };
                Claim { name, usage, quota_bytes: old.quota_bytes.saturating_add(growth) }
            }
        };
        table.check_room([claim].into_iter(), &self.caller)
    }

    /// Whether a save would go to the data directory now. An append or a region write goes where its array is.
    pub fn goes_to_disk(&self, name: &str, ttl: Option<Duration>, mode: &Mode) -> bool {
        let is_in_memory = || self.table().latest(name).is_some_and(|entry| !entry.manifest.is_durable);
        self.is_durable(ttl) && !self.is_mounted(name) && (mode.is_whole() || !is_in_memory())
    }

    /// Begins the file of a durable array. It blocks.
    pub fn begin_file(
        &self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        cancel: &Cancel,
    ) -> Result<FileDraft> {
        self.table().check_write(name, None, &self.caller)?;
        cancel.check()?;
        let disk = self.disk()?;
        // An abandoned draft may hold the room that this one needs.
        disk.remove_unused_files();
        disk.prepare()?;
        disk.begin(self.file_id()?, name, dtype, shape)
    }

    /// Makes all of the writes, or none. Each `if_version` is checked against the store as it was
    /// before any of them, and several writes to one stored name are made in their order.
    ///
    /// Once files are being written it is `cancel` that stops them, not dropping the future.
    pub async fn commit(
        &self,
        writes: Vec<Write>,
        batch: Option<ZarrBatch>,
        cancel: &Cancel,
    ) -> Result<Vec<Metadata>> {
        let labels_group =
            |write: &&Write| write.labels.as_ref().is_some_and(|labels| labels.group_attrs.is_some());
        writes
            .iter()
            .filter(labels_group)
            .try_for_each(|write| self.caller.check_write_group(&write.name))?;
        let may_stay = |write: &Write| matches!(write.content, Content::Whole(_));
        if batch.is_none() && writes.iter().all(may_stay) {
            let mut table = self.table();
            let stays_in_memory = |Write { name, mode, ttl, .. }: &Write| {
                let has_base = !mode.is_whole() && table.entry(name).is_some();
                table.is_free_to_change(name) && (has_base || !self.is_durable(*ttl))
            };
            if writes.iter().all(stays_in_memory) {
                let placed = writes.into_iter().map(|write| self.place(write, false, cancel));
                return self.set_in_memory(&mut table, &placed.collect::<Result<Vec<_>>>()?);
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
        let (mut placed, mut zarr_positions) = (Vec::new(), Vec::new());
        let (mut logged, mut has_files) = (0, false);
        let mut in_memory = HashSet::new();
        for (position, write) in writes.into_iter().enumerate() {
            let Write { name, mode, ttl, .. } = &write;
            if ttl.is_some() {
                in_memory.insert(name.clone());
            } else if mode.is_whole() {
                in_memory.remove(name);
            }
            let is_file = match &write.content {
                Content::Zarr => {
                    zarr_positions.push(position);
                    continue;
                }
                Content::Files(_) => true,
                Content::Whole(_) if in_memory.contains(name) || !self.goes_to_disk(name, *ttl, mode) => {
                    false
                }
                Content::Whole(x) => mode.is_whole() || logged + x.buffer().len() > MOST_LOGGED,
            };
            if let (Content::Whole(x), false, false) = (&write.content, is_file, mode.is_whole()) {
                x.buffer().fetch()?;
                logged += x.buffer().len();
            }
            if is_file && !std::mem::replace(&mut has_files, true) {
                self.disk()?.prepare()?;
            }
            let name = name.clone();
            placed.push(
                self.place(write, is_file, cancel)
                    .map_err(|error| error.about(format_args!("saving {name:?}")))?,
            );
        }
        self.disk.as_deref().filter(|_| has_files).map_or(Ok(()), Disk::sync_files)?;
        let Some(batch) = batch else { return self.commit_to_table(placed, None, cancel) };

        // The check is repeated at the commit. Made here too, it spares publishing Zarr arrays only to take them back.
        placed
            .iter()
            .try_for_each(|write| self.table().check_write(&write.name, write.if_version, &self.caller))?;
        let stored = (!placed.is_empty()).then_some(|request| self.commit_to_table(placed, request, cancel));
        let (published, mut saved) = self.commit_with_mounts(batch, stored, cancel)?;
        zarr_positions.into_iter().zip(published).for_each(|(position, array)| saved.insert(position, array));
        Ok(saved)
    }

    /// Finishes the files of `write`, or makes one if it `is_file`. Only that blocks.
    fn place(&self, write: Write, is_file: bool, cancel: &Cancel) -> Result<Placed> {
        let Write { name, content, mode, labels, ttl, if_version } = write;
        let (dtype, shape, elements) = match content {
            Content::Whole(x) if !x.is_compact() => bail!(Internal, "the value is not compact"),
            Content::Whole(x) if is_file => {
                let file = self.disk()?.write(self.file_id()?, &name, &x, cancel)?;
                let file = if mode.is_whole() { file.holding(x.buffer()) } else { file };
                (x.dtype(), x.shape().into(), Elements::InFiles(vec![file.into()]))
            }
            Content::Whole(x) => (x.dtype(), x.shape().into(), Elements::InMemory(x.buffer().clone())),
            Content::Files(drafts) if drafts.len() == 1 || !matches!(mode, Mode::At(_)) => {
                finish(drafts, cancel)?
            }
            _ => bail!(Internal, "its draft was begun for another kind of storage"),
        };
        Ok(Placed { name, dtype, shape, elements, mode, labels, ttl, if_version })
    }

    /// Files draw on the same numbers as versions, so that their names never repeat either.
    pub(super) fn file_id(&self) -> Result<u64> {
        self.table().versions.next()
    }

    /// Makes the writes on the disk, if there is one, and in the table.
    fn commit_to_table(
        &self,
        writes: Vec<Placed>,
        request: Option<RequestId>,
        cancel: &Cancel,
    ) -> Result<Vec<Metadata>> {
        cancel.check()?;
        if self.disk.is_none() {
            return self.set_in_memory(&mut self.table(), &writes);
        }
        let saved =
            self.commit_job(Job { writes, caller: self.caller.clone(), cancel: cancel.clone() }, request)?;
        saved.iter().for_each(|array| self.caller.note_change(&array.name));
        Ok(saved)
    }

    fn set_in_memory(&self, table: &mut Table, writes: &[Placed]) -> Result<Vec<Metadata>> {
        let resolved = resolve(table, writes, &self.caller, false, None)?;
        for (name, entry) in resolved.entries {
            self.caller.note_change(&name);
            table.set(name, Some(entry));
        }
        Ok(resolved.saved)
    }
}

/// The dtype and the shape of the value whose runs of rows are `drafts`, and its files.
fn finish(drafts: Vec<FileDraft>, cancel: &Cancel) -> Result<(DType, Shape, Elements)> {
    let mut files =
        drafts.into_iter().map(|draft| draft.finish(cancel).map(Arc::new)).collect::<Result<Vec<_>>>()?;
    let (first, others) = files.split_first().ok_or_else(|| error!(Internal, "it has no file"))?;
    let (dtype, mut shape) = (first.dtype, first.shape.clone());
    for file in others {
        if file.dtype != dtype || shape.is_empty() || file.shape.get(1..) != shape.get(1..) {
            bail!(Internal, "its files are not runs of one array");
        }
        shape[0] += file.shape[0];
    }
    if !others.is_empty() {
        files.retain(|file| file.len() > 0);
    }
    Ok((dtype, shape, Elements::InFiles(files)))
}
