//! Computes the values of a request's saves: whole, or a part at a time into the files that they are to be.

use std::sync::Arc;

use arrayd_graph::Node;
use arrayd_ops::Save;
use arrayd_schedule::{Root, Sink};
use arrayd_store::{Content, FileDraft, Labels, Store, Write, ZarrBatch};
use arrayd_tensor::{Error, Result, error};

use crate::attempt::Attempt;
use crate::placement::Placement;
use crate::replay::bring_to_host;
use crate::storage::RequestStorage;
use crate::zarr_saver;

/// A file is appended to in runs of this many batches of a reply.
const BATCHES_IN_RUN: usize = 4;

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
    let (Save { name, value, mode, ttl, .. }, limit) = (save, attempt.memory.limit());
    if store.is_mounted(name) {
        zarr_saver::sink(save, limit, writers)
    } else if store.goes_to_disk(name, *ttl, mode)
        && value.bytes() > limit / 4
        && value.resident().is_none_or(|x| !x.is_compact())
    {
        Ok(Sink::Runs { first: 0, batch: BATCHES_IN_RUN * attempt.shared.config.batch_bytes() })
    } else {
        Ok(Sink::Whole)
    }
}

impl Savers {
    /// Refuses what can be refused before any save is computed.
    pub fn begin(
        attempt: Attempt<'_>,
        placement: &mut Placement,
        store: &Store,
        saves: Vec<Save>,
    ) -> Result<Self> {
        let Attempt { cancel, allowance, .. } = attempt;
        let zarr = zarr_saver::begin(attempt, store, &saves)?;

        let (mut begun, mut array) = (Vec::new(), 0);
        for mut save in saves {
            let batch = zarr.as_ref().filter(|_| store.is_mounted(&save.name));
            let labels = if batch.is_some() { None } else { labels(&save)? };
            let sink = match batch {
                Some(batch) => zarr_saver::align(attempt, placement, &mut save.value, batch, array)?,
                None => sink(attempt, store, &save, 1)?,
            };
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
            let Save { name, value, mode, ttl, if_version, .. } = save;
            let content = match (target, sink, &self.zarr) {
                (Target::Memory, ..) => placement.executor.next_whole(&value).and_then(|tensor| {
                    // Only a finished value may begin its wait for the host.
                    placement.executor.gpu().map_or(Ok(()), |gpu| gpu.finish())?;
                    bring_to_host(attempt, (placement, storage), (number, is_only_result), tensor.buffer())?;
                    Ok(Content::Whole(tensor))
                }),
                (Target::File(mut draft), ..) => {
                    append(attempt, placement, &value, &mut draft).map(|()| Content::Files(vec![draft]))
                }
                (Target::Zarr(array), Sink::Boxes { chunk, .. }, Some(batch)) => {
                    zarr_saver::write_chunks(attempt, placement, &value, &chunk, batch, array)
                        .map(|()| Content::Zarr)
                }
                (Target::Zarr(_), ..) => Err(error!(Internal, "its draft was never begun")),
            };
            let content = content.map_err(|error: Error| error.about(format_args!("saving {name:?}")))?;
            writes.push(Write { name, content, mode, labels, ttl, if_version });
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

fn append(attempt: Attempt<'_>, placement: &mut Placement, x: &Node, draft: &mut FileDraft) -> Result<()> {
    let mut left = x.bytes();
    while left > 0 {
        let run = placement.executor.next_bytes()?;
        left -= run.len();
        draft.push(run, attempt.cancel)?;
    }
    Ok(())
}
