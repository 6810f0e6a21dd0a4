//! Finds decoded chunks in the cache again, and counts what that saves.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrayd_memory::Memory;
use arrayd_mounts::VersionToken;
use arrayd_tensor::{DType, Layout, Shape, Tensor, WeakBuffer};
use parking_lot::Mutex;

use crate::cache::Cache;

/// An index of up to this many entries is not searched for those whose buffers have gone.
const FEW: usize = 64;

/// How often requests have needed a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkCounts {
    /// The times that it was read from storage.
    pub read: u64,
    /// The times that the cache had it.
    pub reused: u64,
}

/// An index of the cached chunks of all arrays. It holds weak handles, so the cache alone decides what stays.
#[derive(Debug)]
pub(crate) struct Chunks {
    pub cache: Arc<Cache>,
    index: Mutex<Index>,
    read: AtomicU64,
    reused: AtomicU64,
}

#[derive(Debug, Default)]
struct Index {
    entries: HashMap<Key, Cached>,
    /// How many entries the last pruning left. The next is due at twice that, so pruning takes amortised constant time.
    alive: usize,
}

/// An array's name and version, and the index of a chunk.
type Key = (Arc<str>, u64, Shape);

#[derive(Debug)]
struct Cached {
    dtype: DType,
    layout: Layout,
    buffer: WeakBuffer,
    token: Option<VersionToken>,
}

impl Chunks {
    pub fn new(cache: Arc<Cache>) -> Arc<Self> {
        let (index, read, reused) = Default::default();
        Arc::new(Self { cache, index, read, reused })
    }

    /// The chunks of one version of an array.
    pub fn of(self: &Arc<Self>, name: &str, version: u64) -> ArrayChunks {
        ArrayChunks { all: self.clone(), name: name.into(), version }
    }

    pub fn counts(&self) -> ChunkCounts {
        ChunkCounts { read: self.read.load(Relaxed), reused: self.reused.load(Relaxed) }
    }
}

/// The chunks of one version of an array.
pub(crate) struct ArrayChunks {
    all: Arc<Chunks>,
    pub name: Arc<str>,
    version: u64,
}

impl std::fmt::Debug for ArrayChunks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} at version {}", self.name, self.version)
    }
}

impl ArrayChunks {
    /// The chunk, if it is cached, and the version token that its source had.
    pub fn find(&self, index: &[usize]) -> Option<(Tensor, Option<VersionToken>)> {
        let known = self.all.index.lock();
        let Cached { dtype, layout, buffer, token } = known.entries.get(&self.key(index))?;
        Some((Tensor::strided(*dtype, layout.clone(), buffer.upgrade()?).ok()?, token.clone()))
    }

    /// Lends a chunk that was found to `reader`, unless there is no room to charge for it.
    pub fn reuse(&self, chunk: Tensor, reader: &Memory) -> Option<Tensor> {
        self.all.cache.lend_chunk(chunk.buffer(), reader).then(|| {
            self.all.reused.fetch_add(1, Relaxed);
            chunk
        })
    }

    /// Notes that a chunk came from storage.
    pub fn count_read(&self) {
        self.all.read.fetch_add(1, Relaxed);
    }

    /// Caches a chunk that `reader` has just read.
    pub fn insert(&self, index: &[usize], chunk: &Tensor, token: Option<VersionToken>, reader: &Memory) {
        if !self.all.cache.lend_chunk(chunk.buffer(), reader) {
            return;
        }
        let (dtype, layout, buffer) = (chunk.dtype(), chunk.layout().clone(), chunk.buffer().downgrade());
        let mut known = self.all.index.lock();
        if known.entries.len() >= FEW.max(2 * known.alive) {
            known.entries.retain(|_, cached| cached.buffer.is_alive());
            known.alive = known.entries.len();
            let room = 2 * known.alive;
            known.entries.shrink_to(room);
        }
        let replaced = known.entries.insert(self.key(index), Cached { dtype, layout, buffer, token });
        drop(known);
        if let Some(stale) = replaced.and_then(|cached| cached.buffer.upgrade()) {
            self.all.cache.forget(&stale);
        }
    }

    fn key(&self, index: &[usize]) -> Key {
        (self.name.clone(), self.version, index.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn insert(chunks: &ArrayChunks, index: usize, bytes: usize, memory: &Memory) {
        let chunk = Tensor::dense(DType::UInt8, &[bytes], memory.alloc(bytes).unwrap().freeze()).unwrap();
        chunks.insert(&[index], &chunk, None, memory);
    }

    #[test]
    fn a_request_may_leave_more_chunks_in_the_cache_than_memory_holds() {
        let memory = Memory::new(4 * MIB);
        let (all, request) = (Chunks::new(Cache::within(&memory)), memory.for_request(0));
        let chunks = all.of("a", 1);
        (0..10).for_each(|index| insert(&chunks, index, MIB, &request));
        assert_eq!((request.held(), memory.used()), (0, 0));
        let found: Vec<_> = (0..10).filter(|&index| chunks.find(&[index]).is_some()).collect();
        assert_eq!(found, [6, 7, 8, 9]);
        assert!(all.of("a", 2).find(&[9]).is_none() && all.of("b", 1).find(&[9]).is_none());
    }

    #[test]
    fn tiny_chunks_fill_neither_the_heap_nor_the_index_and_spare_large_ones() {
        let memory = Memory::new(16 * MIB);
        let chunks = Chunks::new(Cache::within(&memory)).of("a", 1);
        insert(&chunks, 0, MIB, &memory);
        (1..10_000).for_each(|index| insert(&chunks, index, 8, &memory));
        assert!(chunks.all.index.lock().entries.len() < 600);
        assert!(chunks.find(&[0]).is_some() && chunks.find(&[9999]).is_some() && chunks.find(&[1]).is_none());
    }
}
