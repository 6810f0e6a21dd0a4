//! The framing of IPC messages: a marker, a length, and a flatbuffer that describes the body.

use arrayd_tensor::{ByteCount, Error, Result, bail};
use arrow_ipc::{Footer, Message, MessageArgs, MessageHeader, MetadataVersion};
use bytes::Bytes;
use flatbuffers::{
    ErrorTraceDetail, FlatBufferBuilder, Follow, InvalidFlatbuffer, UnionWIPOffset, Verifiable,
    VerifierOptions, WIPOffset,
};

use super::damaged;

/// Comes before each message's length, except in streams from before Arrow 0.15.
pub const MARKER: [u8; 4] = [0xFF; 4];

/// A message of length zero ends a stream.
pub const END_OF_STREAM: [u8; 8] = [0xFF, 0xFF, 0xFF, 0xFF, 0, 0, 0, 0];

/// Enough for the schema of some 100,000 columns.
const MAX_METADATA: usize = 32 << 20;

/// Whether `prefix` can be the start of a message. Without a marker, that is a length which pads
/// it to eight bytes, and then the short offset of the flatbuffer's root.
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

/// Frames `header`, the last thing that `builder` built. The body is to follow.
pub fn write_message(
    builder: &mut FlatBufferBuilder,
    header_type: MessageHeader,
    header: WIPOffset<UnionWIPOffset>,
    body_len: usize,
) -> Bytes {
    let args = MessageArgs {
        version: MetadataVersion::V5,
        header_type,
        header: Some(header),
        bodyLength: body_len as i64,
        custom_metadata: None,
    };
    let message = Message::create(builder, &args);
    builder.finish_minimal(message);
    let len = builder.finished_data().len().next_multiple_of(8);
    let mut framed = Vec::with_capacity(8 + len);
    framed.extend(MARKER);
    framed.extend((len as u32).to_le_bytes());
    framed.extend(builder.finished_data());
    framed.resize(8 + len, 0);
    builder.reset();
    framed.into()
}
