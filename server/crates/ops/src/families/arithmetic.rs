//! Element-wise arithmetic.

use arrayd_graph::{Builder, Function, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, bail};

use crate::Op;
use crate::elementwise::{
    apply, binary, choose, conjugated, float_type, is_nan, numeric_type, parts, real_type, unary, unsupported,
};
use crate::object::Object;
use crate::promotion::{Operand, result_type};
use crate::ufuncs::{self, ufunc};

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("add(x1, x2)", ufunc(Function::Add))
            .summary("The sum of each pair of elements.")
            .example("add([1, 2, 3], 10)"),
        Op::new("subtract(x1, x2)", ufunc(Function::Subtract))
            .summary("The difference of each pair of elements.")
            .example("subtract([[10], [20]], [1, 2])"),
        Op::new("multiply(x1, x2)", ufunc(Function::Multiply))
            .summary("The product of each pair of elements.")
            .example("multiply([1.5, 2], [2, 4])"),
        Op::new("divide|true_divide(x1, x2)", ufunc(Function::Divide))
            .summary("The quotient of each pair of elements, in `float64` for integers.")
            .example("divide([1, 2, 3], 2)"),
        Op::new("floor_divide(x1, x2)", ufunc(Function::FloorDivide))
            .summary("Each quotient rounded down. An integer divided by zero is zero.")
            .example("floor_divide([7, -7], 2)"),
        Op::new("remainder|mod(x1, x2)", ufunc(Function::Remainder))
            .summary("What `floor_divide` leaves, with the sign of `x2`.")
            .example("remainder([7, -7], 3)"),
        Op::new("pow|power(x1, x2)", ufunc(Function::Power))
            .summary("Each element of `x1` raised to `x2`. Integers take no negative exponent.")
            .example("pow([2, 3, 4], 3)"),
        Op::new("square(x)", square).summary("Each element times itself.").example("square([-3, 4])"),
        Op::new("reciprocal(x)", reciprocal)
            .summary("1 divided by each element. Integers keep their dtype, and so lose the fraction.")
            .example("reciprocal([2.0, -4])"),
        Op::new("negative(x)", negative)
            .summary("Each element with its sign changed.")
            .example("negative([1, -2])"),
        Op::new("positive(x)", positive).summary("Each element as it is.").example("positive([1, -2])"),
        Op::new("abs|absolute(x)", absolute)
            .summary("The magnitude of each element, which is real for a complex one.")
            .example("np.abs([-1.5, 2])"),
        Op::new("fabs(x)", fabs)
            .summary("The magnitude of each real element, as a float.")
            .example("fabs([-1, 2])"),
        Op::new("minimum(x1, x2)", ufunc(Function::Minimum))
            .summary("The lesser of each pair of elements, or NaN if either is.")
            .example("minimum([1, 5, 3], 4)"),
        Op::new("maximum(x1, x2)", ufunc(Function::Maximum))
            .summary("The greater of each pair of elements, or NaN if either is.")
            .example("maximum([1, 5, 3], 4)"),
        Op::new("fmin(x1, x2)", skipping_nan(Function::Minimum))
            .summary("The lesser of each pair of elements, or NaN only if both are.")
            .example("fmin([1, nan, 5], 4)"),
        Op::new("fmax(x1, x2)", skipping_nan(Function::Maximum))
            .summary("The greater of each pair of elements, or NaN only if both are.")
            .example("fmax([1, nan, 5], 4)"),
        Op::new("conj|conjugate(x)", conjugate)
            .summary("Each element with the sign of its imaginary part changed.")
            .example("conj([1 + 2j, 3 - 4j])"),
        Op::new("real(x|val)", real)
            .summary("The real part of each element.")
            .example("real([1 + 2j, 3 - 4j])"),
        Op::new("imag(x|val)", imag)
            .summary("The imaginary part of each element.")
            .example("imag([1 + 2j, 3 - 4j])"),
    ]
}

fn square(g: &mut Builder, x: Operand) -> Result<Value> {
    apply(g, Function::Multiply, numeric_type(&x, &x), &[&x, &x])
}

fn reciprocal(g: &mut Builder, x: Operand) -> Result<Value> {
    let (dtype, one) = (numeric_type(&x, &x), Operand::Weak(Scalar::Int(1)));
    match dtype.kind() {
        Kind::Float => apply(g, Function::Divide, dtype, &[&one, &x]),
        Kind::Complex => x.to(g, dtype).and_then(|z| complex_reciprocal(g, &z)),
        _ => apply(g, Function::Divide, DType::Float64, &[&one, &x]).and_then(|y| g.cast(&y, dtype)),
    }
}

