//! One request's way onto the device: computes its values, and keeps them there until the host asks.

use std::ops::Range;
use std::sync::Arc;

use arrayd_graph::{Computed, Evaluator, Node, Plan, Reader, Region};
use arrayd_memory::Memory;
use arrayd_tensor::{Buffer, Cancel, Layout, Result, Tensor};

use crate::device::Device;
use crate::tiles::Job;

/// A result is computed this far ahead of its reader. A network's batches are too small to fill a GPU.
const SLAB: usize = 64 << 20;

pub(crate) struct RequestEvaluator {
    job: Job,
    computed: Computed<'static>,
    slab: Option<Slab>,
}

/// The part of a result that is being read back.
struct Slab {
    node: usize,
    /// Its positions in the node, in C order.
    positions: Range<usize>,
    /// Deferred, so that it can be moved to the host if its reader is slow and its room is needed.
    buffer: Buffer,
}

impl RequestEvaluator {
    pub fn new(device: &Arc<Device>, memory: &Memory, cancel: &Cancel, reader: Reader) -> Self {
        Self { job: Job::new(device, memory, cancel, reader), computed: Computed::default(), slab: None }
    }

    /// Drops values that were kept earlier, if they are many and a region does not read them.
    fn make_room(&mut self, node: &Node, region: &Region) {
        self.computed.next_round();
        if self.computed.bytes() > self.job.tile {
            Plan::recomputing(node, region, &self.computed);
            self.computed.shrink(self.job.tile);
        }
    }

    /// Fills `out` with the elements from a position, which are no more than a run.
    fn download(&mut self, node: &Node, position: usize, out: &mut [u8]) -> Result<()> {
        let width = node.dtype().size();
        if let Some(x) = node.resident().filter(|x| x.layout().is_dense()) {
            return self.job.batch.read(x.buffer(), (x.layout().offset + position) * width, out);
        }
        let has_them = |slab: &Slab| {
            slab.node == node.id()
                && slab.positions.start <= position
                && position + out.len() / width <= slab.positions.end
        };
        let slab = match self.slab.take().filter(has_them) {
            Some(slab) => slab,
            None => {
                let bytes = SLAB.min(self.job.tile).max(out.len());
                let region = Region::run(node.shape(), position, bytes / width);
                self.make_room(node, &region);
                if region.size() < node.size() {
                    self.job.pin(node, &region, bytes, &mut self.computed)?;
                }
                let array = self.job.compute(node, &region, &self.computed)?;
                let buffer = self.job.batch.defer(array, &self.job.memory)?;
                Slab { node: node.id(), positions: position..position + region.size(), buffer }
            }
        };
        self.job.batch.read(&slab.buffer, (position - slab.positions.start) * width, out)?;
        self.slab = Some(slab);
        Ok(())
    }
}

impl Evaluator for RequestEvaluator {
    fn check_room(&mut self, node: &Node) -> Result<()> {
        if node.resident().is_some() || node.bytes() == 0 {
            return Ok(());
        }
        self.job.check_room(&Plan::recomputing(node, &Region::whole(node.shape()), &self.computed))
    }

    fn whole(&mut self, node: &Node) -> Result<Tensor> {
        let _busy = self.job.batch.device.busy();
        if let Some(tensor) = node.resident().filter(|tensor| tensor.is_compact()) {
            return Ok(tensor.clone());
        }
        if (1..=self.room() / 3).contains(&node.bytes()) {
            let region = Region::whole(node.shape());
            self.make_room(node, &region);
            return self.job.keep(node, &region, &mut self.computed);
        }
        let (mut out, mut position, width) = (self.job.memory.alloc(node.bytes())?, 0, node.dtype().size());
        while position < node.size() {
            let run = Region::run(node.shape(), position, self.job.tile / width);
            self.download(node, position, &mut out[position * width..][..run.size() * width])?;
            position += run.size();
        }
        Tensor::dense(node.dtype(), node.shape(), out.freeze())
    }

    fn run(&mut self, node: &Node, run: &Region) -> Result<Tensor> {
        let _busy = self.job.batch.device.busy();
        let mut out = self.job.memory.alloc(run.size() * node.dtype().size())?;
        let starts = run.0.iter().zip(Layout::dense(node.shape()).strides);
        self.download(node, starts.map(|(span, stride)| span.start * stride as usize).sum(), &mut out)?;
        Tensor::dense(node.dtype(), &run.shape(), out.freeze())
    }

    fn region(&mut self, node: &Node, region: &Region) -> Result<Tensor> {
        let _busy = self.job.batch.device.busy();
        self.make_room(node, region);
        let x = self.job.keep(node, region, &mut Computed::over(&self.computed))?;
        x.buffer().fetch().map(|()| x)
    }

    fn finish(&mut self) -> Result<()> {
        self.job.batch.finish()
    }

    fn room(&self) -> usize {
        self.job.batch.device.limits.memory
    }

    fn step(&self) -> usize {
        self.job.step
    }
}
