//! Differences between neighbours, and the slopes that they give.

use arrayd_graph::{Builder, Function, Value};
use arrayd_tensor::{DType, Result, Scalar, Tuple, bail};

use super::manipulation::join;
use crate::checks::finds_any;
use crate::elementwise::{binary, inexact_type};
use crate::formula::{Formula, term};
use crate::object::Object;
use crate::promotion::Operand;
use crate::{Op, Yields, shapes, times};

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("diff(x|a, n=1, axis=-1, prepend=None, append=None)", diff)
            .summary("The `n`-th differences along `axis`, after `prepend` and `append` are joined on. For `bool`, where neighbours differ.")
            .example("diff([1, 4, 9, 16], prepend=0)"),
        Op::new("gradient(x|f, *spacings, axis=None, edge_order=1)", gradient)
            .yields(Yields::Tensors, &[])
            .summary(
                "The slope of sampled values by central differences, along the axes in `axis` or along all: a tuple, unless there \
                 is one. `spacings` are one number, or a number or coordinates for each axis. For derivatives of a program, see `grad`.",
            )
            .example("gradient([1, 4, 9, 16], 0.5)"),
    ]
}

fn diff(
    g: &mut Builder,
    x: Value,
    n: i128,
    axis: i128,
    prepend: Option<Value>,
    append: Option<Value>,
) -> Result<Value> {
    if n == 0 {
        return Ok(x);
    }
    if n < 0 {
        bail!(InvalidArgument, "the order n cannot be negative, and {n} is");
    }
    if x.rank() == 0 {
        bail!(InvalidArgument, "needs a tensor of rank 1 or more, not a single number");
    }
    let axis = shapes::axis(axis, x.rank())?;
    let edge = shapes::replace_axis(x.shape(), axis, &[1]);
    let parts = [prepend, Some(x), append].into_iter().flatten();
    let parts = parts.map(|part| if part.rank() == 0 { g.broadcast(&part, &edge) } else { Ok(part) });
    let parts = parts.map(|part| part.map(Operand::Strong)).collect::<Result<Vec<_>>>()?;
    let mut x = join(g, &parts, Some(axis as i128), None)?;
    if n >= x.shape()[axis] as i128 {
        let nothing = g.slice(&x, axis, 0..0)?;
        return g.cast(&nothing, x.dtype().unit().map_or(x.dtype(), DType::Timedelta));
    }
    let function = if x.dtype() == DType::Bool { Function::NotEqual } else { Function::Subtract };
    for _ in 0..n {
        g.account(0)?;
        let len = x.shape()[axis];
        let (later, earlier) = (g.slice(&x, axis, 1..len)?, g.slice(&x, axis, 0..len - 1)?);
        x = match x.dtype().is_time() {
            true => times::arithmetic(g, function, &Operand::Strong(later), &Operand::Strong(earlier))?,
            false => binary(g, function, &later, &earlier)?,
        };
    }
    Ok(x)
}

/// How far apart the samples along an axis are.
enum Spacing {
    Even(Formula),
    /// One gap for each pair of neighbours, along the same axis.
    Uneven(Value),
}

impl Spacing {
    fn new(g: &mut Builder, given: &Operand, x: &Value, axis: usize) -> Result<Self> {
        let (len, places) = match given {
            Operand::Weak(number) => return Ok(Self::Even(Formula::Leaf((*number).into()))),
            Operand::Strong(step) if step.rank() == 0 => return Ok(Self::Even(term(step))),
            Operand::Strong(places) => (x.shape()[axis], places),
        };
        if places.shape() != [len] {
            bail!(
                InvalidArgument,
                "the coordinates of axis {axis} must have shape ({len},), not {}",
                Tuple(places.shape())
            );
        }
        let places =
            if places.dtype().is_integer() { g.cast(places, DType::Float64)? } else { places.clone() };
        let gaps = diff(g, places, 1, 0, None, None)?;
        let first = g.slice(&gaps, 0, 0..1)?;
        // The formula for even gaps leaves out the sample itself, so a NaN there does not spread.
        let differs = term(&gaps).with(Function::NotEqual, &first).value(g)?;
        if !finds_any(g, &differs)? {
            return Ok(Self::Even(term(&first)));
        }
        g.reshape(&gaps, &shapes::replace_axis(&vec![1; x.rank()], axis, &[len - 1])).map(Self::Uneven)
    }
}

