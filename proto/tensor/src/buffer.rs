//! Aligned byte buffers that carry their own charge, so that it cannot be released early.

use std::fmt;
use std::ops::{Deref, DerefMut, Range};

use memmap2::MmapMut;

use crate::{Buffer, ByteCount, Charge, Memory, Result, error, poison};

/// Buffers from this size up are mapped in multiples of it, and pooled when freed.
const MAPPED: usize = 64 << 10;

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
    charge: Charge,
}

impl Memory {
    /// A buffer of `len` bytes. It may hold another request's old bytes, since clearing it would
    /// cost as much as most kernels do: the caller must write every byte that it passes on.
    pub fn alloc(&self, len: usize) -> Result<BufferMut> {
        let mut buffer = self.take_block(len)?;
        poison::fill(&mut buffer);
        Ok(buffer)
    }

    fn take_block(&self, len: usize) -> Result<BufferMut> {
        if len < MAPPED {
            let charge = self.charge(len)?;
            return Ok(BufferMut { block: Block::Heap(vec![0; len.div_ceil(16)]), len, charge });
        }
        let capacity = capacity_for(len);
        let (block, charge) = match self.reuse(capacity) {
            Some(pooled) => pooled,
            None => {
                let charge = self.charge(capacity)?;
                let block = MmapMut::map_anon(capacity).map_err(|cause| refused(len, &cause))?;
                // Only advice: a kernel without huge pages declines it, and all still works.
                #[cfg(target_os = "linux")]
                let _ = block.advise(memmap2::Advice::HugePage);
                (block, charge)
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

fn capacity_for(len: usize) -> usize {
    len.checked_next_multiple_of(MAPPED).unwrap_or(usize::MAX)
}

fn refused(len: usize, cause: &std::io::Error) -> crate::Error {
    error!(Unavailable, "the system refused {} of memory: {cause}", ByteCount(len))
}

impl BufferMut {
    /// Changes the length and keeps the bytes that remain; new bytes are as from
    /// [`Memory::alloc`]. Appending piece by piece takes linear time, and at most an eighth more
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
                && let Ok(copy) = self.charge.memory().copy(&self)
            {
                return Buffer::new(copy);
            }
            // Failing this, it keeps a block that is charged already.
            let _ = self.reallocate(self.len);
        }
        Buffer::new(self)
    }

    pub(crate) fn disown(&mut self) {
        self.charge.disown();
    }

    fn capacity(&self) -> usize {
        match &self.block {
            Block::Heap(words) => 16 * words.len(),
            Block::Mapped(block) => block.len(),
        }
    }

    /// Whether the block has more to spare than `len` bytes, which it holds, may keep.
    fn is_too_roomy(&self, len: usize) -> bool {
        self.capacity() - len > len / 8 + MAPPED
    }

    /// Growing into fresh pages costs more than filling them, so an upload of unknown length borrows the block
    /// that an earlier one left. Only a short start is worth copying for that.
    fn move_to_idle_block(&mut self, len: usize) -> bool {
        let memory = self.charge.memory();
        let idle = (GROWING.contains(&len) && self.len > 0).then(|| memory.reuse_roomy(4 * len)).flatten();
        let Some((mut block, charge)) = idle else { return false };
        block[..self.len].copy_from_slice(self);
        *self = Self { block: Block::Mapped(block), len: self.len, charge };
        true
    }

    #[allow(unsafe_code)]
    fn reallocate(&mut self, capacity: usize) -> Result<()> {
        // Moving page tables spares the copy, and the moment when both blocks are held.
        #[cfg(target_os = "linux")]
        if let (Block::Mapped(block), true) = (&mut self.block, capacity >= MAPPED) {
            let capacity = capacity_for(capacity);
            self.charge.resize(capacity.max(block.len()))?;
            // SAFETY: the mapping is anonymous, so there is no file whose end it could pass.
            let moved = unsafe { block.remap(capacity, memmap2::RemapOptions::new().may_move(true)) };
            self.charge.resize(block.len())?;
            return moved.map_err(|cause| refused(capacity, &cause));
        }
        let mut moved = self.charge.memory().take_block(capacity)?;
        let kept = self.len.min(capacity);
        moved[..kept].copy_from_slice(&self[..kept]);
        *self = moved;
        Ok(())
    }
}

impl Drop for BufferMut {
    fn drop(&mut self) {
        if let Block::Mapped(block) = std::mem::replace(&mut self.block, Block::Heap(Vec::new())) {
            self.charge.recycle(block);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_keeps_its_bytes_as_it_grows_and_shrinks() {
        let memory = Memory::new(8 << 20);
        let bytes: Vec<u8> = (0..3_000_000u32).map(|i| (i % 251) as u8).collect();
        let mut buffer = memory.alloc(0).unwrap();
        bytes.chunks(1000).try_for_each(|piece| buffer.extend_from_slice(piece)).unwrap();
        assert!(buffer[..] == bytes[..]);
        assert!(memory.used() <= bytes.len() + bytes.len() / 8 + MAPPED);
        buffer.resize(100).unwrap();
        assert_eq!(buffer[..], bytes[..100]);
        assert_eq!(memory.used(), 100);
    }

    #[test]
    fn fresh_pooled_and_added_bytes_are_poisoned() {
        let memory = Memory::new(8 << 20);
        let is_poisoned = |bytes: &[u8]| bytes.iter().all(|&byte| byte == poison::BYTE);
        // The second large buffer reuses the block that the first has cleared.
        for len in [100, 1 << 20, 1 << 20] {
            let mut buffer = memory.alloc(len).unwrap();
            assert!(is_poisoned(&buffer));
            buffer.fill(0);
            buffer.resize(len - 7).and_then(|()| buffer.resize(len)).unwrap();
            assert!(buffer[len - 8] == 0 && is_poisoned(&buffer[len - 7..]));
        }
    }

    #[test]
    fn a_growing_buffer_borrows_an_idle_block_and_keeps_only_what_it_needs() {
        let memory = Memory::new(1 << 30);
        let address = memory.alloc(32 << 20).unwrap().as_ptr();
        let mut buffer = memory.alloc(0).unwrap();
        (0..3).try_for_each(|piece| buffer.extend_from_slice(&vec![piece; 1 << 20])).unwrap();
        assert_eq!(buffer.as_ptr(), address);
        let frozen = buffer.freeze();
        assert!(frozen.iter().enumerate().all(|(at, &byte)| usize::from(byte) == at >> 20));
        assert_eq!(memory.used(), 3 << 20);
        assert_eq!(memory.alloc(32 << 20).unwrap().as_ptr(), address);
    }
}
