//! Large real products, by gemm, a narrow panel of columns at a time.
//!
//! A packed panel stays in a core's own cache, and threads take the next as they come free. That is a tenth to a
//! third quicker than faer on one block for each thread, but not with short sums or a transposed left matrix.

use arrayd_tensor::Result;
use faer::traits::ComplexField;
use faer::traits::math_utils::one;
use faer::{MatMut, MatRef};

use super::{BLOCK, Ring, cost};
use crate::executor::{Executor, for_each_block};
use crate::triangle::{SQUARE, for_each_below_diagonal};

/// The columns of a panel, and the fewest rows that repay packing it.
const SIDE: usize = 128;

/// With a shorter inner dimension, writing the results takes a large part of the time.
const LEAST_DEPTH: usize = 256;

/// Whether [`multiply`] is the quicker way to compute `a @ b`.
pub(super) fn is_suitable<T: ComplexField>(a: MatRef<'_, T>, b: MatRef<'_, T>) -> bool {
    let depth = a.ncols();
    (T::IS_REAL && a.col_stride() == 1 && a.nrows().min(b.ncols()) >= SIDE)
        && (depth >= LEAST_DEPTH && cost::<T>(SIDE, depth, SIDE) <= BLOCK)
}

/// Writes `a @ b`. Panels are split by rows too, if one would go too long without a checkpoint, or if they are too
/// few for the threads. If the result `is_symmetric`, each panel starts at the diagonal, and the rest is mirrored.
pub(super) fn multiply<T: Ring + ComplexField>(
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
    is_symmetric: bool,
    mut whole: MatMut<'_, T>,
    executor: &dyn Executor,
) -> Result<()> {
    let (m, k, n, threads) = (a.nrows(), a.ncols(), b.ncols(), executor.threads());
    let mut out = whole.as_mut();
    let wanted = if threads > 1 { (4 * threads).div_ceil(n.div_ceil(SIDE)) } else { 1 };
    let height = m.div_ceil(wanted.max(cost::<T>(m, k, SIDE).div_ceil(BLOCK))).max(SIDE);
    let mut blocks = Vec::new();
    for row in (0..m).step_by(height) {
        let rows = height.min(m - row);
        let (mut band, below) = out.split_at_row_mut(rows);
        out = below;
        for column in (0..n).step_by(SIDE) {
            let columns = SIDE.min(n - column);
            let (block, beyond) = band.split_at_col_mut(columns);
            band = beyond;
            let skipped = if is_symmetric { column.saturating_sub(row) } else { 0 };
            if skipped < rows {
                let (a, block) =
                    (a.subrows(row + skipped, rows - skipped), block.split_at_row_mut(skipped).1);
                blocks.push((a, b.subcols(column, columns), block));
            }
        }
    }
    for_each_block(executor, threads, blocks.into_iter(), |(a, b, out)| {
        by_gemm(a, b, out);
        Ok(())
    })?;
    if is_symmetric { mirror(whole, executor) } else { Ok(()) }
}

/// Copies what is below the diagonal to above it.
fn mirror<T: Copy>(mut out: MatMut<'_, T>, executor: &dyn Executor) -> Result<()> {
    let n = out.nrows();
    for top in (0..n).step_by(SQUARE) {
        executor.checkpoint()?;
        for_each_below_diagonal(top..n.min(top + SQUARE), |i, j| out[(j, i)] = out[(i, j)]);
    }
    Ok(())
}

#[allow(unsafe_code)]
fn by_gemm<T: Ring + ComplexField>(a: MatRef<'_, T>, b: MatRef<'_, T>, out: MatMut<'_, T>) {
    assert!(out.shape() == (a.nrows(), b.ncols()) && a.ncols() == b.nrows());
    // SAFETY: each pointer has the shape and the strides of its own view, and only `out`, which is unique, is written.
    unsafe {
        gemm::gemm(
            a.nrows(),
            b.ncols(),
            a.ncols(),
            out.as_ptr_mut(),
            out.col_stride(),
            out.row_stride(),
            false,
            a.as_ptr(),
            a.col_stride(),
            a.row_stride(),
            b.as_ptr(),
            b.col_stride(),
            b.row_stride(),
            T::zeroed(),
            one(),
            false,
            false,
            false,
            gemm::Parallelism::None,
        );
    }
}
