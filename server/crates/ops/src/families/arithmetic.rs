//! Element-wise arithmetic.

use arrayd_graph::{Builder, Function, Reducer, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, bail};

use crate::Op;
use crate::elementwise::{
    apply, choose, combine, conjugated, float_type, inexact_type, is_nan, numeric_type, parts, real_type,
    single, unsupported,
};
use crate::object::Object;
use crate::promotion::{Operand, result_type};

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("add(x1, x2)", binary(Function::Add, Some(Function::Or)))
            .summary("The sum of each pair of elements.")
            .example("add([1, 2, 3], 10)"),
        Op::new("subtract(x1, x2)", binary(Function::Subtract, None))
            .summary("The difference of each pair of elements.")
            .example("subtract([[10], [20]], [1, 2])"),
        Op::new("multiply(x1, x2)", binary(Function::Multiply, Some(Function::And)))
            .summary("The product of each pair of elements.")
            .example("multiply([1.5, 2], [2, 4])"),
        Op::new("divide|true_divide(x1, x2)", divide)
            .summary("The quotient of each pair of elements, in `float64` for integers.")
            .example("divide([1, 2, 3], 2)"),
        Op::new("floor_divide(x1, x2)", floored(Function::FloorDivide))
            .summary("Each quotient rounded down. An integer divided by zero is zero.")
            .example("floor_divide([7, -7], 2)"),
        Op::new("remainder|mod(x1, x2)", floored(Function::Remainder))
            .summary("What `floor_divide` leaves, with the sign of `x2`.")
            .example("remainder([7, -7], 3)"),
        Op::new("pow|power(x1, x2)", power)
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
        Op::new("minimum(x1, x2)", binary(Function::Minimum, Some(Function::And)))
            .summary("The lesser of each pair of elements, or NaN if either is.")
            .example("minimum([1, 5, 3], 4)"),
        Op::new("maximum(x1, x2)", binary(Function::Maximum, Some(Function::Or)))
            .summary("The greater of each pair of elements, or NaN if either is.")
            .example("maximum([1, 5, 3], 4)"),
        Op::new("fmin(x1, x2)", skipping_nan(Function::Minimum, Function::And))
            .summary("The lesser of each pair of elements, or NaN only if both are.")
            .example("fmin([1, nan, 5], 4)"),
        Op::new("fmax(x1, x2)", skipping_nan(Function::Maximum, Function::Or))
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

/// An op that keeps the promoted dtype. On `bool` it is another function, or is refused.
fn binary(
    function: Function,
    on_bool: Option<Function>,
) -> impl Fn(&mut Builder, Operand, Operand) -> Result<Value> {
    move |g, a, b| match (result_type([&a, &b]), on_bool) {
        (DType::Bool, Some(function)) => apply(g, function, DType::Bool, &[&a, &b]),
        (DType::Bool, None) => bail!(UnsupportedDtype, "not defined for bool; use ^ or logical_xor"),
        (dtype, _) => apply(g, function, dtype, &[&a, &b]),
    }
}

fn divide(g: &mut Builder, a: Operand, b: Operand) -> Result<Value> {
    apply(g, Function::Divide, inexact_type(result_type([&a, &b])), &[&a, &b])
}

fn floored(function: Function) -> impl Fn(&mut Builder, Operand, Operand) -> Result<Value> {
    move |g, a, b| match numeric_type(&a, &b) {
        dtype if dtype.kind() == Kind::Complex => Err(unsupported(dtype)),
        dtype => apply(g, function, dtype, &[&a, &b]),
    }
}

