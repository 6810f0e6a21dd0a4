//! Reads the body of one record batch into a table, buffer by buffer as it arrives.
//!
//! Each column is walked from its outermost list to its values. `used` follows the slots that the
//! batch's rows reach, since the children of a sliced array may hold more.

use std::ops::Range;

use arrayd_tensor::{Allocator, BufferMut, ByteCount, Charge, DType, Error, Kind, Result, bail, error};
use arrow_ipc::RecordBatch;

use super::codec::{Codec, Contents};
use super::column::Level;
use super::table::Table;
use super::{damaged, unsigned};
use crate::collect::{Collector, Joined, Joiner, take};

/// How far past its array a compressed buffer may inflate. Writers pad to at most 64 bytes.
const MAX_PADDING: usize = 4096;

/// How many times the memory limit one upload may inflate to. Offsets and unused slots take no
/// room in the tensor, so memory alone would not bound the work.
const MAX_INFLATED: usize = 16;

/// A buffer in the body, and the array that it belongs to.
struct Part {
    role: Role,
    place: Range<usize>,
    column: usize,
    depth: usize,
    /// The length of the array.
    slots: usize,
    /// The dtype of the column's innermost values.
    stored: DType,
}

#[derive(Clone, Copy)]
enum Role {
    Validity { has_nulls: bool },
    Offsets { width: usize },
    Values,
}

pub struct BatchReader {
    rows: usize,
    codec: Option<Codec>,
    parts: std::vec::IntoIter<Part>,
    /// The part that is being read, whose `used` slots have been checked.
    current: Option<Part>,
    used: Range<usize>,
    /// The validity bitmap of the values that are being read, if some of them are null.
    validity: Option<BufferMut>,
    /// How much of the body has been read.
    at: usize,
    body_len: usize,
    joiner: Joiner,
    _parts_charge: Charge,
}

impl BatchReader {
    pub fn new(batch: RecordBatch, body_len: usize, table: &Table, memory: &Allocator) -> Result<Self> {
        let (nodes, buffers) = (batch.nodes().unwrap_or_default(), batch.buffers().unwrap_or_default());
        let parts_charge = memory.charge(buffers.len() * size_of::<Part>())?;
        let mut parts = Vec::with_capacity(buffers.len());
        let (mut nodes, mut buffers) = (nodes.iter(), buffers.iter());
        let mismatch = || damaged("a batch does not have the arrays and buffers that the schema needs");
        let rows = unsigned(batch.length(), "the length of a batch")?;
        let mut view_buffers = batch.variadicBufferCounts().unwrap_or_default().iter();
        let levels = &table.columns.common.levels;
        let mut column = 0;
        let mut end = 0;
        for skipped in &table.columns.skipped {
            if let Some(extent) = skipped {
                let mut buffer_count = extent.buffers;
                for _ in 0..extent.views {
                    let more = unsigned(view_buffers.next().ok_or_else(mismatch)?, "a count of buffers")?;
                    buffer_count = buffer_count.saturating_add(more);
                }
                if nodes.by_ref().take(extent.nodes).count() < extent.nodes
                    || buffers.by_ref().take(buffer_count).count() < buffer_count
                {
                    return Err(mismatch());
                }
                continue;
            }
            let stored = table.columns.data[column].stored;
            for depth in 0..=levels.len() {
                let node = nodes.next().ok_or_else(mismatch)?;
                let slots = unsigned(node.length(), "the length of an array")?;
                if depth == 0 && slots != rows {
                    return Err(damaged(format_args!("a batch of {rows} rows has a column of {slots}")));
                }
                let contents = match levels.get(depth) {
                    Some(Level::Fixed { .. }) => None,
                    Some(&Level::Variable { width, .. }) => Some(Role::Offsets { width }),
                    None => Some(Role::Values),
                };
                for role in [Role::Validity { has_nulls: node.null_count() != 0 }].into_iter().chain(contents)
                {
                    let buffer = buffers.next().ok_or_else(mismatch)?;
                    let len = unsigned(buffer.length(), "the length of a buffer")?;
                    // Writers differ on where an empty buffer lies.
                    let start = if len == 0 { end } else { unsigned(buffer.offset(), "a buffer's offset")? };
                    if start < end || start > body_len || len > body_len - start {
                        return Err(damaged("a buffer overlaps another, or lies outside the body"));
                    }
                    end = start + len;
                    parts.push(Part { role, place: start..end, column, depth, slots, stored });
                }
            }
            column += 1;
        }
        if nodes.next().is_some() || buffers.next().is_some() {
            return Err(mismatch());
        }
        Ok(Self {
            rows,
            codec: batch.compression().map(Codec::of).transpose()?,
            parts: parts.into_iter(),
            current: None,
            used: 0..0,
            validity: None,
            at: 0,
            body_len,
            joiner: Joiner::default(),
            _parts_charge: parts_charge,
        })
    }

