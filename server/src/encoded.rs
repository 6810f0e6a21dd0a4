//! Turns the engine's reply into the pieces of its encoded outputs, for every front end.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use arrayd_engine::{Chunk, Output, Reply, Terms};
use arrayd_formats::{Encoder, Format, Header, MAX_JSON};
use arrayd_memory::Memory;
use arrayd_tensor::{ByteCount, DType, Result, bail};
use bytes::Bytes;

use crate::access::Right;
use crate::tasks::bulk;

/// The most bytes of elements that become text or PNG before other requests have their turn. Text may be six times as long.
const SLICE: usize = 64 << 10;

/// The memory that is reserved for what an encoder has written and the connection has yet to send.
const ENCODER_BYTES: usize = 2 << 20;

/// How a client wants its outputs.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    /// The format of each output.
    pub format: Format,
    /// Whether an Arrow column holds single elements, not rows.
    pub flat: bool,
}

impl Style {
    /// Terms under which the engine refuses outputs that this style cannot carry, or that `check`
    /// refuses, before it saves anything. It saves only for a caller whose `right` allows that.
    pub fn terms(
        self,
        received: Instant,
        right: Right,
        memory: &Memory,
        check: impl Fn(&[Output]) -> Result<()> + Send + Sync + 'static,
    ) -> Terms {
        let memory = memory.clone();
        let accept = move |outputs: &[Output]| {
            check(outputs)?;
            outputs.iter().try_for_each(|output| self.encoder(output, &memory).map(drop))?;
            Ok(self.encoder_bytes(outputs).min(memory.limit() / 8))
        };
        Terms {
            received,
            may_save: right.allows(Right::Write),
            may_inspect: right >= Right::Read,
            accept: Some(Arc::new(accept)),
            max_elements: None,
        }
    }

    /// Whether encoding takes real time. The other formats pass the elements on, or pack bits.
    fn is_slow(self) -> bool {
        matches!(self.format, Format::Json | Format::Csv | Format::Png)
    }

    /// The memory to reserve for encoding `outputs`. A short reply needs none, since a small request may overdraw.
    fn encoder_bytes(self, outputs: &[Output]) -> usize {
        let written = |Output { dtype, shape, .. }: &Output| match shape.iter().product::<usize>() {
            count if self.is_slow() => count.saturating_mul(dtype.size()),
            count if self.format == Format::Arrow && *dtype == DType::Bool => count / 8,
            _ => 0,
        };
        if outputs.iter().map(written).fold(0, usize::saturating_add) > 2 * SLICE { ENCODER_BYTES } else { 0 }
    }

    fn encoder(self, Output { name, dtype, shape }: &Output, memory: &Memory) -> Result<Encoder> {
        let header = Header { name: name.clone(), dtype: *dtype, shape: shape.clone() };
        Encoder::new(self.format, &header, self.flat, memory)
            .map_err(|error| error.about(format_args!("output {name:?}")))
    }
}

/// Some of an output's encoded bytes.
pub struct Piece {
    /// The output's index, if this is its first piece. Every output has a first piece, which may be empty.
    pub opens: Option<usize>,
    /// The bytes.
    pub bytes: Bytes,
}

/// A reply that is encoded as it is read. Dropping it stops the work.
pub struct Encoded {
    reply: Reply,
    style: Style,
    /// The part of a chunk that has yet to be encoded.
    elements: Bytes,
    /// The encoder of the last output that was opened.
    encoder: Option<Encoder>,
    opened: usize,
    /// The outputs whose first piece has been queued.
    announced: usize,
    queue: VecDeque<Piece>,
    queued: usize,
    written: usize,
    ended: bool,
}

impl Encoded {
    /// Prepares to encode `reply`.
    pub fn new(reply: Reply, style: Style) -> Self {
        Self {
            reply,
            style,
            elements: Bytes::new(),
            encoder: None,
            opened: 0,
            announced: 0,
            queue: VecDeque::new(),
            queued: 0,
            written: 0,
            ended: false,
        }
    }

    /// The reply's outputs, saves, device and deadline.
    pub fn reply(&self) -> &Reply {
        &self.reply
    }

