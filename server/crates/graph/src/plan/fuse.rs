//! Removes stages that need no buffer of their own: copies that change nothing, and maps that
//! only other maps read.

use super::{Instruction, Kernel, Operand, Place, Slot, Stage};

/// Longer programs are cut, which bounds their registers and gives long chains places to be pinned.
const MAX_PROGRAM: usize = 256;

/// Turns stages that come before what they read, each of at most one function, into a plan's.
pub(super) fn stages(mut stages: Vec<Stage<'_>>) -> Vec<Stage<'_>> {
    let stands_for = skip_copies(&mut stages);
    let hosts = hosts(&stages, &stands_for);

    // Where each stage's result ends up: at an index of the plan, or of its host's program.
    let mut index = vec![0; stages.len()];
    let mut programs: Vec<Program<'_>> = stages.iter().map(|_| Program::default()).collect();
    let mut plan = Vec::new();
    for (at, mut stage) in stages.into_iter().enumerate().rev().filter(|(at, _)| stands_for[*at] == *at) {
        let is_member = |operand: &Operand<'_>| operand.stage().filter(|&read| hosts[read] != read);
        if let Kernel::Fused(instructions) = &mut stage.kernel {
            let program = &mut programs[hosts[at]];
            let args = stage.operands.drain(..).map(|operand| match is_member(&operand) {
                Some(member) => Slot::Result(index[member]),
                None => program.operand(operand),
            });
            let instruction = Instruction { args: args.collect(), ..instructions.remove(0) };
            program.instructions.push(instruction);
            if hosts[at] != at {
                index[at] = program.instructions.len() - 1;
                continue;
            }
            Program { instructions: *instructions, operands: stage.operands } = std::mem::take(program);
        }
        for operand in &mut stage.operands {
            if let Place::Stage(read) = &mut operand.place {
                *read = index[*read];
            }
        }
        index[at] = plan.len();
        plan.push(stage);
    }
    plan
}

#[derive(Default)]
struct Program<'g> {
    instructions: Vec<Instruction>,
    operands: Vec<Operand<'g>>,
}

impl<'g> Program<'g> {
    fn operand(&mut self, operand: Operand<'g>) -> Slot {
        let same = |known: &Operand<'_>| {
            let same_place = match (&known.place, &operand.place) {
                (Place::Memory(a, _), Place::Memory(b, _)) => a.is(b),
                _ => known.stage().is_some() && known.stage() == operand.stage(),
            };
            same_place && known.layout == operand.layout
        };
        Slot::Operand(self.operands.iter().position(same).unwrap_or_else(|| {
            self.operands.push(operand);
            self.operands.len() - 1
        }))
    }
}

/// Points the readers of each needless copy at what it copies. Returns that for each stage.
fn skip_copies(stages: &mut [Stage<'_>]) -> Vec<usize> {
    let mut stands_for: Vec<usize> = (0..stages.len()).collect();
    for at in (0..stages.len()).rev() {
        for operand in &mut stages[at].operands {
            if let Place::Stage(read) = &mut operand.place {
                *read = stands_for[*read];
            }
        }
        if let (Kernel::Assemble(_), [only]) = (&stages[at].kernel, &stages[at].operands[..])
            && let Some(read) = only.stage().filter(|&read| only.is_all_of(&stages[read]))
        {
            stands_for[at] = read;
        }
    }
    stands_for
}

/// For each stage, the stage whose program it joins, which is itself if it keeps its buffer.
fn hosts(stages: &[Stage<'_>], stands_for: &[usize]) -> Vec<usize> {
    #[derive(Clone, Copy, PartialEq)]
    enum Readers {
        None,
        AllIn(usize),
        NeedBuffer,
    }
    let is_map = |stage: &Stage<'_>| matches!(stage.kernel, Kernel::Fused(_));
    let mut readers = vec![Readers::None; stages.len()];
    let mut hosts: Vec<usize> = (0..stages.len()).collect();
    let mut members = vec![1; stages.len()];
    for (at, stage) in stages.iter().enumerate().filter(|(at, _)| stands_for[*at] == *at) {
        if let Readers::AllIn(host) = readers[at]
            && is_map(stage)
            && members[host] < MAX_PROGRAM
        {
            hosts[at] = host;
            members[host] += 1;
        }
        for operand in &stage.operands {
            let Some(read) = operand.stage() else { continue };
            let inside = Readers::AllIn(hosts[at]);
            let fusable = is_map(stage) && operand.is_all_of(&stages[read]);
            let agreed = [Readers::None, inside].contains(&readers[read]);
            readers[read] = if fusable && agreed { inside } else { Readers::NeedBuffer };
        }
    }
    hosts
}
