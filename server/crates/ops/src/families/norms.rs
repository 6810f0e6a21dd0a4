//! Norms of vectors and of matrices.

use arrayd_graph::{Builder, Function, Reducer, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, Shape, bail};

use super::factorisations::singular_values;
use crate::argument::Argument;
use crate::contraction::reduced;
use crate::elementwise::{binary, inexact, parts, unary};
use crate::object::Object;
use crate::views::moved_last;
use crate::{Op, shapes};

pub(super) fn ops() -> Vec<Op> {
    let matrix = |g: &mut Builder, x: Value, keepdims: bool, order: Order| {
        norm(g, x, Some(order), Some(vec![-2, -1]), keepdims)
    };
    vec![
        Op::new("linalg.norm(x, ord=None, axis=None, keepdims=False)", norm)
            .summary("`linalg.vector_norm` along one axis, or `linalg.matrix_norm` along two. By default, the root of the sum of all squares.")
            .example("linalg.norm([3, 4])"),
        Op::new("linalg.vector_norm(x, *, axis=None, keepdims=False, ord=2)", vector_norm)
            .summary("The `ord`-th root of the sum of `abs(x) ** ord` along the axes in `axis`. `inf` and `-inf` give the extremes, and 0 counts.")
            .example("linalg.vector_norm([[3, -4], [1, 0]], axis=1, ord=1)"),
        Op::new("linalg.matrix_norm(x, *, keepdims=False, ord=\"fro\")", matrix)
            .summary("A norm of the last two axes: `\"fro\"`, `\"nuc\"`, or the largest column sum (1), singular value (2) or row sum (`inf`). Negated, these give the smallest.")
            .example("linalg.matrix_norm([[1, -2], [3, 4]], ord=inf)"),
    ]
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Power(f64),
    Frobenius,
    Nuclear,
}

impl Argument for Order {
    fn from_object(g: &mut Builder, object: &Object) -> Result<Self> {
        match object {
            Object::Str(name) if matches!(&**name, "fro" | "f") => Ok(Self::Frobenius),
            Object::Str(name) if &**name == "nuc" => Ok(Self::Nuclear),
            Object::Str(_) => bail!(InvalidArgument, "expected a number, \"fro\" or \"nuc\", not {object}"),
            number => f64::from_object(g, number).map(Self::Power),
        }
    }
}

fn norm(
    g: &mut Builder,
    x: Value,
    order: Option<Order>,
    axes: Option<Vec<i128>>,
    keepdims: bool,
) -> Result<Value> {
    if axes.is_none() && order.is_none() {
        return vector_norm(g, x, None, keepdims, None);
    }
    let axes = axes.unwrap_or_else(|| (0..x.rank() as i128).collect());
    match (axes.len(), order) {
        (1, _) => vector_norm(g, x, Some(axes), keepdims, order),
        (2, None | Some(Order::Frobenius)) => vector_norm(g, x, Some(axes), keepdims, None),
        (2, Some(order)) => {
            let (axes, x) = (shapes::axes(&axes, x.rank())?, inexact(g, &x)?);
            let matrices = moved_last(g, &x, &axes)?;
            let norms = matrix_norm(g, &matrices, order)?;
            finished(g, &norms, &x, &axes, keepdims)
        }
        (count, _) => bail!(InvalidArgument, "a norm of this order takes 1 or 2 axes, not {count}"),
    }
}

fn vector_norm(
    g: &mut Builder,
    x: Value,
    axes: Option<Vec<i128>>,
    keepdims: bool,
    order: Option<Order>,
) -> Result<Value> {
    let axes = shapes::axes_or_all(axes, x.rank())?;
    let Order::Power(power) = order.unwrap_or(Order::Power(2.0)) else {
        bail!(
            InvalidArgument,
            "the order of a vector norm is a number; \"fro\" and \"nuc\" are for matrices"
        );
    };
    let x = inexact(g, &x)?;
    let wide = g.cast(&x, x.dtype().working())?;
    let sizes = unary(g, Function::Absolute, &wide)?;
    let norms = match power {
        f64::INFINITY | f64::NEG_INFINITY => extreme(g, &sizes, &axes, power)?,
        0.0 => {
            let flags = g.cast(&wide, DType::Bool)?;
            let ones = g.cast(&flags, DType::Int64)?;
            reduced(g, Reducer::Sum, &ones, &axes)?
        }
        1.0 => reduced(g, Reducer::Sum, &sizes, &axes)?,
        2.0 => {
            let squares = squared_magnitudes(g, &wide)?;
            let total = reduced(g, Reducer::Sum, &squares, &axes)?;
            unary(g, Function::Sqrt, &total)?
        }
        _ => {
            let terms = binary(g, Function::Power, &sizes, Scalar::Float(power))?;
            let total = reduced(g, Reducer::Sum, &terms, &axes)?;
            binary(g, Function::Power, &total, Scalar::Float(1.0 / power))?
        }
    };
    finished(g, &norms, &x, &axes, keepdims)
}

/// A norm of the last two axes, other than Frobenius's.
fn matrix_norm(g: &mut Builder, x: &Value, order: Order) -> Result<Value> {
    let rows = x.rank() - 2;
    let (lines, sign) = match order {
        Order::Power(sign @ (2.0 | -2.0)) => (singular_values(g, x)?, sign),
        Order::Power(sign @ (1.0 | -1.0 | f64::INFINITY | f64::NEG_INFINITY)) => {
            let wide = g.cast(x, x.dtype().working())?;
            let sizes = unary(g, Function::Absolute, &wide)?;
            (reduced(g, Reducer::Sum, &sizes, &[rows + usize::from(sign.is_infinite())])?, sign)
        }
        Order::Power(power) => bail!(InvalidArgument, "there is no matrix norm of order {power}"),
        _ => {
            let values = singular_values(g, x)?;
            return reduced(g, Reducer::Sum, &values, &[rows]);
        }
    };
    extreme(g, &lines, &[rows], sign)
}

/// The greatest of `sizes` along `axes`, or the least if `sign` is negative.
fn extreme(g: &mut Builder, sizes: &Value, axes: &[usize], sign: f64) -> Result<Value> {
    if sign < 0.0 && axes.iter().any(|&axis| sizes.shape()[axis] == 0) {
        bail!(InvalidArgument, "a norm of order {sign} needs at least one element");
    }
    reduced(g, if sign < 0.0 { Reducer::Min } else { Reducer::Max }, sizes, axes)
}

pub(super) fn squared_magnitudes(g: &mut Builder, x: &Value) -> Result<Value> {
    if x.dtype().kind() != Kind::Complex {
        return binary(g, Function::Multiply, x, x);
    }
    let [real, imag] = parts(g, x)?;
    let (real, imag) = (squared_magnitudes(g, &real)?, squared_magnitudes(g, &imag)?);
    binary(g, Function::Add, &real, &imag)
}

/// The norms of `x` along `axes` in its real dtype, and with those axes if they are to be kept.
fn finished(g: &mut Builder, norms: &Value, x: &Value, axes: &[usize], keepdims: bool) -> Result<Value> {
    let norms = g.cast(norms, x.dtype().real())?;
    let kept: Shape =
        (0..x.rank()).map(|axis| if axes.contains(&axis) { 1 } else { x.shape()[axis] }).collect();
    if keepdims { g.reshape(&norms, &kept) } else { Ok(norms) }
}
