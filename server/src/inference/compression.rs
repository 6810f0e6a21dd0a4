//! gzip and deflate, in which clients may send their requests and ask for their replies.

use arrayd_memory::{Charge, Memory};
use arrayd_tensor::{Result, bail, error};
use bytes::{Buf, Bytes};
use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};

use crate::incoming::Incoming;

/// The most bytes that are inflated or deflated before other requests have their turn.
const SLICE: usize = 64 << 10;

/// Ample for the state of zlib in either direction, and for a slice.
const STATE_BYTES: usize = 512 << 10;

/// A way to compress.
#[derive(Clone, Copy)]
pub enum Coding {
    /// RFC 1952.
    Gzip,
    /// zlib's format, RFC 1950, as both HTTP and gRPC mean it.
    Deflate,
}

impl Coding {
    /// The coding that a header names, or `None` for `identity`.
    pub fn named(name: &str) -> Result<Option<Self>> {
        Ok(match name.trim().to_ascii_lowercase().as_str() {
            "identity" => None,
            "gzip" => Some(Self::Gzip),
            "deflate" => Some(Self::Deflate),
            _ => bail!(InvalidArgument, "the encoding {name:?} is not supported; gzip and deflate are"),
        })
    }

    /// Its name in a header.
    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
        }
    }
}

/// A body or a message, inflated only as far as it is read. So its reader's limits bound what it can grow to.
pub struct Inflated {
    incoming: Incoming,
    /// Bytes that have arrived and have not been used.
    unread: Bytes,
    inflater: Option<(Decompress, Charge)>,
}

impl Inflated {
    /// What `incoming` holds in `coding`.
    pub fn new(incoming: Incoming, coding: Option<Coding>, memory: &Memory) -> Result<Self> {
        let inflater = match coding {
            None => None,
            Some(coding) => {
                let charge = memory.charge(STATE_BYTES)?;
                let is_gzip = matches!(coding, Coding::Gzip);
                Some((if is_gzip { Decompress::new_gzip(15) } else { Decompress::new(true) }, charge))
            }
        };
        Ok(Self { incoming, unread: Bytes::new(), inflater })
    }

    /// The next bytes, at least one and at most `most`, which must not be 0. `None` after a clean end.
    pub async fn next(&mut self, most: usize) -> Result<Option<Bytes>> {
        loop {
            if let Some((inflater, _)) = &mut self.inflater {
                self.incoming.cancel().check()?;
                let (mut slice, before) =
                    (vec![0; most.min(SLICE)], (inflater.total_in(), inflater.total_out()));
                let status = (inflater.decompress(&self.unread, &mut slice, FlushDecompress::None))
                    .map_err(|cause| error!(InvalidArgument, "the compressed data is damaged: {cause}"))?;
                self.unread.advance((inflater.total_in() - before.0) as usize);
                slice.truncate((inflater.total_out() - before.1) as usize);
                if status == Status::StreamEnd {
                    self.inflater = None;
                    if self.receive().await? {
                        bail!(InvalidArgument, "more bytes follow the end of the compressed data");
                    }
                }
                if !slice.is_empty() {
                    tokio::task::yield_now().await;
                    return Ok(Some(slice.into()));
                }
                if self.inflater.is_some() && !self.receive().await? {
                    bail!(InvalidArgument, "the compressed data is cut short");
                }
            } else if self.receive().await? {
                return Ok(Some(self.unread.split_to(most.min(self.unread.len()))));
            } else {
                return Ok(None);
            }
        }
    }

    /// The next `most` bytes in one piece, or all that are left if they are fewer.
    pub async fn collect(&mut self, most: usize, memory: &Memory) -> Result<Bytes> {
        let mut whole = memory.alloc(0)?;
        while whole.len() < most
            && let Some(piece) = self.next(most - whole.len()).await?
        {
            whole.extend_from_slice(&piece)?;
        }
        Ok(whole.freeze().into_bytes())
    }

    /// Waits until there are unread bytes, and returns false if none will come.
    async fn receive(&mut self) -> Result<bool> {
        while self.unread.is_empty() {
            let Some(piece) = self.incoming.next().await? else { return Ok(false) };
            self.unread = piece;
        }
        Ok(true)
    }
}

/// `pieces`, compressed in `coding` as they are read.
pub fn deflated<S: Stream<Item = Result<Bytes>> + Send + Unpin>(
    pieces: S,
    coding: Coding,
    memory: &Memory,
) -> Result<impl Stream<Item = Result<Bytes>> + Send + use<S>> {
    let charge = memory.charge(STATE_BYTES)?;
    let deflater = match coding {
        Coding::Gzip => Compress::new_gzip(Compression::fast(), 15),
        Coding::Deflate => Compress::new(Compression::fast(), true),
    };
    let state = Some((pieces.fuse(), Bytes::new(), deflater, charge));
    Ok(stream::try_unfold(state, async |state| {
        let Some((mut pieces, mut unread, mut deflater, charge)) = state else { return Ok(None) };
        let mut slice = Vec::with_capacity(SLICE);
        while slice.is_empty() {
            let mut flush = FlushCompress::None;
            if unread.is_empty() {
                match pieces.try_next().await? {
                    Some(piece) => unread = piece,
                    None => flush = FlushCompress::Finish,
                }
            }
            let before = deflater.total_in();
            let status = (deflater.compress_vec(&unread[..unread.len().min(SLICE)], &mut slice, flush))
                .map_err(|cause| error!(Internal, "cannot compress a reply: {cause}"))?;
            unread.advance((deflater.total_in() - before) as usize);
            if status == Status::StreamEnd {
                return Ok(Some((slice.into(), None)));
            }
            tokio::task::yield_now().await;
        }
        Ok(Some((slice.into(), Some((pieces, unread, deflater, charge)))))
    }))
}
