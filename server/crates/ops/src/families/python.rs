//! Ops on plain values: a tensor's attributes, Python's conversions, and tuples.

use std::sync::Arc;

use arrayd_graph::{Builder, Function, Value};
use arrayd_request::{did_you_mean, hint_or_choices};
use arrayd_tensor::{Kind, Result, Scalar, bail, error};

use crate::argument::{Argument, rounded_number};
use crate::elementwise::{binary, parts};
use crate::object::{Object, Sequence};
use crate::{Op, Yields, shapes};

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("shape(x|a)", |g: &mut Builder, x: Value| {
            Object::tuple(g, x.shape().iter().map(|&len| Object::int(len)))
        })
        .yields(Yields::Plain, &[])
        .summary("The length of each axis, as a tuple of plain integers.")
        .example("zeros((2, 3)).shape"),
        Op::new("ndim(x|a)", |_: &mut Builder, x: Value| Ok(Object::int(x.rank())))
            .yields(Yields::Plain, &[])
            .summary("The number of axes, as a plain integer.")
            .example("zeros((2, 3)).ndim"),
        Op::new("size(x|a, axis=None)", size)
            .yields(Yields::Plain, &[])
            .summary("The number of elements in all, or along the axes in `axis`, as a plain integer.")
            .example("zeros((2, 3)).size"),
        Op::new("len(x)", len)
            .yields(Yields::Plain, &[])
            .summary("The length of a tensor's first axis, or of a list or a tuple, as a plain integer.")
            .example("len(flatnonzero([1, 0, 1]))"),
        Op::new("dtype(x)", dtype)
            .yields(Yields::Dtype, &[])
            .summary("The dtype of a tensor, or the one that a string names, for use as an argument.")
            .example("zeros(2, dtype=ones(3, int8).dtype)"),
        Op::new("item(x)", |g: &mut Builder, x: Object| item(g, x, true))
            .yields(Yields::Plain, &[])
            .summary("The only element of `x`, as a plain number.")
            .example("array([2.5]).item()"),
        Op::new("bool(x)", |g: &mut Builder, x: Object| {
            Ok(Scalar::Bool(item(g, x, false)?.parts() != (0.0, 0.0)))
        })
        .yields(Yields::Plain, &[])
        .summary("Whether the only element of `x` is not zero, as a plain boolean.")
        .example("bool(array(3))"),
        Op::new("int(x)", int)
            .yields(Yields::Plain, &[])
            .summary("A number or a 0-d tensor as a plain integer, with its fraction cut off.")
            .example("int(sum([1.5, 2.25]))"),
        Op::new("float(x)", float)
            .yields(Yields::Plain, &[])
            .summary("A number, a 0-d tensor or a string such as `\"inf\"` as a plain float.")
            .example("ones(2, float32) / float(sum([1, 3]))"),
        Op::new("complex(real, imag=0)", complex)
            .yields(Yields::Plain, &[])
            .summary("A plain complex number.")
            .example("complex(1, 2)"),
        Op::new("tuple(items)", tuple)
            .yields(Yields::Tensors, &[])
            .summary("The items of a list, or the rows of a tensor, as a tuple.")
            .example("tuple([1, arange(2)])"),
        Op::new("getattr(x, name)", attribute)
            .summary("An item of a named tuple: what `x.name` means.")
            .example("unique_counts([3, 1, 3]).counts"),
        Op::new("setattr(x, name, value)", set_attribute)
            .summary("A new tensor: what `x` is after `x.real = value` or `x.imag = value`.")
            .example("setattr(array([1 + 2j, 3 + 4j]), \"imag\", [5, 6])"),
        Op::new("unpack(x, count)", unpack)
            .yields(Yields::Tensors, &[])
            .summary("`tuple(x)`, which must have exactly `count` items: what `a, b = x` means.")
            .example("rows, columns = zeros((2, 3)).shape; columns"),
        Op::new("let(x)", |_: &mut Builder, x: Object| Ok(x))
            .summary("`x` itself, which gives it a name: what `n = 3` means.")
            .example("n = 3; arange(n)"),
    ]
}

fn size(_: &mut Builder, x: Value, axes: Option<Vec<i128>>) -> Result<Object> {
    let axes = axes.map(|axes| shapes::axes(&axes, x.rank())).transpose()?;
    Ok(Object::int(axes.map_or(x.size(), |axes| axes.iter().map(|&axis| x.shape()[axis]).product())))
}