    /// Whether the next bytes may take far more work than copying them: to decompress them, to convert
    /// them, or to write the NaNs of a whole column after its last.
    pub fn may_inflate(&self, table: &Table) -> bool {
        self.codec.is_some() || table.columns.is_mixed || self.validity.is_some()
    }

    /// Reads from `input` up to the end of the body, and says whether that was reached.
    pub fn push(&mut self, input: &mut &[u8], table: &mut Table, memory: &Allocator) -> Result<bool> {
        loop {
            let part = match self.current.take() {
                Some(part) => part,
                None => match self.parts.next() {
                    Some(part) => self.enter(part, table, memory)?,
                    None => break,
                },
            };
            let done = self.skip_to(part.place.start, input) && self.read(&part, input, table, memory)?;
            if !done {
                self.current = Some(part);
                return Ok(false);
            }
            if let Some(bitmap) = self.validity.take_if(|_| matches!(part.role, Role::Values)) {
                table.write_nans(part.column, nulls(&bitmap, self.used.clone()))?;
            }
        }
        let done = self.skip_to(self.body_len, input);
        if done {
            table.rows += self.rows;
        }
        Ok(done)
    }

    fn skip_to(&mut self, place: usize, input: &mut &[u8]) -> bool {
        self.at += take(input, place.saturating_sub(self.at)).len();
        self.at >= place
    }

    /// Moves `used` to the array of `part`, and makes room for the batch at its first values.
    fn enter(&mut self, part: Part, table: &mut Table, memory: &Allocator) -> Result<Part> {
        match part.role {
            Role::Validity { .. } if part.depth == 0 => self.used = 0..self.rows,
            Role::Validity { .. } => {
                if let Level::Fixed { len, .. } = table.columns.common.levels[part.depth - 1] {
                    self.used = self.used.start.saturating_mul(len)..self.used.end.saturating_mul(len);
                }
                if self.used.end > part.slots {
                    return Err(damaged("a list reaches past the values that it has"));
                }
            }
            Role::Offsets { .. } => {}
            Role::Values => {
                if self.codec.is_none() {
                    check_len(&part, part.place.len())?;
                }
                if part.column == 0 {
                    table.grow(self.rows, memory)?;
                }
            }
        }
        Ok(part)
    }

    /// Reads from `input` up to the end of `part`, and says whether that was reached.
    fn read(
        &mut self,
        part: &Part,
        input: &mut &[u8],
        table: &mut Table,
        memory: &Allocator,
    ) -> Result<bool> {
        match part.role {
            Role::Validity { has_nulls: false } => Ok(true),
            Role::Values if self.codec.is_none() && part.stored != DType::Bool => {
                self.read_values(part, input, table, memory)
            }
            _ => {
                let Some(buffer) = self.joiner.join(input, part.place.len(), memory)? else {
                    return Ok(false);
                };
                self.at = part.place.end;
                self.read_whole(part, &buffer, table, memory)?;
                Ok(true)
            }
        }
    }

    /// Writes uncompressed values into the table as they arrive, and says whether the last has.
    fn read_values(
        &mut self,
        part: &Part,
        input: &mut &[u8],
        table: &mut Table,
        memory: &Allocator,
    ) -> Result<bool> {
        let size = part.stored.size();
        let start = part.place.start + self.used.start * size;
        let end = part.place.start + self.used.end * size;
        if !self.skip_to(start, input) {
            return Ok(false);
        }
        while self.at < end {
            // A value that is cut between two pieces of input is joined and written on its own.
            let whole = if self.joiner.is_empty() { input.len().min(end - self.at) / size } else { 0 };
            let Some(values) = self.joiner.join(input, whole.max(1) * size, memory)? else {
                return Ok(false);
            };
            table.write(part.column, (self.at - start) / size, &values)?;
            self.at += values.len();
        }
        Ok(true)
    }

