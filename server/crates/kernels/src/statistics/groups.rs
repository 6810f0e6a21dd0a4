//! Adds each row to the states of the group that its label names.

use std::marker::PhantomData;

use arrayd_tensor::DType;
use bytemuck::{cast_slice, cast_slice_mut};
use num_complex::Complex64;

use super::{Accumulator, Moments, Real, Sum};
use crate::Level;

/// `accumulate(level, rows, states)` adds `rows` in turn to `states`, which has a row of states for each group.
pub type Accumulate = fn(Level, Rows<'_>, &mut [u8]);

/// Evenly spaced rows of a source, each with a label.
#[derive(Clone, Copy, Debug)]
pub struct Rows<'a> {
    /// The source.
    pub elements: &'a [u8],
    /// The element at which the first row begins.
    pub start: usize,
    /// The distance to the next row.
    pub stride: isize,
    /// The number of elements in a row.
    pub width: usize,
    /// The position of the first row in the whole axis.
    pub position: usize,
    /// The label of each row. A row whose group has no states is left out.
    pub labels: &'a [i64],
    /// The label of the first row of states.
    pub first_label: usize,
    /// Whether NaN is left out.
    pub skips_nan: bool,
}

/// Keeps `[sum, count]`. The sum of `int64` wraps.
pub fn sum(dtype: DType) -> Option<Accumulate> {
    let integers = (dtype == DType::Int64).then_some(accumulate::<Wrapping<false>> as Accumulate);
    integers.or(by_dtype!(dtype, floats => accumulate::<Sum<T>> as Accumulate))
}

/// Keeps `[product, count]`. The product of no elements is left at zero.
pub fn product(dtype: DType) -> Option<Accumulate> {
    let integers = (dtype == DType::Int64).then_some(accumulate::<Wrapping<true>> as Accumulate);
    let complex = (dtype == DType::Complex128).then_some(accumulate::<ComplexProduct> as Accumulate);
    integers.or(complex).or(by_dtype!(dtype, floats => accumulate::<Product<T>> as Accumulate))
}

/// Keeps the sum of squared distances from the mean, the count, and two words that make up the mean.
pub fn moments(dtype: DType) -> Option<Accumulate> {
    by_dtype!(dtype, floats => accumulate::<Moments<T>> as Accumulate)
}

/// The rule of [`pick`] for the first of the least elements, or else the first NaN.
pub const LEAST: u8 = 0;
/// The same for the greatest.
pub const GREATEST: u8 = 1;
/// The rule for the first element.
pub const FIRST: u8 = 2;
/// The rule for the last element.
pub const LAST: u8 = 3;

/// Keeps the element that the `RULE` picks, and its position counted from 1.
pub fn pick<const RULE: u8>(dtype: DType) -> Option<Accumulate> {
    let integers = (dtype == DType::Int64).then_some(accumulate::<IntegerPick<RULE>> as Accumulate);
    integers.or(by_dtype!(dtype, floats => accumulate::<Pick<T, RULE>> as Accumulate))
}

fn accumulate<A: Accumulator>(level: Level, rows: Rows<'_>, states: &mut [u8]) {
    let Rows { start, stride, width, position, labels, first_label, skips_nan, .. } = rows;
    let elements = cast_slice::<u8, A::Item>(rows.elements);
    let states = cast_slice_mut::<u8, A::State>(states);
    let groups = states.len() / width;
    let group = |label: i64| usize::try_from(label).ok()?.checked_sub(first_label).filter(|&at| at < groups);
    let row_start = |row: usize| start.wrapping_add_signed(row as isize * stride);
    if width == 1 {
        for (row, &label) in labels.iter().enumerate() {
            let Some(at) = group(label) else { continue };
            states[at] = A::push(states[at], elements[row_start(row)], position + row, skips_nan);
        }
        return;
    }
    vectorized!(level, {
        for (row, &label) in labels.iter().enumerate() {
            let Some(at) = group(label) else { continue };
            let items = &elements[row_start(row)..][..width];
            for (state, &item) in states[at * width..][..width].iter_mut().zip(items) {
                *state = A::push(*state, item, position + row, skips_nan);
            }
        }
    });
}

/// A sum or a product of integers.
struct Wrapping<const MULTIPLIES: bool>;

impl<const MULTIPLIES: bool> Accumulator for Wrapping<MULTIPLIES> {
    type Item = i64;
    type State = [i64; 2];

    #[inline(always)]
    fn push([total, count]: [i64; 2], x: i64, _: usize, _: bool) -> [i64; 2] {
        let total = if MULTIPLIES && count > 0 { total.wrapping_mul(x) } else { total.wrapping_add(x) };
        [total, count.wrapping_add(1)]
    }
}

struct Product<T>(PhantomData<T>);

impl<T: Real> Accumulator for Product<T> {
    type Item = T;
    type State = [f64; 2];

    #[inline(always)]
    fn push([product, count]: [f64; 2], item: T, _: usize, skips_nan: bool) -> [f64; 2] {
        let x: f64 = item.into();
        let next = if count == 0.0 { x } else { product * x };
        if skips_nan & x.is_nan() { [product, count] } else { [next, count + 1.0] }
    }
}

struct ComplexProduct;

impl Accumulator for ComplexProduct {
    type Item = Complex64;
    type State = [Complex64; 2];

    #[inline(always)]
    fn push([product, count]: Self::State, z: Complex64, _: usize, skips_nan: bool) -> Self::State {
        let next = if count.re == 0.0 { z } else { product * z };
        if skips_nan & z.is_nan() { [product, count] } else { [next, count + 1.0] }
    }
}

/// Whether the `rule` prefers `x` to an earlier element.
#[inline(always)]
fn replaces<T: PartialOrd>(rule: u8, x: T, earlier: T) -> bool {
    match rule {
        LEAST => x < earlier,
        GREATEST => x > earlier,
        _ => rule == LAST,
    }
}

struct Pick<T, const RULE: u8>(PhantomData<T>);

impl<T: Real, const RULE: u8> Accumulator for Pick<T, RULE> {
    type Item = T;
    type State = [f64; 2];

    #[inline(always)]
    fn push([best, place]: [f64; 2], item: T, position: usize, skips_nan: bool) -> [f64; 2] {
        let x: f64 = item.into();
        let is_first_nan = matches!(RULE, LEAST | GREATEST) & x.is_nan() & !best.is_nan();
        let wins = ((place == 0.0) | replaces(RULE, x, best) | is_first_nan) & !(skips_nan & x.is_nan());
        [if wins { x } else { best }, if wins { position as f64 + 1.0 } else { place }]
    }
}

struct IntegerPick<const RULE: u8>;

impl<const RULE: u8> Accumulator for IntegerPick<RULE> {
    type Item = i64;
    type State = [i64; 2];

    #[inline(always)]
    fn push([best, place]: [i64; 2], x: i64, position: usize, _: bool) -> [i64; 2] {
        let wins = (place == 0) | replaces(RULE, x, best);
        [if wins { x } else { best }, if wins { (position as i64).wrapping_add(1) } else { place }]
    }
}
