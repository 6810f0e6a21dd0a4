//! Buffers that one thread reuses from tile to tile, so that they stay in its cache.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Result, poison};

pub(crate) struct Scratch<'m> {
    pub memory: &'m Memory,
    free: RefCell<Vec<BufferMut>>,
}

/// Borrowed scratch space, with whatever an earlier use left in it.
pub(crate) struct Lease<'s> {
    buffer: Option<BufferMut>,
    len: usize,
    free: &'s RefCell<Vec<BufferMut>>,
}

impl<'m> Scratch<'m> {
    pub fn new(memory: &'m Memory) -> Self {
        Self { memory, free: RefCell::default() }
    }

    pub fn lease(&self, len: usize) -> Result<Lease<'_>> {
        let mut free = self.free.borrow_mut();
        // Only the latest few are looked at: they are the warm ones.
        let recent = free.len().saturating_sub(8)..free.len();
        let fitting = recent.filter(|&at| free[at].len() >= len).min_by_key(|&at| free[at].len());
        let buffer = match fitting {
            Some(at) => {
                let mut buffer = free.remove(at);
                poison::fill(&mut buffer[..len]);
                buffer
            }
            None => {
                // One that is too small makes way, so that no more are held than were ever in use.
                free.pop();
                self.memory.alloc(len)?
            }
        };
        Ok(Lease { buffer: Some(buffer), len, free: &self.free })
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
        self.buffer.as_ref().map_or(&[], |buffer| &buffer[..self.len])
    }
}

impl DerefMut for Lease<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.buffer.as_mut().map_or(&mut [], |buffer| &mut buffer[..self.len])
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.free.borrow_mut().extend(self.buffer.take());
    }
}
