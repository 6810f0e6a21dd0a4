//! The derivative of each scalar function.

use std::f64::consts::{LN_2, LN_10};

use arrayd_tensor::{Error, Kind, Result, error};

use super::term::Algebra;
use crate::{Builder, Function, Value};

/// The cotangent of argument `index` of a map, or `None` where the function is flat.
pub(super) fn transpose(
    g: &mut Builder,
    function: Function,
    node: &Value,
    index: usize,
    cotangent: &Value,
) -> Result<Option<Value>> {
    use Function::*;
    let dtype = node.inputs[index].dtype.working();
    let (is_complex, first) = (dtype.kind() == Kind::Complex, index == 0);
    let algebra = Algebra::new(g);
    let (ct, y) = (algebra.term(cotangent), algebra.term(node));
    let (a, b) = (algebra.term(&node.inputs[0]), algebra.term(&node.inputs[node.inputs.len() - 1]));
    let (own, other) = if first { (a, b) } else { (b, a) };
    let share = match function {
        Cast(_) | Real => ct.then(|g, ct| g.cast(ct, dtype)),
        Imag => ct.constant(0.0).with(Complex, -ct),
        Complex if first => ct.apply(Real),
        Complex => -ct.apply(Imag),
        Conjugate => ct.apply(Conjugate),
        Select if index == 1 => ct.only(a),
        Select => ct.only(a.apply(Invert)),
        Add => ct,
        Subtract | Remainder if first => ct,
        Subtract | Negative => -ct,
        Remainder => -ct * a.with(FloorDivide, b),
        Multiply => ct * other,
        Divide if first => ct / b,
        Divide => -ct * y / b,
        Power if first => ct * b * a.with(Power, b.equals(0.0).select(b, b - 1.0)),
        Power => ct * y * a.equals(0.0).select(a.constant(1.0), a).apply(Log),
        Absolute if is_complex => {
            let scale = ct / y.equals(0.0).select(y.constant(1.0), y);
            (scale * a.apply(Real)).with(Complex, -scale * a.apply(Imag))
        }
        Absolute => a.with(Less, a.constant(0.0)).select(-ct, ct),
        Minimum | Maximum => a.with(Equal, b).select(ct * 0.5, ct).only(own.with(Equal, y)),
        Sqrt => ct * 0.5 / y,
        Exp => ct * y,
        Expm1 => ct * a.apply(Exp),
        Log => ct / a,
        Log2 => ct / (a * LN_2),
        Log10 => ct / (a * LN_10),
        Log1p => ct / (a + 1.0),
        LogAddExp => ct * (own - y).apply(Exp),
        Sin => ct * a.apply(Cos),
        Cos => -ct * a.apply(Sin),
        Tan => ct * (1.0 + y * y),
        Asin => ct / ((1.0 - a) * (1.0 + a)).apply(Sqrt),
        Acos => -ct / ((1.0 - a) * (1.0 + a)).apply(Sqrt),
        Atan => ct / (1.0 + a * a),
        Atan2 => (if first { ct } else { -ct }) * other / (a * a + b * b),
        Sinh => ct * a.apply(Cosh),
        Cosh => ct * a.apply(Sinh),
        Tanh => ct * (1.0 - y) * (1.0 + y),
        Asinh if is_complex => ct / (1.0 + a * a).apply(Sqrt),
        Asinh => ct / a.with(Hypot, a.constant(1.0)),
        Acosh => ct / ((a - 1.0).apply(Sqrt) * (a + 1.0).apply(Sqrt)),
        Atanh => ct / ((1.0 - a) * (1.0 + a)),
        Hypot => ct * own / y.equals(0.0).select(y.constant(1.0), y),
        CopySign if first => ct * a.constant(1.0).with(CopySign, a) * a.constant(1.0).with(CopySign, b),
        Sign if is_complex => return Err(no_rule("sign of a complex value")),
        I0 | NextAfter => return Err(no_rule(function.name())),
        CopySign | Sign | Floor | Ceil | Trunc | Rint | FloorDivide => return Ok(None),
        Equal | NotEqual | Less | LessEqual | And | Or | Xor | Invert | ShiftLeft | ShiftRight
        | CountBits => return Ok(None),
    };
    algebra.value(share).map(Some)
}

pub(super) fn no_rule(name: &str) -> Error {
    error!(InvalidArgument, "there is no gradient rule for {name}")
}