/// The reciprocal by Smith's algorithm, for a purely real numerator. As in NumPy, the signs of its zeros
/// differ from those of `1 / z`.
fn complex_reciprocal(g: &mut Builder, z: &Value) -> Result<Value> {
    let [re, im] = parts(g, z)?;
    let (width, height) = (unary(g, Function::Absolute, &re)?, unary(g, Function::Absolute, &im)?);
    let is_wide = binary(g, Function::LessEqual, &height, &width)?;
    let (larger, smaller) = (choose(g, &is_wide, &re, &im)?, choose(g, &is_wide, &im, &re)?);
    let ratio = binary(g, Function::Divide, &smaller, &larger)?;
    let excess = binary(g, Function::Multiply, &smaller, &ratio)?;
    let divisor = binary(g, Function::Add, &larger, &excess)?;
    let one = g.scalar(Scalar::Int(1), re.dtype())?;
    let (major, minor) =
        (binary(g, Function::Divide, &one, &divisor)?, binary(g, Function::Divide, &ratio, &divisor)?);
    let (re, im) = (choose(g, &is_wide, &major, &minor)?, choose(g, &is_wide, &minor, &major)?);
    let im = unary(g, Function::Negative, &im)?;
    binary(g, Function::Complex, &re, &im)
}

pub(super) fn negative(g: &mut Builder, x: Value) -> Result<Value> {
    match x.dtype() {
        DType::Bool => bail!(UnsupportedDtype, "not defined for bool; use ~ or logical_not"),
        _ => unary(g, Function::Negative, &x),
    }
}

pub(super) fn positive(_: &mut Builder, x: Value) -> Result<Value> {
    if x.dtype() == DType::Bool { Err(unsupported(DType::Bool)) } else { Ok(x) }
}

pub(super) fn absolute(g: &mut Builder, x: Value) -> Result<Value> {
    match x.dtype().kind() {
        Kind::Bool | Kind::Unsigned => Ok(x),
        _ => unary(g, Function::Absolute, &x),
    }
}

fn fabs(g: &mut Builder, x: Operand) -> Result<Value> {
    apply(g, Function::Absolute, real_type(float_type(&[&x]))?, &[&x])
}

/// `fmin` or `fmax`: where one operand is NaN, the other takes its place.
fn skipping_nan(function: Function) -> impl Fn(&mut Builder, Operand, Operand) -> Result<Value> {
    move |g, a, b| {
        let dtype = result_type([&a, &b]);
        if dtype.kind() < Kind::Float {
            return ufuncs::call(g, function, &a, &b);
        }
        let (a, b) = (a.to(g, dtype)?, b.to(g, dtype)?);
        let (a_is_nan, b_is_nan) = (is_nan(g, &a)?, is_nan(g, &b)?);
        let b = choose(g, &b_is_nan, &a, &b)?;
        let a = choose(g, &a_is_nan, &b, &a)?;
        binary(g, function, &a, &b)
    }
}

fn conjugate(g: &mut Builder, x: Value) -> Result<Value> {
    if x.dtype() == DType::Bool { g.cast(&x, DType::Int8) } else { conjugated(g, &x) }
}

fn real(g: &mut Builder, x: Operand) -> Result<Object> {
    Ok(match x {
        Operand::Weak(Scalar::Complex(re, _)) => Scalar::Float(re).into(),
        Operand::Weak(Scalar::Bool(flag)) => Scalar::Int(flag.into()).into(),
        Operand::Weak(number) => number.into(),
        Operand::Strong(x) => g.cast(&x, x.dtype().real())?.into(),
    })
}

fn imag(g: &mut Builder, x: Operand) -> Result<Object> {
    Ok(match x {
        Operand::Weak(Scalar::Bool(_) | Scalar::Int(_)) => Object::int(0),
        Operand::Weak(number) => Scalar::Float(number.parts().1).into(),
        Operand::Strong(x) if x.dtype().kind() == Kind::Complex => unary(g, Function::Imag, &x)?.into(),
        Operand::Strong(x) => g.full(Scalar::Int(0), x.dtype(), x.shape())?.into(),
    })
}
