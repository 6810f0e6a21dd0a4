//! Aligned byte buffers that carry their own charge, so that it cannot be released early.

use std::fmt;
use std::ops::{Deref, DerefMut, Range};

use memmap2::MmapMut;
use parking_lot::Mutex;

use crate::{Allocator, Buffer, ByteCount, Charge, Result, error, poison};

/// Buffers from this size up are mapped in multiples of it, and may be pooled when freed.
pub const BLOCK_UNIT: usize = 64 << 10;

/// The lengths at which a buffer that grows looks for an idle block.
const GROWING: Range<usize> = 1 << 20..8 << 20;

enum Block {
    Heap(Vec<u128>),
    Mapped(MmapMut),
}

/// A buffer that is still being written, aligned for every dtype.
pub struct BufferMut {
    block: Block,
    len: usize,
    /// Locked only to move the charge of a frozen buffer.
    charge: Mutex<Charge>,
}

impl Allocator {
    /// A buffer of `len` bytes. It may hold another request's old bytes, since clearing it would
    /// cost as much as most kernels do: the caller must write every byte that it passes on.
    pub fn alloc(&self, len: usize) -> Result<BufferMut> {
        let mut buffer = self.take_block(len)?;
        poison::fill(&mut buffer);
        Ok(buffer)
    }

    /// Exactly the bytes that [`alloc`](Self::alloc) charges for a buffer of `len` bytes.
    pub fn footprint(len: usize) -> usize {
        if len < BLOCK_UNIT { len } else { len.checked_next_multiple_of(BLOCK_UNIT).unwrap_or(usize::MAX) }
    }

    fn take_block(&self, len: usize) -> Result<BufferMut> {
        if len < BLOCK_UNIT {
            let charge = self.charge(len)?.into();
            return Ok(BufferMut { block: Block::Heap(vec![0; len.div_ceil(16)]), len, charge });
        }
        let capacity = Self::footprint(len);
        let idle = self.0.charge_block(capacity)?;
        let charge = self.counted(capacity).into();
        let block = match idle {
            Some(block) => block,
            None => {
                let block = MmapMut::map_anon(capacity).map_err(|cause| refused(len, &cause))?;
                // Only advice: a kernel without huge pages declines it, and all still works.
                #[cfg(target_os = "linux")]
                let _ = block.advise(memmap2::Advice::HugePage);
                block
            }
        };
        Ok(BufferMut { block: Block::Mapped(block), len, charge })
    }

    /// A buffer with a copy of `bytes`.
    pub fn copy(&self, bytes: &[u8]) -> Result<BufferMut> {
        let mut buffer = self.alloc(bytes.len())?;
        buffer.copy_from_slice(bytes);
        Ok(buffer)
    }
}

fn refused(len: usize, cause: &std::io::Error) -> crate::Error {
    error!(Unavailable, "the system refused {} of memory: {cause}", ByteCount(len))
}

impl BufferMut {
    /// Changes the length and keeps the bytes that remain; new bytes are as from
    /// [`Allocator::alloc`]. Appending piece by piece takes linear time, and at most an eighth more
    /// memory than the bytes need, unless a larger block lies idle.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        let (capacity, kept) = (self.capacity(), self.len.min(len));
        if len > capacity && !self.move_to_idle_block(len) {
            self.reallocate(len.max(capacity + capacity / 8)).or_else(|_| self.reallocate(len))?;
        } else if len < self.len && self.is_too_roomy(len) {
            self.reallocate(len)?;
        }
        self.len = len;
        poison::fill(&mut self[kept..]);
        Ok(())
    }

    /// Appends a copy of `bytes`.
    pub fn extend_from_slice(&mut self, bytes: &[u8]) -> Result<()> {
        let start = self.len;
        self.resize(start + bytes.len())?;
        self[start..].copy_from_slice(bytes);
        Ok(())
    }

    /// Ends the writing, so that the buffer can be shared.
    pub fn freeze(mut self) -> Buffer {
        if self.is_too_roomy(self.len) {
            // A borrowed block goes back whole, if little of it was used.
            if self.len < self.capacity() / 4
                && let Ok(copy) = self.allocator().copy(&self)
            {
                return Buffer::new(copy);
            }
            // If shrinking fails, the buffer stays in its larger block, which is charged already.
            let _ = self.reallocate(self.len);
        }
        Buffer::new(self)
    }

    pub(crate) fn charge(&self) -> &Mutex<Charge> {
        &self.charge
    }

    fn allocator(&mut self) -> Allocator {
        self.charge.get_mut().allocator().clone()
    }

    fn capacity(&self) -> usize {
        match &self.block {
            Block::Heap(words) => 16 * words.len(),
            Block::Mapped(block) => block.len(),
        }
    }

    /// Whether the block has more to spare than `len` bytes, which it holds, may keep.
    fn is_too_roomy(&self, len: usize) -> bool {
        self.capacity() - len > len / 8 + BLOCK_UNIT
    }

    /// Growing into fresh pages costs more than filling them, so an upload of unknown length borrows the block
    /// that an earlier one left. Only a short start is worth copying for that.
    fn move_to_idle_block(&mut self, len: usize) -> bool {
        if !GROWING.contains(&len) || self.len == 0 {
            return false;
        }
        let allocator = self.allocator();
        let Some(mut block) = allocator.0.lend_block(4 * len) else { return false };
        let charge = allocator.counted(block.len()).into();
        block[..self.len].copy_from_slice(self);
        *self = Self { block: Block::Mapped(block), len: self.len, charge };
        true
    }

    #[allow(unsafe_code)]
    fn reallocate(&mut self, capacity: usize) -> Result<()> {
        // Moving page tables spares the copy, and the moment when both blocks are held.
        #[cfg(target_os = "linux")]
        if let (Block::Mapped(block), true) = (&mut self.block, capacity >= BLOCK_UNIT) {
            let capacity = Allocator::footprint(capacity);
            self.charge.get_mut().resize(capacity.max(block.len()))?;
            // SAFETY: the mapping is anonymous, so there is no file whose end it could pass.
            let moved = unsafe { block.remap(capacity, memmap2::RemapOptions::new().may_move(true)) };
            self.charge.get_mut().resize(block.len())?;
            return moved.map_err(|cause| refused(capacity, &cause));
        }
        let mut moved = self.allocator().take_block(capacity)?;
        let kept = self.len.min(capacity);
        moved[..kept].copy_from_slice(&self[..kept]);
        *self = moved;
        Ok(())
    }
}

impl Drop for BufferMut {
    fn drop(&mut self) {
        if let Block::Mapped(block) = std::mem::replace(&mut self.block, Block::Heap(Vec::new())) {
            self.charge.get_mut().recycle(block);
        }
    }
}

impl Deref for BufferMut {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.block {
            Block::Heap(words) => &bytemuck::cast_slice(words)[..self.len],
            Block::Mapped(block) => &block[..self.len],
        }
    }
}

impl DerefMut for BufferMut {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.block {
            Block::Heap(words) => &mut bytemuck::cast_slice_mut(words)[..self.len],
            Block::Mapped(block) => &mut block[..self.len],
        }
    }
}

impl fmt::Debug for BufferMut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{}>", ByteCount(self.len))
    }
}
