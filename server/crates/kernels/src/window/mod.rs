//! Window functions, evaluated at any evenly spaced positions.
//!
//! Each is a function of a position's distance from the middle, so it is exactly symmetric, and a
//! value does not depend on which others are computed with it.

mod cosines;
mod kaiser;

use bytemuck::cast_slice_mut;
pub use cosines::cosines;
pub use kaiser::{kaiser, scaled_bessel};

use crate::{Level, Stores, Writer};

/// Values are computed this many at a time, so that every loop has a fixed length.
const LANES: usize = 32;

type Lanes = [f64; LANES];

/// Positions `start`, `start + step` and so on in a window of `len`, from 2 up to 2⁵².
#[derive(Clone, Copy, Debug)]
pub struct Positions {
    /// The length of the whole window.
    pub len: usize,
    /// The first position.
    pub start: usize,
    /// The distance between positions.
    pub step: usize,
}

impl Positions {
    fn width(self) -> f64 {
        (self.len - 1) as f64
    }

    /// Fills `out` with `window` of twice each distance from the middle, from 0 to the width.
    #[inline(always)]
    fn fill(self, level: Level, stores: Stores<'_>, out: &mut [f64], mut window: impl FnMut(Lanes) -> Lanes) {
        let (count, width, step) = (out.len(), self.width(), 2.0 * self.step as f64);
        let start = 2.0 * self.start as f64 - width;
        vectorized!(level, {
            let offsets = each(|lane| lane as f64 * step);
            let write = inlined!(|first: usize, out: &mut [f64]| {
                let first = start + first as i64 as f64 * step;
                // Spare lanes past the end are kept in range, and then dropped.
                let values = window(each(|lane| {
                    let distance = (first + offsets[lane]).abs();
                    if distance < width { distance } else { width }
                }));
                out.copy_from_slice(&values[..out.len()]);
            });
            Writer::new(stores, cast_slice_mut(out)).produce_runs::<f64, LANES>(level, count, write);
        });
    }
}

#[inline(always)]
fn each(value: impl Fn(usize) -> f64) -> Lanes {
    let mut lanes = [0.0; LANES];
    for (lane, out) in lanes.iter_mut().enumerate() {
        *out = value(lane);
    }
    lanes
}

/// The triangular window, with NumPy's bits.
pub fn bartlett(level: Level, stores: Stores<'_>, at: Positions, out: &mut [f64]) {
    let (width, reciprocal) = (at.width(), 1.0 / at.width());
    if level.has_fma() && at.len < 1 << 48 {
        // A quotient of integers this small is never so near a tie that one exact correction could miss it.
        let quotient = move |n: f64| (n * reciprocal).mul_add(-width, n).mul_add(reciprocal, n * reciprocal);
        return at.fill(level, stores, out, inlined!(move |n: Lanes| each(|lane| 1.0 - quotient(n[lane]))));
    }
    at.fill(level, stores, out, inlined!(move |n: Lanes| each(|lane| 1.0 - n[lane] / width)));
}

#[inline(always)]
fn polynomial<const N: usize>(terms: &[f64; N], x: f64) -> f64 {
    let mut sum = terms[N - 1];
    for term in (0..N - 1).rev() {
        sum = sum * x + terms[term];
    }
    sum
}
