//! Follows calls: into the program's own functions, through a few of Python's, and to `load` and `save`.

use std::rc::Rc;

use arrayd_expr::syntax::{Arguments, Definition, Passing};
use arrayd_tensor::{Position, Result, bail, error};

use super::statements::Flow;
use super::{Defined, Known, Walker};
use crate::namespaces::Builtin;
use crate::value::{Call, Val};

/// The most arrays that a program may name, and the most functions that are kept track of.
const MAX_ARRAYS: usize = 10_000;
const MAX_DEFINED: usize = 100_000;

/// The functions and methods that only move the items of their arguments, which so need not be known.
const MOVING: [&str; 15] = [
    "len",
    "list",
    "tuple",
    "dict",
    "enumerate",
    "zip",
    "reversed",
    "items",
    "keys",
    "values",
    "get",
    "copy",
    "append",
    "extend",
    "update",
];

/// The others that a name may be made with.
const COMPUTING: [&str; 11] =
    ["range", "str", "int", "format", "join", "sorted", "min", "max", "slice", "index", "count"];

/// The methods that change a list or a dict.
const CHANGING: [&str; 10] =
    ["append", "extend", "update", "insert", "pop", "remove", "clear", "reverse", "sort", "setdefault"];

/// The arguments of a call, if it is known which there are.
pub(super) struct Given<'t> {
    positional: Vec<Known<'t>>,
    keywords: Vec<(&'t str, Known<'t>)>,
}

impl<'t> Given<'t> {
    fn keyword(&self, name: &str) -> Option<&Known<'t>> {
        self.keywords.iter().find(|(keyword, _)| *keyword == name).map(|(_, value)| value)
    }
}