fn gradient(
    g: &mut Builder,
    x: Value,
    spacings: Vec<Operand>,
    axes: Option<Vec<i128>>,
    order: i128,
) -> Result<Object> {
    let axes = shapes::axes_or_all(axes, x.rank())?;
    let spacings = match &spacings[..] {
        [] => vec![Operand::Weak(Scalar::Float(1.0)); axes.len()],
        [step] if !matches!(step, Operand::Strong(places) if places.rank() > 0) => {
            vec![step.clone(); axes.len()]
        }
        each if each.len() == axes.len() => spacings,
        each => bail!(
            UnsupportedDtype,
            "needs one number, or a spacing for each of {} axes, not {}",
            axes.len(),
            each.len()
        ),
    };
    if !matches!(order, 1 | 2) {
        bail!(InvalidArgument, "edge_order must be 1 or 2, not {order}");
    }
    let x = if x.dtype().is_integer() { g.cast(&x, DType::Float64)? } else { x };
    let mut slopes = Vec::new();
    for (&axis, spacing) in axes.iter().zip(&spacings) {
        let len = x.shape()[axis];
        if len as i128 <= order {
            bail!(
                InvalidArgument,
                "edge_order {order} needs {} samples, and axis {axis} has {len}",
                order + 1
            );
        }
        let spacing = Spacing::new(g, spacing, &x, axis)?;
        let [first, last] = if order == 1 {
            linear_ends(g, &x, axis, &spacing)?
        } else {
            quadratic_ends(g, &x, axis, &spacing)?
        };
        let dtype = inexact_type(x.dtype());
        let parts = [first, central(g, &x, axis, &spacing)?, last];
        let parts = parts
            .iter()
            .map(|part| part.value(g).and_then(|part| g.cast(&part, dtype)))
            .collect::<Result<Vec<_>>>()?;
        slopes.push(g.concat(&parts, axis)?);
    }
    if let [only] = &slopes[..] { Ok(only.clone().into()) } else { Object::tuple(g, slopes) }
}

/// `N` slices of `len` entries along `axis`, each starting one later than the last. For a three-point stencil
/// they are `x[:-2]`, `x[1:-1]` and `x[2:]`.
fn runs<const N: usize>(
    g: &mut Builder,
    x: &Value,
    axis: usize,
    start: usize,
    len: usize,
) -> Result<[Formula; N]> {
    let runs =
        (start..start + N).map(|start| g.slice(x, axis, start..start + len)).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|index| term(&runs[index])))
}

fn weighted([a, b, c]: [Formula; 3], [x, y, z]: [Formula; 3]) -> Formula {
    a * x + b * y + c * z
}

fn central(g: &mut Builder, x: &Value, axis: usize, spacing: &Spacing) -> Result<Formula> {
    let inner = x.shape()[axis] - 2;
    let [before, at, after] = runs(g, x, axis, 0, inner)?;
    Ok(match spacing {
        Spacing::Even(step) => (after - before) / (step * 2.0),
        Spacing::Uneven(gaps) => {
            let [p, q] = &runs(g, gaps, axis, 0, inner)?;
            weighted([q * -1.0 / (p * (p + q)), (q - p) / (p * q), p / (q * (p + q))], [before, at, after])
        }
    })
}

fn linear_ends(g: &mut Builder, x: &Value, axis: usize, spacing: &Spacing) -> Result<[Formula; 2]> {
    let mut slope = |start: usize| {
        let [before, after] = runs(g, x, axis, start, 1)?;
        Ok(match spacing {
            Spacing::Even(step) => (after - before) / step,
            Spacing::Uneven(gaps) => (after - before) / &g.slice(gaps, axis, start..start + 1)?,
        })
    };
    let (first, last): (Result<_>, Result<_>) = (slope(0), slope(x.shape()[axis] - 2));
    Ok([first?, last?])
}

/// The slopes at the ends of the parabolas through the first three samples and the last three.
fn quadratic_ends(g: &mut Builder, x: &Value, axis: usize, spacing: &Spacing) -> Result<[Formula; 2]> {
    let tail = x.shape()[axis] - 3;
    let [first, last] = match spacing {
        Spacing::Even(step) => [[-1.5, 2.0, -0.5], [0.5, -2.0, 1.5]]
            .map(|weights: [f64; 3]| weights.map(|weight| term(weight) / step)),
        Spacing::Uneven(gaps) => {
            let ([p, q], [r, s]) = (&runs(g, gaps, axis, 0, 1)?, &runs(g, gaps, axis, tail, 1)?);
            [
                [(p * 2.0 + q) * -1.0 / (p * (p + q)), (p + q) / (p * q), p * -1.0 / (q * (p + q))],
                [s / (r * (r + s)), (r + s) * -1.0 / (r * s), (s * 2.0 + r) / (s * (r + s))],
            ]
        }
    };
    Ok([weighted(first, runs(g, x, axis, 0, 1)?), weighted(last, runs(g, x, axis, tail, 1)?)])
}
