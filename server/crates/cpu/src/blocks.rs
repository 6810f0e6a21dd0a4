//! Lets a long kernel work in blocks, between which it can stop or give other requests their turn.

use arrayd_memory::Memory;
use arrayd_tensor::{Layout, Result};
use parking_lot::Mutex;

use crate::pool;
use crate::scratch::Scratch;
use crate::worker::{Dense, Input, Worker};

/// The most bytes of short lines or small matrices that a kernel takes between checkpoints.
pub(crate) const BATCH_BYTES: usize = 1 << 20;

/// The most bytes that are copied between checkpoints. Thinner blocks would make a transposition slow.
const COPY_BYTES: usize = 64 << 20;

impl<'a> Worker<'a> {
    /// Fails if the request is cancelled, and otherwise lets waiting requests have their turn.
    pub(crate) fn checkpoint(self) -> Result<()> {
        pool::checkpoint(self.cancel)
    }

    /// The number of threads that the kernel may use.
    pub(crate) fn threads(self) -> usize {
        if self.parallel { pool::current_size() } else { 1 }
    }

    /// Runs `each` on every part, on the pool if the kernel may use it.
    pub(crate) fn for_each_part<T: Send>(
        self,
        mut parts: impl Iterator<Item = T>,
        each: impl Fn(&Scratch<'_>, T) -> Result<()> + Sync,
    ) -> Result<()> {
        if self.threads() == 1 {
            return parts.try_for_each(|part| self.checkpoint().and_then(|()| each(self.scratch, part)));
        }
        // Each part has a lock of its own, which only the thread with its index takes.
        let parts: Vec<_> = parts.map(|part| Mutex::new(Some(part))).collect();
        let memory = self.scratch.memory;
        let run = |scratch: &mut Scratch<'_>, index: usize| {
            let part = parts[index].lock().take().expect("an index is handed out once");
            each(scratch, part)
        };
        pool::for_each(parts.len(), self.threads(), self.cancel, || Ok(Scratch::new(memory)), run)
    }

    /// Hands `each` consecutive blocks of `x` in C order, with a checkpoint between each two.
    ///
    /// The last `core` axes are never split. A block has at most `most_bytes`, unless it is one such line or matrix.
    /// The first block is the largest, so the scratch that is leased for it serves the others too.
    pub(crate) fn for_each_block(
        self,
        x: Input<'_>,
        core: usize,
        most_bytes: usize,
        each: &mut dyn FnMut(Input<'_>) -> Result<()>,
    ) -> Result<()> {
        let shape = &x.layout.shape;
        let outer_axis = shape[..shape.len() - core].iter().position(|&len| len > 1);
        let Some(axis) = outer_axis.filter(|_| x.layout.size() * x.width > most_bytes) else {
            return each(x);
        };
        let step = (most_bytes / (x.layout.size() / shape[axis] * x.width)).max(1);
        let mut block = x.layout.clone();
        for first in (0..shape[axis]).step_by(step) {
            if first > 0 {
                self.checkpoint()?;
            }
            block.shape[axis] = step.min(shape[axis] - first);
            block.offset = x.layout.offset.wrapping_add_signed(first as isize * block.strides[axis]);
            self.for_each_block(Input { layout: &block, ..x }, core, most_bytes, each)?;
        }
        Ok(())
    }

    /// [`copy`](Self::copy) for an input of any size.
    pub(crate) fn copy_in_blocks(self, x: Input<'_>, mut out: &mut [u8]) -> Result<()> {
        self.for_each_block(x, 0, COPY_BYTES, &mut |block| {
            self.copy(block, take_front(&mut out, block.layout.size() * block.width));
            Ok(())
        })
    }

    /// [`dense`](Self::dense) for an input of any size.
    pub(crate) fn dense_in_blocks<'i>(self, x: Input<'i>) -> Result<Dense<'i>>
    where
        'a: 'i,
    {
        if x.layout.is_dense() {
            return self.dense(x);
        }
        let mut copied = self.scratch.lease(x.layout.size() * x.width)?;
        self.copy_in_blocks(x, &mut copied)?;
        Ok(Dense::Copied(copied))
    }
}

/// Splits the first `len` bytes off `out`.
pub(crate) fn take_front<'o>(out: &mut &'o mut [u8], len: usize) -> &'o mut [u8] {
    out.split_off_mut(..len).expect("the blocks add up to the whole")
}

/// The most elements in a block of [`BATCH_BYTES`] from [`Worker::for_each_block`].
pub(crate) fn batch_len(layout: &Layout, width: usize, core: usize) -> usize {
    let item: usize = layout.shape[layout.shape.len() - core..].iter().product();
    layout.size().min((BATCH_BYTES / width).max(item))
}

/// What it takes to make such a block dense.
pub(crate) fn dense_batch_workspace(layout: &Layout, width: usize, core: usize) -> usize {
    if layout.is_dense() { 0 } else { Memory::footprint(batch_len(layout, width, core) * width) }
}

/// The sum of a workspace's parts. Shapes that could never fit may overflow it.
pub(crate) fn total<const N: usize>(parts: [usize; N]) -> usize {
    parts.into_iter().fold(0, usize::saturating_add)
}
