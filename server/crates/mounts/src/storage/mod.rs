//! Bytes by key, from a folder, a bucket, or a zip archive in either.

mod archive;
mod bucket;
mod client;
mod entries;
mod folder;
mod network;
mod object;
mod read_ahead;
mod replies;
mod settings;
mod version_token;

use std::ops::Range;
use std::sync::Arc;

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};

pub use self::archive::{Archive, Contents};
pub use self::bucket::Bucket;
pub use self::entries::{Entries, Entry, Occupant};
pub use self::folder::{Folder, failure};
pub use self::network::Network;
pub use self::object::{Got, Object, Span, changed};
pub use self::read_ahead::ReadAhead;
pub use self::version_token::{SECOND, VersionToken, now, stable_hash, version};

#[derive(Clone, Debug)]
pub enum Storage {
    Folder(Arc<Folder>),
    Bucket(Arc<Bucket>),
    /// It is found inside a mount, and is never written.
    Zip(Arc<Archive>),
}

impl Storage {
    /// Whether a read waits on a network.
    pub fn is_remote(&self) -> bool {
        match self {
            Self::Folder(_) => false,
            Self::Bucket(_) => true,
            Self::Zip(archive) => archive.file.storage.is_remote(),
        }
    }

    /// Reads a file, unless it has the version token `known`. Something other than a file is `NotFound`.
    pub fn get(
        &self,
        key: &str,
        span: Span,
        known: Option<&VersionToken>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Got> {
        match self {
            Self::Folder(folder) => folder.get(key, &span, known, memory, cancel),
            Self::Bucket(bucket) => bucket.wait(bucket.get(key, &span, known, memory), cancel),
            Self::Zip(archive) => archive.get(key, &span, known, None, memory, cancel),
        }
    }

    pub fn read(&self, key: &str, span: Span, memory: &Memory, cancel: &Cancel) -> Result<Option<Object>> {
        self.get(key, span, None, memory, cancel).map(Got::object)
    }

    /// Reads several files in one round trip.
    pub fn read_each<const N: usize>(
        &self,
        keys: &[String; N],
        most: usize,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<[Option<Object>; N]> {
        let span = Span::AtMost(most);
        let all: Result<Vec<_>> = match self {
            Self::Folder(_) | Self::Zip(_) => {
                keys.iter().map(|key| self.get(key, span.clone(), None, memory, cancel)).collect()
            }
            Self::Bucket(bucket) => {
                let reads = keys.iter().map(|key| bucket.get(key, &span, None, memory));
                bucket.wait(futures_util::future::try_join_all(reads), cancel)
            }
        };
        let mut all = all?.into_iter();
        Ok(std::array::from_fn(|_| all.next().and_then(Got::object)))
    }

    pub fn version_token(&self, key: &str, cancel: &Cancel) -> Result<Option<VersionToken>> {
        match self {
            Self::Folder(folder) => folder.version_token(key),
            Self::Bucket(bucket) => bucket.wait(bucket.version_token(key), cancel),
            Self::Zip(archive) => Ok(archive.version_token(key)),
        }
    }

    pub fn has(&self, key: &str, cancel: &Cancel) -> Result<bool> {
        Ok(self.version_token(key, cancel)?.is_some())
    }

    pub fn occupant(&self, key: &str, cancel: &Cancel) -> Result<Occupant> {
        match self {
            Self::Folder(folder) => folder.occupant(key),
            Self::Bucket(bucket) => bucket.occupant(key, cancel),
            Self::Zip(archive) => Ok(archive.occupant(key)),
        }
    }

    /// The entries of a folder whose names start with `prefix`, in no order. Those that sort before
    /// `from`, with a slash after a folder's name, may be left out.
    pub fn entries(
        &self,
        key: &str,
        prefix: &str,
        from: &str,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Entries> {
        let mut entries = Entries { identity: None, entries: Vec::new(), charge: memory.charge(0)? };
        match self {
            Self::Folder(folder) => folder.entries(key, prefix, &mut entries, cancel)?,
            Self::Bucket(bucket) => bucket.entries(key, prefix, from, &mut entries, cancel)?,
            Self::Zip(archive) => archive.entries(key, prefix, &mut entries, cancel)?,
        }
        Ok(entries)
    }

    /// Fails if the mounted folder is gone. A missing bucket says so in every reply.
    pub fn check_root(&self) -> Result<()> {
        match self {
            Self::Folder(folder) => folder.open_folder("").map(drop),
            Self::Bucket(_) | Self::Zip(_) => Ok(()),
        }
    }
}

/// One version of a file. A read of any other fails.
#[derive(Clone, Debug)]
pub struct Pinned {
    pub storage: Storage,
    key: String,
    pub token: VersionToken,
    is_reliable: bool,
}

impl Pinned {
    pub fn new(storage: &Storage, key: &str, object: &Object) -> Self {
        Self {
            storage: storage.clone(),
            key: key.into(),
            token: object.token.clone(),
            is_reliable: object.is_reliable,
        }
    }

    pub fn reliable_token(&self) -> Option<VersionToken> {
        self.is_reliable.then(|| self.token.clone())
    }

    pub fn read(&self, range: Range<u64>, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        let len = (range.end - range.start) as usize;
        if len == 0 {
            return memory.alloc(0);
        }
        let object = self.storage.read(&self.key, Span::Range(range), memory, cancel)?;
        let object = object.filter(|object| object.token == self.token && object.bytes.len() == len);
        Ok(object.ok_or_else(changed)?.bytes)
    }

    /// The version token that the file has now.
    pub fn current_token(&self, cancel: &Cancel) -> Result<Option<VersionToken>> {
        self.storage.version_token(&self.key, cancel)
    }

    pub fn verify(&self, cancel: &Cancel) -> Result<()> {
        if self.current_token(cancel)?.as_ref() == Some(&self.token) { Ok(()) } else { Err(changed()) }
    }
}
