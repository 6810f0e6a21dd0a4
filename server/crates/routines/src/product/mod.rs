//! Matrix products: gemm's or faer's for floats, and a plain loop for integers and for the smallest matrices.

mod panels;

use std::num::Wrapping;
use std::ops::{Add, Mul};

use arrayd_tensor::{Cancel, DType, Layout, Result, bail};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use faer::linalg::matmul::matmul;
use faer::traits::ComplexField;
use faer::traits::math_utils::one;
use faer::{Accum, MatMut, MatRef, Par};
use num_complex::{Complex32, Complex64};
use rayon::prelude::*;

/// Up to this many multiplications, a library call costs more than the product.
const TINY: usize = 64;

/// The [`cost`] that is worth a second thread.
const SHARED: usize = 1 << 22;

/// The [`cost`] between looks at the cancel token: about a tenth of a second.
const BLOCK: usize = 1 << 32;

/// A result up to this many elements is too small to divide, so threads divide the sums.
const SMALL_RESULT: usize = 64 * 64;

/// The multiplications of the plain loop between looks at the cancel token.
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
    let [row, column] = Form::of(layout).strides;
    match (row, column) {
        (1.., 1) => true,
        (1, 1..) => !dtype.is_integer(),
        _ => false,
    }
}

/// Whether `a @ b` is quicker with a dense copy of `a`. A large one that is transposed takes twice as long.
pub fn repays_a_copy(a: &Layout, b: &Layout) -> bool {
    let (left, right) = (Form::of(a), Form::of(b));
    left.strides[1] != 1 && left.rows.min(right.columns) >= 384
}

/// Writes `a @ b` densely. Neither is empty. If `parallel`, it uses the rayon pool that it runs on.
pub fn multiply(
    dtype: DType,
    a: Matrices<'_>,
    b: Matrices<'_>,
    out: &mut [u8],
    cancel: &Cancel,
    parallel: bool,
) -> Result<()> {
    let threads = if parallel { rayon::current_num_threads() } else { 1 };
    let batch = Batch { a, b, cancel, threads };
    match (dtype, dtype.size()) {
        (DType::Float32, _) => batch.floats::<f32>(out),
        (DType::Float64, _) => batch.floats::<f64>(out),
        (DType::Complex64, _) => batch.floats::<Complex32>(out),
        (DType::Complex128, _) => batch.floats::<Complex64>(out),
        _ if !dtype.is_integer() => bail!(Internal, "there is no matrix product of {dtype}"),
        (_, 1) => batch.plainly::<Wrapping<u8>>(out),
        (_, 2) => batch.plainly::<Wrapping<u16>>(out),
        (_, 4) => batch.plainly::<Wrapping<u32>>(out),
        _ => batch.plainly::<Wrapping<u64>>(out),
    }
}

trait Ring: Pod + Send + Sync + Add<Output = Self> + Mul<Output = Self> {}

impl<T: Pod + Send + Sync + Add<Output = T> + Mul<Output = T>> Ring for T {}

/// The shape and the strides of one matrix. An axis of length 1 counts as contiguous.
#[derive(Clone, Copy)]
struct Form {
    rows: usize,
    columns: usize,
    strides: [isize; 2],
}

impl Form {
    fn of(layout: &Layout) -> Self {
        let at = layout.shape.len() - 2;
        let strides = [at, at + 1].map(|axis| if layout.shape[axis] == 1 { 1 } else { layout.strides[axis] });
        Self { rows: layout.shape[at], columns: layout.shape[at + 1], strides }
    }

    fn over<T>(self, data: &[T]) -> MatRef<'_, T> {
        match self.strides.map(isize::unsigned_abs) {
            [row, 1] => MatRef::from_row_major_slice_with_stride(data, self.rows, self.columns, row),
            [_, column] => MatRef::from_column_major_slice_with_stride(data, self.rows, self.columns, column),
        }
    }
}

struct Batch<'a> {
    a: Matrices<'a>,
    b: Matrices<'a>,
    cancel: &'a Cancel,
    threads: usize,
}

