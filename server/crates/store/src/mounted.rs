//! Reads mounted arrays through the cache.

use arrayd_memory::Memory;
use arrayd_mounts::{Fetched, Mounted};
use arrayd_source::{Grid, Io, IoThreads, Scaling, Source};
use arrayd_tensor::{Cancel, Result, Tensor, bail};

use crate::chunks::ArrayChunks;

/// A mounted array, whose cached chunks are used only while their files have the same version tokens.
#[derive(Debug)]
pub(crate) struct MountedSource {
    pub array: Mounted,
    pub chunks: ArrayChunks,
    pub io: Io,
}

impl Source for MountedSource {
    fn grid(&self) -> &Grid {
        &self.array.header().grid
    }

    fn is_remote(&self) -> bool {
        self.array.is_remote()
    }

    fn threads(&self) -> Result<&IoThreads> {
        self.io.threads(self.is_remote())
    }

    fn read_bytes(&self) -> usize {
        self.array.read_bytes()
    }

    fn retained_bytes(&self, chunks: usize) -> usize {
        self.array.retained_bytes(chunks)
    }

    fn scaling(&self) -> Scaling {
        self.array.scaling()
    }

    fn expect(&self, chunks: usize, cancel: &Cancel) -> Result<()> {
        self.array.expect(chunks, cancel)
    }

    fn chunk(
        &self,
        index: &[usize],
        worth_caching: bool,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Tensor> {
        memory.faults().check_read()?;
        let (cached, token) = self.chunks.find(index).unzip();
        let mut fetched = self.array.chunk(index, token.flatten().as_ref(), memory, cancel)?;
        if let (Fetched::Unchanged, Some(cached)) = (&fetched, cached) {
            match self.chunks.reuse(cached, memory) {
                Some(chunk) => return Ok(chunk),
                None => fetched = self.array.chunk(index, None, memory, cancel)?,
            }
        }
        let Fetched::Fresh(chunk, token) = fetched else {
            bail!(Internal, "a chunk that was never read counts as unchanged")
        };
        self.chunks.count_read();
        if worth_caching && token.is_some() {
            self.chunks.insert(index, &chunk, token, memory);
        }
        Ok(chunk)
    }

    fn verify(&self, cancel: &Cancel) -> Result<()> {
        self.array.verify(cancel)
    }
}
