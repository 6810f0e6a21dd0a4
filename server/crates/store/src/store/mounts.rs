//! What the store does with names under a mount.

use std::sync::Arc;
use std::time::Duration;

use arrayd_memory::Memory;
use arrayd_mounts::{CommitLog, Deletion, Mounts, RequestId, Writer, delete, names_other_member};
use arrayd_source::{Loaded, Mode, Opening};
use arrayd_tensor::{Cancel, DType, Result, Shape, bail};

use super::Store;
use crate::mounted::MountedSource;
use crate::{Metadata, NewZarr, ZarrBatch, check_name};

impl Store {
    /// The same store with these mounts, unless one would hide a stored array. Saves that a crash left
    /// unfinished there are completed or removed.
    pub fn with_mounts(self, mounts: Mounts) -> Result<Self> {
        for mount in mounts.names() {
            let (table, inside) = (self.table(), format!("{mount}/"));
            let first_inside = table.under(&inside, "").next().map(|(name, _)| name.as_str());
            if let Some(name) = table.entry(mount).map(|_| mount).or(first_inside) {
                bail!(
                    Conflict,
                    "mount {mount:?} would hide the stored array {name:?}: give the mount another name, or \
                     start without it and delete the array"
                );
            }
        }
        let mounts = Arc::new(mounts);
        let writer = Writer::start(&mounts, self.disk.clone().map(|disk| disk as Arc<dyn CommitLog>))?;
        Ok(Self { mounts, writer, ..self })
    }

    pub(super) fn load_mounted(
        &self,
        name: &str,
        opening: &Opening,
        version: Option<u64>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<(Loaded, u64)> {
        self.caller.check_read_mounted(name)?;
        check_name(name)?;
        memory.faults().check_read()?;
        let array = self.mounts.open_for(
            &|name| self.caller.scope().reads(name),
            name,
            opening,
            version,
            memory,
            cancel,
        )?;
        let (found, packing) = (array.metadata_version(), array.header().packing.clone());
        let chunks = self.chunks.of(name, array.cache_key());
        let source = Arc::new(MountedSource { array, chunks, io: self.io.clone() });
        Ok((Loaded::Chunked { source, packing }, version.unwrap_or(found)))
    }

    pub(super) fn mounted_target(
        &self,
        name: &str,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Option<(DType, Shape)>> {
        self.caller.check_store_mounted(name)?;
        check_name(name)?;
        self.writer.catch_up(name, cancel)?;
        self.mounts.target(name, memory, cancel)
    }

    pub(super) fn admit_mounted(
        &self,
        name: &str,
        ttl: Option<Duration>,
        if_version: Option<u64>,
        mode: &Mode,
    ) -> Result<()> {
        self.caller.check_store_mounted(name)?;
        check_name(name)?;
        self.mounts.check_mode(name, mode)?;
        if ttl.is_some() {
            bail!(InvalidArgument, "an array in a mount cannot have a ttl: {name:?}");
        } else if let (Some(version @ 1..), Mode::Replace) = (if_version, mode) {
            bail!(
                Conflict,
                "expected version {version}, but a save without overwrite=True replaces nothing in a mount: {name:?}"
            );
        }
        Ok(())
    }

    /// Begins all of a request's saves to mounts, which have been [admitted](Self::admit). It blocks, also while
    /// another request edits one of the arrays, and so does dropping the batch.
    pub fn begin_zarr(&self, arrays: &[NewZarr], memory: &Memory, cancel: &Cancel) -> Result<ZarrBatch> {
        let owns_group = |array: &NewZarr| self.caller.check_write_group(&array.name);
        arrays
            .iter()
            .filter(|array| array.dims.is_some() || array.group_attrs.is_some())
            .try_for_each(owns_group)?;
        ZarrBatch::begin(&self.writer, arrays, &self.io, memory, cancel).or_else(|error| {
            if names_other_member(&error) {
                arrays.iter().try_for_each(owns_group)?;
            }
            Err(error)
        })
    }

    /// Commits a request's saves to mounts, together with those that `stored` makes in the store, if it has any. That
    /// must commit the request that it is given too. The results are the mounted arrays and the stored ones.
    ///
    /// Zarr arrays are published first, since they can be taken back. With a data directory, one transaction of the
    /// catalogue commits both kinds, so that no crash can part them.
    pub(super) fn commit_with_mounts(
        &self,
        mut batch: ZarrBatch,
        stored: Option<impl FnOnce(Option<RequestId>) -> Result<Vec<Metadata>>>,
        cancel: &Cancel,
    ) -> Result<(Vec<Metadata>, Vec<Metadata>)> {
        let published: Vec<Metadata> = batch.publish(cancel)?;
        let saved = match (stored, self.disk.as_deref()) {
            (Some(stored), Some(disk)) => {
                disk.add_request(batch.id())?;
                batch.follow_commit_log(cancel)?;
                stored(Some(batch.id()))?
            }
            (stored, _) => {
                batch.commit(cancel)?;
                stored.map_or(Ok(Vec::new()), |stored| stored(None))?
            }
        };
        batch.finish();
        published.iter().for_each(|array| self.caller.note_change(&array.name));
        Ok((published, saved))
    }

    /// Refuses to delete `name` if its mount does not allow that.
    pub fn admit_deletion(&self, name: &str) -> Result<()> {
        if !self.is_mounted(name) {
            return Ok(());
        }
        self.caller.check_store(name, None).and_then(|()| self.mounts.check_editable(name))
    }

    pub(super) async fn delete_mounted(
        &self,
        name: &str,
        if_version: Option<u64>,
        cancel: Cancel,
    ) -> Result<()> {
        self.admit_deletion(name)?;
        let name = name.to_owned();
        let deleted = self.deleting(cancel, move |store, memory, cancel| {
            delete(&store.writer, &Deletion::Array { name: &name, if_version }, memory, cancel)
        });
        deleted.await.map(drop)
    }

    pub(super) async fn delete_mounted_prefix(&self, prefix: &str, cancel: Cancel) -> Result<usize> {
        self.caller.check_write_under(prefix)?;
        let prefix = prefix.to_owned();
        let deleted = self.deleting(cancel, move |store, memory, cancel| {
            let may_delete = &|name: &str| store.caller.scope().writes(name);
            delete(&store.writer, &Deletion::Prefix { prefix: &prefix, may_delete }, memory, cancel)
        });
        deleted.await
    }

    /// Makes a deletion on a thread that may block, and counts its arrays. Dropping the future stops it.
    async fn deleting(
        &self,
        cancel: Cancel,
        deletion: impl FnOnce(&Self, &Memory, &Cancel) -> Result<Vec<String>> + Send + 'static,
    ) -> Result<usize> {
        let _guard = StopOnDrop(cancel.clone());
        self.blocking(move |store| {
            let names = deletion(store, &store.memory.for_request(0), &cancel)?;
            names.iter().for_each(|name| store.caller.note_change(name));
            Ok(names.len())
        })
        .await
    }
}

struct StopOnDrop(Cancel);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}
