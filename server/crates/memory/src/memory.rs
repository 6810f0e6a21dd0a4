//! The handle through which the server allocates, reserves and measures.

use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use arrayd_tensor::Allocator;

use crate::account::{Account, IdleAccount};
use crate::budget::Budget;
use crate::{Faults, Reclaim};

/// An account in a budget of bytes: the server's own, or one request's. Clones share the account.
///
/// It dereferences to an [`Allocator`], which has `alloc`, `copy`, `charge`, `limit` and `available`.
#[derive(Clone, Debug)]
pub struct Memory {
    account: Arc<Account>,
    /// The same account, as decoders and buffers see it.
    allocator: Allocator,
}

impl Deref for Memory {
    type Target = Allocator;

    #[inline]
    fn deref(&self) -> &Allocator {
        &self.allocator
    }
}

impl Memory {
    /// A budget of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self::with_heap(limit, || {})
    }

    /// A budget that only the operating system bounds.
    pub fn unlimited() -> Self {
        Self::new(usize::MAX)
    }

    /// A budget that calls `release_heap` when the heap's allocator should return its free pages to the
    /// system, before they and new charges together pass the limit.
    pub fn with_heap(limit: usize, release_heap: fn()) -> Self {
        Self::of(Account { budget: Arc::new(Budget::new(limit, release_heap)), request: None })
    }

    fn of(account: Account) -> Self {
        let account = Arc::new(account);
        Self { allocator: Allocator::new(account.clone()), account }
    }

    fn budget(&self) -> &Arc<Budget> {
        &self.account.budget
    }

    /// A new account for one request, which holds `bytes` already that are charged through this handle. If this
    /// handle is a request's too, the two count as one request in telling `too_large` from `unavailable`.
    #[must_use]
    pub fn for_request(&self, bytes: usize) -> Self {
        let parent = self.account.request.is_some().then(|| self.account.clone());
        Self::of(Account::open(self.budget(), bytes, parent))
    }

    /// Exactly what `alloc(len)` adds to [`held`](Self::held): `len` below 64 KiB, and from there on `len`
    /// rounded up to a multiple of 64 KiB.
    pub fn footprint(len: usize) -> usize {
        Allocator::footprint(len)
    }

    /// The bytes that this handle's request holds.
    pub fn held(&self) -> usize {
        self.account.held()
    }

    /// The most that it has held at once.
    pub fn peak(&self) -> usize {
        self.account.request.as_ref().map_or(0, |usage| usage.peak.load(Relaxed))
    }

    /// The total that it can hold whatever others do.
    pub fn reserved(&self) -> usize {
        self.account.request.as_ref().map_or(0, |usage| *usage.reserved.lock())
    }

    /// Sets the total that this handle's request can hold whatever others do, unless that would leave less than
    /// `headroom` of the budget free. Lowering it always works, and 0 ends it.
    pub fn try_reserve(&self, bytes: usize, headroom: usize) -> bool {
        self.account.reserve(bytes, self.limit().saturating_sub(headroom))
    }

    /// If a charge of that request has been refused as `unavailable`, all that it wanted to hold. Otherwise zero.
    pub fn shortfall(&self) -> usize {
        self.account.request.as_ref().map_or(0, |usage| usage.shortfall.load(Relaxed))
    }

    /// The same, if there is one, which is then forgotten.
    pub fn take_shortfall(&self) -> Option<usize> {
        Some(self.account.request.as_ref()?.shortfall.swap(0, Relaxed)).filter(|&wanted| wanted > 0)
    }

    /// The number of charges, by anyone, that have been refused as `unavailable`.
    pub fn shortages(&self) -> usize {
        self.budget().shortages.load(Relaxed)
    }

    /// The bytes in use by anyone. Pooled blocks, idle cached buffers and unspent reservations do not count.
    pub fn used(&self) -> usize {
        self.budget().used()
    }

    /// The most that a request could hold with no other beside it: the limit, less the stored arrays.
    pub fn capacity(&self) -> usize {
        self.limit().saturating_sub(self.budget().stored.load(Relaxed))
    }

    /// Notes how many of the bytes in use belong to stored arrays, and so will not come free by waiting.
    pub fn set_stored(&self, bytes: usize) {
        self.budget().stored.store(bytes, Relaxed);
    }

    /// Wakes `waker` once, when any bytes of the budget next come free. Call this before looking for room.
    pub fn wake_on_release(&self, waker: &Waker) {
        self.budget().wake_on_release(waker);
    }

    /// Returns to the operating system the pooled blocks that have been unused for `idle`.
    pub fn trim(&self, idle: Duration) {
        self.budget().trim(idle);
    }

    /// Lets charges take their room from `cache`, once the caches that were given earlier are empty.
    pub fn reclaim_from(&self, cache: Weak<dyn Reclaim>) {
        self.budget().caches.write().push(cache);
    }

    /// The account to which such a cache moves the charge of a buffer while nobody reads it.
    pub fn idle_account(&self) -> Allocator {
        Allocator::new(Arc::new(IdleAccount(self.budget().clone())))
    }

    /// Counts `bytes` of the heap that such a cache holds.
    pub fn charge_idle(&self, bytes: usize) -> IdleCharge {
        let budget = self.budget().clone();
        budget.allocate(bytes);
        budget.idle.fetch_add(bytes, std::sync::atomic::Ordering::Relaxed);
        IdleCharge { account: IdleAccount(budget), bytes }
    }

    /// For tests: the failures to pretend.
    pub fn faults(&self) -> &Faults {
        &self.budget().faults
    }
}

/// Bytes of a cache, which take no room from any request, and are counted until this is dropped.
#[derive(Debug)]
pub struct IdleCharge {
    account: IdleAccount,
    bytes: usize,
}

impl IdleCharge {
    /// The size of the charge.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for IdleCharge {
    fn drop(&mut self) {
        arrayd_tensor::Allocate::release(&self.account, self.bytes);
    }
}
