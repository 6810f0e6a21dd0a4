//! Runs grouped reductions a strip at a time, and moving windows a box at a time.

use arrayd_cpu::group_loop;
use arrayd_graph::{Grouping, Primitive, Region, Value};
use arrayd_kernels::statistics::groups::Rows;
use arrayd_schedule::cost::INLINE;
use arrayd_schedule::{Buffers, Job, Limits, Output, Strips};
use arrayd_tensor::{Layout, Result, Tensor, bail};

use super::{Runner, contents};
use crate::slices::Slices;

impl Runner<'_> {
    /// Adds the rows of a grouped reduction to the words in `out`, each strip of columns on a thread of its own.
    pub(super) fn strips(
        self,
        job: &Job,
        strips: &Strips,
        buffers: &Buffers<'_>,
        out: &mut [u8],
    ) -> Result<()> {
        let Output { node, region, .. } = &job.output;
        let Primitive::Group(grouping) = node.primitive() else { bail!(Internal, "only groups have strips") };
        let (x, axis) = (&node.inputs()[0], grouping.axis);
        if !grouping.resumes {
            out.fill(0);
        }
        let out = Slices::new(out);
        let strip = |(): &mut (), number: usize| {
            for run in &strips.runs {
                let (input, mut position) = (strips.input(region, axis, number, run.clone()), 0);
                while position < input.size() {
                    self.env.pool.take_turn(&self.env.cancel)?;
                    let window = strips.window(x, &input, position);
                    self.add_window(&job.output, grouping, &window, strips.limits, buffers, &out)?;
                    position += window.size();
                }
            }
            Ok(())
        };
        self.each(job, strips.count, strips.count, strip)
    }

    /// Adds one `window` of the input, whose columns no other thread has, to the words in `out`.
    #[allow(unsafe_code)]
    fn add_window(
        self,
        Output { node, region, .. }: &Output,
        &Grouping { accumulator, skips_nan, axis, .. }: &Grouping,
        window: &Region,
        limits: Limits,
        buffers: &Buffers<'_>,
        out: &Slices<'_>,
    ) -> Result<()> {
        let (x, level) = (&node.inputs()[0], self.env.pool.level());
        let accumulate = group_loop(accumulator, x.dtype())?;
        let labels =
            self.rows_of(&node.inputs()[1], &Region([window.0[axis]][..].into()), 0, limits, buffers)?;
        let labels =
            &bytemuck::cast_slice::<u8, i64>(labels.buffer())[labels.layout().offset..][..labels.size()];
        let input = self.rows_of(x, window, axis + 1, limits, buffers)?;
        self.env.usage.work.fetch_add(input.size() * x.dtype().size(), std::sync::atomic::Ordering::Relaxed);

        let (groups, cell) = (region.0[axis], accumulator.words() * node.dtype().size());
        let cells = Region(region.0[..x.rank()].into());
        let target = window.with(axis, groups).indices_in(&cells).over(&Layout::dense(&cells.shape()));
        let width: usize = target.shape[axis + 1..].iter().product();
        let row_cells: usize = cells.shape()[axis + 1..].iter().product();
        let (sources, targets) = (input.layout().select(0..axis), target.select(0..axis));
        for index in 0..sources.size() {
            let rows = Rows {
                elements: input.buffer(),
                start: sources.place(index),
                stride: input.layout().strides[axis],
                width,
                position: window.0[axis].start,
                labels,
                first_label: groups.start,
                skips_nan,
            };
            let words = |group: usize, count: usize| {
                let start = (targets.place(index) + group * row_cells) * cell;
                // SAFETY: the range holds only cells of this window's columns, and is let go before the next is taken.
                unsafe { out.take(start..start + count * width * cell) }
            };
            if width == row_cells {
                accumulate(level, rows, words(0, groups.len));
                continue;
            }
            // Other columns lie between the cells of one group and those of the next.
            for (row, &label) in labels.iter().enumerate() {
                let group = usize::try_from(label).ok().and_then(|label| label.checked_sub(groups.start));
                let Some(group) = group.filter(|&group| group < groups.len) else { continue };
                let one = Rows {
                    start: rows.start.wrapping_add_signed(row as isize * rows.stride),
                    position: rows.position + row,
                    labels: &labels[row..=row],
                    first_label: groups.start + group,
                    ..rows
                };
                accumulate(level, one, words(group, 1));
            }
        }
        Ok(())
    }

    /// A `region` of `node` that is dense from `axis` on: where it lies in memory, or else computed.
    fn rows_of(
        self,
        node: &Value,
        region: &Region,
        axis: usize,
        limits: Limits,
        buffers: &Buffers<'_>,
    ) -> Result<Tensor> {
        let plan = self.context().planner(buffers).plan(node, region)?;
        // What a reshape copies has another shape.
        let has_rows =
            |layout: &Layout| layout.shape == region.shape() && layout.select(axis..node.rank()).is_dense();
        match plan.copied().filter(|operand| has_rows(&operand.layout)) {
            Some(operand) => {
                let buffer = contents(&operand.place, buffers)?;
                buffer.fetch_for(&self.env.memory)?;
                Tensor::strided(node.dtype(), operand.layout.clone(), buffer)
            }
            None => self.fetched_part(node, region, limits, buffers),
        }
    }

    /// Computes each box of this `shape` as a part, and copies it to its place in `out`.
    #[allow(unsafe_code)]
    pub(super) fn boxes(
        self,
        job: &Job,
        shape: &[usize],
        threads: usize,
        limits: Limits,
        buffers: &Buffers<'_>,
        out: &mut [u8],
    ) -> Result<()> {
        let Output { node, region, .. } = &job.output;
        let (whole, width, out) = (Layout::dense(&region.shape()), node.dtype().size(), Slices::new(out));
        let compute = |(): &mut (), number: usize| {
            let part = region.nth_box(shape, number);
            let computed = self.fetched_part(node, &part, limits, buffers)?;
            let target = part.indices_in(region).over(&whole).coalesced();
            let axes = target.shape.len() - usize::from(target.strides.last() == Some(&1));
            let starts = target.select(0..axes);
            let bytes = &computed.buffer()[..part.size() * width];
            for (index, row) in bytes.chunks_exact(bytes.len() / starts.size()).enumerate() {
                let start = starts.place(index) * width;
                // SAFETY: each box's number is handed out once, and boxes do not overlap.
                unsafe { out.take(start..start + row.len()) }.copy_from_slice(row);
            }
            Ok(())
        };
        self.each(job, region.box_count(shape), threads, compute)
    }

    /// Does `work` for each number below `count`, on the pool unless `job` is little work.
    fn each(
        self,
        job: &Job,
        count: usize,
        threads: usize,
        work: impl Fn(&mut (), usize) -> Result<()> + Sync,
    ) -> Result<()> {
        if job.work <= INLINE {
            return (0..count).try_for_each(|number| work(&mut (), number));
        }
        self.env.pool.for_each(count, threads, &self.env.cancel, || Ok(()), work)
    }
}
