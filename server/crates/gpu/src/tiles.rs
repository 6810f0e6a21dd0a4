//! Computes a region of any size: as one plan if that fits the device, and otherwise in tiles.

use std::sync::Arc;

use arrayd_graph::{Computed, Kernel, Node, Operand, PinPolicy, Place, Plan, Reader, Region, Stage};
use arrayd_memory::Memory;
use arrayd_tensor::{ByteCount, Cancel, Layout, Result, Tensor, bail};

use crate::device::{Array, Batch, Device, Strided};
use crate::stages::{MOST_ELEMENTS, elements};

/// No tile is larger, so that none keeps the device from other requests for long.
const LARGEST_TILE: usize = 4 << 30;

/// A longer program gets smaller tiles, or one dispatch could outlast the patience of a slow card's driver.
const TILE_PASSES: usize = 8;

/// What all the tiles of a request share.
pub(crate) struct Job {
    pub batch: Batch,
    pub memory: Memory,
    reader: Reader,
    /// The step that was being computed last.
    pub step: usize,
    /// The most bytes that one stage of a tile should read or write.
    pub tile: usize,
}

impl Job {
    pub fn new(device: &Arc<Device>, memory: &Memory, cancel: &Cancel, reader: Reader) -> Self {
        let limits = device.limits;
        let tile = (limits.memory.min(limits.bindings * limits.bank) / 8).clamp(256, LARGEST_TILE);
        Self { batch: Batch::new(device, cancel), memory: memory.clone(), reader, step: 0, tile }
    }

    /// Queues a region's computation, and returns the array that will hold it.
    pub fn compute(&mut self, node: &Node, region: &Region, computed: &Computed<'_>) -> Result<Array> {
        let plan = Plan::recomputing(node, region, computed);
        self.batch.make_way_for(plan.buffers());
        let Some(tile) = self.tile_for(&plan) else { return self.run(&plan, computed) };
        self.check_room(&plan)?;
        drop(plan);
        let mut local = Computed::over(computed);
        self.pin(node, region, tile, &mut local)?;
        self.cut(node, region, &mut local)
    }

    /// Queues a plan that needs no cutting, once the host has read what it takes from storage.
    fn run(&mut self, plan: &Plan<'_>, computed: &Computed<'_>) -> Result<Array> {
        if plan.reads().next().is_none() {
            return self.batch.run(plan, &mut self.step);
        }
        let mut local = Computed::over(computed);
        for Stage { node, region, .. } in plan.reads() {
            local.insert(node, region.clone(), (self.reader)(node, region)?);
        }
        self.run(&Plan::recomputing(plan.last().node, &plan.last().region, &local), &local)
    }

    /// Refuses a plan if one line or matrix that a stage needs whole could never fit.
    pub fn check_room(&mut self, plan: &Plan<'_>) -> Result<()> {
        let limit = self.batch.device.limits.memory;
        for stage in &plan.stages {
            let Some(unit) = stage.unit_bytes() else { continue };
            let copies = if matches!(stage.kernel, Kernel::Routine { .. }) { 2 } else { 1 };
            if unit > limit / copies {
                self.step = stage.node.step();
                let (needed, limit) = (ByteCount(unit.saturating_mul(copies)), ByteCount(limit));
                bail!(
                    UnsupportedOnDevice,
                    "{needed} are needed at once, past the GPU's {limit} (--gpu-memory)"
                );
            }
        }
        Ok(())
    }

    /// Computes and keeps what tiles of a region, with this much work each, would otherwise repeat.
    pub fn pin(
        &mut self,
        node: &Node,
        region: &Region,
        tile: usize,
        computed: &mut Computed<'_>,
    ) -> Result<()> {
        let plan = Plan::recomputing(node, region, computed);
        let policy = self.policy(tile, plan.last().cut_axis(tile).is_none());
        if let Some(indices) = plan.unread_indices(policy) {
            self.keep(indices.node, &indices.region, computed)?.buffer().fetch()?;
            return self.pin(node, region, tile, computed);
        }
        // A tile's rows can be found exactly only in a mask that the host has. One of rows is small.
        for stage in plan.stages.iter().filter(|stage| matches!(stage.kernel, Kernel::Compress { .. })) {
            let [x, Operand { place: Place::Memory(words, _), layout, .. }] = &stage.operands[..] else {
                continue;
            };
            if x.layout.size() / layout.size() > 4096 {
                words.fetch()?;
            }
        }
        let pins = plan.pins(policy);
        drop(plan);
        for (index, pin) in pins.iter().enumerate() {
            self.keep(pin.node, &pin.region, computed)?;
            if computed.bytes() > policy.room {
                let spent =
                    pins[..index].iter().filter(|pin| pin.last_reader.is_some_and(|last| last <= index));
                spent.for_each(|spent| computed.remove(spent.node, &spent.region));
            }
        }
        Ok(())
    }

    pub fn keep(&mut self, node: &Node, region: &Region, computed: &mut Computed<'_>) -> Result<Tensor> {
        let array = self.compute(node, region, computed)?;
        let tensor = Tensor::dense(node.dtype(), &region.shape(), self.batch.defer(array, &self.memory)?)?;
        computed.insert(node, region.clone(), tensor.clone());
        Ok(tensor)
    }

