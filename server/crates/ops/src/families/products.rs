//! Products of vectors, matrices and tensors, and diagonals.

use arrayd_graph::{Builder, Function, Reducer, Value};
use arrayd_tensor::{DType, Result, Scalar, Tuple, bail};

use crate::argument::Argument;
use crate::contraction::{contract, matrix_product, promoted, reduced, sum_of_products};
use crate::elementwise::{conjugated, unary, unsupported};
use crate::formula::term;
use crate::object::Object;
use crate::reduction::Total;
use crate::views::{self, lengths, move_axis, moved_last, transposed, with_axis};
use crate::{Op, shapes};

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("matmul|linalg.matmul(x1, x2)", matmul)
            .summary("The matrix products in the last two axes, whose others broadcast. A vector counts as a row on the left and as a column on the right.")
            .example("matmul([[1, 2], [3, 4]], [1, -1])"),
        Op::new("dot(a, b)", |g: &mut Builder, a: Value, b: Value| along_last(g, &a, &b, b.rank().saturating_sub(2)))
            .summary("The sum of products along the last axis of `a` and the last but one of `b`, or its only one.")
            .example("dot([1, 2, 3], [4, 5, 6])"),
        Op::new("inner(a, b)", |g: &mut Builder, a: Value, b: Value| along_last(g, &a, &b, b.rank().saturating_sub(1)))
            .summary("The sum of products along the last axis of each.")
            .example("inner([[1, 2], [3, 4]], [[1, 0], [1, 1]])"),
        Op::new("vdot(a, b)", vdot)
            .summary("The sum of the products of all elements, with `a` conjugated.")
            .example("vdot([1j, 2], [1j, 3])"),
        Op::new("vecdot|linalg.vecdot(x1, x2, *, axis=-1)", vecdot)
            .summary("The sum of products along `axis`, with `x1` conjugated. The other axes broadcast.")
            .example("vecdot([[1, 2], [3, 4]], [1, 1])"),
        Op::new("outer(a, b)", outer)
            .summary("Each element of `a` times each of `b`, as a matrix.")
            .example("outer([1, 2], [3, 4, 5])"),
        Op::new("linalg.outer(x1, x2)", vector_outer)
            .summary("As `outer`, for vectors only.")
            .example("linalg.outer([1, 2], [3, 4, 5])"),
        Op::new("tensordot|linalg.tensordot(x1|a, x2|b, axes=2)", tensordot)
            .summary("The sum of products along the last `axes` axes of `x1` and the first of `x2`, or along a pair of lists of axes.")
            .example("tensordot(arange(6).reshape(2, 3), arange(6).reshape(3, 2), ([0, 1], [1, 0]))"),
        Op::new("cross(a, b, axisa=-1, axisb=-1, axisc=-1, axis=None)", cross)
            .summary("The cross products of vectors of 2 or 3 elements. `axis` stands for all three axes.")
            .example("cross([1, 0, 0], [0, 1, 0])"),
        Op::new("linalg.cross(x1, x2, *, axis=-1)", spatial_cross)
            .summary("The cross products of vectors of 3 elements along `axis`.")
            .example("linalg.cross([1, 2, 3], [4, 5, 6])"),
        Op::new("diagonal(a, offset=0, axis1=0, axis2=1)", diagonal)
            .summary("Diagonal `offset` of two axes, as a new last axis.")
            .example("diagonal(arange(9).reshape(3, 3), 1)"),
        Op::new("linalg.diagonal(x, *, offset=0)", |g: &mut Builder, x: Value, offset: i128| diagonal(g, x, offset, -2, -1))
            .summary("Diagonal `offset` of the last two axes.")
            .example("linalg.diagonal(arange(8).reshape(2, 2, 2))"),
        Op::new("trace(a, offset=0, axis1=0, axis2=1, dtype=None)", trace)
            .summary("The sum of diagonal `offset` of two axes.")
            .example("trace([[1, 2], [3, 4]])"),
        Op::new("linalg.trace(x, *, offset=0, dtype=None)", |g: &mut Builder, x: Value, offset: i128, dtype: Option<DType>| trace(g, x, offset, -2, -1, dtype))
            .summary("The sum of diagonal `offset` of the last two axes.")
            .example("linalg.trace(arange(8).reshape(2, 2, 2))"),
        Op::new("linalg.matrix_transpose(x)", |g: &mut Builder, x: Value| at_least(&x, 2).and_then(|()| transposed(g, &x)))
            .summary("`x` with its last two axes exchanged.")
            .example("linalg.matrix_transpose([[1, 2], [3, 4]])"),
    ]
}

