//! Reads the batches of a stream or a file into a table, column by column as each body arrives.
//!
//! A column's buffers hold its list offsets and validity bitmaps, and then its values. They are gathered
//! and decoded by arrow-ipc, except that values which are plain numbers go directly into the tensor. For a
//! list of floats, arrow-ipc thus sees the offsets and the nulls, but no float.

use std::collections::VecDeque;

use arrayd_tensor::{Allocator, Charge, DType, Result};
use arrow_array::ArrayRef;
use arrow_ipc::Message;
use arrow_schema::{DataType, Fields};

use super::columns::Extent;
use super::decode::{ColumnDecoder, Decoded, PREALLOCATED};
use super::encoded::EncodedColumn;
use super::message::read_schema;
use super::numbers::Numbers;
use super::schema::value_type;
use super::table::Table;
use super::unsigned;
use crate::collect::Cursor;
use crate::{Run, Runs};

/// The most memory that a batch takes for each buffer in its header.
const BUFFER_BYTES: usize = 256;

/// A table, and the state that its batches share.
pub struct TableReader {
    pub table: Table,
    decoder: ColumnDecoder,
}

/// A record batch or a dictionary batch whose body is being read.
pub struct Batch {
    steps: VecDeque<Step>,
    /// The rows that it adds to the table.
    rows: usize,
    body: Cursor,
    body_len: usize,
    /// The innermost array of the column whose numbers come next, if it has nulls, and that array's owner.
    nulls: Option<(ArrayRef, Decoded)>,
    /// Whether the body may take far more work than copying it.
    pub may_inflate: bool,
    /// Whether its numbers are added to the table as they come, so that a run may end inside it.
    is_appended: bool,
    _charge: Charge,
}

/// What to do with the next part of a body.
enum Step {
    Decode(Target, EncodedColumn),
    Numbers(Numbers),
}

/// What arrow-ipc decodes in a step.
#[derive(Clone, Copy)]
enum Target {
    Dictionary {
        id: i64,
        is_delta: bool,
    },
    /// All of a column.
    Column(usize),
    /// The lists and the nulls of a column, whose numbers are the next step.
    Structure(usize),
}

impl TableReader {
    pub fn new(
        schema: arrow_ipc::Schema,
        size_hint: Option<usize>,
        runs: Option<Runs>,
        memory: &Allocator,
    ) -> Result<Self> {
        let (schema, _charge) = read_schema(schema, memory)?;
        Ok(Self { table: Table::new(&schema, size_hint, runs, memory)?, decoder: ColumnDecoder::default() })
    }

    /// Checks the header of a batch and plans its steps. Returns `None` if `message` is no batch of this table.
    pub fn open(&self, message: Message, body_len: usize, memory: &Allocator) -> Result<Option<Batch>> {
        let columns = &self.table.columns;
        let dictionary = message.header_as_dictionary_batch();
        let Some(header) = message.header_as_record_batch().or_else(|| dictionary?.data()) else {
            return Ok(None);
        };
        let mut batch = Batch {
            steps: VecDeque::new(),
            rows: 0,
            body: Cursor::default(),
            body_len,
            nulls: None,
            is_appended: false,
            may_inflate: header.compression().is_some()
                || columns.is_mixed
                || !columns.dictionaries.is_empty(),
            _charge: memory.charge(header.buffers().unwrap_or_default().len() * BUFFER_BYTES)?,
        };
        if let Some(dictionary) = dictionary {
            let id = dictionary.id();
            if !columns.dictionaries.contains_key(&id) {
                // The labels of a categorical index are skipped.
                return Ok(columns.has_index().then_some(batch));
            }
            let encoded = EncodedColumn::all(header, &[Extent::VALUES], body_len)?.remove(0);
            batch
                .steps
                .push_back(Step::Decode(Target::Dictionary { id, is_delta: dictionary.isDelta() }, encoded));
            return Ok(Some(batch));
        }
        batch.rows = unsigned(header.length(), "the length of a batch")?;
        for (column, mut encoded) in
            EncodedColumn::all(header, &columns.fields, body_len)?.into_iter().enumerate()
        {
            batch.may_inflate |= encoded.has_nulls();
            let field = &columns.data[column];
            let len = encoded.value_count().saturating_mul(field.stored.size());
            let converts = field.needs_converting(columns.common.dtype);
            batch.may_inflate |= converts;
            let is_numbers = field.stored != DType::Bool && field.dictionary.is_none() && !converts;
            // arrow-ipc inflates into a vector of its own. That would double the memory of a sole column,
            // which can be inflated in place, and of a buffer so large that the vector has to grow.
            let saves_memory = encoded.codec.is_none() || columns.data.len() == 1 || len > PREALLOCATED;
            let Some(place) = encoded.buffers.pop_if(|_| is_numbers && saves_memory) else {
                batch.steps.push_back(Step::Decode(Target::Column(column), encoded));
                continue;
            };
            let numbers = Numbers { column, place, codec: encoded.codec, len, used: 0..len };
            if numbers.codec.is_none() {
                numbers.check_len(numbers.place.len())?;
            }
            if !encoded.is_plain(&columns.common.levels) {
                batch.steps.push_back(Step::Decode(Target::Structure(column), encoded));
            }
            batch.steps.push_back(Step::Numbers(numbers));
        }
        Ok(Some(batch))
    }

