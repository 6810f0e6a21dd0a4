//! Medians and quantiles. Their arithmetic is NumPy's, step for step, so that the bits are too.

use std::sync::Arc;

use arrayd_graph::Function::{
    Add, And, Ceil, Divide, Equal, Floor, Invert, Less, LessEqual, Maximum, Minimum, Multiply, Negative,
    Remainder, Rint, ShiftRight, Subtract,
};
use arrayd_graph::{Builder, Reducer, Value};
use arrayd_request::hint_or_choices;
use arrayd_tensor::{DType, Kind, Result, Scalar, Shape, Tuple, bail, error};

use crate::checks::{check_real, first_where};
use crate::elementwise::{binary, choose, inexact_type, is_nan, missing, unary, unsupported};
use crate::formula::term;
use crate::lines::{self, arrange};
use crate::object::Object;
use crate::promotion::{Operand, result_type};
use crate::reduction::Axes;
use crate::{Op, shapes, times};

/// A quantile uses selection in place of a full sort if its lines are longer than this, and at most this many
/// positions are read.
const SELECTED: usize = 256;

pub(super) fn ops() -> Vec<Op> {
    let middle = |skip_nan| {
        move |g: &mut Builder, x: Value, axes: Axes, _: bool, keepdims: bool| {
            let samples = Samples::new(g, &x, axes, keepdims, skip_nan)?;
            median(g, &samples)
        }
    };
    let share = |whole, skip_nan| {
        move |g: &mut Builder, x: Value, q: Object, axes: Axes, _: bool, method: Arc<str>, keepdims: bool| {
            check_real("x", x.dtype())?;
            let (fractions, is_weak) = fractions(g, &q, whole)?;
            let samples = Samples::new(g, &x, axes, keepdims, skip_nan)?;
            quantile(g, &samples, &fractions, is_weak, &method)
        }
    };
    vec![
        Op::new("median(x|a, axis=None, *, overwrite_input=False, keepdims=False)", middle(false))
            .summary("The middle element along the axes in `axis`, or the mean of the two there. NaN if there is one.")
            .example("median([[10, 7, 4], [3, 2, 1]], axis=1)"),
        Op::new("nanmedian(x|a, axis=None, *, overwrite_input=False, keepdims=False)", middle(true))
            .summary("The `median` of the elements that are not NaN.")
            .example("nanmedian([10, nan, 4, 3])"),
        Op::new(
            "quantile(x|a, q, axis=None, *, overwrite_input=False, method=\"linear\", keepdims=False)",
            share(1, false),
        )
        .summary(
            "The value below which a fraction `q` of the elements lie, along the axes in `axis`, by any of NumPy's 13 \
             methods. The axes of `q` come first. NaN if there is one.",
        )
        .example("quantile([1, 2, 3, 4], [0.25, 0.5])"),
        Op::new(
            "nanquantile(x|a, q, axis=None, *, overwrite_input=False, method=\"linear\", keepdims=False)",
            share(1, true),
        )
        .summary("The `quantile` of the elements that are not NaN.")
        .example("nanquantile([1, nan, 3, 4], 0.25)"),
        Op::new(
            "percentile(x|a, q, axis=None, *, overwrite_input=False, method=\"linear\", keepdims=False)",
            share(100, false),
        )
        .summary("The `quantile` at `q / 100`.")
        .example("percentile(arange(11), [2, 98])"),
        Op::new(
            "nanpercentile(x|a, q, axis=None, *, overwrite_input=False, method=\"linear\", keepdims=False)",
            share(100, true),
        )
        .summary("The `percentile` of the elements that are not NaN.")
        .example("nanpercentile([1, nan, 3, 4], 75)"),
    ]
}

/// A tensor as one row for each element of a reduction's result.
struct Samples {
    rows: Value,
    /// How many elements count: a column, or one for all rows.
    count: Value,
    /// The shape of the result.
    shape: Shape,
    skip_nan: bool,
}

