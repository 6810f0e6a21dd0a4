//! Ops that rearrange elements. All but `concat` are views, where the layout allows.

use std::sync::Arc;

use arrayd_graph::{Builder, Value};
use arrayd_tensor::{DType, Result, Shape, TimeUnit, Tuple, bail};

use crate::Op;
use crate::checks::check_least_rank;
use crate::object::Object;
use crate::promotion::{Operand, result_type};
use crate::shapes;
use crate::times;
use crate::views::{lengths, others, transposed};

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("reshape(x|a, shape, order=\"C\", *, copy=None)", reshape)
            .summary("The same elements in another shape, of which one length may be -1. `order` is `\"C\"` or `\"F\"`.")
            .example("reshape(arange(6), (2, -1))"),
        Op::new("ravel(x|a, order=\"C\")", |g: &mut Builder, x: Value, order: Arc<str>| reshape(g, x, vec![-1], order, None))
            .summary("All the elements along one axis.")
            .example("ravel([[1, 2], [3, 4]])"),
        Op::new("expand_dims(x|a, axis)", expand_dims)
            .summary("`x` with a new axis of length 1 at each position in `axis`, counted in the result.")
            .example("expand_dims([1, 2, 3], (0, -1))"),
        Op::new("squeeze(x|a, axis=None)", squeeze)
            .summary("`x` without the listed axes of length 1, or without all of them.")
            .example("squeeze([[[1], [2]]])"),
        Op::new("broadcast_to(x|array, shape)", broadcast_to)
            .summary("`x` repeated to fill `shape`, in which -2 keeps the length that `x` has there.")
            .example("broadcast_to([1, 2, 3], (2, 3))"),
        Op::new("permute_dims|transpose(x|a, axes=None)", permute_dims)
            .summary("`x` with its axes in the order `axes`, or reversed.")
            .example("transpose([[1, 2, 3], [4, 5, 6]])"),
        Op::new("matrix_transpose(x)", matrix_transpose)
            .summary("`x` with its last two axes exchanged.")
            .example("matrix_transpose([[1, 2], [3, 4]])"),
        Op::new("concat|concatenate(arrays, axis=0, *, dtype=None)", concat)
            .summary("Tensors joined along `axis`, or flattened and joined if it is `None`.")
            .example("concat([[1, 2], [3], [4.5]])"),
    ]
}

fn reshape(g: &mut Builder, x: Value, lengths: Vec<i128>, order: Arc<str>, _: Option<bool>) -> Result<Value> {
    let mut shape =
        shapes::shape(&lengths.iter().map(|&len| if len < 0 { 1 } else { len }).collect::<Vec<_>>())?;
    let known = shape.iter().try_fold(1usize, |size, &len| size.checked_mul(len));
    let known = if shape.contains(&0) { Some(0) } else { known };
    let unknown: Shape = (0..lengths.len()).filter(|&axis| lengths[axis] < 0).collect();
    match (&unknown[..], known) {
        ([], Some(size)) if size == x.size() => {}
        (&[axis], Some(size @ 1..)) if x.size().is_multiple_of(size) => shape[axis] = x.size() / size,
        ([_, _, ..], _) => bail!(InvalidArgument, "only one length can be left open in {}", Tuple(&lengths)),
        _ => bail!(InvalidArgument, "cannot reshape {} elements into shape {}", x.size(), Tuple(&lengths)),
    }
    match &*order {
        "C" => g.reshape(&x, &shape),
        "F" => {
            shape.reverse();
            let reversed = permute_dims(g, x, None)?;
            let reshaped = g.reshape(&reversed, &shape)?;
            permute_dims(g, reshaped, None)
        }
        _ => bail!(InvalidArgument, "order must be \"C\" or \"F\", not {order:?}"),
    }
}

fn expand_dims(g: &mut Builder, x: Value, axes: Vec<i128>) -> Result<Value> {
    let mut axes = shapes::axes(&axes, x.rank() + axes.len())?;
    axes.sort_unstable();
    let mut shape = Shape::from_slice(x.shape());
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    g.reshape(&x, &shape)
}

