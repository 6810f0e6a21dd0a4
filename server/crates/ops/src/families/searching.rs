//! Ops that find elements, or choose between them, by a condition.

use arrayd_graph::{Builder, Value};
use arrayd_tensor::{DType, Result, Scalar, Tensor, bail};

use crate::elementwise::choose;
use crate::object::Object;
use crate::promotion::{Operand, result_type};
use crate::selection::flatnonzero;
use crate::shapes;
use crate::{Op, Yields};

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("nonzero(x|a, *, as_tuple=True, size=None, fill_value=0)", nonzero)
            .yields(Yields::Tensors, &[])
            .summary(
                "The indices of the elements that are not zero: a tuple with a tensor for each axis, or else one tensor with a \
                 row for each element. `size` fixes their number, padding with `fill_value`, one for all axes or one for each.",
            )
            .example("nonzero([[3, 0], [0, 4]])"),
        Op::new("argwhere(x|a)", argwhere)
            .summary("The index of each element that is not zero, one to a row.")
            .example("argwhere(arange(6).reshape(2, 3) > 2)"),
        Op::new("flatnonzero(x|a)", |g: &mut Builder, x: Value| flatnonzero(g, &x))
            .summary("The positions in the flattened tensor of the elements that are not zero.")
            .example("flatnonzero([[0, 7], [8, 0]])"),
        Op::new("where(condition, x1|x=None, x2|y=None)", select)
            .yields(Yields::Tensors, &[])
            .summary("`x1` where `condition` holds and `x2` elsewhere. With `condition` alone, `nonzero`.")
            .example("where(arange(4) > 1, 1.5, 0)"),
    ]
}

fn argwhere(g: &mut Builder, x: Value) -> Result<Value> {
    let mask = g.mask(&x)?;
    g.nonzero(&mask, x.shape())
}

fn nonzero(
    g: &mut Builder,
    x: Value,
    as_tuple: bool,
    size: Option<i128>,
    fill: Option<Vec<i128>>,
) -> Result<Object> {
    if x.rank() == 0 && as_tuple {
        bail!(
            InvalidArgument,
            "a tensor of rank 0 has no indices; use as_tuple=False, or reshape it to (1,)"
        );
    }
    let x = if x.rank() == 0 { g.flatten(&x)? } else { x };
    let (rank, size, fill) =
        (x.rank(), size.map(shapes::length).transpose()?, fill.unwrap_or_else(|| vec![0]));
    if fill.len() != 1 && fill.len() != rank {
        bail!(
            InvalidArgument,
            "fill_value must be one number or {rank}, one for each axis, not {}",
            fill.len()
        );
    }
    let mut rows = argwhere(g, x)?;
    if let Some(size) = size {
        let found = size.min(rows.shape()[0]);
        let fill: Vec<_> = fill.into_iter().map(Scalar::Int).collect();
        let fill = Tensor::from_scalars(DType::Int64, &[fill.len()], &fill, g.memory())?;
        let fill = g.source(fill, arrayd_graph::Origin::Literal);
        let parts = [g.slice(&rows, 0, 0..found)?, g.broadcast(&fill, &[size - found, rank])?];
        rows = g.concat(&parts, 0)?;
    }
    if !as_tuple {
        return Ok(rows.into());
    }
    let columns = Object::from(g.permute(&rows, &[1, 0])?).items(g)?;
    Object::tuple(g, columns)
}

fn select(g: &mut Builder, condition: Value, yes: Option<Operand>, no: Option<Operand>) -> Result<Object> {
    let (yes, no) = match (yes, no) {
        (Some(yes), Some(no)) => (yes, no),
        (None, None) => return nonzero(g, condition, true, None, None),
        _ => bail!(InvalidArgument, "give both x1 and x2, or neither"),
    };
    let dtype = result_type([&yes, &no]);
    let (flags, yes, no) =
        (g.cast(&condition, DType::Bool)?, yes.wrapped_to(g, dtype)?, no.wrapped_to(g, dtype)?);
    Ok(choose(g, &flags, &yes, &no)?.into())
}
