//! Opens, writes and syncs the local files that drafts and records are made of.

use std::fs::File;
use std::io::Write;

use arrayd_tensor::{Cancel, Result};
use rustix::fs::{Mode, OFlags, mkdirat, openat, renameat};
use rustix::io::Errno;

use crate::storage::failure;

/// How much is written between looks at the deadline.
const PIECE: usize = 4 << 20;

pub fn open(parent: &File, name: &str, flags: OFlags) -> Result<File, Errno> {
    openat(parent, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::from_raw_mode(0o666))
        .map(File::from)
}

pub fn sync(file: &File) -> Result<()> {
    file.sync_all().map_err(failure)
}

pub fn make_folder(parent: &File, name: &str) -> Result<()> {
    match mkdirat(parent, name, Mode::from_raw_mode(0o777)) {
        Ok(()) | Err(Errno::EXIST) => Ok(()),
        Err(cause) => Err(failure(cause)),
    }
}

/// Moves a folder, and says whether it did. A folder replaces nothing but an empty folder.
pub fn move_folder(from: &File, name: &str, to: &File, new_name: &str) -> Result<bool> {
    match renameat(from, name, to, new_name) {
        Ok(()) => sync(to).map(|()| true),
        Err(Errno::NOTEMPTY | Errno::EXIST | Errno::NOTDIR) => Ok(false),
        Err(cause) => Err(failure(cause)),
    }
}

pub fn write(folder: &File, key: &str, bytes: &[u8], cancel: &Cancel) -> Result<()> {
    let mut file = open(folder, key, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC).map_err(failure)?;
    for piece in bytes.chunks(PIECE) {
        cancel.check()?;
        file.write_all(piece).map_err(failure)?;
    }
    file.sync_data().map_err(failure)
}
