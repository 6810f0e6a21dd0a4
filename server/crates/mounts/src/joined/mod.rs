//! Reads the arrays of many files as one.

mod fit;
mod open;
mod order;
mod pattern;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrayd_files::{copy_elements, indices};
use arrayd_memory::{Charge, Memory};
use arrayd_source::Grid;
use arrayd_tensor::{Cancel, Layout, Result, Shape, Tensor, bail, byte_size};

pub use self::open::Collection;
use crate::chunk::Fetched;
use crate::description::Details;
use crate::mounted::Reader;
use crate::storage::{VersionToken, stable_hash};
use crate::zarr::{Dating, ReadHistory, Zarr};
use crate::{Mounted, parallel};

/// The chunks of a joined array follow those of each part along the joined axis. Along the others they are as long as
/// the longest of any part.
#[derive(Debug)]
pub struct Joined {
    pub grid: Grid,
    pub details: Option<Details>,
    /// See [`Source::read_bytes`](arrayd_source::Source::read_bytes).
    pub read_bytes: usize,
    parts: Vec<Part>,
    /// `None` if the parts are stacked along a new first axis.
    axis: Option<usize>,
    /// A hash of the names of all the files, and of the versions of their metadata.
    metadata_version: u64,
    _charge: Charge,
}

#[derive(Debug)]
struct Part {
    array: Mounted,
    /// Where it starts along the joined axis.
    start: usize,
    /// Whether each of its chunks is one of the joined array, and takes no more memory than those may.
    is_aligned: bool,
    was_read: AtomicBool,
}

impl Joined {
    /// Joins `arrays`, which are at least one, fit together and have one dtype.
    fn new(
        mut arrays: Vec<Mounted>,
        axis: Option<usize>,
        details: Option<Details>,
        metadata_version: u64,
        memory: &Memory,
    ) -> Result<Self> {
        let sharers = arrays.len();
        for array in &mut arrays {
            if let Reader::Zarr(zarr) = &mut array.reader {
                zarr.share_memory(sharers, memory);
            }
        }
        let grid_of = |array: &Mounted| {
            let Grid { dtype, shape, chunk, .. } = &array.header.grid;
            let widened =
                |lens: &Shape| axis.is_none().then_some(1).into_iter().chain(lens.iter().copied()).collect();
            Grid::regular(*dtype, widened(shape), widened(chunk))
        };
        let (along, mut grid) = (axis.unwrap_or(0), grid_of(&arrays[0]));
        let count = arrays.iter().map(|array| grid_of(array).count(along)).fold(0, usize::saturating_add);
        let _charge = memory.charge(
            count.saturating_mul(2 * size_of::<usize>()).saturating_add(arrays.len() * size_of::<Part>()),
        )?;
        let (mut edges, mut starts, mut len) = (Vec::with_capacity(count + 1), Vec::new(), 0usize);
        for own in arrays.iter().map(grid_of) {
            edges.extend((0..own.count(along)).map(|number| len + own.start(along, number)));
            starts.push(len);
            len = len.saturating_add(own.shape[along]);
            for ((chunk, &own), &len) in grid.chunk.iter_mut().zip(&own.chunk).zip(&own.shape) {
                *chunk = own.max(*chunk).min(len.max(1));
            }
        }
        edges.push(len);
        let grid = grid.cut_at(along, edges);
        byte_size(grid.dtype, &grid.shape)?;

        let part = |(array, start): (Mounted, usize)| {
            let own = grid_of(&array);
            let is_alike = |axis: usize| {
                axis == along || own.chunk[axis].min(own.shape[axis].max(1)) == grid.chunk[axis]
            };
            let is_aligned = (0..own.shape.len()).all(is_alike) && own.chunk_bytes() <= grid.chunk_bytes();
            Part { array, start, is_aligned, was_read: false.into() }
        };
        let parts: Vec<_> = arrays.into_iter().zip(starts).map(part).collect();
        let reading = |Part { array, is_aligned, .. }: &Part| {
            let held = if *is_aligned { 0 } else { Memory::footprint(array.header.grid.chunk_bytes()) };
            array.read_bytes().saturating_add(held)
        };
        let read_bytes = parts.iter().map(reading).max().unwrap_or(0);
        Ok(Self { grid, details, read_bytes, parts, axis, metadata_version, _charge })
    }

    pub fn arrays(&self) -> impl Iterator<Item = &Mounted> {
        self.parts.iter().map(|part| &part.array)
    }

    pub fn first(&self) -> &Mounted {
        &self.parts[0].array
    }

    pub fn axis(&self) -> Option<usize> {
        self.axis
    }

    pub fn metadata_version(&self) -> u64 {
        self.metadata_version
    }

    fn zarrs(&self) -> impl Iterator<Item = &Zarr> {
        self.arrays()
            .filter_map(|array| if let Reader::Zarr(zarr) = &array.reader { Some(&**zarr) } else { None })
    }

    /// The version for clients. With any Zarr part it is dated, since looking at all their chunks would take too long.
    pub fn version(&self, dating: Dating, cancel: &Cancel) -> Result<u64> {
        match self.zarrs().max_by_key(|zarr| zarr.opened()) {
            Some(zarr) => zarr.dated_version_of(self.metadata_version, dating, cancel),
            None => Ok(self.metadata_version),
        }
    }

