//! Moving windows, as bottleneck computes them.

use arrayd_graph::{Builder, Function, Moving, Statistic, Value};
use arrayd_tensor::{Kind, Result, bail};

use crate::elementwise::{binary, choose, inexact, is_nan, parts, real_type, unary};
use crate::{Op, shapes};

pub(super) fn ops() -> Vec<Op> {
    let plain = |statistic: Statistic| {
        move |g: &mut Builder, x: Value, window: i128, min_count: Option<i128>, axis: i128| {
            let moving = checked(statistic, &x, window, min_count, axis)?;
            moving_statistic(g, moving, &x, false)
        }
    };
    let spread = |root: bool| {
        move |g: &mut Builder, x: Value, window: i128, min_count: Option<i128>, axis: i128, ddof: i128| {
            let moving =
                checked(Statistic::Variance { correction: ddof as f64 }, &x, window, min_count, axis)?;
            moving_statistic(g, moving, &x, root)
        }
    };
    vec![
        Op::new("move_sum(x|a, window, min_count=None, axis=-1)", plain(Statistic::Sum))
            .summary(
                "The sum of the `window` elements up to each position along `axis`, leaving out NaN. It is NaN where fewer \
                 than `min_count` are left, by default `window`. Integers give `float64`.",
            )
            .example("move_sum([1, 2, nan, 4, 5], 2, min_count=1)"),
        Op::new("move_mean(x|a, window, min_count=None, axis=-1)", plain(Statistic::Mean))
            .summary("The mean of each window, as for `move_sum`.")
            .example("move_mean([1, 2, 3, 4, 5], 3)"),
        Op::new("move_var(x|a, window, min_count=None, axis=-1, ddof=0)", spread(false))
            .summary("The variance of each window, as for `move_sum`. It is NaN unless the count is more than `ddof`.")
            .example("move_var([1, 2, 4, 8], 2)"),
        Op::new("move_std(x|a, window, min_count=None, axis=-1, ddof=0)", spread(true))
            .summary("The square root of `move_var`.")
            .example("move_std([1, 2, 4, 8], 2)"),
        Op::new("move_min(x|a, window, min_count=None, axis=-1)", plain(Statistic::Min))
            .summary("The least element of each window, as for `move_sum`.")
            .example("move_min([3, 1, 4, 1, 5], 2)"),
        Op::new("move_max(x|a, window, min_count=None, axis=-1)", plain(Statistic::Max))
            .summary("The greatest element of each window, as for `move_sum`.")
            .example("move_max([3, 1, 4, 1, 5], 2)"),
    ]
}

fn checked(
    statistic: Statistic,
    x: &Value,
    window: i128,
    min_count: Option<i128>,
    axis: i128,
) -> Result<Moving> {
    let axis = shapes::axis(axis, x.rank())?;
    if matches!(statistic, Statistic::Min | Statistic::Max) {
        real_type(x.dtype())?;
    }
    let len = x.shape()[axis];
    if !(1..=len as i128).contains(&window) {
        bail!(InvalidArgument, "window must be from 1 to {len}, the size of axis {axis}, not {window}");
    }
    let min_count = min_count.unwrap_or(window);
    if !(1..=window).contains(&min_count) {
        bail!(InvalidArgument, "min_count must be from 1 to the window of {window}, not {min_count}");
    }
    Ok(Moving { statistic, axis, window: window as usize, min_count: min_count as usize })
}

/// The statistic of each window of `x`, or its square `root`.
fn moving_statistic(g: &mut Builder, moving: Moving, x: &Value, root: bool) -> Result<Value> {
    let x = inexact(g, x)?;
    let mut result = match x.dtype().kind() {
        Kind::Complex => {
            let [re, im] = parts_with_nan(g, &x)?;
            let (re, im) = (g.moving(moving, &re)?, g.moving(moving, &im)?);
            if matches!(moving.statistic, Statistic::Variance { .. }) {
                binary(g, Function::Add, &re, &im)?
            } else {
                g.map(Function::Complex, &[&re, &im])?
            }
        }
        _ => g.cast(&x, x.dtype().working()).and_then(|x| g.moving(moving, &x))?,
    };
    if root {
        result = unary(g, Function::Sqrt, &result)?;
    }
    g.cast(&result, x.dtype())
}

/// The real and the imaginary part of `z`, both of which are NaN wherever one is.
pub(super) fn parts_with_nan(g: &mut Builder, z: &Value) -> Result<[Value; 2]> {
    let (missing, [re, im]) = (is_nan(g, z)?, parts(g, z)?);
    Ok([choose(g, &missing, f64::NAN, &re)?, choose(g, &missing, f64::NAN, &im)?])
}
