//! Factorisations of one dense matrix in C order, through faer.
//!
//! Each writes its results one after another, in C order and in the dtype of the matrix. A matrix
//! with an infinity or a NaN is dealt with here, and never reaches one of faer's iterative methods.

use arrayd_tensor::{Error, Result, bail, error};
use bytemuck::{cast_slice, cast_slice_mut};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::solvers::Solve;
use faer::{Mat, MatMut, MatRef, Par, Side};
use num_complex::Complex64;

use crate::balance::Balance;
use crate::element::Element;
use crate::executor::{Executor, for_each_block};
use crate::triangle::for_each_below_diagonal;

/// A large system is solved for up to this many right-hand sides at a time. The threads share those panels, whose number is
/// even and does not depend on them.
const PANEL: usize = 128;

/// A matrix of `float64` or `complex128`, which is not empty.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    /// Its elements.
    pub bytes: &'a [u8],
    /// Whether they are complex.
    pub complex: bool,
    /// The number of its rows.
    pub rows: usize,
    /// The number of its columns.
    pub columns: usize,
}

macro_rules! by_dtype {
    ($matrix:ident, $function:ident($out:ident $(, $option:expr)*)) => {
        match $matrix.complex {
            true => $function::<Complex64>($matrix.view(), cast_slice_mut($out) $(, $option)*),
            false => $function::<f64>($matrix.view(), cast_slice_mut($out) $(, $option)*),
        }
    };
}

impl<'a> Matrix<'a> {
    /// Replaces `b`, which has as many rows, with the `x` for which `self @ x == b`.
    pub fn solve(self, b: &mut [u8], executor: &dyn Executor) -> Result<()> {
        by_dtype!(self, solve(b, executor))
    }

    /// Writes the determinant, its sign, and the logarithm of its magnitude.
    pub fn determinant(self, out: &mut [u8]) {
        by_dtype!(self, determinant(out))
    }

    /// Writes the lower Cholesky factor. The matrix is zero above its diagonal, and stands for a
    /// Hermitian one.
    pub fn cholesky(self, out: &mut [u8]) -> Result<()> {
        by_dtype!(self, cholesky(out))
    }

    /// Writes the `min(rows, columns)` rows of `R`, then the first `q_columns` of `Q`: none, as
    /// many as that, or all.
    pub fn qr(self, q_columns: usize, out: &mut [u8]) {
        by_dtype!(self, qr(out, q_columns))
    }

    /// Writes the singular values, descending, then if `vectors` `U` and `Vh`, square if `full`.
    pub fn svd(self, vectors: bool, full: bool, out: &mut [u8]) -> Result<()> {
        by_dtype!(self, svd(out, vectors, full))
    }

    /// Writes the eigenvalues, ascending, then if `vectors` the eigenvectors as columns. The matrix
    /// is as for [`cholesky`](Self::cholesky).
    pub fn eigh(self, vectors: bool, out: &mut [u8]) -> Result<()> {
        by_dtype!(self, eigh(out, vectors))
    }

    /// Writes the eigenvalues, then if `vectors` the eigenvectors as columns, always as `complex128`.
    pub fn eig(self, vectors: bool, out: &mut [u8]) -> Result<()> {
        by_dtype!(self, eig(out, vectors))
    }

    fn view<T: Element>(self) -> MatRef<'a, T> {
        MatRef::from_row_major_slice(cast_slice(self.bytes), self.rows, self.columns)
    }
}

fn elements<T: Element>(a: MatRef<'_, T>) -> impl Iterator<Item = Complex64> {
    (0..a.nrows()).flat_map(move |i| (0..a.ncols()).map(move |j| a[(i, j)].widened()))
}

fn is_finite<T: Element>(a: MatRef<'_, T>) -> bool {
    a.row_iter().all(|row| row.iter().fold(true, |all, x| all & x.widened().is_finite()))
}

/// Writes `values` at the start of `out`, and returns the rest.
fn write<T: Element>(values: impl Iterator<Item = Complex64>, out: &mut [T]) -> &mut [T] {
    let len = values.zip(&mut *out).map(|(value, slot)| *slot = T::narrowed(value)).count();
    &mut out[len..]
}

/// A finite `a` divided by a power of two, and that power, so that no square overflows or vanishes.
fn normalised<T: Element>(a: MatRef<'_, T>) -> (Mat<T>, f64) {
    let largest = elements(a).fold(0.0, |largest, x| x.re.abs().max(x.im.abs()).max(largest));
    let scale = largest.log2().floor().clamp(-1000.0, 1000.0).exp2();
    (Mat::from_fn(a.nrows(), a.ncols(), |i, j| a[(i, j)].scaled(1.0 / scale)), scale)
}

