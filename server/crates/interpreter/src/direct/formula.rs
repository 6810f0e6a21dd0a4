//! Element-wise results that wait to be computed, so that all the ops of one expression run in one pass.

use arrayd_cpu::direct::{Direct, Element, Line, Operand};
use arrayd_graph::{Builder, Origin, Value};
use arrayd_ops::with_weak;
use arrayd_schedule::{Instruction, Slot};
use arrayd_tensor::{
    Buffer, BufferMut, DType, Layout, Result, Scalar, Shape, Tensor, byte_size, error, per_axis, per_axis_of,
};
use bytemuck::{bytes_of, bytes_of_mut};
use smallvec::SmallVec;

use super::masks::Flags;
use super::recipes::{Argument, Callee, MAX_ARGS, Recipe};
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
    /// If a mask chooses its elements, its sources have the mask's shape and not its own.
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
    fn is_too_large(&self, most_bytes: usize) -> bool {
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

    /// The same for an array in memory. Its source is made in its place, and only if it is new.
    #[inline(always)]
    fn add_elements(&mut self, dtype: DType, buffer: &Buffer, layout: &Layout) -> Slot {
        let is_known = |known: &Source| matches!(known, Source::Elements(a, b, c) if b.is(buffer) && *a == dtype && c == layout);
        Slot::Operand(self.sources.iter().position(is_known).unwrap_or_else(|| {
            self.sources
                .extend(std::iter::once_with(|| Source::Elements(dtype, buffer.clone(), layout.clone())));
            self.sources.len() - 1
        }))
    }

    /// The same for a constant.
    #[inline(always)]
    fn add_constant(&mut self, (dtype, element): (DType, Element)) -> Slot {
        let is_known =
            |known: &Source| matches!(*known, Source::Constant(a, b) if (a, b) == (dtype, element));
        Slot::Operand(self.sources.iter().position(is_known).unwrap_or_else(|| {
            self.sources.extend(std::iter::once_with(|| Source::Constant(dtype, element)));
            self.sources.len() - 1
        }))
    }

    /// Adds `program`, whose operands are at `slots`, and gives the place of its result.
    #[inline]
    fn add_program(&mut self, program: &[Instruction], slots: &[Slot]) -> Slot {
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
    fn apply(&mut self, recipe: &Recipe, slots: &mut SmallVec<[Slot; 4]>) {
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

/// What the arguments of an element-wise op come to together.
struct Joint {
    shape: Shape,
    /// That of the arguments which have one.
    dtype: Option<DType>,
    is_c_like: bool,
    is_order_known: bool,
}

impl Joint {
    /// Adds an array, unless it does not broadcast with the others.
    #[inline]
    fn add(&mut self, layout: &Layout, is_order_known: bool) -> Option<()> {
        if self.shape.is_empty() {
            self.shape = per_axis(&layout.shape);
        } else if self.shape != layout.shape {
            let extra = layout.shape.len().saturating_sub(self.shape.len());
            self.shape.insert_from_slice(0, &layout.shape[..extra]);
            for (len, &own) in
                self.shape.iter_mut().rev().zip(layout.shape.iter().rev()).filter(|(_, own)| **own != 1)
            {
                *len = (*len == 1 || *len == own).then_some(own)?;
            }
        }
        self.is_c_like &= order::is_c_like(layout);
        self.is_order_known &= is_order_known;
        Some(())
    }
}

impl Runtime<'_, '_> {
    /// The shape and the dtype of `args` together, if they are all numbers, or arrays that fit in memory and broadcast.
    #[inline]
    fn joint(&self, args: &[Val]) -> Option<Joint> {
        let mut joint = Joint { shape: Shape::new(), dtype: None, is_c_like: true, is_order_known: true };
        for arg in args {
            let dtype = match arg {
                Val::Array(x) if self.fits(&x.base) => {
                    joint.add(&x.layout(), x.base.is_order_known).map(|()| x.dtype())?
                }
                Val::Formula(formula) => {
                    joint.add(&formula.layout, formula.is_order_known).map(|()| formula.dtype)?
                }
                Val::Scalar(dtype, _) => *dtype,
                Val::None | Val::Bool(_) | Val::Int(_) | Val::Float(_) | Val::Complex(..) => continue,
                _ => return None,
            };
            joint.dtype = Some(
                joint.dtype.map_or(dtype, |known| if known == dtype { dtype } else { known.promote(dtype) }),
            );
        }
        Some(joint)
    }

    /// `callee` of `args`, as a scalar or a formula. If there is a result, it takes the arguments.
    pub fn elementwise(&mut self, callee: Callee, args: &mut [Val]) -> Result<Option<Val>> {
        let Some(joint) = self.joint(args).filter(|_| args.len() <= MAX_ARGS) else { return Ok(None) };
        let (mut kinds, mut constants) = ([Argument::Absent; MAX_ARGS], [None; MAX_ARGS]);
        for (place, arg) in args.iter().enumerate() {
            kinds[place] = match (arg, arg.number()) {
                (_, Some(number)) if callee.converts(place, args.len()) => {
                    let numbers = args.iter().filter_map(Val::number);
                    let dtype = numbers.fold(joint.dtype.unwrap_or(DType::Bool), with_weak);
                    let Some(element) = element_of(number, dtype) else { return Ok(None) };
                    constants[place] = Some((dtype, element));
                    Argument::Typed(dtype)
                }
                (_, Some(Scalar::Bool(value))) => Argument::Bool(value),
                (_, Some(Scalar::Int(value))) if let Ok(value) = i64::try_from(value) => Argument::Int(value),
                (_, Some(Scalar::Float(value))) => Argument::Float(value.to_bits()),
                (Val::Array(x), _) => Argument::Typed(x.dtype()),
                (Val::Formula(formula), _) => Argument::Typed(formula.dtype),
                (Val::Scalar(dtype, _), _) => Argument::Typed(*dtype),
                (Val::None, _) => Argument::None,
                _ => return Ok(None),
            };
        }
        let Some(recipe) = self.recipe(callee, kinds) else { return Ok(None) };
        let gives_array = matches!(callee, Callee::Op(function) if function.gives_arrays);
        let fits = byte_size(recipe.dtype, &joint.shape).is_ok_and(|bytes| bytes <= self.most_bytes);
        if !fits || (gives_array && joint.shape.is_empty()) {
            return Ok(None);
        }

        let size: usize = joint.shape.iter().product();
        for arg in &mut *args {
            match arg {
                Val::Array(x) => self.hold(&x.base)?,
                // What is broadcast would be computed again for each repeat.
                Val::Formula(formula)
                    if formula.layout.size() < size || formula.is_too_large(self.most_bytes) =>
                {
                    self.finish(arg)?
                }
                _ => {}
            }
        }
        if joint.shape.is_empty() {
            let given = args.iter().zip(constants).filter_map(|(arg, constant)| match Source::of(arg) {
                Some(Source::Constant(dtype, element)) => Some((dtype, element)),
                _ => constant,
            });
            let operands: SmallVec<[_; 4]> = given.chain(recipe.constants.iter().copied()).collect();
            let element = if recipe.program.is_empty() {
                operands[0].1
            } else {
                self.direct()?.element(&recipe.program, &operands)?
            };
            return Ok(Some(Val::Scalar(recipe.dtype, element)));
        }

        let is_chosen = |arg: &Val| matches!(arg, Val::Formula(formula) if formula.chosen_by.is_some());
        let chosen_by = if args.iter().any(is_chosen) { self.common_flags(args)? } else { None };
        let layout =
            if joint.is_c_like { Layout::dense(&joint.shape) } else { kept_layout(args, &joint.shape) };
        // The longest formula among the arguments grows into the result.
        let length =
            |arg: &Val| if let Val::Formula(formula) = arg { Some(formula.program.len()) } else { None };
        let longest = (0..args.len())
            .filter(|&place| length(&args[place]).is_some())
            .max_by_key(|&place| length(&args[place]));
        let mut formula = match longest.map(|place| std::mem::take(&mut args[place])) {
            Some(Val::Formula(formula)) => formula,
            _ => Box::new(Formula {
                program: Vec::with_capacity(8),
                sources: Vec::with_capacity(6),
                dtype: recipe.dtype,
                layout: Layout::dense(&[]),
                is_order_known: true,
                chosen_by: None,
            }),
        };
        let (own, mut slots) = (formula.result(), SmallVec::new());
        for (place, arg) in args.iter_mut().enumerate() {
            match arg {
                _ if longest == Some(place) => slots.push(own),
                _ if let Some(constant) = constants[place] => slots.push(formula.add_constant(constant)),
                Val::Scalar(dtype, element) => slots.push(formula.add_constant((*dtype, *element))),
                Val::Array(x) if let (None, 1.., Some(buffer)) = (x.part, x.rank(), x.base.buffer()) => {
                    slots.push(formula.add_elements(x.dtype(), &buffer, &x.layout()));
                }
                Val::Formula(other) => {
                    let mut sources = SmallVec::<[Slot; 8]>::new();
                    other.sources.iter().for_each(|source| sources.push(formula.add_source(source)));
                    slots.push(formula.add_program(&other.program, &sources));
                }
                _ => slots.extend(Source::of(arg).map(|source| formula.add_source(&source))),
            }
            *arg = Val::Unset;
        }
        formula.apply(&recipe, &mut slots);
        (formula.layout, formula.is_order_known, formula.chosen_by) =
            (layout, joint.is_order_known, chosen_by);
        Ok(Some(Val::Formula(formula)))
    }

    /// `value` as new elements of `dtype`.
    pub fn cast(&mut self, value: &mut Val, dtype: DType) -> Result<Option<Val>> {
        match value.number() {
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

/// The layout of a result of this `shape` whose axes lie in the order of those of `args`.
#[cold]
fn kept_layout(args: &[Val], shape: &[usize]) -> Layout {
    let layout = |arg: &Val| match arg {
        Val::Array(x) => Some(x.layout().clone()),
        Val::Formula(formula) => Some(formula.layout.clone()),
        _ => None,
    };
    let layouts: Vec<Layout> = args.iter().filter_map(layout).collect();
    order::dense_in(shape, &order::kept(layouts.iter(), shape.len()))
}
