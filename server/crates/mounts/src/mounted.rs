//! One request's handle on an array in a mount.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Weak};

use arrayd_files::ReadAt;
use arrayd_memory::Memory;
use arrayd_source::{Grid, Scaling};
use arrayd_tensor::{Cancel, Code, Result, Tuple, bail, error};

use crate::cf::{Conventions, Decoder};
use crate::chunk::{Fetched, check_index};
use crate::description::{Description, Details, Encoding, Header};
use crate::file::FileArray;
use crate::finder::Place;
use crate::joined::Joined;
use crate::name::about;
use crate::storage::VersionToken;
use crate::zarr::{Dating, ReadHistory, Zarr};

/// The version that goes with a read for which the client gave none.
#[derive(Clone, Copy, Debug)]
pub enum ReadVersion {
    /// The array's version. Others may be given it too, so the read must be pinned to it.
    Current(u64),
    /// A dated version from just before the read, which no other client is given. The read must not be pinned
    /// to it, since that would refuse the latest writes.
    Earlier(u64),
}

/// An array as it was when it was opened. It gives its stored numbers until it is decoded.
#[derive(Debug)]
pub struct Mounted {
    pub(crate) header: Header,
    pub(crate) reader: Reader,
    pub(crate) conventions: Conventions,
    /// What is done to each chunk once it has been read.
    pub(crate) decoder: Option<Decoder>,
    /// The blocks that its file's parser has read. While they last, they spare the reads that sample it.
    blocks: Option<Weak<dyn ReadAt>>,
}

#[derive(Debug)]
pub(crate) enum Reader {
    File(FileArray),
    Zarr(Box<Zarr>),
    Joined(Box<Joined>),
}

impl Mounted {
    pub(crate) fn new(name: &str, reader: Reader, conventions: Conventions) -> Self {
        let header = Header { name: name.into(), grid: reader.grid().clone(), packing: None };
        Self { header, reader, conventions, decoder: None, blocks: None }
    }

    pub(crate) fn file(name: &str, array: FileArray) -> Self {
        let conventions = array.metadata.conventions.clone();
        Self::new(name, Reader::File(array), conventions)
    }

    pub(crate) fn zarr(name: &str, zarr: Box<Zarr>) -> Self {
        let conventions = zarr.conventions.clone();
        Self::new(name, Reader::Zarr(zarr), conventions)
    }

    /// Has it read through the blocks of the file that it was found in, for as long as that is open.
    pub(crate) fn share_blocks(&mut self, place: &Place) {
        if let Place::Member(file, _) = place {
            self.blocks = Some(Arc::downgrade(&file.input.file));
        }
    }

    /// Its name, grid and packing.
    pub fn header(&self) -> &Header {
        &self.header
    }

    pub(crate) fn details(&self) -> Option<&Details> {
        match &self.reader {
            Reader::File(array) => array.metadata.details.as_ref(),
            Reader::Zarr(zarr) => Some(&zarr.details),
            Reader::Joined(joined) => joined.details.as_ref(),
        }
    }

    /// The names of its axes, as far as they have any.
    pub(crate) fn dims(&self) -> &[Option<String>] {
        self.details().and_then(|details| details.dims.as_deref()).unwrap_or_default()
    }

    /// Whether a scale or an offset has been applied to its chunks, or is still to be.
    pub fn scaling(&self) -> Scaling {
        let is_applied = |array: &Self| array.decoder.as_ref().is_some_and(Decoder::is_scaled);
        match (&self.reader, &self.conventions.packing) {
            (Reader::Joined(joined), _) if joined.arrays().any(is_applied) => Scaling::Applied,
            _ if is_applied(self) => Scaling::Applied,
            (_, Ok(Some(packing))) if packing.is_scaled() => Scaling::Pending,
            _ => Scaling::None,
        }
    }

