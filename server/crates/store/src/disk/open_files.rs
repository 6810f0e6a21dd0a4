//! Keeps open the few files of an array that a request has read last.

use std::collections::VecDeque;
use std::sync::Arc;

use arrayd_memory::{Charge, Memory};
use arrayd_tensor::Result;
use parking_lot::Mutex;

use super::ArrayFile;
use super::reader::Reader;

/// Chunks are read in order, so a file that has been passed is seldom needed again.
const MOST_OPEN: usize = 4;

/// A file is opened for its first chunk that is not cached, so that loading and planning never block.
#[derive(Debug, Default)]
pub(crate) struct OpenFiles(Mutex<VecDeque<(u64, Arc<Reader>, Charge)>>);

impl OpenFiles {
    /// The most that is charged for `files` whose footers have up to `footer_len` bytes: each one's footer, and the
    /// checksums and offsets that are parsed from it.
    pub fn bytes(files: usize, footer_len: usize) -> usize {
        files.min(MOST_OPEN) * 2 * footer_len
    }

    /// Fills `out` with the elements of `file`, which belongs to the array `name`, from byte `start` on.
    pub fn read(
        &self,
        name: &str,
        file: &ArrayFile,
        start: usize,
        out: &mut [u8],
        memory: &Memory,
    ) -> Result<()> {
        file.read(name, &*self.reader(name, file, memory)?, start, out)
    }

    fn reader(&self, name: &str, file: &ArrayFile, memory: &Memory) -> Result<Arc<Reader>> {
        let mut open = self.0.lock();
        if let Some((_, reader, _)) = open.iter().find(|(id, ..)| *id == file.id) {
            return Ok(reader.clone());
        }
        open.truncate(MOST_OPEN - 1);
        let charge = memory.charge(Self::bytes(1, file.footer_len()))?;
        let reader = Arc::new(file.open(name)?);
        open.push_front((file.id, reader.clone(), charge));
        Ok(reader)
    }
}
