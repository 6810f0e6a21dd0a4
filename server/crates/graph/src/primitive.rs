//! The closed set of primitives. Devices and passes are written once per primitive, never per op.

use std::sync::Arc;

use arrayd_tensor::{DType, Shape};

use crate::mask::Ranks;
use crate::node::Origin;
use crate::view::View;

/// How a node's elements come about.
#[derive(Debug)]
pub(crate) enum Primitive {
    /// Elements that are already in memory.
    Source(Origin),
    /// `start + i * step` as `int64`, wrapping.
    Iota { start: i64, step: i64 },
    /// A symmetric `float64` window of the node's length, which is at least 2.
    Window(Window),
    /// The input's elements under another indexing.
    View(View),
    /// The input with the axes from `axis` on, `count` of them, made one. The other half of a
    /// reshape, splitting an axis, is a view.
    Merge { axis: usize, count: usize },
    /// A scalar function of inputs that have the node's shape.
    Map(Function),
    /// Each `block` of neighbours along `axis` reduced to one element. A long axis is reduced by
    /// a chain of these, so the order of additions depends on nothing but the shape.
    Reduce { reducer: Reducer, axis: usize, block: usize },
    /// The inputs joined along `axis`, where input `i` ends at `ends[i]`.
    Concat { axis: usize, ends: Vec<usize> },
    /// The input where `lower <= column - row <= upper`, and zero elsewhere.
    Band { lower: i64, upper: i64 },
    /// Input 0 along `axis` at the 1-d `int64` input 1, whose negative values count from the end.
    Gather { axis: usize },
    /// Input 0 with input 2 written along `axis` at the indices in input 1, the last one winning.
    Scatter { axis: usize },
    /// A 1-d `bool` input as bits, 64 to a `uint64`, the first lowest.
    Pack,
    /// `len` bits as from `Pack`, all set but those at the indices in the input.
    Omit { len: usize },
    /// Input 0 along `axis` wherever the bits of input 1 are set.
    Compress { axis: usize, ranks: Arc<Ranks> },
    /// One row for each set bit of the input: its index in a tensor of this `shape`.
    Nonzero { shape: Shape, ranks: Arc<Ranks> },
}

macro_rules! functions {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// A scalar function. Unless it says otherwise, its arguments and its result share one
        /// dtype, which is never a 16-bit float.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Function {
            /// Converts to this dtype. A 16-bit float converts only to and from `float32` (and
            /// `float16` from `float64`), a complex dtype only to and from its like.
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
        }
    };
}

functions! {
    Add = "add",
    Subtract = "subtract",
    Multiply = "multiply",
    Divide = "divide",
    FloorDivide = "floor_divide",
    Remainder = "remainder",
    Power = "power",
    Negative = "negative",
    /// Real for a complex argument.
    Absolute = "absolute",
    Sqrt = "sqrt",
    Minimum = "minimum",
    Maximum = "maximum",
    /// Gives `bool`.
    Equal = "equal",
    /// Gives `bool`.
    NotEqual = "not_equal",
    /// Gives `bool`.
    Less = "less",
    /// Gives `bool`.
    LessEqual = "less_equal",
    And = "bitwise_and",
    Or = "bitwise_or",
    Xor = "bitwise_xor",
    Invert = "invert",
    ShiftLeft = "left_shift",
    ShiftRight = "right_shift",
    /// Keeps the dtype.
    CountBits = "bitwise_count",
    /// Of a complex argument.
    Real = "real",
    /// Of a complex argument.
    Imag = "imag",
    /// Takes a `bool` and two values of any one dtype.
    Select = "where",
}

impl Function {
    /// The number of its arguments.
    pub fn arity(self) -> usize {
        use Function::{Absolute, Cast, CountBits, Imag, Invert, Negative, Real, Select, Sqrt};
        match self {
            Cast(_) | Negative | Absolute | Sqrt | Invert | CountBits | Real | Imag => 1,
            Select => 3,
            _ => 2,
        }
    }

    /// The dtype of the result, given that of the last argument.
    pub fn result(self, argument: DType) -> DType {
        match self {
            Self::Cast(dtype) => dtype,
            Self::Equal | Self::NotEqual | Self::Less | Self::LessEqual => DType::Bool,
            Self::Absolute | Self::Real | Self::Imag => argument.real(),
            _ => argument,
        }
    }
}

/// How [`Builder::reduce`](crate::Builder::reduce) combines elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reducer {
    /// Their sum, wrapping for integers.
    Sum,
    /// The least, or NaN if there is one.
    Min,
    /// The greatest, or NaN if there is one.
    Max,
}

/// A window function.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Window {
    /// A triangle.
    Bartlett,
    /// `a + b cos(t) + c cos(2t)`, as `t` goes from `-π` to `π`.
    Cosine([f64; 3]),
    /// `I0(beta sqrt(1 - t²)) / I0(beta)`, as `t` goes from -1 to 1.
    Kaiser {
        /// The shape parameter.
        beta: f64,
    },
}
