//! Views that reverse, move, add and broadcast axes, or slide a window along them.

use arrayd_graph::{Builder, Value};
use arrayd_tensor::{DType, Result, Scalar, Shape, Tuple, bail};

use crate::checks::check_least_rank;
use crate::object::Object;
use crate::shapes::{self, broadcast_together, common_shape};
use crate::{Op, Yields};

pub(super) fn ops() -> Vec<Op> {
    let flip_along = |axis: usize| {
        move |g: &mut Builder, x: Value| {
            check_least_rank(&x, axis + 1)?;
            g.flip(&x, axis)
        }
    };
    let at_least = |rank: usize| {
        move |g: &mut Builder, tensors: Vec<Value>| {
            let raise = |x| g.account(0).and_then(|()| shapes::raise_to_rank(g, x, rank));
            let raised = tensors.iter().map(raise).collect::<Result<Vec<_>>>()?;
            if let [only] = &raised[..] { Ok(only.clone().into()) } else { Object::tuple(g, raised) }
        }
    };
    vec![
        Op::new("flip(x|m, axis=None)", flip)
            .summary("`x` in reverse along the axes in `axis`, or along all.")
            .example("flip([[1, 2], [3, 4]], axis=1)"),
        Op::new("flipud(x|m)", flip_along(0))
            .summary("`x` in reverse along axis 0.")
            .example("flipud([[1, 2], [3, 4]])"),
        Op::new("fliplr(x|m)", flip_along(1))
            .summary("`x` in reverse along axis 1.")
            .example("fliplr([[1, 2], [3, 4]])"),
        Op::new("moveaxis(x|a, source, destination)", moveaxis)
            .summary("`x` with the axes in `source` at the positions in `destination`, and the others in their order.")
            .example("moveaxis(zeros((2, 3, 4)), 0, -1).shape"),
        Op::new("swapaxes(x|a, axis1, axis2)", swap_axes)
            .summary("`x` with two axes exchanged.")
            .example("swapaxes([[1, 2, 3]], 0, 1)"),
        Op::new("atleast_1d(*arrays)", at_least(1))
            .yields(Yields::Tensors, &[])
            .summary("A tensor with an axis if it had none, or a tuple of several.")
            .example("atleast_1d(3)"),
        Op::new("atleast_2d(*arrays)", at_least(2))
            .yields(Yields::Tensors, &[])
            .summary("A tensor with leading axes of length 1 up to rank 2, or a tuple of several.")
            .example("atleast_2d([1, 2])"),
        Op::new("broadcast_arrays(*arrays)", broadcast_arrays)
            .yields(Yields::Tensors, &[])
            .summary("A tuple of the tensors, each broadcast to the shape that they have in common.")
            .example("broadcast_arrays([1, 2, 3], [[10], [20]])"),
        Op::new("broadcast_shapes(*shapes)", broadcast_shapes)
            .yields(Yields::Plain, &[])
            .summary("The shape that all of these broadcast to, as a tuple of plain integers.")
            .example("broadcast_shapes((2, 1), (3,))"),
        Op::new("sliding_window_view|lib.stride_tricks.sliding_window_view(x, window_shape, axis=None)", sliding_windows)
            .summary("A view of every window of `window_shape` along the axes in `axis`, or along all. The window's own axes come last.")
            .example("lib.stride_tricks.sliding_window_view(arange(5), 3)"),
    ]
}

fn flip(g: &mut Builder, x: Value, axes: Option<Vec<i128>>) -> Result<Value> {
    let axes = shapes::axes_or_all(axes, x.rank())?;
    axes.into_iter().try_fold(x, |x, axis| g.flip(&x, axis))
}

fn moveaxis(g: &mut Builder, x: Value, from: Vec<i128>, to: Vec<i128>) -> Result<Value> {
    let (from, to) = (shapes::axes(&from, x.rank())?, shapes::axes(&to, x.rank())?);
    if from.len() != to.len() {
        bail!(InvalidArgument, "source {} and destination {} must be equally long", Tuple(&from), Tuple(&to));
    }
    let mut order: Shape = (0..x.rank()).filter(|axis| !from.contains(axis)).collect();
    let mut moves: Vec<_> = to.into_iter().zip(from).collect();
    moves.sort_unstable();
    moves.into_iter().for_each(|(to, from)| order.insert(to, from));
    g.permute(&x, &order)
}

fn swap_axes(g: &mut Builder, x: Value, one: i128, other: i128) -> Result<Value> {
    let mut order: Shape = (0..x.rank()).collect();
    order.swap(shapes::axis(one, x.rank())?, shapes::axis(other, x.rank())?);
    g.permute(&x, &order)
}

fn broadcast_arrays(g: &mut Builder, tensors: Vec<Value>) -> Result<Object> {
    let tensors = broadcast_together(g, &tensors)?;
    Object::tuple(g, tensors)
}

fn broadcast_shapes(g: &mut Builder, listed: Vec<Vec<i128>>) -> Result<Object> {
    let blank = |lengths: &Vec<i128>| {
        g.account(0)?;
        g.full(Scalar::Int(0), DType::Bool, &shapes::shape(lengths)?)
    };
    let shape = common_shape(&listed.iter().map(blank).collect::<Result<Vec<_>>>()?)?;
    Object::tuple(g, shape.into_iter().map(Object::int))
}

fn sliding_windows(
    g: &mut Builder,
    mut x: Value,
    window: Vec<i128>,
    axes: Option<Vec<i128>>,
) -> Result<Value> {
    let (window, rank) = (shapes::shape(&window)?, x.rank());
    let axes = axes.unwrap_or_else(|| (0..rank as i128).collect());
    // An axis may be listed twice, and then has windows of windows.
    let axes = axes.into_iter().map(|axis| shapes::axis(axis, rank)).collect::<Result<Shape>>()?;
    if axes.len() != window.len() {
        bail!(
            InvalidArgument,
            "the window {} needs one length for each of the axes {}",
            Tuple(&window),
            Tuple(&axes)
        );
    }
    for (axis, len) in axes.into_iter().zip(window) {
        if len > x.shape()[axis] {
            bail!(
                InvalidArgument,
                "a window of {len} is longer than axis {axis}, of size {}",
                x.shape()[axis]
            );
        }
        x = g.windows(&x, axis, len)?;
    }
    Ok(x)
}
