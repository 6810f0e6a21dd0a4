//! Element types, and NumPy's rules for combining them.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result, TimeUnit, bail, error};

/// A family of dtypes. Among numbers, the order is that of NumPy's `same_kind` casts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// `bool`.
    Bool,
    /// `uint8` to `uint64`.
    Unsigned,
    /// `int8` to `int64`.
    Signed,
    /// `float16`, `bfloat16`, `float32` and `float64`.
    Float,
    /// `complex64` and `complex128`.
    Complex,
    /// `timedelta64` in any unit.
    Timedelta,
    /// `datetime64` in any unit.
    Datetime,
}

macro_rules! dtypes {
    ($($variant:ident = $name:literal, $code:literal, $kind:ident, $size:literal;)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
            /// `datetime64`: a count of the unit since 1970, or NaT.
            Datetime(TimeUnit),
            /// `timedelta64`: a count of the unit, or NaT.
            Timedelta(TimeUnit),
        }

        impl DType {
            /// Every dtype of numbers, with `bool`. The others are the [`times`](Self::times).
            pub const ALL: &[DType] = &[$(DType::$variant),*];

            /// NumPy's name for it.
            pub const fn name(self) -> &'static str {
                match self {
                    $(DType::$variant => $name,)*
                    DType::Datetime(unit) => unit.datetime_names().0,
                    DType::Timedelta(unit) => unit.timedelta_names().0,
                }
            }

            /// Its family.
            #[inline]
            pub const fn kind(self) -> Kind {
                match self {
                    $(DType::$variant => Kind::$kind,)*
                    DType::Datetime(_) => Kind::Datetime,
                    DType::Timedelta(_) => Kind::Timedelta,
                }
            }

            /// The bytes in one element.
            #[inline]
            pub const fn size(self) -> usize {
                match self { $(DType::$variant => $size,)* DType::Datetime(_) | DType::Timedelta(_) => 8 }
            }

            /// NumPy's type code without a byte order, such as `f4` or `M8[ns]`. `bfloat16` has none.
            pub fn type_code(self) -> Option<&'static str> {
                let code = match self {
                    $(DType::$variant => $code,)*
                    DType::Datetime(unit) => unit.datetime_names().1,
                    DType::Timedelta(unit) => unit.timedelta_names().1,
                };
                Some(code).filter(|code| !code.is_empty())
            }
        }
    };
}

dtypes! {
    Bool = "bool", "b1", Bool, 1;
    Int8 = "int8", "i1", Signed, 1;
    Int16 = "int16", "i2", Signed, 2;
    Int32 = "int32", "i4", Signed, 4;
    Int64 = "int64", "i8", Signed, 8;
    UInt8 = "uint8", "u1", Unsigned, 1;
    UInt16 = "uint16", "u2", Unsigned, 2;
    UInt32 = "uint32", "u4", Unsigned, 4;
    UInt64 = "uint64", "u8", Unsigned, 8;
    Float16 = "float16", "f2", Float, 2;
    BFloat16 = "bfloat16", "", Float, 2;
    Float32 = "float32", "f4", Float, 4;
    Float64 = "float64", "f8", Float, 8;
    Complex64 = "complex64", "c8", Complex, 8;
    Complex128 = "complex128", "c16", Complex, 16;
}

