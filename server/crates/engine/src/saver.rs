//! Computes the values of a request's saves: whole, or a part at a time into the files that they are to be.

use arrayd_graph::{Node, Region, Save, ZarrOptions};
use arrayd_source::Grid;
use arrayd_store::{Content, FileDraft, NewZarr, Write, ZarrBatch};
use arrayd_tensor::{ByteCount, Error, Result, Shape, Tensor, Tuple, bail, error};

use crate::engine::Attempt;
use crate::host::RequestHost;
use crate::reply::batch_bytes;
use crate::write_behind::WriteBehind;

/// The size of a new Zarr array's chunks when nobody says.
const CHUNK_BYTES: usize = 4 << 20;

/// Chunks that a new array takes over from those that it reads are at least this large, and at most
/// the 16th of the memory that reading them again needs.
const LEAST_INHERITED: usize = 256 << 10;
const CHUNKS_IN_BUDGET: usize = 16;

/// Where the elements of each of a request's saves go.
pub(crate) struct Savers {
    targets: Vec<Target>,
    zarr: Option<ZarrBatch>,
}

enum Target {
    Memory,
    File(FileDraft),
    /// The array of the batch with this number, and the shape of its chunks.
    Zarr(usize, Shape),
}

impl Savers {
    /// Refuses what can be refused before any save is computed.
    pub fn begin(attempt: Attempt<'_>, host: &mut RequestHost<'_>, saves: &[Save]) -> Result<Self> {
        let Attempt { shared, memory, cancel, .. } = attempt;
        let (mut targets, mut arrays) = (Vec::new(), Vec::new());
        for save @ Save { name, value, ttl, .. } in saves {
            let is_mounted = shared.store.is_mounted(name);
            let streams = shared.store.is_durable(*ttl)
                && value.bytes() > memory.limit() / 4
                && value.resident().is_none_or(|x| !x.is_compact());
            host.block_if(is_mounted || streams)?;
            targets.push(if is_mounted {
                let array = new_zarr(save, memory.limit())?;
                let target = Target::Zarr(arrays.len(), array.grid.chunk.clone());
                arrays.push(array);
                target
            } else if streams {
                Target::File(host.store().begin_file(name, value.dtype(), value.shape(), cancel)?)
            } else {
                Target::Memory
            });
        }
        let zarr = (!arrays.is_empty()).then(|| shared.store.begin_zarr(&arrays, memory, cancel));
        Ok(Self { targets, zarr: zarr.transpose()? })
    }

    /// The length of the metadata of the new Zarr arrays.
    pub fn metadata_bytes(&self) -> usize {
        self.zarr.as_ref().map_or(0, ZarrBatch::metadata_bytes)
    }

    /// Computes the saves.
    pub fn finish(
        self,
        attempt: Attempt<'_>,
        host: &mut RequestHost<'_>,
        saves: Vec<Save>,
    ) -> Result<(Vec<Write>, Option<ZarrBatch>)> {
        let mut writes = Vec::new();
        for (index, (save, target)) in saves.into_iter().zip(self.targets).enumerate() {
            let Save { name, value, ttl, if_version, .. } = save;
            let content = match (target, &self.zarr) {
                (Target::Memory, _) => whole(attempt, host, &value, index).map(Content::Whole),
                (Target::File(mut draft), _) => {
                    append(attempt, host, &value, &mut draft).map(|()| Content::File(draft))
                }
                (Target::Zarr(array, chunk), Some(batch)) => {
                    write_chunks(attempt, host, &value, &chunk, batch, array).map(|()| Content::Zarr)
                }
                (Target::Zarr(..), None) => Err(error!(Internal, "its draft was never begun")),
            };
            let content = content.map_err(|error: Error| error.about(format_args!("saving {name:?}")))?;
            writes.push(Write { name, content, ttl, if_version });
        }
        Ok((writes, self.zarr))
    }
}

fn new_zarr(Save { name, value, zarr, .. }: &Save, budget: usize) -> Result<NewZarr> {
    let ZarrOptions { chunks, dims, attrs, packed } = zarr.clone();
    let chunk = chunks.unwrap_or_else(|| chunks_for(value, budget));
    let grid = Grid { dtype: value.dtype(), shape: value.shape().into(), chunk };
    // One is computed, padded and compressed at once.
    if grid.chunk_bytes() > budget / 4 {
        let (bytes, limit) = (ByteCount(grid.chunk_bytes()), ByteCount(budget));
        bail!(
            TooLarge,
            "saving {name:?}: a chunk of shape {} has {bytes}, past a quarter of {limit} (--memory)",
            Tuple(&grid.chunk)
        );
    }
    Ok(NewZarr { name: name.clone(), grid, dims, attrs, packed })
}

/// The chunks of what `x` is computed from, if they are of a good size, so that each of those is read once.
fn chunks_for(x: &Node, budget: usize) -> Shape {
    let bytes = |cells: &Shape| cells.iter().product::<usize>() * x.dtype().size();
    let cells = x.cells().filter(|cells| {
        x.is_tiled() && (LEAST_INHERITED..=budget / CHUNKS_IN_BUDGET).contains(&bytes(cells))
    });
    cells.unwrap_or_else(|| Grid::runs(x.dtype(), x.shape(), CHUNK_BYTES).chunk)
}

fn whole(attempt: Attempt<'_>, host: &mut RequestHost<'_>, x: &Node, index: usize) -> Result<Tensor> {
    let tensor = host.placement.whole(x)?;
    // Only a finished value may begin its wait for the host.
    host.placement.finish()?;
    WriteBehind::add(attempt.shared, tensor.buffer(), attempt.request, host, index).map(|()| tensor)
}

fn append(attempt: Attempt<'_>, host: &mut RequestHost<'_>, x: &Node, draft: &mut FileDraft) -> Result<()> {
    host.placement.check_room(x)?;
    let (limit, mut position) = (4 * batch_bytes(attempt.memory.limit()) / x.dtype().size(), 0);
    while position < x.size() {
        let run = host.placement.run(x, position, limit)?;
        draft.append(run.buffer(), attempt.cancel)?;
        position += run.size();
    }
    Ok(())
}

fn write_chunks(
    attempt: Attempt<'_>,
    host: &mut RequestHost<'_>,
    x: &Node,
    chunk: &[usize],
    batch: &ZarrBatch,
    array: usize,
) -> Result<()> {
    let Attempt { memory, cancel, .. } = attempt;
    if x.size() == 0 {
        return Ok(());
    }
    let slab_shape = host.placement.cpu.slab_of_chunks(x, chunk)?;
    for (_, region) in Region::whole(x.shape()).by_chunks(&slab_shape) {
        let slab = host.placement.region(x, &region)?;
        batch.threads(array)?.for_each(region.by_chunks(chunk), |(index, part)| {
            let elements = Tensor::strided(x.dtype(), part.over(slab.layout()), slab.buffer().clone())?;
            batch.write(array, &index, &elements, memory, cancel)
        })?;
    }
    Ok(())
}
