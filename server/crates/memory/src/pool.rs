//! Freed blocks whose pages are still mapped in, so that the next buffer of their size takes no page faults.
//!
//! Each size class has its own lock. The pool only hands blocks in and out: its caller unmaps them, under no lock.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arrayd_tensor::BLOCK_UNIT;
use memmap2::MmapMut;
use parking_lot::Mutex;

/// Each doubling of the length is cut into 2³ classes.
const CLASS_BITS: u32 = 3;

/// Enough for a terabyte. Any longer block is in the last class.
const CLASSES: usize = 176;

/// In place of a time, for a class with no block.
const EMPTY: u64 = u64::MAX;

#[derive(Debug)]
pub(crate) struct Pool {
    classes: Vec<Class>,
    count: AtomicUsize,
    /// Times are nanoseconds since this.
    epoch: Instant,
}

/// Aligned so that two classes never share a cache line.
#[derive(Debug)]
#[repr(align(64))]
struct Class {
    /// Each block with the time at which it was freed, oldest first.
    blocks: Mutex<VecDeque<(MmapMut, u64)>>,
    /// The time of the first block, which can be read without the lock.
    oldest: AtomicU64,
}

/// Lengths of up to 16 units have a class each. Then 16 and 17 share one, 18 and 19 the next, and so on.
fn class_of(len: usize) -> usize {
    let units = (len / BLOCK_UNIT).max(1);
    let shift = units.ilog2().saturating_sub(CLASS_BITS) as usize;
    ((shift << CLASS_BITS) + (units >> shift)).min(CLASSES - 1)
}

impl Pool {
    pub fn new() -> Self {
        let class = |_| Class { blocks: Mutex::default(), oldest: EMPTY.into() };
        Self { classes: (0..CLASSES).map(class).collect(), count: 0.into(), epoch: Instant::now() }
    }

    /// The number of blocks.
    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub fn put(&self, block: MmapMut) {
        let class = &self.classes[class_of(block.len())];
        let now = self.now();
        self.count.fetch_add(1, Relaxed);
        let mut blocks = class.blocks.lock();
        blocks.push_back((block, now));
        class.oldest.store(blocks[0].1, Relaxed);
    }

    /// Takes the shortest block whose length is in `lens`.
    pub fn take_shortest(&self, lens: RangeInclusive<usize>) -> Option<MmapMut> {
        self.classes_of(&lens).find_map(|class| self.take_nearest(class, &lens, *lens.start()))
    }

    /// Takes the longest block whose length is in `lens`.
    pub fn take_longest(&self, lens: RangeInclusive<usize>) -> Option<MmapMut> {
        self.classes_of(&lens).rev().find_map(|class| self.take_nearest(class, &lens, *lens.end()))
    }

    /// Takes the block that was freed first, if that was at least `idle` ago.
    pub fn take_oldest(&self, idle: Duration) -> Option<MmapMut> {
        while self.count() > 0 {
            let times = self.classes.iter().map(|class| (class.oldest.load(Relaxed), class));
            let (freed, class) = times.min_by_key(|&(freed, _)| freed)?;
            if freed == EMPTY || Duration::from_nanos(self.now().saturating_sub(freed)) < idle {
                break;
            }
            // Another thread may have emptied the class meanwhile.
            if let Some(block) = self.remove(class, &mut class.blocks.lock(), 0) {
                return Some(block);
            }
        }
        None
    }

    fn now(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }

    /// The classes that have blocks, and may have one whose length is in `lens`.
    fn classes_of(&self, lens: &RangeInclusive<usize>) -> impl DoubleEndedIterator<Item = &Class> {
        let classes = (class_of(*lens.start())..=class_of(*lens.end())).map(|index| &self.classes[index]);
        classes.filter(|class| class.oldest.load(Relaxed) != EMPTY)
    }

    /// Among blocks of one length the newest wins, since it is the likeliest to be in a CPU's cache.
    fn take_nearest(&self, class: &Class, lens: &RangeInclusive<usize>, ideal: usize) -> Option<MmapMut> {
        let mut blocks = class.blocks.lock();
        let newest_first = || blocks.iter().map(|(block, _)| block.len()).enumerate().rev();
        let nearest = || {
            newest_first().filter(|(_, len)| lens.contains(len)).min_by_key(|(_, len)| len.abs_diff(ideal))
        };
        let (at, _) =
            newest_first().find(|&(_, len)| len == ideal && lens.contains(&len)).or_else(nearest)?;
        self.remove(class, &mut blocks, at)
    }

    fn remove(&self, class: &Class, blocks: &mut VecDeque<(MmapMut, u64)>, at: usize) -> Option<MmapMut> {
        let (block, _) = blocks.remove(at)?;
        class.oldest.store(blocks.front().map_or(EMPTY, |&(_, freed)| freed), Relaxed);
        self.count.fetch_sub(1, Relaxed);
        Some(block)
    }
}
