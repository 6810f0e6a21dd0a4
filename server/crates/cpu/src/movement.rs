//! Feeds one tile of a gather, a scatter, a compression or a band to the loops that suit its layout.

use std::ops::RangeInclusive;

use arrayd_graph::{Span, nth_set_bit};
use arrayd_kernels::gather::{self, Offsets, Table};
use arrayd_kernels::{Writer, bits, copy, scatter};
use arrayd_schedule::Bits;
use arrayd_tensor::{Layout, Result, error};
use bytemuck::cast_slice;

use crate::operand::OperandShape;
use crate::scratch::ALIGNMENT;
use crate::worker::{Input, PART, Worker};

/// Rows of fewer elements than this are too short for vector compression.
const LONG_MASK: usize = 256;

/// Strided rows of up to this many elements are too short for a copy each.
const SHORT_ROW: usize = 32;

/// Rows of fewer bytes than this are too short to be copied and zeroed piece by piece.
const LONG_BAND: usize = 128;

impl Worker<'_> {
    pub(crate) fn gather(
        self,
        x: Input<'_>,
        indices: Input<'_>,
        axis: usize,
        len: usize,
        first: usize,
        out: &mut [u8],
    ) -> Result<()> {
        let indices = self.dense(indices)?;
        let mut offsets = self.scratch.lease(indices.len())?;
        gather::offsets(self.level, &indices, len, first, byte_stride(x, axis), offsets.as_i64());
        self.copy_rows(x, axis, offsets.as_i64(), out)
    }

    /// Writes or adds the updates to `out`, which has this `shape` and holds the old elements.
    pub(crate) fn scatter(
        self,
        shape: &[usize],
        indices: Input<'_>,
        updates: Input<'_>,
        axis: usize,
        add: bool,
        out: &mut [u8],
    ) -> Result<()> {
        let Input { dtype, width, .. } = updates;
        let update = match add {
            true => scatter::add(dtype).ok_or_else(|| error!(Internal, "no scatter kernel for {dtype}"))?,
            false => scatter::write(width),
        };
        let (len, count) = (shape[axis], indices.layout.shape[axis]);
        let row: usize = shape[axis + 1..].iter().product();
        self.in_parts(updates, |position, part| {
            // A part is whole tables of updates, or whole rows of one, or lies within one row.
            let (first, within) = (position / row, position % row);
            for (table, part) in part.chunks(count * row * width).enumerate() {
                let mut layout = indices.layout.select(axis..axis + 1);
                (layout.offset, layout.shape[0]) =
                    (indices.layout.place(first + table * count), part.len().div_ceil(row * width));
                let target = &mut out[((first / count + table) * len * row + within) * width..];
                update(&self.dense(Input { layout: &layout, ..indices })?, len, row, part, target);
            }
            Ok(())
        })
    }

    /// Sets `len` bits, and clears those at the `indices`. Each thread reads all of those, and keeps to a part of
    /// the words, which its own cache may hold.
    pub(crate) fn omit(self, indices: Input<'_>, len: usize, words: &mut [u64]) -> Result<()> {
        let Self { level, cancel, .. } = self;
        if !self.parallel || !indices.layout.is_dense() {
            bits::fill(len, words);
            return self.in_parts(indices, |_, indices| {
                bits::clear(level, indices, len, 0, words);
                Ok(())
            });
        }
        let (indices, each) = (&*self.dense(indices)?, words.len().div_ceil(self.threads()));
        self.for_each_part(words.chunks_mut(each).enumerate(), |_, (index, words)| {
            let first = 64 * each * index;
            bits::fill((len - first).min(64 * words.len()), words);
            let clear =
                |part| crate::pool::checkpoint(cancel).map(|()| bits::clear(level, part, len, first, words));
            indices.chunks(1 << 20).try_for_each(clear)
        })
    }

    pub(crate) fn compress(
        self,
        x: Input<'_>,
        words: Input<'_>,
        axis: usize,
        bits: Bits,
        out: &mut [u8],
    ) -> Result<()> {
        let words = self.dense(words)?;
        let words = cast_slice(&words);
        let (start, lead) = (nth_set_bit(words, bits.skip), bits.first % 64);
        let outer = x.layout.select(0..axis).coalesced();
        let (len, inner) = (x.layout.shape[axis], x.layout.shape[axis + 1..].iter().product::<usize>());
        if inner == 1 && x.layout.strides[axis] == 1 && len >= LONG_MASK {
            let (count, out) = (out.len() / outer.size() / x.width, &mut Writer::new(self.stores, out));
            for index in 0..outer.size() {
                let row = &x.bytes[outer.place(index) * x.width..][(start - lead) * x.width..len * x.width];
                bits::compress(self.level, x.width, words, start, row, count, out);
            }
            return Ok(());
        }
        let mut offsets =
            self.scratch.lease(out.len() / (outer.size() * inner * x.width) * size_of::<i64>())?;
        let stride = byte_stride(x, axis) as i64;
        bits::positions(self.level, words, start, -(lead as i64) * stride, stride, offsets.as_i64());
        self.copy_rows(x, axis, offsets.as_i64(), out)
    }

    /// Copies what lies at each of the byte `offsets` along `axis`, for each index of the axes before.
    fn copy_rows(self, x: Input<'_>, axis: usize, offsets: &[i64], out: &mut [u8]) -> Result<()> {
        let Input { bytes, width, layout, .. } = x;
        let outer = layout.select(0..axis).coalesced();
        let mut inner = layout.select(axis + 1..layout.shape.len());
        let (stride, row_bytes) = (byte_stride(x, axis), inner.size() * width);
        if !inner.is_dense() && inner.size() <= SHORT_ROW {
            // Each element of a short strided row is gathered as a row of its own.
            let within: Vec<i64> = (0..inner.size())
                .map(|at| (inner.place(at) as i64 - inner.offset as i64) * width as i64)
                .collect();
            let mut all = self.scratch.lease(size_of_val(offsets) * within.len())?;
            for (row, offset) in all.as_i64().chunks_exact_mut(within.len()).zip(offsets) {
                row.iter_mut().zip(&within).for_each(|(element, within)| *element = offset + within);
            }
            return self.copy_rows(
                Input { layout: &layout.select(0..axis + 1), ..x },
                axis,
                all.as_i64(),
                out,
            );
        }
        if !inner.is_dense() || offsets.len() * 8 < outer.size().min(64) {
            // One strided copy for each offset, across all other axes: as when columns are picked.
            let mut target = Layout::dense(&[&layout.shape[..axis], &[offsets.len()], &inner.shape].concat());
            inner = layout.clone();
            (inner.shape[axis], target.shape[axis]) = (1, 1);
            for (index, &offset) in offsets.iter().enumerate() {
                inner.offset = layout.offset.wrapping_add_signed(offset as isize / width as isize);
                target.offset = index * row_bytes / width;
                copy::strided(self.level, self.stores, width, bytes, &inner, out, &target);
            }
            return Ok(());
        }
        let extent = layout.shape[axis] * stride.unsigned_abs();
        let reads_most_lines = stride > 0 && extent / 64 <= offsets.len();
        let (offsets, out) = (Offsets::new(self.level, offsets), &mut Writer::new(self.stores, out));
        for index in 0..outer.size() {
            let next = (reads_most_lines && index + 1 < outer.size()).then(|| outer.place(index + 1) * width);
            gather::rows(
                self.level,
                Table { bytes, start: outer.place(index) * width, extent, next },
                offsets,
                row_bytes,
                out,
            );
        }
        Ok(())
    }

    pub(crate) fn band(
        self,
        x: Input<'_>,
        rows: Span,
        columns: Span,
        diagonals: RangeInclusive<i64>,
        out: &mut [u8],
    ) -> Result<()> {
        let Input { bytes, width, layout, .. } = x;
        // The bytes of an output row that lie on the kept diagonals.
        let kept = |row: usize| {
            let below =
                |column: i64| columns.count_below(column.saturating_add(rows.at(row) as i64).max(0) as usize);
            let start = below(*diagonals.start());
            start * width..below(diagonals.end().saturating_add(1)).max(start) * width
        };
        let row_bytes = columns.len * width;
        if row_bytes < LONG_BAND && rows.len * row_bytes <= Writer::ROOM && out.len() >= Writer::ROOM {
            // Many small matrices: each part of the output is a part of the input under one pattern.
            let mut pattern = [0; Writer::ROOM];
            let pattern = &mut pattern[..Writer::PART.next_multiple_of(rows.len * row_bytes)];
            for (row, bytes) in pattern.chunks_exact_mut(row_bytes).enumerate() {
                bytes[kept(row % rows.len)].fill(u8::MAX);
            }
            bits::masked(self.level, &self.dense(x)?, pattern, &mut Writer::new(self.stores, out));
            return Ok(());
        }
        let last = layout.shape.len() - 1;
        let (outer, stride) = (layout.select(0..last).coalesced(), layout.strides[last]);
        // A transposed input, too, is better copied whole than a row at a time.
        if row_bytes < LONG_BAND || stride.abs() > layout.strides[last - 1].abs().max(4) {
            self.copy(x, out);
            for (index, out) in out.chunks_exact_mut(row_bytes).enumerate() {
                let kept = kept(index % rows.len);
                for gap in [0..kept.start, kept.end..row_bytes].into_iter().filter(|gap| !gap.is_empty()) {
                    out[gap].fill(0);
                }
            }
            return Ok(());
        }
        let out = &mut Writer::new(self.stores, out);
        for index in 0..outer.size() {
            let kept = kept(index % rows.len);
            out.zeros(kept.start);
            if !kept.is_empty() {
                let start = outer.place(index).wrapping_add_signed((kept.start / width) as isize * stride);
                copy::line(self.level, width, bytes, start, stride, kept.len() / width, out);
            }
            out.zeros(row_bytes - kept.end);
        }
        Ok(())
    }
}

