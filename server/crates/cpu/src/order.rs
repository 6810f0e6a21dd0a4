//! Feeds lines to the sorting and searching kernels.

use arrayd_graph::Sort;
use arrayd_kernels::search;
use arrayd_kernels::sort::{self, Coding, Wanted};
use arrayd_memory::Memory;
use arrayd_tensor::{DType, Kind, Layout, Result, error};
use bytemuck::cast_slice_mut;

use crate::blocks::{BATCH_BYTES, batch_len, dense_batch_workspace, take_front, total};
use crate::buckets::{self, LONG};
use crate::worker::{Input, Worker};

const INDEX_BYTES: usize = size_of::<i64>();

/// The most bytes that sorting `input`, of `dtype`, on `threads` takes at once beyond that input and the output.
pub fn sort_workspace(sort: &Sort, dtype: DType, input: &Layout, threads: usize) -> usize {
    let len = input.shape[input.shape.len() - 1];
    let is_complex = dtype.kind() == Kind::Complex;
    let by_indices = sort.indices || is_complex;
    let coding = Coding::of(if by_indices { DType::Int64 } else { dtype });
    let keys = if len >= LONG {
        buckets::workspace(coding, len, threads)
    } else if by_indices {
        0
    } else {
        Memory::footprint(batch_len(input, dtype.size(), 1) * coding.key_width)
    };
    let indices = if is_complex && !sort.indices { Memory::footprint(len * INDEX_BYTES) } else { 0 };
    total([dense_batch_workspace(input, dtype.size(), 1), keys, indices])
}

/// The most bytes that searching for `values`, of `dtype`, takes at once beyond the inputs and the output.
pub fn search_workspace(dtype: DType, values: &Layout) -> usize {
    dense_batch_workspace(values, dtype.size(), 0)
}

impl Worker<'_> {
    /// Sorts each line along the last axis.
    pub(crate) fn sort(self, sort: &Sort, x: Input<'_>, mut out: &mut [u8]) -> Result<()> {
        let len = x.layout.shape[x.layout.shape.len() - 1];
        let wanted = Wanted::new(sort.kth.as_deref());
        let out_width = if sort.indices { INDEX_BYTES } else { x.width };
        self.for_each_block(x, 1, BATCH_BYTES, &mut |block| {
            let elements = &*self.dense_in_blocks(block)?;
            let out = take_front(&mut out, block.layout.size() * out_width);
            if sort.indices {
                let mut lines =
                    elements.chunks_exact(len * x.width).zip(cast_slice_mut(out).chunks_exact_mut(len));
                return lines.try_for_each(|(line, out)| self.argsort(x.dtype, line, wanted, out));
            }
            if x.dtype.kind() == Kind::Complex {
                return self.sort_complex(x.dtype, elements, len, wanted, out);
            }
            let coding = Coding::of(x.dtype);
            self.sort_real(coding, elements, len, wanted, out)?;
            if sort.kth.is_none() {
                coding.restore_ties(self.level, elements, len, &|| self.checkpoint(), out)?;
            }
            Ok(())
        })
    }

    /// Sorts dense lines of `len` real elements by their keys.
    fn sort_real(
        self,
        coding: Coding,
        lines: &[u8],
        len: usize,
        wanted: Wanted<'_>,
        out: &mut [u8],
    ) -> Result<()> {
        if len >= LONG {
            let mut lines =
                lines.chunks_exact(len * coding.width).zip(out.chunks_exact_mut(len * coding.width));
            return lines.try_for_each(|(line, out)| buckets::sort(self, coding, Some(line), wanted, out));
        }
        let mut keys = self.scratch.lease(lines.len() / coding.width * coding.key_width)?;
        coding.encode(self.level, lines, &mut keys);
        sort::order(self.level, coding.key_width, &mut keys, len, wanted);
        coding.decode(self.level, &keys, out);
        Ok(())
    }

    /// Sorts dense lines of `len` complex elements. No key can hold one, so they are gathered by sorted indices.
    fn sort_complex(
        self,
        dtype: DType,
        lines: &[u8],
        len: usize,
        wanted: Wanted<'_>,
        out: &mut [u8],
    ) -> Result<()> {
        let width = dtype.size();
        let mut indices = self.scratch.lease(len * INDEX_BYTES)?;
        for (line, out) in lines.chunks_exact(len * width).zip(out.chunks_exact_mut(len * width)) {
            self.argsort(dtype, line, wanted, indices.as_i64())?;
            for (out, indices) in out.chunks_mut(LONG * width).zip(indices.as_i64().chunks(LONG)) {
                for (out, &index) in out.chunks_exact_mut(width).zip(indices) {
                    out.copy_from_slice(&line[index as usize * width..][..width]);
                }
                if indices.len() == LONG {
                    self.checkpoint()?;
                }
            }
        }
        Ok(())
    }

    fn argsort(self, dtype: DType, line: &[u8], wanted: Wanted<'_>, out: &mut [i64]) -> Result<()> {
        let order = |keys: &mut [i64], wanted: Wanted<'_>| {
            let len = keys.len();
            if len >= LONG {
                return buckets::sort(self, Coding::of(DType::Int64), None, wanted, cast_slice_mut(keys));
            }
            sort::order(self.level, INDEX_BYTES, cast_slice_mut(keys), len, wanted);
            // Reading the clock would cost a short line as much as its sort.
            if len > 64 { self.checkpoint() } else { Ok(()) }
        };
        sort::indices(self.level, dtype, line, wanted, &order, &|| self.checkpoint(), out)
    }

    pub(crate) fn search(
        self,
        sorted: Input<'_>,
        values: Input<'_>,
        right: bool,
        mut out: &mut [u8],
    ) -> Result<()> {
        let search = search::search(sorted.dtype)
            .ok_or_else(|| error!(Internal, "no search kernel for {}", sorted.dtype))?;
        self.for_each_block(values, 0, BATCH_BYTES, &mut |block| {
            let out = take_front(&mut out, block.layout.size() * INDEX_BYTES);
            search(sorted.bytes, sorted.layout, &self.dense(block)?, right, cast_slice_mut(out));
            Ok(())
        })
    }
}
