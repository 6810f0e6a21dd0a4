//! Tests for NaN and infinity, and for equality within a tolerance or as a whole.

use arrayd_graph::{Builder, Function, Reducer, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, bail};

use crate::elementwise::{binary, by_parts, choose, is_nan, parts, real_type, unary};
use crate::formula::term;
use crate::limits::Limits;
use crate::promotion::{Operand, result_type};
use crate::reduction::overall;
use crate::shapes::broadcast_to;
use crate::{Op, ufuncs};

pub(super) fn ops() -> Vec<Op> {
    let close = |whole: bool| {
        move |g: &mut Builder, a: Operand, b: Operand, rtol: Operand, atol: Operand, equal_nan: bool| {
            let close = is_close(g, [a, b], [rtol, atol], equal_nan)?;
            if whole { everywhere(g, &close) } else { Ok(close) }
        }
    };
    vec![
        Op::new("isnan(x)", |g: &mut Builder, x: Value| is_nan(g, &x))
            .summary("Where the element, or either part of it, is NaN.")
            .example("isnan([1, nan, inf])"),
        Op::new("isinf(x)", is_infinite)
            .summary("Where the element, or either part of it, is infinite.")
            .example("isinf([1, nan, -inf])"),
        Op::new("isfinite(x)", |g: &mut Builder, x: Value| is_finite(g, &x))
            .summary("Where the element is neither infinite nor NaN.")
            .example("isfinite([1, nan, inf])"),
        Op::new("isposinf(x)", is_infinity(f64::INFINITY))
            .summary("Where the element is `inf`.")
            .example("isposinf([-inf, 0, inf])"),
        Op::new("isneginf(x)", is_infinity(f64::NEG_INFINITY))
            .summary("Where the element is `-inf`.")
            .example("isneginf([-inf, 0, inf])"),
        Op::new("nan_to_num(x, copy=True, nan=0.0, posinf=None, neginf=None)", nan_to_num)
            .summary(
                "`x` with NaN and the infinities replaced, the latter by default with the dtype's finite \
                 extremes. In `expr`, `copy=False` writes the result into `x`.",
            )
            .example("nan_to_num([1, nan, inf], posinf=99)"),
        Op::new("isclose(a, b, rtol=1e-05, atol=1e-08, equal_nan=False)", close(false))
            .summary("Where `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself.")
            .example("isclose([1, 1, nan], [1.000001, 1.1, nan])"),
        Op::new("allclose(a, b, rtol=1e-05, atol=1e-08, equal_nan=False)", close(true))
            .summary("Whether `isclose` holds everywhere.")
            .example("allclose([0.1 + 0.2, 1], [0.3, 1])"),
        Op::new("array_equal(a1, a2, equal_nan=False)", array_equal)
            .summary("Whether two tensors have the same shape and equal elements.")
            .example("array_equal([1, nan], [1, nan], equal_nan=True)"),
    ]
}

fn is_infinite(g: &mut Builder, x: Value) -> Result<Value> {
    against_infinity(g, &x, Function::Equal, Function::Or)
}

fn is_finite(g: &mut Builder, x: &Value) -> Result<Value> {
    against_infinity(g, x, Function::Less, Function::And)
}

/// Compares the magnitude of each part with infinity, and joins the answers for two parts.
fn against_infinity(g: &mut Builder, x: &Value, comparison: Function, join: Function) -> Result<Value> {
    match x.dtype().kind() {
        Kind::Complex => {
            let [re, im] = parts(g, x)?.map(|part| against_infinity(g, &part, comparison, join));
            binary(g, join, &re?, &im?)
        }
        Kind::Float => {
            let x = g.cast(x, x.dtype().working())?;
            let size = unary(g, Function::Absolute, &x)?;
            binary(g, comparison, &size, f64::INFINITY)
        }
        _ => g.full(Scalar::Bool(comparison == Function::Less), DType::Bool, x.shape()),
    }
}

fn is_infinity(infinity: f64) -> impl Fn(&mut Builder, Value) -> Result<Value> {
    move |g, x| match real_type(x.dtype())?.kind() {
        Kind::Float => binary(g, Function::Equal, &x, infinity),
        _ => g.full(Scalar::Bool(false), DType::Bool, x.shape()),
    }
}

