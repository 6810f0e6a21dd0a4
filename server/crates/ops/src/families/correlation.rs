//! Sliding sums of products, and the covariance of variables.

use std::sync::Arc;

use arrayd_graph::{Builder, Function, Reducer, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, Shape, Tuple, bail};

use crate::Op;
use crate::checks::finds_any;
use crate::contraction::{adjoint, matrix_product, product_type, promoted, reduced, sum_of_products};
use crate::elementwise::{binary, by_parts, choose, conjugated, unary, unsupported};
use crate::formula::term;
use crate::promotion::{Operand, result_type};
use crate::views::{diagonal, transposed, with_axis, zero_padded};

/// The most taps for which a convolution is a matrix product. With more, a tile holds too few windows, so
/// each window is summed by itself.
const FEW_TAPS: usize = 256;

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("convolve(a, v, mode=\"full\")", convolve)
            .summary("The convolution of two vectors: wherever they overlap (`\"full\"`), as long as the longer (`\"same\"`), or where they overlap wholly (`\"valid\"`).")
            .example("convolve([1, 2, 3], [1, 1])"),
        Op::new("correlate(a, v, mode=\"valid\")", correlate)
            .summary("The sums of `a` times the conjugate of `v`, as `v` slides along it. The modes are those of `convolve`.")
            .example("correlate([1, 2, 3, 4], [1, -1])"),
        Op::new("cov(m, y=None, rowvar=True, bias=False, ddof=None, fweights=None, aweights=None, *, dtype=None)", cov)
            .summary("The covariance matrix of the rows of `m` and `y`, or of their columns unless `rowvar`.")
            .example("cov([[0, 1, 2], [4, 2, 0]])"),
        Op::new("corrcoef(x, y=None, rowvar=True, *, dtype=None)", corrcoef)
            .summary("Pearson's correlation coefficients of the variables that `cov` would take.")
            .example("corrcoef([0, 1, 2], [4, 2, 0])"),
    ]
}

fn convolve(g: &mut Builder, a: Value, v: Value, mode: Arc<str>) -> Result<Value> {
    let mut vector = |x: Value| if x.rank() == 0 { g.flatten(&x) } else { Ok(x) };
    let (a, v) = (vector(a)?, vector(v)?);
    check_vectors(&a, &v)?;
    let (long, short) = if v.size() > a.size() { (v, a) } else { (a, v) };
    let taps = g.flip(&short, 0)?;
    slide(g, &long, &taps, &mode)
}

fn correlate(g: &mut Builder, a: Value, v: Value, mode: Arc<str>) -> Result<Value> {
    check_vectors(&a, &v)?;
    let v = conjugated(g, &v)?;
    if a.size() >= v.size() {
        return slide(g, &a, &v, &mode);
    }
    let backwards = slide(g, &v, &a, &mode)?;
    g.flip(&backwards, 0)
}

fn check_vectors(a: &Value, v: &Value) -> Result<()> {
    if [a, v].iter().any(|x| x.rank() != 1 || x.size() == 0) {
        bail!(
            InvalidArgument,
            "needs two vectors with elements, not shapes {} and {}",
            Tuple(a.shape()),
            Tuple(v.shape())
        );
    }
    Ok(())
}

