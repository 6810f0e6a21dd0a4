//! Makes an Arrow IPC file of an IPC stream as it passes. A file is the stream between two magic
//! words, with a footer that repeats the schema and says where each batch lies.

use anyhow::{Context, Result, anyhow};
use arrow_ipc::convert::{schema_to_fb_offset, try_schema_from_ipc_buffer};
use arrow_ipc::{Block, Footer, FooterArgs, MessageHeader, MetadataVersion};
use flatbuffers::FlatBufferBuilder;

/// What a file starts with. It ends with the first six of these bytes.
pub const MAGIC: &[u8; 8] = b"ARROW1\0\0";

/// Each message opens with a marker and the length of its metadata.
const PREFIX: usize = 8;

/// Notes where the messages of a stream lie.
#[derive(Default)]
pub struct Index {
    /// The bytes of the messages before the current one.
    offset: usize,
    /// As much of the current message's prefix and metadata as has passed.
    head: Vec<u8>,
    /// The bytes of a message's body that are still to pass.
    body: usize,
    schema: Vec<u8>,
    batches: Vec<Block>,
}

impl Index {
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

    /// What follows the stream.
    pub fn footer(&self) -> Result<Vec<u8>> {
        let schema = try_schema_from_ipc_buffer(&self.schema).context("the Arrow stream has no schema")?;
        let mut builder = FlatBufferBuilder::new();
        let parts = FooterArgs {
            version: MetadataVersion::V5,
            schema: Some(schema_to_fb_offset(&mut builder, &schema)),
            dictionaries: Some(builder.create_vector::<Block>(&[])),
            recordBatches: Some(builder.create_vector(&self.batches)),
            custom_metadata: None,
        };
        let footer = Footer::create(&mut builder, &parts);
        builder.finish(footer, None);
        let footer = builder.finished_data();
        Ok([footer, &i32::try_from(footer.len())?.to_le_bytes(), &MAGIC[..6]].concat())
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
            let message = arrow_ipc::root_as_message(&head[PREFIX..]).map_err(|fault| anyhow!("{fault}"))?;
            let start = (MAGIC.len() + self.offset).try_into()?;
            self.body = message.bodyLength().try_into()?;
            self.offset += head.len() + self.body;
            match message.header_type() {
                MessageHeader::Schema => self.schema = head,
                _ => self.batches.push(Block::new(start, head.len().try_into()?, message.bodyLength())),
            }
        }
        Ok(())
    }
}
