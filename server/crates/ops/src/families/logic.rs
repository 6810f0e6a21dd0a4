//! Comparisons, and logic on truth values and on bits.

use std::cmp::Ordering;

use arrayd_graph::{Builder, Function, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar};

use crate::Op;
use crate::elementwise::{apply, choose, numeric_type, unsupported};
use crate::promotion::{Operand, result_type};

pub(super) fn ops() -> Vec<Op> {
    let comparison = |function| move |g: &mut Builder, a: Operand, b: Operand| compare(g, function, &a, &b);
    let reversed = |function| move |g: &mut Builder, a: Operand, b: Operand| compare(g, function, &b, &a);
    vec![
        Op::new("equal(x1, x2)", comparison(Function::Equal))
            .summary("Where `x1 == x2`.")
            .example("equal([1, 2, 3], 2)"),
        Op::new("not_equal(x1, x2)", comparison(Function::NotEqual))
            .summary("Where `x1 != x2`.")
            .example("not_equal([1, nan], [1, nan])"),
        Op::new("less(x1, x2)", comparison(Function::Less))
            .summary("Where `x1 < x2`.")
            .example("less([1, 2, 3], 2)"),
        Op::new("less_equal(x1, x2)", comparison(Function::LessEqual))
            .summary("Where `x1 <= x2`.")
            .example("less_equal([1, 2, 3], 2)"),
        Op::new("greater(x1, x2)", reversed(Function::Less))
            .summary("Where `x1 > x2`.")
            .example("greater([1, 2, 3], 2)"),
        Op::new("greater_equal(x1, x2)", reversed(Function::LessEqual))
            .summary("Where `x1 >= x2`.")
            .example("greater_equal([1, 2, 3], 2)"),
        Op::new("logical_and(x1, x2)", logical(Function::And))
            .summary("Where neither element is zero.")
            .example("logical_and([0, 1, 2], [1, 0, 3])"),
        Op::new("logical_or(x1, x2)", logical(Function::Or))
            .summary("Where either element is not zero.")
            .example("logical_or([0, 0, 2], [0, 1, 3])"),
        Op::new("logical_xor(x1, x2)", logical(Function::Xor))
            .summary("Where exactly one element is not zero.")
            .example("logical_xor([0, 0, 2], [0, 1, 3])"),
        Op::new("logical_not(x)", logical_not)
            .summary("Where the element is zero.")
            .example("logical_not([0, 1, 2])"),
        Op::new("bitwise_and(x1, x2)", bitwise(Function::And))
            .summary("The bits that both integers or booleans have.")
            .example("bitwise_and([12, 10], 6)"),
        Op::new("bitwise_or(x1, x2)", bitwise(Function::Or))
            .summary("The bits that either integer or boolean has.")
            .example("bitwise_or([12, 10], 6)"),
        Op::new("bitwise_xor(x1, x2)", bitwise(Function::Xor))
            .summary("The bits in which two integers or booleans differ.")
            .example("bitwise_xor([12, 10], 6)"),
        Op::new("bitwise_invert|invert|bitwise_not(x)", invert)
            .summary("Each integer or boolean with every bit flipped.")
            .example("bitwise_invert([0, 5])"),
        Op::new("bitwise_left_shift|left_shift(x1, x2)", shift(Function::ShiftLeft))
            .summary("Each integer shifted left by `x2` bits.")
            .example("bitwise_left_shift(1, [0, 4, 8])"),
        Op::new("bitwise_right_shift|right_shift(x1, x2)", shift(Function::ShiftRight))
            .summary("Each integer shifted right by `x2` bits, keeping its sign.")
            .example("bitwise_right_shift([256, -256], 4)"),
    ]
}

/// Integers compare exactly, even where no dtype holds both sides.
pub(super) fn compare(g: &mut Builder, function: Function, a: &Operand, b: &Operand) -> Result<Value> {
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
            // A negative value decides alone. Any other fits the unsigned dtype.
            let (signed, order) = if is_mixed(x, y) { (x, Ordering::Less) } else { (y, Ordering::Greater) };
            let unsigned = apply(g, function, DType::UInt64, &[a, b])?;
            let negative = g.map_with(Function::Less, signed, Scalar::Int(0))?;
            let decided = g.full(Scalar::Bool(holds(order)), DType::Bool, unsigned.shape())?;
            return choose(g, &negative, &decided, &unsigned);
        }
        _ => return apply(g, function, result_type([a, b]), &[a, b]),
    };
    g.full(Scalar::Bool(holds(order)), DType::Bool, shape)
}

fn logical(function: Function) -> impl Fn(&mut Builder, Operand, Operand) -> Result<Value> {
    move |g, a, b| apply(g, function, DType::Bool, &[&a, &b])
}

fn logical_not(g: &mut Builder, x: Operand) -> Result<Value> {
    apply(g, Function::Invert, DType::Bool, &[&x])
}

fn bitwise(function: Function) -> impl Fn(&mut Builder, Operand, Operand) -> Result<Value> {
    move |g, a, b| on_bits(g, function, result_type([&a, &b]), &[&a, &b])
}

fn shift(function: Function) -> impl Fn(&mut Builder, Operand, Operand) -> Result<Value> {
    move |g, a, b| on_bits(g, function, numeric_type(&a, &b), &[&a, &b])
}

fn invert(g: &mut Builder, x: Value) -> Result<Value> {
    on_bits(g, Function::Invert, x.dtype(), &[&Operand::Strong(x)])
}

fn on_bits(g: &mut Builder, function: Function, dtype: DType, operands: &[&Operand]) -> Result<Value> {
    if dtype.kind() >= Kind::Float { Err(unsupported(dtype)) } else { apply(g, function, dtype, operands) }
}
