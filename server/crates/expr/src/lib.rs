//! Turns a subset of Python into steps: text → tokens → a syntax tree → steps.
//!
//! Nothing here knows the catalogue. A call becomes a step named after it, and the engine decides
//! whether there is such an op.

/// Builds an `invalid_argument` error that points at a position.
macro_rules! invalid {
    ($position:expr, $($message:tt)+) => {
        arrayd_tensor::error!(InvalidArgument, $($message)+).at($position)
    };
}

mod lexer;
mod literal;
mod lower;
mod parser;
mod syntax;

use arrayd_request::{Arg, Step};
use arrayd_tensor::{Cancel, Result};

use crate::parser::Parser;

/// The steps of the program `text`, which may use the names in `inputs`.
///
/// A step that yields an assigned name has that name as its id, and shadows any earlier step or
/// input of that name. Other steps have ids that no name can have, such as `%1`. The last step
/// yields the value of the last statement, and is `result` if that statement assigns nothing.
pub fn parse(text: &str, inputs: &[&str], cancel: &Cancel) -> Result<Vec<Step>> {
    lower::program(text, inputs, cancel)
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
