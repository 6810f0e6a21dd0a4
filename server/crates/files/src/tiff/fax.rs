//! The CCITT compressions of black and white images: modified Huffman, and fax groups 3 and 4.

use std::slice::ChunksExactMut;

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};
use hayro_ccitt::{DecodeSettings, Decoder, EncodingMode};

use super::page::Page;
use super::unsupported;
use crate::codecs::{Codec, damaged, filled};

/// Decodes to rows of bits, in which the runs that a fax calls black are ones.
#[derive(Debug)]
pub struct Fax {
    columns: u32,
    compression: u64,
    is_two_dimensional: bool,
}

impl Fax {
    pub fn new(page: &Page) -> Result<Self> {
        let storage = page.storage;
        match u32::try_from(storage.segment[2]) {
            Ok(columns @ 1..0x1000_0000) if storage.bits == Some(1) && storage.shape[4] == 1 => Ok(Self {
                columns,
                compression: storage.compression,
                is_two_dimensional: page.fax_options & 1 == 1,
            }),
            _ => Err(unsupported("fax compression of anything but rows of single bits")),
        }
    }
}

impl Codec for Fax {
    /// The decoder lists where the colour changes in two rows, and those lists grow by doubling.
    fn scratch_bytes(&self, _: usize) -> usize {
        16 * (self.columns as usize + 16)
    }

    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, _: &Cancel) -> Result<BufferMut> {
        let row_len = self.columns.div_ceil(8) as usize;
        let settings = DecodeSettings {
            columns: self.columns,
            rows: (room / row_len).try_into().unwrap_or(u32::MAX),
            end_of_block: true,
            end_of_line: self.compression == 3,
            rows_are_byte_aligned: self.compression == 2,
            encoding: match self.compression {
                4 => EncodingMode::Group4,
                3 if self.is_two_dimensional => EncodingMode::Group3_2D,
                _ => EncodingMode::Group3_1D,
            },
            strict: true,
            cancel: None,
        };
        let _charge = memory.charge(self.scratch_bytes(room))?;
        filled(room, memory, |out| {
            let mut rows = Rows { free: out.chunks_exact_mut(row_len), columns: self.columns, count: 0 };
            // The last strip may end in an error after its few rows. Too few rows are refused by the caller.
            match hayro_ccitt::decode(&bytes, &mut rows, &settings) {
                Err(fault) if rows.count == 0 => Err(damaged(format_args!("its fax stream says: {fault}"))),
                _ => Ok(rows.count * row_len),
            }
        })
    }
}

struct Rows<'a> {
    free: ChunksExactMut<'a, u8>,
    columns: u32,
    count: usize,
}

impl Decoder for Rows<'_> {
    fn push_row(&mut self, changes: &[u32]) {
        let Some(row) = self.free.next() else { return };
        row.fill(0);
        for run in changes.chunks(2) {
            let end = run.get(1).map_or(self.columns, |&end| end.min(self.columns));
            (run[0]..end).for_each(|column| row[column as usize / 8] |= 0x80 >> (column % 8));
        }
        self.count += 1;
    }
}
