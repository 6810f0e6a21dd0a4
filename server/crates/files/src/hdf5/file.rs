//! Finds the superblock, and reads structures by the addresses that count from it.

use std::collections::HashSet;

use arrayd_tensor::{BufferMut, Charge, Code, Result, bail};

use super::fields::{Fields, Widths, damaged};
use super::lookup3::lookup3;
use crate::Input;

const SIGNATURE: &[u8] = b"\x89HDF\r\n\x1a\n";

/// The superblock's flag for a file that is being appended to while others read it.
const SWMR_WRITE: u8 = 4;

pub struct File {
    pub input: Input,
    pub widths: Widths,
    /// The address of the root group.
    pub root: u64,
    /// The address of the object header that extends the superblock.
    pub extension: Option<u64>,
    /// The offset of the superblock, which follows any user block.
    base: u64,
}

impl File {
    pub fn open(input: Input) -> Result<Self> {
        let size = input.file.size();
        let mut base = 0;
        while *input.read(base, 8)? != *SIGNATURE {
            base = (2 * base).max(512);
        }
        let bytes = input.read(base, (size - base).min(256))?;
        let mut fields = Fields { rest: &bytes[8..], widths: Widths { address: 8, length: 8 } };
        let version = fields.version("its superblock", 0, 3)?;
        fields.take(if version < 2 { 4 } else { 0 })?;
        let widths = Widths { address: fields.count(1)?, length: fields.count(1)? };
        if [widths.address, widths.length].iter().any(|width| ![2, 4, 8, 16].contains(width)) {
            return Err(damaged("its superblock gives addresses an impossible width"));
        }
        fields.widths = widths;
        let flags = fields.byte()?;
        fields.take([8, 12, 0, 0][usize::from(version)])?;
        let stated_base = fields.target()?;
        let extension = fields.address()?.filter(|_| version >= 2);
        let end = fields.target()?.saturating_sub(stated_base).saturating_add(base);
        if version < 2 {
            if fields.address()?.is_some() {
                bail!(
                    InvalidArgument,
                    "it is one part of an HDF5 file that a driver split; join it with h5repack"
                );
            }
            fields.length()?;
        }
        let root = fields.target()?;
        if version >= 2 {
            fields.take(4)?;
            verify(&bytes[..bytes.len() - fields.rest.len()], "its superblock")?;
        }
        if end > size && (version < 3 || flags & SWMR_WRITE == 0) {
            bail!(InvalidArgument, "the HDF5 file is cut short: it has {size} of its {end} bytes");
        }
        Ok(Self { input, widths, root, extension, base })
    }

    /// The offset in the file of an address.
    pub fn offset(&self, address: u64) -> u64 {
        self.base.saturating_add(address)
    }

    pub fn read(&self, address: u64, len: usize) -> Result<BufferMut> {
        self.input.read(self.offset(address), len as u64)
    }

    /// As many of `len` bytes as the file has, and at least one.
    pub fn read_up_to(&self, address: u64, len: usize) -> Result<BufferMut> {
        let rest = self.input.file.size().saturating_sub(self.offset(address));
        self.read(address, len.min(rest as usize).max(1))
    }

    /// The `len` bytes of a structure that starts with `signature`.
    pub fn signed(&self, address: u64, len: usize, signature: &str) -> Result<BufferMut> {
        let bytes = self.read(address, len)?;
        if !bytes.starts_with(signature.as_bytes()) {
            return Err(damaged(format_args!("there is no {signature} block at address {address}")));
        }
        Ok(bytes)
    }

    /// As [`signed`](Self::signed), where a checksum follows the `len` bytes.
    pub fn checked(&self, address: u64, len: usize, signature: &str) -> Result<BufferMut> {
        let mut bytes = self.signed(address, len.saturating_add(4), signature)?;
        verify(&bytes, format_args!("the block at address {address}"))?;
        bytes.resize(len)?;
        Ok(bytes)
    }

    pub fn fields<'a>(&self, bytes: &'a [u8]) -> Fields<'a> {
        Fields { rest: bytes, widths: self.widths }
    }

    /// The fields of `bytes` after the first `skipped`.
    pub fn fields_after<'a>(&self, bytes: &'a [u8], skipped: usize) -> Fields<'a> {
        self.fields(bytes.get(skipped..).unwrap_or_default())
    }

    pub fn tally(&self) -> Result<Tally> {
        Ok(Tally(self.input.memory.charge(0)?))
    }

    pub fn visits(&self) -> Result<Visits> {
        Ok(Visits { seen: HashSet::new(), tally: self.tally()? })
    }
}

fn verify(bytes: &[u8], what: impl std::fmt::Display) -> Result<()> {
    match bytes.split_last_chunk() {
        Some((body, sum)) if lookup3(body) == u32::from_le_bytes(*sum) => Ok(()),
        _ => Err(damaged(format_args!("the checksum of {what} is wrong"))),
    }
}

/// Turns a failure that the file's contents caused into `None`. One of memory, time or storage stays an error.
pub fn if_readable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.code(), Code::InvalidArgument | Code::NotFound) => Ok(None),
        result => result.map(Some),
    }
}

/// The charge for a collection that grows as a file is parsed.
pub struct Tally(Charge);

impl Tally {
    /// Charges for one more `T` in a vector or a table, which may be half empty, and for `owned` bytes beside it.
    pub fn add<T>(&mut self, owned: usize) -> Result<()> {
        self.0.resize(self.0.bytes().saturating_add(2 * size_of::<T>()).saturating_add(owned))
    }
}

/// The blocks that a walk has reached. In a sound file it reaches none twice, so a loop is found on its first turn.
pub struct Visits {
    seen: HashSet<u64>,
    tally: Tally,
}

impl Visits {
    /// Whether `address` is new.
    pub fn is_first(&mut self, address: u64) -> Result<bool> {
        self.tally.add::<u64>(8)?;
        Ok(self.seen.insert(address))
    }

    pub fn enter(&mut self, address: u64) -> Result<()> {
        if !self.is_first(address)? {
            return Err(damaged(format_args!("two paths lead to the block at address {address}")));
        }
        Ok(())
    }
}
