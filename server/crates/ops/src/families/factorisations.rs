//! Factorisations of stacks of matrices. As in NumPy, all are computed in double precision.

use std::sync::Arc;

use arrayd_graph::{Builder, Factor, Function, Reducer, Routine, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, Tuple, bail};

use crate::contraction::{adjoint, reduced};
use crate::elementwise::{binary, unary, unsupported};
use crate::formula::term;
use crate::object::Object;
use crate::views::zero_padded;
use crate::{Op, Yields};

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("linalg.cholesky(x|a, *, upper=False)", cholesky)
            .summary("The triangular factor of a positive definite matrix, of which only that triangle is read.")
            .example("linalg.cholesky([[4, 2], [2, 10]])"),
        Op::new("linalg.det(x|a)", |g: &mut Builder, x: Value| determinant(g, &x).map(|[det, ..]| det))
            .summary("The determinant.")
            .example("linalg.det([[1, 3], [0, 1]])"),
        Op::new("linalg.slogdet(x|a)", slogdet)
            .yields(Yields::Tuple, &["sign", "logabsdet"])
            .summary("The `sign` of the determinant, and `logabsdet`, the logarithm of its magnitude.")
            .example("linalg.slogdet([[0, 1], [1, 0]])"),
        Op::new("linalg.qr(x|a, mode=\"reduced\")", qr)
            .yields(Yields::Tensors, &["Q", "R"])
            .summary("An orthonormal `Q` and an upper triangular `R` whose product is `x`. With `\"complete\"`, `Q` is square; `\"r\"` gives only `R`.")
            .example("linalg.qr([[2, 1], [0, 4]]).R"),
        Op::new("linalg.svd(x|a, full_matrices=True, compute_uv=True, hermitian=False)", svd)
            .yields(Yields::Tensors, &["U", "S", "Vh"])
            .summary("`U`, the descending singular values `S`, and `Vh`, or only `S`. If `hermitian`, only the lower triangle is read.")
            .example("linalg.svd([[2, 0], [0, -4]]).S"),
        Op::new("linalg.svdvals(x)", |g: &mut Builder, x: Value| singular_values(g, &x))
            .summary("The singular values, descending.")
            .example("linalg.svdvals([[2, 0], [0, -4]])"),
        Op::new("linalg.eigh(x|a, UPLO=\"L\")", |g: &mut Builder, x: Value, side: Arc<str>| eigh(g, &x, &side, true))
            .yields(Yields::Tuple, &["eigenvalues", "eigenvectors"])
            .summary("The ascending `eigenvalues` of a Hermitian matrix, and its `eigenvectors` as columns. Only the triangle `\"L\"` or `\"U\"` is read.")
            .example("linalg.eigh([[4, 0], [0, 2]]).eigenvalues"),
        Op::new("linalg.eigvalsh(x|a, UPLO=\"L\")", |g: &mut Builder, x: Value, side: Arc<str>| eigh(g, &x, &side, false))
            .summary("The eigenvalues of `linalg.eigh` alone.")
            .example("linalg.eigvalsh([[4, 0], [0, 2]])"),
        Op::new("linalg.eig(x|a)", |g: &mut Builder, x: Value| eig(g, &x, true))
            .yields(Yields::Tuple, &["eigenvalues", "eigenvectors"])
            .summary("The `eigenvalues` of any square matrix, and its `eigenvectors` as columns. They are real if `x` and all the eigenvalues are.")
            .example("linalg.eig([[2, 1], [0, 4]]).eigenvalues"),
        Op::new("linalg.eigvals(x|a)", |g: &mut Builder, x: Value| eig(g, &x, false))
            .summary("The eigenvalues of `linalg.eig` alone.")
            .example("linalg.eigvals([[2, 1], [0, 4]])"),
    ]
}

/// The rows and the columns of a stack of matrices.
pub(super) fn matrix_shape(x: &Value) -> Result<(usize, usize)> {
    match *x.shape() {
        [.., rows, columns] => Ok((rows, columns)),
        _ => bail!(LinalgFailed, "needs a tensor of rank 2 or more, not of shape {}", Tuple(x.shape())),
    }
}

/// The side of a stack of square matrices.
pub(super) fn side(x: &Value) -> Result<usize> {
    match matrix_shape(x)? {
        (rows, columns) if rows == columns => Ok(rows),
        (rows, columns) => bail!(LinalgFailed, "needs square matrices, not {rows} by {columns}"),
    }
}

