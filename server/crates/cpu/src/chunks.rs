//! The chunks that a request has at hand or on their way.

use std::sync::{Arc, OnceLock, Weak};

use arrayd_graph::{Needs, Node, Region, Span};
use arrayd_kernels::copy;
use arrayd_memory::Memory;
use arrayd_source::Source;
use arrayd_tensor::{Cancel, Layout, Result, Shape, Tensor, error};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::stages::Worker;

/// One chunk, which the first thread to want it reads.
pub(crate) struct Chunk {
    source: Arc<dyn Source>,
    index: Shape,
    worth_keeping: bool,
    tensor: OnceLock<Result<Tensor>>,
}

impl Chunk {
    pub fn get(&self, memory: &Memory, cancel: &Cancel) -> Result<&Tensor> {
        let read = || self.source.chunk(&self.index, self.worth_keeping, memory, cancel);
        self.tensor.get_or_init(read).as_ref().map_err(Clone::clone)
    }

    /// Has it read by another thread, unless it is dropped before its turn.
    pub fn prefetch(self: &Arc<Self>, memory: &Memory, cancel: &Cancel) -> Result<()> {
        let (chunk, memory, cancel) = (Arc::downgrade(self), memory.clone(), cancel.clone());
        self.source.threads()?.spawn(move || {
            // Whoever needs it hears of a failure.
            chunk.upgrade().inspect(|chunk| drop(chunk.get(&memory, &cancel)));
        });
        Ok(())
    }

    /// The part of its array that it holds.
    pub fn region(&self) -> Region {
        let grid = self.source.grid();
        let axes = self.index.iter().zip(&grid.chunk).zip(grid.inside(&self.index));
        Region(axes.map(|((at, chunk), len)| (at * chunk..at * chunk + len).into()).collect())
    }

    pub fn bytes_at_hand(&self) -> usize {
        self.tensor.get().and_then(|tensor| tensor.as_ref().ok()).map_or(0, |tensor| tensor.buffer().len())
    }

    pub fn readers(&self) -> Result<usize> {
        Ok(self.source.threads()?.count())
    }
}

/// Chunks by their nodes' ids and their indices. Each lasts as long as some task holds it.
#[derive(Default)]
pub(crate) struct Chunks {
    table: Mutex<FxHashMap<(usize, Shape), Weak<Chunk>>>,
    /// Those that a tile wanted although its task had not, as when two of its slices are read as one.
    strays: Mutex<Vec<Arc<Chunk>>>,
}

impl Chunks {
    /// Holds each of the chunks. Returns them all, and those that nobody held before.
    pub fn hold(&self, needs: &Needs<'_>, worth_keeping: bool) -> Result<[Vec<Arc<Chunk>>; 2]> {
        let (mut all, mut new) = (Vec::new(), Vec::new());
        for (node, index) in needs.chunks() {
            let (chunk, is_new) = self.find(node, index, worth_keeping)?;
            new.extend(is_new.then(|| chunk.clone()));
            all.push(chunk);
        }
        Ok([all, new])
    }

    /// Lets go of all that no task holds.
    pub fn tidy(&self) {
        self.strays.lock().clear();
        self.table.lock().retain(|_, chunk| chunk.strong_count() > 0);
    }

    /// Forgets them all, with any failure to read one.
    pub fn clear(&self) {
        self.strays.lock().clear();
        self.table.lock().clear();
    }

    fn find(&self, node: &Node, index: Shape, worth_keeping: bool) -> Result<(Arc<Chunk>, bool)> {
        let (source, _) = node.chunked().ok_or_else(|| error!(Internal, "a node without chunks was read"))?;
        let mut table = self.table.lock();
        let slot = table.entry((node.id(), index.clone())).or_default();
        if let Some(chunk) = slot.upgrade() {
            return Ok((chunk, false));
        }
        let chunk = Arc::new(Chunk { source: source.clone(), index, worth_keeping, tensor: OnceLock::new() });
        *slot = Arc::downgrade(&chunk);
        Ok((chunk, true))
    }
}

impl Worker<'_> {
    /// Copies a region of an array in storage from its chunks.
    pub(crate) fn read(self, node: &Node, region: &Region, out: &mut [u8]) -> Result<()> {
        let (source, _) = node.chunked().ok_or_else(|| error!(Internal, "a node without chunks was read"))?;
        let (grid, output) = (source.grid(), Layout::dense(&region.shape()));
        for (index, part) in region.by_chunks(&grid.chunk) {
            let within = region.0.iter().zip(&part.0).zip(&grid.chunk);
            let within = within.map(|((span, part), chunk)| Span {
                start: span.at(part.start) % chunk,
                len: part.len,
                ..*span
            });
            let (chunk, is_stray) = self.chunks.find(node, index, false)?;
            if is_stray {
                self.chunks.strays.lock().push(chunk.clone());
            }
            let x = chunk.get(self.scratch.memory, self.cancel)?;
            let (from, to) = (Region(within.collect()).over(x.layout()), part.over(&output));
            copy::strided(self.level, self.stores, grid.dtype.size(), x.buffer(), &from, out, &to);
        }
        Ok(())
    }
}
