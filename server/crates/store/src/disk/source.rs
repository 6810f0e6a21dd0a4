//! Reads a durable array that is too large to hold, a chunk at a time.

use std::sync::Arc;

use arrayd_memory::{Charge, Memory};
use arrayd_source::{Grid, IoThreads, Source};
use arrayd_tensor::{Cancel, Result, Tensor, Tuple, bail, byte_size};
use parking_lot::Mutex;

use super::ArrayFile;
use super::reader::Reader;
use crate::chunks::ArrayChunks;

/// Verifying a chunk reads one more block on average, so smaller ones would cost nearly as much.
const CHUNK_BYTES: usize = 2 << 20;

/// One request's handle on a file, which stays on disk for as long as this lives.
#[derive(Debug)]
pub(crate) struct FileSource {
    file: Arc<ArrayFile>,
    grid: Grid,
    chunks: ArrayChunks,
    /// Opened for the first chunk that is not cached, so that loading and planning never block.
    reader: Mutex<Option<(Arc<Reader>, Charge)>>,
}

impl FileSource {
    pub fn new(file: Arc<ArrayFile>, chunks: ArrayChunks) -> Self {
        Self {
            grid: Grid::runs(file.dtype, &file.shape, CHUNK_BYTES),
            file,
            chunks,
            reader: Mutex::default(),
        }
    }

    fn reader(&self, memory: &Memory) -> Result<Arc<Reader>> {
        let mut opened = self.reader.lock();
        if let Some((reader, _)) = &*opened {
            return Ok(reader.clone());
        }
        let charge = memory.charge(self.retained_bytes(1))?;
        Ok(opened.insert((Arc::new(self.file.open(&self.chunks.name)?), charge)).0.clone())
    }

    /// How many elements come before the chunk at `index`.
    fn start(&self, index: &[usize]) -> Result<usize> {
        let Grid { shape, chunk, .. } = &self.grid;
        let mut axes = shape.iter().zip(chunk).zip(index);
        let start = axes.try_fold(0, |start, ((&len, &chunk), &at)| {
            (at < len.div_ceil(chunk)).then(|| start * len + at * chunk)
        });
        match start {
            Some(start) if index.len() == shape.len() => Ok(start),
            _ => bail!(Internal, "an array of shape {} has no chunk {}", Tuple(shape), Tuple(index)),
        }
    }
}

impl Source for FileSource {
    fn grid(&self) -> &Grid {
        &self.grid
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn threads(&self) -> Result<&IoThreads> {
        self.file.threads()
    }

    fn read_bytes(&self) -> usize {
        0
    }

    /// The footer, and the checksums and offsets that are parsed from it.
    fn retained_bytes(&self, _: usize) -> usize {
        2 * self.file.footer.len
    }

    fn expect(&self, _: usize, _: &Cancel) -> Result<()> {
        Ok(())
    }

    fn chunk(
        &self,
        index: &[usize],
        worth_caching: bool,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Tensor> {
        cancel.check()?;
        if let Some(chunk) = self.chunks.find(index).and_then(|(chunk, _)| self.chunks.reuse(chunk, memory)) {
            return Ok(chunk);
        }
        let dtype = self.grid.dtype;
        let start = self.start(index)?;
        let shape = self.grid.inside(index);
        let mut bytes = memory.alloc(byte_size(dtype, &shape)?)?;
        self.file.read(&self.chunks.name, &*self.reader(memory)?, start * dtype.size(), &mut bytes)?;
        self.chunks.count_read();
        let chunk = Tensor::dense(dtype, &shape, bytes.freeze())?;
        if worth_caching {
            self.chunks.insert(index, &chunk, None, memory);
        }
        Ok(chunk)
    }

    /// Each chunk was verified against its checksums as it was read.
    fn verify(&self, _: &Cancel) -> Result<()> {
        Ok(())
    }
}
