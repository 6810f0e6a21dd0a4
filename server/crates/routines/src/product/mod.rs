//! Matrix products: gemm's or faer's for floats, and our own loops for vectors, integers and the smallest matrices.

mod panels;
mod thin;

use std::num::Wrapping;
use std::ops::{Add, Mul};

use arrayd_tensor::{DType, Layout, Result, bail};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use faer::linalg::matmul::matmul;
use faer::traits::ComplexField;
use faer::traits::math_utils::one;
use faer::{Accum, MatMut, MatRef, Par};
use num_complex::{Complex32, Complex64};

use self::thin::Thin;
use crate::executor::{Executor, for_each_block};

/// Up to this many multiplications, a library call costs more than the product.
const TINY: usize = 64;

/// The [`cost`] that is worth a second thread.
const SHARED: usize = 1 << 22;

/// The [`cost`] between checkpoints: about a tenth of a second.
const BLOCK: usize = 1 << 32;

/// The most elements of a result that are written between checkpoints, which matters when the sums are short.
const BLOCK_RESULT: usize = 1 << 25;

/// A result up to this many elements is too small to split, so threads split the inner dimension.
const SMALL_RESULT: usize = 64 * 64;

/// The multiplications of the plain loop between checkpoints.
const PLAIN_BLOCK: usize = 1 << 22;

/// Matrices in the last two axes of a layout.
#[derive(Clone, Copy)]
pub struct Matrices<'a> {
    /// The whole buffer.
    pub bytes: &'a [u8],
    /// Where the elements lie in it, which [`reads_in_place`] must allow.
    pub layout: &'a Layout,
}

/// Whether [`multiply`] takes this layout. It takes every dense one.
pub fn reads_in_place(dtype: DType, layout: &Layout) -> bool {
    let [row, column] = MatrixLayout::of(layout).strides;
    match (row, column) {
        (1.., 1) => true,
        (1, 1..) => !dtype.is_integer(),
        _ => false,
    }
}

/// Whether `a @ b` is quicker with a dense copy of `a`. A large one that is transposed takes twice as long.
pub fn is_faster_if_dense(a: &Layout, b: &Layout) -> bool {
    let (left, right) = (MatrixLayout::of(a), MatrixLayout::of(b));
    left.strides[1] != 1 && left.rows.min(right.columns) >= 384
}

/// Whether `a @ b` is one matrix times its own transpose.
pub fn is_symmetric(a: Matrices<'_>, b: Matrices<'_>) -> bool {
    std::ptr::eq(a.bytes, b.bytes)
        && (a.layout.shape.len(), a.layout.offset) == (2, b.layout.offset)
        && a.layout.axes().eq(b.layout.axes().rev())
}

/// Writes `a @ b` densely. Neither is empty. Of a large result that [`is_symmetric`], only half is computed.
pub fn multiply(
    dtype: DType,
    a: Matrices<'_>,
    b: Matrices<'_>,
    is_symmetric: bool,
    out: &mut [u8],
    executor: &dyn Executor,
) -> Result<()> {
    let batch = Batch { a, b, is_symmetric, executor };
    match (dtype, dtype.size()) {
        (DType::Float32, _) => batch.floats::<f32>(out),
        (DType::Float64, _) => batch.floats::<f64>(out),
        (DType::Complex64, _) => batch.floats::<Complex32>(out),
        (DType::Complex128, _) => batch.floats::<Complex64>(out),
        _ if !dtype.is_integer() => bail!(Internal, "there is no matrix product of {dtype}"),
        (_, 1) => batch.integers::<Wrapping<u8>>(out),
        (_, 2) => batch.integers::<Wrapping<u16>>(out),
        (_, 4) => batch.integers::<Wrapping<u32>>(out),
        _ => batch.integers::<Wrapping<u64>>(out),
    }
}

/// The bits of the product of two real vectors of `len`, as [`multiply`] makes it, if that needs no checkpoint. Each is given
/// from its first element on, with its stride.
#[inline]
pub fn short_dot(dtype: DType, a: (&[u8], usize), b: (&[u8], usize), len: usize) -> Option<u64> {
    fn of<T: Ring>((a, a_stride): (&[u8], usize), (b, b_stride): (&[u8], usize), len: usize) -> T {
        let (a, b) = (cast_slice::<_, T>(a), cast_slice::<_, T>(b));
        if len <= TINY {
            (0..len).map(|at| a[at * a_stride] * b[at * b_stride]).fold(T::zeroed(), T::add)
        } else {
            thin::dot(a, b, [a_stride, b_stride], len)
        }
    }
    match dtype {
        _ if len > thin::LONG => None,
        DType::Float32 => Some(of::<f32>(a, b, len).to_bits().into()),
        DType::Float64 => Some(of::<f64>(a, b, len).to_bits()),
        _ => None,
    }
}

