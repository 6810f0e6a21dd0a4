//! Arithmetic on values of one shape, so that a derivative can be written as its formula.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Sub};

use arrayd_tensor::{Result, Scalar};
use smallvec::SmallVec;

use crate::{Builder, Function, Value};

/// Holds the terms of one formula. A failure is kept in the terms that follow from it.
pub(super) struct Algebra<'g, 'h> {
    g: RefCell<&'g mut Builder<'h>>,
    terms: RefCell<Vec<Result<Value>>>,
}

pub(super) trait Terms {
    fn build(&self, args: &[usize], build: &dyn Fn(&mut Builder, &[&Value]) -> Result<Value>) -> usize;
}

impl Terms for Algebra<'_, '_> {
    fn build(&self, args: &[usize], build: &dyn Fn(&mut Builder, &[&Value]) -> Result<Value>) -> usize {
        let mut terms = self.terms.borrow_mut();
        let args = args.iter().map(|&arg| terms[arg].as_ref().map_err(Clone::clone));
        let built = args
            .collect::<Result<SmallVec<[&Value; 3]>>>()
            .and_then(|args| build(&mut self.g.borrow_mut(), &args));
        terms.push(built);
        terms.len() - 1
    }
}

impl<'g, 'h> Algebra<'g, 'h> {
    pub fn new(g: &'g mut Builder<'h>) -> Self {
        Self { g: RefCell::new(g), terms: RefCell::default() }
    }

    pub fn term(&self, value: &Value) -> Term<'_> {
        Term { terms: self, index: self.build(&[], &|_, _| Ok(value.clone())) }
    }

    pub fn value(&self, term: Term<'_>) -> Result<Value> {
        self.terms.borrow()[term.index].clone()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Term<'a> {
    terms: &'a dyn Terms,
    index: usize,
}

impl Term<'_> {
    /// Any other value that the builder makes from this one.
    pub fn then(self, build: impl Fn(&mut Builder, &Value) -> Result<Value>) -> Self {
        Self { index: self.terms.build(&[self.index], &|g, args| build(g, args[0])), ..self }
    }

    pub fn apply(self, function: Function) -> Self {
        self.then(|g, x| g.map(function, &[x]))
    }

    pub fn with(self, function: Function, other: Self) -> Self {
        Self { index: self.terms.build(&[self.index, other.index], &|g, args| g.map(function, args)), ..self }
    }

    /// `number` in this term's dtype and shape.
    pub fn constant(self, number: f64) -> Self {
        self.then(|g, x| g.full(Scalar::Float(number), x.dtype, &x.shape))
    }

    pub fn equals(self, number: f64) -> Self {
        self.with(Function::Equal, self.constant(number))
    }

    /// `yes` where this term is true, and `no` elsewhere.
    pub fn select(self, yes: Self, no: Self) -> Self {
        let args = [self.index, yes.index, no.index];
        Self { index: self.terms.build(&args, &|g, args| g.map(Function::Select, args)), ..self }
    }

    /// This term where `condition` holds, and zero elsewhere.
    pub fn only(self, condition: Self) -> Self {
        condition.select(self, self.constant(0.0))
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $function:ident,)*) => {$(
        impl $operator for Term<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.with(Function::$function, other)
            }
        }

        impl $operator<f64> for Term<'_> {
            type Output = Self;

            fn $method(self, number: f64) -> Self {
                self.with(Function::$function, self.constant(number))
            }
        }

        impl<'a> $operator<Term<'a>> for f64 {
            type Output = Term<'a>;

            fn $method(self, term: Term<'a>) -> Term<'a> {
                term.constant(self).with(Function::$function, term)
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

impl Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply(Function::Negative)
    }
}
