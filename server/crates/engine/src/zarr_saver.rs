//! Computes the saves that go to mounts, a chunk at a time.

use arrayd_graph::Node;
use arrayd_memory::Memory;
use arrayd_ops::{Save, SaveOptions};
use arrayd_schedule::Sink;
use arrayd_source::Grid;
use arrayd_store::{NewZarr, Store, ZarrBatch};
use arrayd_tensor::{ByteCount, Result, Shape, Tensor, Tuple, bail};
use parking_lot::Mutex;

use crate::attempt::Attempt;
use crate::placement::Placement;

/// The size of a new Zarr array's chunks when nobody says.
const CHUNK_BYTES: usize = 4 << 20;

/// Chunks that a new array takes over from those that it reads are at least this large, and at most
/// the 16th of the memory that reading them again needs.
const LEAST_INHERITED: usize = 256 << 10;
const CHUNKS_IN_BUDGET: usize = 16;

/// The copies of a chunk that its writer holds: padded to its full shape, and compressed.
const CHUNK_COPIES: usize = 2;

/// Begins those of `saves` that go to mounts, if there are any.
pub(crate) fn begin(attempt: Attempt<'_>, store: &Store, saves: &[Save]) -> Result<Option<ZarrBatch>> {
    let Attempt { memory, cancel, allowance, .. } = attempt;
    let mounted = saves.iter().filter(|save| store.is_mounted(&save.name));
    let arrays = mounted.map(|save| new_zarr(save, memory.limit())).collect::<Result<Vec<_>>>()?;
    allowance.block_if(!arrays.is_empty())?;
    (!arrays.is_empty()).then(|| store.begin_zarr(&arrays, memory, cancel)).transpose()
}

/// How the elements of a save are to be delivered, if `writers` threads write its chunks within the memory `limit`.
pub(crate) fn sink(save: &Save, limit: usize, writers: usize) -> Result<Sink> {
    let grid = new_zarr(save, limit)?.grid;
    let count = grid
        .shape
        .iter()
        .zip(&grid.chunk)
        .map(|(len, chunk)| len.div_ceil(*chunk))
        .fold(1, usize::saturating_mul);
    let each = CHUNK_COPIES * Memory::footprint(grid.chunk_bytes() + grid.chunk_bytes() / 128);
    let workspace = each * writers_for(&grid.chunk, &save.value, limit, writers).min(count);
    Ok(Sink::Boxes { chunk: grid.chunk, workspace })
}

/// As many of `threads` as can write chunks of this shape in a quarter of the memory `limit`.
fn writers_for(chunk: &[usize], x: &Node, limit: usize, threads: usize) -> usize {
    let bytes = chunk.iter().fold(CHUNK_COPIES * x.dtype().size(), |bytes, &len| bytes.saturating_mul(len));
    (limit / 4 / bytes).clamp(1, threads)
}

fn new_zarr(Save { name, value, options, .. }: &Save, budget: usize) -> Result<NewZarr> {
    let SaveOptions { chunks, dims, attrs, group_attrs, packed } = options.clone();
    let chunk = chunks.unwrap_or_else(|| chunks_for(value, budget));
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
    Ok(NewZarr { name: name.clone(), grid, dims, attrs, group_attrs, packed })
}

/// The chunks of what `x` is computed from, if they are of a good size, so that each of those is read once.
fn chunks_for(x: &Node, budget: usize) -> Shape {
    let bytes = |chunk: &Shape| chunk.iter().product::<usize>() * x.dtype().size();
    let suits =
        |chunk: &Shape| x.is_tiled() && (LEAST_INHERITED..=budget / CHUNKS_IN_BUDGET).contains(&bytes(chunk));
    x.chunk_shape().filter(suits).unwrap_or_else(|| Grid::runs(x.dtype(), x.shape(), CHUNK_BYTES).chunk)
}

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
    let threads = batch.threads(array)?;
    let writers = writers_for(chunk, x, memory.limit(), threads.count());
    let grid = Grid::regular(x.dtype(), x.shape().into(), chunk[..].into());
    placement.executor.for_each_box(|region, slab| {
        let chunks = Mutex::new(region.by_chunks(&grid));
        let next = || chunks.lock().next();
        threads.for_each(0..writers, |_| {
            std::iter::from_fn(next).try_for_each(|(index, part)| {
                let elements = Tensor::strided(x.dtype(), part.over(slab.layout()), slab.buffer().clone())?;
                batch.write(array, &index, &elements, memory, cancel)
            })
        })
    })
}
