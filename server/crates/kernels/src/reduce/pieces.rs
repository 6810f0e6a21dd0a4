//! Reduces one run that arrives in pieces, to the same bits as if it had come whole.

use bytemuck::cast_slice_mut;

use super::orders::{LANES, LEAF, LONGEST_RUN};
use super::{Loops, Rows, Terms};
use crate::Level;

/// The fewest elements in a piece that is not the last of its run.
pub const SHORTEST_PIECE: usize = 4 * LEAF;

/// The most partial totals that a run keeps.
const PARTIALS: usize = LONGEST_RUN / SHORTEST_PIECE;

const _: () = assert!(LANES <= PARTIALS);

/// The total of a run so far.
///
/// All the pieces but the last have one length, a power of two and at least [`SHORTEST_PIECE`]. Each is then a
/// whole subtree of a pairwise sum, and a whole number of groups of lanes.
pub struct RunTotal<'a> {
    level: Level,
    loops: &'a Loops,
    /// The bytes of a total.
    width: usize,
    /// Holds `count` totals: one for each piece so far, or else one for each lane.
    partials: [u128; PARTIALS],
    count: usize,
}

impl<'a> RunTotal<'a> {
    /// Begins a run whose total has `width` bytes.
    pub fn new(level: Level, loops: &'a Loops, width: usize) -> Self {
        Self { level, loops, width, partials: [0; _], count: 0 }
    }

    /// Takes in the next piece, which has `len` elements. Only a later piece than the first can be short.
    pub fn add(&mut self, piece: Terms<'_>, len: usize) {
        let Some(lanes) = self.loops.lanes else {
            // Only integers have runs this long, and their order is free.
            if self.count == PARTIALS {
                self.merge();
            }
            let total = &mut cast_slice_mut(&mut self.partials)[self.count * self.width..][..self.width];
            (self.loops.runs)(self.level, piece, len, total);
            self.count += 1;
            return;
        };
        // Lanes are the columns of a matrix whose rows are the groups of `lanes` neighbours.
        let groups = len / lanes;
        if groups > 0 {
            let rows = Rows { start: 0, stride: lanes as isize, count: groups, resumes: self.count > 0 };
            self.count = lanes;
            self.add_rows(piece, rows);
        }
        // What is left at the end of the run joins the total of the lanes, an element at a time.
        if groups * lanes < len {
            self.merge();
            self.add_rows(
                piece,
                Rows { start: groups * lanes, stride: 1, count: len % lanes, resumes: true },
            );
        }
    }

    /// Writes the total to `out`, and begins another run.
    pub fn finish(&mut self, out: &mut [u8]) {
        self.merge();
        out.copy_from_slice(&cast_slice_mut(&mut self.partials)[..self.width]);
        self.count = 0;
    }

    fn add_rows(&mut self, piece: Terms<'_>, rows: Rows) {
        let totals = &mut cast_slice_mut(&mut self.partials)[..self.count * self.width];
        (self.loops.rows)(self.level, piece, rows, totals);
    }

    /// Combines the partial totals into one.
    fn merge(&mut self) {
        (self.loops.tree)(&mut cast_slice_mut(&mut self.partials)[..self.count * self.width]);
        self.count = 1;
    }
}
