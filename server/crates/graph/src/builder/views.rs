//! Slices, permutations, broadcasts and reshapes. Each folds into the view beneath it.

use std::ops::Range;

use arrayd_tensor::{Layout, Result, Shape, Tensor, byte_size};
use smallvec::smallvec;

use super::{Builder, Key};
use crate::Value;
use crate::primitive::Primitive;
use crate::view::{Axis, Slice, View};

impl Builder<'_> {
    /// The positions of `slice` along `axis`.
    pub fn slice(&mut self, x: &Value, axis: usize, slice: impl Into<Slice>) -> Result<Value> {
        let (slice, mut view) = (slice.into(), View::identity(&x.shape));
        view.start[axis] = slice.start;
        view.axes[axis] = Axis::new(slice.len, axis, slice.step);
        self.view(x, view)
    }

    /// `x` in reverse along `axis`.
    pub fn flip(&mut self, x: &Value, axis: usize) -> Result<Value> {
        self.slice(x, axis, Slice { start: x.shape[axis].saturating_sub(1), step: -1, len: x.shape[axis] })
    }

    /// Every run of `len` neighbours along `axis`, which has at least that many: that axis counts
    /// the runs, and a new last axis goes along each.
    pub fn windows(&mut self, x: &Value, axis: usize, len: usize) -> Result<Value> {
        let mut view = View::identity(&x.shape);
        view.axes[axis] = Axis::new(x.shape[axis] + 1 - len, axis, 1);
        view.axes.push(Axis::new(len, axis, 1));
        self.view(x, view)
    }

    /// Axis `i` of the result is axis `order[i]` of `x`.
    pub fn permute(&mut self, x: &Value, order: &[usize]) -> Result<Value> {
        let axes = order.iter().map(|&axis| Axis::new(x.shape[axis], axis, 1)).collect();
        self.view(x, View { start: smallvec![0; x.rank()], axes })
    }

    /// `x` repeated along new leading axes and along its axes of length 1.
    pub fn broadcast(&mut self, x: &Value, shape: &[usize]) -> Result<Value> {
        if x.shape() == shape {
            return Ok(x.clone());
        }
        let axis = |(axis, &len): (usize, &usize)| match (axis + x.rank()).checked_sub(shape.len()) {
            Some(source) if x.shape[source] == len => Axis::new(len, source, 1),
            _ => Axis::repeat(len),
        };
        self.view(
            x,
            View { start: smallvec![0; x.rank()], axes: shape.iter().enumerate().map(axis).collect() },
        )
    }

    /// The same elements in the same C order, in a shape of the same size.
    pub fn reshape(&mut self, x: &Value, shape: &[usize]) -> Result<Value> {
        if x.shape() == shape {
            return Ok(x.clone());
        }
        if byte_size(x.dtype, shape)? == 0 {
            return self.empty(x.dtype, shape);
        }
        // Each run of axes is merged only if it has to be, and then split by one view.
        let mut x = x.clone();
        let mut axes = smallvec![Axis::repeat(1); shape.len()];
        let (mut source, mut target) = (0, 0);
        while let Some((from, to)) = next_runs(&x.shape, source, shape, target) {
            x = self.merge(&x, from.clone())?;
            let mut step = 1;
            for axis in to.clone().rev() {
                axes[axis] = Axis::new(shape[axis], from.start, step);
                step *= shape[axis] as isize;
            }
            (source, target) = (from.start + 1, to.end);
        }
        self.view(&x, View { start: smallvec![0; x.rank()], axes })
    }

    /// All the elements along one axis.
    pub fn flatten(&mut self, x: &Value) -> Result<Value> {
        self.reshape(x, &[x.size()])
    }

    fn merge(&mut self, x: &Value, axes: Range<usize>) -> Result<Value> {
        if axes.len() == 1 {
            return Ok(x.clone());
        }
        // Axes that one stride walks through need no primitive, as when a split is undone.
        if let Primitive::View(view) = &x.primitive
            && let Some(view) = merged_view(view, axes.clone())
        {
            return self.view(&x.inputs[0], view);
        }
        self.once(Key::Merge(x.id, axes.start, axes.end), |g| {
            let mut shape = x.shape.clone();
            let len = shape.drain(axes.clone()).product();
            shape.insert(axes.start, len);
            let resident = x.resident().and_then(|tensor| {
                let layout = merged_layout(tensor.layout(), axes.clone())?;
                Some(Tensor::strided(x.dtype, layout, tensor.buffer().clone()))
            });
            let primitive = Primitive::Merge { axis: axes.start, count: axes.len() };
            Ok(g.push(primitive, smallvec![x.clone()], x.dtype, shape, resident.transpose()?))
        })
    }

    /// The elements of `x` that `view` shows, all of which are in range.
    pub fn view(&mut self, x: &Value, view: View) -> Result<Value> {
        let shape: Shape = view.shape();
        if byte_size(x.dtype, &shape)? == 0 {
            return self.empty(x.dtype, &shape);
        }
        let (x, view) = if let Primitive::View(inner) = &x.primitive {
            (&x.inputs[0], view.through(inner))
        } else {
            (x, view)
        };
        if shape == x.shape && view == View::identity(&shape) {
            return Ok(x.clone());
        }
        self.once(Key::View(x.id, Box::new(view.clone())), |g| {
            let resident = (x.resident())
                .map(|tensor| Tensor::strided(x.dtype, view.over(tensor.layout()), tensor.buffer().clone()));
            Ok(g.push(Primitive::View(view), smallvec![x.clone()], x.dtype, shape, resident.transpose()?))
        })
    }
}

/// The shortest runs of axes, from `a_at` and `b_at` on, that hold equally many elements. Axes of
/// length 1 between runs belong to none.
fn next_runs(a: &[usize], a_at: usize, b: &[usize], b_at: usize) -> Option<(Range<usize>, Range<usize>)> {
    let first = |shape: &[usize], at| (at..shape.len()).find(|&axis| shape[axis] > 1).map(|i| i..i + 1);
    let (mut from, mut to) = (first(a, a_at)?, first(b, b_at)?);
    let (mut a_size, mut b_size) = (a[from.start], b[to.start]);
    while a_size != b_size {
        if a_size < b_size {
            a_size *= a[from.end];
            from.end += 1;
        } else {
            b_size *= b[to.end];
            to.end += 1;
        }
    }
    Some((from, to))
}

fn merged_view(view: &View, axes: Range<usize>) -> Option<View> {
    let mut long = view.axes[axes.clone()].iter().filter(|axis| axis.len > 1);
    let first = *long.next()?;
    let merged = long.try_fold(first, |outer, inner| {
        let follows =
            outer.source == inner.source && inner.step.checked_mul(inner.len as isize)? == outer.step;
        follows.then_some(Axis { len: outer.len * inner.len, ..*inner })
    })?;
    let mut view = view.clone();
    view.axes.drain(axes.start + 1..axes.end);
    view.axes[axes.start] = merged;
    Some(view)
}

fn merged_layout(layout: &Layout, axes: Range<usize>) -> Option<Layout> {
    let run = layout.select(axes.clone()).coalesced();
    let (&[len], &[stride]) = (&run.shape[..], &run.strides[..]) else { return None };
    let mut layout = layout.clone();
    layout.shape.drain(axes.start + 1..axes.end);
    layout.strides.drain(axes.start + 1..axes.end);
    (layout.shape[axes.start], layout.strides[axes.start]) = (len, stride);
    Some(layout)
}
