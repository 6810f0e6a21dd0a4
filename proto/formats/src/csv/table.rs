//! Gathers the rows of numbers, and decides at their end which columns are data.

use arrayd_tensor::{Allocator, BufferMut, Result, Tensor};

use super::Place;
use super::cell::{self, Value};
use super::cells::Cells;
use super::fields::{Record, SPACES};
use super::heading::{Columns, counts_from_zero};

pub struct Table {
    columns: Columns,
    cells: Cells,
    /// The cells in the first row, without its labels.
    width: usize,
    first_line: usize,
    rows: usize,
    /// For each column, whether any of its cells holds something. At the end, whether it is data.
    is_used: BufferMut,
    /// One more than the last column that has held something.
    extent: usize,
    /// The line and the width of the first of the shortest rows.
    shortest: (usize, usize),
    /// The line of the first row of empty cells, and whether numbers follow it.
    empty_row: Option<(usize, bool)>,
    doubts: Doubts,
}

/// What still holds of every row, and would leave the table open to a second reading.
struct Doubts {
    /// The first row is 0, 1, 2 and so on, and no other has an integer.
    is_numbered_header: bool,
    /// The first column counts the rows, from this number.
    counted_from: Option<i128>,
    /// The first cell is empty, and those below it count from 0.
    is_index_below_corner: bool,
    /// The first row is rising years, and no other has one but in its first cell.
    is_header_of_years: bool,
    /// Each row could be one number with spaces between its thousands.
    is_spaced_number: bool,
    /// Each row could be one number with a decimal comma.
    is_split_number: bool,
    /// Whether the second half of such a row has started with a zero, as decimals do and integers do not.
    has_leading_zero: bool,
}

impl Table {
    pub fn new(
        columns: Columns,
        first: Record,
        line: usize,
        is_separator_declared: bool,
        memory: &Allocator,
    ) -> Result<Self> {
        let width = first.len() - columns.labels;
        let mut is_used = memory.alloc(width)?;
        is_used.fill(0);
        let doubts = Doubts {
            is_numbered_header: columns.may_start_with_header
                && columns.gaps == 0
                && counts_from_zero(first.fields()),
            counted_from: [0, 1]
                .into_iter()
                .find(|&start| first.values().next() == Some(Value::Integer(start))),
            is_split_number: first.separator == b',' && !is_separator_declared && columns.is_named.is_none(),
            is_index_below_corner: columns.may_start_with_header && first.field(0).is_empty(),
            is_header_of_years: columns.may_start_with_header && are_years(first),
            is_spaced_number: first.separator == SPACES && !is_separator_declared,
            has_leading_zero: false,
        };
        let mut cells = Cells::new(first.separator, memory)?;
        let rows = if first.len() == 1 { columns.gaps } else { 0 };
        (0..rows).try_for_each(|_| cells.push(Value::Empty, None, "", Place { line, column: 1 }))?;
        Ok(Self {
            empty_row: columns.empty_row.map(|line| (line, true)),
            columns,
            cells,
            width,
            first_line: line,
            rows,
            is_used,
            extent: 0,
            shortest: (line, width),
            doubts,
        })
    }

    pub fn has_index(&self) -> bool {
        self.columns.labels > 0
    }

    pub fn push(&mut self, record: Record, line: usize) -> Result<()> {
        let (labels, filled) = (self.columns.labels, record.filled_len());
        let is_lone_gap = self.width + labels == 1 && record.is_gap();
        if filled == 0 && !is_lone_gap {
            if record.len() > 1 {
                self.empty_row.get_or_insert((line, false));
            }
            return Ok(());
        }
        self.empty_row = self.empty_row.map(|(line, _)| (line, true));
        let len = record.len().saturating_sub(labels);
        for (at, field) in record.fields().skip(labels).take(self.width).enumerate() {
            let (value, mark) = record.read(field);
            self.cells.push(value, mark, field, Place { line, column: labels + at + 1 })?;
            if value != Value::Empty {
                self.is_used[at] = 1;
                self.extent = self.extent.max(at + 1);
            }
            self.doubts.is_numbered_header &= self.rows == 0 || !matches!(value, Value::Integer(_));
        }
        if filled > labels + self.width || len < self.extent {
            return Err(self.refuse_ragged(
                line,
                filled.min(record.len()).saturating_sub(labels),
                record.separator,
            ));
        }
        if len < self.shortest.1 {
            self.shortest = (line, len);
        }
        (len..self.width)
            .try_for_each(|_| self.cells.push(Value::Empty, None, "", Place { line, column: len }))?;
        self.doubts.note(record, self.rows);
        self.rows += 1;
        Ok(())
    }