    /// Reads from `input` up to the end of the batch's body or of a run, and says whether the body has ended.
    pub fn push(&mut self, batch: &mut Batch, input: &mut &[u8], memory: &Allocator) -> Result<bool> {
        while let Some(step) = batch.steps.pop_front() {
            let is_done = match &step {
                Step::Numbers(numbers) => self.read_numbers(numbers, batch, input, memory)?,
                Step::Decode(target, encoded) => self.decode(*target, encoded, batch, input, memory)?,
            };
            if !is_done {
                batch.steps.push_front(step);
                return Ok(false);
            }
        }
        let is_whole = batch.body.skip_to(batch.body_len, input);
        if is_whole {
            self.table.rows += batch.rows;
        }
        Ok(is_whole)
    }

    /// The next run, if it is full and may end where `batch` has got to.
    pub fn take_run(&mut self, batch: &Batch, is_whole: bool, memory: &Allocator) -> Result<Option<Run>> {
        if !is_whole && !batch.is_appended {
            return Ok(None);
        }
        let run = self.table.take_run(memory)?;
        if run.is_some() {
            // The limit on inflating bounds the work for what is held, and a run no longer is.
            self.decoder.inflated = Default::default();
        }
        Ok(run)
    }

    /// Decodes `encoded` once all of it has arrived, and says whether it has.
    fn decode(
        &mut self,
        target: Target,
        encoded: &EncodedColumn,
        batch: &mut Batch,
        input: &mut &[u8],
        memory: &Allocator,
    ) -> Result<bool> {
        let Self { table, decoder } = self;
        let Some(bytes) = batch.body.gather(encoded.span(), input, memory)? else { return Ok(false) };
        let bytes = bytes.into_bytes(memory)?;
        match target {
            Target::Dictionary { id, is_delta } => {
                let data_type = value_type(table.columns.dictionaries[&id]);
                let values = decoder.decode(encoded, bytes, data_type, None, memory)?;
                decoder.set_dictionary(id, values, is_delta, memory)?;
            }
            Target::Column(column) => {
                let field = &table.columns.data[column];
                let data_type = table.columns.common.around(field.value_type());
                let dictionary = field.dictionary.as_ref().map(|keys| keys.id);
                let decoded = decoder.decode(encoded, bytes, data_type, dictionary, memory)?;
                let (_, values) = table.unnest(column, &decoded.array)?;
                table.reserve(batch.rows, memory)?;
                table.write_array(column, 0, &values)?;
            }
            Target::Structure(column) => {
                // An empty struct stands in for the numbers: it has their nulls, but no buffer of values.
                let data_type = table.columns.common.around(DataType::Struct(Fields::empty()));
                let decoded = decoder.decode(encoded, bytes, data_type, None, memory)?;
                let (first, values) = table.unnest(column, &decoded.array)?;
                if let Some(Step::Numbers(numbers)) = batch.steps.front_mut() {
                    let size = table.columns.data[column].stored.size();
                    numbers.used = first.saturating_mul(size)..(first + values.len()).saturating_mul(size);
                }
                batch.nulls = (values.null_count() > 0).then_some((values, decoded));
            }
        }
        Ok(true)
    }

    /// Writes `numbers` and their NaNs into the table, and says whether the last has arrived.
    fn read_numbers(
        &mut self,
        numbers: &Numbers,
        batch: &mut Batch,
        input: &mut &[u8],
        memory: &Allocator,
    ) -> Result<bool> {
        let Self { table, decoder } = self;
        let lacks = table.announce(batch.rows)?;
        let is_plain = numbers.codec.is_none() && batch.nulls.is_none() && !numbers.used.is_empty();
        let is_sole =
            matches!(&table.columns.data[..], [only] if only.stored == table.columns.common.stored.storage());
        if let Some(room) = table.room_in_run().filter(|_| is_plain && is_sole) {
            batch.is_appended = true;
            return numbers.append(&mut batch.body, input, table, lacks, room);
        }
        table.reserve(batch.rows, memory)?;
        match numbers.codec {
            _ if numbers.used.is_empty() => {}
            None if numbers.copy(&mut batch.body, input, table, memory)? => {}
            Some(codec) if let Some(buffer) = batch.body.gather(numbers.place.clone(), input, memory)? => {
                numbers.inflate(codec, &buffer, &mut decoder.inflated, table, memory)?;
            }
            _ => return Ok(false),
        }
        if let Some((values, _owner)) = batch.nulls.take() {
            table.write_nulls(numbers.column, 0, &values)?;
        }
        Ok(true)
    }
}
