//! One factorisation of one matrix: what it costs, and the call that does it.

use arrayd_graph::Factor;
use arrayd_routines::Executor;
use arrayd_routines::factor::Matrix;
use arrayd_tensor::Result;

/// The [cost](Factorisation::cost) above which a factorisation is long: about a third of a second.
const LONG: f64 = 1.2e10;

/// The cost of an element of the matrix or the results, for the passes that check, scale and transpose it.
const ELEMENT_COST: f64 = 800.0;

/// What is computed from each matrix of a batch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Factorisation {
    pub factor: Factor,
    /// Whether the matrix is of `complex128` rather than `float64`.
    pub complex: bool,
    pub rows: usize,
    pub columns: usize,
    /// The bytes of all the results for one matrix.
    pub result_bytes: usize,
}

impl Factorisation {
    pub fn matrix_bytes(self) -> usize {
        self.rows * self.columns * self.width()
    }

    /// A bound on what [`run`](Self::run) allocates.
    pub fn work_bytes(self) -> usize {
        // faer pads each column to a cache line.
        let padded = self.rows.next_multiple_of(8).saturating_mul(self.columns * self.width());
        padded.saturating_add(self.result_bytes).saturating_mul(4)
    }

    /// Whether it may take too long to go without a checkpoint.
    pub fn is_long(self) -> bool {
        self.cost() > LONG
    }

    /// Writes the results for one dense matrix. For [`Factor::Solve`], `out` starts as the right-hand side.
    pub fn run(self, bytes: &[u8], out: &mut [u8], executor: &dyn Executor) -> Result<()> {
        let a = Matrix { bytes, complex: self.complex, rows: self.rows, columns: self.columns };
        match self.factor {
            Factor::Solve => a.solve(out, executor)?,
            Factor::Determinant => a.determinant(out),
            Factor::Cholesky => a.cholesky(out)?,
            Factor::Qr { q_columns } => a.qr(q_columns, out),
            Factor::Svd { vectors, full } => a.svd(vectors, full, out)?,
            Factor::Eigh { vectors } => a.eigh(vectors, out)?,
            Factor::Eig { vectors } => a.eig(vectors, out)?,
        }
        Ok(())
    }

    fn width(self) -> usize {
        if self.complex { 16 } else { 8 }
    }

    /// About its time, in floating-point operations of a matrix product. The weights are fitted to measured times.
    /// Those of the iterative methods have room to spare, since their number of steps depends on the data.
    fn cost(self) -> f64 {
        let elements = (self.rows * self.columns) as f64;
        let results = (self.result_bytes / self.width()) as f64;
        let (element_weight, result_weight) = match self.factor {
            Factor::Solve | Factor::Determinant => (0.7, 2.0),
            Factor::Cholesky => (0.4, 0.0),
            Factor::Qr { .. } => (3.0, 2.0),
            Factor::Eigh { .. } => (8.0, 8.0),
            Factor::Svd { .. } => (20.0, 8.0),
            Factor::Eig { .. } => (150.0, 30.0),
        };
        let steps = self.rows.min(self.columns) as f64;
        let arithmetic = steps * (element_weight * elements + result_weight * results);
        let passes = ELEMENT_COST * (elements + results);
        if self.complex { 4.0 * arithmetic + 2.0 * passes } else { arithmetic + passes }
    }
}