fn at_least(x: &Value, rank: usize) -> Result<()> {
    if x.rank() < rank {
        bail!(InvalidArgument, "needs a tensor of rank {rank} or more, not of shape {}", Tuple(x.shape()));
    }
    Ok(())
}

/// Refuses axes that are to be summed together, and differ in length.
fn check_aligned(a: &Value, a_axes: &[usize], b: &Value, b_axes: &[usize]) -> Result<()> {
    let (ours, theirs) = (lengths(a, a_axes), lengths(b, b_axes));
    if ours != theirs {
        let [a, b, ours, theirs] = [a.shape(), b.shape(), &ours, &theirs].map(Tuple);
        bail!(
            InvalidArgument,
            "shapes {a} and {b} do not fit: the summed axes have lengths {ours} and {theirs}"
        );
    }
    Ok(())
}

pub(super) fn matmul(g: &mut Builder, a: Value, b: Value) -> Result<Value> {
    at_least(&a, 1).and(at_least(&b, 1))?;
    // A stack times one matrix is one tall product.
    if b.rank() <= 2 {
        return along_last(g, &a, &b, 0);
    }
    check_aligned(&a, &[a.rank() - 1], &b, &[b.rank() - 2])?;
    let (left, right) = promoted(g, &a, &b)?;
    let left = if a.rank() == 1 { with_axis(g, &left, 0)? } else { left };
    let (left, right) = stacked_alike(g, &left, &right)?;
    let product = matrix_product(g, &left, &right)?;
    match a.rank() {
        1 => g.reshape(&product, &shapes::replace_axis(product.shape(), product.rank() - 2, &[])),
        _ => Ok(product),
    }
}

/// Two stacks of matrices, with their leading axes broadcast together.
pub(super) fn stacked_alike(g: &mut Builder, a: &Value, b: &Value) -> Result<(Value, Value)> {
    let mut stack = |x: &Value| g.full(Scalar::Int(0), DType::Bool, &x.shape()[..x.rank() - 2]);
    let batch =
        shapes::common_shape(&[stack(a)?, stack(b)?]).map_err(|error| error.about("the leading axes"))?;
    let mut spread = |x: &Value| g.broadcast(x, &[&batch, &x.shape()[x.rank() - 2..]].concat());
    Ok((spread(a)?, spread(b)?))
}

/// Sums along the last axis of `a` and `axis` of `b`. A single number only scales.
fn along_last(g: &mut Builder, a: &Value, b: &Value, axis: usize) -> Result<Value> {
    if a.rank() == 0 || b.rank() == 0 {
        return (term(a) * b).value(g);
    }
    check_aligned(a, &[a.rank() - 1], b, &[axis])?;
    contract(g, [a, b], [&[], &[]], [&[a.rank() - 1], &[axis]])
}

fn vdot(g: &mut Builder, a: Value, b: Value) -> Result<Value> {
    let (a, b) = (g.flatten(&a)?, g.flatten(&b)?);
    vecdot(g, a, b, -1)
}

fn vecdot(g: &mut Builder, a: Value, b: Value, axis: i128) -> Result<Value> {
    at_least(&a, 1).and(at_least(&b, 1))?;
    let (a_axis, b_axis) = (shapes::axis(axis, a.rank())?, shapes::axis(axis, b.rank())?);
    check_aligned(&a, &[a_axis], &b, &[b_axis])?;
    let a = conjugated(g, &a)?;
    let (a, b) = promoted(g, &a, &b)?;
    let (a, b) = (moved_last(g, &a, &[a_axis])?, moved_last(g, &b, &[b_axis])?);
    sum_of_products(g, &a, &b)
}

fn outer(g: &mut Builder, a: Value, b: Value) -> Result<Value> {
    let (column, row) = (g.reshape(&a, &[a.size(), 1])?, g.flatten(&b)?);
    (term(&column) * &row).value(g)
}

fn vector_outer(g: &mut Builder, a: Value, b: Value) -> Result<Value> {
    if a.rank() != 1 || b.rank() != 1 {
        bail!(InvalidArgument, "needs two vectors, not shapes {} and {}", Tuple(a.shape()), Tuple(b.shape()));
    }
    outer(g, a, b)
}

