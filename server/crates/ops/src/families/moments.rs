//! Means, weighted means and variances.

use arrayd_graph::{Builder, Function, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, Shape, Tuple, bail};

use crate::checks::finds_any;
use crate::elementwise::{inexact_type, unary};
use crate::formula::term;
use crate::object::Object;
use crate::promotion::Operand;
use crate::reduction::{Axes, Chosen, Nan, Reduction, or_fill};
use crate::{Op, Yields, shapes};

pub(super) fn ops() -> Vec<Op> {
    use Nan::{Counts, Skipped};
    let mean = |nan: Nan| {
        move |g: &mut Builder, x: Value, axes: Axes, dtype: Option<DType>, keepdims: bool, chosen: Chosen| {
            let sample = Sample::new(g, x, (axes, keepdims), dtype, chosen, nan)?;
            let mean = sample.mean(g)?;
            sample.reduction.finish(g, &mean, sample.dtype)
        }
    };
    let spread = |nan: Nan, root: bool| {
        move |g: &mut Builder,
              x: Value,
              axes: Axes,
              dtype: Option<DType>,
              correction: f64,
              keepdims: bool,
              chosen: Chosen,
              mean: Option<Operand>| {
            let sample = Sample::new(g, x, (axes, keepdims), dtype, chosen, nan)?;
            let variance = sample.variance(g, mean, correction)?;
            let dtype = dtype.unwrap_or(sample.dtype.real());
            let spread = if root { square_root(g, &variance)? } else { variance };
            let spread = sample.reduction.finish(g, &spread, dtype)?;
            // With an integer dtype, NumPy truncates a single root, but refuses an array of them.
            if root && dtype.kind() < Kind::Float && spread.rank() > 0 {
                bail!(UnsupportedDtype, "the dtype must be able to hold a square root, and {dtype} is not");
            }
            Ok(spread)
        }
    };
    vec![
        Op::new("mean(x|a, axis=None, dtype=None, *, keepdims=False, where=True)", mean(Counts))
            .summary("The arithmetic mean along the axes in `axis`, in `float64` for integers.")
            .example("mean([[1, 2], [3, 4]], axis=0)"),
        Op::new("var(x|a, axis=None, dtype=None, *, correction|ddof=0, keepdims=False, where=True, mean=None)", spread(Counts, false))
            .summary("The variance: the sum of squared distances from the mean, over the count less `correction`.")
            .example("var([1, 2, 3, 4], ddof=1)"),
        Op::new("std(x|a, axis=None, dtype=None, *, correction|ddof=0, keepdims=False, where=True, mean=None)", spread(Counts, true))
            .summary("The standard deviation: the square root of `var`.")
            .example("std([[1, 2], [3, 6]], axis=1)"),
        Op::new("nanmean(x|a, axis=None, dtype=None, *, keepdims=False, where=True)", mean(Skipped))
            .summary("As `mean`, leaving out NaN.")
            .example("nanmean([1, nan, 4])"),
        Op::new("nanvar(x|a, axis=None, dtype=None, *, correction|ddof=0, keepdims=False, where=True, mean=None)", spread(Skipped, false))
            .summary("As `var`, leaving out NaN.")
            .example("nanvar([1, nan, 4])"),
        Op::new("nanstd(x|a, axis=None, dtype=None, *, correction|ddof=0, keepdims=False, where=True, mean=None)", spread(Skipped, true))
            .summary("As `std`, leaving out NaN.")
            .example("nanstd([1, nan, 4])"),
        Op::new("average(x|a, axis=None, weights=None, returned=False, *, keepdims=False)", average)
            .yields(Yields::Tensors, &[])
            .summary(
                "The mean with `weights`, which have the shape of `x` or of its axes in `axis`. If `returned`, a tuple of that \
                 and the sum of the weights.",
            )
            .example("average([1, 2, 3], weights=[3, 0, 1])"),
    ]
}

/// `mean(x, axis)`, for other lowerings.
pub(super) fn mean_along(g: &mut Builder, x: Value, axes: Axes) -> Result<Value> {
    let sample = Sample::new(g, x, (axes, false), None, Chosen::EVERYTHING, Nan::Counts)?;
    let mean = sample.mean(g)?;
    sample.reduction.finish(g, &mean, sample.dtype)
}

/// The elements that a moment is taken of.
struct Sample {
    x: Value,
    reduction: Reduction,
    /// The dtype of the mean.
    dtype: DType,
    /// The dtype that was asked for, in which every sum is then taken.
    asked: Option<DType>,
    skips_nan: bool,
}

impl Sample {
    fn new(
        g: &mut Builder,
        x: Value,
        (axes, keepdims): (Axes, bool),
        asked: Option<DType>,
        chosen: Chosen,
        nan: Nan,
    ) -> Result<Self> {
        let skips_nan = x.dtype().kind() >= Kind::Float && nan == Nan::Skipped;
        let dtype = asked.unwrap_or(inexact_type(x.dtype()));
        if skips_nan && dtype.kind() < Kind::Float {
            bail!(UnsupportedDtype, "the dtype must be able to hold NaN, and {dtype} is not");
        }
        // `mean` refuses an axis for a 0-d tensor, although `sum` accepts 0 and -1.
        if let Some(axes) = axes.as_ref().filter(|_| !skips_nan) {
            shapes::axes(axes, x.rank())?;
        }
        let reduction = Reduction::new(&x, axes, keepdims)?.only(g, &x, chosen, nan)?;
        Ok(Self { x, reduction, dtype, asked, skips_nan })
    }

