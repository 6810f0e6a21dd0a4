//! Computes the slabs of a streamed result in turn.

use std::sync::Arc;

use arrayd_graph::{Region, Value};
use arrayd_schedule::{Buffers, ChunkSet, Limits, Slab};
use arrayd_tensor::{Result, Tensor};

use crate::chunks::{Chunk, Chunks};
use crate::runner::Runner;

/// The slabs that have yet to be computed.
pub(crate) struct Slabs {
    node: Value,
    next: Option<Region>,
    later: Box<dyn Iterator<Item = Region> + Send + Sync>,
    limits: Limits,
    /// The most bytes of chunks that are held from one slab to the next.
    most_held: usize,
    chunks: Chunks,
    /// The chunks of the next slab, once they have been asked for.
    held: Option<(ChunkSet, Vec<Arc<Chunk>>)>,
}

impl Slabs {
    pub fn new(node: &Value, slab: &Slab, most_held: usize, limits: Limits) -> Self {
        let mut later = slab.regions(node);
        let (node, next) = (node.clone(), later.next());
        Self { node, next, later, limits, most_held, chunks: Chunks::default(), held: None }
    }

    pub fn is_done(&self) -> bool {
        self.next.is_none()
    }

    /// The region and the elements of the next slab, if there is one.
    pub fn next(&mut self, runner: Runner<'_>, buffers: &Buffers<'_>) -> Result<Option<(Region, Tensor)>> {
        if self.held.is_none() {
            self.hold(runner, buffers)?;
        }
        let Some(region) = std::mem::replace(&mut self.next, self.later.next()) else { return Ok(None) };
        let Some((set, chunks)) = &self.held else {
            return runner.part(&self.node, &region, self.limits, buffers).map(|slab| Some((region, slab)));
        };
        let memory = self.limits.memory.saturating_sub(self.most_held);
        let limits = Limits { memory, chunks_are_read: true, ..self.limits };
        let slab = runner.part(&self.node, &region, limits, &runner.with_chunks(chunks, buffers)?)?;
        set.sources().try_for_each(|(source, _)| source.verify(&runner.env.cancel))?;
        // The chunks of the next slab are read while this one is handed over.
        self.hold(runner, buffers)?;
        Ok(Some((region, slab)))
    }

    /// Has the chunks of the next slab read if they fit, and lets go of all others.
    fn hold(&mut self, runner: Runner<'_>, buffers: &Buffers<'_>) -> Result<()> {
        let earlier = self.held.take();
        let Some(region) = self.next.as_ref().filter(|_| self.most_held > 0) else { return Ok(()) };
        let set = ChunkSet::of(runner.context().planner(buffers).plan(&self.node, region)?.reads());
        if set.bytes() > self.most_held {
            return Ok(());
        }
        let [all, new] = self.chunks.hold(&set, runner.is_worth_caching(&set))?;
        drop(earlier);
        for (array, _) in set.arrays() {
            let count = new.iter().filter(|chunk| chunk.node.id() == array.id()).count();
            array.chunked().map_or(Ok(()), |(source, _)| source.expect(count, &runner.env.cancel))?;
        }
        new.iter().try_for_each(|chunk| chunk.read_ahead(&runner.env.memory, &runner.env.cancel))?;
        self.held = Some((set, all));
        Ok(())
    }
}