/// LAPACK does not read the imaginary parts on the diagonal of a Hermitian matrix.
fn with_real_diagonal<T: Element>(mut a: Mat<T>) -> Mat<T> {
    (0..a.nrows()).for_each(|i| a[(i, i)] = a[(i, i)].widened().re.into());
    a
}

fn no_convergence(what: &str) -> Error {
    error!(LinalgFailed, "the {what} did not converge")
}

/// The column of the first pivot that is zero. The pivots after it are meaningless.
fn zero_pivot<T: Element>(u: MatRef<'_, T>) -> Option<usize> {
    (0..u.nrows()).find(|&i| u[(i, i)].widened() == Complex64::ZERO)
}

fn solve<T: Element>(a: MatRef<'_, T>, b: &mut [T], executor: &dyn Executor) -> Result<()> {
    let (lu, columns) = (a.partial_piv_lu(), b.len() / a.nrows());
    match zero_pivot(lu.U()) {
        None if a.nrows().min(columns) < PANEL => {
            lu.solve_in_place(MatMut::from_row_major_slice_mut(b, a.nrows(), columns))
        }
        None => {
            let (mut rest, mut panels) =
                (MatMut::from_row_major_slice_mut(b, a.nrows(), columns), Vec::new());
            for left in (1..=columns.div_ceil(PANEL).next_multiple_of(2)).rev() {
                let width = rest.ncols() / left;
                let (panel, beyond) = rest.split_at_col_mut(width);
                panels.push(panel);
                rest = beyond;
            }
            for_each_block(executor, executor.threads(), panels.into_iter(), |panel| {
                lu.solve_in_place(panel);
                Ok(())
            })?;
        }
        Some(_) if !is_finite(a) => b.fill(f64::NAN.into()),
        Some(column) => bail!(LinalgFailed, "the matrix is singular: column {column} has no pivot"),
    }
    Ok(())
}

fn determinant<T: Element>(a: MatRef<'_, T>, out: &mut [T]) {
    let lu = a.partial_piv_lu();
    if zero_pivot(lu.U()).is_some() {
        let results = if is_finite(a) { [0.0, 0.0, f64::NEG_INFINITY] } else { [f64::NAN; 3] };
        return out.copy_from_slice(&results.map(T::from));
    }
    let mut sign = Complex64::from(if is_odd(lu.P().arrays().0) { -1.0 } else { 1.0 });
    let (mut size, mut log, mut in_range) = (1.0_f64, 0.0, true);
    for pivot in (0..a.nrows()).map(|i| lu.U()[(i, i)].widened()) {
        let length = pivot.norm();
        sign *= if pivot.im == 0.0 { pivot.re.signum().into() } else { pivot / length };
        (size, log) = (size * length, log + length.ln());
        in_range &= size.is_normal();
    }
    // The product of the pivots is more accurate than `exp(log)`, unless a partial product overflowed or underflowed.
    let size = if in_range { size } else { log.exp() };
    write([sign * size, sign, log.into()].into_iter(), out);
}

fn is_odd(permutation: &[usize]) -> bool {
    let (mut order, mut odd) = (permutation.to_vec(), false);
    for i in 0..order.len() {
        while order[i] != i {
            let target = order[i];
            order.swap(i, target);
            odd = !odd;
        }
    }
    odd
}

fn cholesky<T: Element>(a: MatRef<'_, T>, out: &mut [T]) -> Result<()> {
    let n = a.nrows();
    if !is_finite(a) {
        write((0..n * n).map(|at| if at % n <= at / n { f64::NAN } else { 0.0 }.into()), out);
        return Ok(());
    }
    // faer is quickest on columns, so the matrix is transposed into `out`, factorised there, and transposed back.
    out.fill(0.0.into());
    let mut factor = MatMut::from_column_major_slice_mut(out, n, n);
    for_each_below_diagonal(0..n, |i, j| factor[(i, j)] = a[(i, j)]);
    (0..n).for_each(|i| factor[(i, i)] = a[(i, i)].widened().re.into());
    let mut scratch = MemBuffer::new(cholesky_in_place_scratch::<T>(n, Par::Seq, Default::default()));
    cholesky_in_place(
        factor.as_mut(),
        Default::default(),
        Par::Seq,
        MemStack::new(&mut scratch),
        Default::default(),
    )
    .map_err(|_| error!(LinalgFailed, "the matrix is not positive definite"))?;
    for_each_below_diagonal(0..n, |i, j| factor[(j, i)] = std::mem::replace(&mut factor[(i, j)], 0.0.into()));
    (0..n).for_each(|i| factor[(i, i)] = factor[(i, i)].widened().re.into());
    Ok(())
}

