//! Finds a file's separator, and splits its lines into fields.

use arrayd_tensor::{Allocator, Charge, Result};
use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::cell::{self, Value};

/// Runs of spaces and tabs, as a separator.
pub const SPACES: u8 = b' ';

/// The separators that are tried. Of two that do equally well, the earlier is taken.
const SEPARATORS: [u8; 5] = [b'\t', b';', b'|', b',', SPACES];

/// The most bytes of a line that are looked at to find the separator.
const SAMPLE: usize = 4096;

/// The separator that leaves the most text in cells that can be read.
///
/// In `1,5;2,5` the semicolon leaves all of it, and the comma leaves only `1` and `5`. Lines with text count only
/// in a tie, so that the numbers in a title cannot outweigh a small table.
pub fn guess_separator<'a>(lines: impl Iterator<Item = &'a str> + Clone, memory: &Allocator) -> Result<u8> {
    let mut best = ((0, 0), b',');
    for separator in SEPARATORS {
        let (mut splitter, mut score) = (Splitter::new(separator, memory)?, (0, 0));
        for line in lines.clone() {
            splitter.discard();
            let record = splitter.push(&line[..line.floor_char_boundary(SAMPLE)])?;
            // A file of one column counts as separated by commas.
            let Some(record) = record.filter(|record| record.len() > 1 || separator == b',') else {
                continue;
            };
            let (mut len, mut has_text) = (0, false);
            for (field, value) in record.fields().zip(record.values()) {
                has_text |= value == Value::Text;
                len += if matches!(value, Value::Text | Value::Empty) { 0 } else { field.len() + 1 };
            }
            score = (score.0 + if has_text { 0 } else { len }, score.1 + len);
        }
        if score > best.0 {
            best = (score, separator);
        }
    }
    Ok(best.1)
}

/// The fields of a row, without their quotes.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    text: &'a str,
    ends: &'a [usize],
    pub separator: u8,
}

impl<'a> Record<'a> {
    pub fn len(self) -> usize {
        self.ends.len()
    }

    pub fn field(self, at: usize) -> &'a str {
        let start = at.checked_sub(1).map_or(0, |before| self.ends[before]);
        self.ends.get(at).and_then(|&end| self.text.get(start..end)).unwrap_or_default()
    }

    pub fn fields(self) -> impl DoubleEndedIterator<Item = &'a str> + ExactSizeIterator {
        (0..self.len()).map(move |at| self.field(at))
    }

    /// The number of fields up to the last that is not blank.
    pub fn filled_len(self) -> usize {
        self.fields().rposition(|field| !field.trim().is_empty()).map_or(0, |last| last + 1)
    }

    /// Whether it is `""`, which pandas writes for a missing value in a file of one column.
    pub fn is_gap(self) -> bool {
        self.len() == 1 && self.field(0).is_empty()
    }

    pub fn read(self, field: &str) -> (Value, Option<cell::Mark>) {
        cell::read(field, self.separator != b',')
    }

    pub fn values(self) -> impl Iterator<Item = Value> {
        self.fields().map(move |field| self.read(field).0)
    }
}

/// Gathers lines into records. One within quotes goes on in the next line.
pub struct Splitter {
    separator: u8,
    reader: Reader,
    text: Vec<u8>,
    ends: Vec<usize>,
    /// How much of those two belongs to a record that has not ended.
    open: Option<(usize, usize)>,
    charge: Charge,
}

impl Splitter {
    pub fn new(separator: u8, memory: &Allocator) -> Result<Self> {
        let reader = ReaderBuilder::new().delimiter(separator).build();
        Ok(Self {
            separator,
            reader,
            text: Vec::new(),
            ends: Vec::new(),
            open: None,
            charge: memory.charge(0)?,
        })
    }

    /// Whether the last line ended within quotes.
    pub fn is_in_quotes(&self) -> bool {
        self.open.is_some()
    }

    fn discard(&mut self) {
        self.open = None;
        self.reader.reset();
    }

    /// The record that `line` ends, if it ends one.
    pub fn push(&mut self, line: &str) -> Result<Option<Record<'_>>> {
        let (mut len, mut count) = self.open.take().unwrap_or_default();
        let is_spaced = self.separator == SPACES;
        let separators =
            line.bytes().filter(|&byte| byte == self.separator || is_spaced && byte.is_ascii_whitespace());
        self.reserve(len + line.len() + 2, count + separators.count() + 2)?;
        if is_spaced {
            for word in line.split_ascii_whitespace().map(|word| word.trim_matches('"')) {
                self.text[len..][..word.len()].copy_from_slice(word.as_bytes());
                len += word.len();
                self.ends[count] = len;
                count += 1;
            }
        } else {
            let mut result = ReadRecordResult::InputEmpty;
            // To the parser, empty input would mean the end of the file.
            for input in [line.as_bytes(), b"\n"].into_iter().filter(|input| !input.is_empty()) {
                let (status, _, written, ended) =
                    self.reader.read_record(input, &mut self.text[len..], &mut self.ends[count..]);
                (result, len, count) = (status, len + written, count + ended);
            }
            if result != ReadRecordResult::Record {
                self.open = (len > 0).then_some((len, count));
                return Ok(None);
            }
        }
        let text = str::from_utf8(&self.text[..len]).unwrap_or_default();
        Ok(Some(Record { text, ends: &self.ends[..count], separator: self.separator }))
    }

    fn reserve(&mut self, len: usize, count: usize) -> Result<()> {
        let grown = |held: usize, needed: usize| if needed > held { needed + needed / 8 } else { held };
        let (len, count) = (grown(self.text.len(), len), grown(self.ends.len(), count));
        self.charge.resize(len + count * size_of::<usize>())?;
        self.text.reserve_exact(len - self.text.len());
        self.text.resize(len, 0);
        self.ends.reserve_exact(count - self.ends.len());
        self.ends.resize(count, 0);
        Ok(())
    }
}
