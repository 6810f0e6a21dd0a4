//! Keeps an array in memory in few segments, by steps that are short enough to take under the table's lock.

use arrayd_memory::Memory;
use arrayd_source::Grid;

use crate::block::{Block, chunk_index, reach};
use crate::manifest::{Manifest, Patch};
use crate::segment::Segment;

/// An array of up to this many bytes is copied into one buffer at each change, so that it is read as any other is.
const MOST_COPIED: usize = 64 << 10;

/// About the most bytes that one step copies.
const STEP_BYTES: usize = 1 << 20;

/// What finding its place costs a patch, as bytes.
const LEAST_COST: usize = 4 << 10;

impl Manifest {
    /// Takes one step, and says whether another would get further. The elements stay as they are. `generation` must
    /// be new.
    pub fn fold(&mut self, generation: u64, memory: &Memory) -> bool {
        if self.is_durable || self.segment_count() <= 1 {
            return false;
        }
        if self.bytes() <= MOST_COPIED {
            self.join(generation, memory);
        }
        let (mut spent, mut done, mut is_blocked) = (0, 0, false);
        while spent < STEP_BYTES
            && !is_blocked
            && let Some(patch) = self.patches.get(done).cloned()
        {
            let grid = Grid::runs(self.dtype, &patch.shape(), STEP_BYTES);
            let Some(index) = chunk_index(&grid, self.folded_blocks) else {
                (done, self.folded_blocks) = (done + 1, 0);
                continue;
            };
            is_blocked = self.copy_down(&patch, &Block::of(&grid, &index)).is_none();
            self.folded_blocks += usize::from(!is_blocked);
            spent += grid.chunk_bytes().max(LEAST_COST);
        }
        if done > 0 {
            self.drop_patches(done);
        }
        !is_blocked && !self.patches.is_empty()
    }

    /// Copies the runs into one, if they are resident and there is room.
    fn join(&mut self, generation: u64, memory: &Memory) -> Option<()> {
        let mut out = (self.runs.len() > 1).then(|| memory.alloc(self.bytes()).ok())??;
        for run in &self.runs {
            out[run.bytes()].copy_from_slice(resident(&run.segment)?);
        }
        let mut joined = self.emptied(generation);
        joined.push_run(Segment::Memory(out.freeze()));
        self.patches.iter().for_each(|patch| joined.push_patch(patch.clone()));
        *self = joined;
        Some(())
    }

    /// Writes this `part` of the oldest patch into the runs below it, unless someone else can see one of those. The
    /// patch hides the change, so it may stop anywhere.
    fn copy_down(&mut self, patch: &Patch, part: &Block) -> Option<()> {
        let width = self.dtype.size();
        let values = &resident(&patch.segment)?[part.elements(&patch.shape()).start * width..];
        let region = part.within(&patch.spans);
        let elements = reach(&self.shape, &region);
        for number in self.runs_in(elements.start * width..elements.end * width) {
            let rows = self.rows(self.runs[number].bytes());
            let Some(overlap) = rows.overlap(&region) else { continue };
            let Segment::Memory(buffer) = &mut self.runs.get_mut(number)?.segment else { return None };
            let values = &values[overlap.elements.start * width..overlap.elements.end * width];
            rows.write(&overlap, values, buffer.get_mut()?);
        }
        Some(())
    }
}

fn resident(segment: &Segment) -> Option<&[u8]> {
    if let Segment::Memory(buffer) = segment { buffer.resident() } else { None }
}
