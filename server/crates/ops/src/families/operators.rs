//! Python's operators: NumPy's functions on tensors, and Python's own rules on everything else.

use std::sync::Arc;

use arrayd_graph::{Builder, Value};
use arrayd_tensor::{DType, Result, Scalar, Tuple, bail, error};

use crate::argument::Argument;
use crate::object::Object;
use crate::sequence::Sequence;
use crate::{Op, find_op, weak};

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("operator(symbol, *operands)", operator)
            .summary(
                "A Python operator such as `\"+\"`, `\"<=\"`, `\"~\"` or `\"*=\"` on one or two operands. Unlike NumPy's \
                 functions, it leaves plain numbers plain, and joins tuples.",
            )
            .example("ones(2, float32) * (7 // 2)"),
    ]
}

/// The op that an operator with this many operands stands for on tensors.
pub(crate) fn operator_name(symbol: &str, operands: usize) -> Option<&'static str> {
    Some(match (in_place(symbol).filter(|_| operands == 2).unwrap_or(symbol), operands) {
        ("+", 1) => "positive",
        ("-", 1) => "negative",
        ("~", 1) => "bitwise_invert",
        ("abs", 1) => "abs",
        ("round", 1) => "round",
        ("+", 2) => "add",
        ("-", 2) => "subtract",
        ("*", 2) => "multiply",
        ("/", 2) => "divide",
        ("//", 2) => "floor_divide",
        ("%", 2) => "remainder",
        ("**", 2) => "pow",
        ("@", 2) => "matmul",
        ("&", 2) => "bitwise_and",
        ("|", 2) => "bitwise_or",
        ("^", 2) => "bitwise_xor",
        ("<<", 2) => "bitwise_left_shift",
        (">>", 2) => "bitwise_right_shift",
        ("min", 1 | 2) => "min",
        ("max", 1 | 2) => "max",
        ("==", 2) => "equal",
        ("!=", 2) => "not_equal",
        ("<", 2) => "less",
        ("<=", 2) => "less_equal",
        (">", 2) => "greater",
        (">=", 2) => "greater_equal",
        _ => return None,
    })
}

/// The operator that `symbol` applies in place, if it is one such as `+=`.
fn in_place(symbol: &str) -> Option<&str> {
    symbol
        .strip_suffix('=')
        .filter(|plain| !matches!(*plain, "min" | "max" | "=" | "!" | "<" | ">") && !plain.ends_with('='))
}

fn operator(g: &mut Builder, symbol: Arc<str>, operands: Vec<Object>) -> Result<Object> {
    let name = operator_name(&symbol, operands.len())
        .ok_or_else(|| error!(InvalidArgument, "no operator {symbol:?} takes {} operands", operands.len()))?;
    let plain = in_place(&symbol).unwrap_or(&symbol);
    match &operands[..] {
        [Object::Tuple(items) | Object::List(items)]
            if matches!(plain, "min" | "max")
                && items.iter().all(|item| matches!(item, Object::Number(_)))
                && items.len() > 0 =>
        {
            items.account_walk(g)?;
            items.iter().skip(1).try_fold(items.item(0), |best, next| {
                g.account(0)?;
                extreme(g, name, &best, &next)
            })
        }
        [a] if matches!(plain, "min" | "max") => extreme(g, name, a, &Object::None),
        [a, b] if matches!(plain, "min" | "max") => extreme(g, name, a, b),
        [Object::Tensor(x), other] if plain != &*symbol => {
            let result = on_tensors(g, name, x, other)?;
            assign(g, x, &result).map(Object::Tensor)
        }
        [Object::Tensor(x), other] => on_tensors(g, name, x, other).map(Object::Tensor),
        [Object::List(_) | Object::Tuple(_)] if plain == "round" => find_op(name)?.call(g, &operands),
        [.., Object::Tensor(_)] => find_op(name)?.call(g, &operands),
        [Object::Number(a)] => weak::unary(plain, *a).map(Object::Number),
        [Object::Number(a), Object::Number(b)] => weak::binary(g, plain, *a, *b).map(Object::Number),
        [a, b] => on_objects(g, plain, a, b),
        _ => bail!(UnsupportedDtype, "{symbol} does not apply to {}", operands[0]),
    }
}

