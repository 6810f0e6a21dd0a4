//! The totals that all accounts share.
//!
//! Two sums are held to the limit. `committed` is what cannot be taken away: bytes in use, and bytes that are
//! reserved and not yet in use. It alone decides whether a charge is refused. `allocated` is what exists: bytes in
//! use, pooled blocks and idle cached buffers. When it passes the limit, pooled and cached bytes are freed, and there
//! are always enough of those, because the bytes in use are part of `committed`.

use std::sync::Weak;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Waker;
use std::time::Duration;

use memmap2::MmapMut;
use parking_lot::{Mutex, RwLock};

use crate::Faults;
use crate::pool::Pool;

/// Each pooled block is a mapping, of which Linux allows a process 65,530 by default.
const MOST_POOLED: usize = 1024;

/// A pooled block counts as in use for this long after it was freed.
const BUSY: Duration = Duration::from_millis(100);

/// The free memory that the heap's allocator may hold on to in any case.
const HEAP_SLACK: usize = 16 << 20;

/// A cache whose idle buffers give way to any charge.
pub trait Reclaim: Send + Sync {
    /// Drops one idle buffer. Returns false if there is none.
    fn reclaim(&self) -> bool;
}

#[derive(Debug)]
pub(crate) struct Budget {
    pub limit: usize,
    committed: AtomicUsize,
    allocated: AtomicUsize,
    /// The part of `allocated` that is pooled, or idle in the cache.
    pub idle: AtomicUsize,
    /// The part of `committed` that only deleting stored arrays gives back.
    pub stored: AtomicUsize,
    /// How many charges have been refused as `unavailable`.
    pub shortages: AtomicUsize,
    pub faults: Faults,
    /// In the order in which they give way.
    pub caches: RwLock<Vec<Weak<dyn Reclaim>>>,
    pool: Pool,
    /// Bytes that were given back to the heap's allocator, which may still have their pages.
    freed: AtomicUsize,
    release_heap: fn(),
    /// The tasks to wake when `committed` next falls, and whether there are any.
    waiting: Mutex<Vec<Waker>>,
    has_waiting: AtomicBool,
}

impl Budget {
    pub fn new(limit: usize, release_heap: fn()) -> Self {
        Self {
            limit: limit.min(isize::MAX as usize),
            committed: 0.into(),
            allocated: 0.into(),
            idle: 0.into(),
            stored: 0.into(),
            shortages: 0.into(),
            faults: Faults::default(),
            caches: RwLock::default(),
            pool: Pool::new(),
            freed: 0.into(),
            release_heap,
            waiting: Mutex::default(),
            has_waiting: false.into(),
        }
    }

    pub fn committed(&self) -> usize {
        self.committed.load(SeqCst)
    }

    pub fn used(&self) -> usize {
        self.allocated.load(Relaxed).saturating_sub(self.idle.load(Relaxed))
    }

    /// Adds `bytes` to what is committed, unless the sum would pass `ceiling`.
    pub fn commit(&self, bytes: usize, ceiling: usize) -> bool {
        let add = |sum: usize| sum.checked_add(bytes).filter(|&sum| sum <= ceiling);
        bytes == 0 || self.committed.fetch_update(SeqCst, SeqCst, add).is_ok()
    }

    pub fn uncommit(&self, bytes: usize) {
        if bytes == 0 {
            return;
        }
        self.committed.fetch_sub(bytes, SeqCst);
        if self.has_waiting.load(SeqCst) {
            let mut waiting = self.waiting.lock();
            self.has_waiting.store(false, SeqCst);
            let wakers = std::mem::take(&mut *waiting);
            drop(waiting);
            wakers.into_iter().for_each(Waker::wake);
        }
    }

    pub fn wake_on_release(&self, waker: &Waker) {
        let mut waiting = self.waiting.lock();
        if !waiting.iter().any(|known| known.will_wake(waker)) {
            waiting.push(waker.clone());
        }
        self.has_waiting.store(true, SeqCst);
    }

