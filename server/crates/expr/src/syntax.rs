//! The syntax tree. Runs of operators, of suffixes and of branches are flat lists, so that the tree is only as
//! deep as its brackets and blocks, and walking or dropping it needs little stack.

#![allow(
    missing_docs,
    reason = "the variants and fields are Python's, and those that are not plain say what they mean"
)]

use arrayd_request::Arg;
use arrayd_tensor::{Error, Position, Result, Scalar};

/// Statements that share an indentation.
pub type Block<'a> = Vec<Statement<'a>>;

/// A statement, and where it starts.
pub struct Statement<'a> {
    pub action: Action<'a>,
    pub position: Position,
}

/// The kinds of statement.
pub enum Action<'a> {
    /// An expression on its own.
    Expression(Expr<'a>),
    /// `a = b = value`, with at least one target.
    Assignment {
        targets: Vec<Target<'a>>,
        value: Expr<'a>,
    },
    /// `target += value` and its kin. The target does not unpack.
    Update {
        target: Box<Target<'a>>,
        operator: Operator,
        value: Expr<'a>,
    },
    /// The `if` and each `elif`, and then the `else`.
    If {
        branches: Vec<(Expr<'a>, Block<'a>)>,
        otherwise: Block<'a>,
    },
    While {
        condition: Expr<'a>,
        body: Block<'a>,
        otherwise: Block<'a>,
    },
    For {
        target: Box<Target<'a>>,
        items: Expr<'a>,
        body: Block<'a>,
        otherwise: Block<'a>,
    },
    With {
        context: Expr<'a>,
        body: Block<'a>,
    },
    Def {
        name: &'a str,
        definition: Box<Definition<'a>>,
    },
    Return(Option<Expr<'a>>),
    /// The condition, and perhaps a message.
    Assert(Expr<'a>, Option<Box<Expr<'a>>>),
    Raise(Expr<'a>),
    Delete(Vec<Target<'a>>),
    Import(Vec<Import<'a>>),
    Global(Vec<&'a str>),
    Nonlocal(Vec<&'a str>),
    Break,
    Continue,
    Pass,
}

/// One name that an `import` binds.
pub struct Import<'a> {
    /// The dotted name that is imported: `numpy.linalg.inv` for `from numpy.linalg import inv`.
    pub path: Vec<&'a str>,
    /// The name that is bound to it. Without one, the path's first part is bound to the package. For `*`, none is.
    pub name: Option<&'a str>,
    pub position: Position,
}

/// The parameters and the body of a `def` or a `lambda`.
pub struct Definition<'a> {
    pub parameters: Vec<Parameter<'a>>,
    pub body: Block<'a>,
}

/// A parameter of a function.
pub struct Parameter<'a> {
    pub name: &'a str,
    pub passing: Passing,
    pub default: Option<Expr<'a>>,
}

/// How a parameter gets its value. They come in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Passing {
    PositionOnly,
    PositionOrKeyword,
    /// `*args`.
    OtherPositions,
    KeywordOnly,
    /// `**kwargs`.
    OtherKeywords,
}

/// What an assignment binds.
pub enum Target<'a> {
    Name(&'a str, Position),
    /// `value[key]`.
    Item(Expr<'a>, Expr<'a>, Position),
    /// `value.name`.
    Attribute(Expr<'a>, &'a str, Position),
    /// `a, b` or `[a, *b]`, with the index of the one that has a star.
    Unpack(Vec<Target<'a>>, Option<usize>, Position),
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
    /// `a < b <= c`. The symbols include `in`, `not in`, `is` and `is not`.
    Comparison(Box<Expr<'a>>, Vec<(Operator, Expr<'a>)>),
    /// An expression with this many `not`s before it.
    Not(usize, Box<Expr<'a>>),
    And(Vec<Expr<'a>>),
    Or(Vec<Expr<'a>>),
    /// `a if p else b if q else c`: each condition with its value, and then the last value.
    Conditional(Vec<(Expr<'a>, Expr<'a>)>, Box<Expr<'a>>),
    Lambda(Box<Definition<'a>>),
    /// An entry without a key is `**entries`.
    Dict(Vec<(Option<Expr<'a>>, Expr<'a>)>),
    /// A comprehension of a list or a dict. A generator expression is read as that of a list.
    Comprehension(Box<Comprehension<'a>>),
    /// `*items`, among the items of a list, a tuple or a call.
    Starred(Box<Expr<'a>>),
    /// An f-string: pieces of text and fields, each field with its format.
    Format(Vec<(Expr<'a>, &'a str)>),
}

/// `[value for …]`, or `{key: value for …}`.
pub struct Comprehension<'a> {
    pub key: Option<Expr<'a>>,
    pub value: Expr<'a>,
    /// The first is a `for`.
    pub clauses: Vec<Clause<'a>>,
}

/// A clause of a comprehension.
pub enum Clause<'a> {
    For(Box<Target<'a>>, Expr<'a>),
    If(Expr<'a>),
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
    /// One without a name is `**options`.
    pub keywords: Vec<(Option<&'a str>, Expr<'a>)>,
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
    pub(crate) fn negated(&self) -> Option<Self> {
        Some(Self::Number(match *self {
            Self::Integer(magnitude) => Scalar::Int(0i128.checked_sub_unsigned(magnitude)?),
            Self::Number(Scalar::Float(value)) => Scalar::Float(-value),
            Self::Number(Scalar::Complex(re, im)) => Scalar::Complex(-re, -im),
            _ => return None,
        }))
    }

    /// Its value. An integer that is too large is refused at `position`.
    pub fn to_arg(&self, position: Position) -> Result<Arg> {
        Ok(match *self {
            Self::None => Arg::None,
            Self::Ellipsis => Arg::Ellipsis,
            Self::Integer(magnitude) => {
                Arg::Number(Scalar::Int(magnitude.try_into().map_err(|_| past_128_bits(position))?))
            }
            Self::Number(number) => Arg::Number(number),
            Self::Str(ref text) => Arg::Str(text.clone()),
        })
    }
}

/// The refusal of an integer literal that is too large.
pub(crate) fn past_128_bits(position: Position) -> Error {
    invalid!(position, "the integer does not fit in 128 bits; write it as a float")
}
