//! Runs the steps that compute.

mod out_of_core;
mod sequential;
mod statistics;
mod tiles;

use std::sync::atomic::Ordering::Relaxed;

use arrayd_cpu::{Cpu, Mode, Pool, Scratch, Thread};
use arrayd_graph::{Region, Value};
use arrayd_memory::Memory;
use arrayd_schedule::cost::{INLINE, STREAMING_STORES, TILE};
use arrayd_schedule::{
    Action, BufferId, Buffers, Context, Delivery, Job, Limits, Method, Output, Place, Plan, Program, Queue,
    Root, Schedule, Sink, Step, Target,
};
use arrayd_tensor::{Buffer, BufferMut, Cancel, Result, Tensor, bail, error};
use parking_lot::Mutex;

use crate::carries::Carries;
use crate::slices::Slices;
use crate::usage::Usage;

/// What all the threads that work for one request share.
pub(crate) struct Environment {
    pub pool: Pool,
    pub cpu: Cpu,
    pub memory: Memory,
    pub cancel: Cancel,
    pub usage: Usage,
    pub carries: Mutex<Carries>,
    /// The memory that all the chunks of the current schedule would take, which says whether to cache them.
    pub chunk_bytes: usize,
    /// The most work of a job that runs on this thread without waiting for its turn at the pool.
    pub inline_work: usize,
}

/// Runs steps on one device.
#[derive(Clone, Copy)]
pub(crate) struct Runner<'a> {
    pub env: &'a Environment,
    pub gpu: Option<&'a dyn Queue>,
    /// Whether the caller's slices are parts of an output that is written past the caches.
    pub caller_streams: bool,
}

