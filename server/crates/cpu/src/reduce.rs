//! Feeds one tile of a reduction or a scan to its loops.

use arrayd_graph::Reducer;
use arrayd_kernels::reduce;
use arrayd_tensor::{DType, Layout, Result, error};

use crate::stages::{Input, Worker};

impl Worker<'_> {
    pub(crate) fn reduce(
        self,
        reducer: Reducer,
        dtype: DType,
        input: Input<'_>,
        (axis, block, pairwise): (usize, usize, bool),
        out: &mut [u8],
    ) -> Result<()> {
        let Input { bytes, width, layout, .. } = input;
        let inner = layout.select(axis + usize::from(!pairwise)..layout.shape.len());
        if !inner.is_dense() {
            let (bytes, layout) = (&self.dense(input)?, &Layout::dense(&layout.shape));
            return self.reduce(
                reducer,
                dtype,
                Input { bytes, layout, ..input },
                (axis, block, pairwise),
                out,
            );
        }
        let loops = loops(reducer, dtype)?;
        let (len, stride) = (layout.shape[axis], layout.strides[axis]);
        if pairwise && len <= block && layout.is_dense() {
            (loops.runs)(self.level, &self.dense(input)?, len, out);
            return Ok(());
        }
        let outer = layout.select(0..axis).coalesced();
        for (index, out) in out.chunks_exact_mut(out.len() / outer.size()).enumerate() {
            let start = outer.place(index);
            if pairwise {
                (loops.runs)(self.level, &bytes[start * width..][..len * width], block, out);
                continue;
            }
            for (first, out) in (0..len).step_by(block).zip(out.chunks_exact_mut(inner.size() * width)) {
                let start = start.wrapping_add_signed(first as isize * stride);
                (loops.rows)(self.level, bytes, start, stride, block.min(len - first), out);
            }
        }
        Ok(())
    }

    pub(crate) fn scan(
        self,
        reducer: Reducer,
        dtype: DType,
        input: Input<'_>,
        axis: usize,
        out: &mut [u8],
    ) -> Result<()> {
        let (loops, shape) = (loops(reducer, dtype)?, &input.layout.shape);
        let (len, row) = (shape[axis], shape[axis + 1..].iter().product());
        self.in_parts(input, |position, part| {
            (loops.scan)(self.level, part, reduce::Place { position, len, row }, out);
            Ok(())
        })
    }
}

fn loops(reducer: Reducer, dtype: DType) -> Result<reduce::Loops> {
    let loops = match reducer {
        Reducer::Sum => reduce::sum(dtype),
        Reducer::Product => reduce::product(dtype),
        Reducer::Min => reduce::min(dtype),
        Reducer::Max => reduce::max(dtype),
    };
    loops.ok_or_else(|| error!(Internal, "no {reducer:?} kernel for {dtype}"))
}
