//! Ops that put elements in order, wholly or in part. Every sort is stable, with NaN the greatest.

use std::sync::Arc;

use arrayd_graph::{Builder, Function, Value};
use arrayd_tensor::{DType, Result, Scalar, Tuple, bail};

use crate::elementwise::binary;
use crate::lines::{self, Kth, arrange};
use crate::object::Object;
use crate::selection::position;
use crate::views::swap_last;
use crate::{Op, Yields, shapes};

type Name = Option<Arc<str>>;

pub(super) fn ops() -> Vec<Op> {
    let whole = |indices| {
        move |g: &mut Builder,
              x: Value,
              axis: Option<i128>,
              kind: Name,
              descending: bool,
              stable: Option<bool>| {
            check_kind(kind, stable)?;
            along(g, x, axis, indices, |g, x| directed(g, x, indices, descending, None))
        }
    };
    let partial = |indices| {
        move |g: &mut Builder, x: Value, kth: Value, axis: Option<i128>, kind: Arc<str>| {
            if &*kind != "introselect" {
                bail!(InvalidArgument, "kind must be \"introselect\", not {kind:?}");
            }
            along(g, x, axis, indices, |g, x| partition(g, x, &kth, indices))
        }
    };
    vec![
        Op::new("sort(x|a, axis=-1, kind=None, *, descending=False, stable=None)", whole(false))
            .summary(
                "The elements in order along `axis`, or flattened if it is `None`. NaN is the greatest. Equal elements \
                 keep their order, whatever `kind`, `stable` and `descending` say.",
            )
            .example("sort([3, 1, 2])"),
        Op::new("argsort(x|a, axis=-1, kind=None, *, descending=False, stable=None)", whole(true))
            .summary("The indices that put the elements in the order of `sort`.")
            .example("argsort([30, 10, 20])"),
        Op::new("partition(x|a, kth, axis=-1, kind=\"introselect\")", partial(false))
            .summary(
                "The elements with those at the positions `kth` where `sort` would put them, no greater one before and \
                 no lesser one after. It takes linear time.",
            )
            .example("partition([7, 1, 5, 3, 9], 2)[2]"),
        Op::new("argpartition(x|a, kth, axis=-1, kind=\"introselect\")", partial(true))
            .summary("The indices that partition the elements. Those at the positions `kth` are the ones of `argsort`.")
            .example("argpartition([7, 1, 5, 3, 9], 2)[2]"),
        Op::new("top_k(x|a, k, axis=-1, *, mode=\"largest\", largest=None, sorted=True)", top_k)
            .yields(Yields::Tuple, &["values", "indices"])
            .summary(
                "The `values` and `indices` of the `k` largest elements along `axis`, or with `mode=\"smallest\"` or \
                 `largest=False` the smallest. The best always comes first, ties go to the lower index, and NaN is the greatest.",
            )
            .example("top_k([3, 9, 1, 9, 4], 3)"),
    ]
}

/// NumPy goes by the first letter of a kind.
fn check_kind(kind: Name, stable: Option<bool>) -> Result<()> {
    match kind {
        Some(kind) if !kind.to_ascii_lowercase().starts_with(['q', 'h', 'm', 's']) => {
            bail!(InvalidArgument, "kind must be quicksort, heapsort, mergesort or stable, not {kind:?}")
        }
        Some(_) if stable.is_some() => bail!(InvalidArgument, "give kind or stable, not both"),
        _ => Ok(()),
    }
}

/// Runs `lower`, which works along the last axis, along `axis`. For `indices`, 0-d counts as 1-d.
fn along(
    g: &mut Builder,
    x: Value,
    axis: Option<i128>,
    indices: bool,
    lower: impl FnOnce(&mut Builder, &Value) -> Result<Value>,
) -> Result<Value> {
    let x = if indices && x.rank() == 0 { g.flatten(&x)? } else { x };
    let (x, axis) = shapes::axis_or_flattened(g, x, axis)?;
    let lines = swap_last(g, &x, axis)?;
    let lines = lower(g, &lines)?;
    swap_last(g, &lines, axis)
}

/// As [`arrange`], ascending or descending. A descending sort reverses its input and its result, which leaves
/// equal elements in their original order.
fn directed(g: &mut Builder, x: &Value, indices: bool, descending: bool, kth: Kth) -> Result<Value> {
    if !descending {
        return arrange(g, x, indices, kth);
    }
    let axis = x.rank() - 1;
    let reversed = g.flip(x, axis)?;
    let ascending = arrange(g, &reversed, indices, kth)?;
    let result = g.flip(&ascending, axis)?;
    if !indices {
        return Ok(result);
    }
    let last = g.full(Scalar::Int(x.shape()[axis] as i128 - 1), DType::Int64, x.shape())?;
    binary(g, Function::Subtract, &last, &result)
}

fn partition(g: &mut Builder, x: &Value, kth: &Value, indices: bool) -> Result<Value> {
    let len = x.shape()[x.rank() - 1];
    if kth.dtype() == DType::Bool || kth.rank() > 1 {
        let (dtype, shape) = (kth.dtype(), Tuple(kth.shape()));
        bail!(InvalidArgument, "kth must be an integer or a list of them, not {dtype} with shape {shape}");
    } else if !kth.dtype().is_integer() {
        bail!(UnsupportedDtype, "kth must be of integers, not {}", kth.dtype());
    }
    if x.size() == 0 || (!g.reads_data() && g.peek(kth).is_none()) {
        return arrange(g, x, indices, None);
    }
    g.account(kth.size().saturating_mul(size_of::<usize>()))?;
    let place = |number| match number {
        Scalar::Int(index) if let Ok(place) = position(index, len, 0) => Ok(place),
        _ => bail!(InvalidArgument, "kth {number} is out of bounds for an axis with size {len}"),
    };
    let positions = g.evaluate(kth)?.scalars().map(place).collect::<Result<Vec<_>>>()?;
    let kth = lines::kth(g, positions.into_iter(), len)?;
    arrange(g, x, indices, kth)
}

fn top_k(
    g: &mut Builder,
    x: Value,
    k: i128,
    axis: Option<i128>,
    mode: Arc<str>,
    largest: Option<bool>,
    _: bool,
) -> Result<Object> {
    let largest = match (&*mode, largest) {
        ("largest", largest) => largest.unwrap_or(true),
        ("smallest", None | Some(false)) => false,
        ("smallest", Some(true)) => bail!(InvalidArgument, "mode=\"smallest\" contradicts largest=True"),
        _ => bail!(InvalidArgument, "mode must be \"largest\" or \"smallest\", not {mode:?}"),
    };
    let (x, axis) = shapes::axis_or_flattened(g, x, axis)?;
    let len = x.shape()[axis];
    let Some(k) = usize::try_from(k).ok().filter(|&k| k <= len) else {
        bail!(InvalidArgument, "k must be from 0 to {len}, the size of axis {axis}, not {k}");
    };
    let (lines, last) = (swap_last(g, &x, axis)?, x.rank() - 1);
    let lines = g.materialise_if_room(&lines)?;
    let kth = lines::kth(g, if largest { len - k..len } else { 0..k }, len)?;
    let order = directed(g, &lines, true, largest, kth)?;
    let indices = g.slice(&order, last, 0..k)?;
    let indices = g.materialise_if_room(&indices)?;
    let values = g.gather_along(&lines, &indices, last)?;
    let results = [swap_last(g, &values, axis)?, swap_last(g, &indices, axis)?];
    Object::named(g, &["values", "indices"], results)
}
