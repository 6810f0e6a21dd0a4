//! Finds the inputs and steps that a program takes gradients with respect to.
//!
//! They have to be known before they are used: views fold and equal nodes merge as they are built,
//! which would lose some uses of such a value and add others.

use arrayd_graph::Builder;
use arrayd_request::{Arg, Step};
use arrayd_tensor::{DType, Result, Scalar};
use foldhash::HashSet;

use crate::object::Object;

/// The variables of one program.
#[derive(Default)]
pub(crate) struct Variables<'p> {
    /// The names of inputs.
    pub inputs: HashSet<&'p str>,
    /// The indices of steps.
    pub steps: HashSet<usize>,
}

impl<'p> Variables<'p> {
    /// Walks the steps backwards, so that each name is traced to the step that last bound it.
    pub fn of(steps: &'p [Step]) -> Self {
        let mut found = Self::default();
        for (index, step) in steps.iter().enumerate().rev() {
            if !found.inputs.is_empty() && found.inputs.remove(step.id.as_str()) {
                match (step.op.as_str(), step.args.first()) {
                    ("let" | "tuple" | "unpack", Some(alias @ (Arg::Ref(_) | Arg::List(_)))) => {
                        names(alias, &mut found.inputs);
                        // Unpacking a tensor creates its rows, so they must be marked at this step.
                        found.steps.extend((step.op == "unpack").then_some(index));
                    }
                    _ => drop(found.steps.insert(index)),
                }
            }
            if matches!(step.op.as_str(), "grad" | "vjp") {
                let by_name = step.kwargs.iter().find(|(name, _)| name == "x").map(|(_, arg)| arg);
                step.args.get(1).or(by_name).into_iter().for_each(|x| names(x, &mut found.inputs));
            }
        }
        found
    }
}

/// Adds the names that `arg` refers to. Of `y.0`, the name may be `y`.
fn names<'p>(arg: &'p Arg, found: &mut HashSet<&'p str>) {
    match arg {
        Arg::Ref(path) => found.extend([path.as_str(), path.split('.').next().unwrap_or(path)]),
        Arg::List(items) => items.iter().for_each(|item| names(item, found)),
        _ => {}
    }
}

/// `object` with each of its tensors, or its plain float, made a variable.
pub(crate) fn mark(g: &mut Builder, object: &Object) -> Result<Object> {
    match object {
        Object::Tensor(x) => Ok(g.variable(x).into()),
        Object::Number(number @ Scalar::Float(_)) => {
            g.scalar(*number, DType::Float64).map(|x| g.variable(&x).into())
        }
        Object::Tuple(items) => {
            let mark = |item: Object| match &item {
                Object::Tensor(x) if x.is_variable() => Ok(item),
                Object::Tuple(_) => Ok(item),
                _ => mark(g, &item),
            };
            let marked = items.iter().map(mark).collect::<Result<Vec<_>>>()?;
            Object::named(g, items.fields(), marked)
        }
        other => Ok(other.clone()),
    }
}
