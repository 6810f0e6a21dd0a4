//! Feeds one tile of a reduction or a scan to its loops.

use arrayd_graph::{Order, Reducer};
use arrayd_kernels::reduce::{self, Loops, Rows};
use arrayd_kernels::scan::{Place, Scan};
use arrayd_tensor::{DType, Layout, Result, error};

use crate::stages::{Input, Worker};

/// A scan of up to this many bytes needs no look at the cancel token, and so keeps its lines together.
const SCANNED_AT_ONCE: usize = 8 << 20;

impl Worker<'_> {
    /// Reduces to elements of `out_width` bytes.
    pub(crate) fn reduce(
        self,
        loops: Loops,
        input: Input<'_>,
        (axis, block, order): (usize, usize, Order),
        out_width: usize,
        out: &mut [u8],
    ) -> Result<()> {
        let (Input { bytes, width, layout, .. }, pairwise) = (input, order == Order::Pairwise);
        let inner = layout.select(axis + usize::from(!pairwise)..layout.shape.len());
        if !inner.is_dense() {
            let (bytes, layout) = (&self.dense(input)?, &Layout::dense(&layout.shape));
            return self.reduce(
                loops,
                Input { bytes, layout, ..input },
                (axis, block, order),
                out_width,
                out,
            );
        }
        let (len, stride) = (layout.shape[axis], layout.strides[axis]);
        if pairwise && len <= block && layout.is_dense() {
            (loops.runs)(self.level, &self.dense(input)?, len, out);
            return Ok(());
        }
        let (outer, resumes) = (layout.select(0..axis).coalesced(), order == Order::Resumed);
        for (index, out) in out.chunks_exact_mut(out.len() / outer.size()).enumerate() {
            let start = outer.place(index);
            if pairwise {
                (loops.runs)(self.level, &bytes[start * width..][..len * width], block, out);
                continue;
            }
            for (first, out) in (0..len).step_by(block).zip(out.chunks_exact_mut(inner.size() * out_width)) {
                let (start, count) =
                    (start.wrapping_add_signed(first as isize * stride), block.min(len - first));
                (loops.rows)(self.level, bytes, Rows { start, stride, count, resumes }, out);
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
        let (scan, shape) = (loops(reducer, dtype)?.1, &input.layout.shape);
        let (len, row) = (shape[axis], shape[axis + 1..].iter().product());
        if input.layout.is_dense() && out.len() <= SCANNED_AT_ONCE {
            scan(self.level, &self.dense(input)?, Place { position: 0, len, row }, out);
            return Ok(());
        }
        self.in_parts(input, |position, part| {
            scan(self.level, part, Place { position, len, row }, out);
            Ok(())
        })
    }
}

pub(crate) fn loops(reducer: Reducer, dtype: DType) -> Result<(Loops, Scan)> {
    let loops = match reducer {
        Reducer::Sum => reduce::sum(dtype),
        Reducer::Product => reduce::product(dtype),
        Reducer::Min => reduce::min(dtype),
        Reducer::Max => reduce::max(dtype),
    };
    loops.ok_or_else(|| error!(Internal, "no {reducer:?} kernel for {dtype}"))
}
