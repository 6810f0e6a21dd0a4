//! Linear systems, inverses and powers, and what else the singular values decide.

use arrayd_graph::{Builder, Factor, Function, Reducer, Value};
use arrayd_tensor::{DType, Result, Scalar, Tuple, bail};

use super::factorisations::{
    doubled, factorise, identities, matrix_shape, mirrored, result_dtype, side, singular_values,
    singular_vectors,
};
use super::norms::squared_magnitudes;
use super::products::stacked_alike;
use crate::argument::Argument;
use crate::contraction::{adjoint, matrix_product, reduced};
use crate::elementwise::{binary, choose};
use crate::formula::term;
use crate::limits::Limits;
use crate::object::Object;
use crate::views::with_axis;
use crate::{Op, Yields};

/// The default of `rtol` in the header of `linalg.pinv`.
const PINV_RTOL: f64 = 1e-15;

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("linalg.solve(x1|a, x2|b)", solve)
            .summary("The `x` for which `x1 @ x` is `x2`, which is one vector or a stack of matrices.")
            .example("linalg.solve([[2, 1], [0, 4]], [4, 8])"),
        Op::new("linalg.inv(x|a)", inv)
            .summary("The inverse of a square matrix.")
            .example("linalg.inv([[2, 1], [1, 1]])"),
        Op::new("linalg.matrix_power(x|a, n)", matrix_power)
            .summary("The product of `n` copies of a square matrix, or of its inverse if `n` is negative.")
            .example("linalg.matrix_power([[1, 1], [1, 0]], 10)"),
        Op::new("linalg.pinv(x|a, rcond=None, hermitian=False, *, rtol=1e-15)", pinv)
            .summary("The pseudo-inverse, without the singular values up to `rcond` or `rtol` times the largest. `rtol=None` means the longer side times the dtype's epsilon.")
            .example("linalg.pinv([[2, 0], [0, 4]]).diagonal()"),
        Op::new("linalg.matrix_rank(x|A, tol=None, hermitian=False, *, rtol=None)", matrix_rank)
            .summary("The number of singular values above `tol`, or above `rtol` times the largest. By default, `rtol` is the longer side times the dtype's epsilon.")
            .example("linalg.matrix_rank([[1, 2], [2, 4]])"),
        Op::new("linalg.lstsq(a, b, rcond=None)", lstsq)
            .yields(Yields::Tuple, &["x", "residuals", "rank", "s"])
            .summary("The least-squares solution of `a @ x == b`; its squared residuals, if `a` is tall and of full rank; the rank; and the singular values.")
            .example("linalg.lstsq([[2, 0], [0, 4]], [1, 1])"),
    ]
}

fn solve(g: &mut Builder, a: Value, b: Value) -> Result<Value> {
    let (n, dtype) = (side(&a)?, result_dtype(&a)?.promote(result_dtype(&b)?));
    let columns = if b.rank() == 1 { with_axis(g, &b, 1)? } else { b.clone() };
    if !matches!(*columns.shape(), [.., rows, _] if rows == n) {
        bail!(InvalidArgument, "shape {} does not fit a system of {n} equations", Tuple(b.shape()));
    }
    let double = dtype.promote(DType::Float64);
    let (a, columns) = (g.cast(&a, double)?, g.cast(&columns, double)?);
    let (a, columns) = stacked_alike(g, &a, &columns)?;
    let x = factorise(g, Factor::Solve, &[&a, &columns], &columns.shape()[a.rank() - 2..])?;
    let x = g.cast(&x, dtype)?;
    g.reshape(&x, &x.shape()[..x.rank() - usize::from(b.rank() == 1)])
}

fn inv(g: &mut Builder, x: Value) -> Result<Value> {
    let n = side(&x)?;
    let identity = identities(g, &x, n, n)?;
    solve(g, x, identity)
}

fn matrix_power(g: &mut Builder, x: Value, n: i128) -> Result<Value> {
    let len = side(&x)?;
    let (mut square, mut rest, mut power) =
        (if n < 0 { inv(g, x.clone())? } else { x.clone() }, n.unsigned_abs(), None);
    while rest > 0 {
        if rest % 2 == 1 {
            power = Some(power.map_or(Ok(square.clone()), |power| matrix_product(g, &power, &square))?);
        }
        rest /= 2;
        if rest > 0 {
            let next = matrix_product(g, &square, &square)?;
            square = g.materialise_if_room(&next)?;
        }
    }
    power.map_or_else(|| identities(g, &x, len, len), Ok)
}

/// The default relative tolerance for the singular values of `x`, computed in `dtype`.
fn default_tolerance(x: &Value, dtype: DType) -> Result<f64> {
    let (rows, columns) = matrix_shape(x)?;
    Ok(rows.max(columns) as f64 * Limits::of(dtype).epsilon)
}

/// Which of the singular values `s` exceed a `tolerance` for each matrix, which may be `relative` to the largest.
fn significant(g: &mut Builder, s: &Value, tolerance: &Value, relative: bool) -> Result<Value> {
    let mut bound = g.cast(tolerance, DType::Float64)?;
    if relative {
        let largest = reduced(g, Reducer::Max, s, &[s.rank() - 1])?;
        bound = (term(&largest) * &bound).value(g)?;
    }
    let bound = with_axis(g, &bound, bound.rank())?;
    term(&bound).with(Function::Less, s).value(g)
}

