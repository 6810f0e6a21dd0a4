//! The tensor that the rows of a stream or a file add up to.

use arrayd_tensor::{
    Allocator, DType, Error, Kind, Layout, NAT, Result, Scalar, Shape, Tensor, Tuple, bail, byte_size, error,
};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, GenericListArray, OffsetSizeTrait};
use arrow_buffer::{BooleanBuffer, Buffer};
use arrow_schema::Schema;

use super::column::{Level, declared_shape};
use super::columns::Columns;
use super::damaged;
use super::schema::SHAPE_KEY;
use super::times::converter;
use crate::collect::{Collector, check_fits_beside, take};
use crate::{Decoded, Run, Runs};

/// How many bytes are unpacked or converted at a time, and how many keys are looked up in a dictionary.
const BLOCK: usize = 4096;

/// A tensor in C order, of shape `(rows, columns, …)`. Batches append rows, and are written column by column.
pub struct Table {
    pub columns: Columns,
    /// The rows of the batches that have ended.
    pub rows: usize,
    /// The elements that have not been handed on.
    pub data: Collector,
    /// The bytes of those that have.
    passed: usize,
    /// Set if the elements lie in C order, and so may be handed on in runs.
    runs: Option<Runs>,
    /// Whether the table is too large for `runs` to hold it whole.
    is_large: bool,
    /// The bytes of input that are held while it is read.
    pub held: usize,
    /// The rows of the batches that have begun.
    announced: usize,
    declared_shape: Option<Shape>,
}

impl Table {
    pub fn new(
        schema: &Schema,
        size_hint: Option<usize>,
        runs: Option<Runs>,
        memory: &Allocator,
    ) -> Result<Self> {
        let columns = Columns::of(schema, memory)?;
        let declared_shape = declared_shape(schema)?;
        // The declared shape is stale if the table was sliced, so it is only a second guess.
        let guess = size_hint.or_else(|| byte_size(columns.common.dtype, declared_shape.as_ref()?).ok());
        let is_permuted =
            |level: &Level| matches!(level, Level::Fixed { permutation, .. } if !permutation.is_sorted());
        let runs = runs.filter(|_| !columns.common.levels.iter().any(is_permuted));
        let run_len = runs.filter(|runs| guess.is_some_and(|len| len > runs.above)).map(|runs| runs.len);
        let (data, is_large) = (Collector::expecting(run_len.or(guess), memory)?, run_len.is_some());
        Ok(Self { columns, rows: 0, data, passed: 0, runs, is_large, held: 0, announced: 0, declared_shape })
    }

    /// Returns the innermost values that the rows of `array`, a batch of `column`, reach, and the position of
    /// the first in its buffer. Refuses a null in place of a list, and lists of unequal lengths.
    pub fn unnest(&mut self, column: usize, array: &ArrayRef) -> Result<(usize, ArrayRef)> {
        let mut first = 0;
        let mut array = array.clone();
        for depth in 0..self.columns.common.levels.len() {
            if let Some(slot) = null_slots(&array).next() {
                let fault = "is null in place of a list, which a tensor cannot hold";
                return Err(self.refusal(column, depth, slot, fault));
            }
            (first, array) = match self.columns.common.levels[depth] {
                Level::Fixed { len, .. } => (first * len, array.as_fixed_size_list().values().clone()),
                Level::Variable { is_large: false, .. } => {
                    self.items(column, depth, array.as_list::<i32>())?
                }
                Level::Variable { is_large: true, .. } => {
                    self.items(column, depth, array.as_list::<i64>())?
                }
            };
        }
        Ok((first, array))
    }

    /// Checks that `lists` have the one length of their level. Returns their first offset and their items.
    fn items<O: OffsetSizeTrait>(
        &mut self,
        column: usize,
        depth: usize,
        lists: &GenericListArray<O>,
    ) -> Result<(usize, ArrayRef)> {
        for (slot, found) in lists.offsets().lengths().enumerate() {
            if let Level::Variable { len, .. } = &mut self.columns.common.levels[depth]
                && let expected = *len.get_or_insert(found)
                && found != expected
            {
                let fault =
                    format!("is a list of {found} where others have {expected}; lengths must be equal");
                return Err(self.refusal(column, depth, slot, &fault));
            }
        }
        let first = lists.offsets()[0].as_usize();
        Ok((first, lists.values().slice(first, lists.offsets()[lists.len()].as_usize() - first)))
    }

    /// Names the place of a slot that lies `depth` lists deep in the current batch: `column "x": row 7, item [2]`.
    fn refusal(&self, column: usize, depth: usize, mut slot: usize, fault: &str) -> Error {
        let mut item = String::new();
        for level in self.columns.common.levels[..depth].iter().rev() {
            item.insert_str(0, &format!("[{}]", slot % level.len()));
            slot /= level.len();
        }
        let comma = if item.is_empty() { "" } else { ", item " };
        error!(InvalidArgument, "row {}{comma}{item} {fault}", self.rows + slot)
            .about(format!("column {:?}", self.columns.data[column].name))
    }

