//! Statistics that take in one element at a time: of groups of rows, and of moving windows.
//!
//! Floats are accumulated in `f64`. Every state starts as zeros, and no update branches, so the loops vectorise across
//! the columns of a row.

pub mod groups;
pub mod moving;

use std::marker::PhantomData;

use bytemuck::Pod;

/// An element that is accumulated as an `f64`.
trait Real: Pod + Into<f64> {
    fn rounded(value: f64) -> Self;
}

impl Real for f32 {
    #[inline(always)]
    fn rounded(value: f64) -> Self {
        value as f32
    }
}

impl Real for f64 {
    #[inline(always)]
    fn rounded(value: f64) -> Self {
        value
    }
}

/// What is kept of the elements so far.
trait Accumulator {
    type Item: Pod;
    type State: Pod;

    /// The state after `item`, which has this `position` in its line.
    fn push(state: Self::State, item: Self::Item, position: usize, skips_nan: bool) -> Self::State;
}

/// `[sum, count]`.
struct Sum<T>(PhantomData<T>);

impl<T: Real> Accumulator for Sum<T> {
    type Item = T;
    type State = [f64; 2];

    #[inline(always)]
    fn push([sum, count]: [f64; 2], item: T, _: usize, skips_nan: bool) -> [f64; 2] {
        let x: f64 = item.into();
        let is_skipped = skips_nan & x.is_nan();
        [sum + if is_skipped { 0.0 } else { x }, count + if is_skipped { 0.0 } else { 1.0 }]
    }
}

/// `[squares, count, origin, mean]`, by Welford's method: `squares` is the sum of squared distances from the mean.
///
/// Elements are measured from the first of them, the `origin`, so that a large mean costs no accuracy.
struct Moments<T>(PhantomData<T>);

impl<T: Real> Accumulator for Moments<T> {
    type Item = T;
    type State = [f64; 4];

    #[inline(always)]
    fn push([squares, count, origin, mean]: [f64; 4], item: T, _: usize, skips_nan: bool) -> [f64; 4] {
        let x: f64 = item.into();
        let is_skipped = skips_nan & x.is_nan();
        let origin = if count == 0.0 { x } else { origin };
        let distance = if is_skipped { 0.0 } else { (x - origin) - mean };
        let step = distance * (1.0 / (count + 1.0));
        [
            squares + distance * (distance - step),
            count + if is_skipped { 0.0 } else { 1.0 },
            origin,
            mean + step,
        ]
    }
}
