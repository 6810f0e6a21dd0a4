//! Feeds matrices to the products and factorisations.

use arrayd_graph::Factor;
use arrayd_routines::factor::Matrix;
use arrayd_routines::product::{Matrices, multiply, reads_in_place, repays_a_copy};
use arrayd_tensor::{Kind, Layout, Result};

use crate::stages::{Input, Worker};

impl Worker<'_> {
    pub(crate) fn matmul(self, a: Input<'_>, b: Input<'_>, out: &mut [u8]) -> Result<()> {
        let has_room = a.layout.size() * a.width <= self.scratch.memory.available() / 4;
        self.with_matrices(a, has_room && repays_a_copy(a.layout, b.layout), |left| {
            self.with_matrices(b, false, |right| {
                multiply(a.dtype, left, right, out, self.cancel, self.parallel)
            })
        })
    }

    /// Hands `then` the input where it is, or else a copy in a layout that products read.
    fn with_matrices(
        self,
        x: Input<'_>,
        copies: bool,
        then: impl FnOnce(Matrices<'_>) -> Result<()>,
    ) -> Result<()> {
        if !copies && reads_in_place(x.dtype, x.layout) {
            return then(Matrices { bytes: x.bytes, layout: x.layout });
        }
        then(Matrices { bytes: &self.dense(x)?, layout: &Layout::dense(&x.layout.shape) })
    }

    pub(crate) fn factor(
        self,
        factor: Factor,
        inputs: &[Input<'_>],
        batch: usize,
        out: &mut [u8],
    ) -> Result<()> {
        let (a, matrices) = (inputs[0], self.dense(inputs[0])?);
        let (rows, columns) = (a.layout.shape[batch], a.layout.shape[batch + 1]);
        let (complex, len) = (a.dtype.kind() == Kind::Complex, rows * columns * a.width);
        let results = out.len() / (matrices.len() / len);
        let matrix = |bytes| Matrix { bytes, complex, rows, columns };
        let _work = self.scratch.memory.charge(matrix(&matrices[..len]).work_bytes(results))?;
        if factor == Factor::Solve {
            self.copy(inputs[1], out);
        }
        for (a, out) in matrices.chunks_exact(len).map(matrix).zip(out.chunks_exact_mut(results)) {
            self.cancel.check()?;
            match factor {
                Factor::Solve => a.solve(out)?,
                Factor::Determinant => a.determinant(out),
                Factor::Cholesky => a.cholesky(out)?,
                Factor::Qr { q_columns } => a.qr(q_columns, out),
                Factor::Svd { vectors, full } => a.svd(vectors, full, out)?,
                Factor::Eigh { vectors } => a.eigh(vectors, out)?,
                Factor::Eig { vectors } => a.eig(vectors, out)?,
            }
        }
        Ok(())
    }
}
