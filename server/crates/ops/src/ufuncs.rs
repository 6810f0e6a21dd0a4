//! NumPy's rules for its element-wise functions of two operands: the dtype in which each is computed, and
//! what it does with `bool`.

use std::cmp::Ordering;

use arrayd_graph::{Builder, Function, Reducer, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, bail};

use crate::elementwise::{
    apply, binary, choose, float_type, inexact_type, numeric_type, real_type, unsupported,
};
use crate::promotion::{Operand, result_type};
use crate::times;

/// The lowering of the op that is `function`.
pub(crate) fn ufunc(function: Function) -> impl Fn(&mut Builder, Operand, Operand) -> Result<Value> {
    move |g, a, b| call(g, function, &a, &b)
}

/// `function` of `a` and `b`, which are promoted and broadcast as NumPy's ufunc does it.
pub(crate) fn call(g: &mut Builder, function: Function, a: &Operand, b: &Operand) -> Result<Value> {
    use Function::*;
    let (function, dtype) = match (function, result_type([a, b])) {
        (Add | Subtract | Multiply, dtype) if dtype.is_time() => return times::arithmetic(g, function, a, b),
        (Add | Maximum, DType::Bool) => (Or, DType::Bool),
        (Multiply | Minimum, DType::Bool) => (And, DType::Bool),
        (Subtract, DType::Bool) => bail!(UnsupportedDtype, "not defined for bool; use ^ or logical_xor"),
        (Add | Subtract | Multiply | Minimum | Maximum, dtype) => (function, dtype),
        (Divide, dtype) => (function, inexact_type(dtype)),
        (FloorDivide | Remainder, _) => (function, real_type(numeric_type(a, b))?),
        (Hypot | Atan2 | LogAddExp | CopySign, _) => (function, real_type(float_type(&[a, b]))?),
        (And | Or | Xor, dtype) => return on_bits(g, function, dtype, &[a, b]),
        (ShiftLeft | ShiftRight, _) => return on_bits(g, function, numeric_type(a, b), &[a, b]),
        (Equal | NotEqual | Less | LessEqual, _) => return compare(g, function, a, b),
        (Power, _) => return power(g, a, b),
        _ => bail!(Internal, "{function:?} has no rule for promoting two operands"),
    };
    apply(g, function, dtype, &[a, b])
}

fn power(g: &mut Builder, base: &Operand, exponent: &Operand) -> Result<Value> {
    let dtype = numeric_type(base, exponent);
    // NumPy takes these short cuts too, and they give other bits than its general power does.
    if let (Operand::Weak(number), true) = (exponent, dtype.kind() >= Kind::Float) {
        match number {
            Scalar::Int(2) | Scalar::Float(2.0) => {
                return apply(g, Function::Multiply, dtype, &[base, base]);
            }
            Scalar::Float(0.5) => return apply(g, Function::Sqrt, dtype, &[base]),
            Scalar::Int(-1) | Scalar::Float(-1.0) if dtype.kind() == Kind::Float => {
                return apply(g, Function::Divide, dtype, &[&Operand::Weak(Scalar::Int(1)), base]);
            }
            _ => {}
        }
    }
    let result = apply(g, Function::Power, dtype, &[base, exponent])?;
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

/// Compares two operands. Integers compare exactly, even where no dtype holds both sides.
fn compare(g: &mut Builder, function: Function, a: &Operand, b: &Operand) -> Result<Value> {
    use Operand::{Strong, Weak};
    let holds = |order: Ordering| match function {
        Function::Equal => order.is_eq(),
        Function::NotEqual => order.is_ne(),
        Function::Less => order.is_lt(),
        _ => order.is_le(),
    };
    let outside = |x: &Value, n: i128| x.dtype().integer_range().is_some_and(|(min, max)| n < min || n > max);
    let is_mixed = |x: &Value, y: &Value| x.dtype().kind() == Kind::Signed && y.dtype() == DType::UInt64;
    let (order, shape) = match (a, b) {
        (Weak(Scalar::Int(m)), Weak(Scalar::Int(n))) => (m.cmp(n), &[][..]),
        (Strong(x), Weak(Scalar::Int(n))) if outside(x, *n) => (0.cmp(n), x.shape()),
        (Weak(Scalar::Int(n)), Strong(x)) if outside(x, *n) => (n.cmp(&0), x.shape()),
        (Strong(x), Strong(y)) if is_mixed(x, y) || is_mixed(y, x) => {
            // A negative value is less than any unsigned one. All other values are compared as `uint64`.
            let (signed, order) = if is_mixed(x, y) { (x, Ordering::Less) } else { (y, Ordering::Greater) };
            let unsigned = apply(g, function, DType::UInt64, &[a, b])?;
            let negative = binary(g, Function::Less, signed, Scalar::Int(0))?;
            let decided = g.full(Scalar::Bool(holds(order)), DType::Bool, unsigned.shape())?;
            return choose(g, &negative, &decided, &unsigned);
        }
        _ => return apply(g, function, result_type([a, b]), &[a, b]),
    };
    g.full(Scalar::Bool(holds(order)), DType::Bool, shape)
}

/// A bitwise `function` in `dtype`, which must not be a float.
pub(crate) fn on_bits(
    g: &mut Builder,
    function: Function,
    dtype: DType,
    operands: &[&Operand],
) -> Result<Value> {
    if dtype.kind() >= Kind::Float { Err(unsupported(dtype)) } else { apply(g, function, dtype, operands) }
}
