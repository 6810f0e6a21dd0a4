//! Differences between neighbours.

use arrayd_graph::{Builder, Function, Value};
use arrayd_tensor::{DType, Result, bail};

use super::elementwise::apply;
use super::manipulation::join;
use crate::Op;
use crate::promotion::Operand;
use crate::shapes;

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("diff(x|a, n=1, axis=-1, prepend=None, append=None)", diff)
            .summary("The `n`-th differences along `axis`, after `prepend` and `append` are joined on. For `bool`, where neighbours differ.")
            .example("diff([1, 4, 9, 16], prepend=0)"),
    ]
}

fn diff(
    g: &mut Builder,
    x: Value,
    n: i128,
    axis: i128,
    prepend: Option<Value>,
    append: Option<Value>,
) -> Result<Value> {
    if n == 0 {
        return Ok(x);
    }
    if n < 0 {
        bail!(InvalidArgument, "the order n cannot be negative, and {n} is");
    }
    if x.rank() == 0 {
        bail!(InvalidArgument, "needs a tensor of rank 1 or more, not a single number");
    }
    let axis = shapes::axis(axis, x.rank())?;
    let edge = shapes::replace_axis(x.shape(), axis, &[1]);
    let parts = [prepend, Some(x), append].into_iter().flatten();
    let parts = parts.map(|part| if part.rank() == 0 { g.broadcast(&part, &edge) } else { Ok(part) });
    let parts = parts.map(|part| part.map(Operand::Strong)).collect::<Result<Vec<_>>>()?;
    let mut x = join(g, &parts, Some(axis as i128), None)?;
    if n >= x.shape()[axis] as i128 {
        return g.slice(&x, axis, 0..0);
    }
    let function = if x.dtype() == DType::Bool { Function::NotEqual } else { Function::Subtract };
    for _ in 0..n {
        g.account(0)?;
        let len = x.shape()[axis];
        let (later, earlier) = (g.slice(&x, axis, 1..len)?, g.slice(&x, axis, 0..len - 1)?);
        x = apply(g, function, x.dtype(), &[&Operand::Strong(later), &Operand::Strong(earlier)])?;
    }
    Ok(x)
}
