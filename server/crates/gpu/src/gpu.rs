//! The GPU as the engine sees it: one adapter, whose device is opened anew whenever it is lost.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arrayd_graph::{Accelerator, Evaluator, Node, Reader};
use arrayd_tensor::{ByteCount, Cancel, Memory, Result, error};
use parking_lot::Mutex;

use crate::adapter::{self, Limits};
use crate::cost::Rates;
use crate::device::Device;
use crate::evaluator::RequestEvaluator;
use crate::simulation::Simulation;
use crate::support;

/// An adapter, and all that is kept on it.
pub struct Gpu {
    adapter: wgpu::Adapter,
    limits: Limits,
    simulation: Arc<Simulation>,
    device: Mutex<Arc<Device>>,
    /// Never known for a software adapter, which so never competes with the CPU.
    rates: Arc<OnceLock<Rates>>,
}

impl Gpu {
    /// Opens the best adapter, to use up to `memory` bytes of it. `simulate` is for tests.
    pub fn open(memory: Option<usize>, simulate: &str) -> Result<Self> {
        let (adapter, simulation) = (adapter::find()?, Arc::new(Simulation::parse(simulate)?));
        let limits = Limits::of(&adapter, memory, &simulation);
        let (device, rates) = (Device::open(&adapter, limits, &simulation)?, Arc::new(OnceLock::new()));
        if simulation.hardware {
            rates.get_or_init(|| Rates::FAST_CARD);
        } else if !limits.software {
            let (device, rates) = (device.clone(), rates.clone());
            std::thread::spawn(move || match Rates::measure(&device) {
                Ok(measured) => tracing::info!("the GPU {}", rates.get_or_init(|| measured)),
                Err(error) => {
                    tracing::warn!("`auto` will not use the GPU, which could not be timed: {error}")
                }
            });
        }
        Ok(Self { adapter, limits, simulation, device: Mutex::new(device), rates })
    }

    /// The device, or a new one if it was lost.
    fn device(&self) -> Result<Arc<Device>> {
        let mut device = self.device.lock();
        if device.is_lost() {
            device.forget_residents();
            *device = Device::open(&self.adapter, self.limits, &self.simulation)
                .map_err(|cause| error!(Unavailable, "the GPU was lost: {cause}"))?;
        }
        Ok(device.clone())
    }
}

impl Accelerator for Gpu {
    fn check(&self, node: &Node) -> Result<()> {
        support::check(node, self.limits.has_float64)
    }

    fn competes(&self) -> bool {
        self.rates.get().is_some()
    }

    fn is_faster(&self, nodes: &[&Node], threads: usize) -> Option<bool> {
        let device = self.device.lock().clone();
        self.rates.get().map_or(Some(false), |rates| rates.win(&device, nodes, threads))
    }

    fn evaluator(&self, memory: &Memory, cancel: &Cancel, reader: Reader) -> Result<Box<dyn Evaluator>> {
        Ok(Box::new(RequestEvaluator::new(&self.device()?, memory, cancel, reader)))
    }

    fn trim(&self, idle: Duration) {
        let device = self.device.lock().clone();
        device.trim(idle);
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (info, kind) =
            (self.adapter.get_info(), if self.limits.software { "software" } else { "hardware" });
        write!(f, "{} ({:?}, {kind}), {} of memory", info.name, info.backend, ByteCount(self.limits.memory))
    }
}
