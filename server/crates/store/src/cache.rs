//! Keeps durable arrays and decoded chunks in memory until any other charge wants the room.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrayd_tensor::{Buffer, Memory, Reclaim};
use parking_lot::Mutex;

/// Smaller buffers come from the heap, which is slow to give their pages back. So idle ones may
/// take only one of `HEAP_PARTS` parts of the memory.
const SMALL: usize = 64 << 10;
const HEAP_PARTS: usize = 16;

/// A small buffer counts as at least this, so that the entries for tiny ones stay few.
const LEAST_WEIGHT: usize = 4 << 10;

/// Each larger buffer is a mapping, of which Linux allows a process 65,530 by default.
const MOST_IDLE: usize = 32 << 10;

/// No buffer ends under its lock, since that takes other locks.
#[derive(Debug)]
pub(crate) struct Cache {
    buffers: Mutex<Buffers>,
    heap_room: usize,
}

/// A buffer is either lent or idle. Nothing announces that its last reader has gone, so the few
/// that are lent are looked over whenever that matters.
#[derive(Debug, Default)]
struct Buffers {
    /// By their ids.
    lent: HashMap<usize, Buffer>,
    /// By their turns, so the longest unused comes first, and each with the bytes that it holds.
    idle: BTreeMap<u64, (Buffer, usize)>,
    /// The turn of each idle buffer, by its id.
    turns: HashMap<usize, u64>,
    /// The turns of the idle buffers that are small, and the sum of their weights.
    small: BTreeSet<u64>,
    small_weight: usize,
    last_turn: u64,
    idle_bytes: usize,
}

impl Cache {
    /// An empty cache that `memory` may reclaim from.
    pub fn within(memory: &Memory) -> Arc<Self> {
        let heap_room = (memory.limit() / HEAP_PARTS).max(16 * LEAST_WEIGHT);
        let cache = Arc::new(Self { buffers: Mutex::default(), heap_room });
        memory.reclaim_from(Arc::<Self>::downgrade(&cache));
        cache
    }

    /// Keeps a buffer that is in use.
    pub fn touch(&self, buffer: &Buffer) {
        let mut buffers = self.buffers.lock();
        buffers.take_idle(buffer.id());
        // Not every time, or a request that loads many arrays would take quadratic time.
        if buffers.lent.insert(buffer.id(), buffer.clone()).is_none() && buffers.lent.len().is_power_of_two()
        {
            buffers.settle();
        }
        let _evicted: Vec<_> = std::iter::from_fn(|| buffers.take_excess(self.heap_room)).collect();
        drop(buffers);
    }

    pub fn forget(&self, buffer: &Buffer) {
        let mut buffers = self.buffers.lock();
        buffers.take_idle(buffer.id());
        buffers.lent.remove(&buffer.id());
    }
}

impl Buffers {
    /// Makes idle the buffers that have no reader.
    fn settle(&mut self) -> &mut Self {
        for (id, buffer) in self.lent.extract_if(|_, buffer| !buffer.is_shared()) {
            let bytes = buffer.at_hand().map_or(0, <[u8]>::len);
            self.last_turn += 1;
            self.idle_bytes += bytes;
            self.idle.insert(self.last_turn, (buffer, bytes));
            self.turns.insert(id, self.last_turn);
            if bytes < SMALL {
                self.small.insert(self.last_turn);
                self.small_weight += bytes.max(LEAST_WEIGHT);
            }
        }
        // Looking them over takes as long as the map is large, whatever it holds.
        self.lent.shrink_to(4 * self.lent.len() + 16);
        self
    }

    fn take_idle(&mut self, id: usize) -> Option<(Buffer, usize)> {
        let turn = self.turns.remove(&id)?;
        let (buffer, bytes) = self.idle.remove(&turn)?;
        if self.small.remove(&turn) {
            self.small_weight -= bytes.max(LEAST_WEIGHT);
        }
        self.idle_bytes -= bytes;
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
    fn reclaimable(&self) -> usize {
        self.buffers.lock().settle().idle_bytes
    }

    fn reclaim(&self) -> bool {
        // Named, so that it ends after the lock.
        let evicted = self.buffers.lock().settle().take_oldest();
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
        cache.touch(&held);
        let [older, newer] = [(older, 100), (newer, 200)].map(|(buffer, available)| {
            cache.touch(&buffer);
            let weak = buffer.downgrade();
            drop(buffer);
            assert_eq!(memory.available(), available);
            weak
        });
        let _charge = memory.charge(100).unwrap();
        assert!(!older.is_alive() && newer.is_alive());
        assert!(memory.charge(150).is_err());
    }
}
