//! Element-wise results that wait to be computed, so that all the ops of one expression run in one pass.

use arrayd_cpu::direct::{Direct, Element, Line, Operand};
use arrayd_graph::{Builder, Origin, Value};
use arrayd_schedule::{Instruction, Slot};
use arrayd_tensor::{Buffer, BufferMut, DType, Layout, Result, Scalar, Tensor, error, per_axis, per_axis_of};
use bytemuck::{bytes_of, bytes_of_mut};
use smallvec::SmallVec;

use super::masks::Flags;
use super::recipes::{Callee, Recipe};
use crate::array::{Access, Array, Base, order};
use crate::runtime::Runtime;
use crate::value::Val;

/// A formula with more instructions than this is computed before it is used, so that its registers stay in the cache.
const MOST_INSTRUCTIONS: usize = 64;

/// Scalar functions of arrays as they were, whatever has been written to those since.
#[derive(Clone)]
pub(crate) struct Formula {
    /// The last gives the result. Without any, that is the only source.
    pub(super) program: Vec<Instruction>,
    pub(super) sources: Vec<Source>,
    pub dtype: DType,
    /// How its result will be laid out.
    pub layout: Layout,
    pub is_order_known: bool,
    /// The mask `m` of a formula such as `x[m] + 1`. Its sources are then whole arrays like `x`, which have yet to be gathered.
    pub(super) chosen_by: Option<Box<Flags>>,
}

/// An operand of a formula, which broadcasts to its shape.
#[derive(Clone)]
pub(super) enum Source {
    Constant(DType, Element),
    Elements(DType, Buffer, Layout),
    /// The elements that the formula is written over.
    Target(DType),
}

/// `layout` in `shape`, to which it broadcasts once any extra axes of length 1 are dropped.
#[inline]
pub(super) fn broadcast(layout: &Layout, shape: &[usize]) -> Layout {
    let mut strides = per_axis_of(0, shape.len());
    for (stride, (len, own)) in strides.iter_mut().rev().zip(layout.axes().rev()) {
        *stride = if len == 1 { 0 } else { own };
    }
    Layout { shape: per_axis(shape), strides, offset: layout.offset }
}

/// The bytes of `number` as `dtype`, if it fits.
#[inline]
pub(super) fn element_of(number: Scalar, dtype: DType) -> Option<Element> {
    if let (Scalar::Float(value), DType::Float64) = (number, dtype) {
        return Some(value.to_bits().into());
    }
    let mut element = 0;
    number.write(dtype, bytes_of_mut(&mut element)).ok().map(|()| element)
}

impl Source {
    /// That of a scalar, or of an array in memory.
    #[inline(always)]
    pub fn of(value: &Val) -> Option<Self> {
        match value {
            Val::Scalar(dtype, element) => Some(Self::Constant(*dtype, *element)),
            Val::Array(x) if x.rank() == 0 => Some(Self::Constant(x.dtype(), x.element(x.layout().offset)?)),
            Val::Array(x) => Some(Self::Elements(
                x.dtype(),
                x.base.buffer()?.clone(),
                x.in_own_elements(x.layout().clone()),
            )),
            _ => None,
        }
    }
}

impl Formula {
    /// The elements of `source` as they are.
    pub(super) fn of(source: Source) -> Self {
        let (dtype, layout) = match &source {
            Source::Elements(dtype, _, layout) => (*dtype, Layout::dense(&layout.shape)),
            Source::Constant(dtype, _) | Source::Target(dtype) => (*dtype, Layout::dense(&[])),
        };
        Self {
            program: Vec::new(),
            sources: vec![source],
            dtype,
            layout,
            is_order_known: true,
            chosen_by: None,
        }
    }

    /// Whether it is too long to grow further, or alone keeps alive arrays of more than `most_bytes`.
    #[inline]
    pub(super) fn is_too_large(&self, most_bytes: usize) -> bool {
        let own_bytes = |source: &Source| match source {
            Source::Elements(_, buffer, _) if !buffer.is_shared() => buffer.len(),
            _ => 0,
        };
        self.program.len() > MOST_INSTRUCTIONS
            || (self.sources.len() > 2 && self.sources.iter().map(own_bytes).sum::<usize>() > most_bytes)
    }

    pub(super) fn result(&self) -> Slot {
        self.program.len().checked_sub(1).map_or(Slot::Operand(0), Slot::Result)
    }

    /// The place of `source` among its operands.
    pub(super) fn add_source(&mut self, source: &Source) -> Slot {
        match source {
            Source::Constant(dtype, element) => self.add_constant((*dtype, *element)),
            Source::Elements(dtype, buffer, layout) => self.add_elements(*dtype, buffer, layout),
            Source::Target(_) => unreachable!("a formula was used after it was written"),
        }
    }

