//! Sums and means of durations. One NaT among the terms makes the result NaT.

use arrayd_graph::{Builder, Function, Reducer, Value};
use arrayd_tensor::{DType, Result, Scalar, bail};

use super::arithmetic::{arithmetic, duration_counts, or_nat};
use crate::promotion::Operand;
use crate::reduction::{Axes, Chosen, Nan, Reduction};
use crate::shapes::{axis_or_flattened, replace_axis};

/// The argument `dtype`. A time's is refused before a lowering here is called, and NumPy would ignore a number's.
type Unwanted = Option<DType>;

fn check_unwanted(dtype: Unwanted) -> Result<()> {
    dtype.map_or(Ok(()), |dtype| bail!(UnsupportedDtype, "durations cannot be added up as {dtype}"))
}

fn total(g: &mut Builder, reduction: &Reduction, x: &Value) -> Result<Value> {
    let (counts, gaps) = (duration_counts(g, x)?, g.is_nat(x)?);
    let sum = reduction.fold(g, Reducer::Sum, &counts, Scalar::Int(0))?;
    let missing = reduction.fold(g, Reducer::Max, &gaps, Scalar::Bool(false))?;
    or_nat(g, &missing, &sum, x.dtype())
}

pub(super) fn sum(
    g: &mut Builder,
    x: Value,
    axes: Axes,
    dtype: Unwanted,
    keepdims: bool,
    initial: Option<i128>,
    chosen: Chosen,
) -> Result<Value> {
    check_unwanted(dtype)?;
    let reduction = Reduction::new(&x, axes, keepdims)?.only(g, &x, chosen, Nan::Counts)?;
    let mut sum = total(g, &reduction, &x)?;
    if let Some(initial) = initial {
        sum = arithmetic(g, Function::Add, &Operand::Strong(sum), &Scalar::Int(initial).into())?;
    }
    reduction.finish(g, &sum, x.dtype())
}

pub(super) fn mean(
    g: &mut Builder,
    x: Value,
    axes: Axes,
    dtype: Unwanted,
    keepdims: bool,
    chosen: Chosen,
) -> Result<Value> {
    check_unwanted(dtype)?;
    let reduction = Reduction::new(&x, axes, keepdims)?.only(g, &x, chosen, Nan::Counts)?;
    let (sum, count) = (total(g, &reduction, &x)?, reduction.count(g)?);
    let mean = arithmetic(g, Function::Divide, &Operand::Strong(sum), &Operand::Strong(count))?;
    reduction.finish(g, &mean, x.dtype())
}

pub(super) fn cumsum(g: &mut Builder, x: Value, axis: Option<i128>, dtype: Unwanted) -> Result<Value> {
    running(g, x, axis, dtype).map(|(totals, _)| totals)
}

pub(super) fn cumulative_sum(
    g: &mut Builder,
    x: Value,
    axis: Option<i128>,
    dtype: Unwanted,
    include_initial: bool,
) -> Result<Value> {
    if axis.is_none() && x.rank() > 1 {
        bail!(InvalidArgument, "a tensor of rank {} needs an axis", x.rank());
    }
    let (totals, axis) = running(g, x, axis, dtype)?;
    let shape = replace_axis(totals.shape(), axis, &[include_initial.into()]);
    let initial = g.full(Scalar::Int(0), totals.dtype(), &shape)?;
    g.concat(&[initial, totals], axis)
}

/// The running sums, and the axis that they run along.
fn running(g: &mut Builder, x: Value, axis: Option<i128>, dtype: Unwanted) -> Result<(Value, usize)> {
    check_unwanted(dtype)?;
    let x = if x.rank() == 0 { g.flatten(&x)? } else { x };
    let (x, axis) = axis_or_flattened(g, x, axis)?;
    let (counts, gaps) = (duration_counts(g, &x)?, g.is_nat(&x)?);
    let (sums, missing) = (g.scan(Reducer::Sum, &counts, axis)?, g.scan(Reducer::Max, &gaps, axis)?);
    Ok((or_nat(g, &missing, &sums, x.dtype())?, axis))
}
