//! What the linear algebra ops share: sums of products, in any dtype.

use arrayd_graph::{Builder, Function, Reducer, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar};

use crate::elementwise::{binary, conjugated};
use crate::formula::term;
use crate::views::{lengths, others, transposed};

/// Two operands in their common dtype.
pub(crate) fn promoted(g: &mut Builder, a: &Value, b: &Value) -> Result<(Value, Value)> {
    let dtype = a.dtype().promote(b.dtype());
    Ok((g.cast(a, dtype)?, g.cast(b, dtype)?))
}

/// `x` reduced along `axes`, which are dropped. The dtype stays the same, and an empty reduction gives zero.
pub(crate) fn reduced(g: &mut Builder, reducer: Reducer, x: &Value, axes: &[usize]) -> Result<Value> {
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
        result = binary(g, Function::Add, &result, Scalar::Int(0))?;
    }
    let result = g.cast(&result, x.dtype())?;
    g.reshape(&result, &shape)
}

/// The sum of `a * b` along the last axis, which streams. Both have one dtype.
pub(crate) fn sum_of_products(g: &mut Builder, a: &Value, b: &Value) -> Result<Value> {
    let (left, right) = (g.cast(a, a.dtype().working())?, g.cast(b, a.dtype().working())?);
    let terms = (term(&left) * &right).value(g)?;
    let total = reduced(g, Reducer::Sum, &terms, &[terms.rank() - 1])?;
    g.cast(&total, a.dtype())
}

/// The dtype in which matrices of `dtype` are multiplied.
pub(crate) fn product_type(dtype: DType) -> DType {
    // Booleans are multiplied as floats: a count of true terms may round, but unlike an integer's it never
    // wraps to zero.
    if dtype == DType::Bool { DType::Float32 } else { dtype.working() }
}

/// `a @ b` for matrices of one dtype that fit, and have the same leading axes.
pub(crate) fn matrix_product(g: &mut Builder, a: &Value, b: &Value) -> Result<Value> {
    let rows = a.rank() - 2;
    if a.shape()[rows] == 1 && b.shape()[rows + 1] == 1 {
        let b = transposed(g, b)?;
        let total = sum_of_products(g, a, &b)?;
        return g.reshape(&total, &[total.shape(), &[1]].concat());
    }
    let working = product_type(a.dtype());
    let (left, right) = (g.cast(a, working)?, g.cast(b, working)?);
    let product = g.matmul(&left, &right)?;
    g.cast(&product, a.dtype())
}

/// The sum of products along the `summed` axes, for each index of the `batch` axes. Each pair of lists gives
/// the axes of `a` and of `b`. The result has the batch axes, then the rest of `a`'s, then the rest of `b`'s.
///
/// `"bij,bjk->bik"` has the batch axes `[[0], [0]]` and the summed axes `[[2], [1]]`.
pub(crate) fn contract(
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
        [] => (term(&left) * &right).value(g)?,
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

/// The conjugate transpose.
pub(crate) fn adjoint(g: &mut Builder, x: &Value) -> Result<Value> {
    let x = conjugated(g, x)?;
    transposed(g, &x)
}
