//! Reads and writes parts of arrays.

use std::rc::Rc;

use arrayd_cpu::direct::Element;
use arrayd_graph::Slice;
use arrayd_ops::{Object, slice_of};
use arrayd_tensor::{DType, Layout, MAX_RANK, Result, Scalar, Shape, Strides};
use smallvec::SmallVec;

use super::Results;
use crate::array::{Access, Array};
use crate::namespaces::op;
use crate::runtime::Runtime;
use crate::value::{Call, OPEN, Val};

/// The position along an axis of `len` that `key` stands for, if it is an integer that is known and in range.
#[inline(always)]
fn position(key: &Val, len: usize) -> Option<isize> {
    let index = match *key {
        Val::Int(index) => index,
        Val::Scalar(dtype, _) if dtype.is_integer() => {
            if let Some(Scalar::Int(index)) = key.known_number() {
                index
            } else {
                return None;
            }
        }
        _ => return None,
    };
    let index = isize::try_from(index).ok()?;
    Some(if index < 0 { index + len as isize } else { index }).filter(|&index| (index as usize) < len)
}

/// The place of the element that `keys` choose, if they are one valid integer for each axis.
#[inline(always)]
fn element(layout: &Layout, keys: &[Val]) -> Option<usize> {
    if keys.len() != layout.shape.len() {
        return None;
    }
    let mut place = layout.offset;
    for ((key, &len), &stride) in keys.iter().zip(&layout.shape[..]).zip(&layout.strides[..]) {
        place = place.wrapping_add_signed(position(key, len)? * stride);
    }
    Some(place)
}

/// The part of `layout` that `keys` choose, if they are valid integers, slices, `None` and `...`.
#[inline(always)]
fn part(layout: &Layout, keys: &[Val]) -> Option<Layout> {
    let mut new = Layout { shape: Shape::new(), strides: Strides::new(), offset: layout.offset };
    let (mut axes, mut has_ellipsis) = (layout.axes(), false);
    let mut add = |(len, stride)| {
        new.shape.push(len);
        new.strides.push(stride);
    };
    for (at, key) in keys.iter().enumerate() {
        match key {
            Val::None => add((1, 0)),
            Val::Ellipsis if !std::mem::replace(&mut has_ellipsis, true) => {
                let later = keys[at + 1..].iter().filter(|key| !matches!(key, Val::None)).count();
                let spare = axes.len().checked_sub(later)?;
                axes.by_ref().take(spare).for_each(&mut add);
            }
            &Val::Slice([start, stop, OPEN | 1]) => {
                let (whole, stride) = axes.next()?;
                let place = |bound: i64| {
                    if bound < 0 {
                        whole.saturating_sub(bound.unsigned_abs() as usize)
                    } else {
                        whole.min(bound as usize)
                    }
                };
                // An open start is so far below zero that it comes to 0.
                let (start, stop) = (place(start), if stop == OPEN { whole } else { place(stop) });
                new.offset =
                    new.offset.wrapping_add_signed(if stop > start { start as isize * stride } else { 0 });
                add((stop.saturating_sub(start), stride));
            }
            Val::Slice(bounds) => {
                let (whole, stride) = axes.next()?;
                let Slice { start, step, len } =
                    slice_of(bounds.map(|bound| (bound != OPEN).then_some(bound.into())), whole).ok()?;
                new.offset =
                    new.offset.wrapping_add_signed(if len > 0 { start as isize * stride } else { 0 });
                add((len, if len > 1 { stride * step } else { stride }));
            }
            _ => {
                let (len, stride) = axes.next()?;
                new.offset = new.offset.wrapping_add_signed(position(key, len)? * stride);
            }
        }
    }
    axes.for_each(add);
    (new.shape.len() <= MAX_RANK).then_some(new)
}

impl Runtime<'_, '_> {
    /// `x[keys]`, if that is one element which can be read at once.
    #[inline(always)]
    pub fn read_element(&self, x: &Array, keys: &[Val]) -> Option<(DType, Element)> {
        let place = element(&x.layout(), keys).filter(|_| self.is_direct())?;
        Some((x.dtype(), x.element(place)?))
    }

    /// `x[keys]`.
    #[inline]
    pub fn read(&mut self, x: &Rc<Array>, keys: &[Val]) -> Result<Val> {
        if let Some((dtype, element)) = self.read_element(x, keys) {
            return Ok(Val::Scalar(dtype, element));
        }
        let place = element(&x.layout(), keys);
        if place.is_none() && x.access != Access::Scalar {
            let part = part(&x.layout(), keys);
            match part {
                Some(part) if x.own_node().is_none() => return x.view(&self.heap, part).map(Val::Array),
                Some(part) => return self.view_with_node(x, keys, part),
                None => {}
            }
        }
        self.read_through_op(x, keys, place.is_some())
    }

