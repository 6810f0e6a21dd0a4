//! Immutable, shared buffers, whose bytes may still be on a device or a disk.

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::{Allocator, BufferMut, ByteCount, Result};

type Fill = Box<dyn Fn(&mut [u8]) -> Result<()> + Send>;

/// An immutable, shared buffer.
///
/// One that was made [`deferred`](Self::deferred) must be [`fetch`](Self::fetch)ed before it is read.
#[derive(Clone)]
pub struct Buffer(Arc<Shared>);

/// A handle on a [`Buffer`] that does not keep it alive.
#[derive(Clone, Debug)]
pub struct WeakBuffer(Weak<Shared>);

/// Holds a handle on buffers, and wants to know when nobody else does, as a cache does.
pub trait Watcher: Send + Sync {
    /// The buffer with this [`id`](Buffer::id) had one handle left a moment ago. It may have more again by now.
    fn on_last_handle(&self, id: usize);
}

#[derive(Default)]
struct Shared {
    len: usize,
    bytes: OnceLock<BufferMut>,
    deferred: Mutex<Option<Box<Deferred>>>,
    /// Whether its fallback may give other bytes than its fill.
    is_provisional: AtomicBool,
    device_copy: OnceLock<Box<dyn Any + Send + Sync>>,
    watcher: OnceLock<Weak<dyn Watcher>>,
}

struct Deferred {
    memory: Allocator,
    reserved: Option<BufferMut>,
    fill: Fill,
    fallback: Option<Fill>,
}

impl Buffer {
    pub(crate) fn new(bytes: BufferMut) -> Self {
        Self(Arc::new(Shared { len: bytes.len(), bytes: bytes.into(), ..Shared::default() }))
    }

    /// A buffer that takes no `memory` until it is fetched, when `fill` writes its `len` bytes.
    pub fn deferred(
        len: usize,
        memory: &Allocator,
        fill: impl Fn(&mut [u8]) -> Result<()> + Send + 'static,
    ) -> Self {
        let deferred =
            Deferred { memory: memory.clone(), reserved: None, fill: Box::new(fill), fallback: None };
        let deferred = Mutex::new(Some(Box::new(deferred)));
        Self(Arc::new(Shared { len, deferred, ..Shared::default() }))
    }

    /// Makes sure that a deferred buffer can be fetched later: takes its memory now, and gives it
    /// a second way to its bytes. Unless that way `is_exact`, the two may round differently, and
    /// a device must [`finalise`](Self::finalise) the buffer before it reads its own copy.
    pub fn secure(
        &self,
        is_exact: bool,
        fallback: impl Fn(&mut [u8]) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        if let Some(deferred) = self.0.deferred.lock().as_mut().filter(|deferred| deferred.fallback.is_none())
        {
            deferred.reserved = Some(deferred.memory.alloc(self.len())?);
            deferred.fallback = Some(Box::new(fallback));
            self.0.is_provisional.store(!is_exact, SeqCst);
        }
        Ok(())
    }

    /// Fetches the buffer if its bytes could otherwise still change, so that all readers see the same.
    pub fn finalise(&self) -> Result<()> {
        if self.0.is_provisional.load(SeqCst) { self.fetch() } else { Ok(()) }
    }

    /// Makes the bytes resident, if they are not. That blocks.
    pub fn fetch(&self) -> Result<()> {
        self.fetch_with(None)
    }

    /// As [`fetch`](Self::fetch), but any memory that it takes is charged to `request`, and so may come
    /// out of that request's reservation.
    pub fn fetch_for(&self, request: &Allocator) -> Result<()> {
        self.fetch_with(Some(request))
    }

