//! Dates as ISO 8601 text, in the forms that NumPy reads and writes.

use std::fmt;

use super::unit::SECOND;
use super::{Date, Moment, NAT, TimeUnit};
use crate::{Result, bail, error};

/// An element of `datetime64` and its unit, which prints as in NumPy: `2008-01-31T12:30`, or `NaT`.
#[derive(Clone, Copy, Debug)]
pub struct Iso(pub i64, pub TimeUnit);

impl fmt::Display for Iso {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(count, unit) = *self;
        let Some(Moment { date, attoseconds }) = Moment::from_count(count, unit) else {
            return f.write_str("NaT");
        };
        write!(f, "{:04}", date.year)?;
        let seconds = (attoseconds / SECOND) as u32;
        let fields = [
            (TimeUnit::Month, '-', date.month.into()),
            (TimeUnit::Week, '-', date.day.into()),
            (TimeUnit::Hour, 'T', seconds / 3600),
            (TimeUnit::Minute, ':', seconds / 60 % 60),
            (TimeUnit::Second, ':', seconds % 60),
        ];
        for (_, separator, value) in fields.into_iter().take_while(|&(coarsest, ..)| unit >= coarsest) {
            write!(f, "{separator}{value:02}")?;
        }
        if unit > TimeUnit::Second {
            let digits = (SECOND / unit.attoseconds()).ilog10() as usize;
            write!(f, ".{:0digits$}", attoseconds % SECOND / unit.attoseconds())?;
        }
        Ok(())
    }
}

/// Reads a date as a count of `unit`, rounded down. With the generic unit, the text's last field decides the unit.
///
/// `NaT` and the empty text are [`NAT`]. A time with a zone is converted to UTC. A date that the unit cannot hold is
/// refused.
pub fn parse_datetime(text: &str, unit: TimeUnit) -> Result<(i64, TimeUnit)> {
    if text.is_empty() || text.eq_ignore_ascii_case("nat") {
        return Ok((NAT, unit));
    }
    if text.eq_ignore_ascii_case("now") || text.eq_ignore_ascii_case("today") {
        bail!(InvalidArgument, "{text:?} would depend on the server's clock; give the date itself");
    }
    let Some((moment, written)) = Cursor(text.trim_ascii_start()).moment() else {
        let start: String = text.chars().take(60).collect();
        bail!(InvalidArgument, "{start:?} is not a date in ISO 8601, such as 2008-01-31 or 2008-01-31T12:30");
    };
    let unit = if unit == TimeUnit::Generic { written } else { unit };
    let count = moment
        .count(unit)
        .ok_or_else(|| error!(InvalidArgument, "{} is out of bounds for datetime64[{unit}]", text.trim()))?;
    Ok((count, unit))
}

/// The text that is still to be read.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    /// Skips the next character if it is among `marks`.
    fn skip(&mut self, marks: &[char]) -> bool {
        self.0.strip_prefix(marks).map(|rest| self.0 = rest).is_some()
    }

    /// Takes up to `most` digits.
    fn digits(&mut self, most: usize) -> &'a str {
        let digits;
        (digits, self.0) = self.0.split_at(self.0.bytes().take(most).take_while(u8::is_ascii_digit).count());
        digits
    }

    /// Takes a number of two digits that is less than `limit`.
    fn field(&mut self, limit: u8) -> Option<u8> {
        Some(self.digits(2)).filter(|digits| digits.len() == 2)?.parse().ok().filter(|&value| value < limit)
    }

    /// Reads all of the text, and gives the unit of its last field too.
    fn moment(mut self) -> Option<(Moment, TimeUnit)> {
        let sign = if self.0.starts_with('-') { -1 } else { 1 };
        self.skip(&['-', '+']);
        let year = sign * self.digits(20).parse::<i64>().ok()?;
        let mut unit = TimeUnit::Year;
        let (mut month, mut day) = (1, 1);
        for (field, finer) in [(&mut month, TimeUnit::Month), (&mut day, TimeUnit::Day)] {
            if self.skip(&['-']) {
                (*field, unit) = (self.field(32)?, finer);
            }
        }
        let mut attoseconds = 0;
        if unit == TimeUnit::Day && self.skip(&['T', ' ']) {
            (attoseconds, unit) = self.time()?;
            attoseconds -= self.zone()?;
            self.0 = self.0.trim_ascii_start();
        }
        self.0.is_empty().then_some((Moment { date: Date::new(year, month, day)?, attoseconds }, unit))
    }

    /// Takes a time of day, in attoseconds, with the unit of its last field.
    fn time(&mut self) -> Option<(i128, TimeUnit)> {
        let mut unit = TimeUnit::Hour;
        let mut time = i128::from(self.field(24)?) * unit.attoseconds();
        for finer in [TimeUnit::Minute, TimeUnit::Second] {
            if self.skip(&[':']) {
                unit = finer;
                time += i128::from(self.field(60)?) * unit.attoseconds();
            }
        }
        if unit == TimeUnit::Second && self.skip(&['.']) {
            let digits = self.digits(18);
            let last_place = SECOND / 10i128.pow(digits.len() as u32);
            time += digits.parse().unwrap_or(0) * last_place;
            let holds_it = |finer: &TimeUnit| *finer > TimeUnit::Second && finer.attoseconds() <= last_place;
            unit = TimeUnit::ALL.iter().copied().find(holds_it)?;
        }
        Some((time, unit))
    }

    /// Takes `Z`, `+01`, `-0130`, `+01:30` or nothing, and gives the attoseconds by which it is ahead of UTC.
    fn zone(&mut self) -> Option<i128> {
        let sign = if self.0.starts_with('-') { -1 } else { 1 };
        if !self.skip(&['-', '+']) {
            self.skip(&['Z']);
            return Some(0);
        }
        let mut minutes = 60 * i128::from(self.field(24)?);
        if !self.0.is_empty() {
            self.skip(&[':']);
            minutes += i128::from(self.field(60)?);
        }
        Some(sign * minutes * TimeUnit::Minute.attoseconds())
    }
}
