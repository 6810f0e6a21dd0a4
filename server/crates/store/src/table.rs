//! The table of arrays: versions, ttls, and the limits on their total size. It does no I/O.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Bound;
use std::time::Instant;

use arrayd_memory::Memory;
use arrayd_tensor::{ByteCount, Result, bail, error};

use crate::entry::{Entry, Usage};
use crate::version::Versions;
use crate::{Caller, check_name, temporary};

#[derive(Debug)]
pub(crate) struct Table {
    entries: BTreeMap<String, Entry>,
    /// The entries that will expire, soonest first.
    expiries: BTreeSet<(Instant, String)>,
    limits: Usage,
    /// The sum over the entries.
    pub taken: Usage,
    pub versions: Versions,
    pub pending: Pending,
    /// The budget is told of `taken`, since those bytes do not come free for a request that waits.
    memory: Memory,
}

/// What has passed its checks, and will enter the table once the catalogue has it.
#[derive(Debug, Default)]
pub(crate) struct Pending {
    pub names: HashSet<String>,
    pub usage: Usage,
}

/// What a write asks of the table.
pub(crate) struct Claim<'a> {
    pub name: &'a str,
    pub usage: Usage,
    pub if_version: Option<u64>,
}

impl Table {
    pub fn new(limits: Usage, versions: Versions, memory: &Memory) -> Self {
        let (entries, expiries, taken, pending) = Default::default();
        Self { entries, expiries, limits, taken, versions, pending, memory: memory.clone() }
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name)
    }

    /// The entry, which must have `version` if that is given.
    pub fn find(&self, name: &str, version: Option<u64>, caller: &Caller) -> Result<&Entry> {
        caller.check_read(name)?;
        check_name(name)?;
        let entry = self.entry(name).filter(|entry| entry.exists_for(caller));
        let entry = entry.ok_or_else(|| error!(NotFound, "there is no array named {name:?}"))?;
        check_version(name, version, Some(entry.version)).map(|()| entry)
    }

    pub fn under<'a>(
        &'a self,
        prefix: &'a str,
        after: &'a str,
    ) -> impl Iterator<Item = (&'a String, &'a Entry)> {
        let start = if after < prefix { Bound::Included(prefix) } else { Bound::Excluded(after) };
        let from_start = self.entries.range::<str, _>((start, Bound::Unbounded));
        from_start.take_while(move |(name, _)| name.starts_with(prefix))
    }

    /// Those of the entries [`under`](Self::under) a prefix that `caller` may list, renew or delete by it.
    pub fn visible_under<'a>(
        &'a self,
        prefix: &'a str,
        after: &'a str,
        caller: &'a Caller,
    ) -> impl Iterator<Item = (&'a String, &'a Entry)> {
        let own = temporary::names_whole_folder(prefix).then_some(caller.id());
        self.under(prefix, after).filter(move |(name, entry)| {
            (entry.owner.is_none() || entry.owner == own) && caller.may_read(name)
        })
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

    /// Refuses writes that `caller` could not all make now.
    pub fn check<'a>(&self, claims: impl IntoIterator<Item = Claim<'a>>, caller: &Caller) -> Result<()> {
        let mut usages = BTreeMap::new();
        for Claim { name, usage, if_version } in claims {
            caller.check_write(name)?;
            check_name(name)?;
            self.check_owner(name, caller)?;
            check_version(name, if_version, self.entry(name).map(|entry| entry.version))?;
            usages.insert(name, usage);
        }
        let freed: Usage = usages.keys().filter_map(|name| Some(self.entry(name)?.usage(name))).sum();
        let (needed, others) = (usages.into_values().sum::<Usage>(), self.taken - freed);

        let free = self.limits.stored.saturating_sub(others.stored);
        if needed.stored > free {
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

    /// Whether these names can change at once, to entries in memory that take `usage`: the catalogue
    /// has none of them, and what is pending stays valid.
    pub fn is_free_to_change<'a>(&self, mut names: impl Iterator<Item = &'a str>, usage: Usage) -> bool {
        let Pending { names: pending, usage: pending_usage } = &self.pending;
        let is_durable = |name| self.entry(name).and_then(Entry::record).is_some();
        (pending_usage.stored == 0 || (self.taken + *pending_usage + usage).stored <= self.limits.stored)
            && !names.any(|name| pending.contains(name) || is_durable(name))
    }

    /// Gives `name` this entry, or none.
    pub fn set(&mut self, name: String, entry: Option<Entry>) {
        self.remove(&name);
        let Some(entry) = entry else { return };
        self.set_taken(self.taken + entry.usage(&name));
        let expiring = entry.ttl.map(|_| name.clone());
        self.entries.insert(name, entry);
        if let Some(name) = expiring {
            self.renew(&name);
        }
    }

    fn remove(&mut self, name: &str) {
        let Some((name, entry)) = self.entries.remove_entry(name) else { return };
        self.set_taken(self.taken - entry.usage(&name));
        if let Some(expires) = entry.expires {
            self.expiries.remove(&(expires, name));
        }
    }

    fn set_taken(&mut self, taken: Usage) {
        self.taken = taken;
        self.memory.set_stored(taken.stored + taken.index);
    }

    pub fn renew(&mut self, name: &str) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        if let Some(expires) = entry.expires {
            self.expiries.remove(&(expires, name.to_owned()));
        }
        // A ttl too long for the clock never runs out.
        entry.expires = entry.ttl.and_then(|ttl| Instant::now().checked_add(ttl));
        self.expiries.extend(entry.expires.map(|expires| (expires, name.to_owned())));
    }

    pub fn expire(&mut self, now: Instant) {
        while let Some((_, name)) = self.expiries.first().filter(|(expires, _)| *expires <= now) {
            self.remove(&name.clone());
        }
    }
}

fn check_version(name: &str, expected: Option<u64>, actual: Option<u64>) -> Result<()> {
    match (expected, actual) {
        (None, _) | (Some(0), None) => Ok(()),
        (Some(expected), Some(actual)) if expected == actual => Ok(()),
        (Some(0), Some(actual)) => {
            bail!(Conflict, "an array exists already, with version {actual}: {name:?}")
        }
        (Some(expected), Some(actual)) => {
            bail!(Conflict, "expected version {expected}, but found version {actual} of array {name:?}")
        }
        (Some(expected), None) => bail!(Conflict, "expected version {expected}, but found no array {name:?}"),
    }
}
