//! The stack machine that runs instructions. Calls push frames on the heap, so no program deepens the thread's stack.

mod calls;
mod variables;

use std::cell::RefCell;
use std::rc::Rc;

use arrayd_ops::{Operator, input_object};
use arrayd_request::Arg;
use arrayd_tensor::{Error, Result, bail};

use crate::code::{Function, Instruction, Module};
use crate::direct::apply_to_numbers;
use crate::namespaces::{self, Builtin, Space};
use crate::python;
use crate::runtime::Runtime;
use crate::value::{Call, Closure, Dict, Val};

/// Runs `$then` with a closure that copies `$value` if that is one of the commonest numbers, and else `$other`.
///
/// The copy is made field by field. A value that was just written that way cannot be read whole without a stall, which
/// would take most of the time of a loop on numbers.
macro_rules! by_fields {
    ($value:expr, |$number:ident| $then:expr, _ => $other:expr) => {
        match $value {
            Val::Int(value) => {
                let $number = || Val::Int(value);
                $then
            }
            Val::Float(value) => {
                let $number = || Val::Float(value);
                $then
            }
            Val::Scalar(dtype, element) => {
                let $number = || Val::Scalar(dtype, element);
                $then
            }
            _ => $other,
        }
    };
}

/// Pushes a value that is made in its place, for the same reason. `Vec::push` would make it first and then move it.
macro_rules! push {
    ($stack:expr, $value:expr) => {
        $stack.extend(std::iter::once_with(
            #[inline(always)]
            || $value,
        ))
    };
}

pub(crate) struct Machine<'a, 'h> {
    stack: Vec<Val>,
    /// Those of all the frames.
    locals: Vec<Val>,
    /// The program's, and then the prelude's once that is needed.
    globals: Vec<Val>,
    /// What each global that is unset stands for, once that has been looked up.
    builtins: Vec<Val>,
    frames: Vec<Frame>,
    module: &'a Module,
    has_inputs: bool,
    pub rt: Runtime<'a, 'h>,
}

/// A call that has yet to return.
struct Frame {
    closure: Rc<Closure>,
    /// The instruction after the one that it is running.
    next: usize,
    /// Where its locals start, and the height of the stack and the number of loops before it.
    locals: usize,
    stack: usize,
    loops: usize,
}

/// Where a program stopped because it needed data that it may not read.
pub(crate) struct Stop {
    pub statement: String,
    /// The instruction of the top level.
    pub at: usize,
}

impl<'a, 'h> Machine<'a, 'h> {
    pub fn new(rt: Runtime<'a, 'h>, module: &'a Module, inputs: &[(String, Arg)]) -> Result<Self> {
        let (stack, locals, frames) = (Vec::with_capacity(8), Vec::new(), Vec::new());
        let [globals, builtins] = [(); 2].map(|()| vec![Val::Unset; module.globals.len()]);
        let mut this =
            Self { stack, locals, globals, builtins, frames, module, has_inputs: !inputs.is_empty(), rt };
        for ((name, input), slot) in inputs.iter().zip(&module.inputs) {
            let object = input_object(this.rt.g, name, input)?;
            let mut value = this.rt.input(object, module.has_scalar_inputs)?;
            if module.variables.contains(slot) {
                value = this.rt.differentiable(value, true)?;
            }
            if !matches!(std::mem::replace(&mut this.globals[*slot as usize], value), Val::Unset) {
                bail!(InvalidArgument, "the input {name:?} is given twice");
            }
        }
        Ok(this)
    }

    pub fn global(&self, slot: usize) -> &Val {
        &self.globals[slot]
    }

    /// Runs the program, to its end or until it needs data that it may not read.
    pub fn run(&mut self) -> Result<Option<Stop>> {
        let outcome = self.run_module(self.module, 0);
        self.rt.leave_pool();
        self.rt.loops = 0;
        match (outcome, self.frames.first()) {
            (Ok(()), _) => Ok(None),
            (Err(_), Some(frame)) if self.rt.g.wanted_data() => Ok(Some(Stop {
                statement: frame.closure.function.statement(frame.next - 1).into(),
                at: frame.next - 1,
            })),
            (Err(error), _) => Err(self.blame(error)),
        }
    }

    /// `error`, pointing at the program's own line and at the calls that led there.
    fn blame(&self, error: Error) -> Error {
        let own = self.frames.iter().rev().filter(|frame| frame.closure.globals == 0 && frame.next > 0);
        let mut places = own.map(|frame| (&frame.closure.function, frame.next - 1));
        let Some((function, at)) = places.next() else { return error };
        let calls: Vec<u32> = places.map(|(caller, at)| caller.sites[at].position.line).collect();
        function.blame(at, error, &calls)
    }

