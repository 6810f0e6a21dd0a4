//! Compiled shaders, kept by their text, which holds their structure and none of their shapes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use arrayd_tensor::{Result, error};
use parking_lot::Mutex;
use pollster::block_on;
use wgpu::{BufferBindingType, ErrorFilter};

use super::Device;
use crate::shader::{Binding, LIBRARY};

/// Beyond this many, the least recently used is dropped.
const MOST_PIPELINES: usize = 1024;

pub(super) struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

#[derive(Default)]
pub(super) struct Pipelines(Mutex<HashMap<String, (Arc<Pipeline>, Instant)>>);

impl Device {
    pub(super) fn pipeline(&self, text: String, bindings: &[Binding]) -> Result<Arc<Pipeline>> {
        if let Some((pipeline, used)) = self.pipelines.0.lock().get_mut(&text) {
            *used = Instant::now();
            return Ok(pipeline.clone());
        }
        let create = || self.catching(ErrorFilter::Validation, || self.create(&self.module(&text), bindings));
        let pipeline = Arc::new(self.catching(ErrorFilter::Internal, create).flatten().map_err(|cause| {
            // Nothing compiles on a lost device, and only a submission tells.
            let failure = error!(Internal, "a shader does not compile: {cause}");
            self.submit(&[], None).err().unwrap_or(failure)
        })?);
        let mut pipelines = self.pipelines.0.lock();
        if pipelines.len() >= MOST_PIPELINES {
            let oldest = pipelines.values().map(|(_, used)| *used).min();
            pipelines.retain(|_, (_, used)| Some(*used) != oldest);
        }
        pipelines.insert(text, (pipeline.clone(), Instant::now()));
        Ok(pipeline)
    }

    #[allow(unsafe_code)]
    fn module(&self, text: &str) -> wgpu::ShaderModule {
        let source = wgpu::ShaderSource::Wgsl(LIBRARY.link(text).into());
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
