//! Device copies of host buffers. A copy lasts as long as its host buffer, or until its memory is needed.
//!
//! A result that is still on the device is a device copy too. Its host buffer is *deferred*: it is filled
//! only when something reads it.

use std::sync::Arc;
use std::time::Instant;

use arrayd_memory::Memory;
use arrayd_tensor::{Buffer, Cancel, DType, Layout, Result, Tensor, WeakBuffer};
use parking_lot::Mutex;

use super::{Array, Batch, Device, Strided, lose};

/// A host buffer's copy on the device, and when that was last used.
#[derive(Default)]
struct DeviceCopy(Mutex<Option<(Array, Instant)>>);

impl Device {
    /// The copy of `buffer`, if there is one.
    pub fn copy_of(&self, buffer: &Buffer) -> Option<Array> {
        let mut copy = buffer.device_copy::<DeviceCopy>().0.lock();
        let (array, used) = copy.as_mut().filter(|(array, _)| array.is_from(&self.pool))?;
        *used = Instant::now();
        Some(array.clone())
    }

    fn attach_copy(&self, buffer: &Buffer, array: Array) {
        *buffer.device_copy::<DeviceCopy>().0.lock() = Some((array, Instant::now()));
        let mut residents = self.residents.lock();
        if residents.len() == residents.capacity() {
            residents.retain(WeakBuffer::is_alive);
            let alive = residents.len();
            residents.reserve(alive);
        }
        residents.push(buffer.downgrade());
    }

    /// Drops the least recently used copy that no request is using. Returns false if there is none.
    pub(super) fn evict(&self) -> bool {
        let mut residents = self.residents.lock();
        let idle = residents.iter().enumerate().filter_map(|(index, buffer)| {
            let buffer = buffer.upgrade()?;
            // A deferred buffer holds a second clone of its array. It is evicted last, since it must be read
            // back first.
            let (deferred, copy) = (buffer.resident().is_none(), buffer.device_copy::<DeviceCopy>().0.lock());
            let (array, used) = copy.as_ref()?;
            (array.is_from(&self.pool) && array.holders() == 1 + usize::from(deferred))
                .then_some((deferred, *used, index))
        });
        let Some((.., index)) = idle.min() else { return false };
        let buffer = residents.swap_remove(index).upgrade();
        drop(residents);
        let Some(buffer) = buffer else { return true };
        let fetched = buffer.fetch().is_ok();
        if fetched {
            *buffer.device_copy::<DeviceCopy>().0.lock() = None;
        } else {
            self.residents.lock().push(buffer.downgrade());
        }
        fetched
    }

    /// Drops all the copies, which would otherwise keep a lost device's memory.
    pub fn forget_residents(&self) {
        for buffer in self.residents.lock().drain(..).filter_map(|buffer| buffer.upgrade()) {
            buffer.device_copy::<DeviceCopy>().0.lock().take_if(|(array, _)| array.is_from(&self.pool));
        }
    }
}

impl Batch {
    /// Whether all of `buffer` is copied when any of it is read. Otherwise each tile sends its own part.
    pub fn holds(&self, buffer: &Buffer) -> bool {
        buffer.len() < self.least_uploaded_by_tile || buffer.resident().is_none()
    }

    /// Chooses which of a request's host buffers are copied whole: the smallest, up to half of the device's
    /// memory. The others are uploaded tile by tile.
    pub fn make_way_for<'b>(&mut self, buffers: impl Iterator<Item = &'b Buffer>) {
        let mut held: Vec<_> =
            buffers.filter_map(|buffer| Some((buffer.len(), buffer.resident()?.as_ptr()))).collect();
        held.sort_unstable();
        held.dedup();
        let mut total = 0;
        let overflow = held.into_iter().find(|(len, _)| {
            total += len;
            total > self.device.limits.memory / 2
        });
        self.least_uploaded_by_tile =
            overflow.map_or(self.least_uploaded_by_tile, |(len, _)| len.min(self.least_uploaded_by_tile));
    }

    /// Puts elements of a host buffer on the device, or finds them there.
    pub fn resident(&mut self, buffer: &Buffer, dtype: DType, layout: &Layout) -> Result<Strided> {
        buffer.finalise()?;
        let mut layout = layout.clone();
        if let Some(array) = self.device.copy_of(buffer).filter(|_| self.holds(buffer)) {
            return Ok(Strided { array, dtype, layout });
        }
        buffer.fetch()?;
        if self.holds(buffer) {
            let array = self.upload(buffer)?;
            self.device.attach_copy(buffer, array.clone());
            return Ok(Strided { array, dtype, layout });
        }
        let (extent, width) = (layout.extent(), dtype.size());
        if extent.len() / 2 <= layout.size() {
            layout.offset -= extent.start;
            let array = self.upload(&buffer[extent.start * width..extent.end * width])?;
            return Ok(Strided { array, dtype, layout });
        }
        let (array, tensor) =
            (self.alloc(layout.size() * width)?, Tensor::strided(dtype, layout, buffer.clone())?);
        self.upload_elements(&tensor, &array)?;
        Ok(array.dense(dtype, tensor.shape()))
    }

    /// Fills `out` with the bytes of `buffer` from `start`, wherever they are.
    pub fn read(&mut self, buffer: &Buffer, start: usize, out: &mut [u8]) -> Result<()> {
        buffer.finalise()?;
        match self.device.copy_of(buffer).filter(|_| buffer.resident().is_none()) {
            Some(array) => self.download(&array, start, out),
            None => buffer.fetch().map(|()| out.copy_from_slice(&buffer[start..][..out.len()])),
        }
    }

    /// The contents of `array` as a buffer, which is read back only if the host wants it.
    pub fn defer(&mut self, array: Array, memory: &Memory) -> Result<Buffer> {
        // Other threads may queue work on it from now on.
        self.submit()?;
        let (device, source) = (Arc::clone(&self.device), array.clone());
        // If the read-back fails, the bytes may be computed again on the CPU. The device is marked as lost,
        // so that its copy cannot outlive the failure and disagree with them.
        let fill = move |out: &mut [u8]| {
            let downloaded = device.download(&source, 0, out, &Cancel::default());
            downloaded.inspect_err(|error| lose(&device.lost, error.message()))
        };
        let buffer = Buffer::deferred(array.len(), memory, fill);
        self.device.attach_copy(&buffer, array);
        Ok(buffer)
    }
}
