//! What kernels are run with: a thread's scratch memory, and operands with their bytes.

use std::ops::Deref;

use arrayd_graph::Region;
use arrayd_kernels::{Level, Stores, copy};
use arrayd_schedule::Buffers;
use arrayd_tensor::{Cancel, DType, Layout, Result};

use crate::scratch::{Lease, Scratch};

/// The elements that a kernel without tiles takes between looks at the cancel token.
pub(crate) const PART: usize = 1 << 15;

/// What a thread needs to run kernels.
#[derive(Clone, Copy)]
pub(crate) struct Worker<'a> {
    pub level: Level,
    pub cancel: &'a Cancel,
    pub scratch: &'a Scratch<'a>,
    /// Has the chunks that have been read.
    pub buffers: &'a Buffers<'a>,
    /// How the current stage writes its output.
    pub stores: Stores<'a>,
    /// Whether this is a heavy stage that could not be cut, running on the pool, so that its kernel
    /// may share its work with the pool. Any other kernel must keep to this thread.
    pub parallel: bool,
}

/// An operand with the bytes of its buffer.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub bytes: &'a [u8],
    pub dtype: DType,
    /// The size of `dtype`.
    pub width: usize,
    pub layout: &'a Layout,
}

/// An input's elements in C order: where they are, or else copied.
pub(crate) enum Dense<'a> {
    InPlace(&'a [u8]),
    Copied(Lease<'a>),
}

impl Deref for Dense<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::InPlace(bytes) => bytes,
            Self::Copied(lease) => lease,
        }
    }
}

impl<'a> Worker<'a> {
    /// Hands `each` the whole of an input of any size, in C order: a position and the elements there.
    pub fn in_parts(self, input: Input<'_>, mut each: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        let mut done = 0;
        while done < input.layout.size() {
            crate::pool::checkpoint(self.cancel)?;
            let shape = Region::run(&input.layout.shape, done, PART).shape();
            let layout =
                Layout { shape, strides: input.layout.strides.clone(), offset: input.layout.place(done) };
            each(done, &self.dense(Input { layout: &layout, ..input })?)?;
            done += layout.size();
        }
        Ok(())
    }

    pub fn dense<'i>(self, input: Input<'i>) -> Result<Dense<'i>>
    where
        'a: 'i,
    {
        let len = input.layout.size() * input.width;
        if input.layout.is_dense() {
            return Ok(Dense::InPlace(&input.bytes[input.layout.offset * input.width..][..len]));
        }
        let mut copied = self.scratch.lease(len)?;
        self.copy(input, &mut copied);
        Ok(Dense::Copied(copied))
    }

    /// Writes the input to `out` in C order.
    pub fn copy(self, Input { bytes, width, layout, .. }: Input<'_>, out: &mut [u8]) {
        copy::strided(self.level, Stores::CACHED, width, bytes, layout, out, &Layout::dense(&layout.shape));
    }
}
