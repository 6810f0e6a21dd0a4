//! Bounds the memory that all connections together use for buffers.
//!
//! A fast transfer needs megabytes of buffers, which hundreds of connections cannot all have. So a new
//! connection gets the widest buffers that a shared pool can spare, and narrow ones once the pool is used up.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use arrayd_memory::{Charge, Memory};
use arrayd_tensor::Result;
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use super::task::Streams;

/// The pool is `--memory` divided by this, and at least [`SPARE_FOR_POOL`].
const POOL_SHARE: usize = 16;

/// Allowances outside `--memory`, for wide buffers and for running requests, so that a few clients take
/// nothing from the budget. Whatever exceeds them is charged to it.
const SPARE_FOR_POOL: usize = 16 << 20;
const SPARE_FOR_REQUESTS: usize = 4 << 20;

/// What any request may hold: its head, a narrow connection's buffers, and a small reply.
const REQUEST: usize = 128 << 10;

/// The sizes of HTTP/1's read buffer. The narrow one still holds a request head with the longest URL.
const NARROW_BUFFER: usize = 72 << 10;
const WIDE_BUFFER: usize = 400 << 10;

/// The longest read on a narrow connection. hyper doubles its buffer whenever a read fills it, and an idle
/// connection does not shrink it. Reads of this size hold it to 16 KiB, unless a head needs more.
const NARROW_READ: u64 = (16 << 10) - 1;

/// The window of an HTTP/2 stream. A frame is a quarter of it: with the default frames of 16 KiB,
/// large gRPC transfers run several times slower.
const NARROW_WINDOW: usize = 64 << 10;
const WIDE_WINDOWS: [usize; 5] = [4 << 20, 2 << 20, 1 << 20, 512 << 10, 256 << 10];

/// The most concurrent streams on one connection: the lowest limit that RFC 9113 recommends. Clients queue
/// any further calls.
const MAX_STREAMS: u32 = 100;

/// The memory for connections.
pub struct Buffers {
    budget: Memory,
    pool: Memory,
    spare_for_pool: Memory,
    spare_for_requests: Memory,
}

/// A connection's part of the pool: its charge to the pool, and its charge to the allowance or the budget.
pub type Share = [Charge; 2];

impl Buffers {
    /// Buffers that go with `budget`.
    pub fn new(budget: &Memory) -> Self {
        Self {
            budget: budget.clone(),
            pool: Memory::new(SPARE_FOR_POOL.max(budget.limit() / POOL_SHARE)),
            spare_for_pool: Memory::new(SPARE_FOR_POOL),
            spare_for_requests: Memory::new(SPARE_FOR_REQUESTS),
        }
    }

    /// The number of running requests whose buffers would take a quarter of the budget.
    pub fn requests_in_a_quarter(&self) -> usize {
        (SPARE_FOR_REQUESTS + self.budget.limit() / 4) / REQUEST
    }

    /// Charges for the buffers of one running request.
    pub fn for_request(&self) -> Result<Charge> {
        self.spare_for_requests.charge(REQUEST).or_else(|_| self.budget.charge(REQUEST))
    }

    /// The settings of a new connection, and the share that must be kept while it lasts.
    pub fn for_connection(&self, is_http2: bool) -> (Builder<Streams>, Option<Share>) {
        // A read buffer counts twice, since the old and the new one both exist while hyper replaces it.
        let (buffer, window, share) = if is_http2 {
            let share = |window| Some((window, self.share(2 * window + 2 * (window / 4))?));
            let (window, share) = WIDE_WINDOWS.into_iter().find_map(share).unzip();
            (NARROW_BUFFER, window.unwrap_or(NARROW_WINDOW), share)
        } else {
            let share = self.share(2 * WIDE_BUFFER);
            (if share.is_some() { WIDE_BUFFER } else { NARROW_BUFFER }, NARROW_WINDOW, share)
        };
        let mut http = Builder::new(Streams);
        http.http1().max_buf_size(buffer);
        http.http2()
            .max_concurrent_streams(MAX_STREAMS)
            .max_frame_size(window as u32 / 4)
            .initial_stream_window_size(window as u32)
            // One stream that is not being read must leave room for the others.
            .initial_connection_window_size(2 * window as u32)
            .max_send_buf_size(window / 2);
        (http, share)
    }

    /// Takes `bytes` from the pool, if that leaves a third of what is free to those who come later.
    fn share(&self, bytes: usize) -> Option<Share> {
        if bytes > self.pool.available() / 3 * 2 {
            return None;
        }
        let cover = self.spare_for_pool.charge(bytes).or_else(|_| self.budget.charge(bytes));
        Some([self.pool.charge(bytes).ok()?, cover.ok()?])
    }
}

/// Wraps the socket of a connection that has no share of the pool, so that its read buffer stays small.
pub fn narrowed(socket: impl AsyncRead + AsyncWrite) -> impl AsyncRead + AsyncWrite {
    let (reader, writer) = tokio::io::split(socket);
    tokio::io::join(ShortReads(reader), writer)
}

struct ShortReads<R>(R);

impl<R: AsyncRead + Unpin> AsyncRead for ShortReads<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        pin!((&mut self.0).take(NARROW_READ)).poll_read(context, buffer)
    }
}
