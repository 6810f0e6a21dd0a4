//! Finds the names that no run of a program could resolve.

use arrayd_request::did_you_mean;
use arrayd_tensor::{Result, bail};

use crate::code::{Function, Instruction, Module, Place};
use crate::machine::Machine;
use crate::namespaces::{self, Builtin};
use crate::value::Val;

/// The globals that `code` assigns.
fn stored(code: &[Instruction]) -> impl Iterator<Item = usize> {
    code.iter().filter_map(|instruction| match instruction {
        Instruction::Store(Place::Global(slot)) => Some(*slot as usize),
        _ => None,
    })
}

/// Refuses a variable that is read before anything can have assigned it, a member that a module lacks, and any of `outputs`
/// that is never assigned.
pub(crate) fn check_defined(machine: &Machine<'_, '_>, module: &Module, outputs: &[String]) -> Result<()> {
    let (top, inner) = module.functions.split_last().expect("a module has a top level");
    let mut assigned = vec![false; module.globals.len()];
    module.inputs.iter().for_each(|&slot| assigned[slot as usize] = true);
    inner.iter().flat_map(|function| stored(&function.code)).for_each(|slot| assigned[slot] = true);
    let modules = modules(machine, module, &assigned);

    let ends = module.statements.iter().skip(1).copied().chain([top.code.len()]);
    for (&start, end) in module.statements.iter().zip(ends) {
        let code = &top.code[start..end];
        // A later turn of a loop can read what an earlier one assigns further down.
        if code.iter().any(|instruction| matches!(instruction, Instruction::BeginLoop)) {
            stored(code).for_each(|slot| assigned[slot] = true);
        }
        for at in start..end {
            check(machine, module, (top, at), &assigned, &modules)?;
            stored(&top.code[at..=at]).for_each(|slot| assigned[slot] = true);
        }
    }
    for function in inner {
        (0..function.code.len())
            .try_for_each(|at| check(machine, module, (function, at), &assigned, &modules))?;
    }
    for root in outputs.iter().filter_map(|output| output.split('.').next()).filter(|&root| root != "result")
    {
        if root.is_empty() || !module.global(root).is_some_and(|slot| assigned[slot]) {
            let known = module.globals.iter().zip(&assigned).skip(1).filter(|(_, is_assigned)| **is_assigned);
            let hint = did_you_mean(root, known.map(|(name, _)| &**name));
            bail!(InvalidArgument, "outputs: no input or variable is called {root:?}{hint}");
        }
    }
    Ok(())
}

/// For each global, the built-in that it always stands for, if there is one: it is imported, or it is never assigned.
fn modules(machine: &Machine<'_, '_>, module: &Module, is_given: &[bool]) -> Vec<Option<Val>> {
    let (top, mut stores) = (module.top_level(), vec![0; is_given.len()]);
    let mut values: Vec<_> = module.globals.iter().map(|name| machine.builtin(name, false)).collect();
    for pair in top.code.windows(2) {
        if let Instruction::Store(Place::Global(slot)) = pair[1] {
            stores[slot as usize] += 1;
            values[slot as usize] = match pair[0] {
                Instruction::Import(path) => namespaces::import(&top.names[path as usize]).ok(),
                _ => None,
            };
        }
    }
    values
        .into_iter()
        .enumerate()
        .map(|(slot, value)| value.filter(|_| !is_given[slot] && stores[slot] < 2))
        .collect()
}

/// Checks the instruction `at` of `function`.
fn check(
    machine: &Machine<'_, '_>,
    module: &Module,
    (function, at): (&Function, usize),
    assigned: &[bool],
    modules: &[Option<Val>],
) -> Result<()> {
    let slot = match function.code[at] {
        Instruction::Load(Place::Global(slot)) | Instruction::Take(Place::Global(slot)) => slot as usize,
        Instruction::Import(path) => {
            let imported = namespaces::import(&function.names[path as usize]);
            return imported.map(drop).map_err(|error| function.blame(at, error, &[]));
        }
        _ => return Ok(()),
    };
    let (name, rest) = (&module.globals[slot], &function.code[at + 1..]);
    if !assigned[slot] && machine.builtin(name, false).is_none() {
        let is_called = matches!(rest.first(), Some(Instruction::Callee(_)));
        return Err(function.blame(at, machine.unknown(name, is_called), &[]));
    }
    let mut owner = modules[slot].clone();
    for (next, instruction) in rest.iter().enumerate() {
        let (Some(Val::Builtin(Builtin::Module(space))), Instruction::Attribute(member)) =
            (&owner, instruction)
        else {
            break;
        };
        let member = &function.names[*member as usize];
        owner =
            Some(space.get(member).ok_or_else(|| function.blame(at + 1 + next, space.lacks(member), &[]))?);
    }
    Ok(())
}