fn count(x: &Object) -> Result<usize> {
    match x {
        Object::Tuple(items) | Object::List(items) => Ok(items.len()),
        Object::Tensor(x) if x.rank() > 0 => Ok(x.shape()[0]),
        other => bail!(UnsupportedDtype, "{other} has no length"),
    }
}

fn len(_: &mut Builder, x: Object) -> Result<Object> {
    count(&x).map(Object::int)
}

fn dtype(g: &mut Builder, x: Object) -> Result<Object> {
    Ok(Object::DType(match &x {
        Object::Tensor(x) => x.dtype(),
        Object::Tuple(items) if !items.fields().is_empty() => return attribute(g, x.clone(), "dtype".into()),
        Object::List(_) => Value::from_object(g, &x)?.dtype(),
        _ => Argument::from_object(g, &x)?,
    }))
}

/// The only element of `x`. `escapes` says that its value, and not just its truth, goes on into the program,
/// which gradients must know.
fn item(g: &mut Builder, x: Object, escapes: bool) -> Result<Scalar> {
    match x {
        Object::Number(number) => Ok(number),
        _ => match Value::from_object(g, &x)? {
            x if x.size() == 1 => {
                if escapes {
                    g.note_escape(&x);
                }
                g.item(&x)
            }
            x => bail!(InvalidArgument, "needs exactly one element, and there are {}", x.size()),
        },
    }
}

fn int(g: &mut Builder, x: Object) -> Result<Scalar> {
    let x = rounded_number(g, &x)?;
    Ok(Scalar::Int(match x {
        Scalar::Bool(flag) => flag.into(),
        Scalar::Int(value) => value,
        Scalar::Float(value) if value.abs() < 2f64.powi(127) => value as i128,
        Scalar::Float(_) => bail!(InvalidArgument, "cannot convert {x} to an integer of 128 bits"),
        Scalar::Complex(..) => bail!(UnsupportedDtype, "cannot convert {x} to an integer"),
    }))
}

fn float(g: &mut Builder, x: Object) -> Result<Scalar> {
    match &x {
        Object::Str(text) => match text.trim().parse() {
            Ok(value) => Ok(Scalar::Float(value)),
            Err(_) => bail!(InvalidArgument, "cannot convert {x} to a float"),
        },
        _ => f64::from_object(g, &x).map(Scalar::Float),
    }
}

fn complex(_: &mut Builder, real: Scalar, imag: Scalar) -> Result<Scalar> {
    let ((a, b), (c, d)) = (real.parts(), imag.parts());
    Ok(Scalar::Complex(
        a - d,
        if matches!(real, Scalar::Complex(..)) && c == 0.0 {
            b
        } else if b == 0.0 {
            c
        } else {
            b + c
        },
    ))
}

fn tuple(g: &mut Builder, items: Object) -> Result<Object> {
    let items = items.items(g)?;
    Object::tuple(g, items)
}

fn attribute(_: &mut Builder, x: Object, name: Arc<str>) -> Result<Object> {
    let fields = x.sequence().map_or(&[][..], Sequence::fields);
    let index = fields.iter().position(|field| **field == *name);
    index.and_then(|index| x.sequence()?.get(index)).ok_or_else(|| {
        let of_tensors = ["T", "mT", "real", "imag", "shape", "ndim", "size", "dtype"];
        let hint = did_you_mean(&name, if fields.is_empty() { &of_tensors } else { fields }.iter().copied());
        error!(InvalidArgument, "{x} has no attribute {name:?} (a method must be called){hint}")
    })
}

fn set_attribute(g: &mut Builder, x: Value, name: Arc<str>, value: Value) -> Result<Value> {
    let names = ["real", "imag"];
    let Some(index) = names.iter().position(|known| **known == *name) else {
        bail!(InvalidArgument, "cannot set the attribute {name:?}{}", hint_or_choices(&name, names));
    };
    let is_complex = x.dtype().kind() == Kind::Complex;
    if index == 1 && !is_complex {
        bail!(UnsupportedDtype, "a tensor of {} has no imaginary part to set", x.dtype());
    }
    let value = g.cast(&value, x.dtype().real())?;
    let value = shapes::fit(g, &value, x.shape())?;
    if !is_complex {
        return Ok(value);
    }
    let mut both = parts(g, &x)?;
    both[index] = value;
    binary(g, Function::Complex, &both[0], &both[1])
}

fn unpack(g: &mut Builder, x: Object, expected: i128) -> Result<Object> {
    match count(&x)? {
        found if found as i128 == expected => tuple(g, x),
        found => bail!(InvalidArgument, "expected {expected} values to unpack, and there are {found}"),
    }
}
