//! The framing of IPC messages: a marker, a length, and a flatbuffer that describes the body.

use arrayd_tensor::{Allocator, ByteCount, Charge, Error, Result, bail};
use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::writer::{DictionaryTracker, EncodedData, IpcDataGenerator, IpcWriteOptions, write_message};
use arrow_ipc::{
    BodyCompression, BodyCompressionArgs, Buffer, CompressionType, Endianness, FieldNode, Footer, KeyValue,
    Message, MessageArgs, MessageHeader, MetadataVersion, RecordBatch, RecordBatchArgs,
};
use arrow_schema::{Field, Schema};
use bytes::Bytes;
use flatbuffers::{
    ErrorTraceDetail, FlatBufferBuilder, Follow, ForwardsUOffset, InvalidFlatbuffer, Vector, Verifiable,
    VerifierOptions,
};

use super::damaged;

/// Comes before each message's length, except in streams from before Arrow 0.15.
pub const MARKER: [u8; 4] = [0xFF; 4];

/// A message of length zero ends a stream.
pub const END_OF_STREAM: [u8; 8] = [0xFF, 0xFF, 0xFF, 0xFF, 0, 0, 0, 0];

/// Enough for the schema of some 100,000 columns.
const MAX_METADATA: usize = 32 << 20;

/// The most that arrow-rs allocates for a field, a map of metadata or an entry of one, besides their text.
const FIELD_BYTES: usize = 384;
const MAP_BYTES: usize = 640;
const ENTRY_BYTES: usize = 256;

/// Whether `prefix` can be the start of a message. A message without a marker starts with a length that
/// is 4 modulo 8, so that its body is aligned, and then the small offset of the flatbuffer's root.
pub fn starts_message(prefix: &[u8]) -> bool {
    prefix.starts_with(&MARKER) || matches!(prefix, [len, _, _, 0, 4..=32, 0, 0, 0, ..] if len % 8 == 4)
}

/// Verifies a flatbuffer, after which its accessors stay within it.
fn verify<'a, T: Follow<'a> + Verifiable + 'a>(bytes: &'a [u8]) -> Result<T::Inner, InvalidFlatbuffer> {
    // Offsets may share a target, so a few bytes could stand for a tree of any size.
    let options = VerifierOptions { max_apparent_size: 16 * bytes.len() + 4096, ..Default::default() };
    flatbuffers::root_with_opts::<T>(&options, bytes)
}

fn invalid(cause: InvalidFlatbuffer) -> Error {
    damaged(format_args!("its metadata is invalid: {}", cause.to_string().lines().next().unwrap_or_default()))
}

/// A copy of a short message in which an empty vector that is not aligned points to one that is.
///
/// C++ does not align an empty vector, such as the strides of a 0-d tensor, and Rust's verifier
/// insists on it.
fn realigned(bytes: &[u8], cause: &InvalidFlatbuffer) -> Option<Vec<u8>> {
    let InvalidFlatbuffer::Unaligned { position, error_trace, .. } = cause else { return None };
    let &ErrorTraceDetail::TableField { position: field, .. } = error_trace.as_ref().first()? else {
        return None;
    };
    let follows_zero_len = *position > field && bytes.get(..*position)?.ends_with(&[0; 4]);
    if bytes.len() > 4096 || !follows_zero_len {
        return None;
    }
    let mut copy = bytes.to_vec();
    copy.resize(bytes.len().next_multiple_of(8) + 8, 0);
    let offset = (copy.len() - 4).checked_sub(field)? as u32;
    copy.get_mut(field..field + 4)?.copy_from_slice(&offset.to_le_bytes());
    Some(copy)
}

pub fn read_footer(bytes: &[u8]) -> Result<Footer<'_>> {
    check_metadata_len(bytes.len())?;
    verify::<Footer>(bytes).map_err(invalid)
}

/// Refuses more metadata than any message needs.
pub fn check_metadata_len(len: usize) -> Result<usize> {
    if len > MAX_METADATA {
        let (len, limit) = (ByteCount(len), ByteCount(MAX_METADATA));
        return Err(damaged(format_args!("it claims {len} of metadata, and at most {limit} are read")));
    }
    Ok(len)
}

