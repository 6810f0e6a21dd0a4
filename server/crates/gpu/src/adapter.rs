//! Finds the best adapter, and works out the limits within which it is used.

use arrayd_tensor::{Result, bail};
use pollster::block_on;
use wgpu::{Adapter, DeviceType, Features};

use crate::simulation::Simulation;

/// The workgroup memory that the kernels need.
const WORKGROUP_BYTES: u32 = 32 << 10;

/// What `float64` takes: only a 64-bit integer can reach its bits.
pub(crate) const FLOAT64: Features = Features::SHADER_F64.union(Features::SHADER_INT64);

/// The default memory of an adapter that shares the host's, or does not say what it has.
pub(crate) const SHARED_MEMORY: usize = 2 << 30;

/// What the adapter can do, in the backend's terms.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// The bytes that all arrays together may take.
    pub memory: usize,
    /// The most bytes in one binding.
    pub binding: usize,
    /// The bytes in each bank of a longer array: a power of two.
    pub bank: usize,
    /// The most bindings of arrays in one shader.
    pub bindings: usize,
    /// Whether shaders have `float64`.
    pub has_float64: bool,
    /// Whether the adapter is a program on the CPU.
    pub software: bool,
}

impl Limits {
    pub fn of(adapter: &Adapter, memory: Option<usize>, simulation: &Simulation) -> Self {
        let (limits, kind) = (adapter.limits(), adapter.get_info().device_type);
        let binding =
            limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 31) as usize;
        let binding = binding.min(simulation.binding.unwrap_or(usize::MAX)) / 256 * 256;
        let own = own_memory(adapter).filter(|_| kind == DeviceType::DiscreteGpu);
        Self {
            memory: memory.or(own.map(|bytes| bytes / 10 * 7)).unwrap_or(SHARED_MEMORY),
            binding,
            bank: 1 << binding.ilog2(),
            // On Metal the parameters and the arrays' lengths take two of the same slots.
            bindings: (limits.max_storage_buffers_per_shader_stage.min(66) as usize - 2).max(8),
            has_float64: adapter.features().contains(FLOAT64) && !simulation.lacks_float64,
            software: kind == DeviceType::Cpu,
        }
    }
}

/// A card of its own before an integrated one, and software last.
pub(crate) fn find() -> Result<Adapter> {
    let options = wgpu::InstanceDescriptor {
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    };
    let order =
        [DeviceType::DiscreteGpu, DeviceType::IntegratedGpu, DeviceType::VirtualGpu, DeviceType::Other];
    let suits = |adapter: &Adapter| {
        let limits = adapter.limits();
        wgpu::Limits::downlevel_defaults().check_limits(&limits)
            && limits.max_storage_buffers_per_shader_stage >= 8
            && limits.max_compute_workgroup_storage_size >= WORKGROUP_BYTES
    };
    let adapters = block_on(wgpu::Instance::new(options).enumerate_adapters(wgpu::Backends::PRIMARY));
    let rank =
        |adapter: &&Adapter| order.iter().take_while(|&&kind| kind != adapter.get_info().device_type).count();
    if let Some(best) = adapters.iter().filter(|adapter| suits(adapter)).min_by_key(rank) {
        return Ok(best.clone());
    }
    let names: Vec<_> = adapters.iter().map(|adapter| adapter.get_info().name).collect();
    if !names.is_empty() {
        bail!(
            UnsupportedOnDevice,
            "the limits of {} are too low: arrayd needs 8 storage buffers and 32 KiB of workgroup memory",
            names.join(" and ")
        );
    }
    let cause = vulkan_failure().map_or_else(String::new, |cause| format!(": {cause}"));
    bail!(UnsupportedOnDevice, "no Vulkan or Metal adapter was found{cause}")
}

/// The adapter's name, backend and kind, as the log gives them.
pub(crate) fn describe(adapter: &Adapter) -> String {
    let info = adapter.get_info();
    let kind = if info.device_type == DeviceType::Cpu { "software" } else { "hardware" };
    format!("{} ({:?}, {kind})", info.name, info.backend)
}

/// Why Vulkan does not start, if it does not. wgpu only leaves such a backend out.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn vulkan_failure() -> Option<String> {
    use std::error::Error;

    use wgpu::hal::Instance;

    let options = wgpu::hal::InstanceDescriptor {
        name: "arrayd",
        flags: wgpu::InstanceFlags::empty(),
        memory_budget_thresholds: Default::default(),
        backend_options: Default::default(),
        telemetry: None,
        display: None,
    };
    // SAFETY: this loads the system's Vulkan library as wgpu has just done, and makes nothing from the instance.
    let failure = unsafe { wgpu::hal::vulkan::Instance::init(&options) }.err()?;
    let causes = std::iter::successors(Some(&failure as &dyn Error), |&cause| cause.source());
    Some(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
}

#[cfg(not(target_os = "linux"))]
fn vulkan_failure() -> Option<String> {
    None
}

/// The size of the largest heap on the card, which wgpu does not tell.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn own_memory(adapter: &Adapter) -> Option<usize> {
    const DEVICE_LOCAL: u32 = 1;
    // SAFETY: the handles are only read, and `adapter` keeps them alive.
    let memory = unsafe {
        let vulkan = adapter.as_hal::<wgpu::hal::api::Vulkan>()?;
        vulkan
            .shared_instance()
            .raw_instance()
            .get_physical_device_memory_properties(vulkan.raw_physical_device())
    };
    let heaps = memory.memory_heaps_as_slice().iter().filter(|heap| heap.flags.as_raw() & DEVICE_LOCAL != 0);
    heaps.map(|heap| heap.size as usize).max()
}

#[cfg(not(target_os = "linux"))]
fn own_memory(_: &Adapter) -> Option<usize> {
    None
}
