//! NumPy's `.npz` file: a zip archive of npy files. The caller reads the byte ranges that this module names.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};
use std::ops::Range;

use arrayd_tensor::{ByteCount, Error, Result, bail, error};
use flate2::Crc;
use flate2::bufread::DeflateDecoder;

/// How many of a file's last bytes [`directory`] needs: the end records, and the longest comment.
pub const TAIL: usize = 56 + 20 + 22 + 0xffff;

/// How many bytes [`Member::data`] needs.
pub const LOCAL_HEADER: usize = 30;

const MAX_DIRECTORY: usize = 16 << 20;

/// An npy file in an archive.
#[derive(Clone, Debug)]
pub struct Member {
    /// Where its local header lies.
    pub offset: u64,
    /// Its length as an npy file.
    pub len: u64,
    stored_len: u64,
    method: u64,
    encrypted: bool,
    crc: u64,
}

fn damaged(fault: &str) -> Error {
    error!(InvalidArgument, "the npz file is damaged: {fault}")
}

fn part(bytes: &[u8], at: usize, len: usize) -> Result<&[u8]> {
    bytes.get(at..).and_then(|rest| rest.get(..len)).ok_or_else(|| damaged("a record is cut short"))
}

fn number(bytes: &[u8], at: usize, width: usize) -> Result<u64> {
    Ok(part(bytes, at, width)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

/// Where the directory lies in a file of `file_len` bytes that ends with `tail`.
pub fn directory(tail: &[u8], file_len: u64) -> Result<Range<u64>> {
    let is_end = |&at: &usize| {
        tail[at..].starts_with(b"PK\x05\x06")
            && number(tail, at + 20, 2).is_ok_and(|comment| at + 22 + comment as usize <= tail.len())
    };
    let end = (0..tail.len()).rfind(is_end).ok_or_else(|| damaged("it does not end as a zip file does"))?;
    let zip64 = end
        .checked_sub(76)
        .map(|at| &tail[at..])
        .filter(|records| records.starts_with(b"PK\x06\x06") && records[56..].starts_with(b"PK\x06\x07"));
    let (len, start) = match zip64 {
        Some(record) => (number(record, 40, 8)?, number(record, 48, 8)?),
        None => (number(tail, end + 12, 4)?, number(tail, end + 16, 4)?),
    };
    if start.saturating_add(len) > file_len {
        return Err(damaged("its directory lies past its end"));
    }
    if len > MAX_DIRECTORY as u64 {
        bail!(InvalidArgument, "the npz file's directory is past the limit of {}", ByteCount(MAX_DIRECTORY));
    }
    Ok(start..start + len)
}

/// The npy files in a directory, by their names without `.npy`.
pub fn members(mut directory: &[u8]) -> Result<BTreeMap<String, Member>> {
    let mut members = BTreeMap::new();
    while !directory.is_empty() {
        if !directory.starts_with(b"PK\x01\x02") {
            return Err(damaged("its directory holds something other than entries"));
        }
        let field = |at, width| number(directory, at, width);
        let name = part(directory, 46, field(28, 2)? as usize)?;
        let extra = part(directory, 46 + name.len(), field(30, 2)? as usize)?;
        let comment = part(directory, 46 + name.len() + extra.len(), field(32, 2)? as usize)?;
        let [len, stored_len, offset] = widened([field(24, 4)?, field(20, 4)?, field(42, 4)?], extra)?;
        let (encrypted, method, crc) = (field(8, 2)? & 1 == 1, field(10, 2)?, field(16, 4)?);
        if let Some(name) = str::from_utf8(name).ok().and_then(|name| name.strip_suffix(".npy")) {
            members.insert(name.to_owned(), Member { offset, len, stored_len, method, encrypted, crc });
        }
        directory = &directory[46 + name.len() + extra.len() + comment.len()..];
    }
    Ok(members)
}

/// Takes the numbers that did not fit 32 bits from the zip64 field of `extra`.
fn widened(mut numbers: [u64; 3], mut extra: &[u8]) -> Result<[u64; 3]> {
    while extra.len() >= 4 {
        let field = part(extra, 4, number(extra, 2, 2)? as usize)?;
        if number(extra, 0, 2)? == 1 {
            for (i, wide) in numbers.iter_mut().filter(|number| **number == 0xffff_ffff).enumerate() {
                *wide = number(field, 8 * i, 8)?;
            }
        }
        extra = &extra[4 + field.len()..];
    }
    Ok(numbers)
}

impl Member {
    /// Whether it is compressed, so that it can only be read from its start.
    pub fn is_deflated(&self) -> bool {
        self.method == 8
    }

    /// Where its stored bytes lie in a file of `file_len` bytes, given the bytes at its `offset`.
    pub fn data(&self, local_header: &[u8], file_len: u64) -> Result<Range<u64>> {
        if self.encrypted || !matches!(self.method, 0 | 8) {
            bail!(InvalidArgument, "the npz member is encrypted, or compressed other than by deflate");
        }
        let header_len = LOCAL_HEADER as u64 + number(local_header, 26, 2)? + number(local_header, 28, 2)?;
        let start = self.offset.saturating_add(header_len);
        let end = start.saturating_add(self.stored_len);
        if !local_header.starts_with(b"PK\x03\x04") || end > file_len {
            return Err(damaged("a member is not where the directory says"));
        }
        if !self.is_deflated() && self.stored_len != self.len {
            return Err(damaged("a member has two lengths"));
        }
        Ok(start..end)
    }

    /// Reads the npy file out of its `stored` bytes. The read that reaches its declared length fails
    /// unless it ends there, with the right checksum.
    pub fn reader<R: BufRead>(&self, stored: R) -> impl Read + use<R> {
        let bytes = if self.is_deflated() {
            Bytes::Deflated(DeflateDecoder::new(stored))
        } else {
            Bytes::Stored(stored)
        };
        Reader { bytes, left: self.len, crc: Crc::new(), expected: self.crc }
    }
}

enum Bytes<R> {
    Stored(R),
    Deflated(DeflateDecoder<R>),
}

struct Reader<R> {
    bytes: Bytes<R>,
    left: u64,
    crc: Crc,
    expected: u64,
}

impl<R: BufRead> Read for Reader<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let bytes: &mut dyn Read = match &mut self.bytes {
            Bytes::Stored(bytes) => bytes,
            Bytes::Deflated(bytes) => bytes,
        };
        let len = bytes.take(self.left).read(out)?;
        self.crc.update(&out[..len]);
        self.left -= len as u64;
        let fault = match self.left {
            0 if bytes.read(&mut [0])? > 0 => "a member is longer than it declares",
            0 if u64::from(self.crc.sum()) != self.expected => "a member's checksum is wrong",
            1.. if len == 0 && !out.is_empty() => "a member is shorter than it declares",
            _ => return Ok(len),
        };
        Err(io::Error::new(io::ErrorKind::InvalidData, damaged(fault)))
    }
}
