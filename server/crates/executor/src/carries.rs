//! The running totals that scans carry from one part to the next.

use std::collections::VecDeque;

use arrayd_graph::{Node, Region};
use arrayd_memory::Memory;
use arrayd_tensor::{Result, Tensor};
use rustc_hash::FxHashMap;

/// What an entry counts for beyond its elements. It also bounds their number, and so the time of a search.
const ENTRY_BYTES: usize = 128;

/// For each scan by its node's id, rows of its totals, oldest first. Each has one position along the scanned axis.
#[derive(Default)]
pub(crate) struct Carries(FxHashMap<usize, VecDeque<(Region, Tensor)>>);

impl Carries {
    /// The latest totals before `region` along `axis` that cover its other axes, with their position.
    pub fn before(&self, node: &Node, region: &Region, axis: usize) -> Result<Option<(usize, Tensor)>> {
        let row = |held: &Region| region.with(axis, held.0[axis]);
        let earlier = self
            .0
            .get(&node.id())
            .into_iter()
            .flatten()
            .filter(|(held, _)| held.0[axis].start < region.0[axis].start);
        let Some((held, totals)) =
            earlier.filter(|(held, _)| held.covers(&row(held))).max_by_key(|(held, _)| held.0[axis].start)
        else {
            return Ok(None);
        };
        let layout = row(held).indices_in(held).over(totals.layout());
        Ok(Some((held.0[axis].start, Tensor::strided(totals.dtype(), layout, totals.buffer().clone())?)))
    }

    /// Drops the oldest totals of `node` until `bytes` more would fit in `room`.
    pub fn make_room(&mut self, node: &Node, bytes: usize, room: usize) {
        let rows = self.0.entry(node.id()).or_default();
        let size = |bytes: usize| Memory::footprint(bytes) + ENTRY_BYTES;
        let mut held =
            size(bytes) + rows.iter().map(|(_, totals)| size(totals.buffer().len())).sum::<usize>();
        while let Some((_, oldest)) = rows.pop_front_if(|_| held > room) {
            held -= size(oldest.buffer().len());
        }
    }

    pub fn insert(&mut self, node: &Node, row: Region, totals: Tensor) {
        self.0.entry(node.id()).or_default().push_back((row, totals));
    }

    /// Drops all totals of the node with this id.
    pub fn forget(&mut self, node: usize) {
        self.0.remove(&node);
    }
}
