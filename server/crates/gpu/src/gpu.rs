//! The GPU as the engine sees it: one adapter, whose device is opened anew whenever it is lost.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arrayd_graph::Node;
use arrayd_memory::Memory;
use arrayd_schedule::cost::Rates;
use arrayd_schedule::{Accelerator, Buffers, Plan, Queue};
use arrayd_tensor::{ByteCount, Cancel, Result, error};
use parking_lot::Mutex;

use crate::adapter::{self, Limits, SHARED_MEMORY};
use crate::device::Device;
use crate::probe::probe;
use crate::queue::RequestQueue;
use crate::simulation::Simulation;
use crate::{rates, support};

/// An adapter, and all that is kept on it.
pub struct Gpu {
    description: String,
    /// The value of `--gpu-memory`.
    memory: Option<usize>,
    simulation: Arc<Simulation>,
    /// A software adapter is not loaded, and has no device, until a request asks for the GPU.
    adapter: OnceLock<(wgpu::Adapter, Limits)>,
    device: Mutex<Option<Arc<Device>>>,
    /// Never known for a software adapter, which so never competes with the CPU.
    rates: Arc<OnceLock<Rates>>,
}

impl Gpu {
    /// Finds the best adapter, to use up to `memory` bytes of it, and opens it unless it is software.
    /// The program must call [`answer_probe`](crate::answer_probe). `simulate` is for tests.
    pub fn open(memory: Option<usize>, simulate: &str) -> Result<Self> {
        let simulation = Arc::new(Simulation::parse(simulate)?);
        let found = probe()?;
        let is_software = found.is_software();
        if let Some(complaints) = found.complaints.filter(|_| is_software) {
            tracing::warn!("only a software adapter was found; the loader or a driver said: {complaints}");
        }
        let (adapter, device, rates) = Default::default();
        let gpu = Self { description: found.description, memory, simulation, adapter, device, rates };
        if gpu.simulation.hardware {
            gpu.device()?;
            gpu.rates.get_or_init(|| rates::FAST_CARD);
        } else if !is_software {
            let (device, known) = (gpu.device()?, gpu.rates.clone());
            std::thread::spawn(move || match rates::measure(&device) {
                Ok(measured) => tracing::info!("the GPU {}", rates::describe(known.get_or_init(|| measured))),
                Err(error) => {
                    tracing::warn!("`auto` will not use the GPU, which could not be timed: {error}")
                }
            });
        }
        Ok(gpu)
    }

    fn adapter(&self) -> Result<&(wgpu::Adapter, Limits)> {
        if let Some(loaded) = self.adapter.get() {
            return Ok(loaded);
        }
        let adapter = adapter::find()?;
        let limits = Limits::of(&adapter, self.memory, &self.simulation);
        Ok(self.adapter.get_or_init(|| (adapter, limits)))
    }

    /// The device, which is opened if there is none yet or it was lost.
    fn device(&self) -> Result<Arc<Device>> {
        let mut device = self.device.lock();
        let open =
            || self.adapter().and_then(|(adapter, limits)| Device::open(adapter, *limits, &self.simulation));
        let opened = match &*device {
            None => open()?,
            Some(lost) if lost.is_lost() => {
                lost.forget_residents();
                open().map_err(|cause| error!(Unavailable, "the GPU was lost: {cause}"))?
            }
            Some(working) => return Ok(working.clone()),
        };
        Ok(device.insert(opened).clone())
    }
}

impl Accelerator for Gpu {
    fn check(&self, node: &Node) -> Result<()> {
        support::check(node, self.adapter()?.1.has_float64)
    }

    fn competes(&self) -> bool {
        self.rates.get().is_some()
    }

    fn is_faster(
        &self,
        plan: &Plan,
        buffers: &Buffers<'_>,
        result_bytes: usize,
        threads: usize,
    ) -> Option<bool> {
        let device = self.device.lock().clone();
        let Some((known, device)) = self.rates.get().zip(device) else { return Some(false) };
        known.beat_cpu(plan, rates::transfers(&device, plan, buffers, result_bytes), threads)
    }

    fn queue(&self, memory: &Memory, cancel: &Cancel) -> Result<Box<dyn Queue>> {
        Ok(Box::new(RequestQueue::new(&self.device()?, memory, cancel)))
    }

    fn trim(&self, idle: Duration) {
        let device = self.device.lock().clone();
        device.iter().for_each(|device| device.trim(idle));
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let memory = self.adapter.get().map(|(_, limits)| limits.memory).or(self.memory);
        write!(f, "{}, {} of memory", self.description, ByteCount(memory.unwrap_or(SHARED_MEMORY)))
    }
}
