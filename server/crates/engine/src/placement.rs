//! Chooses the device of one request, and computes its values there.
//!
//! Lowering may need values before the whole program is known. Under `auto`, the first computation
//! that is more than a trifle decides for all that follow.

use std::sync::Arc;

use arrayd_cpu::Pool;
use arrayd_graph::{Accelerator, Evaluator, Node, Primitive, Reader, Region};
use arrayd_memory::Memory;
use arrayd_request::Device;
use arrayd_tensor::{Cancel, Error, Kind, Result, Tensor};

use crate::engine::Shared;

pub(crate) struct Placement {
    pub cpu: arrayd_cpu::Evaluator,
    choice: Choice,
    memory: Memory,
    cancel: Cancel,
    pool: Pool,
    /// Whether the CPU may take over from the GPU.
    may_fall_back: bool,
    /// Whether the two devices would agree on every node so far, and whether one of those is a sort.
    is_exact: bool,
    sorts: bool,
    /// Whether they would agree even on what NumPy leaves open, such as the bits of a NaN, the sign of
    /// the lesser of two zeros, or a float that is cast to an integer which cannot hold it.
    has_same_bits: bool,
    /// How many values the request saves or returns.
    results: usize,
}

enum Choice {
    Cpu,
    Open(Arc<dyn Accelerator>),
    Gpu(Arc<dyn Accelerator>, Box<dyn Evaluator>),
}

impl Placement {
    pub fn new(shared: &Shared, device: Device, memory: &Memory, cancel: &Cancel) -> Result<Self> {
        let choice = match (device, &shared.gpu) {
            (Device::Gpu, Ok(gpu)) => {
                Choice::Gpu(gpu.clone(), gpu.evaluator(memory, cancel, reader(&shared.pool, memory, cancel))?)
            }
            (Device::Gpu, Err(why)) => return Err(why.clone().about("there is no GPU")),
            (Device::Auto, Ok(gpu)) if gpu.competes() => Choice::Open(gpu.clone()),
            _ => Choice::Cpu,
        };
        Ok(Self {
            cpu: arrayd_cpu::Evaluator::new(&shared.pool, memory, cancel),
            choice,
            memory: memory.clone(),
            cancel: cancel.clone(),
            pool: shared.pool.clone(),
            may_fall_back: device == Device::Auto,
            is_exact: true,
            sorts: false,
            has_same_bits: true,
            results: 0,
        })
    }

    /// Where the request runs, as far as that is decided.
    pub fn device(&self) -> Device {
        if matches!(self.choice, Choice::Gpu(..)) { Device::Gpu } else { Device::Cpu }
    }

    /// Refuses a node that the chosen device cannot compute. One that the GPU cannot settles an open choice.
    /// So does one in storage: decoding its chunks takes longer than any kernel.
    pub fn admit(&mut self, node: &Node) -> Result<()> {
        self.is_exact &= node.is_exact();
        self.has_same_bits &= self.is_exact && !computes_on_floats(node);
        self.sorts |= matches!(node.primitive(), Primitive::Routine { .. });
        match &self.choice {
            Choice::Gpu(gpu, _) => return gpu.check(node),
            Choice::Open(gpu) if gpu.check(node).is_err() || node.reads_chunks() => self.choice = Choice::Cpu,
            _ => {}
        }
        Ok(())
    }

    /// Whether the CPU and the GPU would agree on every node so far.
    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    /// Whether the CPU and the GPU would give the same bits for every node so far, whatever the data.
    pub fn has_same_bits(&self) -> bool {
        self.has_same_bits
    }

    /// Whether the request saves or returns more than one value.
    pub fn has_several_results(&self) -> bool {
        self.results > 1
    }

    /// Refuses an output that would fail partway, for want of memory.
    pub fn check_room(&mut self, node: &Node) -> Result<()> {
        if let Choice::Gpu(_, gpu) = &mut self.choice {
            gpu.check_room(node)
        } else {
            self.cpu.check_runs(node)
        }
    }

