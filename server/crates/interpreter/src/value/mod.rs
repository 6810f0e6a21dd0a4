//! The values that a program computes with.

mod dict;
mod heap;

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use arrayd_cpu::direct::Element;
use arrayd_tensor::{DType, Result, Scalar, bail};
use smallvec::SmallVec;

pub(crate) use self::dict::Dict;
pub(crate) use self::heap::{Heap, Items, List, Registry, Weight};
use crate::array::Array;
use crate::code::{Function, Name};
use crate::direct::Formula;
use crate::namespaces::Builtin;
use crate::python::Iter;

/// A Python value. Its tag is a whole word, so that it is moved in whole words.
#[derive(Clone, Default)]
#[repr(u64)]
pub(crate) enum Val {
    /// What a variable holds before it is assigned. No expression gives it.
    #[default]
    Unset,
    /// What a variable holds once functions share it: a list of its one value.
    Cell(List),
    None,
    Ellipsis,
    Bool(bool),
    Int(i128),
    Float(f64),
    Complex(f64, f64),
    /// One of NumPy's scalars, whose value is known. One that has yet to be computed is an [`Array`].
    Scalar(DType, Element),
    Array(Rc<Array>),
    /// An array that is about to be computed. It lies only on the stack, and so has no alias.
    Formula(Box<Formula>),
    DType(DType),
    Str(Rc<Text>),
    Tuple(Rc<Tuple>),
    List(List),
    Dict(Rc<RefCell<Dict>>),
    Range(Range),
    /// A slice whose bounds are plain integers, or [`OPEN`].
    Slice([i64; 3]),
    /// Any other slice.
    OtherSlice(Rc<Tuple>),
    Iterator(Rc<RefCell<Iter>>),
    Function(Rc<Closure>),
    Builtin(Builtin),
    Method(Rc<Method>),
}

/// A bound of a slice that is left out.
pub(crate) const OPEN: i64 = i64::MIN;

pub(crate) struct Text {
    pub text: Arc<str>,
    _weight: Weight,
}

pub(crate) struct Tuple {
    pub items: Items,
    /// The names of the items, if it is a named tuple.
    pub fields: &'static [&'static str],
}

#[derive(Clone, Copy)]
pub(crate) struct Range {
    pub start: i64,
    pub step: i64,
    pub len: usize,
}

impl Range {
    #[inline(always)]
    pub fn pop_first(&mut self) -> Option<i64> {
        self.len = self.len.checked_sub(1)?;
        let second = self.start.wrapping_add(self.step);
        Some(std::mem::replace(&mut self.start, second))
    }

    pub fn at(self, index: usize) -> i128 {
        i128::from(self.start) + index as i128 * i128::from(self.step)
    }
}

/// A function that a program has defined.
pub(crate) struct Closure {
    pub function: Arc<Function>,
    /// The defaults of its parameters, and then the cells that it captures.
    pub held: Items,
    /// Where the globals of its module start among the machine's.
    pub globals: usize,
}

/// A built-in function with its first argument.
pub(crate) struct Method {
    pub function: Builtin,
    pub owner: Val,
    pub _weight: Weight,
}

/// The arguments of a call.
#[derive(Default)]
pub(crate) struct Call {
    pub args: SmallVec<[Val; 4]>,
    pub keywords: Vec<(Name, Val)>,
}

impl Call {
    pub fn of(args: impl IntoIterator<Item = Val>) -> Self {
        Self { args: args.into_iter().collect(), keywords: Vec::new() }
    }

    pub fn values(&self) -> impl Iterator<Item = &Val> {
        self.args.iter().chain(self.keywords.iter().map(|(_, value)| value))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Val> {
        self.args.iter_mut().chain(self.keywords.iter_mut().map(|(_, value)| value))
    }

    pub fn keyword(&self, name: &str) -> Option<&Val> {
        self.keywords.iter().find(|(known, _)| **known == *name).map(|(_, value)| value)
    }

    pub fn take_keyword(&mut self, name: &str) -> Option<Val> {
        let at = self.keywords.iter().position(|(known, _)| **known == *name)?;
        Some(self.keywords.remove(at).1)
    }

    /// The positional arguments, if there are from `least` to `most` and no others.
    pub fn positional(&self, least: usize, most: usize) -> Result<&[Val]> {
        if let Some((name, _)) = self.keywords.first() {
            bail!(InvalidArgument, "unknown argument {name:?}");
        }
        match self.args.len() {
            given if (least..=most).contains(&given) => Ok(&self.args),
            given if least == most => bail!(InvalidArgument, "takes {least} arguments, not {given}"),
            given => bail!(InvalidArgument, "takes {least} to {most} arguments, not {given}"),
        }
    }
}

impl From<Scalar> for Val {
    #[inline]
    fn from(number: Scalar) -> Self {
        match number {
            Scalar::Bool(value) => Self::Bool(value),
            Scalar::Int(value) => Self::Int(value),
            Scalar::Float(value) => Self::Float(value),
            Scalar::Complex(re, im) => Self::Complex(re, im),
        }
    }
}

impl Val {
    pub fn int(value: usize) -> Self {
        Self::Int(value as i128)
    }

    pub fn text(heap: &Rc<Heap>, text: impl Into<Arc<str>>) -> Result<Self> {
        let text = text.into();
        Ok(Self::Str(Rc::new(Text { _weight: heap.weigh(text.len() + 2 * size_of::<Text>())?, text })))
    }