fn tensordot(g: &mut Builder, a: Value, b: Value, axes: Object) -> Result<Value> {
    let (a_axes, b_axes): (Vec<i128>, Vec<i128>) = match &axes {
        Object::Tuple(_) | Object::List(_) => match &axes.items(g)?[..] {
            [ours, theirs] => (Vec::from_object(g, ours)?, Vec::from_object(g, theirs)?),
            _ => bail!(InvalidArgument, "axes must be a count or a pair, not {axes}"),
        },
        count => {
            let count = i128::from_object(g, count)?.clamp(0, a.rank() as i128 + 1);
            ((-count..0).collect(), (0..count).collect())
        }
    };
    if a_axes.len() != b_axes.len() {
        bail!(InvalidArgument, "the axes {} and {} differ in number", Tuple(&a_axes), Tuple(&b_axes));
    }
    let (a_axes, b_axes) = (shapes::axes(&a_axes, a.rank())?, shapes::axes(&b_axes, b.rank())?);
    check_aligned(&a, &a_axes, &b, &b_axes)?;
    contract(g, [&a, &b], [&[], &[]], [&a_axes, &b_axes])
}

fn cross(
    g: &mut Builder,
    a: Value,
    b: Value,
    axisa: i128,
    axisb: i128,
    axisc: i128,
    axis: Option<i128>,
) -> Result<Value> {
    at_least(&a, 1).and(at_least(&b, 1))?;
    let (a, b) = promoted(g, &a, &b)?;
    let (a, b) = (components(g, &a, axis.unwrap_or(axisa))?, components(g, &b, axis.unwrap_or(axisb))?);
    let shape = shapes::common_shape(&[a[0].clone(), b[0].clone()])?;
    if a[0].dtype() == DType::Bool {
        return Err(unsupported(DType::Bool));
    }
    // A missing component gives no term at all, since zero times an infinity would be NaN.
    let mut component = |i: usize, j: usize| {
        let mut product = |i, j| a.get(i).zip(b.get(j)).map(|(x, y)| (term(x) * y).value(g));
        match (product(i, j), product(j, i)) {
            (Some(plus), Some(minus)) => (term(&plus?) - &minus?).value(g),
            (Some(plus), None) => plus,
            (None, minus) => {
                let minus = minus.expect("one of the vectors has three components")?;
                unary(g, Function::Negative, &minus)
            }
        }
    };
    if a.len() == 2 && b.len() == 2 {
        let area = component(0, 1)?;
        return g.reshape(&area, &shape[..shape.len() - 1]);
    }
    let parts = [component(1, 2)?, component(2, 0)?, component(0, 1)?];
    let vectors = g.concat(&parts, shape.len() - 1)?;
    move_axis(g, &vectors, shape.len() - 1, shapes::axis(axis.unwrap_or(axisc), shape.len())?)
}

/// The 2 or 3 slices of `x` along `axis`, which becomes their last.
fn components(g: &mut Builder, x: &Value, axis: i128) -> Result<Vec<Value>> {
    let (x, last) = (moved_last(g, x, &[shapes::axis(axis, x.rank())?])?, x.rank() - 1);
    match x.shape()[last] {
        len @ (2 | 3) => (0..len).map(|at| g.slice(&x, last, at..at + 1)).collect(),
        len => bail!(InvalidArgument, "a cross product needs vectors of 2 or 3 elements, not {len}"),
    }
}

fn spatial_cross(g: &mut Builder, a: Value, b: Value, axis: i128) -> Result<Value> {
    for x in [&a, &b] {
        let len = x.shape()[shapes::axis(axis, x.rank())?];
        if len != 3 {
            bail!(InvalidArgument, "needs vectors of 3 elements, not {len}");
        }
    }
    cross(g, a, b, axis, axis, axis, None)
}

fn diagonal(g: &mut Builder, x: Value, offset: i128, axis1: i128, axis2: i128) -> Result<Value> {
    at_least(&x, 2)?;
    let axes = shapes::axes(&[axis1, axis2], x.rank())?;
    views::diagonal(g, &x, offset, [axes[0], axes[1]])
}

fn trace(
    g: &mut Builder,
    x: Value,
    offset: i128,
    axis1: i128,
    axis2: i128,
    dtype: Option<DType>,
) -> Result<Value> {
    let dtype = dtype.unwrap_or(Total::dtype(&x));
    let terms = diagonal(g, x, offset, axis1, axis2)?;
    let terms = g.cast(&terms, dtype)?;
    reduced(g, Reducer::Sum, &terms, &[terms.rank() - 1])
}
