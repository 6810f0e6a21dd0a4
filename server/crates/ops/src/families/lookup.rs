//! Ops that look values up in a sorted table.

use std::sync::Arc;

use arrayd_graph::Function::{
    self, Add, And, Divide, Equal, Less, LessEqual, Multiply, NotEqual, Or, Subtract,
};
use arrayd_graph::{Builder, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, Tuple, bail};

use crate::Op;
use crate::checks::{check_real, check_vector, finds_any, first_where};
use crate::elementwise::{binary, by_parts, choose, is_nan, unary};
use crate::lines::{argsorted, search};
use crate::views::neighbours;

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("searchsorted(x1|a, x2|v, side=\"left\", sorter=None)", searchsorted)
            .summary(
                "Where each element of `x2` would go in the sorted 1-d `x1`: before its equals, or with `side=\"right\"` \
                 after them. `sorter` holds the indices that sort `x1`, if it is not in order.",
            )
            .example("searchsorted([10, 20, 30], [5, 20, 35])"),
        Op::new("digitize(x, bins, right=False)", digitize)
            .summary("The bin of each element, among rising or falling edges. With `right`, a bin holds its upper edge.")
            .example("digitize([0.2, 6.4, 3.0], [0, 1, 2.5, 4, 10])"),
        Op::new("interp(x, xp, fp, left=None, right=None, period=None)", interp)
            .summary(
                "Linear interpolation at `x` between the values `fp` at the rising points `xp`. Beyond those it gives \
                 `left` and `right`, by default the end values, unless the points repeat with a `period`.",
            )
            .example("interp([0, 1.5, 2.5], [1, 2, 3], [30, 20, 0])"),
    ]
}

fn searchsorted(
    g: &mut Builder,
    table: Value,
    values: Value,
    side: Arc<str>,
    sorter: Option<Value>,
) -> Result<Value> {
    if !matches!(&*side, "left" | "right") {
        bail!(InvalidArgument, "side must be \"left\" or \"right\", not {side:?}");
    }
    check_vector("x1", &table)?;
    let Some(sorter) = sorter else { return search(g, &table, &values, &*side == "right") };
    let (len, shape) = (table.size(), Tuple(sorter.shape()));
    if !sorter.dtype().is_integer() || sorter.rank() != 1 {
        bail!(
            UnsupportedDtype,
            "sorter must be a list of integers, not {} with shape {shape}",
            sorter.dtype()
        );
    } else if sorter.size() != len {
        bail!(InvalidArgument, "sorter must have the size of x1, {len}, not {}", sorter.size());
    }
    // A negative index becomes a huge one.
    let unsigned = g.cast(&sorter, DType::UInt64)?;
    let inside = binary(g, Less, &unsigned, len)?;
    let outside = unary(g, Function::Invert, &inside)?;
    if let Some(index) = first_where(g, &sorter, &outside)? {
        bail!(InvalidArgument, "sorter holds {index}, which is out of bounds for size {len}");
    }
    let sorter = g.cast(&sorter, DType::Int64)?;
    let table = g.gather(&table, &sorter, 0)?;
    search(g, &table, &values, &*side == "right")
}

fn digitize(g: &mut Builder, x: Value, bins: Value, right: bool) -> Result<Value> {
    check_real("x", x.dtype())?;
    check_real("bins", bins.dtype())?;
    check_vector("bins", &bins)?;
    let edges = g.cast(&bins, DType::Float64)?;
    let (earlier, later) = neighbours(g, &edges)?;
    let (rises, falls) = (binary(g, Less, &earlier, &later)?, binary(g, Less, &later, &earlier)?);
    let differs = binary(g, NotEqual, &earlier, &later)?;
    let falling = matches!(first_where(g, &rises, &differs)?, Some(Scalar::Bool(false)));
    if let Some(edge) = first_where(g, &earlier, if falling { &rises } else { &falls })? {
        bail!(InvalidArgument, "bins must only rise or only fall, but they turn at {edge}");
    }
    if !falling {
        return search(g, &bins, &x, !right);
    }
    let rising = g.flip(&bins, 0)?;
    let (below, len) =
        (search(g, &rising, &x, !right)?, g.scalar(Scalar::Int(bins.size() as i128), DType::Int64)?);
    binary(g, Subtract, &len, &below)
}

