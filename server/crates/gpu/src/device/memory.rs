//! Allocates arrays on the device. Their buffers, idle ones too, all count against one limit.

use std::sync::Arc;
use std::time::Duration;

use wgpu::{Buffer, BufferUsages};

use super::Device;
use super::array::{Array, Banks};

/// Why an allocation failed: `--gpu-memory`, or the driver.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shortage {
    Limit,
    Driver,
}

impl Device {
    /// An array of `len` bytes, if the limit and the driver allow it now.
    pub(super) fn try_alloc(&self, len: usize) -> Result<Array, Shortage> {
        let bank = if len <= self.limits.binding { 1 << 31 } else { self.limits.bank };
        let mut banks = Banks { buffers: Vec::new(), bank, len, pool: self.pool.clone() };
        for start in (0..len).step_by(bank) {
            // Sizes are rounded up to eight classes for each power of two, so that buffers can be reused.
            // That wastes at most an eighth.
            let needed = bank.min(len - start);
            let size = needed.next_multiple_of((needed.next_power_of_two() / 16).max(256));
            banks.buffers.push(self.take(size.min(self.limits.binding))?);
        }
        Ok(Array(Arc::new(banks)))
    }

    fn take(&self, size: usize) -> Result<Buffer, Shortage> {
        let mut pool = self.pool.0.lock();
        if let Some((buffer, _)) = pool.idle.get_mut(&size).and_then(Vec::pop) {
            return Ok(buffer);
        }
        if !pool.make_room(self.pipelines.charged().saturating_add(size), self.limits.memory) {
            return Err(Shortage::Limit);
        }
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let buffer = self.buffer(size, usage).ok_or(Shortage::Driver)?;
        pool.bytes += size;
        Ok(buffer)
    }

    /// Frees idle buffers while they and the pipelines are past the limit. Returns whether that was enough.
    pub(super) fn free_until_within_limit(&self) -> bool {
        self.pool.0.lock().make_room(self.pipelines.charged(), self.limits.memory)
    }

    /// Frees the buffers that have been unused for `idle`.
    pub fn trim(&self, idle: Duration) {
        let mut pool = self.pool.0.lock();
        let stale =
            pool.idle.values_mut().flat_map(|all| all.extract_if(.., |(_, since)| since.elapsed() >= idle));
        let freed: usize = stale.map(|(buffer, _)| buffer.size() as usize).sum();
        pool.bytes -= freed;
        drop(pool);
        // Polling makes wgpu release what finished submissions used. If the device is lost, the next request
        // reports that.
        let _ = self.poll(wgpu::PollType::Poll);
    }
}