impl Samples {
    fn new(g: &mut Builder, x: &Value, axes: Axes, keepdims: bool, skip_nan: bool) -> Result<Self> {
        let axes = shapes::axes_or_all(axes, x.rank())?;
        let (reduced, kept): (Shape, Shape) = (0..x.rank()).partition(|axis| axes.contains(axis));
        let size = |axes: &[usize]| axes.iter().map(|&axis| x.shape()[axis]).fold(1, usize::saturating_mul);
        let length = |axis| if axes.contains(&axis) { keepdims.then_some(1) } else { Some(x.shape()[axis]) };
        let rows = g.permute(x, &[&kept[..], &reduced[..]].concat())?;
        let rows = g.reshape(&rows, &[size(&kept), size(&reduced)])?;
        let count = if skip_nan && x.dtype().kind() >= Kind::Float && x.size() > 0 {
            let numbers = binary(g, Equal, &rows, &rows)?;
            let numbers = g.cast(&numbers, DType::Int64)?;
            g.reduce(Reducer::Sum, &numbers, &[false, true])?
        } else {
            g.full(Scalar::Int(size(&reduced) as i128), DType::Int64, &[1, 1])?
        };
        Ok(Self { rows, count, shape: (0..x.rank()).filter_map(length).collect(), skip_nan })
    }

    /// Picks the elements at two matrices of positions in the sorted rows, and applies `combine` to them.
    /// Positions are clamped to the elements that count. A row that holds a NaN gives NaN, unless NaN is
    /// skipped.
    fn combine(
        &self,
        g: &mut Builder,
        positions: [&Value; 2],
        combine: impl FnOnce(&mut Builder, &Value, &Value) -> Result<Value>,
    ) -> Result<Value> {
        let (rows, len, width) = (self.rows.shape()[0], self.rows.shape()[1], positions[0].shape()[1]);
        let last = binary(g, Subtract, &self.count, 1)?;
        let propagates_nan = !self.skip_nan && self.rows.dtype().kind() >= Kind::Float;
        let all: Vec<_> = positions.into_iter().chain(propagates_nan.then_some(&last)).cloned().collect();
        let all = g.concat(&all, 1)?;
        let all = binary(g, Minimum, &all, &last)?;
        let mut all = binary(g, Maximum, &all, 0)?;
        let mut kth = None;
        if g.reads_data() && len > SELECTED && all.size() <= SELECTED {
            all = g.materialise(&all)?;
            let known = g.evaluate(&all)?;
            kth = lines::kth(g, known.scalars().map(|position| position.parts().0 as usize), len)?;
        }
        let sorted = arrange(g, &self.rows, false, kth)?;
        let picked = if all.shape()[0] == 1 {
            let all = g.flatten(&all)?;
            g.gather(&sorted, &all, 1)?
        } else {
            g.gather_along(&sorted, &all, 1)?
        };
        let picked = g.materialise_if_room(&picked)?;
        let (a, b) = (g.slice(&picked, 1, 0..width)?, g.slice(&picked, 1, width..2 * width)?);
        let mut result = combine(g, &a, &b)?;
        if propagates_nan {
            let greatest = g.slice(&picked, 1, 2 * width..2 * width + 1)?;
            let has_nan = is_nan(g, &greatest)?;
            result = choose(g, &has_nan, &greatest, &result)?;
        }
        g.broadcast(&result, &[rows, width])
    }

    /// What NumPy gives for no elements: their mean.
    fn undefined(&self, g: &mut Builder) -> Result<Value> {
        let dtype = inexact_type(self.rows.dtype());
        let nan =
            if dtype.kind() == Kind::Complex { Scalar::Complex(f64::NAN, f64::NAN) } else { missing(dtype) };
        g.full(nan, dtype, &self.shape)
    }
}

/// `median(x, axis)`, for other lowerings.
pub(super) fn median_along(g: &mut Builder, x: &Value, axes: Axes) -> Result<Value> {
    let samples = Samples::new(g, x, axes, false, false)?;
    median(g, &samples)
}

