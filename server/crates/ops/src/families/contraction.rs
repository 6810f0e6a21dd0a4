//! What the linear algebra ops share: sums of products in any dtype, transposes and diagonals.

use arrayd_graph::{Builder, Function, Reducer, Slice, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, Shape};

use super::elementwise::apply;
use crate::promotion::Operand;
use crate::shapes;

/// `function` of `a` and `b`, promoted and broadcast together.
pub(super) fn combine(g: &mut Builder, function: Function, a: &Value, b: &Value) -> Result<Value> {
    let dtype = a.dtype().promote(b.dtype());
    let function =
        if dtype == DType::Bool && function == Function::Multiply { Function::And } else { function };
    apply(g, function, dtype, &[&Operand::Strong(a.clone()), &Operand::Strong(b.clone())])
}

/// Two operands in their common dtype.
pub(super) fn promoted(g: &mut Builder, a: &Value, b: &Value) -> Result<(Value, Value)> {
    let dtype = a.dtype().promote(b.dtype());
    Ok((g.cast(a, dtype)?, g.cast(b, dtype)?))
}

/// `x` reduced along `axes`, which are dropped, keeping its dtype. Nothing reduces to zero.
pub(super) fn reduced(g: &mut Builder, reducer: Reducer, x: &Value, axes: &[usize]) -> Result<Value> {
    let marks: Vec<bool> = (0..x.rank()).map(|axis| axes.contains(&axis)).collect();
    let shape = lengths(x, &others(x.rank(), axes));
    if x.size() == 0 {
        return g.full(Scalar::Int(0), x.dtype(), &shape);
    }
    let reducer = if x.dtype() == DType::Bool && reducer == Reducer::Sum { Reducer::Max } else { reducer };
    let terms = g.cast(x, x.dtype().working())?;
    let mut result = g.reduce(reducer, &terms, &marks)?;
    if reducer == Reducer::Sum && x.dtype().kind() >= Kind::Float {
        // NumPy starts from 0.0, which turns a sum of negative zeros positive.
        result = g.map_with(Function::Add, &result, Scalar::Int(0))?;
    }
    let result = g.cast(&result, x.dtype())?;
    g.reshape(&result, &shape)
}

/// The sum of `a * b` along the last axis, which streams. Both have one dtype.
pub(super) fn sum_of_products(g: &mut Builder, a: &Value, b: &Value) -> Result<Value> {
    let (left, right) = (g.cast(a, a.dtype().working())?, g.cast(b, a.dtype().working())?);
    let terms = combine(g, Function::Multiply, &left, &right)?;
    let total = reduced(g, Reducer::Sum, &terms, &[terms.rank() - 1])?;
    g.cast(&total, a.dtype())
}

/// `a @ b` for matrices of one dtype that fit, and have the same leading axes.
pub(super) fn matrix_product(g: &mut Builder, a: &Value, b: &Value) -> Result<Value> {
    let rows = a.rank() - 2;
    if a.shape()[rows] == 1 && b.shape()[rows + 1] == 1 {
        let b = transposed(g, b)?;
        let total = sum_of_products(g, a, &b)?;
        return g.reshape(&total, &[total.shape(), &[1]].concat());
    }
    // A float count of true terms may round, but never wraps to zero.
    let working = if a.dtype() == DType::Bool { DType::Float32 } else { a.dtype().working() };
    let (left, right) = (g.cast(a, working)?, g.cast(b, working)?);
    let product = g.matmul(&left, &right)?;
    g.cast(&product, a.dtype())
}

