//! An array as an Arrow IPC file with checksums.
//!
//! The footer holds a CRC-32 for each MiB that lies before it, and the catalogue one for the footer.
//! So every byte is covered, a file cannot pass for another, and any range can be checked by itself
//! however long the rows are.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;

use arrayd_formats::{Encoder, FileIndex, FileMap, Format, Header};
use arrayd_tensor::{Cancel, DType, Memory, Result, Tensor};
use serde::{Deserialize, Serialize};

use super::unwritable;

/// The key of the checksums in the footer's metadata: eight hexadecimal digits for each block.
const CHECKSUMS_KEY: &str = "arrayd:crc32";
const BLOCK: usize = 1 << 20;

/// A sync cannot be cancelled and holds up those of other requests, so none is left more than this.
const BLOCKS_PER_SYNC: usize = 32;

/// What the catalogue keeps to recognise a file by.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub(super) struct Seal {
    offset: usize,
    len: usize,
    crc32: u32,
}

/// Writes and syncs a compact tensor whose buffer is at hand.
pub(super) fn write(
    file: &File,
    name: &str,
    tensor: &Tensor,
    memory: &Memory,
    cancel: &Cancel,
) -> Result<Seal> {
    let header = Header { name: name.to_owned(), dtype: tensor.dtype(), shape: tensor.shape().into() };
    let mut encoder = Encoder::new(Format::Arrow, &header, false, memory)?;
    let (mut sink, mut index, mut pieces) =
        (Summed::new(BufWriter::new(file)), FileIndex::default(), Vec::new());
    sink.write_all(FileIndex::OPENING).map_err(unwritable)?;
    let mut pass = |piece: &[u8]| index.push(piece).and_then(|()| sink.write_all(piece).map_err(unwritable));

    let elements = tensor.buffer().clone().into_bytes();
    for (count, block) in (1..).zip(elements.chunks(BLOCK)) {
        cancel.check()?;
        encoder.push(elements.slice_ref(block), &mut pieces)?;
        pieces.drain(..).try_for_each(|piece| pass(&piece))?;
        if count % BLOCKS_PER_SYNC == 0 {
            file.sync_data().map_err(unwritable)?;
        }
    }
    cancel.check()?;
    encoder.finish(&mut pieces)?;
    pieces.iter().try_for_each(|piece| pass(piece))?;

    let offset = sink.len;
    let (mut sink, checksums) = sink.finish();
    let footer = index.footer(&[(CHECKSUMS_KEY, &checksums)])?;
    sink.write_all(&footer).and_then(|()| sink.flush()).and_then(|()| file.sync_all()).map_err(unwritable)?;
    Ok(Seal { offset, len: footer.len(), crc32: crc32fast::hash(&footer) })
}

/// Fills `out` with the elements, unless the file differs in any way from what was written.
pub(super) fn read(file: &File, seal: Seal, dtype: DType, mut out: &mut [u8]) -> io::Result<()> {
    let (found, written) = (file.metadata()?.len(), seal.offset as u64 + seal.len as u64);
    if found != written {
        return Err(corrupt(format_args!("it has {found} bytes, and {written} were written")));
    }
    let mut footer = vec![0; seal.len];
    file.read_exact_at(&mut footer, seal.offset as u64)?;
    if crc32fast::hash(&footer) != seal.crc32 {
        return Err(corrupt("its footer does not match its checksum"));
    }
    let map = FileMap::new(&footer).map_err(corrupt)?;

    let mut source = Summed::new(BufReader::new(file));
    for place in map.headers() {
        let place = place.map_err(corrupt)?;
        source.skip_to(place.start)?;
        let mut header = vec![0; place.len()];
        source.read_exact(&mut header)?;
        let len = FileMap::values(&header).map_err(corrupt)?.saturating_mul(dtype.real().size());
        let values = out.split_off_mut(..len).ok_or_else(|| corrupt("it has too many elements"))?;
        match dtype {
            DType::Bool => read_bits(&mut source, values)?,
            _ => values.chunks_mut(BLOCK).try_for_each(|block| source.read_exact(block))?,
        }
    }
    source.skip_to(seal.offset)?;
    if map.metadata(CHECKSUMS_KEY) != Some(&source.finish().1) || !out.is_empty() {
        return Err(corrupt("its contents do not match their checksums"));
    }
    Ok(())
}

/// Arrow packs booleans eight to a byte.
fn read_bits(source: &mut impl Read, booleans: &mut [u8]) -> io::Result<()> {
    let mut packed = [0; 4096];
    for part in booleans.chunks_mut(8 * packed.len()) {
        source.read_exact(&mut packed[..part.len().div_ceil(8)])?;
        for (group, byte) in part.chunks_mut(8).zip(packed) {
            group.iter_mut().enumerate().for_each(|(bit, boolean)| *boolean = byte >> bit & 1);
        }
    }
    Ok(())
}

fn corrupt(fault: impl Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("it is corrupt: {fault}"))
}

/// Takes the checksum of each block of what is read or written through it.
struct Summed<T> {
    inner: T,
    len: usize,
    block: crc32fast::Hasher,
    checksums: String,
}

impl<T> Summed<T> {
    fn new(inner: T) -> Self {
        Self { inner, len: 0, block: crc32fast::Hasher::new(), checksums: String::new() }
    }

    fn note(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (part, rest) = bytes.split_at(bytes.len().min(BLOCK - self.len % BLOCK));
            self.block.update(part);
            (self.len, bytes) = (self.len + part.len(), rest);
            if self.len.is_multiple_of(BLOCK) {
                self.end_block();
            }
        }
    }

    fn end_block(&mut self) {
        self.checksums += &format!("{:08x}", std::mem::take(&mut self.block).finalize());
    }

    fn finish(mut self) -> (T, String) {
        if !self.len.is_multiple_of(BLOCK) {
            self.end_block();
        }
        (self.inner, self.checksums)
    }
}

impl<T: Read> Summed<T> {
    fn skip_to(&mut self, offset: usize) -> io::Result<()> {
        let gap = offset.checked_sub(self.len).ok_or_else(|| corrupt("its batches overlap"))?;
        io::copy(&mut self.take(gap as u64), &mut io::sink()).map(drop)
    }
}

impl<T: Read> Read for Summed<T> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.inner.read(out).inspect(|&len| self.note(&out[..len]))
    }
}

impl<T: Write> Write for Summed<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).inspect(|&len| self.note(&bytes[..len]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
