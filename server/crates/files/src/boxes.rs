//! Walks over boxes of chunks, and copies boxes of elements.

use std::ops::Range;

use arrayd_tensor::{Layout, Shape};

/// Each index in the box that has these `ranges` along its axes, in C order.
pub fn indices(ranges: Vec<Range<usize>>) -> impl Iterator<Item = Shape> {
    let first = ranges.iter().map(|range| (!range.is_empty()).then_some(range.start)).collect();
    std::iter::successors(first, move |last: &Shape| {
        let axis = (0..last.len()).rfind(|&axis| last[axis] + 1 < ranges[axis].end)?;
        let inner = ranges[axis + 1..].iter().map(|range| range.start);
        Some(last[..axis].iter().copied().chain([last[axis] + 1]).chain(inner).collect())
    })
}

/// Where the box of shape `part` that starts at `corner` lies in a C-order block of shape `whole`.
pub fn box_in(whole: &[usize], corner: &[usize], part: &[usize]) -> Layout {
    let strides = Layout::dense(whole).strides;
    let offset = corner.iter().zip(&strides).map(|(&at, &stride)| at * stride as usize).sum();
    Layout { shape: part.into(), strides, offset }
}

/// Copies elements of `size` bytes between layouts of one shape.
pub fn copy_elements(size: usize, bytes: &[u8], from: &Layout, out: &mut [u8], to: &Layout) {
    // The last axes that lie without gaps on both sides are copied as one run.
    let (mut outer, mut run) = (from.shape.len(), 1);
    while let Some(axis) = outer.checked_sub(1)
        && (from.shape[axis] == 1 || [from.strides[axis], to.strides[axis]] == [run as isize; 2])
    {
        (outer, run) = (axis, run * from.shape[axis]);
    }
    // The runs along the axis before those are a fixed step apart.
    let rows = outer.saturating_sub(1);
    let (count, steps) =
        if outer == 0 { (1, [0; 2]) } else { (from.shape[rows], [from.strides[rows], to.strides[rows]]) };
    let (from, to, len) = (from.select(0..rows), to.select(0..rows), run * size);
    for number in 0..if len == 0 { 0 } else { from.size() } {
        let starts = [from.place(number), to.place(number)];
        for at in 0..count as isize {
            let [source, target] =
                [0, 1].map(|side| starts[side].wrapping_add_signed(at * steps[side]) * size);
            out[target..][..len].copy_from_slice(&bytes[source..][..len]);
        }
    }
}