/// The dtype of what is computed from `x`.
pub(super) fn result_dtype(x: &Value) -> Result<DType> {
    match x.dtype() {
        dtype if dtype.kind() < Kind::Float => Ok(DType::Float64),
        dtype if dtype.working() != dtype => Err(unsupported(dtype)),
        dtype => Ok(dtype),
    }
}

pub(super) fn doubled(g: &mut Builder, x: &Value) -> Result<Value> {
    g.cast(x, result_dtype(x)?.promote(DType::Float64))
}

/// The first `columns` of an identity matrix for each matrix of `x`, in its dtype.
pub(super) fn identities(g: &mut Builder, x: &Value, rows: usize, columns: usize) -> Result<Value> {
    let ones = g.full(Scalar::Int(1), x.dtype(), &[rows, columns])?;
    let identity = g.band(&ones, 0, 0)?;
    g.broadcast(&identity, &[&x.shape()[..x.rank() - 2], &[rows, columns]].concat())
}

/// Computes `factor` at once, so that it runs only once and a failure is reported for this step. The first
/// input is not empty unless the result is.
pub(super) fn factorise(g: &mut Builder, factor: Factor, inputs: &[&Value], core: &[usize]) -> Result<Value> {
    let a = inputs[0];
    matrix_shape(a)?;
    let dtype = if matches!(factor, Factor::Eig { .. }) { DType::Complex128 } else { a.dtype() };
    let results = g.routine(Routine::Factor(factor), inputs, a.rank() - 2, dtype, core)?;
    g.materialise(&results)
}

/// The results of a factorisation of `a`, each with its shape for one matrix.
fn results<const N: usize>(
    g: &mut Builder,
    factor: Factor,
    a: &Value,
    cores: [&[usize]; N],
) -> Result<[Value; N]> {
    let lens = cores.map(|core| core.iter().copied().fold(1, usize::saturating_mul));
    let packed = factorise(g, factor, &[a], &[lens.into_iter().fold(0, usize::saturating_add)])?;
    let (axis, mut start, mut parts) = (a.rank() - 2, 0, cores.map(|_| packed.clone()));
    for ((part, core), len) in parts.iter_mut().zip(cores).zip(lens) {
        let flat = g.slice(&packed, axis, start..start + len)?;
        *part = g.reshape(&flat, &[&a.shape()[..axis], core].concat())?;
        start += len;
    }
    Ok(parts)
}

/// The lower triangle of a Hermitian matrix, from the triangle of `x` that is to be read.
fn lower_triangle(g: &mut Builder, x: &Value, upper: bool) -> Result<Value> {
    let (n, x) = (side(x)?, doubled(g, x)?);
    let x = if upper { adjoint(g, &x)? } else { x };
    g.band(&x, -(n as i64), 0)
}

/// The Hermitian matrix that has the lower triangle of `x`.
pub(super) fn mirrored(g: &mut Builder, x: &Value) -> Result<Value> {
    let (n, x) = (side(x)? as i64, g.cast(x, result_dtype(x)?)?);
    let (below, real) = (g.band(&x, -n, -1)?, g.cast(&x, x.dtype().real())?);
    let (above, diagonal) = (adjoint(g, &below)?, g.band(&real, 0, 0)?);
    let sides = (term(&below) + &above).value(g)?;
    (term(&sides) + &diagonal).value(g)
}

fn cholesky(g: &mut Builder, x: Value, upper: bool) -> Result<Value> {
    let (n, a) = (side(&x)?, lower_triangle(g, &x, upper)?);
    let lower = factorise(g, Factor::Cholesky, &[&a], &[n, n])?;
    let factor = if upper { adjoint(g, &lower)? } else { lower };
    g.cast(&factor, result_dtype(&x)?)
}

/// The determinant, its sign, and the logarithm of its magnitude.
fn determinant(g: &mut Builder, x: &Value) -> Result<[Value; 3]> {
    let (n, dtype, a) = (side(x)?, result_dtype(x)?, doubled(g, x)?);
    let [det, sign, log] = if n == 0 {
        let mut each = |number| g.full(Scalar::Int(number), dtype, &x.shape()[..x.rank() - 2]);
        [each(1)?, each(1)?, each(0)?]
    } else {
        results(g, Factor::Determinant, &a, [&[]; 3])?
    };
    Ok([g.cast(&det, dtype)?, g.cast(&sign, dtype)?, g.cast(&log, dtype.real())?])
}

fn slogdet(g: &mut Builder, x: Value) -> Result<Object> {
    let [_, sign, log] = determinant(g, &x)?;
    Object::named(g, &["sign", "logabsdet"], [sign, log])
}

