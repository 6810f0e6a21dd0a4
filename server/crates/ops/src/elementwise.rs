//! Typed element-wise arithmetic, and the dtypes in which element-wise ops are computed.
//!
//! A lowering writes arithmetic in one of two ways:
//!
//! - *Typed*, with [`unary`], [`binary`], [`choose`] or [`apply`], when it has already chosen the dtype.
//!   Nothing is promoted.
//! - *NumPy-promoting*, with a [`Formula`](crate::formula::Formula), when the dtype must follow from the
//!   operands as it would in a user's program.
//!
//! Both broadcast their operands, and compute 16-bit floats in `float32`.

use arrayd_graph::{Builder, Function, Value};
use arrayd_tensor::{DType, Error, Kind, NAT, Result, Scalar, error};
use smallvec::SmallVec;

use crate::promotion::{Operand, result_type};
use crate::shapes::broadcast_together;

/// `function` of the operands, once they are converted to `dtype` and broadcast together.
pub(crate) fn apply(
    g: &mut Builder,
    function: Function,
    dtype: DType,
    operands: &[&Operand],
) -> Result<Value> {
    let mut args = SmallVec::<[Value; 3]>::new();
    for operand in operands {
        let arg = operand.to(g, dtype)?;
        args.push(g.cast(&arg, dtype.working())?);
    }
    let args = broadcast_together(g, &args)?;
    let result = g.map(function, &args.iter().collect::<SmallVec<[&Value; 3]>>())?;
    g.cast(&result, function.result(dtype))
}

/// `function` of `x`, in its dtype.
pub(crate) fn unary(g: &mut Builder, function: Function, x: &Value) -> Result<Value> {
    apply(g, function, x.dtype(), &[&x.into()])
}

/// `function` of `a` and a tensor or a number, in the dtype of `a`.
pub(crate) fn binary(g: &mut Builder, function: Function, a: &Value, b: impl Into<Operand>) -> Result<Value> {
    apply(g, function, a.dtype(), &[&a.into(), &b.into()])
}

/// `yes` where `flags` hold, and elsewhere `no`, in the dtype of `no`.
pub(crate) fn choose(g: &mut Builder, flags: &Value, yes: impl Into<Operand>, no: &Value) -> Result<Value> {
    let args = [flags.clone(), yes.into().to(g, no.dtype())?, no.clone()];
    let args = broadcast_together(g, &args)?;
    g.map(Function::Select, &[&args[0], &args[1], &args[2]])
}

pub(crate) fn is_nan(g: &mut Builder, x: &Value) -> Result<Value> {
    match x.dtype().kind() {
        Kind::Float | Kind::Complex => binary(g, Function::NotEqual, x, x),
        Kind::Timedelta | Kind::Datetime => g.is_nat(x),
        _ => g.full(Scalar::Bool(false), DType::Bool, x.shape()),
    }
}

/// What stands for no value in `dtype`: NaT or NaN.
pub(crate) fn missing(dtype: DType) -> Scalar {
    if dtype.is_time() { Scalar::Int(NAT.into()) } else { Scalar::Float(f64::NAN) }
}

pub(crate) fn unsupported(dtype: DType) -> Error {
    error!(UnsupportedDtype, "not defined for {dtype}")
}

/// The promoted dtype for an op without a `bool` loop, which NumPy then runs in `int8`.
pub(crate) fn numeric_type(a: &Operand, b: &Operand) -> DType {
    match result_type([a, b]) {
        DType::Bool => DType::Int8,
        dtype => dtype,
    }
}

/// The dtype for an op with only float loops: the first of them that holds every operand.
pub(crate) fn float_type(operands: &[&Operand]) -> DType {
    match result_type(operands.iter().copied()) {
        dtype if dtype.kind() >= Kind::Float => dtype,
        // Promote each operand by itself: `int8` and `uint8` together would need `int16` and so `float32`,
        // but NumPy gives `float16`, which holds both.
        _ if operands.iter().all(|x| matches!(x, Operand::Strong(_))) => {
            let each = operands.iter().map(|&x| result_type([x]).promote(DType::Float16));
            each.fold(DType::Float16, DType::promote)
        }
        dtype => dtype.promote(DType::Float16),
    }
}

/// The dtype in which NumPy takes fractions of `dtype`.
pub(crate) fn inexact_type(dtype: DType) -> DType {
    if dtype.kind() < Kind::Float { DType::Float64 } else { dtype }
}

/// `x` in its [`inexact_type`].
pub(crate) fn inexact(g: &mut Builder, x: &Value) -> Result<Value> {
    g.cast(x, inexact_type(x.dtype()))
}

/// `dtype`, unless it is complex.
pub(crate) fn real_type(dtype: DType) -> Result<DType> {
    if dtype.kind() == Kind::Complex { Err(unsupported(dtype)) } else { Ok(dtype) }
}

/// The real and the imaginary part of a complex tensor.
pub(crate) fn parts(g: &mut Builder, z: &Value) -> Result<[Value; 2]> {
    Ok([g.map(Function::Real, &[z])?, g.map(Function::Imag, &[z])?])
}

/// `lower` of a real tensor, or of each part of a complex one.
pub(crate) fn by_parts(
    g: &mut Builder,
    x: &Value,
    lower: impl Fn(&mut Builder, &Value) -> Result<Value>,
) -> Result<Value> {
    if x.dtype().kind() != Kind::Complex {
        return lower(g, x);
    }
    let [re, im] = parts(g, x)?;
    let (re, im) = (lower(g, &re)?, lower(g, &im)?);
    g.map(Function::Complex, &[&re, &im])
}

pub(crate) fn conjugated(g: &mut Builder, x: &Value) -> Result<Value> {
    if x.dtype().kind() == Kind::Complex { g.map(Function::Conjugate, &[x]) } else { Ok(x.clone()) }
}