/// Reads a message, from a copy in `spare` if it needs mending.
pub fn read_message<'a>(bytes: &'a [u8], spare: &'a mut Vec<u8>) -> Result<Message<'a>> {
    check_metadata_len(bytes.len())?;
    let message = verify::<Message>(bytes).or_else(|cause| {
        *spare = realigned(bytes, &cause).ok_or(cause)?;
        verify::<Message>(spare)
    });
    let message = message.map_err(invalid)?;
    if !matches!(message.version(), MetadataVersion::V4 | MetadataVersion::V5) {
        bail!(InvalidArgument, "Arrow metadata version {:?} is not read; V4 and V5 are", message.version());
    }
    Ok(message)
}

/// Converts a schema, and returns it with the charge for its memory.
pub fn read_schema(schema: arrow_ipc::Schema, memory: &Allocator) -> Result<(Schema, Charge)> {
    if schema.endianness() != Endianness::Little {
        bail!(InvalidArgument, "big-endian Arrow data is not read");
    }
    let fields: usize = schema.fields().unwrap_or_default().iter().map(field_bytes).sum();
    let charge = memory.charge(fields + metadata_bytes(schema.custom_metadata()))?;
    Ok((try_fb_to_schema(schema).map_err(damaged)?, charge))
}

fn field_bytes(field: arrow_ipc::Field) -> usize {
    let zone = field.type_as_timestamp().and_then(|timestamp| timestamp.timezone());
    let text = field.name().map_or(0, str::len) + zone.map_or(0, str::len);
    let children: usize = field.children().unwrap_or_default().iter().map(field_bytes).sum();
    FIELD_BYTES + text + metadata_bytes(field.custom_metadata()) + children
}

fn metadata_bytes(pairs: Option<Vector<ForwardsUOffset<KeyValue>>>) -> usize {
    let entry =
        |pair: KeyValue| ENTRY_BYTES + pair.key().map_or(0, str::len) + pair.value().map_or(0, str::len);
    pairs
        .filter(|pairs| !pairs.is_empty())
        .map_or(0, |pairs| MAP_BYTES + pairs.iter().map(entry).sum::<usize>())
}

/// Pads to eight bytes, the least that Arrow allows.
fn write_options() -> IpcWriteOptions {
    IpcWriteOptions::try_new(8, false, MetadataVersion::V5).expect("these options are valid")
}

/// The metadata of the schema message for one column.
pub fn schema_metadata(column: Field) -> Vec<u8> {
    let schema = Schema::new(vec![column]);
    let tracker = &mut DictionaryTracker::new(false);
    IpcDataGenerator::default()
        .schema_to_bytes_with_dictionary_tracker(&schema, tracker, &write_options())
        .ipc_message
}

/// The metadata of a record batch with one column. arrow-ipc's encoder builds this only from a whole body.
pub fn batch_metadata(
    nodes: &[FieldNode],
    buffers: &[Buffer],
    codec: Option<CompressionType>,
    body_len: usize,
) -> Vec<u8> {
    let builder = &mut FlatBufferBuilder::with_capacity(512);
    let compression = codec.map(|codec| BodyCompressionArgs { codec, ..Default::default() });
    let batch = RecordBatchArgs {
        length: nodes[0].length(),
        nodes: Some(builder.create_vector(nodes)),
        buffers: Some(builder.create_vector(buffers)),
        compression: compression.map(|args| BodyCompression::create(builder, &args)),
        variadicBufferCounts: None,
    };
    let message = MessageArgs {
        version: MetadataVersion::V5,
        header_type: MessageHeader::RecordBatch,
        header: Some(RecordBatch::create(builder, &batch).as_union_value()),
        bodyLength: body_len as i64,
        custom_metadata: None,
    };
    let message = Message::create(builder, &message);
    builder.finish_minimal(message);
    builder.finished_data().to_vec()
}

/// A message's `metadata` with its marker, its length and its padding. The body is to follow.
pub fn framed(metadata: Vec<u8>) -> Bytes {
    let mut framed = Vec::with_capacity(metadata.len() + 16);
    let message = EncodedData { ipc_message: metadata, arrow_data: Vec::new() };
    write_message(&mut framed, message, &write_options()).expect("a vector grows");
    framed.into()
}
