//! Compiles a shader into a pipeline, unless that is cached, and estimates the memory that it takes.

use std::sync::Arc;
use std::time::Instant;

use arrayd_tensor::{Result, error};
use pollster::block_on;
use wgpu::{BufferBindingType, ErrorFilter};

use super::Device;
use super::pipeline_cache::{Entry, Pipeline};
use crate::shader::{Binding, LIBRARY, inlined_len};

/// No API tells what a pipeline takes, so it is estimated: this much for each, and this much for each
/// character of its inlined text. lavapipe was measured at 40 to 100 bytes a character, or 3 to 30 MiB a kernel.
const BYTES_EACH: usize = 512 << 10;
const BYTES_PER_CHARACTER: usize = 80;

/// A hardware driver is assumed to store only the machine code, so the estimate is divided by this.
const CARD_SHARE: usize = 8;

/// Pipelines take at most half of the limit, and no more than this.
const MOST_BYTES: usize = 1 << 30;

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
            // Compiling also fails on a lost device, which only a submission reveals. If that is the cause,
            // report the loss.
            let failure = error!(Internal, "a shader does not compile: {cause}");
            self.flush().err().unwrap_or(failure)
        })?);
        let entry = Entry { pipeline: pipeline.clone(), bytes, used: Instant::now() };
        self.pipelines.0.lock().insert(text, entry);
        release_driver_heap();
        Ok(pipeline)
    }

    /// Brings the idle pipelines within their limit, and the device within its own. For the latter it frees
    /// idle buffers first, then device copies of host buffers, and then the oldest pipelines.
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