    pub fn pin(&mut self, version: u64, history: &Arc<ReadHistory>) -> Result<()> {
        if self.zarrs().next().is_none() && version != self.metadata_version {
            bail!(Conflict, "files have been changed, added or removed since it had version {version}");
        }
        for Part { array, .. } in &mut self.parts {
            if let Reader::Zarr(zarr) = &mut array.reader {
                zarr.pin_dated(self.metadata_version, version, history)?;
            }
        }
        Ok(())
    }

    pub fn retained_bytes(&self, chunks: usize) -> usize {
        let retained = |array: &Mounted| {
            let grid = &array.header.grid;
            array.retained_bytes(
                (0..grid.shape.len()).map(|axis| grid.count(axis)).fold(1, usize::saturating_mul),
            )
        };
        let mut each: Vec<_> = self.arrays().map(retained).filter(|&bytes| bytes > 0).collect();
        each.sort_unstable();
        each.into_iter().rev().take(chunks).fold(0, usize::saturating_add)
    }

    pub fn chunk(
        &self,
        index: &[usize],
        known: Option<&VersionToken>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Fetched> {
        let (mut corner, mut inside, along) =
            (self.grid.corner(index), self.grid.inside(index), self.axis.unwrap_or(0));
        let part = &self.parts[self.parts.partition_point(|part| part.start <= corner[along]) - 1];
        part.was_read.store(true, Relaxed);
        corner[along] -= part.start;
        if self.axis.is_none() {
            corner.remove(0);
            inside.remove(0);
        }
        let fetched = if part.is_aligned {
            let own = &part.array.header.grid;
            let index: Shape = corner.iter().enumerate().map(|(axis, &at)| own.chunk_at(axis, at)).collect();
            part.array.chunk(&index, known, memory, cancel)?
        } else {
            assemble(&part.array, &corner, &inside, known, memory, cancel)?
        };
        match fetched {
            Fetched::Fresh(chunk, token) if self.axis.is_none() => {
                let mut layout = chunk.layout().clone();
                layout.shape.insert(0, 1);
                layout.strides.insert(0, chunk.size() as isize);
                Ok(Fetched::Fresh(Tensor::strided(chunk.dtype(), layout, chunk.buffer().clone())?, token))
            }
            fetched => Ok(fetched),
        }
    }

    /// Looks only at the parts that have been read.
    pub fn verify(&self, cancel: &Cancel) -> Result<()> {
        let read: Vec<_> = self.parts.iter().filter(|part| part.was_read.load(Relaxed)).collect();
        let is_remote = self.first().is_remote();
        parallel::map(&read, is_remote, |part| part.array.verify(cancel)).map(drop)
    }
}

/// The box of `array` that starts at `corner` and has the shape `inside`, copied from the chunks that it crosses.
fn assemble(
    array: &Mounted,
    corner: &[usize],
    inside: &[usize],
    known: Option<&VersionToken>,
    memory: &Memory,
    cancel: &Cancel,
) -> Result<Fetched> {
    // Only in a file does one version token stand for all chunks.
    let is_one_file = matches!(array.reader, Reader::File(_));
    let (grid, rank, target) = (&array.header.grid, inside.len(), Layout::dense(inside));
    let crossed = |axis: usize| {
        grid.chunk_at(axis, corner[axis])..grid.chunk_at(axis, corner[axis] + inside[axis] - 1) + 1
    };
    let (mut out, mut token) = (memory.alloc(byte_size(grid.dtype, inside)?)?, None);
    for index in indices((0..rank).map(crossed).collect()) {
        let chunk;
        (chunk, token) = match array.chunk(&index, known.filter(|_| is_one_file), memory, cancel)? {
            Fetched::Fresh(chunk, token) => (chunk, token),
            Fetched::Unchanged => return Ok(Fetched::Unchanged),
        };
        let start = grid.corner(&index);
        let shared = |axis: usize| {
            start[axis].max(corner[axis])
                ..(start[axis] + chunk.shape()[axis]).min(corner[axis] + inside[axis])
        };
        let shared: Vec<_> = (0..rank).map(shared).collect();
        let from = part_of(chunk.layout(), &start, &shared);
        copy_elements(grid.dtype.size(), chunk.buffer(), &from, &mut out, &part_of(&target, corner, &shared));
    }
    Ok(Fetched::Fresh(Tensor::dense(grid.dtype, inside, out.freeze())?, token.filter(|_| is_one_file)))
}

/// The positions `ranges` of a block that starts at position `corner` and has `layout`.
fn part_of(layout: &Layout, corner: &[usize], ranges: &[Range<usize>]) -> Layout {
    let axes = ranges.iter().zip(corner).zip(&layout.strides);
    let skipped: isize = axes.map(|((range, start), stride)| (range.start - start) as isize * stride).sum();
    let shape = ranges.iter().map(Range::len).collect();
    Layout { shape, strides: layout.strides.clone(), offset: layout.offset.wrapping_add_signed(skipped) }
}

/// A version of these parts' names and metadata. It is below 2⁵², as a hashed version of a Zarr array is.
fn version_of<'a>(arrays: impl Iterator<Item = &'a Mounted>) -> u64 {
    let numbers =
        arrays.flat_map(|array| array.header.name.bytes().map(u64::from).chain([array.metadata_version()]));
    (stable_hash(numbers) >> 12).max(1)
}
