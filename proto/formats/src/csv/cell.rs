//! Reads the text of one cell.

use arrayd_tensor::TimeUnit;
use arrayd_tensor::time::parse_datetime;

/// What pandas, R, databases and spreadsheets write for a missing value.
const MISSING: &[&str] = &["NA", "N/A", "#N/A", "<NA>", "NULL", "None", "NaT"];

/// What a spreadsheet writes for a formula that has no number.
const FORMULA_ERRORS: &[&str] =
    &["#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!", "#SPILL!", "#NV"];

/// What people type in place of a number.
const PLACEHOLDERS: &[&str] = &["-", "–", "—", "?", ".", "n.d.", "n.a."];

/// What separates thousands, beside the point and the comma: spaces of several widths, and apostrophes.
const SPACERS: &[char] = &[' ', '\u{a0}', '\u{2009}', '\u{202f}', '\'', '’'];

/// The longest number with separators that is read.
const LONGEST: usize = 128;

/// One of the two characters that are the decimal mark in some countries and separate thousands in others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Point,
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Empty,
    Missing,
    Bool(bool),
    Integer(i128),
    /// `-0`, which is an integer among integers and keeps its sign among floats.
    NegativeZero,
    Float(f64),
    /// A number such as `1,234`: this integer, or a thousandth of it if the mark is the file's decimal mark.
    Doubtful(Mark, i64),
    Date(i64, TimeUnit),
    Text,
}

impl Value {
    /// Whether it is a number, a boolean or a date.
    pub fn is_datum(self) -> bool {
        !matches!(self, Self::Empty | Self::Missing | Self::Text)
    }
}

/// The value of a cell, and the decimal mark that it shows its file to have. A plain space may separate thousands only if
/// it `may_have_spaces`.
pub fn read(text: &str, may_have_spaces: bool) -> (Value, Option<Mark>) {
    let text = text.trim();
    if let Some(found) = plain_number(text) {
        return found;
    }
    let value = match text {
        "" => Value::Empty,
        _ if text.eq_ignore_ascii_case("true") => Value::Bool(true),
        _ if text.eq_ignore_ascii_case("false") => Value::Bool(false),
        _ if MISSING.iter().any(|word| word.eq_ignore_ascii_case(text)) => Value::Missing,
        _ if text.len() > LONGEST => Value::Text,
        _ if text.as_bytes().get(4) == Some(&b'-')
            && text.bytes().take(4).all(|byte| byte.is_ascii_digit()) =>
        {
            parse_datetime(text, TimeUnit::Generic)
                .map_or(Value::Text, |(count, unit)| Value::Date(count, unit))
        }
        _ if !may_have_spaces && text.contains(' ') => Value::Text,
        _ => return local_number(text).unwrap_or((Value::Text, None)),
    };
    (value, None)
}

pub fn starts_with_formula_error(text: &str) -> bool {
    FORMULA_ERRORS.iter().any(|error| text.starts_with(error))
}

/// Whether text that is no number looks like an attempt at one, as `12%`, `$5` and `1.2.3` do.
pub fn resembles_number(text: &str) -> bool {
    let digits = text.trim_start_matches(|c: char| !c.is_alphanumeric());
    starts_with_formula_error(text)
        || PLACEHOLDERS.contains(&text)
        || digits.starts_with(char::is_numeric) && digits.chars().filter(|c| c.is_alphabetic()).count() < 3
}

/// A number as a program writes it.
fn plain_number(text: &str) -> Option<(Value, Option<Mark>)> {
    if let Ok(integer) = text.parse::<i64>() {
        let is_negative_zero = integer == 0 && text.starts_with('-');
        return Some((
            if is_negative_zero { Value::NegativeZero } else { Value::Integer(integer.into()) },
            None,
        ));
    }
    let float: f64 = text.parse().ok()?;
    Some(match text.split_once('.') {
        Some((whole, fraction)) if could_be_thousands(whole, fraction) => {
            (Value::Doubtful(Mark::Point, (float * 1000.0).round() as i64), None)
        }
        Some(_) => (Value::Float(float), Some(Mark::Point)),
        None if float.is_nan() => (Value::Missing, None),
        None if is_digits(unsigned(text)) => (Value::Integer(text.parse().unwrap_or(i128::MAX)), None),
        None => (Value::Float(float), None),
    })
}

/// A number with a decimal comma, with separators between thousands, or with a typographic minus.
fn local_number(text: &str) -> Option<(Value, Option<Mark>)> {
    if !unsigned(text.trim_start_matches('−'))
        .starts_with(|c: char| c.is_ascii_digit() || c == ',' || c == '.')
    {
        return None;
    }
    if text.ends_with(',') {
        return None;
    }
    let text = text.replace('−', "-");
    let mark = |c| if c == '.' { Mark::Point } else { Mark::Comma };
    // The last point or comma is the decimal mark, unless there are more of it.
    let decimal =
        text.chars().rfind(|c| ['.', ','].contains(c)).filter(|&last| text.matches(last).count() == 1);
    let (whole, fraction) = decimal.and_then(|decimal| text.split_once(decimal)).unwrap_or((&text, ""));
    if let Some(decimal) = decimal.filter(|_| could_be_thousands(whole, fraction)) {
        return Some((Value::Doubtful(mark(decimal), [whole, fraction].concat().parse().ok()?), None));
    }
    let mut shown = decimal.map(mark);
    let mut plain = whole.to_owned();
    if let Some(separator) = whole.chars().find(|c| ['.', ','].contains(c) || SPACERS.contains(c)) {
        let mut groups = whole.split(separator);
        let first = groups.next()?;
        if !groups.all(|group| could_be_thousands(first, group)) {
            return None;
        }
        plain.retain(|c| c != separator);
        shown = shown.or(match separator {
            '.' => Some(Mark::Comma),
            ',' => Some(Mark::Point),
            _ => None,
        });
    }
    Some(match decimal {
        Some(_) => (Value::Float(format!("{plain}.{fraction}").parse().ok()?), shown),
        None => (plain_number(&plain)?.0, shown),
    })
}

/// Whether `group` could be the three digits after `first`, as in `12,345`.
pub fn could_be_thousands(first: &str, group: &str) -> bool {
    let first = unsigned(first);
    group.len() == 3 && first.len() <= 3 && is_digits(group) && is_digits(first) && !first.starts_with('0')
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
