//! Reads the rows above the numbers: titles, and the header that names the columns.

use arrayd_tensor::{Allocator, BufferMut, Error, Result, error};

use super::Place;
use super::cell::{self, Value};
use super::fields::{Record, SPACES};

/// What the rows above the numbers say of the columns.
#[derive(Default)]
pub struct Columns {
    /// For each column up to the last that has a name, whether it has one. `None` if there is no header.
    pub is_named: Option<BufferMut>,
    /// How many columns at the left hold the labels of rows, as pandas's index does.
    pub labels: usize,
    /// The line and the number of cells of a last row of text that is too short to be the header.
    pub short_title: Option<(usize, usize)>,
    /// Whether nothing shows that the first row of numbers is not a header.
    pub may_start_with_header: bool,
    /// The line of a row of empty cells between the header and the numbers.
    pub empty_row: Option<usize>,
    /// How many lines of `""` stand right above the numbers.
    pub gaps: usize,
}

/// A row that may be the header.
struct Heading {
    line: usize,
    is_named: BufferMut,
    /// The number of its cells, with the empty ones at its end.
    cells: usize,
    labels: usize,
}

/// Rows that mix numbers and text. They are titles if a header follows or if they are narrower than the table, and
/// otherwise they are its first rows, with text where numbers should be.
struct Mixed {
    fault: Error,
    width: usize,
}

pub struct Preamble {
    has_header: Option<bool>,
    heading: Option<Heading>,
    /// Whether the heading is the last of several with an index, as pandas writes a `MultiIndex` of columns.
    is_stacked: bool,
    mixed: Option<Mixed>,
    empty_row: Option<usize>,
    gaps: usize,
    /// The number of names in a wider heading above the last, and the error for the last if that one is the header.
    displaced: Option<(usize, Error)>,
    /// The error for the first cell of the last row of text, in case no numbers follow.
    last_text: Option<Error>,
}

impl Preamble {
    pub fn new(has_header: Option<bool>) -> Self {
        Self {
            has_header,
            heading: None,
            is_stacked: false,
            mixed: None,
            empty_row: None,
            gaps: 0,
            displaced: None,
            last_text: None,
        }
    }

    pub fn has_index(&self) -> bool {
        self.heading.as_ref().is_some_and(|heading| heading.labels > 0)
    }

    /// Takes the next row, and gives the columns if it is the first row of numbers.
    pub fn push(&mut self, record: Record, line: usize, memory: &Allocator) -> Result<Option<Columns>> {
        let width = record.filled_len();
        let fits = |heading: &&Heading| (width.max(1)..=record.len()).contains(&heading.is_named.len());
        let header = self.heading.as_ref().filter(fits);
        let (has_header, labels) = (header.is_some(), header.map_or(0, |header| header.labels));
        if width == 0 {
            self.gaps += usize::from(record.is_gap());
            self.empty_row = self.empty_row.or(has_header.then_some(line).filter(|_| record.len() > 1));
            return Ok(None);
        }
        let text = record.values().skip(labels).position(|value| value == Value::Text).map(|at| at + labels);
        let is_index_name = self.is_stacked && has_header && width <= labels;
        let is_header = !has_header
            && match self.has_header {
                Some(is_present) => is_present && self.mixed.as_ref().is_none_or(|mixed| mixed.width < width),
                None => record.field(0).is_empty() && counts_from_zero(record.fields().take(width).skip(1)),
            };
        match text {
            None if is_index_name => self.is_stacked = false,
            None if is_header => self.set_heading(record, line, memory)?,
            None => return self.columns(record, has_header).map(Some),
            Some(column) => {
                let fault = Place { line, column: column + 1 }.refuse_text(record.field(column));
                let has_data = record.values().skip(labels).any(Value::is_datum);
                let mut cells = record.fields().skip(labels).filter(|field| !field.trim().is_empty());
                let is_attempt = if has_header {
                    cells.all(|field| field.split_whitespace().any(cell::resembles_number))
                } else {
                    width == 1 && cells.all(cell::resembles_number)
                };
                if (has_data || is_attempt) && !(is_header && self.has_header == Some(true)) {
                    // A title does not open with a number and then a separator.
                    let is_row = record.separator != SPACES && record.values().take(1).any(Value::is_datum);
                    let mixed = self.mixed.get_or_insert(Mixed { fault, width: 0 });
                    mixed.width = mixed.width.max(if is_row { usize::MAX } else { width });
                } else {
                    let wider =
                        self.heading.as_ref().map(|above| above.is_named.len()).filter(|&len| len > width);
                    self.set_heading(record, line, memory)?;
                    self.displaced = wider.map(|len| (len, fault.clone()));
                    self.last_text = Some(fault);
                }
            }
        }
        Ok(None)
    }

    fn set_heading(&mut self, record: Record, line: usize, memory: &Allocator) -> Result<()> {
        let mut is_named = memory.alloc(record.filled_len())?;
        is_named
            .iter_mut()
            .zip(record.fields())
            .for_each(|(flag, name)| *flag = u8::from(!name.trim().is_empty()));
        // pandas calls its index "Unnamed: 0" once it has read it back as a column.
        let labels = record.fields().take_while(|name| ["", "Unnamed: 0"].contains(&name.trim())).count();
        let labels = if labels < is_named.len() { labels } else { 0 };
        self.is_stacked = labels > 0 && self.has_index();
        self.heading = Some(Heading { line, is_named, cells: record.len(), labels });
        (self.mixed, self.empty_row, self.gaps, self.displaced) = (None, None, 0, None);
        Ok(())
    }

    /// The columns of a table with this `first` row.
    fn columns(&mut self, first: Record, has_header: bool) -> Result<Columns> {
        let width = first.filled_len();
        if let Some((_, fault)) =
            self.displaced.take().filter(|(names, _)| (width..=first.len()).contains(names))
        {
            return Err(fault);
        }
        if let Some(mixed) = self.mixed.take().filter(|mixed| has_header || mixed.width >= width) {
            let hint = if has_header { "" } else { "; if that row is the header, say header=present" };
            return Err(error!(InvalidArgument, "{}{hint}", mixed.fault.message()));
        }
        let mut columns = Columns { may_start_with_header: self.has_header.is_none(), ..Columns::default() };
        match self.heading.take() {
            Some(Heading { is_named, labels, .. }) if has_header => {
                columns = Columns {
                    is_named: Some(is_named),
                    labels,
                    empty_row: self.empty_row,
                    ..Columns::default()
                };
            }
            Some(Heading { line, cells, .. }) if cells < width => columns.short_title = Some((line, cells)),
            _ => {}
        }
        Ok(Columns { gaps: self.gaps, ..columns })
    }

    /// The error for a file that has ended without a row of numbers.
    pub fn refuse_all(self) -> Error {
        let fault = self.mixed.map(|mixed| mixed.fault).or(self.last_text);
        let what = "the CSV has no row of numbers alone";
        fault.map_or_else(|| error!(InvalidArgument, "{what}"), |fault| fault.about(what))
    }
}

/// Whether `fields` are 0, 1, 2 and so on, which pandas writes as the names of columns that have none.
pub fn counts_from_zero<'a>(fields: impl ExactSizeIterator<Item = &'a str>) -> bool {
    fields.len() > 0
        && fields.enumerate().all(|(at, field)| cell::is_digits(field) && field.parse() == Ok(at))
}
