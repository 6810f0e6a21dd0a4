//! The chunks that an out-of-core step holds or is reading.

use std::sync::{Arc, Weak};

use arrayd_graph::Value;
use arrayd_memory::Memory;
use arrayd_schedule::ChunkSet;
use arrayd_source::Source;
use arrayd_tensor::{Cancel, Result, Shape, Tensor, error};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rustc_hash::FxHashMap;

/// One chunk, which the first thread to want it reads.
pub(crate) struct Chunk {
    pub node: Value,
    pub index: Shape,
    read: Arc<Read>,
}

/// What a chunk shares with the I/O thread that reads it.
struct Read {
    source: Arc<dyn Source>,
    index: Shape,
    worth_caching: bool,
    tensor: Mutex<Option<Result<Tensor>>>,
}

impl Read {
    /// Reads the chunk, unless another thread has or is doing so.
    fn finish(&self, memory: &Memory, cancel: &Cancel) -> MappedMutexGuard<'_, Result<Tensor>> {
        let read = || self.source.chunk(&self.index, self.worth_caching, memory, cancel);
        MutexGuard::map(self.tensor.lock(), |tensor| tensor.get_or_insert_with(read))
    }
}

impl Chunk {
    /// Its elements. This waits if another thread is reading them.
    pub fn get(&self, memory: &Memory, cancel: &Cancel) -> Result<Tensor> {
        self.read.finish(memory, cancel).clone()
    }

    /// Has an I/O thread read it, unless it is dropped before its turn.
    pub fn read_ahead(&self, memory: &Memory, cancel: &Cancel) -> Result<()> {
        if self.read.source.is_immediate() {
            return Ok(());
        }
        let (read, memory, cancel) = (Arc::downgrade(&self.read), memory.clone(), cancel.clone());
        // A failure is reported to whoever needs the chunk.
        self.read
            .source
            .threads()?
            .spawn(move || read.upgrade().iter().for_each(|read| drop(read.finish(&memory, &cancel))));
        Ok(())
    }
}

impl Drop for Chunk {
    /// Frees the elements now, as the schedule expects, even if the I/O thread has been slow to let go.
    fn drop(&mut self) {
        if let Some(mut tensor) = self.read.tensor.try_lock() {
            *tensor = Some(Err(error!(Internal, "a chunk was read after its last task")));
        }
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
            let read = Arc::new(Read { source, index: index.clone(), worth_caching, tensor: None.into() });
            let chunk = Arc::new(Chunk { node: node.clone(), index, read });
            *slot = Arc::downgrade(&chunk);
            new.push(chunk.clone());
            all.push(chunk);
        }
        Ok([all, new])
    }
}
