//! Reduces the result of a program while it is computed, so that it is never stored as a whole.
//!
//! The program fills a small buffer with one *piece* of its result after another, and the reduction's loops take
//! each piece from there. Elements combine in the same order as if the result had been stored, so the bits are the
//! same. If the program ends in an expression that the reduction has [compound loops](arrayd_kernels::reduce::Compound)
//! for, those apply that expression, and only what comes before it goes through the buffer.

use arrayd_graph::Order;
use arrayd_kernels::prefetch::LINE;
use arrayd_kernels::reduce::{Loops, Rows, RunTotal, SHORTEST_PIECE, Terms};
use arrayd_schedule::{Instruction, Slot};
use arrayd_tensor::{Layout, Result};

use super::blocks::{Blocks, line_aligned};
use super::formula::Formula;
use super::patterns::{Match, Matcher};
use crate::operand::OperandShape;
use crate::reduce::{self, Reduction};
use crate::worker::{Input, Worker};

/// The size of the buffer. It shares the L1 cache with the registers, and holds a power of two of any elements.
const PIECE_BYTES: usize = 8192;

/// A product of floats takes a whole line as one run, so cancellation is checked after this many of its elements.
const LONG_RUN: usize = 1 << 18;

const _: () = assert!(PIECE_BYTES / size_of::<[f64; 2]>() >= SHORTEST_PIECE);

/// A program and the reduction of its result, compiled together. Like a [`Formula`], it serves any tile of its shape.
pub(crate) struct FusedReduction {
    reduction: Reduction,
    loops: Loops,
    elements: Elements,
    /// The operand that is the constant of compound loops.
    constant: Option<usize>,
    /// The bytes of an element that the loops read, and of a total that they write.
    element_width: usize,
    total_width: usize,
}

/// Where the elements that the loops read come from.
#[allow(clippy::large_enum_variant, reason = "a box would cost each small request an allocation")]
enum Elements {
    /// The loops do all of the program, and read this operand in place. The layout has the reduction's shape.
    Operand { index: usize, layout: Layout },
    /// A formula computes them, as `size` elements in all: matrices of `len` rows, which are reduced, and `columns`.
    Computed { formula: Formula, size: usize, len: usize, columns: usize },
}

