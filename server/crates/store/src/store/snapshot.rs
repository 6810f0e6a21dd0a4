//! Holds many arrays as they are at one instant, for a backup.

use std::sync::Arc;

use arrayd_memory::Memory;
use arrayd_source::{Io, Source};
use arrayd_tensor::{Cancel, Result, error};
use bytes::Bytes;

use super::Store;
use crate::block::chunk_index;
use crate::chunks::Chunks;
use crate::manifest::Manifest;
use crate::segmented::SegmentedSource;
use crate::{Labels, Metadata};

/// One version of a stored array, whose segments stay for as long as this lives.
#[derive(Debug)]
pub struct Snapshot {
    /// What it is.
    pub metadata: Metadata,
    /// Its labels as they were saved.
    pub labels: Option<Arc<Labels>>,
    manifest: Manifest,
    chunks: Arc<Chunks>,
    io: Io,
}

impl Store {
    /// The stored arrays under `prefix` that the caller may read, without temporary ones. This is not a use.
    pub fn snapshot(&self, prefix: &str) -> Vec<Snapshot> {
        let table = self.table();
        let arrays = table.visible_under(prefix, "", &self.caller).filter(|(_, entry)| entry.owner.is_none());
        arrays
            .map(|(name, entry)| Snapshot {
                metadata: entry.metadata(name),
                labels: entry.labels.clone(),
                manifest: entry.manifest.clone(),
                chunks: self.chunks.clone(),
                io: self.io.clone(),
            })
            .collect()
    }
}

impl Snapshot {
    /// Its elements in C order, a few MiB at a time. The iterator blocks.
    pub fn blocks(
        &self,
        memory: &Memory,
        cancel: &Cancel,
    ) -> impl Iterator<Item = Result<Bytes>> + Send + use<> {
        let chunks = self.chunks.of(&self.metadata.name, self.manifest.generation);
        let source = SegmentedSource::new(self.manifest.clone(), chunks, &self.io, memory);
        let (memory, cancel) = (memory.clone(), cancel.clone());
        (0..).map_while(move |number| {
            let chunk = source.chunk(&chunk_index(source.grid(), number)?, false, &memory, &cancel);
            Some(
                chunk.and_then(|x| {
                    x.dense_bytes().ok_or_else(|| error!(Internal, "a chunk is not in C order"))
                }),
            )
        })
    }
}
