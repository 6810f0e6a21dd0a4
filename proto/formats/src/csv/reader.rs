//! Reads CSV as it arrives. Only its first lines are held, until they have shown its separator.

use arrayd_tensor::{Allocator, Result, Tensor};

use super::Place;
use super::cell::starts_with_formula_error;
use super::fields::{Splitter, guess_separator};
use super::heading::Preamble;
use super::lines::Lines;
use super::table::Table;
use crate::collect::Collector;

/// The separator is chosen once there are both this many bytes and this many lines that are not comments.
const SAMPLE_BYTES: usize = 64 << 10;
const SAMPLE_LINES: usize = 16;

pub struct CsvReader {
    lines: Lines,
    sample: Sample,
}

/// Passes lines on to `rows`, once enough of them have come to start it.
struct Sample {
    /// The lines so far, each with a line feed.
    text: Collector,
    /// Where the first line that is no comment starts, and how many of those there are.
    start: usize,
    count: usize,
    has_header: Option<bool>,
    rows: Option<Rows>,
    memory: Allocator,
}

struct Rows {
    splitter: Splitter,
    separator: u8,
    is_separator_declared: bool,
    /// The number of the last line, and of the one on which the last record started.
    line: usize,
    first_line: usize,
    preamble: Preamble,
    table: Option<Table>,
    memory: Allocator,
}

impl CsvReader {
    pub fn new(has_header: Option<bool>, memory: &Allocator) -> Result<Self> {
        let text = Collector::with_capacity(0, memory)?;
        let sample = Sample { text, start: 0, count: 0, has_header, rows: None, memory: memory.clone() };
        Ok(Self { lines: Lines::new(memory)?, sample })
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.lines.push(bytes, &mut |line| self.sample.push(line))
    }

    pub fn finish(self) -> Result<Tensor> {
        let Self { lines, mut sample } = self;
        lines.finish(&mut |line| sample.push(line))?;
        sample.rows.take().map_or_else(|| sample.start_rows(), Ok)?.finish()
    }
}

/// Whether `line` is a comment, or the fence of a block that was pasted from Markdown.
fn is_comment(line: &str) -> bool {
    let line = line.trim_start();
    line.starts_with('#') && !starts_with_formula_error(line) || line.starts_with("```")
}

/// The separator that Excel's first line `sep=;` gives.
fn declared_separator(line: &str) -> Option<u8> {
    match line.trim_matches('"').as_bytes() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', separator, ..] if separator.is_ascii() => {
            Some(*separator)
        }
        _ => None,
    }
}

impl Sample {
    fn push(&mut self, line: &str) -> Result<()> {
        if let Some(rows) = &mut self.rows {
            return rows.push(line);
        }
        self.text.extend(line.as_bytes())?;
        self.text.extend(b"\n")?;
        if !is_comment(line) && !line.trim().is_empty() {
            self.count += 1;
        } else if self.count == 0 {
            self.start = self.text.len();
        }
        if self.count >= SAMPLE_LINES && self.text.len() - self.start >= SAMPLE_BYTES {
            self.rows = Some(self.start_rows()?);
        }
        Ok(())
    }

    fn start_rows(&mut self) -> Result<Rows> {
        let text = std::mem::replace(&mut self.text, Collector::with_capacity(0, &self.memory)?);
        let lines = str::from_utf8(&text).unwrap_or_default().lines();
        let declared = lines.clone().next().and_then(declared_separator);
        let guessed = || guess_separator(lines.clone().filter(|line| !is_comment(line)), &self.memory);
        let separator = declared.map_or_else(guessed, Ok)?;
        let skipped = usize::from(declared.is_some());
        let mut rows = Rows {
            splitter: Splitter::new(separator, &self.memory)?,
            separator,
            is_separator_declared: declared.is_some(),
            line: skipped,
            first_line: 0,
            preamble: Preamble::new(self.has_header),
            table: None,
            memory: self.memory.clone(),
        };
        lines.skip(skipped).try_for_each(|line| rows.push(line))?;
        Ok(rows)
    }
}

impl Rows {
    fn push(&mut self, line: &str) -> Result<()> {
        self.line += 1;
        if !self.splitter.is_in_quotes() {
            self.first_line = self.line;
            // The labels of an index are any text, and so may start as a comment does.
            let has_index = self.table.as_ref().map_or(self.preamble.has_index(), Table::has_index);
            let is_labelled =
                has_index && line.contains(char::from(self.separator)) && !line.starts_with("# ");
            if line.trim_matches(' ').is_empty() || is_comment(line) && !is_labelled {
                return Ok(());
            }
        }
        let Some(record) = self.splitter.push(line)? else { return Ok(()) };
        if self.table.is_none()
            && let Some(columns) = self.preamble.push(record, self.first_line, &self.memory)?
        {
            self.table =
                Some(Table::new(columns, record, self.first_line, self.is_separator_declared, &self.memory)?);
        }
        self.table.as_mut().map_or(Ok(()), |table| table.push(record, self.first_line))
    }

    fn finish(self) -> Result<Tensor> {
        if self.splitter.is_in_quotes() {
            return Err(
                Place { line: self.first_line, column: 1 }.refuse("a quote in this row is never closed")
            );
        }
        self.table.map_or_else(|| Err(self.preamble.refuse_all()), Table::finish)
    }
}
