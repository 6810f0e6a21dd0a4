//! Exponentials, logarithms, and the circular and hyperbolic functions.

use arrayd_tensor::DType;

use super::MapFn;

/// `e ** a`.
pub fn exp(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, floats | complex => unary!(|a| a.exp()))
}

/// The natural logarithm.
pub fn log(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, floats | complex => unary!(|a| a.ln()))
}

/// `sqrt(a² + b²)`, without overflow on the way.
pub fn hypot(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, floats => binary!(|a, b| a.hypot(b)))
}
