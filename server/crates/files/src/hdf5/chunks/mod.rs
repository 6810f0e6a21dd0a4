//! Lists a dataset's stored chunks, from any of the six kinds of index.

mod arrays;

use arrayd_tensor::{Charge, Result, Shape};

use super::btree::{EVERYTHING, OldTree, Tree};
use super::dataspace::Dataspace;
use super::fields::{Fields, damaged};
use super::file::File;
use super::layout::{ChunkIndex, Chunking};
use crate::StoredChunk;

/// The chunks that lie inside the dataset's present shape, in C order.
pub fn list(file: &File, chunking: &Chunking, space: &Dataspace, filters: usize) -> Result<Vec<StoredChunk>> {
    let Some(address) = chunking.address.filter(|_| space.count() > 0) else { return Ok(Vec::new()) };
    let mut list = List {
        file,
        space,
        chunk: &chunking.dims[..space.shape.len()],
        plain_len: chunking.dims.iter().product::<usize>() as u64,
        is_filtered: filters > 0,
        all_filters: u32::MAX.unbounded_shr(32 - filters as u32),
        has_plain_edges: chunking.has_plain_edges,
        chunks: Vec::new(),
        charge: file.input.memory.charge(0)?,
    };
    match chunking.index {
        ChunkIndex::OldTree => list.old_tree(address)?,
        ChunkIndex::Tree => list.tree(address)?,
        ChunkIndex::Single(filtered) => {
            let (len, skipped) = filtered.unwrap_or((list.plain_len, 0));
            list.add(&Shape::from_elem(0, space.shape.len()), Entry { address, len, skipped })?;
        }
        ChunkIndex::Implicit => list.implicit(address)?,
        ChunkIndex::FixedArray => {
            arrays::fixed(file, address, &mut |at, entry| list.add_numbered(at, entry))?
        }
        ChunkIndex::ExtensibleArray => {
            arrays::extensible(file, address, &mut |at, entry| list.add_numbered(at, entry))?;
        }
    }
    let mut chunks = list.chunks;
    chunks.sort_unstable_by_key(|chunk| chunk.number);
    if chunks.windows(2).any(|pair| pair[0].number == pair[1].number) {
        return Err(damaged("an index lists a chunk twice"));
    }
    chunks.shrink_to_fit();
    Ok(chunks)
}

/// What an index says of one chunk.
struct Entry {
    address: u64,
    len: u64,
    skipped: u32,
}

struct List<'a> {
    file: &'a File,
    space: &'a Dataspace,
    chunk: &'a [usize],
    /// The bytes in a chunk that is not filtered.
    plain_len: u64,
    is_filtered: bool,
    /// The mask with a bit for each filter.
    all_filters: u32,
    has_plain_edges: bool,
    chunks: Vec<StoredChunk>,
    charge: Charge,
}

impl List<'_> {
    /// Adds the chunk at `position` in the grid of chunks, unless the dataset has shrunk away from it.
    fn add(&mut self, position: &[usize], entry: Entry) -> Result<()> {
        let (mut number, mut is_edge) = (0, false);
        for ((&at, &len), &chunk) in position.iter().zip(&self.space.shape).zip(self.chunk) {
            if at >= len.div_ceil(chunk) {
                return Ok(());
            }
            number = number * len.div_ceil(chunk) + at;
            is_edge |= at == len / chunk;
        }
        let count = self.chunks.len();
        if count == self.chunks.capacity() {
            // The old block and the new one exist together while the chunks move.
            let more = count / 2 + 16;
            self.charge.resize((2 * count + more) * size_of::<StoredChunk>())?;
            self.chunks.reserve_exact(more);
        }
        let start = self.file.offset(entry.address);
        let skipped =
            if is_edge && self.has_plain_edges { u32::MAX } else { entry.skipped } & self.all_filters;
        self.chunks.push(StoredChunk {
            number: number as u64,
            range: start..start.saturating_add(entry.len),
            skipped,
        });
        Ok(())
    }

    fn old_tree(&mut self, root: u64) -> Result<()> {
        let file = self.file;
        let tree = OldTree { file, kind: 1, key_len: 16 + 8 * self.chunk.len() };
        tree.walk(root, EVERYTHING, &mut |key, address| {
            let mut key = file.fields(key);
            let entry = Entry { address, len: key.number(4)?, skipped: key.number(4)? as u32 };
            let mut position = Shape::new();
            for &chunk in self.chunk {
                let start = key.count(8)?;
                if start % chunk != 0 {
                    return Err(damaged("a chunk does not start on the grid of chunks"));
                }
                position.push(start / chunk);
            }
            self.add(&position, entry)
        })
    }

    fn tree(&mut self, address: u64) -> Result<()> {
        let (file, rank) = (self.file, self.chunk.len());
        let tree = Tree::read(file, address, if self.is_filtered { 11 } else { 10 })?;
        let entry_len = tree.record_len.saturating_sub(8 * rank);
        tree.walk(EVERYTHING, &mut |record| {
            let mut fields = file.fields_after(record, entry_len);
            let position = (0..rank).map(|_| fields.count(8)).collect::<Result<Shape>>()?;
            self.entry(file.fields(&record[..entry_len]))?.map_or(Ok(()), |entry| self.add(&position, entry))
        })
    }

    /// Parses an address, and for a filtered chunk a length of any width and a mask.
    fn entry(&self, mut fields: Fields) -> Result<Option<Entry>> {
        let Some(address) = fields.address()? else { return Ok(None) };
        Ok(Some(match (self.is_filtered, fields.rest.len()) {
            (false, 0) => Entry { address, len: self.plain_len, skipped: 0 },
            (true, rest @ 5..) => {
                Entry { address, len: fields.number(rest - 4)?, skipped: fields.number(4)? as u32 }
            }
            _ => return Err(damaged("an index of chunks does not suit its dataset's filters")),
        }))
    }

    /// The position of the chunk with this number in an array. Chunks are numbered in C order over the dataset's
    /// largest shape, except that an unlimited axis is the slowest.
    fn position(&self, mut number: u64) -> Shape {
        let mut position = Shape::from_elem(0, self.chunk.len());
        let slowest = self.space.limits.iter().position(Option::is_none).unwrap_or(0);
        for (axis, limit) in self.space.limits.iter().enumerate().rev().filter(|(axis, _)| *axis != slowest) {
            let count = limit.unwrap_or(u64::MAX).div_ceil(self.chunk[axis] as u64);
            position[axis] = (number % count) as usize;
            number /= count;
        }
        if let Some(at) = position.get_mut(slowest) {
            *at = number as usize;
        }
        position
    }

    fn add_numbered(&mut self, number: u64, entry: &[u8]) -> Result<()> {
        self.entry(self.file.fields(entry))?.map_or(Ok(()), |entry| self.add(&self.position(number), entry))
    }

    fn implicit(&mut self, first: u64) -> Result<()> {
        let counts = self.space.limits.iter().zip(self.chunk);
        let counts = counts.map(|(limit, &chunk)| limit.unwrap_or(u64::MAX).div_ceil(chunk as u64));
        let (count, len) = (counts.fold(1, u64::saturating_mul), self.plain_len);
        if self.file.offset(first).saturating_add(count.saturating_mul(len)) > self.file.input.file.size() {
            return Err(damaged("a dataset's chunks do not fit in the file"));
        }
        for number in 0..count {
            if number % 4096 == 0 {
                self.file.input.cancel.check()?;
            }
            self.add(&self.position(number), Entry { address: first + number * len, len, skipped: 0 })?;
        }
        Ok(())
    }
}
