//! The immutable pieces of which a stored array is made.

use std::sync::Arc;

use arrayd_tensor::Buffer;

use crate::disk::{ArrayFile, Extent};

/// Elements in C order, which do not change while anyone can see them.
#[derive(Clone, Debug)]
pub(crate) enum Segment {
    Memory(Buffer),
    File(Arc<ArrayFile>),
    /// Part of a log.
    Logged(Arc<Extent>),
}

impl Segment {
    /// The bytes of its elements.
    pub fn len(&self) -> usize {
        match self {
            Self::Memory(buffer) => buffer.len(),
            Self::File(file) => file.len(),
            Self::Logged(extent) => extent.len,
        }
    }

    /// A number that no other segment has while this one is alive.
    pub fn id(&self) -> usize {
        match self {
            Self::Memory(buffer) => buffer.id(),
            Self::File(file) => Arc::as_ptr(file).addr(),
            Self::Logged(extent) => Arc::as_ptr(extent).addr(),
        }
    }

    pub fn file(&self) -> Option<&Arc<ArrayFile>> {
        if let Self::File(file) = self { Some(file) } else { None }
    }
}
