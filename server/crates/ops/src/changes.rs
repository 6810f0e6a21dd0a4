//! Fits the value of an append or a region write to its array, and shows such saves to a later `load`.

use arrayd_graph::{Builder, Slice, Value};
use arrayd_source::{Hyperslab, Mode, Span};
use arrayd_tensor::{DType, Result, Scalar, Shape, Tuple, bail, error};

use crate::argument::Argument;
use crate::literal::to_tensor;
use crate::object::Object;
use crate::selection::Selection;
use crate::times::is_same_kind;

/// `x` as rows to append to the array `name`, which has the dtype and the shape of `target` if it exists.
pub(crate) fn rows(g: &mut Builder, name: &str, target: Option<(DType, Shape)>, x: &Object) -> Result<Value> {
    let Some((dtype, shape)) = target else {
        let x = to_tensor(g, x, None)?;
        if x.rank() == 0 {
            bail!(InvalidArgument, "a scalar has no rows to append to {name:?}; give it an axis, as in [x]");
        }
        return Ok(x);
    };
    let Some((_, row)) = shape.split_first() else {
        bail!(InvalidArgument, "array {name:?} has no axis to append along")
    };
    let x = converted(g, name, x, dtype)?;
    if x.shape().get(1..) != Some(row) {
        let hint = if x.shape() == row { "; one row needs a first axis too, as in x[None]" } else { "" };
        let (given, shape) = (Tuple(x.shape()), Tuple(&shape));
        bail!(InvalidArgument, "cannot append shape {given} to array {name:?} of shape {shape}{hint}");
    }
    Ok(x)
}

/// The elements of the array `name` that the subscript `at` selects, and `x` as their values in C order.
pub(crate) fn region(
    g: &mut Builder,
    name: &str,
    target: Option<(DType, Shape)>,
    x: &Object,
    at: &Object,
) -> Result<(Mode, Value)> {
    let (dtype, array) = target.ok_or_else(|| error!(NotFound, "there is no array named {name:?}"))?;
    // JSON has no tuples, so in `steps` a list is one if it could not be an array of indices.
    let is_no_index = |key: Object| matches!(key, Object::Slice(_) | Object::None | Object::Ellipsis);
    let keys: Vec<_> = match at {
        Object::Tuple(keys) => keys.iter().collect(),
        Object::List(keys) if keys.packed().is_none() && keys.iter().any(is_no_index) => {
            keys.iter().collect()
        }
        key => vec![key.clone()],
    };
    // An integer that was computed is as good as a plain one.
    let plain = |key: Object| match key {
        Object::Tensor(ref x) if x.rank() == 0 && x.dtype().is_integer() => {
            i128::from_object(g, &key).map(|index| Scalar::Int(index).into())
        }
        key => Ok(key),
    };
    let keys = keys.into_iter().map(plain).collect::<Result<Vec<_>>>()?;
    let selection = Selection::new(g, &array, &keys).map_err(|error| error.about("at"))?;
    let Some(slices) = selection.slices() else {
        bail!(InvalidArgument, "at takes integers and slices, and no arrays of indices or masks")
    };
    let x = converted(g, name, x, dtype)?;
    let mut value = selection.fit(g, &x)?;
    let mut spans = Vec::new();
    for (axis, &Slice { start, step, len }) in slices.iter().enumerate() {
        let distance = if len > 1 { step.unsigned_abs() } else { 1 };
        let is_falling = step < 0 && len > 1;
        if is_falling {
            value = g.flip(&value, axis)?;
        }
        let start = if is_falling { start - (len - 1) * distance } else { start };
        spans.push(Span { start, step: distance, len });
    }
    Ok((Mode::At(Hyperslab { array, spans }), value))
}

/// `x` in the `dtype` of the array `name`. Plain numbers have no dtype of their own, so they need only fit.
fn converted(g: &mut Builder, name: &str, x: &Object, dtype: DType) -> Result<Value> {
    let is_plain = is_plain(x);
    if is_plain && dtype.is_time() {
        return to_tensor(g, x, Some(dtype));
    }
    let own = to_tensor(g, x, None)?;
    let fits_by_value = is_plain && (own.size() == 0 || own.dtype().is_integer() && dtype.is_integer());
    if !fits_by_value && !is_same_kind(own.dtype(), dtype) {
        let own = own.dtype();
        bail!(
            UnsupportedDtype,
            "array {name:?} is of {dtype}, and {own} cannot be cast to that by the rule same_kind; use astype"
        );
    }
    if is_plain { to_tensor(g, x, Some(dtype)) } else { to_tensor(g, &own.into(), Some(dtype)) }
}

fn is_plain(x: &Object) -> bool {
    match x.sequence() {
        Some(items) => items.packed().is_some() || items.iter().all(|item| is_plain(&item)),
        None => !matches!(x, Object::Tensor(_)),
    }
}

/// What the array `name` is after `saves`, if it was `stored` before them.
pub(crate) fn apply(
    g: &mut Builder,
    name: &str,
    stored: Option<Value>,
    saves: &[(Mode, Value)],
) -> Result<Value> {
    let mut parts = Vec::from_iter(stored);
    for (mode, value) in saves {
        let fits =
            |x: &Value, shape: &[usize]| x.dtype() == value.dtype() && x.shape().get(1..) == shape.get(1..);
        match mode {
            Mode::At(Hyperslab { array, spans }) => {
                let x = joined(g, &parts)?;
                if !fits(&x, array) || x.shape().first() < array.first() {
                    bail!(Conflict, "array {name:?} was replaced while this request was changing it");
                }
                let slice = |&Span { start, step, len }| Slice { start, step: step as isize, len };
                let slices: Vec<_> = spans.iter().map(slice).collect();
                parts = vec![if value.size() == 0 { x } else { g.update(&x, &slices, value)? }];
            }
            _ if parts.first().is_none_or(|x| fits(x, value.shape())) => parts.push(value.clone()),
            _ => bail!(Conflict, "array {name:?} was replaced while this request was changing it"),
        }
    }
    joined(g, &parts)
}

fn joined(g: &mut Builder, parts: &[Value]) -> Result<Value> {
    match parts {
        [] => bail!(Internal, "an array was neither stored nor saved"),
        [only] => Ok(only.clone()),
        _ if parts.iter().all(|part| part.shape()[0] == 0) => Ok(parts[0].clone()),
        _ => g.concat(parts, 0),
    }
}
