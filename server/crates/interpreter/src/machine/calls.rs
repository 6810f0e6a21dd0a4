//! Calls functions, and returns from them.

use std::cell::RefCell;
use std::rc::Rc;

use arrayd_expr::syntax::Passing;
use arrayd_request::hint_or_choices;
use arrayd_tensor::{Result, bail};

use super::{Frame, Machine};
use crate::code::{Function, Instruction};
use crate::namespaces::{Builtin, PRELUDE, Space};
use crate::value::{Call, Closure, Dict, Val};

/// The most calls within one another, as in Python.
const MAX_CALLS: usize = 1000;

/// Calls within more than this many others are taken for a recursion, which repeats its work as a loop does.
const RECURSION: usize = 8;

/// The most locals that all the frames have together.
const MAX_LOCALS: usize = 1 << 18;

impl Machine<'_, '_> {
    /// Takes the function and the arguments of a call from the stack.
    #[inline]
    pub(super) fn pop_call(&mut self, instruction: Instruction, function: &Function) -> Result<(Val, Call)> {
        let mut call = Call::default();
        match instruction {
            Instruction::CallWith(index) => {
                let shape = &function.calls[index as usize];
                let mut values =
                    self.stack.drain(self.stack.len() - shape.starred.len() - shape.keywords.len()..);
                for (&is_starred, mut value) in shape.starred.iter().zip(values.by_ref()) {
                    if is_starred {
                        self.rt.finish(&mut value)?;
                        call.args.extend(self.rt.collect(value)?.iter().cloned());
                        self.rt.heap.with_capacity(call.args.len())?;
                    } else {
                        call.args.push(value);
                    }
                }
                for (name, value) in shape.keywords.iter().zip(values) {
                    match (name, &value) {
                        (Some(name), _) => call.keywords.push((name.clone(), value)),
                        (None, Val::Dict(options)) => spread_options(&options.borrow(), &mut call)?,
                        (None, other) => bail!(UnsupportedDtype, "`**` takes a dict, not {other}"),
                    }
                }
            }
            Instruction::Call(count) => {
                call.args.extend(self.stack.drain(self.stack.len() - count as usize..))
            }
            _ => {}
        }
        Ok((self.pop_formula(), call))
    }

    /// Pushes the result of a built-in function, or else a frame.
    pub(super) fn call(&mut self, callee: Val, mut call: Call) -> Result<()> {
        let mut builtin = match callee {
            Val::Function(closure) => return self.enter(closure, call),
            Val::Builtin(builtin) => builtin,
            Val::Method(method) => {
                call.args.insert(0, method.owner.clone());
                method.function
            }
            Val::DType(dtype) => {
                return self.rt.convert(dtype, call).map(|converted| self.stack.push(converted));
            }
            _ => bail!(InvalidArgument, "a value cannot be called; is an operator missing?"),
        };
        // A native function cannot call one that the program has defined.
        if matches!(builtin, Builtin::Native(_)) && call.keyword("key").or(call.keyword("default")).is_some()
        {
            builtin = Space::Private.function(&format!("{}_by_key", builtin.name())).unwrap_or(builtin);
        }
        // Functions such as `len` are ops too, whose parameters have names.
        if matches!(builtin, Builtin::Native(_)) && call.args.is_empty() && !call.keywords.is_empty() {
            builtin = Space::NumPy.function(builtin.name()).unwrap_or(builtin);
        }
        let result = match builtin {
            Builtin::Op(function) => self.rt.call_op(function, call)?,
            Builtin::Native(native) => {
                call.values_mut().try_for_each(|value| self.rt.finish(value))?;
                (native.run)(&mut self.rt, call)?
            }
            Builtin::Prelude(slot) => {
                return self.written(slot).and_then(|function| self.call(function, call));
            }
            Builtin::Subscripted(_) => bail!(UnsupportedDtype, "{} takes square brackets", builtin.name()),
            Builtin::Module(_) => bail!(InvalidArgument, "cannot call {builtin}"),
        };
        self.stack.push(result);
        Ok(())
    }

    /// The function in this global of the prelude.
    fn written(&mut self, slot: usize) -> Result<Val> {
        let first = self.module.globals.len();
        if self.globals.len() == first {
            self.globals.resize(first + PRELUDE.globals.len(), Val::Unset);
            self.builtins.resize(self.globals.len(), Val::Unset);
            self.run_module(&PRELUDE, first)?;
        }
        Ok(self.globals[first + slot].clone())
    }

