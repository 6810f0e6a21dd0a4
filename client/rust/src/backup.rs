//! Backups of a server's stored arrays and published programs, and their restore.

use std::fmt;
use std::future::ready;

use arrayd_proto::v1;
use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use tokio::io::AsyncRead;
use tonic::Streaming;

use crate::upload::UploadGuard;
use crate::{Client, Error, Result, Upload};

/// A backup's tar file as it arrives.
///
/// ```no_run
/// # use tokio::io::AsyncWriteExt;
/// # async fn example(client: arrayd_client::Client) -> Result<(), Box<dyn std::error::Error>> {
/// let mut backup = client.backup("").await?;
/// let mut file = tokio::fs::File::create("backup.tar").await?;
/// while let Some(bytes) = backup.next_chunk().await? {
///     file.write_all(&bytes).await?;
/// }
/// file.sync_all().await?;
/// # Ok(()) }
/// ```
pub struct Backup {
    contents: BackupContents,
    first: Option<Bytes>,
    messages: Streaming<v1::BackupResponse>,
    received: u64,
}

/// What a [`Backup`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackupContents {
    /// The number of arrays.
    pub arrays: u64,
    /// The number of programs, counting each version.
    pub programs: u64,
    /// The length of the file.
    pub bytes: u64,
}

impl Backup {
    /// What it holds.
    pub fn contents(&self) -> BackupContents {
        self.contents
    }

    /// The next bytes of the file, or `None` once it is whole.
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        let bytes = match self.first.take() {
            Some(first) => Some(first),
            None => self.messages.message().await.map_err(Error::status)?.map(|message| message.data),
        };
        match &bytes {
            Some(bytes) => self.received += bytes.len() as u64,
            None if self.received == self.contents.bytes => {}
            None => return Err(Error::bad_reply("is not as long as the backup that it announced")),
        }
        Ok(bytes)
    }
}

impl fmt::Debug for Backup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backup").field("contents", &self.contents).finish_non_exhaustive()
    }
}

/// What a restore does where the server has something else under a name of the backup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Existing {
    /// Keeps it, restores the rest, and ends with a [`Conflict`](crate::ErrorCode::Conflict) that names it.
    #[default]
    Refuse,
    /// Keeps it, and lists it in [`Restored::kept_names`].
    Keep,
    /// Replaces it.
    Replace,
}

/// The options of [`Client::restore`].
#[derive(Clone, Debug, Default)]
pub struct RestoreOptions(v1::RestoreRequest);

impl RestoreOptions {
    /// Restores only the arrays and programs whose names start with `prefix`.
    #[must_use]
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self(v1::RestoreRequest { prefix: prefix.into(), ..self.0 })
    }

    /// Says what to do where a name is taken.
    #[must_use]
    pub fn existing(mut self, existing: Existing) -> Self {
        self.0.set_existing(match existing {
            Existing::Refuse => v1::Existing::Refuse,
            Existing::Keep => v1::Existing::Keep,
            Existing::Replace => v1::Existing::Replace,
        });
        self
    }

    /// With true, verifies the backup and compares it with the server, but changes nothing.
    #[must_use]
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self(v1::RestoreRequest { dry_run, ..self.0 })
    }
}

/// What a restore did, or in a dry run would do. The counts are of arrays and versions of programs together.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Restored {
    /// Those that the server did not have.
    pub created: u64,
    /// Those that replaced the server's.
    pub replaced: u64,
    /// Those that the server had already, exactly as in the backup.
    pub unchanged: u64,
    /// Those where the server has something else, which it kept.
    pub kept: u64,
    /// The names of the first 1,000 that were kept.
    pub kept_names: Vec<String>,
}

impl Client {
    /// Begins a backup of the stored arrays and the published programs that start with `prefix` and that the token
    /// may read, as they are at one instant.
    pub async fn backup(&self, prefix: &str) -> Result<Backup> {
        let request = v1::BackupRequest { prefix: prefix.to_owned() };
        let mut messages =
            self.call(request, |request| async { self.backups().backup(request).await }).await?;
        let Some(v1::BackupResponse { contents: Some(v1::BackupContents { arrays, programs, bytes }), data }) =
            messages.message().await.map_err(Error::status)?
        else {
            return Err(Error::bad_reply("does not say what the backup holds"));
        };
        let contents = BackupContents { arrays, programs, bytes };
        Ok(Backup { contents, first: Some(data), messages, received: 0 })
    }

    /// Restores the backup that `reader` gives. Each array is stored once its checksum has been verified, so a
    /// restore that fails leaves no wrong array, and can be repeated.
    pub async fn restore(
        &self,
        reader: impl AsyncRead + Send + 'static,
        options: RestoreOptions,
    ) -> Result<Restored> {
        let rest =
            Upload::encoded(reader).chunks().map_ok(|data| v1::RestoreRequest { data, ..Default::default() });
        let (request, sending) = UploadGuard::of(stream::once(ready(Ok(options.0))).chain(rest));
        let reply =
            sending.until(async { self.backups().restore(request).await.map_err(Error::refusal) }).await?;
        let v1::RestoreResponse { created, replaced, unchanged, kept, kept_names } = reply.into_inner();
        Ok(Restored { created, replaced, unchanged, kept, kept_names })
    }
}
