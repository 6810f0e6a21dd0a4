//! Reductions that apply a cheap expression to each element inside their own loop, so that they store nothing.
//!
//! Each combines its terms in the same order as the plain reduction, and so gives the same bits.

use arrayd_tensor::DType;

use super::Loops;
use crate::map::Extremes;
use crate::pattern::Pattern;
use crate::pattern::scalar::*;

/// An expression with reduction loops of its own.
pub struct Compound {
    /// The expression, of one array and perhaps a constant.
    pub pattern: Pattern,
    /// `loops(element, total)` gives the loops for leaves and totals of those dtypes, if there are any.
    pub loops: fn(DType, DType) -> Option<Loops>,
}

/// A row in which elements of each of the listed dtypes, as `T`, are reduced to their own dtype.
macro_rules! row {
    ($order:ident, $combine:expr, $($dtype:ident($element:ty))|+, |$a:ident, $k:ident| $op:ident $args:tt) => {
        Compound {
            pattern: pattern!($op $args),
            loops: |element, total| match (element, total) {
                $((DType::$dtype, DType::$dtype) => {
                    type T = $element;
                    Some(loops!($order, $combine, T => T, |$a, $k| $op $args))
                })+
                _ => None,
            },
        }
    };
}

/// A row in which elements of the listed dtypes are summed as integers of the listed dtypes.
macro_rules! integer_sums {
    (|$a:ident| $op:ident $args:tt, $($($from:ident)|+ ($element:ty) => $($to:ident)|+ ($total:ty)),+ $(,)?) => {
        Compound {
            pattern: pattern!($op $args),
            loops: |element, total| match (element, total) {
                $(($(DType::$from)|+, $(DType::$to)|+) => {
                    Some(loops!(any_order, <$total>::wrapping_add, $element => $total, |$a, _k| $op $args))
                })+
                _ => None,
            },
        }
    };
}

/// The compound sums. A pattern comes before any that is a part of it.
pub static SUMS: &[Compound] = &[
    // Leaving out NaN, and counting what is left.
    row!(pairwise, Add, Float32(f32) | Float64(f64), |a, k| Select(Equal(a, a), a, k)),
    integer_sums!(|a| Cast(Equal(a, a)),
        Float32(f32) => UInt8(u8),
        Float32(f32) => UInt16(u16),
        Float32(f32) => UInt32(u32),
        Float32(f32) => Int64(u64),
        Float64(f64) => UInt8(u8),
        Float64(f64) => UInt16(u16),
        Float64(f64) => UInt32(u32),
        Float64(f64) => Int64(u64),
    ),
    // Variances and norms.
    row!(pairwise, Add, Float32(f32) | Float64(f64), |a, k| Multiply(Subtract(a, k), Subtract(a, k))),
    row!(pairwise, Add, Float32(f32) | Float64(f64), |a, _k| Multiply(a, a)),
    row!(pairwise, Add, Float32(f32) | Float64(f64), |a, _k| Absolute(a)),
    // Counts of flags, and NumPy's sums of narrow integers in 64 bits.
    integer_sums!(|a| Cast(a),
        Bool(u8) => UInt16(u16),
        Bool(u8) => UInt32(u32),
        Bool | UInt8(u8) => Int64 | UInt64(u64),
        Int16(i16) => Int64(u64),
        Int32(i32) => Int64(u64),
    ),
];

/// The compound maxima. There are none of floats, whose loop the compiler vectorises well only when it is plain.
pub static MAXIMA: &[Compound] = &[
    // The distance of an index from the end that it counts from, by which indices are checked.
    row!(any_order, T::greater, Int64(i64), |a, _k| Maximum(a, Invert(a))),
];
