//! Fetches and decodes the chunks of any format.

use std::ops::Range;

use arrayd_memory::Memory;
use arrayd_source::Grid;
use arrayd_tensor::{
    BufferMut, DType, Layout, Result, Shape, Strides, Tensor, Tuple, bail, byte_size, error,
};

use crate::codecs::wrong_length;
use crate::{
    Arrangement, Array, ChunkTable, Index, Input, Placement, StoredChunk, box_in, copy_elements, indices,
};

/// The bytes of elements that are not encoded which are read at a time.
const RUN: usize = 1 << 20;

/// Stored chunks are read together, up to this many decoded bytes. Each read costs tens of microseconds in the
/// scheduler, and a request on S3, which would outweigh the decoding of a strip of a TIFF or one step of a time axis.
const GROUP: usize = 256 << 10;

/// The most stored chunks in a group.
const MOST_GROUPED: usize = 4096;

/// Byte ranges are fetched as one if no more than this lies between them, up to `MERGED` bytes in all.
const GAP: u64 = 32 << 10;
const MERGED: u64 = 1 << 20;

/// An array in a file, as a grid of chunks. One of those is a run of plain elements, or a box of stored chunks.
#[derive(Debug)]
pub struct Reader {
    grid: Grid,
    index: Index,
    /// How the elements of a chunk lie once they have been read.
    arrangement: Arrangement,
}

impl Reader {
    /// Checks `index` against the array and its file of `file_size` bytes.
    pub fn new(array: &Array, index: Index, file_size: u64) -> Result<Self> {
        let (dtype, shape) = (array.dtype, &array.shape);
        let len = byte_size(dtype, shape)?;
        let mut arrangement = Arrangement::new(shape.len(), false, index.big_endian);
        let grid = match &index.placement {
            Placement::Strided { offset, strides } if len > 0 => {
                check_strides(array, *offset, strides, file_size)?;
                arrangement.order.sort_by_key(|&axis| std::cmp::Reverse(strides[axis]));
                runs(array, &arrangement.order, strides)
            }
            Placement::Inline(bytes) if bytes.len() < len => {
                bail!(InvalidArgument, "it is damaged: it holds {} bytes, not {len}", bytes.len())
            }
            Placement::Inline(_) => Grid::runs(dtype, shape, usize::MAX),
            Placement::Chunked(table) if table.is_fortran => {
                arrangement.order.reverse();
                groups(array, &table.shape, 0)?
            }
            Placement::Chunked(table) => groups(array, &table.shape, GROUP)?,
            Placement::Unwritten | Placement::Strided { .. } => Grid::runs(dtype, shape, RUN),
        };
        Ok(Self { grid, index, arrangement })
    }

    /// The chunks in which it is read.
    pub fn grid(&self) -> &Grid {
        &self.grid
    }

    /// About the bytes that it takes itself.
    pub fn size_in_memory(&self) -> usize {
        size_of::<Self>()
            + match &self.index.placement {
                Placement::Chunked(table) => table.chunks.capacity() * size_of::<StoredChunk>(),
                Placement::Inline(bytes) => bytes.len(),
                Placement::Unwritten | Placement::Strided { .. } => 0,
            }
    }

    /// Whether reading does more than copy bytes, so that a cached chunk saves time.
    pub fn is_encoded(&self) -> bool {
        matches!(&self.index.placement, Placement::Chunked(table) if !table.codecs.0.is_empty())
    }

    /// See [`Source::read_bytes`](arrayd_source::Source::read_bytes).
    pub fn read_bytes(&self) -> usize {
        match &self.index.placement {
            Placement::Chunked(table) => {
                let len = self.stored_len(table);
                let decoding = table.codecs.decode_bytes(len);
                if table.shape == self.grid.chunk {
                    return decoding;
                }
                decoding
                    + Memory::footprint(len)
                    + Memory::footprint(MERGED as usize + table.codecs.most_encoded(len))
            }
            Placement::Strided { strides, .. } if !self.is_contiguous(&self.grid.chunk, strides) => {
                Memory::footprint(RUN.max(MERGED as usize))
            }
            Placement::Unwritten | Placement::Strided { .. } | Placement::Inline(_) => 0,
        }
    }

    /// The elements [`inside`](Grid::inside) the chunk at `index`.
    pub fn chunk(&self, index: &[usize], input: &Input) -> Result<Tensor> {
        let (dtype, inside) = (self.grid.dtype, self.grid.inside(index));
        let start = self.grid.corner(index);
        let bytes = match &self.index.placement {
            Placement::Unwritten => return self.filled(inside, &input.memory),
            Placement::Inline(bytes) => input.memory.copy(&bytes[..byte_size(dtype, &inside)?])?,
            Placement::Strided { offset, strides } => {
                let first = start.iter().zip(strides).map(|(&at, stride)| at as u64 * stride).sum::<u64>();
                self.gather(offset + first, &inside, strides, input)?
            }
            Placement::Chunked(table) if table.shape == self.grid.chunk => {
                let Some(stored) = self.find(table, index) else { return self.filled(inside, &input.memory) };
                let encoded = input.read(stored.range.start, self.encoded_len(table, stored)?)?;
                let (bytes, shape) = self.decode(table, stored, encoded, &inside, input)?;
                return self.arrangement.tensor(dtype, &shape, inside, bytes);
            }
            Placement::Chunked(table) => self.group(table, &start, &inside, input)?,
        };
        self.arrangement.tensor(dtype, &inside, inside.clone(), bytes)
    }

