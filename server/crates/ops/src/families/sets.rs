//! Ops that treat a tensor as a set: its distinct elements, and membership.

use std::sync::Arc;

use arrayd_graph::Function::{Add, And, Equal, Invert, Less, Multiply, NotEqual, Or, Subtract};
use arrayd_graph::{Builder, Mask, Reducer, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, bail};

use crate::elementwise::{binary, is_nan, unary};
use crate::lines::{argsorted, search, sorted};
use crate::object::Object;
use crate::views::{move_axis, neighbours, zero_padded};
use crate::{Op, Yields, shapes};

/// Up to this many members, comparing with each is faster than a search.
const FEW: usize = 8;

pub(super) fn ops() -> Vec<Op> {
    let standard = |fields: &'static [&'static str]| {
        move |g: &mut Builder, x: Value| {
            let wanted = ["indices", "inverse_indices", "counts"].map(|field| fields.contains(&field));
            let results = distinct(g, &x, None, false, wanted)?;
            Object::named(g, fields, results)
        }
    };
    vec![
        Op::new(
            "unique(x|ar, return_index=False, return_inverse=False, return_counts=False, axis=None, *, equal_nan=True, sorted=True)",
            unique,
        )
        .yields(Yields::Tensors, &[])
        .summary(
            "The distinct elements, or slices along `axis`, always in order. On request also the first index of each, \
             the indices that rebuild `x` from them, and their counts. With `equal_nan`, all NaN elements count as one.",
        )
        .example("unique([3, 1, 3, 2], return_counts=True)"),
        Op::new("unique_values(x)", |g: &mut Builder, x: Value| unique(g, x, false, false, false, None, false, true))
            .summary("The distinct elements, in order. Each NaN is distinct.")
            .example("sort(unique_values([3, 1, 3, 2]))"),
        Op::new("unique_counts(x)", standard(&["values", "counts"]))
            .yields(Yields::Tuple, &["values", "counts"])
            .summary("The distinct `values`, in order, and their `counts`. Each NaN is distinct.")
            .example("unique_counts([3, 1, 3, 2])"),
        Op::new("unique_inverse(x)", standard(&["values", "inverse_indices"]))
            .yields(Yields::Tuple, &["values", "inverse_indices"])
            .summary("The distinct `values`, in order, and the `inverse_indices` that rebuild `x` from them.")
            .example("unique_inverse([3, 1, 3, 2])"),
        Op::new("unique_all(x)", standard(&["values", "indices", "inverse_indices", "counts"]))
            .yields(Yields::Tuple, &["values", "indices", "inverse_indices", "counts"])
            .summary("The distinct `values`, in order, with their first `indices`, the `inverse_indices` and the `counts`.")
            .example("unique_all([3, 1, 3, 2])"),
        Op::new("isin(x1|element, x2|test_elements, assume_unique=False, invert=False, *, kind=None)", isin)
            .summary("Where the element of `x1` is among those of `x2`, or with `invert` where it is not.")
            .example("isin([[0, 2], [4, 6]], [1, 2, 4])"),
    ]
}

#[expect(clippy::too_many_arguments, reason = "they are NumPy's")]
fn unique(
    g: &mut Builder,
    x: Value,
    index: bool,
    inverse: bool,
    counts: bool,
    axis: Option<i128>,
    equal_nan: bool,
    _: bool,
) -> Result<Object> {
    let axis = axis.map(|axis| shapes::axis(axis, x.rank())).transpose()?.filter(|_| x.rank() > 1);
    match &distinct(g, &x, axis, equal_nan, [index, inverse, counts])?[..] {
        [values] => Ok(values.clone().into()),
        results => Object::tuple(g, results.iter().cloned()),
    }
}

/// The distinct elements or slices, and then those of the first indices, the inverse and the counts
/// that are wanted.
fn distinct(
    g: &mut Builder,
    x: &Value,
    axis: Option<usize>,
    equal_nan: bool,
    [index, inverse, counts]: [bool; 3],
) -> Result<Vec<Value>> {
    let Groups { sorted, order, starts } = match axis {
        Some(axis) => Groups::of_slices(g, x, axis)?,
        None => Groups::of_elements(g, x, equal_nan)?,
    };
    let (len, mask) = (starts.size(), g.mask(&starts)?);
    let mut results = vec![g.compress(&sorted, &mask, axis.unwrap_or(0))?];
    let order = if index && inverse { g.materialise_if_room(&order)? } else { order };
    if index {
        results.push(g.compress(&order, &mask, 0)?);
    }
    if inverse {
        let steps = g.cast(&starts, DType::Int64)?;
        let groups = g.scan(Reducer::Sum, &steps, 0)?;
        let (groups, zeros) =
            (binary(g, Subtract, &groups, 1)?, g.full(Scalar::Int(0), DType::Int64, &[len])?);
        let inverse = g.scatter(&zeros, &order, &groups, 0)?;
        results.push(if axis.is_some() { inverse } else { g.reshape(&inverse, x.shape())? });
    }
    if counts {
        results.push(run_lengths(g, &mask, len)?);
    }
    Ok(results)
}

fn run_lengths(g: &mut Builder, starts: &Mask, len: usize) -> Result<Value> {
    let starts = g.nonzero(starts, &[len])?;
    let bounds = [g.flatten(&starts)?, g.iota(len as i64, 1, 1)?];
    let bounds = g.concat(&bounds, 0)?;
    let (starts, ends) = neighbours(g, &bounds)?;
    binary(g, Subtract, &ends, &starts)
}

/// Items in order, the indices that order them, and a flag on the first of each run of equals.
struct Groups {
    sorted: Value,
    order: Value,
    starts: Value,
}

