//! Small expressions that have a loop of their own, such as `Add(Multiply(a, b), c)`.
//!
//! Each is written once, in a table. [`pattern!`] reads that text as a [`Pattern`], which the caller looks for in
//! its programs, and the compiler reads the same text as calls of the functions in [`scalar`]. So a pattern and
//! its loop cannot disagree.

/// The most arrays that a pattern reads.
pub const MAX_ARRAYS: usize = 4;

/// An expression tree whose leaves all have one dtype. A leaf that occurs twice is the same value both times.
#[derive(Clone, Copy, Debug)]
pub enum Pattern {
    /// The loop's array argument at this index. Tables write these as `a`, `b`, `c` and `d`.
    Array(usize),
    /// A value that is the same for every element. Tables write it as `k`.
    Constant,
    /// A function of subexpressions.
    Apply(Op, &'static [Pattern]),
}

/// The scalar functions that patterns are made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the function of the same name in `map`")]
pub enum Op {
    Absolute,
    Add,
    /// To the dtype of the loop's result, so it is only ever the root of a pattern.
    Cast,
    Equal,
    Invert,
    Less,
    LessEqual,
    Maximum,
    Multiply,
    NotEqual,
    Select,
    Subtract,
}

impl Op {
    /// Whether its two arguments can be swapped without changing the result.
    pub fn is_commutative(self) -> bool {
        matches!(self, Self::Add | Self::Multiply | Self::Equal | Self::NotEqual)
    }
}

/// The [`Pattern`] of an expression.
macro_rules! pattern {
    (a) => { $crate::pattern::Pattern::Array(0) };
    (b) => { $crate::pattern::Pattern::Array(1) };
    (c) => { $crate::pattern::Pattern::Array(2) };
    (d) => { $crate::pattern::Pattern::Array(3) };
    (k) => { $crate::pattern::Pattern::Constant };
    ($op:ident($($name:ident $(($($args:tt)+))?),+ $(,)?)) => {
        $crate::pattern::Pattern::Apply($crate::pattern::Op::$op, &[$(pattern!($name $(($($args)+))?)),+])
    };
}

/// Each [`Op`] on single elements. A `bool` is a `u8`, as it is in an array.
#[allow(non_snake_case, reason = "an expression in a table must read both as a pattern and as code")]
pub(crate) mod scalar {
    use num_traits::{AsPrimitive, Float, PrimInt};

    /// Arithmetic that wraps for integers.
    pub trait Arithmetic: Copy {
        fn plus(self, other: Self) -> Self;
        fn minus(self, other: Self) -> Self;
    }

    macro_rules! arithmetic {
        ($($element:ty),+: $plus:path, $minus:path) => {$(
            impl Arithmetic for $element {
                #[inline(always)]
                fn plus(self, other: Self) -> Self {
                    $plus(self, other)
                }

                #[inline(always)]
                fn minus(self, other: Self) -> Self {
                    $minus(self, other)
                }
            }
        )+};
    }

    arithmetic!(u8, u16, u32, u64: Self::wrapping_add, Self::wrapping_sub);
    arithmetic!(f32, f64: std::ops::Add::add, std::ops::Sub::sub);

    #[inline(always)]
    pub fn Absolute<T: Float>(a: T) -> T {
        a.abs()
    }

    #[inline(always)]
    pub fn Add<T: Arithmetic>(a: T, b: T) -> T {
        a.plus(b)
    }

    /// Not for floats to integers, which `as` would saturate.
    #[inline(always)]
    pub fn Cast<T: AsPrimitive<R>, R: Copy + 'static>(a: T) -> R {
        a.as_()
    }

    #[inline(always)]
    pub fn Equal<T: PartialEq>(a: T, b: T) -> u8 {
        u8::from(a == b)
    }

    #[inline(always)]
    pub fn Less<T: PartialOrd>(a: T, b: T) -> u8 {
        u8::from(a < b)
    }

    #[inline(always)]
    pub fn LessEqual<T: PartialOrd>(a: T, b: T) -> u8 {
        u8::from(a <= b)
    }

    #[inline(always)]
    pub fn Multiply<T: Float>(a: T, b: T) -> T {
        a * b
    }

    #[inline(always)]
    pub fn NotEqual<T: PartialEq>(a: T, b: T) -> u8 {
        u8::from(a != b)
    }

    #[inline(always)]
    pub fn Select<T>(flag: u8, yes: T, no: T) -> T {
        if flag != 0 { yes } else { no }
    }

    #[inline(always)]
    pub fn Subtract<T: Arithmetic>(a: T, b: T) -> T {
        a.minus(b)
    }

    /// Of an integer, not of a `bool`.
    #[inline(always)]
    pub fn Invert<T: PrimInt>(a: T) -> T {
        !a
    }

    #[inline(always)]
    pub fn Maximum<T: Ord>(a: T, b: T) -> T {
        a.max(b)
    }
}
