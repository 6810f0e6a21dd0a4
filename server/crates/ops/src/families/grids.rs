//! Evenly spaced samples, and grids of coordinates.

use std::sync::Arc;

use arrayd_graph::{Builder, Function, Value};
use arrayd_tensor::{DType, MAX_RANK, Result, Scalar, bail};

use crate::argument::Device;
use crate::checks::finds_any;
use crate::elementwise::unary;
use crate::formula::term;
use crate::object::Object;
use crate::promotion::{Operand, result_type};
use crate::shapes::{self, broadcast_together, replace_axis};
use crate::views::move_axis;
use crate::{Op, Yields};

pub(super) fn ops() -> Vec<Op> {
    let linspace = |g: &mut Builder,
                    start: Operand,
                    stop: Operand,
                    count: i128,
                    endpoint: bool,
                    with_step: bool,
                    dtype: Option<DType>,
                    axis: i128,
                    _: Device| {
        let (samples, step) = spaced(g, [start, stop], shapes::length(count)?, endpoint, dtype)?;
        let samples = move_axis(g, &samples, 0, shapes::axis(axis, samples.rank())?)?;
        if with_step { Object::tuple(g, [samples.into(), step]) } else { Ok(samples.into()) }
    };
    vec![
        Op::new("linspace(start, stop, num=50, endpoint=True, retstep=False, dtype=None, axis=0, *, device=None)", linspace)
            .yields(Yields::Tensors, &[])
            .summary(
                "`num` evenly spaced values from `start` to `stop`, along a new `axis` if those are tensors. With `retstep`, \
                 a tuple of them and their spacing.",
            )
            .example("linspace(0, 1, 5)"),
        Op::new("meshgrid(*arrays, indexing=\"xy\", sparse=False, copy=True)", meshgrid)
            .yields(Yields::Tensors, &[])
            .summary(
                "A tuple of views, each with one vector along its own axis and repeated along the others, unless `sparse`. \
                 `\"xy\"` exchanges the first two axes, and `\"ij\"` does not.",
            )
            .example("meshgrid([1, 2, 3], [10, 20])"),
    ]
}

/// `count` samples between two `ends` along a new first axis, and their spacing. Each step rounds
/// as NumPy's does.
pub(super) fn spaced(
    g: &mut Builder,
    [start, stop]: [Operand; 2],
    count: usize,
    endpoint: bool,
    dtype: Option<DType>,
) -> Result<(Value, Object)> {
    let inexact = result_type([&start, &stop, &Operand::Weak(Scalar::Float(0.0))]);
    let (start, stop) = (start.to(g, inexact)?, stop.to(g, inexact)?);
    let distance = (term(&stop) - &start).value(g)?;
    let counts = g.iota(0, 1, count - usize::from(endpoint && count > 1))?;
    let gaps = if endpoint { count.saturating_sub(1) } else { count };
    let counts = g.reshape(&counts, &[&[counts.size()], &vec![1; distance.rank()][..]].concat())?;
    let counts = term(&g.cast(&counts, inexact)?);
    let (offsets, step) = if gaps == 0 {
        (counts * &distance, Scalar::Float(f64::NAN).into())
    } else {
        let step = (term(&distance) / gaps).value(g)?;
        let underflows = term(&step).with(Function::Equal, 0.0).value(g)?;
        (if finds_any(g, &underflows)? { counts / gaps * &distance } else { counts * &step }, step.into())
    };
    let offsets = (offsets + &start).value(g)?;
    let last = g.broadcast(&stop, &replace_axis(offsets.shape(), 0, &[count - offsets.shape()[0]]))?;
    let mut samples = g.concat(&[offsets, last], 0)?;
    let dtype = dtype.unwrap_or(inexact);
    if dtype.is_integer() {
        if inexact != inexact.real() {
            bail!(UnsupportedDtype, "cannot round {inexact} down to {dtype}");
        }
        samples = g.cast(&samples, inexact.working())?;
        samples = unary(g, Function::Floor, &samples)?;
    }
    Ok((g.cast(&samples, dtype)?, step))
}

fn meshgrid(
    g: &mut Builder,
    vectors: Vec<Value>,
    indexing: Arc<str>,
    sparse: bool,
    _: bool,
) -> Result<Object> {
    let exchanges = match &*indexing {
        "xy" => vectors.len() > 1,
        "ij" => false,
        _ => bail!(InvalidArgument, "indexing must be \"xy\" or \"ij\", not {indexing:?}"),
    };
    if vectors.len() > MAX_RANK {
        bail!(InvalidArgument, "a grid can have at most {MAX_RANK} axes, not {}", vectors.len());
    }
    let along = |(index, vector): (usize, &Value)| {
        let axis = if exchanges && index < 2 { 1 - index } else { index };
        g.reshape(vector, &replace_axis(&vec![1; vectors.len()], axis, &[vector.size()]))
    };
    let grids = vectors.iter().enumerate().map(along).collect::<Result<Vec<_>>>()?;
    let grids = if sparse { grids } else { broadcast_together(g, &grids)?.into_vec() };
    Object::tuple(g, grids)
}
