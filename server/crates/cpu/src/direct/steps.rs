//! Runs a program of cheap functions on the accumulator machine, straight from its operands into its target.

use arrayd_kernels::Level;
use arrayd_kernels::accumulator::{self, Program, Rows};
use arrayd_schedule::Instruction;
use arrayd_tensor::Layout;

use super::Operand;

/// Rows of fewer elements than this are better copied to dense blocks first.
pub(super) const SHORTEST_ROW: usize = 16;

/// The machine's steps for `program`, if it has them, and the rows of the target and of the operands suit it.
#[inline]
pub(super) fn compile(program: &[Instruction], operands: &[Operand<'_>], target: &Layout) -> Option<Program> {
    let last = target.shape.len() - 1;
    let suits = (last == 0 || target.shape[last] >= SHORTEST_ROW)
        && target.strides[last] == 1
        && operands.iter().all(|operand| matches!(operand.layout.strides[last], 0 | 1));
    let operand = |index: usize| (operands[index].dtype, operands[index].layout.strides[last] == 0);
    suits.then(|| crate::accumulator::compile(program, operand)).flatten()
}

/// Runs `steps`, which were [compiled](compile) for these layouts, or for those that they are parts of.
#[inline]
pub(super) fn run(
    level: Level,
    steps: &Program,
    operands: &[Operand<'_>],
    target: &mut [u8],
    layout: &Layout,
) {
    let (outer, count, len) = match layout.shape[..] {
        [ref outer @ .., count, len] => (outer, count, len),
        _ => (&[][..], 1, layout.shape[0]),
    };
    for matrix in 0..outer.iter().product() {
        let rows = |x: &Layout| {
            let (mut start, mut rest) = (x.offset, matrix);
            for (axis, &len) in outer.iter().enumerate().skip(1).rev() {
                start = start.wrapping_add_signed((rest % len) as isize * x.strides[axis]);
                rest /= len;
            }
            Rows {
                start: start.wrapping_add_signed(rest as isize * x.strides[0]),
                stride: x.strides[outer.len()],
            }
        };
        let operand = |index: usize| match operands[index] {
            Operand { bytes: Some(bytes), ref layout, .. } => {
                accumulator::Operand::Elements(bytes, rows(layout))
            }
            _ => accumulator::Operand::Target,
        };
        steps.run(level, operand, target, rows(layout), [count, len]);
    }
}
