//! The scalar functions that a map applies, one row each.

use arrayd_tensor::{DType, Kind};

macro_rules! functions {
    ($($(#[$doc:meta])* $variant:ident = $name:literal / $arity:literal,)*) => {
        /// A scalar function. Unless it says otherwise, its arguments and its result share one
        /// dtype, which is never a 16-bit float.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Function {
            /// Converts to this dtype. A 16-bit float converts only to and from `float32` (and
            /// `float16` from `float64`), a complex dtype only to and from its like, and a
            /// time only to and from `int64`, keeping its bits.
            Cast(DType),
            $(#[doc = concat!("NumPy's `", $name, "`.")] $(#[$doc])* $variant,)*
        }

        impl Function {
            /// Every function but the casts.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in plans.
            pub fn name(self) -> &'static str {
                match self {
                    Self::Cast(dtype) => dtype.name(),
                    $(Self::$variant => $name,)*
                }
            }

            /// The number of its arguments.
            pub fn arity(self) -> usize {
                match self {
                    Self::Cast(_) => 1,
                    $(Self::$variant => $arity,)*
                }
            }
        }
    };
}

functions! {
    Add = "add" / 2,
    Subtract = "subtract" / 2,
    Multiply = "multiply" / 2,
    Divide = "divide" / 2,
    FloorDivide = "floor_divide" / 2,
    Remainder = "remainder" / 2,
    Power = "power" / 2,
    Negative = "negative" / 1,
    /// Real for a complex argument.
    Absolute = "absolute" / 1,
    Sqrt = "sqrt" / 1,
    Minimum = "minimum" / 2,
    Maximum = "maximum" / 2,
    /// Gives `bool`.
    Equal = "equal" / 2,
    /// Gives `bool`.
    NotEqual = "not_equal" / 2,
    /// Gives `bool`.
    Less = "less" / 2,
    /// Gives `bool`.
    LessEqual = "less_equal" / 2,
    And = "bitwise_and" / 2,
    Or = "bitwise_or" / 2,
    Xor = "bitwise_xor" / 2,
    Invert = "invert" / 1,
    ShiftLeft = "left_shift" / 2,
    ShiftRight = "right_shift" / 2,
    /// Keeps the dtype.
    CountBits = "bitwise_count" / 1,
    /// Of a complex argument.
    Real = "real" / 1,
    /// Of a complex argument.
    Imag = "imag" / 1,
    /// Of a complex argument.
    Conjugate = "conjugate" / 1,
    /// Joins a real and an imaginary part.
    Complex = "complex" / 2,
    /// Takes a `bool` and two values of any one dtype.
    Select = "where" / 3,
    Exp = "exp" / 1,
    Expm1 = "expm1" / 1,
    Log = "log" / 1,
    Log2 = "log2" / 1,
    Log10 = "log10" / 1,
    Log1p = "log1p" / 1,
    LogAddExp = "logaddexp" / 2,
    Sin = "sin" / 1,
    Cos = "cos" / 1,
    Tan = "tan" / 1,
    Asin = "arcsin" / 1,
    Acos = "arccos" / 1,
    Atan = "arctan" / 1,
    Atan2 = "arctan2" / 2,
    Sinh = "sinh" / 1,
    Cosh = "cosh" / 1,
    Tanh = "tanh" / 1,
    Asinh = "arcsinh" / 1,
    Acosh = "arccosh" / 1,
    Atanh = "arctanh" / 1,
    Hypot = "hypot" / 2,
    I0 = "i0" / 1,
    Floor = "floor" / 1,
    Ceil = "ceil" / 1,
    Trunc = "trunc" / 1,
    Rint = "rint" / 1,
    Sign = "sign" / 1,
    CopySign = "copysign" / 2,
    NextAfter = "nextafter" / 2,
}

impl Function {
    /// Whether it has NumPy's bits on every device, given the dtype of the last argument.
    pub(crate) fn is_exact(self, argument: DType) -> bool {
        use Function::*;
        match self {
            Exp | Expm1 | Log | Log2 | Log10 | Log1p | LogAddExp | Sin | Cos | Tan | Asin | Acos | Atan
            | Atan2 | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh | Hypot | I0 => false,
            Power => argument.is_integer(),
            Multiply | Divide | Absolute | Sqrt | Sign => argument.kind() != Kind::Complex,
            _ => true,
        }
    }

    /// The dtype of the result, given that of the last argument.
    pub fn result(self, argument: DType) -> DType {
        match self {
            Self::Cast(dtype) => dtype,
            Self::Equal | Self::NotEqual | Self::Less | Self::LessEqual => DType::Bool,
            Self::Absolute | Self::Real | Self::Imag => argument.real(),
            Self::Complex => argument.promote(DType::Complex64),
            _ => argument,
        }
    }
}
