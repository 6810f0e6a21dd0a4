//! What a read asks of storage, and what it gets.

use std::ops::Range;

use arrayd_tensor::{BufferMut, ByteCount, Error, Result, bail, error};

use super::version_token::VersionToken;

/// The part of a file that is wanted. What lies past its end is left out.
#[derive(Clone, Debug)]
pub enum Span {
    /// All of it, which must be no longer than this.
    AtMost(usize),
    First(usize),
    Last(usize),
    Range(Range<u64>),
}

impl Span {
    pub(super) fn within(&self, size: u64) -> Result<Range<u64>> {
        Ok(match *self {
            Self::AtMost(most) if size > most as u64 => {
                let (size, most) = (ByteCount(size as usize), ByteCount(most));
                bail!(InvalidArgument, "a file of {size} is past the limit of {most} for what it holds")
            }
            Self::AtMost(_) => 0..size,
            Self::First(len) => 0..size.min(len as u64),
            Self::Last(len) => size.saturating_sub(len as u64)..size,
            Self::Range(Range { start, end }) => start.min(size)..end.min(size),
        })
    }
}

/// Bytes of one version of a file.
#[derive(Debug)]
pub struct Object {
    pub bytes: BufferMut,
    pub token: VersionToken,
    /// Whether any later version of the file is sure to have another token, which makes it safe to cache.
    pub is_reliable: bool,
    /// When it was read, by the clock of its storage.
    pub read_at: i128,
}

pub enum Got {
    Absent,
    Unchanged(VersionToken),
    Object(Object),
}

impl Got {
    pub(super) fn object(self) -> Option<Object> {
        if let Self::Object(object) = self { Some(object) } else { None }
    }
}

pub fn changed() -> Error {
    error!(Unavailable, "it was changed or removed while it was being read")
}
