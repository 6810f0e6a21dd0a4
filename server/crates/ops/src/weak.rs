//! Python's operators on plain numbers, with integers of up to 128 bits.

use std::cmp::Ordering;

use arrayd_graph::{Builder, Function};
use arrayd_tensor::Scalar::{self, Bool, Complex, Float, Int};
use arrayd_tensor::{DType, Error, Result, bail, error};

use crate::operator::Operator::{
    self, Abs, Add, And, Divide, Equal, FloorDivide, Greater, GreaterEqual, Invert, Less, LessEqual,
    Multiply, Negative, NotEqual, Or, Positive, Power, Remainder, Round, ShiftLeft, ShiftRight, Subtract,
    Xor,
};

/// `operator` of one number.
pub fn unary(operator: Operator, a: Scalar) -> Result<Scalar> {
    Ok(match (operator, integer(a).map_or(a, Int)) {
        (Positive, a) => a,
        (Negative, Int(a)) => Int(a.checked_neg().ok_or_else(overflow)?),
        (Negative, Float(a)) => Float(-a),
        (Negative, Complex(re, im)) => Complex(-re, -im),
        (Abs, Int(a)) => Int(a.checked_abs().ok_or_else(overflow)?),
        (Abs, a) => Float(a.parts().0.hypot(a.parts().1)),
        (Round, Int(a)) => Int(a),
        (Round, Float(a)) if a.abs() < 2f64.powi(127) => Int(a.round_ties_even() as i128),
        (Round, Float(_)) => bail!(InvalidArgument, "cannot round {a} to an integer of 128 bits"),
        (Invert, Int(a)) => Int(!a),
        _ => bail!(UnsupportedDtype, "{operator} does not apply to {a}"),
    })
}

/// `operator` of two numbers.
pub fn binary(g: &mut Builder, operator: Operator, a: Scalar, b: Scalar) -> Result<Scalar> {
    let is_complex = matches!(a, Complex(..)) || matches!(b, Complex(..));
    let divides = matches!(operator, Divide | FloorDivide | Remainder)
        && b.parts() == (0.0, 0.0)
        && (operator == Divide || !is_complex);
    let inverts = operator == Power && a.parts() == (0.0, 0.0) && (b.parts().0 < 0.0 || b.parts().1 != 0.0);
    if divides || inverts {
        bail!(InvalidArgument, "division by zero in {a} {operator} {b}");
    }
    let result = match (operator, integer(a).zip(integer(b))) {
        (Equal, _) => Some(Bool(order(a, b) == Some(Ordering::Equal) && a.parts().1 == b.parts().1)),
        (NotEqual, _) => Some(Bool(order(a, b) != Some(Ordering::Equal) || a.parts().1 != b.parts().1)),
        _ if is_complex => complex(g, operator, a.parts(), b.parts())?,
        (Less, _) => Some(Bool(order(a, b).is_some_and(Ordering::is_lt))),
        (LessEqual, _) => Some(Bool(order(a, b).is_some_and(Ordering::is_le))),
        (Greater, _) => Some(Bool(order(a, b).is_some_and(Ordering::is_gt))),
        (GreaterEqual, _) => Some(Bool(order(a, b).is_some_and(Ordering::is_ge))),
        (Divide, Some((x, y))) => Some(Float(ratio(x, y))),
        (And | Or | Xor, Some((x, y))) if matches!((a, b), (Bool(_), Bool(_))) => {
            integers(operator, x, y)?.map(|result| Bool(result != 0))
        }
        (_, Some((x, y))) if operator != Power || y >= 0 => integers(operator, x, y)?.map(Int),
        _ => floats(g, operator, a.parts().0, b.parts().0)?,
    };
    result.ok_or_else(|| error!(UnsupportedDtype, "{operator} does not apply to {a} and {b}"))
}

fn integer(number: Scalar) -> Option<i128> {
    match number {
        Bool(value) => Some(value.into()),
        Int(value) => Some(value),
        _ => None,
    }
}

fn overflow() -> Error {
    error!(TooLarge, "the result does not fit in the 128 bits of a plain integer")
}

