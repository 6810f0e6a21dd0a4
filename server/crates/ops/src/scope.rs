//! Lowers a program of steps, keeping what each name stands for.

use std::sync::Arc;

use arrayd_graph::{Builder, Origin, Value};
use arrayd_request::{Arg, NumberList, Step, did_you_mean};
use arrayd_tensor::{Error, Result, Tensor, bail, error};
use foldhash::HashMap;
use smallvec::SmallVec;

use crate::catalogue::find_op;
use crate::last_uses::last_uses;
use crate::literal::to_tensor;
use crate::object::{Object, Sequence};
use crate::operator::operator_name;
use crate::signature::bind;
use crate::storage::Storage;
use crate::variables::{Variables, mark};

/// Refuses unknown ops and arguments, before any step has cost anything.
pub fn check_steps(steps: &[Step]) -> Result<()> {
    steps.iter().try_for_each(|step| {
        let bound = find_op(&step.op).and_then(|op| bind(&op.params, &step.args, &step.kwargs));
        bound.map(drop).map_err(|error| blame(step, error))
    })
}

/// The step at which lowering failed.
#[derive(Debug)]
pub struct Stop {
    /// Its index.
    pub index: usize,
    /// Why, naming the step.
    pub error: Error,
}

/// The objects that a program's names stand for.
pub struct Scope<'p> {
    names: HashMap<&'p str, Object>,
    last: Object,
    steps: &'p [Step],
    variables: Variables<'p>,
    /// See [`last_uses`].
    last_uses: Vec<(usize, &'p str)>,
}

impl<'p> Scope<'p> {
    /// A scope that holds the request's inputs, and none of its steps yet. At the end, only the last step and the
    /// names in `outputs` can be asked for.
    pub fn new(
        g: &mut Builder,
        inputs: &'p [(String, Arg)],
        steps: &'p [Step],
        outputs: &'p [String],
    ) -> Result<Self> {
        let (variables, last_uses) = (Variables::of(steps), last_uses(steps, outputs));
        let mut scope = Self { names: HashMap::default(), last: Object::None, steps, variables, last_uses };
        for (name, input) in inputs {
            let object = input_object(g, name, input)?;
            let object =
                if scope.variables.inputs.contains(name.as_str()) { mark(g, &object)? } else { object };
            if scope.names.insert(name, object).is_some() {
                bail!(InvalidArgument, "the input {name:?} is given twice");
            }
        }
        Ok(scope)
    }

    /// Lowers the steps in turn. A step takes over its id from any earlier step or input.
    pub fn lower(&mut self, g: &mut Builder, storage: &mut dyn Storage) -> Result<(), Stop> {
        for (index, step) in self.steps.iter().enumerate() {
            g.begin_step(index);
            self.last = Object::None;
            let is_variable = self.variables.steps.contains(&index);
            let object = self
                .step(g, storage, step)
                .and_then(|object| if is_variable { mark(g, &object) } else { Ok(object) });
            self.last = object.map_err(|error| Stop { index, error: blame(step, error) })?;
            self.names.insert(&step.id, self.last.clone());
            while let Some((_, name)) = self.last_uses.pop_if(|(at, _)| *at == index) {
                // The name stays, so that a misspelling of it can still be recognised.
                self.names.entry(name).and_modify(|object| *object = Object::None);
            }
        }
        Ok(())
    }

    /// The tensors that `name` stands for, each with the name that it is returned under. Without a
    /// name, those of the last step.
    pub fn outputs(&self, g: &mut Builder, name: Option<&str>) -> Result<Vec<(String, Value)>> {
        let (name, object) = match name {
            Some(name) => (name, self.look_up(name).map_err(|error| error.about("outputs"))?),
            None => ("result", self.last.clone()),
        };
        let mut outputs = Vec::new();
        spread(g, name.to_owned(), &object, &mut outputs)?;
        Ok(outputs)
    }

    fn step(&self, g: &mut Builder, storage: &mut dyn Storage, step: &Step) -> Result<Object> {
        let resolve = |g: &mut Builder, arg: &Arg| resolve(g, arg, &|name| self.look_up(name));
        find_op(&step.op)?.call_with(g, storage, (&step.args, &step.kwargs), resolve)
    }

