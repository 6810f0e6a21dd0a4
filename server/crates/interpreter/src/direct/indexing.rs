//! Reads and writes by a mask, or by arrays of indices, along the first axes of an array.

use std::rc::Rc;

use arrayd_cpu::direct::Rows;
use arrayd_tensor::{BufferMut, DType, Layout, Result, Shape, byte_size};
use bytemuck::{cast_slice, cast_slice_mut};

use crate::array::{Array, order};
use crate::runtime::Runtime;
use crate::value::Val;

/// The rows that keys choose.
struct Choice {
    /// `int64`, in units of `stride` from `first`.
    positions: BufferMut,
    stride: isize,
    first: Layout,
    /// That of the positions, and then that of a row.
    shape: Shape,
    is_in_c_order: bool,
}

impl Choice {
    fn rows(&self, dtype: DType) -> Rows<'_> {
        Rows {
            positions: cast_slice(&self.positions),
            stride: self.stride,
            first: self.first.clone(),
            width: dtype.size(),
        }
    }
}

impl Runtime<'_, '_> {
    /// `x[keys]`.
    pub fn take(&mut self, x: &Rc<Array>, keys: &[Val]) -> Result<Option<Val>> {
        let Some(choice) = self.choose(x, keys)? else { return Ok(None) };
        let mut out = self.memory.alloc(choice.shape.iter().product::<usize>() * x.dtype().size())?;
        if let Some(source) = x.base.buffer() {
            self.direct()?.gather(&choice.rows(x.dtype()), &source, &mut out)?;
        }
        self.array_of(x.dtype(), Layout::dense(&choice.shape), out.freeze(), choice.is_in_c_order).map(Some)
    }

    /// Does `x[keys] = value`, and says whether it could.
    pub fn put(&mut self, x: &Rc<Array>, keys: &[Val], value: &mut Val) -> Result<bool> {
        let is_written = self.write_masked(x, keys, value)? || self.scatter(x, keys, value)?;
        // The write has been counted already, so a mask that it changes would seem to be as it was.
        if matches!(keys, [Val::Array(mask)] if Rc::ptr_eq(&mask.base, &x.base)) {
            self.last_mask = None;
        }
        Ok(is_written)
    }

    fn scatter(&mut self, x: &Rc<Array>, keys: &[Val], value: &mut Val) -> Result<bool> {
        let is_in_order =
            |row: &Layout| order::is_c_like(row) && row.axes().all(|(len, stride)| len == 1 || stride > 0);
        let Some(choice) = self.choose(x, keys)?.filter(|choice| is_in_order(&choice.first)) else {
            return Ok(false);
        };
        let Some(formula) = self.assigned(value, x.dtype(), &choice.shape)? else { return Ok(false) };
        let is_one_row = formula.layout.shape.len() <= choice.first.shape.len();
        let values = self.elements(
            &formula,
            &Layout::dense(if is_one_row { &choice.first.shape } else { &choice.shape }),
        )?;
        drop(formula);
        let direct = self.direct()?;
        x.base
            .with_bytes_mut(self.memory, |target| direct.scatter(&choice.rows(x.dtype()), &values, target))
            .map(|()| true)
    }

    fn choose(&mut self, x: &Rc<Array>, keys: &[Val]) -> Result<Option<Choice>> {
        let is_small = |key: &Val| matches!(key, Val::Array(key) if key.rank() > 0 && key.layout().size() <= self.most_bytes / size_of::<i64>());
        let ([Val::Array(first), ..], true) = (keys, keys.iter().all(is_small)) else { return Ok(None) };
        let (layout, own) = (x.in_own_elements(x.layout().clone()), first.layout().clone());
        let is_like_first = |key: &Val| matches!(key, Val::Array(key) if key.dtype().is_integer() && key.layout().shape == own.shape);
        let is_mask = keys.len() == 1 && first.dtype() == DType::Bool && layout.shape.starts_with(&own.shape);
        let axes = if is_mask { own.shape.len() } else { keys.len() };
        let is_plain = is_mask || (axes <= layout.shape.len() && keys.iter().all(is_like_first));
        if !is_plain || layout.size() == 0 || !self.hold_all([Val::Array(x.clone())].iter().chain(keys))? {
            return Ok(None);
        }

        let (chosen, row) = (layout.select(0..axes), layout.select(axes..layout.shape.len()));
        let flags = if is_mask { self.flags(first)? } else { None };
        let set = flags.map(|flags| self.direct()?.set_positions(flags.bits())).transpose()?;
        let (positions, stride) = match (set, &chosen.coalesced().strides[..]) {
            (Some(set), []) => (set, 0),
            (Some(set), &[stride]) => (set, stride),
            (Some(mut places), _) => {
                let from_first = |position: &mut i64| {
                    *position = chosen.place(*position as usize).wrapping_sub(chosen.offset) as i64
                };
                cast_slice_mut(&mut places).iter_mut().for_each(from_first);
                (places, 1)
            }
            (None, _) => match self.index_places(&chosen, keys)? {
                Some(places) => (places, 1),
                None => return Ok(None),
            },
        };
        let count = positions.len() / size_of::<i64>();
        let shape: Shape = if is_mask { std::slice::from_ref(&count) } else { &own.shape[..] }
            .iter()
            .chain(&row.shape)
            .copied()
            .collect();
        if !byte_size(x.dtype(), &shape).is_ok_and(|bytes| bytes <= self.most_bytes) {
            return Ok(None);
        }
        self.work(shape.iter().product())?;
        let is_in_c_order = x.base.is_order_known
            && first.base.is_order_known
            && order::is_c_like(&row)
            && order::is_c_like(&own);
        Ok(Some(Choice { positions, stride, first: row, shape, is_in_c_order }))
    }

    /// For each element of `keys`, which are one for each of these `axes`, how far from the first element it leads.
    /// There is no answer if one is out of range.
    fn index_places(&mut self, axes: &Layout, keys: &[Val]) -> Result<Option<BufferMut>> {
        let mut places: Option<BufferMut> = None;
        for (key, (len, stride)) in keys.iter().zip(axes.axes()) {
            let Some(Val::Formula(indices)) = self.cast(&mut key.clone(), DType::Int64)? else {
                return Ok(None);
            };
            let mut own = self.elements(&indices, &Layout::dense(&indices.layout.shape))?;
            if !Rows::to_places(cast_slice_mut(&mut own), len, stride, places.as_deref().map(cast_slice)) {
                return Ok(None);
            }
            places = Some(own);
        }
        Ok(places)
    }
}
