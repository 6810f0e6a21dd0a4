//! Zip archives, such as npz files and zipped Zarr stores. The caller reads the byte ranges that this module names.

use std::cell::Cell;
use std::cmp::Reverse;
use std::io::{self, BufRead, Read};
use std::ops::{Deref, Range};

use arrayd_tensor::{Allocator, Charge, Error, Result, bail, error};
use flate2::Crc;
use flate2::bufread::DeflateDecoder;
use rawzip::{
    CompressionMethod, CreatorSystem, MAX_CENTRAL_DIRECTORY_RECORD_SIZE, RECOMMENDED_BUFFER_SIZE, ReaderAt,
    ZipFileHeaderRecord, ZipLocator,
};

/// How many bytes [`Member::header_len`] needs.
pub const LOCAL_HEADER: usize = 30;

/// The bytes of a record in the directory, before its name.
const RECORD: u64 = 46;

/// The most bytes of a directory that are read at a time.
const PIECE: u64 = 4 << 20;

/// The files in an archive, in the order of their names. Of several with one name, only the last counts.
#[derive(Debug)]
pub struct Directory {
    names: String,
    members: Vec<Member>,
}

/// A file in an archive.
#[derive(Clone, Debug)]
pub struct Member {
    /// Where its local header lies.
    pub offset: u64,
    /// Its length once it is inflated.
    pub len: u64,
    /// Its length in the archive.
    pub stored_len: u64,
    /// Where its name lies in those of the directory.
    name: Range<usize>,
    crc: u32,
    method: CompressionMethod,
    is_encrypted: bool,
    is_link: bool,
}

fn damaged(fault: impl std::fmt::Display) -> Error {
    error!(InvalidArgument, "the zip archive is damaged: {fault}")
}

/// A file as rawzip reads it. That passes over some failures of a read, so the first is kept here.
struct Source<F> {
    size: u64,
    read: F,
    failure: Cell<Option<Error>>,
}

impl<B: Deref<Target = [u8]>, F: Fn(Range<u64>) -> Result<B>> ReaderAt for Source<F> {
    fn read_at(&self, out: &mut [u8], offset: u64) -> io::Result<usize> {
        let len = self.size.saturating_sub(offset).min(out.len() as u64);
        if len == 0 {
            return Ok(0);
        }
        let bytes = (self.read)(offset..offset + len).map_err(|error| {
            self.failure.set(self.failure.take().or(Some(error)));
            io::ErrorKind::Other
        })?;
        out[..bytes.len()].copy_from_slice(&bytes);
        Ok(bytes.len())
    }
}

impl Directory {
    /// Reads the directory of a file of `size` bytes. It comes with the charge for its memory.
    pub fn read<B: Deref<Target = [u8]>>(
        size: u64,
        read: impl Fn(Range<u64>) -> Result<B>,
        memory: &Allocator,
    ) -> Result<(Self, Charge)> {
        let source = Source { size, read, failure: Cell::new(None) };
        let parsed = Self::parse(&source, size, memory);
        source.failure.take().map_or(parsed, Err)
    }

    fn parse(source: &dyn ReaderAt, size: u64, memory: &Allocator) -> Result<(Self, Charge)> {
        let mut buffer = memory.alloc(RECOMMENDED_BUFFER_SIZE)?;
        let archive = ZipLocator::new()
            .locate_in_reader(source, &mut buffer, size)
            .map_err(|_| damaged("it does not end as a zip archive does"))?;
        let len = size.saturating_sub(archive.directory_offset());
        buffer.resize(len.min(PIECE.max(MAX_CENTRAL_DIRECTORY_RECORD_SIZE as u64)) as usize)?;

        let count = archive.entries_hint().min(len / RECORD) as usize;
        let mut charge = memory.charge(count.saturating_mul(size_of::<Member>()))?;
        let mut directory = Self { names: String::new(), members: Vec::with_capacity(count) };
        let mut records = archive.entries(&mut buffer);
        while let Some(record) = records
            .next_entry()
            .map_err(|cause| damaged(format_args!("its directory cannot be read: {cause}")))?
        {
            directory.push(&record, &mut charge)?;
        }
        let Self { names, members } = &mut directory;
        members.sort_unstable_by_key(|member| (&names[member.name.clone()], Reverse(member.name.start)));
        members.dedup_by_key(|member| &names[member.name.clone()]);
        charge.resize(directory.size_in_memory())?;
        Ok((directory, charge))
    }

    /// Adds a member, unless it is a folder, or one of the resource forks that macOS adds.
    fn push(&mut self, record: &ZipFileHeaderRecord, charge: &mut Charge) -> Result<()> {
        let Ok(name) = str::from_utf8(record.file_path().as_bytes()) else { return Ok(()) };
        // Some tools on Windows write its backslashes.
        let is_from_windows = record.version_made_by().creator_system() != CreatorSystem::UNIX;
        let name = if is_from_windows { &name.replace('\\', "/") } else { name };
        let name = name.trim_start_matches("./").trim_start_matches('/');
        if name.is_empty() || name.ends_with('/') || name.starts_with("__MACOSX/") {
            return Ok(());
        }
        // While either grows, its old bytes lie beside the new.
        if self.members.len() == self.members.capacity() {
            let count = self.members.len() / 2 * 3 + 16;
            charge.resize(self.size_in_memory() + count * size_of::<Member>())?;
            self.members.reserve_exact(count - self.members.len());
        }
        if self.names.len() + name.len() > self.names.capacity() {
            let len = (self.names.len() + name.len()) / 2 * 3 + 16;
            charge.resize(self.size_in_memory() + len)?;
            self.names.reserve_exact(len - self.names.len());
        }
        self.members.push(Member {
            offset: record.local_header_offset(),
            len: record.uncompressed_size_hint(),
            stored_len: record.compressed_size_hint(),
            name: self.names.len()..self.names.len() + name.len(),
            crc: record.crc32(),
            method: record.compression_method(),
            is_encrypted: record.flags().is_encrypted(),
            is_link: record.mode().is_symlink(),
        });
        self.names.push_str(name);
        Ok(())
    }

