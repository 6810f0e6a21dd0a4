//! Runs the stages of one plan. A stage that only one other reads becomes a term inside that one.

use arrayd_graph::{Routine, Span};
use arrayd_schedule::{Buffers, Instruction, Kernel, Operand, Place, Plan, Slot, Stage};
use arrayd_tensor::{Layout, Result, Shape, bail, error};

use crate::device::{Array, Batch, Strided};
use crate::kernels::Lines;
use crate::shader::{Band, Gather, Term, TermKind};

/// Kernels count elements in 32 bits, with one to spare.
pub(crate) const MOST_ELEMENTS: usize = 1 << 31;

/// A term of more code than this takes drivers too long to compile.
const MOST_CODE: usize = 64_000;

/// An operand as a kernel takes it.
pub(crate) struct Input {
    pub term: Term,
    pub shape: Shape,
}

enum Output {
    Lazy(Term),
    Written(Array),
}

/// The most elements or mask bits that a stage's kernel has to count.
pub(crate) fn elements(stage: &Stage) -> usize {
    let counted = |(index, operand): (usize, &Operand)| {
        if let (Kernel::Gather { .. }, 0) = (&stage.kernel, index) {
            0
        } else if let (Kernel::Compress { .. }, 1) | (Kernel::Nonzero { .. }, _) = (&stage.kernel, index) {
            operand.layout.size().saturating_mul(64)
        } else if let Kernel::Omit { len } = stage.kernel {
            operand.layout.size().max(len)
        } else {
            operand.layout.size()
        }
    };
    stage.operands.iter().enumerate().map(counted).fold(stage.region.size(), usize::max)
}

impl Batch {
    /// Queues the plan, and returns the array that will hold its result. `step` follows its progress.
    pub fn run(&mut self, plan: &Plan, buffers: &Buffers<'_>, step: &mut usize) -> Result<Array> {
        let mut readers = vec![0; plan.stages.len()];
        let mut is_inlined = vec![false; plan.stages.len()];
        for operand in plan.stages.iter().flat_map(|stage| &stage.operands) {
            let Some(read) = operand.stage() else { continue };
            readers[read] += 1;
            is_inlined[read] = readers[read] == 1 && operand.is_all_of(&plan.stages[read]);
        }
        let mut outputs: Vec<Option<Output>> = Vec::new();
        for (stage, is_inlined) in plan.stages.iter().zip(is_inlined) {
            *step = stage.node.step();
            if elements(stage) >= MOST_ELEMENTS {
                bail!(UnsupportedOnDevice, "one kernel would need 2**31 elements or more at once");
            }
            let mut input = |operand: &Operand| {
                let Operand { place, dtype, layout } = operand;
                let term = match *place {
                    Place::Source(_) | Place::Buffer(_) => {
                        let buffer = place
                            .buffer(buffers)
                            .ok_or_else(|| error!(Internal, "a buffer was read after it was freed"))?;
                        match buffer.resident().filter(|_| layout.extent().len() == 1) {
                            Some(bytes) => {
                                let mut element = [0; 16];
                                element[..dtype.size()]
                                    .copy_from_slice(&bytes[layout.offset * dtype.size()..][..dtype.size()]);
                                Term { dtype: *dtype, size: layout.size(), kind: TermKind::Constant(element) }
                            }
                            None => addressable(self.resident(buffer, *dtype, layout)?)?.into(),
                        }
                    }
                    Place::Stage(read) => {
                        readers[read] -= 1;
                        match outputs[read].take().expect("a result is kept until its last reader") {
                            Output::Lazy(term) => term,
                            Output::Written(array) => {
                                outputs[read] = (readers[read] > 0).then(|| Output::Written(array.clone()));
                                addressable(Strided { array, dtype: *dtype, layout: layout.clone() })?.into()
                            }
                        }
                    }
                };
                Ok(Input { term, shape: layout.shape.clone() })
            };
            let inputs = stage.operands.iter().map(&mut input).collect::<Result<_>>()?;
            outputs.push(Some(match self.stage(stage, inputs)? {
                Output::Lazy(term) if !is_inlined || !self.is_light(&term) => {
                    Output::Written(self.write(&term)?)
                }
                output => output,
            }));
        }
        let Some(Some(Output::Written(result))) = outputs.pop() else {
            unreachable!("no stage reads the last")
        };
        Ok(result)
    }

