//! Finds the names that a program takes gradients with respect to.
//!
//! Their values have to be marked before they are used: views fold and equal nodes merge as they are built, which would
//! lose some uses of such a value and add others.

use arrayd_expr::syntax::{Arguments, Expr, Form, Suffix, Target};
use arrayd_tensor::Position;
use foldhash::{HashMap, HashSet};

use super::Compiler;
use super::scopes::bound_by;
use crate::code::Instruction;

/// What a program's text says about its variables.
#[derive(Default)]
pub(super) struct Variables<'a> {
    /// The names in the place of `x` in calls of `grad` and `vjp`.
    wanted: Vec<&'a str>,
    /// For each assignment that computes nothing, the names on its right.
    sources: Vec<Vec<&'a str>>,
    /// For each name, the numbers of those assignments to it.
    assignments: HashMap<&'a str, Vec<usize>>,
}

impl<'a> Variables<'a> {
    pub fn note_gradient(&mut self, arguments: &Arguments<'a>) {
        let by_name = arguments.keywords.iter().find(|(name, _)| *name == Some("x")).map(|(_, expr)| expr);
        arguments.positional.get(1).or(by_name).into_iter().for_each(|x| _ = names_in(x, &mut self.wanted));
    }

    /// Notes an assignment, and says whether it only gives new names to values that have some.
    pub fn note_assignment(&mut self, targets: &[Target<'a>], value: &Expr<'a>) -> bool {
        let (mut sources, mut bound) = (Vec::new(), Vec::new());
        let is_alias = names_in(value, &mut sources);
        if !sources.is_empty() {
            targets.iter().for_each(|target| bound_by(target, &mut bound));
            bound
                .into_iter()
                .for_each(|name| self.assignments.entry(name).or_default().push(self.sources.len()));
            self.sources.push(sources);
        }
        is_alias
    }

    /// The wanted names, and all that may be other names for their values.
    pub fn names(mut self) -> HashSet<&'a str> {
        let mut names = HashSet::default();
        while let Some(name) = self.wanted.pop() {
            names.insert(name);
            for assignment in self.assignments.remove(name).unwrap_or_default() {
                self.wanted.append(&mut self.sources[assignment]);
            }
        }
        names
    }
}

/// Adds the names whose values, or whose items, `expr` gives as they are. Says whether it computes nothing.
fn names_in<'a>(expr: &Expr<'a>, names: &mut Vec<&'a str>) -> bool {
    match &expr.form {
        Form::Name(name) => names.push(name),
        Form::Tuple(items) | Form::List(items) => {
            return items.iter().filter(|item| !names_in(item, names)).count() == 0;
        }
        Form::Chain(base, suffixes) if matches!(base.form, Form::Name("tuple" | "list")) => {
            let [Suffix::Call(Arguments { positional, .. }, _)] = &suffixes[..] else { return false };
            return positional.first().is_some_and(|items| names_in(items, names));
        }
        _ => return false,
    }
    true
}

impl<'a> Compiler<'a> {
    /// If `name` is a variable of gradients, marks the value that it has.
    pub(super) fn mark_again(&mut self, name: &'a str, position: Position) {
        if self.marked.contains(name) {
            let place = self.place(name);
            for instruction in [
                Instruction::Load(place),
                Instruction::Differentiable { anew: false },
                Instruction::Store(place),
            ] {
                self.emit(instruction, position);
            }
        }
    }
}
