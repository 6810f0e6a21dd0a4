//! Reads single chunks out of shards, and caches the indexes of those.

use std::collections::VecDeque;
use std::sync::Arc;

use arrayd_memory::Memory;
use arrayd_tensor::{BufferMut, Cancel, Result};
use parking_lot::Mutex;

use super::sharding::Sharding;
use super::snapshot::Snapshot;
use crate::VersionToken;
use crate::storage::{Got, Pinned, Span, changed};

/// An open array caches this many shard indexes, or as many as fit these bytes, and at least one.
const MOST_CACHED: usize = 256;
const MOST_CACHED_BYTES: usize = 4 << 20;

/// How many indexes a handle holds at most.
fn most_held(sharding: &Sharding) -> usize {
    (MOST_CACHED_BYTES / sharding.index_len()).clamp(1, MOST_CACHED)
}

#[derive(Debug)]
pub enum Shard {
    Absent,
    /// The shard has this version token, which the caller knew, so its index was not read.
    TokenOnly(VersionToken),
    Indexed {
        file: Pinned,
        index: BufferMut,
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
    /// The most that a handle holds after reading the indexes of this many shards. A read holds its own index even if
    /// the handle has let go of it.
    pub fn retained_bytes(sharding: &Sharding, shards: usize) -> usize {
        Memory::footprint(sharding.index_len()).saturating_mul(shards.min(most_held(sharding)))
    }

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

    /// Has the index of a shard read again.
    pub fn forget(&self, file: usize) {
        self.0.lock().retain(|(held, _)| *held != file);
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
        let slot = self.slot(file, most_held(sharding));
        // Held through the read, so that the threads that want one shard make one request.
        let mut slot = slot.lock();
        if let Some(shard) = &*slot
            && !matches!(&**shard, Shard::TokenOnly(token) if known != Some(token))
        {
            return Ok(shard.clone());
        }
        cancel.check()?;
        let encoded = sharding.index_len();
        let span = if sharding.index_first { Span::First(encoded) } else { Span::Last(encoded) };
        let (key, got) = snapshot.get(file, span, known, memory, cancel)?;
        let shard = match got {
            Got::Absent => Shard::Absent,
            Got::Unchanged(token) => Shard::TokenOnly(token),
            Got::Object(object) => {
                let file = Pinned::new(&snapshot.storage, &key, &object);
                Shard::Indexed { file, index: sharding.decode_index(object.bytes, memory, cancel)? }
            }
        };
        Ok(slot.insert(shard.into()).clone())
    }
}

impl Shard {
    /// A chunk of this shard, unless that has the version token `known`. `read` is given the shard's file and index.
    pub fn chunk(
        &self,
        known: Option<&VersionToken>,
        read: impl FnOnce(&Pinned, &[u8]) -> Result<Option<BufferMut>>,
    ) -> Result<Stored> {
        Ok(match self {
            Self::Absent => Stored::Missing,
            Self::TokenOnly(token) | Self::Indexed { file: Pinned { token, .. }, .. }
                if known == Some(token) =>
            {
                Stored::Unchanged
            }
            Self::TokenOnly(_) => return Err(changed()),
            Self::Indexed { file, index } => read(file, index)?
                .map_or(Stored::Missing, |bytes| Stored::Encoded(bytes, file.reliable_token())),
        })
    }
}
