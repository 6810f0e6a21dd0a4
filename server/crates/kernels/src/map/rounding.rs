//! Functions of a float's digits and sign, all of them exact.

use std::cmp::Ordering;

use arrayd_tensor::DType;

use super::MapFn;

/// The nearest integer that is not greater.
pub fn floor(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, floats => unary!(|a| a.floor()))
}

/// The nearest integer that is not less.
pub fn ceil(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, floats => unary!(|a| a.ceil()))
}

/// The nearest integer that is no further from zero.
pub fn trunc(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, floats => unary!(|a| a.trunc()))
}

/// The nearest integer, and the even one of two. Complex values round part by part.
pub fn rint(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype.real(), floats => unary!(|a| a.round_ties_even()))
}

/// `a` with the sign of `b`.
pub fn copy_sign(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, floats => binary!(|a, b| a.copysign(b)))
}

/// The float next to `a` in the direction of `b`.
pub fn next_after(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, floats => binary!(|a, b| match a.partial_cmp(&b) {
        Some(Ordering::Less) => a.next_up(),
        Some(Ordering::Greater) => a.next_down(),
        Some(Ordering::Equal) => b,
        None => T::NAN,
    }))
}
