//! The windows that are sums of cosines: Hann's, Hamming's and Blackman's.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI, TAU};

use bytemuck::cast_slice_mut;

use super::{Lanes, Positions, each, polynomial};
use crate::{Level, Stores, Writer};

/// The positions from one anchor of a long window to the next.
const SPAN: usize = 512;

/// Beyond this length, twice the angle of a span is well within the reach of the series.
const LONG: usize = 32 * SPAN;

/// The series of `(cos(x) - 1 + x²/2) / x⁴` and of `(x - sin(x)) / x³` in `x²`, for `x` up to π/4.
const COS: [f64; 7] = taylor(4);
const SIN: [f64; 8] = taylor(3);

/// `a + b cos(t) + c cos(2t)`. A short window is rounded step by step as NumPy rounds it.
pub fn cosines(level: Level, stores: Stores<'_>, at: Positions, [a, b, c]: [f64; 3], out: &mut [f64]) {
    if at.len > LONG {
        return vectorized!(level, from_anchors(stores, at, [a, b, c], out));
    }
    let width = at.width();
    vectorized!(
        level,
        at.fill(
            stores,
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

/// Takes the cosines only at anchors, which are counted from the nearer end. The rule for the cosine of a sum
/// gives the small change from there, so a value costs a few operations and carries about one rounding more.
#[inline(always)]
fn from_anchors(stores: Stores<'_>, at: Positions, [a, b, c]: [f64; 3], out: &mut [f64]) {
    let (width, peak) = (at.len - 1, a + b + c);
    let once = Turns::new(TAU / at.width());
    let twice = (c != 0.0).then(
        #[inline(always)]
        || Turns::new(2.0 * TAU / at.width()),
    );
    let mut known = (usize::MAX, 0.0, [0.0; 4]);
    let count = out.len();
    Writer::new(stores, cast_slice_mut(out)).produce(
        count,
        #[inline(always)]
        |first, mut out: &mut [f64]| {
            let mut position = at.skip(first).start;
            while !out.is_empty() {
                let (rises, from_end) = (2 * position < width, position.min(width - position));
                let (anchor, offset) = (from_end / SPAN * SPAN, from_end % SPAN);
                if known.0 != anchor {
                    let (sin, cos) = sin_cos_of_turn(anchor, width);
                    let (sin_2, cos_2) = (2.0 * sin * cos, (cos - sin) * (cos + sin));
                    known = (anchor, a - b * cos + c * cos_2, [b * sin, b * cos, c * sin_2, c * cos_2]);
                }
                let (_, value, [sin, cos, sin_2, cos_2]) = known;
                let room = if rises { (SPAN - offset).min(width.div_ceil(2) - position) } else { offset + 1 };
                let (run, rest) = out.split_at_mut(room.div_ceil(at.step).min(out.len()));
                let below_peak = |value: f64| if value < peak { value } else { peak };
                match &twice {
                    None => {
                        along(run, offset, at.step, rises, |k| below_peak(value + once.change(k, sin, cos)))
                    }
                    Some(twice) => along(run, offset, at.step, rises, |k| {
                        below_peak(value + (once.change(k, sin, cos) - twice.change(k, sin_2, cos_2)))
                    }),
                }
                if 2 * position == width {
                    run[0] = peak;
                }
                (position, out) = (position + run.len() * at.step, rest);
            }
        },
    );
}

/// Fills `run` with the `value` of offsets within a span, which rise or fall from `offset` by `step`.
#[inline(always)]
fn along(run: &mut [f64], offset: usize, step: usize, rises: bool, value: impl Fn(usize) -> f64) {
    const LANES: usize = 8;
    let mut done = 0;
    if step == 1 {
        for out in run.as_chunks_mut::<LANES>().0 {
            let least = if rises { offset + done } else { offset - done - (LANES - 1) };
            assert!(least <= SPAN - LANES);
            let mut values = [0.0; LANES];
            values.iter_mut().enumerate().for_each(|(lane, out)| *out = value(least + lane));
            if rises {
                *out = values;
            } else {
                *out = std::array::from_fn(|lane| values[LANES - 1 - lane]);
            }
            done += LANES;
        }
    }
    for (index, out) in run.iter_mut().enumerate().skip(done) {
        *out = value(if rises { offset + index * step } else { offset - index * step });
    }
}

/// `sin(x)` and `1 - cos(x)` for the multiples of a small angle.
struct Turns {
    sines: [f64; SPAN],
    versines: [f64; SPAN],
}

impl Turns {
    #[inline(always)]
    fn new(angle: f64) -> Self {
        let mut turns = Self { sines: [0.0; SPAN], versines: [0.0; SPAN] };
        for k in 0..SPAN {
            let x = f64::from(k as i32) * angle;
            let z = x * x;
            turns.sines[k] = x - z * x * polynomial(&SIN, z);
            turns.versines[k] = 0.5 * z - z * z * polynomial(&COS, z);
        }
        turns
    }

    /// By how much a cosine falls over `k` of these angles, from one with this sine and cosine.
    #[inline(always)]
    fn change(&self, k: usize, sin: f64, cos: f64) -> f64 {
        sin * self.sines[k] + cos * self.versines[k]
    }
}

/// The sine and the cosine of `part / whole` of a turn, which is at most half. Quarter turns come off exactly.
fn sin_cos_of_turn(part: usize, whole: usize) -> (f64, f64) {
    let quarters = usize::from(8 * part > whole) + usize::from(8 * part > 3 * whole);
    let x = (4 * part as i64 - (quarters * whole) as i64) as f64 / whole as f64 * FRAC_PI_2;
    let (sin, cos) = libm::sincos(x);
    [(sin, cos), (cos, -sin), (-sin, -cos)][quarters]
}

/// The cosine of angles from 0 to 2π, within 1 ULP.
#[inline(always)]
fn cos(angles: &Lanes) -> Lanes {
    // π/2 in two parts, the first so short that its small multiples are exact.
    const QUARTER: f64 = 1.570_796_326_734_125_6;
    const QUARTER_REST: f64 = 6.077_100_506_506_192e-11;
    // Adding this rounds to an integer, and leaves that in the lowest bits.
    const ROUND: f64 = 6_755_399_441_055_744.0;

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
