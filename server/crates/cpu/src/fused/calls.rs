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
            let choice = choose(&matcher, &program[index], index)?;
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

/// The first compound loop that computes the instruction at `index`, or else the loop of its own function.
fn choose(matcher: &Matcher<'_>, instruction: &Instruction, index: usize) -> Result<Choice> {
    let &Instruction { function, dtype, ref args } = instruction;
    if let Some(op) = pattern_op(function).filter(|_| results(args).next().is_some()) {
        for compound in COMPOUNDS {
            if matches!(compound.pattern, Pattern::Apply(root, _) if root == op)
                && let Some(run) = (compound.kernel)(function.result(dtype))
                && let Some((leaves, leaf_dtype)) = matcher.find(&compound.pattern, index)
                && leaf_dtype == function.result(dtype)
            {
                return Ok(Choice { run, args: leaves.arrays.into_iter().flatten().collect() });
            }
        }
    }
    let run = kernel(function, dtype)
        .ok_or_else(|| error!(Internal, "no {} kernel for {dtype}", function.name()))?;
    Ok(Choice { run, args: args[..].into() })
}