    /// In the working dtype.
    fn mean(&self, g: &mut Builder) -> Result<Value> {
        let (sum, count) = (self.reduction.sum(g, &self.x, self.dtype)?, self.reduction.count(g)?);
        let count = g.cast(&count, self.divisor_type(&sum, 0.0))?;
        quotient(g, &sum, &count)
    }

    /// The dtype in which `sum` is divided by the count. NumPy divides in `float64`. Dividing in `float32`
    /// gives the same result, as long as `float32` holds the corrected count exactly.
    fn divisor_type(&self, sum: &Value, correction: f64) -> DType {
        let is_short = self.reduction.len as f64 + correction.abs() <= f64::from(1 << f32::MANTISSA_DIGITS);
        if sum.dtype() == DType::Float32 && is_short && correction.fract() == 0.0 {
            DType::Float32
        } else {
            DType::Float64
        }
    }

    /// In the working dtype. It takes two passes, since one loses all accuracy to a large mean.
    fn variance(&self, g: &mut Builder, mean: Option<Operand>, correction: f64) -> Result<Value> {
        let Self { x, reduction, .. } = self;
        let mean = match mean {
            Some(mean) => mean.to(g, self.dtype.working())?,
            None => self.mean(g)?,
        };
        let mean = shapes::broadcast_to(g, &mean, x.shape())?;
        let distances = (term(x) - &mean).value(g)?;
        // Mask the distances before squaring them, so that a skipped NaN cannot reach a gradient.
        let distances = or_fill(g, reduction.chosen.as_ref(), &distances, Scalar::Int(0))?;
        let real = g.cast(&distances, distances.dtype().real())?;
        let mut squares = term(&real) * &real;
        if distances.dtype().kind() == Kind::Complex {
            let imag = unary(g, Function::Imag, &distances)?;
            squares = squares + term(&imag) * &imag;
        }
        let squares = squares.value(g)?;
        let sum = reduction.sum(g, &squares, self.asked.map_or(squares.dtype(), DType::working))?;
        let count = reduction.count(g)?;
        let freedom = (term(&g.cast(&count, self.divisor_type(&sum, correction))?) - correction)
            .with(Function::Maximum, 0.0)
            .value(g)?;
        let variance = quotient(g, &sum, &freedom)?;
        if !self.skips_nan {
            return Ok(variance);
        }
        let is_defined = term(0.0).with(Function::Less, &freedom).value(g)?;
        or_fill(g, Some(&is_defined), &variance, Scalar::Float(f64::NAN))
    }
}

/// `sum / count` in the dtype of `sum`.
fn quotient(g: &mut Builder, sum: &Value, count: &Value) -> Result<Value> {
    let quotient = (term(sum) / count).value(g)?;
    g.cast(&quotient, sum.dtype())
}

fn square_root(g: &mut Builder, variance: &Value) -> Result<Value> {
    // A variance is real, whatever dtype was asked for.
    let variance = g.cast(variance, inexact_type(variance.dtype()).real())?;
    unary(g, Function::Sqrt, &variance)
}

fn average(
    g: &mut Builder,
    x: Value,
    axes: Axes,
    weights: Option<Value>,
    returned: bool,
    keepdims: bool,
) -> Result<Object> {
    let listed = axes.as_ref().map(|axes| shapes::axes(axes, x.rank())).transpose()?;
    let mut sample = Sample::new(g, x.clone(), (axes, keepdims), None, Chosen::EVERYTHING, Nan::Counts)?;
    let (mean, total) = match weights {
        None => (sample.mean(g)?, sample.reduction.count(g)?),
        Some(weights) => {
            let weights = align(g, &weights, &x, listed)?;
            sample.dtype = sample.dtype.promote(weights.dtype());
            let working = sample.dtype.working();
            // Weights that are shared by all lines are summed once.
            let of_weights = sample.reduction.like(&weights)?;
            let total = of_weights.sum(g, &weights, working)?;
            let cancels = term(&total).with(Function::Equal, 0.0).value(g)?;
            if finds_any(g, &cancels)? {
                bail!(InvalidArgument, "the weights sum to zero");
            }
            let terms = (term(&g.cast(&x, working)?) * &g.cast(&weights, working)?).value(g)?;
            let mean = (term(&sample.reduction.sum(g, &terms, working)?) / &total).value(g)?;
            let total = g.broadcast(&total, mean.shape())?;
            (mean, total)
        }
    };
    let mut finish = |result: &Value| sample.reduction.finish(g, result, sample.dtype);
    let (mean, total) = (finish(&mean)?, finish(&total)?);
    if returned { Object::tuple(g, [mean, total]) } else { Ok(mean.into()) }
}

/// `weights` with the rank of `x`.
fn align(g: &mut Builder, weights: &Value, x: &Value, axes: Option<Shape>) -> Result<Value> {
    let (given, whole) = (Tuple(weights.shape()), Tuple(x.shape()));
    let axes = match axes {
        _ if weights.shape() == x.shape() => return Ok(weights.clone()),
        None => bail!(UnsupportedDtype, "weights of shape {given} need an axis, since x has shape {whole}"),
        Some(axes) => axes,
    };
    if !axes.iter().map(|&axis| &x.shape()[axis]).eq(weights.shape()) {
        bail!(
            InvalidArgument,
            "weights of shape {given} do not match axes {} of shape {whole}",
            Tuple(&axes)
        );
    }
    let mut order: Shape = (0..axes.len()).collect();
    order.sort_unstable_by_key(|&index| axes[index]);
    let shape: Shape =
        (0..x.rank()).map(|axis| if axes.contains(&axis) { x.shape()[axis] } else { 1 }).collect();
    let weights = g.permute(weights, &order)?;
    g.reshape(&weights, &shape)
}
