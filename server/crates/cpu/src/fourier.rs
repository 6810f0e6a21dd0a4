//! Feeds lines to the Fourier transforms.

use arrayd_graph::Fourier;
use arrayd_routines::fourier::Transform;
use arrayd_tensor::{DType, Result};

use crate::stages::{Input, Worker};

impl Worker<'_> {
    /// Transforms each line along the last axis into one of `len` elements.
    pub(crate) fn fourier(self, kind: Fourier, x: Input<'_>, len: usize, out: &mut [u8]) -> Result<()> {
        let transform = Transform {
            len: if kind == Fourier::RealForward { x.layout.shape[x.layout.shape.len() - 1] } else { len },
            inverse: matches!(kind, Fourier::Inverse | Fourier::RealInverse),
            real: matches!(kind, Fourier::RealForward | Fourier::RealInverse),
            double: x.dtype.real() == DType::Float64,
        };
        let _tables = self.scratch.memory.charge(transform.plan_bytes())?;
        let plan = transform.plan();
        let mut scratch = self.scratch.lease(plan.scratch_bytes())?;
        self.cancel.check()?;
        if !transform.real {
            self.copy(x, out);
            return plan.run(&mut [], out, &mut scratch);
        }
        let mut lines = self.scratch.lease(x.layout.size() * x.width)?;
        self.copy(x, &mut lines);
        plan.run(&mut lines, out, &mut scratch)
    }
}
