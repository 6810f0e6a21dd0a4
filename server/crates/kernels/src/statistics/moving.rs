//! Moving windows, by the method of van Herk, Gil and Werman.
//!
//! A line is cut into blocks of the window's length, so each window is the end of one block and the start of the next.
//! With a window of 4, the one that ends at 9 is the suffix `6..8` and the prefix `8..10`. Each element is taken in
//! twice however long the window is. Nothing is ever subtracted, so a result depends only on the elements of its own
//! window, and on where that lies in the whole line.

use std::marker::PhantomData;

use arrayd_tensor::DType;
use bytemuck::{cast_slice, cast_slice_mut};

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
    words: usize,
}

impl Loop {
    /// The scratch memory that it takes to write up to `rows` rows of `width` elements.
    pub fn scratch_bytes(self, window: usize, rows: usize, width: usize) -> usize {
        window.min(rows).saturating_mul(columns(window, width) * self.words * size_of::<f64>())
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
    ($($(#[$doc:meta])* $name:ident: $statistic:ty, $words:literal;)+) => {$(
        $(#[$doc])*
        pub fn $name(dtype: DType) -> Option<Loop> {
            by_dtype!(dtype, floats => Loop { run: run::<T, $statistic, $words>, words: $words })
        }
    )+};
}

statistics! {
    /// Sums.
    sum: Sum<T>, 2;
    /// Means.
    mean: Mean, 2;
    /// Variances.
    variance: Moments<T>, 4;
    /// Minima.
    min: Extreme<T, false>, 2;
    /// Maxima.
    max: Extreme<T, true>, 2;
}

/// A statistic whose states have `N` words.
trait Statistic<T, const N: usize> {
    type Totals: Accumulator<Item = T, State = [f64; N]>;

    /// The statistic of the elements of both states, and their number.
    fn join(suffix: [f64; N], prefix: [f64; N], correction: f64) -> (f64, f64);
}

/// The states of neighbouring columns, with a row for each word, so that a vector holds one word of several states.
type States<const N: usize> = [[f64; MOST_COLUMNS]; N];

/// The number of columns that are taken together.
fn columns(window: usize, width: usize) -> usize {
    (CACHED_STATES / window).clamp(FEW_COLUMNS, MOST_COLUMNS).next_power_of_two().min(width)
}

fn run<T: Real, S: Statistic<T, N>, const N: usize>(
    level: Level,
    window: Window,
    rows: Rows<'_>,
    scratch: &mut [u8],
    out: &mut [u8],
) {
    let (suffixes, out) = (cast_slice_mut::<u8, f64>(scratch), cast_slice_mut::<u8, T>(out));
    // The windows that end in each block, with the position of the first.
    let head = ((window.len - rows.position % window.len) * rows.width).min(out.len());
    let (head, rest) = out.split_at_mut(head);
    let starts = (rows.position + head.len() / rows.width..).step_by(window.len);
    let blocks =
        [(rows.position, head)].into_iter().chain(starts.zip(rest.chunks_mut(window.len * rows.width)));
    if rows.width == 1 {
        return blocks
            .for_each(|(first, out)| line::<T, S, N>(window, rows, first, suffixes.as_chunks_mut().0, out));
    }
    vectorized!(level, {
        let mut running = [[0.0; MOST_COLUMNS]; N];
        for (first, out) in blocks {
            block::<T, S, N>(window, rows, first, &mut running, suffixes, out);
        }
    });
}

impl Rows<'_> {
    /// The element at which the row at `position` begins.
    #[inline(always)]
    fn place(self, position: usize) -> usize {
        self.start.wrapping_add_signed((position as isize - self.position as isize) * self.stride)
    }
}

#[inline(always)]
fn result<T: Real, S: Statistic<T, N>, const N: usize>(
    window: Window,
    suffix: [f64; N],
    prefix: [f64; N],
) -> T {
    let (value, count) = S::join(suffix, prefix, window.correction);
    T::rounded(if count >= window.min_count as f64 { value } else { f64::NAN })
}

#[inline(always)]
fn state<const N: usize>(states: &[impl AsRef<[f64]>; N], column: usize) -> [f64; N] {
    let mut state = [0.0; N];
    for word in 0..N {
        state[word] = states[word].as_ref()[column];
    }
    state
}

/// Adds one row of `items`, which has this `position`, to the `running` states.
#[inline(always)]
fn push<A: Accumulator<State = [f64; N]>, const N: usize>(
    running: &mut States<N>,
    items: &[A::Item],
    position: usize,
) {
    for (column, &item) in items[..items.len().min(MOST_COLUMNS)].iter().enumerate() {
        let next = A::push(state(running, column), item, position, true);
        for word in 0..N {
            running[word][column] = next[word];
        }
    }
}

/// Writes the windows that end from `first` on, all within one block.
#[inline(always)]
fn block<T: Real, S: Statistic<T, N>, const N: usize>(
    window: Window,
    rows: Rows<'_>,
    first: usize,
    running: &mut States<N>,
    suffixes: &mut [f64],
    out: &mut [T],
) {
    let (elements, width) = (cast_slice::<u8, T>(rows.elements), rows.width);
    let (start, count) = (first - first % window.len, out.len() / width);
    let most = columns(window.len, width);
    for column in (0..width).step_by(most) {
        let len = most.min(width - column).min(MOST_COLUMNS);
        let items = inlined!(|position: usize| &elements[rows.place(position) + column..][..len]);

        running.iter_mut().for_each(|words| words[..len].fill(0.0));
        let mut taken_from = start;
        for row in (0..count).rev() {
            while taken_from > (first + row + 1).saturating_sub(window.len) {
                taken_from -= 1;
                push::<S::Totals, N>(running, items(taken_from), taken_from);
            }
            for (word, words) in running.iter().enumerate() {
                suffixes[(row * N + word) * len..][..len].copy_from_slice(&words[..len]);
            }
        }

        running.iter_mut().for_each(|words| words[..len].fill(0.0));
        for position in start..first {
            push::<S::Totals, N>(running, items(position), position);
        }
        for row in 0..count {
            push::<S::Totals, N>(running, items(first + row), first + row);
            let suffix: [&[f64]; N] =
                std::array::from_fn(inlined!(|word| &suffixes[(row * N + word) * len..][..len]));
            for (at, out) in out[row * width + column..][..len].iter_mut().enumerate() {
                *out = result::<T, S, N>(window, state(&suffix, at), state(running, at));
            }
        }
    }
}

/// As [`block`] for one column, whose running state stays in registers.
fn line<T: Real, S: Statistic<T, N>, const N: usize>(
    window: Window,
    rows: Rows<'_>,
    first: usize,
    suffixes: &mut [[f64; N]],
    out: &mut [T],
) {
    let elements = cast_slice::<u8, T>(rows.elements);
    let push =
        |state, position: usize| S::Totals::push(state, elements[rows.place(position)], position, true);
    let start = first - first % window.len;

    let (mut running, mut taken_from) = ([0.0; N], start);
    for (row, suffix) in suffixes[..out.len()].iter_mut().enumerate().rev() {
        while taken_from > (first + row + 1).saturating_sub(window.len) {
            taken_from -= 1;
            running = push(running, taken_from);
        }
        *suffix = running;
    }

    running = (start..first).fold([0.0; N], push);
    for (row, (out, &suffix)) in out.iter_mut().zip(&*suffixes).enumerate() {
        running = push(running, first + row);
        *out = result::<T, S, N>(window, suffix, running);
    }
}

impl<T: Real> Statistic<T, 2> for Sum<T> {
    type Totals = Self;

    #[inline(always)]
    fn join(suffix: [f64; 2], prefix: [f64; 2], _: f64) -> (f64, f64) {
        (suffix[0] + prefix[0], suffix[1] + prefix[1])
    }
}

struct Mean;

impl<T: Real> Statistic<T, 2> for Mean {
    type Totals = Sum<T>;

    #[inline(always)]
    fn join(suffix: [f64; 2], prefix: [f64; 2], _: f64) -> (f64, f64) {
        let count = suffix[1] + prefix[1];
        ((suffix[0] + prefix[0]) / count, count)
    }
}

impl<T: Real> Statistic<T, 4> for Moments<T> {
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

impl<T: Real, const IS_MAX: bool> Statistic<T, 2> for Extreme<T, IS_MAX> {
    type Totals = Self;

    #[inline(always)]
    fn join(suffix: [f64; 2], prefix: [f64; 2], _: f64) -> (f64, f64) {
        (if prefix[1] == 0.0 { suffix[0] } else { Self::better(suffix, prefix[0]) }, suffix[1] + prefix[1])
    }
}
