//! Chooses the device of one request, and computes there what its lowering asks for.
//!
//! Lowering may need values before the whole program is known. Under `auto`, the first computation that is large
//! enough to matter decides for all that follow.

use std::sync::Arc;

use arrayd_executor::Executor;
use arrayd_graph::{Handles, Host, Node, Primitive, Region, Value};
use arrayd_memory::Memory;
use arrayd_request::Device;
use arrayd_schedule::{Accelerator, by_products};
use arrayd_tensor::{Cancel, Error, Kind, Result, Tensor};

use crate::attempt::{Allowance, Attempt};

/// The bytes of graph that a request may have on one of tokio's workers.
const INLINE_GRAPH: usize = 384 << 10;

pub(crate) struct Placement {
    pub executor: Executor,
    /// The GPU, while the request runs on it or may still come to.
    gpu: Option<Arc<dyn Accelerator>>,
    memory: Memory,
    cancel: Cancel,
    threads: usize,
    allowance: Arc<Allowance>,
    /// Whether the CPU may take over from the GPU.
    may_fall_back: bool,
    /// Whether the two devices would agree on every node so far, and whether one of those is a sort.
    is_exact: bool,
    sorts: bool,
    /// Whether they would agree even on what NumPy leaves open, such as the bits of a NaN, the sign of
    /// the lesser of two zeros, or a float that is cast to an integer which cannot hold it.
    pub has_same_bits: bool,
    /// Whether every device would lower the program alike, since all that it looked at was exact.
    pub is_repeatable: bool,
}

impl Placement {
    pub fn new(
        Attempt { shared, memory, cancel, allowance, .. }: Attempt<'_>,
        device: Device,
    ) -> Result<Self> {
        let gpu = match (device, &shared.gpu) {
            (Device::Gpu, Ok(gpu)) => Some(gpu.clone()),
            (Device::Gpu, Err(why)) => return Err(why.clone().about("there is no GPU")),
            (Device::Auto, Ok(gpu)) => gpu.competes().then(|| gpu.clone()),
            (Device::Auto | Device::Cpu, _) => None,
        };
        let mut executor =
            Executor::new(&shared.pool, memory, cancel, allowance.clone(), shared.usage.clone());
        if let Some(gpu) = gpu.as_ref().filter(|_| device == Device::Gpu) {
            executor.move_to_gpu(gpu.queue(memory, cancel)?);
        }
        Ok(Self {
            executor,
            gpu,
            memory: memory.clone(),
            cancel: cancel.clone(),
            threads: shared.pool.size(),
            allowance: allowance.clone(),
            may_fall_back: device == Device::Auto,
            is_exact: true,
            sorts: false,
            has_same_bits: true,
            is_repeatable: true,
        })
    }

    /// Where the request runs, as far as that is decided.
    pub fn device(&self) -> Device {
        if self.executor.gpu().is_some() { Device::Gpu } else { Device::Cpu }
    }

    /// If the device is still open, chooses it by the cost of `values`. Too little work leaves it open, unless they
    /// are the `last`.
    pub fn choose(&mut self, values: &[&Value], last: bool) -> Result<()> {
        let Some(gpu) = self.gpu.as_ref().filter(|_| self.executor.gpu().is_none()) else { return Ok(()) };
        // What is dense in memory already is only sent, wherever the request runs.
        let computed =
            values.iter().filter(|x| x.resident().is_none_or(|tensor| !tensor.layout().is_dense()));
        let roots: Vec<_> = computed.map(|&x| (x, Region::whole(x.shape()))).collect();
        let bytes = roots.iter().map(|(x, _)| x.bytes()).fold(0, usize::saturating_add);
        let (plan, _) = self.executor.planner().plan_all(&roots, |_| false)?;
        let Some(is_faster) =
            gpu.is_faster(&plan, self.executor.buffers(), bytes, self.threads).or(last.then_some(false))
        else {
            return Ok(());
        };
        match is_faster.then(|| gpu.queue(&self.memory, &self.cancel).ok()).flatten() {
            Some(queue) => self.executor.move_to_gpu(queue),
            None => self.gpu = None,
        }
        Ok(())
    }

    /// After a failure in the middle of a reply, moves the request to the CPU if that is allowed.
    pub fn fall_back(&mut self, error: Error) -> Result<()> {
        if self.device() == Device::Cpu || self.cancel.check().is_err() {
            return Err(error);
        }
        // Two halves of an ordering would not fit together if the devices rounded its keys apart. Nor would a
        // mask and the count of it that a look has made.
        if !self.may_fall_back || !self.is_repeatable || (self.sorts && !self.is_exact) {
            tracing::warn!("a reply from the GPU was cut short: {:?}", error.message());
            return Err(error);
        }
        self.gpu = None;
        self.executor.move_to_cpu();
        Ok(())
    }
}

impl Host for Placement {
    fn evaluate(&mut self, value: &Value, handles: &mut Handles) -> Result<Tensor> {
        self.is_repeatable &= self.is_exact;
        self.choose(&[value], false)?;
        self.executor.look(value, handles)
    }

    fn evaluate_on_cpu(&mut self, value: &Value) -> Result<Tensor> {
        self.executor.evaluate_on_cpu(value)
    }

    fn forget(&mut self, value: &Value) {
        self.executor.forget(value);
    }

    /// A loop decides an open choice for the CPU.
    fn begin_loop(&mut self) -> Result<bool> {
        self.allowance.block_if(true)?;
        let is_on_cpu = self.device() == Device::Cpu;
        self.gpu.take_if(|_| is_on_cpu);
        Ok(is_on_cpu)
    }

    fn holds(&self, value: &Value) -> bool {
        let mut aliases = std::iter::successors(Some(value), |x| x.is_alias().then(|| &x.inputs()[0]));
        aliases.any(|x| self.executor.buffers().whole(x).is_some())
    }

    /// A node that the GPU cannot compute decides an open choice for the CPU. So does one in storage, since decoding
    /// its chunks takes longer than any kernel.
    fn admit(&mut self, node: &Node) -> Result<()> {
        self.is_exact &= node.is_exact();
        self.has_same_bits &= self.is_exact && !computes_on_floats(node);
        self.sorts |= matches!(node.primitive(), Primitive::Routine { .. });
        if let (Some(gpu), Device::Gpu) = (&self.gpu, self.device()) {
            return gpu.check(node);
        }
        self.gpu.take_if(|gpu| gpu.check(node).is_err() || node.reads_chunks());
        Ok(())
    }

    fn room(&self) -> usize {
        self.executor.room()
    }

    fn grow(&mut self, bytes: usize) -> Result<()> {
        self.allowance.block_if(bytes > INLINE_GRAPH)
    }

    fn by_products(&mut self, results: &[Value], candidates: &[Value]) -> Result<Vec<bool>> {
        by_products(self.executor.planner(), results, candidates)
    }
}

fn computes_on_floats(node: &Node) -> bool {
    matches!(node.primitive(), Primitive::Map(_) | Primitive::Reduce { .. } | Primitive::Scan { .. })
        && node.inputs().iter().any(|input| input.dtype().kind() >= Kind::Float)
}
