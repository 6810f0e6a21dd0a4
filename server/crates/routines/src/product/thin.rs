//! Products with a vector. They are bound by memory, so they read the matrix once, in its own order, several rows at a time.

use arrayd_tensor::Result;
use fearless_simd::{Level, dispatch};

use super::{MatrixLayout, Ring};
use crate::executor::{Executor, for_each_block};

/// The partial sums of a dot product, which are independent, and so fill the vector units.
const LANES: usize = 16;

/// The rows that are read together.
const ROWS: usize = 4;

/// Contiguous lines shorter than this are left to the general product.
const SHORT: usize = 32;

/// The most terms of a single dot product that one thread takes, and the bytes of a matrix that are worth a second thread.
pub(super) const LONG: usize = 1 << 18;
const SHARED_BYTES: usize = 1 << 20;

/// The most results that are accumulated at once, so that they stay in the cache.
const WIDE: usize = 4096;

/// The most multiplications for those, since no checkpoint comes between them.
const BLOCK: usize = 1 << 28;

/// `matrix @ vector`, where the matrix has one row for each result.
#[derive(Clone, Copy)]
pub(super) struct Thin<'a, T> {
    matrix: &'a [T],
    /// The strides from one result to the next, and from one term to the next.
    strides: [usize; 2],
    vector: &'a [T],
    step: usize,
    terms: usize,
}

impl<'a, T: Ring> Thin<'a, T> {
    /// `a @ b` in this form, if it has one that the loops here suit.
    pub fn of(a: &'a [T], left: MatrixLayout, b: &'a [T], right: MatrixLayout) -> Option<Self> {
        let [[a_row, a_column], [b_row, b_column]] =
            [left, right].map(|x| x.strides.map(isize::unsigned_abs));
        let terms = left.columns;
        let thin = match (left.rows, right.columns) {
            (_, 1) => Self { matrix: a, strides: [a_row, a_column], vector: b, step: b_row, terms },
            (1, _) => Self { matrix: b, strides: [b_column, b_row], vector: a, step: a_column, terms },
            _ => return None,
        };
        let suits = match (left.rows * right.columns, thin.strides) {
            (1, _) => true,
            (_, [_, 1]) => thin.step == 1 && (SHORT..=LONG).contains(&terms),
            (results, [stride, _]) => stride == 1 && results >= SHORT && terms <= BLOCK / results.min(WIDE),
        };
        suits.then_some(thin)
    }

    pub fn multiply(self, out: &mut [T], executor: &dyn Executor) -> Result<()> {
        let is_shared = self.terms.saturating_mul(size_of_val(out)) >= SHARED_BYTES;
        let threads = if is_shared { executor.threads() } else { 1 };
        if let [only] = out {
            return self.long_dot(threads, executor).map(|sum| *only = sum);
        }
        if !is_shared {
            self.block(0, out);
            return Ok(());
        }
        let len = match self.strides {
            [_, 1] => (LONG / self.terms).min(out.len().div_ceil(threads)).next_multiple_of(ROWS),
            _ => {
                out.len().div_ceil(out.len().div_ceil(WIDE).next_multiple_of(threads)).next_multiple_of(SHORT)
            }
        };
        for_each_block(executor, threads, out.chunks_mut(len).enumerate(), |(index, out)| {
            self.block(index * len, out);
            Ok(())
        })
    }

    fn long_dot(self, threads: usize, executor: &dyn Executor) -> Result<T> {
        let part = |first: usize| {
            let (a, b) = (&self.matrix[first * self.strides[1]..], &self.vector[first * self.step..]);
            dot(a, b, [self.strides[1], self.step], LONG.min(self.terms - first))
        };
        if self.terms <= LONG {
            return Ok(part(0));
        }
        let mut sums = vec![T::zeroed(); self.terms.div_ceil(LONG)];
        for_each_block(executor, threads, sums.iter_mut().enumerate(), |(index, sum)| {
            *sum = part(index * LONG);
            Ok(())
        })?;
        Ok(sums.into_iter().fold(T::zeroed(), T::add))
    }

