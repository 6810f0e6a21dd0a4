//! Feeds lines to the sorting and searching kernels.

use arrayd_graph::Sort;
use arrayd_kernels::search;
use arrayd_kernels::sort::{self, Coding, Wanted};
use arrayd_tensor::{DType, Kind, Result, error};
use bytemuck::{cast_slice, cast_slice_mut};

use crate::buckets::{Buckets, LONG};
use crate::stages::{Input, Worker};

impl Worker<'_> {
    /// Orders each line along the last axis.
    pub(crate) fn sort(self, sort: &Sort, x: Input<'_>, out: &mut [u8]) -> Result<()> {
        let (len, wanted) = (x.layout.shape[x.layout.shape.len() - 1], Wanted::new(sort.kth.as_deref()));
        let (elements, line_bytes) = (&*self.dense(x)?, len * x.width);
        if sort.indices {
            let mut lines = elements.chunks_exact(line_bytes).zip(cast_slice_mut(out).chunks_exact_mut(len));
            return lines.try_for_each(|(line, out)| self.sort_indices(x.dtype, line, wanted, out));
        }
        if x.dtype.kind() == Kind::Complex {
            let mut order = self.scratch.lease(len * size_of::<i64>())?;
            for (line, out) in elements.chunks_exact(line_bytes).zip(out.chunks_exact_mut(line_bytes)) {
                self.sort_indices(x.dtype, line, wanted, order.as_i64())?;
                for (out, &mut index) in out.chunks_exact_mut(x.width).zip(order.as_i64()) {
                    out.copy_from_slice(&line[index as usize * x.width..][..x.width]);
                }
            }
            return Ok(());
        }
        let coding = Coding::of(x.dtype);
        if len >= LONG {
            for (line, out) in elements.chunks_exact(line_bytes).zip(out.chunks_exact_mut(line_bytes)) {
                Buckets::split(self, coding, line, wanted)?.order(self, wanted, out)?;
            }
        } else {
            let mut keys = self.scratch.lease(x.layout.size() * coding.key_width)?;
            coding.encode(self.level, elements, &mut keys);
            sort::order(self.level, coding.key_width, &mut keys, len, wanted);
            coding.decode(self.level, &keys, out);
        }
        if sort.kth.is_none() {
            coding.restore_ties(self.level, elements, len, out);
        }
        Ok(())
    }

    fn sort_indices(self, dtype: DType, line: &[u8], wanted: Wanted<'_>, out: &mut [i64]) -> Result<()> {
        let order = |keys: &mut [i64], wanted: Wanted<'_>| {
            let len = keys.len();
            if len >= LONG {
                let buckets = Buckets::split(self, Coding::of(DType::Int64), cast_slice(keys), wanted)?;
                return buckets.order(self, wanted, cast_slice_mut(keys));
            }
            sort::order(self.level, size_of::<i64>(), cast_slice_mut(keys), len, wanted);
            // A look at the clock would cost a short line as much as its sort.
            if len > 64 { self.cancel.check() } else { Ok(()) }
        };
        sort::indices(self.level, dtype, line, wanted, &order, out)
    }

    pub(crate) fn search(
        self,
        sorted: Input<'_>,
        values: Input<'_>,
        right: bool,
        out: &mut [u8],
    ) -> Result<()> {
        let search = search::search(sorted.dtype)
            .ok_or_else(|| error!(Internal, "no search kernel for {}", sorted.dtype))?;
        search(sorted.bytes, sorted.layout, &self.dense(values)?, right, cast_slice_mut(out));
        Ok(())
    }
}