/// The dot product of `taps` with each sliding window of `x`, which is at least as long. The windows are a
/// view, and are never stored.
fn slide(g: &mut Builder, x: &Value, taps: &Value, mode: &str) -> Result<Value> {
    let ((x, taps), len) = (promoted(g, x, taps)?, taps.size());
    let margins = match mode {
        "full" => [len - 1; 2],
        "same" => [len / 2, (len - 1) / 2],
        "valid" => [0; 2],
        _ => bail!(InvalidArgument, "mode must be \"full\", \"same\" or \"valid\", not {mode:?}"),
    };
    let windows = |g: &mut Builder, x: Value| {
        let padded = zero_padded(g, &x, 0, margins)?;
        g.windows(&padded, 0, len)
    };
    // Cast before taking windows, or each element would be cast once for every window that holds it.
    let working = product_type(x.dtype());
    let (signal, taps) = (g.cast(&x, working)?, g.cast(&taps, working)?);
    let frames = windows(g, signal)?;
    let sums = if margins[0] > 0 && !is_finite(g, &taps)? {
        // An infinite or NaN tap times a zero of the padding would give NaN, so such taps are masked there.
        let inside = g.full(Scalar::Bool(true), DType::Bool, x.shape())?;
        let (inside, zeros) = (windows(g, inside)?, g.full(Scalar::Int(0), working, frames.shape())?);
        let taps = choose(g, &inside, &taps, &zeros)?;
        sum_of_products(g, &frames, &taps)?
    } else if len > FEW_TAPS {
        sum_of_products(g, &frames, &taps)?
    } else {
        let column = with_axis(g, &taps, 1)?;
        let sums = matrix_product(g, &frames, &column)?;
        g.flatten(&sums)?
    };
    g.cast(&sums, x.dtype())
}

fn is_finite(g: &mut Builder, x: &Value) -> Result<bool> {
    if x.dtype().kind() < Kind::Float {
        return Ok(true);
    }
    let zeros = binary(g, Function::Subtract, x, x)?;
    Ok(!finds_any(g, &zeros)?)
}

#[expect(clippy::too_many_arguments, reason = "they are NumPy's")]
fn cov(
    g: &mut Builder,
    m: Value,
    y: Option<Value>,
    rowvar: bool,
    bias: bool,
    ddof: Option<f64>,
    fweights: Option<Value>,
    aweights: Option<Value>,
    dtype: Option<DType>,
) -> Result<Value> {
    let ddof = ddof.unwrap_or(if bias { 0.0 } else { 1.0 });
    if ddof.fract() != 0.0 {
        bail!(InvalidArgument, "ddof must be a whole number, not {ddof}");
    }
    let given: Vec<_> = [&m].into_iter().chain(&y).cloned().map(Operand::Strong).collect();
    let dtype = dtype.unwrap_or(result_type(&given).promote(DType::Float64));
    if dtype.kind() < Kind::Float {
        return Err(unsupported(dtype));
    }
    let mut x = variables(g, &m, !rowvar && m.rank() != 1, dtype)?;
    if x.shape()[0] == 0 {
        return g.full(Scalar::Int(0), DType::Float64, &[0, 0]);
    }
    let count = x.shape()[1];
    if let Some(y) = y {
        let y = variables(g, &y, !rowvar && y.rank() == 2 && y.shape()[0] != 1, dtype)?;
        if y.shape()[1] != count {
            bail!(InvalidArgument, "the variables have {count} and {} observations", y.shape()[1]);
        }
        x = g.concat(&[x, y], 0)?;
    }
    let fweights = fweights.map(|w| weights(g, &w, count, true)).transpose()?;
    let aweights = aweights.map(|w| weights(g, &w, count, false)).transpose()?;
    let w = match (fweights, &aweights) {
        (Some(f), Some(a)) => Some(binary(g, Function::Multiply, &f, a)?),
        (f, a) => f.or(a.clone()),
    };
    let total = match &w {
        Some(w) => reduced(g, Reducer::Sum, w, &[0])?,
        None => g.scalar(Scalar::Float(count as f64), DType::Float64)?,
    };
    let mut lost = g.scalar(Scalar::Float(ddof), DType::Float64)?;
    if let Some(w) = &w {
        if g.reads_data() && !finds_any(g, w)? {
            bail!(InvalidArgument, "the weights sum to zero");
        }
        if let Some(a) = &aweights {
            let squares = sum_of_products(g, w, a)?;
            let share = binary(g, Function::Divide, &squares, &total)?;
            lost = binary(g, Function::Multiply, &lost, &share)?;
        }
    }
    let freedom = binary(g, Function::Subtract, &total, &lost)?;
    let freedom = binary(g, Function::Maximum, &freedom, Scalar::Int(0))?;
    let c = weighted_products(g, &x, w.as_ref(), &total)?;
    let freedom = g.cast(&freedom, c.dtype().real())?;
    let c = (term(&c) / &freedom).value(g)?;
    let c = g.cast(&c, if w.is_some() { c.dtype() } else { dtype })?;
    g.reshape(&c, &c.shape().iter().copied().filter(|&len| len != 1).collect::<Shape>())
}

