//! A log's file as the home of segments: how they are read, and how the room of dead ones is given back.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrayd_memory::Charge;
use arrayd_tensor::Result;
use parking_lot::Mutex;

use super::directory::{Directory, log_path};
use super::reader::corrupt;
use super::{DiskContext, unreadable};
use crate::entry::SEGMENT_BYTES;

/// The elements that one checksum covers.
const BLOCK: usize = 16 << 10;

/// Records start at multiples of this, and room is given back in them: the block of common file systems.
pub(super) const PAGE: u64 = 4 << 10;

/// A segment in a log: its elements, and then a CRC-32 for each block of them. It is not empty.
#[derive(Debug)]
pub(crate) struct Extent {
    pub(super) log: u64,
    pub(super) offset: u64,
    /// The bytes of its elements.
    pub len: usize,
    context: Arc<DiskContext>,
    _charge: Charge,
}

/// Which parts of each log are in use.
#[derive(Debug, Default)]
pub(super) struct Logs {
    spaces: Mutex<HashMap<u64, Space>>,
    /// Whether there may be room to give back. Most commits so need not look at every log.
    has_changed: AtomicBool,
}

#[derive(Debug, Default)]
struct Space {
    /// The end of each extent that has a handle, by its start.
    live: BTreeMap<u64, u64>,
    /// A place in each gap between those that may still take room.
    dead: BTreeSet<u64>,
    /// Where the next start would begin to replay the log, if it would. Nothing from there on may go.
    replayed_from: Option<u64>,
}

impl Extent {
    pub(super) fn new(context: &Arc<DiskContext>, log: u64, offset: u64, len: usize) -> Result<Self> {
        let _charge = context.memory.charge(SEGMENT_BYTES)?;
        context.logs.spaces.lock().entry(log).or_default().live.insert(offset, offset + stored_len(len));
        Ok(Self { log, offset, len, context: context.clone(), _charge })
    }

    /// Fills `out` with the elements from byte `start` on. They belong to the array `name`.
    pub fn read(&self, name: &str, start: usize, out: &mut [u8]) -> Result<()> {
        self.context.memory.faults().check_read()?;
        let path = log_path(self.log);
        let file = File::open(self.context.directory.join(&path));
        let read = file.and_then(|file| read_verified(&file, self.log, self.offset, self.len, start, out));
        read.map_err(|cause| unreadable(name, &path, &cause))
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        if let Some(space) = self.context.logs.spaces.lock().get_mut(&self.log) {
            space.live.remove(&self.offset);
            space.dead.insert(self.offset);
            self.context.logs.has_changed.store(true, Relaxed);
        }
    }
}

/// The bytes that an extent with `len` bytes of elements takes.
pub(super) fn stored_len(len: usize) -> u64 {
    (len + 4 * len.div_ceil(BLOCK)) as u64
}

/// A checksum that starts from the place of its bytes, so that bytes from elsewhere do not pass.
pub(super) fn hasher(log: u64, offset: u64) -> crc32fast::Hasher {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update([log.to_le_bytes(), offset.to_le_bytes()].as_flattened());
    hasher
}

/// The checksums of the blocks that `parts` make together, of which the first is at `offset` in `log`.
pub(super) fn checksums(log: u64, mut offset: u64, parts: &[&[u8]]) -> Vec<u8> {
    let (mut sums, mut block, mut filled) = (Vec::new(), hasher(log, offset), 0);
    for mut part in parts.iter().copied() {
        while let Some(piece) =
            part.split_off(..part.len().min(BLOCK - filled)).filter(|piece| !piece.is_empty())
        {
            block.update(piece);
            filled += piece.len();
            if filled == BLOCK {
                (offset, filled) = (offset + BLOCK as u64, 0);
                sums.extend(std::mem::replace(&mut block, hasher(log, offset)).finalize().to_le_bytes());
            }
        }
    }
    sums.extend((filled > 0).then(|| block.finalize().to_le_bytes()).into_iter().flatten());
    sums
}

