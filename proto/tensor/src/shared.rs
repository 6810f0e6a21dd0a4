//! Immutable, shared buffers, whose bytes may still be on a device or a disk.

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::{BufferMut, ByteCount, Memory, Result};

type Fill = Box<dyn Fn(&mut [u8]) -> Result<()> + Send>;

/// An immutable, shared buffer.
///
/// One that was made [`deferred`](Self::deferred) must be [`fetch`](Self::fetch)ed before it is read.
#[derive(Clone)]
pub struct Buffer(Arc<Shared>);

/// A handle on a [`Buffer`] that does not keep it alive.
#[derive(Clone, Debug)]
pub struct WeakBuffer(Weak<Shared>);

struct Shared {
    len: usize,
    bytes: OnceLock<BufferMut>,
    deferred: Mutex<Option<Box<Deferred>>>,
    /// Whether its fallback may give other bytes than its fill.
    is_provisional: AtomicBool,
    twin: OnceLock<Box<dyn Any + Send + Sync>>,
}

struct Deferred {
    memory: Memory,
    reserved: Option<BufferMut>,
    fill: Fill,
    fallback: Option<Fill>,
}

impl Buffer {
    pub(crate) fn new(bytes: BufferMut) -> Self {
        let (len, deferred, twin) = (bytes.len(), Mutex::new(None), OnceLock::new());
        Self(Arc::new(Shared { len, bytes: bytes.into(), deferred, is_provisional: false.into(), twin }))
    }

    /// A buffer that takes no `memory` until it is fetched, when `fill` writes its `len` bytes.
    pub fn deferred(
        len: usize,
        memory: &Memory,
        fill: impl Fn(&mut [u8]) -> Result<()> + Send + 'static,
    ) -> Self {
        let deferred =
            Deferred { memory: memory.clone(), reserved: None, fill: Box::new(fill), fallback: None };
        let deferred = Mutex::new(Some(Box::new(deferred)));
        Self(Arc::new(Shared {
            len,
            bytes: OnceLock::new(),
            deferred,
            is_provisional: false.into(),
            twin: OnceLock::new(),
        }))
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

    /// Brings the bytes to hand, if they are not. That blocks.
    pub fn fetch(&self) -> Result<()> {
        if self.at_hand().is_some() {
            return Ok(());
        }
        let mut state = self.0.deferred.lock();
        let Some(Deferred { memory, reserved, fill, fallback }) = state.as_deref_mut() else { return Ok(()) };
        let mut bytes = reserved.take().map_or_else(|| memory.alloc(self.len()), Ok)?;
        let filled = fill(&mut bytes).or_else(|error| fallback.as_ref().ok_or(error)?(&mut bytes));
        if filled.is_ok() {
            self.0.bytes.get_or_init(|| bytes);
            *state = None;
        } else if fallback.is_some() {
            *reserved = Some(bytes);
        }
        filled
    }

    /// As [`fetch`](Self::fetch), for a request that can wait for room if there is none now.
    pub fn fetch_for(&self, request: &Memory) -> Result<()> {
        self.fetch().inspect_err(|_| {
            if request.available() < self.len() {
                request.note_shortfall(self.len());
            }
        })
    }

    /// The bytes, unless they have yet to be fetched.
    #[inline]
    pub fn at_hand(&self) -> Option<&[u8]> {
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
    pub fn twin<T: Any + Default + Send + Sync>(&self) -> &T {
        self.0
            .twin
            .get_or_init(|| Box::new(T::default()))
            .downcast_ref()
            .expect("there is one kind of device")
    }

    pub(crate) fn disown(&mut self) {
        if let Some(bytes) = Arc::get_mut(&mut self.0).and_then(|shared| shared.bytes.get_mut()) {
            bytes.disown();
        }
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
        self.at_hand().expect("a deferred buffer is fetched before it is read")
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Code, bail};

    #[test]
    fn a_secured_buffer_outlives_its_source_and_a_full_budget() {
        let memory = Memory::new(4);
        let buffer = Buffer::deferred(3, &memory, |_| bail!(Unavailable, "gone"));
        assert_eq!((buffer.fetch().unwrap_err().code(), memory.used()), (Code::Unavailable, 0));
        let sevens = |out: &mut [u8]| {
            out.fill(7);
            Ok(())
        };
        buffer.secure(true, sevens).unwrap();
        let _rest = memory.charge(1).unwrap();
        assert_eq!(buffer.at_hand(), None);
        buffer.fetch().unwrap();
        assert_eq!(buffer[..], [7, 7, 7]);
    }
}
