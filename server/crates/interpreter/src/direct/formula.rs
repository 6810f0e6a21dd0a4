//! Element-wise results that wait to be computed, so that all the ops of one expression run in one pass.

use arrayd_cpu::direct::{Element, Operand};
use arrayd_graph::{Builder, Origin, Value};
use arrayd_ops::with_weak;
use arrayd_schedule::{Instruction, Slot};
use arrayd_tensor::{
    Buffer, BufferMut, DType, Layout, Result, Scalar, Shape, Strides, Tensor, byte_size, error,
};
use bytemuck::{bytes_of, bytes_of_mut};
use smallvec::SmallVec;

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
    pub(super) program: SmallVec<[Instruction; 2]>,
    pub(super) sources: SmallVec<[Source; 3]>,
    pub dtype: DType,
    /// How its result will be laid out.
    pub layout: Layout,
    pub is_order_known: bool,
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
    let mut strides = Strides::from_elem(0, shape.len());
    for (stride, (len, own)) in strides.iter_mut().rev().zip(layout.axes().rev()) {
        *stride = if len == 1 { 0 } else { own };
    }
    Layout { shape: Shape::from_slice(shape), strides, offset: layout.offset }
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
    #[inline]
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

    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Constant(a, x), Self::Constant(b, y)) => a == b && x == y,
            (Self::Elements(a, buffer, x), Self::Elements(b, other, y)) => {
                buffer.is(other) && a == b && x == y
            }
            _ => false,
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
            program: SmallVec::new(),
            sources: smallvec::smallvec![source],
            dtype,
            layout,
            is_order_known: true,
        }
    }

    fn result(&self) -> Slot {
        self.program.len().checked_sub(1).map_or(Slot::Operand(0), Slot::Result)
    }

    #[inline]
    fn add_source(&mut self, source: Source) -> Slot {
        Slot::Operand(self.sources.iter().position(|known| known.is(&source)).unwrap_or_else(|| {
            self.sources.push(source);
            self.sources.len() - 1
        }))
    }

    /// Adds `program`, whose operands are at `slots`, and gives the place of its result.
    #[inline]
    fn add_program(&mut self, program: &[Instruction], slots: &[Slot]) -> Slot {
        let first = self.program.len();
        for Instruction { function, dtype, args } in program {
            let moved = args.iter().map(|&slot| match slot {
                Slot::Operand(index) => slots[index],
                Slot::Result(index) => Slot::Result(first + index),
            });
            self.program.push(Instruction { function: *function, dtype: *dtype, args: moved.collect() });
        }
        if program.is_empty() { slots[0] } else { self.result() }
    }

    /// Applies `recipe` to the values at `slots`.
    #[inline]
    fn apply(&mut self, recipe: &Recipe, mut slots: SmallVec<[Slot; 4]>) {
        slots.extend(
            recipe
                .constants
                .iter()
                .map(|&(dtype, element)| self.add_source(Source::Constant(dtype, element))),
        );
        self.add_program(&recipe.program, &slots);
        self.dtype = recipe.dtype;
    }

    /// Its sources in `shape`, which is its own or one that it broadcasts to. `target` is the layout that it is written to.
    #[inline]
    pub(super) fn operands(&self, target: &Layout) -> SmallVec<[Operand<'_>; 4]> {
        let repeated = || Layout {
            shape: target.shape.clone(),
            strides: Strides::from_elem(0, target.shape.len()),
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

    /// The same computation as nodes of the graph.
    pub fn node(&self, g: &mut Builder<'_>) -> Result<Value> {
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
            self.shape.extend_from_slice(&layout.shape);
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
                    if formula.layout.size() < size || formula.program.len() > MOST_INSTRUCTIONS =>
                {
                    self.finish(arg)?
                }
                _ => {}
            }
        }
        let source = |place: usize, arg: &Val| {
            constants[place]
                .map(|(dtype, element)| Source::Constant(dtype, element))
                .or_else(|| Source::of(arg))
        };
        if joint.shape.is_empty() {
            let sources = args.iter().enumerate().filter_map(|(place, arg)| source(place, arg));
            let given = sources.filter_map(|source| {
                if let Source::Constant(dtype, element) = source { Some((dtype, element)) } else { None }
            });
            let operands: SmallVec<[_; 4]> = given.chain(recipe.constants.iter().copied()).collect();
            let element = if recipe.program.is_empty() {
                operands[0].1
            } else {
                self.direct()?.element(&recipe.program, &operands)?
            };
            return Ok(Some(Val::Scalar(recipe.dtype, element)));
        }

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
                program: SmallVec::new(),
                sources: SmallVec::new(),
                dtype: recipe.dtype,
                layout: Layout::dense(&[]),
                is_order_known: true,
            }),
        };
        let (own, mut slots) = (formula.result(), SmallVec::new());
        for (place, arg) in args.iter_mut().enumerate() {
            match std::mem::take(arg) {
                _ if longest == Some(place) => slots.push(own),
                Val::Formula(mut other) => {
                    let sources: SmallVec<[Slot; 8]> =
                        other.sources.drain(..).map(|source| formula.add_source(source)).collect();
                    slots.push(formula.add_program(&other.program, &sources));
                }
                arg => slots.extend(source(place, &arg).map(|source| formula.add_source(source))),
            }
        }
        formula.apply(&recipe, slots);
        (formula.layout, formula.is_order_known) = (layout, joint.is_order_known);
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

    /// The new array that `formula` gives.
    pub fn compute(&mut self, formula: &Formula) -> Result<Val> {
        let buffer = self.elements(formula, &formula.layout)?.freeze();
        self.array_of(formula.dtype, formula.layout.clone(), buffer, formula.is_order_known)
    }

    /// The elements of `formula` in a new buffer with this `layout`, which has no gaps.
    pub(super) fn elements(&mut self, formula: &Formula, layout: &Layout) -> Result<BufferMut> {
        self.work(layout.size())?;
        let mut buffer = self.memory.alloc(layout.size() * formula.dtype.size())?;
        self.direct()?.map(&formula.program, &mut formula.operands(layout), &mut buffer, layout.clone())?;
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
            layout.shape.clone()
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
