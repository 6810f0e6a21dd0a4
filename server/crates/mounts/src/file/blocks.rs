//! Gives parsers and readers the bytes of a file.

use std::collections::VecDeque;
use std::ops::Range;

use arrayd_files::ReadAt;
use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};
use parking_lot::Mutex;

use crate::storage::Pinned;

/// The bytes that are fetched for a small read, from a folder and from S3.
const LOCAL_BLOCK: u64 = 16 << 10;
const REMOTE_BLOCK: u64 = 64 << 10;

const MOST_BLOCKS: usize = 16;

impl ReadAt for Pinned {
    fn size(&self) -> u64 {
        self.token.size()
    }

    fn read(&self, range: Range<u64>, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        Pinned::read(self, range, memory, cancel)
    }
}

/// A file for a parser, whose many small reads are served from the last few blocks.
#[derive(Debug)]
pub struct Blocks {
    file: Pinned,
    /// Each block's start and bytes, the latest used at the back.
    held: Mutex<VecDeque<(u64, BufferMut)>>,
}

impl Blocks {
    /// The bytes of a block of this kind of storage.
    pub fn len(is_remote: bool) -> u64 {
        if is_remote { REMOTE_BLOCK } else { LOCAL_BLOCK }
    }

    /// `head` is the file's first bytes, if they have been read already.
    pub fn new(file: Pinned, head: Option<BufferMut>) -> Self {
        Self { file, held: Mutex::new(head.map(|head| (0, head)).into_iter().collect()) }
    }
}

impl ReadAt for Blocks {
    fn size(&self) -> u64 {
        self.file.size()
    }

    fn read(&self, range: Range<u64>, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        let (len, mut held) = (Self::len(self.file.storage.is_remote()), self.held.lock());
        let covers = |(start, bytes): &(u64, BufferMut)| {
            *start <= range.start && range.end <= start + bytes.len() as u64
        };
        let (start, bytes) = match held.iter().rposition(covers).and_then(|at| held.remove(at)) {
            Some(block) => block,
            None if range.is_empty() || range.end - range.start > len => {
                return self.file.read(range, memory, cancel);
            }
            None => {
                let (start, end) =
                    (range.start / len * len, range.end.next_multiple_of(len).min(self.size()));
                if held.len() == MOST_BLOCKS {
                    held.pop_front();
                }
                (start, self.file.read(start..end, memory, cancel)?)
            }
        };
        let wanted = memory.copy(&bytes[(range.start - start) as usize..(range.end - start) as usize]);
        held.push_back((start, bytes));
        wanted
    }
}
