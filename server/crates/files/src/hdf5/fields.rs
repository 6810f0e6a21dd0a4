//! Takes little-endian fields from the bytes of a structure.

use std::fmt::Display;

use arrayd_tensor::{Error, Result, error};

/// The error for metadata that breaks the format.
pub fn damaged(fault: impl Display) -> Error {
    error!(InvalidArgument, "the HDF5 file is damaged: {fault}")
}

/// The bytes in the two kinds of field whose width the superblock sets.
#[derive(Clone, Copy)]
pub struct Widths {
    pub address: usize,
    pub length: usize,
}

/// The fewest bytes that hold every number up to `most`.
pub fn width_of(most: u64) -> usize {
    most.max(1).ilog2() as usize / 8 + 1
}

/// The bytes of a structure that have not been taken yet.
#[derive(Clone)]
pub struct Fields<'a> {
    pub rest: &'a [u8],
    pub widths: Widths,
}

impl<'a> Fields<'a> {
    pub fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).ok_or_else(|| damaged("a structure ends before its last field"))
    }

    /// Takes `len` bytes, and then enough to make a multiple of `unit`.
    pub fn padded(&mut self, len: usize, unit: usize) -> Result<&'a [u8]> {
        let bytes = self.take(len)?;
        self.take((len.next_multiple_of(unit) - len).min(self.rest.len()))?;
        Ok(bytes)
    }

    /// Takes a name that ends with a zero byte and is padded to a multiple of `unit`.
    pub fn name(&mut self, unit: usize) -> Result<&'a [u8]> {
        let name = before_zero(self.rest);
        self.padded(name.len() + 1, unit)?;
        Ok(name)
    }

    /// An unsigned number of `len` bytes, of which only the low eight count.
    pub fn number(&mut self, len: usize) -> Result<u64> {
        Ok(self.take(len)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    /// A count or a size of `len` bytes.
    pub fn count(&mut self, len: usize) -> Result<usize> {
        Ok(self.number(len)? as usize)
    }

    pub fn length(&mut self) -> Result<u64> {
        self.number(self.widths.length)
    }

    /// A number of `len` bytes, or `None` if all its bits are set.
    pub fn optional(&mut self, len: usize) -> Result<Option<u64>> {
        let is_unset = self.clone().take(len)?.iter().all(|&byte| byte == 0xff);
        Ok(Some(self.number(len)?).filter(|_| !is_unset))
    }

    /// An address, or `None` where nothing has been allocated.
    pub fn address(&mut self) -> Result<Option<u64>> {
        self.optional(self.widths.address)
    }

    /// An address that must be set.
    pub fn target(&mut self) -> Result<u64> {
        self.address()?.ok_or_else(|| damaged("an address is missing"))
    }

    /// Takes the version of `what`, which must be between `least` and `most`.
    pub fn version(&mut self, what: &str, least: u8, most: u8) -> Result<u8> {
        match self.byte()? {
            version if (least..=most).contains(&version) => Ok(version),
            version => Err(error!(
                InvalidArgument,
                "the HDF5 file is damaged, or newer than HDF5 2.0: {what} has version {version}"
            )),
        }
    }
}

pub fn before_zero(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len())]
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