/// The scratch memory that [`Worker::in_parts`] takes for an operand.
pub(crate) fn part_bytes(x: OperandShape<'_>) -> usize {
    x.copy_bytes().min(PART * x.dtype.size())
}

/// The same for the byte offsets of `count` positions along `axis` of a table.
pub(crate) fn offset_bytes(table: OperandShape<'_>, axis: usize, count: usize) -> usize {
    let inner = table.layout.select(axis + 1..table.layout.shape.len());
    let each = if !inner.is_dense() && inner.size() <= SHORT_ROW { 1 + inner.size() } else { 1 };
    count.saturating_mul(each * size_of::<i64>()).saturating_add(2 * ALIGNMENT)
}

/// The same for a scatter, of its target, its indices and its updates.
pub(crate) fn scatter_scratch_bytes(operands: &[OperandShape<'_>], axis: usize) -> usize {
    let line = operands[1].layout.select(axis..axis + 1);
    part_bytes(OperandShape { layout: &line, ..operands[1] }) + part_bytes(operands[2])
}

/// The same for a band, which copies only small matrices.
pub(crate) fn band_scratch_bytes(x: OperandShape<'_>) -> usize {
    if x.layout.shape[x.layout.shape.len() - 1] * x.dtype.size() < LONG_BAND { x.copy_bytes() } else { 0 }
}

fn byte_stride(x: Input<'_>, axis: usize) -> isize {
    x.layout.strides[axis] * x.width as isize
}
