//! The data directory: a file for each durable array, and a catalogue that says which files count.
//!
//! A file is whole and synced before the catalogue lists it, and is removed only when the catalogue
//! no longer does. So wherever a server dies, it leaves at worst files that nothing lists.

mod array_file;
mod catalogue;
mod directory;
mod encoding;
mod reader;
mod source;
mod writer;

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use arrayd_formats::Header;
use arrayd_tensor::{Cancel, DType, Error, Memory, Result, Tensor, error};
use parking_lot::Mutex;

pub(crate) use self::array_file::ArrayFile;
pub(crate) use self::catalogue::{Catalogue, Change, Contents, Record};
use self::directory::Directory;
pub(crate) use self::source::FileSource;
pub use self::writer::FileDraft;
use crate::cache::Cache;

#[derive(Debug)]
pub(crate) struct Disk {
    /// Its lock puts changes in order, and is taken before the table's.
    pub catalogue: Mutex<Catalogue>,
    home: Arc<Home>,
}

/// What the files of arrays share.
#[derive(Debug)]
struct Home {
    directory: Directory,
    cache: Arc<Cache>,
    memory: Memory,
}

impl Disk {
    /// Locks the directory, reads the catalogue and removes litter. No array's file is opened.
    pub fn open(path: &Path, cache: Arc<Cache>, memory: &Memory) -> Result<(Self, Contents)> {
        let home = Arc::new(Home { directory: Directory::open(path)?, cache, memory: memory.clone() });
        let mut litter = home.directory.file_ids()?;
        let (catalogue, contents) = Catalogue::open(&home, litter.is_empty())?;
        for (_, record) in &contents.arrays {
            litter.remove(&record.file.id);
        }
        litter.into_iter().for_each(|id| home.directory.discard(id));
        tracing::info!("{} durable arrays in {path:?}", contents.arrays.len());
        Ok((Self { catalogue: Mutex::new(catalogue), home }, contents))
    }

    pub fn begin(&self, id: u64, name: &str, dtype: DType, shape: &[usize]) -> Result<FileDraft> {
        FileDraft::begin(&self.home, id, Header { name: name.to_owned(), dtype, shape: shape.into() })
    }

    /// Writes and syncs the file of a compact tensor, and keeps that as its cached elements.
    pub fn write(&self, id: u64, name: &str, tensor: &Tensor, cancel: &Cancel) -> Result<Arc<ArrayFile>> {
        tensor.buffer().fetch()?;
        let mut draft = self.begin(id, name, tensor.dtype(), tensor.shape())?;
        draft.push(tensor.buffer().clone().into_bytes(), cancel)?;
        Ok(Arc::new(draft.finish(cancel)?.holding(tensor.buffer())))
    }

    /// Makes the names of new files as durable as their contents.
    pub fn sync_files(&self) -> Result<()> {
        self.home.directory.sync_files()
    }

    pub fn remove_unused_files(&self) {
        self.home.directory.remove_discarded();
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
