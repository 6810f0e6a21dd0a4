//! Primitives that choose and move elements: joins, updates, bands, gathers and masks.

use std::sync::Arc;

use arrayd_tensor::{DType, Result, Scalar, Shape};

use super::Builder;
use crate::function::Function;
use crate::mask::{BLOCK_WORDS, Mask};
use crate::node::Value;
use crate::primitive::{Order, Origin, Primitive, Ranks, Reducer};
use crate::region::{Region, Span};
use crate::view::Slice;

/// The number of masks that are remembered, for a program that selects by the same one again.
const RECENT_MASKS: usize = 8;

impl Builder<'_> {
    /// Joins one or more `parts`, which differ only in their length along `axis`.
    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        self.account(parts.len() * size_of::<(Value, usize)>())?;
        let filled: Vec<&Value> = parts.iter().filter(|part| part.shape[axis] > 0).collect();
        if let [only] = filled[..] {
            return Ok(only.clone());
        }
        let mut shape = parts[0].shape.clone();
        shape[axis] = 0;
        let ends = filled.iter().map(|part| {
            shape[axis] = shape[axis].saturating_add(part.shape[axis]);
            shape[axis]
        });
        self.node(Primitive::Concat { axis, ends: ends.collect() }, filled, parts[0].dtype, shape)
    }

    /// `x` with `value` in the place of `slices`, of which there is one for each axis and none is empty. `value`
    /// has their lengths as its shape.
    pub fn update(&mut self, x: &Value, slices: &[Slice], value: &Value) -> Result<Value> {
        let mut value = value.clone();
        let mut written = Region::whole(&x.shape);
        for (axis, &Slice { start, step, len }) in slices.iter().enumerate() {
            let end = start.wrapping_add_signed((len - 1) as isize * step);
            written.0[axis] = Span::between(start.min(end), start.max(end), step.unsigned_abs());
            if step < 0 {
                value = self.flip(&value, axis)?;
            }
        }
        self.update_region(x, written, &value)
    }

    pub(super) fn update_region(&mut self, x: &Value, written: Region, value: &Value) -> Result<Value> {
        if value.shape == x.shape {
            return Ok(value.clone());
        }
        self.node(Primitive::Update(written), [x, value], x.dtype, x.shape.clone())
    }

    /// `x` where `lower <= column - row <= upper` in its last two axes, and zero elsewhere.
    pub fn band(&mut self, x: &Value, lower: i64, upper: i64) -> Result<Value> {
        self.node(Primitive::Band { lower, upper }, [x], x.dtype, x.shape.clone())
    }

    /// `x` along `axis` at the 1-d `int64` `indices`, which are in range but may be negative.
    pub fn gather(&mut self, x: &Value, indices: &Value, axis: usize) -> Result<Value> {
        let is_small = x.size() <= indices.size() && x.bytes() <= self.host.room() / 4 && !x.reads_chunks();
        if x.resident.is_some() || is_small || self.host.holds(x) {
            return self.gather_as_given(x, indices, axis);
        }
        // With the indices in memory, the planner can see which part of `x` they need.
        let indices = self.materialise_if_room(indices)?;
        match self.gather_from_chunks(x, &indices, axis)? {
            Some(gathered) => Ok(gathered),
            None => self.gather_as_given(x, &indices, axis),
        }
    }

    pub(super) fn gather_as_given(&mut self, x: &Value, indices: &Value, axis: usize) -> Result<Value> {
        self.node(Primitive::Gather { axis }, [x, indices], x.dtype, with_len(x, axis, indices.size()))
    }

    /// As [`gather`](Self::gather), with `indices` that have the axes of `x` before `axis` too, and
    /// so differ from row to row.
    pub fn gather_along(&mut self, x: &Value, indices: &Value, axis: usize) -> Result<Value> {
        let (len, shape) = (x.shape[axis], with_len(x, axis, indices.shape[axis]));
        let tables: usize = x.shape[..axis].iter().product();
        let starts = self.iota(0, len as i64, tables)?;
        let starts = self.reshape(&starts, &[&x.shape[..axis], &[1]].concat())?;
        let (starts, positions) = (self.broadcast(&starts, &indices.shape)?, self.positions(indices, len)?);
        let places = self.map(Function::Add, &[&starts, &positions])?;
        let (rows, places) =
            (self.reshape(x, &[&[tables * len], &x.shape[axis + 1..]].concat())?, self.flatten(&places)?);
        let gathered = self.gather(&rows, &places, 0)?;
        self.reshape(&gathered, &shape)
    }

    /// `int64` `indices` with `len` added to the negative ones.
    pub fn positions(&mut self, indices: &Value, len: usize) -> Result<Value> {
        let negative = self.map_with(Function::ShiftRight, indices, Scalar::Int(63))?;
        let wrap = self.map_with(Function::And, &negative, Scalar::Int(len as i128))?;
        self.map(Function::Add, &[indices, &wrap])
    }

    /// `x` with `updates` written along `axis` at `indices`, of which the last wins. They are as for
    /// [`gather`](Self::gather), or else have the axes of `x` before `axis` too.
    pub fn scatter(&mut self, x: &Value, indices: &Value, updates: &Value, axis: usize) -> Result<Value> {
        self.scatter_with(x, indices, updates, axis, false)
    }

    /// As [`scatter`](Self::scatter), but each update is added. `x` is not `bool` or a 16-bit float.
    pub fn scatter_add(&mut self, x: &Value, indices: &Value, updates: &Value, axis: usize) -> Result<Value> {
        self.scatter_with(x, indices, updates, axis, true)
    }

    fn scatter_with(
        &mut self,
        x: &Value,
        indices: &Value,
        updates: &Value,
        axis: usize,
        add: bool,
    ) -> Result<Value> {
        if updates.size() == 0 {
            return Ok(x.clone());
        }
        let indices = self.broadcast(indices, &updates.shape[..=axis])?;
        self.node(Primitive::Scatter { axis, add }, [x, &indices, updates], x.dtype, x.shape.clone())
    }

    /// For each of `values`, the number of elements of `sorted` that are less than it, or if `right`
    /// not greater. `sorted` is 1-d, and both have one dtype, which is not a 16-bit float.
    pub fn search(&mut self, sorted: &Value, values: &Value, right: bool) -> Result<Value> {
        if sorted.size() == 0 {
            return self.full(Scalar::Int(0), DType::Int64, &values.shape);
        }
        self.node(Primitive::Search { right }, [sorted, values], DType::Int64, values.shape.clone())
    }

    /// The first element and the step of a 1-d `int64` value that is known to be evenly spaced.
    pub fn progression(&self, x: &Value) -> Option<(i64, i64)> {
        match (&x.primitive, x.inputs.first().map(|input| &input.primitive)) {
            (&Primitive::Iota { start, step }, _) => Some((start, step)),
            (Primitive::View(view), Some(&Primitive::Iota { start, step })) => {
                let first = start.checked_add(step.checked_mul(view.start[0] as i64)?)?;
                Some((first, step.checked_mul(view.axes[0].step as i64)?))
            }
            _ => {
                let tensor = self.peek(x)?;
                let mut values = tensor.elements().map(bytemuck::pod_read_unaligned::<i64>);
                let first = values.next()?;
                let Some(second) = values.next() else { return Some((first, 1)) };
                let step = second.checked_sub(first)?;
                values.try_fold(second, |last, next| (last.checked_add(step)? == next).then_some(next))?;
                Some((first, step))
            }
        }
    }

    /// Counts where `x` is not zero, in C order.
    pub fn mask(&mut self, x: &Value) -> Result<Mask> {
        if let Some((_, mask)) = self.masks.iter().find(|(id, _)| *id == x.id) {
            return Ok(mask.clone());
        }
        if !matches!(x.source(), Some((_, Origin::Literal))) || self.peek(x).is_none() {
            self.need_data()?;
        }
        let flat = self.flatten(x)?;
        let flags = self.cast(&flat, DType::Bool)?;
        let words = self.node(Primitive::Pack, [&flags], DType::UInt64, words_for(x.size()))?;
        let mask = self.count(&words)?;
        self.masks.truncate(RECENT_MASKS - 1);
        self.masks.push_front((x.id, mask.clone()));
        Ok(mask)
    }

    /// Counts the positions of an axis of `len` that are not among `indices`, which are as for
    /// [`gather`](Self::gather), and not empty.
    pub fn mask_without(&mut self, indices: &Value, len: usize) -> Result<Mask> {
        if self.peek(indices).is_none() {
            self.need_data()?;
        }
        let words = self.node(Primitive::Omit { len }, [indices], DType::UInt64, words_for(len))?;
        self.count(&words)
    }

    /// `x` along `axis` at the positions that `mask` chooses.
    pub fn compress(&mut self, x: &Value, mask: &Mask, axis: usize) -> Result<Value> {
        if mask.count() == x.shape[axis] {
            return Ok(x.clone());
        }
        let primitive = Primitive::Compress { axis, ranks: mask.ranks.clone() };
        self.node(primitive, [x, &mask.words], x.dtype, with_len(x, axis, mask.count()))
    }

    /// The index, in a tensor of `shape`, of each position that `mask` chooses: one to a row.
    pub fn nonzero(&mut self, mask: &Mask, shape: &[usize]) -> Result<Value> {
        let primitive = Primitive::Nonzero { shape: shape.into(), ranks: mask.ranks.clone() };
        self.node(primitive, [&mask.words], DType::Int64, [mask.count(), shape.len()][..].into())
    }

    /// Bits that are too many to keep are computed again, a part at a time, by their readers.
    fn count(&mut self, words: &Value) -> Result<Mask> {
        let words = self.materialise_if_room(words)?;
        let counts = self.map(Function::CountBits, &[&words])?;
        let primitive =
            Primitive::Reduce { reducer: Reducer::Sum, axis: 0, block: BLOCK_WORDS, order: Order::Pairwise };
        let blocks = with_len(&words, 0, words.size().div_ceil(BLOCK_WORDS));
        let counts = self.node(primitive, [&counts], DType::UInt64, blocks)?;
        let ranks = Ranks::from_counts(&self.read(&counts)?, &self.memory)?;
        Ok(Mask { words, ranks: Arc::new(ranks) })
    }
}

fn with_len(x: &Value, axis: usize, len: usize) -> Shape {
    let mut shape = x.shape.clone();
    shape[axis] = len;
    shape
}

fn words_for(bits: usize) -> Shape {
    [bits.div_ceil(64)][..].into()
}
