//! What is known of an operand when a stage is compiled.

use arrayd_kernels::prefetch::LINE;
use arrayd_tensor::{DType, Layout};

/// An operand's dtype, shape and strides. The layout's offset is ignored, so whatever is compiled for it serves
/// every tile of the same shape.
#[derive(Clone, Copy)]
pub(crate) struct OperandShape<'a> {
    pub dtype: DType,
    pub layout: &'a Layout,
}

impl OperandShape<'_> {
    /// Whether all its elements are one element of its buffer.
    pub fn is_constant(self) -> bool {
        self.layout.axes().all(|(len, stride)| len == 1 || stride == 0)
    }

    /// The scratch space that a dense copy of it takes, in whole cache lines.
    pub fn copy_bytes(self) -> usize {
        (self.layout.size() * self.dtype.size()).next_multiple_of(LINE)
    }
}
