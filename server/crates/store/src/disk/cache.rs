//! Keeps the elements of durable arrays in memory until any other charge wants the room.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrayd_tensor::{Buffer, Memory, Reclaim};
use parking_lot::Mutex;

/// The cache keeps one idle buffer for this much memory. Small ones come from the heap, which is
/// slow to give their pages back, so they must not come to fill the budget.
const MEMORY_PER_BUFFER: usize = 1 << 20;

/// No buffer ends under its lock, since that takes other locks.
#[derive(Debug)]
pub(super) struct Cache {
    buffers: Mutex<Buffers>,
    most_idle: usize,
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
    last_turn: u64,
    idle_bytes: usize,
}

impl Cache {
    /// An empty cache that `memory` may reclaim from.
    pub fn within(memory: &Memory) -> Arc<Self> {
        let most_idle = memory.limit().div_ceil(MEMORY_PER_BUFFER).max(16);
        let cache = Arc::new(Self { buffers: Mutex::default(), most_idle });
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
        let excess = buffers.idle.len().saturating_sub(self.most_idle);
        let _evicted: Vec<_> = (0..excess).map(|_| buffers.take_oldest()).collect();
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
        }
        // Looking them over takes as long as the map is large, whatever it holds.
        self.lent.shrink_to(4 * self.lent.len() + 16);
        self
    }

    fn take_idle(&mut self, id: usize) -> Option<(Buffer, usize)> {
        let (buffer, bytes) = self.idle.remove(&self.turns.remove(&id)?)?;
        self.idle_bytes -= bytes;
        Some((buffer, bytes))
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
