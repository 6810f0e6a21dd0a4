//! What a step takes and yields: a lazy tensor, or one of a few Python values.

use std::fmt;
use std::sync::Arc;

use arrayd_graph::{Builder, Value};
use arrayd_request::NumberList;
use arrayd_tensor::{DType, Result, Scalar, Tuple, bail};

use crate::sequence::Sequence;

#[derive(Clone, Debug)]
pub(crate) enum Object {
    None,
    /// Weak: it takes the dtype of a tensor that it meets.
    Number(Scalar),
    Str(Arc<str>),
    DType(DType),
    Tensor(Value),
    Tuple(Sequence),
    List(Sequence),
    /// Start, stop and step, each `None`, a number or a tensor.
    Slice(Arc<[Object; 3]>),
    Ellipsis,
}

impl Object {
    pub fn int(value: usize) -> Self {
        Self::Number(Scalar::Int(value as i128))
    }

    pub fn tuple(g: &mut Builder, items: impl IntoIterator<Item = impl Into<Object>>) -> Result<Self> {
        Sequence::new(g, items.into_iter().map(Into::into).collect()).map(Self::Tuple)
    }

    /// A tuple whose items can also be had as attributes.
    pub fn named(
        g: &mut Builder,
        fields: &'static [&'static str],
        items: impl IntoIterator<Item = impl Into<Object>>,
    ) -> Result<Self> {
        let items = Sequence::new(g, items.into_iter().map(Into::into).collect())?;
        Ok(Self::Tuple(items.with_fields(fields)))
    }

    pub fn sequence(&self) -> Option<&Sequence> {
        match self {
            Self::Tuple(items) | Self::List(items) => Some(items),
            _ => None,
        }
    }

    /// What iterating over it gives: a sequence's items, or a tensor's rows.
    pub fn items(&self, g: &mut Builder) -> Result<Vec<Object>> {
        match self {
            Self::Tuple(items) | Self::List(items) => {
                if items.packed().is_some() {
                    g.account(items.len() * (size_of::<Object>() + size_of::<NumberList>()))?;
                }
                Ok(items.iter().collect())
            }
            Self::Tensor(x) if x.rank() > 0 => {
                g.account(x.shape()[0].saturating_mul(size_of::<Object>()))?;
                let row = |index: usize| {
                    g.account(0)?;
                    let row = g.slice(x, 0, index..index + 1)?;
                    Ok(g.reshape(&row, &x.shape()[1..])?.into())
                };
                (0..x.shape()[0]).map(row).collect()
            }
            other => bail!(UnsupportedDtype, "expected a sequence, not {other}"),
        }
    }
}

impl From<Value> for Object {
    fn from(value: Value) -> Self {
        Self::Tensor(value)
    }
}

impl From<Scalar> for Object {
    fn from(number: Scalar) -> Self {
        Self::Number(number)
    }
}

/// Names the object in a message, briefly.
impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("None"),
            Self::Number(number) => number.fmt(f),
            Self::Str(text) => write!(f, "the string {:?}", text.chars().take(64).collect::<String>()),
            Self::DType(dtype) => write!(f, "the dtype {dtype}"),
            Self::Tensor(x) => write!(f, "a tensor of {} with shape {}", x.dtype(), Tuple(x.shape())),
            Self::Tuple(items) => write!(f, "a tuple of length {}", items.len()),
            Self::List(items) => write!(f, "a list of length {}", items.len()),
            Self::Slice(_) => f.write_str("a slice"),
            Self::Ellipsis => f.write_str("an ellipsis"),
        }
    }
}