    fn filled(&self, shape: Shape, memory: &Memory) -> Result<Tensor> {
        let layout = Layout { strides: Strides::from_elem(0, shape.len()), shape, offset: 0 };
        let mut element = memory.copy(&self.index.fill[..self.grid.dtype.size()])?;
        if self.grid.dtype == DType::Bool {
            element[0] = element[0].min(1);
        }
        Tensor::strided(self.grid.dtype, layout, element.freeze())
    }

    /// How many of the fastest axes of a box of `shape` lie without gaps in the file, and the bytes of those.
    fn gapless(&self, shape: &[usize], strides: &[u64]) -> (usize, u64) {
        let (mut count, mut len) = (0, self.grid.dtype.size() as u64);
        for &axis in self.arrangement.order.iter().rev() {
            if shape[axis] > 1 && strides[axis] != len {
                break;
            }
            (count, len) = (count + 1, len * shape[axis] as u64);
        }
        (count, len)
    }

    fn is_contiguous(&self, shape: &[usize], strides: &[u64]) -> bool {
        self.gapless(shape, strides).0 == shape.len()
    }

    /// The plain elements of a box of `shape` that starts at byte `first`.
    fn gather(&self, first: u64, shape: &[usize], strides: &[u64], input: &Input) -> Result<BufferMut> {
        let (inner, run) = self.gapless(shape, strides);
        if inner == shape.len() {
            return input.read(first, run);
        }
        let outer = &self.arrangement.order[..shape.len() - inner];
        let place = |mut number: usize| {
            outer.iter().rev().fold(first, |place, &axis| {
                let at = number % shape[axis];
                number /= shape[axis];
                place + at as u64 * strides[axis]
            })
        };
        let mut out = input.memory.alloc(byte_size(self.grid.dtype, shape)?)?;
        let count = out.len() / run as usize;
        let range = |number| place(number)..place(number) + run;
        read_merged(count, range, input, |number, bytes| {
            out[number * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
            Ok(())
        })?;
        Ok(out)
    }

    fn stored_len(&self, table: &ChunkTable) -> usize {
        table.shape.iter().product::<usize>() * self.grid.dtype.size()
    }

    /// The stored chunk at `index` in the grid of stored chunks.
    fn find<'a>(&self, table: &'a ChunkTable, index: &[usize]) -> Option<&'a StoredChunk> {
        let axes = self.grid.shape.iter().zip(&table.shape).zip(index);
        let number = axes.fold(0, |number, ((len, &chunk), at)| number * len.div_ceil(chunk) + at) as u64;
        table.chunks.binary_search_by_key(&number, |chunk| chunk.number).ok().map(|at| &table.chunks[at])
    }

    fn encoded_len(&self, table: &ChunkTable, stored: &StoredChunk) -> Result<u64> {
        let (len, most) = (stored.range.end.saturating_sub(stored.range.start), self.stored_len(table));
        let most = table.codecs.most_encoded(most).max(most);
        if len > most as u64 {
            bail!(
                InvalidArgument,
                "it is damaged: its file gives {len} bytes to a chunk that needs at most {most}"
            );
        }
        Ok(len)
    }

    /// The elements of a stored chunk, of which `inside` lie inside the array, and the shape that they have.
    fn decode(
        &self,
        table: &ChunkTable,
        stored: &StoredChunk,
        encoded: BufferMut,
        inside: &[usize],
        input: &Input,
    ) -> Result<(BufferMut, Shape)> {
        let len = self.stored_len(table);
        let bytes =
            table.codecs.decode_at_most(encoded, len, stored.skipped, &input.memory, &input.cancel)?;
        if bytes.len() == len {
            Ok((bytes, table.shape.clone()))
        } else if table.has_short_edges && bytes.len() == byte_size(self.grid.dtype, inside)? {
            Ok((bytes, inside.into()))
        } else {
            Err(wrong_length(bytes.len(), len))
        }
    }

    /// The elements of the box of stored chunks that starts at element `start` and has the shape `inside`.
    fn group(
        &self,
        table: &ChunkTable,
        start: &[usize],
        inside: &[usize],
        input: &Input,
    ) -> Result<BufferMut> {
        let (rank, size) = (inside.len(), self.grid.dtype.size());
        let counts: Shape =
            inside.iter().zip(&table.shape).map(|(len, &chunk)| len.div_ceil(chunk)).collect();
        let (total, mut members) = (counts.iter().product(), Vec::new());
        for within in indices(counts.iter().map(|&count| 0..count).collect()) {
            let index: Shape = (0..rank).map(|axis| start[axis] / table.shape[axis] + within[axis]).collect();
            if let Some(stored) = self.find(table, &index) {
                self.encoded_len(table, stored)?;
                members.push((within, stored));
            }
        }
        let mut out = input.memory.alloc(byte_size(self.grid.dtype, inside)?)?;
        if members.len() < total {
            let mut fill = self.index.fill;
            if self.index.big_endian {
                arrayd_formats::to_little_endian(self.grid.dtype, &mut fill[..size]);
            }
            out.chunks_exact_mut(size).for_each(|element| element.copy_from_slice(&fill[..size]));
        }
        members.sort_unstable_by_key(|(_, stored)| stored.range.start);
        let range = |at: usize| members[at].1.range.clone();
        read_merged(members.len(), range, input, |at, encoded| {
            let (within, stored) = &members[at];
            let corner: Shape = within.iter().zip(&table.shape).map(|(at, len)| at * len).collect();
            let part: Shape =
                (0..rank).map(|axis| table.shape[axis].min(inside[axis] - corner[axis])).collect();
            let (bytes, shape) = self.decode(table, stored, input.memory.copy(encoded)?, &part, input)?;
            let from = Layout { shape: part.clone(), ..Layout::dense(&shape) };
            copy_elements(size, &bytes, &from, &mut out, &box_in(inside, &corner, &part));
            Ok(())
        })?;
        Ok(out)
    }
}

