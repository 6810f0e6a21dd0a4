//! Computes the values of a request's saves: whole, or a part at a time into the files that they are to be.

use std::sync::Arc;

use arrayd_graph::Node;
use arrayd_memory::Memory;
use arrayd_ops::{Save, SaveOptions};
use arrayd_schedule::{Root, Sink};
use arrayd_source::Grid;
use arrayd_store::{Content, FileDraft, Labels, NewZarr, Store, Write, ZarrBatch};
use arrayd_tensor::{ByteCount, Error, Result, Shape, Tensor, Tuple, bail, error};
use parking_lot::Mutex;

use crate::attempt::Attempt;
use crate::placement::Placement;
use crate::replay::bring_to_host;
use crate::storage::RequestStorage;

/// The size of a new Zarr array's chunks when nobody says.
const CHUNK_BYTES: usize = 4 << 20;

/// Chunks that a new array takes over from those that it reads are at least this large, and at most
/// the 16th of the memory that reading them again needs.
const LEAST_INHERITED: usize = 256 << 10;
const CHUNKS_IN_BUDGET: usize = 16;

/// A file is appended to in runs of this many batches of a reply.
const BATCHES_IN_RUN: usize = 4;

/// The copies of a chunk that its writer holds: padded to its full shape, and compressed.
const CHUNK_COPIES: usize = 2;

/// A request's saves, and where the elements of each go.
pub(crate) struct Savers {
    saves: Vec<(Save, Sink, Target, Option<Arc<Labels>>)>,
    zarr: Option<ZarrBatch>,
}

enum Target {
    Memory,
    File(FileDraft),
    /// The array of the batch with this number.
    Zarr(usize),
}

/// How the elements of a save are to be delivered, if `writers` threads write the chunks of a Zarr array.
pub(crate) fn sink(attempt: Attempt<'_>, store: &Store, save: &Save, writers: usize) -> Result<Sink> {
    let (Save { name, value, ttl, .. }, limit) = (save, attempt.memory.limit());
    if store.is_mounted(name) {
        let grid = new_zarr(save, limit)?.grid;
        let count = grid
            .shape
            .iter()
            .zip(&grid.chunk)
            .map(|(len, chunk)| len.div_ceil(*chunk))
            .fold(1, usize::saturating_mul);
        let each = CHUNK_COPIES * Memory::footprint(grid.chunk_bytes() + grid.chunk_bytes() / 128);
        let workspace = each * writers_for(&grid.chunk, value, limit, writers).min(count);
        Ok(Sink::Boxes { chunk: grid.chunk, workspace })
    } else if store.is_durable(*ttl)
        && value.bytes() > limit / 4
        && value.resident().is_none_or(|x| !x.is_compact())
    {
        Ok(Sink::Runs { first: 0, batch: BATCHES_IN_RUN * attempt.shared.config.batch_bytes() })
    } else {
        Ok(Sink::Whole)
    }
}

/// As many of `threads` as can write chunks of this shape in a quarter of the memory `limit`.
fn writers_for(chunk: &[usize], x: &Node, limit: usize, threads: usize) -> usize {
    let bytes = chunk.iter().fold(CHUNK_COPIES * x.dtype().size(), |bytes, &len| bytes.saturating_mul(len));
    (limit / 4 / bytes).clamp(1, threads)
}

