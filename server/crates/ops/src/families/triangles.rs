//! The lower and upper triangles of matrices.

use arrayd_graph::{Builder, Value};
use arrayd_tensor::{Result, bail};

use crate::Op;

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("tril(x|m, k=0)", |g: &mut Builder, x: Value, k: i128| band(g, x, i128::MIN, k))
            .summary("`x` with zeros above diagonal `k` of its last two axes. A vector is first repeated into a square.")
            .example("tril(arange(1, 10).reshape(3, 3))"),
        Op::new("triu(x|m, k=0)", |g: &mut Builder, x: Value, k: i128| band(g, x, k, i128::MAX))
            .summary("`x` with zeros below diagonal `k` of its last two axes. A vector is first repeated into a square.")
            .example("triu(arange(1, 10).reshape(3, 3), k=1)"),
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
