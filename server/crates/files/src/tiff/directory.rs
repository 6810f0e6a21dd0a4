//! Reads a TIFF's image file directories (IFDs) and the values of their tags.

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};

use arrayd_memory::Charge;
use arrayd_tensor::{BufferMut, Result};

use super::{damaged, tag};
use crate::Input;

/// The most tags in a directory. tifffile takes a longer one for the end of the file's pages.
const MOST_TAGS: u64 = 4096;

/// Pages may share a tag's values, but a sound file's tags do not come to this many times its size.
const MOST_REREADS: u64 = 64;

const ASCII: u16 = 2;

/// A TIFF file whose header has been read.
pub struct File {
    pub input: Input,
    pub big_endian: bool,
    /// The bytes in an offset: 4, or 8 in a BigTIFF.
    word: usize,
    /// Where the first directory is.
    pub first: u64,
    /// The bytes of metadata that may still be read. It keeps the time linear when directories or values overlap.
    allowance: AtomicU64,
}

/// A tag, whose values have not been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    code: u16,
    kind: u16,
    pub count: u64,
    /// The values if they fit, and otherwise their offset.
    field: [u8; 8],
}

/// The tags of one page.
pub struct Directory {
    pub offset: u64,
    entries: Vec<Entry>,
    /// Where the next page's directory is, or 0.
    pub next: u64,
}

/// The values of a tag, as unsigned integers.
pub struct Integers {
    bytes: BufferMut,
    size: usize,
    big_endian: bool,
}

/// The value of an ASCII tag.
pub struct Text {
    text: String,
    _charge: Charge,
}

fn unsigned(bytes: &[u8], big_endian: bool) -> u64 {
    let push = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
    if big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rev().fold(0, push) }
}

impl File {
    pub fn open(input: Input) -> Result<Self> {
        let head = input.read(0, 4)?;
        let big_endian = head[0] == b'M';
        let word = if unsigned(&head[2..], big_endian) == 43 { 8 } else { 4 };
        let first = unsigned(&input.read(word, word)?, big_endian);
        let allowance = input.file.size().saturating_mul(MOST_REREADS).saturating_add(1 << 20).into();
        Ok(Self { input, big_endian, word: word as usize, first, allowance })
    }

    pub fn size(&self) -> u64 {
        self.input.file.size()
    }

    pub fn is_big(&self) -> bool {
        self.word == 8
    }

