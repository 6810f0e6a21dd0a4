//! Says what a request would return and how it would run, without reading its data.

use std::time::Instant;

use arrayd_request::{Device, Request};
use arrayd_schedule::{Entry, Root, describe};
use arrayd_tensor::{Code, DType, Result, Shape};

use crate::attempt::Attempt;
use crate::engine::Engine;
use crate::placement::Placement;
use crate::program::{Lowered, lower};
use crate::storage::{RequestStorage, Saving};
use crate::{reply, saver};

/// What an entry of a described plan takes, with its text in the reply.
const ENTRY_BYTES: usize = 512;

/// A request's outputs and stages.
#[derive(Debug)]
pub struct Plan {
    /// Where it would run.
    pub device: Device,
    /// The step at which data decides. The plan is complete if there is none.
    pub stopped_at: Option<String>,
    /// What it would return.
    pub outputs: Vec<PlannedOutput>,
    /// How its saves and then its outputs would be computed.
    pub stages: Vec<Entry>,
    /// How those would be run.
    pub schedule: PlannedSchedule,
}

/// The schedule of a plan's saves and outputs.
#[derive(Debug, Default)]
pub struct PlannedSchedule {
    /// A line for each step.
    pub steps: Vec<String>,
    /// The most memory that the request would hold.
    pub peak_bytes: Option<usize>,
    /// About how many chunks it would read from storage.
    pub read_chunks: Option<usize>,
    /// Their size once they are decoded.
    pub read_bytes: Option<usize>,
    /// Why there is no schedule, if the values could not be computed whole. Parts of them still may be.
    pub refusal: Option<String>,
}

/// An output, whose dtype and shape are unknown if planning stopped before it.
#[derive(Debug)]
pub struct PlannedOutput {
    /// Its name in the reply.
    pub name: String,
    /// The type of its elements.
    pub dtype: Option<DType>,
    /// The length of each axis.
    pub shape: Option<Shape>,
}

impl Engine {
    /// Plans a request. It is refused as a run would be, unless only data could tell.
    pub async fn plan(&self, request: Request, received: Instant) -> Result<Plan> {
        let caller = self.1.clone();
        let prepare = move |attempt: Attempt<'_>| {
            let Attempt { shared, request, memory, cancel, allowance, .. } = attempt;
            let device = shared.device_of(request);
            allowance.block_if(device != Device::Cpu && shared.gpu.is_ok())?;
            let mut placement = Placement::new(attempt, device)?;
            let mut storage = RequestStorage::new(attempt, &caller, Saving::Admitted);
            let Lowered { outputs, stopped_at, mut charge } =
                lower(attempt, &mut placement, &mut storage, false)?;

            let known: Vec<_> = outputs.iter().filter_map(|(_, value)| value.clone()).collect();
            let values: Vec<_> = storage.saves.iter().map(|save| &save.value).chain(&known).collect();
            placement.choose(&values, true)?;
            let scheduled = (storage.saves.iter())
                .map(|save| {
                    Ok(Root::whole(
                        &save.value,
                        saver::sink(attempt, &storage.store, save, shared.pool.size())?,
                    ))
                })
                .chain(reply::roots(&known, 0, shared.config.batch_bytes()).map(Ok))
                .collect::<Result<Vec<_>>>()
                .and_then(|roots| placement.executor.schedule(&roots));
            let (held, graph) = (memory.held(), charge.bytes());
            let steps = scheduled.as_ref().map_or(0, |schedule| schedule.steps.len());
            let mut grow = |entries: usize| {
                charge.resize(graph + (steps + entries) * ENTRY_BYTES).and_then(|()| cancel.check())
            };
            let stages = describe(placement.executor.planner(), &values, &mut grow)?;
            let schedule = match scheduled {
                Ok(schedule) => PlannedSchedule {
                    steps: schedule.steps.iter().map(ToString::to_string).collect(),
                    peak_bytes: Some(held + schedule.peak),
                    read_chunks: Some(schedule.reads.chunks.round() as usize),
                    read_bytes: Some(schedule.reads.bytes.round() as usize),
                    refusal: None,
                },
                Err(error) if matches!(error.code(), Code::TooLarge | Code::UnsupportedOnDevice) => {
                    PlannedSchedule {
                        refusal: Some(error.message().to_owned()),
                        ..PlannedSchedule::default()
                    }
                }
                Err(error) => return Err(error),
            };
            let outputs = outputs.into_iter().map(|(name, value)| PlannedOutput {
                name,
                dtype: value.as_ref().map(|x| x.dtype()),
                shape: value.as_ref().map(|x| x.shape().into()),
            });
            Ok(Plan { device: placement.device(), stopped_at, outputs: outputs.collect(), stages, schedule })
        };
        Ok(self.prepare(request, received, prepare).await?.0)
    }
}
