//! Rounding, clipping, and the signs of elements.

use arrayd_graph::{Builder, Function, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, bail};

use crate::Op;
use crate::elementwise::{apply, binary, by_parts, choose, float_type, real_type, unary, unsupported};
use crate::limits::Limits;
use crate::promotion::{Operand, result_type};
use crate::ufuncs::ufunc;

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("floor(x)", to_whole(Function::Floor))
            .summary("Each element rounded down. Integers keep their dtype.")
            .example("floor([-1.5, 1.5])"),
        Op::new("ceil(x)", to_whole(Function::Ceil))
            .summary("Each element rounded up. Integers keep their dtype.")
            .example("ceil([-1.5, 1.5])"),
        Op::new("trunc(x)", to_whole(Function::Trunc))
            .summary("Each element rounded towards zero. Integers keep their dtype.")
            .example("trunc([-1.5, 1.5])"),
        Op::new("rint(x)", rint)
            .summary("The whole float nearest to each element. A half goes to the even one.")
            .example("rint([0.5, 1.5, 2.6])"),
        Op::new("round|around(x|a, decimals=0)", round)
            .summary("Each element rounded to `decimals` places, which may be negative. Halves go to even.")
            .example("round([0.125, 2.718], 2)"),
        Op::new("clip(x|a, min|a_min=None, max|a_max=None)", clip)
            .summary("Each element raised to `min` and then lowered to `max`. Either may be `None`.")
            .example("clip([-5, 3, 12], 0, 10)"),
        Op::new("sign(x)", sign)
            .summary("-1, 0 or 1 for each real element, and `x / abs(x)` for a complex one other than 0.")
            .example("sign([-2.5, 0, 7])"),
        Op::new("signbit(x)", signbit)
            .summary("Where the sign bit is set, as it is in `-0.0`.")
            .example("signbit([-1, -0.0, 0, 1])"),
        Op::new("copysign(x1, x2)", ufunc(Function::CopySign))
            .summary("The magnitude of `x1` with the sign of `x2`.")
            .example("copysign([1, -2], [-0.0, 1])"),
        Op::new("nextafter(x1, x2)", next_after)
            .summary("The float next to `x1` in the direction of `x2`.")
            .example("nextafter([0, 1], inf)"),
    ]
}

fn to_whole(function: Function) -> impl Fn(&mut Builder, Value) -> Result<Value> {
    move |g, x| match real_type(x.dtype())?.kind() {
        Kind::Float => unary(g, function, &x),
        _ => Ok(x),
    }
}

fn rint(g: &mut Builder, x: Operand) -> Result<Value> {
    apply(g, Function::Rint, float_type(&[&x]), &[&x])
}

/// Scales, rounds and scales back, with each step rounded to the dtype as it is in NumPy.
pub(super) fn round(g: &mut Builder, x: Value, decimals: i128) -> Result<Value> {
    let dtype = x.dtype();
    if i32::try_from(decimals).is_err() {
        bail!(InvalidArgument, "decimals is {decimals}, which does not fit int32");
    } else if dtype.is_integer() && decimals >= 0 {
        return Ok(x);
    } else if decimals == 0 {
        return rint(g, Operand::Strong(x));
    } else if dtype == DType::Bool {
        bail!(UnsupportedDtype, "bool cannot be rounded to {decimals} decimals");
    }
    // NumPy's power of ten is this product, which is infinite long before 400 factors.
    let scale = (0..decimals.abs().min(400)).fold(1.0, |scale, _| scale * 10.0);
    let (there, back) = match decimals {
        0.. => (Function::Multiply, Function::Divide),
        _ => (Function::Divide, Function::Multiply),
    };
    let floats = if dtype.is_integer() { g.cast(&x, DType::Float64)? } else { x };
    let rounded = by_parts(g, &floats, |g, part| {
        let scaled = binary(g, there, part, scale)?;
        let whole = unary(g, Function::Rint, &scaled)?;
        binary(g, back, &whole, scale)
    })?;
    g.cast(&rounded, dtype)
}

