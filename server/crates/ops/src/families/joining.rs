//! Ops that stack tensors, put one into another, or take one apart.

use arrayd_graph::{Builder, Function, Reducer, Routine, Sort, Value};
use arrayd_tensor::{DType, Result, Scalar, Tuple, bail};

use super::manipulation::join;
use crate::argument::Argument;
use crate::checks::finds_any;
use crate::elementwise::binary;
use crate::formula::term;
use crate::literal::to_tensor;
use crate::object::Object;
use crate::promotion::Operand;
use crate::selection::{Key, flatnonzero, slice_of};
use crate::shapes::{self, axis_or_flattened, raise_to_rank, replace_axis};
use crate::views::{move_axis, with_axis};
use crate::{Op, Yields};

pub(super) fn ops() -> Vec<Op> {
    let split = |evenly: bool| {
        move |g: &mut Builder, x: Value, cuts: Object, axis: i128| split(g, &x, &cuts, axis, evenly)
    };
    vec![
        Op::new("stack(arrays, axis=0, *, dtype=None)", stack)
            .summary("Tensors of one shape, joined along a new axis.")
            .example("stack([[1, 2], [3, 4]], axis=1)"),
        Op::new("hstack(arrays|tup, *, dtype=None)", hstack)
            .summary("Tensors joined along axis 1, or vectors end to end.")
            .example("hstack([[1, 2], [3]])"),
        Op::new("vstack(arrays|tup, *, dtype=None)", vstack)
            .summary("Tensors joined along axis 0, with each vector as a row.")
            .example("vstack([[1, 2], [3, 4]])"),
        Op::new("column_stack(arrays|tup)", column_stack)
            .summary("Tensors joined along axis 1, with each vector as a column.")
            .example("column_stack([[1, 2], [3, 4]])"),
        Op::new("append(x|arr, values, axis=None)", append)
            .summary("`x` and then `values` along `axis`, or both flattened.")
            .example("append([1, 2], [[3, 4]])"),
        Op::new("insert(x|arr, obj, values, axis=None)", insert)
            .summary("`x` with `values` put before the entries along `axis` that `obj` selects: an integer, a slice, indices or a mask.")
            .example("insert([10, 20, 30], 1, [0, 5])"),
        Op::new("unstack(x, *, axis=0)", unstack)
            .yields(Yields::Tensors, &[])
            .summary("A tuple of the views at each index along `axis`.")
            .example("unstack(array([[1, 2], [3, 4]]), axis=1)"),
        Op::new("split(x|ary, indices_or_sections, axis=0)", split(true))
            .yields(Yields::Tensors, &[])
            .summary("A tuple of views: `x` cut along `axis` at the listed indices, or into that many equal parts.")
            .example("split(arange(6), [1, 4])"),
        Op::new("array_split(x|ary, indices_or_sections, axis=0)", split(false))
            .yields(Yields::Tensors, &[])
            .summary("As `split`, but where the parts cannot be equal, the first are longer by one.")
            .example("array_split(arange(5), 2)"),
    ]
}

/// Each of `arrays` as a tensor, after `shape` has changed it.
fn parts(
    g: &mut Builder,
    arrays: &Object,
    mut shape: impl FnMut(&mut Builder, Value) -> Result<Value>,
) -> Result<Vec<Operand>> {
    let items = arrays.items(g)?;
    let part = |item: &Object| {
        g.account(0)?;
        let part = to_tensor(g, item, None)?;
        shape(g, part).map(Operand::Strong)
    };
    items.iter().map(part).collect()
}

fn stack(g: &mut Builder, arrays: Object, axis: i128, dtype: Option<DType>) -> Result<Value> {
    let mut first = None;
    let parts = parts(g, &arrays, |g, part| {
        let shape = first.get_or_insert_with(|| part.clone()).shape();
        if shape != part.shape() {
            bail!(
                InvalidArgument,
                "cannot stack shapes {} and {}, which differ",
                Tuple(shape),
                Tuple(part.shape())
            );
        }
        with_axis(g, &part, shapes::axis(axis, shape.len() + 1)?)
    })?;
    join(g, &parts, Some(axis), dtype)
}

fn hstack(g: &mut Builder, arrays: Object, dtype: Option<DType>) -> Result<Value> {
    let parts = parts(g, &arrays, |g, part| raise_to_rank(g, &part, 1))?;
    let has_columns = matches!(parts.first(), Some(Operand::Strong(first)) if first.rank() > 1);
    join(g, &parts, Some(has_columns.into()), dtype)
}

fn vstack(g: &mut Builder, arrays: Object, dtype: Option<DType>) -> Result<Value> {
    let parts = parts(g, &arrays, |g, part| raise_to_rank(g, &part, 2))?;
    join(g, &parts, Some(0), dtype)
}

fn column_stack(g: &mut Builder, arrays: Object) -> Result<Value> {
    let parts =
        parts(
            g,
            &arrays,
            |g, part| if part.rank() < 2 { g.reshape(&part, &[part.size(), 1]) } else { Ok(part) },
        )?;
    join(g, &parts, Some(1), None)
}

fn append(g: &mut Builder, x: Value, values: Value, axis: Option<i128>) -> Result<Value> {
    join(g, &[Operand::Strong(x), Operand::Strong(values)], axis, None)
}

