//! Balances a matrix before its eigenvalues are sought, as LAPACK's `gebal` does.
//!
//! The error of an eigenvalue is relative to the norm of the matrix. Reordering and scaling rows and
//! columns alike keeps the eigenvalues, and can lower that norm by many orders of magnitude.

use std::ops::Range;

use faer::{Mat, MatRef};
use num_complex::Complex64;

use crate::element::Element;

/// No row is scaled by more than this or its reciprocal, so that eigenvectors stay in range.
const MAX_SCALE: f64 = 1e290;

/// How a matrix was balanced.
pub(crate) struct Balance {
    /// Row `i` of the balanced matrix is row `order[i]` of the given one, and likewise for columns.
    order: Vec<usize>,
    /// The power of two by which each column was then multiplied, and each row divided.
    scales: Vec<f64>,
}

impl Balance {
    /// Balances a finite square matrix.
    pub fn of<T: Element>(a: MatRef<'_, T>) -> (Self, Mat<T>) {
        let n = a.nrows();
        let (order, coupled) = isolate(a);
        let mut balanced = Mat::from_fn(n, n, |i, j| a[(order[i], order[j])]);
        let mut scales = vec![1.0; n];
        loop {
            let changed =
                coupled.clone().filter(|&index| equalise(&mut balanced, index, &coupled, &mut scales[index]));
            if changed.count() == 0 {
                return (Self { order, scales }, balanced);
            }
        }
    }

    /// The eigenvectors of the given matrix, of any length, from those of the balanced one.
    pub fn restore(&self, vectors: MatRef<'_, Complex64>) -> Mat<Complex64> {
        let mut rows = vec![0; self.order.len()];
        self.order.iter().enumerate().for_each(|(row, &given)| rows[given] = row);
        Mat::from_fn(vectors.nrows(), vectors.ncols(), |i, j| vectors[(rows[i], j)] * self.scales[rows[i]])
    }
}

/// Brings the norms of one row and its column together. Returns false if that would gain little.
fn equalise<T: Element>(a: &mut Mat<T>, index: usize, coupled: &Range<usize>, scale: &mut f64) -> bool {
    let block = a.submatrix(coupled.start, coupled.start, coupled.len(), coupled.len());
    let column = block.col(index - coupled.start).norm_l2();
    let row = block.row(index - coupled.start).norm_l2();
    let factor = ((row.log2() - column.log2()) / 2.0).round().exp2();
    let gains = column * factor + row / factor < 0.95 * (column + row);
    let is_in_range = (1.0 / MAX_SCALE..MAX_SCALE).contains(&(*scale * factor));
    let largest = (a.col(index).norm_max() * factor).max(a.row(index).norm_max() / factor);
    if !(gains && is_in_range && largest.is_finite()) {
        return false;
    }
    for other in (0..a.nrows()).filter(|&other| other != index) {
        a[(other, index)] = a[(other, index)].scaled(factor);
        a[(index, other)] = a[(index, other)].scaled(1.0 / factor);
    }
    *scale *= factor;
    true
}

/// An order of the rows and columns that makes the matrix upper triangular outside a block on its
/// diagonal, and the range of that block. The diagonal elements outside it are exact eigenvalues.
fn isolate<T: Element>(a: MatRef<'_, T>) -> (Vec<usize>, Range<usize>) {
    let mut coupled: Vec<usize> = (0..a.nrows()).collect();
    let last = peel(a, &mut coupled);
    let first = peel(a.transpose(), &mut coupled);
    let block = first.len()..first.len() + coupled.len();
    (first.into_iter().chain(coupled).chain(last.into_iter().rev()).collect(), block)
}

/// Removes from `coupled` each row whose off-diagonal elements in the `coupled` columns are all zero, until there
/// is no such row. Returns them in the order of their removal.
fn peel<T: Element>(a: MatRef<'_, T>, coupled: &mut Vec<usize>) -> Vec<usize> {
    let links = |i: usize, j: usize| i != j && a[(i, j)].widened() != Complex64::ZERO;
    let mut counts: Vec<usize> =
        coupled.iter().map(|&i| coupled.iter().filter(|&&j| links(i, j)).count()).collect();
    let mut peeled = Vec::new();
    while let Some(at) = counts.iter().rposition(|&count| count == 0) {
        let row = coupled.remove(at);
        counts.remove(at);
        coupled.iter().zip(&mut counts).for_each(|(&i, count)| *count -= usize::from(links(i, row)));
        peeled.push(row);
    }
    peeled
}
