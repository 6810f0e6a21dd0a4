//! Reads any range of an array's elements, and verifies every block of the file that it touches.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

use arrayd_formats::FileMap;
use arrayd_tensor::DType;

use super::encoding::{BLOCK, CHECKSUMS_KEY, Footer};

/// An open file whose footer has been verified. Any number of threads may read it at once.
#[derive(Debug)]
pub(super) struct Reader {
    file: File,
    /// Where the footer starts.
    end: usize,
    checksums: Vec<u32>,
    /// Where the values of each batch start.
    batches: Vec<usize>,
    /// The bytes of elements in a full batch and in all, with a byte for each boolean.
    batch_len: usize,
    len: usize,
    is_packed: bool,
}

impl Reader {
    /// Opens a file that holds `len` bytes of elements.
    pub fn open(file: File, place: Footer, dtype: DType, len: usize) -> io::Result<Self> {
        let (found, written) = (file.metadata()?.len(), place.offset as u64 + place.len as u64);
        if found != written {
            return Err(corrupt(format_args!("it has {found} bytes, and {written} were written")));
        }
        let mut footer = vec![0; place.len];
        file.read_exact_at(&mut footer, place.offset as u64)?;
        if crc32fast::hash(&footer) != place.crc32 {
            return Err(corrupt("its footer does not match its checksum"));
        }
        let map = FileMap::new(&footer).map_err(corrupt)?;
        let digits = map.metadata(CHECKSUMS_KEY).unwrap_or_default();
        let checksum = |block: usize| u32::from_str_radix(digits.get(8 * block..8 * block + 8)?, 16).ok();
        let checksums = (0..place.offset.div_ceil(BLOCK)).map(checksum).collect::<Option<_>>();
        let checksums = checksums.ok_or_else(|| corrupt("it lacks checksums"))?;
        let batches =
            map.headers().map(|header| Ok(header.map_err(corrupt)?.end)).collect::<io::Result<_>>()?;

        let end = place.offset;
        let is_packed = dtype == DType::Bool;
        let mut reader = Self { file, end, checksums, batches, batch_len: len, len, is_packed };
        if let Some(Ok(first)) = map.headers().next().filter(|_| reader.batches.len() > 1) {
            let (mut scan, mut header) = (Scan::around(first.start, &reader), vec![0; first.len()]);
            scan.skip_to(first.start)?;
            scan.read(&mut header)?;
            scan.finish_block()?;
            reader.batch_len = FileMap::values(&header).map_err(corrupt)?.saturating_mul(dtype.real().size());
        }
        if len > 0 && (reader.batch_len == 0 || len.div_ceil(reader.batch_len) != reader.batches.len()) {
            return Err(corrupt("its batches do not add up to its shape"));
        }
        Ok(reader)
    }

    /// Fills `out` with the elements from byte `start` on. Reading them all verifies the whole file.
    pub fn read(&self, start: usize, mut out: &mut [u8]) -> io::Result<()> {
        let mut scan = Scan::around(if start == 0 { 0 } else { self.place(start) }, self);
        let mut at = start;
        while !out.is_empty() {
            let within = at % self.batch_len;
            let (part, rest) = out.split_at_mut(out.len().min(self.batch_len - within));
            scan.skip_to(self.place(at))?;
            if self.is_packed {
                scan.read_bits(within % 8, part)?
            } else {
                scan.read(part)?
            }
            (at, out) = (at + part.len(), rest);
        }
        if at == self.len { scan.skip_to(self.end) } else { scan.finish_block() }
    }

    /// Where in the file the byte `at` of the elements is.
    fn place(&self, at: usize) -> usize {
        let within = at % self.batch_len;
        self.batches[at / self.batch_len] + if self.is_packed { within / 8 } else { within }
    }
}

/// A forward pass over the file that checks each block's checksum at the block's end. So bytes that it has read are
/// verified only after [`finish_block`](Self::finish_block).
struct Scan<'a> {
    reader: &'a Reader,
    at: usize,
    block: crc32fast::Hasher,
}

impl<'a> Scan<'a> {
    /// Starts with the block that holds `offset`.
    fn around(offset: usize, reader: &'a Reader) -> Self {
        Self { reader, at: offset - offset % BLOCK, block: crc32fast::Hasher::new() }
    }

    fn read(&mut self, mut out: &mut [u8]) -> io::Result<()> {
        let Reader { file, end, checksums, .. } = self.reader;
        if self.at + out.len() > *end {
            return Err(corrupt("a batch reaches into its footer"));
        }
        while !out.is_empty() {
            let (part, rest) = out.split_at_mut(out.len().min(BLOCK - self.at % BLOCK));
            file.read_exact_at(part, self.at as u64)?;
            self.block.update(part);
            (self.at, out) = (self.at + part.len(), rest);
            if (self.at.is_multiple_of(BLOCK) || self.at == *end)
                && std::mem::take(&mut self.block).finalize() != checksums[(self.at - 1) / BLOCK]
            {
                return Err(corrupt("its contents do not match their checksums"));
            }
        }
        Ok(())
    }

    /// Arrow packs booleans eight to a byte. The first `skipped` bits, fewer than eight, are not wanted.
    fn read_bits(&mut self, skipped: usize, mut booleans: &mut [u8]) -> io::Result<()> {
        let unpack = |group: &mut [u8], byte: u8| {
            group.iter_mut().enumerate().for_each(|(bit, boolean)| *boolean = byte >> bit & 1);
        };
        let mut packed = [0; 16 << 10];
        if skipped > 0 {
            let (first, rest) = booleans.split_at_mut(booleans.len().min(8 - skipped));
            self.read(&mut packed[..1])?;
            unpack(first, packed[0] >> skipped);
            booleans = rest;
        }
        for part in booleans.chunks_mut(8 * packed.len()) {
            self.read(&mut packed[..part.len().div_ceil(8)])?;
            part.chunks_mut(8).zip(&packed).for_each(|(group, &byte)| unpack(group, byte));
        }
        Ok(())
    }

    fn skip_to(&mut self, offset: usize) -> io::Result<()> {
        if offset < self.at {
            return Err(corrupt("its batches overlap"));
        }
        let mut skipped = vec![0; (offset - self.at).min(64 << 10)];
        while self.at < offset {
            let len = skipped.len().min(offset - self.at);
            self.read(&mut skipped[..len])?;
        }
        Ok(())
    }

    fn finish_block(&mut self) -> io::Result<()> {
        self.skip_to(self.at.next_multiple_of(BLOCK).min(self.reader.end))
    }
}

pub(super) fn corrupt(fault: impl Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("it is corrupt: {fault}"))
}
