//! Dates and durations, as NumPy's `datetime64` and `timedelta64` hold them.
//!
//! An element is an `i64` count of its dtype's [`TimeUnit`], or [`NAT`]. Dates count from 1970-01-01T00:00 in the
//! proleptic Gregorian calendar, which has a year 0 and no leap seconds.

mod calendar;
mod iso;
mod unit;

pub use calendar::{Date, Moment, days_in_month};
pub use iso::{Iso, parse_datetime};
pub use unit::TimeUnit;

/// "Not a time": the count that stands for a missing date or duration.
pub const NAT: i64 = i64::MIN;
