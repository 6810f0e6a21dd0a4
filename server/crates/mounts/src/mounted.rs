//! One request's handle on an array in a mount.

use std::sync::Arc;

use arrayd_memory::Memory;
use arrayd_tensor::{Cancel, Code, Result, Tuple, bail, error};

use crate::chunk::{Fetched, check_index};
use crate::description::{Description, Header};
use crate::name::about;
use crate::npy::Npy;
use crate::storage::{Storage, VersionToken};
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

/// An array as it was when it was opened.
#[derive(Debug)]
pub struct Mounted {
    header: Header,
    reader: Reader,
}

#[derive(Debug)]
enum Reader {
    Npy(Box<Npy>),
    Zarr(Box<Zarr>),
}

impl Mounted {
    pub(crate) fn npy(name: &str, npy: Npy) -> Self {
        let header = Header { name: name.into(), grid: npy.grid().clone(), packing: None, zarr: None };
        Self { header, reader: Reader::Npy(npy.into()) }
    }

    pub(crate) fn zarr(zarr: Box<Zarr>, header: Header) -> Self {
        Self { header, reader: Reader::Zarr(zarr) }
    }

    /// Its name, grid, packing and attributes.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// A number that changes whenever its npy or npz file or its Zarr metadata does.
    ///
    /// It does not cover Zarr's chunks, so it suits the key of a cache that checks each chunk's own version
    /// token. Clients are given [`Description::version`] instead.
    pub fn metadata_version(&self) -> u64 {
        match &self.reader {
            Reader::Npy(npy) => npy.version(),
            Reader::Zarr(zarr) => zarr.metadata_version(),
        }
    }

    /// Describes the array, with a version that includes every write so far and none that comes later. For a
    /// large Zarr array this waits for the storage's clock to advance, which on S3 takes a second.
    pub fn describe(self, cancel: &Cancel) -> Result<Description> {
        let version = self.version(|zarr| zarr.version(Dating::Exact, cancel))?;
        Ok(self.into_description(version))
    }

    /// The version to send with a read of the array as it is now, found without waiting. `is_busy` says that
    /// an earlier try failed because a writer changed the array after its version had been taken.
    pub fn version_of_read(&self, is_busy: bool, cancel: &Cancel) -> Result<ReadVersion> {
        let Reader::Zarr(zarr) = &self.reader else {
            return Ok(ReadVersion::Current(self.metadata_version()));
        };
        let hashed = if is_busy { Ok(None) } else { zarr.hashed_version(cancel) };
        match hashed.map_err(about(&self.header.name))? {
            Some(version) => Ok(ReadVersion::Current(version)),
            None => zarr.dated_version(Dating::Immediate, cancel).map(ReadVersion::Earlier),
        }
    }

    /// The version for clients. An npy array has only one, and `of_zarr` chooses how a Zarr array's is taken.
    pub(crate) fn version(&self, of_zarr: impl FnOnce(&Zarr) -> Result<u64>) -> Result<u64> {
        match &self.reader {
            Reader::Npy(npy) => Ok(npy.version()),
            Reader::Zarr(zarr) => of_zarr(zarr).map_err(about(&self.header.name)),
        }
    }

    pub(crate) fn into_description(self, version: u64) -> Description {
        let Header { name, grid, packing, zarr } = self.header;
        Description { name, grid, packing, version, zarr }
    }

    /// Makes it a conflict, now or when a chunk is read, if the array is not as it was at `version`.
    pub(crate) fn pin(&mut self, version: u64, history: &Arc<ReadHistory>, cancel: &Cancel) -> Result<()> {
        let name = &self.header.name;
        match &mut self.reader {
            Reader::Zarr(zarr) => zarr.pin(version, history, cancel).map_err(about(name)),
            Reader::Npy(npy) if version == npy.version() => Ok(()),
            Reader::Npy(npy) => {
                let found = npy.version();
                bail!(Conflict, "expected version {version}, but found version {found} of array {name:?}")
            }
        }
    }

    /// Fails if its attributes ask for a decoding that is not understood. Its header then has no packing.
    pub fn check_packing(&self) -> Result<()> {
        let Reader::Zarr(zarr) = &self.reader else { return Ok(()) };
        zarr.check_packing().map_err(|error| {
            let name = &self.header.name;
            error!(InvalidArgument, "array {name:?} can only be loaded with decode=False: {error}")
        })
    }

    /// Whether it is on S3, where a read mostly waits, so that many are best made at once.
    pub fn is_remote(&self) -> bool {
        let storage = match &self.reader {
            Reader::Npy(npy) => npy.storage(),
            Reader::Zarr(zarr) => zarr.storage(),
        };
        matches!(storage, Storage::Bucket(_))
    }

    /// See [`Source::read_bytes`](arrayd_source::Source::read_bytes).
    pub fn read_bytes(&self) -> usize {
        match &self.reader {
            Reader::Npy(npy) => npy.read_bytes(),
            Reader::Zarr(zarr) => zarr.read_bytes(),
        }
    }

    /// See [`Source::retained_bytes`](arrayd_source::Source::retained_bytes).
    pub fn retained_bytes(&self, chunks: usize) -> usize {
        match &self.reader {
            Reader::Npy(_) => 0,
            Reader::Zarr(zarr) => zarr.retained_bytes(chunks),
        }
    }

    /// Announces that about this many more chunks will be read, so that one listing can replace many
    /// requests.
    pub fn expect(&self, chunks: usize, cancel: &Cancel) -> Result<()> {
        match &self.reader {
            Reader::Npy(_) => Ok(()),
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
        check_index(&self.header.grid, index)?;
        cancel.check()?;
        let fetched = match &self.reader {
            Reader::Npy(npy) => npy.chunk(index, known, memory, cancel),
            Reader::Zarr(zarr) => zarr.chunk(index, known, memory, cancel),
        };
        fetched.map_err(|error| {
            let error = match error.code() {
                // The fault is in the stored data, and not in the request.
                Code::InvalidArgument | Code::NotFound => error!(Unavailable, "{error}"),
                _ => error,
            };
            let chunk = match &self.reader {
                Reader::Npy(_) => Tuple(index).to_string(),
                Reader::Zarr(zarr) => format!("{:?}", zarr.key_of(index)),
            };
            error.about(format_args!("array {:?}, chunk {chunk}", self.header.name))
        })
    }

    /// Fails if the chunks so far may not all be of the array as it was opened.
    pub fn verify(&self, cancel: &Cancel) -> Result<()> {
        let verified = match &self.reader {
            Reader::Npy(npy) => npy.verify(cancel),
            Reader::Zarr(zarr) => zarr.verify(cancel),
        };
        verified.map_err(about(&self.header.name))
    }
}
