//! How a value is cut for the files that are to hold it.

use arrayd_memory::Memory;
use arrayd_source::Grid;
use arrayd_tensor::Shape;

/// The copies of a new array's chunk that its writer holds: padded to its full shape, and compressed.
const CHUNK_COPIES: usize = 2;

/// The pieces of a saved value, each of which goes to one chunk or shard.
///
/// Rows that are appended first fill the array's last chunks. With chunks of 100 rows and 230 rows stored, 200 more are
/// cut into 70, 100 and 30.
#[derive(Clone, Debug)]
pub struct Pieces {
    /// The value, with `skipped` rows before it, in whole chunks.
    pub(super) grid: Grid,
    pub(super) skipped: usize,
    pub(super) write_bytes: usize,
}

impl Pieces {
    /// Those of a new array.
    pub fn of_new(grid: &Grid) -> Self {
        let chunk = grid.chunk_bytes();
        let write_bytes = Memory::footprint(chunk.saturating_add(chunk / 128)).saturating_mul(CHUNK_COPIES);
        Self { grid: grid.clone(), skipped: 0, write_bytes }
    }

    /// The shape of the largest piece.
    pub fn chunk(&self) -> &[usize] {
        &self.grid.chunk
    }

    /// How many rows the first pieces lack, because their chunks have those already.
    pub fn skipped(&self) -> usize {
        self.skipped
    }

    /// The number of pieces along `axis`.
    pub fn count(&self, axis: usize) -> usize {
        if axis == 0 && self.rows() == 0 { 0 } else { self.grid.count(axis) }
    }

    /// The length of the value's first axis, which it must have.
    pub(super) fn rows(&self) -> usize {
        self.grid.shape[0] - self.skipped
    }

    /// Where the piece at `index` starts in the value.
    pub fn corner(&self, index: &[usize]) -> Shape {
        let mut corner = self.grid.corner(index);
        corner.iter_mut().take(1).for_each(|row| *row = row.saturating_sub(self.skipped));
        corner
    }

    /// The shape of the piece at `index`.
    pub fn inside(&self, index: &[usize]) -> Shape {
        let mut shape = self.grid.inside(index);
        shape.iter_mut().take(1).for_each(|rows| *rows -= self.kept(index));
        shape
    }

    /// The most that writing one piece charges.
    pub fn write_bytes(&self) -> usize {
        self.write_bytes
    }

    /// How many rows the file of the piece at `index` has already.
    pub(super) fn kept(&self, index: &[usize]) -> usize {
        if index.first() == Some(&0) { self.skipped } else { 0 }
    }
}