fn median(g: &mut Builder, samples: &Samples) -> Result<Value> {
    if samples.rows.dtype().kind() == Kind::Datetime {
        return Err(unsupported(samples.rows.dtype()));
    }
    if samples.rows.size() == 0 {
        return samples.undefined(g);
    }
    let (dtype, last) = (inexact_type(samples.rows.dtype()), binary(g, Subtract, &samples.count, 1)?);
    let (low, high) = (binary(g, ShiftRight, &last, 1)?, binary(g, ShiftRight, &samples.count, 1)?);
    let result = samples.combine(g, [&low, &high], |g, a, b| {
        let is_odd = binary(g, Equal, &low, &high)?;
        if dtype.is_time() {
            let mean = times::halfway(g, a, b)?;
            return choose(g, &is_odd, a, &mean);
        }
        let two = g.scalar(Scalar::Int(2), dtype.working())?;
        let (a, b) = (g.cast(a, dtype.working())?, g.cast(b, dtype.working())?);
        // NumPy's sum starts from 0.0, which turns a negative zero positive.
        let (a, b) = (binary(g, Add, &a, 0)?, choose(g, &is_odd, 0, &b)?);
        let (sum, terms) = (binary(g, Add, &a, &b)?, choose(g, &is_odd, 1, &two)?);
        let mean = binary(g, Divide, &sum, &terms)?;
        g.cast(&mean, dtype)
    })?;
    g.reshape(&result, &samples.shape)
}

/// `q / whole`, checked, and whether it was a plain number, which leaves the result's dtype alone.
fn fractions(g: &mut Builder, q: &Object, whole: usize) -> Result<(Value, bool)> {
    let given = Operand::new(g, q)?;
    let (is_weak, given) = (matches!(given, Operand::Weak(_)), given.to(g, result_type([&given]))?);
    check_real("q", given.dtype())?;
    if given.rank() > 2 {
        bail!(InvalidArgument, "q can have at most two axes, not the shape {}", Tuple(given.shape()));
    }
    let mut q = given.clone();
    if whole != 1 {
        q = g.cast(&q, inexact_type(q.dtype()))?;
        q = binary(g, Divide, &q, whole)?;
    }
    let zero = g.scalar(Scalar::Int(0), q.dtype())?;
    let (low, high) = (binary(g, LessEqual, &zero, &q)?, binary(g, LessEqual, &q, 1)?);
    let inside = binary(g, And, &low, &high)?;
    let outside = unary(g, Invert, &inside)?;
    if let Some(q) = first_where(g, &given, &outside)? {
        bail!(InvalidArgument, "q must be from 0 to {whole}, not {q}");
    }
    Ok((q, is_weak))
}

/// Where in a sorted line a quantile lies. Hyndman and Fan (1996) define the first nine.
#[derive(Clone, Copy, PartialEq)]
enum Method {
    InvertedCdf,
    AveragedInvertedCdf,
    ClosestObservation,
    /// With their `alpha` and `beta`.
    Continuous(f64, f64),
    Linear,
    Lower,
    Higher,
    Midpoint,
    Nearest,
}

const METHODS: [(&str, Method); 13] = [
    ("inverted_cdf", Method::InvertedCdf),
    ("averaged_inverted_cdf", Method::AveragedInvertedCdf),
    ("closest_observation", Method::ClosestObservation),
    ("interpolated_inverted_cdf", Method::Continuous(0.0, 1.0)),
    ("hazen", Method::Continuous(0.5, 0.5)),
    ("weibull", Method::Continuous(0.0, 0.0)),
    ("linear", Method::Linear),
    ("median_unbiased", Method::Continuous(1.0 / 3.0, 1.0 / 3.0)),
    ("normal_unbiased", Method::Continuous(0.375, 0.375)),
    ("lower", Method::Lower),
    ("higher", Method::Higher),
    ("midpoint", Method::Midpoint),
    ("nearest", Method::Nearest),
];

impl Method {
    fn named(name: &str) -> Result<Self> {
        METHODS.iter().find(|known| known.0 == name).map(|known| known.1).ok_or_else(|| {
            error!(
                InvalidArgument,
                "unknown method {name:?}{}",
                hint_or_choices(name, METHODS.map(|known| known.0))
            )
        })
    }

    /// Whether it always gives one of the elements.
    fn is_discrete(self) -> bool {
        matches!(
            self,
            Self::InvertedCdf | Self::ClosestObservation | Self::Lower | Self::Higher | Self::Nearest
        )
    }

