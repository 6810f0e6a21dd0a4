//! Logical backups: a tar file of the stored arrays and the published programs, and its restore.

mod compare;
mod export;
mod manifest;
mod reader;
mod restore;
mod writer;

pub use self::export::{Backup, Contents};
pub use self::restore::{Existing, Options, Outcome, restore};

/// A backup or a restore has no overall deadline. It must move this many bytes within each `--timeout`.
const PROGRESS: usize = 1 << 20;
