//! The order in which NumPy lays out the axes of a result. It decides whether a reshape of that is a view or a copy.

use arrayd_tensor::{Layout, Shape};

/// Whether the strides fall from the first axis to the last, apart from those of axes that never move.
#[inline]
pub(crate) fn is_c_like(layout: &Layout) -> bool {
    let moving = layout.axes().filter(|&(len, stride)| len > 1 && stride != 0);
    layout.shape.len() < 2 || moving.map(|(_, stride)| stride.unsigned_abs()).is_sorted_by(|a, b| a >= b)
}

/// The axes of an element-wise result of this `rank`, outermost first: NumPy's order `"K"`.
///
/// It is a stable insertion sort by the operands' strides. An axis passes another only if no operand objects.
pub(crate) fn kept<'l>(operands: impl Iterator<Item = &'l Layout> + Clone, rank: usize) -> Shape {
    let stride = |layout: &Layout, axis: usize| {
        let own = (axis + layout.shape.len()).checked_sub(rank).filter(|&own| layout.shape[own] > 1)?;
        Some(layout.strides[own].unsigned_abs()).filter(|&stride| stride > 0)
    };
    let mut inner_first: Shape = (0..rank).rev().collect();
    for next in 1..rank {
        let mut place = next;
        for earlier in (0..next).rev() {
            let pairs = operands
                .clone()
                .filter_map(|x| stride(x, inner_first[next]).zip(stride(x, inner_first[earlier])));
            match pairs.map(|(ours, theirs)| ours < theirs).reduce(|a, b| a && b) {
                Some(true) => place = earlier,
                Some(false) => break,
                None => {}
            }
        }
        inner_first[place..=next].rotate_right(1);
    }
    inner_first.into_iter().rev().collect()
}

/// A layout of `shape` without gaps, whose axes lie in this `order` from the outermost on.
pub(crate) fn dense_in(shape: &[usize], order: &[usize]) -> Layout {
    let (mut layout, mut stride) = (Layout::dense(shape), 1);
    for &axis in order.iter().rev() {
        layout.strides[axis] = stride;
        stride *= shape[axis] as isize;
    }
    layout
}

/// The order of the axes of a layout without gaps.
pub(crate) fn of(layout: &Layout) -> Shape {
    let mut order: Shape = (0..layout.shape.len()).collect();
    if !layout.is_dense() {
        order.sort_by_key(|&axis| std::cmp::Reverse(layout.strides[axis]));
    }
    order
}