trait Ring: Pod + Send + Sync + Add<Output = Self> + Mul<Output = Self> {}

impl<T: Pod + Send + Sync + Add<Output = T> + Mul<Output = T>> Ring for T {}

/// The shape and the strides of one matrix. An axis of length 1 counts as contiguous.
#[derive(Clone, Copy)]
struct MatrixLayout {
    rows: usize,
    columns: usize,
    strides: [isize; 2],
}

impl MatrixLayout {
    fn of(layout: &Layout) -> Self {
        let (&[.., rows, columns], &[.., row, column]) = (&layout.shape[..], &layout.strides[..]) else {
            unreachable!("a matrix has two axes")
        };
        Self {
            rows,
            columns,
            strides: [if rows == 1 { 1 } else { row }, if columns == 1 { 1 } else { column }],
        }
    }

    fn view<T>(self, data: &[T]) -> MatRef<'_, T> {
        match self.strides.map(isize::unsigned_abs) {
            [row, 1] => MatRef::from_row_major_slice_with_stride(data, self.rows, self.columns, row),
            [_, column] => MatRef::from_column_major_slice_with_stride(data, self.rows, self.columns, column),
        }
    }
}

struct Batch<'a> {
    a: Matrices<'a>,
    b: Matrices<'a>,
    is_symmetric: bool,
    executor: &'a dyn Executor,
}

impl Batch<'_> {
    /// Calls `product` with each pair of matrices, from their first elements on, and their result.
    fn each<T: Pod>(
        &self,
        out: &mut [u8],
        mut product: impl FnMut(&[T], &[T], &mut [T]) -> Result<()>,
    ) -> Result<()> {
        let (a, b) = (cast_slice::<_, T>(self.a.bytes), cast_slice::<_, T>(self.b.bytes));
        if self.a.layout.shape.len() == 2 {
            return product(&a[self.a.layout.offset..], &b[self.b.layout.offset..], cast_slice_mut(out));
        }
        let starts = |x: Matrices<'_>| x.layout.select(0..x.layout.shape.len() - 2).coalesced();
        let (a_starts, b_starts) = (starts(self.a), starts(self.b));
        let left = MatrixLayout::of(self.a.layout);
        let len = left.rows * MatrixLayout::of(self.b.layout).columns;
        // A small product has no checkpoint of its own.
        let per_block = (PLAIN_BLOCK / len.saturating_mul(left.columns)).max(1);
        let mut next_checkpoint = per_block;
        for (at, out) in cast_slice_mut(out).chunks_exact_mut(len).enumerate() {
            if at == next_checkpoint {
                next_checkpoint += per_block;
                self.executor.checkpoint()?;
            }
            product(&a[a_starts.place(at)..], &b[b_starts.place(at)..], out)?;
        }
        Ok(())
    }

    fn floats<T: Ring + ComplexField>(&self, out: &mut [u8]) -> Result<()> {
        let (left, right) = (MatrixLayout::of(self.a.layout), MatrixLayout::of(self.b.layout));
        let is_tiny = (left.rows * left.columns).saturating_mul(right.columns) <= TINY;
        self.each::<T>(out, |a, b, out| {
            if is_tiny {
                by_elements(a, left, b, right, false, out);
                return Ok(());
            }
            if let Some(thin) = Thin::of(a, left, b, right).filter(|_| T::IS_REAL) {
                return thin.multiply(out, self.executor);
            }
            let out = MatMut::from_row_major_slice_mut(out, left.rows, right.columns);
            let (a, b) = (left.view(a), right.view(b));
            if panels::is_suitable(a, b) {
                panels::multiply(a, b, self.is_symmetric, out, self.executor)
            } else {
                in_blocks(a, b, out, self.executor.threads(), self.executor)
            }
        })
    }

    fn integers<T: Ring>(&self, out: &mut [u8]) -> Result<()> {
        let (left, right) = (MatrixLayout::of(self.a.layout), MatrixLayout::of(self.b.layout));
        // A block is some rows of the result. If even one is too much, its sums are made `depth` terms at a time.
        let rows = (PLAIN_BLOCK / (right.rows * right.columns)).max(1);
        let depth = (PLAIN_BLOCK / right.columns).max(1);
        let [a_row, b_row] = [left, right].map(|x| x.strides[0].unsigned_abs());
        self.each::<T>(out, |a, b, out| {
            if left.rows <= rows && left.columns <= depth {
                by_rows(a, left, b, right, false, out);
                return Ok(());
            }
            let blocks = out.chunks_mut(rows * right.columns).enumerate();
            for_each_block(self.executor, self.executor.threads(), blocks, |(index, out)| {
                (0..left.columns).step_by(depth).try_for_each(|first| {
                    let part = MatrixLayout { columns: depth.min(left.columns - first), ..left };
                    by_rows(
                        &a[index * rows * a_row + first..],
                        part,
                        &b[first * b_row..],
                        right,
                        first > 0,
                        out,
                    );
                    self.executor.checkpoint()
                })
            })
        })
    }
}

