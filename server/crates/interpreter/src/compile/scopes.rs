//! Finds the variable that a name means, by Python's rules.

use arrayd_expr::syntax::{Action, Block, Import, Parameter, Target};
use foldhash::{HashMap, HashSet};

use super::{Compiler, index};
use crate::code::{Function, Name, Place};

/// A function that is being compiled.
#[derive(Default)]
pub(super) struct Scope<'a> {
    pub function: Function,
    /// The index of each of the function's names.
    pub names: HashMap<Name, u32>,
    /// The name of the statement that is being compiled.
    pub statement: u32,
    pub loops: Vec<Loop>,
    /// Its locals by name. The top level has those of its comprehensions only.
    pub locals: HashMap<&'a str, u32>,
    /// The locals that it shares with a function within it or around it.
    pub captured: HashSet<u32>,
    declared_global: HashSet<&'a str>,
}

/// A loop whose body is being compiled.
pub(super) struct Loop {
    /// Where `continue` goes.
    pub start: u32,
    /// The jumps of its `break`s.
    pub breaks: Vec<u32>,
    pub has_iterator: bool,
}

impl<'a> Scope<'a> {
    /// The scope of a function, in which every name that it assigns is a local unless it is declared otherwise.
    pub fn of_function(parameters: &[Parameter<'a>], body: &Block<'a>) -> Self {
        let mut scope = Self::default();
        scope.function.names.push("result".into());
        let (mut assigned, mut nonlocal) = (Vec::new(), HashSet::default());
        let mut blocks = vec![body];
        while let Some(block) = blocks.pop() {
            for statement in block {
                match &statement.action {
                    Action::Assignment { targets, .. } | Action::Delete(targets) => {
                        targets.iter().for_each(|target| bound_by(target, &mut assigned))
                    }
                    Action::Update { target, .. } => bound_by(target, &mut assigned),
                    Action::For { target, body, otherwise, .. } => {
                        bound_by(target, &mut assigned);
                        blocks.extend([body, otherwise]);
                    }
                    Action::If { branches, otherwise } => {
                        blocks.extend(branches.iter().map(|(_, body)| body).chain([otherwise]))
                    }
                    Action::While { body, otherwise, .. } => blocks.extend([body, otherwise]),
                    Action::With { body, .. } => blocks.push(body),
                    Action::Def { name, .. } => assigned.push(name),
                    Action::Import(imports) => assigned.extend(imports.iter().map(imported_name)),
                    Action::Global(names) => scope.declared_global.extend(names),
                    Action::Nonlocal(names) => nonlocal.extend(names.iter().copied()),
                    Action::Expression(_) | Action::Return(_) | Action::Assert(..) | Action::Raise(_) => {}
                    Action::Break | Action::Continue | Action::Pass => {}
                }
            }
        }
        assigned.retain(|name| !nonlocal.contains(name) && !scope.declared_global.contains(name));
        for name in parameters.iter().map(|parameter| parameter.name).chain(assigned) {
            if !scope.locals.contains_key(name) {
                scope.declare(name);
            }
        }
        scope
    }

    /// Gives `name` a new local. Returns that, and the local that it hides.
    pub fn declare(&mut self, name: &'a str) -> (u32, Option<u32>) {
        let slot = index(self.function.locals.len());
        self.function.locals.push(name.into());
        (slot, self.locals.insert(name, slot))
    }
}

/// The name that an import binds.
pub(super) fn imported_name<'a>(import: &Import<'a>) -> &'a str {
    import.name.unwrap_or(import.path[0])
}

/// Adds the names that an assignment to `target` binds.
pub(super) fn bound_by<'a>(target: &Target<'a>, names: &mut Vec<&'a str>) {
    match target {
        Target::Name(name, _) => names.push(name),
        Target::Unpack(targets, ..) => targets.iter().for_each(|target| bound_by(target, names)),
        Target::Item(..) | Target::Attribute(..) => {}
    }
}

impl<'a> Compiler<'a> {
    /// The variable that `name` means here. A local of an enclosing function is captured by each one in between.
    pub(super) fn place(&mut self, name: &'a str) -> Place {
        let owner = self
            .scopes
            .iter()
            .rposition(|scope| scope.locals.contains_key(name) || scope.declared_global.contains(name));
        if let Some(owner) = owner
            && let Some(mut slot) = self.scopes[owner].locals.get(name).copied()
        {
            for depth in owner + 1..self.scopes.len() {
                self.scopes[depth - 1].captured.insert(slot);
                let inner = &mut self.scopes[depth];
                let (own, _) = inner.declare(name);
                inner.function.captures.push((slot, own));
                inner.captured.insert(own);
                slot = own;
            }
            return Place::Local(slot);
        }
        let slot = self.global(name);
        self.shared.extend((self.scopes.len() > 1).then_some(slot));
        Place::Global(slot)
    }

    /// Whether `name` is one that the program itself assigns, here or at its top level.
    pub(super) fn is_bound(&self, name: &str) -> bool {
        self.scopes.iter().chain([&self.assigned]).any(|scope| scope.locals.contains_key(name))
    }

    pub(super) fn global(&mut self, name: &'a str) -> u32 {
        let next = index(self.globals.len());
        *self.globals.entry(name).or_insert(next)
    }
}