    /// The same for an array in memory. Its buffer and its layout are cloned only if no operand has them yet.
    #[inline(always)]
    pub(super) fn add_elements(&mut self, dtype: DType, buffer: &Buffer, layout: &Layout) -> Slot {
        let is_known = |known: &Source| matches!(known, Source::Elements(a, b, c) if b.is(buffer) && *a == dtype && c == layout);
        Slot::Operand(self.sources.iter().position(is_known).unwrap_or_else(|| {
            self.sources
                .extend(std::iter::once_with(|| Source::Elements(dtype, buffer.clone(), layout.clone())));
            self.sources.len() - 1
        }))
    }

    /// The same for a constant.
    #[inline(always)]
    pub(super) fn add_constant(&mut self, (dtype, element): (DType, Element)) -> Slot {
        let is_known =
            |known: &Source| matches!(*known, Source::Constant(a, b) if (a, b) == (dtype, element));
        Slot::Operand(self.sources.iter().position(is_known).unwrap_or_else(|| {
            self.sources.extend(std::iter::once_with(|| Source::Constant(dtype, element)));
            self.sources.len() - 1
        }))
    }

    /// Adds `program`, whose operands are at `slots`, and gives the place of its result.
    #[inline]
    pub(super) fn add_program(&mut self, program: &[Instruction], slots: &[Slot]) -> Slot {
        let first = self.program.len();
        for Instruction { function, dtype, args } in program {
            let mut moved = [Slot::Operand(0); 3];
            for (moved, &slot) in moved.iter_mut().zip(args) {
                *moved = match slot {
                    Slot::Operand(index) => slots[index],
                    Slot::Result(index) => Slot::Result(first + index),
                };
            }
            let args = SmallVec::from_buf_and_len(moved, args.len());
            self.program.push(Instruction { function: *function, dtype: *dtype, args });
        }
        if program.is_empty() { slots[0] } else { self.result() }
    }

    /// Applies `recipe` to the values at `slots`.
    #[inline]
    pub(super) fn apply(&mut self, recipe: &Recipe, slots: &mut SmallVec<[Slot; 4]>) {
        for &constant in &recipe.constants {
            slots.push(self.add_constant(constant));
        }
        self.add_program(&recipe.program, slots);
        self.dtype = recipe.dtype;
    }

    /// Writes it to the elements of `bytes` that `target` shows, whose shape it has or broadcasts to.
    #[inline]
    pub(super) fn write(&self, direct: &Direct<'_>, bytes: &mut [u8], target: &Layout) -> Result<()> {
        assert!(self.chosen_by.is_none());
        let (len, mut lines) = (target.size(), SmallVec::new());
        if Direct::is_short(&self.program, self.sources.len(), len)
            && let Some(to) = self.lines(target, &mut lines)
        {
            return direct.map_line(&self.program, &lines, bytes, to, len);
        }
        direct.map(&self.program, &mut self.operands(target), bytes, target.clone())
    }

    /// `target` as one line that runs forwards, if it is one and its sources are too. Those are added to `lines`.
    #[inline]
    fn lines<'f>(&'f self, target: &Layout, lines: &mut SmallVec<[Line<'f>; 12]>) -> Option<Line<'f>> {
        let stride = |x: &Layout| match (&x.shape[..], &x.strides[..]) {
            ([1], _) => Some(0),
            (_, &[stride]) if target.shape.len() == 1 => Some(stride),
            (shape, _) => (*shape == target.shape[..] && x.is_dense()).then_some(1),
        };
        let own = if target.size() == 1 { 1 } else { stride(target).filter(|&stride| stride > 0)? };
        let to = Line { bytes: None, dtype: self.dtype, start: target.offset, stride: own };
        for source in &self.sources {
            lines.push(match *source {
                Source::Constant(dtype, ref element) => {
                    Line { bytes: Some(bytes_of(element)), dtype, start: 0, stride: 0 }
                }
                Source::Elements(dtype, ref buffer, ref layout) => {
                    Line { bytes: Some(buffer), dtype, start: layout.offset, stride: stride(layout)? }
                }
                Source::Target(dtype) => Line { dtype, ..to },
            });
        }
        Some(to)
    }

    /// Its sources in the shape of `target`.
    fn operands(&self, target: &Layout) -> SmallVec<[Operand<'_>; 4]> {
        let repeated = || Layout {
            shape: per_axis(&target.shape),
            strides: per_axis_of(0, target.shape.len()),
            offset: 0,
        };
        let operands = self.sources.iter().map(|source| match source {
            Source::Constant(dtype, element) => {
                Operand { bytes: Some(bytes_of(element)), dtype: *dtype, layout: repeated() }
            }
            Source::Elements(dtype, buffer, layout) => {
                Operand { bytes: Some(buffer), dtype: *dtype, layout: broadcast(layout, &target.shape) }
            }
            Source::Target(dtype) => Operand { bytes: None, dtype: *dtype, layout: target.clone() },
        });
        operands.collect()
    }

    /// The same computation as nodes of the graph. No mask chooses it.
    fn node(&self, g: &mut Builder<'_>) -> Result<Value> {
        assert!(self.chosen_by.is_none());
        let shape = &self.layout.shape;
        let mut source = |source: &Source| {
            let tensor = match source {
                Source::Constant(dtype, element) => {
                    Tensor::dense(*dtype, &[], g.memory().copy(&bytes_of(element)[..dtype.size()])?.freeze())?
                }
                Source::Elements(dtype, buffer, layout) => {
                    Tensor::strided(*dtype, layout.clone(), buffer.clone())?
                }
                Source::Target(_) => return Err(error!(Internal, "a formula was used after it was written")),
            };
            let node = g.source(tensor, Origin::Computed);
            g.broadcast(&node, shape)
        };
        let sources = self.sources.iter().map(&mut source).collect::<Result<Vec<_>>>()?;
        let mut results = Vec::<Value>::new();
        for Instruction { function, args, .. } in &self.program {
            let args = args.iter().map(|&slot| match slot {
                Slot::Operand(index) => &sources[index],
                Slot::Result(index) => &results[index],
            });
            let result = g.map(*function, &args.collect::<SmallVec<[_; 3]>>())?;
            results.push(result);
        }
        Ok(results.pop().unwrap_or_else(|| sources[0].clone()))
    }
}

impl Runtime<'_, '_> {
    /// `value` as new elements of `dtype`.
    pub fn cast(&mut self, value: &mut Val, dtype: DType) -> Result<Option<Val>> {
        match value.number() {
            Some(_) if dtype.is_time() => Ok(None),
            Some(number) => Ok(element_of(number, dtype).map(|element| Val::Scalar(dtype, element))),
            None => self.elementwise(Callee::Cast(dtype), std::slice::from_mut(value)),
        }
    }