fn clip(g: &mut Builder, x: Value, mut min: Option<Operand>, mut max: Option<Operand>) -> Result<Value> {
    // A plain integer bound that lies outside the dtype's range clips nothing, so NumPy ignores it.
    if let Some((least, greatest)) = x.dtype().integer_range() {
        min.take_if(|bound| matches!(bound, Operand::Weak(Scalar::Int(n)) if *n <= least));
        max.take_if(|bound| matches!(bound, Operand::Weak(Scalar::Int(n)) if *n >= greatest));
    }
    let mut x = Operand::Strong(x);
    let dtype = result_type([Some(&x), min.as_ref(), max.as_ref()].into_iter().flatten());
    let functions = match dtype {
        DType::Bool if min.is_none() && max.is_none() => return Err(unsupported(dtype)),
        DType::Bool => [Function::Or, Function::And],
        _ => [Function::Maximum, Function::Minimum],
    };
    for (function, bound) in functions.into_iter().zip([min, max]) {
        if let Some(bound) = bound {
            // In this order, a zero that equals its bound keeps its sign.
            x = Operand::Strong(apply(g, function, dtype, &[&bound, &x])?);
        }
    }
    x.to(g, dtype)
}

fn sign(g: &mut Builder, x: Value) -> Result<Value> {
    if x.dtype() == DType::Bool { Err(unsupported(DType::Bool)) } else { unary(g, Function::Sign, &x) }
}

fn signbit(g: &mut Builder, x: Value) -> Result<Value> {
    let signed = match real_type(x.dtype())?.kind() {
        Kind::Float => {
            let one = g.scalar(Scalar::Int(1), x.dtype().working())?;
            binary(g, Function::CopySign, &one, &x)?
        }
        _ => x,
    };
    binary(g, Function::Less, &signed, Scalar::Int(0))
}

fn next_after(g: &mut Builder, from: Operand, to: Operand) -> Result<Value> {
    let dtype = real_type(float_type(&[&from, &to]))?;
    let next = apply(g, Function::NextAfter, dtype, &[&from, &to])?;
    if dtype == dtype.working() {
        return Ok(next);
    }
    // For 16-bit floats, `next` took a `float32` step, which rounds away. So it is right only for NaN and for
    // equal values. Elsewhere, add 5/8 of the relative spacing: that is always more than half a step and less
    // than one and a half, so it rounds to the next float.
    let Limits { epsilon, least, greatest, .. } = Limits::of(dtype);
    let (from, to) = (from.to(g, dtype)?, to.to(g, dtype)?);
    let (from, to) = (g.cast(&from, DType::Float32)?, g.cast(&to, DType::Float32)?);
    let size = unary(g, Function::Absolute, &from)?;
    let step = binary(g, Function::Multiply, &size, 0.625 * epsilon)?;
    let step = binary(g, Function::Maximum, &step, least)?;
    let gap = binary(g, Function::Subtract, &to, &from)?;
    let step = binary(g, Function::CopySign, &step, &gap)?;
    let moved = binary(g, Function::Add, &from, &step)?;
    let is_infinite = binary(g, Function::Equal, &size, f64::INFINITY)?;
    let greatest = g.scalar(Scalar::Float(greatest), DType::Float32)?;
    let moved = choose(g, &is_infinite, &greatest, &moved)?;
    // Only a step from zero changes the sign. One to zero keeps it.
    let is_zero = binary(g, Function::Equal, &size, 0.0)?;
    let side = choose(g, &is_zero, &gap, &from)?;
    let moved = binary(g, Function::CopySign, &moved, &side)?;
    let moved = g.cast(&moved, dtype)?;
    let (below, above) = (binary(g, Function::Less, &from, &to)?, binary(g, Function::Less, &to, &from)?);
    let differs = binary(g, Function::Or, &below, &above)?;
    choose(g, &differs, &moved, &next)
}
