//! Feeds lines to the Fourier transforms.

use arrayd_graph::Fourier;
use arrayd_kernels::Writer;
use arrayd_kernels::prefetch::fetch_ahead;
use arrayd_memory::Memory;
use arrayd_routines::fourier::{Plan, Transform};
use arrayd_tensor::{DType, Layout, Result};

use crate::blocks::{BATCH_BYTES, batch_len, dense_batch_workspace, take_front, total};
use crate::pool;
use crate::subprocess::{self, Job};
use crate::worker::{Input, Worker};

/// The bytes of the results that are computed together when they are streamed, so that they stay in the L1 cache.
const GROUP_BYTES: usize = 4096;

/// With more [`Transform::plan_bytes`] than this, planning and one transform may take over a third of a second.
const LONG_PLAN_BYTES: usize = 256 << 20;

/// The most bytes that transforming `input`, of `dtype`, takes at once beyond that input and the output.
///
/// `len` is the length of a line of the output, and `streams` says whether that is written past the caches.
pub fn fourier_workspace(kind: Fourier, dtype: DType, input: &Layout, len: usize, streams: bool) -> usize {
    let transform = transform(kind, dtype, input, len);
    let buffers = if streams && !is_long(transform) {
        let group = lines_in_group(transform, input);
        let group_bytes = |line_bytes| Memory::footprint(group * line_bytes);
        let dense = dense_batch_workspace(input, dtype.size(), 1);
        total([dense, group_bytes(transform.input_bytes()), group_bytes(transform.output_bytes())])
    } else if transform.real {
        Memory::footprint(batch_len(input, dtype.size(), 1) * dtype.size())
    } else {
        0
    };
    let in_process =
        total([transform.plan_bytes(), Memory::footprint(transform.most_scratch_bytes()), buffers]);
    if is_long(transform) {
        in_process.max(subprocess::workspace(Job::Fourier(transform)))
    } else {
        in_process
    }
}

fn transform(kind: Fourier, dtype: DType, input: &Layout, len: usize) -> Transform {
    Transform {
        len: if kind == Fourier::RealForward { line_len(input) } else { len },
        inverse: matches!(kind, Fourier::Inverse | Fourier::RealInverse),
        real: matches!(kind, Fourier::RealForward | Fourier::RealInverse),
        double: dtype.real() == DType::Float64,
    }
}

/// Whether one line may take too long to go without a checkpoint.
fn is_long(transform: Transform) -> bool {
    transform.plan_bytes() > LONG_PLAN_BYTES
}

fn line_len(layout: &Layout) -> usize {
    layout.shape[layout.shape.len() - 1]
}

fn lines_in_group(transform: Transform, input: &Layout) -> usize {
    (GROUP_BYTES / transform.output_bytes()).clamp(1, input.size() / line_len(input))
}

impl Worker<'_> {
    /// Transforms each line along the last axis into one of `len` elements.
    pub(crate) fn fourier(self, kind: Fourier, x: Input<'_>, len: usize, mut out: &mut [u8]) -> Result<()> {
        let transform = transform(kind, x.dtype, x.layout, len);
        let batch = x.layout.shape.len() - 1;
        if is_long(transform) && subprocess::try_run(self, Job::Fourier(transform), &[x], batch, out)? {
            return Ok(());
        }
        // Without a child, a long transform reaches no checkpoint, so the system shares the cores meanwhile.
        let release_if_long = || is_long(transform).then(pool::release_slot);
        release_if_long();
        let _tables = self.scratch.memory.charge(transform.plan_bytes())?;
        let plan = transform.plan();
        let mut scratch = self.scratch.lease(plan.scratch_bytes())?;
        self.cancel.check()?;
        if self.stores.streams() && !is_long(transform) {
            return self.stream_fourier(transform, &*plan, x, &mut scratch, out);
        }
        self.for_each_block(x, 1, BATCH_BYTES, &mut |block| {
            let bytes = block.layout.size() * block.width;
            let out = take_front(&mut out, bytes / transform.input_bytes() * transform.output_bytes());
            if !transform.real {
                self.copy_in_blocks(block, out)?;
                release_if_long();
                return plan.run(&mut [], out, &mut scratch);
            }
            let mut lines = self.scratch.lease(bytes)?;
            self.copy_in_blocks(block, &mut lines)?;
            release_if_long();
            plan.run(&mut lines, out, &mut scratch)
        })
    }

    /// Transforms a group of lines at a time, and writes the results past the caches.
    fn stream_fourier(
        self,
        transform: Transform,
        plan: &dyn Plan,
        x: Input<'_>,
        scratch: &mut [u8],
        out: &mut [u8],
    ) -> Result<()> {
        let group = lines_in_group(transform, x.layout);
        let (input_bytes, output_bytes) = (transform.input_bytes(), transform.output_bytes());
        let mut input = self.scratch.lease(group * input_bytes)?;
        let mut result = self.scratch.lease(group * output_bytes)?;
        let mut writer = Writer::new(self.stores, out);
        self.for_each_block(x, 1, BATCH_BYTES, &mut |block| {
            self.dense_in_blocks(block)?.chunks(group * input_bytes).try_for_each(|lines| {
                let input = &mut input[..lines.len()];
                let result = &mut result[..lines.len() / input_bytes * output_bytes];
                (if transform.real { &mut *input } else { &mut *result }).copy_from_slice(lines);
                fetch_ahead(lines, lines.len(), Writer::PART);
                plan.run(input, result, scratch).map(|()| writer.extend(result))
            })
        })
    }
}
