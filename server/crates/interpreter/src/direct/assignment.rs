//! Writes to arrays in place.

use std::rc::Rc;

use arrayd_ops::Operator;
use arrayd_tensor::{DType, Layout, Result};

use super::formula::{Formula, Source, broadcast};
use super::recipes::Callee;
use crate::array::{Array, Base};
use crate::namespaces::op;
use crate::runtime::Runtime;
use crate::value::{Call, Val};

/// With shorter rows than this, the elements between them are not worth copying one gap at a time.
const LEAST_ROW: usize = 16;

/// Whether a value of `shape` can be assigned to `target`. Extra axes of length 1 do not count.
fn broadcasts_to(shape: &[usize], target: &[usize]) -> bool {
    let lens = target.iter().rev().chain(std::iter::repeat(&1));
    shape.iter().rev().zip(lens).all(|(&own, &len)| own == len || own == 1)
}

/// Whether `target` is at least half of `size` elements, in long rows that follow one another in C order.
fn is_most_in_order(target: &Layout, size: usize) -> bool {
    let is_in_rows = || {
        let rows = target.coalesced();
        let follow = rows
            .strides
            .iter()
            .zip(rows.axes().skip(1))
            .all(|(&outer, (len, inner))| outer >= len as isize * inner);
        follow && matches!(rows.axes().next_back(), Some((LEAST_ROW.., 1)))
    };
    size > 0 && 2 * target.size() >= size && (target.is_dense() || is_in_rows())
}

