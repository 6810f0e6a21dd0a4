//! Times that are counted in units such as "days since 1950-01-01".

use arrayd_tensor::{Scalar, TimeUnit};

use super::calendar::{Calendar, REFORM};

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;

/// Each unit in nanoseconds, the name under which xarray decodes it itself, and those that it leaves to cftime.
const UNITS: [(i128, &str, &[&str]); 7] = [
    (DAY, "day", &["d"]),
    (3600 * SECOND, "hour", &["h", "hr"]),
    (60 * SECOND, "minute", &["min"]),
    (SECOND, "second", &["s", "sec"]),
    (1_000_000, "millisecond", &["ms", "msec", "millisec"]),
    (1000, "microsecond", &["microsec"]),
    (1, "nanosecond", &[]),
];

/// What the numbers of a time axis count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeAxis {
    /// In nanoseconds.
    unit: i128,
    /// The instant of the number 0, in nanoseconds from the calendar's day 0.
    origin: i128,
    pub calendar: Calendar,
    /// Whether fractions are rounded to microseconds, as cftime does. xarray itself cuts them at nanoseconds.
    is_rounded: bool,
}

impl TimeAxis {
    /// `None` unless the units are understood. Months and years are not, since they have no one length.
    pub fn parse(units: &str, calendar: Option<&str>) -> Option<Self> {
        let (unit, date) = units.split_once(" since ")?;
        let calendar = calendar.map_or(Some(Calendar::Standard), Calendar::named)?;
        let (unit, is_abbreviated) = unit_named(unit)?;
        let origin = instant(date.trim(), calendar)?;
        Some(Self { unit, origin, calendar, is_rounded: is_abbreviated || i64::try_from(origin).is_err() })
    }

    /// The axis of durations in `units`, such as "hours".
    pub fn of_durations(units: &str) -> Option<Self> {
        let (unit, _) = unit_named(units)?;
        Some(Self { unit, origin: 0, calendar: Calendar::ProlepticGregorian, is_rounded: false })
    }

    /// The axis as it is to be decoded, if its first and last numbers are `ends`, and the finest unit of
    /// `datetime64` that holds those. `None` if its dates are not those of `datetime64`.
    pub fn spanning(mut self, ends: &[Scalar]) -> Option<(Self, TimeUnit)> {
        let is_long = |end: &Scalar| (end.parts().0 * self.unit as f64).abs() >= i64::MAX as f64;
        self.is_rounded |= ends.iter().any(is_long);
        let instants = ends.iter().map(|&end| self.nanoseconds(end)).collect::<Option<Vec<_>>>()?;
        let is_reformed = instants.iter().all(|&instant| instant >= i128::from(REFORM) * DAY);
        let fits = |unit: i128| instants.iter().all(|instant| i64::try_from(instant / unit).is_ok());
        match self.calendar {
            Calendar::Standard if !is_reformed => None,
            calendar if !calendar.is_gregorian() => None,
            _ if fits(1) => Some((self, TimeUnit::Nanosecond)),
            _ => fits(1000).then_some((self, TimeUnit::Microsecond)),
        }
    }

    /// The instant that `number` stands for, unless it is out of all range.
    pub fn nanoseconds(&self, number: Scalar) -> Option<i128> {
        let elapsed = match number {
            Scalar::Int(count) => count.checked_mul(self.unit)?,
            Scalar::Float(count) if count.is_nan() || count.abs() > 1e20 => return None,
            Scalar::Float(count) if self.is_rounded && self.unit >= 1000 => self.microseconds(count) * 1000,
            Scalar::Float(count) => (count * self.unit as f64) as i128,
            Scalar::Bool(_) | Scalar::Complex(..) => return None,
        };
        self.origin.checked_add(elapsed)
    }

    /// The number that stands for `instant`, in nanoseconds. It is an integer if it is whole.
    pub fn number(&self, instant: i128) -> Scalar {
        let elapsed = instant - self.origin;
        let (whole, rest) = (elapsed / self.unit, elapsed % self.unit);
        if rest == 0 {
            Scalar::Int(whole)
        } else {
            Scalar::Float(whole as f64 + rest as f64 / self.unit as f64)
        }
    }