    /// The length of all the pieces together, if it is known by now.
    pub fn total_len(&self) -> Option<u64> {
        if self.ended {
            return Some(self.written as u64);
        }
        let len = |output| self.style.encoder(output, self.reply.memory()).ok()?.encoded_len();
        self.reply.outputs.iter().try_fold(0u64, |sum, output| sum.checked_add(len(output)?))
    }

    /// Computes and encodes until more than `bytes` are waiting, or there are no more. Returns
    /// whether all that is left to send is waiting and takes at most `bytes`.
    pub async fn fill(&mut self, bytes: usize) -> Result<bool> {
        while !self.ended && self.queued <= bytes {
            if !self.elements.is_empty() {
                self.encode()?;
                if !self.elements.is_empty() {
                    tokio::task::yield_now().await;
                }
                continue;
            }
            match self.reply.next().await? {
                Some(Chunk { output, bytes }) => {
                    self.open_through(output + 1)?;
                    self.elements = bytes;
                }
                None => {
                    self.open_through(self.reply.outputs.len())?;
                    self.close()?;
                    self.ended = true;
                }
            }
        }
        Ok(self.queued <= bytes)
    }

    /// Takes the next waiting piece, or its first `limit` bytes.
    pub fn take(&mut self, limit: usize) -> Option<Piece> {
        let first = self.queue.front_mut()?;
        let piece = match first.bytes.len() > limit {
            true => Piece { opens: first.opens.take(), bytes: first.bytes.split_to(limit) },
            false => self.queue.pop_front()?,
        };
        self.queued -= piece.bytes.len();
        Some(piece)
    }

    /// Whether the last piece has been taken.
    pub fn is_finished(&self) -> bool {
        self.ended && self.queue.is_empty()
    }

    /// Opens outputs until `count` have been. Those that it passes over have no elements.
    fn open_through(&mut self, count: usize) -> Result<()> {
        while self.opened < count {
            self.close()?;
            self.encoder = Some(self.style.encoder(&self.reply.outputs[self.opened], self.reply.memory())?);
            self.opened += 1;
        }
        Ok(())
    }

    fn encode(&mut self) -> Result<()> {
        let Some(encoder) = &mut self.encoder else { bail!(Internal, "a chunk came before any output") };
        let elements = if self.style.is_slow() && self.elements.len() > SLICE {
            self.elements.split_to(SLICE)
        } else {
            std::mem::take(&mut self.elements)
        };
        let mut pieces = Vec::new();
        encoder.push(elements, &mut pieces)?;
        self.enqueue(pieces)
    }

    fn close(&mut self) -> Result<()> {
        let Some(encoder) = self.encoder.take() else { return Ok(()) };
        // The JSON of an empty array is all brackets, which are written here: shape (1000, 0) has 1,000
        // pairs.
        let shape = &self.reply.outputs[self.opened - 1].shape;
        let work = if shape.contains(&0) { shape.iter().take_while(|&&len| len > 0).product() } else { 0 };
        let mut pieces = Vec::new();
        bulk(work, || encoder.finish(&mut pieces))?;
        if pieces.is_empty() && self.announced < self.opened {
            pieces.push(Bytes::new());
        }
        self.enqueue(pieces)
    }

    fn enqueue(&mut self, pieces: Vec<Bytes>) -> Result<()> {
        for bytes in pieces {
            let opens = (self.announced < self.opened).then(|| self.opened - 1);
            self.announced = self.opened;
            self.queued += bytes.len();
            self.written += bytes.len();
            self.queue.push_back(Piece { opens, bytes });
        }
        if self.style.format == Format::Json { check_json_len(self.written) } else { Ok(()) }
    }
}

/// Refuses a reply of so many bytes of JSON, if that is past the limit.
pub fn check_json_len(bytes: usize) -> Result<()> {
    if bytes > MAX_JSON {
        bail!(
            TooLarge,
            "the reply is past the limit of {} of JSON; ask for arrow or npy",
            ByteCount(MAX_JSON)
        );
    }
    Ok(())
}