fn power(g: &mut Builder, base: Operand, exponent: Operand) -> Result<Value> {
    let dtype = numeric_type(&base, &exponent);
    // NumPy takes these short cuts too, and they give other bits than its general power does.
    if let (Operand::Weak(number), true) = (&exponent, dtype.kind() >= Kind::Float) {
        match number {
            Scalar::Int(2) | Scalar::Float(2.0) => {
                return apply(g, Function::Multiply, dtype, &[&base, &base]);
            }
            Scalar::Float(0.5) => return apply(g, Function::Sqrt, dtype, &[&base]),
            Scalar::Int(-1) | Scalar::Float(-1.0) if dtype.kind() == Kind::Float => {
                return apply(g, Function::Divide, dtype, &[&Operand::Weak(Scalar::Int(1)), &base]);
            }
            _ => {}
        }
    }
    let result = apply(g, Function::Power, dtype, &[&base, &exponent])?;
    if dtype.kind() == Kind::Signed && result.size() > 0 {
        let exponents = exponent.to(g, dtype)?;
        let least = g.reduce(Reducer::Min, &exponents, &vec![true; exponents.rank()])?;
        if (g.reads_data() || g.peek(&least).is_some())
            && let Scalar::Int(negative @ ..0) = g.item(&least)?
        {
            bail!(InvalidArgument, "an integer cannot be raised to the negative power {negative}");
        }
    }
    Ok(result)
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

/// Smith's algorithm with a numerator that has no imaginary part, and so other zeros than `1 / z`.
fn complex_reciprocal(g: &mut Builder, z: &Value) -> Result<Value> {
    let [re, im] = parts(g, z)?;
    let (width, height) = (g.map(Function::Absolute, &[&re])?, g.map(Function::Absolute, &[&im])?);
    let is_wide = g.map(Function::LessEqual, &[&height, &width])?;
    let (larger, smaller) = (choose(g, &is_wide, &re, &im)?, choose(g, &is_wide, &im, &re)?);
    let ratio = g.map(Function::Divide, &[&smaller, &larger])?;
    let excess = g.map(Function::Multiply, &[&smaller, &ratio])?;
    let divisor = g.map(Function::Add, &[&larger, &excess])?;
    let one = g.scalar(Scalar::Int(1), re.dtype())?;
    let (major, minor) =
        (combine(g, Function::Divide, &one, &divisor)?, g.map(Function::Divide, &[&ratio, &divisor])?);
    let (re, im) = (choose(g, &is_wide, &major, &minor)?, choose(g, &is_wide, &minor, &major)?);
    let im = g.map(Function::Negative, &[&im])?;
    g.map(Function::Complex, &[&re, &im])
}

fn negative(g: &mut Builder, x: Value) -> Result<Value> {
    match x.dtype() {
        DType::Bool => bail!(UnsupportedDtype, "not defined for bool; use ~ or logical_not"),
        _ => single(g, Function::Negative, &x),
    }
}

fn positive(_: &mut Builder, x: Value) -> Result<Value> {
    if x.dtype() == DType::Bool { Err(unsupported(DType::Bool)) } else { Ok(x) }
}

fn absolute(g: &mut Builder, x: Value) -> Result<Value> {
    match x.dtype().kind() {
        Kind::Bool | Kind::Unsigned => Ok(x),
        _ => single(g, Function::Absolute, &x),
    }
}

fn fabs(g: &mut Builder, x: Operand) -> Result<Value> {
    apply(g, Function::Absolute, real_type(float_type(&[&x]))?, &[&x])
}

/// An extreme of two operands, in which each stands in for the other's NaN.
fn skipping_nan(
    function: Function,
    on_bool: Function,
) -> impl Fn(&mut Builder, Operand, Operand) -> Result<Value> {
    move |g, a, b| {
        let dtype = result_type([&a, &b]);
        if dtype.kind() < Kind::Float {
            return binary(function, Some(on_bool))(g, a, b);
        }
        let (a, b) = (a.to(g, dtype)?, b.to(g, dtype)?);
        let (a_is_nan, b_is_nan) = (is_nan(g, &a)?, is_nan(g, &b)?);
        let b = choose(g, &b_is_nan, &a, &b)?;
        let a = choose(g, &a_is_nan, &b, &a)?;
        combine(g, function, &a, &b)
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
        Operand::Strong(x) if x.dtype().kind() == Kind::Complex => g.map(Function::Imag, &[&x])?.into(),
        Operand::Strong(x) => g.full(Scalar::Int(0), x.dtype(), x.shape())?.into(),
    })
}
