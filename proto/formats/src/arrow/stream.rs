//! Reads an IPC stream, message by message as it arrives: a schema and batches, or one tensor.

use arrayd_tensor::{Allocator, Result, bail};

use super::batch::{Batch, TableReader};
use super::message::{MARKER, check_metadata_len, read_message};
use super::tensor::TensorReader;
use super::unsigned;
use crate::collect::Joiner;
use crate::{Decoded, Run, Runs};

pub struct StreamReader {
    next: Next,
    contents: Contents,
    joiner: Joiner,
    size_hint: Option<usize>,
    runs: Option<Runs>,
}

enum Next {
    Length { after_marker: bool },
    Metadata { len: usize },
    Body,
    Nothing,
}

enum Contents {
    Unknown,
    Table(Box<TableReader>, Option<Batch>),
    Tensor(TensorReader),
}

impl StreamReader {
    pub fn new(size_hint: Option<usize>, runs: Option<Runs>) -> Self {
        let next = Next::Length { after_marker: false };
        Self { next, contents: Contents::Unknown, joiner: Joiner::default(), size_hint, runs }
    }

    /// Reads from `input` until it is used up or a run is ready.
    pub fn feed(&mut self, input: &mut &[u8], memory: &Allocator) -> Result<Option<Run>> {
        loop {
            self.next = match self.next {
                Next::Length { after_marker } => {
                    let Some(word) = self.joiner.join(input, 4, memory)? else { return Ok(None) };
                    match [word[0], word[1], word[2], word[3]] {
                        MARKER if !after_marker => Next::Length { after_marker: true },
                        [0, 0, 0, 0] => Next::Nothing,
                        word => {
                            Next::Metadata { len: check_metadata_len(u32::from_le_bytes(word) as usize)? }
                        }
                    }
                }
                Next::Metadata { len } => {
                    let Some(metadata) = self.joiner.join(input, len, memory)? else { return Ok(None) };
                    self.open_message(&metadata, memory)?;
                    Next::Body
                }
                Next::Body => {
                    let (is_whole, run) = self.read_body(input, memory)?;
                    if is_whole {
                        self.next = Next::Length { after_marker: false };
                    }
                    if run.is_some() || !is_whole {
                        return Ok(run);
                    }
                    continue;
                }
                Next::Nothing if !input.is_empty() => {
                    bail!(
                        InvalidArgument,
                        "more bytes follow the end of the Arrow stream; send one at a time"
                    )
                }
                Next::Nothing => return Ok(None),
            };
        }
    }

    /// Whether the next bytes may take far more work than copying them. Between batches the last one decides,
    /// since writers compress all of their batches or none.
    pub fn may_inflate(&self) -> bool {
        match &self.contents {
            Contents::Unknown | Contents::Table(_, None) => true,
            Contents::Table(_, Some(batch)) => batch.may_inflate,
            Contents::Tensor(_) => false,
        }
    }

    /// Reads the metadata of a message, and prepares for its body.
    fn open_message(&mut self, metadata: &[u8], memory: &Allocator) -> Result<()> {
        let mut spare = Vec::new();
        let message = read_message(metadata, &mut spare)?;
        let body_len = unsigned(message.bodyLength(), "the length of a body")?;
        match &mut self.contents {
            Contents::Unknown if let Some(schema) = message.header_as_schema().filter(|_| body_len == 0) => {
                let table = TableReader::new(schema, self.size_hint, self.runs, memory)?;
                self.contents = Contents::Table(Box::new(table), None);
            }
            Contents::Unknown if let Some(tensor) = message.header_as_tensor() => {
                self.contents = Contents::Tensor(TensorReader::new(tensor, body_len, memory)?);
            }
            Contents::Table(reader, open) if let Some(batch) = reader.open(message, body_len, memory)? => {
                *open = Some(batch);
            }
            _ => bail!(
                InvalidArgument,
                "unexpected Arrow {:?} message; send a schema and record batches, or one dense tensor",
                message.header_type()
            ),
        }
        Ok(())
    }

    /// Says whether the body has ended, and gives the run that is ready, if one is.
    fn read_body(&mut self, input: &mut &[u8], memory: &Allocator) -> Result<(bool, Option<Run>)> {
        match &mut self.contents {
            Contents::Table(reader, Some(batch)) => {
                let is_whole = reader.push(batch, input, memory)?;
                Ok((is_whole, reader.take_run(batch, is_whole, memory)?))
            }
            Contents::Tensor(tensor) => Ok((tensor.push(input)?, None)),
            _ => Ok((true, None)),
        }
    }

    pub fn finish(self) -> Result<Decoded> {
        let ended = match self.next {
            Next::Nothing => true,
            Next::Length { after_marker: false } if self.joiner.is_empty() => false,
            _ => bail!(InvalidArgument, "the Arrow stream is cut short inside a message"),
        };
        match self.contents {
            Contents::Unknown => bail!(InvalidArgument, "the Arrow stream ends before its schema"),
            Contents::Table(reader, _) => reader.table.finish(ended),
            Contents::Tensor(tensor) => tensor.finish().map(Decoded::Whole),
        }
    }
}
