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

/// A dense tensor seen with the shape `(outer, len, inner)`. A *line* runs along the middle axis.
///
/// Along axis 1 of the shape `(2, 3, 4, 5)`, `outer` is 2, `len` is 3 and `inner` is 20, so there are 40
/// lines.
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
