//! One request's handle on an array in a mount.

use std::sync::Arc;

use arrayd_formats::to_little_endian;
use arrayd_memory::Memory;
use arrayd_source::{Grid, Packing};
use arrayd_tensor::{BufferMut, Cancel, Code, DType, Layout, Result, Shape, Tensor, Tuple, bail, error};

use crate::Stamp;
use crate::mounts::about;
use crate::npy::Npy;
use crate::storage::Storage;
use crate::zarr::{Dating, Seen, Zarr};

/// What an array's metadata says.
#[derive(Clone, Debug)]
pub struct Description {
    /// Its full name.
    pub name: String,
    /// Its stored dtype, its shape, and the chunks in which it is read: those inside a shard, if it has shards.
    pub grid: Grid,
    /// How its stored numbers become values, unless they are the values.
    pub packing: Option<Packing>,
    /// From 1 to below 2⁵³.
    pub version: u64,
    /// What only a Zarr array has.
    pub zarr: Option<ZarrDetails>,
}

/// The metadata of a Zarr array that reading does not need.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZarrDetails {
    /// The names of the axes.
    pub dims: Option<Vec<Option<String>>>,
    /// The shape of a chunk.
    pub chunks: Shape,
    /// The attributes, as the text of a JSON object.
    pub attrs: String,
}

impl ZarrDetails {
    /// The bytes of its names and attributes, which only its source bounds.
    pub fn text_len(&self) -> usize {
        self.attrs.len() + self.dims.iter().flatten().flatten().map(String::len).sum::<usize>()
    }
}

/// The answer to a request for a chunk.
#[derive(Debug)]
pub enum Fetched {
    /// The known stamp still holds.
    Unchanged,
    /// The elements, and the stamp under which they may be cached, if they may be.
    Fresh(Tensor, Option<Stamp>),
}

/// The version that goes with a read for which the client gave none.
#[derive(Clone, Copy, Debug)]
pub enum ReadVersion {
    /// The array's version. Others may be given it too, so the read must be pinned to it.
    Current(u64),
    /// One from just before the read, which no one else is given. A pin would refuse the latest writes.
    Earlier(u64),
}

/// An array as it was when it was opened.
#[derive(Debug)]
pub struct Mounted {
    pub(crate) description: Description,
    pub(crate) reader: Reader,
}

#[derive(Debug)]
pub enum Reader {
    Npy(Box<Npy>),
    Zarr(Box<Zarr>),
}

impl Mounted {
    /// Its metadata. The version here follows only its npy or npz file or its Zarr metadata, which suits the key
    /// of a cache whose chunks have stamps of their own. Clients get that of [`describe`](Self::describe).
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// Its metadata, with a version that includes every write so far and none that comes later. For a large Zarr
    /// array that takes a wait, of a second on S3.
    pub fn describe(self, cancel: &Cancel) -> Result<Description> {
        self.with_version(|zarr| zarr.version(Dating::Exact, cancel)).map(|array| array.description)
    }

    /// The version to send with a read of the array as it is now, found without waiting. `is_busy` says that an
    /// earlier read was pinned in vain, since a writer came between.
    pub fn version_of_read(&self, is_busy: bool, cancel: &Cancel) -> Result<ReadVersion> {
        let Reader::Zarr(zarr) = &self.reader else {
            return Ok(ReadVersion::Current(self.description.version));
        };
        let hashed = if is_busy { Ok(None) } else { zarr.hashed_version(cancel) };
        match hashed.map_err(about(&self.description.name))? {
            Some(version) => Ok(ReadVersion::Current(version)),
            None => zarr.dated_version(Dating::Prompt, cancel).map(ReadVersion::Earlier),
        }
    }

    /// Puts another version in the description, if this is a Zarr array.
    pub(crate) fn with_version(mut self, version: impl FnOnce(&Zarr) -> Result<u64>) -> Result<Self> {
        if let Reader::Zarr(zarr) = &self.reader {
            self.description.version = version(zarr).map_err(about(&self.description.name))?;
        }
        Ok(self)
    }