    /// Writes the results from number `first` on.
    fn block(self, first: usize, out: &mut [T]) {
        let this = Self { matrix: &self.matrix[first * self.strides[0]..], ..self };
        dispatch!(Level::new(), _simd => if this.strides[1] == 1 { this.by_dots(out) } else { this.by_multiples(out) });
    }

    /// For terms that are contiguous.
    #[inline(always)]
    fn by_dots(self, out: &mut [T]) {
        let (row, vector) =
            (|at: usize| &self.matrix[at * self.strides[0]..][..self.terms], &self.vector[..self.terms]);
        let (groups, rest) = out.as_chunks_mut::<ROWS>();
        for (index, out) in groups.iter_mut().enumerate() {
            *out = dots(std::array::from_fn(|at| row(index * ROWS + at)), vector);
        }
        for (at, out) in rest.iter_mut().enumerate() {
            [*out] = dots([row(groups.len() * ROWS + at)], vector);
        }
    }

    /// For results that are contiguous.
    #[inline(always)]
    fn by_multiples(self, out: &mut [T]) {
        let len = out.len();
        let term = |at: usize| (&self.matrix[at * self.strides[1]..][..len], self.vector[at * self.step]);
        out.fill(T::zeroed());
        let grouped = self.terms - self.terms % ROWS;
        for first in (0..grouped).step_by(ROWS) {
            let [(a, p), (b, q), (c, r), (d, s)] =
                [term(first), term(first + 1), term(first + 2), term(first + 3)];
            for at in 0..len {
                out[at] = out[at] + ((a[at] * p + b[at] * q) + (c[at] * r + d[at] * s));
            }
        }
        for (line, factor) in (grouped..self.terms).map(term) {
            for (sum, &element) in out.iter_mut().zip(line) {
                *sum = *sum + element * factor;
            }
        }
    }
}

/// The dot product of `len` elements that lie these `strides` apart.
pub(super) fn dot<T: Ring>(a: &[T], b: &[T], strides: [usize; 2], len: usize) -> T {
    match strides {
        [1, 1] => dispatch!(Level::new(), _simd => dots([&a[..len]], &b[..len])[0]),
        _ => strided_dot(a, b, strides, len),
    }
}

/// The dot product of each of `rows` with `vector`, whose length they have.
#[inline(always)]
fn dots<T: Ring, const N: usize>(rows: [&[T]; N], vector: &[T]) -> [T; N] {
    let (runs, rest) = vector.as_chunks::<LANES>();
    let mut lanes = [[T::zeroed(); LANES]; N];
    for (index, run) in runs.iter().enumerate() {
        for (lanes, row) in lanes.iter_mut().zip(rows) {
            let row = &row[index * LANES..][..LANES];
            for at in 0..LANES {
                lanes[at] = lanes[at] + row[at] * run[at];
            }
        }
    }
    let mut sums = [T::zeroed(); N];
    for ((sum, lanes), row) in sums.iter_mut().zip(lanes).zip(rows) {
        *sum = row[runs.len() * LANES..].iter().zip(rest).fold(total(lanes), |sum, (&a, &b)| sum + a * b);
    }
    sums
}

/// Not inlined, since its order would make the compiler shuffle the lanes within the loop that fills them.
#[inline(never)]
fn total<T: Ring>(mut lanes: [T; LANES]) -> T {
    for width in [LANES / 2, LANES / 4, LANES / 8, 1] {
        (0..width).for_each(|at| lanes[at] = lanes[at] + lanes[at + width]);
    }
    lanes[0]
}

/// The same sum as [`dots`] makes, of elements that lie these `strides` apart.
fn strided_dot<T: Ring>(a: &[T], b: &[T], [a_stride, b_stride]: [usize; 2], len: usize) -> T {
    let term = |at: usize| a[at * a_stride] * b[at * b_stride];
    let (mut lanes, whole) = ([T::zeroed(); LANES], len - len % LANES);
    for first in (0..whole).step_by(LANES) {
        lanes.iter_mut().enumerate().for_each(|(at, lane)| *lane = *lane + term(first + at));
    }
    (whole..len).map(term).fold(total(lanes), T::add)
}
