//! Opens and syncs the local files that drafts and records are made of.

use std::fs::File;

use arrayd_tensor::Result;
use rustix::fs::{Mode, OFlags, openat};
use rustix::io::Errno;

use crate::storage::failure;

pub fn open(parent: &File, name: &str, flags: OFlags) -> Result<File, Errno> {
    openat(parent, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::from_raw_mode(0o666))
        .map(File::from)
}

pub fn sync(file: &File) -> Result<()> {
    file.sync_all().map_err(failure)
}
