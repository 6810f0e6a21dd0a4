//! The windows that are sums of cosines: Hann's, Hamming's and Blackman's.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI, TAU};

use bytemuck::cast_slice_mut;

use super::{Lanes, Positions, each, polynomial};
use crate::map::{RUN, map_from};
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
        return vectorized!(level, from_anchors(level, stores, at, [a, b, c], out));
    }
    let width = at.width();
    let window = inlined!(move |n: Lanes| {
        let angles = each(|lane| PI * n[lane] / width);
        let first = cos(&angles);
        if c == 0.0 {
            return each(|lane| a + b * first[lane]);
        }
        let second = cos(&each(|lane| 2.0 * angles[lane]));
        each(|lane| a + b * first[lane] + c * second[lane])
    });
    at.fill(level, stores, out, window);
}

/// Takes the cosines only at anchors, which are counted from the nearer end. The rule for the cosine of a sum
/// gives the small change from there, so a value costs a few operations and carries about one rounding more.
#[inline(always)]
fn from_anchors(level: Level, stores: Stores<'_>, at: Positions, [a, b, c]: [f64; 3], out: &mut [f64]) {
    let (width, peak) = (at.len - 1, a + b + c);
    let once = Turns::new(TAU / at.width());
    let twice = (c != 0.0).then(inlined!(|| Turns::new(2.0 * TAU / at.width())));
    let (mut position, out) = (at.start, &mut Writer::new(stores, cast_slice_mut(out)));
    while out.left() > 0 {
        if 2 * position == width {
            out.extend(&peak.to_ne_bytes());
            position += at.step;
            continue;
        }
        let (rises, from_end) = (2 * position < width, position.min(width - position));
        let (anchor, offset) = (from_end / SPAN * SPAN, from_end % SPAN);
        let (sin, cos) = sin_cos_of_turn(anchor, width);
        let (sin_2, cos_2) = (2.0 * sin * cos, (cos - sin) * (cos + sin));
        let (value, [sin, cos, sin_2, cos_2]) =
            (a - b * cos + c * cos_2, [b * sin, b * cos, c * sin_2, c * cos_2]);
        let room = if rises { (SPAN - offset).min(width.div_ceil(2) - position) } else { offset + 1 };
        let count = room.div_ceil(at.step).min(out.left() / size_of::<f64>());
        let offsets = Offsets { offset, step: at.step, rises, count };
        let below_peak = move |value: f64| if value < peak { value } else { peak };
        // By how much a cosine falls over an angle, from one with this sine and cosine.
        let change = |sine: f64, versine: f64, sin: f64, cos: f64| sin * sine + cos * versine;
        match &twice {
            None => {
                let value = inlined!(|[s, v]: [f64; 2]| below_peak(value + change(s, v, sin, cos)));
                offsets.write(level, [&once.sines, &once.versines], out, value);
            }
            Some(twice) => {
                let value = inlined!(|[s, v, s_2, v_2]: [f64; 4]| {
                    below_peak(value + (change(s, v, sin, cos) - change(s_2, v_2, sin_2, cos_2)))
                });
                offsets.write(
                    level,
                    [&once.sines, &once.versines, &twice.sines, &twice.versines],
                    out,
                    value,
                );
            }
        }
        position += count * at.step;
    }
}

/// Offsets within a span, which rise or fall from the first.
#[derive(Clone, Copy)]
struct Offsets {
    offset: usize,
    step: usize,
    rises: bool,
    count: usize,
}

impl Offsets {
    /// Appends the `value` of what the `tables` hold at each.
    #[inline(always)]
    fn write<const N: usize>(
        self,
        level: Level,
        tables: [&[f64; SPAN]; N],
        out: &mut Writer<'_>,
        value: impl Fn([f64; N]) -> f64,
    ) {
        let Self { offset, step, rises, count } = self;
        let tables = tables.map(|table| &table[..]);
        let rising = inlined!(|first, out: &mut [f64]| map_from(tables, offset + first, out, &value));
        let falling = inlined!(|first: usize, out: &mut [f64]| {
            let (mut values, len) = ([0.0; RUN], out.len());
            map_from(tables, offset + 1 - first - len, &mut values[..len], &value);
            out.iter_mut().zip(values[..len].iter().rev()).for_each(|(out, &value)| *out = value);
        });
        match (step, rises) {
            (1, true) => out.produce_runs::<f64, RUN>(level, count, rising),
            (1, false) => out.produce_runs::<f64, RUN>(level, count, falling),
            _ => out.produce(count, |first, out: &mut [f64]| {
                for (index, out) in (first..).zip(out) {
                    let at = if rises { offset + index * step } else { offset - index * step };
                    *out = value(tables.map(|table| table[at]));
                }
            }),
        }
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
