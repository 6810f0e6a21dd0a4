//! Computes the saves that go to mounts, a chunk at a time.

use arrayd_graph::{Builder, Node, Options, Value};
use arrayd_ops::{Save, SaveOptions};
use arrayd_schedule::Sink;
use arrayd_source::{Grid, Mode};
use arrayd_store::{NewZarr, Store, ZarrBatch, ZarrPieces};
use arrayd_tensor::{ByteCount, Result, Scalar, Shape, Tensor, Tuple, bail};
use parking_lot::Mutex;

use crate::attempt::Attempt;
use crate::placement::Placement;

/// Chunks that a new array takes over from those that it reads are at least this large, and at most
/// the 16th of the memory that reading them again needs.
const LEAST_INHERITED: usize = 256 << 10;
const CHUNKS_IN_BUDGET: usize = 16;

/// Begins those of `saves` that go to mounts, if there are any.
pub(crate) fn begin(attempt: Attempt<'_>, store: &Store, saves: &[Save]) -> Result<Option<ZarrBatch>> {
    let Attempt { memory, cancel, allowance, .. } = attempt;
    let mounted = saves.iter().filter(|save| store.is_mounted(&save.name));
    let arrays = mounted.map(|save| new_zarr(save, memory.limit())).collect::<Result<Vec<_>>>()?;
    allowance.block_if(!arrays.is_empty())?;
    (!arrays.is_empty()).then(|| store.begin_zarr(&arrays, memory, cancel)).transpose()
}

/// How the elements of a save are to be delivered, if it creates an array and `writers` threads write its chunks within
/// the memory `limit`.
pub(crate) fn sink(save: &Save, limit: usize, writers: usize) -> Result<Sink> {
    Ok(sink_of(&ZarrPieces::of_new(&new_zarr(save, limit)?.grid), limit, writers))
}

fn sink_of(pieces: &ZarrPieces, limit: usize, threads: usize) -> Sink {
    let count = (0..pieces.chunk().len()).map(|axis| pieces.count(axis)).fold(1, usize::saturating_mul);
    let workspace = pieces.write_bytes().saturating_mul(writers_for(pieces, limit, threads).min(count));
    Sink::Boxes { chunk: pieces.chunk().into(), workspace }
}

/// As many of `threads` as can write `pieces` in a quarter of the memory `limit`.
fn writers_for(pieces: &ZarrPieces, limit: usize, threads: usize) -> usize {
    (limit / 4 / pieces.write_bytes().max(1)).clamp(1, threads)
}

/// How many rows are put before a value, so that the scheduler's boxes, which start at its first row, hold whole pieces.
fn padding(pieces: &ZarrPieces) -> usize {
    if pieces.skipped() > 0 && pieces.count(0) > 1 { pieces.skipped() } else { 0 }
}

/// Gives the value of a save, which is number `array` of the batch, its [`padding`], and says how it is to be delivered.
pub(crate) fn align(
    Attempt { memory, cancel, .. }: Attempt<'_>,
    placement: &mut Placement,
    x: &mut Value,
    batch: &ZarrBatch,
    array: usize,
) -> Result<Sink> {
    let pieces = batch.pieces(array);
    if let rows @ 1.. = padding(pieces) {
        let options = Options { reads_data: false, most_chunk_row_bytes: 0 };
        let mut g = Builder::new(placement, memory, cancel, options)?.adding(array);
        let before = g.full(Scalar::Int(0), x.dtype(), &[&[rows], &x.shape()[1..]].concat())?;
        *x = g.concat(&[before, x.clone()], 0)?;
    }
    Ok(sink_of(pieces, memory.limit(), batch.threads(array)?.count()))
}

fn new_zarr(Save { name, value, mode, if_version, options, .. }: &Save, budget: usize) -> Result<NewZarr> {
    let SaveOptions { chunks, dims, attrs, group_attrs, packed } = options.clone();
    let chunk = chunks.unwrap_or_else(|| chunks_for(value, mode, budget));
    let grid = Grid::regular(value.dtype(), value.shape().into(), chunk);
    // One is computed, padded and compressed at once.
    if grid.chunk_bytes() > budget / 4 {
        let (bytes, limit) = (ByteCount(grid.chunk_bytes()), ByteCount(budget));
        bail!(
            TooLarge,
            "saving {name:?}: a chunk of shape {} has {bytes}, past a quarter of {limit} (--memory)",
            Tuple(&grid.chunk)
        );
    }
    Ok(NewZarr {
        name: name.clone(),
        grid,
        dims,
        attrs,
        group_attrs,
        packed,
        mode: mode.clone(),
        if_version: *if_version,
        may_grow: false,
    })
}

/// The chunks of what `x` is computed from, if they are of a good size, so that each of those is read once. An
/// array that is to grow takes none, since they may be as short as its first rows.
fn chunks_for(x: &Node, mode: &Mode, budget: usize) -> Shape {
    let bytes = |chunk: &Shape| chunk.iter().product::<usize>() * x.dtype().size();
    let suits =
        |chunk: &Shape| x.is_tiled() && (LEAST_INHERITED..=budget / CHUNKS_IN_BUDGET).contains(&bytes(chunk));
    let inherited = x.chunk_shape().filter(|chunk| mode.is_whole() && suits(chunk));
    inherited.unwrap_or_else(|| NewZarr::default_grid(x.dtype(), x.shape(), mode).chunk)
}

/// Writes `x`, which has been [aligned](align), as array number `array` of the batch.
pub(crate) fn write_chunks(
    Attempt { memory, cancel, .. }: Attempt<'_>,
    placement: &mut Placement,
    x: &Node,
    chunk: &[usize],
    batch: &ZarrBatch,
    array: usize,
) -> Result<()> {
    if x.size() == 0 {
        return Ok(());
    }
    let (threads, pieces) = (batch.threads(array)?, batch.pieces(array));
    let writers = writers_for(pieces, memory.limit(), threads.count());
    let grid = Grid::regular(x.dtype(), x.shape().into(), chunk[..].into());
    placement.executor.for_each_box(|region, slab| {
        let chunks = Mutex::new(region.by_chunks(&grid));
        let next = || chunks.lock().next();
        threads.for_each(0..writers, |_| {
            std::iter::from_fn(next).try_for_each(|(index, mut part)| {
                if index.first() == Some(&0) {
                    part = part.part(0, padding(pieces)..part.0[0].len);
                }
                let elements = Tensor::strided(x.dtype(), part.over(slab.layout()), slab.buffer().clone())?;
                batch.write(array, &index, &elements, memory, cancel)
            })
        })
    })
}
