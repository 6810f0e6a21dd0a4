//! What the store does with names under a mount.

use std::sync::Arc;
use std::time::Duration;

use arrayd_memory::Memory;
use arrayd_mounts::{CommitLog, Mounts, RequestId, Writer};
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
        let writer = Writer::start(&mounts, self.disk.clone().map(|disk| disk as Arc<dyn CommitLog>))?;
        Ok(Self { mounts: Arc::new(mounts), writer, ..self })
    }

    pub(super) fn load_mounted(
        &self,
        name: &str,
        opening: &Opening,
        version: Option<u64>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<(Loaded, u64)> {
        check_name(name)?;
        memory.faults().check_read()?;
        let array = self.mounts.open(name, opening, version, memory, cancel)?;
        let (found, packing) = (array.metadata_version(), array.header().packing.clone());
        let chunks = self.chunks.of(name, array.cache_key());
        let source = Arc::new(MountedSource { array, chunks, io: self.io.clone() });
        Ok((Loaded::Chunked { source, packing }, version.unwrap_or(found)))
    }

    pub(super) fn mounted_target(
        &self,
        name: &str,
        _: &Memory,
        _: &Cancel,
    ) -> Result<Option<(DType, Shape)>> {
        bail!(PermissionDenied, "an array in a mount cannot be changed: {name:?}")
    }

    pub(super) fn admit_mounted(
        &self,
        name: &str,
        ttl: Option<Duration>,
        if_version: Option<u64>,
        mode: &Mode,
    ) -> Result<()> {
        if *mode != Mode::Replace {
            bail!(PermissionDenied, "an array in a mount cannot be changed: {name:?}");
        }
        check_name(name)?;
        if !self.mounts.is_writable(name) {
            bail!(PermissionDenied, "array {name:?} is in a read-only mount (--mount, not --mount-rw)");
        } else if ttl.is_some() {
            bail!(InvalidArgument, "an array in a mount cannot have a ttl: {name:?}");
        } else if let Some(version @ 1..) = if_version {
            bail!(
                Conflict,
                "expected version {version}, but an array in a mount is never replaced: {name:?}"
            );
        }
        Ok(())
    }

    /// Begins all of a request's new arrays in mounts, which have been [admitted](Self::admit). It blocks,
    /// and so does dropping the batch.
    pub fn begin_zarr(&self, arrays: &[NewZarr], memory: &Memory, cancel: &Cancel) -> Result<ZarrBatch> {
        ZarrBatch::begin(&self.writer, arrays, &self.io, memory, cancel)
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

    pub(super) async fn delete_mounted(&self, name: &str, _if_version: Option<u64>) -> Result<()> {
        bail!(PermissionDenied, "nothing in a mount can be deleted: {name:?}")
    }

    pub(super) async fn delete_mounted_prefix(&self, prefix: &str) -> Result<usize> {
        bail!(PermissionDenied, "nothing in a mount can be deleted: {prefix:?}")
    }
}