impl Runtime<'_, '_> {
    /// `value` as elements of `dtype`, if it can be assigned to a target of `shape`. If so, it takes the value.
    pub(super) fn assigned(
        &mut self,
        value: &mut Val,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Option<Box<Formula>>> {
        match value {
            Val::List(_) | Val::Tuple(_) => {
                // The op gives the message for a list that is invalid.
                let Ok(array) = self.call_op(op("asarray"), Call::of([value.clone(), Val::DType(dtype)]))
                else {
                    return Ok(None);
                };
                *value = array;
            }
            Val::Formula(formula) => self.gather_sources(formula)?,
            // A small part of an array that does not fit is computed alone.
            Val::Array(x) if !self.fits(&x.base) && x.bytes() <= self.most_bytes => {
                *value = self.call_op(op("copy"), Call::of([value.clone()]))?
            }
            _ => {}
        }
        let is_ready = match value {
            Val::Formula(formula) if !broadcasts_to(&formula.layout.shape, shape) => return Ok(None),
            Val::Array(x) if !broadcasts_to(&x.layout().shape, shape) => return Ok(None),
            Val::Formula(formula) => formula.dtype == dtype,
            _ => false,
        };
        let converted = if is_ready { Some(std::mem::take(value)) } else { self.cast(value, dtype)? };
        Ok(match converted {
            Some(Val::Formula(formula))
                if formula.program.is_empty() || formula.layout.size() >= shape.iter().product() =>
            {
                Some(formula)
            }
            Some(mut other) => {
                self.finish(&mut other).map(|()| Source::of(&other))?.map(|source| Formula::of(source).into())
            }
            None => None,
        })
    }

    /// Assigns `value` to this `part` of the base of `x`, and says whether it could.
    pub fn assign(&mut self, x: &Rc<Array>, part: Layout, value: &mut Val) -> Result<bool> {
        let Some(mut formula) = self.assigned(value, x.dtype(), &part.shape)? else { return Ok(false) };
        self.hold(&x.base)?;
        let mut target = x.in_own_elements(part);
        // Axes that never move are all written alike, so that equal layouts compare equal.
        target
            .shape
            .iter()
            .zip(&mut target.strides)
            .filter(|(len, _)| **len == 1)
            .for_each(|(_, stride)| *stride = 0);
        self.write_formula(x, target, &mut formula).map(|()| true)
    }

    /// Applies `operator` to `operands`, of which the first is `x`, in place. Says whether it could.
    pub fn update_directly(
        &mut self,
        operator: Operator,
        x: &Rc<Array>,
        operands: &mut [Val; 2],
    ) -> Result<bool> {
        let fits = |shape: &[usize]| shape.len() <= x.rank() && broadcasts_to(shape, &x.layout().shape);
        let (keeps_shape, dtype) = match &operands[1] {
            Val::Array(other) => (fits(&other.layout().shape), x.dtype().promote(other.dtype())),
            Val::Formula(other) => (fits(&other.layout.shape), x.dtype().promote(other.dtype)),
            Val::Scalar(dtype, _) => (true, x.dtype().promote(*dtype)),
            other => {
                (true, other.number().map_or(x.dtype(), |number| arrayd_ops::with_weak(x.dtype(), number)))
            }
        };
        // Only integers, booleans and times can give a result of another kind than their operands have.
        let keeps_kind = dtype.kind() == x.dtype().kind()
            && (!dtype.is_time() || matches!(operator, Operator::Add | Operator::Subtract))
            && (dtype.kind() >= arrayd_tensor::Kind::Float
                || (dtype.is_integer() && operator != Operator::Divide));
        let is_logic =
            dtype == DType::Bool && matches!(operator, Operator::And | Operator::Or | Operator::Xor);
        if !keeps_shape || !(keeps_kind || is_logic) || x.base.bytes() > self.most_bytes {
            return Ok(false);
        }
        let Some(mut result) = self.elementwise(Callee::Operator(operator), operands)? else {
            return Ok(false);
        };
        let layout = x.layout().clone();
        if !self.assign(x, layout, &mut result)? {
            self.write(x, &[Val::Ellipsis], result)?;
        }
        Ok(true)
    }

    /// `a operator= b` for a formula `a`, if the result has its dtype and its shape. Nothing else can see `a` change.
    pub fn update_formula(&mut self, operator: Operator, a: &Val, b: &Val) -> Result<Option<Val>> {
        let Val::Formula(old) = a else { return Ok(None) };
        let operands = &mut [a.clone(), b.clone()];
        let result = if operator == Operator::MatMul {
            None
        } else {
            self.elementwise(Callee::Operator(operator), operands)?
        };
        Ok(result.filter(
            |new| matches!(new, Val::Formula(new) if new.dtype == old.dtype && new.layout == old.layout),
        ))
    }

    /// Gives `base` a new buffer, with `formula` in the `target` and its old elements around that. So a step such as
    /// `u[1:-1] = u[2:] + u[:-2]` takes one pass, with no copy before it or after it. The target is [in order](is_most_in_order).
    fn write_anew(&mut self, base: &Base, target: &Layout, formula: &Formula) -> Result<()> {
        self.work(base.size())?;
        let mut new = self.memory.alloc(base.bytes())?;
        if let Some(old) = base.buffer().filter(|_| target.size() < base.size()) {
            let (rows, width) = (target.coalesced(), base.dtype.size());
            let (starts, len) =
                (rows.select(0..rows.shape.len().saturating_sub(1)), rows.shape.last().unwrap_or(&1));
            let mut done = 0;
            for start in (0..starts.size()).map(|row| starts.place(row) * width).chain([new.len()]) {
                new[done..start].copy_from_slice(&old[done..start]);
                done = start + len * width;
            }
        }
        formula.write(self.direct()?, &mut new, target)?;
        base.set_buffer(new.freeze());
        Ok(())
    }

    fn write_formula(&mut self, x: &Array, target: Layout, formula: &mut Formula) -> Result<()> {
        let (id, is_shared) = x.base.buffer().map_or((0, false), |buffer| (buffer.id(), buffer.is_shared()));
        let is_target = |source: &Source| matches!(source, Source::Elements(dtype, _, layout) if *dtype == x.dtype() && (*layout == target || broadcast(layout, &target.shape) == target));
        let mut own = formula
            .sources
            .iter()
            .filter(|source| matches!(source, Source::Elements(_, buffer, _) if buffer.id() == id))
            .peekable();
        let reads_itself = own.peek().is_some();
        // Other elements of the same array could be overwritten before they are read.
        let overlaps = !own.all(is_target);
        if (overlaps || (is_shared && !reads_itself))
            && x.part.is_none()
            && is_most_in_order(&target, x.base.size())
        {
            return self.write_anew(&x.base, &target, formula);
        } else if overlaps {
            let dense = Layout::dense(&target.shape);
            let elements = self.elements(formula, &dense)?.freeze();
            *formula = Formula::of(Source::Elements(formula.dtype, elements, dense));
        }
        for source in formula
            .sources
            .iter_mut()
            .filter(|source| matches!(source, Source::Elements(_, buffer, _) if buffer.id() == id))
        {
            *source = Source::Target(x.dtype());
        }
        self.work(target.size())?;
        let direct = self.direct()?;
        x.base.with_bytes_mut(self.memory, |bytes| formula.write(direct, bytes, &target))
    }
}
