//! Parses the Python that numerical code is written in: text → tokens → a syntax tree.
//!
//! Nothing here knows what a name means. The parser is our own because it must bound the depth of the tree, so that no
//! text can overflow a stack when it is parsed, compiled or dropped.

/// Builds an `invalid_argument` error that points at a position.
macro_rules! invalid {
    ($position:expr, $($message:tt)+) => {
        arrayd_tensor::error!(InvalidArgument, $($message)+).at($position)
    };
}

mod lexer;
mod literal;
mod parser;
pub mod syntax;

use arrayd_request::Arg;
use arrayd_tensor::{Cancel, Result};

use crate::parser::Parser;
use crate::syntax::Statement;

/// The statements of the program `text`, of which there is at least one.
pub fn parse<'a>(text: &'a str, cancel: &Cancel) -> Result<Vec<Statement<'a>>> {
    Parser::new(text, cancel)?.program()
}

/// The keys of `x[text]`, such as `0:10, ::2`, which must be literals.
pub fn parse_subscript(text: &str) -> Result<Vec<Arg>> {
    literal::keys(Parser::new(text, &Cancel::default())?.lone_subscript()?)
}

/// The value of a literal number, string, `None`, `True`, `False`, list or tuple. `inf` and `nan`
/// count as numbers, and a tuple is returned as a list.
pub fn parse_literal(text: &str) -> Result<Arg> {
    literal::value(Parser::new(text, &Cancel::default())?.lone_expression()?)
}