/// Orders the real parts exactly, also where an integer has no float equal to it.
fn order(a: Scalar, b: Scalar) -> Option<Ordering> {
    match (integer(a), integer(b)) {
        (Some(a), Some(b)) => Some(a.cmp(&b)),
        (None, Some(_)) => order(b, a).map(Ordering::reverse),
        (Some(a), None) => {
            let b = b.parts().0;
            let tie = if b >= 2f64.powi(127) { Ordering::Less } else { a.cmp(&(b as i128)) };
            Some((a as f64).partial_cmp(&b)?.then(tie))
        }
        (None, None) => a.parts().0.partial_cmp(&b.parts().0),
    }
}

/// `a / b` rounded once, by long division until the quotient has more bits than a float.
fn ratio(a: i128, b: i128) -> f64 {
    if a.unsigned_abs().max(b.unsigned_abs()) < 1 << f64::MANTISSA_DIGITS {
        return a as i64 as f64 / b as i64 as f64;
    }
    let divisor = b.unsigned_abs();
    let (mut quotient, mut rest, mut shift) = (a.unsigned_abs() / divisor, a.unsigned_abs() % divisor, 0);
    while rest != 0 && quotient < 1 << 60 {
        let bit = rest >= divisor - rest;
        (quotient, shift) = (quotient << 1 | u128::from(bit), shift + 1);
        rest = if bit { rest - (divisor - rest) } else { 2 * rest };
    }
    let magnitude = (quotient | u128::from(rest != 0)) as f64 * 0.5f64.powi(shift);
    if (a < 0) == (b < 0) { magnitude } else { -magnitude }
}

fn integers(operator: Operator, a: i128, b: i128) -> Result<Option<i128>> {
    let rounds_down = || a.wrapping_rem(b) != 0 && (a < 0) != (b < 0);
    let count = u32::try_from(b).ok();
    let result = match operator {
        Add => a.checked_add(b),
        Subtract => a.checked_sub(b),
        Multiply => a.checked_mul(b),
        FloorDivide => a.checked_div(b).map(|quotient| quotient - i128::from(rounds_down())),
        Remainder => Some(a.wrapping_rem(b) + if rounds_down() { b } else { 0 }),
        // Only 0, 1 and -1 survive a huge exponent, and for them its parity is all that counts.
        Power => a.checked_pow(count.unwrap_or(256 + (b % 2) as u32)),
        And => Some(a & b),
        Or => Some(a | b),
        Xor => Some(a ^ b),
        ShiftLeft | ShiftRight if b < 0 => bail!(InvalidArgument, "cannot shift by {b} bits"),
        ShiftLeft if a == 0 => Some(0),
        ShiftLeft => count.and_then(|count| a.checked_shl(count)).filter(|shifted| shifted >> b == a),
        ShiftRight => Some(a >> b.min(127)),
        _ => return Ok(None),
    };
    result.map(Some).ok_or_else(overflow)
}

fn floats(g: &mut Builder, operator: Operator, a: f64, b: f64) -> Result<Option<Scalar>> {
    let finite = a.is_finite() && b.is_finite();
    Ok(Some(match operator {
        Add => Float(a + b),
        Subtract => Float(a - b),
        Multiply => Float(a * b),
        Divide => Float(a / b),
        Remainder if a >= 0.0 && b > 0.0 => Float((a % b).abs()),
        FloorDivide => g.plain(Function::FloorDivide, DType::Float64, Float(a), Float(b))?,
        Remainder => g.plain(Function::Remainder, DType::Float64, Float(a), Float(b))?,
        Power if finite && a < 0.0 && b.fract() != 0.0 => return complex(g, operator, (a, 0.0), (b, 0.0)),
        Power if finite && a.powf(b).is_infinite() => bail!(InvalidArgument, "{a:?} ** {b:?} overflows"),
        Power => Float(a.powf(b)),
        _ => return Ok(None),
    }))
}

fn complex(
    g: &mut Builder,
    operator: Operator,
    (a, b): (f64, f64),
    (c, d): (f64, f64),
) -> Result<Option<Scalar>> {
    Ok(Some(match operator {
        Add => Complex(a + c, b + d),
        Subtract => Complex(a - c, b - d),
        Multiply => Complex(a * c - b * d, a * d + b * c),
        Divide if c.abs() >= d.abs() => {
            Complex((a + b * (d / c)) / (c + d * (d / c)), (b - a * (d / c)) / (c + d * (d / c)))
        }
        Divide => Complex((a * (c / d) + b) / (c * (c / d) + d), (b * (c / d) - a) / (c * (c / d) + d)),
        Power => g.plain(Function::Power, DType::Complex128, Complex(a, b), Complex(c, d))?,
        _ => return Ok(None),
    }))
}
