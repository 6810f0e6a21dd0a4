//! Turns the values that a request asks for into tensors.

use arrayd_graph::Value;
use arrayd_ops::spread;
use arrayd_request::did_you_mean;
use arrayd_tensor::{Result, bail, error};

use crate::code::{Ending, Instruction, Module, Place, RESULT};
use crate::machine::{Machine, Stop};
use crate::runtime::Runtime;
use crate::value::Val;

/// What a program returns.
pub struct Outputs {
    /// Each output, without a value if the program stopped short of it.
    pub values: Vec<(String, Option<Value>)>,
    /// The statement that needed data, when none may be read.
    pub stopped_at: Option<String>,
}

pub(crate) fn gather(
    machine: &mut Machine<'_, '_>,
    module: &Module,
    names: Option<&[String]>,
    stop: Option<Stop>,
) -> Result<Outputs> {
    let printed = std::mem::take(&mut machine.rt.printed).into_iter().enumerate();
    let mut values: Vec<_> =
        printed.map(|(number, value)| (format!("print.{number}"), Some(value))).collect();
    for name in names.unwrap_or(&["result".to_owned()]) {
        let (root, path) = name.split_once('.').unwrap_or((name, ""));
        let slot = module.global(root).filter(|&slot| slot != RESULT as usize);
        let is_assigned = |slot: usize| {
            !matches!(machine.global(slot), Val::Unset) || is_assigned_later(module, slot, stop.as_ref())
        };
        let slot = match slot.filter(|&slot| is_assigned(slot)) {
            Some(slot) if root != "result" || (names.is_some() && module.ending != Ending::Expression) => {
                slot
            }
            _ if root == "result" => RESULT as usize,
            _ => {
                let hint = did_you_mean(
                    root,
                    module.globals[1..].iter().map(|name| &**name).filter(|known| *known != root),
                );
                bail!(InvalidArgument, "outputs: no input or variable is called {root:?}{hint}")
            }
        };
        if is_assigned_later(module, slot, stop.as_ref()) {
            values.extend(
                (slot != RESULT as usize || module.ending != Ending::Other).then(|| (name.clone(), None)),
            );
            continue;
        }
        let value = path.split_terminator('.').try_fold(machine.global(slot).clone(), |value, index| {
            let item = match &value {
                Val::Dict(dict) => {
                    let dict = dict.borrow();
                    let at = dict
                        .keys
                        .iter()
                        .position(|key| machine.rt.format(key, "").is_ok_and(|key| key == index));
                    at.map(|at| dict.values.borrow()[at].clone())
                }
                _ => value.with_items(|items| items.get(index.parse::<usize>().ok()?).cloned()).flatten(),
            };
            item.ok_or_else(|| error!(InvalidArgument, "outputs: {name:?} asks for item {index} of {value}"))
        })?;
        let mut tensors = Vec::new();
        add(&mut machine.rt, name.clone(), &value, &mut tensors)?;
        values.extend(tensors.into_iter().map(|(name, value)| (name, Some(value))));
    }
    Ok(Outputs { values, stopped_at: stop.map(|stop| stop.statement) })
}

/// Whether the program could have assigned this global after the place where it stopped.
fn is_assigned_later(module: &Module, slot: usize, stop: Option<&Stop>) -> bool {
    let Some(stop) = stop else { return false };
    let start = module.statements[module.statements.partition_point(|&start| start <= stop.at) - 1];
    let inner = module.functions[..module.functions.len() - 1].iter().flat_map(|function| &function.code);
    let mut later = module.top_level().code[start..].iter().chain(inner);
    later.any(
        |instruction| matches!(instruction, Instruction::Store(Place::Global(own)) if *own as usize == slot),
    )
}

/// The entries of a dict are `name.key`.
fn add(
    rt: &mut Runtime<'_, '_>,
    name: String,
    value: &Val,
    tensors: &mut Vec<(String, Value)>,
) -> Result<()> {
    let mut add_one = |rt: &mut Runtime<'_, '_>, name: String, value: &Val| {
        let object = rt.object(value).map_err(|error| error.about(format_args!("output {name:?}")))?;
        spread(rt.g, name, &object, tensors)
    };
    let Val::Dict(dict) = value else { return add_one(rt, name, value) };
    let dict = dict.borrow();
    for (key, value) in dict.keys.iter().zip(dict.values.borrow().iter()) {
        let name = format!("{name}.{}", rt.format(key, "")?);
        add_one(rt, name, value)?;
    }
    Ok(())
}