fn interp(
    g: &mut Builder,
    x: Value,
    xp: Value,
    fp: Value,
    left: Option<Value>,
    right: Option<Value>,
    period: Option<f64>,
) -> Result<Value> {
    check_vector("xp", &xp)?;
    check_vector("fp", &fp)?;
    if period == Some(0.0) {
        bail!(InvalidArgument, "the period cannot be zero");
    } else if period.is_none() {
        check_real("x", x.dtype().promote(xp.dtype()))?;
    }
    if xp.size() != fp.size() || xp.size() == 0 {
        bail!(
            InvalidArgument,
            "xp and fp must have one size, of at least 1, not {} and {}",
            xp.size(),
            fp.size()
        );
    }
    let dtype = if fp.dtype().kind() == Kind::Complex { DType::Complex128 } else { DType::Float64 };
    let (mut x, mut xp, mut fp) =
        (g.cast(&x, DType::Float64)?, g.cast(&xp, DType::Float64)?, g.cast(&fp, dtype)?);
    if let Some(period) = period {
        x = binary(g, Function::Remainder, &x, period.abs())?;
        (xp, fp) = one_period(g, &xp, &fp, period.abs())?;
    }
    let (len, xp, fp) = (xp.size(), g.materialise_if_room(&xp)?, g.materialise_if_room(&fp)?);
    let (below, above) = (end(g, &xp, 0)?, end(g, &xp, len - 1)?);
    let (below, above) = (binary(g, Less, &x, &below)?, binary(g, Less, &above, &x)?);
    let mut result = if len == 1 {
        end(g, &fp, 0)?
    } else {
        // An infinite `x` would turn the gradients of the table into NaN.
        let outside = binary(g, Or, &below, &above)?;
        let inside = choose(g, &outside, 0.0, &x)?;
        between(g, &inside, &xp, &fp)?
    };
    for (name, beyond, fill, index) in [("left", below, left, 0), ("right", above, right, len - 1)] {
        let fill = match fill.filter(|_| period.is_none()) {
            Some(fill) if fill.rank() > 0 || fill.dtype().kind() > dtype.kind() => {
                let (given, shape) = (fill.dtype(), Tuple(fill.shape()));
                bail!(
                    UnsupportedDtype,
                    "{name} must be one number of {dtype}, not {given} with shape {shape}"
                );
            }
            Some(fill) => fill,
            None => end(g, &fp, index)?,
        };
        result = choose(g, &beyond, &fill, &result)?;
    }
    Ok(result)
}

fn end(g: &mut Builder, x: &Value, index: usize) -> Result<Value> {
    let element = g.slice(x, 0, index..index + 1)?;
    g.reshape(&element, &[])
}

/// The points and their values from 0 to `period`, and one more on each side.
fn one_period(g: &mut Builder, xp: &Value, fp: &Value, period: f64) -> Result<(Value, Value)> {
    let (len, xp) = (xp.size(), binary(g, Function::Remainder, xp, period)?);
    let order = argsorted(g, &xp)?;
    let (xp, fp) = (g.gather(&xp, &order, 0)?, g.gather(fp, &order, 0)?);
    let (last, first) = (g.slice(&xp, 0, len - 1..len)?, g.slice(&xp, 0, 0..1)?);
    let points = [binary(g, Subtract, &last, period)?, xp, binary(g, Add, &first, period)?];
    let values = [g.slice(&fp, 0, len - 1..len)?, fp.clone(), g.slice(&fp, 0, 0..1)?];
    Ok((g.concat(&points, 0)?, g.concat(&values, 0)?))
}

