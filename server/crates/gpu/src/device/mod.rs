//! An open GPU device: its queue, its memory, and the detection of its loss.

pub(crate) mod array;
mod batch;
mod memory;
mod pipeline_cache;
mod pipelines;
mod progress;
mod residents;
mod transfer;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use arrayd_tensor::{Cancel, Error, Result, WeakBuffer, error};
use parking_lot::{Mutex, RwLock};
use pollster::block_on;
use wgpu::{BufferUsages, ErrorFilter, PollType, SubmissionIndex};

pub(crate) use array::{Array, Strided};
pub(crate) use batch::Batch;

use crate::adapter::{FLOAT64, Limits};
use crate::simulation::{Fault, Simulation};

/// The parameters of all the dispatches in one submission fit in this many bytes.
const PARAMS_BYTES: usize = 64 << 10;

/// How long a wait blocks before it checks for cancellation.
const POLL_PERIOD: Duration = Duration::from_millis(50);

/// Work that has been queued.
struct Submission {
    index: SubmissionIndex,
    number: u32,
}

pub(crate) struct Device {
    pub limits: Limits,
    raw: wgpu::Device,
    queue: wgpu::Queue,
    /// The uniform buffer for the parameters of dispatches. Every submission rewrites it, which is safe
    /// because the queue runs submissions in order.
    params: wgpu::Buffer,
    /// The number of the last submission. A submission holds the write lock from writing `params` until it is
    /// queued. Uploads hold the read lock, so that none slips in after a submission's number is written.
    submitted: RwLock<u32>,
    progress: progress::Progress,
    lost: Arc<AtomicBool>,
    pool: Arc<array::Pool>,
    pipelines: pipeline_cache::Pipelines,
    /// Idle buffers for reading back.
    staging: Mutex<Vec<wgpu::Buffer>>,
    /// The host's buffers that have a copy here.
    residents: Mutex<Vec<WeakBuffer>>,
    /// Each request holds a clone while it computes, so the count tells whether any other request might free
    /// some memory.
    busy: Arc<()>,
    simulation: Arc<Simulation>,
}

impl Device {
    pub fn open(adapter: &wgpu::Adapter, limits: Limits, simulation: &Arc<Simulation>) -> Result<Arc<Self>> {
        let options = wgpu::DeviceDescriptor {
            required_features: if limits.has_float64 { FLOAT64 } else { wgpu::Features::empty() },
            required_limits: adapter.limits(),
            ..Default::default()
        };
        let (raw, queue) = block_on(adapter.request_device(&options))
            .map_err(|cause| error!(UnsupportedOnDevice, "the adapter cannot be opened: {cause}"))?;
        let lost = Arc::new(AtomicBool::new(false));
        let (on_loss, on_error) = (lost.clone(), lost.clone());
        raw.set_device_lost_callback(move |reason, message| lose(&on_loss, &format!("{reason:?} {message}")));
        // After an error that nobody expected, some work was not done, so no result can be trusted.
        raw.on_uncaptured_error(Arc::new(move |error| lose(&on_error, &error.to_string())));
        let params = raw.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: PARAMS_BYTES as u64,
            usage: BufferUsages::UNIFORM | BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        let progress = progress::Progress::new(&raw);
        let (submitted, pool, pipelines, staging, residents, busy) = Default::default();
        let simulation = simulation.clone();
        Ok(Arc::new(Self {
            limits,
            raw,
            queue,
            params,
            submitted,
            progress,
            lost,
            pool,
            pipelines,
            staging,
            residents,
            busy,
            simulation,
        }))
    }

    /// Counts a request as computing, until the result is dropped.
    pub fn busy(&self) -> Arc<()> {
        self.busy.clone()
    }

    pub fn is_lost(&self) -> bool {
        self.lost.load(SeqCst)
    }

    fn check(&self) -> Result<()> {
        if self.is_lost() { Err(lost()) } else { Ok(()) }
    }

    /// An encoder for a submission that has no kernels of its own.
    fn encoder_without_kernels(&self) -> wgpu::CommandEncoder {
        let mut encoder = self.raw.create_command_encoder(&Default::default());
        self.progress.end_pass(encoder.begin_compute_pass(&Default::default()));
        encoder
    }

    /// Submits only the pending uploads, if there are any.
    fn flush(&self) -> Result<Submission> {
        self.submit(&[], self.encoder_without_kernels())
    }

    /// Submits `encoder`, after all pending uploads. Its one compute pass must have been ended by
    /// [`Progress::end_pass`](progress::Progress::end_pass).
    fn submit(&self, params: &[u8], encoder: wgpu::CommandEncoder) -> Result<Submission> {
        let commands = encoder.finish();
        let mut number = self.submitted.write();
        *number = number.wrapping_add(1);
        let fault = self.simulation.next_fault();
        if fault == Some(Fault::Lost) {
            self.raw.destroy();
        }
        if !params.is_empty() {
            self.queue.write_buffer(&self.params, 0, params);
        }
        self.progress.announce(&self.queue, *number);
        let Some(index) = self.queue.submit((fault != Some(Fault::Dropped)).then_some(commands)) else {
            lose(&self.lost, "it refused a submission");
            return Err(lost());
        };
        self.check().map(|()| Submission { index, number: *number })
    }

    fn wait(&self, submission: &Submission, cancel: &Cancel) -> Result<()> {
        while !self.poll(PollType::Wait {
            submission_index: Some(submission.index.clone()),
            timeout: Some(POLL_PERIOD),
        })? {
            cancel.check()?;
        }
        Ok(())
    }

    /// Lets wgpu see what has finished. Returns false if the wait timed out.
    fn poll(&self, how: PollType) -> Result<bool> {
        self.check()?;
        // wgpu panics if the driver reports the loss during a wait.
        let polled = catch_unwind(AssertUnwindSafe(|| self.raw.poll(how)));
        let polled = polled.inspect_err(|_| lose(&self.lost, "a wait failed"));
        self.check().map(|()| matches!(polled, Ok(Ok(_))))
    }

    /// Runs `create`, and returns any error of this `kind` that it causes. Without this, wgpu would report it
    /// as an uncaptured error.
    fn catching<T>(&self, kind: ErrorFilter, create: impl FnOnce() -> T) -> Result<T, wgpu::Error> {
        let scope = self.raw.push_error_scope(kind);
        let created = create();
        block_on(scope.pop()).map_or(Ok(created), Err)
    }

    /// A new buffer, unless the driver is out of memory.
    fn buffer(&self, bytes: usize, usage: BufferUsages) -> Option<wgpu::Buffer> {
        let options =
            wgpu::BufferDescriptor { label: None, size: bytes as u64, usage, mapped_at_creation: false };
        self.catching(ErrorFilter::OutOfMemory, || self.raw.create_buffer(&options)).ok()
    }
}

fn lose(flag: &AtomicBool, why: &str) {
    if !flag.swap(true, SeqCst) {
        tracing::error!("the GPU was lost: {why:?}");
    }
}

fn lost() -> Error {
    error!(Unavailable, "the GPU was lost; it will be opened again for the next request")
}