    /// A name, or an item of a tuple as `name.0`.
    fn look_up(&self, path: &str) -> Result<Object> {
        let (mut name, mut indices) = (path, SmallVec::<[usize; 2]>::new());
        let mut object = loop {
            if let Some(object) = self.names.get(name) {
                break object.clone();
            }
            let split = name.rsplit_once('.').filter(|_| indices.len() < arrayd_request::MAX_ARG_DEPTH);
            let Some((rest, Ok(index))) = split.map(|(rest, index)| (rest, index.parse())) else {
                let known = self.names.keys().copied();
                bail!(
                    InvalidArgument,
                    "no input or earlier step is called {name:?}{}",
                    did_you_mean(name, known)
                );
            };
            name = rest;
            indices.push(index);
        };
        for &index in indices.iter().rev() {
            object = (object.sequence().and_then(|items| items.get(index)))
                .ok_or_else(|| error!(InvalidArgument, "{path:?} asks for item {index} of {object}"))?;
        }
        Ok(object)
    }
}

/// What the request's input `name` stands for. A list becomes a tensor.
pub fn input_object(g: &mut Builder, name: &str, input: &Arg) -> Result<Object> {
    let object = match input {
        Arg::Tensor(tensor) => Ok(g.source(Tensor::clone(tensor), Origin::Input(name.to_owned())).into()),
        _ => resolve(g, input, &|other| bail!(InvalidArgument, "an input cannot refer to {other:?}")),
    };
    let object = object.and_then(|object| match object {
        Object::List(_) => to_tensor(g, &object, None).map(Object::Tensor),
        other => Ok(other),
    });
    object.map_err(|error| error.about(format_args!("input {name:?}")))
}

fn resolve(g: &mut Builder, arg: &Arg, look_up: &dyn Fn(&str) -> Result<Object>) -> Result<Object> {
    Ok(match arg {
        Arg::None => Object::None,
        Arg::Number(number) => Object::Number(*number),
        Arg::Str(text) => Object::Str(text.as_str().into()),
        Arg::List(items) => Object::List(Sequence::of(g, items, |g, item| resolve(g, item, look_up))?),
        Arg::Numbers(list) => Object::List(NumberList::clone(list).into()),
        Arg::Tensor(tensor) => g.source(Tensor::clone(tensor), Origin::Literal).into(),
        Arg::Ref(name) => look_up(name)?,
        Arg::Slice(parts) => {
            let mut part = |index: usize| match resolve(g, &parts[index], look_up)? {
                part @ (Object::None | Object::Number(_) | Object::Tensor(_)) => Ok(part),
                other => bail!(UnsupportedDtype, "a slice takes integers or None, not {other}"),
            };
            Object::Slice(Arc::new([part(0)?, part(1)?, part(2)?]))
        }
        Arg::Ellipsis => Object::Ellipsis,
    })
}

/// Adds the tensors of the output `name` to `outputs`. The items of a tuple are `name.0`, `name.1` and so on.
pub fn spread(
    g: &mut Builder,
    name: String,
    object: &Object,
    outputs: &mut Vec<(String, Value)>,
) -> Result<()> {
    object.sequence().map_or(Ok(()), |items| items.account_walk(g))?;
    spread_items(g, name, object, outputs)
}

fn spread_items(
    g: &mut Builder,
    name: String,
    object: &Object,
    outputs: &mut Vec<(String, Value)>,
) -> Result<()> {
    match object {
        Object::None => {}
        Object::Tuple(items) => {
            for (index, item) in items.iter().enumerate() {
                spread_items(g, format!("{name}.{index}"), &item, outputs)?;
            }
        }
        _ => {
            let value =
                to_tensor(g, object, None).map_err(|error| error.about(format_args!("output {name:?}")))?;
            // Its name and its header are held until the reply ends.
            g.account(2 * name.len() + 256)?;
            outputs.push((name, value));
        }
    }
    Ok(())
}

/// `error`, naming the step and its op.
pub fn blame(step: &Step, error: Error) -> Error {
    let op = match (&*step.op, &step.args[..]) {
        ("operator", [Arg::Str(symbol), operands @ ..]) => {
            operator_name(symbol, operands.len()).unwrap_or("operator")
        }
        (op, _) => op,
    };
    error.in_step(&step.id, op)
}