fn check_strides(array: &Array, offset: u64, strides: &[u64], file_size: u64) -> Result<()> {
    let mut axes = array.shape.iter().zip(strides);
    let end = axes
        .try_fold(offset, |end, (&len, stride)| end.checked_add(stride.checked_mul(len as u64 - 1)?))
        .and_then(|last| last.checked_add(array.dtype.size() as u64));
    if strides.len() == array.shape.len() && end.is_some_and(|end| end <= file_size) {
        return Ok(());
    }
    let (dtype, shape) = (array.dtype, Tuple(&array.shape));
    Err(error!(
        InvalidArgument,
        "the file is cut short: {dtype} of shape {shape} at offset {offset} does not fit its {file_size} bytes"
    ))
}

/// Runs of plain elements along the axes in `order`. Those with gaps, such as NetCDF's records, are kept short where the
/// gaps are too wide to be read along with them.
fn runs(array: &Array, order: &[usize], strides: &[u64]) -> Grid {
    let shape: Shape = order.iter().map(|&axis| array.shape[axis]).collect();
    let row = shape.iter().skip(1).product::<usize>() * array.dtype.size();
    let has_gaps = order.first().is_some_and(|&outer| strides[outer] > row as u64);
    let bytes = if has_gaps { row.saturating_mul(MOST_GROUPED).min(GROUP).max(row.min(RUN)) } else { RUN };
    let (ordered, mut chunk) = (Grid::runs(array.dtype, &shape, bytes).chunk, shape);
    order.iter().zip(ordered).for_each(|(&axis, len)| chunk[axis] = len);
    Grid::regular(array.dtype, array.shape.clone(), chunk)
}

/// Boxes of stored chunks of the shape `stored`, which grow from the last axis on while they stay within `bytes`.
fn groups(array: &Array, stored: &[usize], bytes: usize) -> Result<Grid> {
    if stored.len() != array.shape.len() || stored.contains(&0) {
        let (stored, shape) = (Tuple(stored), Tuple(&array.shape));
        bail!(InvalidArgument, "it is damaged: its chunks {stored} do not suit its shape {shape}");
    }
    let mut room = (bytes / byte_size(array.dtype, stored)?).min(MOST_GROUPED);
    let mut chunk = Shape::from(stored);
    for (chunk, len) in chunk.iter_mut().zip(&array.shape).rev() {
        let all = len.div_ceil(*chunk).max(1);
        let count = all.div_ceil(all.div_ceil(room.max(1)));
        *chunk *= count;
        room = if count == all { room / all } else { 1 };
    }
    Ok(Grid::regular(array.dtype, array.shape.clone(), chunk))
}

/// Gives `take` the number and the bytes of each of `count` ranges, in turn. Neighbours are fetched in one read.
fn read_merged(
    count: usize,
    range: impl Fn(usize) -> Range<u64>,
    input: &Input,
    mut take: impl FnMut(usize, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut first = 0;
    while first < count {
        let (Range { start, mut end }, mut after) = (range(first), first + 1);
        while after < count
            && let next = range(after)
            && next.start >= start
            && next.start.saturating_sub(end) <= GAP
            && next.end.saturating_sub(start) <= MERGED
        {
            (end, after) = (end.max(next.end), after + 1);
        }
        let bytes = input.read(start, end.saturating_sub(start))?;
        for number in first..after {
            let piece = range(number);
            let len = piece.end.saturating_sub(piece.start) as usize;
            take(number, &bytes[(piece.start - start) as usize..][..len])?;
        }
        first = after;
    }
    Ok(())
}