    /// Notes a batch of `rows`, once the lengths of its lists are known, and gives the bytes that `data` lacks until
    /// that batch ends. Repeating it changes nothing.
    pub fn announce(&mut self, rows: usize) -> Result<usize> {
        self.announced =
            self.rows.checked_add(rows).ok_or_else(|| error!(TooLarge, "there are over 2**63 rows"))?;
        let len = byte_size(self.columns.common.dtype, &self.axes(self.announced).0)?;
        self.is_large |= self.runs.is_some_and(|runs| len > runs.above);
        Ok(len - self.passed - self.data.len())
    }

    /// [Announces](Self::announce) a batch, and makes room for all of it.
    pub fn reserve(&mut self, rows: usize, memory: &Allocator) -> Result<()> {
        let len = self.announce(rows)? + self.data.len();
        check_fits_beside(self.held, len, memory)?;
        self.data.resize(len).map_err(|error| match self.is_large {
            true => error.about("an Arrow batch that needs decoding is held whole, so send smaller ones"),
            false => error,
        })
    }

    /// The bytes that the next run still lacks, if the table is handed on in runs.
    pub fn room_in_run(&self) -> Option<usize> {
        self.runs.filter(|_| self.is_large).map(|runs| runs.len.saturating_sub(self.data.len()))
    }

    /// The next run, if it is full. All of `data` must have been written.
    pub fn take_run(&mut self, memory: &Allocator) -> Result<Option<Run>> {
        let Some(runs) = self.runs.filter(|_| self.room_in_run() == Some(0)) else { return Ok(None) };
        let (dtype, mut shape) = (self.columns.common.dtype, self.axes(self.announced).0);
        let flat = self.declared_shape.as_ref().filter(|declared| shape.len() == 1 && declared.len() != 1);
        if let Some(declared) = flat {
            if self.announced > byte_size(dtype, declared)? / dtype.size() {
                self.layout(self.announced, true)?;
            }
            shape = declared.clone();
        }
        let may_grow = flat.is_none();
        self.passed += self.data.len();
        let data = std::mem::replace(&mut self.data, Collector::with_capacity(runs.len, memory)?);
        Ok(Some(Run { dtype, shape, may_grow, elements: data.finish()? }))
    }

    /// Writes the innermost `values` of `column`, from position `first` of the current batch on.
    pub fn write_array(&mut self, column: usize, first: usize, values: &ArrayRef) -> Result<()> {
        if let Some(dictionary) = values.as_any_dictionary_opt() {
            for start in (0..values.len()).step_by(BLOCK) {
                let keys = dictionary.keys().slice(start, BLOCK.min(values.len() - start));
                let block = arrow_select::take::take(dictionary.values(), &keys, None).map_err(damaged)?;
                self.write_array(column, first + start, &block)?;
            }
            return Ok(());
        }
        if self.columns.data[column].needs_converting(self.columns.common.dtype) {
            return self.write_times(column, first, values);
        }
        match values.as_boolean_opt() {
            Some(booleans) => self.write_bits(column, first, booleans.values()),
            None => self.write(column, first, &number_bytes(values, self.columns.data[column].stored))?,
        }
        self.write_nulls(column, first, values)
    }

    /// The same for times in another unit than the table's. What lies beneath a null may be anything.
    fn write_times(&mut self, column: usize, first: usize, values: &ArrayRef) -> Result<()> {
        let (stored, to) = (self.columns.data[column].stored, self.columns.common.dtype);
        let convert = converter(self.columns.data[column].counted.unwrap_or(to), to);
        for (at, value) in number_bytes(values, stored).chunks_exact(stored.size()).enumerate() {
            let count = match Scalar::read(stored, value) {
                Scalar::Int(count) if values.is_valid(at) => convert(count as i64),
                _ => Some(NAT),
            };
            let Some(count) = count else {
                let fault = format!("is a time that {to} cannot hold");
                return Err(self.refusal(column, self.columns.common.levels.len(), first + at, &fault));
            };
            self.copy(column, (first + at) * to.size(), &count.to_le_bytes());
        }
        Ok(())
    }

