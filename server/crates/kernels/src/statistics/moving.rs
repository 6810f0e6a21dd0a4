//! Moving windows, by the method of van Herk, Gil and Werman.
//!
//! A line is cut into blocks of the window's length, so each window is the end of one block and the start of the next.
//! With a window of 4, the one that ends at 9 is the suffix `6..8` and the prefix `8..10`. Each element is taken in
//! twice however long the window is. Nothing is ever subtracted, so a result depends only on the elements of its own
//! window, and on where that lies in the whole line.

use std::marker::PhantomData;

use arrayd_tensor::DType;
use bytemuck::{Zeroable, cast_slice, cast_slice_mut};

use super::{Accumulator, Moments, Real, Sum};
use crate::Level;

/// The most columns whose states are kept at once.
const MOST_COLUMNS: usize = 256;

/// With fewer columns than this, most of each cache line that is read would be wasted.
const FEW_COLUMNS: usize = 8;

/// The states of this many suffixes stay in the cache.
const CACHED_STATES: usize = 4096;

/// The loop for one statistic of one dtype.
#[derive(Clone, Copy)]
pub struct Loop {
    /// `run(level, window, rows, scratch, out)` writes a row of `out` for each window. NaN is left out.
    pub run: fn(Level, Window, Rows<'_>, &mut [u8], &mut [u8]),
    state_bytes: usize,
}

impl Loop {
    /// The scratch memory that it takes to write up to `rows` rows of `width` elements.
    pub fn scratch_bytes(self, window: usize, rows: usize, width: usize) -> usize {
        (window.min(rows) + 1).saturating_mul(columns(window, width) * self.state_bytes)
    }
}

/// What all the windows share.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// The number of positions in each, except at the start of a line.
    pub len: usize,
    /// A window with fewer numbers than this gives NaN. It is at least 1.
    pub min_count: usize,
    /// What a variance takes from the count before it divides.
    pub correction: f64,
}

/// Evenly spaced rows of a source.
#[derive(Clone, Copy, Debug)]
pub struct Rows<'a> {
    /// The source.
    pub elements: &'a [u8],
    /// The element at which the row at `position` begins. The rest of its window lies before it.
    pub start: usize,
    /// The distance to the next row.
    pub stride: isize,
    /// The number of elements in a row.
    pub width: usize,
    /// Where the first window ends in the whole line.
    pub position: usize,
}

