//! Goes through one triangle of a matrix in small squares, so that copying it across the diagonal stays in the cache.

use std::ops::Range;

/// The side of a square.
pub(crate) const SQUARE: usize = 16;

/// Calls `each` with the row and the column of every element in these `rows` that is below the diagonal.
pub(crate) fn for_each_below_diagonal(rows: Range<usize>, mut each: impl FnMut(usize, usize)) {
    for top in rows.clone().step_by(SQUARE) {
        let bottom = rows.end.min(top + SQUARE);
        for left in (0..bottom).step_by(SQUARE) {
            for i in top..bottom {
                (left..i.min(left + SQUARE)).for_each(|j| each(i, j));
            }
        }
    }
}