/// Fills `out` from byte `start` on of the extent of `len` bytes at `offset`.
pub(super) fn read_verified(
    file: &File,
    log: u64,
    offset: u64,
    len: usize,
    start: usize,
    out: &mut [u8],
) -> io::Result<()> {
    let (first, end) = (start - start % BLOCK, start + out.len());
    let (mut before, mut after) =
        (vec![0; start - first], vec![0; end.next_multiple_of(BLOCK).min(len) - end]);
    file.read_exact_at(&mut before, offset + first as u64)?;
    file.read_exact_at(out, offset + start as u64)?;
    file.read_exact_at(&mut after, offset + end as u64)?;
    let found = checksums(log, offset + first as u64, &[&before, out, &after]);
    let mut written = vec![0; found.len()];
    file.read_exact_at(&mut written, offset + (len + 4 * (first / BLOCK)) as u64)?;
    if found == written { Ok(()) } else { Err(corrupt("its contents do not match their checksums")) }
}

impl Logs {
    /// Those that have extents.
    pub fn used(&self) -> HashSet<u64> {
        self.spaces.lock().keys().copied().collect()
    }

    /// Notes that a start would replay `log` from `offset`, or not at all.
    pub fn set_replayed_from(&self, log: u64, offset: Option<u64>) {
        let mut logs = self.spaces.lock();
        let space = logs.entry(log).or_default();
        space.replayed_from = offset;
        self.has_changed.store(true, Relaxed);
        // What follows the last extent of a closed log was never committed.
        space.dead.extend(offset.is_none().then(|| space.live.values().last().copied().unwrap_or(0)));
    }

    /// Has every gap looked at, since an earlier server may have left them.
    pub fn suspect_all_gaps(&self) {
        self.has_changed.store(true, Relaxed);
        for space in self.spaces.lock().values_mut() {
            let starts = space.live.keys().copied().chain([u64::MAX]);
            let gaps = [0].into_iter().chain(space.live.values().copied()).zip(starts);
            space.dead.extend(gaps.filter(|(start, end)| end - start >= PAGE).map(|(start, _)| start));
        }
    }

    /// Removes the logs that are all dead, and frees the dead parts of the others.
    pub fn reclaim(&self, directory: &Directory) {
        if !self.has_changed.swap(false, Relaxed) {
            return;
        }
        let (mut finished, mut gaps) = (Vec::new(), Vec::new());
        self.spaces.lock().retain(|&log, space| {
            let is_used = space.replayed_from.is_some() || !space.live.is_empty();
            if is_used {
                gaps.push((log, space.take_gaps()))
            } else {
                finished.push(log)
            }
            is_used
        });
        finished.into_iter().for_each(|log| directory.remove(&log_path(log)));
        for (log, gaps) in gaps.into_iter().filter(|(_, gaps)| !gaps.is_empty()) {
            // If the file system has no holes, the room comes back with the log's last extent.
            let _ = File::options().write(true).open(directory.join(&log_path(log))).and_then(|file| {
                let len = file.metadata()?.len();
                gaps.into_iter().try_for_each(|gap| punch_hole(&file, gap.start..gap.end.min(len)))
            });
        }
    }
}

impl Space {
    /// The whole pages of each gap in which something has died.
    fn take_gaps(&mut self) -> Vec<Range<u64>> {
        let limit = self.replayed_from.unwrap_or(u64::MAX);
        let later = self.dead.split_off(&limit);
        let gap = |place: u64| {
            let start = self.live.range(..=place).next_back().map_or(0, |(_, &end)| end);
            let end = self.live.range(start..).next().map_or(limit, |(&next, _)| next.min(limit));
            start.next_multiple_of(PAGE)..end - end % PAGE
        };
        let mut gaps: Vec<_> = self.dead.iter().copied().map(gap).filter(|gap| !gap.is_empty()).collect();
        gaps.dedup();
        self.dead = later;
        gaps
    }
}

#[cfg(target_os = "linux")]
fn punch_hole(file: &File, gap: Range<u64>) -> io::Result<()> {
    use rustix::fs::{FallocateFlags, fallocate};
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok(if gap.is_empty() { Ok(()) } else { fallocate(file, flags, gap.start, gap.end - gap.start) }?)
}

#[cfg(not(target_os = "linux"))]
fn punch_hole(_: &File, _: Range<u64>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