    fn fetch_with(&self, request: Option<&Allocator>) -> Result<()> {
        if self.resident().is_some() {
            return Ok(());
        }
        let mut state = self.0.deferred.lock();
        let Some(Deferred { memory, reserved, fill, fallback }) = state.as_deref_mut() else { return Ok(()) };
        let mut bytes = reserved.take().map_or_else(|| request.unwrap_or(memory).alloc(self.len()), Ok)?;
        let filled = fill(&mut bytes).or_else(|error| fallback.as_ref().ok_or(error)?(&mut bytes));
        if filled.is_ok() {
            self.0.bytes.get_or_init(|| bytes);
            *state = None;
        } else if fallback.is_some() {
            *reserved = Some(bytes);
        }
        filled
    }

    /// The bytes, unless they have yet to be fetched.
    #[inline]
    pub fn resident(&self) -> Option<&[u8]> {
        self.0.bytes.get().map(Deref::deref)
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// Whether the two are handles on one buffer.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// A number that no other buffer has while this one is alive.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Whether another handle keeps it alive too.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// What a device keeps about this buffer, which is dropped with it. All callers use one `T`.
    pub fn device_copy<T: Any + Default + Send + Sync>(&self) -> &T {
        self.0
            .device_copy
            .get_or_init(|| Box::new(T::default()))
            .downcast_ref()
            .expect("there is one kind of device")
    }

    /// The buffer for writing in place, if this is the only handle on it and its bytes are resident. It keeps
    /// its charge and loses its device copy, and no [`WeakBuffer`] finds it again.
    pub fn into_mut(self) -> Result<BufferMut, Self> {
        if self.resident().is_none() || self.is_shared() {
            return Err(self);
        }
        let shared = self.0.clone();
        drop(self);
        let shared = Arc::try_unwrap(shared).map_err(Self)?;
        Ok(shared.bytes.into_inner().expect("resident bytes stay resident"))
    }

    /// Its bytes for writing, if they are resident and there is no other handle on it, weak or not. It loses its
    /// device copy.
    #[inline]
    pub fn get_mut(&mut self) -> Option<&mut [u8]> {
        let shared = Arc::get_mut(&mut self.0)?;
        let bytes = shared.bytes.get_mut()?;
        shared.device_copy.take();
        Some(bytes)
    }

    /// Whether its bytes are resident and charged to `allocator`.
    pub fn is_charged_to(&self, allocator: &Allocator) -> bool {
        self.0.bytes.get().is_some_and(|bytes| bytes.charge().lock().is_to(allocator))
    }

    /// Charges its resident bytes, if it has any, to `allocator` from now on. Returns false if that has no room.
    pub fn move_charge(&self, allocator: &Allocator) -> bool {
        self.0.bytes.get().is_none_or(|bytes| bytes.charge().lock().move_to(allocator))
    }

    /// Tells `watcher` whenever dropping a handle leaves just one. A buffer has one watcher at most.
    pub fn watch(&self, watcher: Weak<dyn Watcher>) {
        self.0.watcher.get_or_init(|| watcher);
    }

    /// A handle that does not keep it alive.
    pub fn downgrade(&self) -> WeakBuffer {
        WeakBuffer(Arc::downgrade(&self.0))
    }

    /// The same bytes for the network stack, without a copy. They keep the buffer's charge alive.
    pub fn into_bytes(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        static PLACEHOLDER: LazyLock<Arc<Shared>> = LazyLock::new(Arc::default);
        let Some(watcher) = self.0.watcher.get().and_then(Weak::upgrade) else { return };
        let id = self.id();
        let weak = Arc::downgrade(&self.0);
        // The handles are counted after this one has gone. Otherwise two that go at once could each see the other.
        self.0 = PLACEHOLDER.clone();
        if weak.strong_count() == 1 {
            watcher.on_last_handle(id);
        }
    }
}

impl WeakBuffer {
    /// The buffer, if it is still alive.
    pub fn upgrade(&self) -> Option<Buffer> {
        self.0.upgrade().map(Buffer)
    }

    /// Whether it is.
    pub fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.resident().expect("a deferred buffer is fetched before it is read")
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{}>", ByteCount(self.len()))
    }
}
