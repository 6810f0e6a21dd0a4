//! Writes an array's file as its elements come.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::Arc;

use arrayd_formats::{Encoder, FileIndex, Format, Header};
use arrayd_memory::Charge;
use arrayd_tensor::{Cancel, Result, bail};
use bytes::Bytes;

use super::directory::array_path;
use super::encoding::{BLOCK, CHECKSUMS_KEY, Footer};
use super::{ArrayFile, DiskContext, unwritable};

/// A sync cannot be cancelled and holds up those of other requests, so a file is synced after this many blocks.
const BLOCKS_PER_SYNC: usize = 32;

/// The memory that each block takes by the time that the footer is built.
const FOOTER_PER_BLOCK: usize = 128;

/// The file of a durable array that is being written. It is removed unless it is committed.
pub struct FileDraft {
    /// There is none once the file is sealed. It comes first, so that the file is closed before it is discarded.
    draft: Option<Box<Draft>>,
    array: ArrayFile,
}

struct Draft {
    encoder: Encoder,
    sink: Sink,
    _footer: Charge,
}

impl std::fmt::Debug for FileDraft {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "FileDraft({})", array_path(self.array.id))
    }
}

impl FileDraft {
    pub(super) fn begin(context: &Arc<DiskContext>, id: u64, header: Header) -> Result<Self> {
        // The file holds a time's counts, which can be read back in place. The catalogue has its dtype.
        let counts = Header { dtype: header.dtype.storage(), ..header.clone() };
        let encoder = Encoder::new(Format::Arrow, &counts, false, &context.memory)?;
        let len = encoder.encoded_len().unwrap_or_default() as usize;
        context.directory.check_room(len)?;
        let _footer = context.memory.charge(len / BLOCK * FOOTER_PER_BLOCK)?;
        let array =
            ArrayFile::listed(context, id, &header.name, header.dtype, header.shape, Footer::default())?;
        let file = File::create_new(context.directory.join(&array_path(id))).map_err(unwritable)?;
        array.set_listed(false);
        // Until it has its footer, the file shows by itself that it is unfinished.
        context.directory.mark(id);
        let (index, len, block, checksums) = Default::default();
        let mut sink = Sink { file: BufWriter::new(file), index, len, block, checksums };
        sink.write(FileIndex::OPENING)?;
        Ok(Self { draft: Some(Box::new(Draft { encoder, sink, _footer })), array })
    }

    /// Writes the next elements in C order, any whole number of them. After a failure it must be dropped.
    pub fn push(&mut self, elements: Bytes, cancel: &Cancel) -> Result<()> {
        let Some(draft) = &mut self.draft else { bail!(Internal, "a sealed file cannot be written") };
        let mut pieces = Vec::new();
        for block in elements.chunks(BLOCK) {
            cancel.check()?;
            draft.encoder.push(elements.slice_ref(block), &mut pieces)?;
            draft.sink.pass(&mut pieces)?;
        }
        Ok(())
    }

    /// Ends, syncs and closes a file that has all of its elements. Otherwise its commit does that.
    pub fn seal(&mut self, cancel: &Cancel) -> Result<()> {
        cancel.check()?;
        let Some(Draft { encoder, mut sink, _footer }) = self.draft.take().map(|draft| *draft) else {
            return Ok(());
        };
        let mut pieces = Vec::new();
        encoder.finish(&mut pieces)?;
        sink.pass(&mut pieces)?;
        self.array.footer = sink.finish()?;
        Ok(())
    }

    /// Ends and syncs the file, which lasts only as long as its handle unless the catalogue lists it.
    pub(crate) fn finish(mut self, cancel: &Cancel) -> Result<ArrayFile> {
        self.seal(cancel)?;
        if self.array.footer_len() == 0 {
            bail!(Internal, "a file that could not be sealed was to be committed");
        }
        Ok(self.array)
    }
}

/// Takes the checksum of each block, and the place of each batch, on their way to the file.
struct Sink {
    file: BufWriter<File>,
    index: FileIndex,
    len: usize,
    block: crc32fast::Hasher,
    checksums: String,
}

impl Sink {
    fn pass(&mut self, pieces: &mut Vec<Bytes>) -> Result<()> {
        pieces.drain(..).try_for_each(|piece| self.index.push(&piece).and_then(|()| self.write(&piece)))
    }

    fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(unwritable)?;
        while let Some(part) = bytes.split_off(..bytes.len().min(BLOCK - self.len % BLOCK))
            && !part.is_empty()
        {
            self.block.update(part);
            self.len += part.len();
            if self.len.is_multiple_of(BLOCK) {
                self.end_block();
            }
            if self.len.is_multiple_of(BLOCKS_PER_SYNC * BLOCK) {
                self.file.get_ref().sync_data().map_err(unwritable)?;
            }
        }
        Ok(())
    }

    fn end_block(&mut self) {
        self.checksums += &format!("{:08x}", std::mem::take(&mut self.block).finalize());
    }

    fn finish(mut self) -> Result<Footer> {
        if !self.len.is_multiple_of(BLOCK) {
            self.end_block();
        }
        let (footer, file) = (self.index.footer(&[(CHECKSUMS_KEY, &self.checksums)])?, &mut self.file);
        let written = file.write_all(&footer).and_then(|()| file.flush());
        written.and_then(|()| file.get_ref().sync_all()).map_err(unwritable)?;
        Ok(Footer { offset: self.len, len: footer.len(), crc32: crc32fast::hash(&footer) })
    }
}