    /// Runs the top level of `module`, whose globals start at this index.
    fn run_module(&mut self, module: &Module, globals: usize) -> Result<()> {
        let depth = self.frames.len();
        let held = self.rt.heap.with_capacity(0)?;
        self.enter(
            Rc::new(Closure { function: module.top_level().clone(), held, globals }),
            Call::default(),
        )?;
        self.run_frames(depth)?;
        self.stack.pop();
        Ok(())
    }

    /// The result of a call from outside any frame.
    pub fn call_to_end(&mut self, callee: Val, call: Call) -> Result<Val> {
        let result = self.call(callee, call).and_then(|()| self.run_frames(0)).and_then(|()| self.pop());
        self.frames.clear();
        self.stack.clear();
        self.locals.clear();
        result
    }

    /// Runs until only `depth` frames are left.
    fn run_frames(&mut self, depth: usize) -> Result<()> {
        while let Some(at) = self.frames.len().checked_sub(1).filter(|&at| at >= depth) {
            let Frame { ref closure, mut next, locals, .. } = self.frames[at];
            let closure = closure.clone();
            let outcome = self.run_frame(&closure, locals, &mut next);
            self.frames.get_mut(at).into_iter().for_each(|frame| frame.next = next);
            outcome?;
        }
        Ok(())
    }

    #[inline(always)]
    fn pop_formula(&mut self) -> Val {
        self.stack.pop().expect("the compiler balances the stack")
    }

    /// The top value, computed if it is a formula.
    #[inline(always)]
    fn pop(&mut self) -> Result<Val> {
        match self.pop_formula() {
            Val::Formula(formula) => self.rt.compute(&formula),
            value => Ok(value),
        }
    }

    /// Computes the formulas among the top `count` values, and gives the index of the first of those.
    #[inline(always)]
    fn top(&mut self, count: u32) -> Result<usize> {
        let first = self.stack.len() - count as usize;
        self.stack[first..].iter_mut().try_for_each(|value| self.rt.finish(value)).map(|()| first)
    }

