//! Takes a request as far as its first result bytes: whatever fails by then has changed nothing.

use std::sync::Arc;
use std::time::Instant;

use arrayd_graph::Value;
use arrayd_memory::Charge;
use arrayd_ops::Save;
use arrayd_request::{Device, Request};
use arrayd_schedule::cost::INLINE;
use arrayd_store::{Caller, Write, ZarrBatch};
use arrayd_tensor::{ByteCount, Code, Error, Result, error};

use crate::attempt::Attempt;
use crate::engine::Engine;
use crate::placement::Placement;
use crate::program::{Lowered, blame, lower};
use crate::published::{Invocation, Recorded};
use crate::reply::{self, Batch, Output, Producer, Reply};
use crate::saver::Savers;
use crate::storage::{RequestStorage, Saving};

/// What the thread that computes and encodes a long reply holds, in its stack and its own heap.
const THREAD_BYTES: usize = 512 << 10;

/// How many copies of a new Zarr array's attributes there are while the reply that describes it is encoded.
const METADATA_COPIES: usize = 3;

/// Refuses outputs that the reply's format cannot carry, or gives the bytes to reserve for encoding them.
pub type Accept = Arc<dyn Fn(&[Output]) -> Result<usize> + Send + Sync>;

/// What a front end knows about a request beyond its fields.
pub struct Terms {
    /// The timeout counts from here.
    pub received: Instant,
    /// Why the program may not change stored arrays, if it may not.
    pub may_save: Result<()>,
    /// Whether the token does more than call programs, so that it may be shown those whose arrays it can read.
    pub may_inspect: bool,
    /// Called before any output is computed or any save commits.
    pub accept: Option<Accept>,
    /// An output with more elements is described, but not computed.
    pub max_elements: Option<usize>,
}

/// A request that needs only its saves committed before it can be answered.
struct Ready {
    outputs: Vec<Output>,
    omitted: Vec<Output>,
    writes: Vec<Write>,
    zarr: Option<ZarrBatch>,
    saved_charge: Charge,
    loaded_version: Option<u64>,
    producer: Producer,
    first: Batch,
}

/// Why an attempt failed, with the step that the GPU was computing last if it ran there.
struct Failure(Error, Option<usize>);

impl Engine {
    /// Runs a request. Dropping the future, or the reply, stops the work.
    pub async fn run(&self, request: Request, terms: Terms) -> Result<Reply> {
        self.run_or_call(request, terms, None).await
    }

    /// Runs a request, or the `published` program with the request's inputs.
    pub(crate) async fn run_or_call(
        &self,
        request: Request,
        terms: Terms,
        published: Option<Arc<Invocation>>,
    ) -> Result<Reply> {
        let (received, caller) = (terms.received, self.1.clone());
        let prepare = move |attempt: Attempt<'_>| {
            let attempt = Attempt { published: published.as_deref(), ..attempt };
            if let Some(recorded) = attempt.published.and_then(|call| call.recorded.as_deref()) {
                return replay(attempt, &terms, recorded);
            }
            let device = attempt.shared.device_of(attempt.request);
            attempt.allowance.block_if(device == Device::Gpu)?;
            // What is small enough to run inline is too small for a GPU.
            ready_on(
                if attempt.allowance.is_inline() { Device::Cpu } else { device },
                attempt,
                &terms,
                &caller,
            )
        };
        let (
            Ready { outputs, omitted, writes, zarr, saved_charge, loaded_version, producer, first },
            running,
        ) = self.prepare(request, received, prepare).await?;
        running.guard.0.check()?;
        let saved = if writes.is_empty() {
            Vec::new()
        } else {
            self.store().commit(writes, zarr, &running.guard.0).await?
        };
        let mut reply =
            Reply::new(producer.placement().device(), outputs, omitted, saved, saved_charge, running);
        reply.loaded_version = loaded_version;
        reply.take(producer, first);
        Ok(reply)
    }
}

/// Gets a request ready on `device`. What `auto` places on the GPU starts again on the CPU if it fails there.
fn ready_on(device: Device, attempt: Attempt<'_>, terms: &Terms, caller: &Caller) -> Result<Ready> {
    get_ready(device, attempt, terms, caller).or_else(|Failure(error, step)| {
        match (step, device, error.code()) {
            (None, ..) => Err(error),
            // The GPU is not at fault if the host's memory could not be reserved.
            _ if attempt.allowance.wanted().is_some() => Err(error),
            (Some(_), Device::Auto, Code::UnsupportedOnDevice | Code::Unavailable | Code::Internal) => {
                attempt.cancel.check().and_then(|()| ready_on(Device::Cpu, attempt, terms, caller))
            }
            (Some(step), _, Code::UnsupportedOnDevice) if error.step().is_none() => {
                Err(blame(attempt, step, error))
            }
            _ => Err(error),
        }
    })
}

fn get_ready(device: Device, attempt: Attempt<'_>, terms: &Terms, caller: &Caller) -> Result<Ready, Failure> {
    let failure =
        |error, placement: &Placement| Failure(error, placement.executor.gpu().map(|gpu| gpu.step()));
    let mut placement = Placement::new(attempt, device).map_err(|error| Failure(error, None))?;
    let Saved { outputs, omitted, values, graph, writes, zarr, saved_charge, loaded_version } =
        save(attempt, terms, caller, &mut placement).map_err(|error| failure(error, &placement))?;
    let mut producer = Producer::new(placement, values, attempt.shared.config.batch_bytes(), graph);
    let first = producer.batch().map_err(|error| failure(error, producer.placement()))?;
    Ok(Ready { outputs, omitted, writes, zarr, saved_charge, loaded_version, producer, first })
}

