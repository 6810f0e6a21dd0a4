//! Ops that make tensors. A constant one is a view of one number, and a range is computed on demand.

use arrayd_graph::{Builder, Function, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, bail};

use crate::argument::{Argument, Device};
use crate::elementwise::binary;
use crate::literal::{to_tensor, to_tensor_unchecked};
use crate::object::Object;
use crate::operator::Operator;
use crate::{Op, shapes, times, weak};

pub(super) fn ops() -> Vec<Op> {
    let constant = |number: usize| {
        move |g: &mut Builder, shape: Vec<i128>, dtype: Option<DType>, device: Device| {
            full(g, shape, Object::int(number), dtype.or(Some(DType::Float64)), device)
        }
    };
    let constant_like = |number: usize| {
        move |g: &mut Builder, x: Value, dtype: Option<DType>, shape: Option<Vec<i128>>, device: Device| {
            full_like(g, x, Object::int(number), dtype, shape, device)
        }
    };
    vec![
        Op::new("asarray|array(obj|a|object, dtype=None, *, copy=None, ndmin=0, device=None)", asarray)
            .summary("A tensor from a number, a tensor, or nested lists of either. `copy` changes nothing.")
            .example("asarray([[1, 2], [3, 4]], dtype=float32)"),
        Op::new("astype(x, dtype, *, copy=True, device=None)", astype)
            .summary("`x` converted to another dtype. Fractions are cut off, and integers wrap.")
            .example("astype(array([1.9, -1.9]), int32)"),
        Op::new(
            "from_dlpack(x, *, device=None, copy=None)",
            |_: &mut Builder, x: Value, _: Device, _: Option<bool>| Ok(x),
        )
        .summary("`x` itself, which is a tensor already by the time it gets here.")
        .example("from_dlpack(arange(3))"),
        Op::new("copy(x|a)", |_: &mut Builder, x: Value| Ok(x))
            .summary("A copy of `x`, which later writes to `x` do not reach.")
            .example("copy([1, 2, 3])"),
        Op::new("arange(start=None, stop=None, step=None, dtype=None, *, device=None)", arange)
            .summary("Evenly spaced values from `start` (default 0) up to `stop`, which is left out.")
            .example("arange(2, 11, 3)"),
        Op::new("zeros(shape, dtype=None, *, device=None)", constant(0))
            .summary("A tensor of zeros.")
            .example("zeros((2, 3))"),
        Op::new("ones(shape, dtype=None, *, device=None)", constant(1))
            .summary("A tensor of ones.")
            .example("ones(3, dtype=int8)"),
        Op::new("full(shape, fill_value, dtype=None, *, device=None)", full)
            .summary("A tensor filled with `fill_value`, which is broadcast if it is a tensor.")
            .example("full((2, 2), 7)"),
        Op::new("empty(shape, dtype=None, *, device=None)", constant(0))
            .summary("As `zeros`, since no result shows stale memory.")
            .example("empty((2, 3)).shape"),
        Op::new("empty_like(x|prototype, dtype=None, *, shape=None, device=None)", constant_like(0))
            .summary("As `zeros_like`.")
            .example("empty_like([1.5, 2.5]).shape"),
        Op::new("zeros_like(x|a, dtype=None, *, shape=None, device=None)", constant_like(0))
            .summary("Zeros with the shape and dtype of `x`.")
            .example("zeros_like([1.5, 2.5])"),
        Op::new("ones_like(x|a, dtype=None, *, shape=None, device=None)", constant_like(1))
            .summary("Ones with the shape and dtype of `x`.")
            .example("ones_like([[4, 5, 6]])"),
        Op::new("full_like(x|a, fill_value, dtype=None, *, shape=None, device=None)", full_like)
            .summary("`fill_value` with the shape and dtype of `x`.")
            .example("full_like([1, 2, 3], 9)"),
    ]
}

fn asarray(
    g: &mut Builder,
    object: Object,
    dtype: Option<DType>,
    _: Option<bool>,
    ndmin: i128,
    _: Device,
) -> Result<Value> {
    let x = match (&object, dtype) {
        (Object::Tensor(x), Some(dtype)) => times::astype(g, x, dtype)?,
        _ => {
            let dtype = dtype.map(|dtype| times::with_inferred_unit(g, &object, dtype)).transpose()?;
            to_tensor(g, &object, dtype)?
        }
    };
    if ndmin > arrayd_tensor::MAX_RANK as i128 {
        bail!(InvalidArgument, "ndmin can be at most {}, not {ndmin}", arrayd_tensor::MAX_RANK);
    }
    shapes::raise_to_rank(g, &x, ndmin.max(0) as usize)
}

