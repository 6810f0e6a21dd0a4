//! Turns an IPC stream into an IPC file as it is written, and locates the batches of such a file.
//!
//! A file is the stream between two magic words, with a footer that repeats the schema and says where
//! each batch lies. arrow-ipc's `FileWriter` would need each batch whole.

use std::ops::Range;

use arrayd_tensor::{Result, error};
use arrow_ipc::convert::{metadata_to_fb, schema_to_fb_offset, try_schema_from_ipc_buffer};
use arrow_ipc::{Block, Footer, FooterArgs, MessageHeader, MetadataVersion};
use flatbuffers::FlatBufferBuilder;

use super::message::{read_footer, read_message};
use super::{FILE_MAGIC, damaged, unsigned};

/// Each message opens with a marker and the length of its metadata.
const PREFIX: usize = 8;

/// Notes where the messages of an Arrow stream lie, for the footer of a file.
#[derive(Default)]
pub struct FileIndex {
    /// The bytes of the messages before the current one.
    offset: usize,
    /// As much of the current message's prefix and metadata as has passed.
    head: Vec<u8>,
    /// The bytes of a message's body that are still to pass.
    body: usize,
    schema: Vec<u8>,
    batches: Vec<Block>,
}

impl FileIndex {
    /// What goes before the stream.
    pub const OPENING: &[u8] = b"ARROW1\0\0";

    /// Takes note of the stream's next bytes.
    pub fn push(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let skipped = self.body.min(bytes.len());
            self.body -= skipped;
            let wanted = self.head_len() - self.head.len();
            let (head, rest) = bytes[skipped..].split_at(wanted.min(bytes.len() - skipped));
            self.head.extend_from_slice(head);
            bytes = rest;
            if self.head.len() == self.head_len() {
                self.end_head()?;
            }
        }
        Ok(())
    }

    /// What follows the stream, with these keys and values as the file's own metadata.
    pub fn footer(&self, metadata: &[(&str, &str)]) -> Result<Vec<u8>> {
        let schema = try_schema_from_ipc_buffer(&self.schema).map_err(|_| damaged("it has no schema"))?;
        let mut builder = FlatBufferBuilder::new();
        let pairs = metadata.iter().copied().collect();
        let parts = FooterArgs {
            version: MetadataVersion::V5,
            schema: Some(schema_to_fb_offset(&mut builder, &schema)),
            dictionaries: Some(builder.create_vector::<Block>(&[])),
            recordBatches: Some(builder.create_vector(&self.batches)),
            custom_metadata: (!metadata.is_empty()).then(|| metadata_to_fb(&mut builder, &pairs)),
        };
        let footer = Footer::create(&mut builder, &parts);
        builder.finish(footer, None);
        let footer = builder.finished_data();
        let len = i32::try_from(footer.len()).map_err(|_| error!(TooLarge, "too many batches for a file"))?;
        Ok([footer, &len.to_le_bytes(), FILE_MAGIC].concat())
    }

    /// The length of the current message without its body, as far as it is known.
    fn head_len(&self) -> usize {
        match self.head[..] {
            [_, _, _, _, a, b, c, d, ..] => PREFIX + u32::from_le_bytes([a, b, c, d]) as usize,
            _ => PREFIX,
        }
    }

    fn end_head(&mut self) -> Result<()> {
        let head = std::mem::take(&mut self.head);
        // The marker that ends the stream has no metadata.
        if head.len() > PREFIX {
            let mut spare = Vec::new();
            let message = read_message(&head[PREFIX..], &mut spare)?;
            let start = Self::OPENING.len() + self.offset;
            self.body = unsigned(message.bodyLength(), "the length of a body")?;
            self.offset += head.len() + self.body;
            match message.header_type() {
                MessageHeader::Schema => self.schema = head,
                _ => self.batches.push(Block::new(start as i64, head.len() as i32, message.bodyLength())),
            }
        }
        Ok(())
    }
}

/// What a [`FileIndex::footer`] says.
pub struct FileMap<'a>(Footer<'a>);

impl<'a> FileMap<'a> {
    /// Reads all that follows a file's stream.
    pub fn new(footer: &'a [u8]) -> Result<Self> {
        let len = footer.len().saturating_sub(size_of::<i32>() + FILE_MAGIC.len());
        read_footer(&footer[..len]).map(Self)
    }

    /// The value of `key` in the file's own metadata.
    pub fn metadata(&self, key: &str) -> Option<&'a str> {
        self.0.custom_metadata()?.iter().find(|pair| pair.key() == Some(key))?.value()
    }

    /// Where in the file the header of each batch lies. As an [`Encoder`](crate::Encoder) writes a
    /// batch, its values follow at once.
    pub fn headers(&self) -> impl Iterator<Item = Result<Range<usize>>> {
        self.0.recordBatches().unwrap_or_default().iter().map(|block| {
            let start = unsigned(block.offset(), "the offset of a batch")?;
            Ok(start..start + unsigned(block.metaDataLength(), "the length of a message")?)
        })
    }

    /// The number of values in the batch that has this header. A complex element is two.
    pub fn values(header: &[u8]) -> Result<usize> {
        let mut spare = Vec::new();
        let message = read_message(header.get(PREFIX..).unwrap_or_default(), &mut spare)?;
        let innermost = message.header_as_record_batch().and_then(|batch| batch.nodes()?.iter().next_back());
        unsigned(
            innermost.ok_or_else(|| damaged("a batch has no column"))?.length(),
            "the length of a column",
        )
    }
}
