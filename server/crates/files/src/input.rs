//! The bytes that a parser reads.

use std::fmt::Debug;
use std::ops::Range;

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result, bail};

/// One version of a file, which can be read anywhere.
pub trait ReadAt: Debug + Send + Sync {
    /// The bytes in the file.
    fn size(&self) -> u64;

    /// The bytes of `range`, which lies inside the file.
    fn read(&self, range: Range<u64>, memory: &Memory, cancel: &Cancel) -> Result<BufferMut>;
}

/// A file, with the budget and the deadline of the request that reads it.
#[derive(Clone, Debug)]
pub struct Input {
    /// The file. A mount caches the small reads of a parser, so those need no buffer of their own.
    pub file: std::sync::Arc<dyn ReadAt>,
    /// What a parser must charge before it allocates by a size that the file gives.
    pub memory: Memory,
    /// What a parser's loops must check.
    pub cancel: Cancel,
}

impl Input {
    /// The `len` bytes at `offset`, which must lie inside the file.
    pub fn read(&self, offset: u64, len: u64) -> Result<BufferMut> {
        self.cancel.check()?;
        let size = self.file.size();
        match offset.checked_add(len) {
            Some(end) if end <= size => self.file.read(offset..end, &self.memory, &self.cancel),
            _ => bail!(
                InvalidArgument,
                "the file is damaged or cut short: it has {size} bytes, and refers to {len} at offset {offset}"
            ),
        }
    }
}
