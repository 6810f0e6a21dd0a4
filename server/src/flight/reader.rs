//! Reads a call's messages as their bytes arrive, whole or field by field.

use arrayd_formats::MAX_JSON;
use arrayd_memory::Memory;
use arrayd_proto::decode;
use arrayd_tensor::{ByteCount, Error, Result, bail, error};
use bytes::Bytes;
use prost::Message;

use crate::incoming::Incoming;

/// The longest message that is decoded whole. Only a request in JSON makes one long.
const MAX_WHOLE: usize = MAX_JSON;

/// The most fields in such a message: more than a name can have segments.
const MAX_FIELDS: usize = 1024;

/// The messages of a call.
pub struct Reader {
    body: Incoming,
    memory: Memory,
    /// Bytes that have arrived and are yet to be read.
    arrived: Bytes,
    /// What remains of the open message.
    unread: usize,
}

impl Reader {
    /// Reads `body`, and charges to `memory` what it has to hold.
    pub fn new(body: Incoming, memory: &Memory) -> Self {
        Self { body, memory: memory.clone(), arrived: Bytes::new(), unread: 0 }
    }

    /// The message of a call that takes just one, once the call has ended cleanly.
    pub async fn only<M: Message + Default>(&mut self) -> Result<M> {
        if self.open().await? {
            let message = self.decode(self.unread).await?;
            if !self.open().await? {
                return Ok(message);
            }
        }
        bail!(InvalidArgument, "this call takes exactly one message")
    }

    /// Opens the next message, once the last has been read. Returns false after a clean end.
    pub async fn open(&mut self) -> Result<bool> {
        if !self.wait().await? {
            return Ok(false);
        }
        let mut prefix = [0; 5];
        self.unread = prefix.len();
        self.fill(&mut prefix).await?;
        let [0, len @ ..] = prefix else {
            bail!(InvalidArgument, "a message is marked as compressed, but the call has no grpc-encoding")
        };
        self.unread = u32::from_be_bytes(len) as usize;
        Ok(true)
    }

    /// The number and the length of the open message's next field, whose bytes must be read next.
    /// Fields that hold a number are passed over.
    pub async fn field(&mut self) -> Result<Option<(usize, usize)>> {
        while self.unread > 0 {
            let key = self.varint().await?;
            match key & 7 {
                0 => drop(self.varint().await?),
                1 => self.skip(8).await?,
                5 => self.skip(4).await?,
                2 => {
                    let len = self.varint().await?;
                    return if len <= self.unread { Ok(Some((key >> 3, len))) } else { Err(malformed()) };
                }
                _ => return Err(malformed()),
            }
        }
        Ok(None)
    }

    /// Decodes the next `len` bytes.
    pub async fn decode<M: Message + Default>(&mut self, len: usize) -> Result<M> {
        if len > MAX_WHOLE {
            let (len, limit) = (ByteCount(len), ByteCount(MAX_WHOLE));
            bail!(TooLarge, "a message of {len} is past the limit of {limit}; upload tensors as batches");
        }
        // Decoding copies strings.
        let memory = self.memory.for_request(0);
        let (mut bytes, _strings) = (memory.alloc(len)?, memory.charge(len)?);
        self.fill(&mut bytes).await?;
        decode(bytes.freeze().into_bytes(), MAX_FIELDS)
    }

    /// The next `len` bytes, in one piece.
    pub async fn gather(&mut self, len: usize) -> Result<Bytes> {
        let mut bytes = self.memory.alloc(len)?;
        self.fill(&mut bytes).await?;
        Ok(bytes.freeze().into_bytes())
    }

    /// Passes over the next `len` bytes.
    pub async fn skip(&mut self, len: usize) -> Result<()> {
        self.pass(len, |_| ()).await
    }

    /// Some of the next `len` bytes, as soon as any have arrived.
    pub async fn piece(&mut self, len: usize) -> Result<Bytes> {
        if len > self.unread {
            return Err(malformed());
        } else if !self.wait().await? {
            bail!(InvalidArgument, "the call ended in the middle of a message");
        }
        let piece = self.arrived.split_to(len.min(self.arrived.len()));
        self.unread -= piece.len();
        Ok(piece)
    }

    /// Gives the next `len` bytes to `take` as they arrive.
    async fn pass(&mut self, mut len: usize, mut take: impl FnMut(&[u8])) -> Result<()> {
        while len > 0 {
            let piece = self.piece(len).await?;
            len -= piece.len();
            take(&piece);
        }
        Ok(())
    }

    async fn fill(&mut self, buffer: &mut [u8]) -> Result<()> {
        let mut at = 0;
        self.pass(buffer.len(), |piece| {
            buffer[at..][..piece.len()].copy_from_slice(piece);
            at += piece.len();
        })
        .await
    }

    async fn varint(&mut self) -> Result<usize> {
        let (mut value, mut byte) = (0, [0]);
        for shift in (0..usize::BITS).step_by(7) {
            self.fill(&mut byte).await?;
            value |= usize::from(byte[0] & 0x7F) << shift;
            if byte[0] < 0x80 {
                return Ok(value);
            }
        }
        Err(malformed())
    }

    /// Waits until there is a byte to read. Returns false after a clean end.
    async fn wait(&mut self) -> Result<bool> {
        // One piece can hold thousands of tiny messages.
        tokio::task::consume_budget().await;
        while self.arrived.is_empty() {
            let Some(piece) = self.body.next().await? else { return Ok(false) };
            self.arrived = piece;
        }
        Ok(true)
    }
}

fn malformed() -> Error {
    error!(InvalidArgument, "a message is not valid protobuf")
}
