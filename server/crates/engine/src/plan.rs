//! Says what a request would return and how it would run, without reading its data.

use std::time::Instant;

use arrayd_graph::{Entry, describe};
use arrayd_request::{Device, Request};
use arrayd_tensor::{DType, Result, Shape};

use crate::Engine;
use crate::engine::{Attempt, Thread};
use crate::host::{RequestHost, Saving};
use crate::program::{Lowered, lower};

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
        let caller = self.1;
        let prepare = move |attempt: Attempt<'_>| {
            let Attempt { shared, request, cancel, thread, .. } = attempt;
            let device = shared.device_of(request);
            if thread == Thread::Async && device != Device::Cpu && shared.gpu.is_ok() {
                return Ok(None);
            }
            let mut host = RequestHost::new(attempt, device, Saving::Admitted)?.for_caller(caller);
            let lowered = lower(request, &mut host, cancel, false);
            let Some(Lowered { outputs, stopped_at, mut charge }) = host.unless_outgrown(lowered)? else {
                return Ok(None);
            };

            let values =
                host.saves.iter().map(|save| &save.value).chain(outputs.iter().flat_map(|(_, value)| value));
            host.placement.choose(&values.clone().map(|value| &**value).collect::<Vec<_>>(), true);
            let graph = charge.bytes();
            let stages = describe(values, |entries| {
                charge.resize(graph + entries * ENTRY_BYTES).and_then(|()| cancel.check())
            })?;
            let outputs = outputs.into_iter().map(|(name, value)| PlannedOutput {
                name,
                dtype: value.as_ref().map(|x| x.dtype()),
                shape: value.as_ref().map(|x| x.shape().into()),
            });
            Ok(Some(Plan { device: host.placement.device(), stopped_at, outputs: outputs.collect(), stages }))
        };
        Ok(self.prepare(request, received, prepare).await?.0)
    }
}