impl Groups {
    fn of_elements(g: &mut Builder, x: &Value, equal_nan: bool) -> Result<Self> {
        let flat = g.flatten(x)?;
        let (sorted, order) = (sorted(g, &flat)?, argsorted(g, &flat)?);
        let sorted = g.materialise_if_room(&sorted)?;
        let (earlier, later) = neighbours(g, &sorted)?;
        let mut differs = binary(g, NotEqual, &earlier, &later)?;
        if equal_nan && x.dtype().kind() >= Kind::Float {
            // Only NaNs follow a NaN.
            let is_number = binary(g, Equal, &earlier, &earlier)?;
            differs = binary(g, And, &differs, &is_number)?;
        }
        Self::new(g, sorted, order, differs)
    }

    fn of_slices(g: &mut Builder, x: &Value, axis: usize) -> Result<Self> {
        let len = x.shape()[axis];
        let rows = move_axis(g, x, axis, 0)?;
        let rows = g.reshape(&rows, &[len, x.size() / len.max(1)])?;
        if x.size() == 0 {
            let differs = g.full(Scalar::Bool(false), DType::Bool, &[len.saturating_sub(1)])?;
            let order = g.iota(0, 1, len)?;
            return Self::new(g, x.clone(), order, differs);
        }
        let ranks = row_ranks(g, &rows)?;
        let order = argsorted(g, &ranks)?;
        let order = g.materialise_if_room(&order)?;
        // NaNs share a rank, but a row that holds one equals no other.
        let nans = is_nan(g, &rows)?;
        let nans = g.reduce(Reducer::Max, &nans, &[false, true])?;
        let nans = g.flatten(&nans)?;
        let (ranks, nans) = (g.gather(&ranks, &order, 0)?, g.gather(&nans, &order, 0)?);
        let ((earlier, later), (nans, _)) = (neighbours(g, &ranks)?, neighbours(g, &nans)?);
        let differs = binary(g, NotEqual, &earlier, &later)?;
        let (differs, sorted) = (binary(g, Or, &differs, &nans)?, g.gather(x, &order, axis)?);
        Self::new(g, sorted, order, differs)
    }

    /// From whether each item but the first `differs` from the one before.
    fn new(g: &mut Builder, sorted: Value, order: Value, differs: Value) -> Result<Self> {
        let first = g.full(Scalar::Bool(true), DType::Bool, &[order.size().min(1)])?;
        Ok(Self { sorted, order, starts: g.concat(&[first, differs], 0)? })
    }
}

/// A rank for each row, which orders the rows lexicographically. Each round replaces the elements by their
/// ranks and packs those in pairs, which halves the number of columns.
fn row_ranks(g: &mut Builder, rows: &Value) -> Result<Value> {
    let (len, size, mut ranks) = (rows.shape()[0], rows.size(), rows.clone());
    if size > 1 << 31 {
        bail!(TooLarge, "with an axis, the limit is 2**31 elements, and there are {size}");
    }
    while let columns @ 2.. = ranks.shape()[1] {
        let flat = g.flatten(&ranks)?;
        let table = sorted(g, &flat)?;
        let places = search(g, &table, &ranks, false)?;
        let padded = zero_padded(g, &places, 1, [0, columns % 2])?;
        let pairs = g.reshape(&padded, &[len, columns.div_ceil(2), 2])?;
        let (high, low) = (g.slice(&pairs, 2, 0..1)?, g.slice(&pairs, 2, 1..2)?);
        let high = binary(g, Multiply, &high, size)?;
        let joined = binary(g, Add, &high, &low)?;
        let joined = g.materialise_if_room(&joined)?;
        ranks = g.reshape(&joined, &[len, columns.div_ceil(2)])?;
    }
    g.flatten(&ranks)
}

fn isin(
    g: &mut Builder,
    x: Value,
    members: Value,
    _: bool,
    invert: bool,
    kind: Option<Arc<str>>,
) -> Result<Value> {
    let are_integers = x.dtype().kind().max(members.dtype().kind()) < Kind::Float;
    match kind.as_deref() {
        None | Some("sort") => {}
        Some("table") if are_integers => {}
        Some(kind) => {
            bail!(InvalidArgument, "kind must be None, \"sort\" or, for integers, \"table\", not {kind:?}")
        }
    }
    // No dtype holds both `uint64` and a signed integer. Two such values are equal if they have the same bits
    // and the top bit is clear.
    let promoted = x.dtype().promote(members.dtype());
    let is_mixed = are_integers && promoted.kind() == Kind::Float;
    let dtype = if is_mixed { DType::UInt64 } else { promoted.working() };
    let (members, flat) = (g.flatten(&members)?, g.flatten(&x)?);
    let (members, flat) = (g.cast(&members, dtype)?, g.cast(&flat, dtype)?);
    let mut found = g.full(Scalar::Bool(false), DType::Bool, flat.shape())?;
    if members.size() <= FEW {
        for index in 0..members.size() {
            let member = g.slice(&members, 0, index..index + 1)?;
            let equal = binary(g, Equal, &flat, &member)?;
            found = binary(g, Or, &found, &equal)?;
        }
    } else {
        let table = sorted(g, &members)?;
        let table = g.materialise_if_room(&table)?;
        let (but_last, _) = neighbours(g, &table)?;
        let places = search(g, &but_last, &flat, false)?;
        let nearest = g.gather(&table, &places, 0)?;
        found = binary(g, Equal, &flat, &nearest)?;
    }
    if is_mixed {
        let fits = binary(g, Less, &flat, 1 << 63)?;
        found = binary(g, And, &found, &fits)?;
    }
    let found = if invert { unary(g, Invert, &found)? } else { found };
    g.reshape(&found, x.shape())
}
