//! The medians of groups, which need each group's elements at once.
//!
//! Each group is gathered into a line of its own, padded with NaN, and sorted. Groups of like size share one length of
//! line, so that the padding at most doubles the work.

use arrayd_graph::Function::{Add, Divide, Equal, Invert, Less, ShiftRight, Subtract};
use arrayd_graph::{Builder, Origin, Reducer, Value};
use arrayd_tensor::{DType, Result, Scalar, Tensor};

use super::By;
use crate::elementwise::{binary, choose, inexact_type, is_nan, real_type, unary};
use crate::lines::sorted;
use crate::reduction::or_fill;
use crate::shapes::replace_axis;
use crate::views::move_axis;

pub(super) fn median(g: &mut Builder, by: &By, x: &Value) -> Result<Value> {
    let (dtype, axis) = (inexact_type(real_type(x.dtype())?), by.axis);
    let shape = replace_axis(x.shape(), axis, &[by.groups.count]);
    let undefined = g.full(Scalar::Float(f64::NAN), dtype, &shape)?;
    if x.size() == 0 || undefined.size() == 0 {
        return Ok(undefined);
    }
    let labels = g.evaluate(&by.groups.labels)?;
    // Each member is a pair, and has up to two places in the padded lines, each with an index and a flag.
    g.account(labels.size().saturating_mul(64).saturating_add(by.groups.count.saturating_mul(8)))?;
    let member = |(row, label): (usize, &[u8])| {
        let group = usize::try_from(bytemuck::pod_read_unaligned::<i64>(label)).ok()?;
        (group < by.groups.count).then_some((group, row))
    };
    let mut members: Vec<(usize, usize)> = labels.elements().enumerate().filter_map(member).collect();
    members.sort_unstable();
    let mut groups: Vec<_> = members.chunk_by(|a, b| a.0 == b.0).collect();
    let longest = groups.iter().map(|group| group.len()).max().unwrap_or(1);
    let class = |group: &&[(usize, usize)]| (longest / group.len()).ilog2();
    groups.sort_by_key(class);

    let x = g.cast(x, dtype.working())?;
    let mut medians = Vec::new();
    for alike in groups.chunk_by(|a, b| class(a) == class(b)) {
        let of_class = padded_medians(g, &x, axis, alike, by.skips_nan)?;
        medians.push(g.cast(&of_class, dtype)?);
    }
    if groups.len() < by.groups.count {
        medians.push(g.slice(&undefined, axis, 0..1)?);
    }
    let mut places = vec![groups.len() as i64; by.groups.count];
    for (place, group) in groups.iter().enumerate() {
        places[group[0].0] = place as i64;
    }
    let medians = g.concat(&medians, axis)?;
    if places.iter().copied().eq(0..places.len() as i64) {
        return Ok(medians);
    }
    let places = indices(g, &places)?;
    g.gather(&medians, &places, axis)
}

fn indices(g: &mut Builder, indices: &[i64]) -> Result<Value> {
    let buffer = g.memory().copy(bytemuck::cast_slice(indices))?.freeze();
    Ok(g.source(Tensor::dense(DType::Int64, &[indices.len()], buffer)?, Origin::Computed))
}

/// The median of each of `groups`, which are lists of a label and a row.
fn padded_medians(
    g: &mut Builder,
    x: &Value,
    axis: usize,
    groups: &[&[(usize, usize)]],
    skips_nan: bool,
) -> Result<Value> {
    let len = groups.iter().map(|group| group.len()).max().unwrap_or(1);
    // A line is padded with its last row, which keeps the rows of sorted labels in order.
    let rows = groups.iter().flat_map(|group| (0..len).map(|at| group[at.min(group.len() - 1)].1 as i64));
    let rows = indices(g, &rows.collect::<Vec<_>>())?;
    let lines = g.gather(x, &rows, axis)?;
    let lines = g.reshape(&lines, &replace_axis(x.shape(), axis, &[groups.len(), len]))?;
    let lines = move_axis(g, &lines, axis + 1, x.rank())?;

    let sizes = indices(g, &groups.iter().map(|group| group.len() as i64).collect::<Vec<_>>())?;
    let sizes = g.reshape(&sizes, &replace_axis(&vec![1; lines.rank()], axis, &[groups.len()]))?;
    let places = g.iota(0, 1, len)?;
    let is_member = binary(g, Less, &places, &sizes)?;
    let lines = or_fill(g, Some(&is_member), &lines, Scalar::Float(f64::NAN))?;
    let lines = sorted(g, &lines)?;

    let last: Vec<bool> = (0..lines.rank()).map(|at| at == x.rank()).collect();
    let is_number = is_nan(g, &lines).and_then(|flags| unary(g, Invert, &flags))?;
    let count = g.cast(&is_number, DType::Int64).and_then(|ones| g.reduce(Reducer::Sum, &ones, &last))?;
    let (before, high) = (binary(g, Subtract, &count, 1)?, binary(g, ShiftRight, &count, 1)?);
    let low = binary(g, ShiftRight, &before, 1)?;
    let mut element = |place: &Value| {
        let is_there = binary(g, Equal, &places, place)?;
        let alone = or_fill(g, Some(&is_there), &lines, Scalar::Int(0))?;
        g.reduce(Reducer::Sum, &alone, &last)
    };
    let (lower, upper) = (element(&low)?, element(&high)?);
    let mean = binary(g, Add, &lower, &upper).and_then(|sum| binary(g, Divide, &sum, 2))?;
    let is_odd = binary(g, Equal, &low, &high)?;
    let mut median = choose(g, &is_odd, &lower, &mean)?;
    if !skips_nan {
        let has_nan = binary(g, Less, &count, &sizes)?;
        median = choose(g, &has_nan, f64::NAN, &median)?;
    }
    g.reshape(&median, &replace_axis(x.shape(), axis, &[groups.len()]))
}
