//! One stored array: where its elements are, and the room that it takes.

use std::iter::Sum;
use std::ops::{Add, Sub};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayd_tensor::Tensor;

use crate::disk::{ArrayFile, Record};
use crate::{Caller, Labels, Metadata};

/// What an array costs beyond its elements and its name: its entry, and a layout of any rank.
const ENTRY_BYTES: usize = 1024;

#[derive(Debug)]
pub(crate) struct Entry {
    pub elements: Elements,
    pub labels: Option<Arc<Labels>>,
    pub version: u64,
    pub ttl: Option<Duration>,
    pub expires: Option<Instant>,
    /// The id of the only caller for whom it exists, if it is temporary.
    pub owner: Option<u64>,
}

#[derive(Debug)]
pub(crate) enum Elements {
    InMemory(Tensor),
    OnDisk(Arc<ArrayFile>),
}

impl Entry {
    pub fn exists_for(&self, caller: &Caller) -> bool {
        self.owner.is_none_or(|owner| owner == caller.id())
    }

    pub fn shape(&self) -> &[usize] {
        self.elements.shape()
    }

    pub fn metadata(&self, name: &str) -> Metadata {
        let (dtype, durable) = match &self.elements {
            Elements::InMemory(tensor) => (tensor.dtype(), false),
            Elements::OnDisk(file) => (file.dtype, true),
        };
        Metadata {
            name: name.to_owned(),
            dtype,
            shape: self.elements.shape().into(),
            version: self.version,
            durable,
            ttl: self.ttl,
            details: self.labels.as_ref().map(|labels| labels.details().into()),
            encoding: None,
        }
    }

    /// What the catalogue has for it, if it is durable.
    pub fn record(&self) -> Option<Record> {
        match &self.elements {
            Elements::InMemory(_) => None,
            Elements::OnDisk(file) => {
                Some(Record { version: self.version, file: file.clone(), labels: self.labels.clone() })
            }
        }
    }

    pub fn usage(&self, name: &str) -> Usage {
        self.elements.usage(name, self.labels.as_deref())
    }
}

impl Elements {
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::InMemory(tensor) => tensor.shape(),
            Self::OnDisk(file) => &file.shape,
        }
    }

    pub fn usage(&self, name: &str, labels: Option<&Labels>) -> Usage {
        let text = labels.map_or(0, Labels::text_len);
        match self {
            Self::InMemory(tensor) => Usage::in_memory(name, tensor.buffer().len() + text),
            Self::OnDisk(_) => Usage::on_disk(name) + Usage { stored: 0, index: text },
        }
    }
}

impl From<Record> for Entry {
    fn from(Record { version, file, labels }: Record) -> Self {
        Self { elements: Elements::OnDisk(file), labels, version, ttl: None, expires: None, owner: None }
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
