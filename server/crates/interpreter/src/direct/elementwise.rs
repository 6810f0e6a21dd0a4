//! Applies an element-wise op to numbers, arrays and formulas, which gives a scalar or a longer formula.

use arrayd_ops::with_weak;
use arrayd_schedule::Slot;
use arrayd_tensor::{DType, Layout, Result, Scalar, Shape, byte_size, per_axis};
use smallvec::SmallVec;

use super::formula::{Formula, Source, element_of};
use super::recipes::{Argument, Callee, MAX_ARGS};
use crate::array::order;
use crate::runtime::Runtime;
use crate::value::Val;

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
        // A number beside a time may be a count, a factor or a mistake.
        let has_times = joint.dtype.is_some_and(DType::is_time);
        for (place, arg) in args.iter().enumerate() {
            kinds[place] = match (arg, arg.number()) {
                (_, Some(number)) if callee.converts(place, args.len()) && !has_times => {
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
