//! Runs a program on one short line, function by function. Compiling it would take longer than running it.

use arrayd_kernels::map::Args;
use arrayd_kernels::{Stores, Writer, copy};
use arrayd_schedule::{Instruction, Slot};
use arrayd_tensor::{Layout, Result, error};

use super::{Direct, Operand};
use crate::functions::kernel;

/// The most elements of a short line, and the most instructions that are run in this way. Each has a register of its own.
pub(super) const SHORT_LINE: usize = 512;
pub(super) const SHORT_PROGRAM: usize = 16;

impl Direct<'_> {
    /// As [`map`](Self::map), for a program that is not empty and layouts of one axis.
    pub(super) fn map_line(
        &self,
        program: &[Instruction],
        operands: &[Operand<'_>],
        target: &mut [u8],
        layout: &Layout,
    ) -> Result<()> {
        let (level, len) = (self.pool.level(), layout.shape[0]);
        let width_of = |slot: Slot| match slot {
            Slot::Operand(index) => operands[index].dtype.size(),
            Slot::Result(index) => program[index].function.result(program[index].dtype).size(),
        };
        let slots = (0..operands.len()).map(Slot::Operand).chain((0..program.len()).map(Slot::Result));
        // Each operand has a register, and then each result.
        let pitch = (len * slots.map(width_of).max().unwrap_or(0)).next_multiple_of(64);
        let mut registers = self.scratch.lease(pitch * (operands.len() + program.len()))?;
        for (Operand { bytes, dtype, layout: own }, register) in
            operands.iter().zip(registers.chunks_exact_mut(pitch))
        {
            let (bytes, own) = bytes.map_or((&*target, layout), |bytes| (bytes, own));
            if own.strides[0] != 1 {
                let register = &mut Writer::new(Stores::CACHED, &mut register[..len * dtype.size()]);
                copy::line(level, dtype.size(), bytes, own.offset, own.strides[0], len, register);
            }
        }
        for (index, &Instruction { function, dtype, ref args }) in program.iter().enumerate() {
            let run = kernel(function, dtype)
                .ok_or_else(|| error!(Internal, "no {} kernel for {dtype}", function.name()))?;
            let (earlier, result) = registers.split_at_mut((operands.len() + index) * pitch);
            let mut call = Args::default();
            for (value, &slot) in call.values.iter_mut().zip(args) {
                let width = width_of(slot);
                let from = match slot {
                    Slot::Operand(index) => match operands[index]
                        .bytes
                        .map_or((&*target, layout), |bytes| (bytes, &operands[index].layout))
                    {
                        (bytes, own) if own.strides[0] == 1 => &bytes[own.offset * width..],
                        _ => &earlier[index * pitch..],
                    },
                    Slot::Result(index) => &earlier[(operands.len() + index) * pitch..],
                };
                *value = &from[..len * width];
            }
            run(level, &call, &mut result[..len * function.result(dtype).size()]);
        }
        let width = width_of(Slot::Result(program.len() - 1));
        let result = &registers[(operands.len() + program.len() - 1) * pitch..][..len * width];
        let target = &mut target[layout.offset * width..];
        match (layout.strides[0].unsigned_abs(), width) {
            (0 | 1, _) => target[..result.len()].copy_from_slice(result),
            (stride, 1) => spread::<1>(result, stride, target),
            (stride, 2) => spread::<2>(result, stride, target),
            (stride, 4) => spread::<4>(result, stride, target),
            (stride, 8) => spread::<8>(result, stride, target),
            (stride, _) => spread::<16>(result, stride, target),
        }
        Ok(())
    }
}

fn spread<const WIDTH: usize>(elements: &[u8], stride: usize, target: &mut [u8]) {
    let places = target.as_chunks_mut::<WIDTH>().0.iter_mut().step_by(stride);
    places.zip(elements.as_chunks().0).for_each(|(place, element)| *place = *element);
}
