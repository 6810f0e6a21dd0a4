//! Element types, and the Rust types that stand for them.

use std::fmt;
use std::str::FromStr;

use arrayd_tensor::TimeUnit;
use half::{bf16, f16};
use num_complex::Complex;

use crate::{Error, Result};

mod sealed {
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern {}
}

/// A Rust type that is one of the [`DType`]s.
pub trait Element: sealed::Sealed + Send + 'static {
    /// The dtype of a tensor of this type.
    const DTYPE: DType;
}

macro_rules! dtypes {
    ($($variant:ident = $element:ty,)*) => {
        /// The type of a tensor's elements. It displays as NumPy's name for it, and parses from that.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("Elements of type `", stringify!($element), "`.")] $variant,)*
            /// Dates, each an `i64` count of the unit since 1970-01-01, or [`NAT`](crate::NAT).
            Datetime(TimeUnit),
            /// Durations, each an `i64` count of the unit, or [`NAT`](crate::NAT).
            Timedelta(TimeUnit),
        }

        impl DType {
            pub(crate) fn inner(self) -> arrayd_tensor::DType {
                match self {
                    $(Self::$variant => arrayd_tensor::DType::$variant,)*
                    Self::Datetime(unit) => arrayd_tensor::DType::Datetime(unit),
                    Self::Timedelta(unit) => arrayd_tensor::DType::Timedelta(unit),
                }
            }

            pub(crate) fn of(inner: arrayd_tensor::DType) -> Self {
                match inner {
                    $(arrayd_tensor::DType::$variant => Self::$variant,)*
                    arrayd_tensor::DType::Datetime(unit) => Self::Datetime(unit),
                    arrayd_tensor::DType::Timedelta(unit) => Self::Timedelta(unit),
                }
            }
        }

        $(
            impl sealed::Sealed for $element {}

            impl Element for $element {
                const DTYPE: DType = DType::$variant;
            }
        )*
    };
}

dtypes! {
    Bool = bool,
    Int8 = i8,
    Int16 = i16,
    Int32 = i32,
    Int64 = i64,
    UInt8 = u8,
    UInt16 = u16,
    UInt32 = u32,
    UInt64 = u64,
    Float16 = f16,
    BFloat16 = bf16,
    Float32 = f32,
    Float64 = f64,
    Complex64 = Complex<f32>,
    Complex128 = Complex<f64>,
}

impl DType {
    /// NumPy's name for it, such as `float32`.
    pub fn name(self) -> &'static str {
        self.inner().name()
    }

    /// The bytes in one element.
    pub fn size(self) -> usize {
        self.inner().size()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        name.parse().map(Self::of).map_err(Error::inner)
    }
}
