//! Feeds lines to the Fourier transforms.

use arrayd_graph::Fourier;
use arrayd_tensor::{Result, bail};

use crate::stages::{Input, Worker};

#[allow(unused)]
impl Worker<'_> {
    /// Transforms each line along the last axis into one of `len` elements.
    pub(crate) fn fourier(self, kind: Fourier, x: Input<'_>, len: usize, out: &mut [u8]) -> Result<()> {
        bail!(Internal, "UNWRITTEN")
    }
}