    /// A view of an array that has a node of its own, from which its node is made too.
    fn view_with_node(&mut self, x: &Rc<Array>, keys: &[Val], layout: Layout) -> Result<Val> {
        let view = x.view(&self.heap, layout)?;
        let call = Call::of([Val::Array(x.clone())].into_iter().chain(keys.iter().cloned()));
        if let Object::Tensor(node) = self
            .building(|this| this.objects(&call).and_then(|objects| this.run_op(op("getitem"), &objects)))?
        {
            view.remember(node);
        }
        Ok(Val::Array(view))
    }

    fn read_through_op(&mut self, x: &Rc<Array>, keys: &[Val], is_element: bool) -> Result<Val> {
        // Only integers that are known give a view. One element is a copy anyway.
        let is_index = |key: &Val| matches!(key, Val::Array(_)) || key.known_number().is_some();
        let may_be_view = keys.len() != x.rank() || !keys.iter().all(is_index);
        if let Some(known) =
            (may_be_view || self.is_direct()).then(|| self.known_keys(keys)).transpose()?.flatten()
        {
            return self.read(x, &known);
        }
        if self.is_direct()
            && !is_element
            && let Some(taken) = self.take(x, keys)?
        {
            return Ok(taken);
        }
        // NumPy puts the axes of index arrays first in memory, wherever they are in the result.
        let has_later_array =
            keys.iter().skip(1).any(|key| matches!(key, Val::Array(_) | Val::List(_) | Val::Tuple(_)));
        let has_slices = keys.iter().any(|key| !is_index(key) && !matches!(key, Val::List(_)));
        let results = if has_later_array && has_slices { Results::Irregular } else { Results::Usual };
        let call = Call::of([Val::Array(x.clone())].into_iter().chain(keys.iter().cloned()));
        self.lower(call, results, has_slices, |this, objects| {
            let mut objects = objects.clone();
            // The op would spread a sole tuple into several keys.
            if let [_, Object::Tuple(items)] = &objects.args[..] {
                objects.args[1] = Object::List(items.clone());
            }
            this.run_op(op("getitem"), &objects)
        })
    }

    /// `keys` with their scalars computed, if there are some to compute, and no key is an array.
    fn known_keys(&mut self, keys: &[Val]) -> Result<Option<SmallVec<[Val; 4]>>> {
        let is_integer =
            |key: &Val| matches!(key, Val::Array(x) if x.access == Access::Scalar && x.dtype().is_integer());
        let is_lazy = |key: &Val| is_integer(key) || matches!(key, Val::OtherSlice(_));
        let is_array =
            |key: &Val| matches!(key, Val::Array(_) | Val::List(_) | Val::Tuple(_)) && !is_integer(key);
        if !self.g.reads_data() || !keys.iter().any(is_lazy) || keys.iter().any(is_array) {
            return Ok(None);
        }
        let known = |key: &Val| match key {
            Val::OtherSlice(_) => self.bounds(key).map(Val::Slice),
            _ if is_integer(key) => self.index(key).map(Val::Int),
            _ => Ok(key.clone()),
        };
        keys.iter().map(known).collect::<Result<_>>().map(Some)
    }

    /// `x[keys] = value`.
    #[inline]
    pub fn write(&mut self, x: &Rc<Array>, keys: &[Val], mut value: Val) -> Result<()> {
        x.begin_write()?;
        if self.is_direct() {
            let place = element(&x.layout(), keys);
            if let (Some(place), &Val::Scalar(dtype, element)) = (place, &value)
                && dtype == x.dtype()
                && x.base.buffer().is_some()
            {
                let bytes = &element.to_le_bytes()[..dtype.size()];
                return x.base.with_bytes_mut(self.memory, |all| {
                    all[x.bytes_at(place)].copy_from_slice(bytes);
                    Ok(())
                });
            }
        }
        let part = part(&x.layout(), keys);
        // `x[1:] += 1` has written to its view by now, and then assigns that to itself.
        if matches!((&part, &value), (Some(part), Val::Array(own)) if Rc::ptr_eq(&own.base, &x.base) && own.part == x.part && *own.layout() == *part)
        {
            return Ok(());
        }
        if self.is_direct() && self.fits(&x.base) {
            if let Some(known) = part.is_none().then(|| self.known_keys(keys)).transpose()?.flatten() {
                return self.write(x, &known, value);
            }
            let is_written = match part {
                Some(part) => self.assign(x, part, &mut value)?,
                None => self.put(x, keys, &mut value)?,
            };
            if is_written {
                return Ok(());
            }
        }
        let call = Call::of([Val::Array(x.clone()), value].into_iter().chain(keys.iter().cloned()));
        self.write_lowered(x, call, |this, objects| {
            let mut objects = objects.clone();
            if let [_, _, Object::Tuple(items)] = &objects.args[..] {
                objects.args[2] = Object::List(items.clone());
            }
            this.run_op(op("setitem"), &objects)
        })
    }
}