/// The weighted sums of products of the rows of `x`, about their means.
fn weighted_products(g: &mut Builder, x: &Value, w: Option<&Value>, total: &Value) -> Result<Value> {
    let weigh = |g: &mut Builder, x: &Value| w.map_or(Ok(x.clone()), |w| (term(x) * w).value(g));
    let terms = weigh(g, x)?;
    let (sums, total) = (reduced(g, Reducer::Sum, &terms, &[1])?, g.cast(total, terms.dtype().real())?);
    let means = (term(&sums) / &total).value(g)?;
    let means = with_axis(g, &means, 1)?;
    let centred = (term(x) - &means).value(g)?;
    let weighted = weigh(g, &centred)?;
    let right = adjoint(g, &weighted)?;
    matrix_product(g, &centred, &right)
}

/// `x` with one variable to a row, in the working precision of `dtype`.
fn variables(g: &mut Builder, x: &Value, transpose: bool, dtype: DType) -> Result<Value> {
    let x = match x.rank() {
        0 | 1 => g.reshape(x, &[1, x.size()])?,
        2 => x.clone(),
        rank => bail!(InvalidArgument, "needs a tensor of rank 2 or less, not of rank {rank}"),
    };
    let x = g.cast(&x, dtype)?;
    let x = g.cast(&x, dtype.working())?;
    if transpose { transposed(g, &x) } else { Ok(x) }
}

fn weights(g: &mut Builder, w: &Value, count: usize, whole: bool) -> Result<Value> {
    if w.shape() != [count] {
        bail!(InvalidArgument, "weights of shape {} do not fit {count} observations", Tuple(w.shape()));
    }
    let w = g.cast(w, DType::Float64)?;
    let rounded = unary(g, Function::Rint, &w)?;
    let fractional = binary(g, Function::NotEqual, &w, &rounded)?;
    if whole && finds_any(g, &fractional)? {
        bail!(UnsupportedDtype, "fweights must be whole numbers");
    }
    let negative = binary(g, Function::Less, &w, Scalar::Int(0))?;
    if finds_any(g, &negative)? {
        bail!(InvalidArgument, "weights cannot be negative");
    }
    Ok(w)
}

fn corrcoef(
    g: &mut Builder,
    x: Value,
    y: Option<Value>,
    rowvar: bool,
    dtype: Option<DType>,
) -> Result<Value> {
    let c = cov(g, x, y, rowvar, false, None, None, None, dtype)?;
    if c.rank() == 0 {
        return (term(&c) / &c).value(g);
    }
    let (dtype, c) = (c.dtype(), g.cast(&c, c.dtype().working())?);
    let variances = diagonal(g, &c, 0, [0, 1])?;
    let variances = g.cast(&variances, c.dtype().real())?;
    let deviations = unary(g, Function::Sqrt, &variances)?;
    let column = with_axis(g, &deviations, 1)?;
    let r = by_parts(g, &c, |g, part| {
        let r = (term(part) / &column).value(g)?;
        let r = (term(&r) / &deviations).value(g)?;
        let r = binary(g, Function::Minimum, &r, Scalar::Int(1))?;
        binary(g, Function::Maximum, &r, Scalar::Int(-1))
    })?;
    g.cast(&r, dtype)
}
