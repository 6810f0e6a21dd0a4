//! Turns text, integers and `None` into times, as `np.array(…, dtype)` does.

use arrayd_graph::{Builder, Origin, Value};
use arrayd_tensor::time::parse_datetime;
use arrayd_tensor::{DType, NAT, Result, Scalar, Shape, Tensor, TimeUnit, bail, byte_size, error};

use crate::object::{NUMBERS_PER_CHECK, Object};

/// `dtype`, or if that is a time's without a unit, that with the finest unit of the text and the times in `object`.
pub(crate) fn with_inferred_unit(g: &mut Builder, object: &Object, dtype: DType) -> Result<DType> {
    if dtype.unit() != Some(TimeUnit::Generic) {
        return Ok(dtype);
    }
    object.sequence().map_or(Ok(()), |items| items.account_walk(g))?;
    finest(object, dtype)
}

fn finest(object: &Object, so_far: DType) -> Result<DType> {
    match (object, so_far) {
        (Object::Str(text), DType::Datetime(_)) => {
            so_far.try_promote(DType::Datetime(parse_datetime(text, TimeUnit::Generic)?.1))
        }
        (Object::Tensor(x), _) if x.dtype().kind() == so_far.kind() => so_far.try_promote(x.dtype()),
        (Object::List(items) | Object::Tuple(items), _) if items.packed().is_none() => {
            items.iter().try_fold(so_far, |so_far, item| finest(&item, so_far))
        }
        _ => Ok(so_far),
    }
}

/// The times of `dtype` that `object` spells, unless it holds tensors or is ragged.
pub(crate) fn plain_times(g: &mut Builder, object: &Object, dtype: DType) -> Result<Option<Value>> {
    let firsts = std::iter::successors(object.sequence().cloned(), |items| items.get(0)?.sequence().cloned());
    let shape: Shape = firsts.map(|items| items.len()).collect();
    if !is_plain(object, &shape) {
        return Ok(None);
    }
    let mut buffer = g.memory().alloc(byte_size(dtype, &shape)?)?;
    let mut written = 0;
    each_leaf(object, &mut |leaf| {
        buffer[8 * written..][..8].copy_from_slice(&count(leaf, dtype)?.to_le_bytes());
        written += 1;
        if written % NUMBERS_PER_CHECK == 0 { g.account(0) } else { Ok(()) }
    })?;
    Ok(Some(g.source(Tensor::dense(dtype, &shape, buffer.freeze())?, Origin::Literal)))
}

fn is_plain(object: &Object, shape: &[usize]) -> bool {
    match (object.sequence(), shape) {
        (Some(items), [len, inner @ ..]) => {
            items.len() == *len && items.iter().all(|item| is_plain(&item, inner))
        }
        (None, []) => !matches!(object, Object::Tensor(_)),
        _ => false,
    }
}

fn each_leaf(object: &Object, take: &mut impl FnMut(&Object) -> Result<()>) -> Result<()> {
    match object.sequence() {
        Some(items) => items.iter().try_for_each(|item| each_leaf(&item, take)),
        None => take(object),
    }
}

fn count(leaf: &Object, dtype: DType) -> Result<i64> {
    match (leaf, dtype) {
        (Object::None, _) => Ok(NAT),
        (Object::Str(text), _) if text.is_empty() || text.eq_ignore_ascii_case("nat") => Ok(NAT),
        (_, DType::Datetime(TimeUnit::Generic)) => {
            bail!(UnsupportedDtype, "{leaf} needs a unit to be a date, as in datetime64[s]")
        }
        (Object::Str(text), DType::Datetime(unit)) => Ok(parse_datetime(text, unit)?.0),
        (Object::Str(text), _) => {
            text.parse().map_err(|_| error!(InvalidArgument, "{leaf} is neither a whole number nor NaT"))
        }
        (&Object::Number(Scalar::Bool(flag)), _) => Ok(flag.into()),
        (&Object::Number(Scalar::Int(count)), _) => {
            count.try_into().map_err(|_| error!(InvalidArgument, "{count} is out of bounds for {dtype}"))
        }
        _ => bail!(UnsupportedDtype, "cannot convert {leaf} to {dtype}, which counts whole units"),
    }
}
