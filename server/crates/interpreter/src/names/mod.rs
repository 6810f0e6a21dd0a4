//! What can be said about a program's names before it has inputs: whether its variables are defined, and which arrays it
//! loads and saves.

mod calls;
mod expressions;
mod statements;
mod undefined;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;

use arrayd_expr::syntax::{Block, Definition};
use arrayd_tensor::{Result, bail};
use foldhash::HashMap;

pub(crate) use self::undefined::check_defined;
use crate::machine::Machine;
use crate::value::Val;

/// The most statements and expressions that are visited, and how many of those may lie within one another.
const MAX_STEPS: usize = 20_000_000;
const MAX_DEPTH: usize = 400;

/// The arrays that a program can load and save, whatever its inputs are.
#[derive(Debug, Default)]
pub struct ArrayNames {
    /// The names and the patterns that it gives to `load`.
    pub loads: BTreeSet<String>,
    /// The names that it gives to `save`.
    pub saves: BTreeSet<String>,
}

/// The value of an expression, as far as the text alone decides it.
#[derive(Clone)]
enum Known<'t> {
    /// It depends on an input or on an array. Within a list, a tuple or a dict, an ellipsis stands for it.
    Unknown,
    Value(Val),
    Function(Rc<Defined<'t>>),
}

impl From<Val> for Known<'_> {
    fn from(value: Val) -> Self {
        if value.is_numpy() || matches!(value, Val::Ellipsis) { Self::Unknown } else { Self::Value(value) }
    }
}

impl From<Result<Val>> for Known<'_> {
    /// What fails here fails in a call too, which then says why.
    fn from(outcome: Result<Val>) -> Self {
        outcome.map_or(Self::Unknown, Self::from)
    }
}

impl Known<'_> {
    /// It as an item of a container.
    fn into_item(self) -> Val {
        if let Self::Value(value) = self { value } else { Val::Ellipsis }
    }

    /// Its value, if all that it holds is known too.
    fn whole(&self) -> Option<&Val> {
        fn is_whole(value: &Val, left: &mut usize) -> bool {
            let Some(fewer) = left.checked_sub(1) else { return false };
            *left = fewer;
            match value {
                Val::Ellipsis => false,
                Val::Dict(dict) => dict.borrow().values.borrow().iter().all(|item| is_whole(item, left)),
                _ => value.with_items(|items| items.iter().all(|item| is_whole(item, left))).unwrap_or(true),
            }
        }
        if let Self::Value(value) = self { is_whole(value, &mut 512).then_some(value) } else { None }
    }
}

/// A `def` or a `lambda` that has been come to.
struct Defined<'t> {
    definition: &'t Definition<'t>,
    /// The scope around it.
    scope: usize,
    /// One for each parameter.
    defaults: Vec<Known<'t>>,
    is_entered: Cell<bool>,
    /// How many of its calls have yet to return.
    active: Cell<usize>,
}

#[derive(Default)]
struct Scope<'t> {
    /// Each with the step at which it last changed.
    variables: HashMap<&'t str, (Known<'t>, usize)>,
    parent: Option<usize>,
    /// The names that it has declared `global` or `nonlocal`, each with its scope.
    outer: HashMap<&'t str, usize>,
}

/// Goes through a program with its Python values alone, and through both sides of any branch that those do not decide.
///
/// It need not be exact. A call can use only the names that it finds, so a name that it misses is refused then.
struct Walker<'t, 'm, 'a, 'h> {
    machine: &'m mut Machine<'a, 'h>,
    scopes: Vec<Scope<'t>>,
    /// The index of the current one.
    scope: usize,
    defined: Vec<Rc<Defined<'t>>>,
    steps: usize,
    depth: usize,
    /// The step from which the outermost loop, if there is one, is no longer followed turn by turn.
    unrolls_until: Option<usize>,
    /// The number of `break`s, `continue`s and `return`s that may or may not have been taken.
    doubtful_exits: usize,
    /// Whether a name that is not known is refused. It is not in a function that may never be called.
    is_strict: bool,
    found: ArrayNames,
}

