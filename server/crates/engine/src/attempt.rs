//! One try at preparing a request, and what that try is allowed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrayd_interpreter::Program;
use arrayd_memory::Memory;
use arrayd_request::Request;
use arrayd_schedule::Schedule;
use arrayd_schedule::cost::INLINE;
use arrayd_tensor::{ByteCount, Cancel, Result, bail, error};
use tokio::task::JoinError;

use crate::admission::Reservation;
use crate::published::Invocation;
use crate::shared::Shared;

/// One try at preparing a request. A try that fails has changed nothing.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub shared: &'a Arc<Shared>,
    pub request: &'a Request,
    /// The request's own account in the budget.
    pub memory: &'a Memory,
    pub cancel: &'a Cancel,
    pub allowance: &'a Arc<Allowance>,
    /// A short program's text, once an inline attempt has compiled it.
    pub compiled: &'a OnceLock<Program>,
    /// The published program that it runs in place of the request's own, if it is a call of one.
    pub published: Option<&'a Invocation>,
}

/// What an attempt may take, and what it lacked if it failed for that.
pub(crate) enum Allowance {
    /// It runs on the tokio worker that received it, and is given up as `unavailable` once it proves too large.
    Inline { work_left: AtomicUsize },
    /// It runs on a thread that may block, and reserves the peak of each of its schedules.
    /// `for_encoder` is the part of the reservation that outlasts the schedule.
    Reserved { reservation: Reservation, wanted: AtomicUsize, for_encoder: AtomicUsize },
    /// It recovers a value that has been acknowledged, and so does not wait for its turn.
    Unlimited,
}

impl Allowance {
    pub fn inline() -> Self {
        Self::Inline { work_left: INLINE.into() }
    }

    pub fn reserved(reservation: Reservation) -> Self {
        Self::Reserved { reservation, wanted: 0.into(), for_encoder: 0.into() }
    }

    pub fn is_inline(&self) -> bool {
        matches!(self, Self::Inline { .. })
    }

    /// Lets an inline attempt, which has done none yet, do this much `work`.
    pub fn allow_inline(&self, work: usize) {
        if let Self::Inline { work_left } = self {
            work_left.store(work, Relaxed);
        }
    }

    /// Gives an inline attempt up if it `must` block.
    pub fn block_if(&self, must: bool) -> Result<()> {
        if must && self.is_inline() {
            bail!(Unavailable, "the program is too much work for this thread");
        }
        Ok(())
    }

    /// Keeps `bytes` reserved, beyond what the request holds, until its reply has been encoded.
    pub fn keep_for_encoder(&self, bytes: usize) -> Result<()> {
        if let Self::Reserved { for_encoder, .. } = self {
            for_encoder.store(bytes, Relaxed);
        }
        self.block_if(bytes > 0)
    }

    /// The total that a schedule needed, if that could not be reserved at once.
    pub fn wanted(&self) -> Option<usize> {
        let Self::Reserved { wanted, .. } = self else { return None };
        Some(wanted.load(Relaxed)).filter(|&bytes| bytes > 0)
    }
}

impl arrayd_executor::Admission for Allowance {
    fn most_work(&self) -> usize {
        if let Self::Inline { work_left } = self { work_left.load(Relaxed) } else { usize::MAX }
    }

    fn admit(&self, schedule: &Schedule, bytes: usize) -> Result<()> {
        match self {
            Self::Inline { work_left } => {
                let waits =
                    schedule.chunk_bytes > 0 || schedule.steps.iter().any(|step| !step.fetches.is_empty());
                let has_time =
                    work_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(schedule.work)).is_ok();
                // A scan may have to catch up with its region, and a gather to go through its table, whatever their work.
                let is_sequential = schedule.sequential_nodes().next().is_some();
                self.block_if(waits || is_sequential || !has_time)
            }
            Self::Reserved { reservation, wanted, .. } if !reservation.try_resize(bytes) => {
                wanted.store(bytes, Relaxed);
                bail!(
                    Unavailable,
                    "{} are needed, and other requests hold the memory (--memory)",
                    ByteCount(bytes)
                )
            }
            Self::Reserved { .. } | Self::Unlimited => Ok(()),
        }
    }

    fn lower(&self, bytes: usize) {
        if let Self::Reserved { reservation, for_encoder, .. } = self {
            let bytes = match for_encoder.load(Relaxed) {
                0 => bytes,
                more => bytes.max(reservation.held()) + more,
            };
            reservation.try_resize(bytes.min(reservation.bytes()));
        }
    }
}

/// Stops a request's work when whoever waits for it goes away.
pub(crate) struct StopOnDrop(pub Cancel);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// A request that has been prepared. Dropping it stops the work, and ends the reservation.
pub(crate) struct Running {
    pub guard: StopOnDrop,
    /// The account that has the reservation.
    pub memory: Memory,
    pub _allowance: Arc<Allowance>,
}

/// The result of a task, unless the deadline comes first. Its work then ends by itself.
pub(crate) async fn finish<T>(
    task: impl Future<Output = Result<Result<T>, JoinError>>,
    cancel: &Cancel,
) -> Result<T> {
    let finished = match cancel.deadline() {
        Some(deadline) => tokio::time::timeout_at(deadline.into(), task).await.ok(),
        None => Some(task.await),
    };
    match finished {
        Some(Ok(result)) => result,
        // The panic hook has logged why.
        _ => cancel.check().and(Err(error!(Internal, "the request failed unexpectedly"))),
    }
}
