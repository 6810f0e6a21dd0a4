//! One request's way to its values: looks at data while its program is lowered, and then the schedule of its results.

mod recording;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrayd_cpu::{Cpu, Pool};
use arrayd_graph::{Handles, Region, Value};
use arrayd_memory::Memory;
use arrayd_schedule::cost::INLINE;
use arrayd_schedule::{
    Action, Buffers, Context, Delivery, Limits, Looks, Planner, Queue, Root, Schedule, Slab, Step,
};
use arrayd_tensor::{Cancel, Code, Result, Tensor, bail, error};
use bytes::Bytes;

pub use self::recording::Recording;
use crate::delivery::Runs;
use crate::runner::{Environment, Runner, contents};
use crate::slabs::Slabs;
use crate::usage::Usage;

/// Decides whether a schedule may run now.
pub trait Admission: Send + Sync {
    /// The most [work](Schedule::work) that it would still admit, so that no time is spent on scheduling more.
    fn most_work(&self) -> usize;

    /// Lets `schedule` run, during which the request will hold up to `bytes` in all, or refuses it.
    fn admit(&self, schedule: &Schedule, bytes: usize) -> Result<()>;

    /// Is told that the request will hold no more than `bytes` from now on.
    fn lower(&self, bytes: usize);
}

/// Computes the values of one graph.
pub struct Executor {
    env: Environment,
    gpu: Option<Box<dyn Queue>>,
    admission: Arc<dyn Admission>,
    /// Where its usage is added when it ends.
    totals: Arc<Usage>,
    buffers: Buffers<'static>,
    looks: Looks,
    /// What is left of the current schedule.
    steps: VecDeque<Arc<Step>>,
    /// The result that the first of those steps is sending.
    sending: Option<Runs>,
    /// The most that the request had held when the last schedule ended.
    peak_so_far: usize,
}

impl Executor {
    /// An executor that runs on the CPU, charges `memory`, and stops when `cancel` says so.
    pub fn new(
        pool: &Pool,
        memory: &Memory,
        cancel: &Cancel,
        admission: Arc<dyn Admission>,
        totals: Arc<Usage>,
    ) -> Self {
        let env = Environment {
            pool: pool.clone(),
            cpu: Cpu { memory_limit: memory.limit() },
            memory: memory.clone(),
            cancel: cancel.clone(),
            usage: Usage::default(),
            carries: Default::default(),
            chunk_bytes: 0,
            inline_work: INLINE,
        };
        let (buffers, looks, steps) = Default::default();
        Self { env, gpu: None, admission, totals, buffers, looks, steps, sending: None, peak_so_far: 0 }
    }

    /// Runs later schedules on a GPU.
    pub fn move_to_gpu(&mut self, queue: Box<dyn Queue>) {
        self.gpu = Some(queue);
    }

    /// Drops the current schedule and all that the GPU has computed, and runs later schedules on the CPU.
    pub fn move_to_cpu(&mut self) {
        (self.gpu, self.sending) = (None, None);
        self.steps.clear();
        self.buffers = Buffers::default();
    }

    /// The GPU, if it runs on one.
    pub fn gpu(&self) -> Option<&dyn Queue> {
        self.gpu.as_deref()
    }