    fn stage(&mut self, stage: &Stage, inputs: Vec<Input>) -> Result<Output> {
        let (dtype, size) = (stage.node.dtype(), stage.region.size());
        let lazy = |kind| Ok(Output::Lazy(Term { dtype, size, kind }));
        let written = match &stage.kernel {
            Kernel::Assemble(targets) if targets.len() == 1 => {
                return lazy(take::<1>(inputs)[0].term.kind.clone());
            }
            Kernel::Read
            | Kernel::CarriedScan { .. }
            | Kernel::WindowedGather { .. }
            | Kernel::Group { .. }
            | Kernel::Moving(_) => {
                bail!(Internal, "the GPU got a stage that is the host's")
            }
            &Kernel::Iota { start, step } => {
                let (start, step) = stage.progression(start, step);
                return lazy(TermKind::Iota { start, step });
            }
            &Kernel::Window(window) => {
                return lazy(TermKind::Window { window, len: stage.node.size(), at: stage.region.0[0] });
            }
            Kernel::Fused(program) => {
                return self
                    .fused(program, inputs.into_iter().map(|input| input.term).collect())
                    .map(Output::Lazy);
            }
            &Kernel::Band { lower, upper } => {
                let (rows, columns) = stage.rows_and_columns();
                let [x] = take(inputs);
                return lazy(band(x, rows, columns, lower, upper)?);
            }
            &Kernel::Gather { axis, len, first } => {
                let [table, indices] = take(inputs);
                let (table, indices) = (self.strided(table)?, self.strided(indices)?);
                return Ok(Output::Lazy(Gather { table, axis, indices, len, first }.into()));
            }
            &Kernel::Compress { axis, bits } => {
                let [x, words] = take(inputs);
                let (words, count) = (self.strided(words)?, stage.region.0[axis].len);
                if size == count && dtype.size() >= 4 {
                    self.compress(&x.term, &words, bits, count)?
                } else {
                    let (table, indices) = (self.strided(x)?, self.chosen(&words, bits, count)?);
                    return Ok(Output::Lazy(Gather { table, axis, indices, len: 0, first: 0 }.into()));
                }
            }
            Kernel::Assemble(targets) => {
                let array = self.alloc(stage.bytes())?;
                for (input, target) in inputs.iter().zip(targets) {
                    self.write_into(
                        &input.term,
                        &Strided { array: array.clone(), dtype, layout: target.clone() },
                    )?;
                }
                array
            }
            &Kernel::Reduce { reducer, axis, block, .. } => {
                self.reduce(reducer, &inputs[0].term, Lines::along(&inputs[0].shape, axis), block)?
            }
            &Kernel::Scan { reducer, axis } => {
                self.scan(reducer, &inputs[0].term, Lines::along(&inputs[0].shape, axis))?
            }
            &Kernel::Scatter { axis, add } => {
                let [x, indices, updates] = take(inputs);
                self.scatter(&x.term, Lines::along(&x.shape, axis), indices, updates, add)?
            }
            &Kernel::Search { right } => {
                let [sorted, values] = take(inputs);
                let sorted = self.strided(sorted)?;
                self.search(&sorted.into(), &values.term, right)?
            }
            Kernel::MatMul => {
                let [a, b] = take(inputs);
                let (a, b) = (self.strided(a)?, self.strided(b)?);
                self.matmul(&a, &b)?
            }
            // A whole sort is also any partition.
            Kernel::Routine { routine: Routine::Sort(sort), batch } => {
                self.sort(&inputs[0].term, inputs[0].shape[*batch], sort.indices)?
            }
            Kernel::Routine { routine: Routine::Fourier(_) | Routine::Factor(_), .. } => {
                bail!(Internal, "a routine that the GPU lacks was admitted")
            }
            Kernel::Pack => self.pack(&inputs[0].term)?,
            &Kernel::Omit { len } => self.omit(&inputs[0].term, len)?,
            Kernel::Nonzero { shape, axes, bits } => {
                let [words] = take(inputs);
                let words = self.strided(words)?;
                self.nonzero(&words, *bits, stage.region.0[0].len, shape, *axes)?
            }
        };
        Ok(Output::Written(written))
    }