    /// Counts committed bytes that are about to be allocated, and frees idle memory to make room for them.
    pub fn allocate(&self, bytes: usize) {
        let mut allocated = self.allocated.fetch_add(bytes, Relaxed) + bytes;
        while allocated > self.limit && (self.unmap_oldest(Duration::ZERO) || self.reclaim()) {
            allocated = self.allocated.load(Relaxed);
        }
        self.release_heap_beyond(self.limit.saturating_sub(allocated));
    }

    /// Stops counting bytes that have gone back to the heap.
    pub fn free(&self, bytes: usize) {
        self.allocated.fetch_sub(bytes, Relaxed);
        self.freed.fetch_add(bytes, Relaxed);
    }

    /// Takes a pooled block of exactly `len` bytes. One that is up to an eighth longer is cut down to that, which
    /// costs far less than faulting in a new one, and makes what a buffer costs depend on its length alone.
    pub fn reuse(&self, len: usize) -> Option<MmapMut> {
        let mut block =
            self.pool.take_shortest(len..=len.saturating_add(if CAN_SHORTEN { len / 8 } else { 0 }))?;
        let pooled_len = block.len();
        if pooled_len > len && !shorten(&mut block, len) {
            self.pool.put(block);
            return None;
        }
        self.allocated.fetch_sub(pooled_len - len, Relaxed);
        self.idle.fetch_sub(pooled_len, Relaxed);
        Some(block)
    }

    /// Like [`reuse`](Self::reuse), but when memory is full, it first tries the block of a cached buffer. A pool of blocks
    /// that were freed a moment ago is what running requests are about to reuse. If those gave way to each new chunk that
    /// is cached, every buffer of a stream would be faulted in afresh.
    pub fn reuse_or_evict(&self, len: usize) -> Option<MmapMut> {
        self.reuse(len).or_else(|| {
            let is_full = self.allocated.load(Relaxed).saturating_add(len) > self.limit;
            (is_full && !self.unmap_oldest(BUSY) && self.reclaim()).then(|| self.reuse(len))?
        })
    }

    /// Takes the longest pooled block of `least` to `most` bytes.
    pub fn reuse_longest(&self, least: usize, most: usize) -> Option<MmapMut> {
        let block = self.pool.take_longest(least..=most)?;
        self.idle.fetch_sub(block.len(), Relaxed);
        Some(block)
    }

    /// Puts a block that is counted as allocated in the pool.
    pub fn recycle(&self, block: MmapMut) {
        self.idle.fetch_add(block.len(), Relaxed);
        self.pool.put(block);
        if self.pool.count() > MOST_POOLED {
            self.unmap_oldest(Duration::ZERO);
        }
    }

    pub fn trim(&self, idle: Duration) {
        while self.unmap_oldest(idle) {}
        self.release_heap_beyond(0);
    }

    fn unmap_oldest(&self, idle: Duration) -> bool {
        let Some(block) = self.pool.take_oldest(idle) else { return false };
        // Counted first, so that other threads do not empty the pool for room that this is about to make.
        self.allocated.fetch_sub(block.len(), Relaxed);
        self.idle.fetch_sub(block.len(), Relaxed);
        true
    }

    fn reclaim(&self) -> bool {
        self.caches.read_recursive().iter().filter_map(Weak::upgrade).any(|cache| cache.reclaim())
    }

    fn release_heap_beyond(&self, room: usize) {
        if self.freed.load(Relaxed) > room.max(HEAP_SLACK) {
            self.freed.store(0, Relaxed);
            (self.release_heap)();
        }
    }
}

const CAN_SHORTEN: bool = cfg!(target_os = "linux");

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn shorten(block: &mut MmapMut, len: usize) -> bool {
    // SAFETY: the mapping is anonymous, so there is no file whose end it could pass.
    unsafe { block.remap(len, memmap2::RemapOptions::new()) }.is_ok()
}

#[cfg(not(target_os = "linux"))]
fn shorten(_: &mut MmapMut, _: usize) -> bool {
    false
}
