//! Finds in a program the expressions that have loops of their own.

use arrayd_kernels::pattern::{MAX_ARRAYS, Pattern};
use arrayd_schedule::{Instruction, Slot};
use arrayd_tensor::DType;
use smallvec::SmallVec;

use crate::functions::pattern_op;
use crate::operand::OperandShape;

/// A program in which patterns are sought.
pub(super) struct Matcher<'a> {
    program: &'a [Instruction],
    operands: &'a [OperandShape<'a>],
    /// For each instruction, the number of arguments in the program that are its result.
    reads: SmallVec<[usize; 8]>,
}

/// An occurrence of a pattern.
pub(super) struct Match {
    pub leaves: Leaves,
    /// The dtype of every leaf.
    pub dtype: DType,
    /// Whether something outside the pattern reads a value inside it. A loop for the pattern stores only the root's
    /// result, so that value may be computed twice.
    pub is_shared: bool,
}

/// What the leaves of a pattern stand for.
#[derive(Clone, Copy, Default)]
pub(super) struct Leaves {
    pub arrays: [Option<Slot>; MAX_ARRAYS],
    /// The index of the operand that is the constant.
    pub constant: Option<usize>,
}

/// The instructions that a pattern covers, its root first.
type Covered = SmallVec<[usize; 8]>;

impl<'a> Matcher<'a> {
    pub fn new(program: &'a [Instruction], operands: &'a [OperandShape<'a>]) -> Self {
        let mut reads = SmallVec::from_elem(0, program.len());
        for instruction in program {
            results(&instruction.args).for_each(|read| reads[read] += 1);
        }
        Self { program, operands, reads }
    }

    /// The dtype of a value.
    pub fn dtype(&self, slot: Slot) -> DType {
        match slot {
            Slot::Operand(index) => self.operands[index].dtype,
            Slot::Result(index) => self.program[index].function.result(self.program[index].dtype),
        }
    }

    /// The match, if instruction `root` computes `pattern` from leaves of one dtype.
    pub fn find(&self, pattern: &Pattern, root: usize) -> Option<Match> {
        let mut leaves = Leaves::default();
        let mut covered = Covered::new();
        if !self.bind(pattern, Slot::Result(root), &mut leaves, &mut covered) {
            return None;
        }
        let slots = leaves.arrays.into_iter().flatten().chain(leaves.constant.map(Slot::Operand));
        let is_private = |&index: &usize| {
            let inner_reads = covered.iter().flat_map(|&reader| results(&self.program[reader].args));
            inner_reads.filter(|&read| read == index).count() == self.reads[index]
                && slots.clone().all(|leaf| leaf != Slot::Result(index))
        };
        let dtype = self.dtype(leaves.arrays[0]?);
        let is_uniform = slots.clone().all(|leaf| self.dtype(leaf) == dtype);
        is_uniform.then(|| Match { leaves, dtype, is_shared: !covered[1..].iter().all(is_private) })
    }

    /// Whether `slot` computes `pattern`, given the `leaves` that are bound so far. Binds those that are not.
    fn bind(&self, pattern: &Pattern, slot: Slot, leaves: &mut Leaves, covered: &mut Covered) -> bool {
        match (*pattern, slot) {
            (Pattern::Array(index), _) => *leaves.arrays[index].get_or_insert(slot) == slot,
            (Pattern::Constant, Slot::Operand(index)) => {
                self.operands[index].is_constant() && *leaves.constant.get_or_insert(index) == index
            }
            (Pattern::Apply(op, parts), Slot::Result(index)) => {
                let Instruction { function, ref args, .. } = self.program[index];
                if pattern_op(function) != Some(op) {
                    return false;
                }
                if !covered.contains(&index) {
                    covered.push(index);
                }
                let leaves_before = *leaves;
                let covered_before = covered.len();
                if parts.iter().zip(args).all(|(part, &arg)| self.bind(part, arg, leaves, covered)) {
                    return true;
                }
                *leaves = leaves_before;
                covered.truncate(covered_before);
                op.is_commutative()
                    && parts
                        .iter()
                        .zip(args.iter().rev())
                        .all(|(part, &arg)| self.bind(part, arg, leaves, covered))
            }
            (Pattern::Constant, Slot::Result(_)) | (Pattern::Apply(..), Slot::Operand(_)) => false,
        }
    }
}

/// The instructions whose results are among `args`.
pub(super) fn results(args: &[Slot]) -> impl Iterator<Item = usize> {
    args.iter().filter_map(|&slot| if let Slot::Result(index) = slot { Some(index) } else { None })
}