    /// The position of each `q` among `count` sorted elements, in the float dtype of `q`.
    fn position(self, g: &mut Builder, q: &Value, count: &Value) -> Result<Value> {
        let last = binary(g, Subtract, count, 1)?;
        let (linear, scaled) = (binary(g, Multiply, q, &last)?, binary(g, Multiply, q, count)?);
        let stepped = binary(g, Subtract, &scaled, 1)?;
        match self {
            Self::Linear => Ok(linear),
            Self::Lower => unary(g, Floor, &linear),
            Self::Higher => unary(g, Ceil, &linear),
            Self::Nearest => unary(g, Rint, &linear),
            Self::Midpoint => {
                let (lower, higher) = (unary(g, Floor, &linear)?, unary(g, Ceil, &linear)?);
                let sum = binary(g, Add, &lower, &higher)?;
                binary(g, Multiply, &sum, 0.5)
            }
            Self::AveragedInvertedCdf => Ok(stepped),
            Self::InvertedCdf => unary(g, Ceil, &stepped),
            // A tie goes to the even observation, which has the odd position.
            Self::ClosestObservation => {
                let position = binary(g, Subtract, &stepped, 0.5)?;
                let (lower, parity) = (unary(g, Floor, &position)?, binary(g, Remainder, &position, 2)?);
                let (stays, higher) = (binary(g, Equal, &parity, 1)?, binary(g, Add, &lower, 1)?);
                choose(g, &stays, &lower, &higher)
            }
            Self::Continuous(alpha, beta) => {
                let shift = binary(g, Multiply, q, 1.0 - alpha - beta)?;
                let shift = binary(g, Add, &shift, alpha)?;
                let position = binary(g, Add, &scaled, &shift)?;
                binary(g, Subtract, &position, 1)
            }
        }
    }
}

fn quantile(g: &mut Builder, samples: &Samples, q: &Value, is_weak: bool, method: &str) -> Result<Value> {
    if samples.skip_nan && samples.rows.size() == 0 {
        return samples.undefined(g);
    }
    let (method, dtype) = (Method::named(method)?, samples.rows.dtype());
    if samples.rows.shape()[1] == 0 {
        bail!(OutOfBounds, "the axes hold no elements, and there is no quantile of nothing");
    }
    let fractions = g.reshape(q, &[1, q.size()])?;
    let fractions = g.cast(&fractions, inexact_type(q.dtype()))?;
    let position = method.position(g, &fractions, &samples.count)?;
    let result = if method.is_discrete() || (method == Method::Linear && q.dtype().kind() < Kind::Float) {
        let index = g.cast(&position, DType::Int64)?;
        samples.combine(g, [&index, &index], |_, a, _| Ok(a.clone()))?
    } else if dtype == DType::Bool {
        bail!(UnsupportedDtype, "cannot interpolate between bool values; use a method such as \"lower\"");
    } else {
        let dtype = if is_weak { inexact_type(dtype) } else { dtype.promote(position.dtype()) };
        interpolate(g, samples, &position, method, dtype)?
    };
    let result = g.permute(&result, &[1, 0])?;
    g.reshape(&result, &[q.shape(), &samples.shape].concat())
}

/// The values of `dtype` at fractional positions, each reckoned from its nearer neighbour.
fn interpolate(
    g: &mut Builder,
    samples: &Samples,
    position: &Value,
    method: Method,
    dtype: DType,
) -> Result<Value> {
    let floor = unary(g, Floor, position)?;
    let low = g.cast(&floor, DType::Int64)?;
    let (high, mut weight) = (binary(g, Add, &low, 1)?, binary(g, Subtract, position, &floor)?);
    if method == Method::AveragedInvertedCdf {
        let (on_step, one) = (binary(g, Equal, &weight, 0)?, g.scalar(Scalar::Int(1), weight.dtype())?);
        weight = choose(g, &on_step, 0.5, &one)?;
    }
    let (minus, near_low) = (unary(g, Negative, &weight)?, binary(g, Less, &weight, 0.5)?);
    let rest = binary(g, Add, &minus, 1)?;
    samples.combine(g, [&low, &high], |g, a, b| {
        if dtype.is_time() {
            let gap = term(b) - a;
            let (from_low, from_high) =
                ((term(a) + &gap * &weight).value(g)?, (term(b) - &gap * &rest).value(g)?);
            return choose(g, &near_low, &from_low, &from_high);
        }
        let gap = binary(g, Subtract, b, a)?;
        let (a, b, gap) = (g.cast(a, dtype)?, g.cast(b, dtype)?, g.cast(&gap, dtype)?);
        let (up, down) = (binary(g, Multiply, &gap, &weight)?, binary(g, Multiply, &gap, &rest)?);
        let (from_low, from_high) = (binary(g, Add, &a, &up)?, binary(g, Subtract, &b, &down)?);
        choose(g, &near_low, &from_low, &from_high)
    })
}