    /// The values that it has materialised.
    pub fn buffers(&self) -> &Buffers<'static> {
        &self.buffers
    }

    /// A planner that stops at those.
    pub fn planner(&self) -> Planner<'_> {
        self.runner().context().planner(&self.buffers)
    }

    /// The memory that its device has left for values. That does not depend on what other requests hold.
    pub fn room(&self) -> usize {
        self.gpu().and_then(|gpu| gpu.memory()).unwrap_or(self.limits().memory)
    }

    fn runner(&self) -> Runner<'_> {
        Runner { env: &self.env, gpu: self.gpu(), caller_streams: false }
    }

    fn context(&self) -> Context<'_> {
        Context { most_work: self.admission.most_work(), ..self.runner().context() }
    }

    fn limits(&self) -> Limits {
        let memory = self.env.memory.capacity().saturating_sub(self.env.memory.held());
        Limits { memory, threads: self.env.pool.size(), chunks_are_read: false, depth: 0 }
    }

    /// Computes all of `value` while the program is still being lowered. On a GPU, the buffer may be deferred.
    pub fn look(&mut self, value: &Value, handles: &mut Handles) -> Result<Tensor> {
        self.looks.collect(&mut self.buffers, handles);
        let mut looks = std::mem::take(&mut self.looks);
        let scheduled =
            self.with_room(|this| looks.schedule(this.context(), &this.buffers, this.limits(), value));
        self.looks = looks;
        self.begin(scheduled?)?;
        let result = self.next_whole(value);
        self.buffers.clear_marks();
        *self.env.carries.get_mut() = Default::default();
        self.peak_so_far = self.env.memory.peak();
        result
    }

    /// Drops the buffer that holds all of `value`, if there is one.
    pub fn forget(&mut self, value: &Value) {
        self.buffers.whole(value).and_then(|id| self.buffers.remove(id));
    }

    /// Computes a tiny value on the CPU, and keeps nothing of it.
    pub fn evaluate_on_cpu(&self, value: &Value) -> Result<Tensor> {
        self.runner().on_host().part(value, &Region::whole(value.shape()), self.limits(), &Buffers::default())
    }

    /// The schedule that [`start`](Self::start) would run.
    pub fn schedule(&self, roots: &[Root]) -> Result<Schedule> {
        Schedule::of_results(self.runner().context(), &self.buffers, self.limits(), roots)
    }

    /// Schedules the request's results, and has that admitted. They must then be asked for in their order.
    pub fn start(&mut self, roots: &[Root]) -> Result<()> {
        Looks::retain_for(&mut self.buffers, roots.iter().map(|root| &root.node));
        let schedule =
            self.with_room(|this| Schedule::of_results(this.context(), &this.buffers, this.limits(), roots))?;
        self.begin(schedule)
    }

    /// The schedule that `make` gives. If there is none for want of memory, the values that earlier looks have left
    /// give way, and are computed again where they are needed.
    fn with_room(&mut self, mut make: impl FnMut(&Self) -> Result<Schedule>) -> Result<Schedule> {
        match make(self) {
            Err(error)
                if error.code() == Code::TooLarge && self.buffers.count() > 0 && self.gpu.is_none() =>
            {
                self.buffers = Buffers::default();
                make(self).map_err(|_| error)
            }
            made => made,
        }
    }

    fn begin(&mut self, schedule: Schedule) -> Result<()> {
        self.admit(&schedule)?;
        self.steps = schedule.steps.into_iter().map(Arc::new).collect();
        Ok(())
    }

    /// Has `schedule` admitted, and gets ready for its steps.
    fn admit(&mut self, schedule: &Schedule) -> Result<()> {
        let Environment { memory, usage, .. } = &self.env;
        let bytes = memory.held().saturating_add(schedule.peak);
        self.admission.admit(schedule, bytes)?;
        self.note_lowering();
        usage.estimated_bytes.fetch_max(bytes, Relaxed);
        schedule.install(&mut self.buffers);
        self.env.chunk_bytes = schedule.chunk_bytes;
        self.peak_so_far = usize::MAX;
        Ok(())
    }

    /// Counts what was held outside any schedule as expected. Lowering charges for that as it goes.
    fn note_lowering(&self) {
        let peak = self.env.memory.peak();
        self.env.usage.estimated_bytes.fetch_max(if peak > self.peak_so_far { peak } else { 0 }, Relaxed);
    }

    /// Runs the first step and drops it.
    fn finish_step(&mut self) -> Result<()> {
        let step = self.steps.pop_front().ok_or_else(|| error!(Internal, "a result was not scheduled"))?;
        Runner { env: &self.env, gpu: self.gpu.as_deref(), caller_streams: false }.step(
            &step,
            &mut self.buffers,
            &mut [],
        )
    }

    /// Runs the steps before the next delivery.
    fn advance(&mut self) -> Result<()> {
        while !matches!(self.steps.front().map(|step| &step.action), Some(Action::Deliver(_))) {
            self.finish_step()?;
        }
        self.steps[0].fetches.iter().try_for_each(|source| source.fetch_for(&self.env.memory))
    }

    fn delivery(&self) -> Result<&Delivery> {
        let Some(Action::Deliver(delivery)) = self.steps.front().map(|step| &step.action) else {
            bail!(Internal, "a result was not scheduled")
        };
        Ok(delivery)
    }

    /// The next result, which is `value`, as a compact tensor. On a GPU, its buffer may be deferred.
    pub fn next_whole(&mut self, value: &Value) -> Result<Tensor> {
        let _busy = self.gpu().map(Queue::busy);
        self.advance()?;
        let Delivery::Whole { place } = self.delivery()? else {
            bail!(Internal, "a result was not scheduled whole")
        };
        let buffer = if value.size() == 0 {
            self.env.memory.alloc(0)?.freeze()
        } else {
            contents(place, &self.buffers)?
        };
        self.finish_step()?;
        Tensor::dense(value.dtype(), value.shape(), buffer)
    }

    /// The next batch of the results that are sent in runs: at least one element, and all of one result.
    pub fn next_bytes(&mut self) -> Result<Bytes> {
        let _busy = self.gpu().map(Queue::busy);
        let mut runs = match self.sending.take() {
            Some(runs) => runs,
            None => {
                self.advance()?;
                if let (1, Delivery::Bytes { copies: false, .. }) = (self.steps.len(), self.delivery()?) {
                    // The rest of the reply is in memory, however long its reader takes.
                    self.admission.lower(self.env.memory.held());
                }
                Runs::new(self.delivery()?, &self.buffers)?
            }
        };
        let bytes = runs.next(self.runner(), &self.buffers)?;
        if runs.is_done() {
            self.finish_step()?;
        } else {
            self.sending = Some(runs);
        }
        Ok(bytes)
    }

    /// Hands `each` every box of the next result, which is not empty: its region, and its elements.
    pub fn for_each_box(&mut self, mut each: impl FnMut(&Region, &Tensor) -> Result<()>) -> Result<()> {
        let _busy = self.gpu().map(Queue::busy);
        self.advance()?;
        let Delivery::Slabs { node, slab: slab @ Slab::Boxes { .. }, held, limits } = self.delivery()? else {
            bail!(Internal, "a result was not scheduled in boxes")
        };
        let mut slabs = Slabs::new(node, slab, *held, *limits);
        while let Some((region, elements)) = slabs.next(self.runner(), &self.buffers)? {
            elements.buffer().fetch_for(&self.env.memory)?;
            each(&region, &elements)?;
        }
        self.finish_step()
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.note_lowering();
        self.env.usage.peak_bytes.store(self.env.memory.peak(), Relaxed);
        self.totals.add(&self.env.usage);
        self.admission.lower(0);
    }
}
