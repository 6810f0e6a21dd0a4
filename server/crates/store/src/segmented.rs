//! Reads one version of a stored array a chunk at a time, whatever its segments.

use std::ops::Range;
use std::sync::OnceLock;

use arrayd_memory::Memory;
use arrayd_source::{Grid, Io, IoThreads, Source};
use arrayd_tensor::{Buffer, Cancel, Layout, Result, Tensor, Tuple, bail};

use crate::block::{Block, reach};
use crate::chunks::ArrayChunks;
use crate::disk::{OpenFiles, WHOLE_PARTS};
use crate::manifest::{Manifest, Patch};
use crate::segment::Segment;

/// Verifying a chunk of a file reads one more block on average, so smaller ones would cost nearly as much.
pub(crate) const CHUNK_BYTES: usize = 2 << 20;

/// A run in memory is read where it lies from this size on. Smaller ones cost less to copy together than to schedule.
const LEAST_IN_PLACE: usize = 64 << 10;

/// One request's handle on a version, whose segments stay for as long as this lives.
#[derive(Debug)]
pub(crate) struct SegmentedSource {
    manifest: Manifest,
    grid: Grid,
    chunks: ArrayChunks,
    files: OpenFiles,
    io: Io,
    is_resident: bool,
    /// Made for the first chunk, so that planning does not pay for it.
    patch_index: OnceLock<Vec<Indexed>>,
}

/// A patch, in the order of the first elements.
#[derive(Debug)]
struct Indexed {
    number: usize,
    elements: Range<usize>,
    /// The furthest end of this patch and those before it.
    furthest: usize,
}

impl SegmentedSource {
    /// `chunks` must be those of the manifest's generation.
    pub fn new(manifest: Manifest, chunks: ArrayChunks, io: &Io, memory: &Memory) -> Self {
        let is_resident = !manifest.is_durable || manifest.bytes() <= memory.limit() / WHOLE_PARTS;
        let (grid, files, patch_index) = (grid(&manifest), OpenFiles::default(), OnceLock::new());
        Self { manifest, grid, chunks, files, io: io.clone(), is_resident, patch_index }
    }

    /// The elements of `block` in a new buffer.
    pub fn copy(&self, block: &Block, memory: &Memory) -> Result<Buffer> {
        let mut out = memory.alloc(self.bytes_of(block).len())?;
        self.fill(block, &mut out, memory)?;
        Ok(out.freeze())
    }

    /// Fills `out` with the elements of `block`.
    pub fn fill(&self, block: &Block, out: &mut [u8], memory: &Memory) -> Result<()> {
        let (bytes, width) = (self.bytes_of(block), self.manifest.dtype.size());
        for run in self.manifest.runs_in(bytes.clone()).map(|number| &self.manifest.runs[number]) {
            let part = run.start.max(bytes.start)..run.bytes().end.min(bytes.end);
            let out = &mut out[part.start - bytes.start..][..part.len()];
            self.read(&run.segment, part.start - run.start, out, memory)?;
        }
        for Patch { spans, segment, .. } in self.patches_near(block) {
            let Some(overlap) = block.overlap(spans) else { continue };
            let part = overlap.elements.start * width..overlap.elements.end * width;
            if let Segment::Memory(values) = segment {
                values.fetch()?;
                block.write(&overlap, &values[part], out);
            } else {
                let mut values = memory.alloc(part.len())?;
                self.read(segment, part.start, &mut values, memory)?;
                block.write(&overlap, &values, out);
            }
        }
        Ok(())
    }

    fn read(&self, segment: &Segment, start: usize, out: &mut [u8], memory: &Memory) -> Result<()> {
        match segment {
            Segment::Memory(buffer) => {
                buffer.fetch().map(|()| out.copy_from_slice(&buffer[start..][..out.len()]))
            }
            Segment::File(file) => self.files.read(&self.chunks.name, file, start, out, memory),
            Segment::Logged(extent) => extent.read(&self.chunks.name, start, out),
        }
    }

    fn bytes_of(&self, block: &Block) -> Range<usize> {
        let (elements, width) = (block.elements(&self.manifest.shape), self.manifest.dtype.size());
        elements.start * width..elements.end * width
    }

    /// The patches, oldest first, that start before the end of `block` and end after its start.
    fn patches_near(&self, block: &Block) -> Vec<&Patch> {
        let Manifest { shape, patches, .. } = &self.manifest;
        let index = self.patch_index.get_or_init(|| {
            let indexed = |(number, patch): (_, &Patch)| Indexed {
                number,
                elements: reach(shape, &patch.spans),
                furthest: 0,
            };
            let mut index: Vec<_> = patches.iter().enumerate().map(indexed).collect();
            index.sort_by_key(|patch| patch.elements.start);
            let mut furthest = 0;
            for patch in &mut index {
                furthest = patch.elements.end.max(furthest);
                patch.furthest = furthest;
            }
            index
        });
        let wanted = block.elements(shape);
        let earlier = &index[..index.partition_point(|patch| patch.elements.start < wanted.end)];
        let candidates = earlier.iter().rev().take_while(|patch| patch.furthest > wanted.start);
        let near = candidates.filter(|patch| patch.elements.end > wanted.start);
        let mut numbers: Vec<_> = near.map(|patch| patch.number).collect();
        numbers.sort_unstable();
        numbers.into_iter().map(|number| &patches[number]).collect()
    }

