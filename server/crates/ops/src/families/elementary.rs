//! Roots, exponentials, logarithms, and functions of angles. Integers become floats that hold them.

use std::f64::consts::{LN_2, PI};

use arrayd_graph::{Builder, Function, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar};

use crate::Op;
use crate::elementwise::{apply, binary, by_parts, choose, float_type, inexact, parts, real_type, unary};
use crate::limits::Limits;
use crate::promotion::Operand;
use crate::ufuncs::{self, ufunc};

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("sqrt(x)", float_unary(Function::Sqrt))
            .summary("The square root of each element. That of a negative real one is NaN.")
            .example("sqrt([4, 9, 2])"),
        Op::new("hypot(x1, x2)", ufunc(Function::Hypot))
            .summary("`sqrt(x1**2 + x2**2)`, without overflow on the way.")
            .example("hypot([3, 5], [4, 12])"),
        Op::new("exp(x)", float_unary(Function::Exp))
            .summary("`e` raised to each element.")
            .example("exp([0, -inf])"),
        Op::new("exp2(x)", exp2).summary("2 raised to each element.").example("exp2([-1, 0, 10])"),
        Op::new("expm1(x)", float_unary(Function::Expm1))
            .summary("`exp(x) - 1`, accurate near zero.")
            .example("expm1([0, 1e-20])"),
        Op::new("log(x)", float_unary(Function::Log))
            .summary("The natural logarithm of each element.")
            .example("log([0, 1, e])"),
        Op::new("log2(x)", float_unary(Function::Log2))
            .summary("The logarithm of each element to base 2.")
            .example("log2([0.5, 1, 1024])"),
        Op::new("log10(x)", float_unary(Function::Log10))
            .summary("The logarithm of each element to base 10.")
            .example("log10([1, 10, 1000])"),
        Op::new("log1p(x)", float_unary(Function::Log1p))
            .summary("`log(1 + x)`, accurate near zero.")
            .example("log1p([0, 1e-20])"),
        Op::new("logaddexp(x1, x2)", ufunc(Function::LogAddExp))
            .summary("`log(exp(x1) + exp(x2))`, without overflow on the way.")
            .example("logaddexp([1000, 0], [1000, -inf])"),
        Op::new("sin(x)", float_unary(Function::Sin))
            .summary("The sine of each angle, in radians.")
            .example("sin([0, pi / 2])"),
        Op::new("cos(x)", float_unary(Function::Cos))
            .summary("The cosine of each angle, in radians.")
            .example("cos([0, pi])"),
        Op::new("tan(x)", float_unary(Function::Tan))
            .summary("The tangent of each angle, in radians.")
            .example("tan([0, pi])"),
        Op::new("asin|arcsin(x)", float_unary(Function::Asin))
            .summary("The inverse sine of each element, from -π/2 to π/2.")
            .example("asin([-1, 0, 1])"),
        Op::new("acos|arccos(x)", float_unary(Function::Acos))
            .summary("The inverse cosine of each element, from 0 to π.")
            .example("acos([-1, 0, 1])"),
        Op::new("atan|arctan(x)", float_unary(Function::Atan))
            .summary("The inverse tangent of each element, from -π/2 to π/2.")
            .example("atan([0, inf])"),
        Op::new("atan2|arctan2(x1, x2)", ufunc(Function::Atan2))
            .summary("The angle of each point with ordinate `x1` and abscissa `x2`, from -π to π.")
            .example("atan2([0, 1, 0], [1, 0, -1])"),
        Op::new("sinh(x)", float_unary(Function::Sinh))
            .summary("The hyperbolic sine of each element.")
            .example("sinh([0, -inf])"),
        Op::new("cosh(x)", float_unary(Function::Cosh))
            .summary("The hyperbolic cosine of each element.")
            .example("cosh([0, -inf])"),
        Op::new("tanh(x)", float_unary(Function::Tanh))
            .summary("The hyperbolic tangent of each element.")
            .example("tanh([-50, 0, 50])"),
        Op::new("asinh|arcsinh(x)", float_unary(Function::Asinh))
            .summary("The inverse hyperbolic sine of each element.")
            .example("asinh([0, 1e-20])"),
        Op::new("acosh|arccosh(x)", float_unary(Function::Acosh))
            .summary("The inverse hyperbolic cosine of each element.")
            .example("acosh([1, inf])"),
        Op::new("atanh|arctanh(x)", float_unary(Function::Atanh))
            .summary("The inverse hyperbolic tangent of each element.")
            .example("atanh([-1, 0, 1])"),
        Op::new("deg2rad|radians(x)", rescale_angle(PI, 180.0))
            .summary("Each angle in degrees, as radians.")
            .example("deg2rad([90, 180])"),
        Op::new("rad2deg|degrees(x)", rescale_angle(180.0, PI))
            .summary("Each angle in radians, as degrees.")
            .example("rad2deg([pi / 2, pi])"),
        Op::new("angle(z, deg=False)", angle)
            .summary("The angle of each element in the complex plane, in radians unless `deg`.")
            .example("angle([1, 1j, -1], deg=True)"),
        Op::new("sinc(x)", sinc)
            .summary("`sin(pi * x) / (pi * x)`, which is 1 at zero.")
            .example("sinc([0, 0.5])"),
        Op::new("i0(x)", i0)
            .summary("The modified Bessel function of the first kind and order 0.")
            .example("i0([0, 1, 2]).round(6)"),
    ]
}