    pub fn tuple(items: Items) -> Self {
        Self::Tuple(Rc::new(Tuple { items, fields: &[] }))
    }

    /// Whether it is one of the commonest values that need no call to be dropped.
    #[inline(always)]
    pub fn owns_nothing(&self) -> bool {
        use Val::*;
        matches!(self, Unset | None | Bool(_) | Int(_) | Float(_) | Scalar(..) | Slice(_))
    }

    /// Gives the variable that holds it a new value, which is made in its place.
    #[inline(always)]
    pub fn assign(&mut self, value: impl FnOnce() -> Self) {
        match self {
            Self::Cell(cell) => drop(std::mem::replace(&mut cell.borrow_mut().as_mut_slice()[0], value())),
            _ if self.owns_nothing() => std::mem::forget(std::mem::replace(self, value())),
            _ => *self = value(),
        }
    }

    /// Its value, if it is one of Python's numbers.
    #[inline]
    pub fn number(&self) -> Option<Scalar> {
        Some(match *self {
            Self::Bool(value) => Scalar::Bool(value),
            Self::Int(value) => Scalar::Int(value),
            Self::Float(value) => Scalar::Float(value),
            Self::Complex(re, im) => Scalar::Complex(re, im),
            _ => return None,
        })
    }

    /// The same for NumPy's scalars too, but not for its dates and durations, which are no numbers.
    #[inline]
    pub fn known_number(&self) -> Option<Scalar> {
        match *self {
            Self::Scalar(DType::Float64, element) => Some(Scalar::Float(f64::from_bits(element as u64))),
            Self::Scalar(dtype, _) if dtype.is_time() => None,
            Self::Scalar(dtype, element) => Some(Scalar::read(dtype, &element.to_le_bytes())),
            _ => self.number(),
        }
    }

    /// Whether it is an array or one of NumPy's scalars.
    pub fn is_numpy(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Scalar(..) | Self::Formula(_))
    }

    /// Hands `read` the items, if it is a list or a tuple.
    pub fn with_items<T>(&self, read: impl FnOnce(&[Val]) -> T) -> Option<T> {
        match self {
            Self::Tuple(tuple) => Some(read(&tuple.items)),
            Self::List(list) => Some(read(&list.borrow())),
            _ => None,
        }
    }

    /// Python's `is`.
    pub fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::None, Self::None) | (Self::Ellipsis, Self::Ellipsis) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Complex(a, b), Self::Complex(c, d)) => {
                (a.to_bits(), b.to_bits()) == (c.to_bits(), d.to_bits())
            }
            (Self::Scalar(a, x), Self::Scalar(b, y)) => (a, x) == (b, y),
            (Self::Range(a), Self::Range(b)) => (a.start, a.step, a.len) == (b.start, b.step, b.len),
            (Self::Slice(a), Self::Slice(b)) => a == b,
            (Self::OtherSlice(a), Self::OtherSlice(b)) => Rc::ptr_eq(a, b),
            (Self::Iterator(a), Self::Iterator(b)) => Rc::ptr_eq(a, b),
            (Self::DType(a), Self::DType(b)) => a == b,
            (Self::Str(a), Self::Str(b)) => a.text == b.text,
            (Self::Array(a), Self::Array(b)) => Rc::ptr_eq(a, b),
            (Self::Tuple(a), Self::Tuple(b)) => Rc::ptr_eq(a, b),
            (Self::List(a), Self::List(b)) => Rc::ptr_eq(a, b),
            (Self::Dict(a), Self::Dict(b)) => Rc::ptr_eq(a, b),
            (Self::Function(a), Self::Function(b)) => Rc::ptr_eq(a, b),
            (Self::Builtin(a), Self::Builtin(b)) => a.is(*b),
            _ => false,
        }
    }
}

/// Names the value in a message, briefly.
impl fmt::Display for Val {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(number) = self.known_number() {
            return number.fmt(f);
        }
        match self {
            Self::None => f.write_str("None"),
            Self::Ellipsis => f.write_str("an ellipsis"),
            Self::Array(x) => {
                write!(f, "a tensor of {} with shape {}", x.dtype(), arrayd_tensor::Tuple(&x.layout().shape))
            }
            Self::Scalar(dtype, _) => write!(f, "a scalar of {dtype}"),
            Self::DType(dtype) => write!(f, "the dtype {dtype}"),
            Self::Str(text) => write!(f, "the string {:?}", text.text.chars().take(64).collect::<String>()),
            Self::Tuple(tuple) => write!(f, "a tuple of length {}", tuple.items.len()),
            Self::List(list) => write!(f, "a list of length {}", list.borrow().len()),
            Self::Dict(_) => f.write_str("a dict"),
            Self::Range(_) => f.write_str("a range"),
            Self::Slice(_) | Self::OtherSlice(_) => f.write_str("a slice"),
            Self::Iterator(_) => f.write_str("an iterator"),
            Self::Function(closure) => {
                write!(f, "the function {}, which is not called", closure.function.name)
            }
            Self::Builtin(builtin) => builtin.fmt(f),
            Self::Method(method) => write!(f, "the method {}, which must be called", method.function.name()),
            _ => f.write_str("a tensor"),
        }
    }
}
