//! Sends a reply as a stream of messages, none too large for a stock client.

use std::sync::Arc;
use std::time::Instant;

use arrayd_engine::{Engine, Output, Reply, Terms};
use arrayd_memory::Charge;
use arrayd_proto::{read_encoding, v1, write_shape};
use arrayd_tensor::{ByteCount, Result, bail};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use prost::Message;
use tonic::{Response, Status};

use super::UntilDeadline;
use super::errors::status;
use super::messages::{self, FIELD_OVERHEAD, MAX_REPLY};
use crate::access::Right;
use crate::encoded::{Encoded, Piece, Style};
use crate::tasks::contain_panic;

/// A message has three parts, each of at most this size: its chunks, the name in one further header, and its
/// list of saved arrays.
const PORTION: usize = MAX_REPLY / 4;

/// The most that waits to be written, between tonic and the connection's send buffer.
const WAITING: usize = 4 * PORTION;

/// A reply up to this size is covered by what every request is charged.
const SMALL: usize = 64 << 10;

/// The messages of a reply.
pub type Responses = BoxStream<'static, Result<v1::RunResponse, Status>>;

/// The style that a request's `encoding` and `flat` ask for.
pub fn style(encoding: i32, flat: bool) -> Result<Style> {
    Ok(Style { format: read_encoding(encoding)?, flat })
}

/// Terms that refuse what cannot be sent in `style`.
pub fn terms(style: Style, received: Instant, right: Right, engine: &Engine) -> Terms {
    style.terms(received, right, engine.memory(), |outputs| {
        if outputs.iter().any(|output| output.name.len() > PORTION) {
            bail!(TooLarge, "an output's name is past the limit of {}", ByteCount(PORTION));
        }
        Ok(())
    })
}

/// The response that carries `reply`, whose headers give `version`.
///
/// Clients take an error that comes in place of a response to mean that nothing has changed, and may
/// try again. So once arrays have been saved, an error comes inside the response.
pub async fn respond(
    reply: Reply,
    version: Option<u64>,
    style: Style,
    received: Instant,
    engine: &Engine,
) -> Result<Response<Responses>> {
    let (device, has_saved) = (reply.device, reply.has_saved);
    let opened = async {
        let copies = charge_for_copies(&reply, engine)?;
        let mut response = Response::new(responses(reply, version, style, received).await?);
        if let Some(copies) = copies {
            response.extensions_mut().insert(Arc::new(copies));
        }
        Ok(response)
    };
    let mut response = match opened.await {
        Err(error) if has_saved => Response::new(stream::iter([Err(status(error))]).boxed()),
        opened => opened?,
    };
    response.extensions_mut().insert(device);
    Ok(response)
}

/// Charges for tonic's copies of a large reply: it copies each message, and a few wait for the client.
fn charge_for_copies(reply: &Reply, engine: &Engine) -> Result<Option<Charge>> {
    let size = |output: &Output| output.shape.iter().product::<usize>().saturating_mul(output.dtype.size());
    let bytes = reply.outputs.iter().map(size).fold(0, usize::saturating_add);
    (bytes > SMALL).then(|| engine.memory().charge(bytes.min(WAITING))).transpose()
}

async fn responses(reply: Reply, version: Option<u64>, style: Style, received: Instant) -> Result<Responses> {
    let (cancel, ready) = (reply.cancel().clone(), received.elapsed().as_secs_f64());
    let outputs = Encoded::new(reply, style);
    let mut writer = Writer { outputs, version, received, ready, saves_listed: 0, finished: false };
    let first = writer.message().await?;
    if writer.finished {
        return Ok(stream::iter([Ok(joined(first))]).boxed());
    }
    let rest = stream::try_unfold(writer, async |mut writer| {
        if writer.finished {
            return Ok(None);
        }
        Ok(Some((contain_panic(writer.message()).await??, writer)))
    });
    Ok(UntilDeadline::new(stream::iter([Ok(first)]).chain(rest).map_err(status).boxed(), cancel).boxed())
}

struct Writer {
    outputs: Encoded,
    version: Option<u64>,
    received: Instant,
    ready: f64,
    saves_listed: usize,
    finished: bool,
}

impl Writer {
    async fn message(&mut self) -> Result<v1::RunResponse> {
        self.outputs.fill(PORTION).await?;
        let (mut chunks, mut room) = (Vec::new(), PORTION);
        while room > 0
            && let Some(Piece { opens, bytes }) = self.outputs.take(room)
        {
            let header = opens.map(|index| self.header(&self.outputs.reply().outputs[index]));
            let chunk = v1::Chunk { header, data: bytes };
            room = room.saturating_sub(chunk.encoded_len() + FIELD_OVERHEAD);
            chunks.push(chunk);
        }
        Ok(v1::RunResponse { chunks, summary: self.outputs.is_finished().then(|| self.summary()) })
    }

    fn header(&self, Output { name, dtype, shape }: &Output) -> v1::Header {
        let (name, dtype) = (name.clone(), dtype.name().to_owned());
        v1::Header { name, dtype, shape: write_shape(shape), version: self.version }
    }

    fn summary(&mut self) -> v1::Summary {
        let reply = self.outputs.reply();
        let saved =
            messages::fitting(reply.saved[self.saves_listed..].iter().map(messages::metadata), PORTION);
        self.saves_listed += saved.len();
        self.finished = self.saves_listed == reply.saved.len();
        let timings = v1::Timings { ready: self.ready, total: self.received.elapsed().as_secs_f64() };
        v1::Summary { device: reply.device.name().to_owned(), timings: Some(timings), saved }
    }
}

/// The same message with one chunk for each output, so that a small result needs no assembly.
fn joined(mut message: v1::RunResponse) -> v1::RunResponse {
    let join = |chunks: &mut [v1::Chunk]| {
        let pieces: Vec<Bytes> = chunks.iter_mut().map(|chunk| std::mem::take(&mut chunk.data)).collect();
        v1::Chunk { header: chunks[0].header.take(), data: pieces.concat().into() }
    };
    message.chunks = message.chunks.chunk_by_mut(|_, next| next.header.is_none()).map(join).collect();
    message
}
