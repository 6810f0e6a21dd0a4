//! Moves a buffer of plain numbers from the body of a batch into the table, with no copy in between.

use std::ops::Range;

use arrayd_tensor::{Allocator, Result};
use arrow_ipc::CompressionType;

use super::codec::{self, Inflated};
use super::damaged;
use super::table::Table;
use crate::collect::{Collector, Cursor, take};

/// The values buffer of one column in one batch.
pub struct Numbers {
    pub column: usize,
    /// Where the buffer lies in the body.
    pub place: Range<usize>,
    pub codec: Option<CompressionType>,
    /// The bytes of the whole array.
    pub len: usize,
    /// The bytes of those that the batch's rows reach. The items of a sliced list may hold more.
    pub used: Range<usize>,
}

impl Numbers {
    /// Refuses a buffer that has only `found` bytes.
    pub fn check_len(&self, found: usize) -> Result<()> {
        if found < self.len {
            return Err(damaged(format_args!("an array of {} bytes has a buffer of {found}", self.len)));
        }
        Ok(())
    }

    /// Writes uncompressed numbers as they arrive, and says whether the last has.
    pub fn copy(
        &self,
        body: &mut Cursor,
        input: &mut &[u8],
        table: &mut Table,
        memory: &Allocator,
    ) -> Result<bool> {
        let size = table.columns.data[self.column].stored.size();
        let start = self.place.start + self.used.start;
        let end = self.place.start + self.used.end;
        while body.skip_to(start, input) && body.at < end {
            // A number that is cut between two pieces of input is joined and written on its own.
            let whole = if body.is_joining() { 0 } else { input.len().min(end - body.at) / size };
            let first = (body.at - start) / size;
            let Some(bytes) = body.gather(body.at..body.at + whole.max(1) * size, input, memory)? else {
                break;
            };
            table.write(self.column, first, &bytes)?;
        }
        Ok(body.at >= end)
    }

    /// Adds up to `room` bytes of uncompressed numbers to the end of a table that has no other column, and says whether
    /// the last has been added. The table `lacks` this many bytes until the batch ends.
    pub fn append(
        &self,
        body: &mut Cursor,
        input: &mut &[u8],
        table: &mut Table,
        lacks: usize,
        room: usize,
    ) -> Result<bool> {
        let end = self.place.start + self.used.end;
        if !body.skip_to(self.place.start + self.used.start, input) {
            return Ok(false);
        } else if end.checked_sub(body.at) != Some(lacks) {
            return Err(damaged("a column does not have the rows of its batch"));
        }
        let bytes = take(input, lacks.min(room));
        body.at += bytes.len();
        table.data.extend(bytes).map(|()| body.at == end)
    }

    /// Writes the numbers that `buffer` holds compressed.
    pub fn inflate(
        &self,
        codec: CompressionType,
        buffer: &[u8],
        inflated: &mut Inflated,
        table: &mut Table,
        memory: &Allocator,
    ) -> Result<()> {
        let (len, frame) = codec::split(buffer, self.len)?;
        self.check_len(len.unwrap_or(frame.len()))?;
        let Some(len) = len else { return table.write(self.column, 0, &frame[self.used.clone()]) };
        inflated.add(len, memory)?;
        if table.columns.data.len() == 1 && self.used.start == 0 {
            // The numbers are the end of the tensor, so they are inflated in place, and any excess is cut off.
            let end = table.data.len();
            let start = end - self.used.len();
            table.data.resize(start.saturating_add(len))?;
            codec::inflate(codec, frame, &mut table.data.bytes_mut()[start..])?;
            return table.data.resize(end);
        }
        let mut bytes = Collector::with_capacity(len, memory)?;
        bytes.resize(len)?;
        codec::inflate(codec, frame, bytes.bytes_mut())?;
        table.write(self.column, 0, &bytes[self.used.clone()])
    }
}