fn astype(g: &mut Builder, x: Value, dtype: Option<DType>, _: Option<bool>, _: Device) -> Result<Value> {
    times::astype(g, &x, dtype.unwrap_or(DType::Float64))
}

fn full(g: &mut Builder, shape: Vec<i128>, fill: Object, dtype: Option<DType>, _: Device) -> Result<Value> {
    filled(g, &shapes::shape(&shape)?, &fill, dtype)
}

fn full_like(
    g: &mut Builder,
    x: Value,
    fill: Object,
    dtype: Option<DType>,
    shape: Option<Vec<i128>>,
    _: Device,
) -> Result<Value> {
    let shape = shape.map_or_else(|| Ok(x.shape().into()), |shape| shapes::shape(&shape))?;
    filled(g, &shape, &fill, dtype.or(Some(x.dtype())))
}

fn filled(g: &mut Builder, shape: &[usize], fill: &Object, dtype: Option<DType>) -> Result<Value> {
    let fill = match dtype {
        Some(dtype) => to_tensor_unchecked(g, fill, dtype)?,
        None => to_tensor(g, fill, None)?,
    };
    shapes::fit(g, &fill, shape)
}

fn arange(
    g: &mut Builder,
    start: Option<Object>,
    stop: Option<Object>,
    step: Option<Object>,
    dtype: Option<DType>,
    _: Device,
) -> Result<Value> {
    let (start, stop) = match (start, stop) {
        (Some(stop), None) | (None, Some(stop)) => (Object::int(0), stop),
        (Some(start), Some(stop)) => (start, stop),
        (None, None) => bail!(InvalidArgument, "the argument \"stop\" is missing"),
    };
    let mut inferred = DType::Int64;
    let mut number = |object: &Object| {
        let number = Scalar::from_object(g, object)?;
        inferred = inferred.promote(if let Object::Tensor(x) = object { x.dtype() } else { number.dtype() });
        match number {
            Scalar::Bool(flag) => Ok(Scalar::Int(flag.into())),
            Scalar::Complex(..) => {
                bail!(UnsupportedDtype, "the bounds and the step must be real, and {number} is not")
            }
            real => Ok(real),
        }
    };
    let (start, stop, step) = (number(&start)?, number(&stop)?, number(&step.unwrap_or(Object::int(1)))?);
    let distance = weak::binary(g, Operator::Subtract, stop, start)?;
    let steps = weak::binary(g, Operator::Divide, distance, step)?.parts().0;
    if !steps.is_finite() && steps != f64::NEG_INFINITY {
        bail!(InvalidArgument, "there is no counting from {start} to {stop} in steps of {step}");
    }
    // A step so long that the quotient underflows still yields the start.
    let underflows = steps == 0.0 && steps.is_sign_positive() && distance.parts().0 != 0.0;
    let len = shapes::length((steps.ceil() as i128).max(underflows.into()))?;
    let second = if len > 1 { weak::binary(g, Operator::Add, start, step)? } else { start };
    progression(g, [start, second], len, dtype.unwrap_or(inferred))
}

/// NumPy rounds the first two values to the dtype, and goes on in steps of their difference.
fn progression(g: &mut Builder, leading: [Scalar; 2], len: usize, dtype: DType) -> Result<Value> {
    if len == 0 {
        return g.full(Scalar::Int(0), dtype, &[0]);
    }
    if dtype == DType::Bool && len > 2 {
        bail!(UnsupportedDtype, "a range of bool can have at most 2 values, not {len}");
    }
    let round = |number: Scalar, dtype: DType| {
        let mut bytes = [0; 16];
        number.write(dtype, &mut bytes).map(|()| Scalar::read(dtype, &bytes))
    };
    let (first, second) = (round(leading[0], dtype.real())?, round(leading[1], dtype.real())?);
    if dtype.kind() < Kind::Float {
        let (first, second) = (i128::from_object(g, &first.into())?, i128::from_object(g, &second.into())?);
        let values = g.iota(first as i64, (second - first) as i64, len)?;
        return g.cast(&values, dtype);
    }
    let working = dtype.real().working();
    let step = round(Scalar::Float(second.parts().0 - first.parts().0), working)?;
    let counts = g.iota(2, 1, len.saturating_sub(2))?;
    let counts = g.cast(&counts, working)?;
    let distances = binary(g, Function::Multiply, &counts, step)?;
    let rest = binary(g, Function::Add, &distances, first)?;
    let parts =
        [g.full(first, dtype, &[1])?, g.full(second, dtype, &[len.min(2) - 1])?, g.cast(&rest, dtype)?];
    g.concat(&parts, 0)
}