impl DType {
    /// The dtype of this kind and size. A float of two bytes is `float16`.
    pub fn of(kind: Kind, size: usize) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.kind() == kind && dtype.size() == size)
    }

    /// `datetime64` and `timedelta64` in every unit.
    pub fn times() -> impl Iterator<Item = Self> {
        TimeUnit::ALL.iter().flat_map(|&unit| [Self::Datetime(unit), Self::Timedelta(unit)])
    }

    /// Whether it is `datetime64` or `timedelta64`.
    #[inline]
    pub fn is_time(self) -> bool {
        self.unit().is_some()
    }

    /// The unit of a time.
    #[inline]
    pub fn unit(self) -> Option<TimeUnit> {
        match self {
            Self::Datetime(unit) | Self::Timedelta(unit) => Some(unit),
            _ => None,
        }
    }

    /// A time's dtype in another unit, and any other dtype itself.
    #[must_use]
    pub fn with_unit(self, unit: TimeUnit) -> Self {
        match self {
            Self::Datetime(_) => Self::Datetime(unit),
            Self::Timedelta(_) => Self::Timedelta(unit),
            other => other,
        }
    }

    /// The dtype of the numbers that hold the elements: `int64` for a time, and any other dtype itself.
    #[inline]
    #[must_use]
    pub fn storage(self) -> Self {
        if self.is_time() { Self::Int64 } else { self }
    }

    /// Whether it is a signed or an unsigned integer.
    #[inline]
    pub fn is_integer(self) -> bool {
        matches!(self.kind(), Kind::Signed | Kind::Unsigned)
    }

    /// The dtype of a complex value's parts, and any other dtype itself.
    pub fn real(self) -> Self {
        match self {
            Self::Complex64 => Self::Float32,
            Self::Complex128 => Self::Float64,
            other => other,
        }
    }

    /// The dtype in which arithmetic on it is done. NumPy too computes 16-bit floats in 32 bits.
    #[must_use]
    pub fn working(self) -> Self {
        if matches!(self, Self::Float16 | Self::BFloat16) { Self::Float32 } else { self }
    }

    /// The least and the greatest value of an integer dtype.
    pub fn integer_range(self) -> Option<(i128, i128)> {
        let bits = 8 * self.size();
        match self.kind() {
            Kind::Signed => Some((-(1 << (bits - 1)), (1 << (bits - 1)) - 1)),
            Kind::Unsigned => Some((0, (1 << bits) - 1)),
            _ => None,
        }
    }

    /// NumPy's `promote_types` for any dtypes, which refuses most pairs of a time and a number.
    pub fn try_promote(self, other: Self) -> Result<Self> {
        let (low, high) = if self.kind() <= other.kind() { (self, other) } else { (other, self) };
        let is_count = low.kind() <= Kind::Signed && low != Self::UInt64;
        match (low.unit(), high.unit()) {
            (_, None) => {}
            (None, Some(_)) if is_count && high.kind() == Kind::Timedelta => {}
            (None, Some(_)) => bail!(UnsupportedDtype, "{self} and {other} have no common dtype"),
            (Some(a), Some(b)) => {
                let (coarse, fine) = (a.min(b), a.max(b));
                if coarse.is_calendar() && !fine.is_calendar() && high.kind() == Kind::Timedelta {
                    let why = "years and months have no fixed length";
                    bail!(UnsupportedDtype, "{self} and {other} have no common dtype, since {why}");
                }
                coarse.ratio(fine)?;
            }
        }
        Ok(self.promote(other))
    }

    /// NumPy's `promote_types`. `bfloat16` promotes as `float16` does; together they give `float32`.
    ///
    /// Where either may be a time, use [`try_promote`](Self::try_promote).
    #[must_use]
    pub fn promote(self, other: Self) -> Self {
        let (low, high) = if self.kind() <= other.kind() { (self, other) } else { (other, self) };
        if let Some(unit) = high.unit() {
            return high.with_unit(unit.max(low.unit().unwrap_or(unit)));
        }
        if low == high || low == Self::Bool {
            return high;
        }
        let needed = match (low.kind(), high.kind()) {
            (Kind::Float, Kind::Float) => low.size().max(4),
            (a, b) if a == b => low.size(),
            (Kind::Unsigned, Kind::Signed) => 2 * low.size(),
            (Kind::Float, _) => 2 * low.size(),
            (_, Kind::Float) => (2 * low.size()).min(8),
            _ => (4 * low.size()).min(16),
        };
        if needed <= high.size() { high } else { Self::of(high.kind(), needed).unwrap_or(Self::Float64) }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    /// Reads a dtype's name, one of NumPy's aliases for it, or a little-endian type code.
    fn from_str(text: &str) -> Result<Self> {
        let name = match text {
            "bool_" | "?" => "bool",
            "byte" => "int8",
            "short" => "int16",
            "intc" => "int32",
            "int" | "int_" | "intp" | "long" | "longlong" => "int64",
            "ubyte" => "uint8",
            "ushort" => "uint16",
            "uintc" => "uint32",
            "uint" | "uintp" | "ulong" | "ulonglong" => "uint64",
            "half" => "float16",
            "single" | "f" => "float32",
            "float" | "double" | "d" => "float64",
            "csingle" => "complex64",
            "complex" | "cdouble" => "complex128",
            name => name,
        };
        let code = text.strip_prefix(['<', '=', '|']).unwrap_or(text);
        let (family, unit) =
            code.strip_suffix(']').and_then(|c| c.split_once('[')).unwrap_or((code, "generic"));
        match family {
            "datetime64" | "M8" => return unit.parse().map(Self::Datetime),
            "timedelta64" | "m8" => return unit.parse().map(Self::Timedelta),
            _ => {}
        }
        let named = |dtype: &Self| dtype.name() == name || dtype.type_code() == Some(code);
        Self::ALL.iter().copied().find(named).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|dtype| dtype.name()).collect();
            let times = "datetime64[unit], timedelta64[unit]";
            error!(UnsupportedDtype, "unknown dtype {text:?}; the dtypes are {}, {times}", names.join(", "))
        })
    }
}
