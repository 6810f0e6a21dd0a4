//! Turns a program of scalar functions into calls of loops, each with its registers and its share of prefetching.

use std::ops::Range;

use arrayd_graph::{Function, Instruction, Slot};
use arrayd_kernels::map::{self, MapFn};
use arrayd_tensor::{Result, error};
use smallvec::SmallVec;

use crate::functions::kernel;

/// The parts into which the fetching of a block is divided.
pub(crate) const SHARES: usize = 256;

/// Where a call finds an argument of `width` bytes an element.
#[derive(Clone, Copy, Default)]
pub(crate) struct Argument {
    /// The number of its register, or else of its operand.
    pub index: usize,
    pub in_register: bool,
    pub width: usize,
}

impl Argument {
    /// The operand at `index`, which may be read through a `register`.
    pub fn operand(index: usize, register: Option<usize>, width: usize) -> Self {
        Self { index: register.unwrap_or(index), in_register: register.is_some(), width }
    }
}

/// A loop with its arguments and its register.
pub(crate) struct Call {
    pub run: MapFn,
    pub args: [Argument; 4],
    /// The bytes of an element of its result.
    pub width: usize,
    pub register: usize,
    /// Its time, in additions.
    pub cost: usize,
    /// The operands that it fetches ahead, each with a range of the [`SHARES`] of a block.
    pub fetches: [(usize, Range<usize>); 2],
}

/// What one loop does: an instruction, or several that make a difference of a higher order.
struct Step {
    run: MapFn,
    args: SmallVec<[Slot; 4]>,
    is_difference: bool,
    /// The last step that reads its result, if any still does.
    last_use: Option<usize>,
}

/// Gives each result but the last a register that no live value has, and counts those in `registers`.
pub(crate) fn calls(
    program: &[Instruction],
    operand: impl Fn(usize) -> Argument,
    registers: &mut usize,
) -> Result<SmallVec<[Call; 4]>> {
    let steps = steps(program)?;
    let (mut calls, mut free) = (SmallVec::<[Call; 4]>::new(), SmallVec::<[usize; 8]>::new());
    let mut homes = SmallVec::<[Argument; 4]>::from_elem(Argument::default(), steps.len());
    for (index, step) in steps.iter().enumerate().filter(|(_, step)| step.last_use.is_some()) {
        let Instruction { function, dtype, .. } = program[index];
        let (register, width) = (free.pop().unwrap_or(*registers), function.result(dtype).size());
        if register == *registers && index + 1 < steps.len() {
            *registers += 1;
        }
        let mut args = [Argument::default(); 4];
        for (arg, &slot) in args.iter_mut().zip(&step.args) {
            *arg = match slot {
                Slot::Result(earlier) => homes[earlier],
                Slot::Operand(index) => operand(index),
            };
        }
        for earlier in results(&step.args) {
            if steps[earlier].last_use == Some(index) && !free.contains(&homes[earlier].index) {
                free.push(homes[earlier].index);
            }
        }
        homes[index] = Argument { index: register, in_register: true, width };
        let cost = function.cost(dtype);
        calls.push(Call { run: step.run, args, width, register, cost, fetches: Default::default() });
    }
    Ok(calls)
}

/// A step for each instruction. `(c - b) - (b - a)` reads `c`, `b` and `a` itself, which may leave earlier steps
/// with no use.
fn steps(program: &[Instruction]) -> Result<SmallVec<[Step; 4]>> {
    let mut steps = SmallVec::<[Step; 4]>::new();
    for &Instruction { function, dtype, ref args } in program {
        let run = kernel(function, dtype)
            .ok_or_else(|| error!(Internal, "no {} kernel for {dtype}", function.name()))?;
        let is_difference = function == Function::Subtract;
        let mut step = Step { run, args: args[..].into(), is_difference, last_use: None };
        if let [Slot::Result(late), Slot::Result(early)] = args[..]
            && let (late, early) = (&steps[late], &steps[early])
            && (is_difference && late.is_difference && early.is_difference)
            && let Some((&earliest, shared)) = early.args.split_last()
            && late.args[1..] == *shared
            && let Some(run) = map::difference(late.args.len(), dtype)
        {
            (step.run, step.args) = (run, late.args.iter().copied().chain([earliest]).collect());
        }
        steps.push(step);
    }
    steps[program.len() - 1].last_use = Some(program.len());
    for index in (0..steps.len()).rev() {
        let (earlier, [step, ..]) = steps.split_at_mut(index) else { continue };
        for read in results(&step.args).filter(|_| step.last_use.is_some()) {
            earlier[read].last_use.get_or_insert(index);
        }
    }
    Ok(steps)
}

fn results(args: &[Slot]) -> impl Iterator<Item = usize> {
    args.iter().filter_map(|&slot| if let Slot::Result(index) = slot { Some(index) } else { None })
}

/// Deals out the fetching of a block of each `cold` operand among the calls, by the time that each takes.
pub(crate) fn share_fetches(calls: &mut [Call], cold: &[usize]) {
    // Beside an addition whose operands are in the L1 cache, the slower functions take about twice their cost.
    let time = |call: &Call| 2 * call.cost - 1;
    let pairs = cold.len().div_ceil(2);
    for (first, pair) in cold.chunks(2).enumerate() {
        let turns = (first..calls.len()).step_by(pairs);
        let (total, mut before) = (turns.clone().map(|index| time(&calls[index])).sum::<usize>(), 0);
        for index in turns {
            let after = before + time(&calls[index]);
            for (fetch, &operand) in calls[index].fetches.iter_mut().zip(pair) {
                *fetch = (operand, SHARES * before / total..SHARES * after / total);
            }
            before = after;
        }
    }
}
