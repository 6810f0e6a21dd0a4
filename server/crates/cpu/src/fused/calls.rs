//! Turns a program of scalar functions into calls of loops: chooses the loops, and gives their results registers.

use arrayd_kernels::map::{COMPOUNDS, MapFn};
use arrayd_kernels::pattern::{MAX_ARRAYS, Pattern};
use arrayd_schedule::{Instruction, Slot};
use arrayd_tensor::{Result, error};
use smallvec::SmallVec;

use super::patterns::{Matcher, results};
use crate::functions::{kernel, pattern_op};
use crate::operand::OperandShape;

/// Where a call finds an argument.
#[derive(Clone, Copy, Default)]
pub(super) struct Argument {
    /// The number of its register, or else of its operand.
    pub index: usize,
    pub in_register: bool,
    /// The bytes of an element, or 0 if the loop takes fewer arguments.
    pub width: usize,
}

/// A loop with its arguments and its register.
pub(super) struct Call {
    pub run: MapFn,
    pub args: [Argument; MAX_ARRAYS],
    /// The bytes of an element of its result.
    pub width: usize,
    /// Where it writes. The last call writes the output instead.
    pub register: usize,
    /// Its time, in additions. Loads and stores bound a compound loop, so it counts as one function.
    pub cost: usize,
}

/// The loop that computes one instruction's result.
#[derive(Clone)]
struct Choice {
    run: MapFn,
    args: SmallVec<[Slot; MAX_ARRAYS]>,
}

/// The calls that compute the last instruction of `program`, given where each `operand` is found.
///
/// Each result but the last gets a register that no live value has. New registers are numbered from `registers` on,
/// and counted there.
pub(super) fn compile(
    program: &[Instruction],
    operands: &[OperandShape<'_>],
    operand: impl Fn(usize) -> Argument,
    registers: &mut usize,
) -> Result<SmallVec<[Call; 4]>> {
    // From the result backwards, so that no loop is chosen for an instruction that a compound loop covers.
    let matcher = Matcher::new(program, operands);
    let mut choices = SmallVec::<[Option<Choice>; 4]>::from_elem(None, program.len());
    let mut last_reader = SmallVec::<[Option<usize>; 4]>::from_elem(None, program.len());
    for index in (0..program.len()).rev() {
        if index + 1 == program.len() || last_reader[index].is_some() {
            let choice = choose(&matcher, program, index)?;
            for read in results(&choice.args) {
                last_reader[read].get_or_insert(index);
            }
            choices[index] = Some(choice);
        }
    }

    let mut calls = SmallVec::new();
    let mut free = SmallVec::<[usize; 8]>::new();
    let mut locations = SmallVec::<[Argument; 4]>::from_elem(Argument::default(), program.len());
    for (index, choice) in choices.iter().enumerate() {
        let Some(choice) = choice else { continue };
        let Instruction { function, dtype, .. } = program[index];
        let width = function.result(dtype).size();
        let register = free.pop().unwrap_or(*registers);
        if register == *registers && index + 1 < program.len() {
            *registers += 1;
        }
        let mut args = [Argument::default(); MAX_ARRAYS];
        for (arg, &slot) in args.iter_mut().zip(&choice.args) {
            *arg = match slot {
                Slot::Result(earlier) => locations[earlier],
                Slot::Operand(index) => operand(index),
            };
        }
        for earlier in results(&choice.args) {
            if last_reader[earlier] == Some(index) && !free.contains(&locations[earlier].index) {
                free.push(locations[earlier].index);
            }
        }
        locations[index] = Argument { index: register, in_register: true, width };
        calls.push(Call {
            run: choice.run,
            args,
            width,
            register,
            cost: arrayd_schedule::cost::of_function(function, dtype),
        });
    }
    Ok(calls)
}

/// The loop for the instruction at `index`: the first compound loop that saves calls, or else its own function's.
fn choose(matcher: &Matcher<'_>, program: &[Instruction], index: usize) -> Result<Choice> {
    let Instruction { function, dtype, ref args } = program[index];
    // A compound loop can leave more values to compute than the plain one does. With `p` and `q` third differences
    // of operands, `p - q` takes three calls as it stands, but five as a third difference of first differences.
    let takes_one_call = |arg: usize| {
        compounds(matcher, &program[arg], arg).next().is_some_and(|choice| results(&choice.args).count() == 0)
    };
    let saves_calls = |choice: &Choice| {
        results(&choice.args).count() <= results(args).count() || !results(args).all(takes_one_call)
    };
    if let Some(choice) = compounds(matcher, &program[index], index).find(saves_calls) {
        return Ok(choice);
    }
    let run = kernel(function, dtype)
        .ok_or_else(|| error!(Internal, "no {} kernel for {dtype}", function.name()))?;
    Ok(Choice { run, args: args[..].into() })
}

/// The compound loops that compute the instruction at `index`, largest first.
///
/// One that repeats a shared value could keep that value's own arguments from being covered in turn, and so add
/// work. It is offered only if it reads nothing but operands, which leaves nothing else to compute.
fn compounds(matcher: &Matcher<'_>, instruction: &Instruction, index: usize) -> impl Iterator<Item = Choice> {
    let dtype = instruction.function.result(instruction.dtype);
    let op = pattern_op(instruction.function).filter(|_| results(&instruction.args).next().is_some());
    let table = if op.is_some() { COMPOUNDS } else { &[] };
    let same_root =
        table.iter().filter(move |row| matches!(row.pattern, Pattern::Apply(root, _) if Some(root) == op));
    same_root.filter_map(move |row| {
        let run = (row.kernel)(dtype)?;
        let found = matcher.find(&row.pattern, index).filter(|found| found.dtype == dtype)?;
        let args: SmallVec<_> = found.leaves.arrays.into_iter().flatten().collect();
        (!found.is_shared || results(&args).count() == 0).then_some(Choice { run, args })
    })
}
