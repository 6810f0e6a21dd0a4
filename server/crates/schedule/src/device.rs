//! What the scheduler asks of a device.

use std::any::Any;
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicUsize;

use arrayd_memory::Memory;
use arrayd_tensor::{Cancel, Result};

use crate::buffers::Buffers;
use crate::plan::Plan;
use crate::planner::{Planner, Recomputes};

/// What a device has prepared for a plan. Only that device looks inside.
pub type Code = Box<dyn Any + Send + Sync>;

/// A plan that a device has compiled. Its code serves every plan that differs only in its offsets.
pub struct Program {
    /// The stages.
    pub plan: Plan,
    /// The device's code for them.
    pub code: Code,
    /// The bytes of its thread's scratch memory that a run uses.
    pub scratch: usize,
    /// The bytes of the host's memory that a run allocates beyond that.
    pub workspace: usize,
}

impl Program {
    /// The host's memory that a run takes on a thread that has no scratch memory yet.
    pub fn host_bytes(&self) -> usize {
        Memory::footprint(self.scratch).saturating_add(self.workspace)
    }
}

/// Says how large a device's tiles are, and compiles them.
pub trait Device: Sync {
    /// The size of its own memory, or `None` if it works in the host's.
    fn memory(&self) -> Option<usize>;

    /// Whether it is the CPU, which alone writes in place, reads chunks, and runs tiles side by side.
    fn is_host(&self) -> bool {
        self.memory().is_none()
    }

    /// Says whether a map that is read at a few offsets is better computed for each of them than kept in a buffer.
    fn recomputes(&self) -> Recomputes;

    /// `None` if `plan` is best run as it is. Otherwise the most work that one stage of a tile should have.
    fn tile(&self, plan: &Plan, buffers: &Buffers<'_>) -> Option<usize>;

    /// The rows along `axis` of each tile of a plan that is cut for `threads`, with `tile` from [`tile`](Self::tile).
    /// Tiles have the greatest number, and shrink toward the least at the end, so that the threads finish together.
    fn rows(&self, plan: &Plan, axis: usize, tile: usize, threads: usize) -> RangeInclusive<usize>;

    /// Whether the plan of one tile can run without being cut again.
    fn accepts(&self, tile: &Plan, buffers: &Buffers<'_>) -> bool;

    /// Whether `whole` is better run uncut, since its first `tile` is hardly less work.
    fn prefers_whole(&self, whole: &Plan, tile: &Plan, buffers: &Buffers<'_>) -> bool;

    /// Is shown each plan that has to be cut, and refuses one whose lines or matrices could never fit.
    fn prepare_cut(&self, plan: &Plan, buffers: &Buffers<'_>) -> Result<()>;

    /// How many bytes of a streamed result keep it busy, if it has `threads`.
    fn slab_bytes(&self, threads: usize) -> usize;

    /// Compiles a plan, whose kernels may share their work among `threads`.
    fn compile(&self, plan: Plan, threads: usize) -> Result<Program>;
}

/// What all the schedules of one request are made with.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// Where the request runs.
    pub device: &'a dyn Device,
    /// The CPU, which reads chunks for any device.
    pub host: &'a dyn Device,
    /// Scheduling fails soon after this is cancelled.
    pub cancel: &'a Cancel,
    /// Scheduling gives up as `unavailable` as soon as it finds more [work](Plan::total_work) than this.
    pub most_work: usize,
    /// Counts the stages that are planned.
    pub planned: &'a AtomicUsize,
}

impl<'a> Context<'a> {
    /// A planner for the request's device.
    pub fn planner(self, buffers: &'a Buffers<'a>) -> Planner<'a> {
        Planner { buffers, cancel: self.cancel, recomputes: self.device.recomputes(), planned: self.planned }
    }

    /// The same, for steps that run on the CPU.
    #[must_use]
    pub fn on_host(self) -> Self {
        Self { device: self.host, ..self }
    }
}
