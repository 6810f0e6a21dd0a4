//! Finds what a variable holds, or else the built-in of its name.

use std::rc::Rc;
use std::sync::Arc;

use arrayd_request::did_you_mean;
use arrayd_tensor::{Error, Result, bail, error};

use super::Machine;
use crate::code::{Function, Instruction, Place};
use crate::namespaces::{PRELUDE, Space};
use crate::value::{Closure, Val};

/// Modules that numerical code often uses beside NumPy, under their usual names.
const OTHER_LIBRARIES: [&str; 19] = [
    "scipy",
    "sp",
    "ndimage",
    "cmath",
    "random",
    "itertools",
    "pandas",
    "pd",
    "xarray",
    "xr",
    "sklearn",
    "skimage",
    "cv2",
    "torch",
    "jax",
    "jnp",
    "tf",
    "cupy",
    "plt",
];

impl Machine<'_, '_> {
    #[inline(always)]
    pub(super) fn variable(&mut self, place: Place, closure: &Closure, locals: usize) -> &mut Val {
        match place {
            Place::Local(slot) => &mut self.locals[locals + slot as usize],
            Place::Global(slot) => &mut self.globals[closure.globals + slot as usize],
        }
    }

    /// The value of a variable that is shared or unset, which the instruction before `next` loads.
    pub(super) fn load_indirectly(
        &mut self,
        place: Place,
        closure: &Closure,
        locals: usize,
        next: usize,
    ) -> Result<Val> {
        let slot = match place {
            Place::Global(slot) => slot as usize,
            Place::Local(slot) => {
                if let Val::Cell(cell) = &self.locals[locals + slot as usize]
                    && !matches!(cell.borrow()[0], Val::Unset)
                {
                    return Ok(cell.borrow()[0].clone());
                }
                bail!(
                    InvalidArgument,
                    "the local variable {:?} has no value yet",
                    closure.function.locals[slot as usize]
                )
            }
        };
        if matches!(self.builtins[closure.globals + slot], Val::Unset) {
            let name = if closure.globals == 0 { &self.module.globals[slot] } else { &PRELUDE.globals[slot] };
            let is_called = matches!(closure.function.code[next], Instruction::Callee(_));
            self.builtins[closure.globals + slot] =
                self.builtin(name, closure.globals > 0).ok_or_else(|| self.unknown(name, is_called))?;
        }
        Ok(self.builtins[closure.globals + slot].clone())
    }

    /// What `name` stands for where no variable has it: in the program, or in the prelude.
    pub fn builtin(&self, name: &str, is_prelude: bool) -> Option<Val> {
        let spaces = [
            (Space::Private, is_prelude),
            (Space::Python, is_prelude || self.rt.is_python),
            (Space::Bare, true),
            (Space::NumPy, true),
        ];
        spaces.into_iter().filter(|(_, is_seen)| *is_seen).find_map(|(space, _)| space.get(name))
    }

    /// The refusal of a name that stands for nothing.
    pub fn unknown(&self, name: &str, is_called: bool) -> Error {
        if OTHER_LIBRARIES.contains(&name) {
            return error!(
                InvalidArgument,
                "unknown name {name:?}: arrayd does not have the module {name}, only the ops that /v1/ops lists"
            );
        }
        let own = self.module.globals[1..].iter().map(|known| &**known).filter(|known| *known != name);
        if is_called {
            let hint =
                did_you_mean(name, own.chain(Space::Bare.names()).chain(Space::NumPy.callable_names()));
            let hint = if hint.is_empty() { "; /v1/ops lists those that it has" } else { &hint };
            return error!(InvalidArgument, "unknown op {name:?}: arrayd has no function of this name{hint}");
        }
        let constants = Space::NumPy.names().filter(|known| Space::NumPy.function(known).is_none());
        let why = match did_you_mean(name, own.chain(constants).chain(["True", "False", "None"])) {
            hint if !hint.is_empty() => hint,
            _ if self.has_inputs => ": it is not an input, and no earlier statement assigns it".into(),
            _ => ": the request has no inputs, and no earlier statement assigns it".into(),
        };
        error!(InvalidArgument, "unknown name {name:?}{why}")
    }

    /// Replaces the value on top by the built-in function `name`, if it is no function itself.
    pub(super) fn find_callee(&mut self, name: &str, closure: &Closure) {
        let at = self.stack.len() - 1;
        if !matches!(self.stack[at], Val::Function(_) | Val::Builtin(_) | Val::Method(_) | Val::DType(_))
            && let Some(builtin) = self.builtin(name, closure.globals > 0)
        {
            self.stack[at] = builtin;
        }
    }

    /// Makes a function of its defaults, which are on the stack, and of the variables that it shares with its maker.
    pub(super) fn define(&mut self, function: &Arc<Function>, maker: &Closure, locals: usize) -> Result<Val> {
        let defaults = function.parameters.iter().filter(|parameter| parameter.has_default).count();
        let (first, heap) = (self.top(defaults as u32)?, &self.rt.heap);
        let mut held = heap.items(self.stack.drain(first..))?;
        for &(outer, _) in &function.captures {
            let variable = &mut self.locals[locals + outer as usize];
            if !matches!(variable, Val::Cell(_)) {
                *variable = Val::Cell(heap.list(heap.items([std::mem::take(variable)])?));
            }
            held.push(variable.clone())?;
        }
        Ok(Val::Function(Rc::new(Closure { function: function.clone(), held, globals: maker.globals })))
    }
}
