//! NumPy's rules for axes, lengths and broadcasting.

use arrayd_graph::{Builder, Value};
use arrayd_tensor::{MAX_RANK, Result, Shape, Tuple, bail, error};
use smallvec::SmallVec;

use crate::argument::Argument;
use crate::object::Object;

/// An axis of a tensor of `rank`, counting a negative one from the end.
pub(crate) fn axis(axis: i128, rank: usize) -> Result<usize> {
    let position = if axis < 0 { axis + rank as i128 } else { axis };
    (usize::try_from(position).ok().filter(|&position| position < rank))
        .ok_or_else(|| error!(OutOfBounds, "axis {axis} is out of bounds for a tensor of rank {rank}"))
}

/// Several distinct axes, in the order given.
pub(crate) fn axes(listed: &[i128], rank: usize) -> Result<Shape> {
    let axes = listed.iter().map(|&each| axis(each, rank)).collect::<Result<Shape>>()?;
    if (1..axes.len()).any(|i| axes[..i].contains(&axes[i])) {
        bail!(InvalidArgument, "an axis is repeated in {}", Tuple(listed));
    }
    Ok(axes)
}

/// As [`axes`], or all of them if none are listed.
pub(crate) fn axes_or_all(listed: Option<Vec<i128>>, rank: usize) -> Result<Shape> {
    listed.map_or_else(|| Ok((0..rank).collect()), |listed| axes(&listed, rank))
}

/// `x` and its axis, or `x` flattened if there is no axis.
pub(crate) fn axis_or_flattened(g: &mut Builder, x: Value, given: Option<i128>) -> Result<(Value, usize)> {
    match given {
        Some(given) => axis(given, x.rank()).map(|axis| (x, axis)),
        None => Ok((g.flatten(&x)?, 0)),
    }
}

/// The length of an axis.
pub(crate) fn length(len: i128) -> Result<usize> {
    if len < 0 {
        bail!(InvalidArgument, "a length cannot be negative, and {len} is");
    }
    isize::try_from(len)
        .map(|len| len as usize)
        .map_err(|_| error!(TooLarge, "a length of {len} is past the limit of 2**63"))
}

pub(crate) fn shape(lengths: &[i128]) -> Result<Shape> {
    if lengths.len() > MAX_RANK {
        bail!(InvalidArgument, "a tensor can have at most {MAX_RANK} axes, not {}", lengths.len());
    }
    lengths.iter().map(|&len| length(len)).collect()
}

/// A length for each of `rank` axes, from a list of them or from one number for all.
pub(crate) fn one_for_each_axis(g: &mut Builder, given: &Object, rank: usize) -> Result<Shape> {
    let lengths = shape(&Vec::from_object(g, given)?)?;
    let is_list = given.sequence().is_some() || matches!(given, Object::Tensor(x) if x.rank() > 0);
    if is_list && lengths.len() != rank {
        bail!(InvalidArgument, "expected one length, or {rank} for the axes, not {}", Tuple(&lengths));
    }
    Ok(lengths.into_iter().cycle().take(rank).collect())
}

/// `shape` with `replacement` in the place of one axis.
pub(crate) fn replace_axis(shape: &[usize], axis: usize, replacement: &[usize]) -> Shape {
    shape[..axis].iter().chain(replacement).chain(&shape[axis + 1..]).copied().collect()
}

/// The shape that all of `values` broadcast to.
pub(crate) fn common_shape(values: &[Value]) -> Result<Shape> {
    let mut shape = Shape::from_elem(1, values.iter().map(|x| x.rank()).max().unwrap_or(0));
    for x in values {
        for (common, &len) in shape.iter_mut().rev().zip(x.shape().iter().rev()) {
            if *common == 1 {
                *common = len;
            } else if len != 1 && len != *common {
                let shapes: Vec<_> = values.iter().take(64).map(|x| Tuple(x.shape()).to_string()).collect();
                bail!(InvalidArgument, "shapes {} cannot be broadcast together", shapes.join(" and "));
            }
        }
    }
    Ok(shape)
}

pub(crate) fn broadcast_together(g: &mut Builder, values: &[Value]) -> Result<SmallVec<[Value; 3]>> {
    let shape = common_shape(values)?;
    let broadcast = |(index, x)| {
        // Only a variadic op has more than three operands. The client decides how many, so charge for each.
        if index >= 3 {
            g.account(0)?;
        }
        g.broadcast(x, &shape)
    };
    values.iter().enumerate().map(broadcast).collect()
}

pub(crate) fn broadcasts_to(from: &[usize], to: &[usize]) -> bool {
    from.len() <= to.len()
        && from.iter().rev().zip(to.iter().rev()).all(|(from, to)| from == to || *from == 1)
}

pub(crate) fn broadcast_to(g: &mut Builder, x: &Value, shape: &[usize]) -> Result<Value> {
    if !broadcasts_to(x.shape(), shape) {
        bail!(InvalidArgument, "shape {} cannot be broadcast to {}", Tuple(x.shape()), Tuple(shape));
    }
    g.broadcast(x, shape)
}

/// `x` with leading axes of length 1, if it has fewer than `rank`.
pub(crate) fn raise_to_rank(g: &mut Builder, x: &Value, rank: usize) -> Result<Value> {
    g.reshape(x, &[&vec![1; rank.saturating_sub(x.rank())], x.shape()].concat())
}

/// `x` without the leading axes of length 1 that an assignment to `rank` axes ignores.
pub(crate) fn trim_to_rank(g: &mut Builder, x: &Value, rank: usize) -> Result<Value> {
    let spare = x.shape().iter().take(x.rank().saturating_sub(rank)).take_while(|&&len| len == 1).count();
    g.reshape(x, &x.shape()[spare..])
}

/// `x` broadcast to `shape`, as the value of an assignment is.
pub(crate) fn fit(g: &mut Builder, x: &Value, shape: &[usize]) -> Result<Value> {
    let x = trim_to_rank(g, x, shape.len())?;
    broadcast_to(g, &x, shape)
}
