//! Python's operators: NumPy's functions on tensors, and Python's own rules on everything else.

use std::sync::Arc;

use arrayd_graph::{Builder, Function, Reducer, Value};
use arrayd_tensor::{DType, Result, Scalar, Tuple, bail, error};

use super::{arithmetic, extremes, logic, products, rounding};
use crate::argument::{Argument, named_argument};
use crate::object::{Object, Sequence};
use crate::operator::{Operator, in_place};
use crate::promotion::Operand;
use crate::{Op, find_op, times, ufuncs, weak};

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

fn operator(g: &mut Builder, symbol: Arc<str>, operands: Vec<Object>) -> Result<Object> {
    let operator = Operator::parse(&symbol, operands.len())
        .ok_or_else(|| error!(InvalidArgument, "no operator {symbol:?} takes {} operands", operands.len()))?;
    operate(g, operator, in_place(&symbol).is_some(), &operands)
}

/// Applies `operator` to as many operands as it takes. A tensor that it changes `in_place` keeps its dtype and shape.
pub fn operate(g: &mut Builder, operator: Operator, in_place: bool, operands: &[Object]) -> Result<Object> {
    match operands {
        [Object::Tensor(x), _] if in_place => {
            let result = on_tensors(g, operator, operands)?;
            assign(g, x, &result).map(Object::Tensor)
        }
        operands => apply(g, operator, operands),
    }
}

/// Applies `operator` to as many operands as it takes, by the rules that their types call for.
fn apply(g: &mut Builder, operator: Operator, operands: &[Object]) -> Result<Object> {
    let is_extreme = matches!(operator, Operator::Min | Operator::Max);
    let is_number = |item: &Object| matches!(item, Object::Number(_));
    let is_single = |item: &Object| is_number(item) || matches!(item, Object::Tensor(x) if x.rank() == 0);
    match operands {
        [Object::Tuple(items) | Object::List(items)]
            if is_extreme && items.iter().all(|item| is_number(&item)) && items.len() > 0 =>
        {
            items.account_walk(g)?;
            items.iter().skip(1).try_fold(items.item(0), |best, next| {
                g.account(0)?;
                extreme_of_two(g, operator, &best, &next)
            })
        }
        [a, b] if is_extreme && is_single(a) && is_single(b) => extreme_of_two(g, operator, a, b),
        _ if is_extreme => on_tensors(g, operator, operands).map(Object::Tensor),
        [Object::List(_) | Object::Tuple(_)] if operator == Operator::Round => {
            on_tensors(g, operator, operands).map(Object::Tensor)
        }
        [Object::Tensor(_), _] | [.., Object::Tensor(_)] => {
            on_tensors(g, operator, operands).map(Object::Tensor)
        }
        [Object::Number(a)] => weak::unary(operator, *a).map(Object::Number),
        [Object::Number(a), Object::Number(b)] => weak::binary(g, operator, *a, *b).map(Object::Number),
        [a, b] => on_objects(g, operator, a, b),
        _ => bail!(UnsupportedDtype, "{operator} does not apply to {}", operands[0]),
    }
}

/// Python's `min(a, b)` or `max(a, b)` of two single numbers. It gives one of them as it is, weak or not.
fn extreme_of_two(g: &mut Builder, operator: Operator, a: &Object, b: &Object) -> Result<Object> {
    let comparison = if operator == Operator::Min { Operator::Less } else { Operator::Greater };
    let beats = apply(g, comparison, &[b.clone(), a.clone()])?;
    Ok(if bool::from_object(g, &beats)? { b } else { a }.clone())
}

