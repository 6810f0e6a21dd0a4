//! One request's way onto the device: how large its tiles are, and the running of their plans.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrayd_memory::Memory;
use arrayd_schedule::{Buffers, Code, Kernel, Operand, Place, Plan, Program, Queue, Recomputes, Stage, cost};
use arrayd_tensor::{Buffer, ByteCount, Cancel, DType, Layout, Result, bail, error};
use parking_lot::Mutex;

use crate::device::{Array, Batch, Device, Strided};
use crate::stages::{MOST_ELEMENTS, elements};

/// No tile is larger, so that none keeps the device from other requests for long.
const LARGEST_TILE: usize = 4 << 30;

/// A longer program gets smaller tiles, or one dispatch could outlast the patience of a slow card's driver.
const TILE_PASSES: usize = 8;

/// A streamed result is computed this far ahead of its reader. A network's batches are too small to fill a GPU.
const SLAB: usize = 64 << 20;

pub(crate) struct RequestQueue {
    device: Arc<Device>,
    batch: Mutex<Batch>,
    memory: Memory,
    /// The step that was being computed last.
    step: AtomicUsize,
    /// The most bytes that one stage of a tile should read or write.
    tile: usize,
}

impl RequestQueue {
    pub fn new(device: &Arc<Device>, memory: &Memory, cancel: &Cancel) -> Self {
        let limits = device.limits;
        let tile = (limits.memory.min(limits.bindings * limits.bank) / 8).clamp(256, LARGEST_TILE);
        let batch = Mutex::new(Batch::new(device, cancel));
        Self { device: device.clone(), batch, memory: memory.clone(), step: 0.into(), tile }
    }

    /// How many tiles a plan would fill: by its elements, its stages, its memory or its arithmetic, or by what passes
    /// through the host's memory on its way from storage.
    fn excess(&self, plan: &Plan, buffers: &Buffers<'_>) -> f64 {
        let counted = plan.stages.iter().map(elements).max().unwrap_or(0) as f64 / (MOST_ELEMENTS / 2) as f64;
        let programs = plan.stages.iter().filter(|stage| matches!(stage.kernel, Kernel::Fused(_)));
        let arithmetic =
            programs.map(|stage| stage.work().saturating_mul(stage.passes()) / TILE_PASSES).max();
        let bytes = most_work(plan).max(self.peak_bytes(plan, buffers) / 4).max(arithmetic.unwrap_or(0));
        let read = plan.reads().map(Stage::bytes).fold(0, usize::saturating_add);
        counted.max(bytes as f64 / self.tile as f64).max(4.0 * read as f64 / self.memory.limit() as f64)
    }

    /// The most memory that a plan's stages, and the parts of buffers that are sent for them, take at once.
    fn peak_bytes(&self, plan: &Plan, buffers: &Buffers<'_>) -> usize {
        let mut batch = self.batch.lock();
        batch.make_way_for(plan.inputs(buffers));
        let (mut is_live, mut live, mut peak) = (vec![false; plan.stages.len()], 0usize, 0);
        for (at, stage) in plan.stages.iter().enumerate().rev() {
            let mut sent = 0usize;
            for (index, Operand { place, dtype, layout }) in stage.operands.iter().enumerate() {
                // No cut would make a gather's table smaller.
                let is_table = index == 0 && matches!(stage.kernel, Kernel::Gather { .. });
                if let Place::Stage(read) = *place {
                    let is_new = !std::mem::replace(&mut is_live[read], true);
                    live = live.saturating_add(if is_new { plan.stages[read].bytes() } else { 0 });
                } else if !is_table && place.buffer(buffers).is_some_and(|buffer| !batch.holds(buffer)) {
                    sent += layout.extent().len().min(layout.size().saturating_mul(2)) * dtype.size();
                }
            }
            peak = peak.max(live.saturating_add(sent));
            live = live.saturating_sub(if is_live[at] { stage.bytes() } else { 0 });
        }
        peak
    }
}

fn most_work(plan: &Plan) -> usize {
    plan.stages.iter().map(Stage::work).max().unwrap_or(0)
}

impl arrayd_schedule::Device for RequestQueue {
    fn memory(&self) -> Option<usize> {
        Some(self.device.limits.memory)
    }

    fn recomputes(&self) -> Recomputes {
        cost::recomputes_on_gpu
    }

