//! Takes a request as far as its first result bytes: whatever fails by then has changed nothing.

use std::sync::Arc;
use std::time::Instant;

use arrayd_request::Request;
use arrayd_store::Write;
use arrayd_tensor::{ByteCount, Cancel, Result, bail};

use crate::engine::{Shared, Thread, place};
use crate::host::RequestHost;
use crate::program::{Lowered, lower};
use crate::reply::{Batch, Cursor, Output, Producer};
use crate::{Engine, Reply};

/// Refuses outputs that the reply's format cannot carry.
pub type Accept = Arc<dyn Fn(&[Output]) -> Result<()> + Send + Sync>;

/// What a front end knows about a request beyond its fields.
pub struct Terms {
    /// The timeout counts from here.
    pub received: Instant,
    /// Whether the program may change stored arrays.
    pub may_save: bool,
    /// Called before any output is computed or any save commits.
    pub accept: Option<Accept>,
}

/// A request that needs only its saves committed before it can be answered.
struct Ready {
    outputs: Vec<Output>,
    writes: Vec<Write>,
    cursor: Cursor,
    first: Batch,
}

impl Engine {
    /// Runs a request. Dropping the future, or the reply, stops the work.
    pub async fn run(&self, request: Request, terms: Terms) -> Result<Reply> {
        let device = place(request.device)?;
        let received = terms.received;
        let prepare = move |shared: &Shared, request: &Request, cancel: &Cancel, thread: Thread| {
            let mut host = RequestHost::new(shared, request, cancel, thread, terms.may_save);
            let ready = get_ready(shared, request, cancel, &terms, &mut host);
            Ok(host.unless_outgrown(ready)?.map(|ready| (ready, host.evaluator)))
        };
        let ((Ready { outputs, writes, cursor, first }, evaluator), guard) =
            self.prepare(request, received, prepare).await?;
        guard.0.check()?;
        let saved = if writes.is_empty() { Vec::new() } else { self.store().commit(writes)? };
        let mut reply = Reply::new(device, outputs, saved, guard);
        reply.take(Producer::new(evaluator, cursor), first);
        Ok(reply)
    }
}

fn get_ready(
    shared: &Shared,
    request: &Request,
    cancel: &Cancel,
    terms: &Terms,
    host: &mut RequestHost<'_>,
) -> Result<Ready> {
    let Lowered { outputs, charge, .. } = lower(request, host, cancel, true)?;
    let (outputs, values): (Vec<_>, Vec<_>) = (outputs.into_iter())
        .filter_map(|(name, value)| {
            value.map(|x| (Output { name, dtype: x.dtype(), shape: x.shape().into() }, x))
        })
        .unzip();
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

    let mut writes = Vec::new();
    for save in std::mem::take(&mut host.saves) {
        let tensor = host
            .evaluator
            .whole(&save.value)
            .map_err(|error| error.about(format_args!("saving {:?}", save.name)))?;
        writes.push(Write { name: save.name, tensor, ttl: save.ttl, if_version: save.if_version });
    }
    let mut cursor = Cursor::new(values, shared.memory.limit(), charge);
    let first = cursor.batch(&mut host.evaluator)?;
    Ok(Ready { outputs, writes, cursor, first })
}
