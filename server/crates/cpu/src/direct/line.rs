//! Runs a program on one short line, with no tiles and no layouts. Those would take longer than the work.

use arrayd_kernels::accumulator::{self, Rows};
use arrayd_kernels::copy;
use arrayd_kernels::map::Args;
use arrayd_schedule::{Instruction, Slot};
use arrayd_tensor::{DType, Result, error};
use smallvec::SmallVec;

use super::Direct;
use crate::functions::kernel;

/// The most elements of a short line.
pub(super) const SHORT_LINE: usize = 512;

/// The most registers: one for each operand, and one for each instruction.
const MOST_REGISTERS: usize = 30;

/// The accumulator machine is worth compiling for if the elements times the instructions come to this.
const LEAST_FOR_STEPS: usize = 96;

/// Evenly spaced elements of a buffer.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    /// The buffer, or `None` for the elements that the target holds so far.
    pub bytes: Option<&'a [u8]>,
    /// Their type.
    pub dtype: DType,
    /// The place of the first.
    pub start: usize,
    /// From each to the next.
    pub stride: isize,
}

impl Direct<'_> {
    /// Whether [`map_line`](Self::map_line) takes a line of `len` for this `program`, with this many `operands`.
    #[inline]
    pub fn is_short(program: &[Instruction], operands: usize, len: usize) -> bool {
        (1..=SHORT_LINE).contains(&len) && program.len() + operands <= MOST_REGISTERS
    }

    /// As [`map`](Self::map), for a [short](Self::is_short) line of `len`, which lies in `target` as `to` says.
    pub fn map_line(
        &self,
        program: &[Instruction],
        operands: &[Line<'_>],
        target: &mut [u8],
        to: Line<'_>,
        len: usize,
    ) -> Result<()> {
        let (level, width) = (self.pool.level(), to.dtype.size());
        if let ([], Line { bytes, start, stride, .. }) = (program, operands[0]) {
            bytes.into_iter().for_each(|bytes| {
                copy::spaced(level, width, bytes, (start, stride), target, (to.start, to.stride), len)
            });
            return Ok(());
        }
        let steps = (len * program.len() >= LEAST_FOR_STEPS && len >= super::steps::SHORTEST_ROW)
            .then(|| {
                crate::accumulator::compile(program, |index| {
                    (operands[index].dtype, operands[index].stride == 0)
                })
            })
            .flatten();
        let is_in_place = |line: &Line<'_>| line.stride == 1 || (line.stride == 0 && steps.is_some());
        // Each register has room for the widest dtype, and a spare cache line so that they fall in different cache sets.
        let pitch = (len * size_of::<super::Element>()).next_multiple_of(64) + 64;
        let mut registers = self.scratch.lease(pitch * (operands.len() + program.len()))?;
        let (copies, results) = registers.split_at_mut(pitch * operands.len());
        for (line, copy) in operands.iter().zip(copies.chunks_exact_mut(pitch)) {
            if !is_in_place(line) {
                copy::spaced(
                    level,
                    line.dtype.size(),
                    line.bytes.unwrap_or(target),
                    (line.start, line.stride),
                    copy,
                    (0, 1),
                    len,
                );
            }
        }
        let dense = |index: usize| match &operands[index] {
            line if is_in_place(line) => (line.bytes, line.start),
            _ => (Some(&copies[index * pitch..]), 0),
        };

        let result = if let Some(steps) = &steps {
            let row = |start| Rows { start, stride: 0 };
            let operand = |index| match dense(index) {
                (Some(bytes), start) => accumulator::Operand::Elements(bytes, row(start)),
                (None, _) => accumulator::Operand::Target,
            };
            if to.stride == 1 {
                steps.run(level, operand, target, row(to.start), [1, len]);
                return Ok(());
            }
            steps.run(level, operand, results, row(0), [1, len]);
            results
        } else {
            let mut widths = SmallVec::<[usize; 16]>::new();
            for (index, &Instruction { function, dtype, ref args }) in program.iter().enumerate() {
                let run = kernel(function, dtype)
                    .ok_or_else(|| error!(Internal, "no {} kernel for {dtype}", function.name()))?;
                let (earlier, result) = results.split_at_mut(index * pitch);
                let mut call = Args::default();
                for (value, &slot) in call.values.iter_mut().zip(args) {
                    *value = match slot {
                        Slot::Operand(index) => {
                            let ((bytes, start), width) = (dense(index), operands[index].dtype.size());
                            &bytes.unwrap_or(target)[start * width..][..len * width]
                        }
                        Slot::Result(index) => &earlier[index * pitch..][..len * widths[index]],
                    };
                }
                widths.push(function.result(dtype).size());
                run(level, &call, &mut result[..len * widths[index]]);
            }
            &mut results[(program.len() - 1) * pitch..]
        };
        copy::spaced(level, width, result, (0, 1), target, (to.start, to.stride), len);
        Ok(())
    }
}