fn insert(g: &mut Builder, x: Value, obj: Object, values: Object, axis: Option<i128>) -> Result<Value> {
    let (x, axis) = axis_or_flattened(g, x, axis)?;
    let len = x.shape()[axis];
    let indices = match Key::new(g, &obj)? {
        Key::Integer(index) => g.scalar(Scalar::Int(index), DType::Int64)?,
        Key::Slice(bounds) => {
            let slice = slice_of(bounds, len)?;
            g.iota(slice.start as i64, slice.step as i64, slice.len)?
        }
        Key::Indices(indices) if indices.rank() <= 1 => indices,
        Key::Mask(flags) if flags.rank() == 1 => flatnonzero(g, &flags)?,
        _ => bail!(InvalidArgument, "obj must be an integer, a slice, or 1-d indices or flags, not {obj}"),
    };
    let values = to_tensor(g, &values, Some(x.dtype()))?;
    let fit = |g: &mut Builder, values: &Value, count: usize| {
        shapes::fit(g, values, &replace_axis(x.shape(), axis, &[count]))
    };
    if indices.size() != 1 {
        let values = fit(g, &values, indices.size())?;
        return interleave(g, &x, &indices, &values, axis);
    }
    let index = g.item(&indices)?;
    let index = i128::from_object(g, &index.into())?;
    if index.unsigned_abs() > len as u128 {
        bail!(OutOfBounds, "index {index} is out of bounds for axis {axis} with size {len}");
    }
    let at = (if index < 0 { index + len as i128 } else { index }) as usize;
    // At a single integer, the first axis of `values` counts the new entries.
    let values = raise_to_rank(g, &values, x.rank())?;
    let values = if indices.rank() == 0 { move_axis(g, &values, 0, axis)? } else { values };
    let parts =
        [g.slice(&x, axis, 0..at)?, fit(g, &values, values.shape()[axis])?, g.slice(&x, axis, at..len)?];
    g.concat(&parts, axis)
}

/// `x` with each of `values` before its index. Those for one index keep their order.
fn interleave(g: &mut Builder, x: &Value, indices: &Value, values: &Value, axis: usize) -> Result<Value> {
    let (len, count) = (x.shape()[axis], indices.size());
    if count == 0 {
        return Ok(x.clone());
    }
    let positions = g.positions(indices, len)?;
    let outside = term(&positions)
        .with(Function::Less, 0)
        .with(Function::Or, term(len).with(Function::Less, &positions))
        .value(g)?;
    if finds_any(g, &outside)? {
        bail!(OutOfBounds, "an index is out of bounds for axis {axis} with size {len}");
    }
    let both = g.concat(&[x.clone(), values.clone()], axis)?;
    let sort = Routine::Sort(Sort { indices: true, kth: None });
    let order = g.routine(sort, &[&positions], 0, DType::Int64, &[count])?;
    let places = (term(&g.gather(&positions, &order, 0)?) + &g.iota(0, 1, count)?).value(g)?;
    // An old entry has moved on by the number of new ones before it.
    let (zeros, ones) = (
        g.full(Scalar::Int(0), DType::Int64, &[len + count])?,
        g.full(Scalar::Int(1), DType::Int64, &[count])?,
    );
    let is_new = g.scatter(&zeros, &places, &ones, 0)?;
    let moved = g.scan(Reducer::Sum, &is_new, 0)?;
    let old = (term(&g.iota(0, 1, len + count)?) - &moved).value(g)?;
    let new = binary(g, Function::Add, &order, Scalar::Int(len as i128))?;
    let sources = g.scatter(&old, &places, &new, 0)?;
    g.gather(&both, &sources, axis)
}

fn unstack(g: &mut Builder, x: Value, axis: i128) -> Result<Object> {
    if x.rank() == 0 {
        bail!(InvalidArgument, "needs a tensor of rank 1 or more, not a single number");
    }
    let rows = Object::from(move_axis(g, &x, shapes::axis(axis, x.rank())?, 0)?).items(g)?;
    Object::tuple(g, rows)
}

fn split(g: &mut Builder, x: &Value, cuts: &Object, axis: i128, evenly: bool) -> Result<Object> {
    let axis = shapes::axis(axis, x.rank())?;
    let len = x.shape()[axis] as i128;
    let cuts: Vec<i128> = match cuts {
        Object::Tensor(cuts) if cuts.rank() == 1 => {
            g.account(cuts.size().saturating_mul(size_of::<Object>()))?;
            g.evaluate(cuts)?.scalars().map(|cut| i128::from_object(g, &cut.into())).collect::<Result<_>>()?
        }
        Object::Tuple(cuts) | Object::List(cuts) => {
            g.account(cuts.len() * size_of::<Object>())?;
            cuts.iter().map(|cut| i128::from_object(g, &cut)).collect::<Result<_>>()?
        }
        count => {
            let count = i128::from_object(g, count)?;
            if count <= 0 || (evenly && len % count != 0) {
                bail!(InvalidArgument, "cannot split axis {axis}, of size {len}, into {count} equal parts");
            }
            g.account(shapes::length(count)?.saturating_mul(size_of::<Object>()))?;
            (1..count).map(|part| part * (len / count) + part.min(len % count)).collect()
        }
    };
    let (starts, stops) = ([0].into_iter().chain(cuts.iter().copied()), cuts.iter().copied().chain([len]));
    let part = |(start, stop)| {
        g.account(0)?;
        g.slice(x, axis, slice_of([Some(start), Some(stop), None], x.shape()[axis])?)
    };
    let parts = starts.zip(stops).map(part).collect::<Result<Vec<_>>>()?;
    Object::tuple(g, parts)
}
