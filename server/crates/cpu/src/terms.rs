//! Runs a few common maps inside the loop of the reduction that reads them.

use arrayd_graph::{Function, Kernel, Reducer, Slot, Stage};
use arrayd_kernels::reduce::{self, Loops};
use arrayd_tensor::{DType, Layout};

use crate::stages::Input;

/// If the stage `total` reduces all that `map` makes of its `inputs`, and one loop does both: that loop, and how it
/// reads the first input. These are the sum and the count of `nanmean`, and the check of indices.
pub(crate) fn loops(map: &Stage<'_>, inputs: &[Input<'_>], total: &Stage<'_>) -> Option<(Loops, Layout)> {
    use Function::{Cast, Equal, Invert, Maximum, Select};
    use Slot::{Operand, Result};
    let (Kernel::Fused(program), Kernel::Reduce { reducer, .. }) = (&map.kernel, &total.kernel) else {
        return None;
    };
    let ([first, second], x, terms) = (&program[..], inputs[0], &total.operands[0]) else { return None };
    if first.args.iter().any(|&arg| arg != Operand(0)) || !terms.is_all_of(map) {
        return None;
    }
    let loops = match (reducer, first.function, second.function, &second.args[..]) {
        (Reducer::Sum, Equal, Select, [Result(0), Operand(0), Operand(1)]) if is_zero(inputs[1]) => {
            reduce::sum_of_numbers(x.dtype)
        }
        (Reducer::Sum, Equal, Cast(total), [Result(0)]) => reduce::count_of_numbers(x.dtype, total),
        (Reducer::Max, Invert, Maximum, [Operand(0), Result(0)]) if x.dtype == DType::Int64 => {
            Some(reduce::reach())
        }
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
