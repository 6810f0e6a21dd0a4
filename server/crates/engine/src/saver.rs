//! Computes the value of a save: whole, or a part at a time into the files that it is to be.

use arrayd_graph::{Node, Region, Save};
use arrayd_store::{Content, FileDraft, Write, ZarrDraft};
use arrayd_tensor::{ByteCount, Error, Grid, Result, Shape, Tensor, Tuple, bail};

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

/// Where a save's elements go.
pub(crate) enum Saver {
    Memory,
    File(FileDraft),
    Zarr(Box<ZarrDraft>, Shape),
}

impl Saver {
    /// Refuses what can be refused before any save is computed.
    pub fn begin(attempt: Attempt<'_>, host: &mut RequestHost<'_>, save: &Save) -> Result<Self> {
        let (Attempt { shared, memory, cancel, .. }, Save { name, value, ttl, zarr, .. }) = (attempt, save);
        let (dtype, store) = (value.dtype(), &shared.store);
        let streams = store.is_durable(*ttl)
            && value.bytes() > memory.limit() / 4
            && value.resident().is_none_or(|x| !x.is_compact());
        if !store.is_mounted(name) && !streams {
            return Ok(Self::Memory);
        }
        host.block_if(true)?;
        if !store.is_mounted(name) {
            return store.begin_file(name, dtype, value.shape(), cancel).map(Self::File);
        }
        let chunk = zarr.chunks.clone().unwrap_or_else(|| chunks_for(value, memory.limit()));
        let grid = Grid { dtype, shape: value.shape().into(), chunk: chunk.clone() };
        // One is computed, padded and compressed at once.
        if grid.chunk_bytes() > memory.limit() / 4 {
            let (bytes, limit) = (ByteCount(grid.chunk_bytes()), ByteCount(memory.limit()));
            bail!(
                TooLarge,
                "saving {name:?}: a chunk of shape {} has {bytes}, past a quarter of {limit} (--memory)",
                Tuple(&chunk)
            );
        }
        let draft = store.begin_zarr(name, grid, zarr.dims.clone(), zarr.attrs.as_deref(), cancel)?;
        Ok(Self::Zarr(draft.into(), chunk))
    }

    /// Computes the request's save number `index`.
    pub fn finish(
        self,
        attempt: Attempt<'_>,
        host: &mut RequestHost<'_>,
        save: Save,
        index: usize,
    ) -> Result<Write> {
        let Save { name, value, ttl, if_version, .. } = save;
        let content = match self {
            Self::Memory => whole(attempt, host, &value, index).map(Content::Whole),
            Self::File(mut draft) => append(attempt, host, &value, &mut draft).map(|()| Content::File(draft)),
            Self::Zarr(draft, chunk) => {
                write_chunks(attempt, host, &value, &chunk, &draft).map(|()| Content::Zarr(*draft))
            }
        };
        let content = content.map_err(|error: Error| error.about(format_args!("saving {name:?}")))?;
        Ok(Write { name, content, ttl, if_version })
    }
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
    draft: &ZarrDraft,
) -> Result<()> {
    let Attempt { shared, memory, cancel, .. } = attempt;
    if x.size() == 0 {
        return Ok(());
    }
    let slab_shape = host.placement.cpu.slab_of_chunks(x, chunk)?;
    for (_, region) in Region::whole(x.shape()).by_chunks(&slab_shape) {
        let slab = host.placement.region(x, &region)?;
        shared.pool.store_each(draft.is_remote(), region.by_chunks(chunk), |(index, part)| {
            let elements = Tensor::strided(x.dtype(), part.over(slab.layout()), slab.buffer().clone())?;
            draft.write(&index, &elements, memory, cancel)
        })?;
    }
    Ok(())
}
