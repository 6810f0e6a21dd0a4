//! Pairs each scalar function with its kernel.

use arrayd_graph::Function;
use arrayd_kernels::map::{self, MapFn};
use arrayd_kernels::pattern::Op;
use arrayd_tensor::DType;

/// The loop for a function of arguments of this dtype, if there is one.
pub(crate) fn kernel(function: Function, dtype: DType) -> Option<MapFn> {
    match function {
        Function::Cast(to) => map::cast(dtype.storage(), to.storage()),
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
        Function::NextAfter => map::next_after(dtype),
        Function::Sign => map::sign(dtype),
        Function::Expm1 => map::expm1(dtype),
        Function::Log2 => map::log2(dtype),
        Function::Log10 => map::log10(dtype),
        Function::Log1p => map::log1p(dtype),
        Function::LogAddExp => map::log_add_exp(dtype),
        Function::Sin => map::sin(dtype),
        Function::Cos => map::cos(dtype),
        Function::Tan => map::tan(dtype),
        Function::Asin => map::asin(dtype),
        Function::Acos => map::acos(dtype),
        Function::Atan => map::atan(dtype),
        Function::Atan2 => map::atan2(dtype),
        Function::Sinh => map::sinh(dtype),
        Function::Cosh => map::cosh(dtype),
        Function::Tanh => map::tanh(dtype),
        Function::Asinh => map::asinh(dtype),
        Function::Acosh => map::acosh(dtype),
        Function::Atanh => map::atanh(dtype),
        Function::I0 => map::i0(dtype),
    }
}

/// The name by which the patterns of compound loops know a function, if any of them uses it.
pub(crate) fn pattern_op(function: Function) -> Option<Op> {
    Some(match function {
        Function::Absolute => Op::Absolute,
        Function::Add => Op::Add,
        Function::Cast(_) => Op::Cast,
        Function::Equal => Op::Equal,
        Function::Invert => Op::Invert,
        Function::Less => Op::Less,
        Function::LessEqual => Op::LessEqual,
        Function::Maximum => Op::Maximum,
        Function::Multiply => Op::Multiply,
        Function::NotEqual => Op::NotEqual,
        Function::Select => Op::Select,
        Function::Subtract => Op::Subtract,
        _ => return None,
    })
}
