//! Feeds lines to the sorting and searching kernels.

use arrayd_graph::Sort;
use arrayd_tensor::{Result, bail};

use crate::stages::{Input, Worker};

#[allow(unused)]
impl Worker<'_> {
    /// Orders each line along the last axis.
    pub(crate) fn sort(self, sort: &Sort, x: Input<'_>, out: &mut [u8]) -> Result<()> {
        bail!(Internal, "UNWRITTEN")
    }

    pub(crate) fn search(
        self,
        sorted: Input<'_>,
        values: Input<'_>,
        right: bool,
        out: &mut [u8],
    ) -> Result<()> {
        bail!(Internal, "UNWRITTEN")
    }
}
