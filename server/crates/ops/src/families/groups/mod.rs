//! Grouped reductions, as flox computes them.

mod medians;

use std::sync::Arc;

use arrayd_graph::Function::{Complex, Divide, Equal, LessEqual, Maximum, Sqrt, Subtract, Xor};
use arrayd_graph::{Accumulator, Builder, Groups, Reducer, Value};
use arrayd_request::hint_or_choices;
use arrayd_tensor::{DType, Kind, Result, Scalar, bail};

use super::moving::parts_with_nan;
use crate::argument::Argument;
use crate::checks::check_vector;
use crate::elementwise::{binary, choose, inexact_type, is_nan, parts, real_type, unary};
use crate::literal::to_tensor;
use crate::object::Object;
use crate::reduction::{Total, overall};
use crate::selection::is_untyped;
use crate::shapes::replace_axis;
use crate::{Op, shapes};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Func {
    Total(Total),
    Mean,
    Variance,
    Deviation,
    Median,
    /// The element that the accumulator picks.
    Pick(Accumulator),
    /// The position of that element.
    Position(Accumulator),
    /// Whether any element, or else every one, is not zero.
    Truth(Accumulator),
    Count,
}

/// Each reduction's name, and that of its form which leaves out NaN.
const FUNCS: [(&str, Option<&str>, Func); 15] = [
    ("sum", Some("nansum"), Func::Total(Total::Sum)),
    ("prod", Some("nanprod"), Func::Total(Total::Product)),
    ("mean", Some("nanmean"), Func::Mean),
    ("var", Some("nanvar"), Func::Variance),
    ("std", Some("nanstd"), Func::Deviation),
    ("median", Some("nanmedian"), Func::Median),
    ("min", Some("nanmin"), Func::Pick(Accumulator::Least)),
    ("max", Some("nanmax"), Func::Pick(Accumulator::Greatest)),
    ("first", Some("nanfirst"), Func::Pick(Accumulator::First)),
    ("last", Some("nanlast"), Func::Pick(Accumulator::Last)),
    ("argmin", Some("nanargmin"), Func::Position(Accumulator::Least)),
    ("argmax", Some("nanargmax"), Func::Position(Accumulator::Greatest)),
    ("any", None, Func::Truth(Accumulator::Greatest)),
    ("all", None, Func::Truth(Accumulator::Least)),
    ("count", None, Func::Count),
];

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("group_reduce(x, labels, func, axis=0, size=None, *, ddof=0)", group_reduce)
            .summary(
                "The positions along `axis` reduced by their integer `labels`, as in flox: group `i` takes the place `i` \
                 among `size`, by default the greatest label and one. Other labels are left out. `func` is `\"sum\"`, \
                 `\"prod\"`, `\"mean\"`, `\"var\"`, `\"std\"`, `\"median\"`, `\"min\"`, `\"max\"`, `\"first\"`, `\"last\"`, \
                 `\"argmin\"` or `\"argmax\"`, one of those after `nan`, or `\"any\"`, `\"all\"` or `\"count\"`. An empty \
                 group gives NaN or the least integer, but 1 for `\"prod\"`, and 0 for a count, a position, `\"any\"` and `\"all\"`.",
            )
            .example("group_reduce([1, 2, 3, 4, 5], [0, 1, 0, -1, 1], \"mean\")"),
    ]
}

