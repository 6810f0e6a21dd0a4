//! Comparisons, and logic on truth values and on bits.

use arrayd_graph::{Builder, Function, Value};
use arrayd_tensor::{DType, Result};

use crate::Op;
use crate::elementwise::apply;
use crate::promotion::Operand;
use crate::ufuncs::{self, on_bits, ufunc};

pub(super) fn ops() -> Vec<Op> {
    let reversed =
        |function| move |g: &mut Builder, a: Operand, b: Operand| ufuncs::call(g, function, &b, &a);
    vec![
        Op::new("equal(x1, x2)", ufunc(Function::Equal))
            .summary("Where `x1 == x2`.")
            .example("equal([1, 2, 3], 2)"),
        Op::new("not_equal(x1, x2)", ufunc(Function::NotEqual))
            .summary("Where `x1 != x2`.")
            .example("not_equal([1, nan], [1, nan])"),
        Op::new("less(x1, x2)", ufunc(Function::Less))
            .summary("Where `x1 < x2`.")
            .example("less([1, 2, 3], 2)"),
        Op::new("less_equal(x1, x2)", ufunc(Function::LessEqual))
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
        Op::new("bitwise_and(x1, x2)", ufunc(Function::And))
            .summary("The bits that both integers or booleans have.")
            .example("bitwise_and([12, 10], 6)"),
        Op::new("bitwise_or(x1, x2)", ufunc(Function::Or))
            .summary("The bits that either integer or boolean has.")
            .example("bitwise_or([12, 10], 6)"),
        Op::new("bitwise_xor(x1, x2)", ufunc(Function::Xor))
            .summary("The bits in which two integers or booleans differ.")
            .example("bitwise_xor([12, 10], 6)"),
        Op::new("bitwise_invert|invert|bitwise_not(x)", invert)
            .summary("Each integer or boolean with every bit flipped.")
            .example("bitwise_invert([0, 5])"),
        Op::new("bitwise_left_shift|left_shift(x1, x2)", ufunc(Function::ShiftLeft))
            .summary("Each integer shifted left by `x2` bits.")
            .example("bitwise_left_shift(1, [0, 4, 8])"),
        Op::new("bitwise_right_shift|right_shift(x1, x2)", ufunc(Function::ShiftRight))
            .summary("Each integer shifted right by `x2` bits, keeping its sign.")
            .example("bitwise_right_shift([256, -256], 4)"),
    ]
}

fn logical(function: Function) -> impl Fn(&mut Builder, Operand, Operand) -> Result<Value> {
    move |g, a, b| apply(g, function, DType::Bool, &[&a, &b])
}

fn logical_not(g: &mut Builder, x: Operand) -> Result<Value> {
    apply(g, Function::Invert, DType::Bool, &[&x])
}

pub(super) fn invert(g: &mut Builder, x: Value) -> Result<Value> {
    on_bits(g, Function::Invert, x.dtype(), &[&Operand::Strong(x)])
}
