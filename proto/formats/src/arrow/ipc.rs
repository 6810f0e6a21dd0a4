//! The parts of an Arrow stream, for a transport that carries its messages one by one.

use arrayd_tensor::{Allocator, Result, byte_size};
use bytes::Bytes;

use super::column::declared_shape;
pub use super::message::{END_OF_STREAM, check_metadata_len};
use super::message::{MARKER, read_message, read_schema};
use super::{StreamWriter, unsigned};
use crate::Header;

/// The length of what goes before a message's metadata in a stream.
pub const PREFIX_LEN: usize = 8;

/// What goes before `metadata` in a stream.
pub fn prefix(metadata: &[u8]) -> Vec<u8> {
    [MARKER, (metadata.len() as u32).to_le_bytes()].concat()
}

/// The length of the body that follows `metadata`.
pub fn body_len(metadata: &[u8]) -> Result<usize> {
    unsigned(read_message(metadata, &mut Vec::new())?.bodyLength(), "the length of a body")
}

/// The length of the first axis that the schema in `metadata` declares as its `arrayd:shape`, if any.
pub fn declared_rows(metadata: &[u8], memory: &Allocator) -> Result<Option<usize>> {
    let mut spare = Vec::new();
    let Some(schema) = read_message(metadata, &mut spare)?.header_as_schema() else { return Ok(None) };
    let (schema, _charge) = read_schema(schema, memory)?;
    Ok(declared_shape(&schema)?.and_then(|shape| shape.first().copied()))
}

/// What is known of a tensor's stream before its elements are.
pub struct Outline {
    /// The first message, with its prefix.
    pub schema: Bytes,
    /// The rows of all batches.
    pub rows: usize,
    /// The length of the stream.
    pub len: u64,
}

impl Outline {
    /// The outline of what an [`Encoder`](crate::Encoder) writes for `header`, unless asked for `flat`.
    pub fn of(header: &Header, memory: &Allocator) -> Result<Self> {
        byte_size(header.dtype, &header.shape)?;
        let (schema, writer) = StreamWriter::new(header, false, memory);
        Ok(Self { rows: writer.rows, len: schema.len() as u64 + writer.encoded_len(), schema })
    }
}
