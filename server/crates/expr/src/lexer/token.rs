//! The tokens of a program.

use std::fmt;

use arrayd_tensor::{Position, Scalar};

/// The smallest piece of a program.
#[derive(Debug, PartialEq)]
pub enum Token<'a> {
    Name(&'a str),
    /// An integer, which has no sign yet.
    Integer(u128),
    /// Any other number, or a boolean.
    Number(Scalar),
    Str(String),
    Format(Vec<Piece<'a>>),
    None,
    /// An operator, a bracket or a keyword.
    Symbol(&'static str),
    /// The end of a line that holds a statement and leaves no bracket open.
    Newline,
    /// The start and the end of an indented block.
    Indent,
    Dedent,
    End,
}

/// A piece of an f-string.
#[derive(Debug, PartialEq)]
pub enum Piece<'a> {
    Text(String),
    /// `{expression:format}`.
    Field {
        expression: &'a str,
        format: &'a str,
        position: Position,
    },
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, "the name {name:?}"),
            Self::Integer(value) => write!(f, "`{value}`"),
            Self::Number(value) => write!(f, "`{value}`"),
            Self::Str(_) | Self::Format(_) => f.write_str("a string"),
            Self::None => f.write_str("`None`"),
            Self::Symbol(symbol) => write!(f, "`{symbol}`"),
            Self::Newline => f.write_str("the end of the line"),
            Self::Indent => f.write_str("an indented line; to continue a line, use brackets"),
            Self::Dedent => f.write_str("the end of the block"),
            Self::End => f.write_str("the end of the text"),
        }
    }
}