impl<'a> Runner<'a> {
    pub fn context(self) -> Context<'a> {
        let Environment { cpu, cancel, usage, .. } = self.env;
        Context {
            device: self.gpu.map_or(cpu, |gpu| gpu),
            host: cpu,
            cancel,
            most_work: usize::MAX,
            planned: &usage.planned,
        }
    }

    pub fn on_host(self) -> Self {
        Self { gpu: None, ..self }
    }

    /// Computes `region` of `node` as a part, by a schedule of its own. On a GPU, the buffer may be deferred.
    pub fn part(
        self,
        node: &Value,
        region: &Region,
        limits: Limits,
        buffers: &Buffers<'_>,
    ) -> Result<Tensor> {
        let root = Root { node: node.clone(), region: region.clone(), sink: Sink::Whole };
        let buffer = self.parts(&[root], limits, buffers, &mut [])?;
        Tensor::dense(
            node.dtype(),
            &region.shape(),
            buffer.ok_or_else(|| error!(Internal, "a part was not delivered"))?,
        )
    }

    /// The same, in the host's memory.
    fn fetched_part(
        self,
        node: &Value,
        region: &Region,
        limits: Limits,
        buffers: &Buffers<'_>,
    ) -> Result<Tensor> {
        let part = self.part(node, region, limits, buffers)?;
        part.buffer().fetch_for(&self.env.memory).map(|()| part)
    }

    /// Computes `roots` by a schedule of their own, into `outs`. Returns the buffer of one that is delivered whole.
    fn parts(
        self,
        roots: &[Root],
        limits: Limits,
        parent: &Buffers<'_>,
        outs: &mut [&mut [u8]],
    ) -> Result<Option<Buffer>> {
        let schedule = Schedule::of_part(self.context(), parent, limits, roots)?;
        let (mut buffers, mut delivered) = (Buffers::over(parent), None);
        schedule.install(&mut buffers);
        for step in &schedule.steps {
            if let Action::Deliver(Delivery::Whole { place }) = &step.action {
                delivered = Some(contents(place, &buffers)?);
            }
            self.step(step, &mut buffers, outs)?;
        }
        schedule.sequential_nodes().for_each(|node| self.env.carries.lock().forget(node));
        Ok(delivered)
    }

    /// Runs a step, and frees the buffers whose lifetimes end with it. A delivery has been made by then.
    pub fn step(self, step: &Step, buffers: &mut Buffers<'_>, outs: &mut [&mut [u8]]) -> Result<()> {
        self.env.cancel.check()?;
        step.fetches.iter().try_for_each(|source| source.fetch_for(&self.env.memory))?;
        match &step.action {
            Action::Compute(jobs) => self.compute(jobs, buffers, outs)?,
            Action::OutOfCore(pass) => {
                let outputs: Vec<_> = pass.outputs.iter().collect();
                self.fill(&outputs, buffers, outs, |outs, buffers| {
                    self.on_host().out_of_core(pass, buffers, outs)
                })?;
            }
            Action::Deliver(_) => {}
        }
        step.frees.iter().for_each(|&id| _ = buffers.remove(id));
        Ok(())
    }

    /// Has `compute` write `outputs` in the host's memory, and adds those that get buffers to `buffers`.
    fn fill(
        self,
        outputs: &[&Output],
        buffers: &mut Buffers<'_>,
        callers: &mut [&mut [u8]],
        compute: impl FnOnce(&mut [&mut [u8]], &Buffers<'_>) -> Result<()>,
    ) -> Result<()> {
        let allocate = |output: &&Output| {
            output.target.buffer().map(|_| self.env.memory.alloc(output.bytes())).transpose()
        };
        let mut new = outputs.iter().map(allocate).collect::<Result<Vec<Option<BufferMut>>>>()?;
        let mut outs: Vec<&mut [u8]> = (outputs.iter().zip(&mut new))
            .map(|(output, new)| match (output.target, new) {
                (Target::Caller(number), _) => std::mem::take(&mut callers[number]),
                (Target::Host(_) | Target::Device(_), new) => new.as_deref_mut().unwrap_or_default(),
            })
            .collect();
        compute(&mut outs, buffers)?;
        for (output, new) in outputs.iter().zip(new) {
            insert(buffers, output, new.map(BufferMut::freeze));
        }
        Ok(())
    }

    fn compute(self, jobs: &[Job], buffers: &mut Buffers<'_>, callers: &mut [&mut [u8]]) -> Result<()> {
        let Job { output, method, work } = &jobs[0];
        if let (Some(gpu), Target::Device(_)) = (self.gpu, output.target) {
            let buffer = self.on_gpu(gpu, &jobs[0], buffers)?;
            insert(buffers, output, Some(buffer));
            return Ok(());
        }
        if let &Method::Overwrite { ref program, base, in_place } = method {
            let mut out = self.take_or_copy(base, in_place, buffers)?;
            self.run_whole(program, Mode::InPlace, *work, buffers, &mut out)?;
            insert(buffers, output, Some(out.freeze()));
            return Ok(());
        }
        let outputs: Vec<_> = jobs.iter().map(|job| &job.output).collect();
        self.fill(&outputs, buffers, callers, |outs, buffers| match (method, self.gpu) {
            (Method::Whole { .. } | Method::Tiles(_), Some(gpu)) => {
                self.through_gpu(gpu, &jobs[0], buffers, outs[0])
            }
            (Method::Whole { program, threads }, None) => {
                let mode = if *threads > 1 { Mode::Parallel } else { self.mode(output) };
                self.run_whole(program, mode, *work, buffers, outs[0])
            }
            (Method::Tiles(_), None) => self.tiles(jobs, buffers, outs),
            (Method::Strips(strips), _) => self.strips(&jobs[0], strips, buffers, outs[0]),
            (&Method::Boxes { ref shape, threads, limits }, _) => {
                self.boxes(&jobs[0], shape, threads, limits, buffers, outs[0])
            }
            (&Method::CarriedScan { axis, block, limits }, _) => {
                self.carried_scan(output, axis, block, limits, buffers, outs[0])
            }
            (&Method::WindowedGather { axis, window, limits }, _) => {
                self.windowed_gather(output, axis, window, limits, buffers, outs[0])
            }
            (Method::Overwrite { .. }, _) => bail!(Internal, "a write in place was given a new buffer"),
        })
    }

    /// How an output is written: past the caches if it would not stay in them.
    fn mode(self, output: &Output) -> Mode {
        let streams = matches!(output.target, Target::Caller(_)) && self.caller_streams;
        if streams || output.bytes() >= STREAMING_STORES { Mode::Streaming } else { Mode::Cached }
    }

    fn thread<'t>(self, buffers: &'t Buffers<'t>, scratch: &'t Scratch<'t>) -> Thread<'t>
    where
        'a: 't,
    {
        Thread { level: self.env.pool.level(), cancel: &self.env.cancel, buffers, scratch }
    }

    /// Runs a program once on the CPU. Unless it is little `work`, it waits for its turn at the pool.
    fn run_whole(
        self,
        program: &Program,
        mode: Mode,
        work: usize,
        buffers: &Buffers<'_>,
        out: &mut [u8],
    ) -> Result<()> {
        self.env.usage.work.fetch_add(work, Relaxed);
        let mut run = || {
            let scratch = Scratch::with_capacity(&self.env.memory, program.scratch)?;
            self.thread(buffers, &scratch).run(program, &program.plan, mode, out)
        };
        if work <= self.env.inline_work { run() } else { self.env.pool.install(&self.env.cancel, run) }
    }

    fn run_on_gpu(self, gpu: &dyn Queue, plan: &Plan, buffers: &Buffers<'_>) -> Result<Buffer> {
        self.env.usage.work.fetch_add(plan.total_work(), Relaxed);
        gpu.run(plan, buffers)
    }

    /// The buffer `base` for writing: itself if that is planned and nothing else has a handle on it, or else a copy.
    #[allow(unsafe_code)]
    fn take_or_copy(self, base: BufferId, in_place: bool, buffers: &mut Buffers<'_>) -> Result<BufferMut> {
        let old = if in_place { buffers.remove(base) } else { buffers.contents(base).cloned() };
        let old = match old
            .ok_or_else(|| error!(Internal, "a buffer was written after it was freed"))?
            .into_mut()
        {
            Ok(own) => return Ok(own),
            Err(shared) => shared,
        };
        let Environment { pool, memory, cancel, usage, .. } = self.env;
        usage.work.fetch_add(old.len(), Relaxed);
        if old.len() <= INLINE / 4 {
            return memory.copy(&old);
        }
        let mut copy = memory.alloc(old.len())?;
        let slices = Slices::new(&mut copy);
        let copy_tile = |(): &mut (), tile: usize| {
            let range = tile * TILE..old.len().min((tile + 1) * TILE);
            // SAFETY: the pool hands out each tile's number once, and tiles do not overlap.
            unsafe { slices.take(range.clone()) }.copy_from_slice(&old[range]);
            Ok(())
        };
        pool.for_each(old.len().div_ceil(TILE), pool.size(), cancel, || Ok(()), copy_tile)?;
        Ok(copy)
    }
}

fn insert(buffers: &mut Buffers<'_>, output: &Output, buffer: Option<Buffer>) {
    if let Some(id) = output.target.buffer() {
        buffers.insert(id, &output.node, output.region.clone(), buffer);
    }
}

/// The buffer at a place that a delivery names.
pub(crate) fn contents(place: &Place, buffers: &Buffers<'_>) -> Result<Buffer> {
    place
        .buffer(buffers)
        .cloned()
        .ok_or_else(|| error!(Internal, "a result was freed before it was delivered"))
}