fn group_reduce(
    g: &mut Builder,
    x: Value,
    labels: Object,
    name: Arc<str>,
    axis: i128,
    size: Option<i128>,
    ddof: f64,
) -> Result<Value> {
    let is_named =
        |(plain, skipping, _): &&(&str, Option<&str>, Func)| **plain == *name || *skipping == Some(&name);
    let Some(&(plain, _, func)) = FUNCS.iter().find(is_named) else {
        let names: Vec<_> =
            FUNCS.iter().flat_map(|&(plain, skipping, _)| [Some(plain), skipping]).flatten().collect();
        bail!(InvalidArgument, "unknown func {name:?}{}", hint_or_choices(&name, names));
    };
    if ddof != 0.0 && !matches!(func, Func::Variance | Func::Deviation) {
        bail!(InvalidArgument, "the func {name:?} takes no ddof");
    }
    let axis = shapes::axis(axis, x.rank())?;
    let groups = groups(g, &labels, x.shape()[axis], size)?;
    let by = By { groups, axis, skips_nan: *plain != *name };
    match func {
        Func::Total(total) => by.total(g, total, &x),
        Func::Mean => by.mean(g, &x),
        Func::Variance => {
            by.variance(g, &x, ddof).and_then(|variance| g.cast(&variance, inexact_type(x.dtype())))
        }
        Func::Deviation => {
            let variance = by.variance(g, &x, ddof)?;
            unary(g, Sqrt, &variance).and_then(|root| g.cast(&root, inexact_type(x.dtype())))
        }
        Func::Median => medians::median(g, &by, &x),
        Func::Pick(accumulator) => by.pick(g, accumulator, &x),
        Func::Position(accumulator) => by.position(g, accumulator, &x),
        Func::Truth(accumulator) => {
            let flags = g.cast(&x, DType::Bool)?;
            let [picked, _] = by.accumulate(g, accumulator, &flags)?;
            g.cast(&picked, DType::Bool)
        }
        Func::Count => by.count(g, &x),
    }
}

/// The groups of an axis of `len`.
fn groups(g: &mut Builder, given: &Object, len: usize, size: Option<i128>) -> Result<Groups> {
    let labels = to_tensor(g, given, None)?;
    check_vector("labels", &labels)?;
    if labels.dtype().kind() >= Kind::Float && !is_untyped(given, &labels) {
        bail!(UnsupportedDtype, "labels must be of integers, not {}", labels.dtype());
    }
    if labels.size() != len {
        bail!(
            InvalidArgument,
            "expected a label for each of the {len} positions along the axis, not {}",
            labels.size()
        );
    }
    let mut groups = g.cast(&labels, DType::Int64).and_then(|labels| g.groups(&labels, 0))?;
    groups.count = match size {
        Some(size) => shapes::length(size).map_err(|error| error.about("size"))?,
        None if len == 0 => 0,
        None => {
            let labels = if labels.dtype() == DType::UInt64 { &labels } else { &groups.labels };
            let greatest = overall(g, Reducer::Max, labels)?;
            shapes::length((i128::from_object(g, &greatest.into())? + 1).max(0))?
        }
    };
    Ok(groups)
}

/// A reduction by some groups.
struct By {
    groups: Groups,
    axis: usize,
    skips_nan: bool,
}

impl By {
    /// The first two words of `accumulator`, for `x` in the nearest dtype that has a kernel.
    fn accumulate(&self, g: &mut Builder, accumulator: Accumulator, x: &Value) -> Result<[Value; 2]> {
        let dtype = match x.dtype().kind() {
            Kind::Complex => DType::Complex128,
            Kind::Float => x.dtype().working(),
            _ => DType::Int64,
        };
        let x = g.cast(x, dtype)?;
        g.accumulate(accumulator, self.skips_nan, &x, &self.groups, self.axis)
    }

    /// The same for each part of `x` if it is complex, with the first words joined again.
    fn by_parts(&self, g: &mut Builder, accumulator: Accumulator, x: &Value) -> Result<[Value; 2]> {
        if x.dtype().kind() != Kind::Complex {
            return self.accumulate(g, accumulator, x);
        }
        let [re, im] = if self.skips_nan { parts_with_nan(g, x)? } else { parts(g, x)? };
        let ([re, count], [im, _]) =
            (self.accumulate(g, accumulator, &re)?, self.accumulate(g, accumulator, &im)?);
        Ok([g.map(Complex, &[&re, &im])?, count])
    }

    /// The number of rows in each group, with the `rank` of the result.
    fn sizes(&self, g: &mut Builder, rank: usize) -> Result<Value> {
        let ones = g.full(Scalar::Int(1), DType::Int64, self.groups.labels.shape())?;
        let [sizes, _] = g.accumulate(Accumulator::Sum, false, &ones, &self.groups, 0)?;
        g.reshape(&sizes, &replace_axis(&vec![1; rank], self.axis, &[self.groups.count]))
    }

    fn count(&self, g: &mut Builder, x: &Value) -> Result<Value> {
        if x.dtype().kind() < Kind::Float {
            let sizes = self.sizes(g, x.rank())?;
            return g.broadcast(&sizes, &replace_axis(x.shape(), self.axis, &[self.groups.count]));
        }
        let skipping = Self { groups: self.groups.clone(), skips_nan: true, ..*self };
        let [_, count] = skipping.by_parts(g, Accumulator::Sum, x)?;
        g.cast(&count, DType::Int64)
    }

