//! Keeps the elements of durable arrays in memory until any other charge wants the room.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrayd_tensor::{Buffer, Memory, Reclaim};
use parking_lot::{Mutex, MutexGuard};

/// No buffer ends under its lock, since that takes other locks.
#[derive(Debug, Default)]
pub(super) struct Cache(Mutex<Buffers>);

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
        let cache = Arc::new(Self::default());
        memory.reclaim_from(Arc::<Self>::downgrade(&cache));
        cache
    }

    /// Keeps a buffer that is in use.
    pub fn touch(&self, buffer: &Buffer) {
        let mut buffers = self.0.lock();
        buffers.take_idle(buffer.id());
        buffers.lent.insert(buffer.id(), buffer.clone());
    }

    pub fn forget(&self, buffer: &Buffer) {
        let mut buffers = self.0.lock();
        buffers.take_idle(buffer.id());
        buffers.lent.remove(&buffer.id());
    }

    /// The buffers, of which all that have no reader are idle.
    fn settled(&self) -> MutexGuard<'_, Buffers> {
        let mut buffers = self.0.lock();
        let Buffers { lent, idle, turns, last_turn, idle_bytes } = &mut *buffers;
        for (id, buffer) in lent.extract_if(|_, buffer| !buffer.is_shared()) {
            let bytes = buffer.at_hand().map_or(0, <[u8]>::len);
            *last_turn += 1;
            *idle_bytes += bytes;
            idle.insert(*last_turn, (buffer, bytes));
            turns.insert(id, *last_turn);
        }
        // Looking them over takes as long as the map is large, whatever it holds.
        lent.shrink_to(4 * lent.len() + 16);
        buffers
    }
}

impl Buffers {
    fn take_idle(&mut self, id: usize) -> Option<(Buffer, usize)> {
        let (buffer, bytes) = self.idle.remove(&self.turns.remove(&id)?)?;
        self.idle_bytes -= bytes;
        Some((buffer, bytes))
    }
}

impl Reclaim for Cache {
    fn reclaimable(&self) -> usize {
        self.settled().idle_bytes
    }

    fn reclaim(&self) -> Option<usize> {
        let mut buffers = self.settled();
        let oldest = buffers.idle.values().next()?.0.id();
        let (_buffer, bytes) = buffers.take_idle(oldest)?;
        drop(buffers);
        Some(bytes)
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
        assert!(memory.charge(101).is_err());
    }
}
