//! Writes a log past the system's page cache, where the file system allows that.
//!
//! A record is synced at once, so the cache would save no write, and filling fresh pages of it takes longer than the
//! write to a fast disk. Direct writes must be of whole pages, from memory that is aligned to a page.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::log::PAGE;

/// A longer record is written in several parts.
const BUFFER_BYTES: usize = 2 << 20;

pub(super) struct LogWriter {
    file: File,
    /// The end of the last record that was synced.
    pub end: u64,
    /// Has `BUFFER_BYTES` from its first page boundary on.
    buffer: Vec<u8>,
}

impl std::fmt::Debug for LogWriter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "LogWriter({})", self.end)
    }
}

impl LogWriter {
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = File::create_new(path)?;
        set_direct(&file, true);
        Ok(Self { file, end: 0, buffer: vec![0; BUFFER_BYTES + PAGE as usize] })
    }

    /// Writes and syncs the record that `parts` make, with zeros up to the next page.
    pub fn append<'a>(&mut self, parts: impl Iterator<Item = &'a [u8]>) -> io::Result<()> {
        let skipped = self.buffer.as_ptr().addr().wrapping_neg() % PAGE as usize;
        let buffer = &mut self.buffer[skipped..][..BUFFER_BYTES];
        let (mut offset, mut filled) = (self.end, 0);
        for mut part in parts {
            while !part.is_empty() {
                if filled == BUFFER_BYTES {
                    write_at(&self.file, buffer, offset)?;
                    (offset, filled) = (offset + BUFFER_BYTES as u64, 0);
                }
                let (piece, rest) = part.split_at(part.len().min(BUFFER_BYTES - filled));
                buffer[filled..][..piece.len()].copy_from_slice(piece);
                (filled, part) = (filled + piece.len(), rest);
            }
        }
        let padded = filled.next_multiple_of(PAGE as usize);
        buffer[filled..padded].fill(0);
        write_at(&self.file, &buffer[..padded], offset)?;
        self.file.sync_data()?;
        self.end = offset + padded as u64;
        Ok(())
    }

    /// Cuts off whatever a failed [`append`](Self::append) has left.
    pub fn truncate(&self) -> io::Result<()> {
        self.file.set_len(self.end)
    }
}

fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    match file.write_all_at(bytes, offset) {
        // The device has larger blocks than a page, or the write was cut short in the midst of one.
        Err(cause) if cause.kind() == ErrorKind::InvalidInput => {
            set_direct(file, false);
            file.write_all_at(bytes, offset)
        }
        written => written,
    }
}

/// A file system that has no direct I/O refuses this, and then uses the cache.
#[cfg(target_os = "linux")]
fn set_direct(file: &File, is_direct: bool) {
    use rustix::fs::{OFlags, fcntl_setfl};
    let _ = fcntl_setfl(file, if is_direct { OFlags::DIRECT } else { OFlags::empty() });
}

#[cfg(not(target_os = "linux"))]
fn set_direct(_: &File, _: bool) {}