    /// A number that changes whenever its files or its Zarr metadata do. It does not cover Zarr's chunks, so clients are
    /// given [`Description::version`] instead.
    pub fn metadata_version(&self) -> u64 {
        match &self.reader {
            Reader::File(array) => array.version(),
            Reader::Zarr(zarr) => zarr.metadata_version(),
            Reader::Joined(joined) => joined.metadata_version(),
        }
    }

    /// A number under which its chunks may be cached, beside its name, if each one's version token is checked.
    pub fn cache_key(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.metadata_version().hash(&mut hasher);
        // A decoder may depend on the attributes of another array.
        format!("{:?}", self.decoder).hash(&mut hasher);
        if let Reader::Joined(joined) = &self.reader {
            (joined.axis(), joined.arrays().map(Self::cache_key).collect::<Vec<_>>()).hash(&mut hasher);
        }
        hasher.finish()
    }

    /// Describes the array, with a version that includes every write so far and none that comes later. For a
    /// large Zarr array this waits for the storage's clock to advance, which on S3 takes a second.
    pub(crate) fn describe(&self, cancel: &Cancel) -> Result<Description> {
        Ok(self.description(self.version(Dating::Exact, cancel)?))
    }

    pub(crate) fn description(&self, version: u64) -> Description {
        let (Header { name, grid, .. }, details) = (&self.header, self.details().cloned());
        let encoding = details.is_some().then(|| self.encoding());
        Description {
            name: name.clone(),
            dtype: self.header.dtype(),
            shape: grid.shape.clone(),
            version,
            details,
            encoding,
        }
    }

    /// That of a joined array is its first part's.
    fn encoding(&self) -> Encoding {
        let attr_dtypes = match &self.reader {
            Reader::File(array) => array.metadata.attr_dtypes.clone(),
            Reader::Zarr(_) => Vec::new(),
            Reader::Joined(joined) => return joined.first().encoding(),
        };
        Encoding {
            stored_dtype: self.conventions.are_followed.then(|| self.reader.grid().dtype),
            attr_dtypes,
        }
    }

    /// The version to send with a read of the array as it is now, found without waiting. `is_busy` says that
    /// an earlier try failed because a writer changed the array after its version had been taken.
    pub fn version_of_read(&self, is_busy: bool, cancel: &Cancel) -> Result<ReadVersion> {
        let Reader::Zarr(zarr) = &self.reader else {
            return self.version(Dating::Immediate, cancel).map(ReadVersion::Current);
        };
        let hashed = if is_busy { Ok(None) } else { zarr.hashed_version(cancel) };
        match hashed.map_err(about(&self.header.name))? {
            Some(version) => Ok(ReadVersion::Current(version)),
            None => zarr.dated_version(Dating::Immediate, cancel).map(ReadVersion::Earlier),
        }
    }

    /// The version for clients.
    pub(crate) fn version(&self, dating: Dating, cancel: &Cancel) -> Result<u64> {
        match &self.reader {
            Reader::File(array) => Ok(array.version()),
            Reader::Zarr(zarr) => zarr.version(dating, cancel).map_err(about(&self.header.name)),
            Reader::Joined(joined) => joined.version(dating, cancel),
        }
    }

    /// Makes it a conflict, now or when a chunk is read, if the array is not as it was at `version`.
    pub(crate) fn pin(&mut self, version: u64, history: &Arc<ReadHistory>, cancel: &Cancel) -> Result<()> {
        let name = &self.header.name;
        match &mut self.reader {
            Reader::Zarr(zarr) => zarr.pin(version, history, cancel).map_err(about(name)),
            Reader::Joined(joined) => joined.pin(version, history).map_err(about(name)),
            Reader::File(array) if version == array.version() => Ok(()),
            Reader::File(array) => {
                let found = array.version();
                bail!(Conflict, "expected version {version}, but found version {found} of array {name:?}")
            }
        }
    }

    /// Whether it is on S3, where a read mostly waits, so that many are best made at once.
    pub fn is_remote(&self) -> bool {
        match &self.reader {
            Reader::File(array) => array.file.storage.is_remote(),
            Reader::Zarr(zarr) => zarr.storage().is_remote(),
            Reader::Joined(joined) => joined.first().is_remote(),
        }
    }

