//! The names in a data directory, its lock, and the removal of its files.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrayd_tensor::{ByteCount, Result, bail, error};
use parking_lot::Mutex;
use signal_hook::consts::SIGXFSZ;

use super::unwritable;

pub(super) const ARRAYS: &str = "arrays";
pub(super) const LOGS: &str = "logs";
const LOCK: &str = "lock";

/// How the names of arrays' files end, and those of logs.
const ARROW: &str = "arrow";
const LOG: &str = "log";

/// An empty file with this before the name of an array's file marks that as useless unless it is listed.
const MARK: &str = "pending-";

/// Even a deletion writes new pages to the catalogue, so this file holds room for them.
const SPARE: &str = "spare";
const SPARE_BYTES: usize = 512 << 10;

#[derive(Debug)]
pub(super) struct Directory {
    root: PathBuf,
    /// Files that nothing uses any more. Any thread may let go of one, but not all may block.
    discarded: Mutex<Vec<u64>>,
    /// The system releases it however the process ends.
    _lock: File,
}

impl Directory {
    /// Makes the directory if need be, and locks it.
    pub fn open(root: &Path) -> Result<Self> {
        // Unless it is handled, this signal ends a process that writes past `ulimit -f`.
        signal_hook::flag::register(SIGXFSZ, Arc::default()).map_err(unwritable)?;
        let root = std::path::absolute(root).map_err(unwritable)?;
        make_directory(&root.join(ARRAYS)).map_err(unwritable)?;
        make_directory(&root.join(LOGS)).map_err(unwritable)?;
        let lock = File::options().append(true).create(true).open(root.join(LOCK)).map_err(unwritable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { root, discarded: Mutex::default(), _lock: lock }),
            Err(TryLockError::WouldBlock) => bail!(Unavailable, "it is locked: another server is using it"),
            Err(TryLockError::Error(cause)) => bail!(Unavailable, "it cannot be locked: {cause}"),
        }
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// The numbers of all the files in `folder` that are named as arrays' files are. Others are not ours.
    pub fn file_ids(&self, folder: &str) -> Result<HashSet<u64>> {
        self.ids(folder, "", ARROW)
    }

    /// The same for logs.
    pub fn log_ids(&self, folder: &str) -> Result<HashSet<u64>> {
        self.ids(folder, "", LOG)
    }

    /// The numbers of the files that are marked.
    pub fn marked_ids(&self) -> Result<HashSet<u64>> {
        self.ids("", MARK, ARROW)
    }

    fn ids(&self, folder: &str, prefix: &str, ending: &str) -> Result<HashSet<u64>> {
        let list = || {
            let (mut ids, folder) = (HashSet::new(), self.join(folder));
            for entry in folder.try_exists()?.then(|| fs::read_dir(folder)).transpose()?.into_iter().flatten()
            {
                let entry = entry?;
                if entry.file_type()?.is_file() {
                    ids.extend(
                        entry.file_name().to_str().and_then(|name| id_in(name.strip_prefix(prefix)?, ending)),
                    );
                }
            }
            Ok(ids)
        };
        list().map_err(|cause: io::Error| error!(Unavailable, "its files cannot be listed: {cause}"))
    }

    /// Lets the next start remove an array's file, unless the catalogue lists it. If the mark cannot be
    /// made, the worst that can follow is that a useless file is set aside.
    pub fn mark(&self, id: u64) {
        drop(File::create(self.join(&mark_name(id))));
    }

    /// Removes marks, durably.
    pub fn unmark(&self, ids: impl IntoIterator<Item = u64>) {
        let count = ids.into_iter().inspect(|&id| self.remove(&mark_name(id))).count();
        if count > 0
            && let Err(cause) = sync(&self.root)
        {
            tracing::warn!("the data directory cannot be synced: {cause}");
        }
    }

    /// Refuses a file that would not fit even in the blocks that are reserved for root. A file system
    /// that does not tell its size is left to refuse the writes.
    pub fn check_room(&self, bytes: usize) -> Result<()> {
        let known = rustix::fs::statvfs(self.join(ARRAYS)).ok().filter(|system| system.f_blocks > 0);
        let free = known.map_or(usize::MAX, |system| system.f_bfree.saturating_mul(system.f_frsize) as usize);
        if bytes > free {
            let (bytes, free) = (ByteCount(bytes), ByteCount(free));
            bail!(StorageFull, "the data directory has no room: {bytes} are needed, and {free} are free");
        }
        Ok(())
    }

    /// Makes the names in `folder` durable.
    pub fn sync_folder(&self, folder: &str) -> Result<()> {
        sync(&self.join(folder)).map_err(unwritable)
    }

    /// Gives a file another name, durably.
    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.join(from), self.join(to)).and_then(|()| sync(&self.root))
    }

    /// Notes that an array's file is to be removed. It does not block.
    pub fn discard(&self, id: u64) {
        self.discarded.lock().push(id);
    }

    pub fn remove_discarded(&self) {
        let discarded = std::mem::take(&mut *self.discarded.lock());
        for id in discarded {
            self.remove(&array_path(id));
            self.remove(&mark_name(id));
        }
    }

    /// A file that cannot be removed is only litter, for the next start to try again.
    pub fn remove(&self, name: &str) {
        match fs::remove_file(self.join(name)) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                tracing::warn!("{name} cannot be removed from the data directory: {cause}");
            }
            _ => {}
        }
    }

    /// Takes the spare room, unless it is held already.
    pub fn hold_spare(&self) -> Result<()> {
        let path = self.join(SPARE);
        if fs::metadata(&path).is_ok_and(|spare| spare.len() >= SPARE_BYTES as u64) {
            return Ok(());
        }
        fs::write(path, vec![0; SPARE_BYTES]).map_err(unwritable)
    }

    /// Makes `attempt`, and if that fails makes it again with the spare room.
    pub fn with_spare<T, E>(&self, mut attempt: impl FnMut() -> Result<T, E>) -> Result<T, E> {
        attempt().or_else(|_| {
            self.remove(SPARE);
            attempt()
        })
    }
}

/// Where an array's file is, within the directory. No user's text has a part in that.
pub(super) fn array_path(id: u64) -> String {
    format!("{ARRAYS}/{}", file_name(id))
}

fn mark_name(id: u64) -> String {
    format!("{MARK}{}", file_name(id))
}

pub(super) fn file_name(id: u64) -> String {
    name_with(id, ARROW)
}

pub(super) fn log_path(id: u64) -> String {
    format!("{LOGS}/{}", log_name(id))
}

pub(super) fn log_name(id: u64) -> String {
    name_with(id, LOG)
}

fn name_with(id: u64, ending: &str) -> String {
    format!("arrayd-{id:016x}.{ending}")
}

fn id_in(name: &str, ending: &str) -> Option<u64> {
    let (digits, _) = name.strip_prefix("arrayd-")?.split_once('.')?;
    u64::from_str_radix(digits, 16).ok().filter(|&id| name_with(id, ending) == name)
}

/// Makes a directory and those above it, durably.
fn make_directory(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    fs::create_dir_all(path)?;
    path.ancestors().skip(1).take(missing).try_for_each(sync)
}

fn sync(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}
