//! Reads npy files and the members of npz files by byte range.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Range;

use arrayd_files::Arrangement;
use arrayd_files::codecs::most_compressed;
use arrayd_formats::NpyHeader;
use arrayd_formats::npz::{self, Member};
use arrayd_memory::{Charge, Memory};
use arrayd_source::Grid;
use arrayd_tensor::{BufferMut, Cancel, Error, Result, Tuple, bail, byte_size, error};

use crate::chunk::Fetched;
use crate::storage::{Object, Pinned, Span, Storage, VersionToken, version};

const CHUNK: usize = 1 << 20;

/// A first read, which holds any usual header.
const HEAD: usize = 4096;

#[derive(Debug)]
pub struct Npy {
    file: Pinned,
    grid: Grid,
    arrangement: Arrangement,
    /// Where the npy file lies in `file`.
    stored: Range<u64>,
    /// The npz member, if it is one chunk. It is then read whole, so its checksum is checked.
    whole: Option<Member>,
    header_len: usize,
}

/// A file, and a part of it that has been read already.
struct Window<'a> {
    file: &'a Pinned,
    start: u64,
    bytes: &'a [u8],
}

impl Window<'_> {
    fn read(&self, range: Range<u64>, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        if range.end > self.file.token.size() {
            bail!(InvalidArgument, "the file is cut short");
        }
        let held = range
            .start
            .checked_sub(self.start)
            .and_then(|start| self.bytes.get(start as usize..(range.end - self.start) as usize));
        held.map_or_else(|| self.file.read(range, memory, cancel), |held| memory.copy(held))
    }
}

fn unreadable(cause: io::Error) -> Error {
    cause
        .downcast()
        .unwrap_or_else(|cause| error!(InvalidArgument, "the npz member cannot be inflated: {cause}"))
}

impl Npy {
    pub fn open(storage: &Storage, key: &str, memory: &Memory, cancel: &Cancel) -> Result<Option<Self>> {
        let Some(head) = storage.read(key, Span::First(HEAD), memory, cancel)? else { return Ok(None) };
        let file = Pinned::new(storage, key, &head);
        let window = Window { file: &file, start: 0, bytes: &head.bytes };
        Self::within(&window, 0..file.token.size(), None, memory, cancel).map(Some)
    }

