//! The units of dates and durations.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result, bail, error};

macro_rules! units {
    ($($variant:ident = $code:literal, $plural:literal;)*) => {
        /// What one count of a date or a duration stands for. A coarser unit is less than a finer one.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum TimeUnit {
            /// No unit yet: a duration takes that of whatever it meets, and a date can only be NaT.
            Generic,
            $(#[doc = concat!("`", $code, "`")] $variant,)*
        }

        impl TimeUnit {
            /// Every unit, from the coarsest to the finest.
            pub const ALL: &[Self] = &[Self::Generic, $(Self::$variant),*];

            /// NumPy's code for it, such as `ns`.
            pub const fn code(self) -> &'static str {
                match self { Self::Generic => "generic", $(Self::$variant => $code,)* }
            }

            /// The word that follows a printed duration, such as `days`.
            pub const fn plural(self) -> &'static str {
                match self { Self::Generic => "generic time units", $(Self::$variant => $plural,)* }
            }

            /// The name and the type code of `datetime64` in this unit.
            pub(crate) const fn datetime_names(self) -> (&'static str, &'static str) {
                match self {
                    Self::Generic => ("datetime64", "M8"),
                    $(Self::$variant => (concat!("datetime64[", $code, "]"), concat!("M8[", $code, "]")),)*
                }
            }

            /// The name and the type code of `timedelta64` in this unit.
            pub(crate) const fn timedelta_names(self) -> (&'static str, &'static str) {
                match self {
                    Self::Generic => ("timedelta64", "m8"),
                    $(Self::$variant => (concat!("timedelta64[", $code, "]"), concat!("m8[", $code, "]")),)*
                }
            }
        }
    };
}

units! {
    Year = "Y", "years";
    Month = "M", "months";
    Week = "W", "weeks";
    Day = "D", "days";
    Hour = "h", "hours";
    Minute = "m", "minutes";
    Second = "s", "seconds";
    Millisecond = "ms", "milliseconds";
    Microsecond = "us", "microseconds";
    Nanosecond = "ns", "nanoseconds";
    Picosecond = "ps", "picoseconds";
    Femtosecond = "fs", "femtoseconds";
    Attosecond = "as", "attoseconds";
}

/// The attoseconds in a second.
pub(super) const SECOND: i128 = 10i128.pow(18);

/// NumPy refuses to convert between units that differ by this factor or more.
const FACTOR_LIMIT: i128 = 1 << 56;

impl TimeUnit {
    /// Whether it is years or months, whose lengths vary.
    pub fn is_calendar(self) -> bool {
        matches!(self, Self::Year | Self::Month)
    }

    /// Its length. Years and months have their mean length, and the generic unit counts as one attosecond.
    pub fn attoseconds(self) -> i128 {
        match self {
            Self::Year => 31_556_952 * SECOND,
            Self::Month => 2_629_746 * SECOND,
            Self::Week => 604_800 * SECOND,
            Self::Day => 86_400 * SECOND,
            Self::Hour => 3_600 * SECOND,
            Self::Minute => 60 * SECOND,
            Self::Second => SECOND,
            Self::Millisecond => 10i128.pow(15),
            Self::Microsecond => 10i128.pow(12),
            Self::Nanosecond => 10i128.pow(9),
            Self::Picosecond => 10i128.pow(6),
            Self::Femtosecond => 10i128.pow(3),
            Self::Attosecond | Self::Generic => 1,
        }
    }

    /// The fraction, in lowest terms, by which a duration in this unit is multiplied to give one in `to`.
    ///
    /// Hours to minutes is `(60, 1)`. As in NumPy, units that are very far apart are refused.
    pub fn ratio(self, to: Self) -> Result<(i64, i64)> {
        if self == Self::Generic || self == to {
            return Ok((1, 1));
        }
        if to == Self::Generic {
            bail!(UnsupportedDtype, "a time in {} cannot lose its unit", self.plural());
        }
        let (numerator, denominator) = (self.attoseconds(), to.attoseconds());
        let (mut divisor, mut rest) = (numerator, denominator);
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        if numerator.max(denominator) / divisor >= FACTOR_LIMIT {
            bail!(UnsupportedDtype, "the units [{self}] and [{to}] are too far apart to convert in 64 bits");
        }
        Ok(((numerator / divisor) as i64, (denominator / divisor) as i64))
    }
}

impl fmt::Display for TimeUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.code())
    }
}

impl FromStr for TimeUnit {
    type Err = Error;

    /// Reads one of NumPy's codes. Multiples, such as `15m`, are refused.
    fn from_str(text: &str) -> Result<Self> {
        let code = text.strip_prefix('1').unwrap_or(text);
        let code = if code == "μs" { "us" } else { code };
        Self::ALL.iter().copied().find(|unit| unit.code() == code).ok_or_else(|| {
            let codes: Vec<_> = Self::ALL[1..].iter().map(|unit| unit.code()).collect();
            let codes = codes.join(", ");
            error!(UnsupportedDtype, "unknown time unit {text:?}; the units are {codes}, without multiples")
        })
    }
}
