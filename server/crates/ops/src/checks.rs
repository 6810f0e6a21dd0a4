//! Checks of arguments and of data. A request that is only planned reads no data, so it passes every check of
//! data.

use arrayd_graph::{Builder, Reducer, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, Tuple, bail};

use crate::reduction::overall;

pub(crate) fn check_least_rank(x: &Value, rank: usize) -> Result<()> {
    if x.rank() < rank {
        bail!(InvalidArgument, "needs a tensor of rank {rank} or more, not of rank {}", x.rank());
    }
    Ok(())
}

pub(crate) fn check_vector(name: &str, x: &Value) -> Result<()> {
    if x.rank() != 1 {
        bail!(InvalidArgument, "{name} must have one axis, not the shape {}", Tuple(x.shape()));
    }
    Ok(())
}

pub(crate) fn check_real(name: &str, dtype: DType) -> Result<()> {
    if dtype.kind() == Kind::Complex {
        bail!(UnsupportedDtype, "{name} must be real, not {dtype}");
    }
    Ok(())
}

/// Whether some element of `x` is not zero.
pub(crate) fn finds_any(g: &mut Builder, x: &Value) -> Result<bool> {
    if x.size() == 0 || !g.reads_data() {
        return Ok(false);
    }
    let flags = g.cast(x, DType::Bool)?;
    let any = overall(g, Reducer::Max, &flags)?;
    Ok(g.item(&any)? == Scalar::Bool(true))
}

/// The first element of `x` where `flags` hold.
pub(crate) fn first_where(g: &mut Builder, x: &Value, flags: &Value) -> Result<Option<Scalar>> {
    if !g.reads_data() || x.size() == 0 {
        return Ok(None);
    }
    let mask = g.mask(flags)?;
    if mask.count() == 0 {
        return Ok(None);
    }
    let flat = g.flatten(x)?;
    let found = g.compress(&flat, &mask, 0)?;
    let first = g.slice(&found, 0, 0..1)?;
    g.item(&first).map(Some)
}
