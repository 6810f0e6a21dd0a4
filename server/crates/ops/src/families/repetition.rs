//! Ops that repeat elements or whole tensors, or go round them.

use arrayd_graph::{Builder, Reducer, Value};
use arrayd_tensor::{DType, Result, Scalar, Tuple, bail};

use crate::Op;
use crate::argument::{Argument, Repeatable};
use crate::literal::to_tensor;
use crate::object::Object;
use crate::reduction::Reduction;
use crate::shapes::{self, axis_or_flattened, replace_axis};
use crate::views::rotated;

/// Up to this total, a sum of counts is exact as a float.
const LONGEST: f64 = (1u64 << 52) as f64;

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("repeat(x|a, repeats, axis=None)", repeat)
            .summary("Each entry along `axis`, or of the flattened tensor, `repeats` times: one count for all, or one for each.")
            .example("repeat([10, 20, 30], [2, 0, 1])"),
        Op::new("tile(x|A, repetitions|reps)", tile)
            .summary("The whole of `x`, repeated this many times along each of the last axes.")
            .example("tile([1, 2], (2, 2))"),
        Op::new("roll(x|a, shift, axis=None)", roll)
            .summary("`x` moved on by `shift` along the axes in `axis`, or as if flattened. What leaves one end enters at the other.")
            .example("roll(arange(5), 2)"),
    ]
}

/// Repeats `x` along `axis`. With `side` 0 the whole axis repeats, so `ab` becomes `abab`. With `side` 1 each
/// entry does, giving `aabb`.
fn stretch(g: &mut Builder, x: &Value, axis: usize, side: usize, times: usize) -> Result<Value> {
    let len = x.shape()[axis];
    let with = |times| replace_axis(x.shape(), axis, &if side == 0 { [times, len] } else { [len, times] });
    if times == 1 {
        return Ok(x.clone());
    }
    let single = g.reshape(x, &with(1))?;
    let repeated = g.broadcast(&single, &with(times))?;
    g.reshape(&repeated, &replace_axis(x.shape(), axis, &[len * times]))
}

fn repeat(g: &mut Builder, x: Value, counts: Object, axis: Option<i128>) -> Result<Value> {
    if matches!(&counts, Object::Tensor(given) if given.dtype().promote(DType::Int64) != DType::Int64) {
        bail!(UnsupportedDtype, "repeats must be integers that int64 can hold, not {counts}");
    }
    let counts = to_tensor(g, &counts, Some(DType::Int64)).map_err(|error| error.about("repeats"))?;
    let x = if x.rank() == 0 { g.flatten(&x)? } else { x };
    let (x, axis) = axis_or_flattened(g, x, axis)?;
    let len = x.shape()[axis];
    match *counts.shape() {
        [] | [1] => {
            let times = g.item(&counts)?;
            let times = shapes::length(i128::from_object(g, &times.into())?)?;
            stretch(g, &x, axis, 1, times)
        }
        [count] if count == len => repeat_each(g, &x, &counts, axis),
        _ => bail!(
            InvalidArgument,
            "repeats must be one count or {len}, not of shape {}",
            Tuple(counts.shape())
        ),
    }
}

/// Repeats each entry by its own count, as a gather. The index to read rises by one wherever the copies of an
/// entry end: the counts `[2, 0, 1]` give the indices `[0, 0, 2]`.
fn repeat_each(g: &mut Builder, x: &Value, counts: &Value, axis: usize) -> Result<Value> {
    let (zero, counts) = (Scalar::Int(0), g.materialise_if_room(counts)?);
    let all = Reduction::new(&counts, None, false)?;
    let (least, most) =
        (all.fold(g, Reducer::Min, &counts, zero)?, all.fold(g, Reducer::Max, &counts, zero)?);
    if let Scalar::Int(negative @ ..0) = g.item(&least)? {
        bail!(InvalidArgument, "repeats cannot be negative, and {negative} is");
    }
    // Only a sum that might overflow takes float64, which a GPU may lack.
    let is_small = g.item(&most)?.parts().0 * counts.size() as f64 <= LONGEST;
    let total = all.sum(g, &counts, if is_small { DType::Int64 } else { DType::Float64 })?;
    let total = g.item(&total)?.parts().0;
    if total > LONGEST {
        bail!(TooLarge, "{total} repeats in all are past the limit of 2**52");
    }
    let total = total as usize;
    let ends = g.scan(Reducer::Sum, &counts, 0)?;
    let (zeros, ones) =
        (g.full(zero, DType::Int64, &[total + 1])?, g.full(Scalar::Int(1), DType::Int64, ends.shape())?);
    let steps = g.scatter_add(&zeros, &ends, &ones, 0)?;
    let steps = g.slice(&steps, 0, 0..total)?;
    let indices = g.scan(Reducer::Sum, &steps, 0)?;
    g.gather(x, &indices, axis)
}

fn tile(g: &mut Builder, x: Value, times: Vec<i128>) -> Result<Value> {
    let times = shapes::shape(&times)?;
    let x = shapes::raise_to_rank(g, &x, times.len())?;
    (0..x.rank())
        .rev()
        .zip(times.into_iter().rev())
        .try_fold(x, |x, (axis, times)| stretch(g, &x, axis, 0, times))
}

fn roll(
    g: &mut Builder,
    mut x: Value,
    shifts: Vec<Repeatable>,
    axes: Option<Vec<Repeatable>>,
) -> Result<Value> {
    let Some(axes) = axes.map(Repeatable::integers) else {
        let flat = g.flatten(&x)?;
        let rolled = roll(g, flat, shifts, Some(vec![Repeatable(0)]))?;
        return g.reshape(&rolled, x.shape());
    };
    let shifts = Repeatable::integers(shifts);
    let axes = axes.iter().map(|&axis| shapes::axis(axis, x.rank())).collect::<Result<Vec<_>>>()?;
    let pairs = match (shifts.len(), axes.len()) {
        (1, count) | (count, 1) => count,
        (count, other) if count == other => count,
        _ => bail!(InvalidArgument, "the shifts {} do not match the axes {}", Tuple(&shifts), Tuple(&axes)),
    };
    let mut totals = vec![0; x.rank()];
    for (&shift, &axis) in shifts.iter().cycle().zip(axes.iter().cycle()).take(pairs) {
        let len = x.shape()[axis].max(1);
        totals[axis] = (totals[axis] + shift.rem_euclid(len as i128) as usize) % len;
    }
    for (axis, total) in totals.into_iter().enumerate().filter(|&(_, total)| total > 0) {
        x = rotated(g, &x, axis, x.shape()[axis] - total)?;
    }
    Ok(x)
}