/// Python's `min(a, b)` or `max(a, b)` of two numbers, which is one of them, weak or not. Python has
/// no answer for an array, so there it is NumPy's function with an axis.
fn extreme(g: &mut Builder, name: &str, a: &Object, b: &Object) -> Result<Object> {
    let is_number =
        |x: &Object| matches!(x, Object::Number(_)) || matches!(x, Object::Tensor(x) if x.rank() == 0);
    if !is_number(a) || !is_number(b) {
        return find_op(name)?.call(g, &[a.clone(), b.clone(), Scalar::Bool(false).into()]);
    }
    let beats = operator(g, if name == "min" { "<" } else { ">" }.into(), vec![b.clone(), a.clone()])?;
    Ok(if bool::from_object(g, &beats)? { b } else { a }.clone())
}

fn on_tensors(g: &mut Builder, name: &str, x: &Value, other: &Object) -> Result<Value> {
    // NumPy's `**` squares with `square`, whose loop for `bool` is that of `int8`.
    let squares_bool =
        name == "pow" && x.dtype() == DType::Bool && matches!(other, Object::Number(Scalar::Int(2)));
    let x = if squares_bool { g.cast(x, DType::Int8)? } else { x.clone() };
    let result = find_op(name)?.call(g, &[x.into(), other.clone()])?;
    Value::from_object(g, &result)
}

/// `result` as the new value of `x`, whose dtype and shape it must take.
fn assign(g: &mut Builder, x: &Value, result: &Value) -> Result<Value> {
    if result.dtype().kind() > x.dtype().kind() {
        bail!(UnsupportedDtype, "cannot keep a result of {} in a tensor of {}", result.dtype(), x.dtype());
    }
    if result.shape() != x.shape() {
        let (result, x) = (Tuple(result.shape()), Tuple(x.shape()));
        bail!(InvalidArgument, "cannot keep a result of shape {result} in a tensor of shape {x}");
    }
    g.cast(result, x.dtype())
}

fn on_objects(g: &mut Builder, symbol: &str, a: &Object, b: &Object) -> Result<Object> {
    use Object::{List, Number, Tuple};
    let (like, items) = match (symbol, a, b) {
        ("==" | "!=", ..) => return Ok(Scalar::Bool(equal(g, a, b)? == (symbol == "==")).into()),
        ("+", Tuple(x), Tuple(y)) | ("+", List(x), List(y)) => {
            let item = |index: usize| x.get(index).unwrap_or_else(|| y.item(index - x.len()));
            (a, Sequence::picked(g, &[x, y], x.len() + y.len(), item)?)
        }
        ("*", like @ (Tuple(x) | List(x)), times @ Number(_))
        | ("*", times @ Number(_), like @ (Tuple(x) | List(x))) => {
            let times = i128::from_object(g, times)?.clamp(0, isize::MAX as i128) as usize;
            (like, Sequence::picked(g, &[x], x.len().saturating_mul(times), |index| x.item(index % x.len()))?)
        }
        _ => bail!(UnsupportedDtype, "{symbol} does not apply to {a} and {b}"),
    };
    Ok(if matches!(like, Tuple(_)) { Tuple(items) } else { List(items) })
}

/// Python's `==` on values other than tensors, such as shapes and dtypes.
fn equal(g: &mut Builder, a: &Object, b: &Object) -> Result<bool> {
    Ok(match (a, b) {
        (Object::Tensor(_), _) | (_, Object::Tensor(_)) => {
            bail!(InvalidArgument, "cannot compare lists or tuples that hold tensors; compare the tensors")
        }
        (Object::Number(a), Object::Number(b)) => weak::binary(g, "==", *a, *b)? == Scalar::Bool(true),
        (Object::Tuple(a), Object::Tuple(b)) | (Object::List(a), Object::List(b)) if a.len() == b.len() => {
            g.account(a.len())?;
            for (a, b) in a.iter().zip(b.iter()) {
                if !equal(g, &a, &b)? {
                    return Ok(false);
                }
            }
            true
        }
        (Object::DType(dtype), other) | (other, Object::DType(dtype)) => {
            DType::from_object(g, other) == Ok(*dtype)
        }
        (Object::Str(a), Object::Str(b)) => a == b,
        (Object::None, Object::None) | (Object::Ellipsis, Object::Ellipsis) => true,
        _ => false,
    })
}
