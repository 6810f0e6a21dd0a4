//! The tensor that the rows of a stream or a file add up to.

use std::ops::Range;

use arrayd_tensor::{Charge, Layout, Memory, Result, Shape, Tensor, Tuple, bail, byte_size, error};
use arrow_ipc::{Endianness, Schema};

use super::SHAPE_KEY;
use super::column::{ColumnType, Level, written_shape};
use crate::collect::{Collector, check_fits_beside, take};

/// Rows of cells, one cell for each column. The cells lie in C order.
pub struct Table {
    /// The type of every column.
    pub column: ColumnType,
    pub names: Vec<String>,
    /// The rows of the batches that have ended.
    pub rows: usize,
    pub data: Collector,
    /// The bytes that have been decompressed for it.
    pub inflated: usize,
    /// The bytes of input that are held while it is read.
    pub held: usize,
    written_shape: Option<Shape>,
    _names_charge: Charge,
}

impl Table {
    pub fn new(schema: Schema, size_hint: Option<usize>, memory: &Memory) -> Result<Self> {
        if schema.endianness() != Endianness::Little {
            bail!(InvalidArgument, "big-endian Arrow data is not read");
        }
        let Some(fields) = schema.fields().filter(|fields| !fields.is_empty()) else {
            bail!(InvalidArgument, "the Arrow schema has no columns");
        };
        let names = fields.iter().map(|field| field.name().unwrap_or_default());
        let names_charge = memory.charge(names.clone().map(|name| size_of::<String>() + name.len()).sum())?;
        let names: Vec<String> = names.map(str::to_owned).collect();

        let about = |at: usize| format!("column {:?}", names[at]);
        let type_of = |at| ColumnType::of(fields.get(at)).map_err(|error| error.about(about(at)));
        let column = type_of(0)?;
        for at in 1..fields.len() {
            let other = type_of(at)?;
            if other != column {
                let (first, second) = (about(0), about(at));
                let (expected, found) = (column.dtype, other.dtype);
                if expected == found {
                    bail!(
                        InvalidArgument,
                        "columns must have one type, but {first} and {second} nest differently"
                    );
                }
                bail!(
                    InvalidArgument,
                    "columns must have one type, but {first} is {expected} and {second} is {found}"
                );
            }
        }

        let written_shape = written_shape(fields.get(0)).map_err(|error| error.about(about(0)))?;
        // The written shape is stale if the table was sliced, so it is only a second guess.
        let guess = size_hint.or_else(|| byte_size(column.dtype, written_shape.as_ref()?).ok());
        let data = Collector::expecting(guess, memory)?;
        Ok(Self {
            column,
            names,
            rows: 0,
            data,
            inflated: 0,
            held: 0,
            written_shape,
            _names_charge: names_charge,
        })
    }

    /// Makes room for a batch of `rows` more, once the lengths of its lists are known.
    pub fn grow(&mut self, rows: usize, memory: &Memory) -> Result<()> {
        let rows =
            self.rows.checked_add(rows).ok_or_else(|| error!(TooLarge, "there are over 2**63 rows"))?;
        let len = byte_size(self.column.dtype, &self.axes(rows).0)?;
        check_fits_beside(self.held, len, memory)?;
        self.data.resize(len)
    }

    /// Writes the bytes of `column` that start `at` bytes into it, counted from the current batch.
    pub fn write(&mut self, column: usize, at: usize, mut bytes: &[u8]) {
        let (cell, columns) = (self.cell_size(), self.names.len());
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
        let mut unpacked = [0; 4096];
        for start in used.clone().step_by(unpacked.len()) {
            let len = unpacked.len().min(used.end - start);
            for (byte, bit) in unpacked[..len].iter_mut().zip(start..) {
                *byte = bitmap[bit / 8] >> (bit % 8) & 1;
            }
            self.write(column, start - used.start, &unpacked[..len]);
        }
    }

    /// The bytes in one row of one column. It cannot overflow once the table has grown.
    fn cell_size(&self) -> usize {
        self.column.levels.iter().map(Level::len).product::<usize>() * self.column.stored.size()
    }

    /// The shape of `rows` rows as they lie in memory, and the order of its axes in the tensor.
    fn axes(&self, rows: usize) -> (Shape, Shape) {
        let mut shape = Shape::from_elem(rows, 1);
        shape.extend(Some(self.names.len()).filter(|&columns| columns > 1));
        let mut order: Shape = (0..shape.len()).collect();
        for level in self.column.axes() {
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
        let (dtype, rows) = (self.column.dtype, self.rows);
        let (shape, order) = self.axes(rows);
        if let Some(written) = &self.written_shape {
            let is_flat = self.column.axes().is_empty() && written.len() != 1;
            let expected = if is_flat {
                byte_size(dtype, written)? / dtype.size()
            } else {
                written.first().copied().unwrap_or(1)
            };
            if !ended && rows < expected {
                bail!(InvalidArgument, "the Arrow stream is cut short: it has {rows} of {expected} rows");
            }
            if is_flat && self.names.len() == 1 {
                if rows != expected {
                    bail!(
                        InvalidArgument,
                        "{SHAPE_KEY} is {}, but the column has {rows} values",
                        Tuple(written)
                    );
                }
                return Tensor::dense(dtype, written, self.data.finish()?);
            }
        }
        byte_size(dtype, &shape)?;
        let stored = Layout::dense(&shape);
        let (shape, strides) = order.iter().map(|&axis| (stored.shape[axis], stored.strides[axis])).unzip();
        Tensor::strided(dtype, Layout { shape, strides, offset: 0 }, self.data.finish()?)
    }
}