    /// Whether a term leaves enough of a shader for any kernel that reads it.
    fn is_light(&self, term: &Term) -> bool {
        let limits = self.device.limits;
        // Within a kernel's own loop, it could use up the 65,535 rounds that lavapipe allows a thread.
        let overstays = limits.software && term.loops();
        term.code() <= MOST_CODE / 2 && term.bindings() <= limits.bindings / 4 && !overstays
    }

    /// A program as one term. One that is too much for a shader is run in parts, up to its last.
    fn fused(&mut self, program: &[Instruction], operands: Vec<Term>) -> Result<Term> {
        let map = |program: Vec<Instruction>, operands: Vec<Term>| {
            let Instruction { function, dtype, .. } = program[program.len() - 1];
            Term {
                dtype: function.result(dtype),
                size: operands[0].size,
                kind: TermKind::Map(program, operands),
            }
        };
        let whole = map(program.to_vec(), operands.clone());
        if whole.code() <= MOST_CODE && whole.bindings() <= self.device.limits.bindings * 3 / 4 {
            return Ok(whole);
        }
        let mut readers = vec![0; program.len()];
        for slot in program.iter().flat_map(|instruction| &instruction.args) {
            if let Slot::Result(earlier) = *slot {
                readers[earlier] += 1;
            }
        }
        let mut results: Vec<Option<Term>> = Vec::new();
        for (index, instruction) in program.iter().enumerate() {
            let args = instruction.args.iter().filter_map(|slot| match *slot {
                Slot::Operand(operand) => Some(operands[operand].clone()),
                Slot::Result(earlier) => {
                    readers[earlier] -= 1;
                    if readers[earlier] == 0 { results[earlier].take() } else { results[earlier].clone() }
                }
            });
            let alone = Instruction {
                args: (0..instruction.args.len()).map(Slot::Operand).collect(),
                ..*instruction
            };
            let term = map(vec![alone], args.collect());
            let stays = readers[index] == 0 || (readers[index] == 1 && self.is_light(&term));
            results.push(Some(if stays {
                term
            } else {
                self.write(&term)?.dense(term.dtype, &[term.size]).into()
            }));
        }
        Ok(results.pop().flatten().expect("a program has a last function"))
    }

    /// The input in memory, with its own shape.
    pub fn strided(&mut self, Input { term, shape }: Input) -> Result<Strided> {
        match term.kind {
            TermKind::Read(x) if x.layout.shape == shape => Ok(x),
            TermKind::Constant(_) => {
                let (dtype, strides) = (term.dtype, shape.iter().map(|_| 0).collect());
                Ok(Strided {
                    array: self.write(&Term { size: 1, ..term })?,
                    dtype,
                    layout: Layout { shape, strides, offset: 0 },
                })
            }
            _ => Ok(self.write(&term)?.dense(term.dtype, &shape)),
        }
    }
}

fn take<const N: usize>(inputs: Vec<Input>) -> [Input; N] {
    inputs.try_into().unwrap_or_else(|_| unreachable!("a kernel has its number of operands"))
}

/// `x`, unless its places pass 32 bits.
fn addressable(x: Strided) -> Result<Strided> {
    if x.local_layout().extent().end > u32::MAX as usize {
        bail!(UnsupportedOnDevice, "one kernel would read elements that lie 2**32 or more apart");
    }
    Ok(x)
}

fn band(x: Input, rows: Span, columns: Span, lower: i64, upper: i64) -> Result<TermKind> {
    let diagonal = |row: usize, column: usize| columns.at(column) as i64 - rows.at(row) as i64;
    let (least, greatest) = (diagonal(rows.len - 1, 0), diagonal(0, columns.len - 1));
    let (lower, upper) = (lower.max(least), upper.min(greatest));
    if lower > upper {
        return Ok(TermKind::Constant([0; 16]));
    } else if (lower, upper) == (least, greatest) {
        return Ok(x.term.kind);
    } else if greatest.abs_diff(least) > u32::MAX.into() {
        bail!(UnsupportedOnDevice, "one kernel would span 2**32 diagonals or more");
    }
    // Diagonals below the band wrap around to beyond its last.
    let strides =
        x.shape[2..].iter().map(|_| 0).chain([-(rows.step as isize), columns.step as isize]).collect();
    let diagonals = Layout { shape: x.shape, strides, offset: (diagonal(0, 0) - lower) as usize };
    Ok(TermKind::Band(Box::new(Band { x: x.term, diagonals, last: (upper - lower) as usize })))
}
