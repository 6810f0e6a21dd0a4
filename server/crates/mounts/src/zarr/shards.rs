//! Files of many chunks, with an index of where each lies.

use std::collections::VecDeque;
use std::sync::Arc;

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result, Shape, bail, error};
use parking_lot::Mutex;

use super::codecs::Codecs;
use super::snapshot::Snapshot;
use crate::VersionToken;
use crate::storage::{Got, Pinned, Span, changed};

/// The bytes of an offset and a length.
pub const ENTRY: usize = 16;

/// An open array caches this many shard indexes, or as many as fit these bytes, and at least one.
const MOST_CACHED: usize = 256;
const MOST_CACHED_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub struct Sharding {
    /// How many chunks a shard has along each axis.
    pub chunks: Shape,
    pub index_codecs: Codecs,
    pub index_first: bool,
}

impl Sharding {
    fn index_len(&self) -> usize {
        ENTRY * self.chunks.iter().product::<usize>()
    }

    /// How many indexes a handle holds at most.
    fn most_held(&self) -> usize {
        (MOST_CACHED_BYTES / self.index_len()).clamp(1, MOST_CACHED)
    }

    /// The most that reading one index takes. A read holds its index even if the handle has let go of it.
    pub fn open_bytes(&self) -> usize {
        Memory::footprint(self.index_len())
            .saturating_add(self.index_codecs.chain.decode_bytes(self.index_len()))
    }

    /// The most that a handle holds after reading the indexes of this many shards.
    pub fn retained_bytes(&self, shards: usize) -> usize {
        let index = Memory::footprint(self.index_codecs.chain.most_encoded(self.index_len()));
        index.saturating_mul(shards.min(self.most_held()))
    }

    /// The place of a chunk in the index of its shard.
    pub fn position(&self, index: &[usize]) -> usize {
        index.iter().zip(&self.chunks).fold(0, |position, (at, count)| position * count + at % count)
    }
}

#[derive(Debug)]
pub enum Shard {
    Absent,
    /// The shard has this version token, which the caller knew, so its index was not read.
    TokenOnly(VersionToken),
    Indexed {
        file: Pinned,
        index: BufferMut,
        big_endian: bool,
    },
}

/// What storage has for a chunk.
pub enum Stored {
    Missing,
    Unchanged,
    Encoded(BufferMut, Option<VersionToken>),
}

type Slot = Arc<Mutex<Option<Arc<Shard>>>>;

/// The shards that were used last, the latest at the back.
#[derive(Debug, Default)]
pub struct Shards(Mutex<VecDeque<(usize, Slot)>>);

impl Shards {
    fn slot(&self, file: usize, room: usize) -> Slot {
        let mut slots = self.0.lock();
        let found = slots.iter().rposition(|(held, _)| *held == file).and_then(|at| slots.remove(at));
        let slot = found.map(|(_, slot)| slot).unwrap_or_default();
        if slots.len() >= room {
            slots.pop_front();
        }
        slots.push_back((file, slot.clone()));
        slot
    }

    /// Reads a shard's index, unless that is cached or the shard has the version token `known`.
    pub fn open(
        &self,
        snapshot: &Snapshot,
        file: usize,
        sharding: &Sharding,
        known: Option<&VersionToken>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Arc<Shard>> {
        let (codecs, len) = (&sharding.index_codecs, sharding.index_len());
        let slot = self.slot(file, sharding.most_held());
        // Held through the read, so that the threads that want one shard make one request.
        let mut slot = slot.lock();
        if let Some(shard) = &*slot
            && !matches!(&**shard, Shard::TokenOnly(token) if known != Some(token))
        {
            return Ok(shard.clone());
        }
        cancel.check()?;
        let encoded = codecs.chain.most_encoded(len);
        let span = if sharding.index_first { Span::First(encoded) } else { Span::Last(encoded) };
        let (key, got) = snapshot.get(file, span, known, memory, cancel)?;
        let shard = match got {
            Got::Absent => Shard::Absent,
            Got::Unchanged(token) => Shard::TokenOnly(token),
            Got::Object(object) => {
                let file = Pinned::new(&snapshot.storage, &key, &object);
                let index = codecs
                    .chain
                    .decode(object.bytes, len, memory, cancel)
                    .map_err(|error| error.about("the shard's index"))?;
                Shard::Indexed { file, index, big_endian: codecs.arrangement.big_endian }
            }
        };
        Ok(slot.insert(shard.into()).clone())
    }
}

impl Shard {
    /// The chunk at `position`, which takes at most `most` bytes.
    pub(super) fn chunk(
        &self,
        position: usize,
        most: usize,
        known: Option<&VersionToken>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Stored> {
        let (file, index, big_endian) = match self {
            Self::Absent => return Ok(Stored::Missing),
            Self::TokenOnly(token) | Self::Indexed { file: Pinned { token, .. }, .. }
                if known == Some(token) =>
            {
                return Ok(Stored::Unchanged);
            }
            Self::TokenOnly(_) => return Err(changed()),
            Self::Indexed { file, index, big_endian } => (file, index.as_chunks().0, *big_endian),
        };
        let number = if big_endian { u64::from_be_bytes } else { u64::from_le_bytes };
        let (start, len) = (number(index[2 * position]), number(index[2 * position + 1]));
        if (start, len) == (u64::MAX, u64::MAX) {
            return Ok(Stored::Missing);
        }
        let end = start.checked_add(len).filter(|&end| end <= file.token.size());
        let end = end.ok_or_else(|| error!(Unavailable, "the shard's index points past its end"))?;
        if len > most as u64 {
            bail!(Unavailable, "the shard's index gives {len} bytes to a chunk that needs at most {most}");
        }
        Ok(Stored::Encoded(file.read(start..end, memory, cancel)?, file.reliable_token()))
    }
}
