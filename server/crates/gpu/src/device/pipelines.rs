//! Compiled shaders, kept by their text, which holds their structure and none of their shapes.
//! They count against the device's memory, and the least recently used are dropped.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use arrayd_tensor::{Result, error};
use parking_lot::Mutex;
use pollster::block_on;
use wgpu::{BufferBindingType, ErrorFilter};

use super::Device;
use crate::shader::{Binding, LIBRARY, inlined_len};

/// No API tells what a pipeline takes, so it is estimated: this much for each, and this much for each
/// character of its inlined text. lavapipe was measured at 40 to 100 bytes a character, or 3 to 30 MiB a kernel.
const BYTES_EACH: usize = 512 << 10;
const BYTES_PER_CHARACTER: usize = 80;

/// A card's driver is taken to keep only the machine code, at this share of the estimate.
const CARD_SHARE: usize = 8;

/// This much is kept beside the limit, so that a full device does not compile for every request.
const UNCHARGED: usize = 16 << 20;

/// Pipelines take at most half of the limit, and no more than this.
const MOST_BYTES: usize = 1 << 30;

pub(super) struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

struct Entry {
    pipeline: Arc<Pipeline>,
    bytes: usize,
    used: Instant,
}

impl Entry {
    /// Whether no request holds it. Dropping one that is held would free nothing.
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.pipeline) == 1
    }
}

#[derive(Default)]
pub(super) struct Pipelines(Mutex<HashMap<String, Entry>>);

impl Pipelines {
    /// The bytes that count against the device's limit.
    pub fn charged(&self) -> usize {
        let cache = self.0.lock();
        let idle = cache.values().filter(|entry| entry.is_idle());
        idle.map(|entry| entry.bytes).fold(0, usize::saturating_add).saturating_sub(UNCHARGED)
    }

    /// Drops the least recently used idle one. Returns false if none is charged.
    pub fn shrink(&self) -> bool {
        if self.charged() == 0 {
            return false;
        }
        let mut cache = self.0.lock();
        let oldest = cache.values().filter(|entry| entry.is_idle()).map(|entry| entry.used).min();
        cache.retain(|_, entry| Some(entry.used) != oldest);
        true
    }
}

impl Device {
    pub(super) fn pipeline(&self, text: String, bindings: &[Binding]) -> Result<Arc<Pipeline>> {
        if let Some(entry) = self.pipelines.0.lock().get_mut(&text) {
            entry.used = Instant::now();
            return Ok(entry.pipeline.clone());
        }
        self.make_room_for_pipelines();
        let linked = LIBRARY.link(&text);
        let estimate = inlined_len(&linked).saturating_mul(BYTES_PER_CHARACTER).saturating_add(BYTES_EACH);
        let bytes = if self.limits.software { estimate } else { estimate / CARD_SHARE };
        let create =
            || self.catching(ErrorFilter::Validation, || self.create(&self.module(linked), bindings));
        let pipeline = Arc::new(self.catching(ErrorFilter::Internal, create).flatten().map_err(|cause| {
            // Nothing compiles on a lost device, and only a submission tells.
            let failure = error!(Internal, "a shader does not compile: {cause}");
            self.flush().err().unwrap_or(failure)
        })?);
        let entry = Entry { pipeline: pipeline.clone(), bytes, used: Instant::now() };
        self.pipelines.0.lock().insert(text, entry);
        release_driver_heap();
        Ok(pipeline)
    }

    /// Brings the pipelines that requests have let go of within the limits. To make room for them,
    /// idle buffers go first, then copies of the host's buffers, and then older pipelines.
    fn make_room_for_pipelines(&self) {
        let most = (self.limits.memory / 2).min(MOST_BYTES);
        while self.pipelines.charged() > most && self.pipelines.shrink() {}
        while !self.free_until_within_limit() && (self.evict() || self.pipelines.shrink()) {}
    }

    #[allow(unsafe_code)]
    fn module(&self, linked: String) -> wgpu::ShaderModule {
        let source = wgpu::ShaderSource::Wgsl(linked.into());
        // A guard on each loop would keep drivers from unrolling any.
        let checks =
            wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
        // SAFETY: no client's text reaches a shader, and each loop in ours ends whatever the data.
        let module = unsafe {
            self.raw
                .create_shader_module_trusted(wgpu::ShaderModuleDescriptor { label: None, source }, checks)
        };
        for message in block_on(module.get_compilation_info()).messages {
            tracing::error!("{}", message.message);
        }
        module
    }

    fn create(&self, module: &wgpu::ShaderModule, bindings: &[Binding]) -> Pipeline {
        let arrays =
            bindings.iter().map(|binding| BufferBindingType::Storage { read_only: !binding.writable });
        let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let entries: Vec<_> = (0..).zip(arrays.chain([BufferBindingType::Uniform])).map(entry).collect();
        let layout = self
            .raw
            .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
        let layouts =
            wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&layout)], ..Default::default() };
        let raw = self.raw.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&self.raw.create_pipeline_layout(&layouts)),
            module,
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        });
        Pipeline { raw, layout }
    }
}

/// Gives back what compilers and dropped pipelines have freed. Drivers allocate from the C library, and
/// glibc keeps a heap for each thread, so every thread that compiles would keep its own peak.
fn release_driver_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: it takes no pointer, and locks each heap that it trims.
    unsafe {
        libc::malloc_trim(0);
    }
}
