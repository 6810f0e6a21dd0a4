//! The life of one array's file, which outlasts its name for as long as a request may yet read it.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrayd_tensor::{Buffer, Cancel, Charge, DType, Result, Shape, Tensor, WeakBuffer, byte_size, error};
use parking_lot::Mutex;

use super::directory::array_path;
use super::encoding::{self, Seal};
use super::{Home, unwritable};
use crate::entry::Room;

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

    /// Writes and syncs a new file, and keeps `tensor` as its cached elements.
    pub(super) fn write(
        home: &Arc<Home>,
        id: u64,
        name: &str,
        tensor: &Tensor,
        cancel: &Cancel,
    ) -> Result<Self> {
        tensor.buffer().fetch()?;
        let mut written =
            Self::listed(home, id, name, tensor.dtype(), tensor.shape().into(), Seal::default())?;
        let file = File::create_new(home.directory.join(&array_path(id))).map_err(unwritable)?;
        *written.is_listed.get_mut() = false;
        written.seal = encoding::write(&file, name, tensor, &home.memory, cancel)?;
        *written.buffer.get_mut() = Some(tensor.buffer().downgrade());
        Ok(written)
    }

    /// The array: from the cache, or else with a buffer that reads the file when it is fetched.
    pub fn tensor(self: &Arc<Self>, name: &str) -> Result<Tensor> {
        let mut known = self.buffer.lock();
        let buffer = match known.as_ref().and_then(WeakBuffer::upgrade) {
            Some(buffer) => buffer,
            None => {
                let (file, name) = (self.clone(), name.to_owned());
                let len = byte_size(self.dtype, &self.shape)?;
                Buffer::deferred(len, &self.home.memory, move |out| file.read(&name, out))
            }
        };
        *known = Some(buffer.downgrade());
        // An unread buffer holds this file, so the cache must not hold one of a file that is unlisted.
        if self.is_listed.load(Relaxed) {
            self.home.cache.touch(&buffer);
        }
        Tensor::dense(self.dtype, &self.shape, buffer)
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

    fn read(&self, name: &str, out: &mut [u8]) -> Result<()> {
        let path = array_path(self.id);
        let file = File::open(self.home.directory.join(&path));
        file.and_then(|file| encoding::read(&file, self.seal, self.dtype, out)).map_err(|cause| {
            tracing::error!(array = name, file = path, "an array cannot be read: {cause}");
            error!(Unavailable, "its file {path} cannot be read: {cause}")
                .about(format_args!("array {name:?}"))
        })
    }
}

impl Drop for ArrayFile {
    fn drop(&mut self) {
        if !*self.is_listed.get_mut() {
            self.home.directory.discard(self.id);
        }
    }
}
