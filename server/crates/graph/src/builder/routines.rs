//! Primitives that work on whole lines and matrices: scans, matrix products and routines.

use arrayd_tensor::{DType, Result, Scalar, Shape};

use super::Builder;
use crate::primitive::{Primitive, Reducer};
use crate::{Routine, Value};

impl Builder<'_> {
    /// The running total along `axis`, of a dtype that [`reduce`](Self::reduce) takes.
    pub fn scan(&mut self, reducer: Reducer, x: &Value, axis: usize) -> Result<Value> {
        self.node(Primitive::Scan { reducer, axis }, [x], x.dtype, x.shape.clone())
    }

    /// `a @ b` for shapes `(…, m, k)` and `(…, k, n)` with the same leading axes. Both have one
    /// dtype, which is not `bool` or a 16-bit float.
    pub fn matmul(&mut self, a: &Value, b: &Value) -> Result<Value> {
        let mut shape = a.shape.clone();
        shape[a.rank() - 1] = b.shape[b.rank() - 1];
        if a.size() == 0 {
            return self.full(Scalar::Int(0), a.dtype, &shape);
        }
        self.node(Primitive::MatMul, [a, b], a.dtype, shape)
    }

    /// `routine` for each index of the `batch` leading axes that the `inputs` share, giving `dtype`
    /// in the shape `core` each time. No input is empty unless the result is.
    pub fn routine(
        &mut self,
        routine: Routine,
        inputs: &[&Value],
        batch: usize,
        dtype: DType,
        core: &[usize],
    ) -> Result<Value> {
        let shape: Shape = inputs[0].shape[..batch].iter().chain(core).copied().collect();
        self.node(Primitive::Routine { routine, batch }, inputs.iter().copied(), dtype, shape)
    }
}