    /// The bytes that it takes.
    pub fn size_in_memory(&self) -> usize {
        self.names.capacity() + self.members.capacity() * size_of::<Member>()
    }

    /// All the members.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// The name of one of its members.
    pub fn name(&self, member: &Member) -> &str {
        &self.names[member.name.clone()]
    }

    /// The position among the members of the one called `name`.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.members.binary_search_by(|member| self.name(member).cmp(name)).ok()
    }

    /// The members whose names start with `prefix`.
    pub fn starting_with(&self, prefix: &str) -> &[Member] {
        let later = &self.members[self.members.partition_point(|member| self.name(member) < prefix)..];
        &later[..later.partition_point(|member| self.name(member).starts_with(prefix))]
    }

    /// The members that are npy files, by their names without `.npy`.
    pub fn arrays(&self) -> impl Iterator<Item = (&str, &Member)> {
        self.members.iter().filter_map(|member| Some((self.name(member).strip_suffix(".npy")?, member)))
    }
}

impl Member {
    /// Whether it is compressed, so that it can only be read from its start.
    pub fn is_deflated(&self) -> bool {
        self.method == CompressionMethod::DEFLATE
    }

    /// Fails if the directory shows that it cannot be read.
    pub fn check(&self) -> Result<()> {
        let Self { len, stored_len, method, .. } = *self;
        if self.is_encrypted || self.is_link {
            let what = if self.is_link { "a symbolic link" } else { "encrypted" };
            bail!(InvalidArgument, "the zip archive's member is {what}");
        }
        match method {
            CompressionMethod::STORE if stored_len != len => Err(damaged("a member has two lengths")),
            CompressionMethod::DEFLATE if stored_len > len.saturating_add(len / 4).saturating_add(4096) => {
                Err(damaged(format_args!(
                    "a member takes {stored_len} bytes, far more than the {len} that it holds"
                )))
            }
            CompressionMethod::STORE | CompressionMethod::DEFLATE => Ok(()),
            _ => bail!(
                InvalidArgument,
                "the zip archive's member is compressed by {}, and only deflate is read",
                method.name().unwrap_or("an unknown method")
            ),
        }
    }

    /// The length of its local header, given the bytes at its `offset`.
    pub fn header_len(&self, header: &[u8]) -> Result<u32> {
        match header.first_chunk::<LOCAL_HEADER>() {
            Some(&[b'P', b'K', 3, 4, .., a, b, c, d]) => {
                let [name, extra] = [[a, b], [c, d]].map(|len| u32::from(u16::from_le_bytes(len)));
                Ok(LOCAL_HEADER as u32 + name + extra)
            }
            _ => Err(damaged("a member is not where the directory says")),
        }
    }

    /// Where its stored bytes lie in a file of `file_len` bytes, after a local header of `header_len`.
    pub fn data(&self, header_len: u32, file_len: u64) -> Result<Range<u64>> {
        self.check()?;
        let start = self.offset.saturating_add(header_len.into());
        let end = start.saturating_add(self.stored_len);
        if end > file_len { Err(damaged("a member lies past its end")) } else { Ok(start..end) }
    }

    /// Reads it out of its `stored` bytes. The read that reaches its declared length fails
    /// unless it ends there, with the right checksum.
    pub fn reader<R: BufRead>(&self, stored: R) -> impl Read + use<R> {
        let bytes = if self.is_deflated() {
            Bytes::Deflated(DeflateDecoder::new(stored))
        } else {
            Bytes::Stored(stored)
        };
        Reader { bytes, left: self.len, crc: Crc::new(), expected: self.crc }
    }
}

enum Bytes<R> {
    Stored(R),
    Deflated(DeflateDecoder<R>),
}

struct Reader<R> {
    bytes: Bytes<R>,
    left: u64,
    crc: Crc,
    expected: u32,
}

impl<R: BufRead> Read for Reader<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let bytes: &mut dyn Read = match &mut self.bytes {
            Bytes::Stored(bytes) => bytes,
            Bytes::Deflated(bytes) => bytes,
        };
        let len = bytes.take(self.left).read(out)?;
        self.crc.update(&out[..len]);
        self.left -= len as u64;
        let fault = match self.left {
            0 if bytes.read(&mut [0])? > 0 => "a member is longer than it declares",
            0 if self.crc.sum() != self.expected => "a member's checksum is wrong",
            1.. if len == 0 && !out.is_empty() => "a member is shorter than it declares",
            _ => return Ok(len),
        };
        Err(io::Error::new(io::ErrorKind::InvalidData, damaged(fault)))
    }
}
