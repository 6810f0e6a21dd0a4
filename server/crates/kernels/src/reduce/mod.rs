//! Sums, products, minima and maxima: along runs of neighbours, down rows, and running.

use std::ops::{Add, Mul};

use arrayd_tensor::DType;
use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::Level;
use crate::map::Extremes;
use crate::scan::{self, Scan};

/// The loops of one reduction of one dtype.
#[derive(Clone, Copy)]
pub struct Loops {
    /// `runs(level, terms, len, out)` reduces each `len` neighbours, of which the last may be
    /// fewer, to one element.
    pub runs: fn(Level, Terms<'_>, usize, &mut [u8]),
    /// `rows(level, terms, rows, out)` combines rows of the length of `out` in turn.
    pub rows: fn(Level, Terms<'_>, Rows, &mut [u8]),
    /// The running totals that `runs` keeps from one end of a run to the other, or `None` if it combines the
    /// totals of parts of the run as a tree.
    lanes: Option<usize>,
    /// Combines totals as a tree, into the first of them.
    tree: fn(&mut [u8]),
}

/// What a reduction reads.
#[derive(Clone, Copy, Debug)]
pub struct Terms<'a> {
    /// The elements.
    pub elements: &'a [u8],
    /// One value of the elements' dtype, if the loops are a [`Compound`]'s whose pattern has a constant. Else empty.
    pub constant: &'a [u8],
}

impl<'a> Terms<'a> {
    #[inline(always)]
    fn typed<T: Pod>(self) -> (&'a [T], T) {
        (cast_slice(self.elements), bytemuck::try_pod_read_unaligned(self.constant).unwrap_or(T::zeroed()))
    }
}

/// The [`Loops`] that `$combine` a `$term` for each element `$a`, given the constant `$k`. `$order` is the function in
/// [`orders`] that reduces a run.
macro_rules! loops {
    ($order:ident, $combine:expr, $element:ty => $total:ty, |$a:ident, $k:ident| $term:expr) => {
        Loops {
            runs: |level, terms, len, out| {
                use $crate::reduce::orders::{short_runs, $order};
                let (source, $k) = terms.typed::<$element>();
                let out = bytemuck::cast_slice_mut::<u8, $total>(out);
                vectorized!(level, {
                    let term = inlined!(move |$a: $element| -> $total { $term });
                    let done = match len {
                        2 => short_runs::<_, _, 2>(source, out, term, $combine),
                        3 => short_runs::<_, _, 3>(source, out, term, $combine),
                        4 => short_runs::<_, _, 4>(source, out, term, $combine),
                        _ => 0,
                    };
                    for (out, run) in out[done..].iter_mut().zip(source[done * len..].chunks(len)) {
                        *out = $order(run, term, $combine);
                    }
                });
            },
            rows: |level, terms, which, out| {
                use $crate::reduce::orders::{rows, short_rows};
                let (source, $k) = terms.typed::<$element>();
                let out = bytemuck::cast_slice_mut::<u8, $total>(out);
                let term = inlined!(move |$a: $element| -> $total { $term });
                match out.len() {
                    1 => short_rows::<_, _, 1>(source, which, out, term, $combine),
                    2 => short_rows::<_, _, 2>(source, which, out, term, $combine),
                    3 => short_rows::<_, _, 3>(source, which, out, term, $combine),
                    4 => short_rows::<_, _, 4>(source, which, out, term, $combine),
                    _ => vectorized!(level, rows(source, which, out, term, $combine)),
                }
            },
            lanes: loops!(@lanes $order),
            tree: |totals| {
                $crate::reduce::orders::tree(bytemuck::cast_slice_mut::<u8, $total>(totals), $combine);
            },
        }
    };
    (@lanes pairwise) => { None };
    (@lanes any_order) => { None };
    (@lanes in_turn) => { Some(1) };
    (@lanes in_lanes) => { Some($crate::reduce::orders::LANES) };
}

/// The loops and the scan that `$combine` elements of type `T` as they are.
macro_rules! plain {
    ($order:ident, $combine:expr) => {
        (loops!($order, $combine, T => T, |a, _k| a), {
            (|level, part, place, out| {
                let (part, out) = (cast_slice::<u8, T>(part), cast_slice_mut::<u8, T>(out));
                match place.row {
                    1 => scan::lines(part, place, out, $combine),
                    _ => vectorized!(level, scan::rows(part, place, out, $combine)),
                }
            }) as Scan
        })
    };
}

mod compound;
mod orders;
mod pieces;

pub use compound::{Compound, MAXIMA, SUMS};
pub use orders::Rows;
pub use pieces::{RunTotal, SHORTEST_PIECE};

/// Sums, which wrap for integers.
pub fn sum(dtype: DType) -> Option<(Loops, Scan)> {
    by_dtype!(dtype, words => plain!(any_order, T::wrapping_add), floats | complex => plain!(pairwise, Add::add))
}

/// Products, which wrap for integers.
pub fn product(dtype: DType) -> Option<(Loops, Scan)> {
    by_dtype!(dtype, words => plain!(any_order, T::wrapping_mul), floats | complex => plain!(in_turn, Mul::mul))
}

/// Minima, which are NaN if any element is.
pub fn min(dtype: DType) -> Option<(Loops, Scan)> {
    by_dtype!(dtype,
        bool | signed | unsigned => plain!(any_order, T::lesser),
        floats => plain!(in_lanes, T::lesser),
        complex => plain!(in_turn, T::lesser),
    )
}

/// Maxima, which are NaN if any element is.
pub fn max(dtype: DType) -> Option<(Loops, Scan)> {
    by_dtype!(dtype,
        bool | signed | unsigned => plain!(any_order, T::greater),
        floats => plain!(in_lanes, T::greater),
        complex => plain!(in_turn, T::greater),
    )
}