    /// Runs the instructions of the top frame from `next` on, until it returns or makes a call.
    fn run_frame(&mut self, closure: &Closure, locals: usize, next: &mut usize) -> Result<()> {
        use Instruction::*;
        let (function, depth) = (&*closure.function, self.frames.len());
        let (code, first_step) = (&function.code[..], (closure.globals == 0).then_some(function.first_step));
        loop {
            let instruction = code[*next];
            if let Some(first_step) = first_step {
                self.rt.g.begin_step(first_step + *next);
            }
            *next += 1;
            let value = match instruction {
                Constant(index) => match function.constants[index as usize] {
                    Arg::Number(number) => {
                        by_fields!(Val::from(number), |number| push!(self.stack, number()), _ => self.stack.push(number.into()));
                        continue;
                    }
                    Arg::Str(ref text) => Val::text(&self.rt.heap, &**text)?,
                    Arg::Ellipsis => Val::Ellipsis,
                    _ => {
                        push!(self.stack, Val::None);
                        continue;
                    }
                },
                Load(place) | Take(place) => {
                    let slot = self.variable(place, closure, locals);
                    by_fields!(*slot, |number| { push!(self.stack, number()); continue }, _ => {});
                    match slot {
                        Val::Unset | Val::Cell(_) => self.load_indirectly(place, closure, locals, *next)?,
                        _ if matches!(instruction, Take(_)) => std::mem::take(slot),
                        Val::Array(x) => Val::Array(x.clone()),
                        _ => slot.clone(),
                    }
                }
                Store(place) => {
                    let top = self.stack.len() - 1;
                    by_fields!(self.stack[top], |number| {
                        self.truncate(top);
                        self.variable(place, closure, locals).assign(number);
                    }, _ => {
                        let value = self.pop()?;
                        self.variable(place, closure, locals).assign(|| value);
                    });
                    continue;
                }
                Unary(operator) => {
                    let operand = self.pop_formula();
                    self.rt.unary(operator, operand)?
                }
                Binary(operator) | InPlace(operator) => {
                    if let [.., a, b] = &mut self.stack[..]
                        && apply_to_numbers(operator, a, b)
                    {
                        // A number owns nothing.
                        std::mem::forget(self.stack.pop());
                        continue;
                    }
                    match (self.pop_formula(), self.pop_formula()) {
                        (b, a @ Val::Str(_)) if operator == Operator::Remainder => {
                            let interpolate =
                                Space::Private.function("interpolate").map_or(Val::None, Val::Builtin);
                            return self.call(interpolate, crate::value::Call::of([a, b]));
                        }
                        (b, a) if matches!(instruction, InPlace(_)) => self.rt.in_place(operator, a, b)?,
                        (b, a) => self.rt.binary(operator, a, b)?,
                    }
                }
                Item(count) => {
                    let first = self.top(count + 1)?;
                    if let Val::Builtin(Builtin::Subscripted(slot)) = self.stack[first] {
                        let key = self.rt.single_key(&self.stack[first + 1..])?;
                        self.stack.truncate(first);
                        return self
                            .call(Val::Builtin(Builtin::Prelude(slot)), crate::value::Call::of([key]));
                    }
                    if let [Val::Array(x), keys @ ..] = &self.stack[first..]
                        && let Some((dtype, element)) = self.rt.read_element(x, keys)
                    {
                        self.truncate(first);
                        push!(self.stack, Val::Scalar(dtype, element));
                        continue;
                    }
                    let (owner, keys) = (&self.stack[first], &self.stack[first + 1..]);
                    let masked =
                        if let [Val::Array(_)] = keys { self.rt.read_masked(owner, keys)? } else { None };
                    let item = match masked {
                        Some(formula) => formula,
                        None => self.rt.item(owner, keys)?,
                    };
                    self.truncate(first);
                    item
                }
                SetItem(count) => {
                    let first = self.top(count + 1)?;
                    let value = std::mem::take(&mut self.stack[first - 1]);
                    self.rt.set_item(&self.stack[first], &self.stack[first + 1..], value)?;
                    self.truncate(first - 1);
                    continue;
                }
                Slice => {
                    let first = self.top(3)?;
                    let slice = self.rt.slice(&self.stack[first..])?;
                    self.truncate(first);
                    if let Val::Slice([start, stop, step]) = slice {
                        push!(self.stack, Val::Slice([start, stop, step]));
                        continue;
                    }
                    slice
                }
                Jump(to) => {
                    self.jump(next, to)?;
                    continue;
                }
                JumpUnless(to) => {
                    let top = self.top(1)?;
                    let holds = self.rt.truth(&self.stack[top])?;
                    self.truncate(top);
                    if !holds {
                        self.jump(next, to)?;
                    }
                    continue;
                }
                Next(end) => {
                    let at = self.stack.len() - 1;
                    if let Val::Range(range) = &mut self.stack[at]
                        && let Some(number) = range.pop_first()
                    {
                        push!(self.stack, Val::Int(number.into()));
                        continue;
                    }
                    let Some(item) = self.rt.next(&mut self.stack[at])? else {
                        self.stack.pop();
                        *next = end as usize;
                        continue;
                    };
                    item
                }
                Call(_) | CallWith(_) => {
                    let (callee, call) = self.pop_call(instruction, function)?;
                    self.call(callee, call)?;
                    if self.frames.len() > depth {
                        return Ok(());
                    }
                    continue;
                }
                Return => {
                    self.leave();
                    return Ok(());
                }
                _ => match self.run_rarer(instruction, closure, locals, next)? {
                    Some(value) => value,
                    None => continue,
                },
            };
            match value {
                Val::Array(x) => push!(self.stack, Val::Array(x)),
                Val::Formula(formula) => push!(self.stack, Val::Formula(formula)),
                value => self.stack.push(value),
            }
        }
    }

    /// Drops the values above this height. Most own nothing, and need no call.
    #[inline(always)]
    fn truncate(&mut self, len: usize) {
        while self.stack.len() > len {
            if self.stack.last().is_some_and(Val::owns_nothing) {
                std::mem::forget(self.stack.pop());
            } else {
                self.stack.truncate(self.stack.len() - 1);
            }
        }
    }

    #[inline(always)]
    fn jump(&mut self, next: &mut usize, to: u32) -> Result<()> {
        if (to as usize) < *next {
            self.rt.turn()?;
        }
        *next = to as usize;
        Ok(())
    }

