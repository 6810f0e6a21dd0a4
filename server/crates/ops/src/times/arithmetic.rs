//! NumPy's arithmetic on dates and durations. It wraps where it overflows, and NaT spreads as NaN does.

use arrayd_graph::Function::{self, *};
use arrayd_graph::{Builder, Value};
use arrayd_tensor::{DType, Kind, NAT, Result, Scalar, bail, error};

use super::is_same_kind;
use crate::elementwise::{self, choose, unsupported};
use crate::promotion::Operand;

const NOT_A_TIME: Scalar = Scalar::Int(NAT as i128);

/// The lowering of the op that is `function` of two operands.
pub(super) fn binary(function: Function) -> impl Fn(&mut Builder, Operand, Operand) -> Result<Value> {
    move |g, a, b| arithmetic(g, function, &a, &b)
}

/// The lowering of the op that is `function` of a duration, or that leaves it as it is.
pub(super) fn unary(function: Option<Function>) -> impl Fn(&mut Builder, Value) -> Result<Value> {
    move |g, x| {
        let counts = duration_counts(g, &x)?;
        // Negating the count of NaT wraps around to that count. Its sign is -1 in NumPy too.
        let counts = function.map_or(Ok(counts.clone()), |function| g.map(function, &[&counts]))?;
        g.reinterpret(&counts, x.dtype())
    }
}

pub(super) fn finite(g: &mut Builder, x: Value) -> Result<Value> {
    let missing = g.is_nat(&x)?;
    g.map(Invert, &[&missing])
}

pub(super) fn infinite(g: &mut Builder, x: Value) -> Result<Value> {
    g.full(Scalar::Bool(false), DType::Bool, x.shape())
}

/// The counts of `x`, which must not be dates.
pub(super) fn duration_counts(g: &mut Builder, x: &Value) -> Result<Value> {
    if x.dtype().kind() != Kind::Timedelta {
        return Err(unsupported(x.dtype()));
    }
    g.reinterpret(x, DType::Int64)
}

/// Times of `dtype` with these `counts`, and NaT where they are `missing`.
pub(super) fn or_nat(g: &mut Builder, missing: &Value, counts: &Value, dtype: DType) -> Result<Value> {
    let counts = choose(g, missing, NOT_A_TIME, counts)?;
    g.reinterpret(&counts, dtype)
}

/// `function` of `a` and `b`, of which at least one is a time.
pub(crate) fn arithmetic(g: &mut Builder, function: Function, a: &Operand, b: &Operand) -> Result<Value> {
    use Kind::{Bool, Datetime, Float, Signed, Timedelta, Unsigned};
    match (function, a.dtype().kind(), b.dtype().kind()) {
        (Add | Subtract, Datetime | Timedelta, Timedelta | Bool | Signed | Unsigned)
        | (Add | Subtract, Bool | Signed | Unsigned, Timedelta)
        | (Add, Timedelta | Bool | Signed | Unsigned, Datetime)
        | (Subtract, Datetime, Datetime)
        | (Divide | FloorDivide | Remainder, Timedelta, Timedelta) => in_one_unit(g, function, a, b),
        (Multiply, Timedelta, Bool | Signed | Unsigned | Float)
        | (Divide | FloorDivide, Timedelta, Signed | Unsigned | Float) => scaled(g, function, a, b),
        (Multiply, Bool | Signed | Unsigned | Float, Timedelta) => scaled(g, function, b, a),
        _ => Err(error!(UnsupportedDtype, "not defined for {} and {}", a.dtype(), b.dtype())),
    }
}

/// The mean of two durations, rounded toward zero.
pub(crate) fn halfway(g: &mut Builder, a: &Value, b: &Value) -> Result<Value> {
    let sum = arithmetic(g, Add, &a.into(), &b.into())?;
    arithmetic(g, Divide, &Operand::Strong(sum), &2.into())
}

/// `function` of two times in the finer of their units. An integer counts that unit.
fn in_one_unit(g: &mut Builder, function: Function, a: &Operand, b: &Operand) -> Result<Value> {
    let common = match (a.dtype(), b.dtype()) {
        (a, b) if a.is_time() && b.is_time() => a.try_promote(b)?,
        (a, b) => a.promote(b),
    };
    let unit = common.unit().ok_or_else(|| error!(Internal, "neither operand is a time"))?;
    let mut counts_and_gaps = |operand: &Operand| {
        let (own, wanted) = (operand.dtype(), operand.dtype().with_unit(unit));
        if !is_same_kind(own, wanted) {
            bail!(
                UnsupportedDtype,
                "{own} has no fixed length in {}; convert the dates to months",
                unit.plural()
            );
        }
        let x = operand.to(g, if own.is_time() { wanted } else { DType::Int64 })?;
        Ok((g.reinterpret(&x, DType::Int64)?, g.is_nat(&x)?))
    };
    let ((first, first_gaps), (second, second_gaps)) = (counts_and_gaps(a)?, counts_and_gaps(b)?);
    let mut missing = elementwise::binary(g, Or, &first_gaps, &second_gaps)?;
    if function == Divide {
        let first = g.cast(&first, DType::Float64)?;
        let ratio = elementwise::binary(g, Divide, &first, &second)?;
        return choose(g, &missing, f64::NAN, &ratio);
    }
    let counts = elementwise::binary(g, function, &first, &second)?;
    if function == FloorDivide {
        return choose(g, &missing, 0, &counts);
    }
    if function == Remainder {
        let by_zero = elementwise::binary(g, Equal, &second, 0)?;
        missing = elementwise::binary(g, Or, &missing, &by_zero)?;
    }
    let are_dates = a.dtype().kind() == Kind::Datetime && b.dtype().kind() == Kind::Datetime;
    or_nat(g, &missing, &counts, if are_dates { DType::Timedelta(unit) } else { common })
}

/// A `duration` times or over a `number`, rounded toward zero. NumPy's `floor_divide` rounds these so too.
fn scaled(g: &mut Builder, function: Function, duration: &Operand, number: &Operand) -> Result<Value> {
    let x = duration.to(g, duration.dtype())?;
    let (counts, mut missing) = (duration_counts(g, &x)?, g.is_nat(&x)?);
    let counts = if number.dtype().kind() == Kind::Float {
        let floats = g.cast(&counts, DType::Float64)?;
        let function = if function == Multiply { Multiply } else { Divide };
        let floats = elementwise::binary(g, function, &floats, number.clone())?;
        // What is not finite or is out of range is cast to the least integer, which is NaT.
        g.cast(&floats, DType::Int64)?
    } else if function == Multiply {
        elementwise::binary(g, Multiply, &counts, number.clone())?
    } else {
        let divisor = number.to(g, DType::Int64)?;
        let by_zero = elementwise::binary(g, Equal, &divisor, 0)?;
        missing = elementwise::binary(g, Or, &missing, &by_zero)?;
        truncated_quotient(g, &counts, &divisor)?
    };
    or_nat(g, &missing, &counts, x.dtype())
}

fn truncated_quotient(g: &mut Builder, a: &Value, b: &Value) -> Result<Value> {
    let floor = elementwise::binary(g, FloorDivide, a, b)?;
    let whole = elementwise::binary(g, Multiply, &floor, b)?;
    let is_inexact = elementwise::binary(g, NotEqual, &whole, a)?;
    let is_negative = elementwise::binary(g, Less, &floor, 0)?;
    let is_too_low = elementwise::binary(g, And, &is_inexact, &is_negative)?;
    elementwise::binary(g, Add, &floor, &is_too_low)
}