/// Makes each element of `out` as one sum, which starts from what is there if `accumulates`.
fn by_elements<T: Ring>(
    a: &[T],
    left: MatrixLayout,
    b: &[T],
    right: MatrixLayout,
    accumulates: bool,
    out: &mut [T],
) {
    let [[a_row, a_column], [b_row, b_column]] = [left, right].map(|x| x.strides.map(isize::unsigned_abs));
    for (i, row) in out.chunks_exact_mut(right.columns).enumerate() {
        for (j, element) in row.iter_mut().enumerate() {
            let terms = (0..left.columns).map(|k| a[i * a_row + k * a_column] * b[k * b_row + j * b_column]);
            *element = terms.fold(if accumulates { *element } else { T::zeroed() }, T::add);
        }
    }
}

/// As [`by_elements`], but makes each row of `out` from multiples of the rows of `b`, which are contiguous.
fn by_rows<T: Ring>(
    a: &[T],
    left: MatrixLayout,
    b: &[T],
    right: MatrixLayout,
    accumulates: bool,
    out: &mut [T],
) {
    if right.columns < 8 {
        return by_elements(a, left, b, right, accumulates, out);
    }
    let [a_row, b_row] = [left, right].map(|x| x.strides[0].unsigned_abs());
    for (i, row) in out.chunks_exact_mut(right.columns).enumerate() {
        if !accumulates {
            row.fill(T::zeroed());
        }
        for (k, &factor) in a[i * a_row..][..left.columns].iter().enumerate() {
            row.iter_mut().zip(&b[k * b_row..]).for_each(|(sum, &term)| *sum = *sum + factor * term);
        }
    }
}

/// About the time of a product, in `float32` multiplications. A thin one is bound by memory, and
/// takes as long as one of 16 rows or columns.
fn cost<T: ComplexField>(m: usize, k: usize, n: usize) -> usize {
    let weight = size_of::<T>() / 4 * if T::IS_REAL { 1 } else { 2 };
    (m.max(16) * k).saturating_mul(n.max(16)).saturating_mul(weight)
}

/// Splits a product into one block for each of `threads`, and further only where a block would go too long
/// without a checkpoint. Few blocks are quickest, since each packs its operands again.
fn in_blocks<T: Ring + ComplexField>(
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
    mut out: MatMut<'_, T>,
    threads: usize,
    executor: &dyn Executor,
) -> Result<()> {
    let (m, k, n) = (a.nrows(), a.ncols(), b.ncols());
    let cost = cost::<T>(m, k, n);
    let shared = threads > 1 && cost >= SHARED;
    if !shared && cost <= BLOCK && m * n <= BLOCK_RESULT {
        matmul(out, Accum::Replace, a, b, one(), Par::Seq);
        return Ok(());
    }
    let (first_threads, second_threads) = if shared { (threads / 2, threads - threads / 2) } else { (1, 1) };
    let cut = |len: usize| (len * first_threads / (first_threads + second_threads)).max(1);
    let both = |(a0, b0, out0), (a1, b1, out1)| {
        let halves = [(a0, b0, out0, first_threads), (a1, b1, out1, second_threads)].into_iter();
        for_each_block(executor, if shared { 2 } else { 1 }, halves, |(a, b, out, threads)| {
            in_blocks(a, b, out, threads, executor)
        })
    };
    if k > m.max(n) && m * n <= SMALL_RESULT {
        let ((a0, a1), (b0, b1)) = (a.split_at_col(cut(k)), b.split_at_row(cut(k)));
        let mut rest = vec![T::zeroed(); m * n];
        let later = MatMut::from_row_major_slice_mut(&mut rest, m, n);
        both((a0, b0, out.as_mut()), (a1, b1, later))?;
        rest.iter().enumerate().for_each(|(at, &term)| out[(at / n, at % n)] += term);
        Ok(())
    } else if m >= 2 * n || n == 1 {
        // Blocks are left higher than wide, since faer packs the operands of a wide one slowly.
        let ((a0, a1), (out0, out1)) = (a.split_at_row(cut(m)), out.split_at_row_mut(cut(m)));
        both((a0, b, out0), (a1, b, out1))
    } else {
        let ((b0, b1), (out0, out1)) = (b.split_at_col(cut(n)), out.split_at_col_mut(cut(n)));
        both((a, b0, out0), (a, b1, out1))
    }
}