/// The sum of products along the `summed` axes, for each index of the `batch` axes. Each pair of
/// lists is for `a` and for `b`. The result has the batch axes, the rest of `a`'s, then `b`'s.
pub(super) fn contract(
    g: &mut Builder,
    [a, b]: [&Value; 2],
    batch: [&[usize]; 2],
    summed: [&[usize]; 2],
) -> Result<Value> {
    let (a, b) = promoted(g, a, b)?;
    let a_free = others(a.rank(), &[batch[0], summed[0]].concat());
    let b_free = others(b.rank(), &[batch[1], summed[1]].concat());
    let left = as_matrices(g, &a, batch[0], &a_free, summed[0])?;
    let right = as_matrices(g, &b, batch[1], summed[1], &b_free)?;
    let shape = [&lengths(&a, batch[0])[..], &lengths(&a, &a_free), &lengths(&b, &b_free)].concat();
    let product = match summed[0] {
        [] => combine(g, Function::Multiply, &left, &right)?,
        _ => matrix_product(g, &left, &right)?,
    };
    g.reshape(&product, &shape)
}

fn as_matrices(
    g: &mut Builder,
    x: &Value,
    batch: &[usize],
    rows: &[usize],
    columns: &[usize],
) -> Result<Value> {
    let mut shape = lengths(x, batch);
    shape.extend([rows, columns].map(|axes| lengths(x, axes).iter().product()));
    let ordered = g.permute(x, &[batch, rows, columns].concat())?;
    g.reshape(&ordered, &shape)
}

/// The axes below `rank` that are not among `axes`.
pub(super) fn others(rank: usize, axes: &[usize]) -> Shape {
    (0..rank).filter(|axis| !axes.contains(axis)).collect()
}

pub(super) fn lengths(x: &Value, axes: &[usize]) -> Shape {
    axes.iter().map(|&axis| x.shape()[axis]).collect()
}

/// `x` with `axes` after all its others.
pub(super) fn moved_last(g: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    g.permute(x, &[&others(x.rank(), axes), axes].concat())
}

/// `x` with its last axis at `axis`.
pub(super) fn last_moved_to(g: &mut Builder, x: &Value, axis: usize) -> Result<Value> {
    let mut order: Shape = (0..x.rank() - 1).collect();
    order.insert(axis, x.rank() - 1);
    g.permute(x, &order)
}

/// `x` with a new axis of length 1 at `axis`.
pub(super) fn with_axis(g: &mut Builder, x: &Value, axis: usize) -> Result<Value> {
    g.reshape(x, &[&x.shape()[..axis], &[1], &x.shape()[axis..]].concat())
}

/// `x` with its last two axes exchanged.
pub(super) fn transposed(g: &mut Builder, x: &Value) -> Result<Value> {
    moved_last(g, x, &[x.rank() - 2])
}

pub(super) fn conjugated(g: &mut Builder, x: &Value) -> Result<Value> {
    if x.dtype().kind() == Kind::Complex { g.map(Function::Conjugate, &[x]) } else { Ok(x.clone()) }
}

/// The conjugate transpose.
pub(super) fn adjoint(g: &mut Builder, x: &Value) -> Result<Value> {
    let x = conjugated(g, x)?;
    transposed(g, &x)
}

/// Diagonal `offset` of two distinct axes, as a new last axis.
pub(super) fn diagonal(g: &mut Builder, x: &Value, offset: i128, axes: [usize; 2]) -> Result<Value> {
    // In their own order, neighbouring axes merge without a copy.
    let (offset, axes) =
        if axes[0] < axes[1] { (offset, axes) } else { (offset.saturating_neg(), [axes[1], axes[0]]) };
    let [rows, columns] = axes.map(|axis| x.shape()[axis]);
    let offset = offset.clamp(-(rows as i128), columns as i128);
    let (row, column) = ((-offset).max(0) as usize, offset.max(0) as usize);
    let (len, last) = ((rows - row).min(columns - column), x.rank() - 2);
    let x = moved_last(g, x, &axes)?;
    let flat = g.reshape(&x, &shapes::replace_axis(&x.shape()[..=last], last, &[rows * columns]))?;
    let start = if len == 0 { 0 } else { row * columns + column };
    g.slice(&flat, last, Slice { start, step: (columns as isize).saturating_add(1), len })
}
