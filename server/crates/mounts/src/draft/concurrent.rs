//! Resolves conflicts with concurrent requests that save to the same names, or that give the same dimensions
//! other lengths.
//!
//! A request writes its record before it reads the others', and removes it only after its arrays are
//! published. So of two requests that overlap in time, at least one sees the other.

use arrayd_tensor::{Cancel, Result, bail};

use super::bucket::claimant;
use super::dimensions::Dimensions;
use super::record::{Action, Outcome, Plan, PlannedArray, RequestId};
use super::recovery::{Names, POLL, Part, Progress, Writer};
use super::turns::Scope;
use crate::name;
use crate::storage::Storage;

/// The other requests that are saving to one mount.
pub struct ConcurrentSaves<'a> {
    writer: &'a Writer,
    mount: &'a str,
    own: RequestId,
    plans: Vec<(RequestId, Plan)>,
}

impl<'a> ConcurrentSaves<'a> {
    pub fn find(writer: &'a Writer, mount: &'a str, own: RequestId, cancel: &Cancel) -> Result<Self> {
        Ok(Self { writer, mount, own, plans: writer.mounts[mount].records.others(own, cancel)? })
    }

    /// Waits for the requests that edit what `plan` changes, or that change what it edits.
    ///
    /// Two such requests may each have seen the other. So it waits only for those with higher ids, and returns one with
    /// a lower id. The caller must then remove its own records before it waits for that one.
    pub fn wait_for_overlapping(&self, plan: &Plan, cancel: &Cancel) -> Result<Option<RequestId>> {
        if self.plans.is_empty() {
            return Ok(None);
        }
        let edited = Scope::new(plan.edited());
        let changed = Scope::new(plan.arrays.iter().map(PlannedArray::key).chain(plan.edited()));
        let overlaps = |other: &Plan| {
            other.edited().any(|key| changed.overlaps(key))
                || other.arrays.iter().any(|array| edited.overlaps(array.key()))
        };
        let mut ids: Vec<_> =
            self.plans.iter().filter(|(_, other)| overlaps(other)).map(|&(id, _)| id).collect();
        ids.sort_unstable();
        for id in ids {
            if id < self.own && !self.has_ended(id, cancel)? {
                return Ok(Some(id));
            }
            self.wait_for(id, cancel)?;
        }
        Ok(None)
    }

    /// Waits until a request has ended and been closed.
    pub fn wait_for(&self, id: RequestId, cancel: &Cancel) -> Result<()> {
        while !self.has_ended(id, cancel)? {
            cancel.check().map_err(|error| error.about("waiting for another change to the same array"))?;
            std::thread::sleep(POLL / 4);
        }
        Ok(())
    }

    /// Whether any of them may edit an array of `group`.
    pub fn are_editing(&self, group: &str) -> bool {
        let mut arrays = self.plans.iter().flat_map(|(_, plan)| &plan.arrays);
        arrays.any(|array| array.is_edit() && name::parent(array.key()).0 == group)
    }

    fn has_ended(&self, id: RequestId, cancel: &Cancel) -> Result<bool> {
        Ok(self.writer.mounts[self.mount].records.plan(id, cancel)?.is_none()
            || self.is_closed(id, cancel)?)
    }

    /// Closes the requests that have ended and have an array at, above or below `key`.
    pub fn clear(&self, key: &str, cancel: &Cancel) -> Result<()> {
        let is_within =
            |inner: &str, outer: &str| inner == outer || name::ancestors(inner).any(|above| above == outer);
        let overlaps = |array: &PlannedArray| is_within(array.key(), key) || is_within(key, array.key());
        let mut in_the_way = self.plans.iter().filter(|(_, plan)| plan.arrays.iter().any(overlaps));
        in_the_way.try_for_each(|&(id, _)| self.is_closed(id, cancel).map(drop))
    }

    /// Removes an abandoned draft at `key` that has no record. Says whether there was one.
    pub fn clear_unrecorded(&self, key: &str, cancel: &Cancel) -> Result<bool> {
        let records = &self.writer.mounts[self.mount].records;
        let Storage::Bucket(bucket) = &records.storage else { return Ok(false) };
        let Some(id) = claimant(bucket, key, cancel)? else { return Ok(false) };
        if records.list(cancel)?.contains(&id) || !self.writer.enter(id) {
            return Ok(false);
        }
        let arrays = vec![PlannedArray { action: Action::Create(key.into()), lengths: Vec::new() }];
        let plan = Plan { mounts: vec![self.mount.into()], part: 0, arrays, groups: Vec::new() };
        let record = records.create(id, &plan, cancel).inspect_err(|_| self.writer.leave(id, true, true))?;
        let parts = vec![Part { mount: self.mount.into(), record, plan }];
        tracing::warn!("removing the abandoned draft of {}", Names(&parts));
        self.writer.close_own(id, parts, Outcome::Aborted, false);
        Ok(true)
    }

    /// Resolves conflicts with requests that would give a dimension of `group` another length than `wanted`
    /// does. Dimensions that the group has `already` are fixed by its existing arrays, and are skipped.
    ///
    /// Of two conflicting requests, the one with the lower id waits and the other is refused, so that they do
    /// not both give up. Returns whether a conflicting request has ended, in which case the group must be
    /// read again.
    pub fn resolve_length_conflicts(
        &self,
        group: &str,
        wanted: &Dimensions,
        already: &Dimensions,
        cancel: &Cancel,
    ) -> Result<bool> {
        let mut any_ended = false;
        for (id, plan) in &self.plans {
            let in_group = plan.arrays.iter().filter(|array| name::parent(array.key()).0 == group);
            let disputed = in_group.flat_map(|array| &array.lengths).filter(|(dim, _)| !already.has(dim));
            let Some(clash) = wanted.clash(disputed) else { continue };
            while !self.has_ended(*id, cancel)? {
                if *id < self.own {
                    bail!(Conflict, "another request is saving to the same group, by which {clash}");
                }
                cancel.check()?;
                std::thread::sleep(POLL);
            }
            any_ended = true;
        }
        Ok(any_ended)
    }

    /// Closes a request unless it is running, or waits while this server does so.
    fn is_closed(&self, id: RequestId, cancel: &Cancel) -> Result<bool> {
        loop {
            match self.writer.recover(self.mount, id)? {
                Progress::Closing => cancel.check().map(|()| std::thread::sleep(POLL))?,
                progress => return Ok(progress == Progress::Closed),
            }
        }
    }
}
