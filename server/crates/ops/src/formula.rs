//! Arithmetic in a lowering, written with operators and computed by NumPy's rules.

use std::ops::{Add, Div, Mul, Sub};
use std::rc::Rc;

use arrayd_graph::{Builder, Function, Value};
use arrayd_tensor::Result;

use crate::literal::to_tensor;
use crate::operator::Operator;
use crate::promotion::Operand;
use crate::{ufuncs, weak};

/// An expression that promotes and broadcasts as it would in a program. Plain numbers are weak.
///
/// `(term(&x) * 0.5 - &low).value(g)` lowers as `x * 0.5 - low` would.
#[derive(Clone)]
pub(crate) enum Formula {
    Leaf(Operand),
    Binary(Function, Rc<[Formula; 2]>),
}

pub(crate) fn term(value: impl Into<Formula>) -> Formula {
    value.into()
}

impl Formula {
    /// The element-wise `function` of this and `other`.
    pub fn with(self, function: Function, other: impl Into<Self>) -> Self {
        Self::Binary(function, Rc::new([self, other.into()]))
    }

    /// Adds the expression's nodes to the graph.
    pub fn value(&self, g: &mut Builder) -> Result<Value> {
        match self.operand(g)? {
            Operand::Strong(value) => Ok(value),
            Operand::Weak(number) => to_tensor(g, &number.into(), None),
        }
    }

    fn operand(&self, g: &mut Builder) -> Result<Operand> {
        let (function, [a, b]) = match self {
            Self::Leaf(operand) => return Ok(operand.clone()),
            Self::Binary(function, operands) => (*function, &**operands),
        };
        let a = a.operand(g)?;
        let b = b.operand(g)?;
        match (python_operator(function), &a, &b) {
            (Some(operator), Operand::Weak(a), Operand::Weak(b)) => {
                weak::binary(g, operator, *a, *b).map(Operand::Weak)
            }
            _ => ufuncs::call(g, function, &a, &b).map(Operand::Strong),
        }
    }
}

/// The arithmetic operator that is `function`. On two plain numbers, it gives a plain number.
fn python_operator(function: Function) -> Option<Operator> {
    match function {
        Function::Add => Some(Operator::Add),
        Function::Subtract => Some(Operator::Subtract),
        Function::Multiply => Some(Operator::Multiply),
        Function::Divide => Some(Operator::Divide),
        _ => None,
    }
}

impl From<&Value> for Formula {
    fn from(value: &Value) -> Self {
        Self::Leaf(value.into())
    }
}

impl From<&Formula> for Formula {
    fn from(formula: &Formula) -> Self {
        formula.clone()
    }
}

impl From<f64> for Formula {
    fn from(number: f64) -> Self {
        Self::Leaf(number.into())
    }
}

impl From<usize> for Formula {
    fn from(number: usize) -> Self {
        Self::Leaf(number.into())
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $function:ident,)*) => {$(
        impl<T: Into<Formula>> $trait<T> for Formula {
            type Output = Formula;

            fn $method(self, other: T) -> Formula {
                self.with(Function::$function, other)
            }
        }

        impl<T: Into<Formula>> $trait<T> for &Formula {
            type Output = Formula;

            fn $method(self, other: T) -> Formula {
                self.clone().with(Function::$function, other)
            }
        }
    )*};
}

operators! {
    Add add Add,
    Sub sub Subtract,
    Mul mul Multiply,
    Div div Divide,
}
