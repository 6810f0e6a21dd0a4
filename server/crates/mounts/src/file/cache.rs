//! Remembers what has been parsed of files, until any other charge wants the room.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use arrayd_memory::{IdleCharge, Memory, Reclaim};
use parking_lot::Mutex;

use super::Parsed;

/// What is cached may take one of this many parts of the memory.
const PARTS: usize = 4;

/// The bytes of an entry, besides its key and what it holds.
const ENTRY_BYTES: usize = 256;

/// A file's full name, and a path inside it, or `None` for the file as such.
pub type Key = (Arc<str>, Option<String>);

/// The metadata of the files in all mounts. No entry may be charged or dropped under its lock, since a charge
/// calls back into it.
#[derive(Debug, Default)]
pub struct MetadataCache {
    entries: Mutex<Entries>,
    /// Set once the budget knows that it may take room from here.
    registered: OnceLock<()>,
}

#[derive(Debug, Default)]
struct Entries {
    by_key: HashMap<Key, Entry>,
    /// By turns that count up with each use, so the least recently used comes first.
    by_turn: BTreeMap<u64, Key>,
    last_turn: u64,
    bytes: usize,
}

#[derive(Debug)]
struct Entry {
    /// That of the file's version token.
    fingerprint: u64,
    parsed: Parsed,
    turn: u64,
    charge: IdleCharge,
}

impl MetadataCache {
    /// What is cached under `key`, with the fingerprint of the version of the file that it is from.
    pub fn get(&self, key: &Key) -> Option<(u64, Parsed)> {
        let entries = &mut *self.entries.lock();
        let entry = entries.by_key.get_mut(key)?;
        let key = entries.by_turn.remove(&entry.turn)?;
        entries.last_turn += 1;
        entry.turn = entries.last_turn;
        entries.by_turn.insert(entry.turn, key);
        Some((entry.fingerprint, entry.parsed.clone()))
    }

    /// Caches `parsed`, if the request's `memory` has room for it just now.
    pub fn insert(self: &Arc<Self>, key: Key, fingerprint: u64, parsed: Parsed, memory: &Memory) {
        self.registered.get_or_init(|| memory.reclaim_from(Arc::<Self>::downgrade(self)));
        let names = key.0.len() + 2 * key.1.as_ref().map_or(0, String::len);
        let (bytes, room) = (ENTRY_BYTES + names + parsed.size_in_memory(), memory.limit() / PARTS);
        if bytes > room.min(memory.available()) {
            return;
        }
        let charge = memory.charge_idle(bytes);

        let mut entries = self.entries.lock();
        let mut evicted = Vec::from_iter(entries.remove(&key));
        while entries.bytes + bytes > room {
            evicted.extend(entries.remove_oldest());
        }
        entries.last_turn += 1;
        entries.bytes += bytes;
        let turn = entries.last_turn;
        entries.by_turn.insert(turn, key.clone());
        entries.by_key.insert(key, Entry { fingerprint, parsed, turn, charge });
        drop(entries);
    }
}

impl Entries {
    fn remove(&mut self, key: &Key) -> Option<Entry> {
        let entry = self.by_key.remove(key)?;
        self.by_turn.remove(&entry.turn);
        self.bytes -= entry.charge.bytes();
        Some(entry)
    }

    fn remove_oldest(&mut self) -> Option<Entry> {
        self.remove(&self.by_turn.values().next()?.clone())
    }
}

impl Reclaim for MetadataCache {
    fn reclaim(&self) -> bool {
        // Named, so that it is dropped after the lock is released.
        let evicted = self.entries.lock().remove_oldest();
        evicted.is_some()
    }
}