/// Lowers `operator` as NumPy's function. An error names an operand as that function's parameter.
fn on_tensors(g: &mut Builder, operator: Operator, operands: &[Object]) -> Result<Value> {
    if operands.iter().any(|operand| operand.time().is_some()) {
        let result = find_op(operator.op_name())?.call(g, operands)?;
        return Value::from_object(g, &result);
    }
    let first = &operands[0];
    let second = operands.get(1).unwrap_or(&Object::None);
    let unary = |g: &mut Builder, lower: fn(&mut Builder, Value) -> Result<Value>| {
        let x = named_argument(g, "x", first)?;
        lower(g, x)
    };
    let both = |g: &mut Builder| -> Result<[Operand; 2]> {
        Ok([named_argument(g, "x1", first)?, named_argument(g, "x2", second)?])
    };
    let ufunc = |g: &mut Builder, function| both(g).and_then(|[a, b]| ufuncs::call(g, function, &a, &b));
    let swapped = |g: &mut Builder, function| both(g).and_then(|[a, b]| ufuncs::call(g, function, &b, &a));
    // Python has no `min` of an array, so it is NumPy's, whose second argument is the axis.
    let extreme = |g: &mut Builder, reducer| {
        let x = named_argument(g, "x", first)?;
        let axes = named_argument(g, "axis", second)?;
        extremes::along(g, reducer, x, axes)
    };
    match operator {
        Operator::Positive => unary(g, arithmetic::positive),
        Operator::Negative => unary(g, arithmetic::negative),
        Operator::Invert => unary(g, logic::invert),
        Operator::Abs => unary(g, arithmetic::absolute),
        Operator::Round => unary(g, |g, x| rounding::round(g, x, 0)),
        Operator::Add => ufunc(g, Function::Add),
        Operator::Subtract => ufunc(g, Function::Subtract),
        Operator::Multiply => ufunc(g, Function::Multiply),
        Operator::Divide => ufunc(g, Function::Divide),
        Operator::FloorDivide => ufunc(g, Function::FloorDivide),
        Operator::Remainder => ufunc(g, Function::Remainder),
        Operator::And => ufunc(g, Function::And),
        Operator::Or => ufunc(g, Function::Or),
        Operator::Xor => ufunc(g, Function::Xor),
        Operator::ShiftLeft => ufunc(g, Function::ShiftLeft),
        Operator::ShiftRight => ufunc(g, Function::ShiftRight),
        Operator::Equal => ufunc(g, Function::Equal),
        Operator::NotEqual => ufunc(g, Function::NotEqual),
        Operator::Less => ufunc(g, Function::Less),
        Operator::LessEqual => ufunc(g, Function::LessEqual),
        Operator::Greater => swapped(g, Function::Less),
        Operator::GreaterEqual => swapped(g, Function::LessEqual),
        Operator::Power => match (first, second) {
            // NumPy's `**` squares with `square`, which computes `bool` in `int8`.
            (Object::Tensor(x), Object::Number(two @ Scalar::Int(2))) if x.dtype() == DType::Bool => {
                let x = g.cast(x, DType::Int8)?;
                ufuncs::call(g, Function::Power, &Operand::Strong(x), &Operand::Weak(*two))
            }
            _ => ufunc(g, Function::Power),
        },
        Operator::MatMul => {
            let a = named_argument(g, "x1", first)?;
            let b = named_argument(g, "x2", second)?;
            products::matmul(g, a, b)
        }
        Operator::Min => extreme(g, Reducer::Min),
        Operator::Max => extreme(g, Reducer::Max),
    }
}

/// `result` as the new value of `x`, whose dtype and shape it must take.
fn assign(g: &mut Builder, x: &Value, result: &Value) -> Result<Value> {
    if !times::is_same_kind(result.dtype(), x.dtype()) {
        bail!(UnsupportedDtype, "cannot keep a result of {} in a tensor of {}", result.dtype(), x.dtype());
    }
    if result.shape() != x.shape() {
        let (result, x) = (Tuple(result.shape()), Tuple(x.shape()));
        bail!(InvalidArgument, "cannot keep a result of shape {result} in a tensor of shape {x}");
    }
    g.cast(result, x.dtype())
}

fn on_objects(g: &mut Builder, operator: Operator, a: &Object, b: &Object) -> Result<Object> {
    use Object::{List, Number, Tuple};
    let (like, items) = match (operator, a, b) {
        (Operator::Equal | Operator::NotEqual, ..) => {
            return Ok(Scalar::Bool(equal(g, a, b)? == (operator == Operator::Equal)).into());
        }
        (Operator::Add, Tuple(x), Tuple(y)) | (Operator::Add, List(x), List(y)) => {
            let item = |index: usize| x.get(index).unwrap_or_else(|| y.item(index - x.len()));
            (a, Sequence::picked(g, &[x, y], x.len() + y.len(), item)?)
        }
        (Operator::Multiply, like @ (Tuple(x) | List(x)), times @ Number(_))
        | (Operator::Multiply, times @ Number(_), like @ (Tuple(x) | List(x))) => {
            let times = i128::from_object(g, times)?.clamp(0, isize::MAX as i128) as usize;
            (like, Sequence::picked(g, &[x], x.len().saturating_mul(times), |index| x.item(index % x.len()))?)
        }
        _ => bail!(UnsupportedDtype, "{operator} does not apply to {a} and {b}"),
    };
    Ok(if matches!(like, Tuple(_)) { Tuple(items) } else { List(items) })
}

/// Python's `==` on values other than tensors, such as shapes and dtypes.
fn equal(g: &mut Builder, a: &Object, b: &Object) -> Result<bool> {
    Ok(match (a, b) {
        (Object::Tensor(_), _) | (_, Object::Tensor(_)) => {
            bail!(InvalidArgument, "cannot compare lists or tuples that hold tensors; compare the tensors")
        }
        (Object::Number(a), Object::Number(b)) => {
            weak::binary(g, Operator::Equal, *a, *b)? == Scalar::Bool(true)
        }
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
