//! How far the bytes of one request and its reply have got.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;

use super::TaskHandle;

/// Byte counts that the request's body and the reply's body update, and that the reaper reads.
pub struct Transfer {
    /// The task that performs the transfer.
    pub task: TaskHandle,
    received: AtomicU64,
    /// The bytes of the reply that hyper has been given.
    queued: AtomicU64,
    /// Those of them that it has written.
    sent: AtomicU64,
    awaits_upload: AtomicBool,
    flushed: AtomicWaker,
}

impl Transfer {
    /// The transfer of the request that is being answered.
    pub fn current() -> Self {
        let (received, queued, sent, awaits_upload, flushed) = Default::default();
        Self { task: TaskHandle::current(), received, queued, sent, awaits_upload, flushed }
    }

    /// Notes whether the last read of the upload found nothing.
    pub fn set_awaits_upload(&self, awaits: bool) {
        self.awaits_upload.store(awaits, Relaxed);
    }

    /// Counts bytes of the upload.
    pub fn receive(&self, bytes: usize) {
        self.received.fetch_add(bytes as u64, Relaxed);
    }

    /// Counts bytes of the reply that are ready to be written.
    pub fn queue(&self, bytes: usize) {
        self.queued.fetch_add(bytes as u64, SeqCst);
    }

    /// Counts bytes of the reply that have been written.
    pub fn send(&self, bytes: usize) {
        self.sent.fetch_add(bytes as u64, SeqCst);
        if !self.awaits_reader() {
            self.flushed.wake();
        }
    }

    /// The bytes of the upload so far.
    pub fn received(&self) -> u64 {
        self.received.load(Relaxed)
    }

    /// The bytes of the reply so far, written or not.
    pub fn queued(&self) -> u64 {
        self.queued.load(SeqCst)
    }

    /// The bytes of the reply that have been written.
    pub fn sent(&self) -> u64 {
        self.sent.load(SeqCst)
    }

    /// Whether some of the reply waits to be written.
    pub fn awaits_reader(&self) -> bool {
        self.sent() < self.queued()
    }

    /// Whether the transfer waits for the client, to send more of the upload or to read more of the reply.
    pub fn awaits_client(&self) -> bool {
        self.awaits_upload.load(Relaxed) || self.awaits_reader()
    }

    /// Ready once all that was queued has been written.
    pub fn poll_flushed(&self, context: &Context<'_>) -> Poll<()> {
        self.flushed.register(context.waker());
        if self.awaits_reader() { Poll::Pending } else { Poll::Ready(()) }
    }
}
