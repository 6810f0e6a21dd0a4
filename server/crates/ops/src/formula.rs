//! Arithmetic in a lowering, written with operators and computed by NumPy's rules.

use std::ops::{Add, Div, Mul, Sub};
use std::rc::Rc;

use arrayd_graph::{Builder, Value};
use arrayd_tensor::{Result, Scalar};

use crate::argument::Argument;
use crate::families::operator_name;
use crate::object::Object;
use crate::{find_op, weak};

/// An expression that promotes and broadcasts as it would in a program. Plain numbers are weak.
#[derive(Clone)]
pub(crate) enum Formula {
    Leaf(Object),
    /// An operator's symbol or an op's name, and its two operands.
    Binary(&'static str, Rc<[Formula; 2]>),
}

pub(crate) fn term(value: impl Into<Formula>) -> Formula {
    value.into()
}

impl Formula {
    /// The element-wise `op` of this and `other`.
    pub fn with(self, op: &'static str, other: impl Into<Self>) -> Self {
        Self::Binary(op, Rc::new([self, other.into()]))
    }

    pub fn value(&self, g: &mut Builder) -> Result<Value> {
        let object = self.object(g)?;
        Value::from_object(g, &object)
    }

    fn object(&self, g: &mut Builder) -> Result<Object> {
        match self {
            Self::Leaf(object) => Ok(object.clone()),
            Self::Binary(op, operands) => match (operands[0].object(g)?, operands[1].object(g)?) {
                (Object::Number(a), Object::Number(b)) => weak::binary(g, op, a, b).map(Object::Number),
                (a, b) => find_op(operator_name(op, 2).unwrap_or(op))?.call(g, &[a, b]),
            },
        }
    }
}

impl From<&Value> for Formula {
    fn from(value: &Value) -> Self {
        Self::Leaf(value.clone().into())
    }
}

impl From<&Formula> for Formula {
    fn from(formula: &Formula) -> Self {
        formula.clone()
    }
}

impl From<f64> for Formula {
    fn from(number: f64) -> Self {
        Self::Leaf(Scalar::Float(number).into())
    }
}

impl From<usize> for Formula {
    fn from(number: usize) -> Self {
        Self::Leaf(Object::int(number))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $symbol:literal,)*) => {$(
        impl<T: Into<Formula>> $trait<T> for Formula {
            type Output = Formula;

            fn $method(self, other: T) -> Formula {
                self.with($symbol, other)
            }
        }

        impl<T: Into<Formula>> $trait<T> for &Formula {
            type Output = Formula;

            fn $method(self, other: T) -> Formula {
                self.clone().with($symbol, other)
            }
        }
    )*};
}

operators! {
    Add add "+",
    Sub sub "-",
    Mul mul "*",
    Div div "/",
}
