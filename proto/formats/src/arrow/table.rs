//! The tensor that the rows of a stream or a file add up to.

use std::ops::Range;

use arrayd_tensor::{Allocator, Layout, Result, Scalar, Shape, Tensor, Tuple, bail, byte_size, error};
use arrow_ipc::{Endianness, Schema};

use super::SHAPE_KEY;
use super::column::{Level, declared_shape};
use super::columns::Columns;
use crate::collect::{Collector, check_fits_beside, take};

/// How many bytes of values are unpacked or converted at a time.
const BLOCK: usize = 4096;

/// Rows of cells, one cell for each column. The cells lie in C order.
pub struct Table {
    pub columns: Columns,
    /// The rows of the batches that have ended.
    pub rows: usize,
    pub data: Collector,
    /// The bytes that have been decompressed for it.
    pub inflated: usize,
    /// The bytes of input that are held while it is read.
    pub held: usize,
    declared_shape: Option<Shape>,
}

impl Table {
    pub fn new(schema: Schema, size_hint: Option<usize>, memory: &Allocator) -> Result<Self> {
        if schema.endianness() != Endianness::Little {
            bail!(InvalidArgument, "big-endian Arrow data is not read");
        }
        let columns = Columns::of(schema, memory)?;
        let declared_shape = declared_shape(schema)?;
        // The declared shape is stale if the table was sliced, so it is only a second guess.
        let guess = size_hint.or_else(|| byte_size(columns.common.dtype, declared_shape.as_ref()?).ok());
        let data = Collector::expecting(guess, memory)?;
        Ok(Self { columns, rows: 0, data, inflated: 0, held: 0, declared_shape })
    }

    /// Makes room for a batch of `rows` more, once the lengths of its lists are known.
    pub fn grow(&mut self, rows: usize, memory: &Allocator) -> Result<()> {
        let rows =
            self.rows.checked_add(rows).ok_or_else(|| error!(TooLarge, "there are over 2**63 rows"))?;
        let len = byte_size(self.columns.common.dtype, &self.axes(rows).0)?;
        check_fits_beside(self.held, len, memory)?;
        self.data.resize(len)
    }

    /// Writes whole `values` of `column` in the table's dtype, the first as its value number `first` in
    /// the current batch.
    pub fn write(&mut self, column: usize, first: usize, values: &[u8]) -> Result<()> {
        let (from, to) = (self.columns.data[column].stored, self.columns.common.stored);
        if from == to {
            self.copy(column, first * to.size(), values);
            return Ok(());
        }
        let mut converted = [0; BLOCK];
        let mut at = first * to.size();
        for block in values.chunks(BLOCK / to.size() * from.size()) {
            let converted = &mut converted[..block.len() / from.size() * to.size()];
            for (value, out) in block.chunks_exact(from.size()).zip(converted.chunks_exact_mut(to.size())) {
                Scalar::read(from, value).write(to, out)?;
            }
            self.copy(column, at, converted);
            at += converted.len();
        }
        Ok(())
    }

    /// Writes NaN over the values of `column` in the current batch that have these `numbers`.
    pub fn write_nans(&mut self, column: usize, numbers: impl Iterator<Item = usize>) -> Result<()> {
        let dtype = self.columns.common.stored;
        let nan = &mut [0; size_of::<f64>()][..dtype.size()];
        Scalar::Float(f64::NAN).write(dtype, nan)?;
        numbers.for_each(|number| self.copy(column, number * dtype.size(), nan));
        Ok(())
    }

    /// Copies the bytes of `column` that start `at` bytes into it, counted from the current batch.
    fn copy(&mut self, column: usize, at: usize, mut bytes: &[u8]) {
        let (cell, columns) = (self.cell_size(), self.columns.data.len());
        let batch = &mut self.data.bytes_mut()[self.rows * columns * cell..];
        if columns == 1 || bytes.is_empty() {
            return batch[at..][..bytes.len()].copy_from_slice(bytes);
        }
        let (mut start, mut skip) = ((at / cell * columns + column) * cell, at % cell);
        while !bytes.is_empty() {
            let piece = take(&mut bytes, cell - skip);
            batch[start + skip..][..piece.len()].copy_from_slice(piece);
            (start, skip) = (start + columns * cell, 0);
        }
    }

    /// Writes the `used` bits of `bitmap` as the booleans of `column` in the current batch.
    pub fn write_bits(&mut self, column: usize, bitmap: &[u8], used: Range<usize>) {
        let mut unpacked = [0; BLOCK];
        for start in used.clone().step_by(unpacked.len()) {
            let len = unpacked.len().min(used.end - start);
            for (byte, bit) in unpacked[..len].iter_mut().zip(start..) {
                *byte = bitmap[bit / 8] >> (bit % 8) & 1;
            }
            self.copy(column, start - used.start, &unpacked[..len]);
        }
    }

    /// The bytes in one row of one column. It cannot overflow once the table has grown.
    fn cell_size(&self) -> usize {
        let common = &self.columns.common;
        common.levels.iter().map(Level::len).product::<usize>() * common.stored.size()
    }

    /// The shape of `rows` rows as they lie in memory, and the order of its axes in the tensor.
    fn axes(&self, rows: usize) -> (Shape, Shape) {
        let mut shape = Shape::from_elem(rows, 1);
        shape.extend(Some(self.columns.data.len()).filter(|&columns| columns > 1));
        let mut order: Shape = (0..shape.len()).collect();
        for level in self.columns.common.axes() {
            let first = shape.len();
            if let Level::Fixed { shape: axes, permutation, .. } = level {
                shape.extend_from_slice(axes);
                order.extend(permutation.iter().map(|axis| first + axis));
            } else {
                shape.push(level.len());
                order.push(first);
            }
        }
        (shape, order)
    }

    /// The tensor. `ended` says that the input marked its end, so that it cannot have been cut.
    pub fn finish(self, ended: bool) -> Result<Tensor> {
        let (dtype, rows) = (self.columns.common.dtype, self.rows);
        let (shape, order) = self.axes(rows);
        if let Some(declared) = &self.declared_shape {
            // A single plain column may hold a tensor of any rank, in C order.
            let is_flat = shape.len() == 1 && declared.len() != 1;
            let expected = if is_flat {
                byte_size(dtype, declared)? / dtype.size()
            } else {
                declared.first().copied().unwrap_or(1)
            };
            if !ended && rows < expected {
                bail!(InvalidArgument, "the Arrow stream is cut short: it has {rows} of {expected} rows");
            }
            if is_flat {
                if rows != expected {
                    bail!(
                        InvalidArgument,
                        "{SHAPE_KEY} is {}, but the column has {rows} values",
                        Tuple(declared)
                    );
                }
                return Tensor::dense(dtype, declared, self.data.finish()?);
            }
        }
        byte_size(dtype, &shape)?;
        let stored = Layout::dense(&shape);
        let (shape, strides) = order.iter().map(|&axis| (stored.shape[axis], stored.strides[axis])).unzip();
        Tensor::strided(dtype, Layout { shape, strides, offset: 0 }, self.data.finish()?)
    }
}
