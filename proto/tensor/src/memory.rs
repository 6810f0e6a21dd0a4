//! The memory budget, and the pool of large blocks that it covers.

use std::cmp::Reverse;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use memmap2::MmapMut;
use parking_lot::Mutex;

use crate::{Result, bail};

/// The pool is searched in full on each large allocation, so it stays short.
const MAX_POOLED: usize = 256;

/// The largest block that is lent to a buffer which may turn out to need far less.
const MOST_LENT: usize = 256 << 20;

/// The free memory that the allocator may keep in any case.
const HEAP_SLACK: usize = 16 << 20;

/// A request that holds no more than this may overdraw a full budget, by a 64th of it and at most
/// [`MOST_OVERDRAFT`], so that large requests cannot shut out small ones.
const SMALL_REQUEST: usize = 1 << 20;
const MOST_OVERDRAFT: usize = 8 << 20;

/// A budget of bytes. Memory is charged to it before it is allocated. Clones share the budget.
#[derive(Clone, Debug)]
pub struct Memory {
    budget: Arc<Budget>,
    /// The request that this handle serves, if it serves just one.
    request: Option<Arc<Share>>,
}

#[derive(Debug)]
struct Share {
    held: AtomicUsize,
    /// What it would have held after a charge that was refused, or zero.
    wanted: AtomicUsize,
}

#[derive(Debug)]
struct Budget {
    limit: usize,
    /// Includes `pooled`.
    charged: AtomicUsize,
    pooled: AtomicUsize,
    /// Bytes that were given back to the allocator, which may still have their pages.
    freed: AtomicUsize,
    /// How many charges have been refused for the time being.
    shortages: AtomicUsize,
    release_heap: fn(),
    /// Freed blocks whose pages are still mapped in, oldest first.
    pool: Mutex<Vec<(MmapMut, Instant)>>,
    cache: OnceLock<Weak<dyn Reclaim>>,
}

/// A cache of charged buffers, which give way to any other charge.
pub trait Reclaim: Send + Sync {
    /// The bytes of the buffers that nothing else uses.
    fn reclaimable(&self) -> usize;

    /// Drops one of those. Returns false if there is none.
    fn reclaim(&self) -> bool;
}

