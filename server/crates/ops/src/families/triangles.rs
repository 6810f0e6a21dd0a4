//! The triangles and the diagonals of matrices.

use arrayd_graph::{Builder, Slice, Value};
use arrayd_tensor::{DType, Result, Scalar, bail};

use crate::argument::Device;
use crate::views::zero_padded;
use crate::{Op, shapes};

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("tril(x|m, k=0)", |g: &mut Builder, x: Value, k: i128| band(g, x, i128::MIN, k))
            .summary("`x` with zeros above diagonal `k` of its last two axes. A vector is first repeated into a square.")
            .example("tril(arange(1, 10).reshape(3, 3))"),
        Op::new("triu(x|m, k=0)", |g: &mut Builder, x: Value, k: i128| band(g, x, k, i128::MAX))
            .summary("`x` with zeros below diagonal `k` of its last two axes. A vector is first repeated into a square.")
            .example("triu(arange(1, 10).reshape(3, 3), k=1)"),
        Op::new("tri(N, M=None, k=0, dtype=None)", tri)
            .summary("A matrix of `N` rows and `M` columns, with ones on and below diagonal `k`.")
            .example("tri(3, dtype=int8)"),
        Op::new("eye(n_rows|N, n_cols|M=None, k=0, dtype=None, *, device=None)", eye)
            .summary("A matrix with ones on diagonal `k`, which is square unless `n_cols` is given.")
            .example("eye(2, 3, k=1)"),
        Op::new("identity(n, dtype=None)", |g: &mut Builder, n: i128, dtype: Option<DType>| eye(g, n, None, 0, dtype, Device))
            .summary("The identity matrix of `n` rows.")
            .example("identity(2)"),
        Op::new("diag(x|v, k=0)", diag)
            .summary("Diagonal `k` of a matrix, or the square matrix that has a vector there and zeros elsewhere.")
            .example("diag([1, 2], k=1)"),
    ]
}

fn band(g: &mut Builder, x: Value, lower: i128, upper: i128) -> Result<Value> {
    let (x, rows, columns) = match *x.shape() {
        [] => bail!(InvalidArgument, "needs a tensor of rank 1 or more, not a single number"),
        [len] => (g.broadcast(&x, &[len, len])?, len, len),
        [.., rows, columns] => (x, rows, columns),
    };
    let clamp = |diagonal: i128| diagonal.clamp(-(rows as i128), columns as i128) as i64;
    g.band(&x, clamp(lower), clamp(upper))
}

fn ones(g: &mut Builder, rows: i128, columns: i128, dtype: Option<DType>) -> Result<Value> {
    g.full(Scalar::Int(1), dtype.unwrap_or(DType::Float64), &shapes::shape(&[rows, columns])?)
}

fn tri(g: &mut Builder, rows: i128, columns: Option<i128>, k: i128, dtype: Option<DType>) -> Result<Value> {
    let ones = ones(g, rows.max(0), columns.unwrap_or(rows).max(0), dtype)?;
    band(g, ones, i128::MIN, k)
}

fn eye(
    g: &mut Builder,
    rows: i128,
    columns: Option<i128>,
    k: i128,
    dtype: Option<DType>,
    _: Device,
) -> Result<Value> {
    let ones = ones(g, rows, columns.unwrap_or(rows), dtype)?;
    band(g, ones, k, k)
}

fn diag(g: &mut Builder, x: Value, k: i128) -> Result<Value> {
    let offset = usize::try_from(k.unsigned_abs()).unwrap_or(usize::MAX);
    match *x.shape() {
        [_] => {
            let row = zero_padded(g, &x, 0, if k < 0 { [0, offset] } else { [offset, 0] })?;
            band(g, row, k, k)
        }
        [rows, columns] => {
            let (row, column) = if k < 0 { (offset.min(rows), 0) } else { (0, offset.min(columns)) };
            let (flat, len) = (g.flatten(&x)?, (rows - row).min(columns - column));
            let step = if len > 1 { columns as isize + 1 } else { 1 };
            g.slice(&flat, 0, Slice { start: row * columns + column, step, len })
        }
        _ => bail!(InvalidArgument, "needs a vector or a matrix, not a tensor of rank {}", x.rank()),
    }
}
