//! Formulas of the elements that a mask chooses, which wait to be gathered.
//!
//! If one is assigned through the same mask, as in `z[m] = z[m] ** 2 + c[m]`, nothing is gathered or scattered. The update
//! is computed for every element, and a select keeps the old value wherever the mask is clear.

use std::rc::{Rc, Weak};

use arrayd_cpu::direct::Bits;
use arrayd_graph::Function;
use arrayd_schedule::Instruction;
use arrayd_schedule::cost::of_function;
use arrayd_tensor::{Buffer, BufferMut, DType, Layout, Result, bail};

use super::formula::{Formula, Source};
use crate::array::{Array, Base};
use crate::runtime::Runtime;
use crate::value::Val;

/// Gathering or scattering an element takes about as long as a cheap function does for this many bytes.
const MOVE_BYTES: usize = 64;

/// What is known of one mask, until it is written. An update uses it several times.
pub(crate) struct Mask {
    base: Weak<Base>,
    writes: u64,
    layout: Layout,
    bits: Bits,
}

/// A mask with the buffer of its flags as they were.
#[derive(Clone)]
pub(super) struct Flags {
    mask: Rc<Mask>,
    buffer: Buffer,
}

impl Flags {
    pub fn bits(&self) -> &Bits {
        &self.mask.bits
    }

    /// Whether they choose the same elements, as the two masks of `x[x > 0] = 1 / x[x > 0]` do.
    pub fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.mask, &other.mask)
            || (self.mask.layout.shape == other.mask.layout.shape && self.bits() == other.bits())
    }

    /// Whether computing `formula` for all elements is quicker than moving the chosen ones to it and back.
    fn favour_select(&self, formula: &Formula) -> bool {
        // These are far slower for huge values, such as the fill values that a mask often hides.
        use Function::{Cos, FloorDivide, Remainder, Sin, Tan};
        if formula
            .program
            .iter()
            .any(|step| matches!(step.function, Sin | Cos | Tan | FloorDivide | Remainder))
        {
            return false;
        }
        let costs = formula.program.iter().map(|step| of_function(step.function, step.dtype));
        let each = (2 + costs.sum::<usize>()) * formula.dtype.size();
        let moves =
            1 + formula.sources.iter().filter(|source| matches!(source, Source::Elements(..))).count();
        self.mask.layout.size().saturating_mul(each)
            <= self.bits().count.saturating_mul(each + moves * MOVE_BYTES)
    }
}

impl Runtime<'_, '_> {
    /// The flags of `mask`, which is in memory.
    pub(super) fn flags(&mut self, mask: &Rc<Array>) -> Result<Option<Flags>> {
        let Some(Source::Elements(_, buffer, layout)) = Source::of(&Val::Array(mask.clone())) else {
            return Ok(None);
        };
        let (base, writes) = (Rc::downgrade(&mask.base), mask.base.writes.get());
        let is_same =
            |last: &Rc<Mask>| last.base.ptr_eq(&base) && last.writes == writes && last.layout == layout;
        let mask = match self.last_mask.take().filter(is_same) {
            Some(last) => last,
            None => {
                self.work(layout.size())?;
                let bits = if layout.is_dense() {
                    self.direct()?.pack(&buffer[layout.offset..][..layout.size()])?
                } else {
                    let copy = Formula::of(Source::Elements(DType::Bool, buffer.clone(), layout.clone()));
                    self.elements(&copy, &copy.layout).and_then(|flags| self.direct()?.pack(&flags))?
                };
                Rc::new(Mask { base, writes, layout, bits })
            }
        };
        self.last_mask = Some(mask.clone());
        Ok(Some(Flags { mask, buffer }))
    }

    /// The flags of `keys`, if that is one mask with the shape of `x`, and both are dense and in memory.
    fn flags_of_all(&mut self, x: &Array, keys: &[Val]) -> Result<Option<Flags>> {
        let [Val::Array(mask)] = keys else { return Ok(None) };
        let is_plain = mask.dtype() == DType::Bool
            && mask.layout().shape == x.layout().shape
            && (1..=self.most_bytes / x.dtype().size().max(size_of::<i64>())).contains(&x.layout().size())
            && [x, mask]
                .iter()
                .all(|x| x.part.is_none() && x.layout().is_dense() && x.base.buffer().is_some());
        if is_plain && self.is_direct() { self.flags(mask) } else { Ok(None) }
    }

