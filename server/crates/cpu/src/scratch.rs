//! The memory that one thread reuses from tile to tile, so that it stays in that thread's cache.

use std::cell::{Cell, UnsafeCell};
use std::ops::{Deref, DerefMut};

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Result, poison};

/// Leases start at multiples of this, which is the size of a cache line.
pub(crate) const ALIGNMENT: usize = 64;

/// One block, of which leases are taken like frames of a stack. A lease that does not fit gets a buffer of its own.
pub struct Scratch<'m> {
    pub(crate) memory: &'m Memory,
    /// Owns the bytes that `start` points to. Nothing reads or writes them through it.
    _block: Option<UnsafeCell<BufferMut>>,
    start: *mut u8,
    capacity: usize,
    /// Every lease of the block lies below this offset.
    top: Cell<usize>,
    leases: Cell<usize>,
}

/// Borrowed scratch memory, with whatever an earlier use left in it.
pub(crate) enum Lease<'s> {
    Part { bytes: &'s mut [u8], offset: usize, top: &'s Cell<usize>, leases: &'s Cell<usize> },
    Own(BufferMut),
}

impl<'m> Scratch<'m> {
    /// Scratch memory with no block, whose every lease is allocated.
    pub fn new(memory: &'m Memory) -> Self {
        Self {
            memory,
            _block: None,
            start: std::ptr::null_mut(),
            capacity: 0,
            top: 0.into(),
            leases: 0.into(),
        }
    }

    /// Scratch memory with a block of `capacity` bytes.
    pub fn with_capacity(memory: &'m Memory, capacity: usize) -> Result<Self> {
        if capacity == 0 {
            return Ok(Self::new(memory));
        }
        let mut block = UnsafeCell::new(memory.alloc(capacity)?);
        // The bytes are on the heap or mapped, so they stay where they are when their owner moves.
        let start = block.get_mut().as_mut_ptr();
        Ok(Self { _block: Some(block), start, capacity, ..Self::new(memory) })
    }

    #[allow(unsafe_code)]
    pub(crate) fn lease(&self, len: usize) -> Result<Lease<'_>> {
        let offset = self.top.get();
        if len == 0 || len > self.capacity.saturating_sub(offset) {
            return self.memory.alloc(len).map(Lease::Own);
        }
        self.top.set(offset + len.next_multiple_of(ALIGNMENT));
        self.leases.set(self.leases.get() + 1);
        // SAFETY: the range lies within the block, which is initialised and outlives the borrow of `self`. All live
        // leases lie below `offset`, and `top` falls below the end of this one only after it has been dropped.
        let bytes = unsafe { std::slice::from_raw_parts_mut(self.start.add(offset), len) };
        poison::fill(bytes);
        Ok(Lease::Part { bytes, offset, top: &self.top, leases: &self.leases })
    }
}

impl Lease<'_> {
    pub fn as_i64(&mut self) -> &mut [i64] {
        bytemuck::cast_slice_mut(self)
    }
}

impl Deref for Lease<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Part { bytes, .. } => bytes,
            Self::Own(buffer) => buffer,
        }
    }
}

impl DerefMut for Lease<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Part { bytes, .. } => bytes,
            Self::Own(buffer) => buffer,
        }
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let Self::Part { bytes, offset, top, leases } = self else { return };
        leases.set(leases.get() - 1);
        if leases.get() == 0 {
            top.set(0);
        } else if top.get() == *offset + bytes.len().next_multiple_of(ALIGNMENT) {
            top.set(*offset);
        }
    }
}