    /// Runs one of the instructions that need not be inlined, and gives what it pushes.
    fn run_rarer(
        &mut self,
        instruction: Instruction,
        closure: &Closure,
        locals: usize,
        next: &mut usize,
    ) -> Result<Option<Val>> {
        use Instruction::*;
        let function: &self::Function = &closure.function;
        let name = |index: u32| &*function.names[index as usize];
        match instruction {
            Clear(place) => *self.variable(place, closure, locals) = Val::Unset,
            Differentiable { anew } => {
                return self.pop().and_then(|value| self.rt.differentiable(value, anew)).map(Some);
            }
            Pop => drop(self.stack.pop()),
            Duplicate(count) => self.top(count).map(|first| self.stack.extend_from_within(first..))?,
            Bury(count) => {
                let first = self.stack.len() - 1 - count as usize;
                self.stack[first..].rotate_right(1);
            }
            Not => {
                return self
                    .pop()
                    .and_then(|value| self.rt.truth(&value))
                    .map(|truth| Some(Val::Bool(!truth)));
            }
            Is => return Ok(Some(Val::Bool(self.pop()?.is(&self.pop()?)))),
            In => {
                let (container, item) = (self.pop()?, self.pop()?);
                return self.rt.contains(container, &item).map(|found| Some(Val::Bool(found)));
            }
            Attribute(index) => {
                return self.pop().and_then(|owner| self.rt.attribute(owner, name(index))).map(Some);
            }
            SetAttribute(index) => {
                let (owner, value) = (self.pop()?, self.pop()?);
                self.rt.set_attribute(&owner, name(index), value)?;
            }
            DeleteItem => {
                let (key, owner) = (self.pop()?, self.pop()?);
                self.rt.delete_item(&owner, &key)?;
            }
            Tuple(_) | List(_) | Dict | Format(_) | ToTuple => return self.build(instruction).map(Some),
            Append(_) | Extend(_) | Insert(_) => self.add_to_container(instruction)?,
            Unpack { count, star } => {
                let items = self.pop().and_then(|value| self.rt.unpack(value, count as usize, star))?;
                self.stack.extend(items.iter().rev().cloned());
            }
            ShortCircuit(ends_at, to) => {
                let at = self.top(1)?;
                if self.rt.truth(&self.stack[at])? == ends_at {
                    *next = to as usize;
                } else {
                    self.stack.pop();
                }
            }
            BeginLoop => self.rt.begin_loop()?,
            EndLoop => self.rt.loops -= 1,
            Iterate => return self.pop().and_then(|items| self.rt.iterate(items)).map(Some),
            Callee(index) => self.find_callee(name(index), closure),
            Function(index) => {
                return self.define(&function.children[index as usize], closure, locals).map(Some);
            }
            Raise => return Err(self.pop().map(|exception| python::raised(&exception))?),
            Import(path) => return namespaces::import(name(path)).map(Some),
            Enter if matches!(self.pop()?, Val::Ellipsis) => {}
            Enter => bail!(InvalidArgument, "`with` takes only np.errstate(…)"),
            _ => bail!(Internal, "{instruction:?} was not run"),
        }
        Ok(None)
    }

    /// Makes a container or a string of the values on top.
    fn build(&mut self, instruction: Instruction) -> Result<Val> {
        let count = match instruction {
            Instruction::Tuple(count) | Instruction::List(count) => count,
            Instruction::Format(count) => 2 * count,
            Instruction::Dict => return Ok(Val::Dict(Rc::new(RefCell::new(Dict::new(&self.rt.heap)?)))),
            _ => return self.pop().and_then(|items| self.rt.collect(items)).map(Val::tuple),
        };
        let first = self.top(count)?;
        let values = self.stack.drain(first..);
        let heap = self.rt.heap.clone();
        match instruction {
            Instruction::Tuple(_) => heap.items(values).map(Val::tuple),
            Instruction::List(_) => heap.items(values).map(|items| Val::List(heap.list(items))),
            _ => self.rt.join_formatted(values.as_slice()),
        }
    }

    fn add_to_container(&mut self, instruction: Instruction) -> Result<()> {
        let value = self.pop()?;
        let key = matches!(instruction, Instruction::Insert(_)).then(|| self.pop()).transpose()?;
        let (Instruction::Append(above) | Instruction::Extend(above) | Instruction::Insert(above)) =
            instruction
        else {
            return Ok(());
        };
        match (&self.stack[self.stack.len() - 1 - above as usize], instruction, key) {
            (Val::List(list), Instruction::Append(_), _) => list.borrow_mut().push(value),
            (Val::List(list), ..) => self.rt.extend(list, value),
            (dict, _, Some(key)) => self.rt.set_item(dict, &[key], value),
            (dict, _, None) => {
                let Val::Dict(entries) = &value else {
                    bail!(UnsupportedDtype, "`**` takes a dict, not {value}")
                };
                let entries = entries.borrow();
                for (key, value) in entries.keys.iter().zip(entries.values.borrow().iter()) {
                    self.rt
                        .work(16)
                        .and_then(|()| self.rt.set_item(dict, std::slice::from_ref(key), value.clone()))?;
                }
                Ok(())
            }
        }
    }
}