    fn tile(&self, plan: &Plan, buffers: &Buffers<'_>) -> Option<usize> {
        let excess = self.excess(plan, buffers);
        (excess > 1.0).then(|| ((most_work(plan) as f64 / excess) as usize).max(1))
    }

    fn rows(&self, plan: &Plan, axis: usize, tile: usize, _: usize) -> RangeInclusive<usize> {
        let len = plan.last().region.0[axis].len;
        let rows = len / most_work(plan).div_ceil(tile);
        rows..=rows
    }

    fn accepts(&self, tile: &Plan, buffers: &Buffers<'_>) -> bool {
        self.excess(tile, buffers) <= 1.0
    }

    fn prefers_whole(&self, whole: &Plan, tile: &Plan, buffers: &Buffers<'_>) -> bool {
        let excess = self.excess(whole, buffers);
        excess <= 4.0
            && self.excess(tile, buffers) > 0.9 * excess
            && self.peak_bytes(whole, buffers) <= self.device.limits.memory / 2
    }

    fn prepare_cut(&self, plan: &Plan, buffers: &Buffers<'_>) -> Result<()> {
        let limit = self.device.limits.memory;
        for stage in &plan.stages {
            let copies = if matches!(stage.kernel, Kernel::Routine { .. }) { 2 } else { 1 };
            if let Some(unit) = stage.unit_bytes().filter(|&unit| unit > limit / copies) {
                self.step.store(stage.node.step(), Relaxed);
                let (needed, limit) = (ByteCount(unit.saturating_mul(copies)), ByteCount(limit));
                bail!(
                    UnsupportedOnDevice,
                    "{needed} are needed at once, past the GPU's {limit} (--gpu-memory)"
                );
            }
            // A tile's rows can be found exactly only in a mask that the host has. A mask of rows is small.
            if let (Kernel::Compress { .. }, [x, words]) = (&stage.kernel, &stage.operands[..])
                && x.layout.size() / words.layout.size() > 4096
            {
                words.place.buffer(buffers).map_or(Ok(()), Buffer::fetch)?;
            }
        }
        Ok(())
    }

    fn slab_bytes(&self, _: usize) -> usize {
        SLAB.min(self.tile)
    }

    /// Shaders take shapes and offsets as parameters, and are cached by their text when they first run.
    fn compile(&self, plan: Plan, _: usize) -> Result<Program> {
        Ok(Program { plan, code: Box::new(()), scratch: 0, workspace: 0 })
    }
}

impl Queue for RequestQueue {
    fn busy(&self) -> Code {
        Box::new(self.device.busy())
    }

    fn run(&self, plan: &Plan, buffers: &Buffers<'_>) -> Result<Buffer> {
        let mut batch = self.batch.lock();
        batch.make_way_for(plan.inputs(buffers));
        let mut step = plan.last().node.step();
        let array = batch.run(plan, buffers, &mut step);
        self.step.store(step, Relaxed);
        batch.defer(array?, &self.memory)
    }

    fn begin(&self, bytes: usize) -> Result<Code> {
        Ok(Box::new(self.batch.lock().alloc(bytes)?))
    }

    fn write(&self, result: &Code, position: usize, part: &Buffer, dtype: DType) -> Result<()> {
        let mut batch = self.batch.lock();
        let array: &Array =
            result.downcast_ref().ok_or_else(|| error!(Internal, "the GPU got another device's result"))?;
        // A part may be more than one kernel can count.
        let (size, most) = (part.len() / dtype.size(), (self.tile / dtype.size()).min(MOST_ELEMENTS / 2));
        for done in (0..size).step_by(most) {
            let at = |offset| Layout { offset, ..Layout::dense(&[most.min(size - done)]) };
            let source = batch.resident(part, dtype, &at(done))?;
            batch.write_into(
                &source.into(),
                &Strided { array: array.clone(), dtype, layout: at(position + done) },
            )?;
        }
        batch.submit()
    }

    fn end(&self, result: Code) -> Result<Buffer> {
        let array = result.downcast().map_err(|_| error!(Internal, "the GPU got another device's result"))?;
        self.batch.lock().defer(*array, &self.memory)
    }

    fn read(&self, buffer: &Buffer, start: usize, out: &mut [u8]) -> Result<()> {
        self.batch.lock().read(buffer, start, out)
    }

    fn finish(&self) -> Result<()> {
        self.batch.lock().finish()
    }

    fn step(&self) -> usize {
        self.step.load(Relaxed)
    }
}
