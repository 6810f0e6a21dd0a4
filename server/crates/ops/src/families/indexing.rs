//! Ops that select elements by position.

use std::sync::Arc;

use arrayd_graph::{Builder, Function, Slice, Value};
use arrayd_request::hint_or_choices;
use arrayd_tensor::{DType, Kind, Result, Scalar, Tuple, bail, error};
use smallvec::SmallVec;

use crate::Op;
use crate::argument::Argument;
use crate::elementwise::{binary, choose, unary};
use crate::formula::term;
use crate::literal::{to_tensor, to_tensor_unchecked};
use crate::object::{Object, Sequence};
use crate::selection::{
    Key, Selection, check_indices, is_untyped, position, rows_between, slice_bounds, slice_of, take_checked,
};
use crate::shapes::{self, axis_or_flattened, replace_axis};

/// Deleting few positions leaves long runs, which are joined as views without a mask over the axis.
const LONG_RUN: usize = 4096;

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("getitem(x, *keys)", getitem)
            .summary("`x[keys]`, by NumPy's rules for integers, slices, `None`, `...`, index arrays and masks.")
            .example("arange(12).reshape(3, 4)[[2, 0], 1::2]"),
        Op::new("setitem(x, value, *keys)", setitem)
            .summary("A new tensor: what `x` is after `x[keys] = value`. Of repeated indices the last wins. A list takes an item or a slice as in Python.")
            .example("x = arange(6); x[x > 3] = -1; x"),
        Op::new("take(x|a, indices, axis=None, *, mode=\"raise\", fill_value=None)", take)
            .summary(
                "The entries at `indices` along `axis`. For an index out of range, `mode` is `\"raise\"`, `\"wrap\"`, `\"clip\"` \
                 or `\"fill\"`, whose default `fill_value` is NaN, the least signed or greatest unsigned integer, or true.",
            )
            .example("take([10, 20, 30], [2, -3, 4], mode=\"wrap\")"),
        Op::new("take_along_axis(x|arr, indices, axis=-1)", take_along_axis)
            .summary("From each line of `x` along `axis`, the entries at that line's `indices`. The other axes broadcast.")
            .example("take_along_axis(array([[10, 20], [30, 40]]), array([[1], [0]]), axis=1)"),
        Op::new("strided_slice(x, begin, end, strides=None, axes=None)", strided_slice)
            .summary("A view with `begin[i]:end[i]:strides[i]` along each `axes[i]`, by default the first axes. `None` is an open end.")
            .example("strided_slice(arange(12).reshape(3, 4), [None], [0], [-2], axes=[1])"),
        Op::new("delete(x|arr, obj, axis=None)", delete)
            .summary("`x` without the entries along `axis` that `obj` selects: an integer, a slice, indices or a mask.")
            .example("delete(arange(10, 15), [0, -2])"),
    ]
}

fn keys(keys: &Object) -> SmallVec<[Object; 4]> {
    keys.sequence().into_iter().flat_map(Sequence::iter).collect()
}

fn getitem(g: &mut Builder, x: Object, subscript: Object) -> Result<Object> {
    match (&x, &keys(&subscript)[..]) {
        (Object::Tensor(x), keys) => Ok(Selection::new(g, x.shape(), keys)?.read(g, x)?.into()),
        (Object::Tuple(items) | Object::List(items), [Object::Slice(parts)]) => {
            let Slice { start, step, len } = slice_of(slice_bounds(g, parts)?, items.len())?;
            let item = |index: usize| items.item(start.wrapping_add_signed(index as isize * step));
            let part = Sequence::picked(g, &[items], len, item)?;
            Ok(if matches!(x, Object::Tuple(_)) { Object::Tuple(part) } else { Object::List(part) })
        }
        (Object::Tuple(items) | Object::List(items), [index @ (Object::Number(_) | Object::Tensor(_))])
            if matches!(x, Object::Tuple(_)) || is_list_index(index) =>
        {
            Ok(items.item(list_position(g, &x, items, index)?))
        }
        // In `steps`, a list is also the way to write a tensor. So a list accepts a tensor's keys, such as a
        // mask.
        (Object::List(_), _) => {
            let tensor = to_tensor(g, &x, None)?;
            getitem(g, tensor.into(), subscript)
        }
        _ => bail!(UnsupportedDtype, "cannot index {x} with these keys"),
    }
}