/// The arrays that the program `tree`, with these `inputs`, loads and saves. One whose name they could decide is refused.
pub(crate) fn find_arrays<'t>(
    machine: &mut Machine<'_, '_>,
    tree: &'t Block<'t>,
    inputs: impl Iterator<Item = &'t str>,
) -> Result<ArrayNames> {
    let variables = inputs.map(|name| (name, (Known::Unknown, 0))).collect();
    let mut walker = Walker {
        machine,
        scopes: vec![Scope { variables, ..Scope::default() }],
        scope: 0,
        defined: Vec::new(),
        steps: 0,
        depth: 0,
        unrolls_until: None,
        doubtful_exits: 0,
        is_strict: true,
        found: ArrayNames::default(),
    };
    walker.block(tree)?;
    // A function that was put in a list, or given to `sorted`, is called where the walker does not follow.
    walker.is_strict = false;
    while let Some(function) = walker.defined.pop() {
        if !function.is_entered.get() {
            walker.enter(&function, None)?;
        }
    }
    Ok(walker.found)
}

impl<'t> Walker<'t, '_, '_, '_> {
    /// Counts `steps` of work, and fails if that is too much or the request is cancelled.
    fn count(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.steps > MAX_STEPS || self.depth > MAX_DEPTH {
            bail!(TooLarge, "the program has too many nested loops and calls to tell which arrays it uses");
        }
        self.machine.rt.work(steps)
    }

    /// Visits a statement or an expression.
    fn nested<T>(&mut self, visit: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        let outcome = self.count(1).and_then(|()| visit(self));
        self.depth -= 1;
        outcome
    }

    /// Runs `visit` in a new scope within `parent`.
    fn within<T>(&mut self, parent: usize, visit: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (own, functions) = (self.scopes.len(), self.defined.len());
        self.scopes.push(Scope { parent: Some(parent), ..Scope::default() });
        let before = std::mem::replace(&mut self.scope, own);
        let outcome = visit(self);
        self.scope = before;
        if self.defined.len() == functions {
            self.scopes.truncate(own);
        }
        outcome
    }

    /// The scope, from `first` outwards, that has the variable `name`.
    fn owner(&self, first: usize, name: &str) -> Option<usize> {
        let mut outwards = std::iter::successors(Some(first), |&scope| self.scopes[scope].parent);
        outwards.find(|&scope| self.scopes[scope].variables.contains_key(name))
    }

    fn variable(&self, name: &str) -> Option<Known<'t>> {
        self.owner(self.scope, name).map(|scope| self.scopes[scope].variables[name].0.clone())
    }

    fn bind(&mut self, name: &'t str, value: Known<'t>) {
        let scope = self.scopes[self.scope].outer.get(name).copied().unwrap_or(self.scope);
        self.scopes[scope].variables.insert(name, (value, self.steps));
    }

    /// Notes that the list or the dict in the variable `name` has changed, in a way that is known or not.
    fn note_change(&mut self, name: &str, is_known: bool) {
        let owner = self.owner(self.scope, name);
        if let Some((value, step)) = owner.and_then(|scope| self.scopes[scope].variables.get_mut(name)) {
            *step = self.steps;
            if !is_known {
                *value = Known::Unknown;
            }
        }
    }

    /// Makes the variables unknown that have changed after this step.
    fn forget_since(&mut self, step: usize) -> Result<()> {
        let (mut next, mut seen) = (Some(self.scope), 0);
        while let Some(Scope { variables, parent, .. }) = next.map(|scope| &mut self.scopes[scope]) {
            for (value, _) in variables.values_mut().filter(|(_, changed)| *changed > step) {
                *value = Known::Unknown;
            }
            seen += variables.len();
            next = *parent;
        }
        self.count(seen / 16)
    }

    /// Visits what may or may not run. Whatever it assigns is unknown afterwards.
    fn perhaps<T>(&mut self, visit: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let before = self.steps;
        self.count(1)?;
        let outcome = visit(self)?;
        self.forget_since(before).map(|()| outcome)
    }
}
