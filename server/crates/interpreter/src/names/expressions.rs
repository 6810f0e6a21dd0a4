//! Finds the values of expressions, with the interpreter's own operations on Python's values.

use std::cell::RefCell;
use std::rc::Rc;

use arrayd_expr::syntax::{Clause, Comprehension, Expr, Form, Suffix, Term};
use arrayd_ops::Operator;
use arrayd_request::Arg;
use arrayd_tensor::Result;

use super::statements::{Flow, root};
use super::{Known, Walker};
use crate::namespaces::Space;
use crate::value::{Call, Dict, Val};

/// The keys and the values of a comprehension so far, unless it is not known which there are.
type Entries<'t> = Option<Vec<(Option<Known<'t>>, Known<'t>)>>;

impl<'t> Walker<'t, '_, '_, '_> {
    pub(super) fn expression(&mut self, expr: &'t Expr<'t>) -> Result<Known<'t>> {
        self.nested(|this| this.form(expr))
    }

    fn form(&mut self, expr: &'t Expr<'t>) -> Result<Known<'t>> {
        Ok(match &expr.form {
            Form::Literal(literal) => match literal.to_arg(expr.position)? {
                Arg::Number(number) => Val::from(number).into(),
                Arg::Str(text) => Val::text(&self.machine.rt.heap, text)?.into(),
                Arg::None => Val::None.into(),
                _ => Known::Unknown,
            },
            Form::Name(name) => self.variable(name).unwrap_or_else(|| self.builtin(name)),
            Form::List(items) | Form::Tuple(items) => match self.items(items)? {
                Some(items) => self.sequence(items, matches!(expr.form, Form::Tuple(_)))?,
                None => Known::Unknown,
            },
            Form::Dict(entries) => {
                let mut known = Vec::new();
                for (key, value) in entries {
                    known.push((
                        key.as_ref().map(|key| self.expression(key)).transpose()?,
                        self.expression(value)?,
                    ));
                }
                self.dict(known)?
            }
            Form::Slice(bounds) => {
                let bounds = self.items(&bounds[..])?.unwrap_or_default();
                let bounds: Option<Vec<Val>> = bounds.iter().map(|bound| bound.whole().cloned()).collect();
                bounds.map_or(Known::Unknown, |bounds| self.machine.rt.slice(&bounds).into())
            }
            Form::Chain(base, suffixes) => self.chain(base, suffixes)?,
            Form::Formula(terms) => self.formula(terms)?,
            Form::Comparison(first, rest) => {
                let (mut left, mut holds) = (self.expression(first)?, Some(true));
                for (operator, operand) in rest {
                    let right = self.expression(operand)?;
                    let outcome = self.binary(operator.symbol, left, right.clone());
                    holds = holds.zip(self.truth(&outcome)).map(|(so_far, next)| so_far && next);
                    left = right;
                }
                holds.map_or(Known::Unknown, |holds| Val::Bool(holds).into())
            }
            Form::Not(count, operand) => {
                let operand = self.expression(operand)?;
                self.truth(&operand)
                    .map_or(Known::Unknown, |holds| Val::Bool(holds != (count % 2 == 1)).into())
            }
            Form::And(operands) => self.short_circuit(operands, false)?,
            Form::Or(operands) => self.short_circuit(operands, true)?,
            Form::Conditional(branches, last) => self.conditional(branches, last)?,
            Form::Lambda(definition) => self.define(definition)?,
            Form::Comprehension(comprehension) => self.comprehension(comprehension)?,
            Form::Starred(items) => self.expression(items).map(|_| Known::Unknown)?,
            Form::Format(fields) => {
                let mut parts = Vec::new();
                for (value, format) in fields {
                    parts.push(self.expression(value)?.whole().cloned());
                    parts.push(Some(Val::text(&self.machine.rt.heap, *format)?));
                }
                let parts: Option<Vec<Val>> = parts.into_iter().collect();
                parts.map_or(Known::Unknown, |parts| self.machine.rt.join_formatted(&parts).into())
            }
        })
    }

    pub(super) fn builtin(&self, name: &str) -> Known<'t> {
        self.machine.builtin(name, false).map_or(Known::Unknown, Known::from)
    }

    pub(super) fn truth(&mut self, value: &Known<'t>) -> Option<bool> {
        if let Known::Value(value) = value { self.machine.rt.truth(value).ok() } else { None }
    }

    /// The values of `exprs`, with those that have a star spread, unless it is not known how many there are.
    pub(super) fn items(&mut self, exprs: &'t [Expr<'t>]) -> Result<Option<Vec<Known<'t>>>> {
        let (mut items, mut is_counted) = (Vec::new(), true);
        for expr in exprs {
            let Form::Starred(more) = &expr.form else {
                items.push(self.expression(expr)?);
                continue;
            };
            let more = self.expression(more)?.into_item();
            match self.machine.rt.collect(more) {
                Ok(more) => {
                    self.count(more.len()).map(|()| items.extend(more.iter().cloned().map(Known::from)))?
                }
                Err(_) => is_counted = false,
            }
        }
        Ok(is_counted.then_some(items))
    }

    pub(super) fn sequence(&mut self, items: Vec<Known<'t>>, is_tuple: bool) -> Result<Known<'t>> {
        let heap = &self.machine.rt.heap;
        let items = heap.items(items.into_iter().map(Known::into_item))?;
        Ok(Known::Value(if is_tuple { Val::tuple(items) } else { Val::List(heap.list(items)) }))
    }

    fn dict(&mut self, entries: Vec<(Option<Known<'t>>, Known<'t>)>) -> Result<Known<'t>> {
        let mut dict = Dict::new(&self.machine.rt.heap)?;
        for (key, value) in entries {
            let key = key.as_ref().and_then(Known::whole);
            if key.is_none_or(|key| dict.insert(key.clone(), value.into_item()).is_err()) {
                return Ok(Known::Unknown);
            }
        }
        Ok(Known::Value(Val::Dict(Rc::new(RefCell::new(dict)))))
    }

    fn chain(&mut self, base: &'t Expr<'t>, suffixes: &'t [Suffix<'t>]) -> Result<Known<'t>> {
        let mut value = self.expression(base)?;
        // A variable that cannot be called does not hide an op, as in `load = load("a")`.
        if let (Form::Name(name @ ("load" | "save")), Some(Suffix::Call(..))) = (&base.form, suffixes.first())
            && !matches!(value, Known::Function(_) | Known::Value(Val::Builtin(_)))
        {
            value = self.builtin(name);
        }
        for suffix in suffixes {
            value = match (suffix, value) {
                (Suffix::Attribute(name, _), Known::Value(owner)) => {
                    self.machine.rt.attribute(owner, name).into()
                }
                (Suffix::Attribute(..), _) => Known::Unknown,
                (Suffix::Call(arguments, position), callee) => {
                    self.call(callee, arguments, root(base), *position)?
                }
                (Suffix::Subscript(key, _), owner) => match (owner, self.expression(key)?.whole()) {
                    (Known::Value(owner), Some(key)) => {
                        self.machine.rt.item(&owner, std::slice::from_ref(key)).into()
                    }
                    _ => Known::Unknown,
                },
            };
        }
        Ok(value)
    }

    fn formula(&mut self, terms: &'t [Term<'t>]) -> Result<Known<'t>> {
        let mut stack = Vec::new();
        for term in terms {
            let mut pop = || stack.pop().unwrap_or(Known::Unknown);
            let value = match term {
                Term::Operand(expr) => self.expression(expr)?,
                Term::Unary(operator) => match (Operator::parse(operator.symbol, 1), pop().whole()) {
                    (Some(operator), Some(operand)) => {
                        self.machine.rt.unary(operator, operand.clone()).into()
                    }
                    _ => Known::Unknown,
                },
                Term::Binary(operator) => {
                    let right = pop();
                    self.binary(operator.symbol, pop(), right)
                }
            };
            stack.push(value);
        }
        Ok(stack.pop().unwrap_or(Known::Unknown))
    }

    pub(super) fn binary(&mut self, symbol: &str, left: Known<'t>, right: Known<'t>) -> Known<'t> {
        // Joining two lists does not look at their items.
        let is_known = symbol == "+" || (left.whole().is_some() && right.whole().is_some());
        let (Known::Value(a), Known::Value(b), true) = (left, right, is_known) else { return Known::Unknown };
        let rt = &mut self.machine.rt;
        match (symbol, Operator::parse(symbol, 2)) {
            ("is" | "is not", _) => Val::Bool(a.is(&b) == (symbol == "is")).into(),
            ("in" | "not in", _) => {
                rt.contains(b, &a).map(|found| Val::Bool(found == (symbol == "in"))).into()
            }
            ("%", _) if matches!(a, Val::Str(_)) => {
                let interpolate = Space::Private.function("interpolate").map_or(Val::None, Val::Builtin);
                self.machine.call_to_end(interpolate, Call::of([a, b])).into()
            }
            (_, Some(operator)) => rt.binary(operator, a, b).into(),
            (_, None) => Known::Unknown,
        }
    }

    fn short_circuit(&mut self, operands: &'t [Expr<'t>], ends_at: bool) -> Result<Known<'t>> {
        let mut value = Known::Unknown;
        for (number, operand) in operands.iter().enumerate() {
            value = self.expression(operand)?;
            match self.truth(&value) {
                Some(truth) if truth == ends_at => break,
                Some(_) => {}
                None => {
                    return self.perhaps(|this| this.items(&operands[number + 1..])).map(|_| Known::Unknown);
                }
            }
        }
        Ok(value)
    }

    fn conditional(&mut self, branches: &'t [(Expr<'t>, Expr<'t>)], last: &'t Expr<'t>) -> Result<Known<'t>> {
        let (mut chosen, mut is_certain) = (last, true);
        for (condition, value) in branches {
            let holds = self.expression(condition)?;
            match self.truth(&holds) {
                Some(false) => {}
                Some(true) => {
                    chosen = value;
                    break;
                }
                None => self.perhaps(|this| this.expression(value)).map(|_| is_certain = false)?,
            }
        }
        if is_certain {
            return self.expression(chosen);
        }
        self.perhaps(|this| this.expression(chosen)).map(|_| Known::Unknown)
    }

    fn comprehension(&mut self, comprehension: &'t Comprehension<'t>) -> Result<Known<'t>> {
        let mut entries = Some(Vec::new());
        self.within(self.scope, |this| this.clauses(comprehension, 0, &mut entries))?;
        match entries {
            Some(entries) if comprehension.key.is_some() => self.dict(entries),
            Some(entries) => self.sequence(entries.into_iter().map(|(_, value)| value).collect(), false),
            None => Ok(Known::Unknown),
        }
    }

    /// Adds the entries that the clauses from the one at index `first` on give.
    fn clauses(&mut self, of: &'t Comprehension<'t>, first: usize, entries: &mut Entries<'t>) -> Result<()> {
        let mut rest = |this: &mut Self| this.nested(|this| this.clauses(of, first + 1, entries));
        let is_known = match of.clauses.get(first) {
            Some(Clause::For(target, items)) => {
                self.for_each(target, items, &mut |this| rest(this).map(|()| Flow::Next))?.is_some()
            }
            Some(Clause::If(condition)) => {
                match self.expression(condition).map(|holds| self.truth(&holds))? {
                    Some(true) => rest(self).map(|()| true)?,
                    Some(false) => true,
                    None => self.perhaps(rest).map(|()| false)?,
                }
            }
            None => {
                let key = of.key.as_ref().map(|key| self.expression(key)).transpose()?;
                let value = self.expression(&of.value)?;
                entries.as_mut().map(|entries| entries.push((key, value))).is_some()
            }
        };
        entries.take_if(|_| !is_known);
        Ok(())
    }
}
