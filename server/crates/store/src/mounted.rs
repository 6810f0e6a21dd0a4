//! Reads mounted arrays through the cache.

use arrayd_mounts::{Fetched, Mounted};
use arrayd_tensor::{Cancel, Grid, Memory, Result, Source, Tensor, bail};

use crate::chunks::ArrayChunks;

/// A mounted array, whose cached chunks count only while their stamps hold.
#[derive(Debug)]
pub(crate) struct MountedSource {
    pub array: Mounted,
    pub chunks: ArrayChunks,
}

impl Source for MountedSource {
    fn grid(&self) -> &Grid {
        &self.array.description().grid
    }

    fn is_remote(&self) -> bool {
        self.array.is_remote()
    }

    fn check_packing(&self) -> Result<()> {
        self.array.check_packing()
    }

    fn expect(&self, chunks: usize, cancel: &Cancel) -> Result<()> {
        self.array.expect(chunks, cancel)
    }

    fn chunk(
        &self,
        index: &[usize],
        worth_keeping: bool,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Tensor> {
        let (cached, stamp) = self.chunks.find(index).unzip();
        match (self.array.chunk(index, stamp.flatten().as_ref(), memory, cancel)?, cached) {
            (Fetched::Unchanged, Some(chunk)) => Ok(self.chunks.reuse(chunk)),
            (Fetched::Unchanged, None) => bail!(Internal, "a chunk that was never read counts as unchanged"),
            (Fetched::Fresh(mut chunk, stamp), _) => {
                self.chunks.count_read();
                if worth_keeping && stamp.is_some() {
                    self.chunks.keep(index, &mut chunk, stamp);
                }
                Ok(chunk)
            }
        }
    }

    fn verify(&self, cancel: &Cancel) -> Result<()> {
        self.array.verify(cancel)
    }
}