fn float_unary(function: Function) -> impl Fn(&mut Builder, Operand) -> Result<Value> {
    move |g, x| apply(g, function, float_type(&[&x]), &[&x])
}

fn exp2(g: &mut Builder, x: Operand) -> Result<Value> {
    let dtype = float_type(&[&x]);
    if dtype.kind() == Kind::Float {
        return apply(g, Function::Power, dtype, &[&Operand::Weak(Scalar::Int(2)), &x]);
    }
    // A complex product would turn one infinite part into a NaN in the other.
    let x = x.to(g, dtype)?;
    let exponent = by_parts(g, &x, |g, part| binary(g, Function::Multiply, part, LN_2))?;
    unary(g, Function::Exp, &exponent)
}

/// Multiplies by `to / from`, which NumPy divides in the working precision.
fn rescale_angle(to: f64, from: f64) -> impl Fn(&mut Builder, Operand) -> Result<Value> {
    move |g, x| {
        let dtype = real_type(float_type(&[&x]))?;
        let factor = if dtype == DType::Float64 { to / from } else { f64::from(to as f32 / from as f32) };
        let x = x.to(g, dtype.working())?;
        let scaled = binary(g, Function::Multiply, &x, factor)?;
        g.cast(&scaled, dtype)
    }
}

fn angle(g: &mut Builder, z: Value, degrees: bool) -> Result<Value> {
    let [re, im] = match z.dtype().kind() {
        Kind::Complex => parts(g, &z)?.map(Operand::Strong),
        _ => [Operand::Strong(z), Operand::Weak(Scalar::Int(0))],
    };
    let radians = ufuncs::call(g, Function::Atan2, &im, &re)?;
    if degrees { binary(g, Function::Multiply, &radians, 180.0 / PI) } else { Ok(radians) }
}

fn sinc(g: &mut Builder, x: Value) -> Result<Value> {
    let x = inexact(g, &x)?;
    let angle = binary(g, Function::Multiply, &x, PI)?;
    if g.has_variables() {
        let widened = g.cast(&angle, x.dtype().working())?;
        let quotient = smooth_sine_over_angle(g, &widened)?;
        return g.cast(&quotient, x.dtype());
    }
    // At so small an angle the quotient rounds to its limit.
    let small = g.scalar(Scalar::Float(Limits::of(x.dtype()).epsilon), x.dtype())?;
    let is_nonzero = g.cast(&angle, DType::Bool)?;
    let angle = choose(g, &is_nonzero, &angle, &small)?;
    let sine = unary(g, Function::Sin, &angle)?;
    binary(g, Function::Divide, &sine, &angle)
}

/// `sin(t) / t`, in a slower form whose derivatives are accurate too. Those of the quotient lose all
/// their digits to cancellation as `t` nears 0, so the Taylor series stands in for it there.
fn smooth_sine_over_angle(g: &mut Builder, angle: &Value) -> Result<Value> {
    const RADIUS: f64 = 2.0;
    // Within the radius, this many terms make the first ten derivatives exact to rounding.
    let terms = if angle.dtype().real() == DType::Float32 { 13 } else { 17 };
    let size = unary(g, Function::Absolute, angle)?;
    let is_near = binary(g, Function::Less, &size, RADIUS)?;
    // Each form gets a harmless angle where the other is used, since zero times a NaN would spoil the gradient.
    let zero = g.scalar(Scalar::Int(0), angle.dtype())?;
    let (near, far) = (choose(g, &is_near, angle, &zero)?, choose(g, &is_near, 1.0, angle)?);
    let square = binary(g, Function::Multiply, &near, &near)?;
    let next =
        |(k, coefficient): &(i32, f64)| Some((k + 1, -coefficient / f64::from((2 * k + 2) * (2 * k + 3))));
    let coefficients: Vec<_> =
        std::iter::successors(Some((0, 1.0)), next).take(terms).map(|(_, c)| c).collect();
    let mut series = g.scalar(Scalar::Float(coefficients[terms - 1]), angle.dtype())?;
    for &coefficient in coefficients[..terms - 1].iter().rev() {
        let higher = binary(g, Function::Multiply, &square, &series)?;
        series = binary(g, Function::Add, &higher, coefficient)?;
    }
    let sine = unary(g, Function::Sin, &far)?;
    let quotient = binary(g, Function::Divide, &sine, &far)?;
    choose(g, &is_near, &series, &quotient)
}

fn i0(g: &mut Builder, x: Value) -> Result<Value> {
    real_type(x.dtype())?;
    let x = inexact(g, &x)?;
    unary(g, Function::I0, &x)
}
