//! Parses NumPy's npz files.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use arrayd_formats::zip::{Directory, LOCAL_HEADER, Member};
use arrayd_memory::{Charge, Memory};
use arrayd_tensor::{BufferMut, Cancel, Error, Result, bail, error};

use crate::codecs::{Chain, Codec};
use crate::npy::Npy;
use crate::{ChunkTable, Container, Group, Index, Input, Node, Placement, StoredChunk};

/// A member of up to this many bytes is read in one piece, so that its checksum is checked.
const WHOLE: u64 = 1 << 20;

pub fn open(input: Input) -> Result<Box<dyn Container>> {
    let read = |range: Range<u64>| input.read(range.start, range.end - range.start);
    let (directory, _charge) = Directory::read(input.file.size(), read, &input.memory)?;
    if let (Some(first), None) = (directory.members().first(), directory.arrays().next()) {
        let name: String = directory.name(first).chars().take(100).collect();
        bail!(
            InvalidArgument,
            "it is a zip archive that is neither a Zarr store nor an npz file; unpack it to read its files, such as {name:?}"
        );
    }
    Ok(Box::new(Npz { input, directory, _charge }))
}

struct Npz {
    input: Input,
    directory: Directory,
    _charge: Charge,
}

fn unreadable(cause: io::Error) -> Error {
    cause
        .downcast()
        .unwrap_or_else(|cause| error!(InvalidArgument, "the npz member cannot be inflated: {cause}"))
}

impl Npz {
    fn member(&self, path: &str) -> Option<&Member> {
        self.directory.position(&format!("{path}.npy")).map(|at| &self.directory.members()[at])
    }

    /// A member's header, and where its bytes lie.
    fn npy(&self, member: &Member) -> Result<(Npy, Range<u64>)> {
        let size = self.input.file.size();
        let start = member.offset.min(size);
        let header = self.input.read(start, (size - start).min(LOCAL_HEADER as u64))?;
        let stored = member.data(member.header_len(&header)?, size)?;
        let npy = Npy::parse(member.len, |count| {
            if !member.is_deflated() {
                return self.input.read(stored.start, count as u64);
            }
            // A deflate stream starts with its Huffman tables, so allow for those.
            let bytes = self.input.read(stored.start, member.stored_len.min(2 * count as u64 + 1024))?;
            let mut inflated = self.input.memory.alloc(count)?;
            member.reader(&bytes[..]).read_exact(&mut inflated).map_err(unreadable)?;
            Ok(inflated)
        })?;
        Ok((npy, stored))
    }
}

impl Container for Npz {
    fn node(&self, path: &str) -> Result<Node> {
        if let Some(member) = self.member(path) {
            return Ok(Node::Array(self.npy(member)?.0.array()));
        }
        // A member's name may hold slashes, and what comes before one is then a group.
        let prefix = if path.is_empty() { String::new() } else { format!("{path}/") };
        let names = self.directory.starting_with(&prefix).iter().map(|member| self.directory.name(member));
        let inside = names.filter_map(|name| name[prefix.len()..].strip_suffix(".npy")?.split('/').next());
        let _charge = self
            .input
            .memory
            .charge(inside.clone().map(|name| 2 * size_of::<String>() + name.len()).sum())?;
        let mut members: Vec<_> = inside.map(String::from).collect();
        members.sort_unstable();
        members.dedup();
        if members.is_empty() && !path.is_empty() {
            bail!(NotFound, "the npz file has no such member");
        }
        Ok(Node::Group(Group { members, attrs: Vec::new() }))
    }

    fn index(&self, path: &str) -> Result<Index> {
        let member = self.member(path).ok_or_else(|| error!(NotFound, "the npz file has no such member"))?;
        let (npy, stored) = self.npy(member)?;
        let index = npy.index_at(stored.start);
        if !member.is_deflated() && member.len - npy.header_len as u64 > WHOLE {
            return Ok(index);
        }
        let codec = WholeMember { member: member.clone(), header_len: npy.header_len };
        let table = ChunkTable {
            shape: npy.header.shape.iter().map(|&len| len.max(1)).collect(),
            is_fortran: npy.header.fortran_order,
            has_short_edges: false,
            codecs: Chain(vec![Arc::new(codec)]),
            chunks: vec![StoredChunk { number: 0, range: stored, skipped: 0 }],
        };
        Ok(Index { placement: Placement::Chunked(table), ..index })
    }

    fn follows_cf(&self) -> bool {
        false
    }

    fn format(&self) -> &'static str {
        "npz"
    }
}

/// Takes the elements out of a member's stored bytes, and checks its checksum.
#[derive(Debug)]
struct WholeMember {
    member: Member,
    header_len: usize,
}

impl Codec for WholeMember {
    fn most_encoded(&self, len: usize) -> usize {
        len.max(self.member.stored_len as usize)
    }

    fn scratch_bytes(&self, _: usize) -> usize {
        Memory::footprint(self.header_len)
    }

    fn decode(&self, bytes: BufferMut, room: usize, memory: &Memory, cancel: &Cancel) -> Result<BufferMut> {
        if self.member.len != (self.header_len + room) as u64 {
            bail!(InvalidArgument, "the npz member is longer than its header says");
        }
        let (mut header, mut elements) = (memory.alloc(self.header_len)?, memory.alloc(room)?);
        let mut reader = self.member.reader(&bytes[..]);
        for piece in [&mut header[..]].into_iter().chain(elements.chunks_mut(WHOLE as usize)) {
            cancel.check()?;
            reader.read_exact(piece).map_err(unreadable)?;
        }
        Ok(elements)
    }
}