    fn read_whole(
        &mut self,
        part: &Part,
        buffer: &[u8],
        table: &mut Table,
        memory: &Allocator,
    ) -> Result<()> {
        if self.used.is_empty() {
            self.used = 0..0;
            return Ok(());
        }
        let contents = Contents::of(buffer, self.codec)?;
        let needed = check_len(part, contents.len())?;
        let is_packed = part.stored == DType::Bool;
        let bytes = match contents {
            Contents::Plain(bytes) => Joined::Borrowed(bytes),
            Contents::Compressed { codec, frame, len } => {
                if len - needed > MAX_PADDING {
                    return Err(damaged(format_args!(
                        "a buffer declares {len} bytes where {needed} are needed"
                    )));
                }
                table.inflated = table.inflated.saturating_add(len);
                if table.inflated / MAX_INFLATED > memory.limit() {
                    let limit = ByteCount(memory.limit());
                    bail!(
                        TooLarge,
                        "the Arrow data inflates to over {MAX_INFLATED} times {limit} (--memory)"
                    );
                }
                let is_tail = table.columns.data.len() == 1 && self.used.start == 0 && !is_packed;
                if matches!(part.role, Role::Values) && is_tail {
                    let end = table.data.len();
                    let start = end - self.used.len() * part.stored.size();
                    table.data.resize(start.saturating_add(len))?;
                    codec.inflate(frame, &mut table.data.bytes_mut()[start..])?;
                    return table.data.resize(end);
                }
                let mut inflated = Collector::with_capacity(len, memory)?;
                inflated.resize(len)?;
                codec.inflate(frame, inflated.bytes_mut())?;
                Joined::Copied(inflated)
            }
        };
        let Range { start, end } = self.used;
        match part.role {
            Role::Validity { .. } => return self.read_validity(part, &bytes, table, memory),
            Role::Offsets { width } => {
                self.used =
                    self.read_offsets(part, &bytes[start * width..(end + 1) * width], width, table)?;
            }
            Role::Values if is_packed => table.write_bits(part.column, &bytes, start..end),
            Role::Values => {
                let size = part.stored.size();
                table.write(part.column, 0, &bytes[start * size..end * size])?;
            }
        }
        Ok(())
    }

    /// Keeps the bitmap of values whose nulls become NaN, and refuses any other null.
    fn read_validity(&mut self, part: &Part, bitmap: &[u8], table: &Table, memory: &Allocator) -> Result<()> {
        let Some(slot) = nulls(bitmap, self.used.clone()).next() else {
            if self.used.len() == part.slots {
                return Err(damaged("an array counts nulls that it does not have"));
            }
            return Ok(());
        };
        let common = &table.columns.common;
        if part.depth < common.levels.len() {
            return Err(refusal(part, slot, table, "is null in place of a list, which a tensor cannot hold"));
        }
        // pyarrow turns integers with nulls into float64, so they keep their value only in such a table.
        if part.stored.kind() != Kind::Float && common.stored != DType::Float64 {
            let fault =
                format!("is null, which {} cannot hold; cast the column to a float for NaN", part.stored);
            return Err(refusal(part, slot, table, &fault));
        }
        self.validity = Some(memory.copy(&bitmap[..self.used.end.div_ceil(8)])?);
        Ok(())
    }

    /// Checks that the used lists all have one length, and returns the slots that they reach.
    fn read_offsets(
        &self,
        part: &Part,
        bytes: &[u8],
        width: usize,
        table: &mut Table,
    ) -> Result<Range<usize>> {
        let offset = |at: usize| {
            let mut wide = [0; 8];
            wide[8 - width..].copy_from_slice(&bytes[at * width..][..width]);
            unsigned(i64::from_le_bytes(wide) >> (64 - 8 * width), "the offset of a list")
        };
        let first = offset(0)?;
        let mut start = first;
        for slot in 0..self.used.len() {
            let end = offset(slot + 1)?;
            let found = end.checked_sub(start).ok_or_else(|| damaged("the offsets of a list decrease"))?;
            if let Level::Variable { len, .. } = &mut table.columns.common.levels[part.depth]
                && let expected = *len.get_or_insert(found)
                && found != expected
            {
                let fault =
                    format!("is a list of {found} where others have {expected}; lengths must be equal");
                return Err(refusal(part, slot, table, &fault));
            }
            start = end;
        }
        Ok(first..start)
    }
}

/// The positions of the nulls among the `used` slots of a validity bitmap, counted from the first of those.
fn nulls(bitmap: &[u8], used: Range<usize>) -> impl Iterator<Item = usize> {
    let first = used.start;
    used.filter(|slot| bitmap[slot / 8] >> (slot % 8) & 1 == 0).map(move |slot| slot - first)
}

/// Returns the bytes that the array of `part` needs, refusing a buffer of `len` that lacks them.
fn check_len(part: &Part, len: usize) -> Result<usize> {
    let needed = match part.role {
        Role::Offsets { width } => (part.slots + 1).saturating_mul(width),
        Role::Values if part.stored != DType::Bool => part.slots.saturating_mul(part.stored.size()),
        _ => part.slots.div_ceil(8),
    };
    if len < needed {
        return Err(damaged(format_args!("an array of {} values has a buffer of {len} bytes", part.slots)));
    }
    Ok(needed)
}

/// Names the place of the `slot`th used slot of an array: `column "x": row 7, item [2]`.
fn refusal(part: &Part, mut slot: usize, table: &Table, fault: &str) -> Error {
    let mut item = String::new();
    for level in table.columns.common.levels[..part.depth].iter().rev() {
        item.insert_str(0, &format!("[{}]", slot % level.len()));
        slot /= level.len();
    }
    let (row, comma) = (table.rows + slot, if item.is_empty() { "" } else { ", item " });
    error!(InvalidArgument, "row {row}{comma}{item} {fault}")
        .about(format!("column {:?}", table.columns.data[part.column].name))
}
