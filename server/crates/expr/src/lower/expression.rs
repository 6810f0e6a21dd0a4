//! Lowers literals, containers, operators and subscripts.

use arrayd_request::Arg;
use arrayd_tensor::{Position, Result, error};

use super::{Lowering, within_depth};
use crate::syntax::{Expr, Form, Operator, Term};

impl<'a> Lowering<'a> {
    pub(super) fn expression(&mut self, Expr { form, position }: Expr<'a>) -> Result<Arg> {
        match form {
            Form::Literal(literal) => literal.into_arg(position),
            Form::Name(name) => self.name(name, position),
            Form::List(items) => self.list(items, position),
            Form::Tuple(items) => self.expressions(items).and_then(|items| self.tuple(items, position)),
            Form::Slice(bounds) => {
                self.expressions((bounds as Box<[_]>).into()).and_then(|b| slice(b, position))
            }
            Form::Chain(base, suffixes) => self.chain(*base, suffixes),
            Form::Formula(terms) => self.formula(terms),
        }
    }

    pub(super) fn expressions(&mut self, exprs: Vec<Expr<'a>>) -> Result<Vec<Arg>> {
        // A loop, because iterator adaptors would add many frames to each level of an unoptimised build.
        let mut args = Vec::with_capacity(exprs.len());
        for expr in exprs {
            args.push(self.expression(expr)?);
        }
        Ok(args)
    }

    fn list(&mut self, items: Vec<Expr<'a>>, position: Position) -> Result<Arg> {
        within_depth(Arg::List(self.expressions(items)?), position)
    }

    pub(super) fn tuple(&mut self, items: Vec<Arg>, position: Position) -> Result<Arg> {
        self.emit("tuple", vec![within_depth(Arg::List(items), position)?], position)
    }

    fn formula(&mut self, terms: Vec<Term<'a>>) -> Result<Arg> {
        let mut stack = Vec::new();
        for term in terms {
            let value = match term {
                Term::Operand(expr) => self.expression(expr),
                Term::Unary(operator) => self.operator(operator, stack.drain(stack.len() - 1..)),
                Term::Binary(operator) => self.operator(operator, stack.drain(stack.len() - 2..)),
            };
            stack.push(value?);
        }
        stack.pop().ok_or_else(|| error!(Internal, "a formula has no value"))
    }

    pub(super) fn operator(
        &mut self,
        operator: Operator,
        operands: impl IntoIterator<Item = Arg>,
    ) -> Result<Arg> {
        let args = [Arg::Str(operator.symbol.to_owned())].into_iter().chain(operands).collect();
        self.emit("operator", args, operator.position)
    }

    pub(super) fn subscript(&mut self, value: Arg, key: Expr<'a>, position: Position) -> Result<Arg> {
        let mut args = self.keys(key)?;
        args.insert(0, value);
        self.emit("getitem", args, position)
    }

    /// The keys that `getitem` and `setitem` take for a subscript.
    pub(super) fn keys(&mut self, key: Expr<'a>) -> Result<Vec<Arg>> {
        let position = key.position;
        let Form::Tuple(keys) = key.form else { return self.expressions(vec![key]) };
        let keys = self.expressions(keys)?;
        // `getitem` and `setitem` spread a sole tuple into several keys. In `x[t,]` the sequence `t` is one
        // key, so it is wrapped in a tuple.
        if let [Arg::Ref(_)] = keys[..] { self.tuple(keys, position).map(|key| vec![key]) } else { Ok(keys) }
    }
}

/// The slice that Python's `slice(*bounds)` makes.
pub(super) fn slice(mut bounds: Vec<Arg>, position: Position) -> Result<Arg> {
    let count = bounds.len();
    if count == 1 {
        bounds.insert(0, Arg::None);
    }
    if count < 3 {
        bounds.push(Arg::None);
    }
    let bounds =
        bounds.try_into().map_err(|_| invalid!(position, "slice takes 1 to 3 arguments, not {count}"))?;
    within_depth(Arg::Slice(bounds), position)
}
