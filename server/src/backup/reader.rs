//! Reads a backup's tar file as it arrives, and verifies each file against the checksum that follows it.

use std::time::Duration;

use arrayd_memory::{Charge, Memory};
use arrayd_tensor::{Error, Result, bail, error};
use bytes::Bytes;
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use ring::digest::{self, SHA256};

use super::PROGRESS;
use super::manifest::MANIFEST;
use super::writer::{BLOCK, CHECKSUM_ENDING, checksum_line, padding};

/// The most bytes that a byte of JSON takes, together with what it is parsed into.
const PARSED_BYTES: usize = 8;

/// The error for a backup that is not as it was written.
pub fn damaged(fault: impl std::fmt::Display) -> Error {
    error!(InvalidArgument, "the backup is damaged: {fault}")
}

/// The files of a backup, in their order.
pub struct TarReader<'a> {
    pieces: BoxStream<'a, Result<Bytes>>,
    /// What has arrived and has not been read.
    unread: Bytes,
    received: u64,
    /// The longest wait for each [`PROGRESS`] bytes, and how much of it has been used.
    patience: Duration,
    waited: Duration,
}

impl<'a> TarReader<'a> {
    pub fn new(pieces: BoxStream<'a, Result<Bytes>>, patience: Duration) -> Self {
        Self { pieces, unread: Bytes::new(), received: 0, patience, waited: Duration::ZERO }
    }

    /// Begins the next file, which must be at `path`.
    pub async fn open<'r>(&'r mut self, path: &'r str) -> Result<FileReader<'r, 'a>> {
        let len = self.header(path).await?;
        Ok(FileReader { tar: self, path, len, remaining: len, hash: digest::Context::new(&SHA256) })
    }

    /// The next file, whole and verified, and a charge that covers parsing it.
    pub async fn json(&mut self, path: &str, memory: &Memory) -> Result<(Vec<u8>, Charge)> {
        let mut file = self.open(path).await?;
        let len = usize::try_from(file.len).unwrap_or(usize::MAX);
        let charge = memory.charge(len.saturating_mul(PARSED_BYTES))?;
        let text = file.exactly(len).await?;
        file.verify().await?;
        Ok((text, charge))
    }

    /// Reads the empty blocks that end a tar file.
    pub async fn finish(mut self) -> Result<()> {
        let mut rest = Bytes::from(self.exactly(2 * BLOCK).await?);
        loop {
            if rest.iter().any(|&byte| byte != 0) {
                return Err(damaged("more follows the files that its manifest lists"));
            } else if !self.fill().await? {
                return Ok(());
            }
            rest = std::mem::take(&mut self.unread);
        }
    }

    /// Reads the header of the file at `path`, and gives its length.
    async fn header(&mut self, path: &str) -> Result<u64> {
        let block = self.exactly(BLOCK).await?;
        let header = tar::Header::from_byte_slice(&block);
        let mut summed = header.clone();
        summed.set_cksum();
        let is_sound = header.cksum().ok() == summed.cksum().ok();
        let found = header.path_bytes();
        if path == MANIFEST && !(is_sound && *found == *MANIFEST.as_bytes()) {
            bail!(
                InvalidArgument,
                "this is not a backup, which is an uncompressed tar file that begins with {MANIFEST:?}"
            );
        } else if !is_sound {
            return Err(damaged(format_args!("the header of {path:?} is wrong or missing")));
        } else if *found != *path.as_bytes() {
            let found = String::from_utf8_lossy(&found);
            return Err(damaged(format_args!("it has {found:?} in place of {path:?}")));
        }
        header.entry_size().map_err(damaged)
    }

    /// The next `len` bytes, for which the caller has charged if they are many.
    async fn exactly(&mut self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            bytes.extend_from_slice(&self.some(len - bytes.len()).await?);
        }
        Ok(bytes)
    }

    /// From one to `most` of the next bytes.
    async fn some(&mut self, most: usize) -> Result<Bytes> {
        if !self.fill().await? {
            bail!(InvalidArgument, "the backup is cut short after {} bytes", self.received);
        }
        Ok(self.unread.split_to(self.unread.len().min(most)))
    }

    /// Waits for bytes to read, and says whether any came before the end.
    async fn fill(&mut self) -> Result<bool> {
        while self.unread.is_empty() {
            let (asked, patience) = (tokio::time::Instant::now(), self.patience);
            let piece = tokio::time::timeout(patience.saturating_sub(self.waited), self.pieces.try_next());
            let too_slow = |_| error!(DeadlineExceeded, "less than 1 MiB of the backup came in {patience:?}");
            let Some(piece) = piece.await.map_err(too_slow)?? else { return Ok(false) };
            let before = self.received / PROGRESS as u64;
            self.received += piece.len() as u64;
            let has_progressed = self.received / PROGRESS as u64 > before;
            self.waited = if has_progressed { Duration::ZERO } else { self.waited + asked.elapsed() };
            self.unread = piece;
        }
        Ok(true)
    }
}

/// A file of a [`TarReader`]. What it gives is not to be trusted until [`verify`](Self::verify) has succeeded.
pub struct FileReader<'r, 'a> {
    tar: &'r mut TarReader<'a>,
    path: &'r str,
    len: u64,
    remaining: u64,
    hash: digest::Context,
}

impl FileReader<'_, '_> {
    /// The number of its bytes that have not been read.
    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// From one to `most` of its next bytes, or `None` at its end.
    pub async fn next(&mut self, most: usize) -> Result<Option<Bytes>> {
        if self.remaining == 0 {
            return Ok(None);
        }
        let bytes = self.tar.some(self.remaining.min(most.min(PROGRESS) as u64) as usize).await?;
        self.remaining -= bytes.len() as u64;
        self.hash.update(&bytes);
        Ok(Some(bytes))
    }

    /// Its next `len` bytes.
    pub async fn exactly(&mut self, len: usize) -> Result<Vec<u8>> {
        self.remaining = (self.remaining.checked_sub(len as u64))
            .ok_or_else(|| damaged(format_args!("{:?} is too short", self.path)))?;
        let bytes = self.tar.exactly(len).await?;
        self.hash.update(&bytes);
        Ok(bytes)
    }

    /// Skips what is left of the file, and compares all of it with its checksum.
    pub async fn verify(mut self) -> Result<()> {
        while self.next(usize::MAX).await?.is_some() {}
        let Self { tar, path, len, hash, .. } = self;
        tar.exactly(padding(len)).await?;
        let line = checksum_line(hash.finish(), path);
        let stored_len = tar.header(&format!("{path}{CHECKSUM_ENDING}")).await?;
        if stored_len != line.len() as u64 || tar.exactly(line.len()).await? != line.as_bytes() {
            return Err(damaged(format_args!("{path:?} does not match its checksum")));
        }
        tar.exactly(padding(stored_len)).await.map(drop)
    }
}