impl Savers {
    /// Refuses what can be refused before any save is computed.
    pub fn begin(attempt: Attempt<'_>, store: &Store, saves: Vec<Save>) -> Result<Self> {
        let Attempt { memory, cancel, allowance, .. } = attempt;
        let mounted = saves.iter().filter(|save| store.is_mounted(&save.name));
        let arrays = mounted.map(|save| new_zarr(save, memory.limit())).collect::<Result<Vec<_>>>()?;
        allowance.block_if(!arrays.is_empty())?;
        let zarr = (!arrays.is_empty()).then(|| store.begin_zarr(&arrays, memory, cancel)).transpose()?;

        let (mut begun, mut array) = (Vec::new(), 0);
        for save in saves {
            let batch = zarr.as_ref().filter(|_| store.is_mounted(&save.name));
            let labels = if batch.is_some() { None } else { labels(&save)? };
            let writers = batch.map_or(Ok(1), |batch| batch.threads(array).map(|threads| threads.count()))?;
            let sink = sink(attempt, store, &save, writers)?;
            let target = if batch.is_some() {
                array += 1;
                Target::Zarr(array - 1)
            } else if let Sink::Runs { .. } = sink {
                allowance.block_if(true)?;
                Target::File(store.begin_file(&save.name, save.value.dtype(), save.value.shape(), cancel)?)
            } else {
                Target::Memory
            };
            begun.push((save, sink, target, labels));
        }
        Ok(Self { saves: begun, zarr })
    }

    /// The length of the labels and the Zarr metadata of the new arrays.
    pub fn metadata_bytes(&self) -> usize {
        let labels =
            self.saves.iter().filter_map(|(.., labels)| labels.as_ref()).map(|labels| labels.text_len());
        labels.sum::<usize>() + self.zarr.as_ref().map_or(0, ZarrBatch::metadata_bytes)
    }

    /// What the scheduler is asked for.
    pub fn roots(&self) -> impl Iterator<Item = Root> {
        self.saves.iter().map(|(save, sink, ..)| Root::whole(&save.value, sink.clone()))
    }

    /// Computes the saves, which are the first results of the schedule that `placement` has started.
    pub fn finish(
        self,
        attempt: Attempt<'_>,
        placement: &mut Placement,
        storage: &RequestStorage<'_>,
        is_only_result: bool,
    ) -> Result<(Vec<Write>, Option<ZarrBatch>)> {
        let mut writes = Vec::new();
        for (number, (save, sink, target, labels)) in self.saves.into_iter().enumerate() {
            let Save { name, value, ttl, if_version, .. } = save;
            let content = match (target, sink, &self.zarr) {
                (Target::Memory, ..) => placement.executor.next_whole(&value).and_then(|tensor| {
                    // Only a finished value may begin its wait for the host.
                    placement.executor.gpu().map_or(Ok(()), |gpu| gpu.finish())?;
                    bring_to_host(attempt, (placement, storage), (number, is_only_result), tensor.buffer())?;
                    Ok(Content::Whole(tensor))
                }),
                (Target::File(mut draft), ..) => {
                    append(attempt, placement, &value, &mut draft).map(|()| Content::File(draft))
                }
                (Target::Zarr(array), Sink::Boxes { chunk, .. }, Some(batch)) => {
                    write_chunks(attempt, placement, &value, &chunk, batch, array).map(|()| Content::Zarr)
                }
                (Target::Zarr(_), ..) => Err(error!(Internal, "its draft was never begun")),
            };
            let content = content.map_err(|error: Error| error.about(format_args!("saving {name:?}")))?;
            writes.push(Write { name, content, labels, ttl, if_version });
        }
        Ok((writes, self.zarr))
    }
}

/// The labels of a save that does not go to a mount.
fn labels(Save { name, value, options, .. }: &Save) -> Result<Option<Arc<Labels>>> {
    let [attrs, group_attrs] =
        [&options.attrs, &options.group_attrs].map(|text| text.as_deref().map(String::from));
    let labels = Labels { dims: options.dims.clone(), attrs, group_attrs };
    labels.checked(value.shape()).map_err(|error| error.about(format_args!("saving {name:?}")))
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

fn append(attempt: Attempt<'_>, placement: &mut Placement, x: &Node, draft: &mut FileDraft) -> Result<()> {
    let mut left = x.bytes();
    while left > 0 {
        let run = placement.executor.next_bytes()?;
        draft.append(&run, attempt.cancel)?;
        left -= run.len();
    }
    Ok(())
}

fn write_chunks(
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
