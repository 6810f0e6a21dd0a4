//! Index maps that slice, reverse, permute, split and broadcast, and that fold into one.

use arrayd_tensor::{Layout, Shape};
use smallvec::SmallVec;

use crate::region::{Region, Span, gcd};

/// Evenly spaced positions along an axis, all in range. The step may be negative or zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    /// The first position.
    pub start: usize,
    /// The distance to the next one.
    pub step: isize,
    /// The number of positions.
    pub len: usize,
}

impl From<std::ops::Range<usize>> for Slice {
    fn from(range: std::ops::Range<usize>) -> Self {
        Self { start: range.start, step: 1, len: range.len() }
    }
}

/// An axis of a view: each move along it is `step` moves along the axis `source` underneath.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    /// The number of positions.
    pub len: usize,
    /// The axis underneath.
    pub source: usize,
    /// The distance there between neighbours, which is 0 if they all show the same element.
    pub step: isize,
}

impl Axis {
    /// Axes that never move are all written alike, so that equal views compare equal.
    pub fn new(len: usize, source: usize, step: isize) -> Self {
        if len <= 1 || step == 0 { Self::repeat(len) } else { Self { len, source, step } }
    }

    /// An axis along which the same elements repeat.
    pub fn repeat(len: usize) -> Self {
        Self { len, source: 0, step: 0 }
    }
}

/// Says which element of a source each element of a view is. Several axes may move along one
/// axis of the source, which is how an axis is split.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    /// The source's index of the first element.
    pub start: Shape,
    /// The view's own axes.
    pub axes: SmallVec<[Axis; 4]>,
}

impl View {
    /// The elements of `region`, in their own order.
    pub fn of(region: &Region) -> Self {
        let axis = |(source, span): (usize, &Span)| Axis::new(span.len, source, span.step as isize);
        Self {
            start: region.0.iter().map(|span| span.start).collect(),
            axes: region.0.iter().enumerate().map(axis).collect(),
        }
    }

    /// Every element of a source of this shape.
    pub fn identity(shape: &[usize]) -> Self {
        Self::of(&Region::whole(shape))
    }

    /// The length of each axis.
    pub fn shape(&self) -> Shape {
        self.axes.iter().map(|axis| axis.len).collect()
    }

    /// This view of `inner`, as one view of `inner`'s source.
    pub fn through(&self, inner: &View) -> View {
        let mut start = inner.start.clone();
        for (&index, axis) in self.start.iter().zip(&inner.axes).filter(|(_, axis)| axis.step != 0) {
            start[axis.source] = start[axis.source].wrapping_add_signed(index as isize * axis.step);
        }
        let axes = self.axes.iter().map(|axis| match axis.step {
            0 => *axis,
            step => Axis::new(axis.len, inner.axes[axis.source].source, step * inner.axes[axis.source].step),
        });
        View { start, axes: axes.collect() }
    }

    /// Where this view's elements lie, given where its source's do.
    pub fn over(&self, source: &Layout) -> Layout {
        let first: isize =
            self.start.iter().zip(&source.strides).map(|(&i, stride)| i as isize * stride).sum();
        let stride = |axis: &Axis| if axis.step == 0 { 0 } else { axis.step * source.strides[axis.source] };
        Layout {
            shape: self.shape(),
            strides: self.axes.iter().map(stride).collect(),
            offset: source.offset.wrapping_add_signed(first),
        }
    }

    /// Where this view's elements lie in a computed `region` that covers its footprint.
    pub fn within(&self, region: &Region) -> Layout {
        let mut local = self.clone();
        for (start, span) in local.start.iter_mut().zip(&region.0) {
            *start = (*start - span.start) / span.step;
        }
        for axis in local.axes.iter_mut().filter(|axis| axis.step != 0) {
            axis.step /= region.0[axis.source].step as isize;
        }
        local.over(&Layout::dense(&region.shape()))
    }

    /// The least region of the source that holds every element of this non-empty view.
    pub fn footprint(&self) -> Region {
        Region((0..self.start.len()).map(|source| self.footprint_along(source)).collect())
    }

    pub(crate) fn footprint_along(&self, source: usize) -> Span {
        let (mut first, mut last, mut step) = (self.start[source], self.start[source], 0);
        for axis in self.axes.iter().filter(|axis| axis.source == source) {
            let reach = (axis.len - 1) * axis.step.unsigned_abs();
            if axis.step < 0 {
                first -= reach;
            } else {
                last += reach;
            }
            step = gcd(step, axis.step.unsigned_abs());
        }
        Span::between(first, last, step)
    }
}