fn count(g: &mut Builder, flags: &Value, dtype: DType) -> Result<Value> {
    let ones = g.cast(flags, dtype)?;
    reduced(g, Reducer::Sum, &ones, &[ones.rank() - 1])
}

/// `V @ diag(1 / s) @ rows`, leaving out the singular values that are not `kept`.
fn divided_back(g: &mut Builder, vh: &Value, s: &Value, kept: &Value, rows: &Value) -> Result<Value> {
    let infinite = g.scalar(Scalar::Float(f64::INFINITY), s.dtype())?;
    let (divisors, one) = (choose(g, kept, s, &infinite)?, g.scalar(Scalar::Int(1), s.dtype())?);
    let factors = (term(&one) / &divisors).value(g)?;
    let factors = with_axis(g, &factors, factors.rank())?;
    let (v, scaled) = (adjoint(g, vh)?, (term(&factors) * rows).value(g)?);
    let (v, scaled) = stacked_alike(g, &v, &scaled)?;
    matrix_product(g, &v, &scaled)
}

fn pinv(g: &mut Builder, x: Value, rcond: Option<Value>, hermitian: bool, rtol: Object) -> Result<Value> {
    let tolerance = match (rcond, rtol) {
        (Some(rcond), Object::Number(Scalar::Float(PINV_RTOL))) => rcond,
        (Some(_), _) => bail!(InvalidArgument, "takes rcond or rtol, not both"),
        (None, Object::None) => g.scalar(Scalar::Float(default_tolerance(&x, x.dtype())?), DType::Float64)?,
        (None, rtol) => Value::from_object(g, &rtol)?,
    };
    if matrix_shape(&x).is_ok_and(|(rows, columns)| rows * columns == 0) {
        return adjoint(g, &x);
    }
    let x = if hermitian { mirrored(g, &x)? } else { x };
    let [u, s, vh] = singular_vectors(g, &x, false)?;
    let (kept, uh) = (significant(g, &s, &tolerance, true)?, adjoint(g, &u)?);
    let inverse = divided_back(g, &vh, &s, &kept, &uh)?;
    g.cast(&inverse, result_dtype(&x)?)
}

fn matrix_rank(
    g: &mut Builder,
    x: Value,
    tol: Option<Value>,
    hermitian: bool,
    rtol: Option<Value>,
) -> Result<Value> {
    if tol.is_some() && rtol.is_some() {
        bail!(InvalidArgument, "takes tol or rtol, not both");
    } else if x.rank() < 2 {
        let flags = g.cast(&x, DType::Bool)?;
        let any = reduced(g, Reducer::Max, &flags, &[0])?;
        return g.cast(&any, DType::Int64);
    }
    let x = if hermitian { mirrored(g, &x)? } else { x };
    let (s, relative) = (singular_values(g, &x)?, tol.is_none());
    let default = g.scalar(Scalar::Float(default_tolerance(&x, s.dtype())?), DType::Float64)?;
    let kept = significant(g, &s, &tol.or(rtol).unwrap_or(default), relative)?;
    count(g, &kept, DType::Int64)
}

fn lstsq(g: &mut Builder, a: Value, b: Value, rcond: Option<f64>) -> Result<Object> {
    let columns = if b.rank() == 1 { with_axis(g, &b, 1)? } else { b.clone() };
    let (m, n) = match (a.shape(), columns.shape()) {
        (&[m, n], &[rows, _]) if rows == m => (m, n),
        _ => bail!(
            LinalgFailed,
            "needs a matrix and as many right sides, not shapes {} and {}",
            Tuple(a.shape()),
            Tuple(b.shape())
        ),
    };
    let dtype = result_dtype(&a)?.promote(result_dtype(&b)?);
    let (a, columns) = (g.cast(&a, dtype.promote(DType::Float64))?, g.cast(&columns, dtype)?);
    let columns = doubled(g, &columns)?;
    // LAPACK reads a tolerance outside (0, 1) as the rounding error.
    let rcond = match rcond {
        None => default_tolerance(&a, DType::Float64)?,
        Some(rcond) if rcond > 0.0 && rcond < 1.0 => rcond,
        Some(_) => f64::EPSILON / 2.0,
    };
    let ([u, s, vh], rcond) =
        (singular_vectors(g, &a, false)?, g.scalar(Scalar::Float(rcond), DType::Float64)?);
    let (kept, uh) = (significant(g, &s, &rcond, true)?, adjoint(g, &u)?);
    let (projected, rank) = (matrix_product(g, &uh, &columns)?, count(g, &kept, DType::Int32)?);
    let x = divided_back(g, &vh, &s, &kept, &projected)?;
    let residuals = if m > n && g.item(&rank)? == Scalar::Int(n as i128) {
        let fitted = matrix_product(g, &a, &x)?;
        let errors = binary(g, Function::Subtract, &columns, &fitted)?;
        let squares = squared_magnitudes(g, &errors)?;
        reduced(g, Reducer::Sum, &squares, &[0])?
    } else {
        g.full(Scalar::Int(0), DType::Float64, &[0])?
    };
    let x = g.reshape(&x, &x.shape()[..b.rank()])?;
    let parts = [g.cast(&x, dtype)?, g.cast(&residuals, dtype.real())?, rank, g.cast(&s, dtype.real())?];
    Object::tuple(g, parts)
}
