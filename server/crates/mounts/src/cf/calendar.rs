//! CF's calendars, as far as counting the days to a date.

/// A way to number days.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Calendar {
    /// Julian until 4 October 1582, and Gregorian from the next day, the 15th.
    Standard,
    ProlepticGregorian,
    Julian,
    NoLeap,
    AllLeap,
    ThirtyDayMonths,
}

/// The day of 15 October 1582.
pub const REFORM: i64 = -141_427;

impl Calendar {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.trim().to_ascii_lowercase().as_str() {
            "standard" | "gregorian" => Self::Standard,
            "proleptic_gregorian" => Self::ProlepticGregorian,
            "julian" => Self::Julian,
            "noleap" | "365_day" => Self::NoLeap,
            "all_leap" | "366_day" => Self::AllLeap,
            "360_day" => Self::ThirtyDayMonths,
            _ => return None,
        })
    }

    /// Whether `datetime64` names its days since the reform as it does.
    pub fn is_gregorian(self) -> bool {
        matches!(self, Self::Standard | Self::ProlepticGregorian)
    }

    /// The number of a day, if the calendar has it. In the first three calendars, day 0 is 1 January 1970.
    pub fn day(self, year: i64, month: i64, day: i64) -> Option<i64> {
        let before = year - 1;
        let (is_leap, new_year) = match self {
            Self::Standard if (year, month, day) >= (1582, 10, 15) => {
                return Self::ProlepticGregorian.day(year, month, day);
            }
            Self::Standard => return Self::Julian.day(year, month, day).filter(|&day| day < REFORM),
            Self::ThirtyDayMonths => {
                let exists = (1..=12).contains(&month) && (1..=30).contains(&day);
                return exists.then(|| 360 * year + 30 * (month - 1) + day - 1);
            }
            Self::ProlepticGregorian => {
                let leap_days = before.div_euclid(4) - before.div_euclid(100) + before.div_euclid(400);
                (year % 4 == 0 && (year % 100 != 0 || year % 400 == 0), 365 * before + leap_days - 719_162)
            }
            // It has no year 0.
            Self::Julian if year < 1 => return None,
            Self::Julian => (year % 4 == 0, 365 * before + before / 4 - 719_164),
            Self::NoLeap => (false, 365 * year),
            Self::AllLeap => (true, 366 * year),
        };
        let lengths = [31, 28 + i64::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
        let (len, earlier) = lengths.get(..usize::try_from(month).ok()?)?.split_last()?;
        (1..=*len).contains(&day).then(|| new_year + earlier.iter().sum::<i64>() + day - 1)
    }
}
