//! A program of scalar functions, compiled for operands of known shapes and strides.

use arrayd_kernels::accumulator::Program;
use arrayd_kernels::prefetch::LINE;
use arrayd_kernels::{Writer, map};
use arrayd_schedule::{Instruction, Slot};
use arrayd_tensor::Result;
use smallvec::SmallVec;

use super::access::Access;
use super::blocks::{Blocks, Code, Reader, Registers, line_aligned};
use super::calls::{self, Argument};
use super::prefetch;
use crate::operand::OperandShape;
use crate::scratch::Lease;
use crate::worker::{Input, Worker};

/// The size of a register: several fit in L1, and each is long enough to hide the cost of a call.
const REGISTER_BYTES: usize = Writer::ROOM;

/// A program that takes at least this many calls runs on the accumulator machine instead, if it can.
const MANY_CALLS: usize = 5;

/// It stays with its calls if the machine would take more steps than this for each, as it does for a high difference.
const STEPS_PER_CALL: usize = 2;

/// A compiled program. It holds no buffer and no offset, so any thread can run it on any tile of its shape.
pub(crate) struct Formula {
    /// One for each operand.
    accesses: SmallVec<[Access; 4]>,
    code: Code,
    /// The bytes of an element of the result.
    width: usize,
    /// The elements of the result, and of each operand.
    size: usize,
    /// The elements in a register, which are fewer if any value is wide.
    block: usize,
    registers: usize,
    /// The bytes from one register to the next.
    pitch: usize,
    /// The bytes of all the dense copies of operands.
    copy_bytes: usize,
}

impl Formula {
    /// Compiles a program, whose last instruction is its result, for operands that all have one size.
    pub fn compile(program: &[Instruction], operands: &[OperandShape<'_>]) -> Result<Self> {
        let mut accesses: SmallVec<[Access; 4]> = operands.iter().map(|_| Access::Unused).collect();
        let mut registers = 0;
        let mut copy_bytes = 0;
        let mut widest = 1;
        for &slot in program.iter().flat_map(|instruction| &instruction.args) {
            if let Slot::Operand(index) = slot
                && let Access::Unused = accesses[index]
            {
                accesses[index] = Access::choose(operands[index].layout, &mut registers);
                widest = widest.max(operands[index].dtype.size());
                if let Access::Copied = accesses[index] {
                    copy_bytes += operands[index].copy_bytes();
                }
            }
        }
        let operand = |index: usize| {
            let register = accesses[index].register();
            let width = operands[index].dtype.size();
            Argument { index: register.unwrap_or(index), in_register: register.is_some(), width }
        };
        let of_operands = registers;
        let calls = calls::compile(program, operands, operand, &mut registers)?;
        let width = calls[calls.len() - 1].width;
        let widest = calls.iter().map(|call| call.width).fold(widest, usize::max);
        let code = match steps(program, operands, &mut accesses, calls.len()) {
            Some(steps) => {
                registers =
                    if accesses.iter().any(|access| access.register().is_some()) { of_operands } else { 0 };
                Code::Steps(steps)
            }
            None => Code::Calls(calls),
        };
        let size = operands[0].layout.size();
        let block = size.min(REGISTER_BYTES / widest);
        let pitch = (block * widest).next_multiple_of(LINE);
        Ok(Self { accesses, code, width, size, block, registers, pitch, copy_bytes })
    }

    /// The bytes of scratch space that a run holds, with each lease rounded up to a cache line.
    pub fn scratch_bytes(&self) -> usize {
        self.copy_bytes + self.register_bytes()
    }

    /// Writes the result to `out`, with the worker's stores. The inputs have the shapes that it was compiled for.
    pub fn run(&self, worker: Worker<'_>, inputs: &[Input<'_>], out: &mut [u8]) -> Result<()> {
        let out = &mut Writer::new(worker.stores, out);
        let (is_slow, run) = match &self.code {
            Code::Calls(calls) => (calls[calls.len() - 1].cost > 1, map::RUN),
            // The machine streams nothing itself.
            Code::Steps(_) => (false, usize::MAX),
        };
        self.with_blocks(worker, inputs, |blocks| {
            // A slow loop may ignore streaming stores, or read its arguments twice, so it keeps to short blocks.
            if out.streams() && is_slow {
                blocks.block = self.block;
            }
            while blocks.position < self.size {
                let count = blocks.within_rows(self.size - blocks.position);
                out.piece(count, (self.width, run), blocks.block, |stores, out| {
                    blocks.compute(stores, out.len() / self.width, out);
                });
                blocks.check_cancel()?;
            }
            Ok(())
        })
    }