impl<'t> Walker<'t, '_, '_, '_> {
    pub(super) fn define(&mut self, definition: &'t Definition<'t>) -> Result<Known<'t>> {
        if self.defined.len() == MAX_DEFINED {
            bail!(TooLarge, "the program defines too many functions to tell which arrays it uses");
        }
        let defaults = (definition.parameters.iter())
            .map(|parameter| {
                parameter.default.as_ref().map_or(Ok(Known::Unknown), |default| self.expression(default))
            })
            .collect::<Result<_>>()?;
        let (is_entered, active) = Default::default();
        let function = Rc::new(Defined { definition, scope: self.scope, defaults, is_entered, active });
        self.defined.push(function.clone());
        Ok(Known::Function(function))
    }

    /// The result of a call at `position`. If it is that of a method, `owner` is the variable that it belongs to.
    pub(super) fn call(
        &mut self,
        callee: Known<'t>,
        arguments: &'t Arguments<'t>,
        owner: Option<&str>,
        position: Position,
    ) -> Result<Known<'t>> {
        let positional = self.items(&arguments.positional)?;
        let mut keywords = Vec::new();
        for (keyword, value) in &arguments.keywords {
            keywords.push(keyword.zip(Some(self.expression(value)?)));
        }
        let first = positional.as_ref().and_then(|positional| positional.first()).cloned();
        let given = positional
            .zip(keywords.into_iter().collect())
            .map(|(positional, keywords)| Given { positional, keywords });
        self.apply(callee, first, given, owner, position)
    }

    /// As [`call`](Self::call), once the arguments have been visited. The `first` may be known though the rest is not.
    fn apply(
        &mut self,
        callee: Known<'t>,
        first: Option<Known<'t>>,
        given: Option<Given<'t>>,
        owner: Option<&str>,
        position: Position,
    ) -> Result<Known<'t>> {
        let (name, callee) = match callee {
            Known::Function(function) => return self.enter(&function, given),
            Known::Value(Val::Builtin(Builtin::Op(op))) if matches!(op.name, "load" | "save") => {
                let name = first.as_ref().or_else(|| given.as_ref()?.keyword("name"));
                return self.note_array(op.name, name, position).map(|()| Known::Unknown);
            }
            Known::Value(Val::Builtin(builtin)) if !matches!(builtin, Builtin::Op(_)) => {
                (builtin.name(), Val::Builtin(builtin))
            }
            Known::Value(Val::Method(method)) if !matches!(method.function, Builtin::Op(_)) => {
                (method.function.name(), Val::Method(method))
            }
            _ => return Ok(Known::Unknown),
        };
        if name == "map" {
            return given.map_or(Ok(Known::Unknown), |given| self.nested(|this| this.map(given, position)));
        }
        let call = given.map(|given| self.python_call(name, given)).transpose()?.flatten();
        let result = call.and_then(|call| self.machine.call_to_end(callee, call).ok());
        if let Some(owner) = owner.filter(|_| CHANGING.contains(&name)) {
            self.note_change(owner, result.is_some());
        }
        Ok(result.map_or(Known::Unknown, Known::from))
    }

    /// The results of `map(function, *sequences)`, if it is known how many there are.
    fn map(&mut self, Given { positional, .. }: Given<'t>, position: Position) -> Result<Known<'t>> {
        let Some((function, sequences)) = positional.split_first() else { return Ok(Known::Unknown) };
        let given = |positional| Some(Given { positional, keywords: Vec::new() });
        let rows = self.apply(self.builtin("zip"), None, given(sequences.to_vec()), None, position)?;
        let Ok(mut rows) = self.machine.rt.iterate(rows.into_item()) else { return Ok(Known::Unknown) };
        let mut results = Vec::new();
        while let Ok(Some(row)) = self.machine.rt.next(&mut rows) {
            // Further turns could only name too many arrays, or the same ones again.
            if results.len() == MAX_ARRAYS {
                return Ok(Known::Unknown);
            }
            self.count(1)?;
            let row: Vec<Known> = self.machine.rt.collect(row)?.iter().cloned().map(Known::from).collect();
            results.push(self.apply(function.clone(), row.first().cloned(), given(row), None, position)?);
        }
        self.sequence(results, false)
    }

    /// The arguments for the built-in `name`, if it is one that is followed and they are known well enough.
    fn python_call(
        &mut self,
        name: &str,
        Given { mut positional, keywords }: Given<'t>,
    ) -> Result<Option<Call>> {
        // In `zip(names, arrays)`, the names are known whatever the arrays are.
        let length = positional.iter().find_map(|items| self.machine.rt.length(&items.clone().into_item()));
        if let Some(length) = length.filter(|&length| name == "zip" && length <= MAX_ARRAYS) {
            for items in positional.iter_mut().filter(|items| matches!(items, Known::Unknown)) {
                *items = self.sequence(vec![Known::Unknown; length], false)?;
            }
        }
        let argument = |value: Known<'t>| match value {
            _ if name == "append" => Some(value.into_item()),
            Known::Value(value) if MOVING.contains(&name) => Some(value),
            _ => value.whole().filter(|_| COMPUTING.contains(&name)).cloned(),
        };
        let args = positional.into_iter().map(argument).collect::<Option<_>>();
        let keywords = keywords.into_iter().map(|(keyword, value)| Some((keyword.into(), argument(value)?)));
        let call = args.zip(keywords.collect()).map(|(args, keywords)| Call { args, keywords });
        Ok(call.filter(|_| MOVING.contains(&name) || COMPUTING.contains(&name)))
    }

    /// Visits the body of `function`. A recursion is followed once more, with nothing known about its arguments.
    pub(super) fn enter(&mut self, function: &Defined<'t>, given: Option<Given<'t>>) -> Result<Known<'t>> {
        let (Defined { definition, scope, defaults, is_entered, active }, exits) =
            (function, self.doubtful_exits);
        if active.get() > 1 {
            return Ok(Known::Unknown);
        }
        let given = given.filter(|_| active.get() == 0);
        is_entered.set(true);
        active.update(|calls| calls + 1);
        let flow = self.within(*scope, |this| {
            for (at, (parameter, default)) in definition.parameters.iter().zip(defaults).enumerate() {
                let value = match (&given, parameter.passing) {
                    (None, _) | (_, Passing::OtherKeywords) => Known::Unknown,
                    (Some(given), Passing::OtherPositions) => {
                        this.sequence(given.positional.get(at..).unwrap_or_default().to_vec(), true)?
                    }
                    (Some(given), passing) => {
                        let by_position =
                            given.positional.get(at).filter(|_| passing != Passing::KeywordOnly);
                        by_position.or(given.keyword(parameter.name)).unwrap_or(default).clone()
                    }
                };
                this.bind(parameter.name, value);
            }
            this.block(&definition.body)
        });
        active.update(|calls| calls - 1);
        let is_certain = std::mem::replace(&mut self.doubtful_exits, exits) == exits;
        Ok(match flow? {
            Flow::Return(value) if is_certain => value,
            _ => Known::Unknown,
        })
    }

    fn note_array(&mut self, op: &str, name: Option<&Known<'t>>, position: Position) -> Result<()> {
        match name {
            Some(Known::Value(Val::Str(name))) => {
                let names = if op == "load" { &mut self.found.loads } else { &mut self.found.saves };
                if names.insert(name.text.to_string()) {
                    self.machine.rt.g.account(name.text.len())?;
                }
            }
            _ if self.is_strict => {
                let error = error!(
                    InvalidArgument,
                    "a published program must give {op} a name that follows from its text alone, and not from its \
                     inputs or from arrays"
                );
                return Err(error.at(position));
            }
            _ => {}
        }
        if self.found.loads.len() + self.found.saves.len() > MAX_ARRAYS {
            bail!(TooLarge, "the program is past the limit of {MAX_ARRAYS} names of arrays");
        }
        Ok(())
    }
}
