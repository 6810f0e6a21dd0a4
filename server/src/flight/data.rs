//! Tensors as `FlightData`. Each message of a tensor's Arrow stream travels in one `FlightData`.

use arrayd_formats::ipc;
use arrayd_memory::Memory;
use arrayd_tensor::{Result, bail, error};
use bytes::Bytes;
use futures_util::{Stream, stream};
use prost::{encode_length_delimiter, length_delimiter_len};

use super::descriptor::Subject;
use super::reader::Reader;
use super::response::prefix;
use crate::encoded::Encoded;
use crate::tasks::contain_panic;
use crate::upload::{Storing, Upload};

// The protobuf field numbers of `FlightData`, and the encoded tags of the two fields that are written.
const DESCRIPTOR: usize = 1;
const HEADER: usize = 2;
const BODY: usize = 1000;
const HEADER_KEY: [u8; 1] = [0x12];
const BODY_KEY: [u8; 2] = [0xC2, 0x3E];

/// A body starts at a multiple of this in its message, so that a client can use it where it lies.
const ALIGNMENT: usize = 64;

/// This much of a body is computed before its message begins. So a failure falls between two
/// messages, unless a row is longer.
const AHEAD: usize = 1 << 20;

/// Reads the descriptor that opens an upload. The tensor comes next.
pub async fn subject(messages: &mut Reader) -> Result<Subject> {
    if messages.open().await?
        && let Some((DESCRIPTOR, len)) = messages.field().await?
    {
        return Subject::of(messages.decode(len).await?);
    }
    bail!(InvalidArgument, "an upload must begin with its descriptor")
}

/// What takes the bytes of an upload's Arrow stream.
pub trait Receiver: Send {
    /// Takes the next ones.
    fn take(&mut self, bytes: &[u8]) -> impl Future<Output = Result<()>> + Send;
}

impl Receiver for Upload {
    async fn take(&mut self, bytes: &[u8]) -> Result<()> {
        self.push(bytes)
    }
}

impl Receiver for Storing {
    fn take(&mut self, bytes: &[u8]) -> impl Future<Output = Result<()>> + Send {
        self.push(bytes)
    }
}

/// The rows that an upload's schema declared, if it did.
pub struct Declared(Option<usize>);

impl Declared {
    /// Refuses to let an upload of `rows` be stored, if it declared more.
    ///
    /// A clean end does not show that it is complete: pyarrow's `with writer:` also closes on an exception.
    pub fn check_complete(&self, rows: Option<usize>) -> Result<()> {
        match (rows, self.0) {
            (Some(rows), Some(declared)) if rows < declared => Err(error!(
                InvalidArgument,
                "the upload ended after {rows} of the {declared} rows that its arrayd:shape declares, so \
                 nothing is stored; to store a slice of a table, correct or remove that metadata"
            )),
            _ => Ok(()),
        }
    }
}

/// Gives `receiver` all of an upload, up to its clean end. Returns `None` if it did not even have a schema.
pub async fn receive(
    messages: &mut Reader,
    receiver: &mut impl Receiver,
    memory: &Memory,
) -> Result<Option<Declared>> {
    let mut declared = None;
    loop {
        if let (Some(header), None) = (receive_message(messages, receiver).await?, &declared) {
            declared = Some(Declared(ipc::declared_rows(&header, memory)?));
        }
        if !messages.open().await? {
            break;
        }
    }
    if declared.is_some() {
        receiver.take(&ipc::END_OF_STREAM).await?;
    }
    Ok(declared)
}

/// Reads the rest of the open message, and returns the header of its IPC message if it had one.
async fn receive_message(messages: &mut Reader, receiver: &mut impl Receiver) -> Result<Option<Bytes>> {
    let mut header = None;
    let mut lacking = 0;
    while let Some(field) = messages.field().await? {
        match field {
            (_, 0) => {}
            (HEADER, len) if header.is_none() => {
                let header = header.insert(messages.gather(ipc::check_metadata_len(len)?).await?);
                lacking = ipc::body_len(header)?;
                receiver.take(&ipc::prefix(header)).await?;
                receiver.take(header).await?;
            }
            (BODY, len) if header.is_some() && len >= lacking => {
                let padding = len - lacking;
                while lacking > 0 {
                    let piece = messages.piece(lacking).await?;
                    lacking -= piece.len();
                    receiver.take(&piece).await?;
                }
                messages.skip(padding).await?;
            }
            (BODY, _) if header.is_some() => break,
            (HEADER | BODY, _) => bail!(InvalidArgument, "a message must have one header, and then its body"),
            (_, len) => messages.skip(len).await?,
        }
    }
    if lacking > 0 {
        bail!(InvalidArgument, "a message lacks the body of {lacking} bytes that its header describes");
    }
    Ok(header)
}

/// The bytes of the messages that carry `output`, an Arrow stream. Bodies are not copied.
pub fn send(output: Encoded) -> impl Stream<Item = Result<Bytes>> {
    stream::try_unfold(Writer { output, lacking: 0 }, async |mut writer| {
        Ok(contain_panic(writer.next()).await??.map(|bytes| (bytes, writer)))
    })
}

struct Writer {
    output: Encoded,
    /// What remains of the open message's body.
    lacking: usize,
}

impl Writer {
    /// The next bytes to send. It relies on the encoder, which gives each header as a piece of its own, and
    /// no piece that reaches past a body.
    async fn next(&mut self) -> Result<Option<Bytes>> {
        self.output.fill(0).await?;
        let Some(piece) = self.output.take(usize::MAX).map(|piece| piece.bytes) else { return Ok(None) };
        if self.lacking > 0 {
            self.lacking -= piece.len();
            return Ok(Some(piece));
        }
        if piece[..] == ipc::END_OF_STREAM {
            return Ok(None);
        }
        let header = &piece[ipc::PREFIX_LEN..];
        self.lacking = ipc::body_len(header)?;
        self.output.fill(self.lacking.min(AHEAD).saturating_sub(1)).await?;
        opening(header, self.lacking).map(Some)
    }
}

/// All of a message that goes before its body. Zeros after the header align the body.
fn opening(header: &[u8], body_len: usize) -> Result<Bytes> {
    let field = |key: &[u8], len| {
        let mut start = key.to_vec();
        encode_length_delimiter(len, &mut start).expect("a vector grows");
        start
    };
    let body = if body_len > 0 { field(&BODY_KEY, body_len) } else { Vec::new() };
    let len_with = |padded| HEADER_KEY.len() + length_delimiter_len(padded) + padded + body.len();
    let mut padded = header.len();
    while body_len > 0 && !len_with(padded).is_multiple_of(ALIGNMENT) {
        padded += 1;
    }
    let (prefix, padding) = (prefix(len_with(padded) + body_len)?, vec![0; padded - header.len()]);
    Ok([&prefix, &field(&HEADER_KEY, padded)[..], header, &padding, &body].concat().into())
}
