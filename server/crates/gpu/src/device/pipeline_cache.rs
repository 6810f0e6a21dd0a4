//! Compiled shaders, cached by their text, which holds their structure and none of their shapes. They count
//! against the device's memory, and the least recently used are dropped.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

/// This many bytes of pipelines are not charged to the limit, so that a full device does not compile again
/// for every request.
const UNCHARGED: usize = 16 << 20;

pub(super) struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

pub(super) struct Entry {
    pub(super) pipeline: Arc<Pipeline>,
    pub(super) bytes: usize,
    pub(super) used: Instant,
}

impl Entry {
    /// Whether no request holds it. Dropping one that is held would free nothing.
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.pipeline) == 1
    }
}

#[derive(Default)]
pub(super) struct Pipelines(pub(super) Mutex<HashMap<String, Entry>>);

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
