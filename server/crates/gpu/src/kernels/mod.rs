//! The kernels: each file chooses among the WGSL bodies beside it, and defines what they call.
//!
//! No thread loops more than a few thousand times. Longer work takes more threads or more
//! dispatches, since drivers end a shader that runs too long, and lavapipe does so silently.

mod mask;
mod matmul;
mod order;
mod scatter;
mod totals;
mod write;

pub(crate) use totals::combiner;

/// A dense tensor seen as `outer` tables of `len` rows of `inner` elements. A line runs down a table.
#[derive(Clone, Copy)]
pub(crate) struct Lines {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
}

impl Lines {
    pub fn along(shape: &[usize], axis: usize) -> Self {
        Self {
            outer: shape[..axis].iter().product(),
            len: shape[axis],
            inner: shape[axis + 1..].iter().product(),
        }
    }

    fn count(self) -> usize {
        self.outer * self.inner
    }
}
