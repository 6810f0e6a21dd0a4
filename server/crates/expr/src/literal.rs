//! Evaluates the expressions that need no computing, as Python's `ast.literal_eval` does.

use arrayd_request::{Arg, MAX_ARG_DEPTH};
use arrayd_tensor::{Position, Result, Scalar, error};

use crate::syntax::{Expr, Form, Operator, Term};

/// The keys that a subscript's expression stands for.
pub fn keys(key: Expr) -> Result<Vec<Arg>> {
    match key.form {
        Form::Tuple(keys) => values(keys),
        _ => Ok(vec![value(key)?]),
    }
}

/// The value of `expr`, with lists for tuples.
pub fn value(Expr { form, position }: Expr) -> Result<Arg> {
    match form {
        Form::Literal(literal) => literal.to_arg(position),
        Form::Name("inf") => Ok(Arg::Number(Scalar::Float(f64::INFINITY))),
        Form::Name("nan") => Ok(Arg::Number(Scalar::Float(f64::NAN))),
        Form::List(items) | Form::Tuple(items) => within_depth(Arg::List(values(items)?), position),
        Form::Slice(bounds) => {
            let [start, stop, step] = *bounds;
            within_depth(Arg::Slice(Box::new([value(start)?, value(stop)?, value(step)?])), position)
        }
        Form::Formula(terms) => signed_number(terms, position).map(Arg::Number),
        Form::Name(name) => Err(invalid!(position, "expected a literal, found the name {name:?}")),
        _ => Err(not_literal(position)),
    }
}

/// Returns a list or a slice as it is, or refuses it if it nests deeper than an argument may.
fn within_depth(arg: Arg, position: Position) -> Result<Arg> {
    if depth(&arg) > MAX_ARG_DEPTH {
        return Err(error!(TooLarge, "lists nest past the limit of {MAX_ARG_DEPTH}").at(position));
    }
    Ok(arg)
}

fn depth(arg: &Arg) -> usize {
    let items = match arg {
        Arg::List(items) => &items[..],
        Arg::Slice(bounds) => &bounds[..],
        _ => return 0,
    };
    1 + items.iter().map(depth).max().unwrap_or(0)
}

fn values(items: Vec<Expr>) -> Result<Vec<Arg>> {
    let mut values = Vec::with_capacity(items.len());
    for item in items {
        values.push(value(item)?);
    }
    Ok(values)
}

/// The value of a formula that only spells a number, such as `+1`, `-inf` or `1 + 2j`.
fn signed_number(terms: Vec<Term>, position: Position) -> Result<Scalar> {
    let number = |expr| match value(expr)? {
        Arg::Number(number) => Ok(number),
        _ => Err(not_literal(position)),
    };
    let mut terms = terms.into_iter();
    match [terms.next(), terms.next(), terms.next(), terms.next()] {
        [Some(Term::Operand(operand)), Some(Term::Unary(sign)), None, None] => {
            match (sign.symbol, number(operand)?) {
                ("+", number) => Ok(number),
                ("-", Scalar::Float(value)) => Ok(Scalar::Float(-value)),
                _ => Err(not_literal(position)),
            }
        }
        [
            Some(Term::Operand(a)),
            Some(Term::Operand(b)),
            Some(Term::Binary(Operator { symbol, .. })),
            None,
        ] => match (number(a)?.parts(), symbol, number(b)?) {
            ((a, b), "+", Scalar::Complex(re, im)) => Ok(Scalar::Complex(a + re, b + im)),
            ((a, b), "-", Scalar::Complex(re, im)) => Ok(Scalar::Complex(a - re, b - im)),
            _ => Err(not_literal(position)),
        },
        _ => Err(not_literal(position)),
    }
}

fn not_literal(position: Position) -> arrayd_tensor::Error {
    invalid!(position, "expected a literal, found something to compute")
}
