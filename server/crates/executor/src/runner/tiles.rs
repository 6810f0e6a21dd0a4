//! Runs the jobs that go a tile at a time.

use std::sync::atomic::Ordering::Relaxed;

use arrayd_cpu::{Mode, Scratch};
use arrayd_graph::Region;
use arrayd_schedule::cost::LIGHT;
use arrayd_schedule::{Buffers, Device, Job, Method, Output, Plan, Queue, Root, Sink, Tiles};
use arrayd_tensor::{Buffer, Result, bail};

use super::Runner;
use crate::slices::Slices;

/// A job with tiles, and where it is written.
struct Tiled<'j> {
    output: &'j Output,
    tiles: &'j Tiles,
    mode: Mode,
    out: Slices<'j>,
}

/// What one thread keeps from tile to tile.
struct State<'m> {
    scratch: Scratch<'m>,
    /// For each job, a copy of its template's plan, which is moved to each tile.
    plans: Vec<Option<Plan>>,
}

/// The region of the tile with this number, and the range of its bytes in the output.
fn tile(output: &Output, tiles: &Tiles, number: usize) -> (Region, std::ops::Range<usize>) {
    let rows = tiles.cut.range(number);
    let row_bytes = output.bytes() / output.region.0[tiles.cut.axis].len;
    (output.region.part(tiles.cut.axis, rows.clone()), rows.start * row_bytes..rows.end * row_bytes)
}

