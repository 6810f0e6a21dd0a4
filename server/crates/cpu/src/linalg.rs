//! Feeds matrices to the products and factorisations.

use arrayd_graph::Factor;
use arrayd_memory::Memory;
use arrayd_routines::Executor;
use arrayd_routines::product::{Matrices, is_faster_if_dense, is_symmetric, multiply, reads_in_place};
use arrayd_tensor::{Cancel, DType, Kind, Layout, Result};

use crate::blocks::{BATCH_BYTES, dense_batch_workspace, take_front, total};
use crate::factorisation::Factorisation;
use crate::pool;
use crate::subprocess::{self, Job};
use crate::worker::{Input, Worker};

/// The most bytes that `a @ b` takes at once beyond its inputs and output, under a budget of `memory_limit`.
pub fn matmul_workspace(dtype: DType, a: &Layout, b: &Layout, memory_limit: usize) -> usize {
    let copy = |x: &Layout, is_copied| if is_copied { Memory::footprint(x.size() * dtype.size()) } else { 0 };
    total([copy(a, copies_left(dtype, a, b, memory_limit)), copy(b, !reads_in_place(dtype, b))])
}

/// The most bytes that a factorisation takes at once beyond its inputs and its output of `out_bytes`.
///
/// `a` is the first input, of `dtype`. All but its last two axes are batch axes.
pub fn factor_workspace(factor: Factor, dtype: DType, a: &Layout, out_bytes: usize) -> usize {
    let each = factorisation(factor, dtype, a, out_bytes);
    let in_process = total([each.work_bytes(), dense_batch_workspace(a, dtype.size(), 2)]);
    if each.is_long() { in_process.max(subprocess::workspace(Job::Factor(each))) } else { in_process }
}

/// Whether the left matrices of `a @ b` are made dense first. A copy that is only for speed gets at most a
/// quarter of the memory that the operands and the result leave.
fn copies_left(dtype: DType, a: &Layout, b: &Layout, memory_limit: usize) -> bool {
    let has_room = || {
        let last = a.shape.len() - 1;
        let result = (a.size() / a.shape[last]).saturating_mul(b.shape[last]);
        let held = total([a.size(), b.size(), result]).saturating_mul(dtype.size());
        a.size() * dtype.size() <= memory_limit.saturating_sub(held) / 4
    };
    !reads_in_place(dtype, a) || (is_faster_if_dense(a, b) && has_room())
}

fn factorisation(factor: Factor, dtype: DType, a: &Layout, out_bytes: usize) -> Factorisation {
    let (batch, core) = a.shape.split_at(a.shape.len() - 2);
    let result_bytes = out_bytes / batch.iter().product::<usize>();
    Factorisation {
        factor,
        complex: dtype.kind() == Kind::Complex,
        rows: core[0],
        columns: core[1],
        result_bytes,
    }
}

/// Runs the blocks of a routine on the pool.
struct OnPool<'a> {
    threads: usize,
    cancel: &'a Cancel,
}

impl Executor for OnPool<'_> {
    fn threads(&self) -> usize {
        self.threads
    }

    fn checkpoint(&self) -> Result<()> {
        pool::checkpoint(self.cancel)
    }

    fn for_each(&self, count: usize, work: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
        pool::for_each(count, self.threads, self.cancel, || Ok(()), |(), _| work())
    }
}

impl Worker<'_> {
    pub(crate) fn matmul<'i>(self, a: Input<'i>, b: Input<'i>, out: &mut [u8]) -> Result<()> {
        let executor = OnPool { threads: self.threads(), cancel: self.cancel };
        let copies_a = copies_left(a.dtype, a.layout, b.layout, self.scratch.memory.limit());
        let matrices = |x: Input<'i>| Matrices { bytes: x.bytes, layout: x.layout };
        // A copy of either operand would hide this.
        let mirrors = is_symmetric(matrices(a), matrices(b));
        self.with_matrices(a, copies_a, |left| {
            self.with_matrices(b, !reads_in_place(b.dtype, b.layout), |right| {
                multiply(a.dtype, left, right, mirrors, out, &executor)
            })
        })
    }

    /// Hands `then` the input where it is, or a dense copy if `is_copied`.
    fn with_matrices(
        self,
        x: Input<'_>,
        is_copied: bool,
        then: impl FnOnce(Matrices<'_>) -> Result<()>,
    ) -> Result<()> {
        if !is_copied {
            return then(Matrices { bytes: x.bytes, layout: x.layout });
        }
        then(Matrices { bytes: &self.dense_in_blocks(x)?, layout: &Layout::dense(&x.layout.shape) })
    }

    /// Factorises each matrix of the first input, whose leading `batch` axes the others share.
    pub(crate) fn factor(
        self,
        factor: Factor,
        inputs: &[Input<'_>],
        batch: usize,
        mut out: &mut [u8],
    ) -> Result<()> {
        let a = inputs[0];
        let each = factorisation(factor, a.dtype, a.layout, out.len());
        if each.is_long() && subprocess::try_run(self, Job::Factor(each), inputs, batch, out)? {
            return Ok(());
        }
        let executor = OnPool { threads: self.threads(), cancel: self.cancel };
        let _work = self.scratch.memory.charge(each.work_bytes())?;
        if factor == Factor::Solve {
            self.copy_in_blocks(inputs[1], out)?;
        }
        self.for_each_block(a, 2, BATCH_BYTES, &mut |block| {
            self.dense_in_blocks(block)?.chunks_exact(each.matrix_bytes()).try_for_each(|matrix| {
                self.checkpoint()?;
                if each.is_long() {
                    // It will reach no checkpoint for a long time, so the system shares the cores meanwhile.
                    pool::release_slot();
                }
                each.run(matrix, take_front(&mut out, each.result_bytes), &executor)
            })
        })
    }
}
