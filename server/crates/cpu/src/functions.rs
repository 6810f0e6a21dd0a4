//! Pairs each scalar function with its kernel.

use arrayd_graph::Function;
use arrayd_kernels::map::{self, MapFn};
use arrayd_tensor::DType;

/// The loop for a function of arguments of this dtype, if there is one.
pub(crate) fn kernel(function: Function, dtype: DType) -> Option<MapFn> {
    match function {
        Function::Cast(to) => map::cast(dtype, to),
        Function::Add => map::add(dtype),
        Function::Subtract => map::subtract(dtype),
        Function::Multiply => map::multiply(dtype),
        Function::Divide => map::divide(dtype),
        Function::FloorDivide => map::floor_divide(dtype),
        Function::Remainder => map::remainder(dtype),
        Function::Power => map::power(dtype),
        Function::Negative => map::negative(dtype),
        Function::Absolute => map::absolute(dtype),
        Function::Sqrt => map::sqrt(dtype),
        Function::Minimum => map::minimum(dtype),
        Function::Maximum => map::maximum(dtype),
        Function::Equal => map::equal(dtype),
        Function::NotEqual => map::not_equal(dtype),
        Function::Less => map::less(dtype),
        Function::LessEqual => map::less_equal(dtype),
        Function::And => map::and(dtype),
        Function::Or => map::or(dtype),
        Function::Xor => map::xor(dtype),
        Function::Invert => map::invert(dtype),
        Function::ShiftLeft => map::shift_left(dtype),
        Function::ShiftRight => map::shift_right(dtype),
        Function::CountBits => map::count_bits(dtype),
        Function::Real => map::real(dtype),
        Function::Imag => map::imag(dtype),
        Function::Select => map::select(dtype),
        Function::Conjugate => map::conjugate(dtype),
        Function::Complex => map::join(dtype),
        Function::Exp => map::exp(dtype),
        Function::Log => map::log(dtype),
        Function::Hypot => map::hypot(dtype),
        Function::Floor => map::floor(dtype),
        Function::Ceil => map::ceil(dtype),
        Function::Trunc => map::trunc(dtype),
        Function::Rint => map::rint(dtype),
        Function::CopySign => map::copy_sign(dtype),
        _ => None,
    }
}