fn qr<T: Element>(a: MatRef<'_, T>, out: &mut [T], q_columns: usize) {
    let (m, n) = a.shape();
    if !is_finite(a) {
        return out.fill(f64::NAN.into());
    }
    let (a, scale) = normalised(a);
    let qr = a.qr();
    let r = qr.thin_R();
    // LAPACK's `R` has a real diagonal, so its phases move to `Q`.
    let phase = |i: usize| match r[(i, i)].widened() {
        Complex64 { im: 0.0, .. } => Complex64::ONE,
        diagonal => diagonal / diagonal.norm().copysign(diagonal.re),
    };
    let phases: Vec<_> = (0..r.nrows()).map(phase).collect();
    let rotated = elements(r).enumerate().map(|(at, x)| match (at / n, at % n) {
        (i, j) if i == j => x.norm().copysign(x.re).into(),
        (i, j) if i < j => x * phases[i].conj(),
        _ => Complex64::ZERO,
    });
    let rest = write(rotated.map(|x| x * scale), out);
    if q_columns > 0 {
        let q = if q_columns == m { qr.compute_Q() } else { qr.compute_thin_Q() };
        let rotate = |(at, x)| phases.get(at % q_columns).map_or(x, |phase| x * phase);
        write(elements(q.as_ref()).enumerate().map(rotate), rest);
    }
}

fn svd<T: Element>(a: MatRef<'_, T>, out: &mut [T], vectors: bool, full: bool) -> Result<()> {
    if elements(a).any(Complex64::is_nan) {
        bail!(LinalgFailed, "the singular values cannot converge, since the matrix holds a NaN");
    } else if !is_finite(a) {
        out.fill(f64::NAN.into());
        return Ok(());
    }
    let (a, scale) = normalised(a);
    let failed = |_| no_convergence("singular values");
    if !vectors {
        write(a.singular_values().map_err(failed)?.into_iter().map(|s| (s * scale).into()), out);
        return Ok(());
    }
    let svd = if full { a.svd() } else { a.thin_svd() }.map_err(failed)?;
    let rest = write(elements(svd.S().column_vector().as_mat()).map(|s| s * scale), out);
    let rest = write(elements(svd.U()), rest);
    write(elements(svd.V().transpose()).map(|x| x.conj()), rest);
    Ok(())
}

fn eigh<T: Element>(a: MatRef<'_, T>, out: &mut [T], vectors: bool) -> Result<()> {
    if !is_finite(a) {
        out.fill(f64::NAN.into());
        return Ok(());
    }
    let (a, scale) = normalised(a);
    let (a, failed) = (with_real_diagonal(a), |_| no_convergence("eigenvalues"));
    if !vectors {
        let values = a.self_adjoint_eigenvalues(Side::Lower).map_err(failed)?;
        write(values.into_iter().map(|value| (value * scale).into()), out);
        return Ok(());
    }
    let eigen = a.self_adjoint_eigen(Side::Lower).map_err(failed)?;
    let rest = write(elements(eigen.S().column_vector().as_mat()).map(|value| value * scale), out);
    write(elements(eigen.U()), rest);
    Ok(())
}

fn eig<T: Element>(a: MatRef<'_, T>, out: &mut [Complex64], vectors: bool) -> Result<()> {
    let n = a.nrows();
    if !is_finite(a) {
        bail!(LinalgFailed, "the matrix must not hold an infinity or a NaN");
    }
    // faer measures gaps between eigenvalues against the norm, and would divide by it.
    if elements(a).all(|x| x == Complex64::ZERO) {
        out.fill(Complex64::ZERO);
        out[n..].iter_mut().step_by(n + 1).for_each(|x| *x = Complex64::ONE);
        return Ok(());
    }
    let (balance, balanced) = Balance::of(a);
    let (a, scale) = normalised(balanced.as_ref());
    drop(balanced);
    let failed = |_| no_convergence("eigenvalues");
    if !vectors {
        write(a.eigenvalues().map_err(failed)?.into_iter().map(|value| value * scale), out);
        return Ok(());
    }
    let eigen = a.eigen().map_err(failed)?;
    let rest = write(elements(eigen.S().column_vector().as_mat()).map(|value| value * scale), out);
    drop(a);
    let vectors = balance.restore(eigen.U());
    // As in LAPACK, each vector has length 1, and its largest element is real.
    let factor = |j: usize| {
        let vector = || elements(vectors.col(j).as_mat());
        let largest = vector().max_by(|x, y| x.norm().total_cmp(&y.norm())).unwrap_or(Complex64::ONE);
        let length = vector().map(Complex64::norm).fold(0.0, f64::hypot);
        largest.conj() / largest.norm().copysign(largest.re) / length
    };
    let factors: Vec<_> = (0..n).map(factor).collect();
    write(elements(vectors.as_ref()).zip(factors.iter().cycle()).map(|(x, factor)| x * factor), rest);
    Ok(())
}
