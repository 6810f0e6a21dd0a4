//! What all requests share.

use std::sync::Arc;

use arrayd_cpu::Pool;
use arrayd_executor::Usage;
use arrayd_memory::Memory;
use arrayd_request::{Device, Request};
use arrayd_schedule::Accelerator;
use arrayd_store::Store;
use arrayd_tensor::Result;

use crate::admission::Admission;
use crate::config::Config;
use crate::published::Programs;
use crate::write_behind::WriteBehind;

pub(crate) struct Shared {
    pub config: Config,
    pub pool: Pool,
    pub memory: Memory,
    pub store: Store,
    pub gpu: Result<Arc<dyn Accelerator>>,
    pub write_behind: WriteBehind,
    pub admission: Admission,
    pub usage: Arc<Usage>,
    pub programs: Programs,
}

impl Shared {
    /// The device that a request asks for, or else the server's.
    pub fn device_of(&self, request: &Request) -> Device {
        if request.device == Device::Auto { self.config.device } else { request.device }
    }
}
