//! The records of a log, each of which commits a group of appends and region writes with one sync.
//!
//! A record is a prefix, its extents, its changes as JSON, and zeros up to the next page. The prefix has a mark, the
//! bytes of the extents and of the JSON, and a CRC-32 of those two numbers and the JSON.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrayd_tensor::{Buffer, Result};
use serde::{Deserialize, Serialize};

use super::DiskContext;
use super::log::{Extent, PAGE, checksums, hasher, stored_len};
use super::log_writer::LogWriter;

const MARK: &[u8; 4] = b"ALOG";
const PREFIX: usize = 24;

/// An append or a region write to a durable array.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct LoggedChange {
    pub name: String,
    /// The version that it changes, and the one that it makes.
    pub base: u64,
    pub version: u64,
    /// That of its value.
    pub shape: Vec<usize>,
    /// The start, the step and the length of the region along each axis, unless it is an append.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Vec<[usize; 3]>>,
    /// Where its extent is, unless its value is empty.
    pub offset: Option<u64>,
}

/// A record that is being put together.
#[derive(Debug)]
pub(crate) struct RecordDraft {
    context: Arc<DiskContext>,
    log: u64,
    start: u64,
    /// The elements of each extent, and where it ends.
    extents: Vec<(Buffer, u64)>,
    pub changes: Vec<LoggedChange>,
}

/// How much a draft had at some time.
#[derive(Clone, Copy, Default)]
pub(crate) struct Savepoint {
    extents: usize,
    changes: usize,
}

impl RecordDraft {
    pub(super) fn new(context: &Arc<DiskContext>, log: u64, start: u64) -> Self {
        Self { context: context.clone(), log, start, extents: Vec::new(), changes: Vec::new() }
    }

    /// The extent that these resident `elements` will be, and its offset.
    pub fn add(&mut self, elements: &Buffer) -> Result<(Extent, u64)> {
        let offset = self.extents_end();
        let extent = Extent::new(&self.context, self.log, offset, elements.len())?;
        self.extents.push((elements.clone(), offset + stored_len(elements.len())));
        Ok((extent, offset))
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint { extents: self.extents.len(), changes: self.changes.len() }
    }

    /// Takes back what was added since `savepoint`. Its extents must have been dropped.
    pub fn roll_back(&mut self, savepoint: Savepoint) {
        self.extents.truncate(savepoint.extents);
        self.changes.truncate(savepoint.changes);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.extents.is_empty() && self.changes.is_empty()
    }

    fn extents_end(&self) -> u64 {
        self.extents.last().map_or(self.start + PREFIX as u64, |(_, end)| *end)
    }

    /// Writes and syncs the record, at the end of the log for which it was begun.
    pub(super) fn write(&self, writer: &mut LogWriter) -> io::Result<()> {
        let text = serde_json::to_vec(&self.changes)?;
        let lens = [self.extents_end() - self.start - PREFIX as u64, text.len() as u64].map(u64::to_le_bytes);
        let crc = checksum(self.log, self.start, lens.as_flattened(), &text).to_le_bytes();
        let sums = |(elements, end): &(Buffer, u64)| {
            checksums(self.log, end - stored_len(elements.len()), &[elements])
        };
        let sums: Vec<_> = self.extents.iter().map(sums).collect();

        let extents = self.extents.iter().zip(&sums).flat_map(|((elements, _), sums)| [&elements[..], sums]);
        writer.append([&MARK[..], lens.as_flattened(), &crc].into_iter().chain(extents).chain([&text[..]]))
    }
}

/// The changes and the end of the record at `start`, if there is one in the `file_len` bytes of `file`. Its extents are
/// not verified.
pub(super) fn read(
    file: &File,
    file_len: u64,
    log: u64,
    start: u64,
) -> io::Result<Option<(Vec<LoggedChange>, u64)>> {
    let Some(left) = file_len.checked_sub(start + PREFIX as u64) else { return Ok(None) };
    let mut prefix = [0; PREFIX];
    file.read_exact_at(&mut prefix, start)?;
    let (mark, lens, crc) = (&prefix[..4], &prefix[4..20], &prefix[20..]);
    let [extents_len, text_len] = [0, 1].map(|at| u64::from_le_bytes(lens.as_chunks().0[at]));
    if mark != MARK || extents_len.saturating_add(text_len) > left {
        return Ok(None);
    }
    let (text_start, mut text) = (start + PREFIX as u64 + extents_len, vec![0; text_len as usize]);
    file.read_exact_at(&mut text, text_start)?;
    if crc != checksum(log, start, lens, &text).to_le_bytes() {
        return Ok(None);
    }
    Ok(Some((serde_json::from_slice(&text)?, (text_start + text_len).next_multiple_of(PAGE))))
}

fn checksum(log: u64, start: u64, lens: &[u8], text: &[u8]) -> u32 {
    let mut hasher = hasher(log, start);
    hasher.update(lens);
    hasher.update(text);
    hasher.finalize()
}
