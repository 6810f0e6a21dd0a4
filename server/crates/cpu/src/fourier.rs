//! Feeds lines to the Fourier transforms.

use arrayd_graph::Fourier;
use arrayd_kernels::Writer;
use arrayd_kernels::prefetch::fetch_ahead;
use arrayd_routines::fourier::Transform;
use arrayd_tensor::{DType, Result};

use crate::stages::{Input, Worker};

/// The bytes of the lines that are transformed together, when the result is streamed.
const GROUP: usize = 4096;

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
        if self.stores.streams() {
            let lines = x.layout.size() / x.layout.shape[x.layout.shape.len() - 1];
            // A few lines at a time stay in the L1 cache from their source to their result.
            let (x, group) = (self.dense(x)?, (GROUP * lines / out.len()).clamp(1, lines));
            let (from, to) = (x.len() / lines, out.len() / lines);
            let (mut input, mut result) =
                (self.scratch.lease(group * from)?, self.scratch.lease(group * to)?);
            let out = &mut Writer::new(self.stores, out);
            return x.chunks(group * from).try_for_each(|part| {
                let (input, result) = (&mut input[..part.len()], &mut result[..part.len() / from * to]);
                (if transform.real { &mut *input } else { &mut *result }).copy_from_slice(part);
                fetch_ahead(part, part.len(), Writer::PART);
                plan.run(input, result, &mut scratch).map(|()| out.extend(result))
            });
        }
        if !transform.real {
            self.copy(x, out);
            return plan.run(&mut [], out, &mut scratch);
        }
        let mut lines = self.scratch.lease(x.layout.size() * x.width)?;
        self.copy(x, &mut lines);
        plan.run(&mut lines, out, &mut scratch)
    }
}