impl FusedReduction {
    /// Whether a reduction can be fused with the map that has these `operands`, given the layout in which it reads
    /// the map's result. It must read all of it, in the order in which it is computed.
    pub fn can_fuse(operands: &[OperandShape<'_>], reduced: &Layout) -> bool {
        reduced.is_dense() && reduced.size() == operands[0].layout.size()
    }

    /// Compiles a program and a reduction that [can be fused](Self::can_fuse).
    pub fn compile(
        program: &[Instruction],
        operands: &[OperandShape<'_>],
        reduced: &Layout,
        reduction: Reduction,
    ) -> Result<Self> {
        let matcher = Matcher::new(program, operands);
        let root = program.len() - 1;
        let total = matcher.dtype(Slot::Result(root));
        let computed = |last: usize| -> Result<Elements> {
            Ok(Elements::Computed {
                formula: Formula::compile(&program[..=last], operands)?,
                size: reduced.size(),
                len: reduced.shape[reduction.axis],
                columns: reduced.shape[reduction.axis + 1..].iter().product(),
            })
        };
        for compound in reduce::compounds(reduction.reducer) {
            let Some(Match { leaves, dtype: element, is_shared: false }) =
                matcher.find(&compound.pattern, root)
            else {
                continue;
            };
            let (Some(loops), Some(array)) = ((compound.loops)(element, total), leaves.arrays[0]) else {
                continue;
            };
            let elements = match array {
                Slot::Result(last) => computed(last)?,
                Slot::Operand(index) => match reshaped(operands[index].layout, &reduced.shape) {
                    Some(layout) if reduction.reads_in_place(&layout) => Elements::Operand { index, layout },
                    _ => continue,
                },
            };
            let (element_width, total_width) = (element.size(), total.size());
            return Ok(Self {
                reduction,
                loops,
                elements,
                constant: leaves.constant,
                element_width,
                total_width,
            });
        }
        Ok(Self {
            reduction,
            loops: reduce::loops(reduction.reducer, total)?.0,
            elements: computed(root)?,
            constant: None,
            element_width: total.size(),
            total_width: total.size(),
        })
    }

    /// The bytes of scratch space that a run holds, with each lease rounded up to a cache line.
    pub fn scratch_bytes(&self) -> usize {
        match &self.elements {
            Elements::Operand { .. } => 0,
            Elements::Computed { formula, size, .. } => formula.scratch_bytes() + self.buffer_bytes(*size),
        }
    }

    /// Writes the totals to `out`, with ordinary stores. The inputs are the program's.
    pub fn run(&self, worker: Worker<'_>, inputs: &[Input<'_>], out: &mut [u8]) -> Result<()> {
        let constant = self.constant.map_or(&[][..], |index| {
            let Input { bytes, width, layout, .. } = inputs[index];
            &bytes[layout.offset * width..][..width]
        });
        match self.elements {
            Elements::Operand { index, ref layout } => {
                let layout = &Layout { offset: inputs[index].layout.offset, ..layout.clone() };
                let input = Input { layout, ..inputs[index] };
                self.reduction.run_in_place(
                    worker.level,
                    &self.loops,
                    input,
                    constant,
                    self.total_width,
                    out,
                );
                Ok(())
            }
            Elements::Computed { ref formula, size, len, columns } => {
                let mut buffer = worker.scratch.lease(self.buffer_bytes(size))?;
                formula.with_blocks(worker, inputs, |blocks| {
                    let width = self.element_width;
                    let capacity = size.min(PIECE_BYTES / width);
                    let pieces =
                        &mut Pieces { blocks, buffer: line_aligned(&mut buffer), capacity, width, constant };
                    match self.reduction.order {
                        Order::Pairwise => self.reduce_runs(pieces, len, out),
                        _ if columns <= capacity => {
                            self.reduce_short_rows(pieces, size / columns, len, columns, out)
                        }
                        _ => self.reduce_long_rows(pieces, len, columns, out),
                    }
                })
            }
        }
    }

    /// The lease for the buffer, which has room to align it, if the program computes `size` elements.
    fn buffer_bytes(&self, size: usize) -> usize {
        (size * self.element_width).min(PIECE_BYTES).next_multiple_of(LINE) + LINE
    }

    /// The length of each block that is reduced to one total, for one line or matrix of `len` after another.
    fn block_lengths(&self, len: usize) -> impl Iterator<Item = usize> {
        let block = self.reduction.block;
        (0..len).step_by(block).map(move |first| block.min(len - first)).cycle()
    }

    /// Reduces lines of `len` neighbours.
    fn reduce_runs(&self, pieces: &mut Pieces<'_, '_, '_>, len: usize, out: &mut [u8]) -> Result<()> {
        let level = pieces.blocks.level;
        let capacity = pieces.capacity;
        if len <= capacity.min(self.reduction.block) {
            for totals in out.chunks_mut(capacity / len * self.total_width) {
                (self.loops.runs)(level, pieces.take(totals.len() / self.total_width * len)?, len, totals);
            }
            return Ok(());
        }
        let mut run_total = RunTotal::new(level, &self.loops, self.total_width);
        for (total, run) in out.chunks_exact_mut(self.total_width).zip(self.block_lengths(len)) {
            if run <= capacity {
                (self.loops.runs)(level, pieces.take(run)?, run, total);
                continue;
            }
            for first in (0..run).step_by(capacity) {
                let count = capacity.min(run - first);
                run_total.add(pieces.take(count)?, count);
                if (first + count).is_multiple_of(LONG_RUN) {
                    pieces.blocks.cancel.check()?;
                }
            }
            run_total.finish(total);
        }
        Ok(())
    }

    /// Reduces matrices of `len` rows, `rows_left` rows in all, if the buffer holds a row. A piece is as many whole
    /// rows as fit, even if they belong to different totals.
    fn reduce_short_rows(
        &self,
        pieces: &mut Pieces<'_, '_, '_>,
        mut rows_left: usize,
        len: usize,
        columns: usize,
        out: &mut [u8],
    ) -> Result<()> {
        let level = pieces.blocks.level;
        let rows_per_piece = pieces.capacity / columns;
        // The rows in the buffer that have not been reduced yet.
        let mut ready = 0..0;
        for (totals, mut wanted) in
            out.chunks_exact_mut(columns * self.total_width).zip(self.block_lengths(len))
        {
            let mut resumes = self.reduction.order == Order::Resumed;
            while wanted > 0 {
                if ready.is_empty() {
                    ready = 0..rows_per_piece.min(rows_left);
                    rows_left -= ready.end;
                    pieces.take(ready.end * columns)?;
                }
                let count = wanted.min(ready.len());
                let rows = Rows { start: ready.start * columns, stride: columns as isize, count, resumes };
                (self.loops.rows)(level, pieces.current(ready.end * columns), rows, totals);
                ready.start += count;
                wanted -= count;
                resumes = true;
            }
        }
        Ok(())
    }

    /// Reduces matrices of `len` rows, if a row takes several pieces.
    fn reduce_long_rows(
        &self,
        pieces: &mut Pieces<'_, '_, '_>,
        len: usize,
        columns: usize,
        out: &mut [u8],
    ) -> Result<()> {
        let level = pieces.blocks.level;
        for (totals, count) in out.chunks_exact_mut(columns * self.total_width).zip(self.block_lengths(len)) {
            for row in 0..count {
                let resumes = row > 0 || self.reduction.order == Order::Resumed;
                for totals in totals.chunks_mut(pieces.capacity * self.total_width) {
                    let piece = pieces.take(totals.len() / self.total_width)?;
                    (self.loops.rows)(level, piece, Rows { start: 0, stride: 0, count: 1, resumes }, totals);
                }
            }
        }
        Ok(())
    }
}

/// A run of a formula, with the buffer that it fills.
struct Pieces<'p, 'r, 'a> {
    blocks: &'p mut Blocks<'r, 'a>,
    buffer: &'p mut [u8],
    /// The elements that the buffer holds, and the bytes of each.
    capacity: usize,
    width: usize,
    constant: &'p [u8],
}

impl Pieces<'_, '_, '_> {
    /// Computes the next `count` elements into the buffer.
    fn take(&mut self, count: usize) -> Result<Terms<'_>> {
        self.blocks.fill(&mut self.buffer[..count * self.width])?;
        Ok(self.current(count))
    }

    /// The `count` elements that are in the buffer.
    fn current(&self, count: usize) -> Terms<'_> {
        Terms { elements: &self.buffer[..count * self.width], constant: self.constant }
    }
}

/// The elements of `layout` in the same order under another `shape`, if it has that shape already or is dense.
fn reshaped(layout: &Layout, shape: &[usize]) -> Option<Layout> {
    if layout.shape[..] == *shape {
        Some(layout.clone())
    } else {
        layout.is_dense().then(|| Layout::dense(shape))
    }
}
