//! Where buffers come from: the plain heap in a client, and a budget with a pool in the server.

use std::fmt::Debug;
use std::sync::Arc;

use memmap2::MmapMut;

use crate::Result;

/// Counts the bytes that an [`Allocator`] hands out, and may refuse them.
///
/// The default methods count nothing, refuse nothing and pool nothing. Every byte that `charge`, `charge_block`,
/// `lend_block` or `adopt` counts comes back exactly once, through `release`, `recycle` or `disown`.
pub trait Allocate: Debug + Send + Sync {
    /// The most bytes that could ever be held at once.
    fn limit(&self) -> usize {
        isize::MAX as usize
    }

    /// The bytes that could be charged now.
    fn available(&self) -> usize {
        self.limit()
    }

    /// An allocator that adds up the charges of one input, if this one serves many. It can then tell an
    /// input that could never fit from a passing shortage.
    fn for_input(&self) -> Option<Allocator> {
        None
    }

    /// Counts `bytes` that are about to be allocated. It never waits.
    fn charge(&self, _bytes: usize) -> Result<()> {
        Ok(())
    }

    /// Stops counting `bytes` that have been freed.
    fn release(&self, _bytes: usize) {}

    /// Counts a block of `len` bytes, and returns an idle one of exactly that length if there is one.
    fn charge_block(&self, len: usize) -> Result<Option<MmapMut>> {
        self.charge(len).map(|()| None)
    }

    /// Counts and returns an idle block of at least `len` bytes, and perhaps far more, if one is easily spared.
    fn lend_block(&self, _len: usize) -> Option<MmapMut> {
        None
    }

    /// Stops counting a block, and frees it or holds it for reuse.
    fn recycle(&self, block: MmapMut) {
        self.release(block.len());
    }

    /// Counts `bytes` that exist already and that another allocator is about to disown, if there is room.
    fn adopt(&self, _bytes: usize) -> bool {
        true
    }

    /// Stops counting `bytes` that another allocator has adopted.
    fn disown(&self, _bytes: usize) {}
}

#[derive(Debug)]
struct Heap;

impl Allocate for Heap {}

/// A handle through which buffers are allocated and other memory is charged for. Clones share the count.
#[derive(Clone, Debug)]
pub struct Allocator(pub(crate) Arc<dyn Allocate>);

impl Allocator {
    /// An allocator that `account` counts for.
    pub fn new(account: Arc<dyn Allocate>) -> Self {
        Self(account)
    }

    /// An allocator that only the operating system bounds.
    pub fn heap() -> Self {
        Self(Arc::new(Heap))
    }

    /// See [`Allocate::limit`].
    pub fn limit(&self) -> usize {
        self.0.limit()
    }

    /// See [`Allocate::available`].
    pub fn available(&self) -> usize {
        self.0.available()
    }

    /// See [`Allocate::for_input`].
    #[must_use]
    pub fn for_input(&self) -> Self {
        self.0.for_input().unwrap_or_else(|| self.clone())
    }

    /// Counts `bytes` of memory that the caller allocates itself, until the charge is dropped.
    pub fn charge(&self, bytes: usize) -> Result<Charge> {
        let mut charge = self.counted(0);
        charge.resize(bytes)?;
        Ok(charge)
    }

    /// The charge for `bytes` that have been counted already.
    pub(crate) fn counted(&self, bytes: usize) -> Charge {
        Charge { allocator: self.clone(), bytes }
    }
}

/// Bytes that an [`Allocator`] counts until this is dropped.
#[derive(Debug)]
pub struct Charge {
    allocator: Allocator,
    bytes: usize,
}

impl Charge {
    /// The size of the charge.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Grows or shrinks the charge. Growing never waits: it is `too_large` if waiting could not help, and
    /// `unavailable` if other requests hold the room.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        if bytes > self.bytes {
            self.allocator.0.charge(bytes - self.bytes)?;
        } else if bytes < self.bytes {
            self.allocator.0.release(self.bytes - bytes);
        }
        self.bytes = bytes;
        Ok(())
    }

    pub(crate) fn allocator(&self) -> &Allocator {
        &self.allocator
    }

    pub(crate) fn is_to(&self, allocator: &Allocator) -> bool {
        Arc::ptr_eq(&self.allocator.0, &allocator.0)
    }

    /// Has `other` count the bytes from now on, if it has room for them.
    pub(crate) fn move_to(&mut self, other: &Allocator) -> bool {
        if self.is_to(other) {
            return true;
        }
        let is_adopted = other.0.adopt(self.bytes);
        if is_adopted {
            std::mem::replace(&mut self.allocator, other.clone()).0.disown(self.bytes);
        }
        is_adopted
    }

    /// Gives back a block that this charge covers.
    pub(crate) fn recycle(&mut self, block: MmapMut) {
        self.bytes -= block.len();
        self.allocator.0.recycle(block);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.allocator.0.release(self.bytes);
        }
    }
}
