//! Bytes by key, from a folder or a bucket.

mod bucket;
mod client;
mod folder;
mod network;
mod replies;
mod stamp;

use std::ops::Range;
use std::sync::Arc;

use arrayd_memory::{Charge, Memory};
use arrayd_tensor::{BufferMut, ByteCount, Cancel, Error, Result, bail, error};

pub use self::bucket::Bucket;
pub use self::folder::{Folder, failure};
pub use self::network::Network;
pub use self::stamp::{SECOND, Stamp, now, stable_hash, version};

#[derive(Clone, Debug)]
pub enum Storage {
    Folder(Arc<Folder>),
    Bucket(Arc<Bucket>),
}

/// The part of a file that is wanted. What lies past its end is left out.
#[derive(Clone, Debug)]
pub enum Span {
    /// All of it, which must be no longer than this.
    AtMost(usize),
    First(usize),
    Last(usize),
    Range(Range<u64>),
}

impl Span {
    fn within(&self, size: u64) -> Result<Range<u64>> {
        Ok(match *self {
            Self::AtMost(most) if size > most as u64 => {
                let (size, most) = (ByteCount(size as usize), ByteCount(most));
                bail!(InvalidArgument, "a file of {size} is past the limit of {most} for what it holds")
            }
            Self::AtMost(_) => 0..size,
            Self::First(len) => 0..size.min(len as u64),
            Self::Last(len) => size.saturating_sub(len as u64)..size,
            Self::Range(Range { start, end }) => start.min(size)..end.min(size),
        })
    }
}

/// Bytes of one version of a file.
#[derive(Debug)]
pub struct Object {
    pub bytes: BufferMut,
    pub stamp: Stamp,
    /// Whether any later version is sure to have another stamp.
    pub lasting: bool,
    /// When it was read, by the clock of its storage.
    pub read_at: i128,
}

pub enum Got {
    Absent,
    Unchanged(Stamp),
    Object(Object),
}

/// What is directly inside a folder.
pub struct Entries {
    /// What tells a local folder from every other.
    pub identity: Option<(u64, u64)>,
    pub entries: Vec<Entry>,
    pub charge: Charge,
}

pub struct Entry {
    pub name: String,
    pub is_folder: bool,
    pub is_link: bool,
}

impl Entries {
    fn push(&mut self, name: &str, is_folder: bool, is_link: bool) -> Result<()> {
        self.charge.resize(self.charge.bytes() + 2 * size_of::<Entry>() + name.len())?;
        self.entries.push(Entry { name: name.into(), is_folder, is_link });
        Ok(())
    }
}

/// What has a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occupant {
    Nothing,
    File,
    EmptyFolder,
    Folder,
}

/// More than any compressor makes of `len` bytes.
pub fn most_stored(len: usize) -> usize {
    len.saturating_add(len / 4).saturating_add(4096)
}

pub fn changed() -> Error {
    error!(Unavailable, "it was changed or removed while it was being read")
}

impl Storage {
    /// Reads a file, unless its stamp is `known`. Something other than a file is `NotFound`.
    pub fn get(
        &self,
        key: &str,
        span: Span,
        known: Option<&Stamp>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Got> {
        match self {
            Self::Folder(folder) => folder.get(key, &span, known, memory, cancel),
            Self::Bucket(bucket) => bucket.wait(bucket.get(key, &span, known, memory), cancel),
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
            Self::Folder(folder) => {
                keys.iter().map(|key| folder.get(key, &span, None, memory, cancel)).collect()
            }
            Self::Bucket(bucket) => {
                let reads = keys.iter().map(|key| bucket.get(key, &span, None, memory));
                bucket.wait(futures_util::future::try_join_all(reads), cancel)
            }
        };
        let mut all = all?.into_iter();
        Ok(std::array::from_fn(|_| all.next().and_then(Got::object)))
    }

    pub fn stamp(&self, key: &str, cancel: &Cancel) -> Result<Option<Stamp>> {
        match self {
            Self::Folder(folder) => folder.stamp(key),
            Self::Bucket(bucket) => bucket.wait(bucket.stamp(key), cancel),
        }
    }

    pub fn has(&self, key: &str, cancel: &Cancel) -> Result<bool> {
        Ok(self.stamp(key, cancel)?.is_some())
    }

    pub fn occupant(&self, key: &str, cancel: &Cancel) -> Result<Occupant> {
        match self {
            Self::Folder(folder) => folder.occupant(key),
            Self::Bucket(bucket) => bucket.occupant(key, cancel),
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
        }
        Ok(entries)
    }

    /// Fails if the mounted folder is gone. A missing bucket says so in every reply.
    pub fn check_root(&self) -> Result<()> {
        match self {
            Self::Folder(folder) => folder.open_folder("").map(drop),
            Self::Bucket(_) => Ok(()),
        }
    }
}

impl Got {
    fn object(self) -> Option<Object> {
        if let Self::Object(object) = self { Some(object) } else { None }
    }
}

/// One version of a file. A read of any other fails.
#[derive(Clone, Debug)]
pub struct Pinned {
    pub storage: Storage,
    key: String,
    pub stamp: Stamp,
    lasting: bool,
}

impl Pinned {
    pub fn new(storage: &Storage, key: &str, object: &Object) -> Self {
        Self {
            storage: storage.clone(),
            key: key.into(),
            stamp: object.stamp.clone(),
            lasting: object.lasting,
        }
    }

    pub fn lasting_stamp(&self) -> Option<Stamp> {
        self.lasting.then(|| self.stamp.clone())
    }

    pub fn read(&self, range: Range<u64>, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        let len = (range.end - range.start) as usize;
        if len == 0 {
            return memory.alloc(0);
        }
        let object = self.storage.read(&self.key, Span::Range(range), memory, cancel)?;
        let object = object.filter(|object| object.stamp == self.stamp && object.bytes.len() == len);
        Ok(object.ok_or_else(changed)?.bytes)
    }

    pub fn verify(&self, cancel: &Cancel) -> Result<()> {
        let stamp = self.storage.stamp(&self.key, cancel)?;
        if stamp.as_ref() == Some(&self.stamp) { Ok(()) } else { Err(changed()) }
    }
}
