//! Where a region write meets a block of its array.

use std::ops::Range;

use arrayd_source::{Grid, Span};
use arrayd_tensor::Shape;

/// A box of an array whose elements are contiguous in C order: one position along some axes, a range along the next,
/// and all of the others.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    pub corner: Shape,
    pub shape: Shape,
}

/// The part of a region that lies in a block. Its elements are contiguous in the region's own C order.
pub(crate) struct Overlap {
    /// Which of the region's elements they are.
    pub elements: Range<usize>,
    /// Their positions, counted from the block's corner.
    spans: Vec<Span>,
}

impl Block {
    /// The chunk at `index` of a grid whose chunks are contiguous.
    pub fn of(grid: &Grid, index: &[usize]) -> Self {
        Self { corner: grid.corner(index), shape: grid.inside(index) }
    }

    /// These rows of an array of shape `whole`.
    pub fn rows(whole: &[usize], rows: Range<usize>) -> Self {
        let mut block = Self { corner: whole.iter().map(|_| 0).collect(), shape: whole.into() };
        (block.corner[0], block.shape[0]) = (rows.start, rows.len());
        block
    }

    /// Which elements of an array of shape `whole` it has.
    pub fn elements(&self, whole: &[usize]) -> Range<usize> {
        let start = position(whole, self.corner.iter().copied());
        start..start + self.shape.iter().product::<usize>()
    }

    /// The positions of those elements of `region` that this block of the region's own value has.
    pub fn within(&self, region: &[Span]) -> Vec<Span> {
        let axes = region.iter().zip(&self.corner).zip(&self.shape);
        axes.map(|((&Span { start, step, .. }, &skipped), &len)| Span {
            start: start + skipped * step,
            step,
            len,
        })
        .collect()
    }

    /// The part of `region` that lies in this block, if any does.
    ///
    /// Of rows 1, 4, 7 and 10, the block of rows 3..9 has the second and the third, as its rows 1 and 4.
    pub fn overlap(&self, region: &[Span]) -> Option<Overlap> {
        let (mut spans, mut first, mut count) = (Vec::with_capacity(region.len()), 0, 1);
        for ((span, &corner), &len) in region.iter().zip(&self.corner).zip(&self.shape) {
            let before = |edge: usize| edge.saturating_sub(span.start).div_ceil(span.step).min(span.len);
            let (from, to) = (before(corner), before(corner + len));
            if from == to {
                return None;
            }
            spans.push(Span {
                start: span.start + from * span.step - corner,
                step: span.step,
                len: to - from,
            });
            first = first * span.len + from;
            count *= to - from;
        }
        Some(Overlap { elements: first..first + count, spans })
    }

    /// Copies `values`, the bytes of the elements of `overlap`, to their places in `out`, the bytes of this block.
    pub fn write(&self, overlap: &Overlap, values: &[u8], out: &mut [u8]) {
        scatter(&overlap.spans, &self.shape, values, out);
    }
}

/// The elements of an array of shape `whole` from the first of a region that is not empty to its last.
pub(crate) fn reach(whole: &[usize], region: &[Span]) -> Range<usize> {
    let last = region.iter().map(|span| span.start + (span.len - 1) * span.step);
    position(whole, region.iter().map(|span| span.start))..position(whole, last) + 1
}

/// The index of the chunk of `grid` that comes at `number` in C order, unless there are fewer.
pub(crate) fn chunk_index(grid: &Grid, mut number: usize) -> Option<Shape> {
    let mut index = grid.shape.clone();
    for axis in (0..index.len()).rev() {
        index[axis] = number.checked_rem(grid.count(axis))?;
        number /= grid.count(axis);
    }
    (number == 0).then_some(index)
}

fn position(whole: &[usize], index: impl Iterator<Item = usize>) -> usize {
    whole.iter().zip(index).fold(0, |position, (len, at)| position * len + at)
}

fn scatter(spans: &[Span], shape: &[usize], values: &[u8], out: &mut [u8]) {
    let Some((span, inner)) = spans.split_first() else { return out.copy_from_slice(values) };
    let (row, given) = (out.len() / shape[0], values.len() / span.len);
    let out = &mut out[span.start * row..];
    if given == row && span.step == 1 {
        return out[..values.len()].copy_from_slice(values);
    }
    for (values, out) in values.chunks_exact(given).zip(out.chunks_mut(row * span.step)) {
        scatter(inner, &shape[1..], values, &mut out[..row]);
    }
}