    /// Hears of all the values that are still to be computed, and settles an open choice.
    pub fn prepare(&mut self, nodes: &[&Node]) -> Result<()> {
        self.results = nodes.len();
        self.choose(nodes, true);
        if self.device() == Device::Cpu { self.cpu.prepare(nodes) } else { Ok(()) }
    }

    /// Settles an open choice by the cost of `nodes`, unless they are a trifle and not the `last`.
    pub fn choose(&mut self, nodes: &[&Node], last: bool) {
        let Choice::Open(gpu) = &self.choice else { return };
        let Some(is_faster) = gpu.is_faster(nodes, self.pool.size()).or(last.then_some(false)) else {
            return;
        };
        let Self { pool, memory, cancel, .. } = self;
        let evaluator =
            is_faster.then(|| gpu.evaluator(memory, cancel, reader(pool, memory, cancel)).ok()).flatten();
        self.choice = evaluator.map_or(Choice::Cpu, |evaluator| Choice::Gpu(gpu.clone(), evaluator));
    }

    /// All of `node`, compact. On the GPU, its buffer may be deferred.
    pub fn whole(&mut self, node: &Node) -> Result<Tensor> {
        self.choose(&[node], false);
        match &mut self.choice {
            Choice::Gpu(_, gpu) => gpu.whole(node),
            _ => self.cpu.whole(node),
        }
    }

    /// At least one and at most `limit` elements of `node`, in C order from `position` on, compact and at hand.
    pub fn run(&mut self, node: &Node, position: usize, limit: usize) -> Result<Tensor> {
        match &mut self.choice {
            Choice::Gpu(_, gpu) => gpu.run(node, &Region::run(node.shape(), position, limit)),
            _ => self.cpu.run(node, position, limit),
        }
    }

    /// A region of `node`, compact and at hand.
    pub fn region(&mut self, node: &Node, region: &Region) -> Result<Tensor> {
        match &mut self.choice {
            Choice::Gpu(_, gpu) => gpu.region(node, region),
            _ => self.cpu.region(node, region),
        }
    }

    /// After a failure in the midst of a reply, moves the rest of it to the CPU if that is allowed.
    pub fn fall_back(&mut self, error: Error) -> Result<()> {
        if self.device() == Device::Cpu || self.cancel.check().is_err() {
            return Err(error);
        }
        // Two halves of an ordering would not fit together if the devices rounded its keys apart.
        if !self.may_fall_back || (self.sorts && !self.is_exact) {
            tracing::warn!("a reply from the GPU was cut short: {:?}", error.message());
            return Err(error);
        }
        self.choice = Choice::Cpu;
        Ok(())
    }

    /// Waits until all values so far are computed.
    pub fn finish(&mut self) -> Result<()> {
        if let Choice::Gpu(_, gpu) = &mut self.choice { gpu.finish() } else { Ok(()) }
    }

    /// The memory that is free for values.
    pub fn room(&self) -> usize {
        if let Choice::Gpu(_, gpu) = &self.choice { gpu.room() } else { self.memory.available() }
    }

    /// The step that the GPU was computing last.
    pub fn step(&self) -> Option<usize> {
        if let Choice::Gpu(_, gpu) = &self.choice { Some(gpu.step()) } else { None }
    }
}

fn computes_on_floats(node: &Node) -> bool {
    matches!(node.primitive(), Primitive::Map(_) | Primitive::Reduce { .. } | Primitive::Scan { .. })
        && node.inputs().iter().any(|input| input.dtype().kind() >= Kind::Float)
}

/// How the GPU comes by what is in storage.
fn reader(pool: &Pool, memory: &Memory, cancel: &Cancel) -> Reader {
    let mut cpu = arrayd_cpu::Evaluator::new(pool, memory, cancel);
    Box::new(move |node, region| cpu.region(node, region))
}