    /// Like [`write_array`](Self::write_array), for the bytes of whole numbers. They are converted to the
    /// table's dtype.
    pub fn write(&mut self, column: usize, first: usize, values: &[u8]) -> Result<()> {
        let (from, to) = (self.columns.data[column].stored, self.columns.common.stored);
        if from == to.storage() {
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

    /// Writes NaN or NaT over those `values` of `column` that are null, or refuses them if the dtype has no NaN.
    pub fn write_nulls(&mut self, column: usize, first: usize, values: &ArrayRef) -> Result<()> {
        let Some(slot) = null_slots(values).next() else { return Ok(()) };
        let stored = self.columns.data[column].stored;
        let dtype = self.columns.common.stored;
        // pyarrow turns integers with nulls into float64, so they keep their value only in such a table.
        if stored.kind() != Kind::Float && dtype != DType::Float64 && !dtype.is_time() {
            let fault = format!("is null, which {stored} cannot hold; cast the column to a float for NaN");
            return Err(self.refusal(column, self.columns.common.levels.len(), first + slot, &fault));
        }
        let nan = &mut [0; size_of::<f64>()][..dtype.size()];
        let missing = if dtype.is_time() { Scalar::Int(NAT.into()) } else { Scalar::Float(f64::NAN) };
        missing.write(dtype, nan)?;
        null_slots(values).for_each(|slot| self.copy(column, (first + slot) * dtype.size(), nan));
        Ok(())
    }

    /// Copies the bytes of `column` that start `at` bytes into it, counted from the current batch.
    fn copy(&mut self, column: usize, at: usize, mut bytes: &[u8]) {
        let columns = self.columns.data.len();
        let entry = self.entry_size();
        let batch = &mut self.data.bytes_mut()[self.rows * columns * entry - self.passed..];
        if columns == 1 || bytes.is_empty() {
            return batch[at..][..bytes.len()].copy_from_slice(bytes);
        }
        let mut start = (at / entry * columns + column) * entry;
        let mut skip = at % entry;
        while !bytes.is_empty() {
            let piece = take(&mut bytes, entry - skip);
            batch[start + skip..][..piece.len()].copy_from_slice(piece);
            start += columns * entry;
            skip = 0;
        }
    }

    /// Writes `bits` as booleans of a byte each.
    fn write_bits(&mut self, column: usize, first: usize, bits: &BooleanBuffer) {
        let bitmap = bits.values();
        let mut unpacked = [0; BLOCK];
        for start in (0..bits.len()).step_by(BLOCK) {
            let len = BLOCK.min(bits.len() - start);
            for (byte, bit) in unpacked[..len].iter_mut().zip(bits.offset() + start..) {
                *byte = bitmap[bit / 8] >> (bit % 8) & 1;
            }
            self.copy(column, first + start, &unpacked[..len]);
        }
    }

    /// The bytes in one row of one column. It cannot overflow once [`reserve`](Self::reserve) has passed.
    fn entry_size(&self) -> usize {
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

    /// The layout of the tensor if it has `rows`. `ended` says that the input marked its end, so that it
    /// cannot have been cut short.
    pub fn layout(&self, rows: usize, ended: bool) -> Result<Layout> {
        let dtype = self.columns.common.dtype;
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
                return Ok(Layout::dense(declared));
            }
        }
        byte_size(dtype, &shape)?;
        let stored = Layout::dense(&shape);
        let (shape, strides) = order.iter().map(|&axis| (stored.shape[axis], stored.strides[axis])).unzip();
        Ok(Layout { shape, strides, offset: 0 })
    }

    pub fn finish(self, ended: bool) -> Result<Decoded> {
        let (dtype, layout) = (self.columns.common.dtype, self.layout(self.rows, ended)?);
        let elements = self.data.finish()?;
        match self.passed {
            0 => Tensor::strided(dtype, layout, elements).map(Decoded::Whole),
            _ => Ok(Decoded::LastRun(Run { dtype, shape: layout.shape, may_grow: false, elements })),
        }
    }
}

/// The bytes of an array of numbers of `dtype`, without a copy.
pub fn number_bytes(numbers: &ArrayRef, dtype: DType) -> Buffer {
    let data = numbers.to_data();
    data.buffers()[0].slice_with_length(data.offset() * dtype.size(), data.len() * dtype.size())
}

/// The positions of the nulls in `array`. Its bitmap is searched 64 bits at a time.
fn null_slots(array: &ArrayRef) -> impl Iterator<Item = usize> {
    let bitmap = array.nulls().map(|nulls| nulls.inner().bit_chunks());
    let words = bitmap.into_iter().flat_map(|bitmap| bitmap.iter().chain([bitmap.remainder_bits()]));
    let slots = words.enumerate().flat_map(|(at, word)| {
        // Each step clears the lowest bit that is set.
        let remaining = std::iter::successors(Some(!word), |bits| Some(bits & bits.wrapping_sub(1)));
        remaining.take_while(|&bits| bits != 0).map(move |bits| 64 * at + bits.trailing_zeros() as usize)
    });
    // The padding of the last word looks like more nulls.
    slots.take(array.null_count())
}
