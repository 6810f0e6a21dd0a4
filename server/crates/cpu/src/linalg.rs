//! Feeds matrices to the products and factorisations.

use arrayd_graph::Factor;
use arrayd_tensor::{Result, bail};

use crate::stages::{Input, Worker};

#[allow(unused)]
impl Worker<'_> {
    pub(crate) fn matmul(self, a: Input<'_>, b: Input<'_>, out: &mut [u8]) -> Result<()> {
        bail!(Internal, "UNWRITTEN")
    }

    pub(crate) fn factor(
        self,
        factor: Factor,
        inputs: &[Input<'_>],
        batch: usize,
        out: &mut [u8],
    ) -> Result<()> {
        bail!(Internal, "UNWRITTEN")
    }
}
