//! The names of the formats, and how to tell them by their first bytes.

use std::fmt;
use std::str::FromStr;

use arrayd_tensor::{Error, Result, bail, error};

use crate::{arrow, npy};

/// How many bytes [`Format::sniff`] looks at.
pub const SNIFF_LEN: usize = 8;

/// A way to write a tensor as bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    /// An object with `dtype`, `shape` and nested `data`.
    Json,
    /// An Arrow IPC stream with one column.
    Arrow,
    /// NumPy's `.npy` file.
    Npy,
    /// Little-endian elements in C order, and nothing else.
    Raw,
    /// A picture. It is written, but never read.
    Png,
    /// Rows of numbers, as text.
    Csv,
}

impl Format {
    /// Every format.
    pub const ALL: [Self; 6] = [Self::Json, Self::Arrow, Self::Npy, Self::Raw, Self::Png, Self::Csv];

    /// The name that clients use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Arrow => "arrow",
            Self::Npy => "npy",
            Self::Raw => "raw",
            Self::Png => "png",
            Self::Csv => "csv",
        }
    }

    /// Its `Content-Type`.
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Arrow => "application/vnd.apache.arrow.stream",
            Self::Npy => "application/x-npy",
            Self::Raw => "application/octet-stream",
            Self::Png => "image/png",
            Self::Csv => "text/csv",
        }
    }

    /// Recognises Arrow and npy by the first [`SNIFF_LEN`] bytes, or by all of a shorter input.
    /// No JSON text is taken for either.
    pub fn sniff(prefix: &[u8]) -> Option<Self> {
        match prefix {
            _ if prefix.starts_with(npy::MAGIC) => Some(Self::Npy),
            _ if prefix.starts_with(arrow::FILE_MAGIC) || arrow::starts_message(prefix) => Some(Self::Arrow),
            _ => None,
        }
    }
}

/// Refuses, by name, the files that people are likely to send in place of one that is read.
pub(crate) fn refuse_foreign(prefix: &[u8]) -> Result<()> {
    let found = match prefix {
        [b'P', b'K', 3, 4, ..] => "a zip archive, such as .npz",
        [b'P', b'A', b'R', b'1', ..] => "a Parquet file",
        [b'F', b'E', b'A', b'1', ..] => "a Feather file of version 1",
        [0x89, b'H', b'D', b'F', ..] => "an HDF5 file",
        [0x89, b'P', b'N', b'G', ..] => "a PNG image",
        [0x1F, 0x8B, ..] => "gzip data",
        [0x80, 2..=5, ..] => "a Python pickle",
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => "UTF-16 text",
        _ => return Ok(()),
    };
    bail!(InvalidArgument, "this is {found}; send Arrow, npy or UTF-8 JSON")
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|format| format.name() == name).ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            error!(InvalidArgument, "unknown format {name:?}; the formats are {names}")
        })
    }
}
