//! Functions of an integer's bits, which serve `bool` too. Shifts past the width empty the value.

use arrayd_tensor::DType;

use super::MapFn;

/// `a & b`.
pub fn and(dtype: DType) -> Option<MapFn> {
    by_dtype!(bytes_of(dtype), bool => binary!(|a, b| a & b))
}

/// `a | b`.
pub fn or(dtype: DType) -> Option<MapFn> {
    by_dtype!(bytes_of(dtype), bool => binary!(|a, b| a | b))
}

/// `a ^ b`.
pub fn xor(dtype: DType) -> Option<MapFn> {
    by_dtype!(bytes_of(dtype), bool => binary!(|a, b| a ^ b))
}

/// `~a`.
pub fn invert(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, bool => unary!(|a| a ^ 1), words => unary!(|a| !a))
}

/// `a << b`.
pub fn shift_left(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, words => binary!(|a, b| if b < T::BITS as T { a << b } else { 0 }))
}

/// `a >> b`.
pub fn shift_right(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype,
        unsigned => binary!(|a, b| if b < T::BITS as T { a >> b } else { 0 }),
        signed => binary!(|a, b| a >> b.cast_unsigned().min((T::BITS as T - 1).cast_unsigned())),
    )
}

/// The number of set bits in `a`.
pub fn count_bits(dtype: DType) -> Option<MapFn> {
    by_dtype!(dtype, unsigned => unary!(|a| a.count_ones() as T))
}

/// Where bits do not interact, one loop over bytes serves every width.
fn bytes_of(dtype: DType) -> DType {
    if dtype.is_integer() { DType::Bool } else { dtype }
}
