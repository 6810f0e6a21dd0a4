//! The syntax tree. Runs of operators and of suffixes are flat lists, so that the tree is only as
//! deep as its brackets, and walking or dropping it needs little stack.

use arrayd_request::Arg;
use arrayd_tensor::{Error, Position, Result, Scalar};

/// One statement of a program.
pub enum Statement<'a> {
    /// An expression on its own.
    Expression(Expr<'a>),
    /// `a = b = value`, with at least one target.
    Assignment { targets: Vec<Target<'a>>, value: Expr<'a> },
    /// `place += value` and its kin.
    Update { place: Place<'a>, operator: Operator, value: Expr<'a> },
}

/// What an assignment binds.
pub enum Target<'a> {
    Place(Place<'a>),
    /// `a, b` or `[a, b]`.
    Unpack(Vec<Target<'a>>, Position),
}

/// `name`, or `name[key]`.
pub struct Place<'a> {
    pub name: &'a str,
    pub key: Option<Expr<'a>>,
    pub position: Position,
}

/// An expression, and where it starts.
pub struct Expr<'a> {
    pub form: Form<'a>,
    pub position: Position,
}

/// The kinds of expression.
pub enum Form<'a> {
    Literal(Literal),
    Name(&'a str),
    List(Vec<Expr<'a>>),
    Tuple(Vec<Expr<'a>>),
    /// Start, stop and step; one that is left out is `None`.
    Slice(Box<[Expr<'a>; 3]>),
    /// An expression and at least one suffix, as in `x.T[0].sum()`.
    Chain(Box<Expr<'a>>, Vec<Suffix<'a>>),
    /// Operands and operators in postfix order: `a + b * c` is `a b c * +`.
    Formula(Vec<Term<'a>>),
}

/// A value that is written out.
pub enum Literal {
    None,
    Ellipsis,
    /// An integer without a minus sign. With one, it may be as large as 2**127.
    Integer(u128),
    Number(Scalar),
    Str(String),
}

/// What may follow an expression.
pub enum Suffix<'a> {
    Attribute(&'a str, Position),
    Call(Arguments<'a>, Position),
    /// Several keys are one tuple, as in Python.
    Subscript(Expr<'a>, Position),
}

/// The arguments of a call.
#[derive(Default)]
pub struct Arguments<'a> {
    pub positional: Vec<Expr<'a>>,
    pub keywords: Vec<(&'a str, Expr<'a>)>,
}

/// An item of a [`Form::Formula`].
pub enum Term<'a> {
    Operand(Expr<'a>),
    Unary(Operator),
    Binary(Operator),
}

/// An operator, and where it stands.
#[derive(Clone, Copy)]
pub struct Operator {
    pub symbol: &'static str,
    pub position: Position,
}

impl Literal {
    /// The literal that a minus sign makes of this one, if it is a number that has a negative.
    pub fn negated(&self) -> Option<Self> {
        Some(Self::Number(match *self {
            Self::Integer(magnitude) => Scalar::Int(0i128.checked_sub_unsigned(magnitude)?),
            Self::Number(Scalar::Float(value)) => Scalar::Float(-value),
            Self::Number(Scalar::Complex(re, im)) => Scalar::Complex(-re, -im),
            _ => return None,
        }))
    }

    pub fn into_arg(self, position: Position) -> Result<Arg> {
        Ok(match self {
            Self::None => Arg::None,
            Self::Ellipsis => Arg::Ellipsis,
            Self::Integer(magnitude) => {
                Arg::Number(Scalar::Int(magnitude.try_into().map_err(|_| past_128_bits(position))?))
            }
            Self::Number(number) => Arg::Number(number),
            Self::Str(text) => Arg::Str(text),
        })
    }
}

/// The refusal of an integer literal that is too large.
pub fn past_128_bits(position: Position) -> Error {
    invalid!(position, "the integer does not fit in 128 bits; write it as a float")
}
