//! The bytes of a response: framing that is known beforehand, and between it the elements as they are computed.

use std::collections::VecDeque;

use arrayd_engine::{Chunk, Reply};
use arrayd_tensor::Result;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

use crate::connections::Cutoff;
use crate::tasks::contain_panic;

/// A response up to this size is joined and leaves in one write.
pub const SMALL: usize = 64 << 10;

/// A response whose length is known. Dropping it stops the work.
pub struct Outgoing {
    /// The elements that have yet to be computed.
    pub reply: Reply,
    /// Other bytes, each with the index of the output before whose elements it goes.
    pub framing: VecDeque<(usize, Bytes)>,
    /// A chunk that has been taken from the reply and not yet sent.
    pub taken: Option<Chunk>,
    /// The length of it all.
    pub len: usize,
}

impl Outgoing {
    /// All of it in one piece.
    pub async fn whole(mut self) -> Result<Bytes> {
        let mut whole = Vec::with_capacity(self.len);
        while let Some(piece) = self.next().await? {
            whole.extend_from_slice(&piece);
        }
        Ok(whole.into())
    }

    /// Its pieces, which are computed as the client takes them, until the deadline.
    pub fn pieces(self) -> BoxStream<'static, Result<Bytes>> {
        let cutoff = Cutoff::after(self.reply.cancel().deadline());
        let pieces = stream::try_unfold(self, async |mut outgoing| {
            outgoing.reply.cancel().check()?;
            Ok(contain_panic(outgoing.next()).await??.map(|piece| (piece, outgoing)))
        });
        pieces.map_ok(move |piece| cutoff.watch(piece)).boxed()
    }

    async fn next(&mut self) -> Result<Option<Bytes>> {
        if self.taken.is_none() {
            self.taken = self.reply.next().await?;
        }
        let reached = self.taken.as_ref().map_or(usize::MAX, |chunk| chunk.output);
        Ok(match self.framing.pop_front_if(|(before, _)| *before <= reached) {
            Some((_, framing)) => Some(framing),
            None => self.taken.take().map(|chunk| chunk.bytes),
        })
    }
}
