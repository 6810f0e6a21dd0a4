//! Finds the last use of each variable, so that its value is dropped there.
//!
//! That frees its memory, lets an array be written in place, and tells the scheduler which values can still be used.

use crate::code::{Instruction, Place};

/// Turns each last load into a [`Instruction::Take`], and each store that is never read into a [`Instruction::Pop`].
///
/// `slot` numbers the variables, below `count`, that nothing else can read. One that a loop reads lives throughout that loop.
pub(super) fn mark(code: &mut [Instruction], count: usize, slot: impl Fn(Place) -> Option<u32>) {
    // For each instruction, the earliest jump forwards that lands just after it.
    let mut skipped_from = vec![usize::MAX; code.len()];
    for (at, instruction) in code.iter_mut().enumerate().rev() {
        if let Some(&mut to) = instruction.target().filter(|to| **to as usize > at) {
            skipped_from[to as usize - 1] = at;
        }
    }

    let mut is_live = vec![false; count];
    // Going backwards, the start of the outermost loop and of the earliest jump that the instruction lies within.
    let (mut loop_start, mut jump_start) = (usize::MAX, usize::MAX);
    for at in (0..code.len()).rev() {
        jump_start = jump_start.min(skipped_from[at]);
        if let Some(&mut start) =
            code[at].target().filter(|to| **to as usize <= at && (**to as usize) < loop_start)
        {
            for instruction in &code[start as usize..at.min(loop_start)] {
                if let Instruction::Load(place) = *instruction
                    && let Some(slot) = slot(place)
                {
                    is_live[slot as usize] = true;
                }
            }
            loop_start = start as usize;
        }
        let is_certain = at < loop_start && at <= jump_start;
        let (Instruction::Load(place) | Instruction::Store(place)) = code[at] else { continue };
        let Some(is_live) = slot(place).map(|slot| &mut is_live[slot as usize]) else { continue };
        match code[at] {
            Instruction::Load(_) if !*is_live => (code[at], *is_live) = (Instruction::Take(place), true),
            Instruction::Store(_) if !*is_live => code[at] = Instruction::Pop,
            Instruction::Store(_) if is_certain => *is_live = false,
            _ => {}
        }
    }
}
