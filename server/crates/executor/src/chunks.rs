//! The chunks that an out-of-core step holds or is reading.

use std::sync::{Arc, OnceLock, Weak};

use arrayd_graph::Value;
use arrayd_memory::Memory;
use arrayd_schedule::ChunkSet;
use arrayd_source::Source;
use arrayd_tensor::{Cancel, Result, Shape, Tensor, error};
use rustc_hash::FxHashMap;

/// One chunk, which the first thread to want it reads.
pub(crate) struct Chunk {
    pub node: Value,
    pub index: Shape,
    source: Arc<dyn Source>,
    worth_caching: bool,
    tensor: OnceLock<Result<Tensor>>,
}

impl Chunk {
    /// Its elements. This waits if another thread is reading them.
    pub fn get(&self, memory: &Memory, cancel: &Cancel) -> Result<&Tensor> {
        let read = || self.source.chunk(&self.index, self.worth_caching, memory, cancel);
        self.tensor.get_or_init(read).as_ref().map_err(Clone::clone)
    }

    /// Has an I/O thread read it, unless it is dropped before its turn.
    pub fn read_ahead(self: &Arc<Self>, memory: &Memory, cancel: &Cancel) -> Result<()> {
        let (chunk, memory, cancel) = (Arc::downgrade(self), memory.clone(), cancel.clone());
        // A failure is reported to whoever needs the chunk.
        self.source
            .threads()?
            .spawn(move || _ = chunk.upgrade().map(|chunk| chunk.get(&memory, &cancel).is_ok()));
        Ok(())
    }
}

/// Chunks by their nodes' ids and their indices. Each lasts as long as some task holds it.
#[derive(Default)]
pub(crate) struct Chunks(FxHashMap<(usize, Shape), Weak<Chunk>>);

impl Chunks {
    /// Holds each chunk of `set`. Returns them all, and those that no task held before.
    pub fn hold(&mut self, set: &ChunkSet, worth_caching: bool) -> Result<[Vec<Arc<Chunk>>; 2]> {
        self.0.retain(|_, chunk| chunk.strong_count() > 0);
        let (mut all, mut new) = (Vec::new(), Vec::new());
        for (node, index) in set.chunks() {
            let slot = self.0.entry((node.id(), index.clone())).or_default();
            if let Some(chunk) = slot.upgrade() {
                all.push(chunk);
                continue;
            }
            let source =
                node.chunked().ok_or_else(|| error!(Internal, "a node without chunks was read"))?.0.clone();
            let chunk =
                Arc::new(Chunk { node: node.clone(), index, source, worth_caching, tensor: OnceLock::new() });
            *slot = Arc::downgrade(&chunk);
            new.push(chunk.clone());
            all.push(chunk);
        }
        Ok([all, new])
    }
}