    /// As cftime finds them: from a product with 64 significant bits, and taking what is one microsecond from a whole
    /// second for an error of rounding.
    fn microseconds(&self, count: f64) -> i128 {
        // The count is `mantissa / 2^shift`, and the bounds on it leave nothing out that could matter.
        let shift = (52 - (count.abs().max(1e-15).log2().floor() as i32 - 1)).max(0) as u32;
        let mantissa = (count * 2f64.powi(shift as i32)) as i128;
        let product = mantissa * (self.unit / 1000);
        let excess = (128 - product.unsigned_abs().leading_zeros()).saturating_sub(64);
        let product = shift_to_even(product, excess) << excess;
        let nearest = shift_to_even(product, shift);
        match nearest.rem_euclid(1_000_000) {
            1 if self.unit >= SECOND => product >> shift,
            999_999 if self.unit >= SECOND => -(-product >> shift),
            _ => nearest,
        }
    }

    /// The number on `other`, which has the same calendar, for the instant of `number` on this axis.
    pub fn convert(&self, number: f64, other: &Self) -> f64 {
        let shift = (self.origin - other.origin) as f64 / other.unit as f64;
        if self.unit >= other.unit {
            number * (self.unit / other.unit) as f64 + shift
        } else {
            number / (other.unit / self.unit) as f64 + shift
        }
    }
}

/// `number / 2^bits`, rounded to the nearest integer, and to the even one of two.
fn shift_to_even(number: i128, bits: u32) -> i128 {
    let (floor, twice_rest) = (number >> bits, (number & ((1 << bits) - 1)) << 1);
    floor + i128::from(twice_rest > 1 << bits || (twice_rest == 1 << bits && floor & 1 == 1))
}

/// A unit in nanoseconds, and whether its name is an abbreviation.
fn unit_named(name: &str) -> Option<(i128, bool)> {
    let name = name.trim().to_ascii_lowercase();
    let is = |known: &str| name == known || name.strip_suffix('s') == Some(known);
    let found = UNITS.iter().find(|(_, full, short)| is(full) || short.iter().any(|short| is(short)))?;
    Some((found.0, !is(found.1)))
}

/// Reads a date as UDUNITS writes it: `1990-1-1`, `1990-01-01T06:30:00.5Z` or `1990-01-01 6:00 -6:00`.
fn instant(text: &str, calendar: Calendar) -> Option<i128> {
    let (date, rest) = text.split_at(text.find([' ', 'T', 'Z', '_']).unwrap_or(text.len()));
    let fields = match date.split(['-', '/']).collect::<Vec<_>>()[..] {
        [packed] if packed.len() == 8 => [packed.get(..4)?, packed.get(4..6)?, packed.get(6..)?],
        [year] => [year, "1", "1"],
        [year, month] => [year, month, "1"],
        // With the year last, the day and the month could be in either order.
        [year, month, day] if day.len() <= 2 => [year, month, day],
        _ => return None,
    };
    let [year, month, day] = fields.map(whole);
    let day = calendar.day(year?.into(), month?.into(), day?.into())?;

    let rest = rest.trim_start_matches([' ', 'T', '_']);
    let is_clock = |c: char| c.is_ascii_digit() || c == ':' || c == '.';
    let (time, zone) = rest.split_at(rest.find(|c| !is_clock(c)).unwrap_or(rest.len()));
    let zone =
        ["UTC", "GMT", "Z", "utc", "z"].iter().fold(zone.trim(), |zone, name| zone.trim_start_matches(name));
    let ahead = match zone.trim().strip_prefix('-') {
        Some(behind) => -clock(behind)?,
        None => clock(zone.trim().trim_start_matches('+'))?,
    };
    Some(i128::from(day) * DAY + clock(time)? - ahead)
}

/// The nanoseconds in `6`, `6:30`, `0630` or `06:30:15.25`.
fn clock(text: &str) -> Option<i128> {
    let (text, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fields: Vec<_> = match text.len() {
        0 => Vec::new(),
        len @ (4 | 6) if !text.contains(':') => {
            (0..len).step_by(2).map(|at| text.get(at..at + 2)).collect::<Option<_>>()?
        }
        _ => text.split(':').collect(),
    };
    let nanoseconds = i128::from(whole(format!("{fraction:0<9}").get(..9)?)?);
    if fields.len() > 3 || (fields.len() < 3 && nanoseconds > 0) {
        return None;
    }
    let parts =
        fields.iter().zip([3600, 60, 1]).map(|(field, seconds)| Some(i128::from(whole(field)?) * seconds));
    Some(parts.sum::<Option<i128>>()? * SECOND + nanoseconds)
}

fn whole(digits: &str) -> Option<u32> {
    digits.parse().ok()
}
