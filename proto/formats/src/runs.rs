//! A large tensor's elements, handed on as they are read so that the tensor is never held whole.

use arrayd_tensor::{Buffer, DType, Result, Shape, Tensor, bail};

/// Which tensors a [`Decoder`](crate::Decoder) hands on in runs.
#[derive(Clone, Copy, Debug)]
pub struct Runs {
    /// A tensor of up to this many bytes is held whole.
    pub above: usize,
    /// The bytes in a run: a positive multiple of 16, so that it holds whole elements of any dtype. A run is longer
    /// where a batch of Arrow data has to be decoded whole.
    pub len: usize,
}

/// The next elements of a tensor, in C order. It may end inside a row, and may be empty.
#[derive(Debug)]
pub struct Run {
    /// Their type.
    pub dtype: DType,
    /// The tensor's shape as far as the input has announced it, which covers this run. It has at least one axis.
    pub shape: Shape,
    /// Whether later runs may have a longer first axis.
    pub may_grow: bool,
    /// The elements.
    pub elements: Buffer,
}

/// What is left when the input has ended.
#[derive(Debug)]
pub enum Decoded {
    /// The tensor, if there was no run.
    Whole(Tensor),
    /// The last run, which has the final shape.
    LastRun(Run),
}

impl Decoded {
    /// The tensor of a decoder that was not asked for runs.
    pub fn into_whole(self) -> Result<Tensor> {
        let Self::Whole(tensor) = self else {
            bail!(Internal, "a tensor that was wanted whole came in runs")
        };
        Ok(tensor)
    }
}
