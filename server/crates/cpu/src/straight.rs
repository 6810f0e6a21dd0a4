//! Plans of one quick stage that goes from memory to its result, and keeps nothing in between.
//!
//! They need no room in a cache, so their tiles can be larger, and cost less to plan.

use arrayd_graph::{Kernel, Operand, Plan, Stage};

use crate::fused::LONG_ROW;

/// The most that such a stage may cost, in additions for each element.
const QUICK: usize = 16;

/// The bytes of each source row that a transpose should read together.
const TRANSPOSED_RUN: usize = 256;

pub(crate) fn is_straight(plan: &Plan<'_>) -> bool {
    let [stage] = &plan.stages[..] else { return false };
    let is_read_in_place = |operand: &Operand<'_>| {
        let layout = operand.layout.coalesced();
        let is_long =
            |(len, stride): (usize, isize)| (len >= LONG_ROW || layout.shape.len() == 1) && stride.abs() <= 1;
        layout.axes().next_back().is_none_or(is_long)
    };
    match stage.kernel {
        Kernel::Assemble(_) | Kernel::Window(_) | Kernel::Nonzero { .. } => true,
        Kernel::Fused(_) => stage.cost() <= QUICK && stage.operands.iter().all(is_read_in_place),
        Kernel::Band { .. } => is_read_in_place(&stage.operands[0]),
        // Their offsets take little room beside their result.
        Kernel::Gather { .. } | Kernel::Compress { .. } => {
            stage.operands[1].layout.size() <= stage.bytes() / 32
        }
        _ => false,
    }
}

/// The fewest rows along `axis` with which a tile reads whole cache lines of a source that it transposes.
pub(crate) fn least_rows(stage: &Stage<'_>, axis: usize) -> usize {
    let is_turned = |Operand { layout, .. }: &Operand<'_>| {
        axis + 1 < layout.shape.len() && layout.strides[axis].abs() == 1
    };
    match stage.kernel {
        Kernel::Assemble(_) if stage.operands.iter().any(is_turned) => {
            TRANSPOSED_RUN / stage.node.dtype().size().max(2)
        }
        _ => 1,
    }
}