    /// Sets up a run, and hands it to `consume`, which asks it for the result's elements in order.
    #[inline(always)]
    pub(super) fn with_blocks(
        &self,
        worker: Worker<'_>,
        inputs: &[Input<'_>],
        consume: impl FnOnce(&mut Blocks<'_, '_>) -> Result<()>,
    ) -> Result<()> {
        let mut copies = SmallVec::<[Lease<'_>; 2]>::new();
        for (access, &input) in self.accesses.iter().zip(inputs) {
            if let Access::Copied = access {
                let mut copy = worker.scratch.lease(self.size * input.width)?;
                worker.copy(input, &mut copy);
                copies.push(copy);
            }
        }
        let mut lease =
            (self.registers > 0).then(|| worker.scratch.lease(self.register_bytes())).transpose()?;
        let bytes = line_aligned(lease.as_deref_mut().unwrap_or_default());
        let mut registers = Registers { bytes, pitch: self.pitch };

        let mut next_copy = copies.iter();
        let mut readers = SmallVec::<[Reader<'_>; 4]>::new();
        for (access, input) in self.accesses.iter().zip(inputs) {
            let copy = if let Access::Copied = access { next_copy.next() } else { None };
            let reader = Reader::new(access, input, copy.map(|copy| &**copy));
            if let Access::Constant { register } = *access {
                registers.load(worker.level, register, &reader, input.layout.offset, 0, self.block);
            }
            readers.push(reader);
        }
        let prefetches = match &self.code {
            Code::Calls(calls) => prefetch::assign(calls, &self.accesses, inputs),
            // The machine reads all its operands side by side, which the hardware follows better than hints do.
            Code::Steps(_) => SmallVec::new(),
        };
        let consumed = consume(&mut Blocks {
            level: worker.level,
            cancel: worker.cancel,
            code: &self.code,
            width: self.width,
            prefetches: &prefetches,
            readers: &mut readers,
            registers,
            // Without registers, nothing limits the length of a block.
            block: if self.registers == 0 { self.size } else { self.block },
            position: 0,
        });
        // Scratch memory is a stack, which gets a lease's bytes back only if the later ones have ended.
        drop(readers);
        drop(lease);
        copies.into_iter().rev().for_each(drop);
        consumed
    }

    /// The lease for the registers, which has room to align them.
    fn register_bytes(&self) -> usize {
        if self.registers == 0 { 0 } else { self.registers * self.pitch + LINE }
    }
}

/// The accumulator machine's steps for `program`, if they beat this many `calls`. It needs no register for what is constant along a row.
fn steps(
    program: &[Instruction],
    operands: &[OperandShape<'_>],
    accesses: &mut [Access],
    calls: usize,
) -> Option<Box<Program>> {
    let operand = |index: usize| (operands[index].dtype, accesses[index].is_constant_along_rows());
    let steps = (calls >= MANY_CALLS)
        .then(|| crate::accumulator::compile(program, operand))?
        .filter(|steps| steps.steps() <= STEPS_PER_CALL * calls)?;
    accesses.iter_mut().for_each(Access::read_constant_in_place);
    Some(steps.into())
}
