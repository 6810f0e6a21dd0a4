//! Sorts and searches along the last axis.

use std::sync::Arc;

use arrayd_graph::{Builder, Routine, Sort, Value};
use arrayd_tensor::{DType, Result, Scalar};

/// The positions that must hold what a full sort would put there, ascending and distinct. `None` means a full
/// sort.
pub(crate) type Kth = Option<Arc<[usize]>>;

/// `positions` in any order, each less than `len`.
pub(crate) fn kth(
    g: &mut Builder,
    positions: impl ExactSizeIterator<Item = usize>,
    len: usize,
) -> Result<Kth> {
    // Selecting much of a line is no less work than sorting it.
    if positions.len() > len / 8 {
        return Ok(None);
    }
    g.account(positions.len().saturating_mul(2 * size_of::<usize>()))?;
    let mut positions: Vec<usize> = positions.collect();
    positions.sort_unstable();
    positions.dedup();
    Ok(Some(positions.into()))
}

/// Each line in order, or the `indices` that order it.
pub(crate) fn arrange(g: &mut Builder, x: &Value, indices: bool, kth: Kth) -> Result<Value> {
    let (batch, dtype) = (x.rank() - 1, if indices { DType::Int64 } else { x.dtype() });
    match x.shape()[batch] {
        1 if indices => g.full(Scalar::Int(0), dtype, x.shape()),
        1 => Ok(x.clone()),
        _ if x.dtype().is_time() => {
            let keys = g.time_keys(x)?;
            let arranged = arrange(g, &keys, indices, kth)?;
            if indices { Ok(arranged) } else { g.times_of_keys(&arranged, dtype) }
        }
        len => g.routine(Routine::Sort(Sort { indices, kth }), &[x], batch, dtype, &[len]),
    }
}

pub(crate) fn sorted(g: &mut Builder, x: &Value) -> Result<Value> {
    arrange(g, x, false, None)
}

pub(crate) fn argsorted(g: &mut Builder, x: &Value) -> Result<Value> {
    arrange(g, x, true, None)
}

/// [`Builder::search`] in the dtype that the two promote to.
pub(crate) fn search(g: &mut Builder, table: &Value, values: &Value, right: bool) -> Result<Value> {
    let dtype = table.dtype().promote(values.dtype()).working();
    let (table, values) = (g.cast(table, dtype)?, g.cast(values, dtype)?);
    let (table, values) =
        if dtype.is_time() { (g.time_keys(&table)?, g.time_keys(&values)?) } else { (table, values) };
    g.search(&table, &values, right)
}
