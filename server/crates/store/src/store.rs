//! The table of arrays: versions, ttls, and the limit on their total size.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::{Duration, Instant};

use arrayd_tensor::{ByteCount, DType, Result, Shape, Tensor, bail, error};
use parking_lot::{Mutex, MutexGuard};

use crate::check_name;
use crate::version::Versions;

/// The most arrays in one page of a listing.
pub const MAX_PAGE: usize = 1000;

/// What an array costs beyond its elements and its name: its entry, and a layout of any rank.
const ENTRY_BYTES: usize = 1024;

/// What is known about a stored array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metadata {
    /// The name that it is stored under.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Shape,
    /// Changes with every write, and never repeats.
    pub version: u64,
    /// Whether it would survive a restart.
    pub durable: bool,
    /// How long it is kept without use.
    pub ttl: Option<Duration>,
}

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

/// Arrays by name. Readers get their own handle on a value, so no write disturbs them.
#[derive(Debug)]
pub struct Store {
    max_stored: usize,
    table: Mutex<Table>,
}

#[derive(Debug)]
struct Table {
    entries: BTreeMap<String, Entry>,
    /// The entries that will expire, soonest first.
    expiries: BTreeSet<(Instant, String)>,
    /// The sum of the entries' costs.
    stored: usize,
    versions: Versions,
}

#[derive(Debug)]
struct Entry {
    tensor: Tensor,
    version: u64,
    ttl: Option<Duration>,
    expires: Option<Instant>,
}

impl Store {
    /// An empty store that holds up to `max_stored` bytes.
    pub fn new(max_stored: usize) -> Self {
        let (entries, expiries) = Default::default();
        let table = Table { entries, expiries, stored: 0, versions: Versions::new() };
        Self { max_stored, table: Mutex::new(table) }
    }

    /// The array, which must have `version` if that is given. This is a use: it renews the ttl.
    pub fn get(&self, name: &str, version: Option<u64>) -> Result<(Tensor, Metadata)> {
        let mut table = self.table();
        let entry = table.find(name)?;
        check_version(name, version, Some(entry.version))?;
        let found = (entry.tensor.clone(), entry.metadata(name));
        table.renew(name);
        Ok(found)
    }

