//! Arrays on the device, and the pool that their buffers return to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use arrayd_tensor::{DType, Layout};
use parking_lot::Mutex;
use wgpu::Buffer;

/// Bytes on the device. Clones share them.
///
/// They lie in one buffer if a shader can bind one of that size. Otherwise they are split over several
/// buffers of equal size, called *banks*. Either way there is room to round their length up to four elements.
/// A new array is not cleared: it holds whatever its buffers held before.
#[derive(Clone)]
pub(crate) struct Array(pub(super) Arc<Banks>);

pub(super) struct Banks {
    pub(super) buffers: Vec<Buffer>,
    /// The bytes in each buffer but the last: a power of two.
    pub(super) bank: usize,
    pub(super) len: usize,
    pub(super) pool: Arc<Pool>,
}

/// Elements on the device.
#[derive(Clone)]
pub(crate) struct Strided {
    pub array: Array,
    pub dtype: DType,
    pub layout: Layout,
}

#[derive(Default)]
pub(super) struct Pool(pub(super) Mutex<Buffers>);

#[derive(Default)]
pub(super) struct Buffers {
    /// The bytes of all buffers, idle ones too.
    pub(super) bytes: usize,
    /// By size, and then oldest first.
    pub(super) idle: BTreeMap<usize, Vec<(Buffer, Instant)>>,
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

    pub(super) fn is_from(&self, pool: &Arc<Pool>) -> bool {
        Arc::ptr_eq(&self.0.pool, pool)
    }

    /// Views the start of the array as a tensor in C order.
    pub fn dense(&self, dtype: DType, shape: &[usize]) -> Strided {
        Strided { array: self.clone(), dtype, layout: Layout::dense(shape) }
    }
}

impl Drop for Banks {
    /// Returns the buffers to the pool. Queued work may still use them, which is safe because the next
    /// owner's work is queued behind it.
    fn drop(&mut self) {
        let mut pool = self.pool.0.lock();
        for buffer in self.buffers.drain(..) {
            pool.idle.entry(buffer.size() as usize).or_default().push((buffer, Instant::now()));
        }
    }
}

impl Buffers {
    /// Frees idle buffers until `bytes` more fit in `limit`. Returns false if they do not.
    pub(super) fn make_room(&mut self, bytes: usize, limit: usize) -> bool {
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