impl Runner<'_> {
    /// Runs jobs that have the same tiles on the CPU. Each thread computes the same tile of each job in turn.
    #[allow(unsafe_code)]
    pub(super) fn tiles(self, jobs: &[Job], buffers: &Buffers<'_>, outs: &mut [&mut [u8]]) -> Result<()> {
        let mut all = Vec::new();
        for (Job { output, method, .. }, out) in jobs.iter().zip(outs) {
            let Method::Tiles(tiles) = method else {
                bail!(Internal, "a job without tiles was run with others")
            };
            all.push(Tiled { output, tiles, mode: self.mode(output), out: Slices::new(out) });
        }
        let Tiles { ref cut, threads, are_parts, .. } = *all[0].tiles;
        let count = cut.count();
        let capacity = all.iter().map(|job| job.tiles.scratch).max().unwrap_or(0);
        let state = || {
            Ok(State {
                scratch: Scratch::with_capacity(&self.env.memory, capacity)?,
                plans: vec![None; all.len()],
            })
        };
        let work = |State { scratch, plans }: &mut State<'_>, number: usize| {
            all.iter().zip(plans).try_for_each(|(job, plan)| {
                let (region, bytes) = tile(job.output, job.tiles, number);
                // SAFETY: each tile's number is handed out once, and the tiles of an output do not overlap.
                let out = unsafe { job.out.take(bytes) };
                match &job.tiles.template {
                    Some(template) if template.tiles.contains(&number) => {
                        let plan = plan.get_or_insert_with(|| template.program.plan.clone());
                        template.move_to(plan, number);
                        self.env.usage.work.fetch_add(template.work, Relaxed);
                        self.thread(buffers, scratch).run(&template.program, plan, job.mode, out)
                    }
                    _ if are_parts => self.as_part(job, &region, buffers, out),
                    _ => self.irregular(job, &region, None, buffers, scratch, out),
                }
            })
        };
        // Parts that go in turn use the pool themselves, and must not hold a place in it while they wait for chunks.
        if threads == 1 && (are_parts || jobs.iter().all(|job| job.work <= self.env.inline_work)) {
            let mut state = state()?;
            return (0..count).try_for_each(|number| work(&mut state, number));
        }
        self.env.pool.for_each(count, threads, &self.env.cancel, state, work)
    }

    fn as_part(self, job: &Tiled<'_>, region: &Region, buffers: &Buffers<'_>, out: &mut [u8]) -> Result<()> {
        let root = Root { node: job.output.node.clone(), region: region.clone(), sink: Sink::Caller(0) };
        let runner = Self { caller_streams: job.mode == Mode::Streaming, ..self };
        runner.parts(&[root], job.tiles.limits, buffers, &mut [out]).map(drop)
    }

    /// Plans and runs a tile that no template serves. One that proves too large, as where a mask chooses few elements,
    /// is halved for as long as that makes it smaller. `most_work` is what a half must then stay below.
    fn irregular(
        self,
        job: &Tiled<'_>,
        region: &Region,
        most_work: Option<usize>,
        buffers: &Buffers<'_>,
        scratch: &Scratch<'_>,
        out: &mut [u8],
    ) -> Result<()> {
        let cpu = &self.env.cpu;
        let plan = self.context().planner(buffers).plan(&job.output.node, region)?;
        let (work, has_chunks) =
            (plan.peak_work(), job.tiles.limits.chunks_are_read || plan.reads().next().is_none());
        if !has_chunks || plan.stages.iter().any(|stage| stage.is_sequential()) {
            return self.as_part(job, region, buffers, out);
        }
        let shrinks = most_work.is_none_or(|most| work <= most);
        let axis = region.outer_axis().filter(|_| plan.last().cut_axis(LIGHT).is_some());
        if cpu.accepts(&plan, buffers) {
            let program = cpu.compile(plan, 1)?;
            let fits = program.scratch <= job.tiles.scratch && program.workspace <= job.tiles.workspace;
            if fits || axis.is_none() || !shrinks || work <= LIGHT / 16 {
                self.env.usage.work.fetch_add(program.plan.total_work(), Relaxed);
                return self.thread(buffers, scratch).run(&program, &program.plan, job.mode, out);
            }
        }
        // The first halving need gain nothing, since one half may have all of the work, as at the edge of a join.
        let Some(axis) = axis.filter(|_| shrinks) else { return self.as_part(job, region, buffers, out) };
        let len = region.0[axis].len;
        let (first, second) = out.split_at_mut(out.len() / len * (len / 2));
        let most_work = Some(if most_work.is_some() { work / 4 * 3 } else { work });
        self.irregular(job, &region.part(axis, 0..len / 2), most_work, buffers, scratch, first)?;
        self.irregular(job, &region.part(axis, len / 2..len), most_work, buffers, scratch, second)
    }

    /// Computes a job on the GPU, and leaves it there.
    pub(super) fn on_gpu(self, gpu: &dyn Queue, job: &Job, buffers: &Buffers<'_>) -> Result<Buffer> {
        if let Method::Whole { program, .. } = &job.method {
            return self.run_on_gpu(gpu, &program.plan, buffers);
        }
        let (result, dtype) = (gpu.begin(job.output.bytes())?, job.output.node.dtype());
        self.gpu_tiles(gpu, job, buffers, |part, bytes| {
            gpu.write(&result, bytes.start / dtype.size(), part, dtype)
        })?;
        gpu.end(result)
    }

    /// Computes a job on the GPU, and brings each tile to the host.
    pub(super) fn through_gpu(
        self,
        gpu: &dyn Queue,
        job: &Job,
        buffers: &Buffers<'_>,
        out: &mut [u8],
    ) -> Result<()> {
        self.gpu_tiles(gpu, job, buffers, |part, bytes| gpu.read(part, 0, &mut out[bytes]))
    }

    /// Computes the tiles of a job in turn, and hands `each` their elements and the range of their bytes.
    fn gpu_tiles(
        self,
        gpu: &dyn Queue,
        Job { output, method, .. }: &Job,
        buffers: &Buffers<'_>,
        mut each: impl FnMut(&Buffer, std::ops::Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let tiles = match method {
            Method::Whole { program, .. } => {
                return each(&self.run_on_gpu(gpu, &program.plan, buffers)?, 0..output.bytes());
            }
            Method::Tiles(tiles) => tiles,
            Method::Strips(_)
            | Method::Boxes { .. }
            | Method::Overwrite { .. }
            | Method::CarriedScan { .. }
            | Method::WindowedGather { .. } => {
                bail!(Internal, "the GPU got a job that is the host's")
            }
        };
        let mut moved = None;
        (0..tiles.cut.count()).try_for_each(|number| {
            let (region, bytes) = tile(output, tiles, number);
            match &tiles.template {
                Some(template) if template.tiles.contains(&number) => {
                    let plan = moved.get_or_insert_with(|| template.program.plan.clone());
                    template.move_to(plan, number);
                    each(&self.run_on_gpu(gpu, plan, buffers)?, bytes)
                }
                _ => each(self.part(&output.node, &region, tiles.limits, buffers)?.buffer(), bytes),
            }
        })
    }
}
