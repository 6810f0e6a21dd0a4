//! Parses NumPy's npz files.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::{Bound, Range};
use std::sync::Arc;

use arrayd_formats::npz::{self, Member};
use arrayd_memory::{Charge, Memory};
use arrayd_tensor::{BufferMut, Cancel, Error, Result, bail, error};

use crate::codecs::{Chain, Codec, most_compressed};
use crate::npy::Npy;
use crate::{ChunkTable, Container, Group, Index, Input, Node, Placement, StoredChunk};

/// A member of up to this many bytes is read in one piece, so that its checksum is checked.
const WHOLE: u64 = 1 << 20;

pub fn open(input: Input) -> Result<Box<dyn Container>> {
    let size = input.file.size();
    let tail_len = size.min(npz::TAIL as u64);
    let place = npz::directory(&input.read(size - tail_len, tail_len)?, size)?;
    let directory = input.read(place.start, place.end - place.start)?;
    let _charge = input.memory.charge(4 * directory.len())?;
    Ok(Box::new(Npz { members: npz::members(&directory)?, input, _charge }))
}

struct Npz {
    input: Input,
    members: BTreeMap<String, Member>,
    _charge: Charge,
}

fn unreadable(cause: io::Error) -> Error {
    cause
        .downcast()
        .unwrap_or_else(|cause| error!(InvalidArgument, "the npz member cannot be inflated: {cause}"))
}

impl Npz {
    /// A member's header, and where its bytes lie.
    fn npy(&self, member: &Member) -> Result<(Npy, Range<u64>)> {
        let size = self.input.file.size();
        let start = member.offset.min(size);
        let stored =
            member.data(&self.input.read(start, (size - start).min(npz::LOCAL_HEADER as u64))?, size)?;
        let (stored_len, len) = (stored.end - stored.start, member.len);
        if stored_len > most_compressed(len as usize) as u64 {
            bail!(
                InvalidArgument,
                "the npz member takes {stored_len} bytes, far more than the {len} that it holds"
            );
        }
        let npy = Npy::parse(len, |count| {
            if !member.is_deflated() {
                return self.input.read(stored.start, count as u64);
            }
            // A deflate stream starts with its Huffman tables, so allow for those.
            let bytes = self.input.read(stored.start, stored_len.min(2 * count as u64 + 1024))?;
            let mut inflated = self.input.memory.alloc(count)?;
            member.reader(&bytes[..]).read_exact(&mut inflated).map_err(unreadable)?;
            Ok(inflated)
        })?;
        Ok((npy, stored))
    }
}

impl Container for Npz {
    fn node(&self, path: &str) -> Result<Node> {
        if let Some(member) = self.members.get(path) {
            return Ok(Node::Array(self.npy(member)?.0.array()));
        }
        // A member's name may hold slashes, and what comes before one is then a group.
        let prefix = if path.is_empty() { String::new() } else { format!("{path}/") };
        let later = self.members.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
        let inside = later.map_while(|(name, _)| name.strip_prefix(&prefix)?.split('/').next());
        let mut members: Vec<_> = inside.map(String::from).collect();
        members.sort_unstable();
        members.dedup();
        if members.is_empty() && !path.is_empty() {
            bail!(NotFound, "the npz file has no such member");
        }
        Ok(Node::Group(Group { members, attrs: Vec::new() }))
    }

    fn index(&self, path: &str) -> Result<Index> {
        let member =
            self.members.get(path).ok_or_else(|| error!(NotFound, "the npz file has no such member"))?;
        let (npy, stored) = self.npy(member)?;
        let index = npy.index_at(stored.start);
        if !member.is_deflated() && member.len - npy.header_len as u64 > WHOLE {
            return Ok(index);
        }
        let codec =
            WholeMember { member: member.clone(), header_len: npy.header_len, stored: stored.clone() };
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
    stored: Range<u64>,
}

impl Codec for WholeMember {
    fn most_encoded(&self, len: usize) -> usize {
        len.max((self.stored.end - self.stored.start) as usize)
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
