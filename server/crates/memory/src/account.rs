//! Whom bytes are charged to: a request, the server as a whole, or the cache.
//!
//! A request commits the larger of what it holds and what it has reserved. With 10 MiB reserved and 4 MiB held,
//! a charge of 5 MiB commits nothing more and so cannot fail, and a charge of 8 MiB must find 2 MiB in the budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};

use arrayd_tensor::{Allocate, Allocator, ByteCount, Error, Result, error};
use memmap2::MmapMut;
use parking_lot::Mutex;

use crate::budget::Budget;

/// The largest block that is lent to a buffer which may turn out to need far less.
const MOST_LENT: usize = 256 << 20;

/// A request that holds no more than this may overdraw a full budget, by a 64th of it and at most
/// [`MOST_OVERDRAFT`], so that large requests cannot shut out small ones.
const SMALL_REQUEST: usize = 1 << 20;
const MOST_OVERDRAFT: usize = 8 << 20;

/// Even an idle server holds a little, for connections and the like. A request counts as alone while all others
/// together, stored arrays aside, have no more than one of this many parts of the budget.
const IDLE_PARTS: usize = 64;

/// The account of a request, or of whatever belongs to no one request.
#[derive(Debug)]
pub(crate) struct Account {
    pub budget: Arc<Budget>,
    pub request: Option<Usage>,
}

#[derive(Debug)]
pub(crate) struct Usage {
    pub held: AtomicUsize,
    pub peak: AtomicUsize,
    /// What the request would have held after a charge that was refused, or zero.
    pub shortfall: AtomicUsize,
    pub reserved: Mutex<usize>,
    /// `reserved - held`, in one word so that a charge takes no lock.
    unspent: AtomicIsize,
    /// The part of `held` that was charged to another account before this one was opened.
    inherited: usize,
    /// That other account, if it is the same request's.
    parent: Option<Arc<Account>>,
}

fn positive(bytes: isize) -> usize {
    bytes.max(0) as usize
}

impl Account {
    /// The account of a request that holds `inherited` bytes already.
    pub fn open(budget: &Arc<Budget>, inherited: usize, parent: Option<Arc<Self>>) -> Self {
        let inherited = inherited.min(isize::MAX as usize / 2);
        let usage = Usage {
            held: inherited.into(),
            peak: inherited.into(),
            shortfall: 0.into(),
            reserved: Mutex::new(0),
            unspent: (-(inherited as isize)).into(),
            inherited,
            parent,
        };
        Self { budget: budget.clone(), request: Some(usage) }
    }

    pub fn held(&self) -> usize {
        self.request.as_ref().map_or(0, |usage| usage.held.load(Relaxed))
    }

    /// The part of the reservation that is not held.
    fn unspent(&self) -> usize {
        self.request.as_ref().map_or(0, |usage| positive(usage.unspent.load(Relaxed)))
    }

    /// Sets the reservation, unless that would commit more than `ceiling` bytes of the budget in all.
    pub fn reserve(&self, bytes: usize, ceiling: usize) -> bool {
        let (Some(usage), Ok(wanted)) = (&self.request, isize::try_from(bytes)) else { return bytes == 0 };
        let mut reserved = usage.reserved.lock();
        let change = wanted - *reserved as isize;
        loop {
            let before = usage.unspent.load(Relaxed);
            let after = before + change;
            let more = positive(after).saturating_sub(positive(before));
            if !self.budget.commit(more, ceiling) {
                return false;
            }
            if usage.unspent.compare_exchange(before, after, Relaxed, Relaxed).is_ok() {
                *reserved = bytes;
                self.budget.uncommit(positive(before).saturating_sub(positive(after)));
                return true;
            }
            self.budget.uncommit(more);
        }
    }

    /// Counts `bytes` as held, unless what the reservation does not cover would commit more than `ceiling`.
    fn hold(&self, bytes: usize, ceiling: usize) -> bool {
        let Some(usage) = &self.request else { return self.budget.commit(bytes, ceiling) };
        loop {
            let before = usage.unspent.load(Relaxed);
            let Some(after) = before.checked_sub_unsigned(bytes) else { return false };
            let uncovered = bytes.saturating_sub(positive(before));
            if !self.budget.commit(uncovered, ceiling) {
                return false;
            }
            if usage.unspent.compare_exchange(before, after, Relaxed, Relaxed).is_ok() {
                break;
            }
            self.budget.uncommit(uncovered);
        }
        let held = usage.held.fetch_add(bytes, Relaxed) + bytes;
        if held > usage.peak.load(Relaxed) {
            usage.peak.fetch_max(held, Relaxed);
        }
        true
    }

    fn hold_or_refuse(&self, bytes: usize) -> Result<()> {
        let limit = self.budget.limit;
        let total = self.held().saturating_add(bytes);
        let overdraft = if total <= SMALL_REQUEST { (limit / 64).min(MOST_OVERDRAFT) } else { 0 };
        if self.budget.faults.charge.strikes() {
            Err(self.shortage(bytes))
        } else if total <= limit && self.hold(bytes, limit + overdraft) {
            Ok(())
        } else {
            Err(self.refusal(bytes))
        }
    }

