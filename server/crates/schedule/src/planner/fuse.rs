//! Removes stages that need no buffer of their own: copies that change nothing, and maps that
//! only other maps read.

use crate::plan::{Instruction, Kernel, Operand, Place, Slot, Stage};

/// Longer programs are cut, which bounds their registers and gives long chains places to be materialised.
const MAX_PROGRAM: usize = 256;

/// Fuses `stages`, which each come before the stages that they read and have at most one function, and reverses them.
///
/// The first `roots` of them are results, and their new indices are returned too. A map for which `stays` is true
/// remains a stage of its own.
pub(super) fn fuse(
    mut stages: Vec<Stage>,
    roots: usize,
    stays: impl Fn(&Stage) -> bool,
) -> (Vec<Stage>, Vec<usize>) {
    let stands_for = skip_copies(&mut stages);
    let hosts = hosts(&stages, &stands_for, roots, stays);

    // Where each stage's result ends up: at an index of the plan, or of its host's program.
    let mut index = vec![0; stages.len()];
    let mut programs: Vec<Program> = stages.iter().map(|_| Program::default()).collect();
    let mut plan = Vec::new();
    for (at, mut stage) in stages.into_iter().enumerate().rev().filter(|(at, _)| stands_for[*at] == *at) {
        let is_member = |operand: &Operand| operand.stage().filter(|&read| hosts[read] != read);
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
    (plan, stands_for[..roots].iter().map(|&at| index[at]).collect())
}

#[derive(Default)]
struct Program {
    instructions: Vec<Instruction>,
    operands: Vec<Operand>,
}

impl Program {
    fn operand(&mut self, operand: Operand) -> Slot {
        let same = |known: &Operand| known.place == operand.place && known.layout == operand.layout;
        Slot::Operand(self.operands.iter().position(same).unwrap_or_else(|| {
            self.operands.push(operand);
            self.operands.len() - 1
        }))
    }
}

/// Points the readers of each needless copy at what it copies. Returns that for each stage.
fn skip_copies(stages: &mut [Stage]) -> Vec<usize> {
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
fn hosts(stages: &[Stage], stands_for: &[usize], roots: usize, stays: impl Fn(&Stage) -> bool) -> Vec<usize> {
    #[derive(Clone, Copy, PartialEq)]
    enum Readers {
        None,
        AllIn(usize),
        NeedBuffer,
    }
    let is_map = |stage: &Stage| matches!(stage.kernel, Kernel::Fused(_));
    let mut readers = vec![Readers::None; stages.len()];
    stands_for[..roots].iter().for_each(|&root| readers[root] = Readers::NeedBuffer);
    let mut hosts: Vec<usize> = (0..stages.len()).collect();
    let mut members = vec![1; stages.len()];
    for (at, stage) in stages.iter().enumerate().filter(|(at, _)| stands_for[*at] == *at) {
        if let Readers::AllIn(host) = readers[at]
            && is_map(stage)
            && !stays(stage)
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
