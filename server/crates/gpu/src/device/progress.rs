//! Detects work that the driver has dropped without reporting an error.
//!
//! A driver may drop a submission, as Metal does when its watchdog fires, and wgpu then reports success.
//! Buffers are pooled, so a read-back would give the bytes of an earlier request.
//!
//! So submissions are numbered. The last upload of each writes its number `n` to the device, and its last
//! kernel sets `completed` to `n` if that was `n - 1`. Once any upload or kernel has been dropped,
//! `completed` never advances again. Each read-back fetches `completed` after its data, and checks it.

use wgpu::{BufferUsages, CommandEncoder, ComputePass};

const SHADER: &str = "
    struct Progress { submitted: u32, completed: u32 }
    @group(0) @binding(0) var<storage, read_write> progress: Progress;

    @compute @workgroup_size(1)
    fn main() {
        if progress.completed + 1u == progress.submitted {
            progress.completed = progress.submitted;
        }
    }";

/// The bytes of a submission's number.
pub(super) const NUMBER_BYTES: usize = size_of::<u32>();

pub(super) struct Progress {
    buffer: wgpu::Buffer,
    pipeline: wgpu::ComputePipeline,
    bindings: wgpu::BindGroup,
}

impl Progress {
    pub fn new(device: &wgpu::Device) -> Self {
        let buffer = device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: 2 * NUMBER_BYTES as u64,
            usage: BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        let source = wgpu::ShaderSource::Wgsl(SHADER.into());
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let bindings = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &[wgpu::BindGroupEntry { binding: 0, resource: buffer.as_entire_binding() }],
        });
        Self { buffer, pipeline, bindings }
    }

    /// Uploads the number of the submission that is about to be made. The first is 1.
    pub fn announce(&self, queue: &wgpu::Queue, number: u32) {
        queue.write_buffer(&self.buffer, 0, &number.to_le_bytes());
    }

    /// Ends a submission's one compute pass, with the kernel that marks the submission as completed.
    pub fn end_pass(&self, mut pass: ComputePass<'_>) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.bindings, &[]);
        pass.dispatch_workgroups(1, 1, 1);
    }

    /// Copies the number of the last completed submission to `offset` in `staging`.
    pub fn copy_to(&self, encoder: &mut CommandEncoder, staging: &wgpu::Buffer, offset: usize) {
        let len = NUMBER_BYTES as u64;
        encoder.copy_buffer_to_buffer(&self.buffer, len, staging, offset as u64, len);
    }
}