/// A request whose saves are computed, and whose outputs are scheduled.
struct Saved {
    outputs: Vec<Output>,
    omitted: Vec<Output>,
    values: Vec<Value>,
    graph: Charge,
    writes: Vec<Write>,
    zarr: Option<ZarrBatch>,
    saved_charge: Charge,
    loaded_version: Option<u64>,
}

fn save(attempt: Attempt<'_>, terms: &Terms, caller: &Caller, placement: &mut Placement) -> Result<Saved> {
    let Attempt { shared, memory, allowance, .. } = attempt;
    let saving = terms.may_save.clone().map_or_else(Saving::Refused, |()| Saving::Admitted);
    let mut storage = RequestStorage::new(attempt, caller, saving);
    let Lowered { outputs, charge: mut graph, .. } = lower(attempt, placement, &mut storage, true)?;
    let (sent, omitted): (Vec<_>, Vec<_>) = (outputs.into_iter())
        .filter_map(|(name, value)| {
            value.map(|x| (Output { name, dtype: x.dtype(), shape: x.shape().into() }, x))
        })
        .partition(|(_, x)| terms.max_elements.is_none_or(|most| x.size() <= most));
    let (outputs, values): (Vec<_>, Vec<_>) = sent.into_iter().unzip();
    let omitted = omitted.into_iter().map(|(output, _)| output).collect();
    let encoder_bytes = accept(attempt, terms, &outputs, &values, &mut graph)?;
    let batch = shared.config.batch_bytes();

    let saves = std::mem::take(&mut storage.saves);
    // Writing its results would be too much for an inline attempt, which so need not even be planned.
    let is_large = |save: &Save| {
        save.value.resident().is_none_or(|x| !x.is_compact()) && save.value.bytes() > INLINE / 4
    };
    allowance.block_if(saves.iter().any(is_large))?;
    let savers = Savers::begin(attempt, placement, &storage.store, saves)?;
    let saved_charge = memory.charge(METADATA_COPIES * savers.metadata_bytes())?;
    let roots: Vec<_> = savers.roots().chain(reply::roots(&values, 0, batch)).collect();
    placement.choose(&roots.iter().map(|root| &root.node).collect::<Vec<_>>(), true)?;
    // While this is held, the schedule leaves room for it and the reservation includes it.
    let for_encoder = memory.charge(encoder_bytes)?;
    placement.executor.start(&roots)?;
    drop(for_encoder);
    let is_only_result = roots.len() == 1;
    drop(roots);
    let (writes, zarr) = savers.finish(attempt, placement, &storage, is_only_result)?;
    let loaded_version =
        storage.loaded.values().next().filter(|_| storage.loaded.len() == 1).map(|loaded| loaded.1);
    Ok(Saved { outputs, omitted, values, graph, writes, zarr, saved_charge, loaded_version })
}

/// Gets a call ready by the schedule that an earlier one has left.
fn replay(attempt: Attempt<'_>, terms: &Terms, recorded: &Recorded) -> Result<Ready> {
    let Attempt { shared, request, memory, .. } = attempt;
    let Recorded { outputs, values, schedule, .. } = recorded;
    let (mut placement, mut graph) = (Placement::new(attempt, Device::Cpu)?, memory.charge(0)?);
    let for_encoder = memory.charge(accept(attempt, terms, outputs, values, &mut graph)?)?;
    attempt.allowance.allow_inline(schedule.inline_work());
    placement.executor.replay(schedule, recorded.bindings(&request.inputs))?;
    drop(for_encoder);
    let mut producer = Producer::new(placement, values.clone(), shared.config.batch_bytes(), graph);
    let first = producer.batch()?;
    let (omitted, writes, zarr, loaded_version) = Default::default();
    Ok(Ready {
        outputs: outputs.clone(),
        omitted,
        writes,
        zarr,
        saved_charge: memory.charge(0)?,
        loaded_version,
        producer,
        first,
    })
}

/// Refuses outputs that cannot be sent, and gives the bytes to reserve for encoding them. `graph` grows by what the thread
/// of a long reply holds.
fn accept(
    attempt: Attempt<'_>,
    terms: &Terms,
    outputs: &[Output],
    values: &[Value],
    graph: &mut Charge,
) -> Result<usize> {
    let Attempt { shared, allowance, published, .. } = attempt;
    let (bytes, limit) =
        (values.iter().map(|x| x.bytes()).fold(0, usize::saturating_add), shared.config.max_result);
    let accepted = if bytes > limit {
        let (bytes, limit) = (ByteCount(bytes), ByteCount(limit));
        Err(error!(TooLarge, "the result has {bytes}, past the limit of {limit} (--max-result)"))
    } else {
        terms.accept.as_ref().map_or(Ok(0), |accept| accept(outputs))
    };
    let encoder_bytes =
        accepted.inspect_err(|error| published.into_iter().for_each(|call| call.show(error)))?;
    allowance.keep_for_encoder(encoder_bytes)?;
    if bytes > shared.config.batch_bytes() {
        // Later batches will need memory, and so a reservation, unless they are sent from where they lie.
        allowance
            .block_if(values.iter().any(|x| x.resident().is_none_or(|tensor| !tensor.layout().is_dense())))?;
        graph.resize(graph.bytes() + THREAD_BYTES)?;
    }
    Ok(encoder_bytes)
}
