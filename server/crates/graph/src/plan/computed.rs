//! The regions that a request has computed and may want again. Any of them can be dropped.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrayd_tensor::Tensor;
use rustc_hash::FxHashMap;

use crate::{Cache, Node, Region};

/// The least that an entry counts for, so that tiny ones cannot pile up without bound.
const ENTRY_BYTES: usize = 64 << 10;

struct Entry {
    region: Region,
    tensor: Tensor,
    /// The last round in which it was found.
    used: AtomicU64,
}

impl Entry {
    fn bytes(&self) -> usize {
        self.tensor.buffer().len().max(ENTRY_BYTES)
    }
}

/// Computed regions by node, perhaps laid over another such set.
#[derive(Default)]
pub struct Computed<'p> {
    parent: Option<&'p Computed<'p>>,
    entries: FxHashMap<usize, Vec<Entry>>,
    bytes: usize,
    round: u64,
}

impl<'p> Computed<'p> {
    /// An empty set in which all of `parent` can be found too.
    pub fn over(parent: &'p Computed<'p>) -> Self {
        Self { parent: Some(parent), ..Self::default() }
    }

    /// Keeps the dense elements of a region.
    pub fn insert(&mut self, node: &Node, region: Region, tensor: Tensor) {
        let entry = Entry { region, tensor, used: self.round.into() };
        self.bytes += entry.bytes();
        self.entries.entry(node.id()).or_default().push(entry);
    }

    /// As [`insert`](Self::insert), for a region that is too dear ever to be [shrunk](Self::shrink) away.
    pub fn hold(&mut self, node: &Node, region: Region, tensor: Tensor) {
        let round = std::mem::replace(&mut self.round, u64::MAX);
        self.insert(node, region, tensor);
        self.round = round;
    }

    /// Drops a region, if it is kept.
    pub fn remove(&mut self, node: &Node, region: &Region) {
        let entries = self.entries.get_mut(&node.id()).into_iter();
        let removed = entries.flat_map(|entries| entries.extract_if(.., |entry| entry.region == *region));
        self.bytes -= removed.map(|entry| entry.bytes()).sum::<usize>();
    }

    /// What the entries count for.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Begins a round: one evaluation, whose entries [`shrink`](Self::shrink) spares.
    pub fn next_round(&mut self) {
        self.round += 1;
    }

    /// If more than `limit` bytes are held, drops the least recently used down to half of that.
    pub fn shrink(&mut self, limit: usize) {
        if self.bytes <= limit {
            return;
        }
        let mut ages: Vec<_> =
            self.entries.values().flatten().map(|e| (e.used.load(Relaxed), e.bytes())).collect();
        ages.sort_unstable_by(|a, b| b.cmp(a));
        let mut kept = 0;
        let overflow = ages.iter().find(|(used, bytes)| {
            kept += bytes;
            kept > limit / 2 && *used < self.round
        });
        let Some(&(stale, _)) = overflow else { return };
        self.entries.retain(|_, entries| {
            entries.retain(|entry| entry.used.load(Relaxed) > stale);
            !entries.is_empty()
        });
        self.bytes = self.entries.values().flatten().map(Entry::bytes).sum();
    }
}

impl Cache for Computed<'_> {
    fn find(&self, node: &Node, region: &Region) -> Option<(Region, Tensor)> {
        let mut entries = self.entries.get(&node.id()).into_iter().flatten();
        let Some(entry) = entries.rfind(|entry| entry.region.covers(region)) else {
            return self.parent?.find(node, region);
        };
        entry.used.fetch_max(self.round, Relaxed);
        Some((entry.region.clone(), entry.tensor.clone()))
    }
}
