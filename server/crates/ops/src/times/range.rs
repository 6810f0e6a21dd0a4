//! `arange` of dates and durations.

use arrayd_graph::{Builder, Value};
use arrayd_tensor::{DType, Kind, NAT, Result, Scalar, TimeUnit, bail};

use super::{is_same_kind, with_inferred_unit};
use crate::argument::Device;
use crate::literal::to_tensor;
use crate::object::Object;
use crate::shapes;

pub(super) fn arange(
    g: &mut Builder,
    start: Option<Object>,
    stop: Option<Object>,
    step: Option<Object>,
    dtype: Option<DType>,
    _: Device,
) -> Result<Value> {
    let is_date = |bound: &Object| bound.time().is_some_and(|own| own.kind() == Kind::Datetime);
    let family = match dtype {
        Some(dtype) if dtype.is_time() => dtype,
        Some(dtype) => bail!(UnsupportedDtype, "a range of times cannot be of {dtype}"),
        None if start.iter().chain(&stop).any(is_date) => DType::Datetime(TimeUnit::Generic),
        None => DType::Timedelta(TimeUnit::Generic),
    };
    let (start, stop) = match (start, stop) {
        (Some(start), Some(stop)) => (start, stop),
        (Some(stop), None) | (None, Some(stop)) if family.kind() == Kind::Timedelta => (Object::int(0), stop),
        _ => bail!(InvalidArgument, "a range of dates needs a start and a stop"),
    };
    let step = step.unwrap_or(Object::int(1));
    // After a date, a duration or an integer says how far the range goes.
    let is_length = family.kind() == Kind::Datetime && !is_date(&stop) && !matches!(stop, Object::Str(_));
    let duration = DType::Timedelta(TimeUnit::Generic);
    let parts = [(&start, family), (&stop, if is_length { duration } else { family }), (&step, duration)];

    if family == DType::Datetime(TimeUnit::Generic) && matches!(start, Object::Number(_)) {
        bail!(InvalidArgument, "{start} needs a unit to be a date, as in dtype=\"datetime64[s]\"");
    }
    let mut dtype = family;
    if family.unit() == Some(TimeUnit::Generic) {
        for (part, kind) in parts {
            dtype = dtype.try_promote(with_inferred_unit(g, part, kind)?)?;
        }
    }
    let unit = dtype.unit().unwrap_or(TimeUnit::Generic);
    let [start, stop, step] = parts.map(|(part, kind)| count(g, part, kind.with_unit(unit)));
    let (start, stop, step) = (start?, stop?, step?);
    if step == 0 {
        bail!(InvalidArgument, "the step cannot be zero");
    }
    let distance = if is_length { stop } else { stop - start };
    if i64::try_from(start + distance).is_err() {
        bail!(InvalidArgument, "the end of the range is out of bounds for {dtype}");
    }
    let len = shapes::length(((distance + step - step.signum()) / step).max(0))?;
    let counts = g.iota(start as i64, step as i64, len)?;
    g.reinterpret(&counts, dtype)
}

/// A bound or a step as a count of `dtype`.
fn count(g: &mut Builder, part: &Object, dtype: DType) -> Result<i128> {
    if matches!(part, Object::Tensor(x) if !x.dtype().is_integer() && !is_same_kind(x.dtype(), dtype)) {
        bail!(UnsupportedDtype, "cannot take {part} as {dtype}");
    }
    let x = to_tensor(g, part, Some(dtype))?;
    if x.rank() > 0 {
        bail!(InvalidArgument, "expected a single time, not {part}");
    }
    match g.item(&x)? {
        Scalar::Int(count) if count != NAT.into() => Ok(count),
        _ => bail!(InvalidArgument, "the bounds and the step cannot be NaT"),
    }
}
