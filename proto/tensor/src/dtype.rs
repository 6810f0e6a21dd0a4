//! Element types, and NumPy's rules for combining them.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result, error};

/// A family of dtypes. The order is that of NumPy's `same_kind` casts.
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
}

macro_rules! dtypes {
    ($($variant:ident = $name:literal, $code:literal, $kind:ident, $size:literal;)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl DType {
            /// Every dtype.
            pub const ALL: &[DType] = &[$(DType::$variant),*];

            /// NumPy's name for it.
            pub const fn name(self) -> &'static str {
                match self { $(DType::$variant => $name,)* }
            }

            /// Its family.
            #[inline]
            pub const fn kind(self) -> Kind {
                match self { $(DType::$variant => Kind::$kind,)* }
            }

            /// The bytes in one element.
            #[inline]
            pub const fn size(self) -> usize {
                match self { $(DType::$variant => $size,)* }
            }

            /// NumPy's type code without a byte order, such as `f4`. `bfloat16` has none.
            pub fn type_code(self) -> Option<&'static str> {
                Some(match self { $(DType::$variant => $code,)* }).filter(|code| !code.is_empty())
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

    /// NumPy's `promote_types`. `bfloat16` promotes as `float16` does; together they give `float32`.
    #[must_use]
    pub fn promote(self, other: Self) -> Self {
        let (low, high) = if self.kind() <= other.kind() { (self, other) } else { (other, self) };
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
        let named = |dtype: &Self| dtype.name() == name || dtype.type_code() == Some(code);
        Self::ALL.iter().copied().find(named).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|dtype| dtype.name()).collect();
            error!(UnsupportedDtype, "unknown dtype {text:?}; the dtypes are {}", names.join(", "))
        })
    }
}
