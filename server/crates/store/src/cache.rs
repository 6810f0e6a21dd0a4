//! Holds durable arrays and decoded chunks in memory until any other charge wants the room.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrayd_memory::{Memory, Reclaim};
use arrayd_tensor::{Allocator, Buffer, Watcher};
use parking_lot::Mutex;

/// Smaller buffers come from the heap, which is slow to give their pages back. So idle ones may
/// take only one of `HEAP_PARTS` parts of the memory.
const SMALL: usize = 64 << 10;
const HEAP_PARTS: usize = 16;

/// A small buffer counts as at least this, so that the entries for tiny ones stay few.
const LEAST_WEIGHT: usize = 4 << 10;

/// Each larger buffer is a mapping, of which Linux allows a process 65,530 by default.
const MOST_IDLE: usize = 32 << 10;

/// A cached buffer is either lent, and charged to one of its readers or to the server, or idle, and charged to an
/// account that takes no room from anyone. It turns idle when its last reader drops it.
///
/// No handle on a buffer may be dropped under the cache's lock, since that calls back into the cache.
#[derive(Debug)]
pub(crate) struct Cache {
    buffers: Mutex<Buffers>,
    heap_room: usize,
    /// The server's own account.
    shared: Memory,
    idle_account: Allocator,
}

#[derive(Debug, Default)]
struct Buffers {
    /// By their ids.
    lent: HashMap<usize, Buffer>,
    /// By their turns, which count up as buffers become idle, so the least recently used comes first. Each comes
    /// with the bytes that it holds.
    idle: BTreeMap<u64, (Buffer, usize)>,
    /// The turn of each idle buffer, by its id.
    turns: HashMap<usize, u64>,
    /// The turns of the idle buffers that are small, and the sum of their weights.
    small: BTreeSet<u64>,
    small_weight: usize,
    last_turn: u64,
}

impl Cache {
    /// An empty cache that `memory` may reclaim from.
    pub fn within(memory: &Memory) -> Arc<Self> {
        let cache = Arc::new(Self {
            buffers: Mutex::default(),
            heap_room: (memory.limit() / HEAP_PARTS).max(16 * LEAST_WEIGHT),
            shared: memory.clone(),
            idle_account: memory.idle_account(),
        });
        memory.reclaim_from(Arc::<Self>::downgrade(&cache));
        cache
    }

    /// Lends out a whole array, and caches it if it is new. If it was idle, the server is charged for it from now on.
    /// Returns false, and changes nothing, if there is no room for that.
    pub fn lend_array(self: &Arc<Self>, buffer: &Buffer) -> bool {
        self.lend(buffer, || !buffer.is_charged_to(&self.idle_account) || buffer.move_charge(&self.shared))
    }

    /// The same for a chunk, which is charged to `reader`. One that another request is reading too is charged to
    /// the server, so that neither request pays for a chunk that it has let go of.
    pub fn lend_chunk(self: &Arc<Self>, buffer: &Buffer, reader: &Memory) -> bool {
        self.lend(buffer, || {
            let is_only_reader = buffer.is_charged_to(&self.idle_account) || buffer.is_charged_to(reader);
            buffer.move_charge(if is_only_reader { reader } else { &self.shared })
        })
    }

    fn lend(self: &Arc<Self>, buffer: &Buffer, charge: impl FnOnce() -> bool) -> bool {
        buffer.watch(Arc::<Self>::downgrade(self));
        let mut buffers = self.buffers.lock();
        if !charge() {
            return false;
        }
        if !buffers.lent.contains_key(&buffer.id()) {
            let handle = buffers.take_idle(buffer.id()).map_or_else(|| buffer.clone(), |(handle, _)| handle);
            buffers.lent.insert(buffer.id(), handle);
        }
        true
    }

    pub fn forget(&self, buffer: &Buffer) {
        let mut buffers = self.buffers.lock();
        let _handles = (buffers.take_idle(buffer.id()), buffers.lent.remove(&buffer.id()));
        drop(buffers);
    }

    /// Makes idle any buffer whose last reader went unnoticed, by dropping it just as it entered the cache.
    pub fn collect_unread(&self) {
        let mut buffers = self.buffers.lock();
        let room = 4 * buffers.lent.len() + 16;
        buffers.lent.shrink_to(room);
        let unread: Vec<_> =
            buffers.lent.values().filter(|buffer| !buffer.is_shared()).map(Buffer::id).collect();
        drop(buffers);
        unread.into_iter().for_each(|id| self.on_last_handle(id));
    }
}

