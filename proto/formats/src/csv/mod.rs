//! CSV: a tensor of one or two axes as rows of text.
//!
//! It is written in one plain form, and read as spreadsheets, pandas, R and people save it. A file that can be read in two
//! ways is refused, with the line and the column that are in doubt.

mod cell;
mod cells;
mod fields;
mod heading;
mod lines;
mod reader;
mod table;
mod writer;

use std::fmt;

use arrayd_tensor::{Error, error};
use encoding_rs::{Encoding, UTF_8};

pub(crate) use self::reader::CsvReader;
pub(crate) use self::writer::CsvWriter;

/// How much of undeclared text tells whether it is CSV.
pub(crate) const SAMPLE: usize = 4096;

/// Whether a file of this name is CSV.
pub fn is_file_name(name: &str) -> bool {
    name.rsplit_once('.')
        .is_some_and(|(_, ending)| ["csv", "tsv"].iter().any(|known| ending.eq_ignore_ascii_case(known)))
}

/// The first characters of `bytes`, if they are text that does not open a JSON list or object.
fn opening(bytes: &[u8]) -> Option<String> {
    let bytes = &bytes[..bytes.len().min(SAMPLE)];
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let text = encoding.decode_without_bom_handling(&bytes[mark..]).0;
    let is_binary =
        text.contains(|c: char| c.is_ascii_control() && !c.is_ascii_whitespace() && c != lines::DOS_END);
    (!is_binary && !text.trim_start().starts_with(['[', '{'])).then(|| text.trim().to_owned())
}

/// Whether input that starts with `prefix` may prove to be CSV.
pub(crate) fn may_start(prefix: &[u8]) -> bool {
    opening(prefix).is_some()
}

/// Whether `bytes` look like rows of cells, and not like JSON.
pub fn is_likely(bytes: &[u8]) -> bool {
    // One line may be a JSON list that lacks its brackets, unless it is too long to have been typed.
    opening(bytes).is_some_and(|text| {
        text.contains(['\r', '\n']) || bytes.len() >= SAMPLE && text.contains([',', ';', '|', '\t', ' '])
    })
}

/// Where a cell is. Both count from 1.
#[derive(Clone, Copy, Debug)]
struct Place {
    line: usize,
    column: usize,
}

impl Place {
    fn refuse(self, fault: impl fmt::Display) -> Error {
        error!(InvalidArgument, "CSV {self}: {fault}")
    }

    /// The error for a cell of `text` where a number should be.
    fn refuse_text(self, text: &str) -> Error {
        self.refuse(format_args!(
            "{:?} is not a number or an ISO 8601 date; a tensor holds no text, so correct the cell or remove its row or column",
            excerpt(text)
        ))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}", self.line, self.column)
    }
}

/// As much of a cell as a message quotes.
fn excerpt(text: &str) -> String {
    text.trim().chars().take(40).collect()
}
