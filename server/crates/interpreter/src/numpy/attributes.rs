//! The attributes of arrays, and the methods and functions of NumPy that are not ops.

use std::rc::Rc;

use arrayd_ops::Object;
use arrayd_tensor::{Kind, Result, bail};

use super::Results;
use crate::array::Array;
use crate::namespaces::{Native, op};
use crate::runtime::Runtime;
use crate::value::{Call, Val};

/// The attributes that an op gives, with its name.
pub(super) const ATTRIBUTES: [(&str, &str); 8] = [
    ("T", "permute_dims"),
    ("mT", "matrix_transpose"),
    ("real", "real"),
    ("imag", "imag"),
    ("shape", "shape"),
    ("ndim", "ndim"),
    ("size", "size"),
    ("dtype", "dtype"),
];

pub(super) const NATIVES: &[Native] = &[
    Native { name: "array_copy", run: copy },
    Native { name: "array_reshape", run: |rt, call| with_lengths_joined(rt, "reshape", call) },
    Native { name: "array_transpose", run: |rt, call| with_lengths_joined(rt, "permute_dims", call) },
    Native { name: "numpy_may_share_memory", run: may_share_memory },
    // Overflow and division by zero are never reported, so there is nothing to switch off.
    Native { name: "numpy_errstate", run: errstate },
    Native { name: "bare_write_count", run: write_count },
    Native { name: "private_add_at", run: add_at },
];

impl Runtime<'_, '_> {
    /// The attribute `name` of an array, or of anything else that NumPy takes for one, if there is one.
    pub fn array_attribute(&mut self, owner: &Val, name: &str) -> Result<Option<Val>> {
        if let Val::Array(x) = owner {
            let layout = x.layout();
            match name {
                "shape" => {
                    return self
                        .heap
                        .items(layout.shape.iter().copied().map(Val::int))
                        .map(Val::tuple)
                        .map(Some);
                }
                "ndim" => return Ok(Some(Val::int(layout.shape.len()))),
                "size" => return Ok(Some(Val::int(layout.size()))),
                "dtype" => return Ok(Some(Val::DType(x.dtype()))),
                "itemsize" => return Ok(Some(Val::int(x.dtype().size()))),
                "nbytes" => return Ok(Some(Val::int(x.bytes()))),
                "T" if x.own_node().is_none() => {
                    let mut turned = layout.clone();
                    turned.shape.reverse();
                    turned.strides.reverse();
                    return x.view(&self.heap, turned).map(Val::Array).map(Some);
                }
                _ => {}
            }
        }
        match (owner, name) {
            (Val::Scalar(dtype, _), "dtype") => return Ok(Some(Val::DType(*dtype))),
            (Val::Scalar(dtype, _), "itemsize" | "nbytes") => return Ok(Some(Val::int(dtype.size()))),
            _ => {}
        }
        let found = ATTRIBUTES.iter().find(|(known, _)| *known == name);
        found.map(|(_, name)| self.call_op(op(name), Call::of([owner.clone()]))).transpose()
    }

    pub fn array_attribute_names() -> impl Iterator<Item = &'static str> {
        ATTRIBUTES.iter().map(|(name, _)| *name)
    }

    pub fn set_array_attribute(&mut self, x: &Rc<Array>, name: &str, value: Val) -> Result<()> {
        let owner = Val::Array(x.clone());
        match name {
            "imag" if x.dtype().kind() != Kind::Complex => {
                bail!(UnsupportedDtype, "a tensor of {} has no imaginary part to set", x.dtype())
            }
            "real" | "imag" => self
                .call_op(op(name), Call::of([owner]))
                .and_then(|part| self.set_item(&part, &[Val::Ellipsis], value)),
            "shape" => match self.call_op(op("reshape"), Call::of([owner, value]))? {
                Val::Array(view) if Rc::ptr_eq(&view.base, &x.base) || view.layout().size() == 0 => {
                    x.reshape_as(&view);
                    view.own_node().into_iter().for_each(|node| x.remember(node));
                    Ok(())
                }
                _ => bail!(
                    InvalidArgument,
                    "this shape may need a copy of the array; write x = x.reshape(shape)"
                ),
            },
            _ => bail!(
                InvalidArgument,
                "cannot set the attribute {name:?}; only shape, real and imag can be set"
            ),
        }
    }
}

/// Unlike the function, the method gives C order.
fn copy(rt: &mut Runtime<'_, '_>, mut call: Call) -> Result<Val> {
    let order = call.take_keyword("order");
    match (call.positional(1, 2)?, &order) {
        ([x], None) => rt.copy_in_c_order(x.clone()),
        ([x, order], _) | ([x], Some(order)) => {
            rt.call_op(op("copy"), Call::of([x.clone()])).and_then(|copy| rt.in_order(copy, order))
        }
        _ => bail!(InvalidArgument, "takes only an order"),
    }
}

/// `x.reshape(2, 3)` is `reshape(x, (2, 3))`.
fn with_lengths_joined(rt: &mut Runtime<'_, '_>, name: &str, mut call: Call) -> Result<Val> {
    if call.args.len() > 2 {
        let lengths = Val::tuple(rt.heap.items(call.args.drain(1..))?);
        call.args.push(lengths);
    }
    rt.call_op(op(name), call)
}

fn may_share_memory(_: &mut Runtime<'_, '_>, call: Call) -> Result<Val> {
    let [Val::Array(a), Val::Array(b)] = call.positional(2, 2)? else { return Ok(Val::Bool(false)) };
    let [a_places, b_places] =
        [a, b].map(|x| if x.layout().size() == 0 { 0..0 } else { x.layout().extent() });
    Ok(Val::Bool(
        Rc::ptr_eq(&a.base, &b.base) && a_places.start.max(b_places.start) < a_places.end.min(b_places.end),
    ))
}

fn errstate(_: &mut Runtime<'_, '_>, call: Call) -> Result<Val> {
    if call
        .values()
        .any(|value| !matches!(value, Val::Str(action) if matches!(&*action.text, "ignore" | "warn")))
    {
        bail!(InvalidArgument, "floating-point errors can only be ignored");
    }
    Ok(Val::Ellipsis)
}

/// The number of writes so far to an array and to its views.
fn write_count(_: &mut Runtime<'_, '_>, call: Call) -> Result<Val> {
    match &call.positional(1, 1)?[0] {
        Val::Array(x) => Ok(Val::Int(x.base.writes.get().into())),
        _ => Ok(Val::Int(0)),
    }
}

/// A vector with `values` added at `positions`, which are in range. It is neither of `bool` nor of 16-bit floats.
fn add_at(rt: &mut Runtime<'_, '_>, call: Call) -> Result<Val> {
    rt.lower(call, Results::InCOrder, true, |rt, objects| match &objects.args[..] {
        [Object::Tensor(x), Object::Tensor(positions), Object::Tensor(values)] => {
            rt.g.scatter_add(x, positions, values, 0).map(Object::Tensor)
        }
        _ => bail!(Internal, "add_at takes three vectors"),
    })
}
