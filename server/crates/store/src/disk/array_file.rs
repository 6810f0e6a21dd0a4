//! The life of one array's file, which outlasts its name for as long as a request may yet read it.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrayd_tensor::{Buffer, Charge, DType, Error, Result, Shape, Tensor, WeakBuffer, byte_size, error};
use parking_lot::Mutex;

use super::Home;
use super::directory::array_path;
use super::encoding::Seal;
use super::reader::Reader;
use crate::entry::Room;

/// An array is read whole if it takes at most one of this many parts of the memory.
const WHOLE_PARTS: usize = 4;

/// A handle on a file. Dropping it discards the file, unless the catalogue lists that.
#[derive(Debug)]
pub(crate) struct ArrayFile {
    pub dtype: DType,
    pub shape: Shape,
    pub(super) id: u64,
    pub(super) seal: Seal,
    is_listed: AtomicBool,
    /// The elements, while the cache or a request has them.
    buffer: Mutex<Option<WeakBuffer>>,
    home: Arc<Home>,
    /// For this, and for its entries in the table and the cache.
    _charge: Charge,
}

impl ArrayFile {
    /// A file that the catalogue lists.
    pub(super) fn listed(
        home: &Arc<Home>,
        id: u64,
        name: &str,
        dtype: DType,
        shape: Shape,
        seal: Seal,
    ) -> Result<Self> {
        let _charge = home.memory.charge(Room::on_disk(name).index)?;
        let (is_listed, buffer, home) = (true.into(), Mutex::default(), home.clone());
        Ok(Self { dtype, shape, id, seal, is_listed, buffer, home, _charge })
    }

    /// The same file, which has the elements of `buffer`.
    pub(super) fn holding(mut self, buffer: &Buffer) -> Self {
        *self.buffer.get_mut() = Some(buffer.downgrade());
        self
    }

    /// The array: from the cache, or else with a buffer that reads the file when it is fetched.
    /// There is none if it is not cached and too large to read whole.
    pub fn tensor(self: &Arc<Self>, name: &str) -> Result<Option<Tensor>> {
        let (mut known, len) = (self.buffer.lock(), byte_size(self.dtype, &self.shape)?);
        let buffer = match known.as_ref().and_then(WeakBuffer::upgrade) {
            Some(buffer) => buffer,
            None if len > self.home.memory.limit() / WHOLE_PARTS => return Ok(None),
            None => {
                let (file, name) = (self.clone(), name.to_owned());
                Buffer::deferred(len, &self.home.memory, move |out| {
                    file.open(&name)?.read(0, out).map_err(|cause| file.unreadable(&name, &cause))
                })
            }
        };
        *known = Some(buffer.downgrade());
        // An unread buffer holds this file, so the cache must not hold one of a file that is unlisted.
        if self.is_listed.load(Relaxed) {
            self.home.cache.touch(&buffer);
        }
        Tensor::dense(self.dtype, &self.shape, buffer).map(Some)
    }

    /// Notes whether the catalogue lists the file. Only such a file's elements are worth caching.
    pub(super) fn set_listed(&self, is_listed: bool) {
        let known = self.buffer.lock();
        self.is_listed.store(is_listed, Relaxed);
        match known.as_ref().and_then(WeakBuffer::upgrade) {
            Some(buffer) if is_listed => self.home.cache.touch(&buffer),
            Some(buffer) => self.home.cache.forget(&buffer),
            None => {}
        }
    }

    pub(super) fn open(&self, name: &str) -> Result<Reader> {
        let len = byte_size(self.dtype, &self.shape)?;
        let file = File::open(self.home.directory.join(&array_path(self.id)));
        let opened = file.and_then(|file| Reader::open(file, self.seal, self.dtype, len));
        opened.map_err(|cause| self.unreadable(name, &cause))
    }

    /// Logs a failed read, and gives the error for it.
    pub(super) fn unreadable(&self, name: &str, cause: &io::Error) -> Error {
        let path = array_path(self.id);
        tracing::error!(array = name, file = path, "an array cannot be read: {cause}");
        error!(Unavailable, "its file {path} cannot be read: {cause}").about(format_args!("array {name:?}"))
    }
}

impl Drop for ArrayFile {
    fn drop(&mut self) {
        if !*self.is_listed.get_mut() {
            self.home.directory.discard(self.id);
        }
    }
}
