//! The Kaiser window, and the Bessel function that it is made of.

use std::f64::consts::TAU;

use super::{LANES, Lanes, Positions, each, polynomial};
use crate::{Level, Stores};

/// The terms of a cell's own series, and the width of a cell, in `beta² u / 4`, over which the next is below 2⁻⁵⁵.
const CELL_TERMS: usize = 7;
const CELL_REACH: f64 = 0.048;

/// With fewer positions than this for each cell, expanding the series costs more than it saves.
const CELL_POSITIONS: usize = 512;

/// The Kaiser window. Its relative error, like NumPy's, grows with `beta`: at most
/// `8 + 2 |beta|` ULP.
pub fn kaiser(level: Level, stores: Stores<'_>, at: Positions, beta: f64, out: &mut [f64]) {
    /// Up to here the power series of I0 is shorter work than an exponential for each value.
    const SERIES_LIMIT: f64 = 200.0;
    let (width, beta) = (at.width(), beta.abs());
    let inside = move |n: f64| (width - n) * (width + n) / (width * width);
    if beta <= SERIES_LIMIT {
        // I0(beta sqrt(u)) is a series in u itself, so no root is taken.
        let terms: Vec<f64> = bessel_terms(beta).collect();
        let peak = terms.iter().rev().fold(0.0, |sum, term| sum + term);
        let cells = ((beta * beta / 4.0 / CELL_REACH).max(1.0).ceil() as usize).next_power_of_two();
        if at.len >= cells * CELL_POSITIONS {
            return by_cells(level, stores, at, &terms, peak, cells as f64, out);
        }
        let series = inlined!(move |n: Lanes| {
            let (u, mut sums) = (each(|lane| inside(n[lane])), [0.0; LANES]);
            for term in terms.iter().rev() {
                sums = each(|lane| sums[lane] * u[lane] + term);
            }
            each(|lane| sums[lane] / peak)
        });
        return at.fill(level, stores, out, series);
    }
    // I0(beta) itself may overflow, so the exponential factors are divided out first.
    let peak = scaled_bessel(beta);
    at.fill(level, stores, out, |n| {
        n.map(|n| {
            let (t, root) = (n / width, inside(n).sqrt());
            scaled_bessel(beta * root) / peak * (-beta * t * t / (1.0 + root)).exp()
        })
    });
}

/// For a long window, the series is expanded afresh about the start of each of many `cells` of `u`, where a few
/// terms do. All of them are positive, so nothing cancels.
fn by_cells(
    level: Level,
    stores: Stores<'_>,
    at: Positions,
    terms: &[f64],
    peak: f64,
    cells: f64,
    out: &mut [f64],
) {
    let (width, size) = (at.width(), 1.0 / cells);
    let scale = 1.0 / (width * width);
    let expand = move |u: f64| {
        let (start, mut local) = ((u * cells).floor() * size, [0.0; CELL_TERMS]);
        for term in terms.iter().rev() {
            (1..CELL_TERMS).rev().for_each(|power| local[power] = local[power] * start + local[power - 1]);
            local[0] = local[0] * start + term;
        }
        (start, local.map(|term| term / peak))
    };
    let (mut start, mut local) = expand(0.0);
    // Lanes whose ends are this far apart lie on one side of the middle, so the others lie between those.
    let reach = 2.0 * ((LANES - 1) * at.step) as f64;
    let window = inlined!(move |n: Lanes| {
        let u = each(|lane| (width - n[lane]) * (width + n[lane]) * scale);
        let is_within = |lane: usize| n[lane] > 0.0 && (start..1f64.min(start + size)).contains(&u[lane]);
        if (n[0] - n[LANES - 1]).abs() == reach && is_within(0) && is_within(LANES - 1) {
            return each(|lane| polynomial(&local, u[lane] - start));
        }
        let mut values = each(|lane| if (u[lane] < 1.0) & (n[lane] > 0.0) { u[lane] } else { 1.0 });
        for value in &mut values {
            if !(start..start + size).contains(value) {
                (start, local) = expand(*value);
            }
            *value = polynomial(&local, *value - start);
        }
        values
    });
    at.fill(level, stores, out, window);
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