    /// Why `bytes` more cannot be held: `too_large` if no other request's end would make room.
    #[cold]
    fn refusal(&self, bytes: usize) -> Error {
        let Budget { limit, stored, .. } = &*self.budget;
        let elsewhere = |usage: &Usage| Some(usage.parent.as_ref()?.held().saturating_sub(usage.inherited));
        let held = self.held() + self.request.as_ref().and_then(elsewhere).unwrap_or(0);
        let total = held.saturating_add(bytes);
        let (needed, whole) = (ByteCount(total), ByteCount(*limit));
        if total > *limit {
            return error!(
                TooLarge,
                "{needed} are needed at once, past the memory limit of {whole} (--memory)"
            );
        }
        let stored = stored.load(Relaxed);
        let not_own = self.budget.committed().saturating_sub(held + self.unspent());
        // Others may have let go since the charge was refused, in which case it would fit now.
        let is_alone =
            not_own.saturating_sub(stored) <= limit / IDLE_PARTS && total.saturating_add(not_own) > *limit;
        if self.request.is_some() && (is_alone || total.saturating_add(stored) > *limit) {
            let taken = ByteCount(if is_alone { not_own } else { stored });
            return error!(
                TooLarge,
                "{needed} are needed at once, past the memory limit of {whole} (--memory), of which stored arrays \
                 and the server itself take {taken}"
            );
        }
        self.shortage(bytes)
    }

    #[cold]
    fn shortage(&self, bytes: usize) -> Error {
        self.budget.shortages.fetch_add(1, Relaxed);
        if let Some(usage) = &self.request {
            usage.shortfall.fetch_max(self.held().saturating_add(bytes), Relaxed);
        }
        let (bytes, free, limit) =
            (ByteCount(bytes), ByteCount(self.available()), ByteCount(self.budget.limit));
        error!(Unavailable, "{bytes} are needed, and only {free} of {limit} (--memory) are free")
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.budget.uncommit(self.unspent());
    }
}

impl Allocate for Account {
    fn limit(&self) -> usize {
        self.budget.limit
    }

    fn available(&self) -> usize {
        self.budget.limit.saturating_sub(self.budget.committed()) + self.unspent()
    }

    fn for_input(&self) -> Option<Allocator> {
        self.request.is_none().then(|| Allocator::new(Arc::new(Self::open(&self.budget, 0, None))))
    }

    fn charge(&self, bytes: usize) -> Result<()> {
        self.hold_or_refuse(bytes)?;
        self.budget.allocate(bytes);
        Ok(())
    }

    fn release(&self, bytes: usize) {
        self.budget.free(bytes);
        self.disown(bytes);
    }

    fn charge_block(&self, len: usize) -> Result<Option<MmapMut>> {
        self.hold_or_refuse(len)?;
        let pooled = self.budget.reuse_or_evict(len);
        if pooled.is_none() {
            self.budget.allocate(len);
        }
        Ok(pooled)
    }

    fn lend_block(&self, len: usize) -> Option<MmapMut> {
        // A block that is larger than asked would spend a reservation that was made for other things.
        if self.unspent() > 0 {
            return None;
        }
        let block = self.budget.reuse_longest(len, MOST_LENT.min(self.available() / 16))?;
        if self.adopt(block.len()) {
            return Some(block);
        }
        self.budget.recycle(block);
        None
    }

    fn recycle(&self, block: MmapMut) {
        let len = block.len();
        // Pooled first, so that whoever gets the room finds the block to reuse or to unmap.
        self.budget.recycle(block);
        self.disown(len);
    }

    fn adopt(&self, bytes: usize) -> bool {
        self.hold(bytes, self.budget.limit)
    }

    fn disown(&self, bytes: usize) {
        let Some(usage) = &self.request else { return self.budget.uncommit(bytes) };
        usage.held.fetch_sub(bytes, Relaxed);
        let before = usage.unspent.fetch_add(bytes as isize, Relaxed);
        // Only what was held beyond the reservation goes back to the budget.
        self.budget.uncommit(bytes.min(positive(-before)));
    }
}

/// The account of the cache's idle buffers, which exist but commit nothing.
#[derive(Debug)]
pub(crate) struct IdleAccount(pub Arc<Budget>);

impl Allocate for IdleAccount {
    fn charge(&self, _: usize) -> Result<()> {
        Err(error!(Internal, "an idle buffer was asked to grow"))
    }

    fn release(&self, bytes: usize) {
        self.0.free(bytes);
        self.disown(bytes);
    }

    fn recycle(&self, block: MmapMut) {
        let len = block.len();
        self.0.recycle(block);
        self.disown(len);
    }

    fn adopt(&self, bytes: usize) -> bool {
        self.0.idle.fetch_add(bytes, Relaxed);
        true
    }

    fn disown(&self, bytes: usize) {
        self.0.idle.fetch_sub(bytes, Relaxed);
    }
}
