//! One stored array, and the room that it takes.

use std::iter::Sum;
use std::ops::{Add, Sub};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::disk::Record;
use crate::manifest::Manifest;
use crate::{Labels, Metadata};

/// What an array costs beyond its elements and its name: its entry, and a layout of any rank.
const ENTRY_BYTES: usize = 1024;

/// What each segment after its first adds to that.
pub(crate) const SEGMENT_BYTES: usize = 256;

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub manifest: Manifest,
    pub labels: Option<Arc<Labels>>,
    pub version: u64,
    pub ttl: Option<Duration>,
    pub expires: Option<Instant>,
    /// The id of the only caller for whom it exists, if it is temporary.
    pub owner: Option<u64>,
}

impl Entry {
    pub fn shape(&self) -> &[usize] {
        &self.manifest.shape
    }

    pub fn metadata(&self, name: &str) -> Metadata {
        Metadata {
            name: name.to_owned(),
            dtype: self.manifest.dtype,
            shape: self.shape().into(),
            version: self.version,
            durable: self.manifest.is_durable,
            ttl: self.ttl,
            details: self.labels.as_ref().map(|labels| labels.details().into()),
            encoding: None,
        }
    }

    /// What the catalogue has for it, if it is durable.
    pub fn record(&self) -> Option<Record> {
        let Self { manifest, labels, version, .. } = self;
        manifest.is_durable.then(|| Record {
            version: *version,
            manifest: manifest.clone(),
            labels: labels.clone(),
        })
    }

    pub fn usage(&self, name: &str) -> Usage {
        let besides = self.text_len() + self.manifest.segment_count().saturating_sub(1) * SEGMENT_BYTES;
        if self.manifest.is_durable {
            Usage::on_disk(name) + Usage { stored: 0, index: besides }
        } else {
            Usage::in_memory(name, self.manifest.held() + besides)
        }
    }

    /// What it counts for in a quota. That is the same wherever and in however many segments it is kept.
    pub fn quota_bytes(&self, name: &str) -> usize {
        quota_bytes(name, self.manifest.bytes() + self.text_len())
    }

    fn text_len(&self) -> usize {
        self.labels.as_deref().map_or(0, Labels::text_len)
    }
}

/// What an array or a document of `bytes` counts for in a quota.
pub(crate) fn quota_bytes(name: &str, bytes: usize) -> usize {
    Usage::in_memory(name, bytes).stored
}

impl From<Record> for Entry {
    fn from(Record { version, manifest, labels }: Record) -> Self {
        Self { manifest, labels, version, ttl: None, expires: None, owner: None }
    }
}

/// Bytes of memory that nothing but a deletion or an expiry gives back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    /// For arrays that are only in memory.
    pub stored: usize,
    /// For the entries of durable arrays.
    pub index: usize,
}

impl Usage {
    /// The name is held twice: in the entries and in the expiries.
    pub fn in_memory(name: &str, bytes: usize) -> Self {
        Self { stored: bytes.saturating_add(2 * name.len() + ENTRY_BYTES), index: 0 }
    }

    /// The name is held twice: in the entries, and to report a failed read.
    pub fn on_disk(name: &str) -> Self {
        Self { stored: 0, index: 2 * name.len() + ENTRY_BYTES }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { stored: self.stored.saturating_add(other.stored), index: self.index + other.index }
    }
}

impl Sub for Usage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { stored: self.stored - other.stored, index: self.index - other.index }
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(rooms: I) -> Self {
        rooms.fold(Self::default(), Add::add)
    }
}
