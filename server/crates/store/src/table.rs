//! The table of arrays: versions, ttls, and the limits on their total size. It does no I/O.
//!
//! A change that must reach the disk is staged first: it takes its room and later changes build on it, but readers do not
//! see it until it is published.

mod limits;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Instant;

use arrayd_memory::Memory;
use arrayd_tensor::{Result, bail, error};
use tokio::sync::watch;

pub(crate) use self::limits::Claim;
use crate::entry::{Entry, Usage};
use crate::manifest::Manifest;
use crate::meters::Meters;
use crate::version::Versions;
use crate::{Caller, check_name, temporary};

#[derive(Debug)]
pub(crate) struct Table {
    entries: BTreeMap<String, Entry>,
    /// What names will have once the disk has it.
    staged: HashMap<String, Option<Entry>>,
    documents: BTreeMap<(String, u64), Arc<str>>,
    /// The entries that will expire, soonest first.
    expiries: BTreeSet<(Instant, String)>,
    /// Each sender is dropped at the next change to its name.
    watched: HashMap<String, watch::Sender<()>>,
    /// The arrays of several segments that have changed since they were last considered for compaction.
    pub fragmented: HashSet<String>,
    limits: Usage,
    /// The sum over the entries, as they will be once the staged ones are published.
    pub taken: Usage,
    meters: Meters,
    pub versions: Versions,
    /// The budget is told of `taken`, since those bytes do not come free for a request that waits.
    memory: Memory,
}

impl Table {
    pub fn new(limits: Usage, versions: Versions, memory: &Memory) -> Self {
        let (entries, staged, documents, expiries, watched, fragmented, taken, meters) = Default::default();
        let memory = memory.clone();
        Self {
            entries,
            staged,
            documents,
            expiries,
            watched,
            fragmented,
            limits,
            taken,
            meters,
            versions,
            memory,
        }
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name)
    }

    /// The entry that the next change to `name` builds on.
    pub fn latest(&self, name: &str) -> Option<&Entry> {
        self.staged.get(name).map_or_else(|| self.entry(name), Option::as_ref)
    }

    /// The entry, which must have `version` if that is given.
    pub fn find(&self, name: &str, version: Option<u64>, caller: &Caller) -> Result<&Entry> {
        caller.check_read(name)?;
        check_name(name)?;
        let entry = self.entry(name).filter(|entry| caller.sees(name, entry.owner));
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
        let has_folder = temporary::names_whole_folder(prefix);
        self.under(prefix, after).filter(move |(name, entry)| {
            (entry.owner.is_none() || has_folder) && caller.sees(name, entry.owner)
        })
    }

    /// Whether a change that leaves `name` in memory, or drops it, has nothing to do with the disk.
    pub fn is_free_to_change(&self, name: &str) -> bool {
        !self.staged.contains_key(name) && self.entry(name).is_none_or(|entry| !entry.manifest.is_durable)
    }

    /// Gives `name`, which is not staged, this entry or none.
    pub fn set(&mut self, name: String, entry: Option<Entry>) {
        self.recount(&name, entry.as_ref());
        self.install(name, entry);
    }

    pub fn stage(&mut self, name: String, entry: Option<Entry>) {
        self.recount(&name, entry.as_ref());
        self.staged.insert(name, entry);
    }

    /// Each staged name, with the entry that readers see and the one that they will.
    pub fn staged(&self) -> impl Iterator<Item = (&String, Option<&Entry>, Option<&Entry>)> {
        self.staged.iter().map(|(name, new)| (name, self.entry(name), new.as_ref()))
    }

    pub fn publish_staged(&mut self) {
        for (name, entry) in std::mem::take(&mut self.staged) {
            self.install(name, entry);
        }
    }

    pub fn abandon_staged(&mut self) {
        for name in self.staged.keys().cloned().collect::<Vec<_>>() {
            self.recount(&name, self.entry(&name).cloned().as_ref());
            self.staged.remove(&name);
            self.renew(&name);
        }
    }

    /// Lets `rearrange` change the segments of an array in memory, but not its elements. That is no use of the array.
    pub fn rearrange<T>(
        &mut self,
        name: &str,
        rearrange: impl FnOnce(&mut Manifest, &Memory) -> T,
    ) -> Option<T> {
        let entry = self.entries.get_mut(name).filter(|_| !self.staged.contains_key(name))?;
        let others = self.taken - entry.usage(name);
        let result = rearrange(&mut entry.manifest, &self.memory);
        let taken = others + entry.usage(name);
        self.set_taken(taken);
        Some(result)
    }

    /// Shows readers an entry that has been counted.
    fn install(&mut self, name: String, entry: Option<Entry>) {
        if let Some((name, Entry { expires: Some(expires), .. })) = self.entries.remove_entry(&name) {
            self.expiries.remove(&(expires, name));
        }
        self.watched.remove(&name);
        let Some(entry) = entry else { return };
        let (version, is_fragmented) = (entry.version, entry.manifest.segment_count() > 1);
        let kept = (entry.ttl.is_some() || is_fragmented).then(|| name.clone());
        self.entries.insert(name, Entry { expires: None, ..entry });
        let Some(name) = kept else { return };
        self.renew(&name);
        if is_fragmented {
            self.rearrange(&name, |manifest, memory| manifest.fold(version, memory));
            self.fragmented.insert(name);
        }
    }

    /// A receiver whose sender is dropped at the next change to `name`.
    pub fn watch(&mut self, name: &str) -> watch::Receiver<()> {
        self.watched.entry(name.to_owned()).or_default().subscribe()
    }

    pub fn forget_unwatched(&mut self) {
        self.watched.retain(|_, sender| sender.receiver_count() > 0);
    }

    pub fn documents(&self) -> &BTreeMap<(String, u64), Arc<str>> {
        &self.documents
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
        while self.expiries.first().is_some_and(|(expires, _)| *expires <= now) {
            // A staged name gets a new expiry, whether its change is published or abandoned.
            if let Some((_, name)) =
                self.expiries.pop_first().filter(|(_, name)| !self.staged.contains_key(name))
            {
                self.set(name, None);
            }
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
