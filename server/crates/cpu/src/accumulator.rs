//! Compiles a program of cheap scalar functions for the [accumulator machine](arrayd_kernels::accumulator).

#[cfg(test)]
mod tests;

use arrayd_graph::Function;
use arrayd_kernels::accumulator::{MAX_OPERANDS, MAX_SPILLS, Op, Program, Source, Term, Unary};
use arrayd_schedule::{Instruction, Slot};
use arrayd_tensor::DType;
use smallvec::SmallVec;

/// Longer programs are left to the single loops. This bounds the depth of the compiler's recursion.
const MOST_INSTRUCTIONS: usize = 128;

/// The steps for the last instruction of `program`, if the machine has all its functions and they keep to one dtype.
///
/// `operand` gives the dtype of each operand, and whether it is constant along a row.
pub(crate) fn compile(program: &[Instruction], operand: impl Fn(usize) -> (DType, bool)) -> Option<Program> {
    let last = program.last().filter(|_| program.len() <= MOST_INSTRUCTIONS)?;
    let dtype = last.function.result(last.dtype);
    let code = Program::new(dtype)?;
    let mut values = SmallVec::<[Value; 16]>::from_elem(Value::default(), program.len());
    values[program.len() - 1].reads = 1;
    let mut constants = 0;
    for (index, instruction) in program.iter().enumerate().rev() {
        if values[index].reads == 0 {
            continue;
        }
        if !is_supported(instruction, dtype) {
            return None;
        }
        let args = if is_square(instruction) { &instruction.args[..1] } else { &instruction.args[..] };
        for &arg in args {
            match arg {
                Slot::Result(earlier) => values[earlier].reads += 1,
                Slot::Operand(index) => {
                    let (own, is_constant) = operand(index);
                    if own != dtype || index >= MAX_OPERANDS {
                        return None;
                    }
                    constants |= u64::from(is_constant) << index;
                }
            }
        }
    }

    let mut compiler = Compiler { program, values, constants, code, taken: 0, loaded: None };
    for index in 0..program.len() {
        if compiler.values[index].reads > 1 {
            compiler.spill(index)?;
        }
    }
    compiler.load(Slot::Result(program.len() - 1))?;
    Some(compiler.code)
}

fn is_supported(instruction: &Instruction, dtype: DType) -> bool {
    use Function::*;
    match instruction.function {
        // AVX2 has no such instruction, and the single loop makes up for that better.
        Multiply if dtype == DType::Int64 => false,
        Add | Subtract | Multiply | Negative | Absolute | Minimum | Maximum | Less | LessEqual | Equal
        | NotEqual | Select => instruction.dtype == dtype,
        Divide | Sqrt => instruction.dtype == dtype && !dtype.is_integer(),
        And | Or | Invert => instruction.dtype == DType::Bool,
        Cast(to) => instruction.dtype == DType::Bool && to == dtype,
        _ => false,
    }
}

fn is_square(instruction: &Instruction) -> bool {
    instruction.function == Function::Multiply && instruction.args[0] == instruction.args[1]
}

/// The op for a function of two arguments if the first is in the accumulator, and if the second is.
fn ops(function: Function) -> Option<[Op; 2]> {
    Some(match function {
        Function::Add => [Op::Add; 2],
        Function::Subtract => [Op::Subtract, Op::SubtractReversed],
        Function::Multiply | Function::And => [Op::Multiply; 2],
        Function::Divide => [Op::Divide, Op::DivideReversed],
        Function::Minimum => [Op::Minimum, Op::MinimumReversed],
        Function::Maximum | Function::Or => [Op::Maximum, Op::MaximumReversed],
        Function::Less => [Op::Less, Op::LessReversed],
        Function::LessEqual => [Op::LessEqual, Op::LessEqualReversed],
        Function::Equal => [Op::Equal; 2],
        Function::NotEqual => [Op::NotEqual; 2],
        _ => return None,
    })
}

/// The result of an instruction.
#[derive(Clone, Copy, Default)]
struct Value {
    /// The reads that have yet to be compiled.
    reads: u16,
    spilled: Option<u8>,
}

struct Compiler<'a> {
    program: &'a [Instruction],
    values: SmallVec<[Value; 16]>,
    /// A bit for each operand that is a constant.
    constants: u64,
    code: Program,
    /// A bit for each place that holds a spilled value.
    taken: u32,
    /// The spilled value that is in the accumulator too.
    loaded: Option<Slot>,
}

