//! Positions along one axis: Python's slices, range checks, and taking.

use arrayd_graph::{Builder, Function, Reducer, Slice, Value};
use arrayd_tensor::{DType, Result, Scalar, bail, error};

use crate::argument::Argument;
use crate::checks::first_where;
use crate::elementwise::{binary, unary};
use crate::object::Object;
use crate::shapes::replace_axis;

/// Whether `x`, made from `given`, is `[]` as an argument or as an input: as good as empty indices.
pub(crate) fn is_untyped(given: &Object, x: &Value) -> bool {
    x.size() == 0 && (given.sequence().is_some() || (x.is_input() && x.dtype() == DType::Float64))
}

/// An index along an axis of `len`, counting a negative one from the end.
pub(crate) fn position(index: i128, len: usize, axis: usize) -> Result<usize> {
    let position = if index < 0 { index + len as i128 } else { index };
    (usize::try_from(position).ok().filter(|&position| position < len))
        .ok_or_else(|| error!(OutOfBounds, "index {index} is out of bounds for axis {axis} with size {len}"))
}

/// Python's `slice(start, stop, step).indices(len)`.
pub fn slice_of([start, stop, step]: [Option<i128>; 3], len: usize) -> Result<Slice> {
    let len = len as i128;
    let step = step.unwrap_or(1).clamp(-len.max(1), len.max(1));
    if step == 0 {
        bail!(InvalidArgument, "the step of a slice cannot be zero");
    }
    let (before, after) = if step > 0 { (0, len) } else { (-1, len - 1) };
    let clamp = |bound: i128| (if bound < 0 { bound + len } else { bound }).clamp(before, after);
    let (first, end) = if step > 0 { (before, after) } else { (after, before) };
    let (start, stop) = (start.map_or(first, clamp), stop.map_or(end, clamp));
    let count = if step == 1 { stop - start } else { (stop - start + step - step.signum()) / step }.max(0);
    Ok(Slice { start: start.max(0) as usize, step: step as isize, len: count as usize })
}

/// Refuses the first of the `int64` `indices` that is outside an axis of `len`.
pub(crate) fn check_indices(g: &mut Builder, indices: &Value, len: usize, axis: usize) -> Result<()> {
    if let Some(few) = g.peek(indices) {
        let check =
            |bytes: &[u8]| position(bytemuck::pod_read_unaligned::<i64>(bytes).into(), len, axis).map(drop);
        return match few.dense_bytes() {
            Some(all) => all.chunks_exact(size_of::<i64>()).try_for_each(check),
            None => few.elements().try_for_each(check),
        };
    }
    let flat = g.flatten(indices)?;
    if !g.reads_data() || as_slice(g, &flat, len).is_some() {
        return Ok(());
    }
    // For a negative index, `~index` is its distance from the end. The other of the two is negative.
    let inverted = unary(g, Function::Invert, &flat)?;
    let reach = binary(g, Function::Maximum, &flat, &inverted)?;
    let furthest = g.reduce(Reducer::Max, &reach, &[true])?;
    if matches!(g.item(&furthest)?, Scalar::Int(furthest) if furthest < len as i128) {
        return Ok(());
    }
    let inside = binary(g, Function::Less, &reach, Scalar::Int(len as i128))?;
    let outside = unary(g, Function::Invert, &inside)?;
    first_where(g, &flat, &outside)?
        .map_or(Ok(()), |index| position(i128::from_object(g, &index.into())?, len, axis).map(drop))
}

/// `x` along `axis` at `int64` `indices` of any shape that are in range. It is a view if they
/// are evenly spaced.
pub(crate) fn take_checked(g: &mut Builder, x: &Value, indices: &Value, axis: usize) -> Result<Value> {
    let (len, shape) = (x.shape()[axis], replace_axis(x.shape(), axis, indices.shape()));
    if shape.contains(&0) {
        return g.full(Scalar::Int(0), x.dtype(), &shape);
    }
    if len == 0 {
        bail!(OutOfBounds, "cannot take from axis {axis}, which has size 0");
    }
    let flat = g.flatten(indices)?;
    let taken = match as_slice(g, &flat, len) {
        Some(slice) => g.slice(x, axis, slice)?,
        None => g.gather(x, &flat, axis)?,
    };
    g.reshape(&taken, &shape)
}

/// The slice that 1-d `indices` are known to amount to, if they are all in range.
fn as_slice(g: &Builder, indices: &Value, len: usize) -> Option<Slice> {
    let (first, step) = g.progression(indices)?;
    let last = i128::from(first) + i128::from(step) * (indices.size() as i128 - 1);
    let start = position(first.into(), len, 0).ok()?;
    ((first < 0) == (last < 0) && position(last, len, 0).is_ok()).then_some(Slice {
        start,
        step: step as isize,
        len: indices.size(),
    })
}