    /// See [`Source::read_bytes`](arrayd_source::Source::read_bytes).
    pub fn read_bytes(&self) -> usize {
        let reading = match &self.reader {
            Reader::File(array) => array.metadata.reader.read_bytes(),
            Reader::Zarr(zarr) => zarr.read_bytes(),
            Reader::Joined(joined) => joined.read_bytes,
        };
        let is_copied = self.decoder.as_ref().is_some_and(Decoder::copies);
        reading.saturating_add(if is_copied {
            Memory::footprint(self.reader.grid().chunk_bytes())
        } else {
            0
        })
    }

    /// See [`Source::retained_bytes`](arrayd_source::Source::retained_bytes).
    pub fn retained_bytes(&self, chunks: usize) -> usize {
        match &self.reader {
            Reader::File(_) => 0,
            Reader::Zarr(zarr) => zarr.retained_bytes(chunks),
            Reader::Joined(joined) => joined.retained_bytes(chunks),
        }
    }

    /// Announces that about this many more chunks will be read, so that one listing can replace many
    /// requests.
    pub fn expect(&self, chunks: usize, cancel: &Cancel) -> Result<()> {
        match &self.reader {
            Reader::File(_) | Reader::Joined(_) => Ok(()),
            Reader::Zarr(zarr) => zarr.expect(chunks, cancel).map_err(about(&self.header.name)),
        }
    }

    /// The elements [`inside`](Grid::inside) the chunk at `index`, unless its file has the version token
    /// `known`.
    pub fn chunk(
        &self,
        index: &[usize],
        known: Option<&VersionToken>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Fetched> {
        match (self.stored_chunk(index, known, memory, cancel)?, &self.decoder) {
            (Fetched::Fresh(stored, token), Some(decoder)) => {
                Ok(Fetched::Fresh(decoder.chunk(&stored, memory).map_err(about(&self.header.name))?, token))
            }
            (fetched, _) => Ok(fetched),
        }
    }

    /// The same before its decoder has seen it.
    pub(crate) fn stored_chunk(
        &self,
        index: &[usize],
        known: Option<&VersionToken>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Fetched> {
        check_index(&self.header.grid, index)?;
        cancel.check()?;
        let fetched = match &self.reader {
            Reader::File(array) => {
                array.chunk(index, known, self.blocks.as_ref().and_then(Weak::upgrade), memory, cancel)
            }
            Reader::Zarr(zarr) => zarr.chunk(index, known, memory, cancel),
            Reader::Joined(joined) => return joined.chunk(index, known, memory, cancel),
        };
        fetched.map_err(|error| {
            let error = match error.code() {
                // The fault is in the stored data, and not in the request.
                Code::InvalidArgument | Code::NotFound => error!(Unavailable, "{error}"),
                _ => error,
            };
            let chunk = match &self.reader {
                Reader::Zarr(zarr) => format!("{:?}", zarr.key_of(index)),
                _ => Tuple(index).to_string(),
            };
            error.about(format_args!("array {:?}, chunk {chunk}", self.header.name))
        })
    }

    /// Fails if the chunks so far may not all be of the array as it was opened.
    pub fn verify(&self, cancel: &Cancel) -> Result<()> {
        let verified = match &self.reader {
            Reader::File(array) => array.file.verify(cancel),
            Reader::Zarr(zarr) => zarr.verify(cancel),
            Reader::Joined(joined) => return joined.verify(cancel),
        };
        verified.map_err(about(&self.header.name))
    }
}

impl Reader {
    /// Its chunks, of stored numbers.
    pub fn grid(&self) -> &Grid {
        match self {
            Self::File(array) => array.metadata.reader.grid(),
            Self::Zarr(zarr) => zarr.grid(),
            Self::Joined(joined) => &joined.grid,
        }
    }
}