    /// What the array is. This is not a use.
    pub fn describe(&self, name: &str) -> Result<Metadata> {
        Ok(self.table().find(name)?.metadata(name))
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
    pub fn admit(&self, name: &str, bytes: usize, if_version: Option<u64>) -> Result<()> {
        check_name(name)?;
        let table = self.table();
        let old = table.entries.get(name);
        check_version(name, if_version, old.map(|entry| entry.version))?;
        self.check_room(table.stored - old.map_or(0, |entry| entry.cost(name)), cost(name, bytes))
    }

    /// Makes all of the writes, or none. Each `if_version` is checked against the store as it was
    /// before any of them, and of several writes to one name the last remains.
    pub fn commit(&self, writes: Vec<Write>) -> Result<Vec<Metadata>> {
        let mut costs = BTreeMap::new();
        for Write { name, tensor, .. } in &writes {
            check_name(name)?;
            if !tensor.is_compact() {
                bail!(Internal, "the value for array {name:?} is not compact");
            }
            costs.insert(name, cost(name, tensor.buffer().len()));
        }

        let mut table = self.table();
        for Write { name, if_version, .. } in &writes {
            check_version(name, *if_version, table.entries.get(name).map(|entry| entry.version))?;
        }
        let freed: usize = costs.keys().filter_map(|&name| Some(table.entries.get(name)?.cost(name))).sum();
        self.check_room(table.stored - freed, costs.into_values().fold(0, usize::saturating_add))?;
        Ok(writes.into_iter().map(|write| table.insert(write)).collect())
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
    pub fn delete(&self, name: &str, if_version: Option<u64>) -> Result<()> {
        let mut table = self.table();
        check_version(name, if_version, Some(table.find(name)?.version))?;
        table.remove(name);
        Ok(())
    }

    /// Drops the arrays whose names start with `prefix`, and counts them.
    pub fn delete_prefix(&self, prefix: &str) -> Result<usize> {
        if prefix.is_empty() {
            bail!(InvalidArgument, "the prefix must not be empty: that would drop every array");
        }
        let mut table = self.table();
        let names: Vec<_> = table.under(prefix, "").map(|(name, _)| name.clone()).collect();
        for name in &names {
            table.remove(name);
        }
        Ok(names.len())
    }

    /// The number of arrays.
    pub fn count(&self) -> usize {
        self.table().entries.len()
    }

    /// The bytes that count against the store's limit.
    pub fn bytes(&self) -> usize {
        self.table().stored
    }

    /// Drops the arrays whose ttls have run out. Every other method does so first, so this only
    /// frees their memory while the store is idle.
    pub fn expire(&self) {
        drop(self.table());
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        let mut table = self.table.lock();
        table.expire(Instant::now());
        table
    }

    fn check_room(&self, others: usize, needed: usize) -> Result<()> {
        let free = self.max_stored.saturating_sub(others);
        if needed > free {
            let (needed, free, limit) = (ByteCount(needed), ByteCount(free), ByteCount(self.max_stored));
            bail!(
                StorageFull,
                "{needed} are to be stored, and only {free} of {limit} (--max-stored) are free"
            );
        }
        Ok(())
    }
}

impl Table {
    fn find(&self, name: &str) -> Result<&Entry> {
        check_name(name)?;
        self.entries.get(name).ok_or_else(|| error!(NotFound, "there is no array named {name:?}"))
    }

    fn under<'a>(&'a self, prefix: &'a str, after: &'a str) -> impl Iterator<Item = (&'a String, &'a Entry)> {
        let start = if after < prefix { Bound::Included(prefix) } else { Bound::Excluded(after) };
        let from_start = self.entries.range::<str, _>((start, Bound::Unbounded));
        from_start.take_while(move |(name, _)| name.starts_with(prefix))
    }

    fn insert(&mut self, Write { name, tensor, ttl, .. }: Write) -> Metadata {
        self.remove(&name);
        let entry = Entry { tensor, version: self.versions.next(), ttl, expires: None };
        let metadata = entry.metadata(&name);
        self.stored += entry.cost(&name);
        self.entries.insert(name, entry);
        self.renew(&metadata.name);
        metadata
    }

    fn remove(&mut self, name: &str) {
        let Some((name, entry)) = self.entries.remove_entry(name) else { return };
        self.stored -= entry.cost(&name);
        if let Some(expires) = entry.expires {
            self.expiries.remove(&(expires, name));
        }
    }

    fn renew(&mut self, name: &str) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        if let Some(expires) = entry.expires {
            self.expiries.remove(&(expires, name.to_owned()));
        }
        // A ttl too long for the clock never runs out.
        entry.expires = entry.ttl.and_then(|ttl| Instant::now().checked_add(ttl));
        self.expiries.extend(entry.expires.map(|expires| (expires, name.to_owned())));
    }

    fn expire(&mut self, now: Instant) {
        while let Some((_, name)) = self.expiries.first().filter(|(expires, _)| *expires <= now) {
            self.remove(&name.clone());
        }
    }
}

impl Entry {
    fn metadata(&self, name: &str) -> Metadata {
        let (dtype, shape) = (self.tensor.dtype(), self.tensor.shape().into());
        Metadata { name: name.to_owned(), dtype, shape, version: self.version, durable: false, ttl: self.ttl }
    }

    fn cost(&self, name: &str) -> usize {
        cost(name, self.tensor.buffer().len())
    }
}

/// The name is held twice: in the entries and in the expiries.
fn cost(name: &str, bytes: usize) -> usize {
    bytes.saturating_add(2 * name.len() + ENTRY_BYTES)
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

#[cfg(test)]
mod tests;