    /// Makes it a conflict, now or when a chunk is read, if the array is not as it was at `version`.
    pub(crate) fn pin(&mut self, version: u64, seen: &Arc<Seen>, cancel: &Cancel) -> Result<()> {
        let Description { name, version: found, .. } = &self.description;
        match &mut self.reader {
            Reader::Zarr(zarr) => zarr.pin(version, seen, cancel).map_err(about(name)),
            Reader::Npy(_) if version == *found => Ok(()),
            Reader::Npy(_) => {
                bail!(Conflict, "expected version {version}, but found version {found} of array {name:?}")
            }
        }
    }

    /// Fails if its attributes ask for a decoding that is not understood. Its description then has no packing.
    pub fn check_packing(&self) -> Result<()> {
        let Reader::Zarr(zarr) = &self.reader else { return Ok(()) };
        zarr.check_packing().map_err(|error| {
            let name = &self.description.name;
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

    /// Hears that about this many more chunks are to be read.
    pub fn expect(&self, chunks: usize, cancel: &Cancel) -> Result<()> {
        match &self.reader {
            Reader::Npy(_) => Ok(()),
            Reader::Zarr(zarr) => zarr.expect(chunks, cancel).map_err(about(&self.description.name)),
        }
    }

    /// The elements [`inside`](Grid::inside) the chunk at `index`, unless its stamp is `known`.
    pub fn chunk(
        &self,
        index: &[usize],
        known: Option<&Stamp>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Fetched> {
        check_index(&self.description.grid, index)?;
        cancel.check()?;
        let fetched = match &self.reader {
            Reader::Npy(npy) => npy.chunk(index, known, memory, cancel),
            Reader::Zarr(zarr) => zarr.chunk(index, known, memory, cancel),
        };
        fetched.map_err(|error| {
            let error = match error.code() {
                // What is wrong is the source, not the request.
                Code::InvalidArgument | Code::NotFound => error!(Unavailable, "{error}"),
                _ => error,
            };
            let chunk = match &self.reader {
                Reader::Npy(_) => Tuple(index).to_string(),
                Reader::Zarr(zarr) => format!("{:?}", zarr.key_of(index)),
            };
            error.about(format_args!("array {:?}, chunk {chunk}", self.description.name))
        })
    }

    /// Fails if the chunks so far may not all be of the array as it was opened.
    pub fn verify(&self, cancel: &Cancel) -> Result<()> {
        let verified = match &self.reader {
            Reader::Npy(npy) => npy.verify(cancel),
            Reader::Zarr(zarr) => zarr.verify(cancel),
        };
        verified.map_err(about(&self.description.name))
    }
}

pub fn check_index(grid: &Grid, index: &[usize]) -> Result<()> {
    let mut axes = grid.shape.iter().zip(&grid.chunk).zip(index);
    if index.len() != grid.shape.len() || axes.any(|((len, &chunk), &at)| at >= len.div_ceil(chunk)) {
        bail!(Internal, "an array of shape {} has no chunk {}", Tuple(&grid.shape), Tuple(index));
    }
    Ok(())
}

/// How the elements of a chunk lie in its bytes.
#[derive(Clone, Debug)]
pub struct Arrangement {
    /// The axes, from the slowest to the fastest.
    pub order: Shape,
    pub big_endian: bool,
}

impl Arrangement {
    pub fn new(rank: usize, fortran_order: bool, big_endian: bool) -> Self {
        Self {
            order: if fortran_order { (0..rank).rev().collect() } else { (0..rank).collect() },
            big_endian,
        }
    }

    /// The layout of a whole block of this shape.
    pub fn layout(&self, shape: &[usize]) -> Layout {
        let (mut layout, mut stride) = (Layout::dense(shape), 1);
        for &axis in self.order.iter().rev() {
            layout.strides[axis] = stride;
            stride *= shape[axis] as isize;
        }
        layout
    }

    /// The corner of shape `inside` of the block of shape `stored` that `bytes` holds.
    pub fn tensor(
        &self,
        dtype: DType,
        stored: &[usize],
        inside: Shape,
        mut bytes: BufferMut,
    ) -> Result<Tensor> {
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
        } else if self.big_endian {
            to_little_endian(dtype, &mut bytes);
        }
        Tensor::strided(dtype, Layout { shape: inside, ..self.layout(stored) }, bytes.freeze())
    }
}
