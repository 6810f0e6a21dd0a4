//! Reads the body of one record batch into a table, buffer by buffer as it arrives.
//!
//! Each column is walked from its outermost list to its values. `used` follows the slots that the
//! batch's rows reach, since the children of a sliced array may hold more.

use std::ops::Range;

use arrayd_tensor::{ByteCount, Charge, DType, Error, Memory, Result, bail, error};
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
}

#[derive(Clone, Copy)]
enum Role {
    Validity { has_nulls: bool },
    Offsets { width: usize },
    Values,
}

pub struct BatchReader {
    rows: usize,
    pub codec: Option<Codec>,
    parts: std::vec::IntoIter<Part>,
    /// The part that is being read, whose `used` slots have been checked.
    current: Option<Part>,
    used: Range<usize>,
    /// How much of the body has been read.
    at: usize,
    body_len: usize,
    joiner: Joiner,
    _parts_charge: Charge,
}

impl BatchReader {
    pub fn new(batch: RecordBatch, body_len: usize, table: &Table, memory: &Memory) -> Result<Self> {
        let (nodes, buffers) = (batch.nodes().unwrap_or_default(), batch.buffers().unwrap_or_default());
        let parts_charge = memory.charge(buffers.len() * size_of::<Part>())?;
        let mut parts = Vec::with_capacity(buffers.len());
        let (mut nodes, mut buffers) = (nodes.iter(), buffers.iter());
        let mismatch = || damaged("a batch does not have the arrays and buffers that the schema needs");
        let rows = unsigned(batch.length(), "the length of a batch")?;
        let mut end = 0;
        for column in 0..table.names.len() {
            for depth in 0..=table.column.levels.len() {
                let node = nodes.next().ok_or_else(mismatch)?;
                let slots = unsigned(node.length(), "the length of an array")?;
                if depth == 0 && slots != rows {
                    return Err(damaged(format_args!("a batch of {rows} rows has a column of {slots}")));
                }
                let contents = match table.column.levels.get(depth) {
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
                    parts.push(Part { role, place: start..end, column, depth, slots });
                }
            }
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
            at: 0,
            body_len,
            joiner: Joiner::default(),
            _parts_charge: parts_charge,
        })
    }

    /// Reads from `input` up to the end of the body, and says whether that was reached.
    pub fn push(&mut self, input: &mut &[u8], table: &mut Table, memory: &Memory) -> Result<bool> {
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
    fn enter(&mut self, part: Part, table: &mut Table, memory: &Memory) -> Result<Part> {
        match part.role {
            Role::Validity { .. } if part.depth == 0 => self.used = 0..self.rows,
            Role::Validity { .. } => {
                if let Level::Fixed { len, .. } = table.column.levels[part.depth - 1] {
                    self.used = self.used.start.saturating_mul(len)..self.used.end.saturating_mul(len);
                }
                if self.used.end > part.slots {
                    return Err(damaged("a list reaches past the values that it has"));
                }
            }
            Role::Offsets { .. } => {}
            Role::Values => {
                if self.codec.is_none() {
                    check_len(&part, part.place.len(), table)?;
                }
                if part.column == 0 {
                    table.grow(self.rows, memory)?;
                }
            }
        }
        Ok(part)
    }

    /// Reads from `input` up to the end of `part`, and says whether that was reached.
    fn read(&mut self, part: &Part, input: &mut &[u8], table: &mut Table, memory: &Memory) -> Result<bool> {
        match part.role {
            Role::Validity { has_nulls: false } => Ok(true),
            Role::Values if self.codec.is_none() && table.column.stored != DType::Bool => {
                let size = table.column.stored.size();
                let start = part.place.start + self.used.start * size;
                let end = part.place.start + self.used.end * size;
                if self.skip_to(start, input) {
                    let bytes = take(input, end - self.at);
                    table.write(part.column, self.at - start, bytes);
                    self.at += bytes.len();
                }
                Ok(self.at == end)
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

    fn read_whole(&mut self, part: &Part, buffer: &[u8], table: &mut Table, memory: &Memory) -> Result<()> {
        if self.used.is_empty() {
            self.used = 0..0;
            return Ok(());
        }
        let contents = Contents::of(buffer, self.codec)?;
        let needed = check_len(part, contents.len(), table)?;
        let is_packed = table.column.stored == DType::Bool;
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
                let is_tail = table.names.len() == 1 && self.used.start == 0 && !is_packed;
                if matches!(part.role, Role::Values) && is_tail {
                    let end = table.data.len();
                    let start = end - self.used.len() * table.column.stored.size();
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
            Role::Validity { .. } => return self.refuse_nulls(part, &bytes, table),
            Role::Offsets { width } => {
                self.used =
                    self.read_offsets(part, &bytes[start * width..(end + 1) * width], width, table)?;
            }
            Role::Values if is_packed => table.write_bits(part.column, &bytes, start..end),
            Role::Values => {
                let size = table.column.stored.size();
                table.write(part.column, 0, &bytes[start * size..end * size]);
            }
        }
        Ok(())
    }

    fn refuse_nulls(&self, part: &Part, bitmap: &[u8], table: &Table) -> Result<()> {
        match self.used.clone().position(|slot| bitmap[slot / 8] >> (slot % 8) & 1 == 0) {
            Some(slot) => Err(refusal(part, slot, table, "is null, which a tensor cannot hold")),
            None if self.used.len() == part.slots => {
                Err(damaged("an array counts nulls that it does not have"))
            }
            None => Ok(()),
        }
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
            if let Level::Variable { len, .. } = &mut table.column.levels[part.depth]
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

/// Returns the bytes that the array of `part` needs, refusing a buffer of `len` that lacks them.
fn check_len(part: &Part, len: usize, table: &Table) -> Result<usize> {
    let needed = match part.role {
        Role::Offsets { width } => (part.slots + 1).saturating_mul(width),
        Role::Values if table.column.stored != DType::Bool => {
            part.slots.saturating_mul(table.column.stored.size())
        }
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
    for level in table.column.levels[..part.depth].iter().rev() {
        item.insert_str(0, &format!("[{}]", slot % level.len()));
        slot /= level.len();
    }
    let (row, comma) = (table.rows + slot, if item.is_empty() { "" } else { ", item " });
    error!(InvalidArgument, "row {row}{comma}{item} {fault}")
        .about(format!("column {:?}", table.names[part.column]))
}
