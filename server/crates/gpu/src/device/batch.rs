//! One request's work for the queue. It is submitted in batches, and runs one batch ahead of the device.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrayd_tensor::{ByteCount, Cancel, Result, bail};

use super::{Array, Device, PARAMS_BYTES};
use crate::shader::{Binding, Shader};

/// Where a dispatch's parameters may start, on every adapter.
const PARAMS_ALIGNMENT: usize = 256;

/// The most dispatches in one submission.
const DISPATCHES: usize = 64;

pub(crate) struct Batch {
    pub device: Arc<Device>,
    pub(super) cancel: Cancel,
    /// The bytes that wait in wgpu's staging memory for the next submission.
    pub(super) uploaded: usize,
    /// A buffer of this many bytes or more is not held whole.
    pub(super) least_sent: usize,
    recording: Option<Recording>,
    latest: Option<wgpu::SubmissionIndex>,
}

struct Recording {
    pass: wgpu::ComputePass<'static>,
    encoder: wgpu::CommandEncoder,
    params: Vec<u8>,
    dispatches: usize,
    /// Kept from the pool until the work on them is queued, so that no later owner's comes first.
    arrays: Vec<Array>,
}

impl Batch {
    pub fn new(device: &Arc<Device>, cancel: &Cancel) -> Self {
        device.batches.fetch_add(1, Relaxed);
        Self {
            device: device.clone(),
            cancel: cancel.clone(),
            uploaded: 0,
            least_sent: usize::MAX,
            recording: None,
            latest: None,
        }
    }

    /// An array of `len` bytes, for which idle copies of the host's buffers make way.
    pub fn alloc(&mut self, len: usize) -> Result<Array> {
        let limit = self.device.limits.memory;
        loop {
            if let Some(array) = (len <= limit).then(|| self.device.try_alloc(len)).flatten() {
                return Ok(array);
            } else if self.recording.is_some() {
                self.submit()?;
            } else if len > limit || !self.device.evict() {
                break;
            }
        }
        self.device.check()?;
        let (needed, all) = (ByteCount(len), ByteCount(limit));
        if len <= limit && self.device.batches.load(Relaxed) > 1 {
            bail!(Unavailable, "{needed} are needed on the GPU, whose {all} (--gpu-memory) are in use");
        }
        bail!(UnsupportedOnDevice, "{needed} more are needed at once, past the GPU's {all} (--gpu-memory)")
    }

    /// Queues `groups` workgroups of a shader whose `body` defines `run(group, thread)`.
    pub fn dispatch(&mut self, shader: Shader, body: &str, groups: usize) -> Result<()> {
        self.cancel.check()?;
        let (text, params, bindings, [x, y]) = shader.finish(body, groups);
        let limits = self.device.limits;
        if bindings.len() > limits.bindings {
            let most = ByteCount(limits.bindings * limits.bank);
            bail!(
                UnsupportedOnDevice,
                "one kernel would need more than the {most} that the GPU can bind at once"
            );
        }
        let pipeline = self.device.pipeline(text, &bindings)?;
        let is_full = |recording: &Recording| {
            recording.dispatches == DISPATCHES || recording.params.len() + params.len() > PARAMS_BYTES
        };
        if self.recording.as_ref().is_some_and(is_full) {
            self.submit()?;
        }
        let recording = self.recording.get_or_insert_with(|| {
            let mut encoder = self.device.raw.create_command_encoder(&Default::default());
            let pass = encoder.begin_compute_pass(&Default::default()).forget_lifetime();
            Recording { pass, encoder, params: Vec::new(), dispatches: 0, arrays: Vec::new() }
        });

        let own_params = wgpu::BindingResource::Buffer(wgpu::BufferBinding {
            buffer: &self.device.params,
            offset: recording.params.len() as u64,
            size: NonZeroU64::new(params.len() as u64),
        });
        let resources =
            bindings.iter().map(|binding| binding.array.buffers()[binding.bank].as_entire_binding());
        let entry = |(binding, resource)| wgpu::BindGroupEntry { binding, resource };
        let entries: Vec<_> = (0..).zip(resources.chain([own_params])).map(entry).collect();
        let group = wgpu::BindGroupDescriptor { label: None, layout: &pipeline.layout, entries: &entries };
        recording.pass.set_pipeline(&pipeline.raw);
        recording.pass.set_bind_group(0, &self.device.raw.create_bind_group(&group), &[]);
        recording.pass.dispatch_workgroups(x, y, 1);

        recording.dispatches += 1;
        recording.params.extend(params);
        recording.params.resize(recording.params.len().next_multiple_of(PARAMS_ALIGNMENT), 0);
        recording.arrays.extend(bindings.into_iter().map(|Binding { array, .. }| array));
        Ok(())
    }

    /// Submits what there is, and waits for the submission before it. So a long request neither
    /// fills the queue ahead of others, nor leaves much behind when it is cancelled.
    pub fn submit(&mut self) -> Result<()> {
        self.cancel.check()?;
        let submission = match self.recording.take() {
            Some(Recording { pass, encoder, params, arrays: _in_use, .. }) => {
                drop(pass);
                self.device.submit(&params, Some(encoder.finish()))?
            }
            None if self.uploaded > 0 => self.device.submit(&[], None)?,
            None => return Ok(()),
        };
        self.uploaded = 0;
        self.latest.replace(submission).map_or(Ok(()), |earlier| self.device.wait(&earlier, &self.cancel))
    }

    /// Waits for all the work so far.
    pub fn finish(&mut self) -> Result<()> {
        self.submit()?;
        self.latest.take().map_or(Ok(()), |latest| self.device.wait(&latest, &self.cancel))
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.device.batches.fetch_sub(1, Relaxed);
    }
}