    /// Computes a region whose pins are kept already.
    fn cut(&mut self, node: &Node, region: &Region, computed: &mut Computed<'_>) -> Result<Array> {
        let plan = Plan::recomputing(node, region, computed);
        let Some((tile, axis)) =
            self.tile_for(&plan).and_then(|tile| Some((tile, plan.last().cut_axis(tile)?)))
        else {
            return self.run(&plan, computed);
        };
        // The last stage may stand for the node under another shape.
        let (node, region) = (plan.last().node, plan.last().region.clone());
        let len = region.0[axis].len;
        let rows = len.div_ceil(most_work(&plan).div_ceil(tile).clamp(2, len));
        let part = |start: usize| region.part(axis, start..len.min(start + rows));
        let first = Plan::recomputing(node, &part(0), computed);
        if let Some(stage) = plan.repeated_by(&first, len.div_ceil(rows), self.policy(tile, false)) {
            self.keep(stage.node, &stage.region, computed)?;
            return self.cut(node, &region, computed);
        }
        // A cut that leaves most of the work to each part, as from a table, would only repeat it.
        let limit = self.batch.device.limits.memory;
        if self.excess(&first) > 0.9 * self.excess(&plan)
            && self.peak_bytes(&plan) <= limit / 2
            && self.excess(&plan) <= 4.0
        {
            return self.run(&plan, computed);
        }
        self.step = node.step();
        let (dtype, array) = (node.dtype(), self.batch.alloc(plan.last().bytes())?);
        drop((plan, first));
        let most = (self.tile / dtype.size()).min(MOST_ELEMENTS / 2);
        for start in (0..len).step_by(rows) {
            let (part, offset) = (part(start), region.size() / len * start);
            let source = self.compute(node, &part, computed)?;
            // A part may itself have been cut, and be more than one kernel can count.
            for done in (0..part.size()).step_by(most) {
                let layout = Layout::dense(&[(most).min(part.size() - done)]);
                let at = |array: &Array, offset| Strided {
                    array: array.clone(),
                    dtype,
                    layout: Layout { offset, ..layout.clone() },
                };
                self.batch.write_into(&at(&source, done).into(), &at(&array, offset + done))?;
            }
            self.batch.submit()?;
        }
        Ok(array)
    }

    fn policy(&self, tile: usize, undivided: bool) -> PinPolicy {
        PinPolicy { tile, room: self.batch.device.limits.memory / 4, undivided }
    }

    /// If a plan does not fit, the work per stage at which it would.
    fn tile_for(&self, plan: &Plan<'_>) -> Option<usize> {
        let excess = self.excess(plan);
        (excess > 1.0).then(|| ((most_work(plan) as f64 / excess) as usize).max(1))
    }

    /// How many tiles a plan would fill: by its elements, its stages, its memory or its arithmetic,
    /// or by what passes through the host's memory on its way from storage.
    fn excess(&self, plan: &Plan<'_>) -> f64 {
        let counted = plan.stages.iter().map(elements).max().unwrap_or(0) as f64 / (MOST_ELEMENTS / 2) as f64;
        let programs = plan.stages.iter().filter(|stage| matches!(stage.kernel, Kernel::Fused(_)));
        let arithmetic =
            programs.map(|stage| stage.work().saturating_mul(stage.passes()) / TILE_PASSES).max();
        let bytes = most_work(plan).max(self.peak_bytes(plan) / 4).max(arithmetic.unwrap_or(0));
        let read = plan.reads().map(Stage::bytes).fold(0, usize::saturating_add);
        counted.max(bytes as f64 / self.tile as f64).max(4.0 * read as f64 / self.memory.limit() as f64)
    }

    /// The most memory that a plan's stages, and the parts of buffers that they are sent, take at once.
    fn peak_bytes(&self, plan: &Plan<'_>) -> usize {
        let (mut is_live, mut live, mut peak) = (vec![false; plan.stages.len()], 0usize, 0);
        for (at, stage) in plan.stages.iter().enumerate().rev() {
            let mut sent = 0usize;
            for (index, Operand { place, dtype, layout }) in stage.operands.iter().enumerate() {
                match *place {
                    Place::Stage(read) if !std::mem::replace(&mut is_live[read], true) => {
                        live = live.saturating_add(plan.stages[read].bytes());
                    }
                    // No cut would make a table smaller.
                    Place::Memory(..) if index == 0 && matches!(stage.kernel, Kernel::Gather { .. }) => {}
                    Place::Memory(ref buffer, _) if !self.batch.holds(buffer) => {
                        sent += layout.extent().len().min(layout.size().saturating_mul(2)) * dtype.size();
                    }
                    _ => {}
                }
            }
            peak = peak.max(live.saturating_add(sent));
            live = live.saturating_sub(if is_live[at] { stage.bytes() } else { 0 });
        }
        peak
    }
}

fn most_work(plan: &Plan<'_>) -> usize {
    plan.stages.iter().map(Stage::work).max().unwrap_or(0)
}