fn setitem(g: &mut Builder, x: Object, value: Object, subscript: Object) -> Result<Object> {
    let keys = keys(&subscript);
    match (&x, &keys[..]) {
        (Object::List(items), [Object::Slice(parts)]) if is_iterable(&value) => {
            let bounds = slice_bounds(g, parts)?;
            let new = value.items(g)?;
            replace_in_list(
                g,
                items,
                slice_of(bounds, items.len())?,
                matches!(bounds[2], None | Some(1)),
                &new,
            )
        }
        (Object::List(items), [index]) if is_list_index(index) => {
            let at = list_position(g, &x, items, index)?;
            replace_in_list(g, items, (at..at + 1).into(), true, &[value])
        }
        // As in `getitem`, a list takes the keys that only a tensor can.
        (Object::Tensor(_) | Object::List(_), keys) => {
            let x = to_tensor(g, &x, None)?;
            let selection = Selection::new(g, x.shape(), keys)?;
            let value = to_tensor(g, &value, Some(x.dtype()))?;
            selection.write(g, &x, &value).map(Object::Tensor)
        }
        _ => bail!(UnsupportedDtype, "cannot assign to an item of {x}"),
    }
}

fn is_iterable(x: &Object) -> bool {
    x.sequence().is_some() || matches!(x, Object::Tensor(x) if x.rank() > 0)
}

fn is_list_index(key: &Object) -> bool {
    matches!(key, Object::Number(_)) || matches!(key, Object::Tensor(key) if key.rank() == 0)
}

/// The position in the list or tuple `x` that `index` stands for.
fn list_position(g: &mut Builder, x: &Object, items: &Sequence, index: &Object) -> Result<usize> {
    let index = i128::from_object(g, index)?;
    position(index, items.len(), 0).map_err(|_| error!(OutOfBounds, "index {index} is out of range for {x}"))
}

/// Python's assignment to a slice of a list. `may_resize` is set for a slice without a step, which may be
/// given another number of items than it has.
fn replace_in_list(
    g: &mut Builder,
    items: &Sequence,
    slice: Slice,
    may_resize: bool,
    new: &[Object],
) -> Result<Object> {
    let Slice { start, step, len } = slice;
    if !may_resize && new.len() != len {
        bail!(InvalidArgument, "cannot assign {} items to a stepped slice of {len}", new.len());
    }
    let item = |index: usize| {
        let offset = index as isize - start as isize;
        let place = usize::try_from(offset / step).ok().filter(|_| offset % step == 0);
        match place {
            Some(place) if place < new.len() => new[place].clone(),
            _ if offset < 0 => items.item(index),
            _ => items.item(index + len - new.len()),
        }
    };
    Sequence::picked(g, &[items], items.len() - len + new.len(), item).map(Object::List)
}

fn take(
    g: &mut Builder,
    x: Value,
    indices: Object,
    axis: Option<i128>,
    mode: Arc<str>,
    fill: Option<Object>,
) -> Result<Value> {
    let x = if x.rank() == 0 { g.flatten(&x)? } else { x };
    let (x, axis) = axis_or_flattened(g, x, axis)?;
    if matches!(&indices, Object::Tensor(given) if given.dtype().kind() >= Kind::Float && !is_untyped(&indices, given))
    {
        bail!(UnsupportedDtype, "indices must be integers, not {indices}");
    }
    let indices = to_tensor(g, &indices, Some(DType::Int64)).map_err(|error| error.about("indices"))?;
    let len = x.shape()[axis];
    let indices = match &*mode {
        // NumPy checks the indices once for each index of the earlier axes. If one of those is empty, it
        // checks nothing.
        "raise" if x.shape()[..axis].contains(&0) => indices,
        "raise" => check_indices(g, &indices, len, axis).map(|()| indices)?,
        "wrap" => binary(g, Function::Remainder, &indices, Scalar::Int(len as i128))?,
        "clip" => clip(g, &indices, 0, len)?,
        "fill" => return take_or_fill(g, &x, &indices, axis, fill),
        _ => bail!(
            InvalidArgument,
            "unknown mode {mode:?}{}",
            hint_or_choices(&mode, ["raise", "wrap", "clip", "fill"])
        ),
    };
    take_checked(g, &x, &indices, axis)
}