fn squeeze(g: &mut Builder, x: Value, axes: Option<Vec<i128>>) -> Result<Value> {
    let axes = match axes.as_deref() {
        Some([0 | -1]) if x.rank() == 0 => return Ok(x),
        Some(axes) => shapes::axes(axes, x.rank())?,
        None => (0..x.rank()).filter(|&axis| x.shape()[axis] == 1).collect(),
    };
    if let Some(&axis) = axes.iter().find(|&&axis| x.shape()[axis] != 1) {
        bail!(InvalidArgument, "cannot squeeze axis {axis}, which has size {}", x.shape()[axis]);
    }
    g.reshape(&x, &lengths(&x, &others(x.rank(), &axes)))
}

fn broadcast_to(g: &mut Builder, x: Value, mut lengths: Vec<i128>) -> Result<Value> {
    for (len, &own) in lengths.iter_mut().rev().zip(x.shape().iter().rev()).filter(|(len, _)| **len == -2) {
        *len = own as i128;
    }
    if lengths.contains(&-2) {
        bail!(
            InvalidArgument,
            "-2 keeps a length of the input, and shape {} has none there",
            Tuple(x.shape())
        );
    }
    shapes::broadcast_to(g, &x, &shapes::shape(&lengths)?)
}

fn permute_dims(g: &mut Builder, x: Value, axes: Option<Vec<i128>>) -> Result<Value> {
    let order = match axes {
        None => (0..x.rank()).rev().collect(),
        Some(axes) if axes.len() == x.rank() => shapes::axes(&axes, x.rank())?,
        Some(axes) => {
            bail!(InvalidArgument, "the axes {} do not match a tensor of rank {}", Tuple(&axes), x.rank())
        }
    };
    g.permute(&x, &order)
}

fn matrix_transpose(g: &mut Builder, x: Value) -> Result<Value> {
    check_least_rank(&x, 2)?;
    transposed(g, &x)
}

fn concat(g: &mut Builder, arrays: Object, axis: Option<i128>, dtype: Option<DType>) -> Result<Value> {
    let items = arrays.items(g)?;
    let part = |item| g.account(0).and_then(|()| Operand::new(g, item));
    let parts = items.iter().map(part).collect::<Result<Vec<_>>>()?;
    join(g, &parts, axis, dtype)
}

/// NumPy's `concatenate`.
pub(super) fn join(
    g: &mut Builder,
    operands: &[Operand],
    axis: Option<i128>,
    dtype: Option<DType>,
) -> Result<Value> {
    let promoted = times::shared_type(operands)?.unwrap_or_else(|| result_type(operands));
    // A time's dtype without a unit leaves that to the parts.
    let dtype = dtype.filter(|&dtype| !promoted.is_time() || dtype != promoted.with_unit(TimeUnit::Generic));
    let mut parts = Vec::new();
    for operand in operands {
        g.account(0)?;
        let part = operand.wrapped_to(g, dtype.unwrap_or(promoted))?;
        parts.push(if axis.is_none() { g.flatten(&part)? } else { part });
    }
    let first = match parts.first() {
        None => bail!(InvalidArgument, "needs at least one tensor to join"),
        Some(first) if first.rank() == 0 => {
            bail!(InvalidArgument, "tensors of rank 0 have no axis to join along")
        }
        Some(first) => first,
    };
    let axis = shapes::axis(axis.unwrap_or(0), first.rank())?;
    for (index, part) in parts.iter().enumerate() {
        let matches = |other: usize| other == axis || part.shape()[other] == first.shape()[other];
        if part.rank() != first.rank() || !(0..first.rank()).all(matches) {
            let (first, other) = (Tuple(first.shape()), Tuple(part.shape()));
            bail!(
                InvalidArgument,
                "cannot join along axis {axis}: part 0 has shape {first}, and part {index} has {other}"
            );
        }
    }
    if !times::is_same_kind(promoted, first.dtype()) {
        bail!(
            UnsupportedDtype,
            "cannot join {promoted} as {}, which is of a lower kind or another",
            first.dtype()
        );
    }
    g.concat(&parts, axis)
}