    fn read(&self, offset: u64, len: u64) -> Result<BufferMut> {
        let bytes = self.input.read(offset, len)?;
        self.allowance
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(len))
            .map_err(|_| damaged("its pages refer to the same bytes again and again"))?;
        Ok(bytes)
    }

    /// The directory at `offset`.
    pub fn directory(&self, offset: u64) -> Result<Directory> {
        self.directory_if_any(offset)?.ok_or_else(|| {
            damaged(format_args!(
                "it has {} bytes, and no page where it says, at offset {offset}",
                self.size()
            ))
        })
    }

    /// The directory at `offset`, or `None` where a chain of them ends: at 0, past the file's end, or at other bytes.
    pub fn directory_if_any(&self, offset: u64) -> Result<Option<Directory>> {
        let (word, lead) = (self.word, if self.is_big() { 8 } else { 2 });
        if offset == 0 || offset.saturating_add(lead) > self.size() {
            return Ok(None);
        }
        let count = unsigned(&self.read(offset, lead)?, self.big_endian);
        if count > MOST_TAGS {
            return Ok(None);
        }
        let (start, entry_len) = (offset + lead, 4 + 2 * word);
        let len = count * entry_len as u64;
        // Some writers leave out the last page's link.
        let link_len = if start + len + word as u64 <= self.size() { word as u64 } else { 0 };
        let bytes = self.read(start, len + link_len)?;
        let (entries, link) = bytes.split_at(len as usize);
        let number = |bytes: &[u8]| unsigned(bytes, self.big_endian);
        let entries = entries.chunks_exact(entry_len).map(|bytes| {
            let mut field = [0; 8];
            field[..word].copy_from_slice(&bytes[4 + word..]);
            let (code, kind) = (number(&bytes[..2]) as u16, number(&bytes[2..4]) as u16);
            Entry { code, kind, count: number(&bytes[4..4 + word]), field }
        });
        let entries = entries.filter(|entry| entry.size() > 0).collect();
        Ok(Some(Directory { offset, entries, next: number(link) }))
    }

    fn place(&self, entry: Entry) -> Option<u64> {
        (entry.bytes() > self.word as u64).then(|| unsigned(&entry.field[..self.word], self.big_endian))
    }

    /// Whether the values of `entry` lie inside the file.
    pub fn holds(&self, entry: Entry) -> bool {
        self.place(entry).is_none_or(|at| at >= 8 && at.saturating_add(entry.bytes()) <= self.size())
    }

    pub fn bytes(&self, entry: Entry) -> Result<BufferMut> {
        match self.place(entry) {
            None => self.input.memory.copy(&entry.field[..entry.bytes() as usize]),
            Some(at) if self.holds(entry) => self.read(at, entry.bytes()),
            Some(_) => Err(damaged(format_args!("the values of tag {} lie outside the file", entry.code))),
        }
    }

    pub fn integers(&self, entry: Entry) -> Result<Integers> {
        if !entry.is_integer() {
            return Err(damaged(format_args!("tag {} does not hold integers", entry.code)));
        }
        Ok(Integers { bytes: self.bytes(entry)?, size: entry.size(), big_endian: self.big_endian })
    }

    /// The first value of the tag `code`, if it is there.
    pub fn integer(&self, directory: &Directory, code: u16) -> Result<Option<u64>> {
        let Some(entry) = directory.find(code) else { return Ok(None) };
        if entry.count == 1 && entry.is_integer() && self.place(entry).is_none() {
            return Ok(Some(unsigned(&entry.field[..entry.size()], self.big_endian)));
        }
        Ok(self.integers(entry)?.iter().next())
    }

    /// The values of a tag that holds fractions or floats.
    pub fn floats(&self, entry: Entry) -> Result<Vec<f64>> {
        let number = |bytes: &[u8]| unsigned(bytes, self.big_endian);
        let float = |bytes: &[u8]| match entry.kind {
            5 => number(&bytes[..4]) as f64 / number(&bytes[4..]) as f64,
            10 => f64::from(number(&bytes[..4]) as i32) / f64::from(number(&bytes[4..]) as i32),
            11 => f32::from_bits(number(bytes) as u32).into(),
            _ => f64::from_bits(number(bytes)),
        };
        Ok(self.bytes(entry)?.chunks_exact(entry.size()).map(float).collect())
    }

    /// The text of `entry`, if it has any that can be read. Writers use UTF-8 or Windows-1252.
    pub fn text(&self, entry: Entry) -> Result<Option<Text>> {
        if entry.kind != ASCII || !self.holds(entry) {
            return Ok(None);
        }
        let bytes = self.bytes(entry)?;
        let utf8 = str::from_utf8(&bytes).ok();
        let _charge = self.input.memory.charge(bytes.len() * if utf8.is_some() { 1 } else { 6 })?;
        let text =
            utf8.map_or_else(|| encoding_rs::WINDOWS_1252.decode_without_bom_handling(&bytes).0, Into::into);
        Ok(Some(Text { text: text.trim_end_matches('\0').trim().to_owned(), _charge }))
    }

    /// The first of a page's two possible descriptions that `is_wanted`.
    pub fn description(&self, directory: &Directory, is_wanted: fn(&str) -> bool) -> Result<Option<Text>> {
        for &entry in directory.entries.iter().filter(|entry| entry.code == tag::DESCRIPTION).take(2) {
            if let Some(text) = self.text(entry)?.filter(|text| is_wanted(text)) {
                return Ok(Some(text));
            }
        }
        Ok(None)
    }

    /// The text of the tag `code`, if it has any.
    pub fn text_of(&self, directory: &Directory, code: u16) -> Result<Option<Text>> {
        directory.find(code).map_or(Ok(None), |entry| self.text(entry))
    }
}

impl Entry {
    /// The bytes in one value, or 0 if its type is unknown.
    fn size(self) -> usize {
        match self.kind {
            1 | 2 | 6 | 7 => 1,
            3 | 8 => 2,
            4 | 9 | 11 | 13 => 4,
            5 | 10 | 12 | 16..=18 => 8,
            _ => 0,
        }
    }

    pub fn bytes(self) -> u64 {
        self.count.saturating_mul(self.size() as u64)
    }

    pub fn is_integer(self) -> bool {
        !matches!(self.kind, ASCII | 5 | 10..=12)
    }
}

impl Directory {
    pub fn find(&self, code: u16) -> Option<Entry> {
        self.entries.iter().copied().find(|entry| entry.code == code)
    }

    pub fn has(&self, code: u16) -> bool {
        self.find(code).is_some()
    }
}

impl Integers {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = u64> + Clone {
        self.bytes.chunks_exact(self.size).map(|bytes| unsigned(bytes, self.big_endian))
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}
