//! The least and the greatest elements, and where they are.

use std::ops::Range;

use arrayd_graph::{Builder, Function, Reducer, Value};
use arrayd_tensor::{DType, Kind, NAT, Result, Scalar, bail};

use crate::Op;
use crate::checks::finds_any;
use crate::elementwise::{binary, is_nan, missing, unary};
use crate::formula::term;
use crate::reduction::{Axes, Chosen, Nan, Reduction, counting_type, or_fill};
use crate::shapes::{axis_or_flattened, replace_axis};

/// A long vector is searched by the extremes of blocks of this length, and then in one block.
const BLOCK: usize = 4096;

pub(super) fn ops() -> Vec<Op> {
    use Nan::{Counts, Skipped};
    use Reducer::{Max, Min};
    vec![
        Op::new("min|amin(x|a, axis=None, *, keepdims=False, initial=None, where=True)", extreme(Min, Counts))
            .summary("The least element along the axes in `axis`, or NaN if there is one. `where` needs an `initial`.")
            .example("np.min([[4, 2], [3, 5]], axis=1)"),
        Op::new("max|amax(x|a, axis=None, *, keepdims=False, initial=None, where=True)", extreme(Max, Counts))
            .summary("The greatest element along the axes in `axis`, or NaN if there is one. `where` needs an `initial`.")
            .example("np.max([[4, 2], [3, 5]])"),
        Op::new("nanmin(x|a, axis=None, *, keepdims=False, initial=None, where=True)", extreme(Min, Skipped))
            .summary("As `min`, leaving out NaN unless there is nothing else.")
            .example("nanmin([4, nan, 3])"),
        Op::new("nanmax(x|a, axis=None, *, keepdims=False, initial=None, where=True)", extreme(Max, Skipped))
            .summary("As `max`, leaving out NaN unless there is nothing else.")
            .example("nanmax([4, nan, 3])"),
        Op::new("ptp(x|a, axis=None, *, keepdims=False)", range)
            .summary("The greatest element less the least, along the axes in `axis`.")
            .example("ptp([[4, 9], [3, 5]], axis=1)"),
        Op::new("argmin(x|a, axis=None, *, keepdims=False)", position(Min, Counts))
            .summary("The index of the first least element along `axis` or in the flattened tensor, or of the first NaN.")
            .example("argmin([4, 2, 2, 5])"),
        Op::new("argmax(x|a, axis=None, *, keepdims=False)", position(Max, Counts))
            .summary("The index of the first greatest element along `axis` or in the flattened tensor, or of the first NaN.")
            .example("argmax([[4, 2], [3, 5]], axis=1)"),
        Op::new("nanargmin(x|a, axis=None, *, keepdims=False)", position(Min, Skipped))
            .summary("As `argmin`, leaving out NaN. A line of nothing else is refused.")
            .example("nanargmin([nan, 4, 3])"),
        Op::new("nanargmax(x|a, axis=None, *, keepdims=False)", position(Max, Skipped))
            .summary("As `argmax`, leaving out NaN. A line of nothing else is refused.")
            .example("nanargmax([nan, 4, 3])"),
    ]
}

/// The identity of a minimum or a maximum in `dtype`: the value that every other beats or equals.
fn identity(reducer: Reducer, dtype: DType) -> Scalar {
    let is_min = reducer == Reducer::Min;
    let infinity = if is_min { f64::INFINITY } else { f64::NEG_INFINITY };
    match (dtype.kind(), dtype.integer_range()) {
        (_, Some((least, greatest))) => Scalar::Int(if is_min { greatest } else { least }),
        (Kind::Timedelta | Kind::Datetime, _) => Scalar::Int(if is_min { i64::MAX } else { NAT + 1 }.into()),
        (Kind::Bool, _) => Scalar::Bool(is_min),
        (Kind::Complex, _) => Scalar::Complex(infinity, infinity),
        _ => Scalar::Float(infinity),
    }
}

fn extreme(
    reducer: Reducer,
    nan: Nan,
) -> impl Fn(&mut Builder, Value, Axes, bool, Option<Scalar>, Chosen) -> Result<Value> {
    move |g, x, axes, keepdims, initial, chosen| {
        let reduction = Reduction::new(&x, axes, keepdims)?;
        if initial.is_none() {
            if !chosen.is_everything() {
                bail!(InvalidArgument, "where needs an initial, since there is no extreme of nothing");
            }
            reduction.require_elements()?;
        }
        let reduction = reduction.only(g, &x, chosen, nan)?;
        let best = reduction.fold(g, reducer, &x, identity(reducer, x.dtype()))?;
        let skips = nan == Nan::Skipped && x.dtype().kind() >= Kind::Float;
        let is_nan = |number: &Scalar| number.parts().0.is_nan() || number.parts().1.is_nan();
        let best = match (initial.filter(|initial| !(skips && is_nan(initial))), &reduction.chosen) {
            (Some(initial), _) => {
                let initial = g.scalar(initial, x.dtype())?;
                term(&best)
                    .with(
                        if reducer == Reducer::Min { Function::Minimum } else { Function::Maximum },
                        &initial,
                    )
                    .value(g)?
            }
            (None, Some(chosen)) => {
                let found = reduction.fold(g, Reducer::Max, chosen, Scalar::Bool(false))?;
                or_fill(g, Some(&found), &best, missing(x.dtype()))?
            }
            (None, None) => best,
        };
        reduction.finish(g, &best, x.dtype())
    }
}