impl Batch<'_> {
    /// Calls `product` with each pair of matrices, from their first elements on, and their result.
    fn each<T: Pod>(
        &self,
        out: &mut [u8],
        mut product: impl FnMut(&[T], &[T], &mut [T]) -> Result<()>,
    ) -> Result<()> {
        let starts = |x: Matrices<'_>| x.layout.select(0..x.layout.shape.len() - 2).coalesced();
        let (a_starts, b_starts) = (starts(self.a), starts(self.b));
        let (a, b) = (cast_slice::<_, T>(self.a.bytes), cast_slice::<_, T>(self.b.bytes));
        let len = Form::of(self.a.layout).rows * Form::of(self.b.layout).columns;
        (cast_slice_mut(out).chunks_exact_mut(len).enumerate())
            .try_for_each(|(at, out)| product(&a[a_starts.place(at)..], &b[b_starts.place(at)..], out))
    }

    fn floats<T: Ring + ComplexField>(&self, out: &mut [u8]) -> Result<()> {
        let (left, right) = (Form::of(self.a.layout), Form::of(self.b.layout));
        let is_tiny = (left.rows * left.columns).saturating_mul(right.columns) <= TINY;
        self.each::<T>(out, |a, b, out| {
            if is_tiny {
                by_elements(a, left, b, right, out);
                return Ok(());
            }
            let out = MatMut::from_row_major_slice_mut(out, left.rows, right.columns);
            let (a, b) = (left.over(a), right.over(b));
            let multiply = if panels::suit(a, b) { panels::multiply } else { in_blocks };
            multiply(a, b, out, self.threads, self.cancel)
        })
    }

    fn plainly<T: Ring>(&self, out: &mut [u8]) -> Result<()> {
        let (left, right) = (Form::of(self.a.layout), Form::of(self.b.layout));
        let rows = (PLAIN_BLOCK / (right.rows * right.columns)).max(1);
        self.each::<T>(out, |a, b, out| {
            if left.rows <= rows {
                by_rows(a, left, b, right, out);
                return Ok(());
            }
            let block = |(index, out): (usize, &mut [T])| {
                let a = &a[index * rows * left.strides[0].unsigned_abs()..];
                self.cancel.check().map(|()| by_rows(a, left, b, right, out))
            };
            match self.threads {
                1 => out.chunks_mut(rows * right.columns).enumerate().try_for_each(block),
                _ => out.par_chunks_mut(rows * right.columns).enumerate().try_for_each(block),
            }
        })
    }
}

/// Makes each element of `out` as one sum.
fn by_elements<T: Ring>(a: &[T], left: Form, b: &[T], right: Form, out: &mut [T]) {
    let [[a_row, a_column], [b_row, b_column]] = [left, right].map(|x| x.strides.map(isize::unsigned_abs));
    for (i, row) in out.chunks_exact_mut(right.columns).enumerate() {
        for (j, element) in row.iter_mut().enumerate() {
            let terms = (0..left.columns).map(|k| a[i * a_row + k * a_column] * b[k * b_row + j * b_column]);
            *element = terms.fold(T::zeroed(), T::add);
        }
    }
}

/// Makes each row of `out` from multiples of the rows of `b`, which are contiguous.
fn by_rows<T: Ring>(a: &[T], left: Form, b: &[T], right: Form, out: &mut [T]) {
    if right.columns < 8 {
        return by_elements(a, left, b, right, out);
    }
    let (a_row, b_row) = (left.strides[0].unsigned_abs(), right.strides[0].unsigned_abs());
    for (i, row) in out.chunks_exact_mut(right.columns).enumerate() {
        row.fill(T::zeroed());
        for (k, &factor) in a[i * a_row..][..left.columns].iter().enumerate() {
            row.iter_mut().zip(&b[k * b_row..]).for_each(|(sum, &term)| *sum = *sum + factor * term);
        }
    }
}

/// About the time of a product, in `float32` multiplications. A thin one waits for memory.
fn cost<T: ComplexField>(m: usize, k: usize, n: usize) -> usize {
    let weight = size_of::<T>() / 4 * if T::IS_REAL { 1 } else { 2 };
    (m.max(16) * k).saturating_mul(n.max(16)).saturating_mul(weight)
}

/// Cuts a product into one block for each thread, since every block packs its operands anew, and
/// then further only for the sake of the cancel token.
fn in_blocks<T: Ring + ComplexField>(
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
    mut out: MatMut<'_, T>,
    threads: usize,
    cancel: &Cancel,
) -> Result<()> {
    let (m, k, n) = (a.nrows(), a.ncols(), b.ncols());
    let cost = cost::<T>(m, k, n);
    let shared = threads > 1 && cost >= SHARED;
    if !shared && cost <= BLOCK {
        if cost >= SHARED {
            cancel.check()?;
        }
        matmul(out, Accum::Replace, a, b, one(), Par::Seq);
        return Ok(());
    }
    let (ours, theirs) = if shared { (threads / 2, threads - threads / 2) } else { (1, 1) };
    let cut = |len: usize| (len * ours / (ours + theirs)).max(1);
    let both = |(a0, b0, out0), (a1, b1, out1)| {
        let first = || in_blocks(a0, b0, out0, ours, cancel);
        let second = || in_blocks(a1, b1, out1, theirs, cancel);
        let (first, second) = if shared { rayon::join(first, second) } else { (first(), second()) };
        first.and(second)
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