impl Watcher for Cache {
    fn on_last_handle(&self, id: usize) {
        let mut buffers = self.buffers.lock();
        let buffer = match buffers.lent.entry(id) {
            Entry::Occupied(lent) if !lent.get().is_shared() => lent.remove(),
            _ => return,
        };
        buffer.move_charge(&self.idle_account);
        buffers.add_idle(buffer);
        let _evicted: Vec<_> = std::iter::from_fn(|| buffers.take_excess(self.heap_room)).collect();
        drop(buffers);
    }
}

impl Buffers {
    fn add_idle(&mut self, buffer: Buffer) {
        let bytes = buffer.resident().map_or(0, <[u8]>::len);
        self.last_turn += 1;
        self.turns.insert(buffer.id(), self.last_turn);
        self.idle.insert(self.last_turn, (buffer, bytes));
        if bytes < SMALL {
            self.small.insert(self.last_turn);
            self.small_weight += bytes.max(LEAST_WEIGHT);
        }
    }

    fn take_idle(&mut self, id: usize) -> Option<(Buffer, usize)> {
        let turn = self.turns.remove(&id)?;
        let (buffer, bytes) = self.idle.remove(&turn)?;
        if self.small.remove(&turn) {
            self.small_weight -= bytes.max(LEAST_WEIGHT);
        }
        Some((buffer, bytes))
    }

    /// An idle buffer that must go although no charge wants its room.
    fn take_excess(&mut self, heap_room: usize) -> Option<(Buffer, usize)> {
        if self.small_weight > heap_room {
            return self.take_idle(self.idle.get(self.small.first()?)?.0.id());
        }
        (self.idle.len() > MOST_IDLE).then(|| self.take_oldest())?
    }

    fn take_oldest(&mut self) -> Option<(Buffer, usize)> {
        self.take_idle(self.idle.values().next()?.0.id())
    }
}

impl Reclaim for Cache {
    fn reclaim(&self) -> bool {
        // Named, so that it is dropped after the lock is released.
        let evicted = self.buffers.lock().take_oldest();
        evicted.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_unused_buffer_gives_way_and_one_in_use_does_not() {
        let memory = Memory::new(300);
        let cache = Cache::within(&memory);
        let [held, older, newer] = [(); 3].map(|()| memory.alloc(100).unwrap().freeze());
        assert!(cache.lend_array(&held));
        let [older, newer] = [(older, 100), (newer, 200)].map(|(buffer, available)| {
            assert!(cache.lend_array(&buffer));
            let weak = buffer.downgrade();
            drop(buffer);
            assert_eq!(memory.available(), available);
            weak
        });
        let _charge = memory.charge(100).unwrap();
        assert!(!older.is_alive() && newer.is_alive());
        assert!(memory.charge(150).is_err());
    }

    #[test]
    fn a_chunk_is_charged_to_its_only_reader_and_to_nobody_once_it_is_idle() {
        let memory = Memory::new(300);
        let cache = Cache::within(&memory);
        let [first, second] = [(); 2].map(|()| memory.for_request(0));
        let charged = || [first.held(), second.held(), memory.used()];
        let chunk = first.alloc(100).unwrap().freeze();
        let weak = chunk.downgrade();
        assert!(cache.lend_chunk(&chunk, &first));
        assert_eq!(charged(), [100, 0, 100]);
        drop(chunk);
        assert_eq!(charged(), [0, 0, 0]);

        let chunk = weak.upgrade().unwrap();
        assert!(cache.lend_chunk(&chunk, &second));
        assert_eq!(charged(), [0, 100, 100]);
        assert!(cache.lend_chunk(&chunk, &first));
        assert_eq!(charged(), [0, 0, 100]);
    }

    #[test]
    fn an_idle_array_is_not_lent_out_of_another_requests_reservation() {
        let memory = Memory::new(300);
        let cache = Cache::within(&memory);
        let array = memory.alloc(100).unwrap().freeze();
        let weak = array.downgrade();
        assert!(cache.lend_array(&array));
        drop(array);
        let request = memory.for_request(0);
        assert!(request.try_reserve(250, 0));
        assert!(!cache.lend_array(&weak.upgrade().unwrap()));
        assert!(request.charge(250).is_ok() && !weak.is_alive());
    }
}