impl Memory {
    /// A budget of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self::with_heap(limit, || {})
    }

    /// A budget that calls `release_heap` when the allocator should return its free pages to the
    /// system, before they and new charges together pass the limit.
    pub fn with_heap(limit: usize, release_heap: fn()) -> Self {
        let (charged, pooled, freed, shortages, pool, cache) = Default::default();
        Self {
            budget: Arc::new(Budget { limit, charged, pooled, freed, shortages, release_heap, pool, cache }),
            request: None,
        }
    }

    /// A handle for one request, which holds `bytes` already. It can tell when that request would
    /// not fit even on an idle server.
    #[must_use]
    pub fn for_request(&self, bytes: usize) -> Self {
        Self {
            budget: self.budget.clone(),
            request: Some(Arc::new(Share { held: bytes.into(), wanted: 0.into() })),
        }
    }

    /// The bytes that this handle's request holds.
    pub fn held(&self) -> usize {
        self.request.as_ref().map_or(0, |request| request.held.load(Relaxed))
    }

    /// Notes that there was no room for that request to hold `bytes` more.
    pub(crate) fn note_shortfall(&self, bytes: usize) {
        if let Some(request) = &self.request {
            request.wanted.fetch_max(self.held().saturating_add(bytes), Relaxed);
        }
    }

    /// If a charge of that request has found no room, all that it wanted to hold. Otherwise zero.
    pub fn shortfall(&self) -> usize {
        self.request.as_ref().map_or(0, |request| request.wanted.load(Relaxed))
    }

    /// The same, if there is one, which is then forgotten.
    pub fn take_shortfall(&self) -> Option<usize> {
        Some(self.request.as_ref()?.wanted.swap(0, Relaxed)).filter(|&wanted| wanted > 0)
    }

    /// The number of charges, by anyone, that have found no room.
    pub fn shortages(&self) -> usize {
        self.budget.shortages.load(Relaxed)
    }

    /// A budget that only the operating system bounds, for clients and tests.
    pub fn unlimited() -> Self {
        Self::new(isize::MAX as usize)
    }

    /// The size of the budget.
    pub fn limit(&self) -> usize {
        self.budget.limit
    }

    /// The bytes in use. Pooled blocks and idle cached buffers do not count, since any charge can claim them.
    pub fn used(&self) -> usize {
        let cached = self.cache().map_or(0, |cache| cache.reclaimable());
        self.budget.charged.load(Relaxed).saturating_sub(self.budget.pooled.load(Relaxed) + cached)
    }

    /// The bytes that could be charged now.
    pub fn available(&self) -> usize {
        self.limit().saturating_sub(self.used())
    }

    /// Reserves `bytes` for memory that the caller allocates itself, until the charge is dropped.
    pub fn charge(&self, bytes: usize) -> Result<Charge> {
        let mut charge = Charge { memory: self.clone(), bytes: 0 };
        charge.resize(bytes)?;
        Ok(charge)
    }

    /// Returns to the operating system the pooled blocks that have been unused for `idle`.
    pub fn trim(&self, idle: Duration) {
        while self.evict(idle) {}
        self.release_heap_beyond(0);
    }

    /// Lets charges take their room from `cache`. A budget has one at most.
    pub fn reclaim_from(&self, cache: Weak<dyn Reclaim>) {
        self.budget.cache.get_or_init(|| cache);
    }

    fn cache(&self) -> Option<Arc<dyn Reclaim>> {
        self.budget.cache.get()?.upgrade()
    }

    fn release_heap_beyond(&self, room: usize) {
        if self.budget.freed.load(Relaxed) > room.max(HEAP_SLACK) {
            self.budget.freed.store(0, Relaxed);
            (self.budget.release_heap)();
        }
    }

    fn evict(&self, idle: Duration) -> bool {
        let mut pool = self.budget.pool.lock();
        if pool.first().is_none_or(|(_, since)| since.elapsed() < idle) {
            return false;
        }
        // Unmapped under the lock, so that an empty pool means that its bytes can be charged.
        let len = pool.remove(0).0.len();
        self.budget.pooled.fetch_sub(len, Relaxed);
        self.budget.charged.fetch_sub(len, Relaxed);
        true
    }

    /// Takes the smallest pooled block that holds `len` bytes with at most an eighth to spare.
    pub(crate) fn reuse(&self, len: usize) -> Option<(MmapMut, Charge)> {
        self.take_pooled(len..=len.saturating_add(len / 8), |len| len)
    }

    /// Takes the largest pooled block that holds `len` bytes and that the budget can easily spare.
    pub(crate) fn reuse_roomy(&self, len: usize) -> Option<(MmapMut, Charge)> {
        self.take_pooled(len..=MOST_LENT.min(self.available() / 16), Reverse)
    }

    fn take_pooled<K: Ord>(
        &self,
        lens: RangeInclusive<usize>,
        rank: impl Fn(usize) -> K,
    ) -> Option<(MmapMut, Charge)> {
        let mut pool = self.budget.pool.lock();
        // Among equals the newest wins: it is the likeliest to be in a cache.
        let (at, _) = (pool.iter().enumerate().rev())
            .filter(|(_, (block, _))| lens.contains(&block.len()))
            .min_by_key(|(_, (block, _))| rank(block.len()))?;
        let (block, _) = pool.remove(at);
        self.budget.pooled.fetch_sub(block.len(), Relaxed);
        let mut charge = Charge { memory: self.clone(), bytes: 0 };
        charge.record(block.len());
        Some((block, charge))
    }
}

/// A share of a [`Memory`] budget, given back when dropped.
#[derive(Debug)]
pub struct Charge {
    memory: Memory,
    bytes: usize,
}