/// `min(x, axis)` or `max(x, axis)`, for other lowerings.
pub(super) fn along(g: &mut Builder, reducer: Reducer, x: Value, axes: Axes) -> Result<Value> {
    extreme(reducer, Nan::Counts)(g, x, axes, false, None, Chosen::EVERYTHING)
}

fn range(g: &mut Builder, x: Value, axes: Axes, keepdims: bool) -> Result<Value> {
    let reduction = Reduction::new(&x, axes, keepdims)?;
    reduction.require_elements()?;
    let mut end = |reducer| reduction.fold(g, reducer, &x, identity(reducer, x.dtype()));
    let range = (term(&end(Reducer::Max)?) - &end(Reducer::Min)?).value(g)?;
    reduction.finish(g, &range, x.dtype().unit().map_or(x.dtype(), DType::Timedelta))
}

fn position(reducer: Reducer, nan: Nan) -> impl Fn(&mut Builder, Value, Option<i128>, bool) -> Result<Value> {
    move |g, x, axis, keepdims| {
        let reduction = Reduction::new(&x, axis.map(|axis| vec![axis]), keepdims)?;
        reduction.require_elements()?;
        // NumPy's `nanargmin` and `nanargmax` do not leave NaT out.
        let nan = if x.dtype().is_time() { Nan::Counts } else { nan };
        if let Some(valid) = nan.valid(g, &x)? {
            let found = reduction.fold(g, Reducer::Max, &valid, Scalar::Bool(false))?;
            let missing = unary(g, Function::Invert, &found)?;
            if finds_any(g, &missing)? {
                bail!(InvalidArgument, "a line holds nothing but NaN, so it has no extreme");
            }
        }
        let x = g.cast(&x, x.dtype().working())?;
        let x = nan.replace(g, &x, identity(reducer, DType::Float64))?;
        let axis = axis.filter(|_| x.size() != reduction.len);
        if axis.is_none() && x.is_tiled() {
            let index = first(g, reducer, &x, 0..x.rank())?;
            return reduction.finish(g, &index, DType::Int64);
        }
        let (x, axis) = axis_or_flattened(g, x, axis)?;
        let index = match x.shape() {
            _ if x.size() == 0 => g.slice(&x, axis, 0..1)?,
            &[len] if len > 4 * BLOCK => first_by_blocks(g, reducer, &x)?,
            _ => first(g, reducer, &x, axis..axis + 1)?,
        };
        reduction.finish(g, &index, DType::Int64)
    }
}

/// The first index that holds the extreme, with `axes` flattened into one. If there is a NaN, the extreme is
/// NaN and equals nothing, so the first NaN counts.
fn first(g: &mut Builder, reducer: Reducer, x: &Value, axes: Range<usize>) -> Result<Value> {
    let len: usize = x.shape()[axes.clone()].iter().product();
    let along: Vec<_> = (0..x.rank()).map(|axis| axes.contains(&axis)).collect();
    let best = g.reduce(reducer, x, &along)?;
    let best = g.broadcast(&best, x.shape())?;
    let mut hits = binary(g, Function::Equal, x, &best)?;
    if x.dtype().kind() >= Kind::Float {
        let nans = is_nan(g, x)?;
        hits = binary(g, Function::Or, &hits, &nans)?;
    }
    let offsets = |g: &mut Builder, axis: usize| {
        let (count, step) = (x.shape()[axis], x.shape()[axis + 1..axes.end].iter().product::<usize>());
        let offsets = g.iota(0, step as i64, count)?;
        let offsets = g.cast(&offsets, counting_type(len - 1))?;
        let offsets = g.reshape(&offsets, &replace_axis(&vec![1; x.rank()], axis, &[count]))?;
        g.broadcast(&offsets, x.shape())
    };
    let mut indices = offsets(g, axes.start)?;
    for axis in axes.start + 1..axes.end {
        let more = offsets(g, axis)?;
        indices = binary(g, Function::Add, &indices, &more)?;
    }
    let candidates = or_fill(g, Some(&hits), &indices, Scalar::Int(len as i128 - 1))?;
    let index = g.reduce(Reducer::Min, &candidates, &along)?;
    g.cast(&index, DType::Int64)
}

/// As [`first`] for a vector, which it reads once rather than twice.
fn first_by_blocks(g: &mut Builder, reducer: Reducer, x: &Value) -> Result<Value> {
    let (len, whole) = (x.size(), (x.size() - 1) / BLOCK);
    let (blocks, rest) = (g.slice(x, 0, 0..whole * BLOCK)?, g.slice(x, 0, whole * BLOCK..len)?);
    let blocks = g.reshape(&blocks, &[whole, BLOCK])?;
    let bests = g.reduce(reducer, &blocks, &[false, true])?;
    let bests = [g.flatten(&bests)?, g.reduce(reducer, &rest, &[true])?];
    let bests = g.concat(&bests, 0)?;
    let start = term(&first(g, reducer, &bests, 0..1)?) * BLOCK;
    let places = (start.clone() + &g.iota(0, 1, BLOCK)?).with(Function::Minimum, len - 1).value(g)?;
    let block = g.gather(x, &places, 0)?;
    (start + &first(g, reducer, &block, 0..1)?).value(g)
}