fn qr(g: &mut Builder, x: Value, mode: Arc<str>) -> Result<Object> {
    if !matches!(&*mode, "reduced" | "complete" | "r") {
        bail!(InvalidArgument, "mode must be \"reduced\", \"complete\" or \"r\", not {mode:?}");
    }
    let ((m, n), dtype, a) = (matrix_shape(&x)?, result_dtype(&x)?, doubled(g, &x)?);
    let (k, rows) = (m.min(n), x.rank() - 2);
    let inner = if &*mode == "complete" { m } else { k };
    let q_columns = if &*mode == "r" { 0 } else { inner };
    let [r, q] = match k {
        0 => [identities(g, &a, 0, n)?, identities(g, &a, m, q_columns)?],
        _ => results(g, Factor::Qr { q_columns }, &a, [&[k, n], &[m, q_columns]])?,
    };
    let (q, r) = (g.cast(&q, dtype)?, g.cast(&r, dtype)?);
    let r = zero_padded(g, &r, rows, [0, inner - k])?;
    if &*mode == "r" { Ok(r.into()) } else { Object::named(g, &["Q", "R"], [q, r]) }
}

pub(super) fn singular_values(g: &mut Builder, x: &Value) -> Result<Value> {
    let ((m, n), a) = (matrix_shape(x)?, doubled(g, x)?);
    let values = factorise(g, Factor::Svd { vectors: false, full: false }, &[&a], &[m.min(n)])?;
    g.cast(&values, result_dtype(x)?.real())
}

/// `U`, `S` and `Vh`, in double precision.
pub(super) fn singular_vectors(g: &mut Builder, x: &Value, full: bool) -> Result<[Value; 3]> {
    let ((m, n), a) = (matrix_shape(x)?, doubled(g, x)?);
    let k = m.min(n);
    let (left, right) = if full { (m, n) } else { (k, k) };
    let [s, u, vh] = match k {
        0 => [singular_values(g, &a)?, identities(g, &a, m, left)?, identities(g, &a, right, n)?],
        _ => results(g, Factor::Svd { vectors: true, full }, &a, [&[k], &[m, left], &[right, n]])?,
    };
    Ok([u, g.cast(&s, DType::Float64)?, vh])
}

fn svd(g: &mut Builder, x: Value, full: bool, vectors: bool, hermitian: bool) -> Result<Object> {
    let x = if hermitian { mirrored(g, &x)? } else { x };
    if !vectors {
        return singular_values(g, &x).map(Object::Tensor);
    }
    let ([u, s, vh], dtype) = (singular_vectors(g, &x, full)?, result_dtype(&x)?);
    let parts = [g.cast(&u, dtype)?, g.cast(&s, dtype.real())?, g.cast(&vh, dtype)?];
    Object::named(g, &["U", "S", "Vh"], parts)
}

fn eigh(g: &mut Builder, x: &Value, triangle: &str, vectors: bool) -> Result<Object> {
    let upper = match triangle {
        "L" | "l" => false,
        "U" | "u" => true,
        _ => bail!(InvalidArgument, "UPLO must be \"L\" or \"U\", not {triangle:?}"),
    };
    let (n, dtype, a) = (side(x)?, result_dtype(x)?, lower_triangle(g, x, upper)?);
    let parts = results(g, Factor::Eigh { vectors }, &a, [&[n], &[n, n * usize::from(vectors)]])?;
    eigensystem(g, parts, [dtype.real(), dtype], vectors)
}

fn eig(g: &mut Builder, x: &Value, vectors: bool) -> Result<Object> {
    let (n, mut dtype, a) = (side(x)?, result_dtype(x)?, doubled(g, x)?);
    let parts = results(g, Factor::Eig { vectors }, &a, [&[n], &[n, n * usize::from(vectors)]])?;
    if dtype.kind() != Kind::Complex {
        let (values, zero) = (g.flatten(&parts[0])?, Scalar::Int(0));
        let imag = unary(g, Function::Imag, &values)?;
        let is_complex = binary(g, Function::NotEqual, &imag, zero)?;
        let any_complex = reduced(g, Reducer::Max, &is_complex, &[0])?;
        if g.item(&any_complex)? == Scalar::Bool(true) {
            dtype = dtype.promote(DType::Complex64);
        }
    }
    eigensystem(g, parts, [dtype; 2], vectors)
}

fn eigensystem(g: &mut Builder, parts: [Value; 2], dtypes: [DType; 2], vectors: bool) -> Result<Object> {
    let [values, columns] = [g.cast(&parts[0], dtypes[0])?, g.cast(&parts[1], dtypes[1])?];
    if vectors {
        Object::named(g, &["eigenvalues", "eigenvectors"], [values, columns])
    } else {
        Ok(values.into())
    }
}