    fn refuse_ragged(&self, line: usize, len: usize, separator: u8) -> arrayd_tensor::Error {
        let (labels, first) = (self.columns.labels, self.first_line);
        let hint = if separator == b',' {
            "; if its commas are decimal marks, make sep=; the file's first line"
        } else {
            ""
        };
        Place { line, column: labels + len.min(self.width) + 1 }.refuse(format_args!(
            "the rows differ in length: this one has {} cells, and line {first} has {}{hint}",
            labels + len,
            labels + self.width
        ))
    }

    pub fn finish(mut self) -> Result<Tensor> {
        // An empty column is data if it has a name or, without a header, if it lies between others.
        match &self.columns.is_named {
            Some(is_named) => {
                self.is_used
                    .iter_mut()
                    .zip(&is_named[self.columns.labels..])
                    .for_each(|(used, named)| *used |= named);
            }
            None if self.is_used[0] == 0 => {
                return Err(Place { line: self.first_line, column: 1 }.refuse(
                    "the first column is empty, so it may be a margin or missing values; remove it, or write NaN in it",
                ));
            }
            None => self.is_used[..self.extent].fill(1),
        }
        let (line, len) = self.shortest;
        if self.is_used[len..].contains(&1) {
            return Err(self.refuse_ragged(line, len, 0));
        }
        self.check_doubts()?;
        if let Some((line, true)) = self.empty_row
            && self.cells.has_empty(&self.is_used)
        {
            return Err(Place { line, column: 1 }.refuse(
                "every cell of this row is empty, and other empty cells stand for NaN, so it may be a gap or a row of NaN; \
                 remove the row, or write NaN in it",
            ));
        }
        self.cells.into_tensor(self.rows, &self.is_used)
    }

    fn check_doubts(&self) -> Result<()> {
        let Doubts {
            is_numbered_header,
            counted_from,
            is_index_below_corner,
            is_header_of_years,
            is_spaced_number,
            is_split_number,
            has_leading_zero,
        } = self.doubts;
        let first = Place { line: self.first_line, column: 1 };
        let title = self.columns.short_title;
        let is_under_one_name = title == Some((self.first_line - 1, 1));
        let is_one_name_short = title.is_some_and(|(_, cells)| cells > 1 && cells + 1 == self.extent);
        let fault = if is_numbered_header && self.rows > 1 {
            "this row counts from 0 and the others hold floats, so it may be data or pandas's numbers for the columns; \
             remove it, or put a row of names above it"
        } else if is_index_below_corner && self.rows > 1 {
            "this cell is empty and those below it count from 0, so this row and this column may be data or pandas's \
             labels; remove them, or write NaN here"
        } else if is_header_of_years && self.rows > 1 {
            "this row holds years and the others do not, so it may be data or a header; say header=present or \
             header=absent, or remove it"
        } else if is_spaced_number && is_under_one_name {
            "each row may be several numbers, or one with spaces between its thousands; make sep=; the file's first \
             line, or name every column"
        } else if is_split_number && (has_leading_zero || is_under_one_name) {
            "each row may be two integers or one number with a decimal comma; make sep=, or sep=; the file's first line"
        } else if is_one_name_short && counted_from.is_some() && self.rows > 1 {
            "this column counts the rows, and the line above has one name too few, so it may be data or an index; \
             name the column, or remove it"
        } else {
            return Ok(());
        };
        Err(first.refuse(fault))
    }
}

impl Doubts {
    fn note(&mut self, record: Record, row: usize) {
        let counts = |&start: &i128| record.values().next() == Some(Value::Integer(start + row as i128));
        self.counted_from = self.counted_from.filter(counts);
        self.is_index_below_corner =
            self.is_index_below_corner && (row == 0 || record.field(0).parse() == Ok(row - 1));
        self.is_header_of_years = self.is_header_of_years
            && (row == 0 || !record.values().skip(1).any(|value| year(value).is_some()));
        let is_group = |field: &str| {
            cell::could_be_thousands(record.field(0), field.split(['.', ',']).next().unwrap_or_default())
        };
        self.is_spaced_number = self.is_spaced_number && record.fields().skip(1).all(is_group);
        if self.is_split_number {
            let (whole, fraction) = (record.field(0).trim_start_matches([' ', '-']), record.field(1));
            self.is_split_number = record.len() == 2 && cell::is_digits(whole) && cell::is_digits(fraction);
            self.has_leading_zero |= fraction.len() > 1 && fraction.starts_with('0');
        }
    }
}

fn year(value: Value) -> Option<i128> {
    if let Value::Integer(year @ 1800..=2200) = value { Some(year) } else { None }
}

/// Whether a row is two or more rising years, after an empty corner or not.
fn are_years(row: Record) -> bool {
    let years = || row.values().take(row.filled_len()).skip(usize::from(row.field(0).is_empty())).map(year);
    years().count() > 1 && years().all(|year| year.is_some()) && years().is_sorted_by(|a, b| a < b)
}
