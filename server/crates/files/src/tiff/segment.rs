//! Decodes a strip or a tile, which tifffile calls a segment.

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};

use super::page::Storage;
use super::product;
use super::samples::Samples;
use crate::codecs::{Codec, damaged};

/// No budget has room for a segment of more bytes than this, and sums of a few such lengths do not overflow.
const LONGEST: u64 = 1 << 48;

/// All the steps from a segment's stored bytes to its little-endian elements. They go row by row, so they are one codec.
#[derive(Debug)]
pub struct Segment {
    samples: Samples,
    is_bit_reversed: bool,
    compression: Option<Box<dyn Codec>>,
    is_tiled: bool,
    /// The slices, the rows of each and the bytes of a row, once decompressed.
    stored: [usize; 3],
    /// The same for the elements, without the part of a tile that is beyond the whole image's size.
    kept: [usize; 3],
    /// The rows of the image in the segments at its lower edge.
    last_rows: usize,
    /// The bytes in the longest stored segment.
    longest: usize,
}

impl Segment {
    pub fn new(
        storage: &Storage,
        samples: Samples,
        compression: Option<Box<dyn Codec>>,
        longest: usize,
    ) -> Result<Self> {
        let ([_, depth, length, width, per_pixel], [slices, rows, columns]) =
            (storage.shape, storage.segment);
        let size = samples.dtype.size() as u64;
        if product(&[slices, rows, columns, per_pixel, size]) > LONGEST {
            return Err(super::damaged(format_args!(
                "its strips or tiles have {rows} rows of {columns} pixels"
            )));
        }
        let row = (columns * per_pixel * samples.bits as u64).div_ceil(8);
        Ok(Self {
            samples,
            is_bit_reversed: storage.is_bit_reversed && !storage.is_jpeg(),
            compression,
            is_tiled: storage.is_tiled,
            stored: [slices, rows, row].map(|len| len as usize),
            kept: [slices.min(depth), rows.min(length), columns.min(width) * per_pixel * size]
                .map(|len| len as usize),
            last_rows: ((length - 1) % rows + 1) as usize,
            longest,
        })
    }

    fn stored_len(&self) -> usize {
        self.stored.iter().product()
    }

    /// Whether the decompressed bytes become the elements where they lie.
    fn converts_in_place(&self) -> bool {
        self.samples.is_in_place() && self.stored == self.kept
    }

    /// How many rows of each slice to take from `len` decompressed bytes. The last strip is shorter than the others, and
    /// some writers also end the lowest tiles with the image.
    fn rows_in(&self, len: usize) -> Result<usize> {
        let short = self.last_rows * self.stored[2];
        if len >= self.stored_len() {
            Ok(self.kept[1])
        } else if self.stored[0] == 1 && (len == short || len > short && !self.is_tiled) {
            Ok(self.last_rows)
        } else {
            Err(damaged(format_args!("a strip or tile holds {len} bytes, not {}", self.stored_len())))
        }
    }
}

impl Codec for Segment {
    fn most_encoded(&self, _: usize) -> usize {
        self.longest
    }

    fn scratch_bytes(&self, _: usize) -> usize {
        let Some(compression) = &self.compression else { return 0 };
        // A short strip moves to a smaller buffer, so even one that converts in place may need a second.
        Memory::footprint(self.stored_len()) + compression.scratch_bytes(self.stored_len())
    }

    fn decode(&self, mut bytes: BufferMut, _: usize, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        if self.is_bit_reversed {
            bytes.iter_mut().for_each(|byte| *byte = byte.reverse_bits());
        }
        if let Some(compression) = &self.compression {
            bytes = compression.decode(bytes, self.stored_len(), memory, cancel)?;
        }
        let ([slices, all_rows, row_len], rows) = (self.kept, self.rows_in(bytes.len())?);
        let len = slices * row_len * if self.is_tiled { all_rows } else { rows };
        if self.converts_in_place() && bytes.len() >= len {
            bytes.resize(len)?;
            bytes.chunks_exact_mut(row_len).for_each(|row| self.samples.restore(row));
            return Ok(bytes);
        }
        let mut out = memory.alloc(len)?;
        let (filled, padding) = out.split_at_mut(slices * rows * row_len);
        padding.fill(0);
        for (number, row) in filled.chunks_exact_mut(row_len).enumerate() {
            if number % 256 == 255 {
                cancel.check()?;
            }
            let start = (number / rows * self.stored[1] + number % rows) * self.stored[2];
            self.samples.decode(&mut bytes[start..][..self.stored[2]], row);
        }
        Ok(out)
    }
}