fn nan_to_num(
    g: &mut Builder,
    x: Value,
    _copy: Option<bool>,
    nan: Operand,
    posinf: Option<Operand>,
    neginf: Option<Operand>,
) -> Result<Value> {
    if x.dtype().kind() < Kind::Float {
        return Ok(x);
    }
    let greatest = Limits::of(x.dtype()).greatest;
    let posinf = posinf.unwrap_or(Operand::Weak(Scalar::Float(greatest)));
    let neginf = neginf.unwrap_or(Operand::Weak(Scalar::Float(-greatest)));
    by_parts(g, &x, |g, part| {
        let places = [
            is_nan(g, part)?,
            binary(g, Function::Equal, part, f64::INFINITY)?,
            binary(g, Function::Equal, part, f64::NEG_INFINITY)?,
        ];
        places.iter().zip([&nan, &posinf, &neginf]).try_fold(part.clone(), |kept, (place, replacement)| {
            if result_type([replacement]).kind() == Kind::Complex {
                bail!(UnsupportedDtype, "a replacement stands for one part, so it cannot be complex");
            }
            let replacement = replacement.to(g, part.dtype())?;
            let replacement = broadcast_to(g, &replacement, part.shape())?;
            choose(g, place, &replacement, &kept)
        })
    })
}

fn is_close(
    g: &mut Builder,
    [a, b]: [Operand; 2],
    [rtol, atol]: [Operand; 2],
    equal_nan: bool,
) -> Result<Value> {
    // `b` is made a float, so that the difference of two integers cannot wrap.
    let exact = b.to(g, result_type([&b, &Operand::Weak(Scalar::Float(1.0))]))?;
    let b = match b {
        Operand::Weak(Scalar::Complex(..)) => b,
        Operand::Weak(number) => Operand::Weak(Scalar::Float(number.parts().0)),
        Operand::Strong(_) => Operand::Strong(exact.clone()),
    };
    let difference = ufuncs::call(g, Function::Subtract, &a, &b)?;
    let distance = unary(g, Function::Absolute, &difference)?;
    let size = Operand::Strong(unary(g, Function::Absolute, &exact)?);
    let relative = Operand::Strong(ufuncs::call(g, Function::Multiply, &rtol, &size)?);
    let mut tolerance = ufuncs::call(g, Function::Add, &atol, &relative)?;
    if [&b, &rtol, &atol].iter().all(|operand| matches!(operand, Operand::Weak(_))) {
        tolerance = g.cast(&tolerance, distance.dtype())?;
    }
    let within = term(&distance).with(Function::LessEqual, &tolerance).value(g)?;
    let finite = is_finite(g, &exact)?;
    let within = binary(g, Function::And, &within, &finite)?;
    let equal = ufuncs::call(g, Function::Equal, &a, &b)?;
    let close = binary(g, Function::Or, &within, &equal)?;
    if !equal_nan {
        return Ok(close);
    }
    let a = a.to(g, difference.dtype())?;
    or_both_nan(g, &close, &a, &exact)
}

fn array_equal(g: &mut Builder, a: Value, b: Value, equal_nan: bool) -> Result<Value> {
    if a.shape() != b.shape() {
        return g.scalar(Scalar::Bool(false), DType::Bool);
    }
    let equal = ufuncs::call(g, Function::Equal, &Operand::Strong(a.clone()), &Operand::Strong(b.clone()))?;
    let equal = if equal_nan { or_both_nan(g, &equal, &a, &b)? } else { equal };
    everywhere(g, &equal)
}

fn or_both_nan(g: &mut Builder, flags: &Value, a: &Value, b: &Value) -> Result<Value> {
    let (a, b) = (is_nan(g, a)?, is_nan(g, b)?);
    let both = binary(g, Function::And, &a, &b)?;
    binary(g, Function::Or, flags, &both)
}

fn everywhere(g: &mut Builder, flags: &Value) -> Result<Value> {
    if flags.size() == 0 {
        return g.scalar(Scalar::Bool(true), DType::Bool);
    }
    overall(g, Reducer::Min, flags)
}