    fn within(
        window: &Window,
        stored: Range<u64>,
        member: Option<&Member>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Self> {
        let deflated = member.filter(|member| member.is_deflated());
        let stored_len = stored.end - stored.start;
        let len = deflated.map_or(stored_len, |member| member.len);
        if stored_len > most_compressed(len as usize) as u64 {
            bail!(
                InvalidArgument,
                "the npz member takes {stored_len} bytes, far more than the {len} that it holds"
            );
        }
        let first = |count: usize| {
            if count as u64 > len {
                bail!(InvalidArgument, "the npy file is cut short inside its header");
            }
            // A deflate stream starts with its Huffman tables, so allow for those.
            let needed =
                if deflated.is_some() { stored_len.min(2 * count as u64 + 1024) } else { count as u64 };
            let bytes = window.read(stored.start..stored.start + needed, memory, cancel)?;
            let Some(member) = deflated else { return Ok(bytes) };
            let mut inflated = memory.alloc(count)?;
            member.reader(&bytes[..]).read_exact(&mut inflated).map_err(unreadable)?;
            Ok(inflated)
        };
        let text = NpyHeader::locate(&first(NpyHeader::LEAD)?)?;
        let header_len = text.end;
        let NpyHeader { dtype, big_endian, fortran_order, mut shape } =
            NpyHeader::parse(&first(header_len)?[text])?;
        let (needed, found) = (byte_size(dtype, &shape)?, len - header_len as u64);
        if found < needed as u64 {
            let shape = Tuple(&shape);
            bail!(
                InvalidArgument,
                "the npy file is cut short: {dtype} of shape {shape} takes {needed} bytes, not {found}"
            );
        }

        let arrangement = Arrangement::new(shape.len(), fortran_order, big_endian);
        if fortran_order {
            shape.reverse();
        }
        let mut grid = Grid::runs(dtype, &shape, if deflated.is_some() { usize::MAX } else { CHUNK });
        if fortran_order {
            grid.shape.reverse();
            grid.chunk.reverse();
        }
        let is_one_chunk = grid.chunk_bytes() >= needed;
        Ok(Self {
            file: window.file.clone(),
            grid,
            arrangement,
            stored,
            whole: member.filter(|_| is_one_chunk).cloned(),
            header_len,
        })
    }

    pub fn grid(&self) -> &Grid {
        &self.grid
    }

    /// A number that changes whenever the file does.
    pub fn version(&self) -> u64 {
        version([&self.file.token])
    }

    pub fn storage(&self) -> &Storage {
        &self.file.storage
    }

    /// A member that is read whole is held as it is stored, beside its header and its elements.
    pub fn read_bytes(&self) -> usize {
        let stored = Memory::footprint((self.stored.end - self.stored.start) as usize);
        if self.whole.is_some() { stored.saturating_add(Memory::footprint(self.header_len)) } else { 0 }
    }

    pub fn chunk(
        &self,
        index: &[usize],
        known: Option<&VersionToken>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Fetched> {
        if known == Some(&self.file.token) {
            return Ok(Fetched::Unchanged);
        }
        let (Grid { dtype, shape, chunk, .. }, inside) = (&self.grid, self.grid.inside(index));
        let len = byte_size(*dtype, &inside)?;
        let bytes = match &self.whole {
            Some(member) => self.read_whole(member, len, memory, cancel)?,
            None => {
                let strides = self.arrangement.layout(shape).strides;
                let place: usize =
                    (0..index.len()).map(|axis| index[axis] * chunk[axis] * strides[axis] as usize).sum();
                let start = self.stored.start + (self.header_len + place * dtype.size()) as u64;
                self.file.read(start..start + len as u64, memory, cancel)?
            }
        };
        let tensor = self.arrangement.tensor(*dtype, &inside, inside.clone(), bytes)?;
        // A write through a memory map need not change a file's times, so a cached copy could go stale. The
        // operating system caches the file's bytes anyway.
        let may_be_mapped = matches!(self.storage(), Storage::Folder(_))
            && !self.whole.as_ref().is_some_and(Member::is_deflated);
        Ok(Fetched::Fresh(tensor, self.file.reliable_token().filter(|_| !may_be_mapped)))
    }

    fn read_whole(&self, member: &Member, len: usize, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        if member.len != (self.header_len + len) as u64 {
            bail!(InvalidArgument, "the npz member is longer than its header says");
        }
        let (mut header, mut elements) = (memory.alloc(self.header_len)?, memory.alloc(len)?);
        let stored = self.file.read(self.stored.clone(), memory, cancel)?;
        let mut reader = member.reader(&stored[..]);
        for piece in [&mut header[..]].into_iter().chain(elements.chunks_mut(CHUNK)) {
            cancel.check()?;
            reader.read_exact(piece).map_err(unreadable)?;
        }
        Ok(elements)
    }

    pub fn verify(&self, cancel: &Cancel) -> Result<()> {
        self.file.verify(cancel)
    }
}

/// An npz file's directory.
pub struct Archive {
    file: Pinned,
    tail: Object,
    members: BTreeMap<String, Member>,
    _charge: Charge,
}

impl Archive {
    pub fn open(storage: &Storage, key: &str, memory: &Memory, cancel: &Cancel) -> Result<Option<Self>> {
        let Some(tail) = storage.read(key, Span::Last(npz::TAIL), memory, cancel)? else { return Ok(None) };
        let file = Pinned::new(storage, key, &tail);
        let directory = Self::window(&file, &tail).read(
            npz::directory(&tail.bytes, file.token.size())?,
            memory,
            cancel,
        )?;
        let _charge = memory.charge(4 * directory.len())?;
        Ok(Some(Self { members: npz::members(&directory)?, file, tail, _charge }))
    }

    fn window<'a>(file: &'a Pinned, tail: &'a Object) -> Window<'a> {
        Window { file, start: file.token.size().saturating_sub(tail.bytes.len() as u64), bytes: &tail.bytes }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.members.keys().map(String::as_str)
    }

    pub fn member(&self, name: &str, memory: &Memory, cancel: &Cancel) -> Result<Npy> {
        let member =
            self.members.get(name).ok_or_else(|| error!(NotFound, "the npz file has no such member"))?;
        let (file, size) = (&self.file, self.file.token.size());
        let start = member.offset.min(size);
        let head =
            Self::window(file, &self.tail).read(start..size.min(start + HEAD as u64), memory, cancel)?;
        Npy::within(
            &Window { file, start, bytes: &head },
            member.data(&head, size)?,
            Some(member),
            memory,
            cancel,
        )
    }
}
