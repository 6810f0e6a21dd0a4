//! The data directory: a file for each durable array, and a catalogue that says which files count.
//!
//! A file is whole and synced before the catalogue lists it, and is removed only when the catalogue
//! no longer does. So wherever a server dies, it leaves at worst files that nothing lists.

mod array_file;
mod catalogue;
mod directory;
mod encoding;
mod leftovers;
mod reader;
mod source;
mod writer;

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use arrayd_formats::Header;
use arrayd_memory::Memory;
use arrayd_mounts::{CommitLog, RequestId};
use arrayd_source::Io;
use arrayd_tensor::{Cancel, DType, Error, Result, Tensor, error};
use parking_lot::Mutex;

pub(crate) use self::array_file::ArrayFile;
pub(crate) use self::catalogue::{Catalogue, Change, Contents, Record};
use self::directory::{ARRAYS, Directory};
pub(crate) use self::source::FileSource;
pub use self::writer::FileDraft;
use crate::cache::Cache;
use crate::version::RESERVE;

#[derive(Debug)]
pub(crate) struct Disk {
    /// Its lock puts changes in order, and is taken before the table's.
    pub catalogue: Mutex<Catalogue>,
    context: Arc<DiskContext>,
}

/// What the files of arrays share.
#[derive(Debug)]
struct DiskContext {
    directory: Directory,
    cache: Arc<Cache>,
    memory: Memory,
    io: Io,
}

impl Disk {
    /// Locks the directory, reads the catalogue and deals with the files that it does not list.
    pub fn open(path: &Path, cache: Arc<Cache>, memory: &Memory, io: &Io) -> Result<(Self, Contents)> {
        let context = Arc::new(DiskContext {
            directory: Directory::open(path)?,
            cache,
            memory: memory.clone(),
            io: io.clone(),
        });
        let present = context.directory.file_ids(ARRAYS)?;
        let (catalogue, mut contents) = Catalogue::open(&context, present.is_empty())?;
        let listed = contents.arrays.iter().map(|(_, record)| record.file.id).collect();
        // A later catalogue gave these files their numbers, and may have given versions up to its own ceiling.
        if let Some(newest) = leftovers::reconcile(&context.directory, &present, &listed)? {
            contents.ceiling = contents.ceiling.max(newest.min(1 << 52) + RESERVE);
        }
        tracing::info!("{} durable arrays in {path:?}", contents.arrays.len());
        Ok((Self { catalogue: Mutex::new(catalogue), context }, contents))
    }

    pub fn begin(&self, id: u64, name: &str, dtype: DType, shape: &[usize]) -> Result<FileDraft> {
        FileDraft::begin(&self.context, id, Header { name: name.to_owned(), dtype, shape: shape.into() })
    }

    /// Writes and syncs the file of a compact tensor, whose buffer then serves as the array's cached elements.
    pub fn write(&self, id: u64, name: &str, tensor: &Tensor, cancel: &Cancel) -> Result<Arc<ArrayFile>> {
        tensor.buffer().fetch()?;
        let mut draft = self.begin(id, name, tensor.dtype(), tensor.shape())?;
        draft.push(tensor.buffer().clone().into_bytes(), cancel)?;
        Ok(Arc::new(draft.finish(cancel)?.holding(tensor.buffer())))
    }

    /// Makes the names of new files as durable as their contents.
    pub fn sync_files(&self) -> Result<()> {
        self.context.directory.sync_files()
    }

    /// Notes a request that has not committed yet, and whose saves to mounts depend on the catalogue.
    pub fn add_request(&self, id: RequestId) -> Result<()> {
        self.catalogue.lock().add_request(id)
    }

    pub fn remove_unused_files(&self) {
        self.context.directory.remove_discarded();
    }
}

impl CommitLog for Disk {
    fn has_committed(&self, id: RequestId) -> Option<bool> {
        self.catalogue.lock().has_committed(id)
    }

    fn forget(&self, id: RequestId) {
        self.catalogue.lock().forget_request(id);
    }
}

/// The error for a write that the system refused.
fn unwritable(cause: io::Error) -> Error {
    match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            error!(StorageFull, "the data directory has no room: {cause}")
        }
        _ => error!(Unavailable, "the data directory cannot be written: {cause}"),
    }
}
