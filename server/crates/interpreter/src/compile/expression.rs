//! Compiles expressions. Each leaves one value on the stack.

use arrayd_expr::syntax::{self, Arguments, Clause, Comprehension, Expr, Form, Suffix, Term};
use arrayd_ops::Operator;
use arrayd_request::Arg;
use arrayd_tensor::{Position, Result};

use super::scopes::bound_by;
use super::{Compiler, index, invalid};
use crate::code::Instruction::*;
use crate::code::{CallShape, Place};

pub(super) fn binary(symbol: &str, position: Position) -> Result<Operator> {
    Operator::parse(symbol, 2).ok_or_else(|| invalid(position, format!("there is no operator {symbol}")))
}

fn is_starred(expr: &Expr<'_>) -> bool {
    matches!(expr.form, Form::Starred(_))
}

fn unstarred<'e, 'a>(expr: &'e Expr<'a>) -> &'e Expr<'a> {
    if let Form::Starred(items) = &expr.form { items } else { expr }
}

impl<'a> Compiler<'a> {
    pub(super) fn load(&mut self, name: &'a str, position: Position) {
        let place = self.place(name);
        self.emit(Load(place), position);
    }

    pub(super) fn expression(&mut self, expr: &Expr<'a>) -> Result<()> {
        let position = expr.position;
        match &expr.form {
            Form::Literal(literal) => self.constant(literal.to_arg(position)?, position),
            Form::Name(name) => self.load(name, position),
            Form::List(items) => self.list(items, position)?,
            Form::Tuple(items) if items.iter().any(is_starred) => {
                self.list(items, position).map(|()| _ = self.emit(ToTuple, position))?
            }
            Form::Tuple(items) => self.all(items).map(|count| _ = self.emit(Tuple(count), position))?,
            Form::Slice(bounds) => self.all(&bounds[..]).map(|_| _ = self.emit(Slice, position))?,
            Form::Dict(entries) => {
                self.emit(Dict, position);
                for (key, value) in entries {
                    key.iter().chain([value]).try_for_each(|part| self.expression(part))?;
                    self.emit(if key.is_some() { Insert(0) } else { Extend(0) }, position);
                }
            }
            Form::Chain(base, suffixes) => self.chain(base, suffixes)?,
            Form::Formula(terms) => self.formula(terms)?,
            Form::Comparison(first, rest) => self.comparisons(first, rest)?,
            Form::Not(count, operand) => {
                self.expression(operand)?;
                (0..2 - count % 2).for_each(|_| _ = self.emit(Not, position));
            }
            Form::And(operands) => self.short_circuit(operands, false)?,
            Form::Or(operands) => self.short_circuit(operands, true)?,
            Form::Conditional(branches, last) => self.conditional(branches, last)?,
            Form::Lambda(definition) => self.definition("lambda", definition, position)?,
            Form::Comprehension(comprehension) => self.comprehension(comprehension, position)?,
            Form::Format(parts) => {
                for (value, format) in parts {
                    self.expression(value)?;
                    self.constant(Arg::Str((*format).into()), position);
                }
                self.emit(Format(index(parts.len())), position);
            }
            Form::Starred(_) => {
                return Err(invalid(position, "`*` unpacks only within a list, a tuple or a call"));
            }
        }
        Ok(())
    }

