//! Window functions, evaluated at any evenly spaced positions.
//!
//! Each is a function of a position's distance from the middle, so it is exactly symmetric, and a
//! value does not depend on which others are computed with it.

use std::f64::consts::{FRAC_2_PI, PI, TAU};

use crate::Level;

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
    fn fill(self, out: &mut [f64], window: impl Fn(Lanes) -> Lanes) {
        let (width, step) = (self.width(), 2.0 * self.step as f64);
        let offsets: Lanes = std::array::from_fn(|lane| lane as f64 * step);
        let mut first = 2.0 * self.start as f64 - width;
        for out in out.chunks_mut(LANES) {
            // Spare lanes past the end are kept in range, and then dropped.
            let values = window(each(|lane| {
                let distance = (first + offsets[lane]).abs();
                if distance < width { distance } else { width }
            }));
            match out.first_chunk_mut() {
                Some(whole) => *whole = values,
                None => out.copy_from_slice(&values[..out.len()]),
            }
            first += LANES as f64 * step;
        }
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
pub fn bartlett(level: Level, at: Positions, out: &mut [f64]) {
    let width = at.width();
    vectorized!(
        level,
        at.fill(
            out,
            #[inline(always)]
            |n| each(|lane| 1.0 - n[lane] / width)
        )
    );
}

/// `a + b cos(t) + c cos(2t)`, rounded step by step as NumPy rounds it.
pub fn cosines(level: Level, at: Positions, [a, b, c]: [f64; 3], out: &mut [f64]) {
    let width = at.width();
    vectorized!(
        level,
        at.fill(
            out,
            #[inline(always)]
            |n| {
                let angles = each(|lane| PI * n[lane] / width);
                let first = cos(&angles);
                if c == 0.0 {
                    return each(|lane| a + b * first[lane]);
                }
                let second = cos(&each(|lane| 2.0 * angles[lane]));
                each(|lane| a + b * first[lane] + c * second[lane])
            }
        )
    );
}

/// The cosine of angles from 0 to 2π, within 1 ULP.
#[inline(always)]
fn cos(angles: &Lanes) -> Lanes {
    // π/2 in two parts, the first so short that its small multiples are exact.
    const QUARTER: f64 = 1.570_796_326_734_125_6;
    const QUARTER_REST: f64 = 6.077_100_506_506_192e-11;
    // Adding this rounds to an integer, and leaves that in the lowest bits.
    const ROUND: f64 = 6_755_399_441_055_744.0;
    const COS: [f64; 7] = taylor(4);
    const SIN: [f64; 8] = taylor(3);

    let rounded = each(|lane| angles[lane] * FRAC_2_PI + ROUND);
    // The angle less its whole quarters, and the rounding error of that.
    let reduce = |lane: usize| {
        let quarters = rounded[lane] - ROUND;
        let (rest, small) = (angles[lane] - quarters * QUARTER, quarters * QUARTER_REST);
        (rest - small, rest - (rest - small) - small)
    };
    let cosine = |lane: usize| {
        let (x, error) = reduce(lane);
        let (z, half) = (x * x, 0.5 * (x * x));
        (1.0 - half) + ((1.0 - (1.0 - half) - half) + (z * z * polynomial(&COS, z) - x * error))
    };
    let sine = |lane: usize| {
        let (x, error) = reduce(lane);
        let z = x * x;
        x + (error * (1.0 - 0.5 * z) - z * x * polynomial(&SIN, z))
    };
    // Neighbours nearly always share a quarter, and then need only one of the two series.
    let (any_odd, all_odd) =
        rounded.iter().fold((0, 1), |(any, all), r| (any | r.to_bits() & 1, all & r.to_bits()));
    let values = match (any_odd, all_odd) {
        (0, _) => each(cosine),
        (_, 1) => each(sine),
        _ => each(|lane| if rounded[lane].to_bits() & 1 == 1 { sine(lane) } else { cosine(lane) }),
    };
    each(|lane| f64::from_bits(values[lane].to_bits() ^ ((rounded[lane].to_bits() + 1) & 2) << 62))
}

/// `1/first!`, `-1/(first + 2)!`, `1/(first + 4)!` and so on.
const fn taylor<const N: usize>(first: usize) -> [f64; N] {
    let (mut terms, mut factorial, mut n) = ([0.0; N], 1.0, 1);
    while n < first + 2 * N {
        factorial *= n as f64;
        if n >= first && (n - first).is_multiple_of(2) {
            terms[(n - first) / 2] = if (n - first).is_multiple_of(4) { 1.0 } else { -1.0 } / factorial;
        }
        n += 1;
    }
    terms
}

#[inline(always)]
fn polynomial<const N: usize>(terms: &[f64; N], x: f64) -> f64 {
    let mut sum = terms[N - 1];
    for term in (0..N - 1).rev() {
        sum = sum * x + terms[term];
    }
    sum
}

/// The Kaiser window. Its relative error, like NumPy's, grows with `beta`: at most
/// `8 + 2 |beta|` ULP.
pub fn kaiser(level: Level, at: Positions, beta: f64, out: &mut [f64]) {
    /// Up to here the power series of I0 is shorter work than an exponential for each value.
    const SERIES_LIMIT: f64 = 200.0;
    let (width, beta) = (at.width(), beta.abs());
    let inside = move |n: f64| (width - n) * (width + n) / (width * width);
    if beta <= SERIES_LIMIT {
        // I0(beta sqrt(u)) is a series in u itself, so no root is taken.
        let terms: Vec<f64> = bessel_terms(beta).collect();
        let peak = terms.iter().rev().fold(0.0, |sum, term| sum + term);
        return vectorized!(
            level,
            at.fill(
                out,
                #[inline(always)]
                |n| {
                    let (u, mut sums) = (each(|lane| inside(n[lane])), [0.0; LANES]);
                    for term in terms.iter().rev() {
                        sums = each(|lane| sums[lane] * u[lane] + term);
                    }
                    each(|lane| sums[lane] / peak)
                }
            )
        );
    }
    // I0(beta) itself may overflow, so the exponential factors are divided out first.
    let peak = scaled_bessel(beta);
    at.fill(out, |n| {
        n.map(|n| {
            let (t, root) = (n / width, inside(n).sqrt());
            scaled_bessel(beta * root) / peak * (-beta * t * t / (1.0 + root)).exp()
        })
    });
}

/// The terms of the power series of `I0(x)`, until they no longer count.
fn bessel_terms(x: f64) -> impl Iterator<Item = f64> {
    let (mut k, mut sum) = (0.0, 0.0);
    std::iter::successors(Some(1.0), move |&term: &f64| {
        (k, sum) = (k + 1.0, sum + term);
        let ratio = 0.5 * x / k;
        Some(term * ratio * ratio).filter(|next| *next > sum * f64::EPSILON / 16.0)
    })
}

/// `I0(x) exp(-x)`, by the asymptotic series where that is accurate.
pub fn scaled_bessel(x: f64) -> f64 {
    if x < 40.0 {
        return bessel_terms(x).sum::<f64>() * (-x).exp();
    }
    let step = 0.125 / x;
    let series = (1..=16)
        .rev()
        .fold(1.0, |sum, k| 1.0 + sum * step * (f64::from((2 * k - 1) * (2 * k - 1)) / f64::from(k)));
    series / (TAU.sqrt() * x.sqrt())
}
