//! Runs moving windows, and finds the loops of grouped reductions.

use arrayd_graph::{Accumulator, Moving, Statistic};
use arrayd_kernels::statistics::groups::{self, Accumulate};
use arrayd_kernels::statistics::moving::{self, Loop, Rows, Window};
use arrayd_tensor::{DType, Layout, Result, error};

use crate::operand::OperandShape;
use crate::scratch::ALIGNMENT;
use crate::worker::{Input, Worker};

/// The loop that adds rows of `dtype` to the words of their groups.
pub fn group_loop(accumulator: Accumulator, dtype: DType) -> Result<Accumulate> {
    let found = match accumulator {
        Accumulator::Sum => groups::sum(dtype),
        Accumulator::Product => groups::product(dtype),
        Accumulator::Moments => groups::moments(dtype),
        Accumulator::Least => groups::pick::<{ groups::LEAST }>(dtype),
        Accumulator::Greatest => groups::pick::<{ groups::GREATEST }>(dtype),
        Accumulator::First => groups::pick::<{ groups::FIRST }>(dtype),
        Accumulator::Last => groups::pick::<{ groups::LAST }>(dtype),
    };
    found.ok_or_else(|| error!(Internal, "no {accumulator:?} kernel for groups of {dtype}"))
}

fn moving_loop(statistic: Statistic, dtype: DType) -> Result<Loop> {
    let found = match statistic {
        Statistic::Sum => moving::sum(dtype),
        Statistic::Mean => moving::mean(dtype),
        Statistic::Variance { .. } => moving::variance(dtype),
        Statistic::Min => moving::min(dtype),
        Statistic::Max => moving::max(dtype),
    };
    found.ok_or_else(|| error!(Internal, "no {statistic:?} kernel for windows of {dtype}"))
}

/// The axes of `layout` after `axis`.
fn row(layout: &Layout, axis: usize) -> Layout {
    layout.select(axis + 1..layout.shape.len())
}

/// The bytes of scratch space that [`Worker::moving`] holds to write `rows` positions along its axis.
pub(crate) fn moving_scratch_bytes(moving: Moving, operand: OperandShape<'_>, rows: usize) -> usize {
    let row = row(operand.layout, moving.axis);
    let states = moving_loop(moving.statistic, operand.dtype)
        .map_or(0, |found| found.scratch_bytes(moving.window, rows, row.size()));
    let copy = if row.is_dense() { 0 } else { operand.copy_bytes() };
    states.saturating_add(ALIGNMENT).saturating_add(copy)
}

impl Worker<'_> {
    /// Writes the windows that end at `position` and after it. `input` begins where the first of them does.
    pub(crate) fn moving(
        self,
        moving: Moving,
        input: Input<'_>,
        position: usize,
        out: &mut [u8],
    ) -> Result<()> {
        let Moving { statistic, axis, window, min_count } = moving;
        let (layout, row) = (input.layout, row(input.layout, axis));
        if !row.is_dense() {
            let bytes = &self.dense_in_blocks(input)?;
            return self.moving(
                moving,
                Input { bytes, layout: &Layout::dense(&layout.shape), ..input },
                position,
                out,
            );
        }
        let correction = if let Statistic::Variance { correction } = statistic { correction } else { 0.0 };
        let (halo, stride, width) = (position.min(window - 1), layout.strides[axis], row.size());
        let found = moving_loop(statistic, input.dtype)?;
        let mut states = self.scratch.lease(found.scratch_bytes(window, layout.shape[axis] - halo, width))?;
        let outer = layout.select(0..axis).coalesced();
        for (index, out) in out.chunks_exact_mut(out.len() / outer.size()).enumerate() {
            let start = outer.place(index).wrapping_add_signed(halo as isize * stride);
            let rows = Rows { elements: input.bytes, start, stride, width, position };
            (found.run)(self.level, Window { len: window, min_count, correction }, rows, &mut states, out);
        }
        Ok(())
    }
}
