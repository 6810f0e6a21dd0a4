//! Fetches the neighbours of a small byte range along with it, so that many tiny chunks in one object cost few requests.
//!
//! Chunks are asked for one at a time, so which come next is a guess. Guesses are paid for from a credit. It starts at
//! twice the bytes that the request is expected to read, and grows quickly while guesses prove right. So one chunk is
//! fetched alone, scattered ones cost a few times their size, and a dense read soon takes whole blocks. Where
//! a read crosses more blocks than are held, they are dropped half unused, and the next ones are made shorter.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};
use parking_lot::Mutex;

use super::Pinned;

/// A longer range takes about as long to arrive as a request does to start, and is fetched alone.
const MOST_MERGED: u64 = 256 << 10;

/// The most bytes in a block, and in all the blocks of an array. Those are also at most one of `PARTS` of the memory.
const LONGEST_BLOCK: u64 = 4 << 20;
const MOST_HELD: usize = 32 << 20;
const PARTS: usize = 16;

const MOST_BLOCKS: usize = 256;

/// Blocks are not made shorter than this for want of room.
const SHORT_BLOCK: u64 = 32 << 10;

/// The credit for each byte that was found in a block.
const REWARD: u64 = 8;

/// The blocks that one request holds for one array.
#[derive(Debug)]
pub struct ReadAhead {
    /// The most that they are charged.
    capacity: usize,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// The latest used at the back.
    blocks: VecDeque<Arc<Block>>,
    /// How many reads have been announced.
    expected: u64,
    /// How many have been made, and their bytes.
    reads: u64,
    read_bytes: u64,
    /// The credit that those have earned, and the bytes that were fetched on a guess.
    earned: u64,
    spent: u64,
    /// The most bytes in the next block.
    longest: u64,
}

#[derive(Debug)]
struct Block {
    key: String,
    version: u64,
    range: Range<u64>,
    /// How many of its bytes have been asked for.
    used: AtomicU64,
    /// Locked while it is fetched, so that the threads that want it make one request.
    bytes: Mutex<Option<BufferMut>>,
}

impl Block {
    fn footprint(&self) -> usize {
        Memory::footprint((self.range.end - self.range.start) as usize)
    }

    fn is_of(&self, file: &Pinned, version: u64) -> bool {
        self.version == version && self.key == file.key
    }
}

impl ReadAhead {
    /// For objects of at most `stored` bytes in all. With none, every range is fetched alone.
    pub fn new(stored: usize, memory: &Memory) -> Self {
        let capacity = MOST_HELD.min(memory.limit() / PARTS).min(stored.saturating_mul(4));
        Self { capacity, state: State { longest: LONGEST_BLOCK, ..State::default() }.into() }
    }

    /// Leaves it its part of the memory that this many `arrays` have between them.
    pub fn share(&mut self, arrays: usize, memory: &Memory) {
        self.capacity = self.capacity.min(memory.limit() / PARTS / arrays);
    }

    /// Announces this many more `reads`.
    pub fn expect(&self, reads: usize) {
        let mut state = self.state.lock();
        state.expected = state.expected.saturating_add(reads as u64);
    }

    /// The most that it holds after this many more `reads`.
    pub fn retained_bytes(&self, reads: usize) -> usize {
        if reads <= 1 && self.state.lock().expected == 0 { 0 } else { self.capacity }
    }

    /// The bytes of `range`, which lies inside `file`.
    pub fn read(
        &self,
        file: &Pinned,
        range: Range<u64>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<BufferMut> {
        let Some(block) = self.block_for(file, &range) else { return file.read(range, memory, cancel) };
        let mut bytes = block.bytes.lock();
        let bytes = match &mut *bytes {
            Some(bytes) => bytes,
            unread => unread.insert(file.read(block.range.clone(), memory, cancel)?),
        };
        memory.copy(
            &bytes[(range.start - block.range.start) as usize..(range.end - block.range.start) as usize],
        )
    }

    /// The block that holds `range` or is to hold it, unless that is best fetched alone.
    fn block_for(&self, file: &Pinned, range: &Range<u64>) -> Option<Arc<Block>> {
        let len = range.end - range.start;
        if self.capacity == 0 || !(1..=MOST_MERGED).contains(&len) {
            return None;
        }
        let (version, state) = (file.token.fingerprint(), &mut *self.state.lock());
        (state.reads, state.read_bytes) = (state.reads + 1, state.read_bytes + len);
        let holds = |block: &Arc<Block>| {
            block.range.start <= range.start && range.end <= block.range.end && block.is_of(file, version)
        };
        if let Some(block) = state.blocks.iter().rposition(holds).and_then(|at| state.blocks.remove(at)) {
            state.earned += REWARD * len;
            block.used.fetch_add(len, Relaxed);
            state.blocks.push_back(block.clone());
            return Some(block);
        }

        let foreseen = state.expected.saturating_sub(1).saturating_mul(2 * state.read_bytes / state.reads);
        let credit = foreseen.saturating_add(state.earned).saturating_sub(state.spent);
        state.earned += len;
        let longest = state.longest.min(self.capacity as u64 / 4).min(len.saturating_add(credit));
        let widened = state.widen(file, version, range, longest.max(len));
        let extra = widened.end - widened.start - len;
        let block = Block {
            key: file.key.clone(),
            version,
            range: widened,
            used: len.into(),
            bytes: Mutex::default(),
        };
        if extra < len || !state.make_room(self.capacity.checked_sub(block.footprint())?) {
            return None;
        }
        state.spent += extra;
        state.blocks.push_back(block.into());
        state.blocks.back().cloned()
    }
}

impl State {
    /// Widens `range` to at most `len` bytes, forward and then backward, as far as the nearest blocks.
    fn widen(&self, file: &Pinned, version: u64, range: &Range<u64>, len: u64) -> Range<u64> {
        let (mut low, mut high) = (0, file.token.size());
        for block in self.blocks.iter().filter(|block| block.is_of(file, version)) {
            if block.range.start <= range.start {
                low = low.max(block.range.end.min(range.start));
            } else {
                high = high.min(block.range.start.max(range.end));
            }
        }
        let end = high.min(range.start + len);
        low.max(end.saturating_sub(len))..end
    }

    /// Drops blocks that nobody is reading until at most `bytes` are held, and says whether that could be done.
    fn make_room(&mut self, bytes: usize) -> bool {
        let mut held: usize = self.blocks.iter().map(|block| block.footprint()).sum();
        while held > bytes || self.blocks.len() == MOST_BLOCKS {
            let idle = self.blocks.iter().position(|block| Arc::strong_count(block) == 1);
            let Some(block) = idle.and_then(|at| self.blocks.remove(at)) else { return false };
            held -= block.footprint();
            let len = block.range.end - block.range.start;
            let next =
                if 2 * block.used.load(Relaxed) <= len { len / 2 } else { self.longest + self.longest / 16 };
            self.longest = next.clamp(SHORT_BLOCK, LONGEST_BLOCK);
        }
        true
    }
}
