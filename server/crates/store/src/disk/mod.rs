//! The data directory: the segments of durable arrays in files and in logs, and a catalogue that says which count.
//!
//! A segment is whole and synced before the catalogue lists it, and is removed only when the catalogue
//! no longer does. So wherever a server dies, it leaves at worst bytes that nothing lists.

mod array_file;
mod catalogue;
mod directory;
mod encoding;
mod journal;
mod leftovers;
mod log;
mod log_record;
mod log_writer;
mod open_files;
mod reader;
mod replay;
mod rows;
mod writer;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use arrayd_formats::Header;
use arrayd_memory::Memory;
use arrayd_mounts::{CommitLog, RequestId};
use arrayd_source::Io;
use arrayd_tensor::{Cancel, DType, Error, Result, Tensor, error};
use parking_lot::Mutex;

pub(crate) use self::array_file::{ArrayFile, WHOLE_PARTS};
pub(crate) use self::catalogue::{ArrayChanges, Change, Transaction};
use self::catalogue::{Catalogue, Contents};
use self::directory::{ARRAYS, Directory};
pub(crate) use self::journal::Journal;
pub(crate) use self::log::Extent;
use self::log::Logs;
pub(crate) use self::log_record::{LoggedChange, RecordDraft};
pub(crate) use self::open_files::OpenFiles;
pub(crate) use self::rows::{Record, stored_span};
pub use self::writer::FileDraft;
use crate::cache::Cache;
use crate::version::RESERVE;

#[derive(Debug)]
pub(crate) struct Disk {
    /// Its lock puts changes in order, and is taken before the table's.
    pub journal: Mutex<Journal>,
    context: Arc<DiskContext>,
}

/// What the files of arrays share.
#[derive(Debug)]
struct DiskContext {
    directory: Directory,
    logs: Logs,
    cache: Arc<Cache>,
    memory: Memory,
    io: Io,
}

impl Disk {
    /// Locks the directory, reads the catalogue, deals with the files that it does not list, and replays the log.
    pub fn open(path: &Path, cache: Arc<Cache>, memory: &Memory, io: &Io) -> Result<(Self, Contents)> {
        let context = Arc::new(DiskContext {
            directory: Directory::open(path)?,
            logs: Logs::default(),
            cache,
            memory: memory.clone(),
            io: io.clone(),
        });
        let present = context.directory.file_ids(ARRAYS)?;
        let is_empty = present.is_empty() && context.directory.log_ids(directory::LOGS)?.is_empty();
        let (catalogue, mut contents) = Catalogue::open(&context, is_empty)?;
        let position = contents.position;
        if position.replay_from.is_some() {
            context.logs.set_replayed_from(position.log, position.replay_from);
        }
        let listed = contents.arrays.values().flat_map(Record::files).map(|file| file.id).collect();
        let file_aside = leftovers::reconcile(&context.directory, &present, &listed)?;
        let log_aside = leftovers::reconcile_logs(&context.directory, &context.logs.used(), position.log)?;
        // A later catalogue gave these files their numbers, and may have given versions up to its own ceiling.
        if let Some(newest) = file_aside.max(log_aside) {
            contents.ceiling = contents.ceiling.max(newest.min(1 << 52) + RESERVE);
        }

        let mut logged = HashMap::new();
        if let Some(start) = position.replay_from {
            for (name, new) in replay::replay(&context, position.log, start, &contents.arrays)? {
                let old = contents.arrays.insert(name.clone(), new.clone());
                logged.insert(name, Change { old, new: Some(new) });
            }
        }
        let mut journal = Journal::new(&context, catalogue, position, logged);
        journal.checkpoint()?;
        context.logs.suspect_all_gaps();
        tracing::info!("{} durable arrays in {path:?}", contents.arrays.len());
        Ok((Self { journal: Mutex::new(journal), context }, contents))
    }

    pub fn begin(&self, id: u64, name: &str, dtype: DType, shape: &[usize]) -> Result<FileDraft> {
        FileDraft::begin(&self.context, id, Header { name: name.to_owned(), dtype, shape: shape.into() })
    }

    /// Writes and syncs the file of a compact tensor.
    pub fn write(&self, id: u64, name: &str, tensor: &Tensor, cancel: &Cancel) -> Result<ArrayFile> {
        tensor.buffer().fetch()?;
        let mut draft = self.begin(id, name, tensor.dtype(), tensor.shape())?;
        draft.push(tensor.buffer().clone().into_bytes(), cancel)?;
        draft.finish(cancel)
    }

    /// Call this before writing an array's file.
    pub fn prepare(&self) -> Result<()> {
        self.journal.lock().catalogue.prepare()
    }

    /// Makes the names of new files as durable as their contents.
    pub fn sync_files(&self) -> Result<()> {
        self.context.directory.sync_folder(ARRAYS)
    }

    /// Notes a request that has not committed yet, and whose saves to mounts depend on the catalogue.
    pub fn add_request(&self, id: RequestId) -> Result<()> {
        self.journal.lock().catalogue.add_request(id)
    }

    pub fn remove_unused_files(&self) {
        self.context.directory.remove_discarded();
        self.context.logs.reclaim(&self.context.directory);
    }
}

impl CommitLog for Disk {
    fn has_committed(&self, id: RequestId) -> Option<bool> {
        self.journal.lock().catalogue.has_committed(id)
    }

    fn forget(&self, id: RequestId) {
        self.journal.lock().catalogue.forget_request(id);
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

/// Logs a failed read of the file at `path`, which belongs to the array `name`, and gives the error for it.
fn unreadable(name: &str, path: &str, cause: &io::Error) -> Error {
    tracing::error!(array = name, file = path, "an array cannot be read: {cause}");
    error!(Unavailable, "its file {path} cannot be read: {cause}").about(format_args!("array {name:?}"))
}
