//! Runs the stages of one plan in turn, on one thread.

use std::ops::Deref;

use arrayd_graph::{Bits, Kernel, Operand, Order, Place, Plan, Region, Routine, Stage, Window, nth_set_bit};
use arrayd_kernels::{Level, Stores, Writer, bits, copy, map, nonzero, window};
use arrayd_tensor::{Cancel, DType, Layout, Result};
use bytemuck::{cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use crate::chunks::Chunks;
use crate::fused::{Formula, FusedReduction};
use crate::operand::OperandShape;
use crate::reduce::Reduction;
use crate::scratch::{Lease, Scratch};

/// The elements that a kernel without tiles takes between looks at the cancel token.
pub(crate) const PART: usize = 1 << 15;

/// What a thread needs to run kernels.
#[derive(Clone, Copy)]
pub(crate) struct Worker<'a> {
    pub level: Level,
    pub cancel: &'a Cancel,
    pub scratch: &'a Scratch<'a>,
    pub chunks: &'a Chunks,
    /// How the current stage writes its output.
    pub stores: Stores<'a>,
    /// Whether this is a heavy stage that could not be cut, running on the pool, so that its kernel
    /// may share its work with the pool. Any other kernel must keep to this thread.
    pub parallel: bool,
}

/// An operand with its buffer at hand.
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
    /// Writes the result of the plan's last stage to `out`.
    pub fn run(self, plan: &Plan<'_>, out: &mut [u8]) -> Result<()> {
        let mut last_reader = SmallVec::<[usize; 8]>::from_elem(0, plan.stages.len());
        for (index, stage) in plan.stages.iter().enumerate() {
            stage.operands.iter().filter_map(Operand::stage).for_each(|read| last_reader[read] = index);
        }
        let mut results: Vec<Option<Lease<'_>>> = Vec::new();
        for (index, stage) in plan.stages.iter().enumerate() {
            if index < results.len() {
                continue;
            }
            self.cancel.check()?;
            let input = |operand| input(operand, &results);
            let inputs: SmallVec<[Input<'_>; 4]> = stage.operands.iter().map(input).collect();
            if index + 1 == plan.stages.len() {
                return self.last_stage(stage, &inputs, out);
            }
            if let (Kernel::Fused(program), next) = (&stage.kernel, &plan.stages[index + 1])
                && let Kernel::Reduce { reducer, axis, block, order } = next.kernel
                && last_reader[index] == index + 1
                && FusedReduction::can_fuse(&shapes(&inputs), &next.operands[0].layout)
            {
                let reduction = Reduction { reducer, axis, block, order };
                let fused =
                    FusedReduction::compile(program, &shapes(&inputs), &next.operands[0].layout, reduction)?;
                if index + 2 == plan.stages.len() {
                    return fused.run(self, &inputs, out);
                }
                let mut result = self.scratch.lease(next.bytes())?;
                fused.run(self, &inputs, &mut result)?;
                drop(inputs);
                results.extend([None, Some(result)]);
                for read in stage
                    .operands
                    .iter()
                    .filter_map(Operand::stage)
                    .filter(|&read| last_reader[read] == index)
                {
                    results[read] = None;
                }
                continue;
            }
            let mut result = self.scratch.lease(stage.bytes())?;
            Worker { stores: Stores::CACHED, ..self }.stage(stage, &inputs, &mut result)?;
            drop(inputs);
            results.push(Some(result));
            for read in
                stage.operands.iter().filter_map(Operand::stage).filter(|&read| last_reader[read] == index)
            {
                results[read] = None;
            }
        }
        Ok(())
    }

    /// A kernel that knows only ordinary stores makes its tile in the cache, to be streamed from there.
    fn last_stage(self, stage: &Stage<'_>, inputs: &[Input<'_>], out: &mut [u8]) -> Result<()> {
        let writes_directly = match stage.kernel {
            Kernel::Assemble(_)
            | Kernel::Read
            | Kernel::Fused(_)
            | Kernel::Band { .. }
            | Kernel::Gather { .. }
            | Kernel::Compress { .. }
            | Kernel::Nonzero { .. }
            | Kernel::Routine { routine: Routine::Fourier(_), .. }
            | Kernel::Window(_) => true,
            // It needs what is there.
            Kernel::Reduce { order: Order::Resumed, .. } => true,
            _ => false,
        };
        if writes_directly || !self.stores.streams() {
            return self.stage(stage, inputs, out);
        }
        let mut tile = self.scratch.lease(out.len())?;
        Worker { stores: Stores::CACHED, ..self }.stage(stage, inputs, &mut tile)?;
        self.stores.copy(&tile, out);
        Ok(())
    }

    fn stage(self, stage: &Stage<'_>, inputs: &[Input<'_>], out: &mut [u8]) -> Result<()> {
        let (level, dtype) = (self.level, stage.node.dtype());
        match &stage.kernel {
            Kernel::Assemble(targets) => {
                for (input, target) in inputs.iter().zip(targets) {
                    copy::strided(level, self.stores, input.width, input.bytes, input.layout, out, target);
                }
            }
            Kernel::Read => self.read(stage.node, &stage.region, out)?,
            &Kernel::Iota { start, step } => map::iota(level, start, step, out),
            &Kernel::Window(kind) => {
                let (span, out) = (stage.region.0[0], cast_slice_mut(out));
                let at = window::Positions { len: stage.node.size(), start: span.start, step: span.step };
                match kind {
                    Window::Bartlett => window::bartlett(level, self.stores, at, out),
                    Window::Cosine(weights) => window::cosines(level, self.stores, at, weights, out),
                    Window::Kaiser { beta } => window::kaiser(level, self.stores, at, beta, out),
                }
            }
            Kernel::Fused(program) => Formula::compile(program, &shapes(inputs))?.run(self, inputs, out)?,
            &Kernel::Reduce { reducer, axis, block, order } => {
                Reduction { reducer, axis, block, order }.run(self, inputs[0], out)?
            }
            &Kernel::Band { rows, columns, lower, upper } => {
                self.band(inputs[0], rows, columns, lower..=upper, out)?
            }
            &Kernel::Gather { axis, len, first } => {
                self.gather(inputs[0], inputs[1], axis, len, first, out)?
            }
            &Kernel::Scatter { axis, add } => self.scatter(inputs, axis, add.then_some(dtype), out)?,
            &Kernel::Scan { reducer, axis } => self.scan(reducer, dtype, inputs[0], axis, out)?,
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

    /// Hands `each` the whole of an input of any size, in C order: a position and the elements there.
    pub fn in_parts(self, input: Input<'_>, mut each: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        let mut done = 0;
        while done < input.layout.size() {
            self.checkpoint()?;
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

fn input<'a>(operand: &'a Operand<'_>, results: &'a [Option<Lease<'_>>]) -> Input<'a> {
    let bytes = match &operand.place {
        Place::Memory(buffer, _) => buffer,
        Place::Stage(index) => results[*index].as_deref().expect("a result is kept until its last reader"),
    };
    Input { bytes, dtype: operand.dtype, width: operand.dtype.size(), layout: &operand.layout }
}

fn shapes<'a>(inputs: &[Input<'a>]) -> SmallVec<[OperandShape<'a>; 4]> {
    inputs.iter().map(|input| OperandShape { dtype: input.dtype, layout: input.layout }).collect()
}