impl Charge {
    /// The size of the charge.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Grows or shrinks the charge. Growing never waits: it is `too_large` if the whole budget
    /// could not hold it beside the same request's other charges, and `unavailable` if it cannot now.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        if bytes == self.bytes {
            return Ok(());
        }
        let Budget { limit, charged, .. } = &*self.memory.budget;
        let others = self.memory.held().saturating_sub(self.bytes);
        if bytes <= self.bytes {
            charged.fetch_sub(self.bytes - bytes, Relaxed);
        } else if bytes.saturating_add(others) > *limit {
            let (bytes, limit) = (ByteCount(bytes.saturating_add(others)), ByteCount(*limit));
            bail!(TooLarge, "{bytes} are needed at once, past the memory limit of {limit} (--memory)");
        } else {
            let add = |ceiling: usize| {
                let add = |sum: usize| sum.checked_add(bytes - self.bytes).filter(|&sum| sum <= ceiling);
                charged.fetch_update(Relaxed, Relaxed, add).is_ok()
            };
            let mut may_evict = true;
            while !add(*limit) {
                if !may_evict
                    && bytes + others <= SMALL_REQUEST
                    && add(limit + (limit / 64).min(MOST_OVERDRAFT))
                {
                    break;
                } else if !may_evict {
                    self.memory.budget.shortages.fetch_add(1, Relaxed);
                    self.memory.note_shortfall(bytes - self.bytes);
                    let (bytes, free) = (ByteCount(bytes), ByteCount(self.memory.available()));
                    let limit = ByteCount(*limit);
                    bail!(Unavailable, "{bytes} are needed, and only {free} of {limit} (--memory) are free");
                }
                may_evict = self.memory.evict(Duration::ZERO)
                    || self.memory.cache().is_some_and(|cache| cache.reclaim());
            }
            self.memory.release_heap_beyond(limit.saturating_sub(charged.load(Relaxed)));
        }
        self.record(bytes);
        Ok(())
    }

    fn record(&mut self, bytes: usize) {
        if let Some(request) = &self.memory.request {
            request.held.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        }
        self.bytes = bytes;
    }

    /// Stays charged to the budget, but no longer to a request.
    pub(crate) fn disown(&mut self) {
        if let Some(request) = self.memory.request.take() {
            request.held.fetch_sub(self.bytes, Relaxed);
        }
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Hands the block that this charge covers, and the charge with it, to the pool.
    pub(crate) fn recycle(&mut self, block: MmapMut) {
        self.record(self.bytes - block.len());
        let budget = &self.memory.budget;
        let mut pool = budget.pool.lock();
        budget.pooled.fetch_add(block.len(), Relaxed);
        pool.push((block, Instant::now()));
        if pool.len() > MAX_POOLED {
            drop(pool);
            self.memory.evict(Duration::ZERO);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.bytes == 0 {
            return;
        }
        self.memory.budget.charged.fetch_sub(self.bytes, Relaxed);
        self.memory.budget.freed.fetch_add(self.bytes, Relaxed);
        self.record(0);
    }
}

/// Prints a number of bytes for people: `12 bytes`, `256 MiB`, `2.98 GiB`.
pub struct ByteCount(pub usize);

impl fmt::Display for ByteCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = self.0.max(1).ilog2() as usize / 10;
        let amount = self.0 as f64 / (1u64 << (10 * power)) as f64;
        let unit = ["bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power];
        write!(f, "{} {unit}", (amount * 100.0).round() / 100.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Code;

    const MIB: usize = 1 << 20;

    #[test]
    fn a_charge_says_whether_retrying_can_help() {
        let memory = Memory::new(4 * MIB);
        let held = memory.alloc(3 * MIB).unwrap();
        assert_eq!(memory.charge(2 * MIB).unwrap_err().code(), Code::Unavailable);
        assert_eq!(memory.charge(5 * MIB).unwrap_err().code(), Code::TooLarge);
        drop(held);
        assert_eq!(memory.used(), 0);
    }

    #[test]
    fn a_request_that_would_not_fit_alone_is_too_large() {
        let memory = Memory::new(4 * MIB).for_request(0);
        let held = memory.alloc(3 * MIB).unwrap();
        assert_eq!(memory.charge(2 * MIB).unwrap_err().code(), Code::TooLarge);
        drop(held);
        assert!(memory.charge(4 * MIB).is_ok());
    }

    #[test]
    fn only_a_small_request_may_overdraw_a_full_budget() {
        let memory = Memory::new(256 * MIB);
        let (_all, large) = (memory.charge(256 * MIB).unwrap(), memory.for_request(2 * MIB));
        assert_eq!(large.charge(1).unwrap_err().code(), Code::Unavailable);
        assert_eq!((large.take_shortfall(), large.take_shortfall()), (Some(2 * MIB + 1), None));
        let small: Vec<_> = (0..9).filter_map(|_| memory.for_request(0).charge(MIB).ok()).collect();
        assert_eq!(small.len(), 4);
    }

    #[test]
    fn pooled_blocks_are_reused_and_give_way_to_other_charges() {
        let memory = Memory::new(4 * MIB);
        let address = memory.alloc(3 * MIB).unwrap().as_ptr();
        assert_eq!(memory.alloc(3 * MIB - 100).unwrap().as_ptr(), address);
        let all = memory.charge(4 * MIB).unwrap();
        assert_eq!(memory.used(), all.bytes());
    }
}