    /// A copy of an array in C order. That of a whole one shares its buffer until either is written.
    pub fn copy_directly(&mut self, value: &mut Val) -> Result<Option<Val>> {
        let Val::Array(x) = value else { return Ok(matches!(value, Val::Scalar(..)).then(|| value.clone())) };
        if x.rank() == 0 || !self.fits(&x.base) {
            return Ok(None);
        }
        self.hold(&x.base)?;
        let (x, shape) = (x.clone(), x.layout().shape.clone());
        let Some(buffer) = x.base.buffer().filter(|_| x.is_whole()).map(|buffer| buffer.clone()) else {
            return Ok(Source::of(value)
                .filter(|_| x.bytes() <= self.most_bytes)
                .map(|source| Val::Formula(Formula::of(source).into())));
        };
        self.array_of(x.dtype(), Layout::dense(&shape), buffer, true).map(Some)
    }

    /// Computes `value` if it is a formula.
    #[inline(always)]
    pub fn finish(&mut self, value: &mut Val) -> Result<()> {
        if let Val::Formula(formula) = value {
            *value = self.compute(formula)?;
        }
        Ok(())
    }

    /// `formula` as a node of the graph.
    pub fn formula_node(&mut self, formula: &Formula) -> Result<Value> {
        self.gathered(formula)?.node(self.g)
    }

    fn gathered(&mut self, formula: &Formula) -> Result<Formula> {
        let mut copy = formula.clone();
        self.gather_sources(&mut copy).map(|()| copy)
    }

    /// The new array that `formula` gives.
    pub fn compute(&mut self, formula: &Formula) -> Result<Val> {
        let buffer = self.elements(formula, &formula.layout)?.freeze();
        self.array_of(formula.dtype, formula.layout.clone(), buffer, formula.is_order_known)
    }

    /// The elements of `formula` in a new buffer with this `layout`, which has no gaps.
    pub(super) fn elements(&mut self, formula: &Formula, layout: &Layout) -> Result<BufferMut> {
        if let Some(flags) = &formula.chosen_by {
            if formula.program.is_empty()
                && *layout == formula.layout
                && let Some(chosen) = self.gather_chosen(flags, &formula.sources[0])?
            {
                return Ok(chosen);
            }
            return self.gathered(formula).and_then(|gathered| self.elements(&gathered, layout));
        }
        self.work(layout.size())?;
        let mut buffer = self.memory.alloc(layout.size() * formula.dtype.size())?;
        formula.write(self.direct()?, &mut buffer, layout)?;
        Ok(buffer)
    }

    /// A new array of all of `buffer`.
    pub(super) fn array_of(
        &self,
        dtype: DType,
        layout: Layout,
        buffer: Buffer,
        is_order_known: bool,
    ) -> Result<Val> {
        let shape = if layout.is_dense() {
            per_axis(&layout.shape)
        } else {
            order::of(&layout).iter().map(|&axis| layout.shape[axis]).collect()
        };
        let base =
            Base::of_buffer(&self.heap, dtype, shape, buffer, is_order_known || layout.shape.len() < 2)?;
        Array::new(&self.heap, base, layout, Access::Writable).map(Val::Array)
    }
}
