//! Records one request's GPU work, and submits it in batches. At most one batch is queued behind the one that
//! the device is running.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use arrayd_tensor::{ByteCount, Cancel, Result, bail, poison};

use super::memory::Shortage;
use super::pipeline_cache::Pipeline;
use super::{Array, Device, PARAMS_BYTES, Submission};
use crate::shader::{Binding, Shader};

/// Where a dispatch's parameters may start, on every adapter.
const PARAMS_ALIGNMENT: usize = 256;

/// The most dispatches in one submission.
const DISPATCHES: usize = 64;

/// A request holds on to this many of the pipelines that it used last, so that it need not compile them
/// again for each tile, however short of memory it is.
const HELD_PIPELINES: usize = 8;

pub(crate) struct Batch {
    pub device: Arc<Device>,
    pub(super) cancel: Cancel,
    /// The bytes that wait in wgpu's staging memory for the next submission.
    pub(super) uploaded: usize,
    /// A host buffer of this many bytes or more is not copied to the device whole. Each tile uploads its
    /// part.
    pub(super) least_uploaded_by_tile: usize,
    recording: Option<Recording>,
    latest: Option<Submission>,
    /// The most recently used comes first.
    pipelines: VecDeque<Arc<Pipeline>>,
}

struct Recording {
    pass: wgpu::ComputePass<'static>,
    encoder: wgpu::CommandEncoder,
    params: Vec<u8>,
    dispatches: usize,
    /// The arrays that the recorded work uses. Holding them until it is submitted stops the pool from giving
    /// their buffers to another request, whose work could be queued first.
    arrays: Vec<Array>,
}

impl Batch {
    pub fn new(device: &Arc<Device>, cancel: &Cancel) -> Self {
        Self {
            device: device.clone(),
            cancel: cancel.clone(),
            uploaded: 0,
            least_uploaded_by_tile: usize::MAX,
            recording: None,
            latest: None,
            pipelines: VecDeque::new(),
        }
    }

    /// Allocates an array of `len` bytes. If memory is short, this evicts idle device copies of host buffers,
    /// and then idle pipelines.
    pub fn alloc(&mut self, len: usize) -> Result<Array> {
        let (limit, mut has_waited) = (self.device.limits.memory, false);
        let shortage = loop {
            let shortage = match if len <= limit { self.device.try_alloc(len) } else { Err(Shortage::Limit) }
            {
                Ok(array) if poison::is_on() => return self.device.poison(&array).map(|()| array),
                Ok(array) => return Ok(array),
                Err(shortage) => shortage,
            };
            if self.recording.is_some() {
                self.submit()?;
            } else if shortage == Shortage::Driver && !has_waited {
                // The driver gets a freed buffer back only once the work on it is done.
                self.device.trim(Duration::ZERO);
                self.device.wait(&self.device.flush()?, &self.cancel)?;
                has_waited = true;
            } else if len <= limit && (self.device.evict() || self.device.pipelines.shrink()) {
                has_waited = false;
            } else {
                break shortage;
            }
        };
        self.device.check()?;
        let (needed, all) = (ByteCount(len), ByteCount(limit));
        if shortage == Shortage::Driver {
            bail!(Unavailable, "the GPU's driver refused {needed}; other programs may hold its memory");
        } else if len <= limit && Arc::strong_count(&self.device.busy) > 2 {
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
        self.pipelines.retain(|held| !Arc::ptr_eq(held, &pipeline));
        self.pipelines.push_front(pipeline.clone());
        self.pipelines.truncate(HELD_PIPELINES);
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
        if !self.device.simulation.skips_kernels {
            recording.pass.dispatch_workgroups(x, y, 1);
        }

        recording.dispatches += 1;
        recording.params.extend(params);
        recording.params.resize(recording.params.len().next_multiple_of(PARAMS_ALIGNMENT), 0);
        recording.arrays.extend(bindings.into_iter().map(|Binding { array, .. }| array));
        Ok(())
    }

    /// Submits the recorded work, and waits for the previous submission. So a long request neither fills the
    /// queue ahead of others, nor leaves much work behind when it is cancelled.
    pub fn submit(&mut self) -> Result<()> {
        self.cancel.check()?;
        let submission = match self.recording.take() {
            Some(Recording { pass, encoder, params, arrays: _in_use, .. }) => {
                self.device.progress.end_pass(pass);
                self.device.submit(&params, encoder)?
            }
            None if self.uploaded > 0 => self.device.flush()?,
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