    pub(super) fn enter(&mut self, closure: Rc<Closure>, mut call: Call) -> Result<()> {
        let (function, first, loops) = (&closure.function, self.locals.len(), self.rt.loops);
        if self.frames.len() > MAX_CALLS {
            bail!(TooLarge, "calls nest past the limit of {MAX_CALLS}");
        }
        if first + function.locals.len() > MAX_LOCALS || self.stack.len() > 4 * MAX_LOCALS {
            bail!(TooLarge, "the calls that have yet to return are past the limit of {MAX_LOCALS} variables");
        }
        self.rt.turn()?;
        call.values_mut().try_for_each(|value| self.rt.finish(value))?;
        self.locals.resize(first + function.locals.len(), Val::Unset);
        self.bind(&closure, first, call)?;
        let cells = &closure.held[closure.held.len() - function.captures.len()..];
        for (&(_, own), cell) in function.captures.iter().zip(cells) {
            self.locals[first + own as usize] = cell.clone();
        }
        if self.frames.len() == RECURSION {
            self.rt.begin_loop()?;
        }
        self.frames.push(Frame { closure, next: 0, locals: first, stack: self.stack.len(), loops });
        Ok(())
    }

    /// Gives the parameters, whose locals start at index `first`, their values.
    fn bind(&mut self, closure: &Closure, first: usize, call: Call) -> Result<()> {
        let (Function { name, parameters, locals: names, .. }, heap) = (&*closure.function, &self.rt.heap);
        let (slots, given) = (&mut self.locals[first..], call.args.len());
        let mut args = call.args.into_iter();
        for (parameter, slot) in parameters.iter().zip(&mut *slots) {
            match parameter.passing {
                Passing::PositionOnly | Passing::PositionOrKeyword => *slot = args.next().unwrap_or_default(),
                Passing::OtherPositions => *slot = Val::tuple(heap.items(args.by_ref())?),
                Passing::OtherKeywords => *slot = Val::Dict(Rc::new(RefCell::new(Dict::new(heap)?))),
                Passing::KeywordOnly => {}
            }
        }
        if args.len() > 0 {
            bail!(
                UnsupportedDtype,
                "{name} takes at most {} positional arguments, not {given}",
                given - args.len()
            );
        }
        let by_name = || {
            (0..parameters.len()).filter(|&at| {
                matches!(parameters[at].passing, Passing::PositionOrKeyword | Passing::KeywordOnly)
            })
        };
        for (keyword, value) in call.keywords {
            let others = parameters
                .last()
                .filter(|last| last.passing == Passing::OtherKeywords)
                .map(|_| &slots[parameters.len() - 1]);
            match (by_name().find(|&at| names[at] == keyword), others) {
                (Some(at), _) if matches!(slots[at], Val::Unset) => slots[at] = value,
                (Some(_), _) => bail!(UnsupportedDtype, "the argument {keyword:?} is given twice"),
                (None, Some(Val::Dict(others))) => {
                    others.borrow_mut().insert(Val::text(heap, keyword)?, value)?
                }
                (None, _) => {
                    let hint = hint_or_choices(&keyword, by_name().map(|at| &*names[at]));
                    bail!(UnsupportedDtype, "unknown argument {keyword:?}{hint}")
                }
            }
        }
        let mut defaults = closure.held.iter();
        for ((parameter, slot), name) in parameters.iter().zip(slots).zip(names) {
            match (parameter.has_default.then(|| defaults.next()).flatten(), &*slot) {
                (Some(default), Val::Unset) => *slot = default.clone(),
                (None, Val::Unset) => bail!(UnsupportedDtype, "the argument {name:?} is missing"),
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns the value on top to the caller.
    pub(super) fn leave(&mut self) {
        let value = self.pop_formula();
        if let Some(Frame { locals, stack, loops, .. }) = self.frames.pop() {
            self.locals.truncate(locals);
            self.stack.truncate(stack);
            self.rt.loops = loops;
        }
        self.stack.push(value);
    }
}

/// The most keyword arguments that `**` gives. Each is compared with every parameter.
const MAX_OPTIONS: usize = 256;

fn spread_options(options: &Dict, call: &mut Call) -> Result<()> {
    if call.keywords.len() + options.keys.len() > MAX_OPTIONS {
        bail!(TooLarge, "a call is past the limit of {MAX_OPTIONS} keyword arguments");
    }
    for (key, value) in options.keys.iter().zip(options.values.borrow().iter()) {
        let Val::Str(key) = key else {
            bail!(UnsupportedDtype, "the name of an argument must be a string, not {key}")
        };
        call.keywords.push((key.text.clone(), value.clone()));
    }
    Ok(())
}
