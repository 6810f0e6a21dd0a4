//! Runs the map that leaves out NaN inside the loop of the sum that reads it, as for `nansum` and `nanmean`.

use arrayd_graph::{Function, Instruction, Kernel, Reducer, Slot, Stage};
use arrayd_kernels::reduce::{self, Loops};
use arrayd_tensor::Layout;

use crate::stages::Input;

/// If the stage `sum` adds up all that `map` makes of its `inputs`, and that is either the numbers in the first
/// with zero for each NaN, or a one for each number: the loops that do both, and how they read that input.
pub(crate) fn loops(map: &Stage<'_>, inputs: &[Input<'_>], sum: &Stage<'_>) -> Option<(Loops, Layout)> {
    use Slot::{Operand, Result};
    let (Kernel::Fused(program), Kernel::Reduce { reducer: Reducer::Sum, .. }) = (&map.kernel, &sum.kernel)
    else {
        return None;
    };
    let [Instruction { function: Function::Equal, args: compared, .. }, second] = &program[..] else {
        return None;
    };
    let (x, terms) = (inputs[0], &sum.operands[0]);
    if compared[..] != [Operand(0); 2] || !terms.is_all_of(map) {
        return None;
    }
    let loops = match (second.function, &second.args[..]) {
        (Function::Select, [Result(0), Operand(0), Operand(1)]) if is_zero(inputs[1]) => {
            reduce::sum_of_numbers(x.dtype)
        }
        (Function::Cast(total), [Result(0)]) => reduce::count_of_numbers(x.dtype, total),
        _ => None,
    };
    let layout = match x.layout {
        same if same.shape == terms.layout.shape => same.clone(),
        dense if dense.is_dense() => Layout { offset: dense.offset, ..terms.layout.clone() },
        _ => return None,
    };
    Some((loops?, layout))
}

fn is_zero(Input { bytes, width, layout, .. }: Input<'_>) -> bool {
    layout.axes().all(|(len, stride)| len == 1 || stride == 0)
        && bytes[layout.offset * width..][..width].iter().all(|&byte| byte == 0)
}
