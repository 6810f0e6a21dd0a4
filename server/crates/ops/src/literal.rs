//! Turns numbers and nested lists into tensors, as `np.asarray` does.

use arrayd_graph::{Builder, Origin, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, Shape, Tensor, TimeUnit, Tuple, bail, byte_size};

use crate::object::{NUMBERS_PER_CHECK, Object, each_number};
use crate::times::{check_implicit, plain_times, with_inferred_unit};

/// `object` as a tensor of `dtype`, or of the dtype that NumPy would infer.
pub(crate) fn to_tensor(g: &mut Builder, object: &Object, dtype: Option<DType>) -> Result<Value> {
    if let Some(items) = object.sequence() {
        items.account_walk(g)?;
    }
    let dtype = match dtype {
        Some(dtype) => dtype,
        None => match infer(object)?.unwrap_or(DType::Float64) {
            // Text among dates may need a finer unit than they have.
            DType::Datetime(_) => with_inferred_unit(g, object, DType::Datetime(TimeUnit::Generic))?,
            dtype => dtype,
        },
    };
    convert(g, object, dtype)
}

fn infer(object: &Object) -> Result<Option<DType>> {
    match object {
        Object::Number(Scalar::Int(n)) if i64::try_from(*n).is_err() && u64::try_from(*n).is_err() => {
            bail!(InvalidArgument, "{n} does not fit in 64 bits")
        }
        Object::Number(number) => Ok(Some(number.dtype())),
        Object::Tensor(x) => Ok(Some(x.dtype())),
        Object::List(items) if let Some(list) = items.packed() => Ok(Some(list.dtype())),
        Object::Tuple(items) | Object::List(items) => {
            items.iter().try_fold(None, |so_far: Option<DType>, item| match (so_far, infer(&item)?) {
                (Some(a), Some(b)) => a.try_promote(b).map(Some),
                (a, b) => Ok(a.or(b)),
            })
        }
        _ => Ok(None),
    }
}

fn convert(g: &mut Builder, object: &Object, dtype: DType) -> Result<Value> {
    if dtype.is_time()
        && let Some(times) = plain_times(g, object, dtype)?
    {
        return Ok(times);
    }
    let items = match object {
        Object::Number(number) => return g.scalar(*number, dtype),
        Object::Tensor(x) => return check_implicit(x.dtype(), dtype).and_then(|()| g.cast(x, dtype)),
        Object::Tuple(items) | Object::List(items) => items,
        other => bail!(UnsupportedDtype, "expected a tensor or a number, not {other}"),
    };
    if let Some(tensor) = items.packed().and_then(|list| list.as_tensor(dtype)) {
        return Ok(g.source(tensor.clone(), Origin::Literal));
    }
    let firsts = std::iter::successors(Some(items.clone()), |items| items.get(0)?.sequence().cloned());
    let shape: Shape = firsts.map(|items| items.len()).collect();
    if items.is_regular(&shape) {
        let tensor = write_numbers(g, object, dtype, &shape)?;
        return Ok(g.source(tensor, Origin::Literal));
    }
    let mut rows: Vec<Value> = Vec::new();
    for item in items.iter() {
        g.account(0)?;
        let row = convert(g, &item, dtype)?;
        if let Some(first) =
            rows.first().map(|first| &first.shape()[1..]).filter(|&first| first != row.shape())
        {
            let (index, first, other) = (rows.len(), Tuple(first), Tuple(row.shape()));
            bail!(
                InvalidArgument,
                "the list is ragged: item 0 has shape {first}, and item {index} has {other}"
            );
        }
        rows.push(g.reshape(&row, &[&[1], row.shape()].concat())?);
    }
    g.concat(&rows, 0)
}

/// The tensor of `object`, which is nothing but numbers, nested in this shape.
fn write_numbers(g: &mut Builder, object: &Object, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let mut buffer = g.memory().alloc(byte_size(dtype, shape)?)?;
    let mut written = 0;
    each_number(object, &mut |number| {
        number.write(dtype, &mut buffer[written * dtype.size()..])?;
        written += 1;
        if written % NUMBERS_PER_CHECK == 0 { g.account(0) } else { Ok(()) }
    })?;
    Tensor::dense(dtype, shape, buffer.freeze())
}

/// `object` cast as by `np.copyto(…, casting="unsafe")`: only a plain integer has to fit.
pub(crate) fn to_tensor_unchecked(g: &mut Builder, object: &Object, dtype: DType) -> Result<Value> {
    let fits_or_fails = matches!(object, Object::Number(Scalar::Int(_))) && dtype.kind() != Kind::Bool;
    let is_spelled = dtype.is_time() && !matches!(object, Object::Number(_));
    let x = to_tensor(g, object, (fits_or_fails || is_spelled).then_some(dtype))?;
    convert(g, &x.into(), dtype)
}
