//! Converts objects to the types that lowerings declare, computing them if they are lazy.

use std::sync::Arc;

use arrayd_graph::{Builder, Value};
use arrayd_tensor::{DType, Result, Scalar, bail};

use crate::literal::to_tensor;
use crate::object::Object;
use crate::promotion::Operand;

/// The longest list of axes, lengths or bounds that can be valid. A longer one is refused without being
/// computed.
const LONGEST_PER_AXIS: usize = 64;

pub(crate) trait Argument: Sized {
    /// Whether a list of these has one entry for each axis.
    const IS_PER_AXIS: bool = false;

    fn from_object(g: &mut Builder, object: &Object) -> Result<Self>;
}

/// Converts the argument for the parameter `name`, which an error then mentions.
pub(crate) fn named_argument<T: Argument>(g: &mut Builder, name: &str, object: &Object) -> Result<T> {
    T::from_object(g, object).map_err(|error| error.about(name))
}

impl Argument for Object {
    fn from_object(_: &mut Builder, object: &Object) -> Result<Self> {
        Ok(object.clone())
    }
}

impl Argument for Value {
    fn from_object(g: &mut Builder, object: &Object) -> Result<Self> {
        to_tensor(g, object, None)
    }
}

impl Argument for Operand {
    fn from_object(g: &mut Builder, object: &Object) -> Result<Self> {
        Operand::new(g, object)
    }
}

impl Argument for Scalar {
    fn from_object(g: &mut Builder, object: &Object) -> Result<Self> {
        match object {
            Object::Number(number) => Ok(*number),
            Object::Tensor(x) if x.rank() == 0 => {
                g.note_escape(x);
                g.item(x)
            }
            other => bail!(UnsupportedDtype, "expected a single number, not {other}"),
        }
    }
}

/// Converts a number that the caller will round or test for truth. Such a result has no gradient anyway, so
/// this does not record that the value has escaped from the graph.
pub(crate) fn rounded_number(g: &mut Builder, object: &Object) -> Result<Scalar> {
    match object {
        Object::Tensor(x) if x.rank() == 0 => g.item(x),
        other => Scalar::from_object(g, other),
    }
}

impl Argument for i128 {
    const IS_PER_AXIS: bool = true;

    fn from_object(g: &mut Builder, object: &Object) -> Result<Self> {
        match object {
            Object::Tensor(x) if x.rank() == 0 && x.dtype().is_integer() => {
                let number = g.item(x)?;
                Self::from_object(g, &number.into())
            }
            Object::Number(Scalar::Int(value)) => Ok(*value),
            Object::Number(Scalar::Bool(value)) => Ok((*value).into()),
            other => bail!(UnsupportedDtype, "expected an integer, not {other}"),
        }
    }
}

/// An integer in a list that may be of any length, such as an axis that can be named again and again.
#[derive(Clone, Copy)]
pub(crate) struct Repeatable(pub i128);

impl Repeatable {
    pub fn integers(list: Vec<Self>) -> Vec<i128> {
        list.into_iter().map(|Self(value)| value).collect()
    }
}

impl Argument for Repeatable {
    fn from_object(g: &mut Builder, object: &Object) -> Result<Self> {
        i128::from_object(g, object).map(Self)
    }
}

impl Argument for f64 {
    fn from_object(g: &mut Builder, object: &Object) -> Result<Self> {
        match Scalar::from_object(g, object)? {
            number @ Scalar::Complex(..) => bail!(UnsupportedDtype, "expected a real number, not {number}"),
            number => Ok(number.parts().0),
        }
    }
}

impl Argument for bool {
    fn from_object(g: &mut Builder, object: &Object) -> Result<Self> {
        Ok(rounded_number(g, object)?.parts() != (0.0, 0.0))
    }
}

impl Argument for Arc<str> {
    fn from_object(_: &mut Builder, object: &Object) -> Result<Self> {
        match object {
            Object::Str(text) => Ok(text.clone()),
            other => bail!(UnsupportedDtype, "expected a string, not {other}"),
        }
    }
}

impl Argument for DType {
    fn from_object(_: &mut Builder, object: &Object) -> Result<Self> {
        match object {
            Object::DType(dtype) => Ok(*dtype),
            Object::Str(name) => name.parse(),
            other => bail!(UnsupportedDtype, "expected a dtype, not {other}"),
        }
    }
}

impl<T: Argument> Argument for Option<T> {
    const IS_PER_AXIS: bool = T::IS_PER_AXIS;

    fn from_object(g: &mut Builder, object: &Object) -> Result<Self> {
        match object {
            Object::None => Ok(None),
            other => T::from_object(g, other).map(Some),
        }
    }
}

/// A list, a 1-d tensor, or one item alone, as NumPy takes shapes and axes.
impl<T: Argument> Argument for Vec<T> {
    fn from_object(g: &mut Builder, object: &Object) -> Result<Self> {
        let admit = |g: &mut Builder, len: usize| match len {
            0..=LONGEST_PER_AXIS => Ok(()),
            _ if T::IS_PER_AXIS => {
                bail!(InvalidArgument, "expected one entry for each axis, not {len} entries")
            }
            _ => g.account(len.saturating_mul(size_of::<Object>())),
        };
        match object {
            Object::Tuple(items) | Object::List(items) => {
                admit(g, items.len())?;
                items.iter().enumerate().map(|(index, item)| convert_item(g, index, &item)).collect()
            }
            Object::Tensor(x) if x.rank() == 1 => {
                admit(g, x.size())?;
                g.note_escape(x);
                let numbers = g.evaluate(x)?;
                numbers
                    .scalars()
                    .enumerate()
                    .map(|(index, number)| convert_item(g, index, &number.into()))
                    .collect()
            }
            single => Ok(vec![T::from_object(g, single)?]),
        }
    }
}

/// Converts one item of a list. Converting may create a node, so a long list is charged after each item.
fn convert_item<T: Argument>(g: &mut Builder, index: usize, item: &Object) -> Result<T> {
    if index >= LONGEST_PER_AXIS {
        g.account(0)?;
    }
    T::from_object(g, item)
}

/// The argument `device`. It is checked and then ignored, since a whole request runs on one device.
pub(crate) struct Device;

impl Argument for Device {
    fn from_object(_: &mut Builder, object: &Object) -> Result<Self> {
        match object {
            Object::None => Ok(Self),
            Object::Str(name) if &**name == "cpu" => Ok(Self),
            other => bail!(
                InvalidArgument,
                "must be None or \"cpu\", not {other}; a request chooses its own device"
            ),
        }
    }
}