/// The interpolation between two points or more, in NumPy's order of operations.
fn between(g: &mut Builder, x: &Value, xp: &Value, fp: &Value) -> Result<Value> {
    let (flat, (starts, ends)) = (g.flatten(x)?, neighbours(g, xp)?);
    let inner = g.slice(&ends, 0, 0..ends.size() - 1)?;
    let segments = Segments { index: g.search(&inner, &flat, true)?, x: flat, starts, ends };
    let widths = binary(g, Subtract, &segments.ends, &segments.starts)?;
    let result = if fp.dtype().kind() == Kind::Complex {
        let one = g.scalar(Scalar::Int(1), DType::Float64)?;
        let scales = binary(g, Divide, &one, &widths)?;
        by_parts(g, fp, |g, part| segments.follow(g, part, Multiply, &scales))?
    } else {
        segments.follow(g, fp, Divide, &widths)?
    };
    let missing = is_nan(g, &segments.x)?;
    let result = choose(g, &missing, &segments.x, &result)?;
    g.reshape(&result, x.shape())
}

/// The stretches between neighbouring points, and the `index` of the one that holds each `x`.
struct Segments {
    x: Value,
    index: Value,
    starts: Value,
    ends: Value,
}

impl Segments {
    /// Interpolates the real `values` at each `x`. A segment's slope is `scale(rise, run)`: a quotient, or a
    /// product if `runs` holds reciprocals.
    fn follow(&self, g: &mut Builder, values: &Value, scale: Function, runs: &Value) -> Result<Value> {
        let values = g.materialise_if_room(values)?;
        let (firsts, seconds) = neighbours(g, &values)?;
        let rises = binary(g, Subtract, &seconds, &firsts)?;
        let slopes = binary(g, scale, &rises, runs)?;
        let slopes = g.materialise_if_room(&slopes)?;
        let (slope, first) = (g.gather(&slopes, &self.index, 0)?, g.gather(&firsts, &self.index, 0)?);
        let from = |g: &mut Builder, point: &Value, value: &Value| {
            let run = binary(g, Subtract, &self.x, point)?;
            let rise = binary(g, Multiply, &slope, &run)?;
            binary(g, Add, &rise, value)
        };
        let start = g.gather(&self.starts, &self.index, 0)?;
        let mut result = from(g, &start, &first)?;
        if self.may_give_nan(g, &slopes)? {
            // Where the result is NaN, NumPy interpolates from the segment's other end. If that is NaN too
            // and both ends have the same value, it gives that value.
            let (end, second) = (g.gather(&self.ends, &self.index, 0)?, g.gather(&seconds, &self.index, 0)?);
            let (failed, again) = (is_nan(g, &result)?, from(g, &end, &second)?);
            result = choose(g, &failed, &again, &result)?;
            let (failed, flat) = (is_nan(g, &result)?, binary(g, Equal, &first, &second)?);
            let rescued = binary(g, And, &failed, &flat)?;
            result = choose(g, &rescued, &first, &result)?;
        }
        let on_start = binary(g, Equal, &self.x, &start)?;
        let result = choose(g, &on_start, &first, &result)?;
        let (last, value) = (end(g, &self.ends, self.ends.size() - 1)?, end(g, &values, values.size() - 1)?);
        let on_last = binary(g, LessEqual, &last, &self.x)?;
        choose(g, &on_last, &value, &result)
    }

    /// Whether some slope or width is not finite.
    fn may_give_nan(&self, g: &mut Builder, slopes: &Value) -> Result<bool> {
        let widths = binary(g, Subtract, &self.ends, &self.starts)?;
        let sums = binary(g, Add, slopes, &widths)?;
        let zeros = binary(g, Multiply, &sums, 0.0)?;
        let flags = is_nan(g, &zeros)?;
        finds_any(g, &flags)
    }
}