/// `indices` held to the range from `least` up to the end of an axis of `len`.
fn clip(g: &mut Builder, indices: &Value, least: i128, len: usize) -> Result<Value> {
    let raised = binary(g, Function::Maximum, indices, Scalar::Int(least))?;
    binary(g, Function::Minimum, &raised, Scalar::Int(len as i128 - 1))
}

fn take_or_fill(
    g: &mut Builder,
    x: &Value,
    indices: &Value,
    axis: usize,
    fill: Option<Object>,
) -> Result<Value> {
    let default = match (x.dtype().kind(), x.dtype().integer_range()) {
        (Kind::Signed, Some((least, _))) => Scalar::Int(least),
        (_, Some((_, greatest))) => Scalar::Int(greatest),
        (Kind::Bool, _) => Scalar::Bool(true),
        _ => Scalar::Float(f64::NAN),
    };
    let fill = to_tensor_unchecked(g, &fill.unwrap_or(default.into()), x.dtype())
        .map_err(|error| error.about("fill_value"))?;
    if fill.rank() > 0 {
        bail!(InvalidArgument, "fill_value must be a single number, not of shape {}", Tuple(fill.shape()));
    }
    let len = x.shape()[axis];
    let clipped = clip(g, indices, -(len as i128), len)?;
    let taken = take_checked(g, x, &clipped, axis)?;
    let inside = binary(g, Function::Equal, indices, &clipped)?;
    let inside = g.reshape(&inside, &replace_axis(&vec![1; x.rank()], axis, indices.shape()))?;
    choose(g, &inside, &taken, &fill)
}

fn take_along_axis(g: &mut Builder, x: Value, indices: Value, axis: Option<i128>) -> Result<Value> {
    let (x, axis) = axis_or_flattened(g, x, axis)?;
    if !indices.dtype().is_integer() {
        bail!(OutOfBounds, "indices must be integers, not {}", indices.dtype());
    }
    let (ours, theirs) = (Tuple(x.shape()), Tuple(indices.shape()));
    if indices.rank() != x.rank() {
        bail!(InvalidArgument, "x and indices must have one rank, and their shapes are {ours} and {theirs}");
    }
    let (len, inner) = (x.shape()[axis], x.shape()[axis + 1..].iter().product::<usize>());
    let indices64 = g.cast(&indices, DType::Int64)?;
    // Each element is found by its position in the flattened tensor, so `x` is never broadcast.
    let (outer, ones) = (&x.shape()[..axis], vec![1; x.rank() - axis]);
    let tables = g.iota(0, (len * inner) as i64, outer.iter().product())?;
    let tables = g.reshape(&tables, &[outer, &ones].concat())?;
    let mut places = term(&g.positions(&indices64, len)?);
    if inner != 1 {
        let within = g.iota(0, 1, inner)?;
        places = places * inner + &g.reshape(&within, &x.shape()[axis + 1..])?;
    }
    let fits = |(other, (&a, &b)): (usize, (&usize, &usize))| other == axis || a == b || a == 1 || b == 1;
    if !x.shape().iter().zip(indices.shape()).enumerate().all(fits) {
        bail!(OutOfBounds, "shapes {ours} and {theirs} cannot be broadcast outside axis {axis}");
    }
    let places = (places + &tables).value(g)?;
    if places.size() > 0 {
        check_indices(g, &indices64, len, axis)?;
    }
    let flat = g.flatten(&x)?;
    take_checked(g, &flat, &places, 0)
}