    fn all(&mut self, exprs: &[Expr<'a>]) -> Result<u32> {
        for expr in exprs {
            self.expression(expr)?;
        }
        Ok(index(exprs.len()))
    }

    fn list(&mut self, items: &[Expr<'a>], position: Position) -> Result<()> {
        let (plain, rest) = items.split_at(items.iter().position(is_starred).unwrap_or(items.len()));
        let count = self.all(plain)?;
        self.emit(List(count), position);
        for item in rest {
            self.expression(unstarred(item))?;
            self.emit(if is_starred(item) { Extend(0) } else { Append(0) }, item.position);
        }
        Ok(())
    }

    /// Pushes the keys of a subscript, and gives their number.
    pub(super) fn keys(&mut self, key: &Expr<'a>) -> Result<u32> {
        match &key.form {
            Form::Tuple(keys) if keys.len() > 1 && !keys.iter().any(is_starred) => self.all(keys),
            Form::Starred(keys) => {
                self.expression(keys).map(|()| self.emit(ToTuple, key.position)).map(|_| 1)
            }
            _ => self.expression(key).map(|()| 1),
        }
    }

    fn formula(&mut self, terms: &[Term<'a>]) -> Result<()> {
        for term in terms {
            match *term {
                Term::Operand(ref expr) => self.expression(expr)?,
                Term::Binary(operator) => self.operator(operator)?,
                Term::Unary(syntax::Operator { symbol, position }) => {
                    let operator =
                        Operator::parse(symbol, 1).ok_or_else(|| invalid(position, "expected a value"))?;
                    self.emit_op(Unary(operator), operator.op_name(), position);
                }
            }
        }
        Ok(())
    }

    fn operator(&mut self, syntax::Operator { symbol, position }: syntax::Operator) -> Result<()> {
        match symbol {
            "is" | "is not" => self.emit(Is, position),
            "in" | "not in" => self.emit(In, position),
            _ => binary(symbol, position)
                .map(|operator| self.emit_op(Binary(operator), operator.op_name(), position))?,
        };
        if matches!(symbol, "is not" | "not in") {
            self.emit(Not, position);
        }
        Ok(())
    }

    /// `a < b < c` is `a < b and b < c`, with `b` computed once.
    fn comparisons(&mut self, first: &Expr<'a>, rest: &[(syntax::Operator, Expr<'a>)]) -> Result<()> {
        self.expression(first)?;
        let mut failures = Vec::new();
        for (number, (operator, operand)) in rest.iter().enumerate() {
            self.expression(operand)?;
            if number + 1 == rest.len() {
                self.operator(*operator)?;
                break;
            }
            self.emit(Duplicate(1), operator.position);
            self.emit(Bury(2), operator.position);
            self.operator(*operator)?;
            failures.push(self.emit(ShortCircuit(false, 0), rest[number + 1].0.position));
        }
        if !failures.is_empty() {
            let end = self.emit(Jump(0), first.position);
            failures.into_iter().for_each(|failure| self.land(failure));
            self.emit(Bury(1), first.position);
            self.emit(Pop, first.position);
            self.land(end);
        }
        Ok(())
    }

    fn short_circuit(&mut self, operands: &[Expr<'a>], ends_at: bool) -> Result<()> {
        let mut jumps = Vec::new();
        for (number, operand) in operands.iter().enumerate() {
            self.expression(operand)?;
            if number + 1 < operands.len() {
                jumps.push(self.emit(ShortCircuit(ends_at, 0), operand.position));
            }
        }
        jumps.into_iter().for_each(|jump| self.land(jump));
        Ok(())
    }

    fn conditional(&mut self, branches: &[(Expr<'a>, Expr<'a>)], last: &Expr<'a>) -> Result<()> {
        let mut ends = Vec::new();
        for (condition, value) in branches {
            self.expression(condition)?;
            let skip = self.emit(JumpUnless(0), condition.position);
            self.expression(value)?;
            ends.push(self.emit(Jump(0), value.position));
            self.land(skip);
        }
        self.expression(last)?;
        ends.into_iter().for_each(|end| self.land(end));
        Ok(())
    }

    /// A comprehension runs in the function around it, with locals of its own.
    fn comprehension(
        &mut self,
        Comprehension { key, value, clauses }: &Comprehension<'a>,
        position: Position,
    ) -> Result<()> {
        self.emit(if key.is_some() { Dict } else { List(0) }, position);
        let (mut starts, mut hidden) = (Vec::new(), Vec::new());
        for clause in clauses {
            match clause {
                Clause::For(target, items) => {
                    starts.push(self.begin_for(items).map(|()| self.next_item(items.position))?);
                    let mut names = Vec::new();
                    bound_by(target, &mut names);
                    hidden.extend(names.into_iter().map(|name| (name, self.scope().declare(name))));
                    self.assign(target, true)?;
                }
                Clause::If(condition) => {
                    self.expression(condition)?;
                    self.emit(JumpUnless(starts.last().copied().unwrap_or_default()), condition.position);
                }
            }
        }
        key.iter().chain([value]).try_for_each(|expr| self.expression(expr))?;
        self.emit(if key.is_some() { Insert } else { Append }(index(starts.len())), position);
        for start in starts.into_iter().rev() {
            self.emit(Jump(start), position);
            self.land(start);
            self.emit(EndLoop, position);
        }
        for (name, (slot, outer)) in hidden.into_iter().rev() {
            self.emit(Clear(Place::Local(slot)), position);
            match outer {
                Some(outer) => self.scope().locals.insert(name, outer),
                None => self.scope().locals.remove(name),
            };
        }
        Ok(())
    }

    fn chain(&mut self, base: &Expr<'a>, suffixes: &[Suffix<'a>]) -> Result<()> {
        self.expression(base)?;
        // What errors call the function that a call would call, and where they point.
        let (mut callee, mut start) =
            (if let Form::Name(name) = base.form { name } else { "" }.to_owned(), base.position);
        let is_module = |path: &str| {
            matches!(path, "np" | "numpy" | "linalg" | "fft" | "lib" | "lib.stride_tricks" | "math")
        };
        if let (Form::Name(name), Some(Suffix::Call(..))) = (&base.form, suffixes.first()) {
            let name = self.name(name);
            // If there is no such function, it is the call that fails.
            self.scope().function.sites.last_mut().into_iter().for_each(|load| load.op = Some(name));
            self.emit(Callee(name), start);
        }
        for (at, suffix) in suffixes.iter().enumerate() {
            match *suffix {
                Suffix::Attribute(name, position) => {
                    let names_op =
                        is_module(&callee) || matches!(suffixes.get(at + 1), Some(Suffix::Call(..)));
                    callee = match &*callee {
                        "np" | "numpy" => name.to_owned(),
                        path if is_module(path) => format!("{path}.{name}"),
                        _ => {
                            start = position;
                            name.to_owned()
                        }
                    };
                    let name = self.name(name);
                    self.emit_op(Attribute(name), if names_op { &callee } else { "getattr" }, start);
                    continue;
                }
                Suffix::Call(ref arguments, bracket) if callee.is_empty() => {
                    self.call("call", arguments, bracket)?
                }
                Suffix::Call(ref arguments, _) => self.call(&callee, arguments, start)?,
                Suffix::Subscript(ref key, position) => {
                    self.keys(key).map(|count| _ = self.emit_op(Item(count), "getitem", position))?
                }
            }
            callee.clear();
        }
        Ok(())
    }

    fn call(&mut self, callee: &str, arguments: &Arguments<'a>, position: Position) -> Result<()> {
        if matches!(callee, "grad" | "vjp") {
            self.variables.note_gradient(arguments);
        }
        let mut starred = Vec::new();
        for argument in &arguments.positional {
            match &argument.form {
                // Text is not printed, but the numbers and the arrays in it are.
                Form::Format(parts) if callee == "print" && !self.is_bound("print") => {
                    parts.iter().try_for_each(|(value, _)| self.expression(value))?;
                    starred.resize(starred.len() + parts.len(), false);
                }
                _ => self.expression(unstarred(argument)).map(|()| starred.push(is_starred(argument)))?,
            }
        }
        arguments.keywords.iter().try_for_each(|(_, value)| self.expression(value))?;
        let instruction = if arguments.keywords.is_empty() && !starred.contains(&true) {
            Call(index(starred.len()))
        } else {
            let keywords = arguments.keywords.iter().map(|(name, _)| name.map(Into::into)).collect();
            let calls = &mut self.scope().function.calls;
            calls.push(CallShape { starred, keywords });
            CallWith(index(calls.len() - 1))
        };
        self.emit_op(instruction, callee, position);
        Ok(())
    }
}
