//! The proleptic Gregorian calendar. Years and days are `i128`, so that no count of any unit overflows them.

use super::unit::SECOND;
use super::{NAT, TimeUnit};

/// The days in 400 years, after which the calendar repeats.
const CYCLE: i128 = 146_097;

/// The days from 0000-03-01 to 1970-01-01. A year that starts in March has its leap day last.
const MARCH_TO_EPOCH: i128 = 719_468;

const DAY: i128 = 86_400 * SECOND;

/// The length of a month, from 1 for January.
pub fn days_in_month(year: i128, month: u8) -> u8 {
    match month {
        2 => 28 + u8::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// A day of the calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Date {
    /// The year, where 0 is 1 BC.
    pub year: i128,
    /// From 1 to 12.
    pub month: u8,
    /// From 1 to the length of the month.
    pub day: u8,
}

impl Date {
    /// The date, if the calendar has it.
    pub fn new(year: i64, month: u8, day: u8) -> Option<Self> {
        let year = year.into();
        let exists = (1..=12).contains(&month) && (1..=days_in_month(year, month)).contains(&day);
        exists.then_some(Self { year, month, day })
    }

    /// The date that is `days` after 1970-01-01.
    pub fn from_days(days: i128) -> Self {
        let days = days + MARCH_TO_EPOCH;
        let in_cycle = days.rem_euclid(CYCLE) as u32;
        let century = (4 * in_cycle + 3) / CYCLE as u32;
        let in_century = in_cycle - century * 36_524;
        let year = (4 * in_century + 3) / 1461;
        let in_year = in_century - 1461 * year / 4;
        // From March on, every five months have 153 days.
        let from_march = (5 * in_year + 2) / 153;
        Self {
            year: 400 * days.div_euclid(CYCLE) + i128::from(100 * century + year + from_march / 10),
            month: ((from_march + 2) % 12 + 1) as u8,
            day: (in_year - (153 * from_march + 2) / 5 + 1) as u8,
        }
    }

    /// The days from 1970-01-01 to this date.
    pub fn days(self) -> i128 {
        let year = self.year - i128::from(self.month < 3);
        let from_march = (i128::from(self.month) + 9) % 12;
        let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
        365 * year + leap_days + (153 * from_march + 2) / 5 + i128::from(self.day) - 1 - MARCH_TO_EPOCH
    }
}

/// A date and a time of day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    /// The day.
    pub date: Date,
    /// The time since that day's midnight. It may be negative, or longer than a day.
    pub attoseconds: i128,
}

impl Moment {
    /// The moment that an element of `datetime64[unit]` stands for, with a time of less than a day. NaT has none.
    pub fn from_count(count: i64, unit: TimeUnit) -> Option<Self> {
        if count == NAT {
            return None;
        }
        let count = i128::from(count);
        let first_of = |months: i128| Date {
            year: 1970 + months.div_euclid(12),
            month: months.rem_euclid(12) as u8 + 1,
            day: 1,
        };
        let (date, attoseconds) = match unit {
            TimeUnit::Generic => return None,
            TimeUnit::Year => (first_of(12 * count), 0),
            TimeUnit::Month => (first_of(count), 0),
            TimeUnit::Week => (Date::from_days(7 * count), 0),
            _ => {
                let per_day = DAY / unit.attoseconds();
                (Date::from_days(count.div_euclid(per_day)), count.rem_euclid(per_day) * unit.attoseconds())
            }
        };
        Some(Self { date, attoseconds })
    }

    /// The element of `datetime64[unit]` within which the moment lies, if 64 bits can hold it.
    pub fn count(self, unit: TimeUnit) -> Option<i64> {
        let days = self.date.days() + self.attoseconds.div_euclid(DAY);
        let count = match unit {
            TimeUnit::Generic => return None,
            TimeUnit::Year => Date::from_days(days).year - 1970,
            TimeUnit::Month => {
                let date = Date::from_days(days);
                12 * (date.year - 1970) + i128::from(date.month) - 1
            }
            TimeUnit::Week => days.div_euclid(7),
            _ => days
                .checked_mul(DAY / unit.attoseconds())?
                .checked_add(self.attoseconds.rem_euclid(DAY) / unit.attoseconds())?,
        };
        i64::try_from(count).ok().filter(|&count| count != NAT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_follow_one_another_through_three_cycles() {
        let mut date = Date { year: -400, month: 1, day: 1 };
        for days in date.days()..date.days() + 3 * CYCLE {
            assert_eq!((Date::from_days(days), date.days()), (date, days));
            date = match (date.month, date.day == days_in_month(date.year, date.month)) {
                (12, true) => Date { year: date.year + 1, month: 1, day: 1 },
                (month, true) => Date { month: month + 1, day: 1, ..date },
                (_, false) => Date { day: date.day + 1, ..date },
            };
        }
        assert_eq!(Date::new(1970, 1, 1).map(Date::days), Some(0));
    }

    #[test]
    fn the_extremes_of_every_unit_come_back() {
        for &unit in &TimeUnit::ALL[1..] {
            for count in [NAT + 1, -1, 0, i64::MAX] {
                assert_eq!(Moment::from_count(count, unit).unwrap().count(unit), Some(count), "{unit}");
            }
        }
    }
}
