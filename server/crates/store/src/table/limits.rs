//! What the table's entries count for, and the checks that a write must pass.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrayd_tensor::{ByteCount, Result, bail};

use super::{Table, check_version};
use crate::entry::{Entry, Usage, quota_bytes};
use crate::meters::Stored;
use crate::{Caller, check_name, temporary};

/// The room that a name is to take.
#[derive(Clone, Copy)]
pub(crate) struct Claim<'a> {
    pub name: &'a str,
    pub usage: Usage,
    pub quota_bytes: usize,
}

impl<'a> Claim<'a> {
    pub fn of(name: &'a str, entry: &Entry) -> Self {
        Self { name, usage: entry.usage(name), quota_bytes: entry.quota_bytes(name) }
    }
}

impl Table {
    /// Refuses a write that `caller` may not make, or that expects another version.
    pub fn check_write(&self, name: &str, if_version: Option<u64>, caller: &Caller) -> Result<()> {
        caller.check_write(name)?;
        check_name(name)?;
        self.check_owner(name, caller)?;
        if self.latest(name).is_some_and(|entry| !caller.controls(name, entry.owner)) {
            caller.check_store(name, None)?;
        }
        check_version(name, if_version, self.latest(name).map(|entry| entry.version))
    }

    /// Refuses to replace another caller's temporary array, or to take a name that its client would use
    /// next. The error is the same for both.
    fn check_owner(&self, name: &str, caller: &Caller) -> Result<()> {
        let Some(folder) = temporary::folder_of(name) else { return Ok(()) };
        let of_folder = || self.under(folder, "").find_map(|(_, entry)| entry.owner);
        if self
            .entry(name)
            .map_or_else(of_folder, |entry| entry.owner)
            .is_some_and(|owner| owner != caller.id())
        {
            bail!(
                PermissionDenied,
                "this token cannot store under {name:?}, which is a name for temporary arrays"
            );
        }
        Ok(())
    }

    /// Refuses claims, each to another name, that do not fit together.
    pub fn check_room<'a>(&mut self, claims: impl Iterator<Item = Claim<'a>>, caller: &Caller) -> Result<()> {
        let (mut needed, mut freed) = (Usage::default(), Usage::default());
        let (mut more, mut less) = (0usize, 0);
        for Claim { name, usage, quota_bytes } in claims {
            (needed, more) = (needed + usage, more.saturating_add(quota_bytes));
            if let Some(old) = self.latest(name) {
                (freed, less) = (freed + old.usage(name), less + old.quota_bytes(name));
            }
        }
        self.check_quota(more.saturating_sub(less), caller)?;

        let others = self.taken - freed;
        let free = self.limits.stored.saturating_sub(others.stored);
        if needed.stored > free && caller.is_confined() {
            // How much is free would tell what others have stored.
            bail!(
                StorageFull,
                "{} are to be stored, and the server has no room (--max-stored)",
                ByteCount(needed.stored)
            );
        } else if needed.stored > free {
            let [needed, free, limit] = [needed.stored, free, self.limits.stored].map(ByteCount);
            bail!(
                StorageFull,
                "{needed} are to be stored, and only {free} of {limit} (--max-stored) are free"
            );
        }
        // An index that a server with more memory made may be past the limit, and still change.
        if needed.index > freed.index && needed.index + others.index > self.limits.index {
            let limit = ByteCount(self.limits.index);
            bail!(
                StorageFull,
                "there are too many durable arrays: their index fills its {limit} of --memory"
            );
        }
        Ok(())
    }

    /// Refuses to let what `caller` has stored grow by `growth` past its quota.
    fn check_quota(&mut self, growth: usize, caller: &Caller) -> Result<()> {
        let Some(quota) = caller.quota().filter(|_| growth > 0) else { return Ok(()) };
        let free = quota.saturating_sub(self.stored_by(caller).bytes);
        if growth > free {
            let [growth, free, quota] = [growth, free, quota].map(ByteCount);
            bail!(
                StorageFull,
                "{growth} more are to be stored, and only {free} of this token's quota of {quota} are free"
            );
        }
        Ok(())
    }

    /// What is under the prefixes of `caller`, and its temporary arrays.
    pub fn stored_by(&mut self, caller: &Caller) -> Stored {
        let temporary = self.meters.temporary(caller.id());
        caller.prefixes().iter().map(|prefix| self.stored_under(prefix)).chain([temporary]).sum()
    }

    /// The first call for a prefix goes through its arrays. From then on their total is kept up.
    fn stored_under(&mut self, prefix: &str) -> Stored {
        if let Some(&total) = self.meters.by_prefix.get(prefix) {
            return total;
        }
        let unstaged = self.under(prefix, "").filter(|(name, _)| !self.staged.contains_key(*name));
        let staged = self.staged.iter().filter_map(|(name, entry)| Some((name, entry.as_ref()?)));
        let arrays = (unstaged.chain(staged))
            .filter(|(name, entry)| name.starts_with(prefix) && entry.owner.is_none())
            .map(|(name, entry)| array(name, entry));
        let documents = self.documents.iter().filter(|((name, _), _)| name.starts_with(prefix));
        let total = arrays.chain(documents.map(|((name, _), text)| document(name, text))).sum();
        self.meters.by_prefix.insert(prefix.to_owned(), total);
        total
    }

    /// Counts `new` in the place of the latest entry of `name`.
    pub(super) fn recount(&mut self, name: &str, new: Option<&Entry>) {
        let mut taken = self.taken;
        if let Some(old) = self.latest(name) {
            taken = taken - old.usage(name);
            self.meters.subtract(name, old.owner, array(name, old));
        }
        if let Some(new) = new {
            taken = taken + new.usage(name);
            self.meters.add(name, new.owner, array(name, new));
        }
        self.set_taken(taken);
    }

    pub(super) fn set_taken(&mut self, taken: Usage) {
        self.taken = taken;
        self.memory.set_stored(taken.stored + taken.index);
    }

    /// Refuses changes to documents that would take `caller` past its quota.
    pub fn check_documents(
        &mut self,
        changes: &BTreeMap<(String, u64), Option<Arc<str>>>,
        caller: &Caller,
    ) -> Result<()> {
        let bytes = |name: &str, text: Option<&Arc<str>>| text.map_or(0, |text| document(name, text).bytes);
        let more: usize = changes.iter().map(|((name, _), text)| bytes(name, text.as_ref())).sum();
        let less: usize = changes.keys().map(|key| bytes(&key.0, self.documents.get(key))).sum();
        self.check_quota(more.saturating_sub(less), caller)
    }

    pub fn set_document(&mut self, key: (String, u64), text: Option<Arc<str>>) {
        if let Some(old) = self.documents.remove(&key) {
            self.meters.subtract(&key.0, None, document(&key.0, &old));
        }
        if let Some(text) = text {
            self.meters.add(&key.0, None, document(&key.0, &text));
            self.documents.insert(key, text);
        }
    }
}

fn array(name: &str, entry: &Entry) -> Stored {
    Stored { arrays: 1, bytes: entry.quota_bytes(name) }
}

fn document(name: &str, text: &str) -> Stored {
    Stored { arrays: 0, bytes: quota_bytes(name, text.len()) }
}