type Bounds = Vec<Option<i128>>;

fn strided_slice(
    g: &mut Builder,
    mut x: Value,
    begin: Bounds,
    end: Bounds,
    strides: Option<Bounds>,
    axes: Option<Vec<i128>>,
) -> Result<Value> {
    let strides = strides.unwrap_or_else(|| vec![None; begin.len()]);
    let axes = axes.unwrap_or_else(|| (0..begin.len() as i128).collect());
    let counts = [begin.len(), end.len(), strides.len(), axes.len()];
    if counts != [begin.len(); 4] {
        bail!(
            InvalidArgument,
            "begin, end, strides and axes must be equally long, and their lengths are {}",
            Tuple(&counts)
        );
    }
    for (entry, axis) in shapes::axes(&axes, x.rank())?.into_iter().enumerate() {
        x = g.slice(&x, axis, slice_of([begin[entry], end[entry], strides[entry]], x.shape()[axis])?)?;
    }
    Ok(x)
}

fn delete(g: &mut Builder, x: Value, obj: Object, axis: Option<i128>) -> Result<Value> {
    let (x, axis) = axis_or_flattened(g, x, axis)?;
    let len = x.shape()[axis];
    match Key::new(g, &obj)? {
        Key::Integer(index) => without_positions(g, &x, axis, vec![position(index, len, axis)?]),
        Key::Slice(bounds) => without_slice(g, &x, axis, slice_of(bounds, len)?),
        Key::Indices(indices) => {
            let indices = g.flatten(&indices)?;
            check_indices(g, &indices, len, axis)?;
            if let Some(few) = g.peek(&indices).filter(|few| few.size() <= 2 + len / LONG_RUN) {
                let positions =
                    few.scalars().map(|index| position(i128::from_object(g, &index.into())?, len, axis));
                let positions = positions.collect::<Result<_>>()?;
                return without_positions(g, &x, axis, positions);
            }
            let kept = g.mask_without(&indices, len)?;
            g.compress(&x, &kept, axis)
        }
        Key::Mask(deleted) if deleted.shape() == [len] => {
            let kept = unary(g, Function::Invert, &deleted)?;
            let kept = g.mask(&kept)?;
            g.compress(&x, &kept, axis)
        }
        Key::Mask(deleted) => {
            bail!(
                InvalidArgument,
                "a mask must have the shape ({len},) of axis {axis}, not {}",
                Tuple(deleted.shape())
            )
        }
        Key::NewAxis | Key::Ellipsis(_) => bail!(OutOfBounds, "{obj} selects nothing to delete"),
    }
}

fn without_positions(g: &mut Builder, x: &Value, axis: usize, mut deleted: Vec<usize>) -> Result<Value> {
    deleted.sort_unstable();
    let starts = std::iter::once(0).chain(deleted.iter().map(|position| position + 1));
    let ends = deleted.iter().copied().chain([x.shape()[axis]]);
    let runs =
        starts.zip(ends).map(|(start, end)| g.slice(x, axis, start..end)).collect::<Result<Vec<_>>>()?;
    g.concat(&runs, axis)
}

fn without_slice(g: &mut Builder, x: &Value, axis: usize, deleted: Slice) -> Result<Value> {
    if deleted.len == 0 {
        return Ok(x.clone());
    }
    let (first, gaps, rows) = rows_between(g, x, axis, deleted)?;
    let len = gaps * rows.shape()[axis + 1];
    let kept = g.reshape(&rows, &replace_axis(x.shape(), axis, &[len]))?;
    let parts =
        [g.slice(x, axis, 0..first)?, kept, g.slice(x, axis, first + len + deleted.len..x.shape()[axis])?];
    g.concat(&parts, axis)
}
