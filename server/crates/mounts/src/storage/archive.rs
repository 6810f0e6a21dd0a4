//! A zipped Zarr store. Its keys are only ever looked up in its directory, so none can lead to another file.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arrayd_files::codecs::most_compressed;
use arrayd_formats::zip::{Directory, LOCAL_HEADER, Member};
use arrayd_memory::{Charge, Memory};
use arrayd_tensor::{BufferMut, Cancel, Result, bail, error};

use super::entries::{Entries, Occupant};
use super::object::{Got, Object, Span};
use super::{Pinned, ReadAhead, VersionToken, now};
use crate::name;
use crate::zarr::METADATA_FILES;

/// More than the extra fields that the usual tools put in a local header. A longer one costs a second read.
const EXTRA: usize = 64;

/// How much is inflated between looks at the deadline.
const PIECE: usize = 4 << 20;

/// What is in an archive. Requests share it.
#[derive(Debug)]
pub struct Contents {
    directory: Directory,
    /// The folder in the archive that holds all of Zarr's metadata, which keys leave out.
    top: String,
    /// The length of each member's local header, or zero until that has been read.
    header_lens: Box<[AtomicU32]>,
}

impl Contents {
    /// `None` if the archive holds no Zarr metadata.
    pub fn new(directory: Directory, charge: &mut Charge) -> Result<Option<Self>> {
        let names = directory.members().iter().map(|member| name::parent(directory.name(member)));
        let folders = names.filter(|(_, file)| METADATA_FILES.contains(file)).map(|(folder, _)| folder);
        let Some(top) = folders.reduce(common_folder).map(String::from) else { return Ok(None) };
        let count = directory.members().len();
        charge.resize(charge.bytes() + count * size_of::<AtomicU32>())?;
        Ok(Some(Self { directory, top, header_lens: (0..count).map(|_| AtomicU32::new(0)).collect() }))
    }

    pub fn size_in_memory(&self) -> usize {
        self.directory.size_in_memory() + self.top.len() + size_of_val(&*self.header_lens)
    }
}

/// The deepest folder that is both or above both.
fn common_folder<'a>(a: &'a str, b: &'a str) -> &'a str {
    let shared = a.split('/').zip(b.split('/')).take_while(|(a, b)| a == b);
    &a[..shared.map(|(segment, _)| segment.len() + 1).sum::<usize>().saturating_sub(1)]
}

/// One version of an archive, as one request sees it.
#[derive(Debug)]
pub struct Archive {
    pub file: Arc<Pinned>,
    contents: Arc<Contents>,
    _charge: Charge,
}

impl Archive {
    pub fn new(file: Arc<Pinned>, contents: Arc<Contents>, memory: &Memory) -> Result<Self> {
        Ok(Self { _charge: memory.charge(contents.size_in_memory())?, file, contents })
    }

    /// The most that reading a member of `len` bytes holds beside those.
    pub fn read_bytes(len: usize) -> usize {
        Memory::footprint(most_compressed(len).saturating_add(LOCAL_HEADER + name::MAX_NAME + EXTRA))
    }

