//! The framing of IPC messages: a marker, a length, and a flatbuffer that describes the body.

use arrayd_tensor::{ByteCount, Result, bail};
use arrow_ipc::{Message, MessageArgs, MessageHeader, MetadataVersion};
use bytes::Bytes;
use flatbuffers::{FlatBufferBuilder, Follow, UnionWIPOffset, Verifiable, VerifierOptions, WIPOffset};

use super::damaged;

/// Comes before each message's length, except in streams from before Arrow 0.15.
pub const MARKER: [u8; 4] = [0xFF; 4];

/// A message of length zero ends a stream.
pub const END_OF_STREAM: [u8; 8] = [0xFF, 0xFF, 0xFF, 0xFF, 0, 0, 0, 0];

/// Enough for the schema of some 100,000 columns.
pub const MAX_METADATA: usize = 32 << 20;

/// Whether `prefix` can be the start of a message. Without a marker, that is a length which pads
/// it to eight bytes, and then the short offset of the flatbuffer's root.
pub fn starts_message(prefix: &[u8]) -> bool {
    prefix.starts_with(&MARKER) || matches!(prefix, [len, _, _, 0, 4..=32, 0, 0, 0, ..] if len % 8 == 4)
}

/// Verifies a flatbuffer, after which its accessors stay within it.
pub fn verified<'a, T: Follow<'a> + Verifiable + 'a>(bytes: &'a [u8]) -> Result<T::Inner> {
    if bytes.len() > MAX_METADATA {
        bail!(TooLarge, "Arrow metadata is past the limit of {}", ByteCount(MAX_METADATA));
    }
    // Offsets may share a target, so a few bytes could stand for a tree of any size.
    let options = VerifierOptions { max_apparent_size: 16 * bytes.len() + 4096, ..Default::default() };
    flatbuffers::root_with_opts::<T>(&options, bytes).map_err(|cause| {
        let cause = cause.to_string();
        damaged(format_args!("its metadata is invalid: {}", cause.lines().next().unwrap_or_default()))
    })
}

pub fn read_message(bytes: &[u8]) -> Result<Message<'_>> {
    let message = verified::<Message>(bytes)?;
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
