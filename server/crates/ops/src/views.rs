//! Rearrangements that lowerings share. Their axes are already checked.

use arrayd_graph::{Builder, Slice, Value};
use arrayd_tensor::{Result, Scalar, Shape};

use crate::shapes;

/// The axes below `rank` that are not among `axes`.
pub(crate) fn others(rank: usize, axes: &[usize]) -> Shape {
    (0..rank).filter(|axis| !axes.contains(axis)).collect()
}

pub(crate) fn lengths(x: &Value, axes: &[usize]) -> Shape {
    axes.iter().map(|&axis| x.shape()[axis]).collect()
}

/// `x` with its axis `from` at `to`, and the others in their order.
pub(crate) fn move_axis(g: &mut Builder, x: &Value, from: usize, to: usize) -> Result<Value> {
    let mut order = others(x.rank(), &[from]);
    order.insert(to, from);
    g.permute(x, &order)
}

/// `x` with `axes` after all its others.
pub(crate) fn moved_last(g: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    g.permute(x, &[&others(x.rank(), axes), axes].concat())
}

/// `x` with `axis` and its last axis exchanged.
pub(crate) fn swap_last(g: &mut Builder, x: &Value, axis: usize) -> Result<Value> {
    let mut order: Vec<usize> = (0..x.rank()).collect();
    order.swap(axis, x.rank() - 1);
    g.permute(x, &order)
}

/// `x` with its last two axes exchanged.
pub(crate) fn transposed(g: &mut Builder, x: &Value) -> Result<Value> {
    moved_last(g, x, &[x.rank() - 2])
}

/// `x` with a new axis of length 1 at `axis`.
pub(crate) fn with_axis(g: &mut Builder, x: &Value, axis: usize) -> Result<Value> {
    g.reshape(x, &[&x.shape()[..axis], &[1], &x.shape()[axis..]].concat())
}

/// Diagonal `offset` of two distinct axes, as a new last axis.
pub(crate) fn diagonal(g: &mut Builder, x: &Value, offset: i128, axes: [usize; 2]) -> Result<Value> {
    // In their own order, neighbouring axes merge without a copy.
    let (offset, axes) =
        if axes[0] < axes[1] { (offset, axes) } else { (offset.saturating_neg(), [axes[1], axes[0]]) };
    let [rows, columns] = axes.map(|axis| x.shape()[axis]);
    let offset = offset.clamp(-(rows as i128), columns as i128);
    let (row, column) = ((-offset).max(0) as usize, offset.max(0) as usize);
    let (len, last) = ((rows - row).min(columns - column), x.rank() - 2);
    let x = moved_last(g, x, &axes)?;
    if x.reads_chunks() && len > 0 {
        let square = g.slice(&x, last, row..row + len)?;
        let square = g.slice(&square, last + 1, column..column + len)?;
        return g.diagonal(&square);
    }
    let flat = g.reshape(&x, &shapes::replace_axis(&x.shape()[..=last], last, &[rows * columns]))?;
    let start = if len == 0 { 0 } else { row * columns + column };
    g.slice(&flat, last, Slice { start, step: (columns as isize).saturating_add(1), len })
}

/// Each element of a 1-d tensor but the last, and each but the first.
pub(crate) fn neighbours(g: &mut Builder, x: &Value) -> Result<(Value, Value)> {
    let len = x.shape()[0];
    Ok((g.slice(x, 0, 0..len.saturating_sub(1))?, g.slice(x, 0, len.min(1)..len)?))
}

/// `x` from position `cut` of `axis` on, and then what came before.
pub(crate) fn rotated(g: &mut Builder, x: &Value, axis: usize, cut: usize) -> Result<Value> {
    let parts = [g.slice(x, axis, cut..x.shape()[axis])?, g.slice(x, axis, 0..cut)?];
    g.concat(&parts, axis)
}

/// `x` with this many zeros before it and after it along `axis`.
pub(crate) fn zero_padded(
    g: &mut Builder,
    x: &Value,
    axis: usize,
    [before, after]: [usize; 2],
) -> Result<Value> {
    let mut zeros = |len| g.full(Scalar::Int(0), x.dtype(), &shapes::replace_axis(x.shape(), axis, &[len]));
    let parts = [zeros(before)?, x.clone(), zeros(after)?];
    g.concat(&parts, axis)
}