macro_rules! statistics {
    ($($(#[$doc:meta])* $name:ident: $statistic:ty,)+) => {$(
        $(#[$doc])*
        pub fn $name(dtype: DType) -> Option<Loop> {
            by_dtype!(dtype, floats => Loop {
                run: run::<T, $statistic>,
                state_bytes: size_of::<State<T, $statistic>>(),
            })
        }
    )+};
}

statistics! {
    /// Sums.
    sum: Sum<T>,
    /// Means.
    mean: Mean,
    /// Variances.
    variance: Moments<T>,
    /// Minima.
    min: Extreme<T, false>,
    /// Maxima.
    max: Extreme<T, true>,
}

trait Statistic<T> {
    type Totals: Accumulator<Item = T>;

    /// The statistic of the elements of both states, and their number.
    fn join(suffix: State<T, Self>, prefix: State<T, Self>, correction: f64) -> (f64, f64);
}

type State<T, S> = <<S as Statistic<T>>::Totals as Accumulator>::State;

/// The number of columns that are taken together.
fn columns(window: usize, width: usize) -> usize {
    (CACHED_STATES / window).clamp(FEW_COLUMNS, MOST_COLUMNS).next_power_of_two().min(width)
}

fn run<T: Real, S: Statistic<T>>(
    level: Level,
    window: Window,
    rows: Rows<'_>,
    scratch: &mut [u8],
    out: &mut [u8],
) {
    let (states, mut out) = (cast_slice_mut::<u8, State<T, S>>(scratch), cast_slice_mut::<u8, T>(out));
    let mut first = rows.position;
    while !out.is_empty() {
        let len = ((window.len - first % window.len) * rows.width).min(out.len());
        let (part, rest) = out.split_at_mut(len);
        if rows.width == 1 {
            line::<T, S>(window, rows, first, states, part);
        } else {
            let states = &mut *states;
            vectorized!(level, block::<T, S>(window, rows, first, states, part));
        }
        (first, out) = (first + len / rows.width, rest);
    }
}

impl Rows<'_> {
    /// The element at which the row at `position` begins.
    #[inline(always)]
    fn place(self, position: usize) -> usize {
        self.start.wrapping_add_signed((position as isize - self.position as isize) * self.stride)
    }
}

#[inline(always)]
fn result<T: Real, S: Statistic<T>>(window: Window, suffix: State<T, S>, prefix: State<T, S>) -> T {
    let (value, count) = S::join(suffix, prefix, window.correction);
    T::rounded(if count >= window.min_count as f64 { value } else { f64::NAN })
}

/// Writes the windows that end from `first` on, all within one block.
#[inline(always)]
fn block<T: Real, S: Statistic<T>>(
    window: Window,
    rows: Rows<'_>,
    first: usize,
    states: &mut [State<T, S>],
    out: &mut [T],
) {
    let (elements, width) = (cast_slice::<u8, T>(rows.elements), rows.width);
    let (start, count) = (first - first % window.len, out.len() / width);
    let most = columns(window.len, width);
    for column in (0..width).step_by(most) {
        let len = most.min(width - column);
        let (running, suffixes) = states.split_at_mut(len);
        let push = inlined!(|running: &mut [State<T, S>], position: usize| {
            for (state, &item) in running.iter_mut().zip(&elements[rows.place(position) + column..][..len]) {
                *state = S::Totals::push(*state, item, position, true);
            }
        });

        running.fill(Zeroable::zeroed());
        let mut taken_from = start;
        for row in (0..count).rev() {
            while taken_from > (first + row + 1).saturating_sub(window.len) {
                taken_from -= 1;
                push(running, taken_from);
            }
            suffixes[row * len..][..len].copy_from_slice(running);
        }

        running.fill(Zeroable::zeroed());
        for position in start..first {
            push(running, position);
        }
        for row in 0..count {
            push(running, first + row);
            let both = suffixes[row * len..][..len].iter().zip(&*running);
            for (out, (&suffix, &prefix)) in out[row * width + column..][..len].iter_mut().zip(both) {
                *out = result::<T, S>(window, suffix, prefix);
            }
        }
    }
}

/// As [`block`] for one column, whose running state stays in registers.
fn line<T: Real, S: Statistic<T>>(
    window: Window,
    rows: Rows<'_>,
    first: usize,
    suffixes: &mut [State<T, S>],
    out: &mut [T],
) {
    let elements = cast_slice::<u8, T>(rows.elements);
    let push =
        |state, position: usize| S::Totals::push(state, elements[rows.place(position)], position, true);
    let start = first - first % window.len;

    let (mut running, mut taken_from) = (Zeroable::zeroed(), start);
    for (row, suffix) in suffixes[..out.len()].iter_mut().enumerate().rev() {
        while taken_from > (first + row + 1).saturating_sub(window.len) {
            taken_from -= 1;
            running = push(running, taken_from);
        }
        *suffix = running;
    }

    running = (start..first).fold(Zeroable::zeroed(), push);
    for (row, (out, &suffix)) in out.iter_mut().zip(&*suffixes).enumerate() {
        running = push(running, first + row);
        *out = result::<T, S>(window, suffix, running);
    }
}

impl<T: Real> Statistic<T> for Sum<T> {
    type Totals = Self;

    #[inline(always)]
    fn join(suffix: [f64; 2], prefix: [f64; 2], _: f64) -> (f64, f64) {
        (suffix[0] + prefix[0], suffix[1] + prefix[1])
    }
}

struct Mean;

impl<T: Real> Statistic<T> for Mean {
    type Totals = Sum<T>;

    #[inline(always)]
    fn join(suffix: [f64; 2], prefix: [f64; 2], _: f64) -> (f64, f64) {
        let count = suffix[1] + prefix[1];
        ((suffix[0] + prefix[0]) / count, count)
    }
}

impl<T: Real> Statistic<T> for Moments<T> {
    type Totals = Self;

    /// By the formula of Chan, Golub and LeVeque.
    #[inline(always)]
    fn join(suffix: [f64; 4], prefix: [f64; 4], correction: f64) -> (f64, f64) {
        let (count, pairs) = (suffix[1] + prefix[1], suffix[1] * prefix[1]);
        let gap = if pairs > 0.0 { (suffix[2] - prefix[2]) + (suffix[3] - prefix[3]) } else { 0.0 };
        let squares = suffix[0] + prefix[0] + gap * gap * (pairs / count);
        (if count > correction { squares / (count - correction) } else { f64::NAN }, count)
    }
}

/// `[extreme, count]` of the elements that are not NaN.
struct Extreme<T, const IS_MAX: bool>(PhantomData<T>);

impl<T, const IS_MAX: bool> Extreme<T, IS_MAX> {
    /// The better of `x` and the extreme in a state.
    #[inline(always)]
    fn better([best, count]: [f64; 2], x: f64) -> f64 {
        if (count == 0.0) | if IS_MAX { x > best } else { x < best } { x } else { best }
    }
}

impl<T: Real, const IS_MAX: bool> Accumulator for Extreme<T, IS_MAX> {
    type Item = T;
    type State = [f64; 2];

    #[inline(always)]
    fn push(state: [f64; 2], item: T, _: usize, _: bool) -> [f64; 2] {
        let x: f64 = item.into();
        [Self::better(state, x), state[1] + if x.is_nan() { 0.0 } else { 1.0 }]
    }
}

impl<T: Real, const IS_MAX: bool> Statistic<T> for Extreme<T, IS_MAX> {
    type Totals = Self;

    #[inline(always)]
    fn join(suffix: [f64; 2], prefix: [f64; 2], _: f64) -> (f64, f64) {
        (if prefix[1] == 0.0 { suffix[0] } else { Self::better(suffix, prefix[0]) }, suffix[1] + prefix[1])
    }
}
