//! The data directory: a file for each durable array, and a catalogue that says which files count.
//!
//! A file is whole and synced before the catalogue lists it, and is removed only when the catalogue
//! no longer does. So wherever a server dies, it leaves at worst files that nothing lists.

mod array_file;
mod cache;
mod catalogue;
mod directory;
mod encoding;

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use arrayd_tensor::{Cancel, Error, Memory, Result, Tensor, error};
use parking_lot::Mutex;

pub(crate) use self::array_file::ArrayFile;
use self::cache::Cache;
pub(crate) use self::catalogue::{Catalogue, Change, Contents, Record};
use self::directory::Directory;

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
    pub fn open(path: &Path, memory: &Memory) -> Result<(Self, Contents)> {
        let (directory, cache) = (Directory::open(path)?, Cache::within(memory));
        let home = Arc::new(Home { directory, cache, memory: memory.clone() });
        let mut litter = home.directory.file_ids()?;
        let (catalogue, contents) = Catalogue::open(&home, litter.is_empty())?;
        for (_, record) in &contents.arrays {
            litter.remove(&record.file.id);
        }
        litter.into_iter().for_each(|id| home.directory.discard(id));
        tracing::info!("{} durable arrays in {path:?}", contents.arrays.len());
        Ok((Self { catalogue: Mutex::new(catalogue), home }, contents))
    }

    /// Writes and syncs a file, which lasts only as long as its handle unless the catalogue lists it.
    pub fn write(&self, id: u64, name: &str, tensor: &Tensor, cancel: &Cancel) -> Result<Arc<ArrayFile>> {
        ArrayFile::write(&self.home, id, name, tensor, cancel).map(Arc::new)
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
