//! The file of an array, or of one of its segments. It stays on disk after its array is replaced or deleted, for as long as a request may read it.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrayd_memory::Charge;
use arrayd_source::IoThreads;
use arrayd_tensor::{Buffer, DType, Result, Shape, Tensor, WeakBuffer};
use parking_lot::Mutex;

use super::directory::array_path;
use super::encoding::Footer;
use super::reader::Reader;
use super::{DiskContext, unreadable};
use crate::entry::Usage;

/// An array is read whole if it takes at most one of this many parts of the memory.
pub(crate) const WHOLE_PARTS: usize = 4;

/// What one thread reads at a time of an array that is read whole. Two parts verify the block between them twice,
/// which this makes a small share of the work.
const PART_BYTES: usize = 16 << 20;

/// A handle on a file. Dropping it discards the file, unless the catalogue lists the file.
#[derive(Debug)]
pub(crate) struct ArrayFile {
    pub dtype: DType,
    pub shape: Shape,
    pub(super) id: u64,
    pub(super) footer: Footer,
    is_listed: AtomicBool,
    /// The elements, while the cache or a request has them.
    buffer: Mutex<Option<WeakBuffer>>,
    context: Arc<DiskContext>,
    /// Covers this handle, and the array's entries in the table and the cache.
    _charge: Charge,
}

impl ArrayFile {
    /// A file that the catalogue lists.
    pub(super) fn listed(
        context: &Arc<DiskContext>,
        id: u64,
        name: &str,
        dtype: DType,
        shape: Shape,
        footer: Footer,
    ) -> Result<Self> {
        let _charge = context.memory.charge(Usage::on_disk(name).index)?;
        let (is_listed, buffer, context) = (true.into(), Mutex::default(), context.clone());
        Ok(Self { dtype, shape, id, footer, is_listed, buffer, context, _charge })
    }

    /// The bytes of its elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }

    pub fn footer_len(&self) -> usize {
        self.footer.len
    }

    /// Notes that `buffer` has the file's elements, so that it can be cached and no read is needed.
    pub fn holding(mut self, buffer: &Buffer) -> Self {
        *self.buffer.get_mut() = Some(buffer.downgrade());
        self
    }

    /// The array: from the cache, or else with a buffer that reads the file when it is fetched.
    /// There is none if it is not cached and too large to read whole.
    pub fn tensor(self: &Arc<Self>, name: &str) -> Result<Option<Tensor>> {
        let DiskContext { cache, memory, .. } = &*self.context;
        let len = self.len();
        let mut known = self.buffer.lock();
        // An unread buffer holds this file, so the cache must not hold one of a file that is unlisted.
        let lend = |buffer: &Buffer| !self.is_listed.load(Relaxed) || cache.lend_array(buffer);
        if let Some(buffer) = known.as_ref().and_then(WeakBuffer::upgrade) {
            if lend(&buffer) {
                return Tensor::dense(self.dtype, &self.shape, buffer).map(Some);
            }
            // Other requests have reserved its room, so this one must wait for room to read it again.
            cache.forget(&buffer);
        }
        if len > memory.limit() / WHOLE_PARTS {
            return Ok(None);
        }
        let file = self.clone();
        let name = name.to_owned();
        let buffer = Buffer::deferred(len, memory, move |out| file.read_whole(&name, out));
        *known = Some(buffer.downgrade());
        lend(&buffer);
        Tensor::dense(self.dtype, &self.shape, buffer).map(Some)
    }

    /// Reads all of the elements: on several threads, if there are enough of them.
    fn read_whole(&self, name: &str, out: &mut [u8]) -> Result<()> {
        let reader = self.open(name)?;
        if out.len() <= PART_BYTES {
            return self.read(name, &reader, 0, out);
        }
        let parts = out.chunks_mut(PART_BYTES).enumerate();
        self.threads()?.for_each(parts, |(at, part)| self.read(name, &reader, at * PART_BYTES, part))
    }

    /// Fills `out` with the elements from byte `start` on.
    pub(super) fn read(&self, name: &str, reader: &Reader, start: usize, out: &mut [u8]) -> Result<()> {
        self.context.memory.faults().check_read()?;
        reader.read(start, out).map_err(|cause| unreadable(name, &array_path(self.id), &cause))
    }

    fn threads(&self) -> Result<&IoThreads> {
        self.context.io.threads(false)
    }

    /// Notes whether the catalogue lists the file. Only such a file's elements are worth caching.
    pub(super) fn set_listed(&self, is_listed: bool) {
        let known = self.buffer.lock();
        self.is_listed.store(is_listed, Relaxed);
        match known.as_ref().and_then(WeakBuffer::upgrade) {
            Some(buffer) if is_listed => _ = self.context.cache.lend_array(&buffer),
            Some(buffer) => self.context.cache.forget(&buffer),
            None => {}
        }
    }

    pub(super) fn open(&self, name: &str) -> Result<Reader> {
        let len = self.len();
        let file = File::open(self.context.directory.join(&array_path(self.id)));
        let opened = file.and_then(|file| Reader::open(file, self.footer, self.dtype, len));
        opened.map_err(|cause| unreadable(name, &array_path(self.id), &cause))
    }
}

impl Drop for ArrayFile {
    fn drop(&mut self) {
        if !*self.is_listed.get_mut() {
            self.context.directory.discard(self.id);
        }
    }
}