    /// The key for a `path` in the archive, which may or may not start with the folder that was zipped.
    pub fn key_of<'a>(&self, path: &'a str) -> &'a str {
        let top = &self.contents.top;
        match path.strip_prefix(top.as_str()) {
            Some(rest) if (rest.is_empty() || rest.starts_with('/')) && self.inside(top, "").1.is_empty() => {
                rest.trim_start_matches('/')
            }
            _ => path,
        }
    }

    fn find(&self, key: &str) -> Option<(&Member, &AtomicU32)> {
        let Contents { directory, top, header_lens } = &*self.contents;
        let at = directory.position(&name::join(top, key))?;
        Some((&directory.members()[at], &header_lens[at]))
    }

    /// The start of the names in the folder at `key`, and the members whose names go on with `prefix`.
    fn inside(&self, key: &str, prefix: &str) -> (String, &[Member]) {
        let start = name::join(&self.contents.top, &name::join(key, ""));
        let members = self.contents.directory.starting_with(&format!("{start}{prefix}"));
        (start, members)
    }

    /// Whether anything but metadata is compressed in the folder at `key`, and so cannot be read by range.
    pub fn has_deflated_chunks(&self, key: &str) -> bool {
        let is_chunk =
            |member| !METADATA_FILES.contains(&name::parent(self.contents.directory.name(member)).1);
        self.inside(key, "").1.iter().any(|member| member.is_deflated() && is_chunk(member))
    }

    pub fn version_token(&self, key: &str) -> Option<VersionToken> {
        self.find(key).map(|(member, _)| self.file.token.of_member(member.len))
    }

    pub fn occupant(&self, key: &str) -> Occupant {
        match self.find(key) {
            _ if !self.inside(key, "").1.is_empty() => Occupant::Folder,
            Some(_) => Occupant::File,
            None => Occupant::Nothing,
        }
    }

    /// Adds the folders in the one at `key`. Files are left out, since only Zarr is read inside an archive.
    pub fn entries(&self, key: &str, prefix: &str, entries: &mut Entries, cancel: &Cancel) -> Result<()> {
        let (directory, (start, mut members)) = (&self.contents.directory, self.inside(key, prefix));
        while let Some(first) = members.first() {
            cancel.check()?;
            let path = directory.name(first);
            let Some((folder, _)) = path[start.len()..].split_once('/') else {
                members = &members[1..];
                continue;
            };
            if name::is_valid(folder) {
                entries.push(folder, true, false, None)?;
            }
            let inner = &path[..=start.len() + folder.len()];
            members = &members[members.partition_point(|member| directory.name(member).starts_with(inner))..];
        }
        Ok(())
    }

    /// As [`Storage::get`](super::Storage::get). A member that is read whole has its checksum checked.
    pub fn get(
        &self,
        key: &str,
        span: &Span,
        known: Option<&VersionToken>,
        ahead: Option<&ReadAhead>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Got> {
        let Some((member, header_len)) = self.find(key) else { return Ok(Got::Absent) };
        let token = self.file.token.of_member(member.len);
        if known == Some(&token) {
            return Ok(Got::Unchanged(token));
        }
        member.check()?;
        let size = self.file.token.size();
        let read = |range: Range<u64>| match ahead {
            Some(ahead) => ahead.read(&self.file, range, memory, cancel),
            None => self.file.read(range, memory, cancel),
        };
        let read_header = |len: u64| {
            let bytes = read(member.offset.min(size)..member.offset.saturating_add(len).min(size))?;
            header_len.store(member.header_len(&bytes)?, Relaxed);
            Ok::<_, arrayd_tensor::Error>(bytes)
        };
        let range = span.within(member.len)?;
        let bytes = if range == (0..member.len) {
            let likely = LOCAL_HEADER + self.contents.directory.name(member).len() + EXTRA;
            let first = read_header(member.stored_len.saturating_add(likely as u64))?;
            let data = member.data(header_len.load(Relaxed), size)?;
            match first.get((data.start - member.offset) as usize..(data.end - member.offset) as usize) {
                Some(stored) => inflate(member, stored, memory, cancel)?,
                None => {
                    drop(first);
                    inflate(member, &read(data)?, memory, cancel)?
                }
            }
        } else if member.is_deflated() {
            bail!(Internal, "a range of a compressed member of a zip archive was asked for");
        } else {
            if header_len.load(Relaxed) == 0 {
                read_header(LOCAL_HEADER as u64)?;
            }
            let start = member.data(header_len.load(Relaxed), size)?.start;
            read(start + range.start..start + range.end)?
        };
        // The archive is pinned, so any time at which it has been written will do.
        let read_at = now().max(token.time() + 2 * token.resolution());
        Ok(Got::Object(Object { bytes, token, is_reliable: self.file.is_reliable, read_at }))
    }
}

fn inflate(member: &Member, stored: &[u8], memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
    let (mut bytes, mut reader) = (memory.alloc(member.len as usize)?, member.reader(stored));
    for piece in bytes.chunks_mut(PIECE) {
        cancel.check()?;
        reader.read_exact(piece).map_err(|cause| {
            cause
                .downcast()
                .unwrap_or_else(|cause| error!(InvalidArgument, "the zip archive is damaged: {cause}"))
        })?;
    }
    Ok(bytes)
}
