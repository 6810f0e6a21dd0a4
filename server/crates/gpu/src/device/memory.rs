//! Arrays on the device, and the pool of their buffers, which all count against one limit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayd_tensor::{DType, Layout};
use parking_lot::Mutex;
use wgpu::{Buffer, BufferUsages};

use super::Device;

/// Bytes on the device. Clones share them.
///
/// They lie in one buffer if that can be bound, and otherwise in banks. Either way there is room to
/// round their length up to four elements. A new array holds whatever its buffers held before.
#[derive(Clone)]
pub(crate) struct Array(Arc<Banks>);

struct Banks {
    buffers: Vec<Buffer>,
    /// The bytes in each buffer but the last: a power of two.
    bank: usize,
    len: usize,
    pool: Arc<Pool>,
}

/// Elements on the device.
#[derive(Clone)]
pub(crate) struct Strided {
    pub array: Array,
    pub dtype: DType,
    pub layout: Layout,
}

/// What refused an array.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shortage {
    Limit,
    Driver,
}

#[derive(Default)]
pub(super) struct Pool(Mutex<Buffers>);

#[derive(Default)]
struct Buffers {
    /// The bytes of all buffers, idle ones too.
    bytes: usize,
    /// By size, and then oldest first.
    idle: BTreeMap<usize, Vec<(Buffer, Instant)>>,
}

impl Array {
    pub fn len(&self) -> usize {
        self.0.len
    }

    pub fn buffers(&self) -> &[Buffer] {
        &self.0.buffers
    }

    pub fn bank(&self) -> usize {
        self.0.bank
    }

    /// The number of clones.
    pub(super) fn holders(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    pub(super) fn is_on(&self, device: &Device) -> bool {
        Arc::ptr_eq(&self.0.pool, &device.pool)
    }

    /// Its start, as a tensor in C order.
    pub fn dense(&self, dtype: DType, shape: &[usize]) -> Strided {
        Strided { array: self.clone(), dtype, layout: Layout::dense(shape) }
    }
}

impl Drop for Banks {
    /// Work that is queued may still use the buffers, but the next owner's work is queued behind it.
    fn drop(&mut self) {
        let mut pool = self.pool.0.lock();
        for buffer in self.buffers.drain(..) {
            pool.idle.entry(buffer.size() as usize).or_default().push((buffer, Instant::now()));
        }
    }
}

impl Buffers {
    /// Frees idle buffers until `bytes` more fit in `limit`. Returns false if they do not.
    fn make_room(&mut self, bytes: usize, limit: usize) -> bool {
        while self.bytes.saturating_add(bytes) > limit {
            if !self.free_one() {
                return false;
            }
        }
        true
    }

    /// Frees the largest idle buffer. Returns false if there is none.
    fn free_one(&mut self) -> bool {
        let Some((size, _)) = self.idle.iter_mut().rev().find_map(|(size, idle)| Some(*size).zip(idle.pop()))
        else {
            return false;
        };
        self.bytes -= size;
        true
    }
}

impl Device {
    /// An array of `len` bytes, if the limit and the driver allow it now.
    pub(super) fn try_alloc(&self, len: usize) -> Result<Array, Shortage> {
        let bank = if len <= self.limits.binding { 1 << 31 } else { self.limits.bank };
        let mut banks = Banks { buffers: Vec::new(), bank, len, pool: self.pool.clone() };
        for start in (0..len).step_by(bank) {
            // Eight sizes to each doubling let buffers be reused, and waste at most an eighth.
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
        // This lets go of what the last submissions used. A loss is left for the next request to find.
        let _ = self.poll(wgpu::PollType::Poll);
    }
}
