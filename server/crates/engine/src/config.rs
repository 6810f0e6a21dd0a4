//! The engine's limits, and the sizes that follow from them.

use std::path::PathBuf;
use std::time::Duration;

use arrayd_request::Device;
use arrayd_store::Mount;

/// The bounds of a batch of a reply. Within them it is a small share of the budget, so that many streams fit.
const BATCH_BYTES: (usize, usize) = (256 << 10, 4 << 20);
const BATCHES_IN_BUDGET: usize = 256;

/// The engine's limits.
#[derive(Clone, Debug)]
pub struct Config {
    /// The number of worker threads.
    pub threads: usize,
    /// The memory budget in bytes.
    pub memory: usize,
    /// The part of it that arrays held only in memory may take.
    pub max_stored: usize,
    /// Where arrays without a ttl are kept, if not in memory.
    pub data_dir: Option<PathBuf>,
    /// The folders and buckets whose arrays have names too.
    pub mounts: Vec<Mount>,
    /// Whether keys for S3 may be asked of the machine or the container.
    pub s3_instance_credentials: bool,
    /// The longest that a request may run.
    pub timeout: Duration,
    /// The longest that a transfer may go without moving a byte.
    pub stall: Duration,
    /// The most bytes that a request may return.
    pub max_result: usize,
    /// Where requests run unless they say otherwise.
    pub device: Device,
    /// The GPU's memory that may be used, if not its default share.
    pub gpu_memory: Option<usize>,
    /// For tests: how the adapter is to pretend to be another.
    pub gpu_simulate: String,
    /// Has the allocator return its free pages to the system.
    pub release_heap: fn(),
}

impl Config {
    /// The most bytes that a reply computes or sends at a time.
    pub(crate) fn batch_bytes(&self) -> usize {
        (self.memory / BATCHES_IN_BUDGET).clamp(BATCH_BYTES.0, BATCH_BYTES.1)
    }
}
