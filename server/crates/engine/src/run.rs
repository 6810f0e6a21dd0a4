//! Takes a request as far as its first result bytes: whatever fails by then has changed nothing.

use std::sync::Arc;
use std::time::Instant;

use arrayd_memory::Charge;
use arrayd_request::{Device, Request};
use arrayd_store::{Caller, Write, ZarrBatch};
use arrayd_tensor::{ByteCount, Code, Result, bail};

use crate::engine::{Attempt, Thread};
use crate::host::{RequestHost, Saving};
use crate::placement::Placement;
use crate::program::{Lowered, blame, lower};
use crate::reply::{Batch, Cursor, Output, Producer, batch_bytes};
use crate::saver::Savers;
use crate::{Engine, Reply};

/// What the thread that computes and encodes a long reply holds, in its stack and its own heap.
const THREAD_BYTES: usize = 512 << 10;

/// How many copies of a new Zarr array's attributes there are while the reply that describes it is encoded.
const METADATA_COPIES: usize = 3;

/// Refuses outputs that the reply's format cannot carry.
pub type Accept = Arc<dyn Fn(&[Output]) -> Result<()> + Send + Sync>;

/// What a front end knows about a request beyond its fields.
pub struct Terms {
    /// The timeout counts from here.
    pub received: Instant,
    /// Why the program may not change stored arrays, if it may not.
    pub may_save: Result<()>,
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
    cursor: Cursor,
    first: Batch,
}

impl Engine {
    /// Runs a request. Dropping the future, or the reply, stops the work.
    pub async fn run(&self, request: Request, terms: Terms) -> Result<Reply> {
        let (received, caller) = (terms.received, self.1);
        let prepare =
            move |attempt: Attempt<'_>| match (attempt.shared.device_of(attempt.request), attempt.thread) {
                (Device::Gpu, Thread::Async) => Ok(None),
                // What is small enough for this thread is too small for a GPU.
                (_, Thread::Async) => ready_on(Device::Cpu, attempt, &terms, caller),
                (device, Thread::Blocking) => ready_on(device, attempt, &terms, caller),
            };
        let ((Ready { outputs, omitted, writes, zarr, saved_charge, cursor, first }, placement), running) =
            self.prepare(request, received, prepare).await?;
        running.guard.0.check()?;
        let saved = if writes.is_empty() {
            Vec::new()
        } else {
            self.store().commit(writes, zarr, &running.guard.0).await?
        };
        let mut reply = Reply::new(placement.device(), outputs, omitted, saved, saved_charge, running);
        reply.take(Producer::new(placement, cursor), first);
        Ok(reply)
    }
}

/// Gets a request ready on `device`. What `auto` places on the GPU starts again on the CPU if it fails there.
fn ready_on(
    device: Device,
    attempt: Attempt<'_>,
    terms: &Terms,
    caller: Caller,
) -> Result<Option<(Ready, Placement)>> {
    let saving = terms.may_save.clone().map_or_else(Saving::Refused, |()| Saving::Admitted);
    let mut host = RequestHost::new(attempt, device, saving)?.for_caller(caller);
    let ready = get_ready(attempt, terms, &mut host);
    let (Err(error), Some(step)) = (&ready, host.placement.step()) else {
        return Ok(host.unless_outgrown(ready)?.map(|ready| (ready, host.placement)));
    };
    drop(host);
    match (device, error.code()) {
        (Device::Auto, Code::UnsupportedOnDevice | Code::Unavailable | Code::Internal) => {
            attempt.cancel.check().and_then(|()| ready_on(Device::Cpu, attempt, terms, caller))
        }
        (_, Code::UnsupportedOnDevice) if error.step().is_none() => {
            Err(blame(attempt.request, step, error.clone()))
        }
        _ => Err(error.clone()),
    }
}

fn get_ready(attempt: Attempt<'_>, terms: &Terms, host: &mut RequestHost<'_>) -> Result<Ready> {
    let Attempt { shared, request, cancel, .. } = attempt;
    let Lowered { outputs, mut charge, .. } = lower(request, host, cancel, true)?;
    let (sent, omitted): (Vec<_>, Vec<_>) = (outputs.into_iter())
        .filter_map(|(name, value)| {
            value.map(|x| (Output { name, dtype: x.dtype(), shape: x.shape().into() }, x))
        })
        .partition(|(_, x)| terms.max_elements.is_none_or(|most| x.size() <= most));
    let (outputs, values): (Vec<_>, Vec<_>) = sent.into_iter().unzip();
    let omitted = omitted.into_iter().map(|(output, _)| output).collect();
    let (bytes, limit) =
        (values.iter().map(|x| x.bytes()).fold(0, usize::saturating_add), shared.config.max_result);
    if bytes > limit {
        bail!(
            TooLarge,
            "the result has {}, past the limit of {} (--max-result)",
            ByteCount(bytes),
            ByteCount(limit)
        );
    }
    terms.accept.as_ref().map_or(Ok(()), |accept| accept(&outputs))?;

    if bytes > batch_bytes(shared.memory.limit()) {
        // Later batches will need memory, and so a promise of it, unless they are sent from where they lie.
        host.block_if(values.iter().any(|x| x.resident().is_none_or(|tensor| !tensor.layout().is_dense())))?;
        charge.resize(charge.bytes() + THREAD_BYTES)?;
    }

    let saves = std::mem::take(&mut host.saves);
    let all: Vec<_> = saves.iter().map(|save| &save.value).chain(&values).map(|value| &**value).collect();
    let savers = Savers::begin(attempt, host, &saves)?;
    let saved_charge = attempt.memory.charge(METADATA_COPIES * savers.metadata_bytes())?;
    host.placement.prepare(&all)?;
    values.iter().try_for_each(|value| host.placement.check_room(value))?;
    let (writes, zarr) = savers.finish(attempt, host, saves)?;
    let mut cursor = Cursor::new(values, shared.memory.limit(), charge);
    let first = cursor.batch(&mut host.placement)?;
    Ok(Ready { outputs, omitted, writes, zarr, saved_charge, cursor, first })
}