    /// `owner[keys]` as a formula, if that chooses single elements by a mask.
    pub fn read_masked(&mut self, owner: &Val, keys: &[Val]) -> Result<Option<Val>> {
        let Val::Array(x) = owner else { return Ok(None) };
        let (Some(flags), Some(source)) = (self.flags_of_all(x, keys)?, Source::of(owner)) else {
            return Ok(None);
        };
        let layout = Layout::dense(&[flags.bits().count]);
        Ok(Some(Val::Formula(
            Formula { layout, chosen_by: Some(flags.into()), ..Formula::of(source) }.into(),
        )))
    }

    /// Does `x[keys] = value` by a select if that pays, and says whether it did.
    pub(super) fn write_masked(&mut self, x: &Rc<Array>, keys: &[Val], value: &mut Val) -> Result<bool> {
        let Some(flags) = self.flags_of_all(x, keys)? else { return Ok(false) };
        let is_chosen = |formula: &Formula| formula.chosen_by.as_ref().is_some_and(|own| own.is(&flags));
        let converted = match value {
            Val::Formula(formula) if !is_chosen(formula) || !flags.favour_select(formula) => None,
            Val::Formula(_) | Val::Scalar(..) => self.cast(value, x.dtype())?,
            _ if value.number().is_some() => self.cast(value, x.dtype())?,
            _ => None,
        };
        let mut formula = match converted {
            Some(Val::Formula(formula)) if is_chosen(&formula) => formula,
            Some(Val::Scalar(dtype, element))
                if let constant = Formula::of(Source::Constant(dtype, element))
                    && flags.favour_select(&constant) =>
            {
                constant.into()
            }
            other => {
                *value = other.unwrap_or_else(|| std::mem::take(value));
                return Ok(false);
            }
        };
        let (layout, new) = (x.layout().clone(), formula.result());
        let flag =
            formula.add_source(&Source::Elements(DType::Bool, flags.buffer, flags.mask.layout.clone()));
        let Some(old) = Source::of(&Val::Array(x.clone())).map(|old| formula.add_source(&old)) else {
            bail!(Internal, "an array in memory has no buffer");
        };
        let args = [flag, new, old].into();
        formula.program.push(Instruction { function: Function::Select, dtype: x.dtype(), args });
        (formula.layout, formula.chosen_by) = (Layout::dense(&layout.shape), None);
        self.assign(x, layout, &mut Val::Formula(formula))
    }

    /// The elements of `source` that the `flags` choose. It is dense, and has their shape.
    pub(super) fn gather_chosen(&mut self, flags: &Flags, source: &Source) -> Result<Option<BufferMut>> {
        let Source::Elements(dtype, buffer, layout) = source else { return Ok(None) };
        self.work(layout.size())?;
        self.direct()?.compress(flags.bits(), dtype.size(), &buffer[layout.offset * dtype.size()..]).map(Some)
    }

    /// Makes an ordinary formula of one that a mask chooses, by gathering its sources.
    #[inline]
    pub fn gather_sources(&mut self, formula: &mut Formula) -> Result<()> {
        let Some(flags) = formula.chosen_by.take() else { return Ok(()) };
        for source in &mut formula.sources {
            if let (Some(chosen), Source::Elements(_, buffer, layout)) =
                (self.gather_chosen(&flags, source)?, source)
            {
                (*buffer, *layout) = (chosen.freeze(), formula.layout.clone());
            }
        }
        Ok(())
    }

    /// The flags that choose every array among `args`. If they differ, the arrays are gathered and there are none.
    #[cold]
    pub(super) fn common_flags(&mut self, args: &mut [Val]) -> Result<Option<Box<Flags>>> {
        let mut each = args.iter().filter_map(|arg| match arg {
            Val::Formula(formula) => Some(formula.chosen_by.as_ref()),
            Val::Array(x) if x.rank() > 0 => Some(None),
            _ => None,
        });
        if let Some(Some(first)) = each.next()
            && each.all(|other| other.is_some_and(|other| other.is(first)))
        {
            return Ok(Some(first.clone()));
        }
        for arg in args {
            if let Val::Formula(formula) = arg {
                self.gather_sources(formula)?;
            }
        }
        Ok(None)
    }
}
