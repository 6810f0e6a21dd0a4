//! Calls the kernel of one stage.

use arrayd_graph::{Node, Region, Routine, Span, Window, nth_set_bit};
use arrayd_kernels::{Writer, bits, copy, map, nonzero, window};
use arrayd_schedule::{Bits, Kernel, Stage};
use arrayd_tensor::{Layout, Result, bail};
use bytemuck::{cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use crate::reduce::Reduction;
use crate::worker::{Input, Worker};

impl Worker<'_> {
    /// Runs a stage that is not a map. Those are compiled first.
    pub(crate) fn stage(self, stage: &Stage, inputs: &[Input<'_>], out: &mut [u8]) -> Result<()> {
        let (level, dtype) = (self.level, stage.node.dtype());
        match &stage.kernel {
            Kernel::Assemble(targets) => self.assemble(inputs, targets, out),
            Kernel::Read => self.read(&stage.node, &stage.region, out)?,
            &Kernel::Iota { start, step } => {
                let (start, step) = stage.progression(start, step);
                map::iota(level, start, step, out);
            }
            &Kernel::Window(kind) => {
                let (span, out) = (stage.region.0[0], cast_slice_mut(out));
                let at = window::Positions { len: stage.node.size(), start: span.start, step: span.step };
                match kind {
                    Window::Bartlett => window::bartlett(level, self.stores, at, out),
                    Window::Cosine(weights) => window::cosines(level, self.stores, at, weights, out),
                    Window::Kaiser { beta } => window::kaiser(level, self.stores, at, beta, out),
                }
            }
            Kernel::Fused(_)
            | Kernel::CarriedScan { .. }
            | Kernel::WindowedGather { .. }
            | Kernel::Group { .. } => {
                bail!(Internal, "a stage has no kernel of its own")
            }
            &Kernel::Reduce { reducer, axis, block, order } => {
                Reduction { reducer, axis, block, order }.run(self, inputs[0], out)?
            }
            &Kernel::Band { lower, upper } => {
                let (rows, columns) = stage.rows_and_columns();
                self.band(inputs[0], rows, columns, lower..=upper, out)?
            }
            &Kernel::Gather { axis, len, first } => {
                self.gather(inputs[0], inputs[1], axis, len, first, out)?
            }
            &Kernel::Scatter { axis, add } => {
                self.copy_in_blocks(inputs[0], out)?;
                self.scatter(&inputs[0].layout.shape, inputs[1], inputs[2], axis, add, out)?;
            }
            &Kernel::Scan { reducer, axis } => self.scan(reducer, dtype, inputs[0], axis, out)?,
            &Kernel::Moving(moving) => {
                self.moving(moving, inputs[0], stage.region.0[moving.axis].start, out)?
            }
            &Kernel::Search { right } => self.search(inputs[0], inputs[1], right, out)?,
            Kernel::MatMul => self.matmul(inputs[0], inputs[1], out)?,
            &Kernel::Routine { ref routine, batch } => match routine {
                Routine::Sort(sort) => self.sort(sort, inputs[0], out)?,
                &Routine::Fourier(kind) => self.fourier(kind, inputs[0], stage.node.shape()[batch], out)?,
                &Routine::Factor(factor) => self.factor(factor, inputs, batch, out)?,
            },
            Kernel::Pack => bits::pack(level, &self.dense(inputs[0])?, cast_slice_mut(out)),
            &Kernel::Omit { len } => self.omit(inputs[0], len, cast_slice_mut(out))?,
            &Kernel::Compress { axis, bits } => self.compress(inputs[0], inputs[1], axis, bits, out)?,
            Kernel::Nonzero { shape, axes, bits: Bits { first, skip } } => {
                let words = self.dense(inputs[0])?;
                let axes: SmallVec<[usize; 4]> = (0..axes.len).map(|index| axes.at(index)).collect();
                let (words, base) = (cast_slice(&words), first / 64 * 64);
                nonzero::indices(
                    level,
                    words,
                    nth_set_bit(words, *skip),
                    base,
                    shape,
                    &axes,
                    &mut Writer::new(self.stores, out),
                );
            }
        }
        Ok(())
    }

    /// Does what `stage` does after it has copied its first operand, which `out` holds. `inputs` are the others.
    pub(crate) fn overwrite(self, stage: &Stage, inputs: &[Input<'_>], out: &mut [u8]) -> Result<()> {
        if let Kernel::Scatter { axis, add } = stage.kernel {
            return self.scatter(&stage.region.shape(), inputs[0], inputs[1], axis, add, out);
        }
        let Kernel::Assemble(targets) = &stage.kernel else { bail!(Internal, "a stage cannot run in place") };
        self.assemble(inputs, &targets[1..], out);
        Ok(())
    }

    fn assemble(self, inputs: &[Input<'_>], targets: &[Layout], out: &mut [u8]) {
        for (input, target) in inputs.iter().zip(targets) {
            copy::strided(self.level, self.stores, input.width, input.bytes, input.layout, out, target);
        }
    }

    /// Copies a region of an array in storage from its chunks.
    fn read(self, node: &Node, region: &Region, out: &mut [u8]) -> Result<()> {
        let Some((source, _)) = node.chunked() else { bail!(Internal, "a node without chunks was read") };
        let (grid, output) = (source.grid(), Layout::dense(&region.shape()));
        for (index, part) in region.by_chunks(grid) {
            let within = region.0.iter().zip(&part.0).zip(grid.corner(&index));
            let within = within.map(|((span, part), corner)| Span {
                start: span.at(part.start) - corner,
                len: part.len,
                ..*span
            });
            // A tile may need a chunk that its task did not, if it computes two slices and the gap between as one.
            let unexpected;
            let chunk = match self.buffers.chunk(node, &index) {
                Some(chunk) => chunk,
                None => {
                    unexpected = source.chunk(&index, false, self.scratch.memory, self.cancel)?;
                    &unexpected
                }
            };
            let (from, to) = (Region(within.collect()).over(chunk.layout()), part.over(&output));
            copy::strided(self.level, self.stores, grid.dtype.size(), chunk.buffer(), &from, out, &to);
        }
        Ok(())
    }
}