    /// `block` without a copy, if one run in memory has all of it.
    fn in_place(&self, block: &Block) -> Result<Option<Tensor>> {
        let (bytes, dtype) = (self.bytes_of(block), self.manifest.dtype);
        let run = &self.manifest.runs[self.manifest.runs_in(bytes.clone()).start];
        let (Segment::Memory(buffer), true) = (&run.segment, bytes.end <= run.bytes().end) else {
            return Ok(None);
        };
        buffer.fetch()?;
        let layout =
            Layout { offset: (bytes.start - run.start) / dtype.size(), ..Layout::dense(&block.shape) };
        Tensor::strided(dtype, layout, buffer.clone()).map(Some)
    }
}

/// Contiguous chunks. Those of an array on disk stay the same as it grows, and so stay cached.
fn grid(manifest: &Manifest) -> Grid {
    let mut grid = Grid::runs(manifest.dtype, &manifest.shape, CHUNK_BYTES);
    let row = manifest.row_bytes();
    if manifest.segment_count() <= 1 || row > CHUNK_BYTES {
        return grid;
    }
    let most_rows = CHUNK_BYTES / row;
    if manifest.is_durable {
        grid.chunk[0] = most_rows.min(grid.shape[0]);
        return grid;
    }
    let (mut edges, mut was_small) = (Vec::new(), false);
    for run in &manifest.runs {
        let (start, end) = (run.start / row, run.bytes().end / row);
        let is_small = run.segment.len() < LEAST_IN_PLACE;
        if !(is_small && was_small && edges.last().is_some_and(|edge| end - edge <= most_rows)) {
            edges.extend((start..end).step_by(most_rows));
        }
        was_small = is_small;
    }
    edges.push(grid.shape[0]);
    grid.cut_at(0, edges)
}

impl Source for SegmentedSource {
    fn grid(&self) -> &Grid {
        &self.grid
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn is_resident(&self) -> bool {
        self.is_resident
    }

    fn is_immediate(&self) -> bool {
        !self.manifest.is_durable && self.manifest.patches.is_empty()
    }

    fn threads(&self) -> Result<&IoThreads> {
        self.io.threads(false)
    }

    /// The part of a patch that lies in the chunk.
    fn read_bytes(&self) -> usize {
        let reads_patches = self.manifest.is_durable && !self.manifest.patches.is_empty();
        if reads_patches { Memory::footprint(self.grid.chunk_bytes()) } else { 0 }
    }

    fn retained_bytes(&self, _: usize) -> usize {
        OpenFiles::bytes(self.manifest.segment_count(), self.manifest.longest_footer())
    }

    fn expect(&self, _: usize, _: &Cancel) -> Result<()> {
        Ok(())
    }

    fn chunk(
        &self,
        index: &[usize],
        worth_caching: bool,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Tensor> {
        cancel.check()?;
        let Grid { dtype, shape, .. } = &self.grid;
        if index.len() != shape.len()
            || index.iter().enumerate().any(|(axis, &at)| at >= self.grid.count(axis))
        {
            bail!(Internal, "an array of shape {} has no chunk {}", Tuple(shape), Tuple(index));
        }
        let block = Block::of(&self.grid, index);
        let newest_patch =
            self.patches_near(&block).into_iter().rfind(|patch| block.overlap(&patch.spans).is_some());
        if !self.manifest.is_durable {
            return match newest_patch.map_or_else(|| self.in_place(&block), |_| Ok(None))? {
                Some(chunk) => Ok(chunk),
                None => Tensor::dense(*dtype, &block.shape, self.copy(&block, memory)?),
            };
        }
        // Within a generation these decide the elements, so a write leaves the chunks that it misses cached.
        let elements = block.elements(shape);
        let key = [elements.start, elements.end, newest_patch.map_or(0, |patch| patch.version as usize)];
        if let Some(chunk) = self.chunks.find(&key).and_then(|(chunk, _)| self.chunks.reuse(chunk, memory)) {
            return Ok(chunk);
        }
        let chunk = Tensor::dense(*dtype, &block.shape, self.copy(&block, memory)?)?;
        self.chunks.count_read();
        if worth_caching {
            self.chunks.insert(&key, &chunk, None, memory);
        }
        Ok(chunk)
    }

    /// Each chunk was verified against its checksums as it was read.
    fn verify(&self, _: &Cancel) -> Result<()> {
        Ok(())
    }
}