impl Compiler<'_> {
    /// Where a value is, unless it has yet to be computed.
    #[inline]
    fn source(&self, slot: Slot) -> Option<Source> {
        match slot {
            Slot::Operand(index) if self.constants >> index & 1 == 1 => Some(Source::Constant(index)),
            Slot::Operand(index) => Some(Source::Array(index)),
            Slot::Result(index) => self.values[index].spilled.map(|place| Source::Spilled(place.into())),
        }
    }

    /// A value as the term of a step with this `op`, if it can be one.
    #[inline]
    fn term(&self, op: Op, slot: Slot) -> Option<Term> {
        match (self.source(slot), slot) {
            (Some(source), _) => Some(Term::Single(source)),
            (None, Slot::Result(index)) if op.takes_pairs() => {
                let Instruction { function, ref args, .. } = self.program[index];
                Term::pair(ops(function)?[0], self.source(args[0])?, self.source(args[1])?)
            }
            _ => None,
        }
    }

    /// Counts a read of a value. The place of a spilled one is free after the last.
    fn release(&mut self, slot: Slot) {
        let Slot::Result(index) = slot else { return };
        let value = &mut self.values[index];
        value.reads -= 1;
        if let Value { reads: 0, spilled: Some(place) } = *value {
            self.taken &= !(1 << place);
        }
    }

    /// Adds a step for `term`, which is the value at `slot`.
    fn combine(&mut self, op: Op, term: Term, slot: Slot) {
        self.code.combine(op, term);
        self.loaded = None;
        if let (Term::Pair(..), Slot::Result(index)) = (term, slot) {
            let instruction = &self.program[index];
            let count = if is_square(instruction) { 1 } else { 2 };
            instruction.args[..count].iter().for_each(|&arg| self.release(arg));
        }
        self.release(slot);
    }

    /// Makes sure that a value can be read from memory, and says where.
    fn keep(&mut self, slot: Slot) -> Option<Source> {
        if let (None, Slot::Result(index)) = (self.source(slot), slot) {
            self.spill(index)?;
        }
        self.source(slot)
    }

    fn spill(&mut self, index: usize) -> Option<()> {
        // Loading it counts as a read.
        self.values[index].reads += 1;
        self.load(Slot::Result(index))?;
        let place = self.taken.trailing_ones() as usize;
        (place < MAX_SPILLS).then(|| {
            self.code.spill(place);
            self.taken |= 1 << place;
            self.values[index].spilled = Some(place as u8);
            self.loaded = Some(Slot::Result(index));
        })
    }

    /// Brings a value to the accumulator, which counts as a read of it.
    fn load(&mut self, slot: Slot) -> Option<()> {
        match (self.term(Op::Load, slot), slot) {
            _ if self.loaded == Some(slot) => self.release(slot),
            (Some(term), _) => self.combine(Op::Load, term, slot),
            (None, Slot::Result(index)) => self.compute(index).map(|()| self.release(slot))?,
            (None, Slot::Operand(_)) => return None,
        }
        Some(())
    }

    fn compute(&mut self, index: usize) -> Option<()> {
        let instruction = &self.program[index];
        let function = match (instruction.function, &instruction.args[..]) {
            _ if is_square(instruction) => Unary::Square,
            (Function::Negative, _) => Unary::Negative,
            (Function::Absolute, _) => Unary::Absolute,
            (Function::Sqrt, _) => Unary::Sqrt,
            (Function::Invert, _) => Unary::Invert,
            (Function::Cast(_), &[flag]) => return self.load(flag),
            (Function::Select, &[flag, yes, no]) => return self.select(flag, [yes, no]),
            (function, &[a, b]) => return self.binary(ops(function)?, a, b),
            _ => return None,
        };
        self.load(instruction.args[0])?;
        self.code.apply(function);
        self.loaded = None;
        Some(())
    }

    fn select(&mut self, flag: Slot, choices: [Slot; 2]) -> Option<()> {
        let (yes, no) = (self.keep(choices[0])?, self.keep(choices[1])?);
        self.load(flag)?;
        self.code.select(yes, no);
        self.loaded = None;
        choices.into_iter().for_each(|choice| self.release(choice));
        Some(())
    }

    fn binary(&mut self, [op, reversed]: [Op; 2], a: Slot, b: Slot) -> Option<()> {
        let (op, first, second) = match (self.term(reversed, a), self.term(op, b)) {
            (Some(_), Some(_)) if self.loaded == Some(b) => (reversed, b, a),
            (_, Some(_)) => (op, a, b),
            (Some(_), None) => (reversed, b, a),
            (None, None) => self.keep(a).map(|_| (reversed, b, a))?,
        };
        self.load(first)?;
        let term = self.term(op, second)?;
        self.combine(op, term, second);
        Some(())
    }
}
