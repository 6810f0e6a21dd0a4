//! The commonest operators on single numbers, which a loop runs most often.

use arrayd_cpu::direct::Element;
use arrayd_ops::Operator::{self, *};
use arrayd_tensor::{DType, Kind};

use crate::value::Val;

/// `a operator b`, if both are integers or `float64` and the operator is a plain one that cannot fail.
#[inline(always)]
pub(crate) fn on_numbers(operator: Operator, a: &Val, b: &Val) -> Option<Val> {
    let flag = |holds: bool| Val::Scalar(DType::Bool, holds.into());
    match (a, b) {
        (&Val::Int(a), &Val::Int(b)) => {
            let (a, b) = (i64::try_from(a).ok()?, i64::try_from(b).ok()?);
            integers(operator, a, b).map(Val::Int).or_else(|| compare(operator, a, b).map(Val::Bool))
        }
        (Val::Float(_) | Val::Int(_), Val::Float(_) | Val::Int(_)) => {
            let (a, b) = (float(a)?, float(b)?);
            floats(operator, a, b)
                .filter(|_| operator != Divide || b != 0.0)
                .map(Val::Float)
                .or_else(|| compare(operator, a, b).map(Val::Bool))
        }
        (Val::Scalar(DType::Float64, _), _) | (_, Val::Scalar(DType::Float64, _)) => {
            let (a, b) = (float(a)?, float(b)?);
            let result =
                floats(operator, a, b).map(|result| Val::Scalar(DType::Float64, result.to_bits().into()));
            result.or_else(|| compare(operator, a, b).map(flag))
        }
        (&Val::Scalar(dtype, _), _) | (_, &Val::Scalar(dtype, _)) => {
            let (a, b) = (integer(a, dtype)?, integer(b, dtype)?);
            let wrapped = |result: i128| {
                Val::Scalar(dtype, result as Element & (Element::MAX >> (128 - 8 * dtype.size())))
            };
            integers(operator, a, b).map(wrapped).or_else(|| compare(operator, a, b).map(flag))
        }
        _ => None,
    }
}

/// Replaces `a` with [that result](on_numbers), if there is one.
#[inline(always)]
pub(crate) fn apply_to_numbers(operator: Operator, a: &mut Val, b: &Val) -> bool {
    // The old number owns nothing. Each arm writes only its own fields.
    std::mem::forget(match on_numbers(operator, a, b) {
        Some(Val::Int(value)) => std::mem::replace(a, Val::Int(value)),
        Some(Val::Float(value)) => std::mem::replace(a, Val::Float(value)),
        Some(Val::Bool(value)) => std::mem::replace(a, Val::Bool(value)),
        Some(Val::Scalar(dtype, element)) => std::mem::replace(a, Val::Scalar(dtype, element)),
        _ => return false,
    });
    true
}

#[inline(always)]
fn float(value: &Val) -> Option<f64> {
    match *value {
        Val::Float(value) => Some(value),
        Val::Scalar(DType::Float64, element) => Some(f64::from_bits(element as u64)),
        Val::Int(value) => i32::try_from(value).ok().map(f64::from),
        _ => None,
    }
}

/// The value of a scalar of the integer `dtype`, or of a plain integer that fits that.
#[inline(always)]
fn integer(value: &Val, dtype: DType) -> Option<i64> {
    let unused = 64usize.checked_sub(8 * dtype.size())?;
    let extended = |bits: u64| match dtype.kind() {
        Kind::Signed => Some((bits << unused) as i64 >> unused),
        Kind::Unsigned => i64::try_from(bits << unused >> unused).ok(),
        _ => None,
    };
    match *value {
        Val::Scalar(own, element) if own == dtype => extended(element as u64),
        Val::Int(value) => extended(value as u64).filter(|&fitted| i128::from(fitted) == value),
        _ => None,
    }
}

#[inline(always)]
fn integers(operator: Operator, a: i64, b: i64) -> Option<i128> {
    let (wide_a, wide_b) = (i128::from(a), i128::from(b));
    Some(match operator {
        Add => wide_a + wide_b,
        Subtract => wide_a - wide_b,
        Multiply => wide_a.wrapping_mul(wide_b),
        FloorDivide if b > 0 => a.div_euclid(b).into(),
        Remainder if b > 0 => a.rem_euclid(b).into(),
        And => wide_a & wide_b,
        Or => wide_a | wide_b,
        Xor => wide_a ^ wide_b,
        ShiftLeft if (0..64).contains(&b) => wide_a << b,
        ShiftRight if (0..64).contains(&b) => wide_a >> b,
        _ => return None,
    })
}

#[inline(always)]
fn floats(operator: Operator, a: f64, b: f64) -> Option<f64> {
    Some(match operator {
        Add => a + b,
        Subtract => a - b,
        Multiply => a * b,
        Divide => a / b,
        _ => return None,
    })
}

#[inline(always)]
fn compare<T: PartialOrd>(operator: Operator, a: T, b: T) -> Option<bool> {
    Some(match operator {
        Less => a < b,
        LessEqual => a <= b,
        Greater => a > b,
        GreaterEqual => a >= b,
        Equal => a == b,
        NotEqual => a != b,
        _ => return None,
    })
}
