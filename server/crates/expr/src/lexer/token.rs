//! The tokens of a program.

use std::fmt;

use arrayd_tensor::Scalar;

/// The smallest piece of a program.
#[derive(Debug, PartialEq)]
pub enum Token<'a> {
    Name(&'a str),
    /// An integer, which has no sign yet.
    Integer(u128),
    /// Any other number, or a boolean.
    Number(Scalar),
    Str(String),
    None,
    Symbol(&'static str),
    /// The end of a line that holds a statement and leaves no bracket open.
    Newline,
    End,
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, "the name {name:?}"),
            Self::Integer(value) => write!(f, "`{value}`"),
            Self::Number(value) => write!(f, "`{value}`"),
            Self::Str(_) => f.write_str("a string"),
            Self::None => f.write_str("`None`"),
            Self::Symbol(symbol) => write!(f, "`{symbol}`"),
            Self::Newline => f.write_str("the end of the line"),
            Self::End => f.write_str("the end of the text"),
        }
    }
}