    fn total(&self, g: &mut Builder, total: Total, x: &Value) -> Result<Value> {
        let [result, count] = match total {
            Total::Sum => self.by_parts(g, Accumulator::Sum, x)?,
            Total::Product => self.accumulate(g, Accumulator::Product, x)?,
        };
        let mut result = g.cast(&result, Total::dtype(x))?;
        if total == Total::Product {
            let has_none = binary(g, Equal, &count, 0)?;
            result = choose(g, &has_none, 1, &result)?;
            if !self.skips_nan {
                return Ok(result);
            }
        }
        // A group of nothing but NaN is not empty.
        let count =
            if self.skips_nan && x.dtype().kind() >= Kind::Float { self.sizes(g, x.rank())? } else { count };
        fill_empty(g, &result, &count)
    }

    fn mean(&self, g: &mut Builder, x: &Value) -> Result<Value> {
        let x = g.cast(x, inexact_type(x.dtype()))?;
        let [sum, count] = self.by_parts(g, Accumulator::Sum, &x)?;
        let mean = crate::elementwise::by_parts(g, &sum, |g, sum| binary(g, Divide, sum, &count))?;
        let mean = g.cast(&mean, x.dtype())?;
        if x.dtype().kind() == Kind::Complex { fill_empty(g, &mean, &count) } else { Ok(mean) }
    }

    /// In `float64`.
    fn variance(&self, g: &mut Builder, x: &Value, ddof: f64) -> Result<Value> {
        let x = g.cast(x, inexact_type(real_type(x.dtype())?))?;
        let [squares, count] = self.accumulate(g, Accumulator::Moments, &x)?;
        let freedom = binary(g, Subtract, &count, ddof)?;
        let variance = binary(g, Divide, &squares, &freedom)?;
        let is_undefined = binary(g, LessEqual, &count, ddof.max(0.0))?;
        choose(g, &is_undefined, f64::NAN, &variance)
    }

    fn pick(&self, g: &mut Builder, accumulator: Accumulator, x: &Value) -> Result<Value> {
        let [picked, position] = if matches!(accumulator, Accumulator::First | Accumulator::Last) {
            self.by_parts(g, accumulator, x)?
        } else {
            self.extreme(g, accumulator, x)?
        };
        let picked = g.cast(&picked, x.dtype())?;
        fill_empty(g, &picked, &position)
    }

    /// The least or the greatest element, and its position counted from 1.
    fn extreme(&self, g: &mut Builder, accumulator: Accumulator, x: &Value) -> Result<[Value; 2]> {
        if real_type(x.dtype())? != DType::UInt64 {
            return self.accumulate(g, accumulator, x);
        }
        // With their highest bits flipped, they have the same order as `int64`.
        let flip = |g: &mut Builder, x: &Value| {
            let x = g.cast(x, DType::Int64)?;
            binary(g, Xor, &x, Scalar::Int(i64::MIN.into()))
        };
        let [picked, position] = flip(g, x).and_then(|x| self.accumulate(g, accumulator, &x))?;
        Ok([flip(g, &picked)?, position])
    }

    /// The position along the whole axis. As in flox, it is 0 for a group that has no extreme or whose extreme is NaN.
    fn position(&self, g: &mut Builder, accumulator: Accumulator, x: &Value) -> Result<Value> {
        let [picked, position] = self.extreme(g, accumulator, x)?;
        let position = g.cast(&position, DType::Int64)?;
        let position = binary(g, Subtract, &position, 1)?;
        let (position, is_missing) = (binary(g, Maximum, &position, 0)?, is_nan(g, &picked)?);
        choose(g, &is_missing, 0, &position)
    }
}

/// `result`, with what flox gives an empty group wherever `count` is zero.
fn fill_empty(g: &mut Builder, result: &Value, count: &Value) -> Result<Value> {
    let fill = match result.dtype().integer_range() {
        _ if result.dtype() == DType::Bool => Scalar::Bool(true),
        Some((least, _)) => Scalar::Int(least),
        None => Scalar::Float(f64::NAN),
    };
    let is_empty = binary(g, Equal, count, 0)?;
    choose(g, &is_empty, fill, result)
}
